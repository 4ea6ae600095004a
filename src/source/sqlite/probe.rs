//! Looks waiting keys up in the database itself.

use rusqlite::Connection;

use super::scan::{Plan, uses_index};
use crate::key::{Match, StoredKey};
use crate::source::selection::quote;
use crate::source::tracking::NoProbe;
use crate::source::{Column, KeyQueries, Result, Selection};

/// Returns a row if `?1` exists.
pub struct Probe {
    query: String,
    numeric: bool,
}

impl Probe {
    pub fn plan(
        connection: &Connection,
        key_queries: &KeyQueries,
        plans: &[Plan],
    ) -> Result<Result<Self, NoProbe>> {
        let query = match (&key_queries.probe, &key_queries.selection) {
            (Some(own), _) => {
                let query = own.replace("{key}", "?1");
                connection.prepare(&query)?;
                uses_index(connection, &query)
                    .then_some(query)
                    .ok_or_else(NoProbe::own_query_is_slow)
            }
            (None, Selection::Query(_)) => Err(NoProbe::NotATable),
            (None, Selection::Columns(columns)) => {
                let selects = columns
                    .iter()
                    .zip(plans)
                    .map(|(column, plan)| select(connection, column, plan, key_queries.matching));
                selects.collect::<Result<Vec<_>, _>>().map(|selects| selects.join(" UNION ALL "))
            }
        };
        Ok(query.map(|query| Self { query, numeric: plans.iter().all(|plan| plan.numeric) }))
    }

    pub fn run<'a>(
        &self,
        connection: &Connection,
        waiting: &[&'a str],
        mut found: impl FnMut(StoredKey<'a>),
    ) -> Result<()> {
        let mut statement = connection.prepare_cached(&self.query)?;
        for key in waiting {
            if statement.exists([key])? {
                found(StoredKey::new(key, self.numeric));
            }
        }
        Ok(())
    }
}

fn select(
    connection: &Connection,
    column: &Column,
    &Plan { numeric, textual, .. }: &Plan,
    matching: Match,
) -> Result<String, NoProbe> {
    let (table, key) = (quote(&column.table), quote(&column.name));
    // A column without a type may hold the key as a blob or a number.
    let forms = if textual {
        "(?1)"
    } else {
        "(?1, CAST(?1 AS BLOB), CASE WHEN ?1 GLOB '*[^0-9-]*' THEN NULL ELSE CAST(?1 AS INTEGER) END)"
    };
    let mut conditions =
        vec![format!("{key} COLLATE NOCASE IN {forms}"), format!("lower({key}) = lower(?1)")];
    match matching {
        _ if numeric => conditions = vec![format!("{key} = ?1")],
        Match::Exact => conditions.insert(0, format!("{key} IN {forms}")),
        Match::CaseInsensitive => {}
        Match::Loose => return Err(NoProbe::TooStrict(column.clone())),
    }
    let mut selects =
        conditions.iter().map(|condition| format!("SELECT 1 FROM {table} WHERE {condition}"));
    selects.find(|select| uses_index(connection, select)).ok_or_else(|| {
        let collation = if matching == Match::Exact || numeric { "" } else { " COLLATE NOCASE" };
        NoProbe::NoIndex(format!(
            "CREATE INDEX {} ON {table} ({key}{collation})",
            quote(&format!("{}_{}_lookup", column.table, column.name))
        ))
    })
}
