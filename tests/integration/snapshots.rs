//! Keys that are created through the proxy, between one export and the next.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::harness::*;

const WRITES: &str = "writes: [
    { method: POST, path: /users, key: { json: /name } },
    { method: POST, path: /users, key: { form: name } },
    { method: PUT, path: '/users/{key}' },
    { method: POST, path: '/claim?name={key}' },
    { method: POST, path: /guests, key: { response_json: /name } },
    { method: POST, path: /visitors, key: { location: '/users/{key}' } },
    { method: GET, path: '/reserve?name={key}' },
    { method: POST, path: '/users?delete', harmless: true },
    { method: POST, path: /jobs, status: 202, harmless: true },
    { method: POST, path: /orders, status: [202], key: { response_json: /name } },
    { path: /sessions/**, harmless: true } ]";

fn new_key() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(1000);
    stored(NEXT.fetch_add(1, Relaxed))
}

/// Makes up keys itself on some paths. `X-Status` chooses the status of a write.
fn registry(request: &Message) -> String {
    let key = new_key();
    match request.header("x-status").map_or(201, |status| status.parse().unwrap()) {
        _ if request.method() == "GET" => directory(request),
        0 => String::new(),
        status => respond(
            status,
            &[&format!("Location: https://api.test/users/{key}")],
            &format!("{{\"name\": \"{key}\"}}"),
        ),
    }
}

fn replica(export: &Sqlite, settings: &str, top: &str) -> Scene {
    let set = export.set(&format!("{settings} {WRITES}")).replace("live", "snapshot");
    Scene::start(Service::start(registry), &format!("{top}\n{set}\n{USER_ROUTE}"))
}

/// Publishes exports that bring no new key, until one has settled every write.
fn settle(export: &Sqlite, scene: &Scene) {
    eventually("the writes are settled", || {
        export.execute("INSERT INTO visits VALUES (1)");
        std::thread::sleep(Duration::from_millis(100));
        let export = scene.gate.set_status()["export"].take();
        export["learned_keys"] == 0 && export["unsettled_writes"][0].is_null()
    });
}

/// Creates a key in one of six ways.
fn create(scene: &mut Scene, way: usize) -> String {
    let key = new_key();
    let (line, body) = match way % 6 {
        0 => ("POST /users".into(), format!("{{\"name\": \"{key}\"}}")),
        1 => ("POST /users".into(), format!("age=3&name={key}")),
        2 => (format!("PUT /users/{key}"), String::new()),
        3 => (format!("POST /claim?name={key}"), String::new()),
        4 => ("POST /guests".into(), String::new()),
        _ => ("POST /visitors".into(), "{}".into()),
    };
    let response =
        scene.client.send(&line, &["Content-Type: application/x-www-form-urlencoded"], &body);
    assert_eq!((response.status(), scene.service.last_request().text()), (201, &*body));
    if way % 6 < 4 { key } else { response.text().split('"').nth(3).unwrap().into() }
}

/// Each restart is followed by audits, whose number depends on the time.
fn is_spared_or_audited(scene: &mut Scene) -> bool {
    matches!(scene.client.get(&format!("/users/{}", missing())).reason(), "missing" | "audit")
}

#[test]
fn written_keys_survive_kills_and_older_exports() {
    let export = Sqlite::new("delete", 100);
    let older = std::fs::read(&export.path).unwrap();
    let mut scene = replica(&export, "", "");
    scene.await_answers();
    let (mut keys, mut spared) = (Vec::new(), 0);
    for pair in 0..10_000 {
        keys.push(create(&mut scene, pair));
        if pair % 1000 == 500 {
            match pair / 1000 % 3 {
                0 => scene.restart("KILL", || {}),
                1 => export.insert(&new_key()),
                _ => scene.restart("KILL", || std::fs::write(&export.path, &older).unwrap()),
            }
            scene.await_answers();
            keys.iter().rev().step_by(37).for_each(|key| scene.assert_finds(key));
        }
        scene.assert_finds(&keys[pair]);
        spared += usize::from(pair % 5 == 0 && is_spared_or_audited(&mut scene));
    }
    println!("spared {spared} of 2000");
    assert!(spared >= 1960, "{spared}");
}

#[test]
fn a_write_of_unknown_effect_stops_answers_until_an_export_settles_it() {
    let export = Sqlite::new("delete", 100);
    let mut scene = replica(&export, "export_lag: 50ms,", "");
    scene.await_answers();
    for (line, status) in
        [("POST /sessions/new", "200"), ("POST /wp-login.php", "404"), ("POST /guests", "422")]
    {
        scene.client.send(line, &[&format!("X-Status: {status}")], "");
        assert!(scene.spared(20) > 0.8, "{line}");
    }
    for (line, status, body) in [
        ("POST /import", "200", ""),
        ("POST /guests", "202", ""),
        ("POST /guests", "500", ""),
        ("POST /guests", "0", ""),
        ("POST /users", "201", "<name/>"),
    ] {
        let learned = create(&mut scene, 4);
        scene.client.send(line, &[&format!("X-Status: {status}")], body);
        scene.assert_never_answers();
        let (method, path) = line.split_once(' ').unwrap();
        scene.gate.await_set("advice", |set| {
            set["export"]["unsettled_writes"][0]["advice"].as_str().is_some_and(|advice| {
                advice.contains(&format!("method: {method}, path: \"{path}\""))
            })
        });
        // Reading the same export again proves nothing, however late.
        std::thread::sleep(Duration::from_millis(80));
        scene.restart("KILL", || {});
        scene.gate.await_set("a filter", |set| set["scans"] != 0);
        scene.gate.act("/sets/users/rebuild");
        scene.gate.await_set("another scan", |set| set["scans"] == 2);
        scene.assert_never_answers();
        settle(&export, &scene);
        scene.await_answers();
        scene.restart("KILL", || {});
        scene.await_answers();
        scene.assert_finds(&learned);
        assert_eq!(scene.gate.set_status()["export"]["learned_keys"], 0);
    }
    scene.client.send("POST /import", &[], "");
    scene.assert_never_answers();
    scene.gate.act("/sets/users/dismiss-writes");
    scene.await_answers();
}

#[test]
fn no_miss_is_answered_while_the_service_is_choosing_a_key_even_if_the_client_leaves() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = parking_lot::Mutex::new(released);
    let service = Service::start(move |request| match request.method() {
        "GET" => directory(request),
        _ => released
            .lock()
            .recv()
            .map_or(String::new(), |()| respond(201, &[], "{\"name\": \"yes55555555\"}")),
    });
    let export = Sqlite::new("wal", 10);
    let mut scene = Scene::start(
        service,
        &format!("{}\n{USER_ROUTE}", export.set(WRITES).replace("live", "snapshot")),
    );
    scene.await_answers();
    scene.gate.client().write("POST /guests HTTP/1.1\r\nHost: a\r\n\r\n");
    eventually("the write arrives", || scene.service.has_seen("/guests"));
    scene.assert_never_answers();
    release.send(()).unwrap();
    scene.await_answers();
    scene.assert_finds("yes55555555");
}

#[test]
fn a_near_miss_of_a_write_rule_is_the_write_or_an_unknown_one() {
    let export = Sqlite::new("delete", 10);
    let mut scene = replica(&export, "", "");
    scene.await_answers();
    for start in [
        "HEAD /reserve",
        "GET /reserve/",
        "GET /%72eserve",
        "GET /Reserve",
        "GET http://api.test/reserve",
    ] {
        let key = new_key();
        scene.client.send(&format!("{start}?name={key}"), &[], "");
        scene.assert_finds(&key);
        scene.assert_spares_misses();
    }
    let key = new_key();
    scene.client.send(&format!("PUT /Users/{key}/"), &[], "");
    scene.assert_finds(&key);
    scene.assert_never_answers();
}

#[test]
fn a_damaged_journal_is_not_read_as_empty() {
    let export = Sqlite::new("delete", 10);
    let mut scene = replica(&export, "", "");
    create(&mut scene, 0);
    let state = scene.gate.folder().join("state");
    scene.restart("KILL", || {
        std::fs::remove_file(state.join("users.journal-wal")).unwrap();
        std::fs::write(state.join("users.journal"), [7; 5000]).unwrap();
    });
    scene.gate.await_set("the loss", |set| set["export"].to_string().contains("journal was lost"));
    scene.assert_never_answers();
    scene.gate.act("/sets/users/dismiss-writes");
    scene.await_answers();
    scene.restart("KILL", || std::fs::remove_file(state.join("users.journal")).unwrap());
    scene.gate.await_set("the loss", |set| set["export"].to_string().contains("journal was lost"));
}

#[test]
fn a_journal_that_lost_its_wal_or_has_an_altered_key_is_not_trusted() {
    let export = Sqlite::new("delete", 10);
    let mut scene = replica(&export, "", "");
    let journal = scene.gate.folder().join("state/users.journal");
    let lose_wal = || std::fs::write(journal.with_extension("journal-wal"), "").unwrap();
    let alter = || {
        let sql = "UPDATE entries SET state = replace(state, 'yes', 'yet')";
        rusqlite::Connection::open(&journal).unwrap().execute_batch(sql).unwrap();
    };
    for damage in [&alter as &dyn Fn(), &lose_wal] {
        // So that the WAL holds only the next key.
        scene.restart("TERM", || {
            rusqlite::Connection::open(&journal)
                .unwrap()
                .execute_batch("PRAGMA wal_checkpoint(truncate)")
                .unwrap()
        });
        scene.await_answers();
        let key = create(&mut scene, 0);
        scene.restart("KILL", damage);
        scene
            .gate
            .await_set("the loss", |set| set["export"].to_string().contains("journal was lost"));
        scene.assert_finds(&key);
        scene.gate.act("/sets/users/dismiss-writes");
    }
}

#[test]
fn past_the_journals_limit_writes_pass_and_count_as_one_unknown() {
    let export = Sqlite::new("delete", 10);
    let mut scene = replica(&export, "", "");
    scene.await_answers();
    (0..1000).for_each(|_| assert_eq!(scene.client.send("POST /import", &[], "").status(), 201));
    let keys = [2, 2, 4].map(|way| create(&mut scene, way));
    let export = scene.gate.set_status()["export"].to_string();
    assert_eq!(export.matches("more writes than the journal holds").count(), 1, "{export}");
    keys.iter().for_each(|key| scene.assert_finds(key));
}

#[test]
fn replicas_share_their_writes_whatever_happens_to_redis() {
    let (export, mut redis) = (Sqlite::new("delete", 100), Redis::start());
    let mut replicas: Vec<_> = (0..2).map(|_| replica(&export, "", &redis.setting())).collect();
    replicas.iter_mut().for_each(Scene::await_answers);
    let (mut keys, mut spared) = (Vec::new(), 0);
    for pair in 0..10_000 {
        let (writer, reader) = (pair % replicas.len(), (pair + 1) % replicas.len());
        if pair == 3000 {
            redis.run("SAVE");
        }
        keys.push(create(&mut replicas[writer], pair / 3));
        // Each fault strikes before the reader has heard of the newest key.
        if pair % 2000 == 1001 {
            match pair / 2000 {
                0 => redis.run("FLUSHALL"),
                1 => {
                    redis.0.stop();
                    redis.0.start(Redis::SERVE);
                }
                2 => redis.run("XTRIM 'bloomgate:1:{users}:stream' MAXLEN 0"),
                3 => replicas.push(replica(&export, "", &redis.setting())),
                _ => replicas[reader].restart("KILL", || {}),
            }
            replicas[reader].assert_finds(&keys[pair]);
            for scene in &mut replicas {
                scene.await_answers();
                keys.iter().rev().step_by(97).for_each(|key| scene.assert_finds(key));
            }
        }
        replicas[reader].assert_finds(&keys[pair]);
        spared += usize::from(pair % 5 == 0 && is_spared_or_audited(&mut replicas[reader]));
    }
    println!("spared {spared} of 2000");
    assert!(spared >= 1960, "{spared}");
}

#[test]
fn a_replica_whose_writes_were_lost_is_waited_for_and_writes_need_redis() {
    let (export, mut redis) = (Sqlite::new("delete", 10), Redis::start());
    let [mut writer, mut reader] = [(); 2].map(|()| replica(&export, "", &redis.setting()));
    reader.await_answers();
    reader.gate.signal("STOP");
    let key = create(&mut writer, 0);
    writer.gate.signal("STOP");
    redis.run("FLUSHALL");
    reader.gate.signal("CONT");
    reader
        .gate
        .await_set("the wait", |set| set["stale_because"].to_string().contains("yet to publish"));
    reader.assert_never_answers();
    writer.gate.signal("CONT");
    reader.await_answers();
    reader.assert_finds(&key);

    redis.0.stop();
    reader.assert_never_answers();
    let requests = writer.service.requests();
    assert_eq!(
        ["POST /guests", "PUT /users/yes1", "POST /sessions/new"]
            .map(|line| writer.client.send(line, &[], "").status()),
        [503, 503, 201]
    );
    assert_eq!(writer.service.requests(), requests + 1);
    redis.0.start(Redis::SERVE);
    reader.await_answers();
}

#[test]
fn a_late_replica_with_an_older_export_knows_that_it_missed_writes() {
    let (older, export, redis) =
        (Sqlite::new("delete", 10), Sqlite::new("delete", 10), Redis::start());
    let mut first = replica(&export, "export_lag: 1ms,", &redis.setting());
    first.await_answers();
    create(&mut first, 0);
    settle(&export, &first);
    let trimmed = "test $(redis-cli -p $PORT XLEN 'bloomgate:1:{users}:stream') = 0";
    eventually("the stream is trimmed", || redis.0.command(trimmed).status().unwrap().success());
    assert!(first.spared(20) > 0.8);

    let mut late = replica(&older, "export_lag: 1ms,", &redis.setting());
    late.gate.await_set("the doubt", |set| {
        set["export"].to_string().contains("other replicas have dropped")
    });
    late.assert_never_answers();
    settle(&older, &late);
    late.await_answers();
}

#[test]
fn a_post_to_a_lookups_path_with_more_than_a_key_is_a_write() {
    let export = Sqlite::new("delete", 10);
    let route =
        "routes: [{ name: free, method: POST, path: /signup, key: { json: /name }, set: users }]";
    let mut scene = Scene::start(
        Service::start(registry),
        &format!("{}\n{route}", export.set("").replace("live", "snapshot")),
    );
    for (body, unsettled) in
        [(r#"{"name": "a.b"}"#, 0.0), (r#"{"name": "ann", "password": "x"}"#, 1.0)]
    {
        scene.gate.await_set("a filter", |set| set["scans"] != 0);
        scene.client.send("POST /signup", &["Content-Type: application/json"], body);
        assert_eq!(scene.gate.metric("unsettled_writes", ""), unsettled);
    }
}

#[test]
fn uploads_queries_and_statuses_each_have_an_honest_rule() {
    let export = Sqlite::new("delete", 10);
    let mut scene = replica(&export, "", "");
    scene.await_answers();
    let file = tempfile::NamedTempFile::new().unwrap();
    for size in [10, 3 << 20] {
        let key = new_key();
        std::fs::write(&file, vec![b'x'; size]).unwrap();
        run(std::process::Command::new("curl")
            .args([
                "-fsS",
                "-H",
                "Expect:",
                "-F",
                "action=upload",
                "-F",
                &format!("name={key}"),
                "-F",
            ])
            .arg(format!("content=@{}", file.path().display()))
            .arg(format!("http://{}/users", scene.gate.address)));
        assert!(scene.service.last_request().body.len() > size);
        assert_eq!(scene.client.get(&format!("/users/{key}")).reason(), "maybe");
    }
    scene.client.send("POST /users?delete", &[], "<Delete/>");
    scene.client.send("POST /jobs", &["X-Status: 202"], "");
    let ordered = scene.client.send("POST /orders", &["X-Status: 202"], "");
    scene.assert_finds(ordered.text().split('"').nth(3).unwrap());
    scene.assert_spares_misses();
    scene.client.send("POST /jobs", &["X-Status: 201"], "");
    scene.assert_never_answers();
}

#[test]
fn on_a_full_disk_writes_pass_misses_are_forwarded_and_no_key_is_lost() {
    let (export, disk) = (Sqlite::new("delete", 10), SmallDisk::new());
    let set = export.set(WRITES).replace("live", "snapshot");
    let yaml = format!("{}\n{set}\n{USER_ROUTE}", disk.setting());
    let mut scene = Scene::start_under(disk.wrapper(), Service::start(registry), &yaml);
    for is_killed in [false, true] {
        scene.assert_spares_misses();
        disk.fill();
        let keys: Vec<_> = (0..60).map(|way| create(&mut scene, way)).collect();
        scene.assert_never_answers();
        assert_eq!(scene.gate.metric("journal_failing", ""), 1.0);
        if is_killed {
            scene.restart("KILL", || disk.clear());
            scene.gate.await_set("the loss", |set| set["export"].to_string().contains("was lost"));
        } else {
            disk.clear();
            scene.await_answers();
            scene.restart("KILL", || {});
            scene.await_answers();
        }
        keys.iter().for_each(|key| scene.assert_finds(key));
    }
}

#[test]
fn a_replica_that_stays_on_the_old_primary_after_a_failover_denies_no_key() {
    let (export, old) = (Sqlite::new("delete", 10), Redis::start());
    let [mut moving, mut staying] = [(); 2].map(|()| replica(&export, "", &old.setting()));
    staying.await_answers();
    let new = old.follower();
    new.run("REPLICAOF NO ONE");
    let move_over = |scene: &mut Scene| {
        let config = scene.gate.folder().join("bloomgate.yaml");
        let yaml =
            std::fs::read_to_string(&config).unwrap().replace(&old.setting(), &new.setting());
        scene.restart("KILL", || std::fs::write(&config, yaml).unwrap());
    };
    let yaml = std::fs::read_to_string(moving.gate.folder().join("bloomgate.yaml")).unwrap();
    let own = yaml.lines().filter(|line| !line.starts_with("admin_token")).collect::<Vec<_>>();
    moving.gate.reload(&own.join("\n").replace(&old.setting(), &new.setting()));
    eventually("the refusal", || moving.gate.log().contains("another Redis needs a restart"));
    move_over(&mut moving);
    let key = create(&mut moving, 0);
    staying.assert_finds(&key);
    staying
        .gate
        .await_set("the cause", |set| set["stale_because"].to_string().contains("failed over"));
    let own_key = create(&mut staying, 0);
    moving.assert_finds(&own_key);
    move_over(&mut staying);
    for scene in [&mut moving, &mut staying] {
        scene.assert_spares_misses();
        [&key, &own_key].iter().for_each(|key| scene.assert_finds(key));
    }
}

#[test]
fn a_redis_cluster_is_refused_at_the_start() {
    let mut cluster = Daemon::new("KILL");
    cluster.start(&format!("{} --cluster-enabled yes", Redis::SERVE));
    let set = Sqlite::new("delete", 10).set("").replace("live", "snapshot");
    let yaml =
        format!("upstream: http://127.0.0.1:1\nredis: redis://127.0.0.1:{}\n{set}", cluster.port);
    assert!(Gate::try_start(&yaml).err().unwrap().contains("Cluster are not supported"));
}

#[test]
fn a_wall_clock_that_steps_settles_no_write_early() {
    for (at_write, at_export) in [("-1h", "+0"), ("+0", "+30d")] {
        let (export, clock) = (Sqlite::new("delete", 10), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&clock, "+0").unwrap();
        let library = run(std::process::Command::new("sh")
            .args(["-c", "ls /usr/lib/*/faketime/libfaketimeMT.so.1"]));
        let wrapper = format!(
            "LD_PRELOAD={library} FAKETIME_TIMESTAMP_FILE={} FAKETIME_NO_CACHE=1 DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1",
            clock.path().display()
        );
        let set = export
            .set(&format!("export_lag: 10m, max_age: 99d, {WRITES}"))
            .replace("live", "snapshot");
        let mut scene = Scene::start_under(
            wrapper.leak(),
            Service::start(registry),
            &format!("{set}\n{USER_ROUTE}"),
        );
        scene.await_answers();
        std::fs::write(&clock, at_write).unwrap();
        let response = scene.client.send("POST /import", &[], "");
        std::fs::write(&clock, at_export).unwrap();
        let days = if at_export == "+0" { 0 } else { 30 };
        for keys in 11..14 {
            export.insert(&new_key());
            let time = std::time::SystemTime::now() + Duration::from_secs(days * 86_400);
            std::fs::File::open(&export.path).unwrap().set_modified(time).unwrap();
            scene.gate.await_set("the export", |set| set["export"]["keys"] == keys);
        }
        std::fs::write(&clock, "+0").unwrap();
        scene.assert_finds(response.text().split('"').nth(3).unwrap());
        scene.gate.act("/sets/users/dismiss-writes");
        scene.assert_spares_misses();
    }
}
