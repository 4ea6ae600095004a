//! Works out from the catalog how to read a set's keys.

use super::connection::Connection;
use super::steadiness::require_steady;
use super::table_name;
use crate::key::Match;
use crate::source::selection::quote;
use crate::source::{Error, Part, Result, Selection};

#[derive(Clone, PartialEq, Eq)]
pub enum KeyType {
    Integer,
    Uuid,
    Text,
    /// `char(n)`, which is padded with spaces.
    PaddedText,
    /// `citext`, with the quoted name of its schema.
    CaselessText(String),
}

/// One part or query.
pub struct Reading {
    /// Yields the keys as text.
    pub query: String,
    /// For each column of the key, a query of it and its type.
    pub columns: Vec<(String, KeyType)>,
    is_numeric: bool,
}

pub(super) fn as_text(part: &Part) -> String {
    part.expression(|column| format!("{}::text", quote(column)))
}

impl Reading {
    pub async fn all(connection: &Connection, selection: &Selection) -> Result<Vec<Self>> {
        let select =
            |part: &Part, what: &str| format!("SELECT {what} FROM {}", table_name(&part.table));
        let queries = selection
            .queries(|part| format!("{} WHERE {}", select(part, &as_text(part)), part.filter()));
        let mut readings = Vec::new();
        for (index, query) in queries.into_iter().enumerate() {
            let part = selection.parts().get(index);
            let of_part =
                |part: &Part| part.key.names().map(|name| select(part, &quote(name))).collect();
            let mut columns = Vec::new();
            for column in part.map_or_else(|| vec![query.clone()], of_part) {
                columns.push((column.clone(), key_type(connection, &column).await?));
            }
            require_steady(connection, &query).await?;
            let is_whole = part
                .is_none_or(|part| part.key.only_name().is_some() && part.map.extract.is_none());
            readings.push(Self {
                query: format!(
                    "SELECT key::text FROM ({query}\n) keys (key) WHERE key IS NOT NULL"
                ),
                is_numeric: is_whole && columns[0].1 == KeyType::Integer,
                columns,
            });
        }
        Ok(readings)
    }

    pub async fn least_match(&self, connection: &Connection) -> Result<Match> {
        let mut least = Match::Exact;
        for (query, key_type) in &self.columns {
            let is_deterministic = format!(
                "SELECT FROM pg_collation WHERE collisdeterministic AND oid = pg_collation_for((SELECT * FROM ({query}\n) keys LIMIT 0))::regcollation"
            );
            least = least.max(match key_type {
                KeyType::Integer => Match::Exact,
                // PostgreSQL reads a UUID in any letter case, with or without hyphens.
                KeyType::Uuid => Match::Loose,
                _ if connection.client.query_opt(&is_deterministic, &[]).await?.is_none() => {
                    Match::Loose
                }
                KeyType::CaselessText(_) => Match::CaseInsensitive,
                KeyType::Text | KeyType::PaddedText => Match::Exact,
            });
        }
        Ok(least)
    }

    pub fn is_numeric(&self) -> bool {
        self.is_numeric
    }
}

/// Within a transaction this also locks the tables, so that no rewrite can hide their rows.
async fn key_type(connection: &Connection, query: &str) -> Result<KeyType> {
    // `coalesce` turns a domain into its base type.
    let ask = format!(
        "SELECT typname::text, typnamespace::regnamespace::text FROM pg_type
         WHERE oid = pg_typeof(coalesce((SELECT * FROM ({query}\n) keys LIMIT 0), NULL))"
    );
    let row = connection.client.query_typed_one(&ask, &[]).await.map_err(|error| {
        let is_misshapen =
            |said: &str| said.contains("only one column") || said.contains("parameter");
        match error.as_db_error().is_some_and(|said| is_misshapen(said.message())) {
            true => Error::not_one_column(),
            false => error.into(),
        }
    })?;
    match row.get(0) {
        "int2" | "int4" | "int8" => Ok(KeyType::Integer),
        "uuid" => Ok(KeyType::Uuid),
        "text" | "varchar" | "name" => Ok(KeyType::Text),
        "bpchar" => Ok(KeyType::PaddedText),
        "citext" => Ok(KeyType::CaselessText(row.get(1))),
        other => Err(Error::unspelled(other)),
    }
}
