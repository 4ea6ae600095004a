//! One route's use of the cache: before a request is forwarded, and when its response arrives.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use smallvec::SmallVec;

use super::{Cache, CacheEntry, Flight, Freshness, Stored, Usability, Wishes};
use crate::clock::{AtomicMoment, Moment};
use crate::key::Changes;
use crate::message::{Content, Header, Request, Wire, status_has_body, values};
use crate::route::PlainRequest;

pub struct RouteCache {
    cache: Arc<Cache>,
    ttl: Option<Duration>,
    pub changes: Arc<Changes>,
    /// Keeps this route's entries apart from those of a route that it replaces.
    id: u64,
    purged_at: AtomicMoment,
    /// These spare a service that marks nothing as fresh both the lookup and the wait.
    has_entries: AtomicBool,
    has_shared: AtomicBool,
    has_declined: AtomicBool,
}

pub enum Found<'a> {
    Usable(Arc<Stored>, Usability),
    Nothing(Fill<'a>),
}

/// A forwarded request whose response may be kept.
pub struct Fill<'a> {
    route: &'a RouteCache,
    pub stale: Option<Arc<Stored>>,
    flight: Option<Flight<'a>>,
    requested_at: Moment,
    freshness: Option<Freshness>,
}

impl RouteCache {
    pub fn new(cache: Arc<Cache>, ttl: Option<Duration>, changes: Arc<Changes>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (purged_at, has_entries, has_shared, has_declined) = Default::default();
        Self {
            cache,
            ttl,
            changes,
            id: NEXT_ID.fetch_add(1, Relaxed),
            purged_at,
            has_entries,
            has_shared,
            has_declined,
        }
    }

    pub fn purge(&self) {
        self.purged_at.advance(Moment::now());
    }

    /// The variant includes the method and `Host`.
    fn key(&self, plain: &PlainRequest) -> SmallVec<[u8; 512]> {
        let mut key = plain.variant();
        for part in [b"\n\n", plain.request.target.as_bytes(), &self.id.to_le_bytes()] {
            key.extend_from_slice(part);
        }
        key
    }

    /// An entry counts only if it was requested after the key last changed. Removing entries would
    /// not do, as that cannot stop a response that is still on its way.
    fn entry(&self, key: &[u8], plain: &PlainRequest) -> Option<CacheEntry> {
        let is_outdated = |requested_at| {
            requested_at <= self.purged_at.get().max(self.changes.latest(&plain.key.text))
        };
        self.has_entries.load(Relaxed).then(|| self.cache.get(key))?.filter(|entry| match entry {
            CacheEntry::Response(stored) => !is_outdated(stored.requested_at),
            CacheEntry::Unshareable => true,
        })
    }

