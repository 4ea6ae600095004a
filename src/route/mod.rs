//! Routes: which requests are lookups, of which key, and whether they are plain.

mod headers;
mod pattern;
mod reserved;
mod router;
#[cfg(test)]
mod tests;
mod writes;

use arc_swap::ArcSwap;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::key::{FoldBuffer, Match, PlainKey, Syntax};
use crate::message::{Content, Request, is_simple_connection, list_items};
pub use headers::{HeaderRules, Role};
pub use pattern::Pattern;
pub use router::Router;
pub use writes::{Effect, Place, WriteRule, WriteRules, announced_keys};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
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
    pub mode: Mode,
    pub syntax: Syntax,
    pub except: Exceptions,
    /// Grows with what the service names in `Vary`.
    pub headers: ArcSwap<HeaderRules>,
    pub ignore_params: Vec<String>,
}

/// Keys that are always forwarded, in any spelling.
#[derive(Debug)]
pub struct Exceptions(HashSet<Box<[u8]>>);

impl Exceptions {
    /// The given keys, and the words that services commonly use for sibling routes.
    pub fn with_reserved_words(keys: &[String]) -> Self {
        let keys = keys.iter().map(String::as_str).chain(reserved::words());
        Self(keys.map(|key| Match::Loose.fold(key, &mut FoldBuffer::new()).into()).collect())
    }

    fn contains(&self, key: &str) -> bool {
        self.0.contains(Match::Loose.fold(key, &mut FoldBuffer::new()))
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

impl Route {
    /// Checks that the request is plain. `raw_key` is what the router found in it.
    pub fn screen<'a>(
        &self,
        request: &'a Request<'a>,
        raw_key: &'a str,
    ) -> Result<PlainRequest<'a>, Oddity<'a>> {
        if !matches!(request.method, "GET" | "HEAD") {
            return Err(Oddity::Method);
        }
        let key = self.syntax.read(raw_key, self.pattern.position()).ok_or(Oddity::Key)?;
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
                    Some(Role::BodyLength) if header.value != b"0" => None,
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
