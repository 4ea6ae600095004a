//! `writes:` rules: which requests create keys, and where those keys appear.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;

use super::Pattern;
use crate::message::{Content, MAX_COLLECTED_BODY_BYTES, Pointer, Request, is_safe_method};

const MAX_KEYS_PER_WRITE: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    #[serde(skip)]
    Path,
    Query(String),
    Json(Pointer),
    Form(String),
    ResponseJson(Pointer),
    /// The response's `Location`, whose path has this pattern.
    Location(String),
}

#[derive(Debug)]
pub struct WriteRule {
    /// Without one, every method that is not safe.
    method: Option<String>,
    path: Regex,
    /// Matches the [`simplified`] paths that a service may take for this one.
    near_path: Regex,
    /// This is `None` if the request is harmless.
    place: Option<Place>,
}

/// What a request may do to a set.
#[derive(Debug, PartialEq)]
pub enum Effect<'a> {
    None,
    Creates(Vec<String>),
    /// It creates these keys, and those that the response names in these places.
    Announces(Vec<String>, Vec<&'a Place>),
    Unknown,
}

impl WriteRule {
    /// In `path`, `*` or `{any}` stands for part of a segment and `**` for any number of segments.
    pub fn new(
        method: Option<&str>,
        path: &str,
        mut place: Option<Place>,
        is_harmless: bool,
    ) -> Result<Self, String> {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let in_query = query
            .strip_suffix("={key}")
            .filter(|name| !name.contains('&'))
            .map(|name| Place::Query(name.into()));
        let in_path = (path.contains("{key}") || path.contains("{*key}")).then_some(Place::Path);
        if !path.starts_with('/') || in_query.is_none() != query.is_empty() {
            return Err(
                "path must be like /users, /users/{key}, /signup?name={key} or /posts/*/like"
                    .into(),
            );
        }
        place = place.or(in_query).or(in_path.filter(|_| !is_harmless));
        match &place {
            Some(_) if is_harmless => return Err("a harmless request has no key".into()),
            None if !is_harmless => return Err("say where the new key is, with {key} in the path or with `key:`, or add `harmless: true`".into()),
            Some(Place::Location(pattern)) => drop(pattern.parse::<Pattern>()?),
            _ => {}
        }
        let pieces = Regex::new(r"\{\*\w*\}|\{\w+\}|\*\*?|[^{*]+|\{").expect("a valid pattern");
        let pattern = |path: &str| -> String {
            let pieces = pieces.find_iter(path).map(|piece| match piece.as_str() {
                "{key}" => Cow::from("([^/]+)"),
                "{*key}" => "(.+)".into(),
                many if many == "**" || many.starts_with("{*") => ".*".into(),
                one if one == "*" || one.ends_with('}') && one.starts_with('{') => "[^/]*".into(),
                literal => regex::escape(literal).into(),
            });
            pieces.collect()
        };
        let near_path = RegexBuilder::new(&format!(r"^{}(?:\.\w+)?$", pattern(&simplified(path))))
            .case_insensitive(true)
            .build();
        Ok(Self {
            method: method.map(str::to_ascii_uppercase),
            path: Regex::new(&format!("^{}$", pattern(path))).map_err(|error| error.to_string())?,
            near_path: near_path.map_err(|error| error.to_string())?,
            place,
        })
    }

    /// Frameworks answer HEAD by running the handler of GET.
    fn takes_method(&self, method: &str) -> bool {
        match self.method.as_deref() {
            Some(own) => own == method || (own, method) == ("GET", "HEAD"),
            None => !is_safe_method(method),
        }
    }

    /// Returns `None` if the request does not show its keys beyond doubt.
    fn keys_in(&self, place: &Place, request: &Request) -> Option<Vec<String>> {
        let (path, query) = request.path_and_query();
        let content_type = request.header("content-type").unwrap_or_default().to_ascii_lowercase();
        let body = |kind: &[u8]| {
            request.body.filter(|_| {
                request.header("content-encoding").is_none()
                    && memchr::memmem::find(&content_type, kind).is_some()
            })
        };
        match place {
            Place::Path => Some(
                self.path
                    .captures(path)?
                    .iter()
                    .skip(1)
                    .flatten()
                    .flat_map(|key| decodings(key.as_str()))
                    .collect(),
            ),
            Place::Query(name) => fields(query?.as_bytes(), name),
            Place::Form(name) => fields(body(b"x-www-form-urlencoded")?, name),
            // Many services read JSON whatever the type says, as curl's default is a form's.
            Place::Json(pointer) => strings(body(b"")?, pointer),
            Place::ResponseJson(_) | Place::Location(_) => Some(Vec::new()),
        }
    }
}

