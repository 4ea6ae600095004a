//! The punctuation in keys. A mark is plain in a request only if stored keys have it too.

use std::ops::BitOr;

/// A set of marks. Filter files store these bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks(pub u8);

const BITS: [u8; 256] = {
    let (mut bits, mut byte) = ([0; 256], 0);
    while byte < bits.len() {
        bits[byte] = match byte as u8 {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' => 0,
            b'.' => 8,
            b'/' => Marks::SLASH.0,
            b'@' => 32,
            b':' => 64,
            b'+' => 128,
            _ => Marks::OTHER.0,
        };
        byte += 1;
    }
    bits
};

impl Marks {
    pub const SLASH: Self = Self(16);
    /// Stands for every byte that takes a `key_pattern`, as services disagree on its meaning.
    pub const OTHER: Self = Self(1);
    pub const FOLLOWED: Self = Self(0xf8);

    pub fn of(key: &str) -> Self {
        Self(key.bytes().fold(0, |marks, byte| marks | BITS[usize::from(byte)]))
    }

    pub fn contains(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }
}

impl BitOr for Marks {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
