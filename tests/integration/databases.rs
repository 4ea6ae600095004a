//! Databases as they are run: shared by many sets, far away, and with schemas that we cannot change.

use std::time::Duration;

use crate::harness::*;

fn fifty_sets(database: &dyn Database) -> Scene {
    let (mut sets, mut routes) = (String::new(), String::new());
    for number in 0..50 {
        database.execute(&format!(
            "CREATE TABLE t{number} (name varchar(50) UNIQUE); INSERT INTO t{number} VALUES ('{}')",
            stored(0)
        ));
        let source = format!("{{ {}, table: t{number}, column: name }}", database.location());
        sets += &format!("  s{number}: {{ source: {source}, freshness: live, match: exact }}\n");
        routes +=
            &format!("  - {{ name: r{number}, path: '/{number}/{{key}}', set: s{number} }}\n");
    }
    let yaml = format!("listen: 127.0.0.1:{}\nsets:\n{sets}routes:\n{routes}", free_port());
    let mut scene = Scene::start(Service::start(directory), &yaml);
    for number in 0..50 {
        eventually("answers", || scene.client.get(&format!("/{number}/{}", missing())).is_local());
        database.execute(&format!("INSERT INTO t{number} VALUES ('{}')", stored(1)));
        assert_eq!(scene.client.get(&format!("/{number}/{}", stored(1))).status(), 200);
    }
    scene
}

#[test]
fn fifty_sets_share_four_connections_and_eight_during_an_upgrade() {
    let database = Postgres::new(0);
    let others = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'";
    let mut scene = fifty_sets(&database);
    (0..50).for_each(|number| scene.gate.act(&format!("/sets/s{number}/rebuild")));
    (0..200).for_each(|_| assert!(database.session.number(others) <= 4));
    scene.gate.signal("USR2");
    eventually("the upgrade", || {
        assert!(database.session.number(others) <= 8);
        scene.gate.process.try_wait().unwrap().is_some()
    });
    let mut client = scene.gate.client();
    eventually("answers", || client.get(&format!("/49/{}", missing())).is_local());
    assert!(database.session.number(others) <= 4);
}

#[test]
fn fifty_sets_share_the_watching_of_a_file() {
    let database = Sqlite::new("wal", 0);
    let scene = fifty_sets(&database);
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", scene.gate.process.id())).unwrap();
    let targets = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
    let watchers = targets.filter(|target| target.to_string_lossy().contains("inotify")).count();
    assert!((1..=2).contains(&watchers), "{watchers}");
}

#[test]
fn a_miss_does_not_wait_for_a_database_that_is_slower_than_the_service() {
    let database = Postgres::new(10);
    let relay = Relay::to(database.daemon.port);
    let mut scene = Scene::over(&Indirect(&database, relay.port), "match: exact");
    relay.delay_each_way(Duration::from_millis(100));
    let mut reason = || scene.client.get(&format!("/users/{}", missing())).reason().to_owned();
    eventually("forwards", || reason() == "slow_source");
    assert!((0..100).filter(|_| reason() == "slow_source").count() >= 95);
    relay.delay_each_way(Duration::ZERO);
    scene.assert_spares_misses();
}

#[test]
fn an_ordinary_index_serves_any_letter_case() {
    let (sqlite, postgres, mariadb) = (Sqlite::new("delete", 0), Postgres::new(0), Mariadb::new(0));
    let cases: [(&dyn Database, _); 4] = [
        (&sqlite, "binary"),
        (&postgres, "\"C\""),
        (&postgres, "\"en-x-icu\""),
        (&mariadb, "utf8mb4_bin"),
    ];
    for (database, collation) in cases {
        database.execute(&format!(
            "DROP TABLE users; CREATE TABLE users (name varchar(50) COLLATE {collation} UNIQUE)"
        ));
        database.insert("yesfirstkey");
        let (mut scene, mut random) =
            (Scene::over(database, "match: case_insensitive"), fastrand::Rng::with_seed(2));
        for _ in 0..300 {
            let key: String = "yes"
                .chars()
                .chain((0..8).map(|_| random.choice(['a', 'k', 's', '1']).unwrap()))
                .collect();
            let respell =
                |letter: char| if random.bool() { letter.to_ascii_uppercase() } else { letter };
            database.insert(&key.chars().map(respell).collect::<String>());
            scene.assert_finds(&key);
        }
        assert_eq!(scene.following(), "probe", "{collation}");
        scene.assert_spares_misses();
    }
}

