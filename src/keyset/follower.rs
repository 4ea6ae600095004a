//! The one writer of a set: it swaps in new generations and runs the barrier.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::oneshot;

use super::generation::Generation;
use super::saved::Saver;
use super::schedule::{Need, Schedule};
use super::{Lookup, Shared};
use crate::clock::Moment;
use crate::key::Match;
use crate::source::{BuildOrder, Built, Change, Cursor, Error, PANICKED, Progress, without_panic};

/// A miss may always wait this much longer than the service would take.
pub(super) const GRACE: Duration = Duration::from_millis(10);
/// When misses come in groups, a barrier waits this long for this many of them.
const GATHER_TIME: Duration = Duration::from_millis(1);
const GATHER_WAITERS: usize = 24;

pub(super) enum Message {
    Wait(Waiters),
    Scanned(Box<Result<Built>>),
    Rebuild,
    RebuildNow,
    /// A miss was forwarded because the generation is lost.
    Missed,
    /// Saves the filter now. The sender is dropped when that is done.
    Save(oneshot::Sender<()>),
    Stop,
}

pub(super) struct Waiters {
    pub keys: Vec<String>,
    pub reply: oneshot::Sender<Vec<Lookup>>,
}

/// A scan that is due. Its result goes back as [`Message::Scanned`].
pub(super) struct ScanOrder {
    shared: Arc<Shared>,
    may_resume: bool,
}

pub(super) struct Follower {
    shared: Arc<Shared>,
    waiters: Vec<Waiters>,
    /// Belongs to the current generation. None once that is lost.
    cursor: Option<Box<dyn Cursor>>,
    /// The first changes after a scan may be of rows that it never saw.
    overlaps_scan: bool,
    schedule: Schedule,
    pub saver: Saver,
    /// An operator's rebuild waits for no duty cycle.
    is_ordered: bool,
    need: Need,
    rebuild_requested: bool,
    scanning_since: Option<Moment>,
    polled_at: Moment,
    /// Without requests, the source is still asked this often.
    poll_every: Duration,
    /// How long the latest barriers took.
    durations: [Duration; 3],
    last_batch: usize,
    is_first_scan: bool,
}

