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
    /// A hash of each tag, in the order of preference.
    tags: SmallVec<[u64; 8]>,
    /// How many tags at the start are one language: two in `de-CH,de,en`.
    leading: usize,
}

fn has_led(tag: u64) -> u64 {
    combine(3, tag)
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
        let without_region = tags.first()?.split('-').next();
        Some(Self {
            leading: 1 + usize::from(tags.get(1).copied() == without_region),
            tags: tags.iter().map(|tag| case.seeds.digest(tag.as_bytes())).collect(),
        })
    }

    /// The claims that an answer to this list supports.
    pub fn shown(&self) -> impl Iterator<Item = u64> {
        let (leading, is_alone) =
            (self.tags[..self.leading].iter().copied(), self.leading == self.tags.len());
        leading.clone().map(has_led).chain(leading.filter(move |_| is_alone).map(was_alone))
    }

    /// `is_default` says that the answer has come without the header too.
    pub fn are_covered(&self, is_default: bool, holds: impl Fn(u64) -> bool) -> bool {
        self.tags.iter().all(|tag| holds(has_led(*tag)))
            && (is_default || self.tags.iter().any(|tag| holds(was_alone(*tag))))
    }
}
