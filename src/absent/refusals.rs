//! The clients that the service has refused or rate-limited, whatever they asked for.
//!
//! Such a client could tell stored keys from missing ones if only the latter were answered. So a
//! route forwards its misses until the service has answered one of them as usual.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::case::{combine, hash_of_credentials};
use super::thin_out;
use crate::clock::Moment;
use crate::filter::Seeds;
use crate::message::{Header, values};
use crate::route::Feature;

const MAX_REFUSALS: usize = 50_000;
/// A rate limit lasts at least this long, unless `Retry-After` says otherwise.
const DEFAULT_RATE_LIMIT: Duration = Duration::from_secs(10);
/// A client that has not been refused for this long is forgotten.
const LONGEST_REFUSAL: Duration = Duration::from_secs(3600);

/// The three things by which a service may know a client.
#[derive(Clone, Copy)]
struct Client {
    address: u64,
    credentials: Option<u64>,
    both: u64,
}

pub struct Refusals {
    seeds: Seeds,
    is_in_use: AtomicBool,
    by_client: RwLock<HashMap<u64, Refusal>>,
}

struct Refusal {
    since: Moment,
    lasts: Duration,
    /// The routes on which the service has since answered the client as usual.
    ended_on: Vec<u64>,
}

impl Default for Refusals {
    fn default() -> Self {
        Self { seeds: Seeds::random(), is_in_use: false.into(), by_client: RwLock::default() }
    }
}

impl Refusals {
    pub fn is_refusal(status: u16) -> bool {
        matches!(status, 401 | 403 | 429)
    }

    fn client(&self, features: &[Feature]) -> Client {
        let addresses = features.iter().filter(|feature| feature.is_address);
        let address = addresses
            .fold(0u64, |sum, feature| sum.wrapping_add(self.seeds.digest(&feature.value)));
        let credentials = hash_of_credentials(features);
        Client { address, credentials, both: combine(address, credentials.unwrap_or(0)) }
    }

    pub fn note(&self, features: &[Feature], status: u16, headers: &[Header], now: Moment) {
        let client = self.client(features);
        let (marked, lasts) = match status {
            429 => {
                let seconds = values(headers, "retry-after")
                    .find_map(|value| str::from_utf8(value).ok()?.parse().ok());
                (
                    [Some(client.address), client.credentials],
                    seconds.map_or(DEFAULT_RATE_LIMIT, Duration::from_secs),
                )
            }
            // Others at the same address have other credentials.
            _ => ([Some(client.both), None], Duration::ZERO),
        };
        let mut by_client = self.by_client.write();
        if by_client.len() >= MAX_REFUSALS {
            by_client.retain(|_, refusal| now.since(refusal.since) < LONGEST_REFUSAL);
            thin_out(&mut by_client, MAX_REFUSALS * 3 / 4);
        }
        for id in marked.into_iter().flatten() {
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
    fn ids(self) -> impl Iterator<Item = u64> {
        [self.address, self.both].into_iter().chain(self.credentials)
    }
}
