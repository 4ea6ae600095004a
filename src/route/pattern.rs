//! Route patterns: `/users/{key}`, `/{key}.narinfo`, `/maven/{*key}`, `/free?name={key}`.

use std::fmt;
use std::str::FromStr;

use crate::key::KeyPosition;
use crate::message::{Request, split_params};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    text: String,
    /// The path up to the key, or all of it if the key is in the query.
    prefix: String,
    key: KeyPlace,
    /// Parameters that must have exactly these values.
    literals: Vec<(String, Option<String>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum KeyPlace {
    Path { suffix: String, spans_segments: bool },
    Param(String),
    Body,
}

impl Pattern {
    /// The raw key, if the request has this pattern's form.
    pub fn find_key<'a>(&self, request: &Request<'a>) -> Option<&'a str> {
        let rest = request.path_and_query().0.strip_prefix(&self.prefix)?;
        let has_literals = self.literals.iter().all(|(name, value)| {
            request.params().any(|param| param == (name.as_str(), value.as_deref()))
        });
        let key = match &self.key {
            KeyPlace::Path { suffix, spans_segments } => rest
                .strip_suffix(suffix)
                .filter(|key| !key.is_empty() && (*spans_segments || !key.contains('/'))),
            KeyPlace::Param(name) if rest.is_empty() => {
                request.params().find(|param| param.0 == name)?.1
            }
            KeyPlace::Body if rest.is_empty() => Some(""),
            KeyPlace::Param(_) | KeyPlace::Body => None,
        };
        key.filter(|_| has_literals)
    }

    pub fn has_key(&self) -> bool {
        self.key != KeyPlace::Body
    }

    /// The target of a lookup, given the key as it is to be sent.
    pub fn target_for(&self, raw_key: &str) -> String {
        self.text.replace("{*key}", "{key}").replace("{key}", raw_key)
    }

    pub fn position(&self) -> KeyPosition {
        match self.key {
            KeyPlace::Path { .. } => KeyPosition::Path,
            KeyPlace::Param(_) | KeyPlace::Body => KeyPosition::Query,
        }
    }

    pub fn has_param(&self, name: &str) -> bool {
        matches!(&self.key, KeyPlace::Param(own) if own == name)
            || self.literals.iter().any(|literal| literal.0 == name)
    }

    /// The whole path segments that every matching request starts with.
    pub(super) fn directory(&self) -> &str {
        &self.prefix[..=self.prefix.rfind('/').unwrap_or(0)]
    }

    /// Of two patterns that match, the one with the higher value wins.
    pub(super) fn specificity(&self) -> (usize, usize, usize, bool) {
        let (suffix, spans) = match &self.key {
            KeyPlace::Path { suffix, spans_segments } => (suffix.len(), *spans_segments),
            KeyPlace::Param(_) | KeyPlace::Body => (0, false),
        };
        (self.prefix.len(), suffix, self.literals.len(), !spans)
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = |why: &str| format!("{text:?} {why}, as in /users/{{key}}");
        if !text.starts_with('/') {
            return Err(invalid("must start with a slash"));
        }
        if !text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#') {
            return Err(invalid("must be written as it is sent, with other characters %-encoded"));
        }
        let braces = text.matches(['{', '}']).count();
        if braces != 0 && braces != 2 {
            return Err(invalid("must contain {key} or {*key} once, and no other placeholder"));
        }
        let (path, query) = text.split_once('?').map_or((text, None), |(p, q)| (p, Some(q)));
        if path.replace("{*key}", "").contains('*') {
            return Err(invalid("has a *, which would only match itself; write the path out"));
        }
        let (keyed, literals): (Vec<_>, Vec<_>) =
            query.into_iter().flat_map(split_params).partition(|param| param.1 == Some("{key}"));
        let in_path = |placeholder: &str, spans_segments: bool| {
            let (prefix, suffix) = path.split_once(placeholder)?;
            Some((prefix, KeyPlace::Path { suffix: suffix.into(), spans_segments }))
        };
        let (prefix, key) = in_path("{key}", false)
            .or_else(|| in_path("{*key}", true))
            .or_else(|| Some((path, KeyPlace::Param(keyed.first()?.0.into()))))
            .or_else(|| (braces == 0).then_some((path, KeyPlace::Body)))
            .ok_or_else(|| invalid("must have {key} in its path or as a parameter's value"))?;
        let literals = literals.iter().map(|(name, value)| ((*name).into(), value.map(Into::into)));
        Ok(Self { text: text.into(), prefix: prefix.into(), key, literals: literals.collect() })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}
