//! A set of keys that is kept current, and the barrier that makes its "no" safe.
//!
//! Requests read the current [`Generation`]. One follower thread per set writes it.

mod follower;
mod generation;
mod group;
#[cfg(test)]
pub(crate) mod manual_driver;
mod publish;
mod saved;
mod schedule;
mod status;
mod threads;

use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::clock::{AtomicDuration, AtomicMoment, Moment};
use crate::key::{Changes, Marks, other_readings, parent_of};
use crate::source::{Presence, Sizing, Source};
use crate::sync::ArcSwapOption;
use follower::{Follower, GRACE, Message, Waiters};
use generation::Generation;
use group::{Groups, Lead};
pub use publish::Publication;
use status::Health;
pub use status::{FilterStatus, SetState, SetStatus, Tally};

/// A miss waits this long for the source, and is then forwarded.
const BARRIER_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    pub sizing: Sizing,
    pub rebuild_every: Duration,
    pub max_staleness: Duration,
    pub state_dir: PathBuf,
    pub publish: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: String::new(),
            sizing: Sizing::default(),
            rebuild_every: Duration::from_secs(3600),
            max_staleness: Duration::ZERO,
            state_dir: "state".into(),
            publish: false,
        }
    }
}

impl Settings {
    fn filter_file(&self) -> PathBuf {
        self.state_dir.join(format!("{}.filter", self.name))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Lookup {
    NoFilter,
    /// The service may read the key as another, such as `007` as 7.
    Ambiguous,
    Maybe,
    /// The filter lacks the key, but may have another reading of it.
    MaybeOtherKey,
    /// The filter lacks the key, but may be behind the source.
    Stale,
    /// The filter lacks the key, and the service would answer sooner than the source.
    SlowSource,
    /// The filter lacks the key, but a write through the proxy may create it.
    OpenWrite,
    Missing(Proof),
}

impl Lookup {
    fn about(self, key: &str, arrived: Moment) -> Self {
        match self {
            Self::Missing(proof) => {
                Self::Missing(Proof { subject: Proof::subject(key, arrived), ..proof })
            }
            doubt => doubt,
        }
    }

    fn with_readings(self, mut readings: impl Iterator<Item = Self>) -> Self {
        match (self, readings.find(|own| !matches!(own, Self::Missing(_)))) {
            // This is no false positive if the service then reads the key as it was sent.
            (Self::Missing(_), Some(Self::Maybe)) => Self::MaybeOtherKey,
            (Self::Missing(_), Some(doubt)) => doubt,
            _ => self,
        }
    }

    /// Whether the filter lacks the key, be it current or not.
    pub fn lacks_key(self) -> bool {
        matches!(self, Self::Missing(_) | Self::Stale | Self::SlowSource | Self::OpenWrite)
    }
}

/// Shows that the source lacked one key after one request arrived. Only a barrier makes one.
#[derive(Clone, Copy, Debug)]
pub struct Proof {
    /// A hash of the key, and the request's arrival.
    subject: (u64, Moment),
    scanned_at: Moment,
}

impl Proof {
    /// When the scan behind the filter began.
    pub fn scanned_at(self) -> Moment {
        self.scanned_at
    }

    pub fn is_about(self, key: &str, arrived: Moment) -> bool {
        self.subject == Self::subject(key, arrived)
    }

    fn subject(key: &str, arrived: Moment) -> (u64, Moment) {
        (foldhash::fast::FixedState::default().hash_one(key), arrived)
    }

    #[cfg(test)]
    pub(crate) fn assumed(key: &str, arrived: Moment) -> Self {
        Self { subject: Self::subject(key, arrived), scanned_at: Moment::NEVER }
    }
}

/// What a request asks for.
#[derive(Clone, Copy)]
pub struct Sought<'a> {
    pub key: &'a str,
    /// A miss means nothing unless stored keys have these marks too.
    pub marks: Marks,
    /// Other keys under which the route's service may find it.
    pub aliases: &'a [String],
    /// How long the service would take to answer.
    pub service_time: Duration,
}

impl<'a> From<&'a str> for Sought<'a> {
    fn from(key: &'a str) -> Self {
        Self { key, marks: Marks::default(), aliases: &[], service_time: BARRIER_TIMEOUT }
    }
}

