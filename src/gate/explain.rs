//! What would become of a request, found by the same steps but without any effect.

use serde::{Deserialize, Serialize};

use super::{Gate, GuardedRoute};
use crate::cache::Found;
use crate::decide::{Facts, Reason, decide};
use crate::keyset::Lookup;
use crate::message::{Header, Request};
use crate::route::Oddity;

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub outcome: String,
    pub reason: String,
    pub explanation: String,
    pub route: Option<String>,
    pub set: Option<String>,
    pub key: Option<String>,
    pub detail: Option<String>,
    /// Whether a current filter lacks the key.
    pub is_missing: bool,
}

/// A request, as an operator describes it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    /// A path, or a URL whose host becomes `Host`.
    pub target: String,
    pub method: Option<String>,
    /// Lines like `Name: value`. Without any, the request looks like the latest one that was learned from.
    pub headers: Option<String>,
    pub body: Option<String>,
}

impl Explanation {
    fn new(reason: Reason) -> Self {
        let (outcome, explanation) = (reason.outcome().label().into(), reason.meaning().into());
        Self {
            outcome,
            reason: reason.label().into(),
            explanation,
            route: None,
            set: None,
            key: None,
            detail: None,
            is_missing: false,
        }
    }
}

impl Gate {
    pub async fn explain(&self, question: &Question) -> Result<Explanation, &'static str> {
        let url = question
            .target
            .split_once("://")
            .filter(|(scheme, _)| matches!(*scheme, "http" | "https"));
        let (host, target) = url.map_or(("", &*question.target), |(_, rest)| {
            rest.split_at(rest.find('/').unwrap_or(rest.len()))
        });
        if !target.starts_with('/') {
            return Err("give a path like /users/ann, or a whole URL");
        }
        let given = question.headers.iter().flat_map(|lines| lines.lines());
        let mut lines: Vec<String> = (!host.is_empty())
            .then(|| format!("Host: {host}"))
            .into_iter()
            .chain(given.map(Into::into))
            .collect();
        let (method, body) = (
            question.method.as_deref().unwrap_or("GET").to_ascii_uppercase(),
            question.body.as_deref().map(str::as_bytes),
        );
        let bare = Request { method: &method, body, ..Request::get(target) };
        let first_lines = lines.clone();
        let headers = parse(&first_lines)?;
        let Some((index, raw_key)) = self.router.find(&Request { headers: &headers, ..bare })
        else {
            return Ok(Explanation::new(Reason::NoRoute));
        };
        let guarded = &self.routes[index];
        if question.headers.is_none() {
            let usual = guarded.learner.read().usual_headers(&method);
            lines.extend(
                usual.into_iter().filter(|line| host.is_empty() || !line.starts_with("host:")),
            );
        }
        let explanation =
            guarded.explain(&Request { headers: &parse(&lines)?, ..bare }, raw_key).await;
        Ok(Explanation {
            route: Some(guarded.route.name.clone()),
            set: guarded.set.as_ref().map(|set| set.name().into()),
            ..explanation
        })
    }
}

fn parse(lines: &[String]) -> Result<Vec<Header<'_>>, &'static str> {
    let headers = lines.iter().map(|line| {
        line.split_once(':')
            .map(|(name, value)| Header { name: name.trim(), value: value.trim().as_bytes() })
    });
    headers.collect::<Option<_>>().ok_or("write each header as Name: value")
}

impl GuardedRoute {
    async fn explain(&self, request: &Request<'_>, raw_key: &str) -> Explanation {
        let plain = match self.screen(request, raw_key) {
            Ok(plain) => plain,
            Err(facts) => {
                let detail = match facts {
                    Facts::Odd(Oddity::Header(name)) => Some(format!(
                        "if {name} never changes the absent answer, list it under ignore_headers"
                    )),
                    Facts::Odd(Oddity::Param(name)) => Some(format!(
                        "if {name} never changes the absent answer, list it under ignore_params"
                    )),
                    _ => None,
                };
                return Explanation {
                    key: Some(raw_key.into()),
                    detail,
                    ..Explanation::new(decide(facts).reason())
                };
            }
        };
        let mut lookup = None;
        if let Some(set) = &self.set {
            lookup = Some(set.lookup(&plain.key.text, request.arrived).await);
        }
        let mut reason = self.answer(&plain, lookup, None);
        let cached = self.cache_for(&plain, reason).map(|(cache, wishes)| cache.peek(&plain, wishes));
        if let Some(Found::Usable(..)) = cached {
            reason = Reason::CacheHit;
        }
        let health = || self.set.as_ref().map(|set| set.status().health);
        let detail = match reason {
            Reason::Learning => self.learner.read().progress().last_obstacle,
            Reason::Stale | Reason::NoFilter => {
                health().and_then(|health| health.scan_error.or(health.stale_because))
            }
            _ => None,
        };
        let is_missing = matches!(lookup, Some(Lookup::Missing(_)));
        Explanation {
            key: plain.shown_key().map(Into::into),
            detail,
            is_missing,
            ..Explanation::new(reason)
        }
    }
}
