//! Lists of keys in files, at URLs and from commands, none of which can be trusted to be whole.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::harness::*;

pub fn lines(numbers: Range<usize>) -> String {
    numbers.map(|number| stored(number) + "\n").collect()
}

fn over(source: &str, settings: &str) -> Scene {
    Scene::start(
        Service::start(directory),
        &format!("sets:\n  users: {{ source: {{ {source} }}, {settings} }}\n{USER_ROUTE}"),
    )
}

fn assert_finds_all(scene: &mut Scene, numbers: Range<usize>) {
    scene.await_answers();
    numbers.rev().step_by(13).for_each(|number| scene.assert_finds(&stored(number)));
    assert_eq!(scene.gate.metric("audit_mismatches_total", ""), 0.0);
}

#[test]
fn a_file_that_is_cut_short_and_left_so_loses_no_key() {
    for freshness in ["live", "snapshot"] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, lines(0..1000)).unwrap();
        let mut scene = over(
            &format!("file: {}", file.path().display()),
            &format!("freshness: {freshness}, rebuild_every: 20ms"),
        );
        assert_finds_all(&mut scene, 0..1000);

        let larger = lines(0..5000);
        for (text, keys, known) in [
            ("", 0, 1000),
            (&larger[..6005], 501, 1000),
            (&larger[..11_988], 999, 1000),
            (&larger, 5000, 5000),
            (&larger[..120], 10, 5000),
        ] {
            std::fs::write(&file, text).unwrap();
            scene.assert_finds(&stored(known - 1));
            scene.gate.await_set("the file is read", |set| set["export"]["keys"] == keys);
            assert_eq!(scene.gate.set_status()["export"]["is_shrunk"], keys < known * 9 / 10);
            assert_finds_all(&mut scene, 0..known);
            scene.restart("KILL", || {});
            assert_finds_all(&mut scene, 0..known);
        }

        scene.gate.act("/sets/users/accept-export");
        scene.gate.await_set("the shrink is accepted", |set| {
            set["filter"]["keys"] == 10 && set["export"]["older_filters"] == 0
        });
        assert_finds_all(&mut scene, 0..10);
    }
}

#[test]
fn keys_outlive_the_filter_that_their_list_outgrew() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, lines(0..1000)).unwrap();
    let mut scene = over(&format!("file: {}", file.path().display()), "freshness: live");
    scene.await_answers();
    std::fs::write(&file, lines(1000..4000)).unwrap();
    scene.gate.await_set("a larger filter", |set| set["export"]["older_filters"] == 1);
    scene.restart("KILL", || {});
    assert_finds_all(&mut scene, 0..4000);
    assert!(scene.spared(500) > 0.98);
}

#[test]
fn a_line_added_to_a_live_file_is_visible_to_the_next_request() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let mut scene = over(&format!("file: {}", file.path().display()), "freshness: live");
    scene.gate.await_set("an empty file is refused", |set| {
        set["scan_error"].to_string().contains("holds no key")
    });
    for number in 0..10 {
        std::io::Write::write_all(&mut file, lines(number..number + 1).as_bytes()).unwrap();
        scene.assert_finds(&stored(number));
        scene.await_answers();
    }
}

#[test]
fn a_list_of_integers_answers_only_their_one_spelling() {
    let mut scene =
        over("command: [printf, 'id,n\\n7,a\\n8,b\\n'], column: id", "freshness: snapshot");
    let mut numbers = 100..;
    eventually("answers", || scene.denies(&numbers.next().unwrap().to_string()));
    assert!(!scene.denies("7") && !scene.denies("007") && scene.gate.forwards("maybe") == 2.0);
}

#[test]
fn ids_with_a_footer_and_postcodes_with_leading_zeros_are_spared() {
    for (listing, first) in
        [("seq 10000 10200; echo '(201 rows)'", 20_000), ("seq -f %05g 1000 1200", 2000)]
    {
        let mut scene = over(&format!("command: [sh, -c, \"{listing}\"]"), "freshness: snapshot");
        let mut keys = (first..).map(|number| format!("{number:05}"));
        eventually("answers", || scene.denies(&keys.next().unwrap()));
        // The octal reading of a few of them is stored.
        let spared = keys.step_by(10).take(500).filter(|key| scene.denies(key)).count();
        assert!(spared >= 450, "{listing}: {spared}");
        assert!(
            !scene.denies(&format!("{:05}", first / 2)) && !scene.denies(&(first / 2).to_string())
        );
    }
}

