//! One route: gathers the facts about a request, and acts on the decision.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;

use super::counts::RouteCounts;
use super::ticket::{Routed, Ticket};
use super::{Gate, Verdict};
use crate::absent::{self, Case, Learner};
use crate::cache::{Found, RouteCache, Usability, Wishes};
use crate::clock::with_http_date;
use crate::decide::{Decision, Facts, Reason, decide};
use crate::keyset::{KeySet, Lookup};
use crate::message::{Request, Wire};
use crate::route::{Mode, PlainRequest, Route};

pub struct GuardedRoute {
    pub(super) route: Route,
    pub(super) set: Option<Arc<KeySet>>,
    pub(super) cache: Option<RouteCache>,
    pub(super) absent: absent::Settings,
    pub(super) learner: RwLock<Learner>,
    pub(super) counts: RouteCounts,
    pub(super) is_paused: AtomicBool,
}

impl GuardedRoute {
    pub fn new(
        route: Route,
        set: Option<Arc<KeySet>>,
        cache: Option<RouteCache>,
        absent: absent::Settings,
    ) -> Self {
        let learner = RwLock::new(Learner::new(absent.clone()));
        Self {
            route,
            set,
            cache,
            absent,
            learner,
            counts: RouteCounts::default(),
            is_paused: false.into(),
        }
    }

    pub fn name(&self) -> &str {
        &self.route.name
    }

    /// A paused route forwards everything.
    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Relaxed);
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Relaxed)
    }

    /// Forgets the route's cached responses and its absent answers.
    pub fn purge(&self) {
        self.cache.iter().for_each(RouteCache::purge);
        self.learner.write().forget_answers();
    }

    pub(super) fn screen<'a>(
        &self,
        request: &'a Request<'a>,
        raw_key: &'a str,
    ) -> Result<PlainRequest<'a>, Facts<'a>> {
        if self.is_paused() {
            return Err(Facts::Paused);
        }
        self.route.screen(request, raw_key).map_err(Facts::Odd)
    }

    pub(super) async fn begin<'a>(
        &'a self,
        gate: &Gate,
        request: &'a Request<'a>,
        raw_key: &'a str,
        wire: &mut Wire,
    ) -> Verdict<'a> {
        let plain = match self.screen(request, raw_key) {
            Ok(plain) => plain,
            Err(facts) => {
                self.counts.blame(facts);
                return Verdict::Forward(Ticket::new(decide(facts).reason(), None));
            }
        };
        let mut lookup = None;
        if let Some(set) = &self.set {
            lookup = Some(set.lookup(&plain.key.text, request.arrived).await);
            if matches!(lookup, Some(Lookup::Missing(_) | Lookup::Stale | Lookup::OpenWrite)) {
                set.tally().negatives.increment();
                gate.traffic.note_miss(request, plain.shown_key());
            }
        }
        let reason = self.answer(&plain, lookup, Some(wire));
        if reason == Reason::Missing {
            return Verdict::Answered(reason);
        }
        // What a conditional request gets says nothing about the absent answer.
        lookup.take_if(|lookup| plain.is_conditional() && matches!(lookup, Lookup::Missing(_)));
        let fill = match self.cache_for(&plain, reason) {
            None => None,
            Some((cache, wishes)) => match cache
                .find(&plain, wishes, || {
                    self.route.screen(request, raw_key).is_ok_and(|now| now.roles == plain.roles)
                })
                .await
            {
                Found::Usable(stored, usability) => {
                    wire.note = Reason::CacheHit.label();
                    stored.write(request, plain.is_conditional(), wire);
                    return if usability == Usability::Fresh {
                        Verdict::Answered(Reason::CacheHit)
                    } else {
                        Verdict::AnsweredStale
                    };
                }
Found::Nothing(fill) => Some(fill),
            },
        };
        Verdict::Forward(Ticket::new(reason, Some(Routed { guarded: self, raw_key, lookup, fill })))
    }

    pub(super) fn cache_for(
        &self,
        plain: &PlainRequest,
        reason: Reason,
    ) -> Option<(&RouteCache, Wishes)> {
        let applies = matches!(reason, Reason::Maybe | Reason::NoSet | Reason::NoFilter)
            && self.route.mode == Mode::Enforce;
        let cache = self.cache.as_ref().filter(|_| applies && plain.is_shareable())?;
        Some((cache, Wishes::of(plain.request))).filter(|(_, wishes)| !wishes.no_store)
    }

    /// Decides, and writes the absent answer if that is the decision. Without a wire, nothing changes.
    pub(super) fn answer(
        &self,
        plain: &PlainRequest,
        lookup: Option<Lookup>,
        wire: Option<&mut Wire>,
    ) -> Reason {
        let (mode, now) = (self.route.mode, plain.request.arrived);
        let facts = match lookup {
            None => Facts::NoSet,
            Some(Lookup::Missing(_)) if plain.is_conditional() => Facts::Conditional,
            Some(lookup) => Facts::Plain { lookup, standing: None, mode },
        };
        let Facts::Plain { lookup: lookup @ Lookup::Missing(_), .. } = facts else {
            return decide(facts).reason();
        };
        let (case, learner) = (Case::new(plain), self.learner.read());
        let may_audit = wire.is_some();
        let decision = decide(Facts::Plain {
            lookup,
            standing: Some(learner.standing(&case, now, may_audit)),
            mode,
        });
        if let (Decision::Absent(template, _), Some(wire)) = (decision, wire) {
            wire.note = Reason::Missing.label();
            with_http_date(now, |date| template.render(&case, date, wire));
        }
        decision.reason()
    }
}
