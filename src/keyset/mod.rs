//! A set of keys that is kept current, and the barrier that makes its "no" safe.
//!
//! Requests read the current [`Generation`]. One follower thread per set writes it.

mod build;
mod follower;
mod generation;
mod saved;
mod schedule;
mod status;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::clock::{AtomicMoment, Moment};
use crate::filter::Kind;
use crate::key::Match;
use crate::source::Source;
use follower::{Follower, Message, Waiter};
use generation::{Generation, Test};
use status::Health;
pub use status::{FilterStatus, SetStatus, State, Tally};

/// A miss waits this long for the source, and is then forwarded.
const BARRIER_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    pub matching: Match,
    pub kind: Kind,
    pub false_positive_rate: f64,
    /// Without it, the filter follows the number of keys.
    pub capacity: Option<u64>,
    pub max_memory: u64,
    pub rebuild_every: Duration,
    pub max_staleness: Duration,
    pub state_dir: std::path::PathBuf,
}

#[derive(Clone, Copy, Debug)]
pub enum Lookup {
    NoFilter,
    /// The service may read the key as another, such as `007` as 7.
    Ambiguous,
    Maybe,
    /// The filter lacks the key, but may be behind the source.
    Stale,
    Missing(Proof),
}

/// Shows that the source lacked the key after the request arrived. Only a barrier makes one.
#[derive(Clone, Copy, Debug)]
pub struct Proof {
    scanned_at: Moment,
}

impl Proof {
    /// When the scan behind the filter began.
    pub fn scanned_at(self) -> Moment {
        self.scanned_at
    }

    #[cfg(test)]
    pub(crate) fn assumed() -> Self {
        Self { scanned_at: Moment::NEVER }
    }
}

pub struct KeySet {
    shared: Arc<Shared>,
    follower: mpsc::Sender<Message>,
}

/// What requests and the follower both see.
struct Shared {
    settings: Settings,
    source: Box<dyn Source>,
    current: ArcSwapOption<Generation>,
    /// When the follower's running call to the source began, or `NEVER`.
    busy_since: AtomicMoment,
    health: Mutex<Health>,
    tally: Tally,
}

impl KeySet {
    /// Returns at once; until the first scan ends, lookups say [`Lookup::NoFilter`].
    pub fn start(settings: Settings, source: Box<dyn Source>) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            settings,
            source,
            current: ArcSwapOption::empty(),
            busy_since: AtomicMoment::default(),
            health: Mutex::default(),
            tally: Tally::default(),
        });
        Ok(Self { follower: Follower::spawn(shared.clone())?, shared })
    }

    pub fn name(&self) -> &str {
        &self.shared.settings.name
    }

    /// Looks a key up for a request that arrived at the given moment. Only a miss ever waits.
    pub async fn lookup(&self, key: &str, arrived: Moment) -> Lookup {
        self.lookup_as_of(key, arrived - self.shared.settings.max_staleness).await
    }

    /// Says `Missing` only if the source lacked the key at some time after `moment`.
    pub async fn lookup_as_of(&self, key: &str, moment: Moment) -> Lookup {
        if let Some(lookup) = self.settle(key, |generation| generation.is_current_after(moment)) {
            return lookup;
        }
        let is_current = |generation: &Generation| {
            generation.is_current_after(moment) || generation.ask_witness()
        };
        match self.settle(key, is_current) {
            Some(lookup) => lookup,
            None => Box::pin(self.ask_follower(key)).await,
        }
    }

    pub fn tally(&self) -> &Tally {
        &self.shared.tally
    }

    pub fn request_rebuild(&self) {
        self.follower.send(Message::Rebuild).ok();
    }

    /// Writes the filter to `state_dir`, if a later process could use it.
    pub async fn save(&self) {
        let (done, saved) = oneshot::channel();
        self.follower.send(Message::Save(done)).ok();
        saved.await.ok();
    }

    pub fn status(&self) -> SetStatus {
        SetStatus::of(&self.shared)
    }

    /// The result, unless it is a miss that a barrier could still confirm.
    fn settle(&self, key: &str, is_current: impl FnOnce(&Generation) -> bool) -> Option<Lookup> {
        let current = self.shared.current.load();
        let Some(generation) = current.as_deref() else { return Some(Lookup::NoFilter) };
        // In this order: the test must see every key that was added before the generation was
        // declared current.
        let is_current = is_current(generation);
        match generation.test(key) {
            Test::No if !is_current && !generation.is_lost() => None,
            Test::No if !is_current && !generation.missed.swap(true, Relaxed) => {
                self.follower.send(Message::Missed).ok();
                Some(Lookup::Stale)
            }
            test => Some(generation.conclude(test, is_current)),
        }
    }

    async fn ask_follower(&self, key: &str) -> Lookup {
        let busy_since = self.shared.busy_since.get();
        if busy_since != Moment::NEVER && Moment::now().since(busy_since) > BARRIER_TIMEOUT {
            return Lookup::Stale;
        }
        let (reply, answer) = oneshot::channel();
        self.follower.send(Message::Wait(Waiter { key: key.into(), reply })).ok();
        match tokio::time::timeout(BARRIER_TIMEOUT, answer).await {
            Ok(Ok(lookup)) => lookup,
            _ => Lookup::Stale,
        }
    }
}

impl Drop for KeySet {
    fn drop(&mut self) {
        self.follower.send(Message::Stop).ok();
    }
}
