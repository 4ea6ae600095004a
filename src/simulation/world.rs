//! Chooses what happens next, and judges the answers.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::Duration;

use futures_util::FutureExt;

use super::caller::Caller;
use super::database::{Bug, Database, Row, Simulated};
use super::exports::{ExportFile, Exports};
use super::process::Process;
use crate::clock::{Moment, virtual_time};
use crate::filter::Kind;
use crate::gate::Gate;
use crate::keyset::Settings;
use crate::source::export::{Export, ExportSettings, Snapshot};
use crate::source::{Method, Sizing, Source};

/// A schedule of a snapshot set takes far longer, for its journal.
const SNAPSHOT_ONE_IN: u64 = 8;
const STEPS: usize = 120;
/// Few, so that writes and requests often meet.
const KEYS: u8 = 8;
/// How deeply one actor's steps may fall between another's.
const MAX_DEPTH: u8 = 2;

thread_local! {
    static WORLD: RefCell<Option<Rc<World>>> = RefCell::default();
}

pub fn with_world<T>(act: impl FnOnce(&World) -> T) -> T {
    act(&WORLD.with_borrow(Clone::clone).unwrap())
}

/// Lets the others take a few steps, as another thread could.
pub fn pause() {
    with_world(|world| {
        let depth = world.depth.get();
        world.depth.set(depth + 1);
        while depth < MAX_DEPTH && !world.is_calm.get() && world.below(5) < 3 - u32::from(depth) * 2
        {
            world.step();
        }
        world.depth.set(depth);
    });
}

pub enum Fault {
    Outage,
    Panic,
}

#[derive(Debug, Default, PartialEq)]
pub struct Report {
    pub fault: Option<String>,
    pub events: BTreeMap<&'static str, u64>,
}

pub struct World {
    pub bug: Option<Bug>,
    pub database: RefCell<Database>,
    /// Present if the set is a snapshot.
    pub exports: RefCell<Option<Exports>>,
    folder: PathBuf,
    random: RefCell<fastrand::Rng>,
    process: RefCell<Option<Rc<Process>>>,
    report: RefCell<Report>,
    depth: Cell<u8>,
    /// No faults, and nobody acts out of turn.
    is_calm: Cell<bool>,
    /// Keys from here on are never stored.
    next_missing: Cell<u32>,
}

impl World {
    pub fn run(seed: u64, bug: Option<Bug>, folder: &Path, first_gate: &Gate) -> Report {
        fastrand::seed(seed);
        virtual_time::start();
        folder
            .read_dir()
            .unwrap()
            .for_each(|file| std::fs::remove_file(file.unwrap().path()).unwrap());
        let world = Rc::new(Self {
            bug,
            database: RefCell::default(),
            exports: None.into(),
            folder: folder.into(),
            random: fastrand::Rng::with_seed(!seed).into(),
            process: None.into(),
            report: RefCell::default(),
            depth: 0.into(),
            is_calm: false.into(),
            next_missing: 100.into(),
        });
        WORLD.set(Some(world.clone()));
        let is_for_snapshot =
            matches!(bug, Some(Bug::UnderstatedLag | Bug::CutCalledComplete | Bug::WrongRule));
        world.live(first_gate, is_for_snapshot || seed.is_multiple_of(SNAPSHOT_ONE_IN));
        WORLD.set(None);
        world.report.take()
    }

    fn live(&self, first_gate: &Gate, is_snapshot: bool) {
        // A saved filter's age is read off the real calendar, which must not decide anything.
        let can_resume = self.below(3) == 0;
        let rebuild_every = if can_resume { u32::MAX } else { self.one_of([10, 2000, u32::MAX]) };
        let settings = Settings {
            name: "keys".into(),
            state_dir: self.folder.clone(),
            sizing: Sizing {
                kind: self.one_of([Kind::Bloom, Kind::Cuckoo, Kind::Counting]),
                capacity: self.one_of([None, Some(4), Some(64)]).filter(|_| !is_snapshot),
                false_positive_rate: self.one_of([0.001, 0.2]),
                ..Sizing::default()
            },
            rebuild_every: Duration::from_millis(rebuild_every.into()),
            ..Settings::default()
        };
        let source = Simulated {
            method: self.one_of([
                Method::ChangeLog,
                Method::ChangeLog,
                Method::Probe,
                Method::Rescan,
            ]),
            has_change_check: self.below(2) == 0,
            has_gaps: self.below(2) == 0,
            can_resume,
        };
        (0..self.below(12)).for_each(|_| self.database.borrow_mut().commit(self.row(), None));
        if is_snapshot {
            let lag = Duration::from_millis(self.one_of([5, 200, 30_000]));
            let mut exports = Exports::new(lag, self.below(3) == 0);
            exports.publish(self, false);
            self.exports.replace(Some(exports));
        }
        let start = || {
            let mut settings = settings.clone();
            // An export's filter is then set aside, as if it were outgrown.
            if is_snapshot && self.below(4) == 0 {
                settings.sizing.false_positive_rate = 0.01;
            }
            let source = self.export().unwrap_or(Box::new(source));
            self.process.replace(Some(Process::start(settings, source, first_gate).into()))
        };
        start();
        for _ in 0..STEPS * (1 + usize::from(is_snapshot)) {
            match self.below(100) {
                0 => {
                    self.end_process();
                    if let (Some(exports), 0) = (&*self.exports.borrow(), self.below(3)) {
                        exports.lose_state(self, &self.folder, self.below(2) == 0);
                    }
                    start();
                }
                1..4 => self.calmly(|| self.ask_for_missing_keys(12)),
                _ => self.step(),
            }
        }
        self.calmly(|| self.check_recovery());
        self.end_process();
    }

