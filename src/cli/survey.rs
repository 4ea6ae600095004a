//! Asks a real service about stored keys, their respellings and missing keys.

use anyhow::{Context, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use unicode_normalization::UnicodeNormalization;

use super::progress::WithProgress;
use super::trial::{Reply, Trial};
use crate::decide::Reason;
use crate::gate::Question;
use crate::key::{FoldBuffer, Match, is_canonical_integer};
use crate::message::{Header, Request};
use crate::route::{BodyKey, Route, RouteKey};
use crate::source::Source;

const KEYS_OF_EACH_KIND: usize = 4;
const MISSES: usize = 24;
/// These are often routes beside a lookup.
const ROUTE_WORDS: &str = "about admin all api count create current dashboard export feed health help index \
    latest list login logout me new popular random recent register search self settings signup stats status top";
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'@').remove(b'/').remove(b':');

fn encode(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Returns the `Host` that a key names, if the route's keys name one.
fn host_in<'a>(route: &Route, key: &'a str) -> Option<&'a str> {
    let RouteKey::Target(own) = &route.key else { return None };
    Some(own.template().divide(key)?[own.template().names().position(|name| name == "host")?])
}

/// Whether the route would judge a request for the key.
fn fits(route: &Route, key: &str) -> bool {
    let host = [Header { name: "Host", value: host_in(route, key).unwrap_or("a").as_bytes() }];
    route.body_key().is_some()
        || route.target_for(key, encode).is_some_and(|target| {
            route
                .screen(&Request { headers: &host, ..Request::get(&target) })
                .is_ok_and(|plain| plain.key.text == key)
        })
}

/// For each route, a few of its keys of each kind: plain, with punctuation, and with accents.
pub fn sample_keys(source: &dyn Source, routes: &[&Route]) -> Result<Vec<Vec<String>>> {
    let mut samples = vec![<[(usize, Vec<String>); 3]>::default(); routes.len()];
    let mut random = fastrand::Rng::with_seed(0);
    WithProgress(source).scan(&mut |key| {
        let key = key.text();
        let kind = if key.is_ascii() {
            usize::from(!key.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        } else {
            2
        };
        for (route, kinds) in routes.iter().zip(&mut samples) {
            let (seen, kept) = &mut kinds[kind];
            *seen += 1;
            let place =
                if kept.len() < KEYS_OF_EACH_KIND { kept.len() } else { random.usize(..*seen) };
            // A key with accents is not plain, but its spelling without them may be.
            if place < KEYS_OF_EACH_KIND
                && fits(route, &if kind == 2 { without_accents(key) } else { key.into() })
            {
                kept.resize(kept.len().max(place + 1), String::new());
                kept[place] = key.into();
            }
        }
    })?;
    Ok(samples
        .into_iter()
        .map(|kinds| kinds.into_iter().flat_map(|(_, kept)| kept).collect())
        .collect())
}

/// The headers of the two kinds of client that most routes have.
pub const CLIENTS: [(&str, &str); 2] = [
    ("a tool", "Accept: */*\nAccept-Encoding: gzip, deflate"),
    (
        "a browser",
        "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8\n\
         Accept-Encoding: gzip, deflate, br, zstd\nAccept-Language: en-US,en;q=0.9\n\
         User-Agent: Mozilla/5.0 (X11; Linux x86_64) bloomgate-check\nSec-Fetch-Mode: navigate",
    ),
];

pub struct Survey {
    /// What most missing keys got.
    pub absent_status: u16,
    /// Whether the service refused any key, as it does to a client without credentials.
    pub is_private: bool,
    pub found: Vec<String>,
    /// Stored keys that the service treated as missing.
    pub hidden: Vec<String>,
    /// A stored key, and another spelling under which the service found it although the filter would not.
    pub respellings: Vec<(String, String)>,
    /// The service found a stored key by its first letters.
    pub finds_prefixes: bool,
    /// Words that the service found although the set lacks them.
    pub route_words: Vec<String>,
}

impl Survey {
    /// Returns `None` if no key was found that could be respelled.
    pub fn tightest_match(&self) -> Option<Match> {
        let unites = |matching: Match, (stored, sent): &(String, String)| {
            let forwards_id = matching == Match::Loose && is_canonical_integer(sent);
            forwards_id
                || matching.fold(stored, &mut FoldBuffer::new())
                    == matching.fold(sent, &mut FoldBuffer::new())
        };
        let has_evidence =
            self.found.iter().any(|key| key.contains(|letter: char| letter.is_ascii_alphabetic()));
        let mut matches = [Match::Exact, Match::CaseInsensitive, Match::Loose]
            .into_iter()
            .filter(|_| has_evidence);
        matches.find(|matching| self.respellings.iter().all(|pair| unites(*matching, pair)))
    }
}

pub struct Surveyor<'a> {
    pub trial: &'a Trial,
    pub route: &'a Route,
    /// Lines like `Name: value`, sent with every request.
    pub headers: String,
}

