//! One entry under `sets:`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Config;
use super::source::{SourceConfig, build_union};
use super::value::OneOrMany;
use crate::filter::{Kind, check_rate};
use crate::key::Match;
use crate::keyset::Settings;
use crate::route::{Place, WriteRule, WriteRules};
use crate::source::export::writes::Redis;
use crate::source::export::{ExportSettings, Snapshot};
use crate::source::{Sizing, Source};

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetConfig {
    source: OneOrMany<SourceConfig>,
    freshness: Option<Freshness>,
    #[serde(default, rename = "match")]
    matching: Match,
    #[serde(default)]
    filter: Kind,
    false_positive_rate: Option<f64>,
    capacity: Option<u64>,
    #[schemars(with = "Option<String>")]
    max_memory: Option<ByteSize>,
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    rebuild_every: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    max_staleness: Duration,
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    max_age: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    export_lag: Option<Duration>,
    /// Each export is whole, so a key that leaves it is gone.
    #[serde(default)]
    complete: bool,
    #[serde(default)]
    writes: Vec<WriteConfig>,
    #[serde(default)]
    publish: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteConfig {
    method: Option<String>,
    path: String,
    key: Option<Place>,
    #[serde(default)]
    harmless: bool,
    /// The rule holds only for a response with one of these statuses.
    status: Option<OneOrMany<u16>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Freshness {
    Live,
    Snapshot,
}

impl SetConfig {
    /// Rules for writes can change without a new filter.
    pub(super) fn has_same_keys(&self, other: &Self) -> bool {
        *self == Self { writes: self.writes.clone(), ..other.clone() }
    }

    /// Returns `None` for a live set, whose source shows every write.
    pub fn write_rules(&self) -> Result<Option<WriteRules>> {
        let rules = self.writes.iter().map(|write| {
            let statuses = write.status.clone().map(|statuses| statuses.0).unwrap_or_default();
            WriteRule::new(
                write.method.as_deref(),
                &write.path,
                write.key.clone(),
                write.harmless,
                statuses,
            )
            .map_err(|error| anyhow!("writes: {}: {error}", write.path))
        });
        Ok(Some(WriteRules(rules.collect::<Result<_>>()?))
            .filter(|_| self.freshness == Some(Freshness::Snapshot)))
    }

    /// Returns `None` for a live database.
    pub fn export(&self, name: &str, config: &Config) -> Result<Option<ExportSettings>> {
        let is_snapshot = self.freshness == Some(Freshness::Snapshot);
        let is_export = is_snapshot || self.source.0.iter().any(SourceConfig::is_list);
        ensure!(is_export || !self.complete, "complete only applies to an export or a list");
        let redis = config.redis.as_ref().map(|url| Redis::parse(&url.0));
        let snapshot = Snapshot {
            max_age: self.max_age.unwrap_or(DAY * 2),
            export_lag: self.export_lag.unwrap_or(DAY),
            redis: redis.transpose().context("redis")?,
        };
        Ok(is_export.then(|| ExportSettings {
            set: name.into(),
            state_dir: config.state_dir(),
            is_complete: self.complete,
            snapshot: is_snapshot.then_some(snapshot),
        }))
    }

    pub fn has_prefixes(&self) -> bool {
        self.source.0.iter().any(SourceConfig::has_prefixes)
    }

    /// Does not touch the source. An export's source is returned bare, without its history.
    pub fn build(&self, name: &str, config: &Config) -> Result<(Settings, Box<dyn Source>)> {
        ensure!(
            self.freshness.is_some(),
            "add `freshness: live` if the source is the very database that the service reads, or `freshness: snapshot` if it is an export"
        );
        let is_snapshot = self.freshness == Some(Freshness::Snapshot);
        ensure!(
            is_snapshot
                || self.writes.is_empty() && self.max_age.is_none() && self.export_lag.is_none(),
            "writes, max_age and export_lag only apply with `freshness: snapshot`"
        );
        self.write_rules()?;
        let is_filter = self.source.0.iter().any(SourceConfig::is_filter);
        let shapes_filter = self.matching != Match::default()
            || self.filter != Kind::default()
            || self.capacity.is_some()
            || self.max_memory.is_some();
        ensure!(
            !shapes_filter || !is_filter,
            "a filter file has its own match, kind and size; give them to `bloomgate build` instead"
        );
        ensure!(
            !self.publish || !is_filter,
            "publish needs the keys, which a filter file does not have"
        );
        self.export(name, config)?;
        let defaults = Settings::default();
        let sizing = Sizing {
            matching: self.matching,
            kind: self.filter,
            false_positive_rate: self
                .false_positive_rate
                .unwrap_or(defaults.sizing.false_positive_rate),
            capacity: self.capacity,
            max_memory: self.max_memory.map_or(defaults.sizing.max_memory, |size| size.as_u64()),
        };
        let settings = Settings {
            name: name.into(),
            sizing,
            rebuild_every: self.rebuild_every.unwrap_or(defaults.rebuild_every),
            max_staleness: self.max_staleness,
            state_dir: config.state_dir(),
            publish: self.publish,
        };
        check_rate(sizing.false_positive_rate)
            .map_err(|fault| anyhow!("false_positive_rate {fault}"))?;
        ensure!(
            sizing.capacity != Some(0),
            "capacity must be at least 1; leave it out to follow the number of keys"
        );
        ensure!(
            sizing.max_memory >= 1024,
            "max_memory must be at least 1KiB; give it a unit, as in 512MiB"
        );
        ensure!(
            settings.rebuild_every >= Duration::from_millis(10),
            "rebuild_every must be at least 10ms"
        );
        Ok((
            settings,
            build_union(&self.source.0, self.matching, is_snapshot, &config.folder)
                .context("source")?,
        ))
    }
}
