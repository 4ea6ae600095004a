//! Scans a source into a filter of the right size.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;

use super::{Numbers, Scan, Source};
use crate::clock::Moment;
use crate::filter::{Filter, KeyHash, Kind, Layout, Seeds};
use crate::key::{Match, StoredKey};
use crate::keyfilter::KeyFilter;

const MIN_CAPACITY: u64 = 1024;
const BATCH: usize = 64;
const KEYS_BETWEEN_YIELDS: u64 = 32 * BATCH as u64;

/// What a set's filters are to be like.
#[derive(Clone, Copy, Debug)]
pub struct Sizing {
    pub matching: Match,
    pub kind: Kind,
    pub false_positive_rate: f64,
    /// Without it, the filter follows the number of keys.
    pub capacity: Option<u64>,
    pub max_memory: u64,
}

impl Default for Sizing {
    fn default() -> Self {
        let (matching, kind, capacity) = Default::default();
        Self { matching, kind, capacity, false_positive_rate: 0.001, max_memory: 1 << 30 }
    }
}

/// A request for a filter of a source's keys.
#[derive(Clone, Copy)]
pub struct BuildOrder<'a> {
    pub sizing: Sizing,
    /// This is 0 if the number is not known.
    pub expected_keys: u64,
    /// Misses are forwarded meanwhile, so the scan need not give way to requests.
    pub is_urgent: bool,
    /// A saved filter that may spare the scan.
    pub saved: Option<&'a Path>,
}

impl BuildOrder<'_> {
    pub fn urgent(sizing: Sizing, expected_keys: u64) -> Self {
        Self { sizing, expected_keys, is_urgent: true, saved: None }
    }
}

pub struct Built {
    pub keys: Arc<KeyFilter>,
    pub scan: Scan,
    pub started: Moment,
    pub started_on: SystemTime,
    /// Loaded from `state_dir`, not scanned.
    pub is_resumed: bool,
    /// How many keys the scan read.
    pub count: u64,
}

impl Built {
    pub fn new(keys: Arc<KeyFilter>, scan: Scan, started: Moment, started_on: SystemTime) -> Self {
        Self { keys, scan, started, started_on, is_resumed: false, count: 0 }
    }
}

impl Sizing {
    /// The layout for this many keys with a quarter more as headroom, limits aside.
    pub fn ideal_layout(&self, keys: u64) -> Layout {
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
        let layout = keys.filter.layout();
        let wanted = Layout::for_capacity(
            self.kind,
            self.capacity.unwrap_or(layout.capacity),
            self.false_positive_rate,
        )
        .within(self.max_memory);
        // Sizes can differ by rounding, in a filter that `max_memory` has cut down.
        (keys.matching, layout.kind) == (self.matching, self.kind)
            && wanted.size_bytes().abs_diff(layout.size_bytes()) <= 128 + layout.size_bytes() / 1000
    }

    /// Whether a filter for more keys than this one's capacity would be larger.
    pub(super) fn could_replace(&self, filter: &Filter) -> bool {
        let layout = filter.layout();
        self.layout(layout.capacity + 1).size_bytes() > layout.size_bytes()
    }

    pub fn has_outgrown(&self, filter: &Filter) -> bool {
        filter.keys() > filter.layout().capacity && self.could_replace(filter)
    }
}

/// Counting first would cost every rebuild a second scan, so we guess, and scan again if wrong.
pub(super) fn by_scan(source: &(impl Source + ?Sized), order: BuildOrder) -> Result<Built> {
    let BuildOrder { sizing, is_urgent, .. } = order;
    let is_guess = order.expected_keys == 0;
    let mut expected_keys = if is_guess { source.estimate_keys() } else { order.expected_keys };
    let matching = sizing.matching.max(source.least_match()?);
    let attempt = |expected_keys, scan: ScanOnce| -> Result<Built> {
        let layout = sizing.layout(expected_keys);
        let keys = Arc::new(KeyFilter::new(Filter::new(layout, Seeds::random())?, matching));
        let limit = if sizing.could_replace(&keys.filter) { layout.capacity } else { u64::MAX };
        fill(keys.clone(), scan, limit, |batch| {
            keys.filter.writer().insert(batch);
            // A worker that shares this core would otherwise wait out our whole time slice.
            if !is_urgent && keys.filter.keys().is_multiple_of(KEYS_BETWEEN_YIELDS) {
                std::thread::yield_now();
            }
        })
    };
    if expected_keys == 0 {
        let (started, started_on, mut held) =
            (Moment::now(), SystemTime::now(), HeldKeys::default());
        let scan = source.scan(&mut |key| held.push(key))?;
        expected_keys = held.count;
        if held.ends.len() as u64 == held.count {
            let replay = Box::new(|sink: &mut dyn FnMut(StoredKey)| {
                held.replay(sink);
                Ok(scan)
            });
            return Ok(Built { started, started_on, ..attempt(expected_keys, replay)? });
        }
    }
    loop {
        let built = attempt(expected_keys, Box::new(|sink| source.scan(sink)))?;
        let is_oversized = is_guess && expected_keys > built.count * 2;
        if built.keys.filter.keys() == built.count && !is_oversized {
            return Ok(built);
        }
        expected_keys = built.count;
    }
}

type ScanOnce<'a> = Box<dyn FnOnce(&mut dyn FnMut(StoredKey)) -> super::Result<Scan> + 'a>;

/// The keys of a first scan, as far as they fit. If all do, no second scan is needed.
#[derive(Default)]
struct HeldKeys {
    text: String,
    /// Where each key ends, and whether it is a number.
    ends: Vec<(u32, bool)>,
    count: u64,
}

impl HeldKeys {
    const MAX_BYTES: usize = 80 << 20;

    fn push(&mut self, key: StoredKey) {
        self.count += 1;
        if self.text.len() + size_of_val(&self.ends[..]) < Self::MAX_BYTES {
            self.text.push_str(key.text());
            self.ends.push((self.text.len() as u32, matches!(key, StoredKey::Number(_))));
        }
    }

    fn replay(&self, sink: &mut dyn FnMut(StoredKey)) {
        let mut start = 0;
        for &(end, is_number) in &self.ends {
            sink(StoredKey::new(
                &self.text[std::mem::replace(&mut start, end as usize)..end as usize],
                is_number,
            ));
        }
    }
}

/// `insert` gets the hashes of the source's keys, a few at a time. Those past `limit` are only counted.
pub fn scan_into(
    keys: Arc<KeyFilter>,
    source: &(impl Source + ?Sized),
    limit: u64,
    insert: impl FnMut(&mut Vec<KeyHash>),
) -> Result<Built> {
    fill(keys, Box::new(|sink| source.scan(sink)), limit, insert)
}

fn fill(
    keys: Arc<KeyFilter>,
    scan: ScanOnce,
    limit: u64,
    mut insert: impl FnMut(&mut Vec<KeyHash>),
) -> Result<Built> {
    let (started, started_on) = (Moment::now(), SystemTime::now());
    let (mut batch, mut count) = (Vec::with_capacity(BATCH), 0);
    let scan = scan(&mut |key| {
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
    if scan.numbers != Numbers::AsStored {
        keys.expect_numbers(scan.numbers == Numbers::Only);
    }
    Ok(Built { count, ..Built::new(keys, scan, started, started_on) })
}
