//! A shared cache of responses, bounded in bytes, and the requests that are on their way to fill it.

mod policy;
mod stored;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;

use crate::clock::Moment;
pub use policy::{Freshness, Wishes};
pub use stored::{Stored, Usability, has_tag};

/// A request waits this long for an identical one, and then goes itself.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub enum Entry {
    Response(Arc<Stored>),
    /// The filter let the key through, and the service denied it when asked at this moment.
    Denied(Moment),
    /// The last response could not be shared, so requests do not wait for one another.
    Unshareable,
}

pub struct Cache {
    entries: moka::sync::Cache<Box<[u8]>, Entry, foldhash::quality::RandomState>,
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

impl Cache {
    pub fn new(capacity_bytes: u64) -> Self {
        const PER_ENTRY: usize = 256;
        let builder = moka::sync::Cache::<Box<[u8]>, Entry>::builder()
            .max_capacity(capacity_bytes)
            .weigher(|key, entry| {
                (PER_ENTRY
                    + key.len()
                    + if let Entry::Response(stored) = entry { stored.size_bytes() } else { 0 })
                    as u32
            });
        Self { entries: builder.build_with_hasher(Default::default()), flights: Mutex::default() }
    }

    pub fn get(&self, key: &[u8]) -> Option<Entry> {
        self.entries.get(key)
    }

    pub fn put(&self, key: &[u8], entry: Entry) {
        self.entries.insert(key.into(), entry);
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
        self.entries.run_pending_tasks();
        let capacity_bytes = self.entries.policy().max_capacity().unwrap_or_default();
        CacheStatus {
            entries: self.entries.entry_count(),
            size_bytes: self.entries.weighted_size(),
            capacity_bytes,
        }
    }
}
