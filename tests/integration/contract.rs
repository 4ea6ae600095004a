//! What every live database must do, however its changes are followed.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::harness::*;

const PROBE: &str = "match: exact";

/// Every request follows a commit, to the key table or another, so the database never rests.
/// Another client commits about 200 times a second meanwhile.
fn stays_current_while_busy(database: &dyn Database, settings: &str, method: &str) {
    let mut scenes = [(); 2].map(|()| Scene::over(database, settings));
    assert_eq!(scenes[0].following(), method);
    let (write, (end, ended)) = (database.another_writer(), mpsc::channel::<()>());
    let other_client = std::thread::spawn(move || {
        let goes_on =
            || ended.recv_timeout(Duration::from_millis(4)) == Err(RecvTimeoutError::Timeout);
        for number in (0..).take_while(|_| goes_on()) {
            write(&match number % 2 {
                0 => format!("INSERT INTO users (name) VALUES ('other{}')", fastrand::u64(..)),
                _ => "INSERT INTO visits VALUES (2)".into(),
            });
        }
    });
    let (races, mut spared) = (10_000, 0);
    for number in 100..100 + races {
        match number % 2 {
            0 => database.insert(&stored(number)),
            _ => database.rename(&stored(number - 1), &stored(number)),
        }
        // The second replica is asked now and then, so that it also catches up on many changes.
        let replicas = if number % 10 == 0 { 2 } else { 1 };
        scenes[..replicas].iter_mut().for_each(|scene| scene.assert_finds(&stored(number)));
        if number % 5 == 0 {
            database.execute("INSERT INTO visits VALUES (1)");
            spared += usize::from(scenes[0].spares_a_miss());
        }
    }
    drop(end);
    other_client.join().unwrap();
    println!("{method}: spared {spared} of {}", races / 5);
    assert!(spared * 100 >= races / 5 * 98, "spared {spared}: {}", scenes[0].gate.status());
}

fn survives_a_migration(database: &dyn Database, settings: &str) {
    let mut scene = Scene::over(database, settings);
    database.execute(
        "CREATE TABLE new_users (id integer, name varchar(50) UNIQUE); INSERT INTO new_users SELECT id, name FROM users;
         INSERT INTO new_users VALUES (0, 'yes77777777'); DROP TABLE users; ALTER TABLE new_users RENAME TO users",
    );
    scene.assert_finds("yes77777777");
    for number in 50_000..50_003 {
        scene.await_answers();
        database.insert(&stored(number));
        scene.assert_finds(&stored(number));
    }
}

fn may_lag_by_max_staleness_and_no_more(database: &dyn Database, settings: &str) {
    let mut scene = Scene::over(database, &format!("max_staleness: 100ms, {settings}"));
    database.insert(&stored(60_000));
    std::thread::sleep(Duration::from_millis(101));
    scene.assert_finds(&stored(60_000));
}

fn keeps_the_contract_with_a_probe(database: &dyn Database) {
    stays_current_while_busy(database, PROBE, "probe");
    may_lag_by_max_staleness_and_no_more(database, PROBE);

    let mut loose =
        Scene::start(Service::start(directory), &format!("{}\n{USER_ROUTE}", database.set("")));
    loose.gate.await_set("advice", |set| {
        set["tracking"]["advice"].to_string().contains("match: case_insensitive")
    });
    eventually("the warning", || loose.gate.log().contains("match: case_insensitive"));
    database.insert("Yes-70000000");
    loose.assert_finds("yes70000000");

    let own = database.set("").replace(
        "name }",
        "name, probe: 'SELECT 1 FROM users WHERE name IN ({key}, upper({key}))' }",
    );
    let mut own = Scene::start(Service::start(directory), &format!("{own}\n{USER_ROUTE}"));
    own.await_answers();
    database.insert("YES70000001");
    own.assert_finds("yes70000001");
    assert_eq!((own.following(), own.spared(100) > 0.9), ("probe".into(), true));

    let unindexed =
        database.set("").replace("table: users, column: name", "table: visits, column: page");
    let unindexed = Gate::start(&format!("upstream: http://127.0.0.1:9\n{unindexed}"));
    unindexed.await_set("advice", |set| set["tracking"]["advice"].to_string().contains("INDEX"));
    drop((loose, own, unindexed));

    survives_a_migration(database, PROBE);
}

fn forgets_deleted_keys(database: &dyn Database, kind: &str, first: usize) {
    let mut scene = Scene::over(database, &format!("filter: {kind}"));
    let keys: Vec<String> = (first..first + 500).map(|number| format!("not{number}")).collect();
    keys.iter().for_each(|key| database.insert(key));
    assert!(!scene.denies(&keys[0]));
    database.execute("DELETE FROM users WHERE name LIKE 'not%'");
    scene.await_answers();
    assert!(keys[1..].iter().filter(|key| scene.denies(key)).count() >= 494);
    assert_eq!(scene.gate.set_status()["scans"], 1);
    (0..100).for_each(|number| scene.assert_finds(&stored(number)));
}

fn restarts_warm_only_with_an_unbroken_log(database: &dyn Database, cut_log: &str) {
    let mut scene = Scene::over(database, "filter: cuckoo");
    let saved = scene.gate.folder().join("state/users.filter");
    eventually("the filter is saved", || saved.exists());
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&saved.metadata().unwrap()) & 0o777, 0o600);
    let mut restart = |signal, number, meanwhile: &dyn Fn(), scans: u64| {
        scene.restart(signal, || {
            database.insert(&stored(number));
            meanwhile();
        });
        scene.await_answers();
        scene.assert_finds(&stored(number));
        assert_eq!(scene.gate.set_status()["scans"], scans, "{}", scene.gate.log());
    };
    restart("KILL", 80_000, &|| {}, 0);
    restart("TERM", 80_001, &|| {}, 0);
    restart("TERM", 80_002, &|| database.execute(cut_log), 1);
    restart(
        "TERM",
        80_003,
        &|| std::fs::write(&saved, &std::fs::read(&saved).unwrap()[..500]).unwrap(),
        1,
    );
    assert!(saved.with_extension("damaged").exists());
}

