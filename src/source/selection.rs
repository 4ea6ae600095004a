//! Which keys of a database a set holds.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use super::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub table: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    /// Whole columns, which can be read in pieces and followed through changes.
    Columns(Vec<Column>),
    /// Any other query of one column.
    Query(String),
}

impl Column {
    pub(super) fn lowercased(&self) -> Self {
        Self { table: self.table.to_ascii_lowercase(), name: self.name.to_ascii_lowercase() }
    }

    /// Names the column's change log in users' databases, so it must never change.
    pub(super) fn tag(&self) -> String {
        let words = format!("{}_{}", self.table, self.name).to_ascii_lowercase();
        let readable: String = words
            .chars()
            .filter(|letter| letter.is_ascii_alphanumeric() || *letter == '_')
            .take(32)
            .collect();
        format!(
            "{readable}_{:08x}",
            crc32fast::hash(format!("{}\0{}", self.table, self.name).as_bytes())
        )
    }
}

impl Selection {
    /// None, for a query.
    pub(super) fn columns(&self) -> &[Column] {
        match self {
            Self::Columns(columns) => columns,
            Self::Query(_) => &[],
        }
    }

    pub(super) fn queries(&self, select: impl Fn(&Column) -> String) -> Vec<String> {
        match self {
            Self::Columns(columns) => columns.iter().map(select).collect(),
            Self::Query(query) => vec![query.clone()],
        }
    }

    pub(super) fn log_script(
        &self,
        begin: &str,
        statements: impl Fn(&Column) -> String,
    ) -> Result<String> {
        match self {
            Self::Columns(columns) => Ok(format!("{begin}\n{}COMMIT;\n", columns.iter().map(statements).collect::<String>())),
            Self::Query(_) => Err(Error::Setup(
                "a change log follows whole columns; use table and column, or a UNION of plain SELECT column FROM table, as extra keys are harmless".into(),
            )),
        }
    }

    /// Sees through a query that only unites whole columns.
    pub fn from_query(query: &str) -> Self {
        static UNION: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)\s+union(?:\s+all)?\s+").expect("a valid pattern"));
        static SELECT: LazyLock<Regex> = LazyLock::new(|| {
            let name = "[a-z_][a-z0-9_]*";
            let select = format!(
                r"(?i)^select\s+(?:distinct\s+)?({name})(?:\s+as\s+{name})?\s+from\s+({name})$"
            );
            Regex::new(&select).expect("a valid pattern")
        });
        let query = query.trim().trim_end_matches(';').trim_end();
        let columns = UNION.split(query).map(|select| {
            let (_, [name, table]) = SELECT.captures(select)?.extract();
            Some(Column { table: table.into(), name: name.into() })
        });
        columns.collect::<Option<_>>().map_or_else(|| Self::Query(query.into()), Self::Columns)
    }
}

impl fmt::Display for Column {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.table, self.name)
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Columns(columns) => formatter
                .write_str(&columns.iter().map(Column::to_string).collect::<Vec<_>>().join(", ")),
            Self::Query(_) => formatter.write_str("a query"),
        }
    }
}

/// Quotes a name as standard SQL does.
pub(super) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_union_of_whole_columns_is_seen_through() {
        let union = Selection::from_query(
            "SELECT name FROM users\nunion all select old AS name from renames;",
        );
        assert_eq!(union.to_string(), "users.name, renames.old");
        for query in [
            "SELECT lower(name) FROM users",
            "SELECT name FROM users WHERE active",
            "SELECT a FROM t UNION SELECT b FROM u EXCEPT SELECT c FROM v",
            "SELECT 'x union select a from t'",
        ] {
            assert_eq!(Selection::from_query(query), Selection::Query(query.into()));
        }
    }
}
