//! What is particular to database servers: concurrent transactions, replicas, restarts and TLS.

use std::time::{Duration, Instant};

use crate::harness::*;

/// Runs the story once with a probe and once with a change log.
fn both_ways(story: impl Fn(&mut Postgres, &mut Scene)) {
    for has_log in [false, true] {
        let mut database = Postgres::new(100);
        if has_log {
            database.changelog("install");
        }
        let mut scene = Scene::over(&database, "match: exact");
        story(&mut database, &mut scene);
        scene.await_answers();
        assert_eq!(scene.gate.metric("audit_mismatches_total", ""), 0.0);
    }
}

#[test]
fn postgres_commits_are_seen_in_any_order_and_by_any_means() {
    both_ways(|database, scene| {
        let (early, long) = (database.another_session(), database.another_session());
        long.execute("BEGIN; INSERT INTO users (name) VALUES ('yes00001000')");
        for number in (2000..2200).step_by(2) {
            early.execute(&format!("BEGIN; SET LOCAL synchronous_commit = off; SAVEPOINT s; INSERT INTO users (name) VALUES ('{}')", stored(number)));
            database.insert(&stored(number + 1));
            scene.assert_finds(&stored(number + 1));
            early.execute("COMMIT");
            scene.assert_finds(&stored(number));
        }
        assert!(scene.spared(100) > 0.95);
        long.execute("COMMIT");
        scene.assert_finds(&stored(1000));
        database.execute("COPY users (name) FROM PROGRAM 'echo yes00003000'");
        scene.assert_finds(&stored(3000));
        database.execute("SET session_replication_role = replica; INSERT INTO users (name) VALUES ('yes00003001')");
        scene.assert_finds(&stored(3001));
    });
}

#[test]
fn postgres_keys_that_slip_past_the_triggers_are_not_denied() {
    let database = Postgres::new(0);
    database.execute("DROP TABLE users; CREATE TABLE users (name text) PARTITION BY RANGE (name); CREATE TABLE low PARTITION OF users FOR VALUES FROM ('a') TO ('yes1')");
    database.changelog("install");
    let mut scene = Scene::over(&database, "");
    for (key, change) in [
        ("yes00000001", "INSERT INTO low VALUES ('KEY')"),
        (
            "yes20000000",
            "CREATE TABLE high AS SELECT 'KEY' AS name; ALTER TABLE users ATTACH PARTITION high FOR VALUES FROM ('yes1') TO ('z')",
        ),
        (
            "yes00000002",
            "ALTER TABLE low DISABLE TRIGGER ALL; INSERT INTO low VALUES ('KEY'); ALTER TABLE low ENABLE TRIGGER ALL",
        ),
        ("yes00000003", "SET session_replication_role = replica; INSERT INTO low VALUES ('KEY')"),
    ] {
        scene.await_answers();
        database.execute(&change.replace("KEY", key));
        scene.assert_finds(key);
    }
    assert!(
        scene.gate.set_status()["tracking"]["change_log_fault"].to_string().contains("disabled")
    );
}

#[test]
fn the_postgres_log_prunes_itself_and_never_fails_a_write() {
    let database = Postgres::new(0);
    database.changelog("install");
    let log: String = changelog("print", &database.set(""))
        .split_whitespace()
        .find(|word| word.starts_with("bloomgate.log_") && word.ends_with(';'))
        .unwrap()
        .replace(';', "");
    for batch in 0..5 {
        database.execute(&format!(
            "INSERT INTO users (name) SELECT 'bulk{batch}-' || n FROM generate_series(1, 30000) n"
        ));
    }
    assert!(
        (100_000..101_000)
            .contains(&database.session.number(&format!("SELECT count(*) FROM {log}")))
    );
    let mut scene = Scene::over(&database, "");
    database.execute("TRUNCATE users; ALTER TABLE users ALTER name TYPE varchar(40)");
    scene.await_answers();
    database.insert(&stored(1));
    scene.assert_finds(&stored(1));
    database.execute(&format!("INSERT INTO {log} (xid, added, key) VALUES ('99999999', false, 'yes00000001'); ALTER TABLE users ADD note text"));
    scene
        .gate
        .await_set("a restored log", |set| set["tracking"].to_string().contains("another cluster"));
    database.execute(&format!("DROP TABLE {log}; INSERT INTO users (name) VALUES ('yes00000002')"));
    scene.assert_finds(&stored(2));
    database.changelog("install");
    database.execute("ALTER TABLE users DROP name; INSERT INTO users DEFAULT VALUES");
}

