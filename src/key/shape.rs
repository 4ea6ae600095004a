//! A key's shape: the features that a service's validation is likely to look at.

use super::PlainKey;

/// Keys of one shape are assumed to pass or fail validation together, length aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Shape(u64);

const LOWER: u16 = 1;
const UPPER: u16 = 1 << 1;
const DIGIT: u16 = 1 << 2;
const NOT_HEX: u16 = 1 << 3;
const OTHER_ASCII: u16 = 1 << 4;
const NOT_ASCII: u16 = 1 << 5;
/// Each of these has a bit of its own, from this one up.
const MARKS: &[u8] = b"-_./@+:~";
const FIRST_MARK: u16 = 1 << 6;
const ALPHANUMERIC: u16 = LOWER | UPPER | DIGIT;

const CLASSES: [u16; 256] = {
    let mut classes = [NOT_ASCII; 256];
    let mut byte = 0;
    while byte < 128 {
        classes[byte as usize] = match byte {
            b'a'..=b'f' => LOWER,
            b'g'..=b'z' => LOWER | NOT_HEX,
            b'A'..=b'F' => UPPER,
            b'G'..=b'Z' => UPPER | NOT_HEX,
            b'0'..=b'9' => DIGIT,
            _ => OTHER_ASCII,
        };
        byte += 1u8;
    }
    let mut mark = 0;
    while mark < MARKS.len() {
        classes[MARKS[mark] as usize] = FIRST_MARK << mark;
        mark += 1;
    }
    classes
};

impl Shape {
    pub fn of(key: &PlainKey) -> Self {
        let text = key.text.as_bytes();
        let (mut all, mut ends_in_mark, mut doubled_mark) = (0, false, false);
        for byte in text {
            let class = CLASSES[usize::from(*byte)];
            let is_mark = class & ALPHANUMERIC == 0;
            doubled_mark |= is_mark & ends_in_mark;
            ends_in_mark = is_mark;
            all |= class;
        }
        let first = text.first().map_or(0, |byte| CLASSES[usize::from(*byte)] & !NOT_HEX);
        let format = if all & NOT_HEX == 0 { id_format(&key.text) } else { 0 };
        Self(
            u64::from(all)
                | u64::from(first) << 16
                | u64::from(format) << 32
                | u64::from(ends_in_mark) << 40
                | u64::from(doubled_mark) << 41
                | u64::from(key.raw.len() != text.len()) << 42,
        )
    }

    /// Whether the shape tells how a service would escape the key when it repeats it.
    pub fn is_safe_to_echo(self) -> bool {
        self.0 as u16 & (OTHER_ASCII | NOT_ASCII) == 0
    }
}

/// Tells apart the kinds of id that services parse: integer widths, UUID versions, digests.
fn id_format(key: &str) -> u8 {
    if let Ok(number) = key.parse::<i64>() {
        let limits = [0, i16::MAX.into(), i32::MAX.into(), u32::MAX.into(), 1 << 53];
        return 1 + limits.iter().filter(|limit| number > **limit).count() as u8;
    }
    let bytes = key.as_bytes();
    let dashes = bytes.iter().enumerate().filter(|(_, byte)| **byte == b'-');
    if bytes.len() == 36 && dashes.map(|(index, _)| index).eq([8, 13, 18, 23]) {
        let version = char::from(bytes[14]).to_digit(16).unwrap_or(0) as u8;
        let standard_variant = b"89abAB".contains(&bytes[19]);
        return 64 + version * 2 + u8::from(standard_variant);
    }
    if matches!(bytes.len(), 24 | 32 | 40 | 64) { 128 + bytes.len() as u8 } else { 0 }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn shape(key: &str) -> Shape {
        Shape::of(&PlainKey { raw: key.into(), text: key.into(), marks: Default::default() })
    }

    #[test]
    fn tells_apart_what_validators_tell_apart() {
        let keys = [
            "john",
            "John",
            "joHn",
            "john7",
            "7john",
            "jo_hn",
            "_john",
            "john_",
            "jo__hn",
            "jo-hn",
            "jo.hn",
            "cafe",
            "0",
            "7",
            "70000",
            "3000000000",
            "-7",
            "123e4567-e89b-12d3-a456-426614174000",
            "123e4567-e89b-42d3-a456-426614174000",
            "123e4567e-89b-42d3-a456-426614174000",
        ];
        assert_eq!(keys.map(shape).into_iter().collect::<HashSet<_>>().len(), keys.len());
        assert_eq!(shape("john7"), shape("m4ria"));
    }

    #[test]
    fn markup_is_not_safe_to_echo() {
        assert!(shape("a.b@c").is_safe_to_echo());
        assert!(!shape("a<b").is_safe_to_echo() && !shape("é").is_safe_to_echo());
    }
}
