//! What is particular to SQLite: journal modes, locks, and files that are swapped.

use std::time::Duration;

use crate::harness::*;

/// Rebuilds run throughout. Every hundredth race starts from a gate that is answering.
fn write_then_read(journal_mode: &str) {
    let database = Sqlite::new(journal_mode, 100);
    let mut scene = Scene::over(&database, "rebuild_every: 10ms");
    for number in 100..10_100 {
        if number % 101 == 0 {
            scene.await_answers();
        }
        match number % 2 {
            0 => database.insert(&stored(number)),
            _ => database.rename(&stored(number - 1), &stored(number)),
        }
        scene.assert_finds(&stored(number));
    }
    assert!(scene.gate.set_status()["scans"].as_u64().unwrap() >= 100);
}

#[test]
fn a_commit_is_visible_to_the_next_request_in_wal_mode() {
    write_then_read("wal");
}

#[test]
fn a_commit_is_visible_to_the_next_request_with_a_rollback_journal() {
    write_then_read("delete");
}

#[test]
fn sets_of_no_key_and_one_key_work() {
    let database = Sqlite::new("truncate", 0);
    let mut scene = Scene::over(&database, "");
    database.insert(&stored(1));
    scene.await_answers();
    scene.assert_finds(&stored(1));
    assert_eq!(scene.gate.metric("filter_keys", ""), 1.0);
}

#[test]
fn a_query_can_unite_tables_and_compute_keys() {
    let database = Sqlite::new("wal", 10);
    database.execute("INSERT INTO visits VALUES (12345678)");
    let source = format!(
        "{{ {}, query: \"SELECT name FROM users UNION SELECT 'yes' || page FROM visits\" }}",
        database.location()
    );
    let yaml = format!("sets: {{ users: {{ source: {source}, freshness: live }} }}\n{USER_ROUTE}");
    let mut scene = Scene::start(Service::start(directory), &yaml);
    scene.await_answers();
    scene.assert_finds(&stored(3));
    scene.assert_finds("yes12345678");
}

#[test]
fn a_file_that_is_renamed_or_copied_over_is_noticed() {
    for rename in [true, false] {
        let (database, replacement) = (Sqlite::new("delete", 10), Sqlite::new("delete", 0));
        replacement.fill(20..30);
        let mut scene = Scene::over(&database, "");
        match rename {
            true => std::fs::rename(&replacement.path, &database.path).unwrap(),
            false => drop(std::fs::copy(&replacement.path, &database.path).unwrap()),
        }
        scene.assert_finds(&stored(25));
        scene.await_answers();
        scene.assert_finds(&stored(26));
        if rename {
            // The service may still be reading the old file.
            scene.assert_finds(&stored(5));
        }
    }
}

#[test]
fn a_switch_to_wal_is_noticed() {
    let database = Sqlite::new("delete", 10);
    let mut scene = Scene::over(&database, "");
    database.execute("PRAGMA journal_mode = wal");
    for number in 20..23 {
        database.insert(&stored(number));
        scene.assert_finds(&stored(number));
        scene.await_answers();
    }
}

#[test]
fn a_scan_that_fails_half_way_is_never_used() {
    let database = Sqlite::new("wal", 1000);
    let mut scene = Scene::over(&database, "");
    database.execute("INSERT INTO users (name) VALUES (x'00ff'), ('yes99999999')");
    eventually("the failure is reported", || {
        !scene.denies(&missing())
            && scene.gate.set_status()["scan_error"].to_string().contains("binary")
    });
    scene.assert_never_answers();
    database.execute("DELETE FROM users WHERE name = x'00ff'");
    scene.await_answers();
}

#[test]
fn requests_are_forwarded_before_any_filter_exists() {
    let database = Sqlite::new("delete", 10);
    database.execute("BEGIN EXCLUSIVE");
    let mut scene =
        Scene::start(Service::start(directory), &format!("{}\n{USER_ROUTE}", database.set("")));
    scene.assert_finds(&stored(1));
    assert_eq!(
        (scene.gate.forwards("no_filter"), scene.gate.admin_get("/readyz").status()),
        (1.0, 200)
    );
    database.execute("COMMIT");
    scene.await_answers();
}

#[test]
fn scans_never_hold_up_an_impatient_writer_or_a_checkpoint() {
    let keys = std::env::var("BLOOMGATE_TEST_ROWS").map_or(500_000, |rows| rows.parse().unwrap());
    let database = Sqlite::new("delete", keys);
    database.connection.busy_timeout(Duration::from_millis(100)).unwrap();
    for (journal_mode, write) in [
        ("delete", "INSERT INTO visits VALUES (1)"),
        ("wal", "INSERT INTO visits VALUES (1); PRAGMA wal_checkpoint(TRUNCATE)"),
    ] {
        database.execute(&format!("PRAGMA journal_mode = {journal_mode}"));
        let scene = Scene::start(Service::start(directory), &database.set("rebuild_every: 10ms"));
        let mut truncations = 0;
        eventually("a scan among writes", || {
            database.execute(write);
            truncations += usize::from(
                database.path.with_extension("db-wal").metadata().is_ok_and(|wal| wal.len() == 0),
            );
            scene.gate.set_status()["filter"]["keys"] == keys
        });
        assert_eq!(truncations > 0, journal_mode == "wal");
    }
}

