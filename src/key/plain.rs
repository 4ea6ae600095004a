//! Plain keys: spellings that every service reads the way we do.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use regex::Regex;

use super::{Marks, Match, all_bytes};

/// Longer keys are forwarded.
const MAX_KEY_BYTES: usize = 1024;

/// A requested key whose spelling leaves no room for interpretation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlainKey<'a> {
    /// As it stands in the request target.
    pub raw: Cow<'a, str>,
    /// Percent-decoded once.
    pub text: Cow<'a, str>,
    /// It is plain only for a set whose keys have these marks.
    pub marks: Marks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyPosition {
    Path,
    Query,
}

/// Which keys of a route are plain.
#[derive(Clone, Debug, Default)]
pub enum Syntax {
    /// ASCII letters, digits, `-`, `_`, and the marks that stored keys have.
    #[default]
    AsStored,
    Pattern(Regex),
}

impl Syntax {
    /// `pattern` must match the whole key.
    pub fn pattern(pattern: &str) -> Result<Self, regex::Error> {
        // Compiled alone first, so that a stray parenthesis cannot escape the anchors.
        Regex::new(pattern)?;
        Regex::new(&format!("^(?:{pattern})$")).map(Self::Pattern)
    }

    pub fn read<'a>(&self, raw: &'a str, position: KeyPosition) -> Option<PlainKey<'a>> {
        if matches!(self, Self::AsStored) && all_bytes(raw, is_word_byte) {
            let key = PlainKey { raw: raw.into(), text: raw.into(), marks: Marks::default() };
            return (1..=MAX_KEY_BYTES).contains(&raw.len()).then_some(key);
        }
        self.accept(raw.into(), decode(raw, position)?)
    }

    /// For a key that has been decoded beyond dispute.
    pub fn accept<'a>(&self, raw: Cow<'a, str>, text: Cow<'a, str>) -> Option<PlainKey<'a>> {
        if !(1..=MAX_KEY_BYTES).contains(&raw.len()) {
            return None;
        }
        let marks = match self {
            Self::AsStored => Some(Marks::of(&text)).filter(|marks| !marks.contains(Marks::OTHER)),
            Self::Pattern(pattern) => {
                let is_plain = text.trim() == text && !text.contains(char::is_control);
                (is_plain && pattern.is_match(&text)).then(Marks::default)
            }
        };
        Some(PlainKey { raw, text, marks: marks? })
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() | (byte == b'-') | (byte == b'_')
}

/// Decodes a key, unless services are known to disagree on the result.
pub fn decode(raw: &str, position: KeyPosition) -> Option<Cow<'_, str>> {
    let needless_escape = memchr::memchr_iter(b'%', raw.as_bytes()).any(|start| {
        let byte =
            raw.get(start + 1..start + 3).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        byte.is_some_and(|byte| is_word_byte(byte) || byte == b'.')
    });
    let plus_or_space = position == KeyPosition::Query && raw.contains('+');
    if needless_escape || plus_or_space || !all_bytes(raw, |byte| (byte != b';') & (byte != b'#')) {
        return None;
    }
    let text = if !all_bytes(raw, |byte| byte != b'%') {
        percent_decode_str(raw).decode_utf8().ok()?
    } else {
        raw.into()
    };
    // A `%` that survives decoding is a bad escape, or one that a second decoder would read.
    let ambiguous =
        !all_bytes(&text, |byte| (byte != b'%') & (byte != b'\\') & !byte.is_ascii_control())
            || !text.is_ascii() && text.contains(char::is_control)
            || text.trim() != text
            || has_odd_segment(text.as_bytes());
    (!ambiguous).then_some(text)
}

fn has_odd_segment(path: &[u8]) -> bool {
    let mut start = 0;
    memchr::memchr_iter(b'/', path)
        .chain([path.len()])
        .any(|end| matches!(&path[std::mem::replace(&mut start, end + 1)..end], b"" | b"." | b".."))
}

/// The types of the keys that a set holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyTypes {
    pub numbers: bool,
    pub text: bool,
}