impl Follower {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            schedule: Schedule::new(shared.settings.rebuild_every),
            saver: Saver::default(),
            is_ordered: false,
            shared,
            waiters: Vec::new(),
            cursor: None,
            overlaps_scan: false,
            need: Need::Routine,
            rebuild_requested: false,
            scanning_since: None,
            polled_at: Moment::NEVER,
            poll_every: Duration::from_secs(1),
            durations: [Duration::ZERO; 3],
            last_batch: 0,
            is_first_scan: true,
        }
    }

    /// When there is work even without a message.
    pub fn wake_at(&self) -> Moment {
        self.next_scan().map_or(self.next_barrier(), |due| due.min(self.next_barrier()))
    }

    /// Takes the messages, and then runs a barrier if one is due.
    pub fn step(&mut self, mut messages: impl Iterator<Item = Message>) -> ControlFlow<()> {
        let work = || {
            messages.try_for_each(|message| self.take(message))?;
            if self.next_barrier() <= Moment::now() {
                self.barrier();
                self.save(false);
            }
            ControlFlow::Continue(())
        };
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
            self.recover_from_panic();
            ControlFlow::Continue(())
        })
    }

    fn take(&mut self, message: Message) -> ControlFlow<()> {
        match message {
            Message::Wait(waiters) => self.waiters.push(waiters),
            Message::Scanned(result) => self.finish_scan(*result),
            Message::Rebuild => self.rebuild_requested = true,
            Message::RebuildNow => self.is_ordered = true,
            Message::Missed if self.cursor.is_none() => self.need = Need::Urgent,
            Message::Missed => {}
            Message::Save(_done) => self.save(true),
            Message::Stop => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    /// Nothing is known of what was left half done, so misses are forwarded until a new scan.
    fn recover_from_panic(&mut self) {
        if let Some(generation) = &*self.shared.current.load() {
            generation.lost.store(true, Relaxed);
        }
        (self.cursor, self.need, self.polled_at) = (None, Need::Urgent, Moment::now());
        self.schedule.record_loss(self.polled_at);
        self.shared.busy_since.set(Moment::NEVER);
        self.shared.health.lock().fell_behind(&self.shared.settings.name, PANICKED.into());
    }

    /// A lone client never waits for company.
    fn next_barrier(&self) -> Moment {
        match self.waiters.iter().map(|waiters| waiters.keys.len()).sum() {
            // Misses no longer wait for a slow source, so only these barriers show its recovery.
            0 if self.usual_duration() > GRACE => {
                self.polled_at + self.poll_every.min(self.usual_duration().saturating_mul(2))
            }
            0 => self.polled_at + self.poll_every,
            1..GATHER_WAITERS if self.last_batch > 1 => self.polled_at + GATHER_TIME,
            _ => Moment::NEVER,
        }
    }

    /// One or two slow barriers do not make a source slow.
    fn usual_duration(&self) -> Duration {
        self.durations.into_iter().min().unwrap_or_default()
    }

    fn next_scan(&self) -> Option<Moment> {
        let need = if self.rebuild_requested { Need::Urgent } else { self.need };
        self.scanning_since
            .is_none()
            .then(|| if self.is_ordered { Moment::NEVER } else { self.schedule.next_scan(need) })
    }

    pub fn due_scan(&mut self) -> Option<ScanOrder> {
        let now = Moment::now();
        self.next_scan().filter(|due| *due <= now)?;
        (self.scanning_since, self.rebuild_requested, self.is_ordered) = (Some(now), false, false);
        Some(ScanOrder {
            shared: self.shared.clone(),
            may_resume: std::mem::take(&mut self.is_first_scan),
        })
    }

    fn finish_scan(&mut self, result: Result<Built>) {
        let (started, now) = (self.scanning_since.take().unwrap_or_default(), Moment::now());
        // A first scan that only served to count the keys says nothing about the next one's cost.
        let started = result.as_ref().map_or(started, |built| built.started);
        self.schedule.record(started, now, result.is_ok());
        let name = &self.shared.settings.name;
        let built = match result {
            Ok(built) => built,
            Err(error) => return self.shared.health.lock().scan_failed(name, format!("{error:#}")),
        };
        self.shared.health.lock().scan_succeeded(name, &built, now.since(started));
        if built.is_resumed {
            self.schedule.backdate(built.started_on.elapsed().unwrap_or_default());
        }
        self.saver.restart(built.is_resumed);
        (self.need, self.overlaps_scan, self.polled_at) =
            (Need::Routine, !built.is_resumed, Moment::NEVER);
        let old = self.shared.current.load_full();
        let (generation, cursor) =
            Generation::succeeding(old.as_deref(), built, &self.shared.settings);
        self.shared.current.store(Some(Arc::new(generation)));
        self.poll_every = cursor.poll_every();
        self.cursor = Some(cursor);
    }

    /// One call to the source answers everyone who was waiting before it began.
    fn barrier(&mut self) {
        let mut waiters = std::mem::take(&mut self.waiters);
        waiters.retain(|waiters| !waiters.reply.is_closed());
        let keys: Vec<&str> =
            waiters.iter().flat_map(|waiters| &waiters.keys).map(String::as_str).collect();
        (self.polled_at, self.last_batch) = (Moment::now(), keys.len());
        let started = self.polled_at;
        self.shared.busy_since.set(started);
        let generation = self.shared.current.load_full();
        let progress =
            generation.as_ref().and_then(|generation| self.catch_up(generation, &keys, started));
        self.shared.busy_since.set(Moment::NEVER);
        if progress.is_some() {
            self.durations = [Moment::now().since(started), self.durations[0], self.durations[1]];
            self.shared.usual_barrier.set(self.usual_duration());
        }
        let Some(generation) = generation else { return };
        let answer = |key: &String| {
            // Databases fold the case of ASCII as we do, but not of all other letters.
            let is_comparable =
                key.is_ascii() || self.shared.settings.sizing.matching == Match::Exact;
            let confirmed =
                progress.is_some_and(|progress| progress == Progress::Current || is_comparable);
            // Tested here, as a probe vouches only for this generation and it may soon be replaced.
            generation.conclude(generation.test(key), confirmed)
        };
        for Waiters { keys, reply } in waiters {
            reply.send(keys.iter().map(answer).collect()).ok();
        }
    }

    fn catch_up(
        &mut self,
        generation: &Generation,
        waiting: &[&str],
        started: Moment,
    ) -> Option<Progress> {
        let cursor = self.cursor.as_mut()?;
        let (keys, mut removed) = (&generation.keys, Vec::new());
        let mut apply = |change: Change| {
            match change {
                Change::Found(key) if keys.filter.may_contain(keys.admit(key)) => return,
                Change::Added(key) | Change::Found(key) => keys.insert(key),
                Change::Removed(key) => removed.push(keys.admit(key)),
            }
            generation.changed_at.advance(Moment::now());
            if let Change::Added(key) | Change::Removed(key) = change {
                self.shared.changes.note(key.text());
            }
        };
        let progress = without_panic(|| cursor.catch_up(waiting, &mut apply));

        let settings = &self.shared.settings;
        generation.is_probed.fetch_or(matches!(progress, Ok(Progress::Probed)), Relaxed);
        match &progress {
            Ok(Progress::Current) => {
                // Removals come last, so a key that moved to another row is never missing between.
                if !std::mem::take(&mut self.overlaps_scan) {
                    removed.into_iter().for_each(|hash| keys.filter.writer().remove(hash));
                }
                generation.current_at.advance(started);
            }
            Ok(Progress::Probed) if waiting.is_empty() || self.need > Need::Routine => {}
            Ok(Progress::Probed) => {
                self.need = self.schedule.record_probing(started, settings.max_staleness)
            }
            Err(Error::Unavailable(_)) => {}
            Err(Error::Setup(_) | Error::Lost(_) | Error::Changed(_)) => {
                if !waiting.is_empty() || cursor.wants_prompt_scan() {
                    self.need = Need::Urgent;
                }
                generation.lost.store(true, Relaxed);
                self.cursor = None;
                self.schedule.record_loss(started);
            }
        }
        let mut health = self.shared.health.lock();
        match (&progress, generation.defect()) {
            (Err(routine @ Error::Changed(_)), _) => {
                health.stale_because = Some(routine.to_string())
            }
            (Err(error), _) => health.fell_behind(&settings.name, error.to_string()),
            (Ok(_), Some(defect)) => health.fell_behind(&settings.name, defect.into()),
            (Ok(_), None) => health.caught_up(),
        }
        if generation.last_change() >= started && settings.sizing.has_outgrown(&keys.filter) {
            self.need = Need::Urgent;
        }
        progress.ok()
    }

    fn save(&mut self, is_last: bool) {
        if let (Some(cursor), Some(generation), false) =
            (&self.cursor, &*self.shared.current.load(), self.overlaps_scan)
        {
            self.saver.save_if_due(&self.shared, generation, &**cursor, is_last);
        }
    }
}

impl ScanOrder {
    pub fn run(self) -> Result<Built> {
        let (settings, old) = (&self.shared.settings, self.shared.current.load_full());
        let saved = settings.filter_file();
        let order = BuildOrder {
            sizing: settings.sizing,
            is_urgent: old.as_ref().is_none_or(|old| old.is_lost()),
            expected_keys: old.map_or(0, |old| old.keys.filter.keys()),
            saved: self.may_resume.then_some(&saved),
        };
        without_panic(|| self.shared.source.build(order))
    }
}
