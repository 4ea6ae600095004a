//! Which requests are answered locally, and that nobody can tell.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::harness::*;

pub fn scene<B: AsRef<[u8]>>(
    handler: impl Fn(&Message) -> B + Send + Sync + 'static,
    route: &str,
) -> (Sqlite, Scene) {
    let database = Sqlite::new("wal", 100);
    let routes = format!("routes: [{{ name: user, path: '/users/{{key}}', set: users, {route} }}]");
    let scene = Scene::start(Service::start(handler), &format!("{}\n{routes}", database.set("")));
    scene.gate.await_set("a filter", |set| set["state"] == "current");
    (database, scene)
}

#[test]
fn misses_are_spared_the_service_and_look_like_its_own() {
    let database = Sqlite::new("wal", 1000);
    let mut scene = Scene::over(&database, "");
    assert!(scene.spared(1000) >= 0.98);
    (0..1000).for_each(|number| scene.assert_finds(&stored(number)));

    let mut direct = scene.service.client();
    // `Content-Length: 0` sends a request down Pingora's lane.
    for (method, headers) in [
        ("GET", &[][..]),
        ("HEAD", &[]),
        ("GET", &["Content-Length: 0"]),
        ("GET", &["Accept: text/html"]),
    ] {
        let before = scene.gate.forwards("missing");
        for _ in 0..40 {
            let line = format!("{method} /users/{}", missing());
            assert_eq!(scene.client.send(&line, headers, ""), direct.send(&line, headers, ""));
        }
        assert!(scene.gate.forwards("missing") - before >= 25.0, "{method} {headers:?}");
    }
}

#[test]
fn every_kind_of_doubt_forwards_and_is_counted() {
    let (_database, mut scene) = scene(directory, "except: [not99999999]");
    scene.await_answers();
    for (line, header, reason) in [
        ("GET /users/not%30000001", "", "odd_key"),
        ("GET /users/not00000001.json", "", "odd_key"),
        ("GET /users/not00000001;x=1", "", "odd_key"),
        ("GET /users/00000000007", "", "odd_key"),
        ("GET /users/not00000001/", "", "no_route"),
        ("GET //users/not00000001", "", "no_route"),
        ("GET /users/not99999999", "", "excepted"),
        ("GET /users/me", "", "learning"),
        ("GET /users/not90000001?page=2", "", "unknown_param"),
        ("GET /users/not90000001?token=x", "", "credential"),
        ("GET /users/not90000007", "X-Colour: red", "unknown_header"),
        ("GET /users/not90000008", "X-Original-URL: /", "unknown_header"),
        ("GET /users/not90000002", "Authorization: Bearer x", "credential"),
        ("GET /users/not90000003", "Cookie: a=b", "credential"),
        ("GET /users/not90000004", "Host: other.test", "learning"),
        ("GET /users/Not90000005", "", "learning"),
        ("OPTIONS /users/not90000006", "", "method"),
        ("GET /users/YES00000001", "", "maybe"),
    ] {
        let (requests, counted) = (scene.service.requests(), scene.gate.forwards(reason));
        scene.client.send(line, &[header][..usize::from(!header.is_empty())], "");
        assert_eq!(
            (scene.service.requests(), scene.gate.forwards(reason)),
            (requests + 1, counted + 1.0),
            "{line}"
        );
    }
}

#[test]
fn a_header_that_the_service_varies_on_gets_an_answer_per_value() {
    let by_agent = |request: &Message| {
        respond(
            404,
            &["Vary: User-Agent"],
            &request.header("user-agent").unwrap().len().to_string(),
        )
    };
    let (_database, mut scene) = scene(by_agent, "");
    for agent in ["a", "bb"] {
        for _ in 0..30 {
            let response = scene.client.send(
                &format!("GET /users/{}", missing()),
                &[&format!("User-Agent: {agent}")],
                "",
            );
            assert_eq!(response.text(), agent.len().to_string());
        }
    }
    assert!(scene.service.requests() < 25);
}

#[test]
fn a_chunked_answer_is_repeated_to_old_and_new_clients() {
    let chunked = |_: &Message| "HTTP/1.1 404 No\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n2\r\npe\r\n0\r\n\r\n";
    let (_database, mut scene) = scene(chunked, "");
    scene.await_answers();
    assert_eq!(scene.client.get(&format!("/users/{}", missing())).text(), "nope");
    eventually("an HTTP/1.0 miss is answered", || {
        let target = format!("/users/{}", missing());
        let response = scene.client.raw(format!("GET {target} HTTP/1.0\r\nHost: api.test\r\n\r\n"));
        assert_eq!((response.text(), response.header("transfer-encoding")), ("nope", None));
        !scene.service.has_seen(&target)
    });
}

#[test]
fn a_private_route_and_a_cookie_are_never_answered_for() {
    for response in [respond(401, &[], ""), respond(404, &["Set-Cookie: csrf=1"], "")] {
        let (_database, mut scene) = scene(move |_| response.clone(), "");
        scene.assert_never_answers();
        assert_eq!(scene.service.requests(), 100);
    }
}

