//! `writes:` rules: which requests create keys, and where those keys appear.

use std::borrow::Cow;
use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use percent_encoding::percent_decode_str;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;

use super::glob::Glob;
use super::{Pattern, TargetKey};
use crate::key::KeyTemplate;
use crate::message::{
    Content, MAX_COLLECTED_BODY_BYTES, Pointer, Request, Response, is_safe_method, split_params,
};

const MAX_KEYS_PER_WRITE: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Query(String),
    Json(Pointer),
    /// A field of a URL-encoded or a multipart form.
    Form(String),
    ResponseJson(Pointer),
    /// The response's `Location`, whose path has this pattern.
    Location(String),
    /// Placeholders of the path, as in `{owner}/{repo}`.
    #[serde(untagged)]
    Path(String),
}

#[derive(Debug)]
pub struct WriteRule {
    /// Without one, every method that is not safe.
    method: Option<String>,
    path: Regex,
    /// The name of each of its groups.
    names: Vec<Option<String>>,
    /// Matches the [`simplified`] paths that a service may take for this one.
    near_path: Regex,
    /// This is `None` if the request is harmless.
    place: Option<Place>,
    /// The parameters that the query must have, each with its value if the rule gives one.
    params: Vec<(String, Option<String>)>,
    /// Unless this is empty, the rule holds only for a response with one of these statuses.
    statuses: Vec<u16>,
}

/// What a request may do to a set.
#[derive(Debug)]
pub enum Effect<'a> {
    Creates(Vec<String>),
    /// It may create any key, until its response shows otherwise.
    Depends(Expectation<'a>),
}

/// How to tell from a write's response what it has created.
#[derive(Debug, Default)]
pub struct Expectation<'a> {
    /// The keys that the request names.
    keys: Vec<String>,
    rules: Vec<&'a WriteRule>,
}

impl Place {
    fn is_in_response(&self) -> bool {
        matches!(self, Self::ResponseJson(_) | Self::Location(_))
    }
}

impl Expectation<'_> {
    pub fn needs_content(&self) -> bool {
        self.rules.iter().any(|rule| rule.place.is_some())
    }

    /// Returns `None` if the write may have created any key.
    pub fn created_keys(&self, response: &Response) -> Option<Vec<String>> {
        let is_listed = |rule: &WriteRule| rule.statuses.contains(&response.status);
        // A 202 or a server's error leaves open what will be created, unless a rule lists it.
        let is_final = matches!(response.status, 200 | 201 | 203..400);
        let rules = self.rules.iter();
        let rules = rules.filter(|rule| is_listed(rule) || is_final && rule.statuses.is_empty());
        let places: Vec<_> = rules.filter_map(|rule| rule.place.as_ref()).collect();
        let announced =
            response.content.as_ref().and_then(|content| announced_keys(&places, content));
        let has_created_none = matches!(response.status, 400..=407 | 409..=498)
            || self.rules.iter().any(|rule| is_listed(rule) && rule.place.is_none());
        let created = announced.or(has_created_none.then(Vec::new))?;
        Some([created, self.keys.clone()].concat())
    }
}

impl WriteRule {
    pub fn new(
        method: Option<&str>,
        path: &str,
        mut place: Option<Place>,
        is_harmless: bool,
        statuses: Vec<u16>,
    ) -> Result<Self, String> {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let params = split_params(query).map(|(name, value)| (decoded(name), value.map(decoded)));
        let (keyed, params): (Vec<_>, Vec<_>) = params
            .filter(|(name, _)| !name.is_empty())
            .partition(|(_, value)| value.as_deref() == Some("{key}"));
        let in_query = keyed.first().map(|(name, _)| Place::Query(name.clone()));
        let glob = Glob::parse(path)?;
        let has_name = |name: &str| glob.names().any(|own| own == Some(name));
        let in_path = has_name("key").then(|| Place::Path("{key}".into()));
        if !path.starts_with('/') || query.matches(['{', '*']).count() != keyed.len().min(1) {
            return Err(
                "path must be like /users, /users/{key}, /signup?name={key}, /bucket?delete or /posts/*/like"
                    .into(),
            );
        }
        if method.is_some_and(|method| {
            !method.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
        }) {
            return Err("method must be one word; leave it out to match every unsafe method".into());
        }
        if path.contains("/:") {
            return Err("write a placeholder as {name}, or a literal colon as %3A".into());
        }
        place = place.or(in_query).or(in_path.filter(|_| !is_harmless));
        match &place {
            Some(_) if is_harmless => return Err("a harmless request has no key".into()),
            None if !is_harmless => return Err("say where the new key is, with {key} in the path or with `key:`, or add `harmless: true`".into()),
            Some(place) if !statuses.is_empty() && !place.is_in_response() => return Err("a key in the request is recorded whatever the response; remove `status`".into()),
            _ if statuses.iter().any(|status| !(200..600).contains(status)) => return Err("status must be from 200 to 599".into()),
            Some(Place::Path(key)) if !key.parse::<KeyTemplate>()?.names().all(has_name) => return Err(format!("the path lacks a part of the key {key}")),
            Some(Place::Location(pattern)) => drop(pattern.parse::<Pattern>()?),
            _ => {}
        }
        let near_path = Glob::parse(&simplified(path))?.expression(true);
        let near_path =
            RegexBuilder::new(&format!(r"^{near_path}(?:\.\w+)?$")).case_insensitive(true).build();
        // That `/users/**` is harmless says nothing about `/users`.
        let exact_path = Regex::new(&format!("^{}$", glob.expression(!is_harmless)));
        Ok(Self {
            method: method.map(str::to_ascii_uppercase),
            path: exact_path.map_err(|error| error.to_string())?,
            names: glob.names().map(|name| name.map(Into::into)).collect(),
            near_path: near_path.map_err(|error| error.to_string())?,
            place,
            params,
            statuses,
        })
    }

