//! Bloom filters that keep all of a key's cells in one cache line.
//!
//! That costs about 8% more memory than a classic Bloom filter at 0.1%, and makes a lookup one
//! cache miss instead of ten.

use std::sync::atomic::Ordering::Relaxed;

use super::{Line, Occupancy, SPREAD, sample_mean, scale};

pub(super) type Bloom<'a> = Blocked<'a, 1>;
pub(super) type Counting<'a> = Blocked<'a, 4>;

/// Cells are saturating counters of `BITS` bits; with one bit that is a plain Bloom filter.
#[derive(Clone, Copy)]
pub(super) struct Blocked<'a, const BITS: u32> {
    lines: &'a [Line],
    hashes: u32,
}

impl<'a, const BITS: u32> Blocked<'a, BITS> {
    pub const CELLS_PER_LINE: u32 = 512 / BITS;
    const FULL: u64 = (1 << BITS) - 1;

    pub fn over(lines: &'a [Line], hashes: u32) -> Self {
        Self { lines, hashes }
    }

    pub fn may_contain(self, hash: u64) -> bool {
        let line = self.line(hash);
        // Without a branch for each cell, the processor can go on while the line is fetched.
        let is_set =
            |(word, shift): (usize, u32)| line.0[word].load(Relaxed) >> shift & Self::FULL != 0;
        self.cells(hash).fold(true, |all, cell| all & is_set(cell))
    }

    pub fn insert(self, hash: u64) {
        self.update(hash, |word, shift| match BITS {
            1 => word | 1 << shift,
            _ => word + (u64::from(word >> shift & Self::FULL != Self::FULL) << shift),
        });
    }

    /// A saturated counter has lost count, so it stays saturated.
    pub fn remove(self, hash: u64) {
        self.update(hash, |word, shift| {
            word - (u64::from((1..Self::FULL).contains(&(word >> shift & Self::FULL))) << shift)
        });
    }

    pub fn occupancy(self) -> Occupancy {
        Occupancy {
            fill_ratio: sample_mean(self.lines, Self::fill),
            false_positive_ratio: sample_mean(self.lines, |line| {
                Self::fill(line).powi(self.hashes as i32)
            }),
        }
    }

    fn fill(line: &Line) -> f64 {
        let lowest_bits = u64::MAX / Self::FULL;
        let used = line.0.iter().map(|word| {
            let word = word.load(Relaxed);
            ((0..BITS).fold(0, |any, bit| any | word >> bit) & lowest_bits).count_ones()
        });
        f64::from(used.sum::<u32>()) / f64::from(Self::CELLS_PER_LINE)
    }

    /// A load and a store suffice, since only one thread writes.
    fn update(self, hash: u64, change: impl Fn(u64, u32) -> u64) {
        let line = self.line(hash);
        for (word, shift) in self.cells(hash) {
            line.0[word].store(change(line.0[word].load(Relaxed), shift), Relaxed);
        }
    }

    fn line(self, hash: u64) -> &'a Line {
        &self.lines[scale(hash, self.lines.len())]
    }

    /// The word, and the shift within it, of each of the key's cells.
    fn cells(self, mut hash: u64) -> impl Iterator<Item = (usize, u32)> {
        (0..self.hashes).map(move |_| {
            hash = hash.wrapping_mul(SPREAD);
            let bit = (hash >> 55) as u32 & !(BITS - 1);
            (bit as usize / 64, bit % 64)
        })
    }
}
