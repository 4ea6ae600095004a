//! How much memory a filter needs for a number of keys and a false-positive rate.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::blocked::{Bloom, Counting};
use super::{Kind, cuckoo};

const LINE_BYTES: u64 = 64;
/// A cuckoo filter needs one line for buckets and one for overflow.
const MIN_LINES: u64 = 2;
const MAX_HASHES: u32 = 24;
/// Insertions into a fuller table need long chains of moves.
const MAX_CUCKOO_LOAD: f64 = 0.92;

/// The dimensions of a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub kind: Kind,
    /// The number of keys at which the filter reaches its target rate.
    pub capacity: u64,
    pub(super) lines: u64,
    /// Cells per key in a Bloom or counting filter.
    pub(super) hashes: u32,
}

impl Layout {
    /// The smallest layout that holds `capacity` keys at `rate`.
    pub fn for_capacity(kind: Kind, capacity: u64, rate: f64) -> Self {
        // The search takes a millisecond, and an overfull set asks at every barrier.
        static DENSITIES: Mutex<BTreeMap<(u8, u64), (f64, u32)>> = Mutex::new(BTreeMap::new());
        let (keys_per_line, hashes) = *DENSITIES
            .lock()
            .entry((kind as u8, rate.to_bits()))
            .or_insert_with(|| density(kind, rate));
        let lines = ((capacity as f64 / keys_per_line).ceil() as u64).saturating_add(1);
        Self { kind, capacity: capacity.max(1), lines: lines.max(MIN_LINES), hashes }
    }

    /// Returns `None` if no filter can have these dimensions.
    pub fn exact(kind: Kind, capacity: u64, size_bytes: u64, hashes: u32) -> Option<Self> {
        let lines = size_bytes / LINE_BYTES;
        let is_possible = size_bytes.is_multiple_of(LINE_BYTES)
            && lines >= MIN_LINES
            && capacity > 0
            && hashes <= MAX_HASHES
            && (hashes == 0) == (kind == Kind::Cuckoo);
        is_possible.then_some(Self { kind, capacity, lines, hashes })
    }

    pub fn hashes(self) -> u32 {
        self.hashes
    }

    /// Shrinks the layout to `max_bytes` if it is larger, and its capacity in step.
    pub fn within(self, max_bytes: u64) -> Self {
        let lines = self.lines.min(max_bytes / LINE_BYTES).max(MIN_LINES);
        let capacity = u128::from(self.capacity) * u128::from(lines) / u128::from(self.lines);
        Self { lines, capacity: (capacity as u64).max(1), ..self }
    }

    pub fn size_bytes(self) -> u64 {
        self.lines.saturating_mul(LINE_BYTES)
    }
}

/// The most keys per line that meet `rate`, and the number of hashes that achieves it.
fn density(kind: Kind, rate: f64) -> (f64, u32) {
    let cells = match kind {
        Kind::Bloom => Bloom::CELLS_PER_LINE,
        Kind::Counting => Counting::CELLS_PER_LINE,
        Kind::Cuckoo => {
            let load = (rate / cuckoo::FALSE_POSITIVES_WHEN_FULL).min(MAX_CUCKOO_LOAD);
            let table_share = cuckoo::table_lines(1024) as f64 / 1024.0;
            return (load * table_share * cuckoo::SLOTS_PER_LINE as f64, 0);
        }
    };
    let best_for = |hashes: u32| {
        let (mut fits, mut too_many) = (0.0, f64::from(cells));
        for _ in 0..24 {
            let middle = (fits + too_many) / 2.0;
            if blocked_rate(f64::from(cells), middle, hashes) <= rate {
                fits = middle;
            } else {
                too_many = middle;
            }
        }
        (fits, hashes)
    };
    let mut best = best_for(1);
    for next in (2..=MAX_HASHES).map(best_for) {
        if next.0 < best.0 {
            break;
        }
        best = next;
    }
    best
}

/// The false-positive rate of a blocked filter, whose lines get a Poisson number of keys each.
fn blocked_rate(cells: f64, mean_keys: f64, hashes: u32) -> f64 {
    let hashes = f64::from(hashes);
    let mut probability = (-mean_keys).exp();
    let mut rate = 0.0;
    for keys in 1..=(mean_keys + 10.0 * mean_keys.sqrt()) as u32 + 20 {
        probability *= mean_keys / f64::from(keys);
        let draws = f64::from(keys) * hashes;
        let empty = (1.0 - 1.0 / cells).powf(draws);
        let both_empty = (1.0 - 2.0 / cells).powf(draws);
        let fill = 1.0 - empty;
        // Lines with the same number of keys still differ in fill, and the fuller ones dominate.
        let variance = (empty - both_empty) / cells + both_empty - empty * empty;
        let spread = 1.0 + hashes * (hashes - 1.0) / 2.0 * variance / (fill * fill);
        rate += probability * fill.powf(hashes) * spread;
    }
    rate
}
