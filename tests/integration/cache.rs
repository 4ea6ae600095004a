//! The cache shares what the service allows, and nothing else.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::harness::*;

const FRESH: &str = "Cache-Control: max-age=60";

/// The handler also gets the number of its call.
fn caching(
    route: &str,
    handler: impl Fn(&Message, usize) -> String + Send + Sync + 'static,
) -> Scene {
    let calls = AtomicUsize::new(0);
    let service = Service::start(move |request| handler(request, calls.fetch_add(1, Relaxed)));
    Scene::start(
        service,
        &format!("threads: 1\nroutes: [{{ name: page, path: '/{{*key}}', {route} }}]"),
    )
}

/// Opens the latch only once the gate has read all the requests.
fn at_once(scene: &Scene, latch: &Latch, requests: impl Iterator<Item = String>) -> Vec<Message> {
    latch.set_open(false);
    let send = |request| {
        let mut client = scene.gate.client();
        client.write(format!("{request}\r\nHost: a\r\n\r\n"));
        client
    };
    let mut clients: Vec<_> = requests.map(send).collect();
    scene.gate.await_reading();
    latch.set_open(true);
    clients.iter_mut().map(|client| client.read(false).unwrap()).collect()
}

fn latches() -> (Latch, Latch) {
    let latch = Latch::default();
    (latch.clone(), latch)
}

#[test]
fn a_response_is_shared_only_among_identical_requests() {
    let mut scene = caching("ignore_params: v", |_, call| {
        respond(200, &[FRESH, "Vary: User-Agent"], &call.to_string())
    });
    let requests = [
        ("HEAD /a.js", "Via: 1"),
        ("GET /a.js", "Via: 1"),
        ("GET /A.js", "Via: 1"),
        ("GET /a.js?v=1", "Via: 1"),
        ("GET /a.js", "Host: b"),
        ("GET /a.js", "Accept: x"),
        ("GET /a.js", "User-Agent: x"),
    ];
    for framing in ["Via: 2", "Content-Length: 0"] {
        for (call, (line, header)) in requests.into_iter().enumerate() {
            let response = scene.client.send(line, &[header, framing], "");
            assert_eq!(
                (response.text(), response.header("age").is_some()),
                (&*call.to_string().replace('0', ""), framing != "Via: 2"),
                "{line} {header}"
            );
        }
    }
    assert_eq!(scene.service.requests(), requests.len());
    assert_eq!(scene.client.send("GET /a.js", &["Cache-Control: no-cache"], "").text(), "7");
    scene.gate.act("/routes/page/purge");
    assert_eq!(scene.client.get("/a.js").text(), "8");
}

#[test]
fn nothing_is_kept_unless_the_service_or_the_route_says_so() {
    for (route, response, visits) in [
        ("", respond(200, &["Last-Modified: Mon, 01 Jan 2024 00:00:00 GMT"], ""), 2),
        ("cache: { ttl: 1m }", respond(200, &[], ""), 1),
        ("cache: { ttl: 1m }", respond(200, &["Cache-Control: private"], ""), 2),
        ("", respond(200, &[FRESH, "CDN-Cache-Control: private"], ""), 2),
        ("cache: false", respond(200, &[FRESH], ""), 2),
        ("", respond(200, &[FRESH, "Set-Cookie: a=1"], ""), 2),
        ("", respond(200, &[FRESH], &"x".repeat(2 << 20)), 2),
        (
            "",
            format!(
                "HTTP/1.1 200 OK\r\n{FRESH}\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"
            ),
            1,
        ),
        (
            "",
            format!(
                "HTTP/1.1 200 OK\r\n{FRESH}\r\nContent-Length: 9\r\nConnection: close\r\n\r\ncut"
            ),
            2,
        ),
        ("", format!("HTTP/1.1 200 OK\r\n{FRESH}\r\nConnection: close\r\n\r\nperhaps cut"), 2),
    ] {
        let shown = response[..response.len().min(90)].to_owned();
        let scene = caching(route, move |_, _| response.clone());
        let bodies = [(); 2].map(|()| {
            let mut client = scene.gate.client();
            client.write("GET /a HTTP/1.1\r\nHost: a\r\n\r\n");
            client.read(false).map(|response| response.body)
        });
        assert_eq!(
            (scene.service.visits("/a"), bodies[0] == bodies[1]),
            (visits, true),
            "{route} {shown}"
        );
    }
}

