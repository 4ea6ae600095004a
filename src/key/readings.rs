//! The other keys that a service is likely to read a requested key as.

use super::plain::without_leading_zeros;
use super::{FoldBuffer, Match, all_bytes};

/// A key with more possible transliterations than this is not judged.
const MAX_DIGRAPHS: usize = 4;
const MAX_STEMS: usize = 6;

/// Returns `None` if they cannot be listed, as `123-title` may be read as the id 123.
/// `matching` is that of the filter, and `probed` that of a probe, which may be tighter.
pub fn other_readings(key: &str, matching: Match, probed: Match) -> Option<Vec<String>> {
    let digits = key.bytes().take_while(u8::is_ascii_digit).count();
    let is_hex = || key.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    let is_uuid = || key.len() == 36 && is_hex();
    if digits > 0 && key[digits..].starts_with(['-', '_']) && !is_uuid() {
        return None;
    }
    let mut readings = Vec::new();
    if let Some(digits) = without_leading_zeros(key) {
        let octal = u64::from_str_radix(digits, 8).map(|number| number.to_string());
        readings.extend([digits.into()].into_iter().chain(octal));
    }
    let has_marks = !all_bytes(key, |byte| byte.is_ascii_alphanumeric());
    for (count, stem) in
        [key].into_iter().chain(stems(if has_marks { key } else { "" })).enumerate()
    {
        if count > MAX_STEMS {
            return None;
        }
        readings.extend((stem.len() < key.len()).then(|| stem.into()));
        if matching == Match::Loose && !is_hex() {
            add_transliterations(stem, &mut readings)?;
        }
    }
    if has_marks && probed != Match::Loose {
        readings.extend(as_slug(key));
    }
    Some(readings)
}

/// Turns `.Hello--big.world` into `Hello-big-world`. Returns `None` if the key is such a slug already.
fn as_slug(key: &str) -> Option<String> {
    let is_tidy =
        all_bytes(key, |byte| byte.is_ascii_alphanumeric() | (byte == b'-') | (byte == b'_'))
            && !(key.starts_with('-') || key.ends_with('-') || key.contains("--"));
    if is_tidy {
        return None;
    }
    let segments = key.split('/').map(|segment| {
        let kept = segment.replace(['@', ':', '~', ','], "");
        let words = kept.split(['-', '.', '+', ' ']).filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join("-")
    });
    Some(segments.collect::<Vec<_>>().join("/")).filter(|slug| slug != key && !slug.is_empty())
}

/// What is left without each suffix, as `ann` of `ann.json` or `ann@2x`. A number is no suffix.
pub fn stems(key: &str) -> impl Iterator<Item = &str> {
    let is_mark = |byte: u8| matches!(byte, b'.' | b'@' | b':' | b'+');
    let name = key.bytes().rposition(|byte| byte == b'/').map_or(1, |slash| slash + 2);
    (name..key.len()).rev().filter(move |at| is_mark(key.as_bytes()[*at])).filter_map(move |at| {
        let mut suffix = key.bytes().skip(at + 1).take_while(|byte| !is_mark(*byte)).peekable();
        (suffix.peek().is_none() || !suffix.all(|byte| byte.is_ascii_digit())).then(|| &key[..at])
    })
}

/// `Müller` folds to `muller`, and is also written `mueller`. Each digraph may or may not be one.
fn add_transliterations(key: &str, readings: &mut Vec<String>) -> Option<()> {
    if !key.is_ascii() {
        let spelled_out = [("ä", "ae"), ("ö", "oe"), ("ü", "ue"), ("ø", "oe"), ("å", "aa")];
        let lower = key.to_lowercase();
        let plain = spelled_out.iter().fold(lower.clone(), |key, (from, to)| key.replace(from, to));
        readings.extend((plain != lower).then_some(plain));
    }
    if digraph_ends(key).next().is_none() {
        return Some(());
    }
    let mut buffer = FoldBuffer::new();
    let folded = str::from_utf8(Match::Loose.fold(key, &mut buffer)).ok()?;
    let seconds: Vec<usize> = digraph_ends(folded).collect();
    if seconds.len() > MAX_DIGRAPHS {
        return None;
    }
    for choice in 1..1usize << seconds.len() {
        let mut reading = folded.to_owned();
        for (bit, at) in seconds.iter().enumerate().rev() {
            if choice >> bit & 1 == 1 {
                reading.remove(*at);
            }
        }
        readings.push(reading);
    }
    Some(())
}

/// The places of the second letters of `ae`, `oe`, `ue` and `aa`.
fn digraph_ends(key: &str) -> impl Iterator<Item = usize> {
    let ends = key.as_bytes().windows(2).map(|pair| {
        let (first, second) = (pair[0] | 0x20, pair[1] | 0x20);
        // Without branches, as text is too irregular for them to be predicted.
        (second == b'e') & ((first == b'o') | (first == b'u'))
            | (first == b'a') & ((second == b'e') | (second == b'a'))
    });
    ends.enumerate().filter_map(|(at, is_end)| is_end.then_some(at + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_ids_and_transliterations_are_other_readings() {
        for (key, matching, expected) in [
            ("ann", Match::Loose, Some(&[][..])),
            ("ann.tar.gz", Match::Exact, Some(&["ann.tar", "ann", "ann-tar-gz"])),
            ("ann.7z", Match::Loose, Some(&["ann"])),
            ("a.b/ann@2x+", Match::Loose, Some(&["a.b/ann@2x", "a.b/ann"])),
            ("a.b.c.d.e.f.g.h", Match::Loose, None),
            ("010", Match::Exact, Some(&["10", "8"])),
            ("v1.2", Match::Loose, Some(&[])),
            ("-a--b", Match::Exact, Some(&["a-b"])),
            ("1001-any-title", Match::Exact, None),
            ("12345678-e89b-12d3-a456-4266141740ae", Match::Loose, Some(&[])),
            ("mueller", Match::CaseInsensitive, Some(&[])),
            (
                "Manuel-Mueller",
                Match::Loose,
                Some(&["manulmueller", "manuelmuller", "manulmuller"]),
            ),
            ("Müller", Match::Loose, Some(&["mueller"])),
        ] {
            let expected = expected.map(|keys| keys.iter().map(|key| key.to_string()).collect());
            assert_eq!(other_readings(key, matching, matching), expected, "{key}");
        }
    }
}