impl KeyTypes {
    /// Whether a miss means anything: `7e0` and `7abc` find 7 in some services.
    pub fn can_judge(self, key: &str, matching: Match) -> bool {
        let starts_like_number =
            key.trim_start_matches(['-', '+', '.', '_']).starts_with(char::is_numeric);
        match (self.numbers, self.text) {
            (true, false) => is_canonical_integer(without_leading_zeros(key).unwrap_or(key)),
            (true, true) if starts_like_number => false,
            // Many services read a key without letters as an id.
            _ => matching != Match::Loose || key.contains(char::is_alphabetic),
        }
    }
}

/// Returns `None` unless the key is digits with a zero before them, as a postcode may be.
pub(super) fn without_leading_zeros(key: &str) -> Option<&str> {
    let digits = key.trim_start_matches('0');
    let is_padded = digits.len() < key.len() && digits.bytes().all(|byte| byte.is_ascii_digit());
    (is_padded && !digits.is_empty()).then_some(digits)
}

pub fn is_canonical_integer(key: &str) -> bool {
    key.parse::<i64>().is_ok_and(|number| itoa::Buffer::new().format(number) == key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_plain_by_default_and_some_marks_if_stored_keys_have_them() {
        assert!(Syntax::AsStored.read("Al-ice_7", KeyPosition::Path).is_some());
        let scoped = Syntax::AsStored.read("@corp%2fa.b", KeyPosition::Path).unwrap();
        assert!(
            Marks::of("@a/b.c:d").contains(scoped.marks)
                && !Marks::of("@a/b").contains(scoped.marks)
        );
        let long = "a".repeat(MAX_KEY_BYTES + 1);
        for odd in ["", "%61lice", "~61lice", "a,b", "a;x=1", "a%2F", "a/", "é", &long] {
            assert_eq!(Syntax::AsStored.read(odd, KeyPosition::Path), None, "{odd}");
        }
    }

    #[test]
    fn a_pattern_widens_that_but_never_to_ambiguous_spellings() {
        let anything = Syntax::pattern("(?s).*").unwrap();
        let read = |raw, position| anything.read(raw, position).map(|key| key.text);
        assert_eq!(read("%40scope%2Fa.b", KeyPosition::Path).unwrap(), "@scope/a.b");
        assert_eq!(read("a+b", KeyPosition::Path).unwrap(), "a+b");
        assert_eq!(read("a+b", KeyPosition::Query), None);
        for odd in [
            "..", "a/../b", "a/./b", "a//b", "a/", "%2e%2e", "%", "%4", "%zz", "%2561", "%ff",
            "%61", "a%00", "a;b", "a%5Cb", "a%20",
        ] {
            assert_eq!(read(odd, KeyPosition::Path), None, "{odd}");
        }
    }

    #[test]
    fn a_pattern_matches_the_whole_key() {
        assert!(Syntax::pattern("a|b").unwrap().read("ab", KeyPosition::Path).is_none());
        assert!(Syntax::pattern("a)|(b").is_err());
    }

    #[test]
    fn numbers_are_judged_only_as_decimal_digits() {
        let integers = KeyTypes { numbers: true, text: false };
        for key in ["0", "7", "007", "-3", "9223372036854775807"] {
            assert!(integers.can_judge(key, Match::Loose), "{key}");
        }
        for key in
            ["00", "07a", "+7", "-0", "7e0", "7abc", "0x7", "1_0", "abc", "9223372036854775808"]
        {
            assert!(!integers.can_judge(key, Match::Loose), "{key}");
        }
        let mixed = KeyTypes { numbers: true, text: true };
        assert!(mixed.can_judge("abc7", Match::Exact) && !mixed.can_judge("7abc", Match::Exact));
        let text = KeyTypes { numbers: false, text: true };
        assert!(text.can_judge("7", Match::Exact) && text.can_judge("7abc", Match::Loose));
        assert!(!text.can_judge("7", Match::Loose) && !text.can_judge("1_0", Match::Loose));
    }
}
