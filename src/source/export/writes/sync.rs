//! Writes entries down, and keeps the ledgers in step with the journal and with other replicas.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use parking_lot::RwLock;

use super::journal::{Journal, Settled};
use super::stream::Stream;
use super::timeline::{Sighting, Timeline, slack};
use super::{Ledger, WriteEntry, WriteState};
use crate::clock::{Moment, Time};
use crate::source::ChangeCheck;
use crate::source::export::{ExportSettings, Snapshot};
use crate::source::sqlite::Watch;

/// A write whose end is never reported is taken to have ended this long after it began.
const LONGEST_WRITE: Duration = Duration::from_secs(600);
const TIMELINE_NOTE: &str = "timeline";
const SIZE_NOTE: &str = "most_keys";
const NOTE_EVERY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
const TICK: Duration = Duration::from_millis(1);

pub(super) struct JournalSync {
    path: PathBuf,
    journal: Journal,
    /// Shows what other processes append.
    watch: Arc<Watch>,
    /// The last entry that the ledgers have.
    sequence: i64,
    stream: Option<Stream>,
    ledgers: Vec<Weak<RwLock<Ledger>>>,
    export_lag: Duration,
    pub timeline: Timeline,
    timeline_due: Moment,
    /// By the calendar, the export has the keys of all writes before this time.
    exported_until: Time,
}

/// The writes that one export settles.
pub struct Settlement {
    pub keys: Vec<String>,
    entries: Settled,
    /// The export has the keys of all writes before this reading of the timeline.
    cutoff: Option<Duration>,
}

impl JournalSync {
    pub fn open(settings: &ExportSettings, snapshot: &Snapshot) -> Result<Self> {
        let path = settings.state_file("journal");
        let is_lost = settings.state_file("filter").exists() && !path.exists();
        let journal = Journal::open_or_replace(&path)?;
        let journal = if is_lost { journal.with_loss()? } else { journal };
        let join = |redis| Stream::new(redis, &settings.set, &journal);
        Ok(Self {
            watch: Arc::new(Watch::of(&path)?),
            sequence: 0,
            stream: snapshot.redis.as_ref().map(join).transpose()?,
            ledgers: Vec::new(),
            export_lag: snapshot.export_lag,
            timeline: journal.note::<Timeline>(TIMELINE_NOTE).unwrap_or_default().resumed(),
            timeline_due: Moment::NEVER,
            exported_until: Time::default(),
            path,
            journal,
        })
    }

    /// Returns a ledger of the whole journal, which is kept current for as long as it is in use.
    pub fn new_ledger(&mut self) -> Result<Arc<RwLock<Ledger>>> {
        let entries = self.read_journal(0)?;
        let mut ledger = Ledger::new(self.exported_until);
        ledger.apply(&entries);
        ledger.apply(self.journal.unsaved());
        let ledger = Arc::new(RwLock::new(ledger));
        self.ledgers.push(Arc::downgrade(&ledger));
        Ok(ledger)
    }

    /// With other replicas there is none: only Redis can say that nothing is new.
    pub fn change_check(&self) -> Option<Arc<dyn ChangeCheck>> {
        self.stream.is_none().then(|| self.watch.clone() as _)
    }

    pub fn journal_fault(&self) -> Option<String> {
        self.journal.fault().map(|fault| format!("cannot write {}: {fault}", self.path.display()))
    }

    /// Records the entries, and reads all others. Success means that every replica will see ours.
    /// The text then says why the ledgers may still lack some of theirs.
    pub fn exchange(&mut self, entries: &[WriteEntry]) -> Result<Option<String>> {
        if self.watch.stamp_now().is_none() {
            // The file was deleted or replaced. The ledgers still have its keys, but a restart would not.
            self.journal = Journal::open_or_replace(&self.path)?.with_loss()?;
            (self.watch, self.sequence) = (Arc::new(Watch::of(&self.path)?), 0);
            self.timeline.forget_through(i64::MAX);
        }
        let unsaved = self.journal.unsaved().len();
        self.journal.append(entries)?;
        let stream = self.stream.as_mut();
        let shared = stream.map_or(Ok(None), |stream| stream.exchange(entries, &mut self.journal));
        self.save_timeline();
        self.read_journal(self.sequence)?;
        let unsaved = self.journal.unsaved().get(unsaved..).unwrap_or_default();
        apply(&mut self.ledgers, unsaved);
        Ok(self.journal_fault().or(shared?))
    }

