//! Scans a source into a filter of the right size.

use std::time::SystemTime;

use anyhow::Result;

use super::Settings;
use crate::clock::Moment;
use crate::filter::{Filter, Layout, Seeds};
use crate::keyfilter::KeyFilter;
use crate::source::{Scan, Source};

const MIN_CAPACITY: u64 = 1024;
const BATCH: usize = 64;

pub(super) struct Built {
    pub keys: KeyFilter,
    pub scan: Scan,
    pub started: Moment,
    pub started_on: SystemTime,
    /// Loaded from `state_dir`, not scanned.
    pub is_resumed: bool,
}

impl Settings {
    /// The layout for this many keys with a quarter more as headroom, limits aside.
    pub(super) fn ideal_layout(&self, keys: u64) -> Layout {
        Layout::for_capacity(
            self.kind,
            (keys + keys / 4).max(MIN_CAPACITY),
            self.false_positive_rate,
        )
    }

    fn layout(&self, keys: u64) -> Layout {
        let fixed = |capacity| Layout::for_capacity(self.kind, capacity, self.false_positive_rate);
        self.capacity.map_or_else(|| self.ideal_layout(keys), fixed).within(self.max_memory)
    }

    /// Whether these settings could have built the filter.
    pub(super) fn allows(&self, keys: &KeyFilter) -> bool {
        let layout = keys.filter.layout();
        (keys.matching, layout.kind) == (self.matching, self.kind)
            && layout.size_bytes() <= self.max_memory
            && (self.capacity.is_none() || layout == self.layout(0))
    }

    /// Whether the filter is overfull, and a new one would be larger.
    pub(super) fn has_outgrown(&self, filter: &Filter) -> bool {
        filter.keys() > filter.layout().capacity
            && self.layout(filter.keys()).size_bytes() > filter.layout().size_bytes()
    }
}

/// Counting first would cost every rebuild a second scan, so we guess, and scan again if wrong.
pub(super) fn build(settings: &Settings, source: &dyn Source, expected_keys: u64) -> Result<Built> {
    let built = scan(settings, source, expected_keys)?;
    if !settings.has_outgrown(&built.keys.filter) {
        return Ok(built);
    }
    let counted = built.keys.filter.keys();
    drop(built);
    scan(settings, source, counted)
}

fn scan(settings: &Settings, source: &dyn Source, expected_keys: u64) -> Result<Built> {
    let filter = Filter::new(settings.layout(expected_keys), Seeds::random())?;
    let keys = KeyFilter::new(filter, settings.matching);
    let mut batch = Vec::with_capacity(BATCH);
    let (started, started_on) = (Moment::now(), SystemTime::now());
    let scan = source.scan(&mut |key| {
        batch.push(keys.admit(key));
        if batch.len() == BATCH {
            keys.filter.insert(&batch);
            batch.clear();
        }
    })?;
    keys.filter.insert(&batch);
    if scan.numeric {
        keys.expect_numbers();
    }
    Ok(Built { keys, scan, started, started_on, is_resumed: false })
}
