//! A reader races the follower under loom, which tries every interleaving, and every older value
//! that the memory orderings allow a load to return.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use loom::sync::Mutex;
use loom::thread::{Builder, JoinHandle};

use crate::clock::{Moment, virtual_time};
use crate::key::StoredKey;
use crate::keyset::manual_driver::{ManualDriver, Scanner};
use crate::keyset::{Lookup, Settings};
use crate::source::{
    Change, ChangeCheck, Cursor, Method, Progress, Result, Scan, Source, Tracking,
};

/// A database whose one commit adds the key `new`.
#[derive(Clone)]
struct OneCommit {
    is_committed: Arc<AtomicBool>,
    has_change_check: bool,
}

/// Whether the commit has been reported. As in the real sources, a lock guards it.
struct Reported(Mutex<bool>, OneCommit);

impl Source for OneCommit {
    fn describe(&self) -> String {
        String::new()
    }

    fn verify(&self) -> Result<()> {
        Ok(())
    }

    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        let is_committed = self.is_committed.load(Relaxed);
        if is_committed {
            sink(StoredKey::Text("new"));
        }
        let cursor = Arc::new(Reported(Mutex::new(is_committed), self.clone()));
        Ok(Scan { gapless: true, ..Scan::new(cursor) })
    }
}

impl ChangeCheck for Reported {
    fn is_unchanged(&self) -> bool {
        *self.0.lock().unwrap() == self.1.is_committed.load(Relaxed)
    }
}

impl Cursor for Arc<Reported> {
    fn catch_up(&mut self, _: &[&str], apply: &mut dyn FnMut(Change)) -> Result<Progress> {
        if !self.is_unchanged() {
            apply(Change::Added(StoredKey::Text("new")));
            *self.0.lock().unwrap() = true;
        }
        Ok(Progress::Current)
    }

    fn tracking(&self) -> Tracking {
        Tracking::by(Method::ChangeLog)
    }

    fn change_check(&self) -> Option<Arc<dyn ChangeCheck>> {
        self.1.has_change_check.then(|| self.clone() as _)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Swap {
    None,
    /// The new generation lacks the key until its first barrier.
    ScannedBeforeCommit,
    /// The same, but the old generation has caught up already.
    AfterBarrier,
    ScannedAfterArrival,
}

fn spawn(work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    Builder::new().stack_size(1 << 17).spawn(work).unwrap()
}

/// Asks for `key` after the commit. Says in how many executions it was denied, and of how many.
fn race(key: &'static str, swap: Swap, has_change_check: bool) -> [usize; 2] {
    let counts = Arc::new([0, 0].map(AtomicUsize::new));
    let shared = counts.clone();
    let execute = move |counts: Arc<[AtomicUsize; 2]>| {
        fastrand::seed(1);
        virtual_time::start();
        let source = OneCommit { is_committed: Arc::default(), has_change_check };
        // One bit for each key, which keeps the executions few.
        let settings = Settings {
            sizing: crate::source::Sizing {
                capacity: Some(1),
                false_positive_rate: 0.5,
                ..Default::default()
            },
            state_dir: "/nonexistent".into(),
            ..Settings::default()
        };
        let (set, mut follower) = ManualDriver::new(settings, Box::new(source.clone()));
        follower.due_scan(&set).unwrap().scan()();
        set.rebuild_now();
        follower.step();
        let mut scanner = follower.due_scan(&set);
        let early =
            scanner.take_if(|_| matches!(swap, Swap::ScannedBeforeCommit | Swap::AfterBarrier));
        let report = early.map(Scanner::scan);

        source.is_committed.store(true, Relaxed);
        let arrived = Moment::now();
        virtual_time::advance(Duration::from_secs(2));
        if swap == Swap::AfterBarrier {
            follower.step();
        }
        let writer = spawn(move || {
            report.into_iter().for_each(|report| report());
            if let (Some(scanner), Swap::ScannedAfterArrival) = (scanner, swap) {
                scanner.scan()();
            }
            follower.step();
        });
        let is_denied =
            matches!(set.lookup(key.into(), arrived).now_or_never(), Some(Lookup::Missing(_)));
        writer.join().unwrap();
        counts[0].fetch_add(is_denied.into(), Relaxed);
        counts[1].fetch_add(1, Relaxed);
    };
    loom::model(move || {
        let counts = shared.clone();
        spawn(move || execute(counts)).join().unwrap();
    });
    [0, 1].map(|index| counts[index].load(Relaxed))
}

#[test]
fn a_committed_key_is_never_denied_and_another_sometimes_is() {
    for swap in
        [Swap::None, Swap::ScannedBeforeCommit, Swap::AfterBarrier, Swap::ScannedAfterArrival]
    {
        for has_change_check in [false, true] {
            let [denied, executions] = race("new", swap, has_change_check);
            println!("{executions} executions");
            assert_eq!(denied, 0);
            assert!(race("other", swap, has_change_check)[0] > 0);
        }
    }
}
