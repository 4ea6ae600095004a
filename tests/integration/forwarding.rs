//! Whatever is not answered locally passes through intact.

use std::io::{Read, Write};

use crate::harness::*;

fn before(handler: impl Fn(&Message) -> String + Send + Sync + 'static) -> Scene {
    Scene::start(Service::start(handler), "threads: 1")
}

#[test]
fn both_lanes_pass_requests_and_responses_on_as_they_are() {
    let mut scene = before(|request| {
        respond(
            207,
            &["x-lower: 1", "Set-Cookie: a=1", "X-Mid: 2", "Set-Cookie: b=2", "Date: then"],
            &request.line,
        )
    });
    let mut direct = scene.service.client();
    let targets = [
        "/",
        "/a%2Fb",
        "//a//b",
        "/a/../b/./c",
        "/a;x=1",
        "/a+b?c=d+e&c=%20",
        "/a?",
        "/%zz",
        "/é",
        "/a?b=\"{|}\"",
        "*",
    ];
    for method in ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"] {
        for target in targets.iter().filter(|target| **target != "*" || method == "OPTIONS") {
            for (framing, body) in
                [("X-Other: 1", ""), ("Content-Length: 0", ""), ("X-Other: 1", "a=1&b=\r\n")]
            {
                let (line, headers) = (
                    format!("{method} {target}"),
                    ["hOsT-ish: x", "Cookie: a=1", "Cookie: b=2", "X-Empty:", framing],
                );
                let expected = (direct.send(&line, &headers, body), scene.service.last_request());
                assert_eq!(
                    (scene.client.send(&line, &headers, body), scene.service.last_request()),
                    expected
                );
            }
        }
    }
    assert!(scene.service.connections() <= 3, "connections to the service are reused");
}

#[test]
fn headers_for_one_hop_go_no_further() {
    let mut scene = before(|_| {
        respond(200, &["Connection: X-Inner", "X-Inner: 1", "Keep-Alive: timeout=5"], "")
    });
    let response = scene.client.send(
        "POST /",
        &["Connection: X-Outer, Content-Length, Host", "X-Outer: 1", "Upgrade: h2c"],
        "body",
    );
    let names =
        |message: Message| message.headers.into_iter().map(|header| header.0).collect::<Vec<_>>();
    assert_eq!(names(response), ["Content-Length", "X-Bloomgate"]);
    assert_eq!(names(scene.service.last_request()), ["Host", "Content-Length"]);
}

#[test]
fn pipelined_requests_of_every_kind_are_answered_in_order() {
    let database = Sqlite::new("wal", 10);
    let mut scene = Scene::over(&database, "");
    let get = |key: &str| format!("GET /users/{key} HTTP/1.1\r\nHost: api.test\r\n\r\n");
    let post =
        |key: &str, rest: &str| format!("POST /users/{key} HTTP/1.1\r\nHost: api.test\r\n{rest}");
    let smuggled = get("smuggled");
    let mut random = fastrand::Rng::with_seed(3);
    let (mut keys, mut bytes) = (Vec::new(), String::new());
    for _ in 0..300 {
        let key = if random.bool() { stored(random.usize(..10)) } else { missing() };
        bytes += &match random.u8(..4) {
            0 => post(&key, &format!("Content-Length: {}\r\n\r\n{smuggled}", smuggled.len())),
            1 => post(
                &key,
                &format!(
                    "Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{smuggled}\r\n0\r\n\r\n",
                    smuggled.len()
                ),
            ),
            _ => get(&key),
        };
        keys.push(key);
    }
    bytes.as_bytes().chunks(173).for_each(|piece| scene.client.write(piece));
    for key in keys {
        assert!(scene.client.read(false).unwrap().text().ends_with(&key));
    }
    assert!(!scene.service.has_seen("/users/smuggled") && scene.gate.forwards("missing") > 30.0);
}

#[test]
fn requests_that_could_be_read_two_ways_never_reach_the_service() {
    let scene = before(directory);
    for (rest, status) in [
        ("Host: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nxy", 400),
        ("Host: a\r\nContent-Length: 1, 1\r\n\r\nx", 400),
        ("Host: a\r\nContent-Length: +1\r\n\r\nx", 400),
        ("Host: a\r\nContent-Length : 1\r\n\r\nx", 400),
        ("Host: a\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 501),
        ("Host: a\r\nX: 1\r\n folded\r\n\r\n", 400),
        ("Host: a\r\nHost: b\r\n\r\n", 400),
        ("\r\n", 400),
    ] {
        let response = scene.gate.client().raw(format!("GET / HTTP/1.1\r\n{rest}"));
        assert_eq!(
            (response.status(), response.header("connection")),
            (status, Some("close")),
            "{rest}"
        );
    }
    assert_eq!(scene.service.requests(), 0);
}

#[test]
fn every_way_to_end_a_response_is_relayed() {
    let mut scene = before(|request| {
        match request.target() {
            "/close" => "HTTP/1.0 200 OK\r\nConnection: close\r\n\r\nbody",
            "/chunks" => "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;ext\r\nb\r\n3\r\nody\r\n0\r\nSum: 1\r\n\r\n",
            "/hints" => "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n",
            _ => "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n9\r\ncut",
        }
        .into()
    });
    for target in ["/close", "/chunks"] {
        assert_eq!(scene.client.get(target).text(), "body");
    }
    assert_eq!(scene.client.get("/hints").header("link"), Some("</a>"));
    assert_eq!(scene.client.read(false).unwrap().status(), 304);
    scene.client.write("GET /cut HTTP/1.1\r\nHost: a\r\n\r\n");
    assert_eq!(scene.client.read(false), None, "a body that is cut short must not look whole");
    let mut old_client = scene.gate.client();
    old_client.write("GET /cut HTTP/1.0\r\n\r\n");
    assert!(old_client.stream().read_to_end(&mut Vec::new()).is_err());
}

#[test]
fn a_client_that_half_closes_still_gets_its_response() {
    let mut scene = before(directory);
    scene.client.write("POST /yes HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nx");
    scene.client.stream().get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(scene.client.read(false).unwrap().text(), "hello yes");
    assert_eq!(scene.client.stream().read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_dead_service_is_a_502() {
    let mut scene = before(directory);
    assert_eq!(scene.client.get("/yes").status(), 200);
    scene.service.stop();
    assert_eq!(scene.client.get("/yes").status(), 502);
}

#[test]
fn an_upload_that_is_accepted_early_still_arrives_whole() {
    let service = Service::streaming(|head, stream, record| {
        stream.get_mut().write_all(respond(202, &[], "").as_bytes()).ok()?;
        head.with_body(stream).map(|request| record(&request))
    });
    let mut scene = Scene::start(service, "");
    assert_eq!(
        scene.client.raw("PUT /a HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n").status(),
        202
    );
    scene.client.write("PUT /b HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbo");
    assert_eq!(Message::read_head(scene.client.stream()).unwrap().status(), 202);
    scene.client.write("dy");
    eventually("the body arrives", || scene.service.last_request().body == b"body");
}
