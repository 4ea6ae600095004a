//! Takes one request through routing, the filter and the decision, and learns from the response.
//!
//! This module only sequences the steps. The policy is in [`crate::decide`] and [`crate::absent`].

mod status;
mod study;
mod writes;

use std::sync::Arc;

use parking_lot::RwLock;

use crate::absent::{self, Case, Learner};
use crate::clock::with_http_date;
use crate::decide::{Decision, Facts, Reason, decide};
use crate::keyset::{KeySet, Lookup};
use crate::message::{Request, Response, Wire};
use crate::route::{PlainRequest, Route, Router};
use status::RouteCounts;
pub use status::{RouteStatus, Status};
pub use writes::WatchedSet;
use writes::{OpenWrite, Unrecorded};

pub struct Gate {
    router: Router,
    routes: Vec<Arc<GuardedRoute>>,
    sets: Vec<Arc<KeySet>>,
    watched: Vec<WatchedSet>,
    unrouted: RouteCounts,
}

/// A route, with its set and what it has learned.
pub struct GuardedRoute {
    route: Route,
    set: Arc<KeySet>,
    absent: absent::Settings,
    learner: RwLock<Learner>,
    counts: RouteCounts,
}

pub enum Verdict<'a> {
    /// The whole response has been written.
    Answered,
    Forward(Ticket<'a>),
}

/// Follows a forwarded request, to be handed the service's response.
pub struct Ticket<'a> {
    pub reason: Reason,
    /// Present for a plain request: its route, its raw key, and what the filter said.
    lookup: Option<(&'a GuardedRoute, &'a str, Lookup)>,
    writes: Vec<OpenWrite<'a>>,
}

impl Gate {
    pub fn new(
        sets: Vec<Arc<KeySet>>,
        routes: Vec<Arc<GuardedRoute>>,
        watched: Vec<WatchedSet>,
    ) -> Self {
        let router = Router::new(routes.iter().map(|guarded| &guarded.route));
        Self { router, routes, sets, watched, unrouted: RouteCounts::default() }
    }

    pub fn sets(&self) -> &[Arc<KeySet>] {
        &self.sets
    }

    /// Whether [`Self::begin`] wants to see the request's body.
    pub fn needs_body(&self, request: &Request) -> bool {
        self.watched.iter().any(|watched| watched.needs_body(request))
    }

    pub async fn begin<'a>(&'a self, request: &'a Request<'a>, wire: &mut Wire) -> Verdict<'a> {
        let mut writes = Vec::new();
        for (watched, effect) in
            self.watched.iter().filter_map(|watched| Some((watched, watched.effect(request)?)))
        {
            match Box::pin(watched.open(request, effect)).await {
                Ok(write) => writes.extend(write),
                Err(Unrecorded) => {
                    writes.into_iter().for_each(OpenWrite::cancel);
                    self.unrouted.count(Reason::Unrecorded);
                    wire.error(http::StatusCode::SERVICE_UNAVAILABLE, request.is_head());
                    return Verdict::Answered;
                }
            }
        }
        let mut verdict = self.look_up(request, wire).await;
        match &mut verdict {
            Verdict::Forward(ticket) => ticket.writes = writes,
            Verdict::Answered => writes.into_iter().for_each(OpenWrite::cancel),
        }
        verdict
    }

    async fn look_up<'a>(&'a self, request: &'a Request<'a>, wire: &mut Wire) -> Verdict<'a> {
        let Some((index, raw_key)) = self.router.find(request) else {
            return self.unrouted.forward(Facts::NoRoute);
        };
        let guarded = &*self.routes[index];
        let plain = match guarded.route.screen(request, raw_key) {
            Ok(plain) => plain,
            Err(oddity) => return guarded.counts.forward(Facts::Odd(oddity)),
        };
        let lookup = guarded.set.lookup(&plain.key.text, request.arrived).await;
        if matches!(lookup, Lookup::Missing(_) | Lookup::Stale | Lookup::OpenWrite) {
            guarded.set.tally().negatives.increment();
        }
        let reason = guarded.answer(&plain, lookup, wire);
        guarded.counts.count(reason);
        match reason {
            Reason::Missing => Verdict::Answered,
            reason => Verdict::Forward(Ticket {
                reason,
                lookup: Some((guarded, raw_key, lookup)),
                writes: Vec::new(),
            }),
        }
    }
}

impl GuardedRoute {
    pub fn new(route: Route, set: Arc<KeySet>, absent: absent::Settings) -> Self {
        let learner = RwLock::new(Learner::new(absent.clone()));
        Self { route, set, absent, learner, counts: RouteCounts::default() }
    }

    /// Decides, and writes the absent answer if that is the decision.
    fn answer(&self, plain: &PlainRequest, lookup: Lookup, wire: &mut Wire) -> Reason {
        let (mode, now) = (self.route.mode, plain.request.arrived);
        let Lookup::Missing(_) = lookup else {
            return decide(Facts::Plain { lookup, standing: None, mode }).reason();
        };
        let (case, learner) = (Case::new(plain), self.learner.read());
        let decision =
            decide(Facts::Plain { lookup, standing: Some(learner.standing(&case, now)), mode });
        if let Decision::Absent(template) = decision {
            with_http_date(now, |date| template.render(&case, date, wire));
        }
        decision.reason()
    }
}

impl RouteCounts {
    fn forward(&self, facts: Facts) -> Verdict<'static> {
        let reason = decide(facts).reason();
        self.count(reason);
        if let Facts::Odd(oddity) = facts {
            self.blame(oddity);
        }
        Verdict::Forward(Ticket { reason, lookup: None, writes: Vec::new() })
    }
}

impl Ticket<'_> {
    /// Whether [`Self::finish`] needs the headers and body of a response with this status.
    pub fn needs_content(&self, status: u16) -> bool {
        self.writes.iter().any(OpenWrite::needs_content)
            || self.lookup.is_some_and(|(guarded, _, lookup)| match lookup {
                Lookup::Missing(_) => guarded.absent.is_absent_status(status),
                Lookup::Maybe => {
                    guarded.absent.is_absent_status(status) && !guarded.absent.denies(status)
                }
                _ => false,
            })
    }

    /// The service never saw the request.
    pub fn cancel(self) {
        self.writes.into_iter().for_each(OpenWrite::cancel);
    }

    /// Must return before the client has the whole response, so that its next request benefits.
    pub async fn finish(self, request: &Request<'_>, response: &Response) {
        for write in self.writes {
            Box::pin(write.finish(response)).await;
        }
        match self.lookup {
            Some((guarded, raw_key, Lookup::Maybe)) => {
                guarded.score_filter(request, raw_key, response)
            }
            Some((guarded, raw_key, Lookup::Missing(proof))) => {
                Box::pin(guarded.study_miss(request, raw_key, response, proof)).await;
            }
            _ => {}
        }
    }
}
