//! Membership filters: "no" is certain, "maybe" is not.
//!
//! Any number of threads may read a filter while its [`FilterWriter`] changes it.

mod blocked;
mod cuckoo;
mod memory;
mod sizing;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::sync::AtomicU64;
use blocked::{Bloom, Counting};
use cuckoo::Cuckoo;
pub use sizing::Layout;

/// The error completes a sentence that begins with the setting's name.
pub fn check_rate(rate: f64) -> Result<(), &'static str> {
    let is_possible = (1e-6..=0.5).contains(&rate);
    is_possible.then_some(()).ok_or("must be between 0.000001 and 0.5; 0.001 is one in a thousand")
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    schemars::JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The smallest. A deleted key stays a "maybe" until the next rebuild.
    #[default]
    Bloom,
    Cuckoo,
    Counting,
}

/// One cache line: the unit of allocation, and all that a Bloom lookup touches.
#[derive(Default)]
#[repr(align(64))]
struct Line([AtomicU64; 8]);

/// Secret hash seeds, so that nobody can compute false positives in advance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Seeds([u64; 4]);

impl Seeds {
    pub fn random() -> Self {
        let draw = || match cfg!(test) {
            // So that a simulation can be repeated.
            true => fastrand::u64(..),
            false => getrandom::u64().expect("the system supplies random numbers"),
        };
        Self::distinct([draw(), draw(), draw(), draw()])
    }

    /// seahash needs four different seeds; the two low bits see to that.
    pub fn distinct(values: [u64; 4]) -> Self {
        Self(std::array::from_fn(|index| values[index] & !3 | index as u64))
    }

    pub fn values(&self) -> [u64; 4] {
        self.0
    }

    pub fn hash(&self, key: &[u8]) -> KeyHash {
        let [a, b, c, d] = self.0;
        KeyHash(seahash::hash_seeded(key, a, b, c, d))
    }
}

/// A key as one filter's [`Seeds`] hash it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyHash(u64);

#[derive(Debug, thiserror::Error)]
#[error("cannot allocate {0} bytes for the filter; lower max_memory or capacity")]
pub struct OutOfMemory(u64);

/// How full a filter is, measured from its contents.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    /// The share of bits, counters or slots in use.
    pub fill_ratio: f64,
    pub false_positive_ratio: f64,
}

pub struct Filter {
    layout: Layout,
    seeds: Seeds,
    lines: Box<[Line]>,
    keys: AtomicU64,
    /// Odd while a cuckoo filter moves entries.
    moves: AtomicU64,
    trusts_removals: AtomicBool,
    writing: Mutex<()>,
}

impl Filter {
    pub fn new(layout: Layout, seeds: Seeds) -> Result<Self, OutOfMemory> {
        let lines = usize::try_from(layout.lines).ok().and_then(memory::zeroed_lines);
        Ok(Self {
            layout,
            seeds,
            lines: lines.ok_or(OutOfMemory(layout.size_bytes()))?,
            keys: AtomicU64::new(0),
            moves: AtomicU64::new(0),
            trusts_removals: AtomicBool::new(layout.kind != Kind::Bloom),
            writing: Mutex::new(()),
        })
    }

    /// For a filter whose words are about to be read from a file.
    pub(crate) fn with_history(self, keys: u64, trusts_removals: bool) -> Self {
        Self {
            keys: keys.into(),
            trusts_removals: (trusts_removals && self.trusts_removals()).into(),
            ..self
        }
    }

    pub(crate) fn words(&self) -> impl Iterator<Item = &AtomicU64> {
        self.lines.iter().flat_map(|line| &line.0)
    }

    pub fn is_copy_of(&self, other: &Self) -> bool {
        let contents = |word: &AtomicU64| word.load(Relaxed);
        (self.layout, self.seeds) == (other.layout, other.seeds)
            && self.words().map(contents).eq(other.words().map(contents))
    }

    pub fn seeds(&self) -> Seeds {
        self.seeds
    }