#[derive(Debug, Default)]
pub struct WriteRules(pub Vec<WriteRule>);

impl WriteRules {
    /// The rules for the request, each with whether the path is surely the rule's own.
    ///
    /// A rule for a write also takes what a service may read as its path. A harmless one does not.
    fn matching<'a>(&'a self, method: &str, path: &str) -> Vec<(&'a WriteRule, bool)> {
        let mut rules = self.0.iter().filter(|rule| rule.takes_method(method)).peekable();
        if rules.peek().is_none() {
            return Vec::new();
        }
        let (decoded, simplified) =
            (percent_decode_str(path).decode_utf8_lossy(), simplified(path));
        let is_direct = !decoded.contains([';', '\\', '#'])
            && !decoded.split('/').any(|segment| matches!(segment, "." | ".."));
        let rules = rules.map(|rule| (rule, is_direct && rule.path.is_match(path)));
        rules
            .filter(|(rule, is_exact)| {
                *is_exact || rule.place.is_some() && rule.near_path.is_match(&simplified)
            })
            .collect()
    }

    pub fn is_harmless(&self, method: &str, path: &str) -> bool {
        self.matching(method, path)
            .iter()
            .map(|(rule, _)| rule.place.is_none())
            .reduce(|a, b| a && b)
            .unwrap_or(is_safe_method(method))
    }

    /// Any small write is read first: if its client left halfway, nobody could tell what it did.
    pub fn needs_body(&self, request: &Request) -> bool {
        let (method, path) = (request.method, request.path_and_query().0);
        let length = request
            .header("content-length")
            .and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        let is_small = length.is_some_and(|length: usize| length <= MAX_COLLECTED_BODY_BYTES);
        is_small && !self.is_harmless(method, path)
            || self
                .matching(method, path)
                .iter()
                .any(|(rule, _)| matches!(rule.place, Some(Place::Json(_) | Place::Form(_))))
    }

    /// Rules that look in the request are alternatives: one of them must find a key.
    pub fn effect(&self, request: &Request) -> Effect<'_> {
        let (method, path) = (request.method, request.path_and_query().0);
        if self.is_harmless(method, path) {
            return Effect::None;
        }
        let (mut keys, mut later) = (Vec::new(), Vec::new());
        for (rule, is_exact) in self.matching(method, path) {
            let Some(place) = &rule.place else { continue };
            // Such a path may as well be that of another write, which has no rule.
            if !is_exact && (*place == Place::Path || !is_safe_method(method)) {
                return Effect::Unknown;
            }
            keys.extend(rule.keys_in(place, request).into_iter().flatten());
            later.extend(
                matches!(place, Place::ResponseJson(_) | Place::Location(_)).then_some(place),
            );
        }
        match (with_readings(keys), later.is_empty()) {
            (Some(keys), true) => Effect::Creates(keys),
            (keys, false) => Effect::Announces(keys.unwrap_or_default(), later),
            (None, true) => Effect::Unknown,
        }
    }
}

/// The keys that a response names in any of the places, if it names one.
pub fn announced_keys(places: &[&Place], content: &Content) -> Option<Vec<String>> {
    let keys_at = |place: &Place| match place {
        Place::ResponseJson(pointer) => strings(&content.decoded_body().ok()?, pointer),
        Place::Location(pattern) => {
            let location = str::from_utf8(content.values("location").next()?).ok()?;
            let target = Request::get("/").resolve(location)?;
            let request = Request::get(&target);
            Some(decodings(pattern.parse::<Pattern>().ok()?.find_key(&request)?).into())
        }
        _ => None,
    };
    with_readings(places.iter().filter_map(|place| keys_at(place)).flatten().collect())
}

/// The path without its escapes, `;` parameters, dot segments, and doubled or trailing slashes.
fn simplified(path: &str) -> String {
    let [decoded, ..] = decodings(path);
    let mut segments = Vec::new();
    for segment in decoded.split('#').next().unwrap_or_default().split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default().trim() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            segment => segments.push(segment),
        }
    }
    format!("/{}", segments.join("/"))
}