    fn export(&self) -> Option<Box<dyn Source>> {
        let Exports { lag, are_complete, .. } = self.exports.borrow().clone()?;
        let settings = ExportSettings {
            set: "keys".into(),
            state_dir: self.folder.clone(),
            is_complete: are_complete,
            snapshot: Some(Snapshot { max_age: Duration::MAX, export_lag: lag, redis: None }),
        };
        Some(Box::new(Export::open(Box::new(ExportFile), settings).unwrap()))
    }

    /// One step of what only a snapshot set has.
    fn step_snapshot(&self) {
        let change =
            |change: &dyn Fn(&mut Exports)| change(self.exports.borrow_mut().as_mut().unwrap());
        match self.below(20) {
            0..4 => self.process().write(
                self.row().unwrap(),
                self.one_of(["named", "named", "announced", "unknown"]),
            ),
            4 => self.database.borrow_mut().commit(None, self.row()),
            5..8 => change(&|exports| exports.begin(self)),
            // A set takes its first export on trust.
            8..12 => change(&|exports| {
                exports
                    .publish(self, self.below(4) == 0 && self.folder.join("keys.filter").exists())
            }),
            12 => {
                self.count("clock step");
                virtual_time::step_calendar(self.one_of([
                    -3_600_000,
                    -1000,
                    1000,
                    2_592_000_000,
                    -2_592_000_000,
                ]));
            }
            13..16 => {
                virtual_time::advance(Duration::from_millis(self.one_of([10, 300, 1100, 40_000])))
            }
            16 if self.depth.get() == 0 => self.calmly(|| self.ask_for_missing_keys(1)),
            _ => self.flush_journal(),
        }
    }

    fn flush_journal(&self) {
        self.process().log.iter().for_each(|log| log.flush());
    }

    pub fn has_complete_exports(&self) -> bool {
        self.exports.borrow().as_ref().is_some_and(|exports| exports.are_complete)
    }

    /// The service commits a write that came through the gate.
    pub fn create(&self, row: Row, is_promised: bool) {
        self.count("written");
        let database = &mut *self.database.borrow_mut();
        match is_promised {
            true => database.commit(Some(row), None),
            false => _ = database.rows.insert(row),
        }
    }

    pub fn acknowledge(&self, row: Row) {
        let database = &mut *self.database.borrow_mut();
        if database.rows.remove(&row) {
            database.commit(Some(row), None);
        }
    }

    fn step(&self) {
        virtual_time::set_ticking(self.below(4) > 0);
        let process = self.process();
        // Most races are about the key that was written last.
        let latest =
            self.database.borrow().commits.last().and_then(|(added, removed)| added.or(*removed));
        let key = latest.filter(|_| self.below(2) == 0).or_else(|| self.row()).unwrap().key.into();
        match self.below(100) {
            0..22 | 99 if process.log.is_some() => self.step_snapshot(),
            0..16 => self.write(),
            16..26 => process.request(key, self.caller()),
            26..36 => process.lookup(key),
            // The second is a retry.
            36..38 if self.depth.get() == 0 => {
                self.calmly(|| (0..2).for_each(|_| self.complete(key)))
            }
            36..38 => {}
            38..68 => self.poll_request(),
            68..84 => self.step_follower(),
            84..90 => self.scan_if_due(),
            90..96 => virtual_time::advance(Duration::from_millis(
                self.one_of([1, 1, 60, 300, 1100, 61_000]),
            )),
            96..98 => process.set.rebuild_now(),
            // A client leaves, or its barrier times out.
            98 => drop(self.take_request()),
            _ => {
                let database = &mut *self.database.borrow_mut();
                database.pruned = database.commits.len();
            }
        }
    }

    fn write(&self) {
        let (new, other) = (self.row(), self.row());
        let old = self.database.borrow().rows.range(other.unwrap()..).next().copied();
        let (added, removed) = self.one_of([
            (new, None),
            (new, None),
            (None, old),
            (new, old),
            (old, old),
            (None, None),
        ]);
        self.database.borrow_mut().commit(added, removed);
    }

    fn take_request(&self) -> Option<super::process::Task> {
        let process = self.process();
        let requests = &mut *process.requests.borrow_mut();
        (!requests.is_empty())
            .then(|| requests.swap_remove(self.below(requests.len() as u32) as usize))
    }

    fn poll_request(&self) {
        if let Some(mut request) = self.take_request()
            && request.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
        {
            self.process().requests.borrow_mut().push(request);
        }
    }