#[test]
fn a_complete_list_may_shrink_without_an_operator() {
    let folder = tempfile::tempdir().unwrap();
    let publish = |numbers| {
        std::fs::write(folder.path().join("new"), lines(numbers)).unwrap();
        std::fs::rename(folder.path().join("new"), folder.path().join("keys")).unwrap();
    };
    publish(0..1000);
    let source = format!("file: {}/keys", folder.path().display());
    let mut scene = over(
        &source,
        "freshness: snapshot, complete: true, export_lag: 1ms, writes: [{ path: '/users/{key}' }]",
    );
    scene.await_answers();
    publish(200..1000);
    scene.gate.await_set("the smaller list", |set| set["filter"]["keys"] == 800);
    assert_eq!(scene.gate.metric("export_shrunk", ""), 0.0);
    assert_finds_all(&mut scene, 200..1000);
    scene.assert_spares_misses();

    let before = std::time::SystemTime::now();
    scene.client.send(&format!("PUT /users/{}", stored(1000)), &[], "");
    eventually("the write is settled", || {
        publish(200..1001);
        std::thread::sleep(std::time::Duration::from_millis(300));
        scene.gate.set_status()["export"]["learned_keys"] == 0
    });
    std::fs::write(folder.path().join("old"), lines(200..1000)).unwrap();
    std::fs::File::open(folder.path().join("old")).unwrap().set_modified(before).unwrap();
    std::fs::rename(folder.path().join("old"), folder.path().join("keys")).unwrap();
    scene.gate.await_set("the older list", |set| set["export"]["keys"] == 800);
    scene.assert_finds(&stored(1000));
}

#[test]
fn a_command_that_fails_or_hangs_gives_no_filter() {
    for (script, error) in [
        ("echo yes00000001; exit 3", "exit status: 3"),
        ("echo yes00000001; sleep 600 & wait", "timeout"),
    ] {
        let mut scene =
            over(&format!("command: [sh, -c, '{script}'], timeout: 300ms"), "freshness: snapshot");
        scene.gate.await_set(error, |set| set["scan_error"].to_string().contains(error));
        scene.assert_never_answers();
    }
}

#[test]
fn a_url_is_polled_conditionally_and_a_broken_download_changes_nothing() {
    let response = Arc::new(Mutex::new(respond(200, &["ETag: \"1\""], &lines(0..100))));
    let current = response.clone();
    let server = Service::start(move |request| {
        match (request.header("x-key"), request.header("if-none-match")) {
            (None, _) => respond(401, &[], ""),
            (_, Some(tag)) if current.lock().contains(tag) => "HTTP/1.1 304 Same\r\n\r\n".into(),
            _ => current.lock().clone(),
        }
    });
    let source = format!(
        "url: 'http://{}/keys?signature=s3cret', headers: {{ X-Key: s3cret }}",
        server.address
    );
    let mut scene = over(&source, "freshness: snapshot, rebuild_every: 20ms");
    assert_finds_all(&mut scene, 0..100);
    eventually("a conditional request", || server.last_request().header("if-none-match").is_some());

    let cut = respond(200, &["Connection: close"], &lines(0..200));
    for (broken, error) in [
        (cut[..500].into(), "disconnected"),
        (respond(200, &[], "<html>Sign in"), "web page"),
        (respond(503, &[], ""), "503"),
    ] {
        *response.lock() = broken;
        scene.gate.await_set(error, |set| set["scan_error"].to_string().contains(error));
        assert_finds_all(&mut scene, 0..100);
    }
    *response.lock() = respond(200, &["ETag: \"2\""], &lines(0..200));
    scene.gate.await_set("the new list", |set| set["export"]["keys"] == 200);
    assert_finds_all(&mut scene, 0..200);
    assert!(!(scene.gate.log() + &scene.gate.status().to_string()).contains("s3cret"));

    *response.lock() =
        respond(200, &["Last-Modified: Mon, 01 Jan 2024 00:00:00 GMT"], &lines(0..200));
    scene
        .gate
        .await_set("an old export", |set| set["stale_because"].to_string().contains("max_age"));
    scene.assert_never_answers();
}

