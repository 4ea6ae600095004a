//! Works out from the catalog how to read a set's keys, and how to look some of them up.

use std::sync::LazyLock;

use regex::Regex;

use super::connection::Connection;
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
        static UNSTEADY: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"Foreign Scan|\b(now|random|dblink|(clock|statement|transaction)_timestamp)\(|\b(CURRENT_(DATE|TIME)|LOCALTIME)";
            Regex::new(pattern).expect("a valid pattern")
        });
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
        if let Some(found) = UNSTEADY.find(&connection.explain(query).await?) {
            return Err(Error::unsteady(found.as_str().trim_end_matches('(')));
        }
        Ok(Self {
            query: format!("SELECT key::text FROM ({query}\n) keys (key) WHERE key IS NOT NULL"),
            key_type,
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
    // A plan looks the same when it reads a whole index to search by a later column.
    let leads = "SELECT FROM pg_index WHERE indrelid = to_regclass($1) AND strpos(pg_get_indexdef(indexrelid, 1, true), $2) > 0";
    if !connection.client.query(leads, &[&table, &column.name]).await?.is_empty() {
        for select in conditions
            .iter()
            .map(|condition| format!("SELECT FROM {table} stored WHERE {condition}"))
        {
            if uses_index(connection, &select).await? {
                return Ok(Ok(select));
            }
        }
    }
    let fold =
        if (key_type, matching) == (KeyType::Text, Match::CaseInsensitive) { "lower" } else { "" };
    Ok(Err(NoProbe::NoIndex(format!("CREATE INDEX ON {table} ({fold}({}))", quote(&column.name)))))
}

async fn uses_index(connection: &Connection, select: &str) -> Result<bool> {
    let plan = connection.explain(&for_each_key(&literal("{}"), select)).await?;
    let scans = plan.matches("Index Scan").count() + plan.matches("Index Only Scan").count();
    Ok(!plan.contains("Seq Scan") && plan.matches("Index Cond").count() == scans)
}
