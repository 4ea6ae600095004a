//! What would become of a request, found by the same steps but without any effect.

use serde::{Deserialize, Serialize};

use super::{Advice, Gate, GuardedRoute};
use crate::absent::Cause;
use crate::cache::Found;
use crate::decide::Reason;
use crate::keyset::Lookup;
use crate::message::{Header, Request};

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
    /// All that keeps this request from being answered, then what else keeps the route under 90%.
    pub causes: Vec<Advice>,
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
            causes: Vec::new(),
        }
    }
}

impl Gate {
    pub async fn explain(&self, question: &Question) -> Result<Explanation, &'static str> {
        let url = Request::get(&question.target).absolute_form();
        let (host, target) =
            url.as_ref().map_or(("", &*question.target), |(host, rest)| (host, rest));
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
        let Some(index) = self.router.find(&Request { headers: &headers, ..bare }) else {
            return Ok(Explanation::new(Reason::NoRoute));
        };
        let guarded = &self.routes[index];
        let usual = guarded.usual_request.lock().clone();
        let client = usual.as_ref().map_or(bare.client, |usual| usual.client);
        if let (Some(usual), None) = (usual, &question.headers) {
            let is_host =
                |line: &str| line.get(..5).is_some_and(|name| name.eq_ignore_ascii_case("host:"));
            lines.extend(
                usual.header_lines.into_iter().filter(|line| host.is_empty() || !is_host(line)),
            );
        }
        let request = Request { headers: &parse(&lines)?, client, ..bare };
        let explanation = guarded.explain(self, &request).await;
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
    async fn explain(&self, gate: &Gate, request: &Request<'_>) -> Explanation {
        let (plain, lookup) = match self.look_up(request).await {
            Ok(found) => found,
            Err(reason) => {
                let causes = self.advice(request, reason, Vec::new());
                return Explanation {
                    key: self.route.key_in_target(request),
                    causes,
                    ..Explanation::new(reason)
                };
            }
        };
        let mut reason = self.answer(gate, &plain, lookup, None);
        let cached =
            self.cache_for(&plain, reason).map(|(cache, wishes)| cache.peek(&plain, wishes));
        if let Some(Found::Usable(..)) = cached {
            reason = Reason::CacheHit;
        }
        let health = self
            .set
            .as_ref()
            .filter(|_| matches!(reason, Reason::Stale | Reason::NoFilter))
            .map(|set| set.status().health);
        let mut causes = Vec::new();
        if lookup.is_some_and(|lookup| !matches!(lookup, Lookup::Maybe | Lookup::MaybeOtherKey)) {
            let learner = self.learner.read();
            causes = learner.causes(&self.case(&learner, &plain));
        }
        Explanation {
            key: plain.shown_key().map(Into::into),
            detail: health.and_then(|health| health.scan_error.or(health.stale_because)),
            is_missing: matches!(lookup, Some(Lookup::Missing(_))),
            causes: self.advice(request, reason, causes),
            ..Explanation::new(reason)
        }
    }

    fn advice(&self, request: &Request, reason: Reason, causes: Vec<Cause>) -> Vec<Advice> {
        let own =
            if reason.is_obstacle() { self.blames(request, reason, causes) } else { Vec::new() };
        let recent = self.counts.recent_misses();
        let mut advice: Vec<_> =
            own.iter().map(|blame| blame.advice(recent.share_of(blame))).collect();
        for other in recent.advice() {
            if !advice
                .iter()
                .any(|known| (&known.cause, &known.name) == (&other.cause, &other.name))
            {
                advice.push(other);
            }
        }
        advice
    }
}