fn keeps_the_contract_with_a_log(database: &dyn Database, cut_log: &str, without_log: &str) {
    database.changelog("install");
    forgets_deleted_keys(database, "cuckoo", 10_000_000);
    forgets_deleted_keys(database, "counting", 20_000_000);
    stays_current_while_busy(database, "", "change_log");
    may_lag_by_max_staleness_and_no_more(database, "");
    restarts_warm_only_with_an_unbroken_log(database, cut_log);
    survives_a_migration(database, "");

    let mut scene = Scene::over(database, "");
    assert!(
        scene.gate.set_status()["tracking"]["change_log_fault"]
            .to_string()
            .contains("changelog install")
    );
    for (action, method) in [("install", "change_log"), ("remove", without_log)] {
        database.changelog(action);
        eventually(method, || scene.denies(&missing()) && scene.following() == method);
        assert!(scene.gate.set_status()["tracking"]["change_log_fault"].is_null());
    }

    database.execute("CREATE TABLE renames (old varchar(50))");
    let united = database.set("").replace(
        "table: users, column: name",
        "query: SELECT name FROM users UNION SELECT old FROM renames",
    );
    database.execute(&changelog("print", &united));
    let mut scene = Scene::start(Service::start(directory), &format!("{united}\n{USER_ROUTE}"));
    scene.await_answers();
    database.execute("INSERT INTO renames VALUES ('yes90000000')");
    scene.assert_finds("yes90000000");
    assert_eq!(scene.following(), "change_log");
}

#[test]
fn sqlite_with_a_probe() {
    keeps_the_contract_with_a_probe(&Sqlite::new("delete", 100));
}

#[test]
fn sqlite_by_its_wal_on_default_settings() {
    let database = Sqlite::new("wal", 100);
    stays_current_while_busy(&database, "", "wal");
    may_lag_by_max_staleness_and_no_more(&database, "");
    survives_a_migration(&database, "");
}

#[test]
fn postgres_through_pgbouncer() {
    for (mode, method) in
        [("transaction", "probe"), ("transaction", "change_log"), ("session", "probe")]
    {
        let database = Postgres::new(100);
        let pooler = start_pgbouncer(database.daemon.port, mode);
        let pooled = Indirect(&database, pooler.port);
        if method == "change_log" {
            pooled.changelog("install");
        }
        stays_current_while_busy(&pooled, "match: case_insensitive", method);
        survives_a_migration(&pooled, PROBE);
    }
}

#[test]
fn sqlite_with_a_log() {
    for (journal_mode, without_log) in [("wal", "wal"), ("delete", "rescan")] {
        let cut = format!(
            "DELETE FROM bloomgate_{CHANGE_LOG}; INSERT INTO bloomgate_{CHANGE_LOG} (nonce) VALUES (1)"
        );
        keeps_the_contract_with_a_log(&Sqlite::new(journal_mode, 100), &cut, without_log);
    }
}

#[test]
fn postgres_with_a_probe() {
    keeps_the_contract_with_a_probe(&Postgres::new(100));
}

#[test]
fn postgres_with_a_log() {
    keeps_the_contract_with_a_log(
        &Postgres::new(100),
        &format!("DELETE FROM bloomgate.log_{CHANGE_LOG}"),
        "rescan",
    );
}

#[test]
fn mariadb_with_a_probe() {
    keeps_the_contract_with_a_probe(&Mariadb::new(100));
}

#[test]
fn a_set_that_outgrows_its_filter_resizes_unless_told_not_to() {
    let database = Sqlite::new("wal", 100);
    database.changelog("install");
    let limits = [
        "",
        "max_memory: 4KiB",
        "capacity: 1000",
        "capacity: 1000, filter: cuckoo",
        "capacity: 1000, filter: counting",
    ];
    let mut scenes = limits.map(|settings| Scene::over(&database, settings));
    database.fill(100..10_000);
    for scene in &mut scenes {
        (0..10_000).step_by(7).for_each(|number| scene.assert_finds(&stored(number)));
    }
    let [free, bounded, fixed @ ..] = &mut scenes;
    free.gate.await_set("a larger filter", |set| set["filter"]["capacity_keys"] == 12_500);
    assert!(free.spared(500) > 0.98);
    bounded.gate.await_set("the largest filter", |set| set["filter"]["size_bytes"] == 4096);
    for scene in fixed {
        let filter = &scene.gate.set_status()["filter"];
        assert_eq!(
            (&filter["saturation_ratio"], &filter["recommended_capacity_keys"]),
            (&10.0.into(), &12_500.into())
        );
    }
}

/// `serve` trusts only a log whose definition it knows, so an installed one must stay known.
#[test]
fn version_1_of_the_change_logs_is_still_followed() {
    let databases: [(&dyn Database, _); 2] = [
        (&Sqlite::new("wal", 10), include_str!("../fixtures/changelog.sqlite.v1.sql")),
        (&Postgres::new(10), include_str!("../fixtures/changelog.postgres.v1.sql")),
    ];
    for (database, fixture) in databases {
        database.execute(fixture);
        let mut scene = Scene::over(database, "");
        database.insert(&stored(500));
        scene.assert_finds(&stored(500));
        scene.assert_spares_misses();
        assert_eq!(
            (scene.following(), scene.gate.set_status()["scans"].take()),
            ("change_log".into(), 1.into())
        );
    }
}
