//! Scans a source into a filter of the right size.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;

use super::Settings;
use super::history::History;
use crate::clock::Moment;
use crate::filter::{Filter, KeyHash, Layout, Seeds};
use crate::key::Match;
use crate::keyfilter::KeyFilter;
use crate::source::{Numbers, Scan, Source};

const MIN_CAPACITY: u64 = 1024;
const BATCH: usize = 64;
const KEYS_BETWEEN_YIELDS: u64 = 32 * BATCH as u64;

pub(super) struct Built {
    pub keys: Arc<KeyFilter>,
    pub scan: Scan,
    pub started: Moment,
    pub started_on: SystemTime,
    /// Loaded from `state_dir`, not scanned.
    pub is_resumed: bool,
    /// Present for an export or a list.
    pub history: Option<History>,
    /// How many keys the scan read.
    pub count: u64,
}

impl Built {
    pub fn new(keys: Arc<KeyFilter>, scan: Scan, started: Moment, started_on: SystemTime) -> Self {
        Self { keys, scan, started, started_on, is_resumed: false, history: None, count: 0 }
    }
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

    pub(super) fn layout(&self, keys: u64) -> Layout {
        let fixed = |capacity| Layout::for_capacity(self.kind, capacity, self.false_positive_rate);
        self.capacity.map_or_else(|| self.ideal_layout(keys), fixed).within(self.max_memory)
    }

    /// Whether these settings could have built the filter.
    pub(super) fn allows(&self, keys: &KeyFilter) -> bool {
        self.allows_under(keys, self.matching)
    }

    /// The same, for a source whose collation makes the `match` this one.
    pub(super) fn allows_under(&self, keys: &KeyFilter, matching: Match) -> bool {
        let layout = keys.filter.layout();
        let wanted = Layout::for_capacity(
            self.kind,
            self.capacity.unwrap_or(layout.capacity),
            self.false_positive_rate,
        )
        .within(self.max_memory);
        // Sizes can differ by rounding, in a filter that `max_memory` has cut down.
        (keys.matching, layout.kind) == (matching, self.kind)
            && wanted.size_bytes().abs_diff(layout.size_bytes()) <= 128 + layout.size_bytes() / 1000
    }

    /// Whether the filter is overfull, and a new one would be larger.
    pub(super) fn has_outgrown(&self, filter: &Filter) -> bool {
        filter.keys() > filter.layout().capacity
            && self.layout(filter.keys()).size_bytes() > filter.layout().size_bytes()
    }
}

/// Counting first would cost every rebuild a second scan, so we guess, and scan again if wrong.
pub(super) fn build(
    settings: &Settings,
    source: &dyn Source,
    expected_keys: u64,
    is_urgent: bool,
) -> Result<Built> {
    let (is_guess, mut expected_keys) = (
        expected_keys == 0,
        if expected_keys == 0 { source.estimate_keys() } else { expected_keys },
    );
    let matching = settings.matching.max(source.least_match()?);
    let attempt = |expected_keys| -> Result<Built> {
        let keys = Arc::new(KeyFilter::new(
            Filter::new(settings.layout(expected_keys), Seeds::random())?,
            matching,
        ));
        let Layout { capacity, .. } = keys.filter.layout();
        let could_grow =
            settings.layout(capacity + 1).size_bytes() > keys.filter.layout().size_bytes();
        scan_into(keys.clone(), source, if could_grow { capacity } else { u64::MAX }, |batch| {
            keys.filter.writer().insert(batch);
            // A worker that shares this core would otherwise wait out our whole time slice.
            if !is_urgent && keys.filter.keys().is_multiple_of(KEYS_BETWEEN_YIELDS) {
                std::thread::yield_now();
            }
        })
    };
    loop {
        let built = attempt(expected_keys)?;
        let is_oversized = is_guess && expected_keys > built.count * 2;
        if built.keys.filter.keys() == built.count && !is_oversized {
            return Ok(built);
        }
        expected_keys = built.count;
    }
}

/// Builds a filter for its own sake, outside any running set.
pub fn build_filter(settings: &Settings, source: &dyn Source) -> Result<Arc<KeyFilter>> {
    build(settings, source, 0, true).map(|built| built.keys)
}

/// `insert` gets the hashes of the source's keys, a few at a time. Those past `limit` are only counted.
pub(super) fn scan_into(
    keys: Arc<KeyFilter>,
    source: &dyn Source,
    limit: u64,
    mut insert: impl FnMut(&mut Vec<KeyHash>),
) -> Result<Built> {
    let (started, started_on, had_text) = (Moment::now(), SystemTime::now(), keys.types().text);
    let (mut batch, mut count) = (Vec::with_capacity(BATCH), 0);
    let scan = source.scan(&mut |key| {
        count += 1;
        if count <= limit {
            batch.push(keys.admit(key));
        }
        if batch.len() == BATCH {
            insert(&mut batch);
            batch.clear();
        }
    })?;
    insert(&mut batch);
    if scan.numbers == Numbers::Declared || scan.numbers == Numbers::Only && !had_text {
        keys.expect_numbers(scan.numbers == Numbers::Only);
    }
    Ok(Built { count, ..Built::new(keys, scan, started, started_on) })
}
