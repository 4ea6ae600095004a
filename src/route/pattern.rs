//! Route patterns: `/users/{key}`, `/repos/{owner}/{repo}/**`, `/free?name={key}`.

use std::fmt;
use std::str::FromStr;

use regex::Regex;
use smallvec::{SmallVec, smallvec};

use super::glob::{Glob, Piece};
use crate::key::KeyPosition;
use crate::message::{Request, split_params};

/// What each slot of a pattern holds in one request, as it was sent.
pub type Values<'a> = SmallVec<[&'a str; 4]>;

#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    path: Glob,
    /// What every matching path starts with.
    prefix: String,
    rest: Rest,
    /// Divides a path the other way round, if its wildcards could share it in several ways.
    other_division: Option<Regex>,
    /// The path's wildcards, then an optional last slash, and then the placeholders in the query.
    slots: Vec<Slot>,
    /// Parameters that must have exactly these values.
    literals: Vec<(String, Option<String>)>,
}

/// How the path goes on after its prefix. The first two forms spare most routes a search.
#[derive(Clone, Debug)]
enum Rest {
    Nothing,
    Placeholder { suffix: String, spans_segments: bool },
    Other(Regex),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Slot {
    Path(Option<String>),
    LastSlash,
    Param { param: String, name: String },
}

impl Slot {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Path(name) => name.as_deref(),
            Self::LastSlash => None,
            Self::Param { name, .. } => Some(name),
        }
    }

    pub fn position(&self) -> KeyPosition {
        if let Self::Param { .. } = self { KeyPosition::Query } else { KeyPosition::Path }
    }
}