pub struct KeySet {
    shared: Arc<Shared>,
    follower: mpsc::Sender<Message>,
    groups: Groups,
}

/// What requests and the follower both see.
struct Shared {
    settings: Settings,
    source: Box<dyn Source>,
    current: ArcSwapOption<Generation>,
    /// When the follower's running call to the source began, or `NEVER`.
    busy_since: AtomicMoment,
    usual_barrier: AtomicDuration,
    health: Mutex<Health>,
    tally: Tally,
    changes: Arc<Changes>,
    publication: ArcSwapOption<Publication>,
}

impl KeySet {
    /// Returns at once; until the first scan ends, lookups say [`Lookup::NoFilter`].
    pub fn start(settings: Settings, source: Box<dyn Source>) -> anyhow::Result<Self> {
        let (set, follower, inbox) = Self::at_rest(settings, source);
        threads::spawn(follower, set.follower.clone(), inbox)?;
        if set.is_published() {
            let shared = Arc::downgrade(&set.shared);
            std::thread::Builder::new()
                .name("publish".into())
                .spawn(move || publish::keep_published(&shared))?;
        }
        Ok(set)
    }

    /// The set, with the follower that someone must run, and that follower's messages.
    fn at_rest(
        settings: Settings,
        source: Box<dyn Source>,
    ) -> (Self, Follower, mpsc::Receiver<Message>) {
        let shared = Arc::new(Shared {
            settings,
            source,
            current: ArcSwapOption::empty(),
            busy_since: AtomicMoment::default(),
            usual_barrier: AtomicDuration::default(),
            health: Mutex::default(),
            tally: Tally::default(),
            changes: Arc::default(),
            publication: ArcSwapOption::empty(),
        });
        let (follower, (mailbox, inbox)) = (Follower::new(shared.clone()), mpsc::channel());
        (Self { shared, follower: mailbox, groups: Groups::default() }, follower, inbox)
    }

    pub fn name(&self) -> &str {
        &self.shared.settings.name
    }

    /// Looks a key up for a request that arrived at the given moment. Only a miss ever waits.
    pub async fn lookup(&self, sought: Sought<'_>, arrived: Moment) -> Lookup {
        let lookup = self.lookup_as_of(sought, arrived - self.shared.settings.max_staleness).await;
        lookup.about(sought.key, arrived)
    }

    /// Takes the filter for current. This is for forecasts, never for answers.
    pub(crate) fn lookup_in_filter(&self, sought: Sought, arrived: Moment) -> Lookup {
        let test = |key: &str| self.settle(key, |_| true).unwrap_or(Lookup::Stale);
        match (test(sought.key), self.other_keys(sought)) {
            (lookup, _) if !lookup.lacks_key() => lookup,
            (lookup, Some((readings, _))) => lookup
                .with_readings(readings.iter().map(|key| test(key)))
                .about(sought.key, arrived),
            (_, None) => Lookup::Ambiguous,
        }
    }

    /// Says `Missing` only if the source lacked every likely reading of the key after `moment`.
    /// Its proof is about no request, so nothing can be denied with it.
    pub async fn lookup_as_of(&self, sought: Sought<'_>, moment: Moment) -> Lookup {
        let Some((readings, parent)) = self.other_keys(sought) else {
            return self
                .settle(sought.key, |_| true)
                .filter(|own| !own.lacks_key())
                .unwrap_or(Lookup::Ambiguous);
        };
        if readings.is_empty() && parent.is_none() {
            return self.barrier(sought.key, moment, sought.service_time).await;
        }
        if let Some(known) = self.settle(sought.key, |_| true).filter(|own| !own.lacks_key()) {
            return known;
        }
        // Asked together, they share one barrier. The parent is asked only so that a probe finds it.
        let keys =
            [sought.key].into_iter().chain(readings.iter().chain(&parent).map(String::as_str));
        let lookups =
            join_all(keys.map(|key| self.barrier(key, moment, sought.service_time))).await;
        lookups[0].with_readings(lookups[1..=readings.len()].iter().copied())
    }

