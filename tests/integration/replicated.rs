//! A database that is swapped, cloned, failed over or one node of several.

use crate::harness::*;

#[test]
fn a_clone_that_is_renamed_into_place_is_scanned() {
    let database = Postgres::new(0);
    database.execute("CREATE DATABASE app");
    database.session_in("app").execute("CREATE TABLE users (name text UNIQUE)");
    let set = database.set("").replace("/postgres'", "/app'");
    changelog("install", &set);
    database.execute("CREATE DATABASE first TEMPLATE app");
    database.execute("CREATE DATABASE second TEMPLATE app");
    for (clone, number) in [("first", 1), ("second", 2)] {
        database
            .session_in(clone)
            .execute(&format!("INSERT INTO users VALUES ('{}')", stored(number)));
    }
    let mut scene = Scene::start(Service::start(directory), &format!("{set}\n{USER_ROUTE}"));
    let swap = |clone: &str| {
        database.execute("ALTER DATABASE app ALLOW_CONNECTIONS false");
        database.execute("DROP DATABASE app (FORCE)");
        database.execute(&format!("ALTER DATABASE {clone} RENAME TO app"));
    };
    scene.await_answers();
    swap("first");
    scene.assert_spares_misses();
    scene.assert_finds(&stored(1));
    scene.restart("TERM", || swap("second"));
    scene.assert_spares_misses();
    scene.assert_finds(&stored(2));
}

#[test]
fn a_transaction_that_was_prepared_before_a_crash_is_found_once_it_commits() {
    let mut database = Postgres::new(10);
    database.changelog("install");
    database.execute(
        "BEGIN; INSERT INTO users (name) VALUES ('yes00000500'); PREPARE TRANSACTION 'one'",
    );
    database.restart("true");
    let mut scene = Scene::over(&database, "");
    scene.assert_spares_misses();
    database.execute("COMMIT PREPARED 'one'");
    scene.assert_finds(&stored(500));
    scene.assert_spares_misses();
}

#[test]
fn a_new_primary_is_noticed_although_the_old_one_stays_up() {
    let (old, new) = (Postgres::new(10), Postgres::new(20));
    let target = Relay::to(old.daemon.port);
    let set = old.set("").replace(&old.daemon.port.to_string(), &target.port.to_string());
    let mut scene = Scene::start(Service::start(directory), &format!("{set}\n{USER_ROUTE}"));
    scene.await_answers();
    target.point_to(new.daemon.port);
    eventually("a scan of the new primary", || {
        scene.denies(&missing()) && scene.gate.set_status()["filter"]["keys"] == 20
    });
    scene.assert_finds(&stored(15));
    scene.assert_spares_misses();
}

#[test]
fn a_new_primary_behind_a_pooler_is_noticed() {
    let (old, new) = (Postgres::new(10), Postgres::new(20));
    let target = Relay::to(old.daemon.port);
    let pooler = start_pgbouncer(target.port, "transaction");
    let mut scene = Scene::over(&Indirect(&old, pooler.port), "");
    // Both servers have run as many transactions, so their snapshots look alike.
    scene.gate.signal("STOP");
    target.point_to(new.daemon.port);
    target.close_connections();
    scene.gate.signal("CONT");
    scene.assert_spares_misses();
    scene.assert_finds(&stored(15));
}

#[test]
fn a_mysql_reader_is_refused_and_a_galera_node_is_made_to_catch_up() {
    let mut database = Mariadb::new(10);
    // Galera keeps its own tables there.
    database.execute("CREATE DATABASE mysql");
    database.restart("--innodb-read-only=1");
    let yaml = format!("{}\n{USER_ROUTE}", database.set("match: case_insensitive"));
    let mut scene = Scene::start(Service::start(directory), &yaml);
    scene.gate.await_set("the refusal", |set| set["scan_error"].to_string().contains("read-only"));
    scene.assert_never_answers();

    database.restart(&format!(
        "--binlog-format=row --wsrep-on=1 --wsrep-provider=/usr/lib/galera/libgalera_smm.so \
         --wsrep-cluster-address=gcomm:// --wsrep-node-address=127.0.0.1 \
         '--wsrep-provider-options=gcache.size=4M;gmcast.listen_addr=tcp://127.0.0.1:{}'",
        free_port()
    ));
    scene.await_answers();
    let waits = || {
        database.number("SELECT variable_value + 0 FROM information_schema.global_status WHERE variable_name = 'wsrep_causal_reads'")
    };
    // A node that has just started can hold a causal read for longer than a barrier may take.
    eventually("each miss is spared after a causal read", || {
        let before = waits();
        scene.spared(100) > 0.9 && waits() >= before + 90
    });
}
