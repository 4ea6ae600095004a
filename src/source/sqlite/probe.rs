//! Looks waiting keys up in the database itself.

use rusqlite::Connection;

use super::scan::{Plan, uses_index};
use crate::key::{KeyTemplate, Match, StoredKey};
use crate::source::case_walk::CaseWalk;
use crate::source::selection::quote;
use crate::source::tracking::NoProbe;
use crate::source::{KeyQueries, Part, Result, Selection, uuid_in};

pub struct Probe {
    seeks: Vec<Seek>,
    numeric: bool,
}

/// How one part is searched.
struct Seek {
    /// Has a row if the searched column holds `?1`, or the UUID `?3`, in a row whose key is `?2`.
    select: String,
    key: KeyTemplate,
    column: usize,
    /// For an index that tells letter cases apart: has a row if a value begins with `?1`.
    walk: Option<String>,
}

impl Probe {
    pub fn plan(
        connection: &Connection,
        key_queries: &KeyQueries,
        plans: &[Plan],
    ) -> Result<Result<Self, NoProbe>> {
        let seeks = match (&key_queries.probe, &key_queries.selection) {
            (Some(own), _) => {
                let select = own.replace("{key}", "?1");
                connection.prepare(&select)?;
                uses_index(connection, &select)
                    .then(|| {
                        vec![Seek {
                            select,
                            key: KeyTemplate::of_name("key"),
                            column: 0,
                            walk: None,
                        }]
                    })
                    .ok_or_else(NoProbe::own_query_is_slow)
            }
            (None, Selection::Query(..)) => Err(NoProbe::NotATable),
            (None, Selection::Parts(parts)) => parts
                .iter()
                .map(|part| Seek::plan(connection, key_queries, part))
                .collect::<Result<_>>()?,
        };
        Ok(seeks.map(|seeks| Self { seeks, numeric: plans.iter().all(|plan| plan.numeric) }))
    }

    pub fn run<'a>(
        &self,
        connection: &Connection,
        waiting: &[&'a str],
        mut found: impl FnMut(StoredKey<'a>),
    ) -> Result<()> {
        for (key, seek) in
            waiting.iter().flat_map(|key| self.seeks.iter().map(move |seek| (key, seek)))
        {
            if seek.may_find(connection, key)? {
                found(StoredKey::new(key, self.numeric));
            }
        }
        Ok(())
    }
}

impl Seek {
    fn may_find(&self, connection: &Connection, key: &str) -> Result<bool> {
        let mut select = connection.prepare_cached(&self.select)?;
        let mut is_stored = |value: &str| {
            let id = (select.parameter_count() == 3)
                .then(|| uuid_in(value))
                .flatten()
                .map(|id| id.into_bytes());
            let values: [&dyn rusqlite::ToSql; 3] = [&value, &key, &id];
            let count = select.parameter_count();
            select.exists(&values[..count])
        };
        let Some(values) = self.key.values_in(key, self.column) else { return Ok(true) };
        for value in values {
            let Some(begins) = &self.walk else {
                if is_stored(value)? {
                    return Ok(true);
                }
                continue;
            };
            let (mut walk, mut begins) = (CaseWalk::new(value), connection.prepare_cached(begins)?);
            while walk.advance(1) {
                walk.prefixes.retain(|prefix| begins.exists([prefix]).unwrap_or(true));
            }
            if walk.is_too_wide()
                || walk.prefixes.iter().any(|spelling| is_stored(spelling).unwrap_or(true))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn plan(
        connection: &Connection,
        key_queries: &KeyQueries,
        part: &Part,
    ) -> Result<Result<Self, NoProbe>> {
        let (table, mut rest) = (quote(&part.table), part.filter());
        if part.key.only_name().is_none() {
            rest += &format!(" AND lower({}) = lower(?2)", part.expression(quote));
        }
        let names: Vec<_> = part.key.names().collect();
        // The last column is likely to be the most selective.
        for (column, name) in names.iter().enumerate().rev() {
            let (Plan { numeric, textual, is_binary, .. }, name) =
                (Plan::for_column(connection, &part.table, name)?, quote(name));
            // Such a column may also hold text, which has several spellings.
            let first = format!(
                "SELECT 1 FROM (SELECT {name} AS id FROM {table} LIMIT 1) WHERE typeof(id) = 'blob' AND length(id) = 16"
            );
            let has_one_spelling = numeric || is_binary && connection.prepare(&first)?.exists([])?;
            if let Err(cause) = key_queries.check_probe(part, has_one_spelling) {
                return Ok(Err(cause));
            }
            let begins = |collation: &str| {
                format!(
                    "{name} COLLATE {collation} >= ?1 AND {name} COLLATE {collation} < ?1 || char(1114111)"
                )
            };
            // A column without a type may hold the key as a blob or a number.
            let forms = if textual {
                "(?1)"
            } else {
                "(?1, ?3, CAST(?1 AS BLOB), CASE WHEN ?1 GLOB '*[^0-9-]*' THEN NULL ELSE CAST(?1 AS INTEGER) END)"
            };
            let (exact, caseless) = match part.map.has_prefixes {
                true => (begins("BINARY"), vec![begins("NOCASE")]),
                false => (
                    format!("{name} IN {forms}"),
                    vec![
                        format!("{name} COLLATE NOCASE IN {forms}"),
                        format!("lower({name}) = lower(?1)"),
                    ],
                ),
            };
            let rows = |condition: &str| format!("SELECT 1 FROM {table} WHERE {condition}");
            let is_exact = key_queries.matching == Match::Exact || has_one_spelling;
            let walk = (textual && !is_exact)
                .then(|| rows(&begins("BINARY")))
                .filter(|walk| uses_index(connection, walk));
            let ways = is_exact
                .then(|| (exact.clone(), None))
                .into_iter()
                .chain(caseless.into_iter().map(|condition| (condition, None)))
                .chain(walk.map(|walk| (exact.clone(), Some(walk))));
            for (condition, walk) in ways {
                let select = rows(&format!("{condition} AND {rest}"));
                if uses_index(connection, &select) {
                    return Ok(Ok(Self { select, key: part.key.clone(), column, walk }));
                }
            }
        }
        let last = names[names.len() - 1];
        let index = quote(&format!("{}_{last}_lookup", part.table));
        let collation =
            if key_queries.matching == Match::CaseInsensitive { " COLLATE NOCASE" } else { "" };
        Ok(Err(NoProbe::NoIndex(format!(
            "CREATE INDEX {index} ON {table} ({}{collation})",
            quote(last)
        ))))
    }
}
