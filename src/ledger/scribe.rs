//! Writes entries down, and keeps the ledger in step with the journal and with other replicas.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::RwLock;

use super::stream::Stream;
use super::{Entry, Journal, Ledger, Redis};
use crate::clock::Time;
use crate::source::ChangeCheck;
use crate::source::sqlite::Watch;

pub struct Scribe {
    path: PathBuf,
    journal: Journal,
    /// Shows what other processes append.
    watch: Arc<Watch>,
    sequence: i64,
    stream: Option<Stream>,
    ledger: Arc<RwLock<Ledger>>,
    covered: Time,
}

impl Scribe {
    /// `has_run_before` tells a journal that was lost from one that never existed.
    pub fn open(
        path: PathBuf,
        has_run_before: bool,
        redis: Option<&Redis>,
        set: &str,
    ) -> Result<Self> {
        let is_lost = has_run_before && !path.exists();
        let journal = Journal::open_or_replace(&path)?;
        let journal = if is_lost { journal.with_loss()? } else { journal };
        let watch = Arc::new(Watch::of(&path)?);
        let stream = redis.map(|redis| Stream::new(redis, set, &journal)).transpose()?;
        let mut scribe = Self {
            path,
            journal,
            watch,
            sequence: 0,
            stream,
            ledger: Arc::default(),
            covered: Time::default(),
        };
        scribe.read_journal().map(|()| scribe)
    }

    pub fn ledger(&self) -> Arc<RwLock<Ledger>> {
        self.ledger.clone()
    }

    /// With other replicas there is none: only Redis can say that nothing is new.
    pub fn change_check(&self) -> Option<Arc<dyn ChangeCheck>> {
        self.stream.is_none().then(|| self.watch.clone() as _)
    }

    /// Records the entries, and reads all others. Success means that every replica will see ours;
    /// the text then says why the ledger may still lack some of theirs.
    pub fn exchange(&mut self, entries: &[Entry]) -> Result<Option<String>> {
        if self.watch.stamp_now().is_none() {
            // The file was deleted or replaced. The ledger still has its keys, but a restart would not.
            self.journal = Journal::open_or_replace(&self.path)?.with_loss()?;
            (self.watch, self.sequence) = (Arc::new(Watch::of(&self.path)?), 0);
        }
        self.journal.append(entries)?;
        let shared = self
            .stream
            .as_mut()
            .map_or(Ok(None), |stream| stream.exchange(entries, &mut self.journal, self.covered));
        self.read_journal().and(shared)
    }

    /// A request may still be reading the filter from before, so memory lags by one export.
    pub fn note_export(&mut self, covers: Time) {
        let before = std::mem::replace(&mut self.covered, covers).min(covers);
        if let Ok(entries_left) = self.journal.len() {
            self.ledger.write().forget_before(before, entries_left);
        }
    }

    /// The operator says that replicas which have gone silent wrote nothing that is missing.
    pub fn stop_waiting_for_replicas(&mut self) {
        self.stream.iter_mut().for_each(Stream::stop_waiting);
    }

    fn read_journal(&mut self) -> Result<()> {
        let stamp = self.watch.stamp_now();
        let (entries, sequence) = self.journal.read_after(self.sequence)?;
        if !entries.is_empty() {
            self.ledger.write().apply(entries);
        }
        self.sequence = sequence;
        stamp.into_iter().for_each(|stamp| self.watch.accept(stamp));
        Ok(())
    }
}