#[test]
fn a_replaced_file_with_keys_that_were_never_read_is_not_spoken_for() {
    let (database, replacement) = (Sqlite::new("delete", 10), Sqlite::new("delete", 10));
    let mut scene = Scene::over(&database, "");
    database.insert(&stored(50));
    std::fs::rename(&replacement.path, &database.path).unwrap();
    eventually("the new file is read", || {
        scene.status_of(&missing());
        scene.gate.set_status()["stale_because"].to_string().contains("replaced")
    });
    scene.assert_never_answers();
}

#[test]
fn changes_that_no_request_cares_about_cause_no_scan() {
    let database = Sqlite::new("delete", 10);
    let scene = Scene::over(&database, "");
    database.insert(&stored(50));
    scene.gate.await_set("the change is noticed", |set| set["state"] == "stale");
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(scene.gate.set_status()["scans"], 1);
}

#[test]
fn the_log_prunes_itself_and_a_gap_or_a_restore_is_noticed() {
    let database = Sqlite::new("delete", 10);
    database.changelog("install");
    let mut scene = Scene::over(&database, "");
    let backup = std::fs::read(&database.path).unwrap();
    database.insert(&stored(20));
    scene.assert_finds(&stored(20));
    // The restored file reuses the log's ids and the header's change counter.
    scene.gate.signal("STOP");
    std::fs::write(&database.path, backup).unwrap();
    let restored = rusqlite::Connection::open(&database.path).unwrap();
    restored.execute("INSERT INTO users (name) VALUES (?1)", [stored(21)]).unwrap();
    scene.gate.signal("CONT");
    scene.assert_finds(&stored(21));
    scene.await_answers();

    database.connection.release_memory().unwrap();
    database.fill(100..120_000);
    scene.assert_finds(&stored(100));
    let log: String = restored
        .query_row("SELECT tbl_name FROM sqlite_schema WHERE name LIKE '%prune'", [], |row| {
            row.get(0)
        })
        .unwrap();
    assert!(
        restored
            .query_row(&format!("SELECT count(*) < 101000 FROM {log}"), [], |row| row
                .get::<_, bool>(0))
            .unwrap()
    );
    assert!(scene.gate.log().contains("gap"));
}

#[test]
fn every_way_to_write_a_key_reaches_the_log() {
    let database = Sqlite::new("wal", 10);
    database.changelog("install");
    let mut scene = Scene::over(&database, "filter: counting");
    for (number, write) in [
        "REPLACE INTO users VALUES (1, 'KEY')",
        "INSERT OR IGNORE INTO users (name) VALUES ('KEY'), ('KEY')",
        "INSERT INTO users VALUES (2, '') ON CONFLICT DO UPDATE SET name = 'KEY'",
        "BEGIN; INSERT INTO users VALUES (99, 'KEY'); DELETE FROM users WHERE id = 99; INSERT INTO users VALUES (98, 'KEY'); COMMIT",
        "CREATE TRIGGER quiet AFTER INSERT ON users BEGIN SELECT RAISE(IGNORE); END; INSERT INTO users (name) VALUES ('KEY')",
        "INSERT INTO users (name) VALUES ('KEY')",
    ]
    .iter()
    .enumerate()
    {
        database.execute(&write.replace("KEY", &stored(100 + number)));
        scene.assert_finds(&stored(100 + number));
        scene.await_answers();
    }
    assert!(scene.gate.set_status()["tracking"]["change_log_fault"].to_string().contains("quiet"));
}

#[test]
fn a_row_that_stays_when_another_trigger_fails_is_found() {
    for body in ["INSERT INTO seen VALUES (1)", "INSERT INTO visits VALUES (1)"] {
        let database = Sqlite::new("wal", 10);
        database.changelog("install");
        database.execute(&format!(
            "CREATE TABLE seen (n UNIQUE); INSERT INTO seen VALUES (1);
             CREATE TRIGGER nested AFTER INSERT ON visits BEGIN SELECT RAISE(FAIL, 'no'); END;
             CREATE TRIGGER later AFTER INSERT ON users BEGIN {body}; END"
        ));
        let mut scene = Scene::over(&database, "");
        for (number, method) in [(100, "wal"), (101, "change_log")] {
            eventually(method, || {
                scene.denies(&missing()) && scene.gate.set_status()["tracking"]["method"] == method
            });
            let insert = format!("INSERT OR FAIL INTO users (name) VALUES ('{}')", stored(number));
            assert!(database.connection.execute_batch(&insert).is_err());
            scene.assert_finds(&stored(number));
            scene.assert_spares_misses();
            // This makes the log's triggers the newest, which run first.
            database.changelog("install");
        }
    }
}
