//! Runs the real gate and follower on one thread and a virtual clock, in an order that a seed
//! decides, and checks each "absent" against a plain set of keys.
//!
//! `SIMULATION_SEEDS=0..1000000` chooses the schedules.

mod caller;
mod database;
mod exports;
#[cfg(feature = "model-check")]
mod model_check;
mod process;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use database::Bug;
use world::{Report, World};

fn run(seeds: Range<u64>, bug: Option<Bug>) -> impl Iterator<Item = (u64, Report)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    // Journals are real files, and are synced.
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let first_gate = process::gate_without_routes();
    seeds.map(move |seed| {
        // Timers need a runtime. It never runs, so they never fire.
        let _entered = runtime.enter();
        (seed, World::run(seed, bug, folder.path(), &first_gate))
    })
}

#[test]
fn no_schedule_gets_a_wrong_absent_and_each_ends_with_answers() {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..1000".into());
    let (first, end) = seeds.split_once("..").expect("a range like 0..1000");
    let mut totals = BTreeMap::new();
    for (seed, report) in run(first.parse().unwrap()..end.parse().unwrap(), None) {
        assert_eq!(report.fault, None, "seed {seed}");
        report
            .events
            .into_iter()
            .for_each(|(event, count)| *totals.entry(event).or_insert(0) += count);
    }
    println!("{totals:#?}");
    if end.parse::<u64>().unwrap() - first.parse::<u64>().unwrap() >= 1000 {
        for event in [
            "missing",
            "audit",
            "retry",
            "credential",
            "refused_client",
            "leased",
            "stale",
            "resume",
            "gap",
            "panic",
            "probe",
            "open_write",
            "written",
            "cut export",
            "clock step",
            "lost journal",
            "lost filter",
        ] {
            assert!(totals.get(event) > Some(&10), "too few of {event}");
        }
    }
}

#[test]
fn a_seed_always_gives_the_same_schedule() {
    assert!(run(0..60, None).eq(run(0..60, None)));
}

#[test]
fn planted_bugs_are_found() {
    for bug in [
        Bug::SkippedBarrier,
        Bug::SwapBeforeCatchUp,
        Bug::ReplayedDelete,
        Bug::UnderstatedLag,
        Bug::CutCalledComplete,
        Bug::WrongRule,
    ] {
        let is_wrong =
            |report: &Report| report.fault.as_ref().is_some_and(|fault| fault.contains("denied"));
        let found = run(0..3000, Some(bug)).find(|(_, report)| is_wrong(report));
        println!("{bug:?}: seed {:?}", found.as_ref().map(|(seed, _)| seed));
        assert!(found.is_some(), "{bug:?}");
    }
}
