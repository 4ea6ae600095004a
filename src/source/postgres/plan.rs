//! Works out from the catalog how to read a set's keys, and how to look some of them up.

use std::sync::LazyLock;

use regex::Regex;

use super::connection::Connection;
use super::steadiness::require_steady;
use super::{literal, table_name};
use crate::key::Match;
use crate::source::selection::quote;
use crate::source::tracking::NoProbe;
use crate::source::{Column, Error, KeyQueries, Result, Selection};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyType {
    Integer,
    Uuid,
    Text,
    CaselessText,
}

/// One column or query.
pub struct Reading {
    /// Yields the keys as text.
    pub query: String,
    pub key_type: KeyType,
}

impl Reading {
    pub async fn all(connection: &Connection, selection: &Selection) -> Result<Vec<Self>> {
        let queries = selection.queries(|column| {
            format!("SELECT {} FROM {}", quote(&column.name), table_name(&column.table))
        });
        futures_util::future::try_join_all(queries.iter().map(|query| Self::of(connection, query)))
            .await
    }

    /// Within a transaction this also locks the tables, so that no rewrite can hide their rows.
    async fn of(connection: &Connection, query: &str) -> Result<Self> {
        let statement = connection.client.prepare(query).await?;
        let ([column], []) = (statement.columns(), statement.params()) else {
            return Err(Error::not_one_column());
        };
        let key_type = match column.type_().name() {
            "int2" | "int4" | "int8" => KeyType::Integer,
            "uuid" => KeyType::Uuid,
            "text" | "varchar" | "bpchar" | "name" => KeyType::Text,
            "citext" => KeyType::CaselessText,
            other => return Err(Error::unspelled(other)),
        };
        require_steady(connection, query).await?;
        Ok(Self {
            query: format!("SELECT key::text FROM ({query}\n) keys (key) WHERE key IS NOT NULL"),
            key_type,
        })
    }

    pub async fn least_match(&self, connection: &Connection) -> Result<Match> {
        let is_deterministic = format!(
            "SELECT FROM pg_collation WHERE collisdeterministic AND oid = pg_collation_for(({} LIMIT 0))::regcollation",
            self.query
        );
        Ok(match self.key_type {
            KeyType::Integer | KeyType::Uuid => Match::Exact,
            _ if connection.client.query_opt(&is_deterministic, &[]).await?.is_none() => {
                Match::Loose
            }
            KeyType::CaselessText => Match::CaseInsensitive,
            KeyType::Text => Match::Exact,
        })
    }

    pub fn is_numeric(&self) -> bool {
        self.key_type == KeyType::Integer
    }
}

/// A query that returns those of the keys in `$1` that exist.
pub async fn probe(
    connection: &Connection,
    key_queries: &KeyQueries,
    readings: &[Reading],
) -> Result<Result<String, NoProbe>> {
    let mut selects = Vec::new();
    match (&key_queries.probe, &key_queries.selection) {
        (Some(own), _) => {
            selects.push(own.replace("{key}", "waiting.key"));
            if !uses_index(connection, &selects[0]).await? {
                return Ok(Err(NoProbe::own_query_is_slow()));
            }
        }
        (None, Selection::Query(_)) => return Ok(Err(NoProbe::NotATable)),
        (None, Selection::Columns(columns)) => {
            for (column, reading) in columns.iter().zip(readings) {
                match select(connection, column, reading.key_type, key_queries.matching).await? {
                    Ok(select) => selects.push(select),
                    no_probe => return Ok(no_probe),
                }
            }
        }
    }
    Ok(Ok(for_each_key("$1", &selects.join(" UNION ALL "))))
}

/// `LIMIT` keeps the planner from joining in any other way than by one lookup for each key.
fn for_each_key(keys: &str, select: &str) -> String {
    format!(
        "SELECT waiting.key FROM unnest({keys}::text[]) waiting (key), LATERAL (SELECT FROM ({select}\n) rows LIMIT 1) found"
    )
}

async fn select(
    connection: &Connection,
    column: &Column,
    key_type: KeyType,
    matching: Match,
) -> Result<Result<String, NoProbe>> {
    const AS_INTEGER: &str = "CASE WHEN waiting.key ~ '^-?[0-9]{1,19}$' THEN CASE WHEN abs(waiting.key::numeric + 0.5) < 2::numeric ^ 63 THEN waiting.key::bigint END END";
    const AS_UUID: &str = "substring(regexp_replace(waiting.key, '[^[:alnum:]]', '', 'g') FROM '^[0-9a-fA-F]{32}$')::uuid";
    let (table, key) = (table_name(&column.table), format!("stored.{}", quote(&column.name)));
    let caseless = ["lower", "upper"].map(|fold| format!("{fold}({key}) = {fold}(waiting.key)"));
    let conditions = match (key_type, matching) {
        (KeyType::Integer, _) => vec![format!("{key} = {AS_INTEGER}")],
        (KeyType::Uuid, _) => vec![format!("{key} = {AS_UUID}")],
        (_, Match::Loose) => return Ok(Err(NoProbe::TooStrict(column.clone()))),
        (KeyType::CaselessText, _) => vec![format!("{key} = waiting.key::citext")],
        (KeyType::Text, Match::Exact) => {
            [format!("{key} = waiting.key")].into_iter().chain(caseless).collect()
        }
        (KeyType::Text, Match::CaseInsensitive) => caseless.into(),
    };
    for condition in conditions {
        let select = format!("SELECT FROM {table} stored WHERE {condition}");
        if uses_index(connection, &select).await? {
            return Ok(Ok(select));
        }
    }
    let fold =
        if (key_type, matching) == (KeyType::Text, Match::CaseInsensitive) { "lower" } else { "" };
    Ok(Err(NoProbe::NoIndex(format!("CREATE INDEX ON {table} ({fold}({}))", quote(&column.name)))))
}

/// Whether each scan searches an index by its first column, for a value that depends on the key.
async fn uses_index(connection: &Connection, select: &str) -> Result<bool> {
    const FIRST_COLUMN: &str =
        "SELECT pg_get_indexdef(oid, 1, true) FROM pg_class WHERE relname = $1 AND relkind = 'i'";
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [r#"Index (?:Only )?Scan (?:Backward )?(?:using|on) ("(?:[^"]|"")+"|\S+)(?:.*\n\s*(?:Output: .*\n\s*)?Index Cond: (.*))?"#, r#"[\w"]\.[A-Za-z_"]"#, r"\w+"]
            .map(|pattern| Regex::new(pattern).expect("a valid pattern"))
    });
    let [scans, columns, words] = &*PATTERNS;
    let plan = connection.explain(&for_each_key(&literal("{}"), select)).await?;
    for scan in scans.captures_iter(&plan) {
        let condition = scan.get(2).map_or("", |condition| condition.as_str());
        let searched = condition.replace("waiting.key", "");
        let is_searched = |word: regex::Match| {
            words.find_iter(&searched).any(|own| own.as_str() == word.as_str())
        };
        let indexes = connection
            .client
            .query(FIRST_COLUMN, &[&scan[1].trim_matches('"').replace("\"\"", "\"")])
            .await?;
        let leads = indexes.iter().any(|index| words.find_iter(index.get(0)).all(is_searched));
        if !leads || columns.find_iter(condition).count() < 2 {
            return Ok(false);
        }
    }
    Ok(!plan.contains("Seq Scan"))
}
