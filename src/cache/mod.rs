//! A shared cache of responses, bounded in bytes, and the requests that are on their way to fill it.

mod policy;
mod route;
mod stored;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;

use policy::Freshness;
pub use policy::Wishes;
pub use route::{Fill, Found, RouteCache};
pub use stored::{Stored, Usability, has_tag};

/// A request waits this long for an identical one, and then goes itself.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub enum CacheEntry {
    Response(Arc<Stored>),
    /// The last response could not be shared, so requests do not wait for one another.
    Unshareable,
}

type Entries = moka::sync::Cache<Box<[u8]>, CacheEntry, foldhash::quality::RandomState>;

pub struct Cache {
    entries: ArcSwap<Entries>,
    flights: Mutex<HashMap<Box<[u8]>, watch::Receiver<()>>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct CacheStatus {
    pub entries: u64,
    pub size_bytes: u64,
    pub capacity_bytes: u64,
}

/// Held by the one request that fetches a response for all. The others go on when it is dropped.
pub struct Flight<'a> {
    cache: &'a Cache,
    key: Box<[u8]>,
    _landing: watch::Sender<()>,
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.cache.flights.lock().remove(&self.key);
    }
}

fn entries(capacity_bytes: u64) -> Arc<Entries> {
    const PER_ENTRY: usize = 256;
    let builder =
        moka::sync::Cache::<Box<[u8]>, CacheEntry>::builder().max_capacity(capacity_bytes);
    let builder = builder.weigher(|key, entry| {
        let response =
            if let CacheEntry::Response(stored) = entry { stored.size_bytes() } else { 0 };
        (PER_ENTRY + key.len() + response) as u32
    });
    Arc::new(builder.build_with_hasher(Default::default()))
}

impl Cache {
    pub fn new(capacity_bytes: u64) -> Self {
        Self { entries: entries(capacity_bytes).into(), flights: Mutex::default() }
    }

    /// Another size empties the cache.
    pub fn resize(&self, capacity_bytes: u64) {
        if self.entries.load().policy().max_capacity() != Some(capacity_bytes) {
            self.entries.store(entries(capacity_bytes));
        }
    }

    fn get(&self, key: &[u8]) -> Option<CacheEntry> {
        self.entries.load().get(key)
    }

    fn put(&self, key: &[u8], entry: CacheEntry) {
        self.entries.load().insert(key.into(), entry);
    }

    /// The error is a wait for the request that is already fetching this key.
    pub fn lead(&self, key: &[u8]) -> Result<Flight<'_>, impl Future<Output = ()> + use<>> {
        let mut flights = self.flights.lock();
        if let Some(mut landing) = flights.get(key).cloned() {
            return Err(Box::pin(async move {
                drop(tokio::time::timeout(LONGEST_WAIT, landing.changed()).await)
            }));
        }
        let (_landing, receiver) = watch::channel(());
        flights.insert(key.into(), receiver);
        Ok(Flight { cache: self, key: key.into(), _landing })
    }

    pub fn status(&self) -> CacheStatus {
        let entries = self.entries.load();
        entries.run_pending_tasks();
        CacheStatus {
            entries: entries.entry_count(),
            size_bytes: entries.weighted_size(),
            capacity_bytes: entries.policy().max_capacity().unwrap_or_default(),
        }
    }
}