impl Surveyor<'_> {
    /// Returns those of the keys that the set lacks and the service has, as far as a status tells.
    pub fn found_although_missing(&self, keys: &[String]) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for key in keys {
            if self.is_missing(key)?
                && self.ask(key)?.status < 400
                && self.ask(&like(key, true))?.status >= 400
            {
                found.push(key.clone());
            }
        }
        Ok(found)
    }

    /// Random keys like the stored ones, which the set lacks.
    fn missing_keys<'a>(&'a self, stored: &'a [String]) -> impl Iterator<Item = String> + 'a {
        let models = stored.iter().cycle().take(MISSES * 20);
        let keys = models.flat_map(|model| {
            [true, false]
                .into_iter()
                .map(|may_grow| like(model, may_grow))
                .find(|key| fits(self.route, key))
        });
        keys.filter(|key| self.is_missing(key).is_ok_and(|is_missing| is_missing))
    }

    /// Returns `None` if there is no key to try.
    pub fn survey(&self, stored: &[String]) -> Result<Option<Survey>> {
        let mut misses = Vec::new();
        for key in self.missing_keys(stored).take(MISSES) {
            misses.push((self.ask(&key)?, key));
        }
        let share = |status| misses.iter().filter(|(reply, _)| reply.status == status).count();
        let Some((absent, absent_key)) = misses.iter().max_by_key(|(reply, _)| share(reply.status))
        else {
            return Ok(None);
        };
        let without = |reply: &Reply, key: &str| {
            String::from_utf8_lossy(&reply.body).to_lowercase().replace(&key.to_lowercase(), "")
        };
        // An availability check may say both "free" and "taken" with 200.
        let is_absent = |reply: &Reply, key: &str| {
            reply.status == absent.status
                && (reply.status >= 300 || without(reply, key) == without(absent, absent_key))
        };
        let mut survey = Survey {
            absent_status: absent.status,
            is_private: matches!(absent.status, 401 | 403),
            found: vec![],
            hidden: vec![],
            respellings: vec![],
            finds_prefixes: false,
            route_words: vec![],
        };
        for key in stored {
            let reply = self.ask(key)?;
            survey.is_private |= matches!(reply.status, 401 | 403);
            if is_absent(&reply, key) {
                survey.hidden.push(key.clone());
                continue;
            }
            survey.found.push(key.clone());
            // A service may redirect a spelling whether or not the key exists.
            for (spelling, control) in
                respellings(key).into_iter().zip(respellings(&like(key, false)))
            {
                let is_tried = survey.respellings.iter().any(|(_, sent)| *sent == spelling);
                if !is_tried && self.is_missing(&spelling)? {
                    let other = self.ask(&spelling)?;
                    let is_found = other.status < 400
                        || (other.status, &other.body) == (reply.status, &reply.body);
                    let is_redirect = (300..400).contains(&other.status);
                    if !is_absent(&other, &spelling)
                        && is_found
                        && !(is_redirect && self.ask(&control)?.status == other.status)
                    {
                        survey.respellings.push((key.clone(), spelling));
                    }
                }
            }
            let prefix = key[..key.floor_char_boundary(key.len().saturating_sub(2))].to_owned();
            survey.finds_prefixes |=
                !is_canonical_integer(key) && !self.found_although_missing(&[prefix])?.is_empty();
        }
        let words: Vec<_> = ROUTE_WORDS.split_whitespace().map(Into::into).collect();
        survey.route_words = self.found_although_missing(&words)?;
        for id in ["1", "2", "7"]
            .into_iter()
            .filter(|_| !stored.iter().all(|key| is_canonical_integer(key)))
        {
            if self.is_missing(id)?
                && self.ask(id).map(|reply| reply.status < 400 && !is_absent(&reply, id))?
            {
                survey.respellings.push(("a row".into(), id.into()));
            }
        }
        Ok(Some(survey))
    }

    /// Sends misses with these headers, and says whether the last ones would have been answered.
    pub fn can_learn(&self, stored: &[String], headers: &str) -> Result<bool> {
        let answerable = || {
            let routes = self.trial.status().routes.into_iter();
            routes
                .filter(|route| route.name == self.route.name)
                .map(|route| route.requests[&Reason::Observe])
                .sum::<u64>()
        };
        let (models, mut before) = (self.missing_keys(stored).take(1).collect::<Vec<_>>(), 0);
        for (sent, key) in self.missing_keys(&models).take(MISSES).enumerate() {
            if sent == MISSES / 2 {
                before = answerable();
            }
            let mut question = self.question(&key)?;
            question.headers = question.headers.map(|own| format!("{own}\n{headers}"));
            self.trial.send(&question)?;
        }
        Ok(answerable() > before)
    }

    fn is_missing(&self, key: &str) -> Result<bool> {
        let Ok(question) = self.question(key) else { return Ok(false) };
        let explanation = self.trial.explain(&question)?;
        Ok(explanation.is_missing && explanation.route.as_ref() == Some(&self.route.name))
    }

    fn ask(&self, key: &str) -> Result<Reply> {
        self.trial.send(&self.question(key)?)
    }

    fn question(&self, key: &str) -> Result<Question> {
        let encoded = encode(key);
        let body = self.route.body_key().map(|place| match place {
            BodyKey::Form(name) => ("x-www-form-urlencoded", format!("{name}={encoded}")),
            BodyKey::Json(pointer) => {
                let nest =
                    |value: serde_json::Value, name: &String| serde_json::json!({ name: value });
                ("json", pointer.steps().iter().rfold(key.into(), nest).to_string())
            }
        });
        let content_type = body
            .as_ref()
            .map(|(kind, _)| format!("\nContent-Type: application/{kind}"))
            .unwrap_or_default();
        let host = host_in(self.route, key).map(|host| format!("Host: {host}"));
        let lines = self
            .headers
            .lines()
            .map(|line| host.as_deref().filter(|_| line.starts_with("Host:")).unwrap_or(line));
        Ok(Question {
            target: self
                .route
                .target_for(key, encode)
                .with_context(|| format!("{key:?} does not fit the route"))?,
            method: body.is_some().then(|| "POST".into()),
            headers: Some(lines.collect::<Vec<_>>().join("\n") + &content_type),
            body: body.map(|(_, body)| body),
        })
    }
}