#[test]
fn users_never_see_each_others_responses() {
    for route in [
        "",
        "ignore_headers: [Cookie, Authorization, X-API-Key]",
        "vary_headers: [Cookie, Authorization, X-API-Key]",
    ] {
        let (latch, held) = latches();
        let mut scene = caching(route, move |request, _| {
            held.wait();
            respond(
                200,
                &[FRESH],
                ["cookie", "authorization", "x-api-key"]
                    .iter()
                    .find_map(|name| request.header(name))
                    .unwrap_or("nobody"),
            )
        });
        for name in ["Cookie", "Authorization", "X-API-Key"] {
            let users = ["ann", "bob"].repeat(5);
            let responses = at_once(
                &scene,
                &latch,
                users.iter().map(|user| format!("GET /me HTTP/1.1\r\n{name}: {user}")),
            );
            assert_eq!(responses.iter().map(Message::text).collect::<Vec<_>>(), users);
            users.iter().for_each(|user| {
                assert_eq!(
                    scene.client.send("GET /me", &[&format!("{name}: {user}")], "").text(),
                    *user
                )
            });
            assert_eq!(scene.client.get("/me").text(), "nobody");
        }
    }
}

#[test]
fn concurrent_requests_make_one_call_unless_its_response_cannot_be_shared() {
    let (latch, held) = latches();
    let crowd = Arc::new(std::sync::Barrier::new(20));
    let scene = caching("", move |request, call| match request.target() {
        "/cold" => {
            held.wait();
            respond(200, &[FRESH], "shared")
        }
        "/gone" => respond(404, &[], ""),
        // After the first, these return only if all twenty are in the service at once.
        _ if call == 2 || crowd.wait().is_leader() => respond(200, &[], "own"),
        _ => respond(200, &[], "own"),
    });
    scene.gate.client().get("/gone");
    let responses = at_once(&scene, &latch, (0..200).map(|_| "GET /cold HTTP/1.1".into()));
    assert!(
        responses.iter().all(|response| response.text() == "shared")
            && scene.service.visits("/cold") == 1
    );
    assert_eq!(at_once(&scene, &latch, (0..21).map(|_| "GET /own HTTP/1.1".into())).len(), 21);
    assert_eq!(at_once(&scene, &latch, (0..20).map(|_| "GET /own HTTP/1.1".into())).len(), 20);
}

#[test]
fn a_stale_response_is_revalidated_and_clients_get_304() {
    let mut scene = caching("", |request, call| match request.header("if-none-match") {
        Some("\"1\"") => format!(
            "HTTP/1.1 304 Same\r\nX-Call: {call}\r\nCache-Control: max-age={}\r\n\r\n",
            if call < 2 { 0 } else { 60 }
        ),
        _ => respond(
            200,
            &[
                "Cache-Control: max-age=0",
                "ETag: \"1\"",
                "Last-Modified: Mon, 01 Jan 2024 00:00:00 GMT",
                "X-Call: 0",
            ],
            "body",
        ),
    });
    for (header, status, call) in [
        ("Via: 1", 200, Some("0")),
        ("If-None-Match: \"0\"", 200, Some("1")),
        ("If-None-Match: \"0\", W/\"1\"", 304, None),
        ("Via: 1", 200, Some("2")),
        ("If-Modified-Since: Tue, 02 Jan 2024 00:00:00 GMT", 304, None),
        ("If-Modified-Since: Sun, 31 Dec 2023 00:00:00 GMT", 200, Some("2")),
    ] {
        let response = scene.client.send("GET /a", &[header], "");
        assert_eq!(
            (response.status(), response.header("x-call"), response.text()),
            (status, call, if status == 200 { "body" } else { "" }),
            "{header}"
        );
    }
    assert_eq!(scene.service.requests(), 3);
}

#[test]
fn stale_responses_cover_refreshes_and_failures_if_the_service_allows() {
    let mut scene = caching("", |_, call| {
        respond(200, &["Cache-Control: max-age=0, stale-while-revalidate=60"], &call.to_string())
    });
    assert_eq!([(); 2].map(|()| scene.client.get("/a").body), [b"0", b"0"]);
    eventually("the refresh", || scene.client.get("/a").text() != "0");

    for (directive, covered) in
        [("stale-if-error=60", true), ("stale-if-error=60, must-revalidate", false)]
    {
        let control = format!("Cache-Control: max-age=0, {directive}");
        let mut scene = caching("", move |_, call| {
            respond(if call == 0 { 200 } else { 500 }, &[&control], "page")
        });
        scene.client.get("/a");
        assert_eq!(scene.client.get("/a").status(), if covered { 200 } else { 500 });
        scene.service.stop();
        assert_eq!(scene.client.get("/a").status(), if covered { 200 } else { 502 });
    }
}