#[test]
fn postgres_row_level_security_stops_answers_instead_of_hiding_keys() {
    let database = Postgres::new(10);
    database.execute("CREATE ROLE reader LOGIN PASSWORD 's3cret'; GRANT SELECT ON users TO reader");
    database.changelog("install");
    let yaml = format!("{}\n{USER_ROUTE}", database.set("").replace("admin", "reader"));
    let mut scene = Scene::start(Service::start(directory), &yaml);
    scene.await_answers();
    assert_eq!(scene.gate.set_status()["tracking"]["method"], "change_log");
    database.execute("ALTER TABLE users ENABLE ROW LEVEL SECURITY");
    scene
        .gate
        .await_set("the error", |set| set["scan_error"].to_string().contains("row-level security"));
    scene.assert_never_answers();
    database.execute("ALTER ROLE reader BYPASSRLS");
    scene.await_answers();
    scene.assert_finds(&stored(1));
}

#[test]
fn postgres_restarts_restores_and_standbys_are_noticed() {
    both_ways(|database, scene| {
        database.restart("cp -a data backup");
        (0..20).for_each(|number| database.insert(&stored(500 + number)));
        scene.await_answers();
        // The restored server uses the same transaction ids again.
        database.restart("rm -r data; mv backup data");
        (0..20).for_each(|number| database.insert(&stored(600 + number)));
        scene.await_answers();
        scene.assert_finds(&stored(600));

        database.restart("touch data/standby.signal");
        scene.gate.await_set("the standby", |set| set.to_string().contains("standby"));
        scene.assert_never_answers();
        database.execute("SELECT pg_promote()");
    });
}

#[test]
fn a_scan_whose_connection_is_cut_is_not_used() {
    let database = Postgres::new(20_000);
    database.execute("SELECT pg_advisory_lock(1)");
    let query = "query: 'SELECT name FROM users WHERE id <> 15000 OR pg_advisory_lock_shared(id / 15000)::text IS NOT NULL'";
    let yaml =
        format!("{}\n{USER_ROUTE}", database.set("").replace("table: users, column: name", query));
    let mut scene = Scene::start(Service::start(directory), &yaml);
    let cut = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'advisory'";
    eventually("the scan is cut", || database.session.number(cut) > 0);
    scene.gate.await_set("the failure", |set| set["failed_scans"] != 0);
    scene.assert_never_answers();
    database.execute("SELECT pg_advisory_unlock(1)");
    scene.await_answers();
    scene.assert_finds(&stored(19_999));
}

#[test]
fn a_database_that_hangs_costs_only_forwards() {
    let database = Postgres::new(10);
    let mut scene = Scene::over(&database, "match: exact");
    database.execute("INSERT INTO visits VALUES (1)");
    database.execute("BEGIN; LOCK TABLE users");
    assert!(!scene.denies(&missing()) && scene.gate.forwards("stale") > 0.0);
    database.execute("COMMIT");
    scene.await_answers();
}

#[test]
fn concurrent_misses_share_their_queries() {
    let database = Postgres::new(10);
    database.execute("CREATE EXTENSION pg_stat_statements");
    let queries = || database.session.number("SELECT sum(calls) FROM pg_stat_statements") as f64;
    for settings in ["", "max_staleness: 100ms"] {
        let scene = Scene::over(&database, settings);
        let mut clients: Vec<_> = (0..64).map(|_| scene.gate.client()).collect();
        let (before, started) = (queries(), Instant::now());
        for _ in 0..200 {
            clients.iter_mut().for_each(|client| {
                client.write(format!("GET /users/{} HTTP/1.1\r\nHost: api.test\r\n\r\n", missing()))
            });
            clients
                .iter_mut()
                .for_each(|client| assert_eq!(client.read(false).unwrap().status(), 404));
        }
        let (queries, misses) = (queries() - before, scene.gate.forwards("missing"));
        let allowed = if settings.is_empty() {
            misses / 10.0
        } else {
            20.0 * (started.elapsed() + Duration::from_millis(200)).as_secs_f64()
        };
        println!("{settings}: {queries} queries for {misses} misses in {:?}", started.elapsed());
        assert!(
            misses > 12_000.0 && queries <= allowed,
            "{settings}: {queries} queries for {misses} misses"
        );
    }
}

