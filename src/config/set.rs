//! One entry under `sets:`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Config;
use super::source::SourceConfig;
use crate::filter::{Kind, check_rate};
use crate::key::Match;
use crate::keyset::{Settings, Snapshot};
use crate::ledger::Redis;
use crate::route::{Place, WriteRule, WriteRules};
use crate::source::Source;

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetConfig {
    source: SourceConfig,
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
            WriteRule::new(write.method.as_deref(), &write.path, write.key.clone(), write.harmless)
                .map_err(|error| anyhow!("writes: {}: {error}", write.path))
        });
        Ok(Some(WriteRules(rules.collect::<Result<_>>()?))
            .filter(|_| self.freshness == Some(Freshness::Snapshot)))
    }

    /// Does not touch the source.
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
        let shapes_filter = self.matching != Match::default()
            || self.filter != Kind::default()
            || self.capacity.is_some()
            || self.max_memory.is_some();
        ensure!(
            !shapes_filter || !self.source.is_filter(),
            "a filter file has its own match, kind and size; give them to `bloomgate build` instead"
        );
        ensure!(
            !self.publish || !self.source.is_filter(),
            "publish needs the keys, which a filter file does not have"
        );
        let snapshot = Snapshot {
            max_age: self.max_age.unwrap_or(DAY * 2),
            export_lag: self.export_lag.unwrap_or(DAY),
            redis: config
                .redis
                .as_ref()
                .map(|url| Redis::parse(&url.0))
                .transpose()
                .context("redis")?,
        };
        let defaults = Settings::default();
        let settings = Settings {
            name: name.into(),
            matching: self.matching,
            kind: self.filter,
            false_positive_rate: self.false_positive_rate.unwrap_or(defaults.false_positive_rate),
            capacity: self.capacity,
            max_memory: self.max_memory.map_or(defaults.max_memory, |size| size.as_u64()),
            rebuild_every: self.rebuild_every.unwrap_or(defaults.rebuild_every),
            max_staleness: self.max_staleness,
            state_dir: config.state_dir(),
            publish: self.publish,
            is_export: is_snapshot || self.source.is_list(),
            snapshot: is_snapshot.then_some(snapshot),
        };
        check_rate(settings.false_positive_rate)
            .map_err(|fault| anyhow!("false_positive_rate {fault}"))?;
        ensure!(
            settings.capacity != Some(0),
            "capacity must be at least 1; leave it out to follow the number of keys"
        );
        ensure!(
            settings.max_memory >= 1024,
            "max_memory must be at least 1KiB; give it a unit, as in 512MiB"
        );
        ensure!(
            settings.rebuild_every >= Duration::from_millis(10),
            "rebuild_every must be at least 10ms"
        );
        Ok((
            settings,
            self.source.build(self.matching, is_snapshot, &config.folder).context("source")?,
        ))
    }
}