#[test]
fn a_write_voids_its_target_and_its_location_even_in_flight() {
    let (latch, held) = latches();
    let mut scene = caching("", move |request, call| match request.method() {
        "GET" if request.target() == "/slow" && call < 8 => {
            held.wait();
            respond(200, &[FRESH], "old")
        }
        "GET" => respond(200, &[FRESH], &call.to_string()),
        _ => respond(if request.method() == "DELETE" { 403 } else { 200 }, &["Location: b"], ""),
    });
    let pages = |scene: &mut Scene| {
        ["/a", "/b"].map(|target| scene.client.get(target).text().to_owned()).join(" ")
    };
    assert_eq!(pages(&mut scene), "0 1");
    scene.client.send("PUT /a", &["Authorization: x"], "new");
    assert_eq!(pages(&mut scene), "3 4");
    scene.client.send("DELETE /a", &[], "");
    assert_eq!(scene.client.get("/a").text(), "3");

    let mut reader = scene.gate.client();
    reader.write("GET /slow HTTP/1.1\r\nHost: api.test\r\n\r\n");
    eventually("the read is in flight", || scene.service.has_seen("/slow"));
    scene.client.send("PUT /slow", &[], "new");
    latch.set_open(true);
    assert_eq!(reader.read(false).unwrap().text(), "old");
    assert_eq!(scene.client.get("/slow").text(), "8");
}

#[test]
fn the_cache_stays_within_its_size() {
    let service = Service::start(|_| respond(200, &[FRESH], &"x".repeat(10_000)));
    let mut scene =
        Scene::start(service, "cache_size: 200KB\nroutes: [{ name: page, path: '/{key}' }]");
    (0..300).for_each(|number| drop(scene.client.get(&format!("/{number}"))));
    assert!((100_000.0..=200_000.0).contains(&scene.gate.metric("cache_size_bytes", "")));
}

#[test]
fn a_key_that_the_source_reports_as_changed_leaves_the_cache() {
    let database = Sqlite::new("wal", 10);
    database.changelog("install");
    let yaml = format!(
        "{}\n{}",
        database.set(""),
        USER_ROUTE.replace("set: users", "set: users, cache: { ttl: 1h }")
    );
    let mut scene = Scene::start(Service::start(directory), &yaml);
    scene.await_answers();
    (0..3).for_each(|_| scene.assert_finds(&stored(1)));
    assert_eq!(scene.service.visits("/users/yes00000001"), 1);
    database.rename(&stored(1), &stored(20));
    eventually("the key is asked for again", || {
        scene.status_of(&stored(1)) > 0 && scene.service.visits("/users/yes00000001") > 1
    });
}

#[test]
fn a_waiting_request_heeds_the_vary_of_the_response_that_it_waited_for() {
    let (latch, held) = latches();
    let scene = caching("", move |request, _| {
        held.wait();
        respond(200, &[FRESH, "Vary: X-Real-IP"], request.header("x-real-ip").unwrap_or("nobody"))
    });
    let requests = ["GET /a HTTP/1.1", "GET /a HTTP/1.1\r\nX-Real-IP: 203.0.113.7"];
    let responses = at_once(&scene, &latch, requests.into_iter().map(Into::into));
    assert_eq!(responses.iter().map(Message::text).collect::<Vec<_>>(), ["nobody", "203.0.113.7"]);
}

#[test]
fn a_large_stored_body_arrives_whole_and_in_order_over_every_version() {
    let body = |target: &str| target.repeat(100_000);
    let mut scene = caching("", move |request, _| respond(200, &[FRESH], &body(request.target())));
    let targets = ["/a", "/b", "/a", "/a", "/b"];
    scene
        .client
        .write(targets.map(|target| format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n")).concat());
    targets
        .iter()
        .for_each(|target| assert!(scene.client.read(false).unwrap().text() == body(target)));
    for version in ["--http1.0", "--http2-prior-knowledge"] {
        let url = format!("http://{}/a", scene.gate.address);
        let arguments = ["--noproxy", "*", "-H", "Host: a", "-H", "Accept:", version, &url];
        assert!(run(std::process::Command::new("curl").args(arguments)) == body("/a"));
    }
    assert_eq!(scene.service.requests(), 2);
}
#[test]
fn header_order_and_inert_cookies_do_not_stop_a_hit_unless_vary_names_them() {
    for (vary, visits) in [("Vary: Accept", 1), ("Vary: Cookie", 3)] {
        let mut scene = caching("", move |_, _| respond(200, &[FRESH, vary], "page"));
        for headers in [
            ["Accept: a", "Origin: b", "Cookie: _ga=1"],
            ["Origin: b", "Accept: a", "Cookie: _ga=2; _fbp=3"],
            ["Origin: b", "Accept: a", "Via: 1"],
        ] {
            scene.client.send("GET /a", &headers, "");
        }
        assert_eq!(scene.service.requests(), visits);
    }
}

#[test]
fn a_write_to_a_whole_url_voids_its_entry() {
    let mut scene = caching("", |request, call| {
        respond(200, &[FRESH], &format!("{call} {}", request.header("host").unwrap()))
    });
    assert_eq!([(); 2].map(|()| scene.client.get("/a").body), [b"0 api.test"; 2]);
    assert_eq!(
        scene.client.send("DELETE HTTP://api.test/a", &["Host: other.test"], "").text(),
        "1 api.test"
    );
    assert_eq!(scene.service.last_request().target(), "/a");
    assert_eq!(scene.client.get("/a").text(), "2 api.test");
}
