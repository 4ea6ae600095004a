//! Lets evidence about `Accept-Language` count by language, as lists of them are endless.
//!
//! A service takes the first language in a list that it knows. A language that has led a list is
//! thus either unknown to it or gives the same answer. So does a list of such languages, if the
//! service's answer to knowing none of them is that answer too.

use smallvec::SmallVec;

use super::Case;
use super::case::combine;
use crate::message::list_items;

const MAX_LANGUAGES: usize = 16;

pub(super) struct Languages {
    /// A hash of each language, in the order of preference. `de-CH,de` is one, and `de` another.
    tags: SmallVec<[u64; 8]>,
    /// A hash of the first language's last tag: `de` in `de-CH,de,en`.
    first_fallback: u64,
}

fn has_led(tag: u64) -> u64 {
    combine(3, tag)
}

fn may_follow(tag: u64) -> u64 {
    combine(6, tag)
}

fn was_alone(tag: u64) -> u64 {
    combine(4, tag)
}

impl Languages {
    /// Returns `None` unless the list is in descending order of preference.
    pub fn of(case: &Case, header: &[u8]) -> Option<Self> {
        let (mut tags, mut last_weight) = (SmallVec::<[&str; 8]>::new(), 1.0);
        for item in list_items(header) {
            let item = str::from_utf8(item).ok()?;
            let (tag, weight) = match item.split_once(';') {
                Some((tag, weight)) => {
                    (tag, weight.trim().strip_prefix("q=")?.parse::<f32>().ok()?)
                }
                None => (item, 1.0),
            };
            if !(weight > 0.0 && weight <= last_weight) || tags.len() == MAX_LANGUAGES {
                return None;
            }
            last_weight = weight;
            tags.push(tag);
        }
        let languages = tags.chunk_by(|tag, next| tag.split('-').next() == Some(next));
        let hash = |sum, tag: &&str| combine(sum, case.seeds.digest(tag.as_bytes()));
        let first_fallback = hash(0, languages.clone().next()?.last()?);
        let tags = languages.map(|tags| tags.iter().fold(0, hash)).collect();
        Some(Self { tags, first_fallback })
    }

    /// The claims that an answer to this list supports.
    pub fn shown(&self) -> impl Iterator<Item = u64> {
        let leading = [self.tags[0], self.first_fallback];
        let alone =
            leading.map(was_alone).into_iter().take(if self.tags.len() == 1 { 2 } else { 0 });
        [has_led(self.tags[0])].into_iter().chain(leading.map(may_follow)).chain(alone)
    }

    /// `is_default` says that the answer has come without the header too.
    pub fn are_covered(&self, is_default: bool, holds: impl Fn(u64) -> bool) -> bool {
        holds(has_led(self.tags[0]))
            && self.tags[1..].iter().all(|tag| holds(may_follow(*tag)))
            && (is_default || self.tags.iter().any(|tag| holds(was_alone(*tag))))
    }
}
