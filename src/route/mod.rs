//! Routes: which requests are lookups, of which key, and whether they are plain.

mod body;
mod exceptions;
mod features;
mod glob;
mod names;
mod pattern;
mod router;
mod target_key;
#[cfg(test)]
mod tests;
mod words;
mod writes;

use std::sync::LazyLock;

use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::key::{PlainKey, Syntax};
use crate::message::{Content, Request, list_items};
pub use body::BodyKey;
pub use exceptions::Exceptions;
pub use features::{Feature, Features};
pub use names::{Kind, NameRules, Role, Subject, Topic, kind_of_file};
pub use pattern::Pattern;
use pattern::Slot;
pub use router::Router;
use target_key::Keys;
pub use target_key::TargetKey;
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
    pub key: RouteKey,
    pub mode: Mode,
    pub syntax: Syntax,
    pub except: Exceptions,
    /// Grows with what the service names in `Vary`.
    pub names: ArcSwap<NameRules>,
}

#[derive(Debug)]
pub enum RouteKey {
    Target(TargetKey),
    /// Lookups are made by POST.
    Body(BodyKey),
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
    /// Other keys under which the service may find it.
    pub aliases: Vec<String>,
    /// The length of the key without its last placeholder, if it has several.
    pub parent_length: Option<usize>,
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
    pub fn body_key(&self) -> Option<&BodyKey> {
        if let RouteKey::Body(place) = &self.key { Some(place) } else { None }
    }

    /// Returns a target whose key is this one, if the route has any. `encode` spells each part.
    pub fn target_for(&self, key: &str, encode: impl Fn(&str) -> String) -> Option<String> {
        let RouteKey::Target(own) = &self.key else {
            return Some(self.pattern.target_for(|_, _| "x".into()));
        };
        let (template, parts) = (own.template(), own.template().divide(key)?);
        let target = self.pattern.target_for(|name, spans_segments| {
            let part =
                template.names().position(|own| own == name).map_or("x", |index| parts[index]);
            if spans_segments { encode(part) } else { encode(part).replace('/', "%2f") }
        });
        let fits = self.pattern.values(&Request::get(&target)).is_some();
        fits.then_some(target)
    }

    /// The key that the request's target may mean, however it is spelled.
    pub fn key_in_target(&self, request: &Request) -> Option<String> {
        let RouteKey::Target(key) = &self.key else { return None };
        Some(key.text(&self.pattern, request, &self.pattern.values(request)?))
    }

    /// Whether this is a POST with nothing but a key. Any other to the same path may be a write.
    pub fn is_only_a_lookup(&self, request: &Request) -> bool {
        static ANY_KEY: LazyLock<Syntax> =
            LazyLock::new(|| Syntax::pattern("(?s).*").expect("a valid pattern"));
        let has_only_key = |place: &BodyKey| {
            place.read(request, &self.syntax).or_else(|| place.read(request, &ANY_KEY)).is_some()
        };
        request.method == "POST"
            && self.body_key().is_some_and(has_only_key)
            && self.features(request).iter().all(|feature| {
                feature.kind != Kind::Param || matches!(feature.role, Role::Inert | Role::Ignored)
            })
    }

    pub fn features<'a>(&self, request: &Request<'a>) -> Features<'a> {
        Features::of(request, &self.names.load(), |name| self.pattern.has_param(name))
    }

    /// Checks that the request is plain.
    pub fn screen<'a>(&self, request: &'a Request<'a>) -> Result<PlainRequest<'a>, Oddity<'a>> {
        let sent = self.pattern.values(request).ok_or(Oddity::Key)?;
        let keys = match (&self.key, request.method) {
            (RouteKey::Target(key), "GET" | "HEAD") => {
                key.read(&self.pattern, &self.syntax, request, &sent)
            }
            (RouteKey::Body(place), "POST") => {
                let key = place.read(request, &self.syntax);
                key.map(|key| Keys { key, aliases: Vec::new(), parent_length: None })
            }
            _ => return Err(Oddity::Method),
        };
        let Keys { key, aliases, parent_length } = keys.ok_or(Oddity::Key)?;
        if self.except.contains(&key.text) {
            return Err(Oddity::Excepted);
        }
        let mut features = self.features(request);
        for (slot, value) in self.pattern.slots().iter().zip(sent) {
            if !matches!(&self.key, RouteKey::Target(key) if key.holds(slot)) {
                features.add_part_of_path(value, *slot != Slot::Path(None));
            }
        }
        match features.iter().find(|feature| feature.role == Role::Rewriting) {
            Some(feature) => Err(Oddity::Feature(*feature)),
            None => Ok(PlainRequest { request, key, aliases, parent_length, features }),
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
