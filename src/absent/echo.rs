//! The parts of a request that an answer may repeat, and the ways in which services spell them.

use std::cmp::Reverse;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::{Deserialize, Serialize};

use super::Case;
use super::case::combine;
use crate::route::{Kind, Role};

/// Other bytes are never repeated, as they could end a string, a tag or a header.
const MARKS: &[u8] = b"-_./@+:~=&%,;?";
const URL_ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// A shorter header value could turn up in an answer by chance.
const MIN_HEADER_BYTES: usize = 8;
const MAX_ECHO_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Echo(pub Source, Spelling);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Source {
    RawKey,
    Key,
    /// The key's first segment, the rest of it, and its last segment.
    Parent,
    Child,
    Leaf,
    /// Only for a route whose path has more wildcards than the key shows.
    Path,
    /// With its `?`, or empty.
    Query,
    /// The header with this id, or empty.
    Header(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Spelling {
    Same,
    Lower,
    Upper,
    Capitalized,
    /// With spaces for this mark, and perhaps a capital first letter, as in a wiki's titles.
    Spaced(u8, bool),
    Html,
    Json,
    Url,
}

const KEY_SPELLINGS: [Spelling; 10] = [
    Spelling::Same,
    Spelling::Lower,
    Spelling::Upper,
    Spelling::Capitalized,
    Spelling::Spaced(b'_', false),
    Spelling::Spaced(b'_', true),
    Spelling::Spaced(b'-', false),
    Spelling::Spaced(b'-', true),
    Spelling::Json,
    Spelling::Url,
];
const ESCAPINGS: [Spelling; 4] = [Spelling::Same, Spelling::Html, Spelling::Json, Spelling::Url];

impl Source {
    fn read<'a>(self, case: &Case<'a>) -> &'a [u8] {
        let (key, target) = (&*case.plain.key.text, case.plain.request.target);
        let text = match self {
            Self::RawKey => &case.plain.key.raw,
            Self::Path => case.plain.request.path_and_query().0,
            Self::Key => key,
            Self::Parent => key.split_once('/').unwrap_or_default().0,
            Self::Child => key.split_once('/').unwrap_or_default().1,
            Self::Leaf => key.rsplit_once('/').unwrap_or_default().1,
            Self::Query => &target[case.plain.request.path_and_query().0.len()..],
            Self::Header(id) => return case.feature(id).map_or(&[], |header| &header.value),
        };
        text.as_bytes()
    }

    /// Identifies the marks in the request's text, whose escaping the service must have shown.
    /// Returns `None` if the text is not safe to repeat.
    pub fn marks(self, case: &Case) -> Option<u64> {
        let (id, text) = match self {
            Self::Query => (0, self.read(case)),
            Self::Path => (1, self.read(case)),
            Self::Header(id) => (id, self.read(case)),
            // A key's marks are part of its shape.
            _ => return case.shape.is_safe_to_echo().then_some(0),
        };
        let mut marks = text.iter().filter(|byte| !byte.is_ascii_alphanumeric());
        let mask =
            marks.try_fold(0, |mask, mark| Some(mask | 1 << memchr::memchr(*mark, MARKS)?))?;
        (text.len() <= MAX_ECHO_BYTES).then(|| combine(id, mask))
    }
}

impl Echo {
    pub const KEY: Self = Self(Source::Key, Spelling::Same);

    /// Each distinct text that the answer to this request might repeat, the longest first.
    pub fn candidates(case: &Case) -> Vec<(Self, Vec<u8>)> {
        // Words such as `no-cache` and `application/json` are the service's own, not echoes.
        let headers = case.features().map(|(feature, _)| feature).filter(|feature| {
            let is_id =
                feature.role != Role::Negotiation && feature.value.iter().any(u8::is_ascii_digit);
            feature.kind == Kind::Header
                && feature.value.len() >= MIN_HEADER_BYTES
                && (is_id || feature.is_header("origin"))
        });
        let others = headers.map(|header| Source::Header(header.id)).chain([Source::Query]);
        let has_parts = case.plain.parent_length.is_some()
            || case.features().any(|(own, _)| own.is_header("(path)"));
        let others = others
            .chain(has_parts.then_some(Source::Path))
            .filter(|source| source.marks(case).is_some());
        let keys = [Source::RawKey, Source::Key, Source::Parent, Source::Child, Source::Leaf];
        let echoes = KEY_SPELLINGS
            .into_iter()
            .flat_map(|spelling| keys.map(|source| Self(source, spelling)))
            .chain(others.flat_map(|source| ESCAPINGS.map(|spelling| Self(source, spelling))));
        let mut candidates: Vec<(Self, Vec<u8>)> = Vec::new();
        for echo in echoes {
            let mut text = Vec::new();
            echo.render(case, &mut text);
            if !text.is_empty() && text != b"?" && candidates.iter().all(|known| known.1 != text) {
                candidates.push((echo, text));
            }
        }
        candidates.sort_by_key(|(_, text)| Reverse(text.len()));
        candidates
    }

    pub fn render(self, case: &Case, out: &mut Vec<u8>) {
        let (text, start) = (self.0.read(case), out.len());
        let mut replacing = |mark: u8, escape: &[u8]| {
            for byte in text {
                out.extend_from_slice(if *byte == mark {
                    escape
                } else {
                    std::slice::from_ref(byte)
                });
            }
        };
        match self.1 {
            Spelling::Spaced(mark, _) => replacing(mark, b" "),
            Spelling::Html => replacing(b'&', b"&amp;"),
            Spelling::Json => replacing(b'/', br"\/"),
            Spelling::Url => out.extend(percent_encode(text, URL_ESCAPED).flat_map(str::bytes)),
            _ => out.extend_from_slice(text),
        }
        match self.1 {
            Spelling::Lower => out[start..].make_ascii_lowercase(),
            Spelling::Upper => out[start..].make_ascii_uppercase(),
            Spelling::Capitalized | Spelling::Spaced(_, true) => {
                out[start..].iter_mut().take(1).for_each(u8::make_ascii_uppercase)
            }
            _ => {}
        }
    }
}
