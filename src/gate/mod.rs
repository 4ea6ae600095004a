//! Takes one request through routing, the filter, the cache and the decision, and learns from the
//! response: [`Gate::begin`] answers or returns a [`Ticket`].
//!
//! This module only sequences the steps. The policy is in [`crate::decide`], [`crate::absent`] and
//! [`crate::cache`].

mod causes;
mod counts;
mod explain;
mod forecast;
mod guarded;
mod learn;
mod published;
mod saved;
mod status;
mod ticket;
mod writes;

use std::sync::Arc;

use crate::absent::Refusals;
use crate::cache::Cache;
use crate::decide::Reason;
use crate::keyset::KeySet;
use crate::message::{Request, Wire, is_safe_method};
use crate::route::Router;
use crate::traffic::Traffic;
pub use causes::Advice;
use counts::RouteCounts;
pub use explain::{Explanation, Question};
pub use forecast::Forecast;
pub use guarded::GuardedRoute;
pub use saved::RouteFiles;
pub use status::{RouteState, RouteStatus, Status};
pub use ticket::{Handling, Ticket};
use ticket::{Mutation, Routed};
pub use writes::WatchedSet;
use writes::{OpenWrite, Unrecorded};

pub struct Gate {
    router: Router,
    routes: Vec<Arc<GuardedRoute>>,
    sets: Vec<Arc<KeySet>>,
    watched: Vec<WatchedSet>,
    cache: Arc<Cache>,
    traffic: Arc<Traffic>,
    unrouted: Arc<RouteCounts>,
    refusals: Arc<Refusals>,
}

#[expect(clippy::large_enum_variant, reason = "a verdict is moved once, and never stored")]
pub enum Verdict<'a> {
    /// The whole response has been written.
    Answered(Reason),
    /// A stale response has been written, which [`Gate::refresh`] can renew.
    AnsweredStale,
    Forward(Ticket<'a>),
}

impl Verdict<'_> {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Answered(reason) | Self::Forward(Ticket { reason, .. }) => *reason,
            Self::AnsweredStale => Reason::CacheHit,
        }
    }
}

impl Gate {
    /// Counts go on from those of the gate that this one replaces.
    pub fn new(
        sets: Vec<Arc<KeySet>>,
        routes: Vec<Arc<GuardedRoute>>,
        watched: Vec<WatchedSet>,
        cache: Arc<Cache>,
        previous: Option<&Self>,
    ) -> Self {
        let router = Router::new(routes.iter().map(|guarded| &guarded.route));
        let (traffic, unrouted, refusals) = previous
            .map(|gate| (gate.traffic.clone(), gate.unrouted.clone(), gate.refusals.clone()))
            .unwrap_or_default();
        Self { router, routes, sets, watched, cache, traffic, unrouted, refusals }
    }

    pub fn sets(&self) -> &[Arc<KeySet>] {
        &self.sets
    }

    pub fn set(&self, name: &str) -> Option<&Arc<KeySet>> {
        self.sets.iter().find(|set| set.name() == name)
    }

    pub fn routes(&self) -> &[Arc<GuardedRoute>] {
        &self.routes
    }

    pub fn route(&self, name: &str) -> Option<&Arc<GuardedRoute>> {
        self.routes.iter().find(|route| route.name() == name)
    }

    pub fn cache(&self) -> &Arc<Cache> {
        &self.cache
    }

    fn find(&self, request: &Request) -> Option<&GuardedRoute> {
        self.router.find(request).map(|index| &*self.routes[index])
    }

    /// Whether [`Self::begin`] wants to see the request's body.
    pub fn needs_body(&self, request: &Request) -> bool {
        self.find(request)
            .is_some_and(|guarded| guarded.route.body_key().is_some() && request.method == "POST")
            || self.watched.iter().any(|watched| watched.needs_body(request))
    }

    /// Counts the request, once.
    pub async fn begin<'a>(&'a self, request: &'a Request<'a>, wire: &mut Wire) -> Verdict<'a> {
        self.traffic.note_visit(request);
        let found = self.find(request);
        let is_lookup = found.is_some_and(|guarded| guarded.route.is_only_a_lookup(request));
        let mut writes = Vec::new();
        if !is_lookup
            && !self.watched.is_empty()
            && self.open_writes(request, &mut writes).await.is_err()
        {
            wire.note = Reason::Unrecorded.label();
            wire.error(http::StatusCode::SERVICE_UNAVAILABLE, request.is_head());
            self.unrouted.count(Reason::Unrecorded);
            writes.into_iter().for_each(OpenWrite::cancel);
            return Verdict::Answered(Reason::Unrecorded);
        }
        wire.note = Reason::Published.label();
        let (counts, mut verdict) = match found {
            _ if self.serve_published(request, wire) => {
                (&*self.unrouted, Verdict::Answered(Reason::Published))
            }
            Some(guarded) if writes.is_empty() => {
                (&guarded.counts, guarded.begin(self, request, wire).await)
            }
            Some(guarded) => {
                (&guarded.counts, Verdict::Forward(Ticket::new(self, Reason::Method, None)))
            }
            None => (&*self.unrouted, Verdict::Forward(Ticket::new(self, Reason::NoRoute, None))),
        };
        counts.count(verdict.reason());
        if let Verdict::Forward(ticket) = &mut verdict {
            wire.note = ticket.reason.label();
            ticket.writes = writes;
            ticket.mutation = (!is_lookup && !is_safe_method(request.method)).then(|| Mutation {
                gate: self,
                request,
                was_refused: false,
            });
        }
        verdict
    }

    async fn open_writes<'a>(
        &'a self,
        request: &Request<'_>,
        writes: &mut Vec<OpenWrite<'a>>,
    ) -> Result<(), Unrecorded> {
        for (watched, effect) in
            self.watched.iter().filter_map(|watched| Some((watched, watched.effect(request)?)))
        {
            writes.extend(Box::pin(watched.open(request, effect)).await?);
        }
        Ok(())
    }

    /// A ticket with which to forward a request that was answered stale, unless there is no need.
    pub fn refresh<'a>(&'a self, request: &'a Request<'a>) -> Option<Ticket<'a>> {
        let guarded = self.find(request)?;
        let fill = guarded.cache.as_ref()?.refresh(&guarded.screen(request).ok()?);
        // The filter is not asked, so the response must not be held for or against it.
        let lookup = guarded.set.as_ref().map(|_| crate::keyset::Lookup::NoFilter);
        Some(Ticket::new(
            self,
            Reason::CacheHit,
            Some(Routed { guarded, lookup, fill: Some(fill?) }),
        ))
    }

    /// Voids every cached response for the target's key.
    fn invalidate(&self, request: &Request) {
        if let Some(GuardedRoute { cache: Some(cache), route, .. }) = self.find(request) {
            route.key_in_target(request).inspect(|key| cache.changes.note(key));
        }
    }
}