#[test]
fn probes_never_fail_an_impatient_writer() {
    let database = Sqlite::new("delete", 1000);
    let mut scene = Scene::over(&database, "match: exact");
    database.execute("PRAGMA busy_timeout = 100");
    let mut client = scene.gate.client();
    std::thread::scope(|scope| {
        let misses = scope.spawn(move || {
            (0..3000).filter(|_| client.get(&format!("/users/{}", missing())).is_local()).count()
        });
        for number in (2000..).take_while(|_| !misses.is_finished()) {
            database.insert(&stored(number));
            scene.assert_finds(&stored(number));
            std::thread::sleep(Duration::from_millis(4));
        }
        assert!(misses.join().unwrap() >= 2900);
    });
}

#[test]
fn connection_strings_of_psql_and_mysql_work() {
    let (postgres, mariadb) = (Postgres::new(10), Mariadb::new(10));
    let (port, closed) = (postgres.daemon.port, free_port());
    let mysql = format!("mysql: 'mysql://admin:s3cret@localhost:{}/app", mariadb.daemon.port);
    for location in [
        format!(
            "postgres: 'postgresql://admin:s3cret@localhost:{port}/postgres?sslmode=prefer&gssencmode=disable'"
        ),
        format!(
            "postgres: 'postgres://admin:s3cret@127.0.0.1:{closed},127.0.0.1:{port}/postgres?sslmode=require'"
        ),
        format!("postgres: 'host=localhost port={port} user=admin dbname=postgres'"),
        format!("{mysql}?ssl-mode=REQUIRED&charset=utf8mb4'"),
        format!("{mysql}?ssl-mode=VERIFY_CA&ssl-ca={}'", mariadb.daemon.path("ca.pem").display()),
    ] {
        let set = format!(
            "sets: {{ users: {{ source: {{ {location}, table: users, column: name }}, freshness: live }} }}"
        );
        let mut scene = Scene::start_under(
            "PGPASSWORD=s3cret",
            Service::start(directory),
            &format!("{set}\n{USER_ROUTE}"),
        );
        scene.gate.await_set(&location, |set| set["scans"] != 0);
        scene.assert_finds(&stored(1));
    }
}

#[test]
fn a_self_signed_certificate_can_be_trusted_and_no_other_passes_for_it() {
    let mut database = Postgres::new(10);
    database.restart("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=generated -keyout key.pem -out cert.pem");
    let source = |file| {
        let query = format!(
            "/postgres?sslmode=verify-ca&sslrootcert={}'",
            database.daemon.path(file).display()
        );
        database.set("match: exact").replace("/postgres'", &query)
    };
    let start =
        |file| Scene::start(Service::start(directory), &format!("{}\n{USER_ROUTE}", source(file)));
    start("cert.pem").assert_spares_misses();
    start("ca.pem")
        .gate
        .await_set("the refusal", |set| set["scan_error"].to_string().contains("sslrootcert"));
}

#[test]
fn unusual_postgres_columns_and_names_are_followed() {
    let database = Postgres::new(0);
    database.execute(
        r#"CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions;
           CREATE TABLE "user" (name extensions.citext UNIQUE); CREATE TABLE padded (name char(20) UNIQUE)"#,
    );
    let query = r#"query: 'SELECT name FROM "user" UNION SELECT name FROM padded'"#;
    let source = format!("{{ {}, {query} }}", database.location());
    for (number, method) in [(10, "probe"), (20, "change_log")] {
        let mut scene = Scene::from_source(&source, "match: case_insensitive");
        for (number, table) in (number..).zip(["\"user\"", "padded"]) {
            database.execute(&format!("INSERT INTO {table} VALUES (upper('{}'))", stored(number)));
            scene.assert_finds(&stored(number));
        }
        scene.assert_spares_misses();
        assert_eq!(scene.following(), method);
        changelog(
            "install",
            &format!("sets: {{ users: {{ source: {source}, freshness: live }} }}"),
        );
    }
}