    /// What the cache holds now, without waiting for anyone.
    pub fn peek(&self, plain: &PlainRequest, wishes: Wishes) -> Found<'_> {
        self.judge(self.entry(&self.key(plain), plain), plain, wishes)
    }

    fn judge(&self, entry: Option<CacheEntry>, plain: &PlainRequest, wishes: Wishes) -> Found<'_> {
        let fill = |stale| Fill {
            route: self,
            stale,
            flight: None,
            requested_at: Moment::now(),
            freshness: None,
        };
        match entry {
            Some(CacheEntry::Response(stored)) => {
                match stored.usability(wishes, plain.request.arrived) {
                    Usability::Stale => Found::Nothing(fill(Some(stored))),
                    usability => Found::Usable(stored, usability),
                }
            }
            Some(CacheEntry::Unshareable) | None => Found::Nothing(fill(None)),
        }
    }

    /// Waits for an identical request that is on its way, if its response is likely to be shared.
    pub async fn find(
        &self,
        plain: &PlainRequest<'_>,
        wishes: Wishes,
        is_same_variant: impl FnOnce() -> bool,
    ) -> Found<'_> {
        let is_promising = self.is_promising();
        if !is_promising && !self.has_entries.load(Relaxed) {
            return self.judge(None, plain, wishes);
        }
        let key = self.key(plain);
        let entry = self.entry(&key, plain);
        let may_wait = is_promising
            && wishes.max_age.is_none()
            && !matches!(entry, Some(CacheEntry::Unshareable));
        match self.judge(entry, plain, wishes) {
            Found::Nothing(_) if may_wait => {}
            found => return found,
        }
        let flight = match self.cache.lead(&key) {
            Ok(flight) => Some(flight),
            Err(landing) => {
                landing.await;
                // The response's `Vary` may have set this request apart from the one that it waited for.
                if !is_same_variant() {
                    return self.judge(None, plain, wishes);
                }
                None
            }
        };
        // Even a leader looks again: another flight may have landed since it first did.
        match self.peek(plain, wishes) {
            Found::Nothing(fill) => Found::Nothing(Fill { flight, ..fill }),
            found => found,
        }
    }

    /// Returns `None` if the response is fresh by now, or another request is refreshing it.
    pub fn refresh(&self, plain: &PlainRequest) -> Option<Fill<'_>> {
        let flight = self.cache.lead(&self.key(plain)).ok();
        match (self.peek(plain, Wishes::default()), flight) {
            (Found::Usable(stored, Usability::WhileRevalidating), flight @ Some(_)) => Some(Fill {
                route: self,
                stale: Some(stored),
                flight,
                requested_at: Moment::now(),
                freshness: None,
            }),
            _ => None,
        }
    }

    /// Whether the route's responses may yet turn out to be shareable.
    fn is_promising(&self) -> bool {
        self.has_shared.load(Relaxed) || !self.has_declined.load(Relaxed)
    }

    fn put(&self, plain: &PlainRequest, entry: CacheEntry) {
        self.has_entries.store(true, Relaxed);
        self.cache.put(&self.key(plain), entry);
    }
}

impl Fill<'_> {
    pub fn is_revalidating(&self) -> bool {
        self.stale.as_ref().is_some_and(|stale| stale.conditions().next().is_some())
    }

    pub fn may_cover_error(&self) -> bool {
        self.stale.as_ref().is_some_and(|stale| stale.may_cover_error(Moment::now()))
    }

    /// Says whether the response is to be kept. If not, the requests that wait for it go on at once.
    pub fn see_head(&mut self, request: &Request, status: u16, headers: &[Header]) -> bool {
        // A body that ends with its connection cannot be told from one that was cut short.
        let has = |name| values(headers, name).next().is_some();
        let has_known_end = || {
            request.is_head()
                || !status_has_body(status)
                || has("content-length")
                || has("transfer-encoding")
        };
        self.freshness = Freshness::of(status, headers, self.route.ttl, SystemTime::now())
            .filter(|_| has_known_end());
        self.flight.take_if(|_| self.freshness.is_none());
        self.freshness.is_some()
    }

    /// Whether [`Self::keep`] has anything to do.
    pub fn wants(&self, status: u16) -> bool {
        self.freshness.is_some() || self.route.is_promising() && status < 500 && status != 304
    }

    /// `content` is missing if the response was too large, or not to be kept.
    pub fn keep(self, plain: &PlainRequest, status: u16, content: Option<Content>) {
        let entry =
            content.zip(self.freshness).map_or(CacheEntry::Unshareable, |(content, freshness)| {
                self.route.has_shared.store(true, Relaxed);
                CacheEntry::Response(Arc::new(Stored::new(
                    status,
                    content,
                    plain.request.is_head(),
                    freshness,
                    self.requested_at,
                )))
            });
        if !matches!(entry, CacheEntry::Unshareable) || self.route.has_shared.load(Relaxed) {
            self.route.put(plain, entry);
        } else {
            self.route.has_declined.fetch_or(status < 300, Relaxed);
        }
    }

    /// The service has said 304: writes the stale response with its new headers, and returns it.
    pub fn confirm(
        &mut self,
        request: &Request,
        confirmation: &Content,
        wire: &mut Wire,
    ) -> Option<(u16, Content)> {
        let stale = self.stale.as_ref()?;
        let content = stale.updated_by(confirmation);
        let headers = content.header_views();
        self.freshness = Freshness::of(stale.status, &headers, self.route.ttl, SystemTime::now());
        Stored::new(
            stale.status,
            content.clone(),
            request.is_head(),
            self.freshness.unwrap_or_default(),
            self.requested_at,
        )
        .write(request, true, wire);
        Some((stale.status, content))
    }
}