/// A random key that passes whatever validation the model does. If it `may_grow`, it gets at least
/// eight letters.
fn like(model: &str, may_grow: bool) -> String {
    if is_canonical_integer(model) {
        return fastrand::u32(1 << 30..1 << 31).to_string();
    }
    // What leads up to the last part stays, as in `sha256:`, and so does an extension.
    let (start, model) = model.split_at(model.rfind(['/', ':']).map_or(0, |mark| mark + 1));
    let (model, end) =
        model.split_at(model.rfind('.').filter(|dot| *dot > 0).unwrap_or(model.len()));
    let is_hex = model.len() >= 16
        && model.chars().all(|letter| letter.is_ascii_hexdigit() || letter == '-');
    let redraw = |letter: char| match letter {
        _ if !letter.is_alphanumeric() => letter,
        '0'..='9' => fastrand::digit(10),
        _ if letter.is_uppercase() => fastrand::char('A'..=if is_hex { 'F' } else { 'Z' }),
        _ => fastrand::char('a'..=if is_hex { 'f' } else { 'z' }),
    };
    let letters = model.chars().map(redraw).chain(std::iter::repeat_with(fastrand::lowercase));
    let length = model.chars().count().max(if may_grow { 8 } else { 0 });
    format!("{start}{}{end}", letters.take(length).collect::<String>())
}

fn without_accents(key: &str) -> String {
    key.nfkd().filter(char::is_ascii).collect()
}

/// The same changes in the same order, for any key.
fn respellings(key: &str) -> [String; 9] {
    let (start, rest) = key.split_at(key.ceil_char_boundary(1));
    [
        key.to_uppercase(),
        key.to_lowercase(),
        without_accents(key),
        key.replace(|letter: char| !letter.is_alphanumeric(), ""),
        key.replace(['-', '.', ' '], "_"),
        key.replace(['_', '.', ' '], "-"),
        format!("{start}-{rest}"),
        format!("{start}_{}", &rest[rest.ceil_char_boundary(1)..]),
        format!("{key}-x7q"),
    ]
}
