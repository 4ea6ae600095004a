//! Routes: which requests are lookups, of which key, and whether they are plain.

mod body;
mod features;
mod names;
mod pattern;
mod router;
#[cfg(test)]
mod tests;
mod words;
mod writes;

use std::sync::LazyLock;

use arc_swap::ArcSwap;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::key::{FoldBuffer, Match, PlainKey, Syntax};
use crate::message::{Content, Request, list_items};
pub use body::BodyKey;
pub use features::{Feature, Features};
pub use names::{Kind, NameRules, Role, Subject, Topic};
pub use pattern::Pattern;
pub use router::Router;
pub use words::is_made_of_words;
pub use writes::{Effect, Expectation, Place, WriteRule, WriteRules};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Enforce,
    /// Decides as usual, but forwards everything.
    Observe,
    /// Observes until the set has proved complete, and then enforces.
    Trial,
}

#[derive(Debug)]
pub struct Route {
    pub name: String,
    pub host: Option<String>,
    pub pattern: Pattern,
    /// Present if lookups are made by POST.
    pub body_key: Option<BodyKey>,
    pub mode: Mode,
    pub syntax: Syntax,
    pub except: Exceptions,
    /// Grows with what the service names in `Vary`.
    pub names: ArcSwap<NameRules>,
}

/// Keys that are always forwarded, in any spelling.
#[derive(Debug)]
pub struct Exceptions {
    folded: HashSet<Box<[u8]>>,
    longest: usize,
}

impl Exceptions {
    pub fn new(keys: &[String]) -> Self {
        let folded: HashSet<Box<[u8]>> =
            keys.iter().map(|key| Match::Loose.fold(key, &mut FoldBuffer::new()).into()).collect();
        Self { longest: folded.iter().map(|key| key.len()).max().unwrap_or(0), folded }
    }

    fn contains(&self, key: &str) -> bool {
        // Folding keeps every ASCII letter and digit, so a long key need not be folded.
        let is_longer = key.len() > self.longest
            && key.bytes().filter(u8::is_ascii_alphanumeric).nth(self.longest).is_some();
        !is_longer && self.folded.contains(Match::Loose.fold(key, &mut FoldBuffer::new()))
    }
}

/// Why a request is not plain.
#[derive(Clone, Copy, Debug)]
pub enum Oddity<'a> {
    Method,
    Key,
    Excepted,
    /// It may turn the request into another one.
    Feature(Feature<'a>),
}

/// A lookup of one key, which nothing in it can turn into another request.
pub struct PlainRequest<'a> {
    pub request: &'a Request<'a>,
    pub key: PlainKey<'a>,
    pub features: Features<'a>,
}

impl PlainRequest<'_> {
    /// Returns `None` for a key from a body, which may be a password.
    pub fn shown_key(&self) -> Option<&str> {
        (self.request.method != "POST").then_some(&self.key.text)
    }

    pub fn is_conditional(&self) -> bool {
        self.features.has_role(Role::Condition)
    }

    /// The method and the headers that select a response, one on each line, in a fixed order.
    pub fn variant(&self) -> SmallVec<[u8; 512]> {
        let selecting = self.features.iter().filter(|feature| feature.role == Role::Negotiation);
        let mut selecting: SmallVec<[&Feature; 8]> = selecting.collect();
        selecting.sort_unstable_by_key(|feature| feature.id);
        let mut variant = SmallVec::new();
        for feature in selecting {
            // No value can hold a line break, so distinct variants never read the same.
            for part in [&feature.id.to_le_bytes(), &*feature.value, b"\n"] {
                variant.extend_from_slice(part);
            }
        }
        variant
    }
}

impl Route {
    /// Whether this is a POST with nothing but a key. Any other to the same path may be a write.
    pub fn is_only_a_lookup(&self, request: &Request) -> bool {
        static ANY_KEY: LazyLock<Syntax> =
            LazyLock::new(|| Syntax::pattern("(?s).*").expect("a valid pattern"));
        let has_only_key = |place: &BodyKey| {
            place.read(request, &self.syntax).or_else(|| place.read(request, &ANY_KEY)).is_some()
        };
        request.method == "POST"
            && self.body_key.as_ref().is_some_and(has_only_key)
            && self.features(request).iter().all(|feature| {
                feature.kind != Kind::Param || matches!(feature.role, Role::Inert | Role::Ignored)
            })
    }

    pub fn features<'a>(&self, request: &Request<'a>) -> Features<'a> {
        Features::of(request, &self.names.load(), |name| self.pattern.has_param(name))
    }

    /// Checks that the request is plain. `raw_key` is what the router found in it.
    pub fn screen<'a>(
        &self,
        request: &'a Request<'a>,
        raw_key: &'a str,
    ) -> Result<PlainRequest<'a>, Oddity<'a>> {
        let key = match (&self.body_key, request.method) {
            (None, "GET" | "HEAD") => self.syntax.read(raw_key, self.pattern.position()),
            (Some(place), "POST") => place.read(request, &self.syntax),
            _ => return Err(Oddity::Method),
        };
        let key = key.ok_or(Oddity::Key)?;
        if self.except.contains(&key.text) {
            return Err(Oddity::Excepted);
        }
        let features = self.features(request);
        match features.iter().find(|feature| feature.role == Role::Rewriting) {
            Some(feature) => Err(Oddity::Feature(*feature)),
            None => Ok(PlainRequest { request, key, features }),
        }
    }

    /// Whether other clients may have the response to this request, and it theirs.
    pub fn is_shareable(&self, plain: &PlainRequest) -> bool {
        plain.request.method != "POST"
            && plain.features.iter().all(|feature| match (feature.role, feature.kind) {
                (Role::Inert, Kind::Cookie) => !self.names.load().varies_on(b"cookie"),
                (Role::Inert | Role::Condition | Role::Negotiation, _) => true,
                // A setting vouches only for the absent answer, but the target is in the cache's key.
                (role, kind) => (role, kind) == (Role::Ignored, Kind::Param),
            })
    }

    /// Makes the headers that a response names in `Vary` select answers.
    pub fn heed_vary(&self, content: &Content) {
        for name in content.values("vary").flat_map(list_items) {
            if self.names.load().is_news(name) {
                self.names.rcu(|rules| rules.varying_on(name));
            }
        }
    }
}