#[test]
fn an_answer_that_cannot_be_learned_can_be_written() {
    let with_cookie = |_: &Message| respond(404, &["Set-Cookie: csrf=1"], "page");
    let (_database, mut scene) =
        scene(with_cookie, "absent: { status: 404, headers: { X-By: gate }, body: 'no {key}' }");
    eventually("the written answer", || {
        let key = missing();
        let response = scene.client.get(&format!("/users/{key}"));
        response.header("x-by") == Some("gate") && response.text() == format!("no {key}")
    });
}

#[test]
fn a_written_answer_can_be_a_file_that_a_reload_reads_again() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let route = format!("absent: {{ status: 404, body_file: {} }}", page.path().display());
    let (_database, mut scene) = scene(|_| respond(404, &["Set-Cookie: csrf=1"], "page"), &route);
    for text in ["<p>no {key}", "<p>still no {key}"] {
        std::fs::write(&page, text).unwrap();
        let reloads = scene.gate.metric("config_reloads_total", "");
        scene.gate.signal("HUP");
        eventually("the reload", || scene.gate.metric("config_reloads_total", "") > reloads);
        scene.client = scene.gate.client();
        scene.assert_spares_misses();
        eventually("the file's text", || {
            let key = missing();
            scene.client.get(&format!("/users/{key}")).text() == text.replace("{key}", &key)
        });
    }
}

#[test]
fn a_key_created_while_its_lookup_is_in_flight_is_no_mismatch() {
    let database = Sqlite::new("wal", 10);
    let path = database.path.clone();
    let service = Service::start(move |request| {
        let insert = "INSERT OR IGNORE INTO users (name) VALUES (?1)";
        rusqlite::Connection::open(&path)
            .unwrap()
            .execute(insert, [&request.target()[7..]])
            .unwrap();
        directory(request)
    });
    let mut scene = Scene::start(service, &format!("{}\n{USER_ROUTE}", database.set("")));
    scene.gate.await_set("a filter", |set| set["state"] == "current");
    assert_eq!(scene.status_of(&stored(500)), 200);
    assert_eq!(
        (scene.gate.forwards("learning"), scene.gate.metric("audit_mismatches_total", "")),
        (1.0, 0.0)
    );
}

#[test]
fn a_changed_answer_is_learned_again() {
    let deployed = Arc::new(AtomicBool::new(false));
    let version = deployed.clone();
    let (_database, mut scene) =
        scene(move |_| respond(404, &[], if version.load(Relaxed) { "new" } else { "old" }), "");
    scene.await_answers();
    deployed.store(true, Relaxed);
    eventually("an audit", || scene.client.get("/users/not99999999").text() == "new");
    scene.await_answers();
    assert_eq!(scene.client.get(&format!("/users/{}", missing())).text(), "new");
}

#[test]
fn observe_mode_forwards_everything_and_counts_what_it_would_answer() {
    let (_database, mut scene) = scene(directory, "mode: observe");
    scene.assert_never_answers();
    assert!(scene.gate.forwards("observe") >= 85.0);
    assert_eq!(scene.status_of(&stored(777)), 200);
    assert_eq!(scene.gate.metric("audit_mismatches_total", ""), 1.0);
}

#[test]
fn several_sets_serve_path_and_query_keys_by_host() {
    let database = Sqlite::new("delete", 50);
    let service =
        Service::start(|request| match request.target().rsplit(['/', '=']).next().unwrap() {
            key if key.starts_with("yes") => respond(400, &[], "taken"),
            _ if request.target().starts_with("/free") => respond(200, &[], "free"),
            id if id.parse().is_ok_and(|id: u32| id <= 50) => respond(200, &[], "found"),
            _ => respond(404, &[], ""),
        });
    let yaml = format!(
        "{}
  ids: {{ source: {{ {}, query: SELECT id FROM users }}, freshness: live }}
routes:
  - {{ name: free, path: '/free?name={{key}}', set: users, absent_status: 200 }}
  - {{ name: id, path: '/ids/{{key}}', set: ids, host: api.test }}",
        database.set(""),
        database.location()
    );
    let mut scene = Scene::start(service, &yaml);
    let mut ids = 100..;
    eventually("both routes answer", || {
        assert_eq!(scene.client.get(&format!("/free?name={}", missing())).text(), "free");
        assert_eq!(scene.client.get(&format!("/ids/{}", ids.next().unwrap())).status(), 404);
        ["free", "id"].iter().all(|route| {
            scene.gate.metric("requests_total", &format!("route=\"{route}\",outcome=\"absent\""))
                > 0.0
        })
    });
    for (target, status) in [
        ("/free?name=yes00000001", 400),
        ("/ids/7", 200),
        ("/ids/007", 200),
        ("/free?name=not00000001&name=yes00000001", 400),
    ] {
        assert_eq!(scene.client.get(target).status(), status, "{target}");
    }
    scene.client.send("GET /ids/100", &["Host: other.test"], "");
    assert_eq!(scene.gate.forwards("no_route"), 1.0);
}