fn decodings(raw: &str) -> [String; 3] {
    let once = percent_decode_str(raw).decode_utf8_lossy().into_owned();
    [percent_decode_str(&once).decode_utf8_lossy().into(), once, raw.into()]
}

fn strings(json: &[u8], pointer: &Pointer) -> Option<Vec<String>> {
    let mut values = Vec::new();
    pointer
        .find(str::from_utf8(json).ok()?, |value| values.push(value.map(Cow::into_owned)))
        .ok()?;
    values.into_iter().collect()
}

/// Every value of the field, also as a service that splits on `;` would read them.
fn fields(encoded: &[u8], name: &str) -> Option<Vec<String>> {
    let readings = std::iter::once(encoded).chain(encoded.split(|byte| *byte == b';'));
    let fields = readings
        .flat_map(url::form_urlencoded::parse)
        .filter(|field| field.0.eq_ignore_ascii_case(name));
    Some(fields.map(|field| field.1.into()).collect())
}

/// Adds what a service may make of each key: trimmed, or as a number. An empty key asks for a made-up one.
fn with_readings(keys: Vec<String>) -> Option<Vec<String>> {
    if !(1..=MAX_KEYS_PER_WRITE).contains(&keys.len())
        || keys.iter().any(|key| key.trim().is_empty())
    {
        return None;
    }
    let readings = keys.iter().flat_map(|key| {
        let trimmed = key.trim();
        let number = trimmed.parse::<i64>().ok().or_else(|| {
            trimmed
                .parse::<f64>()
                .ok()
                .filter(|number| number.abs() < 1e15)
                .map(|number| number as i64)
        });
        [Some(key.clone()), Some(trimmed.into()), number.map(|number| number.to_string())]
    });
    let mut readings: Vec<String> = readings.flatten().collect();
    readings.sort();
    readings.dedup();
    Some(readings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::with_request;

    #[test]
    fn every_key_that_a_service_might_read_is_found_or_the_write_is_unknown() {
        let rule =
            |method, path, place, harmless| WriteRule::new(method, path, place, harmless).unwrap();
        let rules = WriteRules(vec![
            rule(
                Some("post"),
                "/users",
                Some(Place::Json("/user/name".to_owned().try_into().unwrap())),
                false,
            ),
            rule(Some("POST"), "/users", Some(Place::Form("name".into())), false),
            rule(Some("PUT"), "/{team}/users/{key}", None, false),
            rule(Some("GET"), "/claim?name={key}", None, false),
            rule(None, "/session/**", None, true),
        ]);
        for (line, body, expected) in [
            (
                "POST /users",
                r#"{"user": {"name": " ann", "Name": "b\u006fb", "name": 7.0}}"#,
                Some(&[" ann", "7", "7.0", "ann", "bob"][..]),
            ),
            ("POST /users", "name=a+b&x=1;name=c", Some(&["a b", "c"])),
            ("PUT /red/users/%2561", "", Some(&["%2561", "%61", "a"])),
            ("GET /claim?name=ann&name=007", "", Some(&["007", "7", "ann"])),
            ("HEAD /claim?name=ann", "", Some(&["ann"])),
            ("GET /claim/?name=ann", "", Some(&["ann"])),
            ("GET //%63LAIM.json;x?name=ann", "", Some(&["ann"])),
            ("GET /a/../claim?name=ann", "", Some(&["ann"])),
            ("GET /claims?name=ann", "", Some(&[])),
            ("PUT /session/Users/ann/", "", None),
            ("GET /users", "", Some(&[])),
            ("DELETE /session/a/b", "", Some(&[])),
            ("POST /users", r#"{"user": {"name": ""}}"#, None),
            ("POST /users", r#"{"user": {"name": "ann""#, None),
            ("POST /users/", "name=ann", None),
            ("POST /session/%2e%2e/users", "name=ann", None),
        ] {
            with_request(
                line,
                &[("Content-Type", "application/x-www-form-urlencoded")],
                |request| {
                    let keys =
                        match rules.effect(&Request { body: Some(body.as_bytes()), ..*request }) {
                            Effect::None => Some(Vec::new()),
                            Effect::Creates(keys) => Some(keys),
                            Effect::Announces(..) | Effect::Unknown => None,
                        };
                    assert_eq!(
                        keys,
                        expected.map(|keys| keys.iter().map(|key| key.to_string()).collect()),
                        "{line} {body}"
                    );
                },
            );
        }
    }
}
