//! One entry under `sets:`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

use super::Config;
use super::source::SourceConfig;
use crate::filter::Kind;
use crate::key::Match;
use crate::keyset::Settings;
use crate::source::Source;

#[derive(Clone, Debug, PartialEq, Deserialize)]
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
    max_memory: Option<ByteSize>,
    #[serde(default, with = "humantime_serde")]
    rebuild_every: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    max_staleness: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Freshness {
    Live,
}

impl SetConfig {
    /// Does not touch the source.
    pub fn build(&self, name: &str, config: &Config) -> Result<(Settings, Box<dyn Source>)> {
        ensure!(
            self.freshness.is_some(),
            "add `freshness: live` if the source is the very database that the service reads"
        );
        let settings = Settings {
            name: name.into(),
            matching: self.matching,
            kind: self.filter,
            false_positive_rate: self.false_positive_rate.unwrap_or(0.001),
            capacity: self.capacity,
            max_memory: self.max_memory.unwrap_or(ByteSize::gib(1)).as_u64(),
            rebuild_every: self.rebuild_every.unwrap_or(Duration::from_secs(3600)),
            max_staleness: self.max_staleness,
            state_dir: config.state_dir(),
        };
        ensure!(
            (1e-6..=0.5).contains(&settings.false_positive_rate),
            "false_positive_rate must be between 0.000001 and 0.5; 0.001 is one in a thousand"
        );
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
        Ok((settings, self.source.build(self.matching, &config.folder).context("source")?))
    }
}
