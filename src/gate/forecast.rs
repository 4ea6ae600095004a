//! What would become of logged requests, on a gate that has learned its absent answers.

use std::hash::BuildHasher;

use foldhash::HashMap;

use super::Gate;
use crate::absent::{Standing, Template};
use crate::decide::{Facts, Reason, decide};
use crate::message::Request;
use crate::route::{Role, is_made_of_words};

/// Past this many keys, all earlier ones are forgotten.
const MAX_KEYS: usize = 1 << 19;

pub struct Forecast<'a> {
    gate: &'a Gate,
    answer: Template,
    /// For the hash of each key that was missed: whether the service has confirmed it.
    missed: HashMap<u64, bool>,
}

impl<'a> Forecast<'a> {
    pub fn new(gate: &'a Gate) -> Self {
        let answer = Template::written(http::StatusCode::NOT_FOUND, &[], b"");
        Self { gate, answer, missed: HashMap::default() }
    }

    /// Also says whether the logged status means absent.
    pub fn judge(&mut self, request: &Request, status: u16) -> (Reason, bool) {
        let Some(guarded) = self.gate.find(request) else {
            return (Reason::NoRoute, matches!(status, 404 | 410));
        };
        let is_miss = guarded.absent.is_absent_status(status);
        let (plain, set) = match (guarded.screen(request), &guarded.set) {
            (Ok(plain), Some(set)) => (plain, set),
            (plain, _) => return (decide(plain.err().unwrap_or(Facts::NoSet)).reason(), is_miss),
        };
        let (key, lookup) =
            (&*plain.key.text, set.lookup_in_filter(guarded.sought(&plain), request.arrived));
        let unlisted =
            plain.features.iter().find(|own| matches!(own.role, Role::Selector | Role::Credential));
        let standing = lookup.lacks_key().then(|| {
            if self.missed.len() >= MAX_KEYS {
                self.missed.clear();
            }
            let hash = self.missed.hasher().hash_one((guarded.id, key));
            let is_word = guarded.absent.asks_words_first && is_made_of_words(key);
            let earlier = self.missed.get(&hash).copied();
            self.missed.insert(hash, is_miss && (is_word || earlier.is_some()));
            match (unlisted, earlier) {
                (Some(feature), _) => Standing::Unlisted(feature.kind),
                (None, Some(true)) if is_miss || !is_word => Standing::Ready(&self.answer),
                (None, _) if is_word => Standing::Word,
                (None, Some(false)) if is_miss && guarded.absent.asks_retries => Standing::Retry,
                (None, _) => Standing::Ready(&self.answer),
            }
        });
        let facts =
            Facts::Plain { key, arrived: request.arrived, lookup, standing, is_observing: false };
        (decide(facts).reason(), is_miss)
    }
}
