//! The keys under `except`, which are always forwarded.

use foldhash::HashSet;
use regex::{Regex, RegexBuilder};

use super::glob::Glob;
use crate::key::{FoldBuffer, Match, stems};

#[derive(Debug)]
pub struct Exceptions {
    /// These match in any spelling.
    folded: HashSet<Box<[u8]>>,
    longest: usize,
    globs: Option<Regex>,
}

impl Exceptions {
    pub fn new(entries: &[String]) -> Result<Self, String> {
        let (globs, keys): (Vec<_>, Vec<_>) =
            entries.iter().partition(|key| key.contains(['*', '{']));
        let folded: HashSet<Box<[u8]>> =
            keys.iter().map(|key| Match::Loose.fold(key, &mut FoldBuffer::new()).into()).collect();
        if let Some(glob) = globs.iter().find(|glob| glob.starts_with('/')) {
            return Err(format!(
                "{glob:?} is matched against the key, so it must not start with a slash"
            ));
        }
        let expressions = globs.iter().map(|glob| Ok(Glob::parse(glob)?.expression(true)));
        let any = expressions.collect::<Result<Vec<_>, String>>()?.join("|");
        let globs = (!globs.is_empty())
            .then(|| RegexBuilder::new(&format!("^(?:{any})$")).case_insensitive(true).build());
        let globs = globs.transpose().map_err(|error| error.to_string())?;
        Ok(Self { longest: folded.iter().map(|key| key.len()).max().unwrap_or(0), folded, globs })
    }

    pub(super) fn contains(&self, key: &str) -> bool {
        (!self.folded.is_empty() || self.globs.is_some())
            && (self.has_exactly(key) || stems(key).any(|stem| self.has_exactly(stem)))
    }

    fn has_exactly(&self, key: &str) -> bool {
        // Folding keeps every ASCII letter and digit, so a long key need not be folded.
        let is_longer = key.len() > self.longest
            && key.bytes().filter(u8::is_ascii_alphanumeric).nth(self.longest).is_some();
        !is_longer && self.folded.contains(Match::Loose.fold(key, &mut FoldBuffer::new()))
            || self.globs.as_ref().is_some_and(|globs| globs.is_match(key))
    }
}
