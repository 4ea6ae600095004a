//! Follows a forwarded request, and hands its response to whatever learns from it.

use super::writes::OpenWrite;
use super::{Gate, GuardedRoute};
use crate::absent::Refusals;
use crate::cache::Fill;
use crate::clock::Moment;
use crate::decide::Reason;
use crate::keyset::Lookup;
use crate::message::{Header, Request, Response, Wire, values};
use crate::route::{Features, NameRules};

pub struct Ticket<'a> {
    gate: &'a Gate,
    pub reason: Reason,
    issued: Moment,
    pub(super) routed: Option<Routed<'a>>,
    pub(super) writes: Vec<OpenWrite<'a>>,
    pub(super) mutation: Option<Mutation<'a>>,
}

/// A request on a route. It has a lookup or a fill only if it is plain.
pub(super) struct Routed<'a> {
    pub guarded: &'a GuardedRoute,
    pub lookup: Option<Lookup>,
    pub fill: Option<Fill<'a>>,
}

/// A request with an unsafe method. However it ends, what the cache knows of its targets is void.
pub(super) struct Mutation<'a> {
    pub gate: &'a Gate,
    pub request: &'a Request<'a>,
    pub was_refused: bool,
}

impl Drop for Mutation<'_> {
    fn drop(&mut self) {
        if !self.was_refused {
            self.gate.invalidate(self.request);
        }
    }
}

/// What the proxy is to do with a response.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    Relay,
    RelayAndCollect,
    /// Do not relay it: [`Ticket::replace`] writes a stored response instead.
    Replace,
}

impl<'a> Ticket<'a> {
    pub(super) fn new(gate: &'a Gate, reason: Reason, routed: Option<Routed<'a>>) -> Self {
        Self { gate, reason, issued: Moment::now(), routed, writes: Vec::new(), mutation: None }
    }

    fn fill(&self) -> Option<&Fill<'a>> {
        self.routed.as_ref()?.fill.as_ref()
    }

    /// If there are any, they take the place of the client's own conditions.
    pub fn conditions(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        self.fill()
            .and_then(|fill| fill.stale.as_ref())
            .into_iter()
            .flat_map(|stale| stale.conditions())
    }

    pub fn see_head(&mut self, request: &Request, status: u16, headers: &[Header]) -> Handling {
        if let Some(mut mutation) = self.mutation.take() {
            mutation.was_refused = (400..500).contains(&status);
            let locations = values(headers, "location").chain(values(headers, "content-location"));
            for target in
                locations.flat_map(str::from_utf8).filter_map(|location| request.resolve(location))
            {
                mutation.gate.invalidate(&Request { target: &target, ..*request });
            }
        }
        if Refusals::is_refusal(status) {
            self.note_refusal(request, status, headers);
        }
        let mut collects = self.writes.iter().any(OpenWrite::needs_content);
        if let Some(Routed { guarded, lookup, fill, .. }) = &mut self.routed {
            // An absent answer is never stored as such: it would outlive the creation of its key.
            let is_absent_status = lookup.is_some() && guarded.absent.is_absent_status(status);
            match fill {
                Some(fill)
                    if status == 304 && fill.is_revalidating()
                        || status >= 500 && fill.may_cover_error() =>
                {
                    return Handling::Replace;
                }
                Some(fill) if !is_absent_status => {
                    collects |= fill.see_head(request, status, headers)
                }
                _ => {
                    collects |= is_absent_status
                        && matches!(lookup, Some(Lookup::Missing(_) | Lookup::Maybe))
                }
            }
        }
        if collects { Handling::RelayAndCollect } else { Handling::Relay }
    }

    fn note_refusal(&self, request: &Request, status: u16, headers: &[Header]) {
        let features = match &self.routed {
            Some(Routed { guarded, .. }) if !guarded.absent.is_refusal(status) => return,
            Some(Routed { guarded, .. }) => {
                guarded.withdraw_access(request);
                guarded.route.features(request)
            }
            None => Features::of(request, &NameRules::default(), |_| false),
        };
        self.gate.refusals.note(&features, status, headers, Moment::now());
    }

    /// No response came. Says whether a stored one was written in its place.
    pub fn fail(mut self, request: &Request, was_sent: bool, wire: &mut Wire) -> bool {
        if !was_sent {
            self.writes.drain(..).for_each(OpenWrite::cancel);
        }
        let stale =
            self.fill().filter(|fill| fill.may_cover_error()).and_then(|fill| fill.stale.as_ref());
        stale.inspect(|stale| stale.write(request, true, wire)).is_some()
    }

    /// After [`Handling::Replace`].
    pub fn replace(mut self, request: &Request, response: Response, wire: &mut Wire) {
        let Some(Routed { guarded, fill: Some(mut fill), .. }) = self.routed.take() else {
            return;
        };
        match response
            .content
            .filter(|_| response.status == 304)
            .and_then(|content| fill.confirm(request, &content, wire))
        {
            Some((status, content)) => {
                guarded.keep(fill, request, Response { status, content: Some(content) })
            }
            None => fill.stale.iter().for_each(|stale| stale.write(request, true, wire)),
        }
    }

    /// Must return before the client has the whole response, so that its next request benefits.
    pub async fn finish(self, request: &Request<'_>, response: Response) {
        for write in self.writes {
            Box::pin(write.finish(&response)).await;
        }
        let Some(Routed { guarded, lookup, fill }) = self.routed else { return };
        if lookup.is_some_and(Lookup::lacks_key) {
            guarded.service_time.blend(Moment::now().since(self.issued));
        }
        let mut causes = Vec::new();
        match lookup {
            Some(Lookup::Missing(proof)) => {
                causes =
                    Box::pin(guarded.learn_from_miss(self.gate, request, &response, proof)).await;
            }
            Some(Lookup::Maybe) => guarded.score_filter(request, &response),
            _ => {}
        }
        let is_miss = lookup.is_some_and(Lookup::lacks_key)
            || guarded.absent.denies(response.status)
                && guarded.set.is_some()
                && self.reason != Reason::Method;
        if is_miss {
            let blames = guarded.blames(request, self.reason, causes);
            guarded.counts.recent_misses().count_forward(blames.into_iter());
        }
        match fill {
            Some(fill) if lookup.is_some() && guarded.absent.is_absent_status(response.status) => {
                guarded.keep(fill, request, Response::status_only(response.status))
            }
            Some(fill) if fill.wants(response.status) => guarded.keep(fill, request, response),
            _ => {}
        }
    }
}
