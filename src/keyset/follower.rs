//! The one thread that writes a set: it swaps in new generations and runs the barrier.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::oneshot;

use super::build::{Built, build};
use super::generation::{Generation, Retained};
use super::schedule::{Need, Schedule};
use super::{Lookup, Shared};
use crate::clock::{AtomicMoment, Moment};
use crate::source::{Change, Cursor, Progress};

/// Without requests, the source is still asked this often.
const IDLE_POLL: Duration = Duration::from_secs(1);
const MAX_RETAINED: usize = 4;
const REPLACED_UNREAD: &str = "the file was replaced before its last keys were read, and the service may still have it open; misses are forwarded for one rebuild_every";

pub(super) enum Message {
    Wait(Waiter),
    Scanned(Box<Result<Built>>),
    Rebuild,
    /// A miss was forwarded because the generation is lost.
    Missed,
    Stop,
}

pub(super) struct Waiter {
    pub key: String,
    pub reply: oneshot::Sender<Lookup>,
}

pub(super) struct Follower {
    shared: Arc<Shared>,
    mailbox: mpsc::Sender<Message>,
    /// Belongs to the current generation. None once that is lost.
    cursor: Option<Box<dyn Cursor>>,
    /// The first changes after a scan may be of rows that it never saw.
    overlaps_scan: bool,
    origin: u64,
    schedule: Schedule,
    need: Need,
    rebuild_requested: bool,
    scanning_since: Option<Moment>,
    polled_at: Moment,
}

impl Follower {
    pub fn spawn(shared: Arc<Shared>) -> std::io::Result<mpsc::Sender<Message>> {
        let (mailbox, inbox) = mpsc::channel();
        let follower = Self {
            schedule: Schedule::new(shared.settings.rebuild_every),
            shared,
            mailbox: mailbox.clone(),
            cursor: None,
            overlaps_scan: false,
            origin: 0,
            need: Need::Routine,
            rebuild_requested: false,
            scanning_since: None,
            polled_at: Moment::NEVER,
        };
        thread::Builder::new().name("follower".into()).spawn(move || follower.run(&inbox))?;
        Ok(mailbox)
    }

    fn run(mut self, inbox: &mpsc::Receiver<Message>) {
        let mut waiters = Vec::new();
        loop {
            if self.next_scan().is_some_and(|due| due <= Moment::now()) {
                self.start_scan();
            }
            let next_poll = self.polled_at + IDLE_POLL;
            let wake = self.next_scan().map_or(next_poll, |due| due.min(next_poll));
            let first = inbox.recv_timeout(wake.since(Moment::now())).ok();
            for message in first.into_iter().chain(inbox.try_iter()) {
                match message {
                    Message::Wait(waiter) => waiters.push(waiter),
                    Message::Scanned(result) => self.finish_scan(*result),
                    Message::Rebuild => self.rebuild_requested = true,
                    Message::Missed if self.cursor.is_none() => self.need = Need::Urgent,
                    Message::Missed => {}
                    Message::Stop => return,
                }
            }
            if !waiters.is_empty() || self.polled_at + IDLE_POLL <= Moment::now() {
                self.barrier(&mut waiters);
            }
        }
    }

    fn next_scan(&self) -> Option<Moment> {
        let need = if self.rebuild_requested { Need::Urgent } else { self.need };
        self.scanning_since.is_none().then(|| self.schedule.next_scan(need))
    }

    /// On a thread of its own, so that the old generation goes on answering meanwhile.
    fn start_scan(&mut self) {
        self.scanning_since = Some(Moment::now());
        self.rebuild_requested = false;
        let (shared, mailbox) = (self.shared.clone(), self.mailbox.clone());
        let spawned = thread::Builder::new().name("scan".into()).spawn(move || {
            let expected = shared.current.load().as_ref().map_or(0, |old| old.keys.filter.keys());
            let result = without_panic(|| build(&shared.settings, &*shared.source, expected));
            mailbox.send(Message::Scanned(Box::new(result))).ok();
        });
        if let Err(error) = spawned {
            self.finish_scan(Err(error.into()));
        }
    }

    fn finish_scan(&mut self, result: Result<Built>) {
        let (started, now) = (self.scanning_since.take().unwrap_or_default(), Moment::now());
        // A first scan that only served to count the keys says nothing about the next one's cost.
        let started = result.as_ref().map_or(started, |built| built.started);
        self.schedule.record(started, now, result.is_ok());
        let name = &self.shared.settings.name;
        match result {
            Ok(built) => {
                let (keys, tracking) = (built.keys.filter.keys(), built.scan.cursor.tracking());
                self.shared.health.lock().scan_succeeded(name, keys, now.since(started), tracking);
                self.adopt(built);
            }
            Err(error) => self.shared.health.lock().scan_failed(name, format!("{error:#}")),
        }
    }

