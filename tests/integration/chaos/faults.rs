//! Each fault is over when its function returns.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use rlimit::Resource;

use super::stage::{SETS, Stage};
use crate::harness::*;

type Fault = fn(&Stage, &mut Rng);

pub const FAULTS: [(&str, Fault); 21] = [
    ("kill -9", |stage, _| stage.gates[1].lock().restart("KILL", || {})),
    ("restart", |stage, _| stage.gates[1].lock().restart("TERM", || {})),
    ("reload", |stage, random| stage.gates[random.usize(..2)].lock().signal("HUP")),
    ("gate paused", |stage, random| {
        let gate = stage.gates[random.usize(..2)].lock();
        pause(|signal| gate.signal(signal));
    }),
    ("full disk", fill_disk),
    ("Redis failover", fail_over),
    ("no file may grow", |stage, random| limit(stage, random, Resource::FSIZE, 0)),
    ("no file descriptors", |stage, random| limit(stage, random, Resource::NOFILE, 3)),
    ("read-only state_dir", make_state_read_only),
    ("damaged state_dir", damage_state),
    ("database file replaced", replace_database),
    ("change log emptied", empty_change_log),
    ("PostgreSQL crashed", |stage, _| stage.postgres.lock().restart("")),
    ("PgBouncer restarted", |stage, _| {
        let pooler = &mut stage.pooler.lock();
        pooler.stop();
        pooler.start("pgbouncer settings");
    }),
    ("WAL vacuumed and truncated", |stage, _| {
        stage.execute(1, "VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    }),
    ("MariaDB restarted", |stage, _| stage.mariadb.lock().restart("")),
    ("MariaDB paused", |stage, _| {
        let database = stage.mariadb.lock();
        pause(|signal| database.daemon.signal(signal));
    }),
    ("Redis restarted", |stage, _| {
        let redis = &mut stage.redis.lock().0;
        redis.stop();
        redis.start(Redis::SERVE);
    }),
    ("Redis paused", |stage, _| pause(|signal| stage.redis.lock().0.signal(signal))),
    ("service hangs", |stage, _| for_a_while(&stage.moods.hangs)),
    ("service flaps", |stage, _| for_a_while(&stage.moods.flaps)),
];

/// Longer than the barrier's timeout, and than the service's.
fn wait() {
    std::thread::sleep(Duration::from_millis(800));
}

fn pause(mut send: impl FnMut(&str)) {
    send("STOP");
    wait();
    send("CONT");
}

fn for_a_while(mood: &AtomicBool) {
    mood.store(true, Relaxed);
    wait();
    mood.store(false, Relaxed);
}

/// A rebuild opens the source again, and saves its filter.
fn rebuild_all(gate: &Gate) {
    SETS.iter().for_each(|set| gate.act(&format!("/sets/{set}/rebuild")));
}

fn limit(stage: &Stage, random: &mut Rng, resource: Resource, to: u64) {
    let gate = stage.gates[random.usize(..2)].lock();
    let (process, mut soft, mut hard) = (gate.process.id().cast_signed(), 0, 0);
    rlimit::prlimit(process, resource, None, Some((&mut soft, &mut hard))).unwrap();
    rebuild_all(&gate);
    rlimit::prlimit(process, resource, Some((to, hard)), None).unwrap();
    wait();
    rlimit::prlimit(process, resource, Some((soft, hard)), None).unwrap();
}

fn fill_disk(stage: &Stage, _: &mut Rng) {
    stage.disk.fill();
    rebuild_all(&stage.gates[0].lock());
    wait();
    stage.disk.clear();
}

/// The second gate moves to the new primary, while the first stays on the old one for a while.
fn fail_over(stage: &Stage, _: &mut Rng) {
    let old = &mut *stage.redis.lock();
    let new = old.follower();
    new.run("REPLICAOF NO ONE");
    stage.redis_names[1].point_to(new.0.port);
    stage.redis_names[1].close_connections();
    (0..9).for_each(|_| wait());
    stage.redis_names[0].point_to(new.0.port);
    (0..4).for_each(|_| wait());
    *old = new;
}

fn make_state_read_only(stage: &Stage, _: &mut Rng) {
    let gate = stage.gates[1].lock();
    // It fails on a draft that is renamed under its hands, and goes on with the rest.
    let chmod = |mode| {
        Command::new("chmod")
            .args(["-fR", mode, "state"])
            .current_dir(gate.folder())
            .status()
            .unwrap()
    };
    chmod("u-w");
    rebuild_all(&gate);
    wait();
    chmod("u+w");
}

fn damage_state(stage: &Stage, random: &mut Rng) {
    let gate = &mut stage.gates[1].lock();
    let state = gate.folder().join("state");
    gate.restart("KILL", || {
        let files = state.read_dir().unwrap().map(|entry| entry.unwrap().path());
        // The loss of an outgrown filter waits for an operator's word.
        for path in files.filter(|path| path.extension() != Some("older".as_ref())) {
            let mut bytes = std::fs::read(&path).unwrap();
            let place = random.usize(..=bytes.len());
            match random.u8(..6) {
                0 => bytes.truncate(place),
                1 => bytes[place..].iter_mut().take(64).for_each(|byte| *byte = random.u8(..)),
                2 => {
                    std::fs::remove_file(path).unwrap();
                    continue;
                }
                _ => {}
            }
            std::fs::write(path, bytes).unwrap();
        }
    });
}

/// The writer then goes on in the new file, which the gates must find.
fn replace_database(stage: &Stage, _: &mut Rng) {
    let database = &mut *stage.sqlite[2].lock();
    let copy = database.path.with_extension("copy");
    database.execute(&format!("VACUUM INTO '{}'", copy.display()));
    std::fs::rename(copy, &database.path).unwrap();
    database.connection = rusqlite::Connection::open(&database.path).unwrap();
    database.execute("PRAGMA busy_timeout = 30000; PRAGMA synchronous = off");
}

fn empty_change_log(stage: &Stage, _: &mut Rng) {
    let log = format!("bloomgate_{CHANGE_LOG}");
    stage.execute(0, &format!("BEGIN IMMEDIATE; DELETE FROM {log}; INSERT INTO {log} (nonce) VALUES (random()); COMMIT"));
    stage.execute(4, &format!("DELETE FROM bloomgate.log_{CHANGE_LOG}"));
}