    /// Whether [`FilterWriter::remove`] still has any effect.
    pub fn trusts_removals(&self) -> bool {
        self.trusts_removals.load(Relaxed)
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Insertions less effective removals; a key inserted twice counts twice.
    pub fn keys(&self) -> u64 {
        self.keys.load(Relaxed)
    }

    pub fn hash(&self, key: &[u8]) -> KeyHash {
        self.seeds.hash(key)
    }

    pub fn may_contain(&self, hash: KeyHash) -> bool {
        match self.layout.kind {
            Kind::Bloom => self.bloom().may_contain(hash.0),
            Kind::Counting => self.counting().may_contain(hash.0),
            Kind::Cuckoo => self.cuckoo().may_contain(hash.0),
        }
    }

    /// Touches the keys' lines, so that the processor fetches them side by side.
    pub fn prefetch(&self, hashes: &[KeyHash]) {
        let touch = |sum, hash: &KeyHash| {
            sum ^ self.lines[scale(hash.0, self.lines.len())].0[0].load(Relaxed)
        };
        if self.layout.kind != Kind::Cuckoo {
            std::hint::black_box(hashes.iter().fold(0, touch));
        }
    }

    /// Waits until no other thread writes the filter. Readers never wait.
    pub fn writer(&self) -> FilterWriter<'_> {
        FilterWriter { filter: self, _exclusive: self.writing.lock() }
    }

    /// Reads a bounded sample, so its cost does not grow with the filter.
    pub fn occupancy(&self) -> Occupancy {
        match self.layout.kind {
            Kind::Bloom => self.bloom().occupancy(),
            Kind::Counting => self.counting().occupancy(),
            Kind::Cuckoo => self.cuckoo().occupancy(),
        }
    }

    fn bloom(&self) -> Bloom<'_> {
        Bloom::over(&self.lines, self.layout.hashes)
    }

    fn counting(&self) -> Counting<'_> {
        Counting::over(&self.lines, self.layout.hashes)
    }

    fn cuckoo(&self) -> Cuckoo<'_> {
        Cuckoo::over(&self.lines, &self.moves)
    }
}

/// The only way to change a filter. Two writers at once could undo each other's keys.
pub struct FilterWriter<'a> {
    filter: &'a Filter,
    _exclusive: MutexGuard<'a, ()>,
}

impl FilterWriter<'_> {
    /// Never fails: past its capacity a filter only says "maybe" more often.
    ///
    /// Takes a batch because the cache misses of neighbouring keys then overlap.
    pub fn insert(&mut self, hashes: &[KeyHash]) {
        let filter = self.filter;
        filter.prefetch(hashes);
        let hashes = hashes.iter().map(|hash| hash.0);
        filter.keys.fetch_add(hashes.len() as u64, Relaxed);
        match filter.layout.kind {
            Kind::Bloom => hashes.for_each(|hash| filter.bloom().insert(hash)),
            Kind::Counting => hashes.for_each(|hash| filter.counting().insert(hash)),
            Kind::Cuckoo => hashes.for_each(|hash| filter.cuckoo().insert(hash)),
        }
    }

    /// Takes back one earlier insertion of the key, if this filter can.
    ///
    /// Removing a key that was never inserted could erase another. So the first sign of such a
    /// caller ends all removals, as does overfilling, which would hide that sign.
    pub fn remove(&mut self, hash: KeyHash) {
        let filter = self.filter;
        if !filter.trusts_removals() {
            return;
        }
        if filter.keys() > filter.layout.capacity || !filter.may_contain(hash) {
            filter.trusts_removals.store(false, Relaxed);
            return;
        }
        match filter.layout.kind {
            Kind::Bloom => return,
            Kind::Counting => filter.counting().remove(hash.0),
            Kind::Cuckoo => filter.cuckoo().remove(hash.0),
        }
        filter.keys.store(filter.keys().saturating_sub(1), Relaxed);
    }
}

/// An odd constant whose multiples spread evenly: 2^64 divided by the golden ratio.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Maps a hash onto `0..count` by its high bits, without a division.
fn scale(hash: u64, count: usize) -> usize {
    ((u128::from(hash) * count as u128) >> 64) as usize
}

/// The mean of `measure` over evenly spaced lines.
fn sample_mean(lines: &[Line], measure: impl Fn(&Line) -> f64) -> f64 {
    const SAMPLED_LINES: usize = 16_384;
    let sample = lines.iter().step_by(lines.len().div_ceil(SAMPLED_LINES));
    let count = sample.len() as f64;
    sample.map(measure).sum::<f64>() / count
}
