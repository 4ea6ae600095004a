//! Asks a real service about stored keys, their respellings and missing keys.

use anyhow::{Result, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use unicode_normalization::UnicodeNormalization;

use super::progress::WithProgress;
use super::trial::{Reply, Trial};
use crate::decide::Reason;
use crate::gate::Question;
use crate::key::{FoldBuffer, Match, is_canonical_integer};
use crate::route::{BodyKey, Route};
use crate::source::Source;

const KEYS_OF_EACH_KIND: usize = 4;
const MISSES: usize = 24;
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'@').remove(b'/');

/// A few keys of each kind that can tell something: plain, with punctuation, and with accents.
pub fn sample_keys(source: &dyn Source) -> Result<Vec<String>> {
    let (mut kinds, mut random) =
        (<[(usize, Vec<String>); 3]>::default(), fastrand::Rng::with_seed(0));
    WithProgress(source).scan(&mut |key| {
        let key = key.text();
        let (seen, kept) = &mut kinds[if !key.is_ascii() {
            2
        } else {
            usize::from(!key.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        }];
        *seen += 1;
        match random.usize(..*seen) {
            _ if kept.len() < KEYS_OF_EACH_KIND => kept.push(key.into()),
            place @ ..KEYS_OF_EACH_KIND => kept[place] = key.into(),
            _ => {}
        }
    })?;
    Ok(kinds.into_iter().flat_map(|(_, kept)| kept).collect())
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
    pub host: &'a str,
}

impl Surveyor<'_> {
    pub fn survey(&self, stored: &[String]) -> Result<Survey> {
        let mut misses = Vec::new();
        for model in stored.iter().cycle().take(MISSES * 20) {
            let key = like(model);
            if misses.len() < MISSES && self.is_missing(&key)? {
                misses.push((self.ask(&key)?, key));
            }
        }
        let share = |status| misses.iter().filter(|(reply, _)| reply.status == status).count();
        let Some((absent, absent_key)) = misses.iter().max_by_key(|(reply, _)| share(reply.status))
        else {
            bail!(
                "no key like the stored ones is plain, or the set is empty; set key_pattern to what your keys look like"
            );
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
        };
        for key in stored {
            let reply = self.ask(key)?;
            survey.is_private |= matches!(reply.status, 401 | 403);
            if is_absent(&reply, key) {
                survey.hidden.push(key.clone());
                continue;
            }
            survey.found.push(key.clone());
            for spelling in respellings(key) {
                if self.is_missing(&spelling)? {
                    let other = self.ask(&spelling)?;
                    if !is_absent(&other, &spelling) && (other.status < 400 || other == reply) {
                        survey.respellings.push((key.clone(), spelling));
                    }
                }
            }
        }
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
        Ok(survey)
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
        let models = stored
            .iter()
            .filter(|model| self.is_missing(&like(model)).is_ok_and(|is_missing| is_missing));
        let mut before = 0;
        for (sent, model) in
            models.take(1).collect::<Vec<_>>().into_iter().cycle().take(MISSES).enumerate()
        {
            if sent == MISSES / 2 {
                before = answerable();
            }
            let mut question = self.question(&like(model));
            question.headers = question.headers.map(|own| format!("{own}\n{headers}"));
            self.trial.send(&question)?;
        }
        Ok(answerable() > before)
    }

    fn is_missing(&self, key: &str) -> Result<bool> {
        Ok(self.trial.explain(&self.question(key))?.is_missing)
    }

    fn ask(&self, key: &str) -> Result<Reply> {
        self.trial.send(&self.question(key))
    }

    fn question(&self, key: &str) -> Question {
        let encoded = utf8_percent_encode(key, ESCAPED).to_string();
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
        Question {
            target: self.route.pattern.target_for(|_| encoded.clone()),
            method: body.is_some().then(|| "POST".into()),
            headers: Some(format!("Host: {}{content_type}", self.host)),
            body: body.map(|(_, body)| body),
        }
    }
}

/// A random key that passes whatever validation the model does.
fn like(model: &str) -> String {
    if is_canonical_integer(model) {
        return fastrand::u32(1 << 30..1 << 31).to_string();
    }
    let is_hex = model.len() >= 16
        && model.chars().all(|letter| letter.is_ascii_hexdigit() || letter == '-');
    let redraw = |letter: char| match letter {
        _ if !letter.is_alphanumeric() => letter,
        '0'..='9' => fastrand::digit(10),
        _ if is_hex => fastrand::char('a'..='f'),
        _ => fastrand::lowercase(),
    };
    model
        .chars()
        .map(redraw)
        .chain(std::iter::repeat_with(fastrand::lowercase))
        .take(model.chars().count().max(8))
        .collect()
}

fn respellings(key: &str) -> Vec<String> {
    let (start, rest) = key.split_at(key.ceil_char_boundary(1));
    let mut spellings = vec![
        key.to_uppercase(),
        key.to_lowercase(),
        key.nfkd().filter(char::is_ascii).collect(),
        key.replace(|letter: char| !letter.is_alphanumeric(), ""),
        key.replace(['-', '.', ' '], "_"),
        key.replace(['_', '.', ' '], "-"),
        format!("{start}-{rest}"),
        format!("{start}_{}", &rest[rest.ceil_char_boundary(1)..]),
    ];
    spellings.sort();
    spellings.dedup();
    spellings.retain(|spelling| spelling != key && !spelling.is_empty());
    spellings
}