    /// Passes new entries to the ledgers, and returns all after `sequence`.
    fn read_journal(&mut self, sequence: i64) -> Result<Vec<WriteEntry>> {
        let stamp = self.watch.stamp_now();
        let (numbers, entries): (Vec<_>, Vec<_>) =
            self.journal.read_after(sequence)?.into_iter().unzip();
        apply(&mut self.ledgers, &entries[numbers.partition_point(|own| *own <= self.sequence)..]);
        if let Some(last) = numbers.last() {
            self.sequence = self.sequence.max(*last);
            self.timeline.mark(*last, self.export_lag);
        }
        self.watch.accept(stamp.filter(|_| self.journal.fault().is_none()));
        Ok(entries)
    }

    /// A timeline that is not saved only makes entries look younger after a restart.
    fn save_timeline(&mut self) {
        let now = Moment::now();
        if let Some(timeline) =
            (now >= self.timeline_due).then(|| self.timeline.to_save()).flatten()
        {
            self.journal.set_note(TIMELINE_NOTE, &timeline).ok();
            self.timeline_due = now + slack(self.export_lag).clamp(NOTE_EVERY.0, NOTE_EVERY.1);
        }
    }

    pub fn most_keys(&self) -> u64 {
        self.journal.note(SIZE_NOTE).unwrap_or_default()
    }

    pub fn note_size(&mut self, most_keys: u64, has_lost_keys: bool) -> Result<()> {
        if most_keys != self.most_keys() {
            self.journal.set_note(SIZE_NOTE, &most_keys).ok();
        }
        let doubt =
            || WriteEntry::new(WriteState::Unknown("(keys that only a lost filter had)".into()));
        self.journal.append(has_lost_keys.then(doubt).as_slice())
    }

    pub fn due(
        &mut self,
        export: Sighting,
        is_sound: bool,
        earlier_export: Time,
        covers: &mut Time,
    ) -> Result<Settlement> {
        let began = self.timeline.sight(export).filter(|_| is_sound);
        if is_sound && export.has_credible_time() {
            self.exported_until = export.modified() - self.export_lag;
        }
        let cutoff = began.and_then(|began| began.checked_sub(self.export_lag));
        let closed = self.timeline.written_by(cutoff);
        let open =
            self.timeline.written_by(cutoff.and_then(|time| time.checked_sub(LONGEST_WRITE)));
        let mut settled = Settled { closed, open, mark: Time::default() };
        let entries = self.journal.read_settled(&settled)?;
        let keys = entries.iter().flat_map(|entry| match &entry.state {
            WriteState::Known(keys) => keys.clone(),
            _ => Vec::new(),
        });
        // This is read last, as another process may be dropping entries.
        *covers = self.doubt_lost_filter(*covers)?;
        // Whatever the wall clock did, no earlier filter or export may seem to reach the new mark.
        let earlier = (*covers).max(earlier_export - self.export_lag) + TICK;
        let mark = entries.iter().map(|entry| entry.time.max(earlier)).max();
        *covers = mark.unwrap_or(*covers);
        settled.mark = *covers;
        Ok(Settlement { keys: keys.collect(), entries: settled, cutoff })
    }

    /// Entries are dropped for the sake of a saved filter. If that is lost, so are their keys.
    fn doubt_lost_filter(&mut self, covers: Time) -> Result<Time> {
        let forgotten = self.journal.forgotten()?;
        let doubt = || WriteEntry::local(forgotten, "(writes that only a lost filter had)");
        self.journal.append((forgotten > covers).then(doubt).as_slice())?;
        Ok(forgotten.max(covers))
    }

    pub fn settle(
        &mut self,
        settlement: Settlement,
        is_saved: bool,
    ) -> Result<Arc<RwLock<Ledger>>> {
        let Settlement { entries: settled, cutoff, .. } = settlement;
        if is_saved && self.journal.fault().is_none() {
            self.journal.forget(&settled)?;
            self.timeline.forget_through(settled.open);
            if let Some(stream) = &mut self.stream {
                stream
                    .note_export(&self.journal, |since| Some(self.timeline.at(since)) <= cutoff)?;
            }
        }
        self.new_ledger()
    }

    pub fn stop_waiting_for_replicas(&mut self) {
        self.stream.iter_mut().for_each(Stream::stop_waiting);
    }
}

fn apply(ledgers: &mut Vec<Weak<RwLock<Ledger>>>, entries: &[WriteEntry]) {
    if !entries.is_empty() {
        ledgers
            .retain(|ledger| ledger.upgrade().inspect(|own| own.write().apply(entries)).is_some());
    }
}
