//! Values that the service makes anew for each answer: request ids, nonces and timings.
//!
//! Two answers can also differ in a hash of the key, a build number or a count. So a difference
//! counts as fresh only if the words before it say so, and an id only while it never repeats.

use std::ops::Range;
use std::sync::LazyLock;

use rand::seq::IndexedRandom;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

const ID_BYTES: Range<usize> = 8..257;
const CONTEXT_BYTES: usize = 48;
const REMEMBERED_IDS: usize = 32;

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i-u){text}")).expect("a valid pattern")
}

/// The first byte in which two texts differ, with what leads up to it.
pub(super) struct Difference<'a> {
    /// The name of the header, if it is in one.
    pub label: &'a str,
    /// The part of the new text that comes before both of the following.
    pub before: &'a [u8],
    pub own: &'a [u8],
    pub seen: &'a [u8],
    pub at: usize,
}

impl Difference<'_> {
    fn start(&self, is_part: impl Fn(&u8) -> bool) -> usize {
        self.at - self.own[..self.at].iter().rev().take_while(|byte| is_part(byte)).count()
    }

    fn is_introduced_by(&self, words: &Regex, start: usize) -> bool {
        let lead = &self.seen[start.saturating_sub(CONTEXT_BYTES)..start];
        let earlier = &self.before[self.before.len().saturating_sub(CONTEXT_BYTES - lead.len())..];
        words.is_match(self.label.as_bytes()) || words.is_match(&[earlier, lead].concat())
    }

    /// Where the timing is in the own text, if the difference is in one.
    pub fn timing(&self) -> Option<Range<usize>> {
        static WORDS: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"(time|timing|took|elapsed|dur|duration|latency|_ms|_seconds)\W{0,4}$")
        });
        static UNIT: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"^ ?(ms|us|ns|\xc2\xb5s|s|secs?|seconds)\b"));
        let start = self.start(is_number_byte);
        let [own, seen] = [self.own, self.seen].map(|text| timing_length(&text[start..]));
        let (end, seen_end) = (start + own?, start + seen?);
        let is_timing = self.is_introduced_by(&WORDS, start) || UNIT.is_match(&self.own[end..]);
        (is_timing && self.at < end.max(seen_end)).then_some(start..end)
    }

    /// Where the id is in both texts, if the difference is in one.
    pub fn id(&self) -> Option<Range<usize>> {
        static WORDS: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"nonce|trace|request|correlation|incident|ray\b|(error|event|span|req|log|transaction).?id",
            )
        });
        let start = self.start(u8::is_ascii_alphanumeric);
        let pairs = self.own[start..].iter().zip(&self.seen[start..]);
        let run = pairs.take_while(|(own, seen)| is_id_byte(own) && is_id_byte(seen)).count();
        let place = start..start + run;
        let ends = |text: &[u8]| !text.get(place.end).is_some_and(is_id_byte);
        let is_id =
            ID_BYTES.contains(&run) && self.at < place.end && ends(self.own) && ends(self.seen);
        (is_id && self.is_introduced_by(&WORDS, start)).then_some(place)
    }

    /// The service would reject a made-up token.
    pub fn is_in_csrf_token(&self) -> bool {
        static WORDS: LazyLock<Regex> =
            LazyLock::new(|| pattern("[cx]srf|authenticity|_token|verificationtoken"));
        self.is_introduced_by(&WORDS, self.start(is_id_byte))
    }
}

fn is_number_byte(byte: &u8) -> bool {
    byte.is_ascii_digit() || *byte == b'.'
}

fn is_id_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/_-".contains(byte)
}

/// The length of the number with which the bytes begin.
pub(super) fn timing_length(bytes: &[u8]) -> Option<usize> {
    let run = bytes.iter().take_while(|byte| is_number_byte(byte)).count();
    bytes[..run].iter().rposition(u8::is_ascii_digit).map(|last| last + 1)
}

/// What the ids in one place have in common.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct IdForm {
    /// The byte that all had in each position, or 0.
    constant: Vec<u8>,
    alphabet: Vec<u8>,
    #[serde(skip)]
    recent: Vec<u64>,
}

impl IdForm {
    pub fn new(first: &[u8]) -> Self {
        Self { constant: first.into(), alphabet: Vec::new(), recent: vec![seahash::hash(first)] }
    }

    pub fn prefix_of<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        bytes.get(..self.constant.len()).filter(|id| id.iter().all(is_id_byte))
    }

    /// Returns false if the service has used this id before.
    pub fn add(&mut self, id: &[u8]) -> bool {
        for (constant, byte) in self.constant.iter_mut().zip(id).filter(|(own, seen)| own != seen) {
            for letter in [std::mem::take(constant), *byte] {
                if letter != 0 && !self.alphabet.contains(&letter) {
                    self.alphabet.push(letter);
                }
            }
        }
        let hash = seahash::hash(id);
        let is_new = !self.recent.contains(&hash);
        self.recent.insert(0, hash);
        self.recent.truncate(REMEMBERED_IDS);
        is_new
    }

    /// A nonce must not be guessable, so the generator is a cryptographic one.
    pub fn generate(&self) -> Vec<u8> {
        let mut random = rand::rng();
        let mut draw = || self.alphabet.choose(&mut random).copied().unwrap_or(b'0');
        self.constant.iter().map(|byte| if *byte == 0 { draw() } else { *byte }).collect()
    }
}
