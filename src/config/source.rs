//! A set's `source:`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{Parsed, Secret, Text};
use crate::key::Match;
use crate::source::list::{Decode, Download, Format, List, Location, Program, Reading};
use crate::source::mysql::Mysql;
use crate::source::postgres::Postgres;
use crate::source::sqlite::Sqlite;
use crate::source::{Column, Extract, FilterFile, KeyQueries, Selection, ServerUrl, Source};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceConfig {
    sqlite: Option<PathBuf>,
    postgres: Option<Secret>,
    mysql: Option<Secret>,
    file: Option<PathBuf>,
    url: Option<Secret>,
    command: Option<Vec<Secret>>,
    filter: Option<PathBuf>,
    table: Option<String>,
    column: Option<Text>,
    query: Option<String>,
    probe: Option<String>,
    format: Option<Format>,
    extract: Option<Parsed<Extract>>,
    decode: Option<Decode>,
    headers: Option<BTreeMap<String, Secret>>,
    ca_file: Option<PathBuf>,
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    timeout: Option<Duration>,
}

impl SourceConfig {
    pub fn is_list(&self) -> bool {
        self.file.is_some() || self.url.is_some() || self.command.is_some() || self.is_filter()
    }

    pub fn is_filter(&self) -> bool {
        self.filter.is_some()
    }

    pub fn build(
        &self,
        matching: Match,
        is_snapshot: bool,
        folder: &Path,
    ) -> Result<Box<dyn Source>> {
        self.check_settings(is_snapshot)?;
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let location = if let Some(path) = &self.sqlite {
            let key_queries = self.key_queries(matching, Selection::from_query)?;
            return Ok(Box::new(Sqlite { path: folder.join(path), key_queries, is_snapshot }));
        } else if let Some(url) = &self.postgres {
            let server = ServerUrl::parse(&url.0, &["postgres", "postgresql"], folder)
                .context("postgres")?;
            return Ok(Box::new(Postgres {
                server,
                key_queries: self.key_queries(matching, Postgres::selection)?,
            }));
        } else if let Some(url) = &self.mysql {
            let server = ServerUrl::parse(&url.0, &["mysql"], folder).context("mysql")?;
            return Ok(Box::new(Mysql {
                server,
                key_queries: self.key_queries(matching, Selection::from_query)?,
            }));
        } else if let Some(path) = &self.filter {
            return Ok(Box::new(FilterFile(folder.join(path))));
        } else if let Some(url) = &self.url {
            let headers = self
                .headers
                .iter()
                .flatten()
                .map(|(name, value)| Ok((name.parse()?, value.0.parse()?)));
            let authorities = self.ca_file.as_ref().map(|path| folder.join(path));
            let download = Download::new(
                &url.0,
                headers.collect::<Result<_>>().context("headers")?,
                authorities.as_deref(),
                timeout,
            );
            Location::Url(Box::new(download.context("url")?))
        } else if let Some(path) = &self.file {
            Location::File(folder.join(path))
        } else {
            let arguments: Vec<String> =
                self.command.iter().flatten().map(|argument| argument.0.clone()).collect();
            ensure!(!arguments.is_empty(), "command: list the program and its arguments");
            Location::Command(Program { arguments, folder: folder.into(), timeout })
        };
        Ok(Box::new(List {
            location,
            reading: Reading {
                format: self.format,
                column: self.column.clone().map(|column| column.0),
                extract: self.extract.clone().map(|extract| extract.0),
                decode: self.decode,
            },
        }))
    }

    fn check_settings(&self, is_snapshot: bool) -> Result<()> {
        const DATABASE: &[&str] = &["table", "query", "probe"];
        let kinds = [
            ("sqlite", self.sqlite.is_some(), DATABASE),
            ("postgres", self.postgres.is_some(), DATABASE),
            ("mysql", self.mysql.is_some(), DATABASE),
            ("file", self.file.is_some(), &["format", "extract", "decode"]),
            ("filter", self.is_filter(), &[]),
            (
                "url",
                self.url.is_some(),
                &["format", "extract", "decode", "headers", "ca_file", "timeout"],
            ),
            ("command", self.command.is_some(), &["format", "extract", "decode", "timeout"]),
        ];
        let [(kind, _, allowed)] = kinds.into_iter().filter(|kind| kind.1).collect::<Vec<_>>()[..]
        else {
            bail!("name exactly one of {}", kinds.map(|kind| kind.0).join(", "));
        };
        let settings = [
            ("table", self.table.is_some()),
            ("query", self.query.is_some()),
            ("probe", self.probe.is_some()),
            ("format", self.format.is_some()),
            ("extract", self.extract.is_some()),
            ("decode", self.decode.is_some()),
            ("headers", self.headers.is_some()),
            ("ca_file", self.ca_file.is_some()),
            ("timeout", self.timeout.is_some()),
        ];
        if let Some((name, _)) =
            settings.iter().find(|(name, is_set)| *is_set && !allowed.contains(name))
        {
            bail!("{name} does not apply to a {kind} source; remove it");
        }
        match (kind, is_snapshot) {
            ("url" | "command", false) => {
                bail!("a {kind} cannot be checked before each answer; use `freshness: snapshot`")
            }
            ("postgres" | "mysql", true) => {
                bail!("use `freshness: live`, or export the keys with a command")
            }
            _ => Ok(()),
        }
    }

    fn key_queries(
        &self,
        matching: Match,
        from_query: fn(&str) -> Selection,
    ) -> Result<KeyQueries> {
        let selection = match (&self.table, &self.column, &self.query) {
            (Some(table), Some(name), None) => {
                Selection::Columns(vec![Column { table: table.clone(), name: name.0.clone() }])
            }
            (None, None, Some(query)) => from_query(query),
            _ => bail!("give either table and column, or query"),
        };
        Ok(KeyQueries {
            selection,
            matching,
            probe: self.probe.as_deref().map(checked_probe).transpose()?,
        })
    }
}

fn checked_probe(probe: &str) -> Result<String> {
    ensure!(
        probe.contains("{key}") && !probe.contains("'{key}") && !probe.contains("{key}'"),
        "probe must use {{key}}, without quotes, as in SELECT 1 FROM users WHERE lower(name) = lower({{key}})"
    );
    let always_has_a_row =
        regex::Regex::new(r"(?i)^\s*select\s+(count|exists)\b").expect("a valid pattern");
    ensure!(
        !always_has_a_row.is_match(probe),
        "probe must return no row at all for a missing key; write SELECT 1 FROM ... WHERE ..."
    );
    Ok(probe.trim().trim_end_matches(';').into())
}
