//! A set's `source:`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::value::Secret;
use crate::key::Match;
use crate::source::mysql::Mysql;
use crate::source::postgres::Postgres;
use crate::source::sqlite::Sqlite;
use crate::source::{Column, Lookups, Selection, ServerUrl, Source};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceConfig {
    sqlite: Option<PathBuf>,
    postgres: Option<Secret>,
    mysql: Option<Secret>,
    table: Option<String>,
    column: Option<String>,
    query: Option<String>,
    probe: Option<String>,
}

impl SourceConfig {
    pub fn build(&self, matching: Match, folder: &Path) -> Result<Box<dyn Source>> {
        Ok(match (&self.sqlite, &self.postgres, &self.mysql) {
            (Some(path), None, None) => Box::new(Sqlite {
                path: folder.join(path),
                lookups: self.lookups(matching, Selection::from_query)?,
            }),
            (None, Some(url), None) => Box::new(Postgres {
                server: ServerUrl::parse(&url.0, &["postgres", "postgresql"], folder)
                    .context("postgres")?,
                lookups: self.lookups(matching, Postgres::selection)?,
            }),
            (None, None, Some(url)) => Box::new(Mysql {
                server: ServerUrl::parse(&url.0, &["mysql"], folder).context("mysql")?,
                lookups: self.lookups(matching, Selection::from_query)?,
            }),
            _ => bail!("name exactly one of sqlite, postgres and mysql"),
        })
    }

    fn lookups(&self, matching: Match, from_query: fn(&str) -> Selection) -> Result<Lookups> {
        let selection = match (&self.table, &self.column, &self.query) {
            (Some(table), Some(name), None) => {
                Selection::Columns(vec![Column { table: table.clone(), name: name.clone() }])
            }
            (None, None, Some(query)) => from_query(query),
            _ => bail!("give either table and column, or query"),
        };
        let probe = self.probe.as_ref().map(|probe| probe.trim().trim_end_matches(';').to_owned());
        ensure!(
            probe.as_ref().is_none_or(|probe| probe.contains("{key}")
                && !probe.contains("'{key}")
                && !probe.contains("{key}'")),
            "probe must use {{key}}, without quotes, as in SELECT 1 FROM users WHERE lower(name) = lower({{key}})"
        );
        ensure!(
            !probe.as_ref().is_some_and(|probe| ["count(", "exists"].iter().any(|word| probe
                .to_lowercase()
                .strip_prefix("select")
                .is_some_and(|rest| rest.trim_start().starts_with(word)))),
            "probe must return no row at all for a missing key; write SELECT 1 FROM ... WHERE ..."
        );
        Ok(Lookups { selection, matching, probe })
    }
}
