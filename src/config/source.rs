//! A set's `source:`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{Parsed, Secret, Text};
use crate::key::{KeyTemplate, Match};
use crate::source::list::{Decode, Download, Format, List, Location, Program, Reading};
use crate::source::mysql::{Mysql, MysqlServer};
use crate::source::postgres::{Postgres, PostgresServer};
use crate::source::sqlite::Sqlite;
use crate::source::{Extract, FilterFile, KeyMap, KeyQueries, Part, Selection, Source, Union};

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
    directory: Option<PathBuf>,
    table: Option<String>,
    /// A key of several columns, as in `"{owner}/{name}"`.
    key: Option<Parsed<KeyTemplate>>,
    /// SQL that holds for the rows which have keys.
    #[serde(rename = "where")]
    condition: Option<String>,
    /// Also hold every prefix of each key.
    prefixes: Option<bool>,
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

/// The tables of one database become one source, so that one statement can probe them all.
pub fn build_union(
    configs: &[SourceConfig],
    matching: Match,
    is_snapshot: bool,
    folder: &Path,
) -> Result<Box<dyn Source>> {
    ensure!(!configs.is_empty(), "name at least one");
    ensure!(
        configs.len() == 1 || !configs.iter().any(SourceConfig::is_filter),
        "a filter file must be a set's only source"
    );
    ensure!(
        is_snapshot || configs.iter().all(|own| own.is_list() == configs[0].is_list()),
        "a live set cannot have both lists and other sources; put fixed keys under the route's `except`"
    );
    let mut members: Vec<(&SourceConfig, Option<KeyQueries>)> = Vec::new();
    for config in configs {
        config.check_settings(is_snapshot)?;
        let queries = config.key_queries(matching)?;
        let same = members.iter_mut().filter(|(own, _)| own.database() == config.database());
        let tables = same.filter_map(|(_, own)| own.as_mut()?.tables()).next();
        match (tables, queries.clone().as_mut().and_then(KeyQueries::tables)) {
            (Some(tables), Some(more)) => tables.append(more),
            _ => members.push((config, queries)),
        }
    }
    let sources =
        members.into_iter().map(|(config, queries)| config.build(queries, is_snapshot, folder));
    let mut sources = sources.collect::<Result<Vec<_>>>()?;
    Ok(if sources.len() == 1 { sources.remove(0) } else { Box::new(Union(sources)) })
}

impl SourceConfig {
    fn database(&self) -> (&Option<PathBuf>, &Option<Secret>, &Option<Secret>) {
        (&self.sqlite, &self.postgres, &self.mysql)
    }

    fn key_map(&self) -> KeyMap {
        KeyMap { extract: self.extract.clone().map(|own| own.0), has_prefixes: self.has_prefixes() }
    }

    pub fn has_prefixes(&self) -> bool {
        self.prefixes == Some(true)
    }

    pub fn is_list(&self) -> bool {
        self.file.is_some() || self.url.is_some() || self.command.is_some() || self.is_filter()
    }

    pub fn is_filter(&self) -> bool {
        self.filter.is_some()
    }

    fn build(
        &self,
        key_queries: Option<KeyQueries>,
        is_snapshot: bool,
        folder: &Path,
    ) -> Result<Box<dyn Source>> {
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let location = if let Some(key_queries) = key_queries {
            return Ok(match self.database() {
                (Some(path), ..) => {
                    Box::new(Sqlite { path: folder.join(path), key_queries, is_snapshot })
                }
                (_, Some(url), _) => Box::new(Postgres {
                    server: PostgresServer::parse(&url.0, folder).context("postgres")?,
                    key_queries,
                }),
                (.., url) => {
                    let url = url.as_ref().map_or("", |url| &url.0);
                    Box::new(Mysql {
                        server: MysqlServer::parse(url, folder).context("mysql")?,
                        key_queries,
                    })
                }
            });
        } else if let Some(path) = &self.directory {
            #[cfg(not(target_os = "linux"))]
            bail!("{} cannot be watched, as that takes Linux", path.display());
            #[cfg(target_os = "linux")]
            return Ok(Box::new(crate::source::directory::Directory {
                path: std::path::absolute(folder.join(path))?,
                map: self.key_map(),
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
        const DATABASE: &[&str] =
            &["table", "key", "where", "query", "probe", "extract", "prefixes"];
        let kinds = [
            ("sqlite", self.sqlite.is_some(), DATABASE),
            ("postgres", self.postgres.is_some(), DATABASE),
            ("mysql", self.mysql.is_some(), DATABASE),
            ("file", self.file.is_some(), &["format", "extract", "decode"]),
            ("directory", self.directory.is_some(), &["extract", "prefixes"]),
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
            ("key", self.key.is_some()),
            ("where", self.condition.is_some()),
            ("prefixes", self.prefixes.is_some()),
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
            ("postgres" | "mysql" | "directory", true) => {
                bail!("use `freshness: live`, or export the keys with a command")
            }
            _ => Ok(()),
        }
    }

    /// Returns `None` unless the source is a database.
    fn key_queries(&self, matching: Match) -> Result<Option<KeyQueries>> {
        if self.database() == (&None, &None, &None) {
            return Ok(None);
        }
        let column = self.column.as_ref().map(|name| KeyTemplate::of_name(&name.0));
        let (condition, map) = (self.condition.clone(), self.key_map());
        let selection = match (&self.table, column, self.key.clone().map(|key| key.0), &self.query)
        {
            (Some(table), Some(key), None, None) | (Some(table), None, Some(key), None) => {
                Selection::Parts(vec![Part { table: table.clone(), key, condition, map }])
            }
            (None, None, None, Some(query)) if condition.is_none() => {
                // PostgreSQL folds a bare name to lower case.
                Selection::from_query(
                    query,
                    map,
                    if self.postgres.is_some() { str::to_ascii_lowercase } else { str::to_owned },
                )
            }
            _ => bail!("give either table and column, or table and key, or query alone"),
        };
        Ok(Some(KeyQueries {
            selection,
            matching,
            probe: self.probe.as_deref().map(checked_probe).transpose()?,
        }))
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
