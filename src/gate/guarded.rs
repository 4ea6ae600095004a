//! One route: gathers the facts about a request, and acts on the decision.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::{Mutex, RwLock};

use super::counts::RouteCounts;
use super::learn::UsualRequest;
use super::saved::RouteFiles;
use super::ticket::{Routed, Ticket};
use super::{Gate, Verdict};
use crate::absent::{self, Case, Findings, Learner, Standing};
use crate::cache::{Found, RouteCache, Usability, Wishes};
use crate::clock::{AtomicDuration, with_http_date};
use crate::decide::{Decision, Facts, Reason, decide};
use crate::keyset::{KeySet, Lookup, Sought};
use crate::message::{Request, Wire};
use crate::route::{Mode, PlainRequest, Route};

pub struct GuardedRoute {
    /// The same for routes of one name, across reloads.
    pub(super) id: u64,
    pub(super) route: Route,
    pub(super) set: Option<Arc<KeySet>>,
    pub(super) cache: Option<RouteCache>,
    pub(super) absent: absent::Settings,
    pub(super) learner: RwLock<Learner>,
    pub(super) counts: RouteCounts,
    /// How long the service takes to answer a miss.
    pub(super) service_time: AtomicDuration,
    is_paused: AtomicBool,
    pub(super) usual_request: Mutex<Option<UsualRequest>>,
    pub(super) files: Option<RouteFiles>,
    pub(super) has_unsaved_findings: AtomicBool,
}

impl GuardedRoute {
    /// Goes on from what the files hold. Blocks.
    pub fn new(
        route: Route,
        set: Option<Arc<KeySet>>,
        cache: Option<RouteCache>,
        absent: absent::Settings,
        files: Option<RouteFiles>,
    ) -> Self {
        let (learner, is_paused) = match &files {
            Some(files) => files.load(absent.clone()),
            None => (Learner::new(absent.clone(), Findings::default()), false),
        };
        Self {
            id: seahash::hash(route.name.as_bytes()),
            route,
            set,
            cache,
            absent,
            learner: learner.into(),
            counts: RouteCounts::default(),
            service_time: AtomicDuration::default(),
            is_paused: is_paused.into(),
            usual_request: None.into(),
            files,
            has_unsaved_findings: false.into(),
        }
    }

    pub fn name(&self) -> &str {
        &self.route.name
    }

    /// A paused route forwards everything.
    pub fn set_paused(&self, is_paused: bool) {
        let is_news = self.is_paused.swap(is_paused, Relaxed) != is_paused;
        self.has_unsaved_findings.fetch_or(is_news, Relaxed);
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Relaxed)
    }

    /// Forgets the route's cached responses and its absent answers.
    pub fn purge(&self) {
        self.cache.iter().for_each(RouteCache::purge);
        self.learner.write().forget_answers();
        self.files.iter().for_each(RouteFiles::remove_answers);
    }

    pub(super) fn is_observing(&self) -> bool {
        match self.route.mode {
            Mode::Enforce => false,
            Mode::Observe => true,
            Mode::Trial => self.set.is_some() && self.learner.read().is_on_trial(),
        }
    }

    pub(super) fn case<'a>(&self, learner: &Learner, plain: &'a PlainRequest<'a>) -> Case<'a> {
        learner
            .case(plain, |parent| self.set.as_ref().is_none_or(|set| set.may_have_parent(parent)))
    }

    pub(super) fn screen<'a>(
        &self,
        request: &'a Request<'a>,
    ) -> Result<PlainRequest<'a>, Facts<'a>> {
        if self.is_paused() {
            return Err(Facts::Paused);
        }
        self.route.screen(request).map_err(Facts::Odd)
    }

    pub(super) fn sought<'a>(&self, plain: &'a PlainRequest) -> Sought<'a> {
        let (key, service_time) = (&plain.key, self.service_time.get());
        Sought { key: &key.text, marks: key.marks, aliases: &plain.aliases, service_time }
    }

    /// The steps that a request and its explanation share. The error is why it is not plain.
    pub(super) async fn look_up<'a>(
        &self,
        request: &'a Request<'a>,
    ) -> Result<(PlainRequest<'a>, Option<Lookup>), Reason> {
        let plain = self.screen(request).map_err(|facts| decide(facts).reason())?;
        let Some(set) = &self.set else { return Ok((plain, None)) };
        let lookup = set.lookup(self.sought(&plain), request.arrived).await;
        Ok((plain, Some(lookup)))
    }

    pub(super) async fn begin<'a>(
        &'a self,
        gate: &'a Gate,
        request: &'a Request<'a>,
        wire: &mut Wire,
    ) -> Verdict<'a> {
        let forward = |reason, lookup, fill| {
            Verdict::Forward(Ticket::new(
                gate,
                reason,
                Some(Routed { guarded: self, lookup, fill }),
            ))
        };
        let (plain, lookup) = match self.look_up(request).await {
            Ok(found) => found,
            Err(reason) => return forward(reason, None, None),
        };
        if let Some(set) = self.set.as_ref().filter(|_| lookup.is_some_and(Lookup::lacks_key)) {
            set.tally().negatives.increment();
            gate.traffic.note_miss(request, plain.shown_key());
        }
        let reason = self.answer(gate, &plain, lookup, Some(wire));
        if reason == Reason::Missing {
            return Verdict::Answered(reason);
        }
        let fill = match self.cache_for(&plain, reason) {
            None => None,
            Some((cache, wishes)) => match cache
                .find(&plain, wishes, || {
                    self.route.screen(request).is_ok_and(|now| {
                        self.route.is_shareable(&now) && now.variant() == plain.variant()
                    })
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
        forward(reason, lookup, fill)
    }

    pub(super) fn cache_for(
        &self,
        plain: &PlainRequest,
        reason: Reason,
    ) -> Option<(&RouteCache, Wishes)> {
        let applies = reason.allows_cache(self.is_observing());
        let cache = self.cache.as_ref().filter(|_| applies && self.route.is_shareable(plain))?;
        Some((cache, Wishes::of(plain.request))).filter(|(_, wishes)| !wishes.no_store)
    }

    /// Decides, and writes the absent answer if that is the decision. Without a wire, nothing changes.
    pub(super) fn answer(
        &self,
        gate: &Gate,
        plain: &PlainRequest,
        lookup: Option<Lookup>,
        wire: Option<&mut Wire>,
    ) -> Reason {
        let Some(lookup) = lookup else { return decide(Facts::NoSet).reason() };
        let (is_observing, now) = (self.is_observing(), plain.request.arrived);
        let facts = |standing| Facts::Plain {
            key: &plain.key.text,
            arrived: now,
            lookup,
            standing,
            is_observing,
        };
        let Lookup::Missing(_) = lookup else { return decide(facts(None)).reason() };
        let learner = self.learner.read();
        let case = self.case(&learner, plain);
        let standing = match gate.refusals.is_refused(&plain.features, self.id, now) {
            true => Standing::RefusedClient,
            false => learner.standing(&case, wire.is_some() && !is_observing),
        };
        let decision = decide(facts(Some(standing)));
        if let (Decision::Absent(template, _), Some(wire)) = (decision, wire) {
            wire.note = Reason::Missing.label();
            with_http_date(now, |date| template.render(&case, date, &SystemTime::now, wire));
        }
        decision.reason()
    }
}
