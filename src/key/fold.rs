//! Folding maps all the spellings that a service may treat as one key to the same bytes.
//!
//! Folding too much costs false positives; folding too little denies real keys.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use unicode_normalization::UnicodeNormalization;

use super::all_bytes;

pub type FoldBuffer = SmallVec<[u8; 256]>;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Deserialize,
    Serialize,
    schemars::JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Match {
    /// Ignores only whether an accent is its own character, which depends on where a file was saved.
    Exact,
    /// Ignores letter case, and trailing spaces as SQL's padded comparisons do.
    #[value(name = "case_insensitive")]
    CaseInsensitive,
    /// Ignores case, accents, width and everything that is not a letter or digit.
    #[default]
    Loose,
}

impl Match {
    #[inline]
    pub fn fold<'a>(self, key: &'a str, buffer: &'a mut FoldBuffer) -> &'a [u8] {
        let is_folded = match self {
            Self::Exact => key.is_ascii(),
            _ => all_bytes(key, |byte| byte.is_ascii_lowercase() | byte.is_ascii_digit()),
        };
        if is_folded { key.as_bytes() } else { self.respell(key, buffer) }
    }

    fn respell<'a>(self, key: &str, buffer: &'a mut FoldBuffer) -> &'a [u8] {
        buffer.clear();
        match (self, key.is_ascii()) {
            (Self::Loose, true) => {
                buffer.extend_from_slice(key.as_bytes());
                let (folded, mut length) = (buffer.as_mut_slice(), 0);
                // Without a branch, which ids and paths would make unpredictable.
                for byte in key.bytes().map(|byte| LOOSE_ASCII[usize::from(byte)]) {
                    folded[length] = byte;
                    length += usize::from(byte != 0);
                }
                buffer.truncate(length);
            }
            (Self::Loose, false) => without_case(key.nfkd())
                .filter(|letter| letter.is_alphanumeric())
                .for_each(|letter| match latin_base(letter) {
                    Some(base) => buffer.extend_from_slice(base.as_bytes()),
                    None => push(buffer, letter),
                }),
            (Self::Exact, _) => key.nfd().for_each(|letter| push(buffer, letter)),
            (_, true) => {
                buffer.extend_from_slice(key.trim_end_matches(' ').as_bytes());
                buffer.make_ascii_lowercase();
            }
            (_, false) => without_case(key.trim_end_matches(' ').nfd())
                .for_each(|letter| push(buffer, letter)),
        }
        buffer
    }
}

/// Each letter or digit in lower case, and 0 for what is dropped.
const LOOSE_ASCII: [u8; 256] = {
    let (mut table, mut byte) = ([0; 256], 0u8);
    while byte < 128 {
        table[byte as usize] =
            if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { 0 };
        byte += 1;
    }
    table
};

/// Going down, up and down again unites what either direction alone would: `ẞ`, `ß` and `ss`.
fn without_case(letters: impl Iterator<Item = char>) -> impl Iterator<Item = char> {
    const DOT_OF_TURKISH_I: char = '\u{307}';
    letters
        .flat_map(char::to_lowercase)
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .filter(|letter| *letter != DOT_OF_TURKISH_I)
}

/// Letters that Unicode does not decompose, but that collations and slugs equate with ASCII.
fn latin_base(letter: char) -> Option<&'static str> {
    Some(match letter {
        'æ' => "ae",
        'œ' => "oe",
        'ø' => "o",
        'đ' | 'ð' => "d",
        'ħ' => "h",
        'ł' => "l",
        'þ' => "th",
        _ => return None,
    })
}

fn push(buffer: &mut FoldBuffer, letter: char) {
    buffer.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fold(matching: Match, key: &str) -> String {
        String::from_utf8(matching.fold(key, &mut FoldBuffer::new()).to_vec()).unwrap()
    }

    #[test]
    fn loose_unites_case_accents_width_and_punctuation() {
        for (key, folded) in [
            ("Alice", "alice"),
            ("a.b_c-d e", "abcde"),
            ("José", "jose"),
            ("Jose\u{301}", "jose"),
            ("\u{212a}im", "kim"),
            ("Straße", "strasse"),
            ("ＡＢ７", "ab7"),
            ("Łøæ", "loae"),
            ("İı", "ii"),
            ("東京!", "東京"),
        ] {
            assert_eq!(fold(Match::Loose, key), folded);
        }
    }

    #[test]
    fn tighter_matches_keep_more_apart() {
        assert_eq!(fold(Match::CaseInsensitive, "José.B  "), "jose\u{301}.b");
        assert_eq!(fold(Match::CaseInsensitive, "A.B  "), "a.b");
        assert_eq!(fold(Match::Exact, "José.B "), "Jose\u{301}.B ");
    }

    #[test]
    fn respelling_a_key_never_changes_its_fold() {
        let alphabet: Vec<char> = "aZ9-_. éÉßẞİıΣςσǅ\u{212a}øÆяЯ東".chars().collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let key: String =
                (0..random.usize(..8)).map(|_| random.choice(&alphabet).unwrap()).collect();
            for respelled in [key.to_uppercase(), key.to_lowercase()] {
                for matching in [Match::CaseInsensitive, Match::Loose] {
                    assert_eq!(fold(matching, &key), fold(matching, &respelled), "{key}");
                }
            }
            for respelled in [key.nfc().collect(), key.nfd().collect(), format!("-{key}é")] {
                let (before, after) = (fold(Match::Loose, &key), fold(Match::Loose, &respelled));
                assert!(after == before || after == before + "e", "{key}");
            }
        }
    }
}