    /// Returns the key's other readings, and its parent if only a probe would know of that.
    /// Returns `None` if the key cannot be judged.
    fn other_keys(&self, sought: Sought) -> Option<(Vec<String>, Option<String>)> {
        let current = self.shared.current.load();
        let generation = current.as_deref().filter(|own| own.has_marks(sought.marks))?;
        let matching = generation.keys.matching;
        let readings_of = |key| other_readings(key, matching, generation.matching);
        let mut readings = readings_of(sought.key)?;
        for alias in sought.aliases {
            readings.push(alias.clone());
            readings.extend(readings_of(alias)?);
        }
        let parent = parent_of(sought.key)
            .filter(|parent| generation.may_be_probed && !generation.may_have_parent(parent));
        Some((readings, parent.map(|parent| format!("{parent}/"))))
    }

    /// False means that the set has no key with this first segment.
    pub fn may_have_parent(&self, parent: &str) -> bool {
        self.shared.current.load().as_ref().is_none_or(|current| current.may_have_parent(parent))
    }

    async fn barrier(&self, key: &str, moment: Moment, service_time: Duration) -> Lookup {
        let settled = self.settle(key, |generation| generation.is_current_after(moment));
        match settled.or_else(|| self.settle(key, Generation::is_source_unchanged)) {
            Some(lookup) => lookup,
            None if self.shared.usual_barrier.get() > service_time + GRACE => Lookup::SlowSource,
            None => self.ask_follower(key).await,
        }
    }

    /// When the source last reported each key as added or removed.
    pub fn changes(&self) -> Arc<Changes> {
        self.shared.changes.clone()
    }

    pub fn is_published(&self) -> bool {
        self.shared.settings.publish
    }

    pub fn publication(&self) -> Option<Arc<Publication>> {
        self.shared.publication.load_full()
    }

    pub fn tally(&self) -> &Tally {
        &self.shared.tally
    }

    pub fn request_rebuild(&self) {
        self.follower.send(Message::Rebuild).ok();
    }

    pub fn rebuild_now(&self) {
        self.follower.send(Message::RebuildNow).ok();
    }

    pub fn source(&self) -> &dyn Source {
        &*self.shared.source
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
            // An open write may have ended since the last barrier.
            Presence::No | Presence::OpenWrite if !is_current && !generation.is_lost() => None,
            Presence::No if !is_current && !generation.missed.swap(true, Relaxed) => {
                self.follower.send(Message::Missed).ok();
                Some(Lookup::Stale)
            }
            test => Some(generation.conclude(test, is_current)),
        }
    }

    async fn ask_follower(&self, key: &str) -> Lookup {
        let (reply, answer) = oneshot::channel();
        if let Some(lead) = self.groups.join(key.into(), reply) {
            Box::pin(self.ask_for_group(lead)).await;
        }
        answer.await.unwrap_or(Lookup::Stale)
    }

    async fn ask_for_group(&self, lead: Lead) {
        let (keys, members) = lead.close().await;
        let (busy_since, started) = (self.shared.busy_since.get(), Moment::now());
        if busy_since != Moment::NEVER && started.since(busy_since) > BARRIER_TIMEOUT {
            return;
        }
        let (reply, answers) = oneshot::channel();
        self.follower.send(Message::Wait(Waiters { keys, reply })).ok();
        let answers = tokio::time::timeout(BARRIER_TIMEOUT, answers).await;
        let waited = Moment::now().since(started);
        members.iter().for_each(|_| self.shared.tally.barrier_waits.observe(waited));
        for (member, answer) in members.into_iter().zip(answers.into_iter().flatten().flatten()) {
            member.send(answer).ok();
        }
    }
}

impl Drop for KeySet {
    fn drop(&mut self) {
        self.follower.send(Message::Stop).ok();
    }
}
