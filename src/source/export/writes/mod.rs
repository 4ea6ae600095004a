//! The writes that passed through the proxy, until an export settles them.
//!
//! Each is a [`WriteEntry`]. Entries go to the journal, and to other replicas through Redis. What
//! is read back from the journal makes up the [`Ledger`] that requests consult.

mod journal;
mod ledger;
mod stream;
mod sync;
mod timeline;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot;

use super::{ExportSettings, Snapshot};
use crate::clock::{Moment, Time};
use crate::source::{ChangeCheck, without_panic};
pub use ledger::{Doubt, Ledger, WriteEntry, WriteState};
pub use stream::Redis;
use sync::{JournalSync, Settlement};
pub(super) use timeline::Sighting;

/// Other replicas take this one for gone if they do not hear from it.
const HEARTBEAT: Duration = Duration::from_secs(1);

type Record = (Vec<WriteEntry>, oneshot::Sender<bool>);

pub struct WriteLog {
    sync: Mutex<JournalSync>,
    /// That of the latest export. An earlier filter that is still in use keeps its own.
    ledger: Mutex<Arc<RwLock<Ledger>>>,
    waiting: Mutex<Vec<Record>>,
    /// Wakes the thread that flushes.
    wake: Mutex<Option<mpsc::SyncSender<()>>>,
    is_journal_failing: AtomicBool,
    slack: Duration,
}

impl WriteLog {
    pub fn open(settings: &ExportSettings, snapshot: &Snapshot) -> Result<Self> {
        let mut sync = JournalSync::open(settings, snapshot)?;
        Ok(Self {
            ledger: sync.new_ledger()?.into(),
            sync: sync.into(),
            waiting: Mutex::default(),
            wake: Mutex::default(),
            is_journal_failing: false.into(),
            slack: timeline::slack(snapshot.export_lag),
        })
    }

    /// Starts the thread that flushes, which ends when the log is dropped.
    pub(super) fn keep_flushed(self: &Arc<Self>) -> std::io::Result<()> {
        let (log, (wake, woken)) = (Arc::downgrade(self), mpsc::sync_channel(1));
        *self.wake.lock() = Some(wake);
        let run = move || {
            while log.upgrade().inspect(|log| log.flush()).is_some() {
                woken.recv_timeout(HEARTBEAT).ok();
            }
        };
        std::thread::Builder::new().name("journal".into()).spawn(run).map(drop)
    }

    /// Says whether every replica will see the entries, also after a crash. They are sent off
    /// whether or not the future is awaited.
    pub fn record(&self, entries: Vec<WriteEntry>) -> impl Future<Output = bool> + use<> {
        let (reply, recorded) = oneshot::channel();
        self.waiting.lock().push((entries, reply));
        self.wake.lock().iter().for_each(|wake| _ = wake.try_send(()));
        async { recorded.await.unwrap_or(false) }
    }

    /// Writes all entries that wait, in one transaction. Blocks.
    pub fn flush(&self) {
        let (entries, replies): (Vec<_>, Vec<_>) = self.waiting.lock().drain(..).unzip();
        let is_recorded = without_panic(|| self.exchange(&entries.concat())).is_ok();
        replies.into_iter().for_each(|reply| _ = reply.send(is_recorded));
    }

    /// The error says why the ledger may lack a write. Blocks.
    pub(super) fn catch_up(&self) -> Result<(), String> {
        self.exchange(&[]).unwrap_or_else(|error| Some(format!("{error:#}"))).map_or(Ok(()), Err)
    }

    fn exchange(&self, entries: &[WriteEntry]) -> Result<Option<String>> {
        let mut sync = self.sync.lock();
        let result = sync.exchange(entries);
        self.is_journal_failing.store(sync.journal_fault().is_some(), Relaxed);
        result
    }

    pub fn ledger(&self) -> Arc<RwLock<Ledger>> {
        self.ledger.lock().clone()
    }

    /// A write that goes on for longer than this after its entry needs another one.
    pub fn slack(&self) -> Duration {
        self.slack
    }

    pub fn dismiss_doubts(&self, is_harmless: impl Fn(&str) -> bool) {
        let dismissals = self.ledger().read().dismissals(is_harmless);
        drop(self.record(dismissals));
    }

    /// The operator says that no write so far has created a key that the set lacks. Blocks.
    pub fn dismiss_all_doubts(&self) {
        self.sync.lock().stop_waiting_for_replicas();
        self.dismiss_doubts(|_| true);
    }

    pub(super) fn is_journal_failing(&self) -> bool {
        self.is_journal_failing.load(Relaxed)
    }

    pub(super) fn change_check(&self) -> Option<Arc<dyn ChangeCheck>> {
        self.sync.lock().change_check()
    }

    /// No newer export had appeared at this moment. `modified` tells which one is meant, if
    /// it may not be the latest that was read.
    pub(super) fn note_unchanged(&self, modified: Option<Time>, moment: Moment) {
        self.sync.lock().timeline.note_unchanged(modified, moment);
    }

    /// The journal keeps the size of the largest export too, in case the saved filter is lost.
    pub(super) fn most_keys(&self) -> u64 {
        self.sync.lock().most_keys()
    }

    /// `has_lost_keys` says that the filter was lost, and that the export is too small to replace it.
    pub(super) fn note_size(&self, most_keys: u64, has_lost_keys: bool) -> Result<()> {
        self.sync.lock().note_size(most_keys, has_lost_keys)
    }

    /// Returns the writes that the export settles, which is none unless it `is_sound`. Moves the
    /// filter's mark, `covers`, past them.
    pub(super) fn due(
        &self,
        export: Sighting,
        is_sound: bool,
        earlier_export: Time,
        covers: &mut Time,
    ) -> Result<Settlement> {
        self.sync.lock().due(export, is_sound, earlier_export, covers)
    }

    /// Starts the next filter's ledger. The writes leave the journal if that filter `is_saved`.
    pub(super) fn settle(&self, settlement: Settlement, is_saved: bool) -> Result<()> {
        let ledger = self.sync.lock().settle(settlement, is_saved)?;
        *self.ledger.lock() = ledger;
        Ok(())
    }
}
