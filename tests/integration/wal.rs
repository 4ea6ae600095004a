//! SQLite's write-ahead log as the way to follow changes.

use crate::harness::*;

#[test]
fn keys_are_found_across_checkpoints_and_restarts_of_the_log() {
    let database = Sqlite::new("wal", 20_000);
    let mut scene = Scene::over(&database, "");
    let mut random = fastrand::Rng::with_seed(1);
    for first in (50_000..51_000).step_by(5) {
        // The gate is asked only after several commits, which a restarted log may have overwritten.
        for number in first..first + 5 {
            // Each key lies on another leaf than the last, so that no later page shows it.
            database.rename(&stored(number * 997 % 20_000), &stored(number));
            let mode = random.choice(["PASSIVE", "FULL", "RESTART", "TRUNCATE"]).unwrap();
            if random.u8(..4) == 0 {
                database.execute(&format!(
                    "PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint({mode}); PRAGMA busy_timeout = 30000"
                ));
            }
        }
        (first..first + 5).for_each(|number| scene.assert_finds(&stored(number)));
    }
    scene.assert_spares_misses();
    assert_eq!(scene.following(), "wal");
}

#[test]
fn keys_are_found_in_every_layout_of_a_row() {
    for (table, row) in [
        ("(text TEXT, name TEXT)", "hex(randomblob(9000)), KEY"),
        ("(name TEXT, text TEXT)", "KEY, hex(randomblob(9000))"),
        ("(text TEXT, name TEXT PRIMARY KEY) WITHOUT ROWID", "'a', KEY"),
        ("(text TEXT, name BLOB)", "'a', CAST(KEY AS BLOB)"),
        ("(text TEXT, name TEXT AS (lower(text)))", "upper(KEY)"),
    ] {
        let database = Sqlite::new("wal", 0);
        database.execute(&format!("DROP TABLE users; CREATE TABLE users {table}"));
        let insert = |number| {
            let row = row.replace("KEY", &format!("'{}'", stored(number)));
            database.execute(&format!("INSERT INTO users VALUES ({row})"));
        };
        insert(0);
        let mut scene = Scene::over(&database, "");
        for number in 1..300 {
            insert(number);
            scene.assert_finds(&stored(number));
            // An update of the same length rewrites only the pages that differ.
            let change =
                format!("= replace(name, '{}', '{}')", stored(number), stored(number + 5000));
            if database
                .connection
                .execute_batch(&format!(
                    "UPDATE users SET name {change} WHERE name = '{}'",
                    stored(number)
                ))
                .is_ok_and(|()| database.connection.changes() == 1)
            {
                scene.assert_finds(&stored(number + 5000));
            }
        }
        scene.assert_spares_misses();
    }
}

#[test]
fn a_vacuum_a_rollback_and_a_large_transaction_lose_no_key() {
    let database = Sqlite::new("wal", 1000);
    let mut scene = Scene::over(&database, "");
    database.execute("PRAGMA cache_size = 10; DELETE FROM users WHERE id % 2; VACUUM");
    database.insert(&stored(5000));
    scene.assert_finds(&stored(5000));
    database
        .execute("BEGIN; INSERT INTO users (name) SELECT name || hex(randomblob(500)) FROM users");
    scene.assert_spares_misses();
    database.execute("ROLLBACK");
    database.fill(10_000..60_000);
    (10_000..60_000).step_by(101).for_each(|number| scene.assert_finds(&stored(number)));
    scene.assert_spares_misses();
}

#[test]
fn a_backup_that_is_copied_over_a_checkpointed_file_is_noticed() {
    let (database, backup) = (Sqlite::new("wal", 10), Sqlite::new("wal", 20));
    backup.execute("PRAGMA wal_checkpoint(TRUNCATE)");
    let mut scene = Scene::over(&database, "");
    // Between two polls, the checkpoint could pass for the cause of the copy's writes.
    scene.gate.signal("STOP");
    database.execute("PRAGMA wal_checkpoint(TRUNCATE)");
    // A copy in this process would drop its locks on the file.
    run(std::process::Command::new("cp").args([&backup.path, &database.path]));
    scene.gate.signal("CONT");
    scene.assert_finds(&stored(15));
    scene.assert_spares_misses();
    scene.assert_finds(&stored(16));
}
