//! Turns what a source stores into keys: `extract` and `prefixes`.

use std::fmt;
use std::str::FromStr;

use regex::Regex;

use super::Change;
use crate::key::StoredKey;

/// Of a longer key, only this much counts for its prefixes.
const MAX_PREFIX_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeyMap {
    pub extract: Option<Extract>,
    /// The set also holds every prefix of each key, for a service that guesses what was meant.
    pub has_prefixes: bool,
}

impl KeyMap {
    /// Returns a sink for stored texts that passes their keys on.
    pub(super) fn before<'a>(
        &'a self,
        sink: &'a mut dyn FnMut(StoredKey),
    ) -> impl FnMut(StoredKey) + 'a {
        let mut previous = String::new();
        move |stored| {
            let extracted = self
                .extract
                .as_ref()
                .map(|extract| extract.key(stored.text()).map(StoredKey::Text));
            let Some(key) = extracted.unwrap_or(Some(stored)) else { return };
            sink(key);
            if self.has_prefixes {
                // Neighbours often share their first letters, which need to be held only once.
                let shared =
                    previous.bytes().zip(key.text().bytes()).take_while(|(a, b)| a == b).count();
                let ends = key.text().char_indices().map(|(end, _)| end);
                let ends = ends.filter(|end| (shared + 1..=MAX_PREFIX_BYTES).contains(end));
                ends.for_each(|end| sink(StoredKey::Text(&key.text()[..end])));
                key.text().clone_into(&mut previous);
            }
        }
    }

    pub(super) fn apply(&self, change: Change, apply: &mut dyn FnMut(Change)) {
        match change {
            // Other keys may share a prefix.
            Change::Removed(_) if self.has_prefixes => {}
            Change::Removed(key) => self.before(&mut |key| apply(Change::Removed(key)))(key),
            Change::Added(key) => self.before(&mut |key| apply(Change::Added(key)))(key),
            Change::Found(key) => self.before(&mut |key| apply(Change::Found(key)))(key),
        }
    }
}

impl fmt::Display for KeyMap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.extract.iter().try_for_each(|extract| write!(formatter, " matching {}", extract.0))?;
        formatter.write_str(if self.has_prefixes { " with prefixes" } else { "" })
    }
}

#[derive(Clone, Debug)]
pub struct Extract(Regex);

impl Extract {
    /// Returns the first group that took part in the match, or else the whole match.
    pub fn key<'a>(&self, text: &'a str) -> Option<&'a str> {
        let groups = self.0.captures(text)?;
        let key = groups.iter().skip(1).flatten().next().or(groups.get(0))?;
        Some(key.as_str()).filter(|key| !key.is_empty())
    }
}

impl FromStr for Extract {
    type Err = regex::Error;

    fn from_str(pattern: &str) -> Result<Self, regex::Error> {
        Regex::new(pattern).map(Self)
    }
}

impl PartialEq for Extract {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}