    /// The new generation claims no more than its scan proves, until a barrier extends that.
    fn adopt(&mut self, Built { keys, scan, started }: Built) {
        let current_at = AtomicMoment::default();
        current_at.set(if scan.gapless { started } else { Moment::NEVER });
        let mut retained = Vec::new();
        if let Some(old) = self.shared.current.load_full() {
            let kept_until = |since: Moment| since + self.shared.settings.rebuild_every;
            retained.extend(
                old.retained.iter().filter(|file| started < kept_until(file.since)).cloned(),
            );
            if scan.origin != self.origin {
                retained.truncate(MAX_RETAINED - 1);
                let is_whole = old.witness.as_ref().is_none_or(|witness| witness.ended_unchanged());
                retained
                    .push(Retained { keys: is_whole.then(|| old.keys.clone()), since: started });
            }
        }
        self.shared.current.store(Some(Arc::new(Generation {
            keys: Arc::new(keys),
            retained,
            scanned_at: started,
            current_at,
            witness: scan.cursor.witness(),
            lost: false.into(),
            missed: false.into(),
        })));
        (self.cursor, self.origin) = (Some(scan.cursor), scan.origin);
        (self.need, self.overlaps_scan, self.polled_at) = (Need::Routine, true, Moment::NEVER);
    }

    /// One call to the source answers everyone who was waiting before it began.
    fn barrier(&mut self, waiters: &mut Vec<Waiter>) {
        self.polled_at = Moment::now();
        let Some(generation) = self.shared.current.load_full() else { return waiters.clear() };
        let keys: Vec<&str> = waiters.iter().map(|waiter| waiter.key.as_str()).collect();
        let confirmed = self.catch_up(&generation, &keys);
        for Waiter { key, reply } in waiters.drain(..) {
            // Tested here, as a probe vouches only for this generation and it may soon be replaced.
            reply.send(generation.conclude(generation.test(&key), confirmed)).ok();
        }
    }

    /// Says whether the generation now holds every waiting key that exists.
    fn catch_up(&mut self, generation: &Generation, waiting: &[&str]) -> bool {
        let Some(cursor) = &mut self.cursor else { return false };
        let (keys, mut removed) = (&generation.keys, Vec::new());
        let mut apply = |change: Change| match change {
            Change::Added(key) => keys.filter.insert(&[keys.admit(key)]),
            Change::Removed(key) => removed.push(keys.admit(key)),
        };
        let started = Moment::now();
        self.shared.busy_since.set(started);
        let progress = without_panic(|| Ok(cursor.catch_up(waiting, &mut apply)));
        self.shared.busy_since.set(Moment::NEVER);

        let name = &self.shared.settings.name;
        match progress.unwrap_or_else(|panic| Ok(Progress::Lost(panic.to_string()))) {
            Ok(Progress::Current) => {
                // Removals come last, so a key that moved to another row is never missing between.
                if !std::mem::take(&mut self.overlaps_scan) {
                    removed.into_iter().for_each(|hash| keys.filter.remove(hash));
                }
                generation.current_at.advance(started);
            }
            Ok(Progress::Probed) => self.need = self.need.max(Need::Mild),
            Ok(Progress::Lost(cause)) => {
                self.shared.health.lock().fell_behind(name, cause);
                generation.lost.store(true, Relaxed);
                // No scan is due until somebody needs it: it would only be in the writers' way.
                self.cursor = None;
                self.schedule.record_loss(Moment::now());
                if !waiting.is_empty() {
                    self.need = Need::Urgent;
                }
                return false;
            }
            Err(error) => {
                self.shared.health.lock().fell_behind(name, error.to_string());
                return false;
            }
        }
        match generation.knows_replaced_files() {
            true => self.shared.health.lock().caught_up(),
            false => self.shared.health.lock().fell_behind(name, REPLACED_UNREAD.into()),
        }
        if self.need < Need::Urgent && self.shared.settings.has_outgrown(&keys.filter) {
            self.need = Need::Urgent;
        }
        true
    }
}

/// A bug in a source must end in forwarding and a new scan, not in a dead thread.
fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("the source panicked")))
}