#[test]
fn integer_uuid_and_caseless_keys_are_probed() {
    let database = Postgres::new(0);
    database
        .execute("ALTER TABLE users ADD token uuid UNIQUE; CREATE INDEX ON users (upper(name))");
    let uuid = |number: usize| format!("ABCDEF00-0000-0000-0000-{number:012}");
    type Spelling<'a> = &'a dyn Fn(usize) -> String;
    let cases: [(&str, &str, Spelling); 3] = [
        ("id", "", &|number| number.to_string()),
        ("token", "", &|number| uuid(number).replace('-', "")),
        ("name", "match: case_insensitive", &|number| format!("name{number}")),
    ];
    for (round, (column, settings, spell)) in cases.into_iter().enumerate() {
        let yaml = format!(
            "{}\n{USER_ROUTE}",
            database.set(settings).replace("column: name", &format!("column: {column}"))
        );
        let mut scene = Scene::start(Service::start(|_| respond(404, &[], "")), &yaml);
        let (mut numbers, new) = (100_000.., 900_000 + round);
        eventually("answers", || scene.denies(&spell(numbers.next().unwrap())));
        database
            .execute(&format!("INSERT INTO users VALUES ({new}, 'NAME{new}', '{}')", uuid(new)));
        assert!(!scene.denies(&spell(new)) && scene.gate.forwards("maybe") >= 1.0, "{column}");
        assert_eq!(scene.gate.set_status()["tracking"]["method"], "probe");
    }
}

#[test]
fn mariadb_restarts_and_replicas_are_noticed() {
    let mut database = Mariadb::new(10);
    let mut scene = Scene::over(&database, "match: case_insensitive");
    database.restart("");
    database.insert("YES00000500");
    scene.await_answers();
    scene.assert_finds(&stored(500));
    database.execute("SET GLOBAL read_only = 1");
    scene.assert_never_answers();
    database.execute("SET GLOBAL read_only = 0");
    scene.await_answers();
    database.execute("CHANGE MASTER TO master_host = '127.0.0.1', master_port = 9");
    scene.restart("TERM", || {});
    scene.gate.await_set("a replica", |set| set["scan_error"].to_string().contains("is a replica"));
}

#[test]
fn tls_is_verified_and_no_password_is_shown() {
    let (postgres, mariadb) = (Postgres::new(10), Mariadb::new(10));
    let databases: [(&dyn Database, _); 2] =
        [(&postgres, postgres.daemon.path("ca.pem")), (&mariadb, mariadb.daemon.path("ca.pem"))];
    for (database, authority) in databases {
        let with = |query: &str| {
            format!(
                "{}\n{USER_ROUTE}",
                database.set("match: exact").replace("', table", &format!("?{query}', table"))
            )
        };
        let mut trusted = Scene::start(
            Service::start(directory),
            &with(&format!("sslrootcert={}", authority.display())),
        );
        trusted.await_answers();
        let untrusted = Scene::start(Service::start(directory), &with("sslmode=verify-full"));
        untrusted
            .gate
            .await_set("the refusal", |set| set["scan_error"].to_string().contains("sslrootcert"));
        let said = Gate::try_start(&format!(
            "upstream: http://127.0.0.1:9\n{}",
            with("").replace("table: users", "table: people")
        ))
        .err()
        .unwrap();
        assert!(said.contains("sets.users: source") && said.contains("people"), "{said}");
        for text in [
            said,
            trusted.gate.log(),
            trusted.gate.status().to_string(),
            untrusted.gate.log(),
            untrusted.gate.status().to_string(),
        ] {
            assert!(!text.contains("s3cret"), "{text}");
        }
    }
}

