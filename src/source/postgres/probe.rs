//! Looks waiting keys up in the database itself, through whichever index can serve.

use std::sync::LazyLock;

use regex::Regex;
use tokio_postgres::types::Type;

use super::connection::Connection;
use super::plan::{KeyType, Reading, as_text};
use super::table_name;
use crate::key::{KeyTemplate, Match};
use crate::source::selection::quote;
use crate::source::tracking::NoProbe;
use crate::source::{KeyQueries, Part, Result, Selection};

const AS_INTEGER: &str = "CASE WHEN waiting.value ~ '^-?[0-9]{1,19}$' THEN CASE WHEN abs(waiting.value::numeric + 0.5) < 2::numeric ^ 63 THEN waiting.value::bigint END END";
const AS_UUID: &str = "substring(regexp_replace(waiting.value, '[^[:alnum:]]', '', 'g') FROM '^[0-9a-fA-F]{32}$')::uuid";
const LETTERS: [&str; 2] = ["'ABCDEFGHIJKLMNOPQRSTUVWXYZ'", "'abcdefghijklmnopqrstuvwxyz'"];

pub struct Probe {
    query: String,
    /// For each part: its key, and which of that key's columns is searched.
    seeks: Vec<(KeyTemplate, usize)>,
}

impl Probe {
    pub async fn plan(
        connection: &Connection,
        key_queries: &KeyQueries,
        readings: &[Reading],
    ) -> Result<Result<Self, NoProbe>> {
        let (mut selects, mut seeks) = (Vec::new(), Vec::new());
        match (&key_queries.probe, &key_queries.selection) {
            (Some(own), _) => {
                selects.push(own.replace("{key}", "waiting.key"));
                seeks.push((KeyTemplate::of_name("key"), 0));
                if !uses_index(connection, &selects[0]).await? {
                    return Ok(Err(NoProbe::own_query_is_slow()));
                }
            }
            (None, Selection::Query(..)) => return Ok(Err(NoProbe::NotATable)),
            (None, Selection::Parts(parts)) => {
                for (index, (part, reading)) in parts.iter().zip(readings).enumerate() {
                    let (select, seek) =
                        match select(connection, key_queries, part, reading).await? {
                            Ok(found) => found,
                            Err(cause) => return Ok(Err(cause)),
                        };
                    selects
                        .push(format!("(SELECT FROM ({select}) own WHERE waiting.part = {index})"));
                    seeks.push((part.key.clone(), seek));
                }
            }
        }
        Ok(Ok(Self {
            query: for_each_key(["$1", "$2", "$3"], &selects.join(" UNION ALL ")),
            seeks,
        }))
    }

    /// Returns those of the keys that may exist.
    pub async fn run(&self, connection: &mut Connection, waiting: &[&str]) -> Result<Vec<String>> {
        let (mut keys, mut parts, mut values, mut found) = (vec![], vec![], vec![], vec![]);
        for (key, (part, (template, seek))) in
            waiting.iter().flat_map(|key| (0i32..).zip(&self.seeks).map(move |own| (*key, own)))
        {
            let Some(divisions) = template.values_in(key, *seek) else {
                found.push(key.to_owned());
                continue;
            };
            for value in divisions {
                keys.push(key);
                parts.push(part);
                values.push(value);
            }
        }
        let arrays = [
            (&keys as _, Type::TEXT_ARRAY),
            (&parts as _, Type::INT4_ARRAY),
            (&values as _, Type::TEXT_ARRAY),
        ];
        found.extend(connection.ask(&self.query, &arrays).await?.iter().map(|row| row.get(0)));
        Ok(found)
    }
}

/// `LIMIT` keeps the planner from joining in any other way than by one lookup for each key.
fn for_each_key([keys, parts, values]: [&str; 3], select: &str) -> String {
    format!(
        "SELECT waiting.key FROM unnest({keys}::text[], {parts}::int4[], {values}::text[]) waiting (key, part, value),
         LATERAL (SELECT FROM ({select}\n) rows LIMIT 1) found"
    )
}

/// The text in lower and in upper case. Only ASCII is folded, whatever the locale.
fn cases(text: &str) -> [String; 2] {
    let [upper, lower] = LETTERS;
    [format!("translate({text}, {upper}, {lower})"), format!("translate({text}, {lower}, {upper})")]
}

/// Returns a query for the part's rows with `waiting.key`, and which column it searches.
async fn select(
    connection: &Connection,
    key_queries: &KeyQueries,
    part: &Part,
    reading: &Reading,
) -> Result<Result<(String, usize), NoProbe>> {
    let (table, mut rest) = (table_name(&part.table), part.filter());
    if part.key.only_name().is_none() {
        let [stored, asked] = [&*as_text(part), "waiting.key"].map(|text| cases(text)[0].clone());
        rest += &format!(" AND {stored} = {asked}");
    }
    let columns: Vec<_> = part.key.names().map(quote).zip(&reading.columns).collect();
    // The last column is likely to be the most selective.
    for (seek, (column, (query, key_type))) in columns.iter().enumerate().rev() {
        if let Err(cause) =
            key_queries.check_probe(part, matches!(key_type, KeyType::Integer | KeyType::Uuid))
        {
            return Ok(Err(cause));
        }
        let rows = |condition: String| format!("SELECT FROM {table} WHERE {condition} AND {rest}");
        let selects = match key_type {
            KeyType::Integer => vec![rows(format!("{column} = {AS_INTEGER}"))],
            KeyType::Uuid => vec![rows(format!("{column} = {AS_UUID}"))],
            KeyType::CaselessText(_) if part.map.has_prefixes => Vec::new(),
            KeyType::CaselessText(schema) => {
                vec![rows(format!("{column} OPERATOR({schema}.=) waiting.value::{schema}.citext"))]
            }
            KeyType::Text | KeyType::PaddedText => {
                let cast = if *key_type == KeyType::Text { "text" } else { "bpchar" };
                let search =
                    TextSearch { table: &table, column, cast, has_prefixes: part.map.has_prefixes };
                search.selects(Order::of(connection, query).await?, key_queries.matching, rows)
            }
        };
        for select in selects {
            if uses_index(connection, &select).await? {
                return Ok(Ok((select, seek)));
            }
        }
    }
    let column = &columns[columns.len() - 1].0;
    let class = if part.map.has_prefixes { " text_pattern_ops" } else { "" };
    let is_odd = key_queries.matching != Match::Exact
        && Order::of(connection, &columns[columns.len() - 1].1.0).await? == Order::Other;
    let indexed = if is_odd && class.is_empty() {
        format!("lower({column})")
    } else {
        format!("{column}{class}")
    };
    Ok(Err(NoProbe::NoIndex(format!("CREATE INDEX ON {table} ({indexed})"))))
}