    fn step_follower(&self) {
        if let Ok(mut follower) = self.process().follower.try_borrow_mut() {
            follower.step();
        }
    }

    fn scan_if_due(&self) {
        let process = self.process();
        let scan = process
            .follower
            .try_borrow_mut()
            .ok()
            .and_then(|mut follower| follower.due_scan(&process.set));
        if let Some(scanner) = scan {
            self.count("scan");
            let report = scanner.scan();
            pause();
            report();
        }
    }

    /// Half the time it saves its filter first.
    fn end_process(&self) {
        self.count("restart");
        if self.below(2) == 0 {
            self.process().set.save().now_or_never();
            self.step_follower();
        }
        let mismatches = self.mismatches();
        if mismatches > self.events("found_and_deleted") {
            self.fail("an audit blamed a complete source".into());
        }
        self.process.take();
    }

    fn calmly(&self, act: impl FnOnce()) {
        self.is_calm.set(true);
        virtual_time::set_ticking(true);
        act();
        self.is_calm.set(false);
    }

    /// This also teaches the gate the absent answer.
    fn ask_for_missing_keys(&self, count: u32) {
        (0..count)
            .for_each(|_| self.complete(self.next_missing.replace(self.next_missing.get() + 1)));
    }

    /// Sees a new request to its end, with all that are on their way.
    fn complete(&self, key: u32) {
        let process = self.process();
        process.request(key, self.caller());
        while !process.requests.borrow().is_empty() {
            virtual_time::advance(Duration::from_millis(1));
            self.flush_journal();
            self.step_follower();
            self.scan_if_due();
            self.poll_request();
        }
    }

    fn check_recovery(&self) {
        let answered = self.events("missing");
        for _ in 0..200 {
            self.ask_for_missing_keys(3);
            if self.events("missing") > answered {
                return;
            }
            // After a futile scan of a minute, the next may be 99 minutes away.
            virtual_time::advance(Duration::from_secs(600));
            self.exports.borrow_mut().iter_mut().for_each(|exports| exports.publish(self, false));
        }
        // An overfull filter says "maybe", and a suspended route takes 1,000 misses to resume.
        let is_overfull = self
            .process()
            .set
            .status()
            .filter
            .is_some_and(|filter| filter.estimated_false_positive_ratio > 0.5);
        if !is_overfull && self.mismatches() == 0 {
            self.fail(format!("answers never resumed: {:?}", self.process().set.status().health));
        }
    }

    fn mismatches(&self) -> u64 {
        self.process().gate.status().routes[0].audit_mismatches
    }

    /// The time, and how many commits came before it.
    pub fn arrival(&self) -> (Moment, usize) {
        (Moment::now(), self.database.borrow().commits.len())
    }

    pub fn exists_since(&self, key: u32) -> Option<usize> {
        self.database.borrow().since.get(&key).copied()
    }

    /// A denial is wrong if the key has existed ever since the request arrived.
    pub fn check_denial(&self, key: u32, commits_at_arrival: usize) {
        self.count("denial");
        if self.exists_since(key).is_some_and(|since| since <= commits_at_arrival) {
            self.fail(format!("key {key} exists, and was denied"));
        }
    }

    /// A local answer is wrong unless the service would give the same to this very client.
    pub fn check_answer(&self, caller: Caller, key: u32, sent: &[u8]) {
        let own = caller.absent_answer(key);
        if own.status != 404 || !own.content.is_some_and(|own| sent.ends_with(&own.body)) {
            self.fail(format!("{caller:?} got {}", String::from_utf8_lossy(sent)));
        }
        if let Caller::Guest = caller {
            self.count("leased");
        }
    }

    /// Most are anonymous, so that an answer is learned within a schedule.
    fn caller(&self) -> Caller {
        if self.below(4) == 0 { self.one_of(Caller::ALL) } else { Caller::Anonymous }
    }

    pub fn fault(&self) -> Option<Fault> {
        let (event, fault) = match self.below(100) {
            _ if self.is_calm.get() => return None,
            0..2 => ("outage", Fault::Outage),
            2 => ("panic", Fault::Panic),
            _ => return None,
        };
        self.count(event);
        Some(fault)
    }

    /// Not a panic, which the follower would catch.
    fn fail(&self, fault: String) {
        self.report.borrow_mut().fault.get_or_insert(fault);
    }

    pub fn count(&self, event: &'static str) {
        *self.report.borrow_mut().events.entry(event).or_default() += 1;
    }

    pub fn events(&self, event: &str) -> u64 {
        self.report.borrow().events.get(event).copied().unwrap_or(0)
    }

    fn process(&self) -> Rc<Process> {
        self.process.borrow().clone().unwrap()
    }

    fn row(&self) -> Option<Row> {
        Some(Row { key: self.below(KEYS.into()) as u8, is_upper: self.below(2) == 0 })
    }

    fn below(&self, bound: u32) -> u32 {
        self.random.borrow_mut().u32(..bound)
    }

    fn one_of<T: Copy, const N: usize>(&self, choices: [T; N]) -> T {
        choices[self.below(N as u32) as usize]
    }
}