impl Pattern {
    /// Returns `None` unless the request has this pattern's form.
    pub fn values<'a>(&self, request: &Request<'a>) -> Option<Values<'a>> {
        let path = request.path_and_query().0;
        let rest = path.strip_prefix(&self.prefix)?;
        let mut values: Values = match &self.rest {
            Rest::Nothing => rest.is_empty().then(Values::new)?,
            Rest::Placeholder { suffix, spans_segments } => {
                // With AVX-512, comparing with an empty `String` costs as much as the rest of routing.
                let value = if suffix.is_empty() { rest } else { rest.strip_suffix(suffix)? };
                (!value.is_empty() && (*spans_segments || !value.contains('/')))
                    .then(|| smallvec![value])?
            }
            Rest::Other(regex) => {
                let groups = regex.captures(path)?;
                groups.iter().skip(1).map(|group| group.map_or("", |own| own.as_str())).collect()
            }
        };
        for slot in &self.slots[values.len()..] {
            let Slot::Param { param, .. } = slot else { return None };
            values.push(request.params().find(|own| own.0 == param)?.1?);
        }
        let is_sent = |(name, value): &(String, Option<String>)| {
            request.params().any(|param| param == (name.as_str(), value.as_deref()))
        };
        self.literals.iter().all(is_sent).then_some(values)
    }

    /// Returns what else the slots could hold, as `{name}-{version}` can in `a-1-rc`.
    pub(super) fn other_values<'a>(
        &self,
        request: &Request<'a>,
        sent: &Values<'a>,
    ) -> Option<Values<'a>> {
        let groups = self.other_division.as_ref()?.captures(request.path_and_query().0)?;
        let own = groups.iter().skip(1).map(|group| group.map_or("", |own| own.as_str()));
        Some(own.chain(sent[groups.len() - 1..].iter().copied()).collect())
    }

    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.slots.iter().filter_map(Slot::name)
    }

    /// The same pattern, with or without a slash at the end of its path.
    pub fn with_optional_slash(&self) -> Result<Self, String> {
        let mut pattern = self.clone();
        let expression = self.path.expression(true);
        let expression = format!("^{}(/?)$", expression.strip_suffix('/').unwrap_or(&expression));
        pattern.rest = Rest::Other(Regex::new(&expression).map_err(|error| error.to_string())?);
        pattern.slots.insert(self.path.names().count(), Slot::LastSlash);
        if self.path.names().count() == 0 && self.prefix.len() > 1 {
            pattern.prefix = self.prefix.trim_end_matches('/').into();
        }
        Ok(pattern)
    }

    /// The target of a lookup, given what to put for each name, and whether that may span segments.
    pub fn target_for(&self, mut value: impl FnMut(&str, bool) -> String) -> String {
        let mut target = String::new();
        for piece in Glob::parse(&self.text).into_iter().flat_map(|glob| glob.0) {
            match piece {
                Piece::Text(text) if target.ends_with('/') => {
                    target += text.trim_start_matches('/')
                }
                Piece::Text(text) => target += &text,
                Piece::Wildcard { name: Some(name), spans_segments } => {
                    target += &value(&name, spans_segments)
                }
                Piece::Wildcard { spans_segments: false, .. } => target += "x",
                Piece::Wildcard { .. } => {}
            }
        }
        let has_open_end = self.text.ends_with("/**") && target.len() > 1;
        if has_open_end { target.trim_end_matches('/').into() } else { target }
    }

    pub fn has_param(&self, name: &str) -> bool {
        self.slots.iter().any(|slot| matches!(slot, Slot::Param { param, .. } if param == name))
            || self.literals.iter().any(|literal| literal.0 == name)
    }

    /// The whole path segments that every matching request starts with.
    pub(super) fn directory(&self) -> &str {
        &self.prefix[..=self.prefix.rfind('/').unwrap_or(0)]
    }

    /// Of two patterns that match, the one with the higher value wins.
    pub(super) fn specificity(&self) -> (usize, usize, usize, isize) {
        let (mut text, mut spanning) = (0, 0);
        for piece in &self.path.0 {
            match piece {
                Piece::Text(own) => text += own.len(),
                Piece::Wildcard { spans_segments, .. } => spanning += isize::from(*spans_segments),
            }
        }
        (self.prefix.len(), text, self.literals.len(), -spanning)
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
        let (path, query) = text.split_once('?').map_or((text, None), |(p, q)| (p, Some(q)));
        let (path, mut literals) = (Glob::parse(path)?, Vec::new());
        let mut slots: Vec<_> = path.names().map(|name| Slot::Path(name.map(Into::into))).collect();
        for (param, value) in query.into_iter().flat_map(split_params) {
            match &Glob::parse(value.unwrap_or_default())?.0[..] {
                [Piece::Wildcard { name: Some(name), .. }] => {
                    slots.push(Slot::Param { param: param.into(), name: name.clone() })
                }
                [] | [Piece::Text(_)] if !param.contains(['{', '*']) => {
                    literals.push((param.into(), value.map(Into::into)))
                }
                _ => {
                    return Err(invalid(
                        "may have a placeholder only as a parameter's whole value, or in its path",
                    ));
                }
            }
        }
        let mut names: Vec<_> = slots.iter().filter_map(Slot::name).collect();
        names.sort_unstable();
        if names.contains(&"host") || names.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(invalid("must give each placeholder a name of its own, other than host"));
        }
        let placeholder = |suffix: &str, spans_segments| Rest::Placeholder {
            suffix: suffix.into(),
            spans_segments,
        };
        let (prefix, rest) = match &path.0[..] {
            [Piece::Text(all)] => (&**all, Rest::Nothing),
            [Piece::Text(start), Piece::Wildcard { name: Some(_), spans_segments }] => {
                (&**start, placeholder("", *spans_segments))
            }
            [
                Piece::Text(start),
                Piece::Wildcard { name: Some(_), spans_segments },
                Piece::Text(end),
            ] => (&**start, placeholder(end, *spans_segments)),
            pieces => {
                let start = text.split(['{', '*']).next().unwrap_or_default();
                let may_lack_slash = pieces.len() == 2 && start.len() > 1;
                let regex = Regex::new(&format!("^{}$", path.expression(true)));
                let start = if may_lack_slash { start.trim_end_matches('/') } else { start };
                (start, Rest::Other(regex.map_err(|error| error.to_string())?))
            }
        };
        let other_division = path.may_divide_in_several_ways().then(|| {
            let expression = path.expression(true);
            Regex::new(&format!("(?U)^{}/?$", expression.trim_end_matches('/')))
        });
        let other_division = other_division.transpose().map_err(|error| error.to_string())?;
        Ok(Self {
            text: text.into(),
            prefix: prefix.into(),
            rest,
            other_division,
            path,
            slots,
            literals,
        })
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        (&self.text, &self.slots) == (&other.text, &other.slots)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}
