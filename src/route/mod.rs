//! Routes: which requests are lookups, of which key, and whether they are plain.

mod body;
mod headers;
mod pattern;
mod reserved;
mod router;
#[cfg(test)]
mod tests;
mod writes;

use std::sync::LazyLock;

use arc_swap::ArcSwap;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::key::{FoldBuffer, Match, PlainKey, Syntax};
use crate::message::{Content, Request, is_simple_connection, list_items};
pub use body::BodyKey;
pub use headers::{HeaderRules, Role};
pub use pattern::Pattern;
pub use router::Router;
pub use writes::{Effect, Place, WriteRule, WriteRules, announced_keys};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Enforce,
    /// Decides as usual, but forwards everything.
    Observe,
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
    pub headers: ArcSwap<HeaderRules>,
    pub ignore_params: Vec<String>,
}

/// Keys that are always forwarded, in any spelling.
#[derive(Debug)]
pub struct Exceptions {
    folded: HashSet<Box<[u8]>>,
    longest: usize,
}

impl Exceptions {
    pub fn new(keys: &[String]) -> Self {
        Self::of(keys.iter().map(String::as_str))
    }

    /// The given keys, and the words that services commonly use for sibling routes.
    pub fn with_reserved_words(keys: &[String]) -> Self {
        Self::of(keys.iter().map(String::as_str).chain(reserved::words()))
    }

    fn of<'a>(keys: impl Iterator<Item = &'a str>) -> Self {
        let folded: HashSet<Box<[u8]>> =
            keys.map(|key| Match::Loose.fold(key, &mut FoldBuffer::new()).into()).collect();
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Oddity<'a> {
    Method,
    Key,
    Excepted,
    Header(&'a str),
    Param(&'a str),
}

/// A request of which we understand every part.
pub struct PlainRequest<'a> {
    pub request: &'a Request<'a>,
    pub key: PlainKey<'a>,
    /// The role of each of the request's headers.
    pub roles: SmallVec<[Role; 32]>,
    /// The names and values of the parameters that the route ignores.
    pub ignored_params: Vec<(&'a str, &'a str)>,
}

impl PlainRequest<'_> {
    /// Nothing for a key from a body, which may be a password.
    pub fn shown_key(&self) -> Option<&str> {
        (self.request.method != "POST").then_some(&self.key.text)
    }

    pub fn is_conditional(&self) -> bool {
        self.roles.contains(&Role::Condition)
    }

    /// `ignore_headers` vouches only for the absent answer; a found one may well depend on them.
    pub fn is_shareable(&self) -> bool {
        self.request.method != "POST" && !self.roles.contains(&Role::Ignored)
    }

    /// The method and the headers that select a response, one on each line.
    pub fn variant(&self) -> Variant {
        let mut variant = Variant::from_slice(self.request.method.as_bytes());
        for (header, role) in self.request.headers.iter().zip(&self.roles) {
            if *role == Role::Variant {
                add_line(&mut variant, header.name, header.value);
            } else if *role == Role::ClientAddress && header.name.eq_ignore_ascii_case("forwarded")
            {
                let pairs = header.value.split(|byte| b",;".contains(byte)).map(<[u8]>::trim_ascii);
                let names_a_hop = |pair: &[u8]| {
                    [&b"for="[..], b"by="]
                        .iter()
                        .any(|name| pair.to_ascii_lowercase().starts_with(name))
                };
                pairs
                    .filter(|pair| !names_a_hop(pair))
                    .for_each(|pair| add_line(&mut variant, header.name, pair));
            }
        }
        variant
    }
}

pub type Variant = SmallVec<[u8; 512]>;

/// No name or value can hold a line break, so distinct variants never read the same.
pub fn add_line(variant: &mut Variant, name: &str, value: &[u8]) {
    variant.push(b'\n');
    let start = variant.len();
    variant.extend_from_slice(name.as_bytes());
    variant[start..].make_ascii_lowercase();
    variant.push(b':');
    variant.extend_from_slice(value);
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
            && self.ignored_params(request).is_ok()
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
        let ignored_params = self.ignored_params(request)?;
        let rules = self.headers.load();
        let mut roles = SmallVec::new();
        for header in request.headers {
            roles.push(
                match rules.role(header.name) {
                    Some(Role::Connection) if !is_simple_connection(header.value) => None,
                    Some(Role::BodyLength) if header.value != b"0" && self.body_key.is_none() => {
                        None
                    }
                    role => role,
                }
                .ok_or(Oddity::Header(header.name))?,
            );
        }
        Ok(PlainRequest { request, key, roles, ignored_params })
    }

    /// Makes the headers that a response names in `Vary` select variants. Says if any were new.
    pub fn heed_vary(&self, content: &Content) -> bool {
        let names = content.values("vary").flat_map(list_items).flat_map(str::from_utf8);
        let rules = self.headers.load();
        let new: Vec<&str> = names.filter(|name| rules.may_start_to_vary(name)).collect();
        if !new.is_empty() {
            self.headers.rcu(|rules| rules.varying_on(&new));
        }
        !new.is_empty()
    }

    fn ignored_params<'a>(
        &self,
        request: &Request<'a>,
    ) -> Result<Vec<(&'a str, &'a str)>, Oddity<'a>> {
        let mut ignored = Vec::new();
        let mut own = SmallVec::<[&str; 4]>::new();
        for (name, value) in request.params() {
            if self.pattern.has_param(name) && !own.contains(&name) {
                own.push(name);
                continue;
            }
            let text = value.unwrap_or_default();
            // Some services split on `;`, and would find another parameter inside this one.
            if !self.ignore_params.iter().any(|listed| listed == name) || text.contains([';', '#'])
            {
                // A parameter without a value may itself be a secret.
                return Err(Oddity::Param(if text.is_empty() { "(no value)" } else { name }));
            }
            ignored.push((name, text));
        }
        Ok(ignored)
    }
}