#[test]
fn a_postgres_query_that_hides_its_clock_is_refused() {
    let database = Postgres::new(10);
    database.execute(
        "ALTER TABLE users ADD at timestamptz DEFAULT '2020-01-01', ADD state text DEFAULT 'now';
         CREATE FUNCTION clock() RETURNS timestamptz LANGUAGE plpgsql AS 'BEGIN RETURN now(); END';
         CREATE FUNCTION is_due(at timestamptz) RETURNS bool LANGUAGE plpgsql STABLE AS 'BEGIN RETURN at <= clock(); END';
         CREATE FUNCTION mislabelled() RETURNS timestamptz LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN now(); END';
         CREATE FUNCTION tidy(name text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN trim(name); END';
         CREATE VIEW due AS SELECT name FROM users WHERE is_due(at)",
    );
    let with = |query: &str| {
        format!(
            "{}\n{USER_ROUTE}",
            database.set("").replace("table: users, column: name", &format!("query: \"{query}\""))
        )
    };
    for condition in [
        "at <= 'now'",
        "at::date <= 'Today'",
        "at <= 'now'::text::timestamptz",
        "age(at) > '0 days'",
        "at <= clock()",
        "at <= mislabelled()",
        "name IN (TABLE due)",
    ] {
        let yaml = with(&format!("SELECT name FROM users WHERE {condition}"));
        let said = Gate::try_start(&format!("upstream: http://127.0.0.1:9\n{yaml}"))
            .err()
            .expect(condition);
        assert!(said.contains("without any change to the database"), "{said}");
    }
    let mut scene = Scene::start(
        Service::start(directory),
        &with("SELECT tidy(name) FROM users WHERE state = 'now'"),
    );
    scene.assert_spares_misses();
    scene.assert_finds(&stored(1));
}

#[test]
fn the_postgres_log_leaves_the_owners_dump_working() {
    let database = Postgres::new(10);
    database.execute("CREATE ROLE app LOGIN PASSWORD 's3cret'; ALTER TABLE users OWNER TO app; ALTER TABLE visits OWNER TO app");
    database.changelog("install");
    assert!(
        run(&mut database.daemon.command("pg_dump postgres://app:s3cret@localhost:$PORT/postgres"))
            .contains(&stored(9))
    );
    Scene::over(&database, "").assert_spares_misses();
}

#[test]
fn no_probe_reads_a_whole_postgres_index() {
    let database = Postgres::new(0);
    database.execute("DROP TABLE users; CREATE TABLE users (team int, name text, active bool); CREATE INDEX ON users (team, name); CREATE INDEX ON users (active)");
    for (condition, method) in [
        ("name = {key}", "rescan"),
        ("active = true AND lower(name) = {key}", "rescan"),
        ("team = 1 AND name = {key}", "probe"),
    ] {
        let set = database
            .set("")
            .replace("name }", &format!("name, probe: 'SELECT FROM users WHERE {condition}' }}"));
        let mut scene = Scene::start(Service::start(directory), &format!("{set}\n{USER_ROUTE}"));
        scene.assert_spares_misses();
        let tracking = scene.gate.set_status()["tracking"].take();
        assert_eq!(
            (&tracking["method"], tracking["advice"].is_string()),
            (&method.into(), method == "rescan"),
            "{condition}"
        );
    }
}

#[test]
fn a_columns_collation_sets_the_least_folding() {
    let (sqlite, postgres, mariadb) = (Sqlite::new("wal", 0), Postgres::new(0), Mariadb::new(0));
    postgres.execute("CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)");
    let cases: [(&dyn Database, _, _, _); 3] = [
        (&sqlite, "nocase", "YES00000001", "exact"),
        (&postgres, "blind", "Yés00000001", "exact"),
        (&mariadb, "utf8mb4_unicode_520_ci", "Yés00000001", "case_insensitive"),
    ];
    for (database, collation, key, matching) in cases {
        database.execute(&format!(
            "DROP TABLE users; CREATE TABLE users (name varchar(50) COLLATE {collation} UNIQUE)"
        ));
        database.insert(key);
        let mut scene = Scene::over(database, &format!("match: {matching}, max_staleness: 1h"));
        scene.assert_finds(&stored(1));
        scene.assert_spares_misses();
    }
}

/// MySQL 9.5 and later explain as a tree by default, in which a scan would go unnoticed.
#[test]
fn mysql_is_asked_for_its_plan_as_a_table_and_an_unindexed_column_is_not_probed() {
    let mut database = Mariadb::new(10);
    database.execute("ALTER TABLE users DROP INDEX name");
    database.restart("--general-log --general-log-file=queries");
    let yaml = format!("{}\n{USER_ROUTE}", database.set("match: case_insensitive"));
    let scene = Scene::start(Service::start(directory), &yaml);
    scene
        .gate
        .await_set("advice", |set| set["tracking"]["advice"].to_string().contains("ADD INDEX"));
    let queries = std::fs::read_to_string(database.daemon.path("data/queries")).unwrap();
    assert!(queries.contains("EXPLAIN FORMAT=TRADITIONAL"), "{queries}");
}
