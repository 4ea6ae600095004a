//! A cuckoo filter that never drops a key: what does not fit goes into a small Bloom filter.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use super::blocked::Bloom;
use super::{Line, Occupancy, SPREAD, sample_mean, scale};
use crate::sync::AtomicU64;

/// A bucket is one word: four 16-bit fingerprints, where 0 marks a free slot.
const SLOT_SHIFTS: [u32; 4] = [0, 16, 32, 48];
pub(super) const SLOTS_PER_LINE: u64 = 32;
/// A lookup compares eight slots, and each matches one fingerprint in 65,535.
pub(super) const FALSE_POSITIVES_WHEN_FULL: f64 = 8.0 / 65_535.0;
const MAX_MOVES: u32 = 128;
const OVERFLOW_HASHES: u32 = 4;

/// How many of a filter's lines hold buckets; the rest hold the overflow.
pub(super) fn table_lines(lines: u64) -> u64 {
    lines - lines.div_ceil(32)
}

#[derive(Clone, Copy)]
pub(super) struct Cuckoo<'a> {
    table: &'a [Line],
    overflow: Bloom<'a>,
    moves: &'a AtomicU64,
}

/// A fingerprint, and one of the two buckets where it may live.
#[derive(Clone, Copy)]
struct Placement {
    fingerprint: u16,
    bucket: usize,
}

impl<'a> Cuckoo<'a> {
    pub fn over(lines: &'a [Line], moves: &'a AtomicU64) -> Self {
        let (table, overflow) = lines.split_at(table_lines(lines.len() as u64) as usize);
        Self { table, overflow: Bloom::over(overflow, OVERFLOW_HASHES), moves }
    }

    pub fn may_contain(self, hash: u64) -> bool {
        let entry = self.entry(hash);
        let moves = self.moves.load(Acquire);
        let found = self.slot_of(entry.bucket, entry.fingerprint).is_some()
            || self.slot_of(self.other(entry).bucket, entry.fingerprint).is_some()
            || self.overflow.may_contain(self.identity(entry));
        fence(Acquire);
        // An entry on the move is in neither bucket, so a miss during a move proves nothing.
        found || moves % 2 == 1 || self.moves.load(Relaxed) != moves
    }

    pub fn insert(self, hash: u64) {
        let mut entry = self.entry(hash);
        if self.replace(entry, 0, entry.fingerprint) {
            return;
        }
        self.moves.fetch_add(1, Relaxed);
        fence(Release);
        let mut choice = hash;
        let placed = (0..MAX_MOVES).any(|_| {
            choice = choice.wrapping_mul(SPREAD).wrapping_add(1);
            let shift = SLOT_SHIFTS[(choice >> 62) as usize];
            entry.fingerprint = self.swap(entry.bucket, shift, entry.fingerprint);
            entry = self.other(entry);
            self.replace(entry, 0, entry.fingerprint)
        });
        if !placed {
            self.overflow.insert(self.identity(entry));
        }
        self.moves.fetch_add(1, Release);
    }

    /// Keys that share an entry are interchangeable, so it does not matter whose copy goes.
    pub fn remove(self, hash: u64) {
        let entry = self.entry(hash);
        self.replace(entry, entry.fingerprint, 0);
    }

    pub fn occupancy(self) -> Occupancy {
        let fill_ratio = sample_mean(self.table, |line| {
            let words = line.0.iter().map(|word| word.load(Relaxed));
            let slots = words.flat_map(|word| SLOT_SHIFTS.map(|shift| (word >> shift) as u16));
            slots.filter(|slot| *slot != 0).count() as f64 / SLOTS_PER_LINE as f64
        });
        let in_overflow = self.overflow.occupancy().false_positive_ratio;
        let in_table = fill_ratio * FALSE_POSITIVES_WHEN_FULL;
        Occupancy { fill_ratio, false_positive_ratio: in_overflow + (1.0 - in_overflow) * in_table }
    }

    fn entry(self, hash: u64) -> Placement {
        Placement { fingerprint: (hash as u16).max(1), bucket: scale(hash, self.buckets()) }
    }

    /// The same fingerprint in its other bucket. Subtraction is its own inverse at any table size.
    fn other(self, entry: Placement) -> Placement {
        let sum = scale(u64::from(entry.fingerprint).wrapping_mul(SPREAD), self.buckets());
        let wrap = if sum < entry.bucket { self.buckets() } else { 0 };
        Placement { bucket: sum + wrap - entry.bucket, ..entry }
    }

    /// A hash of the entry that is the same from either bucket.
    fn identity(self, entry: Placement) -> u64 {
        let bucket = entry.bucket.min(self.other(entry).bucket) as u64;
        let mixed = (bucket << 16 | u64::from(entry.fingerprint)).wrapping_mul(SPREAD);
        (mixed ^ mixed >> 32).wrapping_mul(SPREAD)
    }

    /// Puts `new` in the first slot of the entry's buckets that holds `old`.
    fn replace(self, entry: Placement, old: u16, new: u16) -> bool {
        [entry.bucket, self.other(entry).bucket].into_iter().any(|bucket| {
            self.slot_of(bucket, old).map(|shift| self.swap(bucket, shift, new)).is_some()
        })
    }

    fn slot_of(self, bucket: usize, fingerprint: u16) -> Option<u32> {
        let word = self.word(bucket).load(Relaxed);
        SLOT_SHIFTS.into_iter().find(|shift| (word >> shift) as u16 == fingerprint)
    }

    fn swap(self, bucket: usize, shift: u32, fingerprint: u16) -> u16 {
        let old = self.word(bucket).load(Relaxed);
        let new = old & !(0xffff << shift) | u64::from(fingerprint) << shift;
        self.word(bucket).store(new, Relaxed);
        (old >> shift) as u16
    }

    fn word(self, bucket: usize) -> &'a AtomicU64 {
        &self.table[bucket / 8].0[bucket % 8]
    }

    fn buckets(self) -> usize {
        self.table.len() * 8
    }
}