#[test]
fn mysql_views_expressions_and_binary_uuids_load() {
    let database = Mariadb::new(10);
    database.execute(&format!(
        r#"CREATE VIEW names AS SELECT name FROM users; CREATE TABLE documents (body json, note text, id binary(16) UNIQUE);
           INSERT INTO documents VALUES ('{{"name": "{0}"}}', upper('{0}'), NULL)"#,
        stored(1)
    ));
    for selection in [
        "table: names, column: name",
        "query: \"SELECT json_unquote(json_extract(body, '$.name')) FROM documents\"",
        "query: SELECT lower(note) FROM documents",
    ] {
        let mut scene = Scene::from_source(
            &format!("{{ {}, {selection} }}", database.location()),
            "max_staleness: 1h",
        );
        scene.assert_finds(&stored(1));
        scene.assert_spares_misses();
    }
    let set =
        database.set("").replace("table: users, column: name", "table: documents, column: id");
    let mut scene =
        Scene::start(Service::start(|_| respond(404, &[], "")), &format!("{set}\n{USER_ROUTE}"));
    let (uuid, mut numbers) = (|number| format!("abcdef00-0000-0000-0000-{number:012}"), 1..);
    eventually("answers", || scene.denies(&uuid(numbers.next().unwrap())));
    database.execute(&format!(
        "INSERT INTO documents (id) VALUES (unhex('{}'))",
        uuid(0).replace('-', "")
    ));
    assert_eq!(scene.client.get(&format!("/users/{}", uuid(0).to_uppercase())).reason(), "maybe");
}

#[test]
fn a_collation_that_only_the_application_has_does_not_stop_the_set() {
    for journal_mode in ["wal", "delete"] {
        let database = Sqlite::new(journal_mode, 10);
        database.execute(
            "DROP TABLE users; CREATE TABLE users (name TEXT COLLATE nocase UNIQUE); INSERT INTO users VALUES ('yes00000001');
             PRAGMA writable_schema = on; UPDATE sqlite_schema SET sql = replace(sql, 'nocase', 'own')",
        );
        let mut scene = Scene::over(&database, "");
        database.insert(&stored(2));
        (1..3).for_each(|number| scene.assert_finds(&stored(number)));
        scene.assert_spares_misses();
    }
}

#[test]
fn text_in_binary_columns_is_probed_as_text() {
    let (sqlite, mariadb) = (Sqlite::new("delete", 0), Mariadb::new(0));
    sqlite.execute(
        "DROP TABLE users; CREATE TABLE users (name BLOB UNIQUE); INSERT INTO users VALUES ('yes')",
    );
    let mut scene = Scene::over(&sqlite, "");
    sqlite.insert("YES00000001");
    scene.assert_finds(&stored(1));

    mariadb.execute("CREATE TABLE pages (space int, title varbinary(99) UNIQUE); INSERT INTO pages VALUES (1, 'a')");
    let source =
        format!("{{ {}, table: pages, key: 'yes{{space}}-{{title}}' }}", mariadb.location());
    let mut scene = Scene::from_source(&source, "match: exact");
    mariadb.execute("INSERT INTO pages VALUES (1, 'Title')");
    scene.assert_finds("yes1-Title");
}

#[test]
fn a_condition_that_most_rows_meet_is_still_probed() {
    let database = Mariadb::new(500);
    database.execute("ALTER TABLE users DROP INDEX name, ADD kind int DEFAULT 1, ADD INDEX (kind); ANALYZE TABLE users");
    let source =
        format!("{{ {}, table: users, column: name, where: kind = 1 }}", database.location());
    assert_eq!(Scene::from_source(&source, "match: case_insensitive").following(), "probe");
}