/// How a column's collation sorts the spellings of one key.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    Bytes,
    /// In these two, they stand side by side.
    CapitalsFirst,
    CapitalsLast,
    /// Some stand elsewhere, as `cH` does in Czech.
    Other,
}

impl Order {
    async fn of(connection: &Connection, column: &str) -> Result<Self> {
        let [lower, upper] = cases("pair");
        let query = format!(
            "SELECT bool_and(letter < 'a'), bool_and(pair BETWEEN {upper} AND {lower}), bool_and(pair BETWEEN {lower} AND {upper})
             FROM generate_series(65, 90) one, generate_series(97, 122) other,
               coalesce((SELECT key::text FROM ({column}) keys (key) LIMIT 0), chr(one)) letter,
               unnest(ARRAY[letter || chr(other), chr(other) || letter]) pair"
        );
        let row = connection.client.query_one(&query, &[]).await?;
        let mut orders =
            [Self::Bytes, Self::CapitalsFirst, Self::CapitalsLast].into_iter().enumerate();
        Ok(orders.find(|(index, _)| row.get(index)).map_or(Self::Other, |(_, order)| order))
    }
}

struct TextSearch<'a> {
    table: &'a str,
    column: &'a str,
    cast: &'a str,
    has_prefixes: bool,
}

impl TextSearch<'_> {
    /// Each way to search the column, the cheapest first. `rows` makes a query of a condition.
    fn selects(
        &self,
        order: Order,
        matching: Match,
        rows: impl Fn(String) -> String,
    ) -> Vec<String> {
        let (Self { column, cast, .. }, [lower, upper]) = (self, cases("waiting.value"));
        // The second pair compares bytes whatever the collation, and needs an index of its own.
        let comparisons = [[">=", "<"], ["~>=~", "~<~"]];
        let comparisons = comparisons.into_iter().skip(usize::from(order != Order::Bytes));
        let is_stored = |value: &str, comparison| match self.has_prefixes {
            true => self.begins_with(value, comparison),
            false => format!("{column} = {value}::{cast}"),
        };
        let mut conditions = Vec::new();
        if matching == Match::Exact {
            conditions.extend(comparisons.clone().map(|own| is_stored("waiting.value", own)));
        }
        if !self.has_prefixes {
            conditions.extend(
                ["lower", "upper"].map(|fold| format!("{fold}({column}) = {fold}(waiting.value)")),
            );
        }
        if !self.has_prefixes && matches!(order, Order::CapitalsFirst | Order::CapitalsLast) {
            let [first, last] =
                if order == Order::CapitalsFirst { [&upper, &lower] } else { [&lower, &upper] };
            conditions.push(format!("{column} >= {first}::{cast} AND {column} <= {last}::{cast}"));
        }
        // This tries both cases of each letter, and drops the prefixes that no key has.
        let walks = comparisons.map(|comparison| {
            format!(
                "SELECT FROM (
                   WITH RECURSIVE walk (prefix) AS (
                     SELECT ''::text UNION ALL SELECT longer.prefix FROM walk,
                     LATERAL (SELECT DISTINCT walk.prefix || substr(spelling, length(walk.prefix) + 1, 1)
                              FROM unnest(ARRAY[{lower}, {upper}]) spelling) longer (prefix),
                     LATERAL (SELECT FROM {} WHERE {} LIMIT 1) begun
                     WHERE length(walk.prefix) < length(waiting.value))
                   SELECT prefix FROM walk WHERE length(prefix) = length(waiting.value)) whole,
                 LATERAL ({} LIMIT 1) stored",
                self.table,
                self.begins_with("longer.prefix", comparison),
                rows(is_stored("whole.prefix", comparison))
            )
        });
        conditions.into_iter().map(&rows).chain(walks).collect()
    }

    fn begins_with(&self, prefix: &str, [from, below]: [&str; 2]) -> String {
        let Self { column, cast, .. } = self;
        let next = format!("(left({prefix}, -1) || chr(ascii(right({prefix}, 1)) + 1))");
        format!("{column} {from} {prefix}::{cast} AND {column} {below} {next}::{cast}")
    }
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
    let plan = connection.explain(&for_each_key(["'{}'"; 3], select)).await?;
    for scan in scans.captures_iter(&plan) {
        let condition = scan.get(2).map_or("", |condition| condition.as_str());
        let searched = condition.replace("waiting.key", "").replace("waiting.value", "");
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
