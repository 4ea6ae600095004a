//! The clients that the service has refused or rate-limited, whatever they asked for.
//!
//! Such a client could tell stored keys from missing ones if only the latter were answered. So a
//! route forwards its misses until the service has answered one of them as usual.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use parking_lot::RwLock;
use smallvec::SmallVec;

use super::case::{combine, hash_of_credentials};
use super::thin_out;
use crate::clock::Moment;
use crate::message::{Header, values};
use crate::route::{Feature, Topic};

const MAX_REFUSALS: usize = 50_000;
/// A rate limit lasts at least this long, unless `Retry-After` says otherwise.
const DEFAULT_RATE_LIMIT: Duration = Duration::from_secs(10);
/// A client that has not been refused for this long is forgotten.
const LONGEST_REFUSAL: Duration = Duration::from_secs(3600);

/// The things by which a service may know a client.
struct Client {
    /// Each counts alone, or a client could escape by adding a header.
    addresses: SmallVec<[u64; 4]>,
    credentials: Option<u64>,
}

#[derive(Default)]
pub struct Refusals {
    hasher: RandomState,
    is_in_use: AtomicBool,
    by_client: RwLock<HashMap<u64, Refusal>>,
}

struct Refusal {
    since: Moment,
    lasts: Duration,
    /// The routes on which the service has since answered the client as usual.
    ended_on: Vec<u64>,
}

impl Refusals {
    pub fn is_refusal(status: u16) -> bool {
        matches!(status, 401 | 403 | 429)
    }

    fn client(&self, features: &[Feature]) -> Client {
        let public = features.iter().filter_map(Feature::public_address);
        let mut addresses: SmallVec<_> =
            public.map(|address| self.hasher.hash_one(address)).collect();
        if addresses.is_empty() {
            // Within a private network, a proxy's address looks like a client's.
            let local = features.iter().filter(|feature| feature.topic == Topic::Address);
            let hashes = local.map(|feature| self.hasher.hash_one(&*feature.value));
            addresses.push(hashes.fold(0, u64::wrapping_add));
        }
        Client { addresses, credentials: hash_of_credentials(features) }
    }

    pub fn note(&self, features: &[Feature], status: u16, headers: &[Header], now: Moment) {
        let client = self.client(features);
        let (marked, lasts): (Vec<u64>, _) = match status {
            429 => {
                let seconds = values(headers, "retry-after")
                    .find_map(|value| str::from_utf8(value).ok()?.parse().ok());
                (client.alone().collect(), seconds.map_or(DEFAULT_RATE_LIMIT, Duration::from_secs))
            }
            // Others at the same address have other credentials.
            _ => (client.together().collect(), Duration::ZERO),
        };
        let mut by_client = self.by_client.write();
        if by_client.len() >= MAX_REFUSALS {
            by_client.retain(|_, refusal| now.since(refusal.since) < LONGEST_REFUSAL);
            thin_out(&mut by_client, MAX_REFUSALS * 3 / 4);
        }
        for id in marked {
            by_client.insert(id, Refusal { since: now, lasts, ended_on: Vec::new() });
        }
        self.is_in_use.store(true, Relaxed);
    }

    pub fn is_refused(&self, features: &[Feature], route: u64, now: Moment) -> bool {
        self.is_in_use.load(Relaxed) && {
            let (client, by_client) = (self.client(features), self.by_client.read());
            client.ids().filter_map(|id| by_client.get(&id)).any(|refusal| {
                now.since(refusal.since) < LONGEST_REFUSAL && !refusal.ended_on.contains(&route)
            })
        }
    }

    /// The service gave its absent answer to a request that arrived at this moment.
    pub fn note_usual_answer(&self, features: &[Feature], route: u64, arrived: Moment) {
        if self.is_refused(features, route, arrived) {
            let mut by_client = self.by_client.write();
            for id in self.client(features).ids() {
                if let Some(refusal) = by_client.get_mut(&id)
                    && arrived > refusal.since + refusal.lasts
                    && !refusal.ended_on.contains(&route)
                {
                    refusal.ended_on.push(route);
                }
            }
        }
    }
}

impl Client {
    fn alone(&self) -> impl Iterator<Item = u64> {
        self.addresses.iter().copied().chain(self.credentials)
    }

    fn together(&self) -> impl Iterator<Item = u64> {
        self.addresses.iter().map(|address| combine(*address, self.credentials.unwrap_or(0)))
    }

    fn ids(&self) -> impl Iterator<Item = u64> {
        self.alone().chain(self.together())
    }
}