#[test]
fn a_list_that_only_the_publisher_has_read_is_still_news_to_the_set() {
    let calls = std::sync::atomic::AtomicUsize::new(0);
    let server = Service::start(move |request| {
        match calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            0 => respond(200, &["ETag: \"1\""], &lines(0..100)),
            _ if request.header("if-none-match") == Some("\"2\"") => {
                "HTTP/1.1 304 Same\r\n\r\n".into()
            }
            _ => respond(200, &["ETag: \"2\""], &lines(0..200)),
        }
    });
    let mut scene = over(
        &format!("url: 'http://{}/keys'", server.address),
        "freshness: snapshot, publish: true",
    );
    eventually("the publication", || {
        scene.client.get("/.well-known/bloomgate/users.filter").status() == 200
    });
    scene.gate.act("/sets/users/rebuild");
    scene.gate.await_set("the poll", |set| set["scans"] == 2);
    assert_finds_all(&mut scene, 0..200);
}

#[test]
fn a_filter_file_that_is_replaced_by_smaller_ones_loses_no_key() {
    for freshness in ["live", "snapshot"] {
        let folder = tempfile::tempdir().unwrap();
        let build = |numbers| {
            std::fs::write(folder.path().join("keys"), lines(numbers)).unwrap();
            run(bloomgate().args(["build", "keys", "-o", "filter"]).current_dir(&folder));
        };
        build(0..1000);
        let source = format!("filter: {}/filter", folder.path().display());
        let mut scene = over(&source, &format!("freshness: {freshness}"));
        scene.await_answers();
        for (numbers, older) in [(1000..1500, 1), (0..400, 2)] {
            build(numbers);
            scene.gate.await_set("the new file", |set| set["export"]["older_filters"] == older);
        }
        scene.restart("KILL", || {});
        assert_finds_all(&mut scene, 0..1500);
        assert_eq!(scene.gate.set_status()["export"]["older_filters"], 2);

        for keys in (990..995).filter(|_| freshness == "live") {
            build(0..keys);
            scene.gate.await_set("a file of nearly full size", |set| set["export"]["keys"] == keys);
        }
        build(2000..4000);
        scene.gate.await_set("a larger file", |set| set["export"]["keys"] == 2000);
        assert_finds_all(&mut scene, if freshness == "live" { 2000..4000 } else { 0..1500 });
    }
}

#[test]
fn a_bad_export_leaves_a_set_of_integers_as_it_was_and_an_odd_row_is_one_row() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rows: String = (1000..1200).map(|id| format!("{id},\"a\",b\n")).collect();
    std::fs::write(&file, format!("id,x,y\n7,5\" disk,b\n{rows}")).unwrap();
    let mut scene =
        over(&format!("file: {}, column: id", file.path().display()), "freshness: live");
    scene.gate.await_set("the list", |set| set["export"]["keys"] == 201);
    std::fs::write(&file, format!("id,x,y\n{rows}\x01,a,b\n")).unwrap();
    scene.gate.await_set("the error", |set| set["scan_error"].is_string());
    std::fs::write(&file, format!("id,x,y\n{rows}")).unwrap();
    let mut numbers = 5000..;
    eventually("answers", || scene.denies(&numbers.next().unwrap().to_string()));
    assert_eq!(scene.gate.metric("export_shrunk", ""), 0.0);
}

#[test]
fn a_cut_export_cannot_stand_for_a_lost_filter() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, lines(0..100)).unwrap();
    let mut scene =
        over(&format!("file: {}", file.path().display()), "freshness: snapshot, export_lag: 1ms");
    scene.await_answers();
    let filter = scene.gate.folder().join("state/users.filter");
    scene.restart("TERM", || {
        std::fs::write(&filter, "").unwrap();
        std::fs::write(&file, lines(0..10)).unwrap();
    });
    scene.gate.await_set("the loss", |set| set["export"].to_string().contains("lost filter"));
    scene.assert_finds(&stored(99));
    eventually("a whole export settles it", || {
        std::fs::write(&file, lines(0..100)).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(300));
        scene.gate.set_status()["state"] == "current"
    });
    scene.assert_spares_misses();
}

#[test]
fn a_304_with_a_later_time_is_a_new_export() {
    let server = Service::start(|request| match request.header("if-none-match") {
        Some(_) => {
            "HTTP/1.1 304 Same\r\nLast-Modified: Tue, 02 Jan 2024 00:00:00 GMT\r\n\r\n".into()
        }
        None => respond(
            200,
            &["ETag: \"1\"", "Last-Modified: Mon, 01 Jan 2024 00:00:00 GMT"],
            &lines(0..9),
        ),
    });
    let scene = over(&format!("url: 'http://{}/keys'", server.address), "freshness: snapshot");
    scene.gate.await_set("the list", |set| set["scans"] == 1);
    scene.gate.act("/sets/users/rebuild");
    scene.gate.await_set("the poll", |set| set["scans"] == 2);
    assert_eq!(server.requests(), 3);
}
