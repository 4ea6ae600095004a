//! An export or a list as a source, although nothing shows whether one is whole or current.
//!
//! Its keys are those of all exports so far, and for a snapshot set those of the [`writes`] that
//! no export has settled yet.

mod accumulate;
mod cursor;
mod history;
mod status;
pub mod writes;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tracing::warn;

use super::list::ListCursor;
use super::{BuildOrder, Built, Error, Result, Scan, Source};
use crate::clock::{Moment, Time};
use crate::key::StoredKey;
use crate::keyfilter::KeyFilter;
use cursor::{ExportCursor, ExportSupplement};
pub use history::History;
pub use status::ExportStatus;
use writes::{Redis, Sighting, WriteLog};

#[derive(Clone, Debug)]
pub struct ExportSettings {
    pub set: String,
    pub state_dir: PathBuf,
    /// The operator says that each export is whole, so it replaces the earlier ones.
    pub is_complete: bool,
    /// Present if the export lags behind the service.
    pub snapshot: Option<Snapshot>,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub max_age: Duration,
    /// How much older an export's contents may be than its time of modification.
    pub export_lag: Duration,
    pub redis: Option<Redis>,
}

impl ExportSettings {
    fn state_file(&self, extension: &str) -> PathBuf {
        self.state_dir.join(format!("{}.{extension}", self.set))
    }
}

pub struct Export {
    source: Box<dyn Source>,
    settings: ExportSettings,
    /// The filter that takes new keys, with what is known of the exports so far.
    held: Mutex<Option<(Arc<KeyFilter>, History)>>,
    is_accepted: AtomicBool,
    writes: Option<Arc<WriteLog>>,
}

impl Export {
    /// Opens the journal of a snapshot set. Someone must then run [`WriteLog::flush`].
    pub fn open(source: Box<dyn Source>, settings: ExportSettings) -> anyhow::Result<Self> {
        let open = |snapshot| WriteLog::open(&settings, snapshot).map(Arc::new);
        let writes = settings.snapshot.as_ref().map(open).transpose()?;
        Ok(Self { source, settings, held: None.into(), is_accepted: false.into(), writes })
    }

    /// Opens the export, with a thread that writes its journal.
    pub fn start(source: Box<dyn Source>, settings: ExportSettings) -> anyhow::Result<Self> {
        let export = Self::open(source, settings)?;
        export.writes.iter().try_for_each(WriteLog::keep_flushed)?;
        Ok(export)
    }

    pub fn writes(&self) -> Option<&Arc<WriteLog>> {
        self.writes.as_ref()
    }

    /// The operator says that the export is whole, so the next scan replaces all earlier ones.
    pub fn accept(&self) {
        self.is_accepted.store(true, Relaxed);
    }

    pub fn status(&self) -> Option<ExportStatus> {
        let (_, history) = self.held.lock().clone()?;
        Some(ExportStatus::of(&history, self.writes.as_deref()))
    }

    /// Reads the export, saves the filter, and lets the journal drop the writes that are settled.
    fn take_in(
        &self,
        order: BuildOrder,
        held: Option<(Arc<KeyFilter>, History)>,
        is_accepted: bool,
    ) -> anyhow::Result<(Built, History)> {
        let held = held.or_else(|| History::load(&self.settings));
        let is_first = held.is_none();
        let (keys, mut history) = held.map_or_else(Default::default, |held| (Some(held.0), held.1));
        let earlier = keys.filter(|_| !is_accepted && !self.settings.is_complete);
        let may_be_empty = earlier.is_some() || is_accepted;
        let mut built = self.accumulate(order, earlier, &mut history)?;
        anyhow::ensure!(
            built.count > 0 || may_be_empty,
            "{} holds no key; if that is right, accept the export",
            self.describe()
        );
        let (earlier_time, Scan { modified, conditions, .. }) = (history.modified, &built.scan);
        let sighting = Sighting::new(*modified, conditions, built.started);
        let is_whole = is_accepted || self.settings.is_complete;
        if let Some(writes) = self.writes.as_ref().filter(|_| is_first && !is_whole) {
            history.most_keys = writes.most_keys();
        }
        // An older export that replaces a newer one lacks the writes which that one settled.
        if self.settings.is_complete && sighting.modified() < earlier_time {
            history.covers = Time::default();
        }
        history.record(
            built.count - built.scan.surplus_keys,
            sighting.modified(),
            conditions.clone(),
        );
        if history.is_shrunk() {
            warn!(
                set = self.settings.set,
                keys = built.count,
                before = history.most_keys,
                "the export has shrunk; its old keys are kept until it is accepted"
            );
        }
        // A file that has changed since it was opened was perhaps read only in part.
        let is_sound = !history.is_shrunk() && built.scan.cursor.catch_up(&[], &mut |_| {}).is_ok();
        let mut settlement = None;
        if let Some(writes) = &self.writes {
            writes.note_size(history.most_keys, is_first && history.is_shrunk())?;
            let due = writes.due(sighting, is_sound, earlier_time, &mut history.covers)?;
            let new_keys = due.keys.iter().filter(|key| !built.keys.may_contain(key));
            new_keys.for_each(|key| built.keys.insert_untyped(key));
            settlement = Some(due);
        }
        let saved = history.save(&self.settings, &built.keys).inspect_err(|error| {
            warn!(set = self.settings.set, error = format!("{error:#}"), "cannot save the filter")
        });
        if let Some((writes, settlement)) = self.writes.as_ref().zip(settlement) {
            writes.settle(settlement, saved.is_ok())?;
        }
        Ok((built, history))
    }
}

impl Source for Export {
    fn describe(&self) -> String {
        self.source.describe()
    }

    fn verify(&self) -> Result<()> {
        let redis = self.settings.snapshot.as_ref().and_then(|snapshot| snapshot.redis.as_ref());
        redis.map_or(Ok(()), Redis::verify).map_err(Error::Setup)?;
        self.source.verify()
    }

    /// Reads the latest export alone.
    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        self.source.scan(sink)
    }

    fn build(&self, order: BuildOrder) -> anyhow::Result<Built> {
        let (started, is_accepted) = (Moment::now(), self.is_accepted.swap(false, Relaxed));
        let held = self.held.lock().clone();
        let (mut built, history) = match held {
            Some((keys, history))
                if !is_accepted && !self.source.has_news(&history.conditions)? =>
            {
                self.writes.iter().for_each(|writes| writes.note_unchanged(None, started));
                let scan = Scan::new(ListCursor::UNWATCHED);
                (Built::new(keys, scan, started, SystemTime::now()), history)
            }
            held => self.take_in(order, held, is_accepted)?,
        };
        let expires = self.settings.snapshot.as_ref().map_or(Moment::FOREVER, |snapshot| {
            Moment::now() + snapshot.max_age - Time::now().since(history.modified)
        });
        let writes = self.writes.as_deref();
        let supplement = ExportSupplement::new(&history, writes, order.sizing.matching);
        let cursor = ExportCursor::new(built.scan, self.writes.clone(), &history, expires);
        built.scan = Scan { supplement: Some(Box::new(supplement)), ..Scan::new(cursor) };
        *self.held.lock() = Some((built.keys.clone(), history));
        Ok(built)
    }

    fn as_export(&self) -> Option<&Export> {
        Some(self)
    }
}
