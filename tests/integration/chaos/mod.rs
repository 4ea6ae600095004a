//! Two gates over nine sets, with writers and readers, while one fault follows another.
//!
//! Each fault comes once, or as often as fits into `CHAOS_SECONDS`.

mod faults;
mod stage;
mod traffic;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use faults::FAULTS;
use stage::{SETS, Stage};
use traffic::History;

const RECOVERY_LIMIT: Duration = Duration::from_secs(90);

/// Ends the traffic, also when a check fails.
struct Curtain<'a>(&'a History);

impl Drop for Curtain<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

/// Waits until each gate has answered new misses of each set itself.
fn await_answers(stage: &Stage, history: &History, after: &str) -> Duration {
    let (started, before) = (Instant::now(), history.local_answers());
    // More than could have been on their way already.
    let silent =
        || history.local_answers().iter().zip(&before).position(|(now, before)| *now < before + 40);
    while let Some(index) = silent() {
        let (gate, set) = (index / SETS.len(), SETS[index % SETS.len()]);
        let status = || stage.gates[gate].lock().status();
        assert!(
            started.elapsed() < RECOVERY_LIMIT,
            "no answers for {set} after {after}: {}",
            status()
        );
        assert_eq!(*history.wrong.lock(), [""; 0], "after {after}");
        std::thread::sleep(Duration::from_millis(10));
    }
    started.elapsed()
}

#[test]
fn no_fault_causes_a_wrong_answer_and_local_answers_resume_after_each() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let duration = Duration::from_secs(number("CHAOS_SECONDS").unwrap_or(0));
    let mut random = fastrand::Rng::with_seed(number("CHAOS_SEED").unwrap_or(1));
    let (stage, history) = (Stage::new(), History::new());
    let (mut recoveries, mut memory) = (BTreeMap::<_, Vec<Duration>>::new(), Vec::new());
    // A short run shares the machine with the other tests.
    let rest = Duration::from_millis(if duration.is_zero() { 20 } else { 2 });
    std::thread::scope(|scope| {
        let _curtain = Curtain(&history);
        traffic::start(scope, &stage, &history, rest);
        await_answers(&stage, &history, "the start");
        let started = Instant::now();
        while recoveries.is_empty() || started.elapsed() < duration {
            let mut round = FAULTS;
            random.shuffle(&mut round);
            // A gate that loses its journal returns as a new replica, and a Redis that restarts
            // soon afterwards waits for the old one until an operator dismisses it.
            round.sort_by_key(|(name, _)| *name == "damaged state_dir");
            for (name, inject) in round {
                inject(&stage, &mut random);
                recoveries.entry(name).or_default().push(await_answers(&stage, &history, name));
                memory.push(stage.gates[0].lock().memory_bytes() as f64 / 1e6);
            }
        }
        println!("{:.0?} of faults", started.elapsed());
    });

    println!("| Fault | Times | Slowest recovery, s |\n|---|--:|--:|");
    for (name, times) in &recoveries {
        println!("| {name} | {} | {:.1} |", times.len(), times.iter().max().unwrap().as_secs_f64());
    }
    let quarters: Vec<f64> = memory
        .chunks(memory.len().div_ceil(4))
        .map(|part| part.iter().sum::<f64>() / part.len() as f64)
        .collect();
    println!("{} faults; {history}; the steady gate's MB by quarter: {quarters:.1?}", memory.len());
    println!("its cache: {}", stage.gates[0].lock().status()["cache"]);
    assert_eq!(*history.wrong.lock(), [""; 0]);
    assert!(quarters[3] < quarters[1] * 1.1 + 16.0, "memory grows");
    for gate in &stage.gates {
        assert!(!gate.lock().log().contains("panicked"));
        assert_eq!(gate.lock().metric("audit_mismatches_total", ""), 0.0);
    }
}