    /// A harmless rule must hold for every copy of a parameter, as services differ in which they
    /// read. With `None` for a query that is not known, it never does.
    fn takes_query(&self, query: Option<&str>) -> bool {
        self.params.iter().all(|(name, wanted)| {
            let Some(query) = query else { return self.place.is_some() };
            if self.place.is_none() && !split_params(query).any(|(own, _)| own == name) {
                return false;
            }
            let values = fields(query.as_bytes(), name);
            match (wanted, &self.place) {
                _ if values.is_empty() => false,
                (None, _) => true,
                (Some(wanted), None) => values.iter().all(|value| value == wanted),
                (Some(wanted), _) => values.iter().any(|value| value.eq_ignore_ascii_case(wanted)),
            }
        })
    }

    fn is_always_harmless(&self) -> bool {
        self.place.is_none() && self.statuses.is_empty()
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
            Place::Path(key) => {
                let groups = self.path.captures(path)?;
                let key = key.parse::<KeyTemplate>().ok()?.fill(|name| {
                    let index = self.names.iter().position(|own| own.as_deref() == Some(name));
                    index
                        .and_then(|index| groups.get(index + 1))
                        .map_or("", |own| own.as_str())
                        .into()
                });
                Some(decodings(&key).into())
            }
            Place::Query(name) => Some(fields(query?.as_bytes(), name)),
            Place::Form(name) => body(b"x-www-form-urlencoded")
                .map(|form| fields(form, name))
                .or_else(|| multipart_fields(request, name)),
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
    fn matching(&self, method: &str, path: &str, query: Option<&str>) -> Vec<(&WriteRule, bool)> {
        let rules =
            self.0.iter().filter(|rule| rule.takes_method(method) && rule.takes_query(query));
        let mut rules = rules.peekable();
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

    /// Returns the rules that match the request, or `None` if it is harmless.
    fn rules_for(
        &self,
        method: &str,
        path: &str,
        query: Option<&str>,
    ) -> Option<Vec<(&WriteRule, bool)>> {
        let rules = self.matching(method, path, query);
        let may_create = rules.iter().any(|(rule, _)| rule.place.is_some())
            || !is_safe_method(method) && !rules.iter().any(|(rule, _)| rule.is_always_harmless());
        may_create.then_some(rules)
    }

    fn rules_for_request(&self, request: &Request) -> Option<Vec<(&WriteRule, bool)>> {
        let (path, query) = request.path_and_query();
        self.rules_for(request.method, path, query.or(Some("")))
    }

    /// Whether such a request is harmless whatever its query.
    pub fn is_harmless(&self, method: &str, path: &str) -> bool {
        self.rules_for(method, path, None).is_none()
    }

    /// Any small write is read first: if its client left halfway, nobody could tell what it did.
    pub fn needs_body(&self, request: &Request) -> bool {
        self.rules_for_request(request).is_some_and(|rules| {
            let length = request.header("content-length");
            let length = length.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
            length.is_some_and(|length: usize| length <= MAX_COLLECTED_BODY_BYTES)
                || rules
                    .iter()
                    .any(|(rule, _)| matches!(rule.place, Some(Place::Json(_) | Place::Form(_))))
        })
    }

    /// Returns `None` if the request is harmless. Rules are alternatives: one must find a key.
    pub fn effect(&self, request: &Request) -> Option<Effect<'_>> {
        let (mut keys, mut later) = (Vec::new(), Vec::new());
        let rules = self.rules_for_request(request)?;
        // `/bucket?delete` is another request than `/bucket`, but a key in it is still recorded.
        let with_params = || rules.iter().filter(|(rule, _)| !rule.params.is_empty());
        let is_excused = with_params().any(|(rule, _)| rule.is_always_harmless())
            && with_params().all(|(rule, _)| rule.place.is_none());
        for &(rule, is_exact) in &rules {
            match &rule.place {
                // Such a path may as well be that of another write, which has no rule.
                Some(place)
                    if !is_exact
                        && (matches!(place, Place::Path(_)) || !is_safe_method(request.method)) =>
                {
                    return Some(Effect::Depends(Expectation::default()));
                }
                Some(place) if !place.is_in_response() => {
                    keys.extend(rule.keys_in(place, request).into_iter().flatten())
                }
                _ => later.push(rule),
            }
        }
        Some(match with_readings(keys) {
            Some(keys) if later.iter().all(|rule| rule.place.is_none()) => Effect::Creates(keys),
            keys if is_excused => Effect::Creates(keys?),
            keys => Effect::Depends(Expectation { keys: keys.unwrap_or_default(), rules: later }),
        })
    }
}

/// The keys that a response names in any of the places, if it names one.
fn announced_keys(places: &[&Place], content: &Content) -> Option<Vec<String>> {
    let keys_at = |place: &Place| match place {
        Place::ResponseJson(pointer) => strings(&content.decoded_body().ok()?, pointer),
        Place::Location(pattern) => {
            let location = str::from_utf8(content.values("location").next()?).ok()?;
            let target = Request::get("/").resolve(location)?;
            let request = Request::get(&target);
            let pattern = pattern.parse::<Pattern>().ok()?;
            let key = TargetKey::new(&pattern, Vec::new()).ok()?;
            Some(decodings(&key.text(&pattern, &request, &pattern.values(&request)?)).into())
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
fn fields(encoded: &[u8], name: &str) -> Vec<String> {
    let readings = std::iter::once(encoded).chain(encoded.split(|byte| *byte == b';'));
    let fields = readings
        .flat_map(url::form_urlencoded::parse)
        .filter(|field| field.0.eq_ignore_ascii_case(name));
    fields.map(|field| field.1.into()).collect()
}

/// A file gives its name. Of a large upload, only the fields in its first part are read.
fn multipart_fields(request: &Request, name: &str) -> Option<Vec<String>> {
    let content_type = str::from_utf8(request.header("content-type")?).ok()?;
    let boundary = multer::parse_boundary(content_type).ok()?;
    let body = Bytes::copy_from_slice(request.body.unwrap_or(request.body_start));
    // The parser would take the end of its input for an error, before it gives any field.
    let input = stream::iter([Ok::<_, Infallible>(body)]).chain(stream::pending());
    let (mut form, mut values) = (multer::Multipart::new(input, boundary), Vec::new());
    while let Some(field) = form.next_field().now_or_never().transpose().ok()?.flatten() {
        if field.name().is_some_and(|own| own.eq_ignore_ascii_case(name)) {
            values.push(match field.file_name() {
                // More files may follow in the part that was not read.
                Some(file_name) => request.body.map(|_| file_name.into())?,
                None => field.text().now_or_never()?.ok()?,
            });
        }
    }
    Some(values)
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
        let rule = |method, path, place, harmless| {
            WriteRule::new(method, path, place, harmless, Vec::new()).unwrap()
        };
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
            rule(
                Some("PUT"),
                "/repos/{owner}/{repo}/**",
                Some(Place::Path("{owner}/{repo}".into())),
                false,
            ),
            rule(None, "/users?dry_run", None, true),
            rule(None, "/api?do=list", None, true),
            rule(None, "/api?do=add&name={key}", None, false),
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
            ("PUT /repos/ann/app", "", Some(&["ann/app"])),
            ("POST /session", "", None),
            ("POST /users?dry_run=0", "name=ann", Some(&["ann"])),
            ("POST /users?dry_run", "", Some(&[])),
            ("POST /users?x=1;DRY_RUN", "", None),
            ("POST /api?do=list", "", Some(&[])),
            ("POST /api?do=list&do=ADD&name=ann", "", Some(&["ann"])),
            ("POST /api?do=list;do=import", "", None),
            ("POST /api?name=ann", "", None),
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
                            None => Some(Vec::new()),
                            Some(Effect::Creates(keys)) => Some(keys),
                            Some(Effect::Depends(_)) => None,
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
