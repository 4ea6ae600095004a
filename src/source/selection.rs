//! Which keys of a database a set holds.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use super::{Error, KeyMap, Result};
use crate::key::{KeyTemplate, StoredKey};

/// The keys of one table, which can be read in pieces and followed through changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub table: String,
    /// Names one column or several.
    pub key: KeyTemplate,
    /// SQL that holds for the rows which have keys.
    pub condition: Option<String>,
    pub map: KeyMap,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Selection {
    Parts(Vec<Part>),
    /// Any other query of one column.
    Query(String, KeyMap),
}

impl Part {
    pub(super) fn lowercased(&self) -> Self {
        let mut part = Self { table: self.table.to_ascii_lowercase(), ..self.clone() };
        part.key.parts.iter_mut().for_each(|(_, column)| column.make_ascii_lowercase());
        part
    }

    fn key_name(&self) -> String {
        self.key.only_name().map_or_else(|| self.key.to_string(), Into::into)
    }

    /// Names the part's change log in users' databases, so it must never change.
    pub(super) fn tag(&self) -> String {
        let name = self.key_name() + if self.condition.is_some() { "?" } else { "" };
        let words = format!("{}_{name}", self.table).to_ascii_lowercase();
        let readable: String = words
            .chars()
            .filter(|letter| letter.is_ascii_alphanumeric() || *letter == '_')
            .take(32)
            .collect();
        format!("{readable}_{:08x}", crc32fast::hash(format!("{}\0{name}", self.table).as_bytes()))
    }

    /// The key in standard SQL, given how a column is written.
    pub(super) fn expression(&self, column: impl FnMut(&str) -> String) -> String {
        match &self.key.pieces(|text| format!("'{}'", text.replace('\'', "''")), column)[..] {
            [only] => only.clone(),
            pieces => format!("({})", pieces.join(" || ")),
        }
    }

    /// SQL that holds for the rows which have keys.
    pub(super) fn filter(&self) -> String {
        self.condition.as_ref().map_or("1 = 1".into(), |condition| format!("({condition}\n)"))
    }

    /// Whether a row can gain its key without being written.
    pub(super) fn reads_other_rows(&self) -> bool {
        static SUBQUERY: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?i)\b(select|table)\b|\bin\s+["\w]"#).expect("a valid pattern")
        });
        self.condition.as_ref().is_some_and(|condition| SUBQUERY.is_match(condition))
    }
}

impl Selection {
    /// A query has none.
    pub(super) fn parts(&self) -> &[Part] {
        match self {
            Self::Parts(parts) => parts,
            Self::Query(..) => &[],
        }
    }

    /// The parts that a change log can follow: all of them, or none.
    pub(super) fn followed_parts(&self) -> &[Part] {
        Some(self.parts())
            .filter(|parts| !parts.iter().any(Part::reads_other_rows))
            .unwrap_or_default()
    }

    /// One query of each part, or the operator's own.
    pub(super) fn queries(&self, select: impl Fn(&Part) -> String) -> Vec<String> {
        match self {
            Self::Parts(parts) => parts.iter().map(select).collect(),
            Self::Query(query, _) => vec![query.clone()],
        }
    }

    /// Returns the sink for the rows of one of the [`Self::queries`]. Notes if a key has a parent.
    pub(super) fn sink<'a>(
        &'a self,
        index: usize,
        has_parents: &'a mut bool,
        sink: &'a mut dyn FnMut(StoredKey),
    ) -> impl FnMut(StoredKey) + 'a {
        let mut sink = match self {
            Self::Parts(parts) => parts[index].map.before(sink),
            Self::Query(_, map) => map.before(sink),
        };
        move |key| {
            *has_parents |= key.text().contains('/');
            sink(key);
        }
    }

    /// A part such as `{owner}/` lets a probe find the parents of the others' keys.
    pub(super) fn hides_parents(&self, has_parents: bool) -> bool {
        let keys = || self.parts().iter().map(|part| part.key.to_string());
        (has_parents || keys().any(|key| key.contains('/')))
            && !keys().any(|key| key.ends_with('/'))
    }

    pub(super) fn log_script(
        &self,
        begin: &str,
        statements: impl Fn(&Part) -> String,
    ) -> Result<String> {
        match self.followed_parts() {
            [] => Err(Error::Setup(
                "a change log follows the rows of tables; use table with column or key, and no subquery in where, as extra keys are harmless".into(),
            )),
            parts => Ok(format!("{begin}\n{}COMMIT;\n", parts.iter().map(statements).collect::<String>())),
        }
    }

    /// Sees through a query that only unites whole columns. `unquoted` spells a bare name.
    pub fn from_query(query: &str, map: KeyMap, unquoted: fn(&str) -> String) -> Self {
        static UNION: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)\s+union(?:\s+all)?\s+").expect("a valid pattern"));
        static SELECT: LazyLock<Regex> = LazyLock::new(|| {
            let name = r#"(?:[a-z_][a-z0-9_]*|"\w+"|`\w+`)"#;
            let select = format!(
                r"(?i)^select\s+(?:distinct\s+)?({name})(?:\s+as\s+{name})?\s+from\s+({name})$"
            );
            Regex::new(&select).expect("a valid pattern")
        });
        let query = query.trim().trim_end_matches(';').trim_end();
        let spelled = |name: &str| match name.starts_with(['"', '`']) {
            true => name.trim_matches(['"', '`']).into(),
            false => unquoted(name),
        };
        let parts = UNION.split(query).map(|select| {
            let (_, [name, table]) = SELECT.captures(select)?.extract();
            let key = KeyTemplate::of_name(&spelled(name));
            Some(Part { table: spelled(table), key, condition: None, map: map.clone() })
        });
        parts.collect::<Option<_>>().map_or_else(|| Self::Query(query.into(), map), Self::Parts)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}{}", self.table, self.key_name(), self.map)?;
        self.condition.iter().try_for_each(|condition| write!(formatter, " where {condition}"))
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Parts(parts) => formatter
                .write_str(&parts.iter().map(Part::to_string).collect::<Vec<_>>().join(", ")),
            Self::Query(..) => formatter.write_str("a query"),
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
        let read = |query| Selection::from_query(query, KeyMap::default(), str::to_lowercase);
        let union = read("SELECT Name FROM \"User\"\nunion all select old AS name from renames;");
        assert_eq!(union.to_string(), "User.name, renames.old");
        for query in [
            "SELECT lower(name) FROM users",
            "SELECT name FROM users WHERE active",
            "SELECT a FROM t UNION SELECT b FROM u EXCEPT SELECT c FROM v",
            "SELECT 'x union select a from t'",
        ] {
            assert_eq!(read(query), Selection::Query(query.into(), KeyMap::default()));
        }
    }
}
