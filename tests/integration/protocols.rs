//! Real clients, TLS, HTTP/2, tunnels and streams.

use std::io::{BufRead, Read, Write};
use std::process::Command;

use crate::harness::*;

fn curl(arguments: &str) -> String {
    run(Command::new("curl")
        .args(["--silent", "--show-error", "--noproxy", "*"])
        .args(arguments.split(' ')))
}

#[test]
fn curl_gets_the_same_over_every_version_and_tls_on_both_sides() {
    let (database, folder, port) =
        (Sqlite::new("wal", 10), tempfile::tempdir().unwrap(), free_port());
    make_certificates(folder.path());
    let folder = folder.path().display();
    let tls = format!(
        "tls: {{ listen: '127.0.0.1:{port}', certificate: {folder}/cert.pem, key: {folder}/key.pem }}"
    );
    let mut scene = Scene::start(
        Service::start(directory),
        &format!("{tls}\n{}\n{USER_ROUTE}", database.set("")),
    );
    scene.await_answers();
    let (secure, plain) = (
        format!("--cacert {folder}/ca.pem https://localhost:{port}"),
        format!("http://{}", scene.gate.address),
    );
    std::fs::write(format!("{folder}/upload"), "x".repeat(3 << 20)).unwrap();
    for (option, base, version) in [
        ("--http1.0", &secure, "1.1"),
        ("--http1.1", &secure, "1.1"),
        ("--http2", &secure, "2"),
        ("--http2-prior-knowledge", &plain, "2"),
        ("--http2", &plain, "1.1"),
    ] {
        let ask = |rest: &str| {
            curl(&format!(
                "{option} -HHost:api.test -HAccept: -w|%{{http_code}}|%{{http_version}} {base}{rest}"
            ))
        };
        let key = missing();
        assert_eq!(ask(&format!("/users/{key}")), format!("no such key: {key}|404|{version}"));
        assert_eq!(ask("/a//../yes --path-as-is -HCookie:a=1"), format!("hello yes|200|{version}"));
        assert_eq!(
            (scene.service.last_request().target(), scene.service.last_request().header("cookie")),
            ("/a//../yes", Some("a=1"))
        );
        assert!(ask(&format!("/yes --data-binary @{folder}/upload")).starts_with("hello"));
        assert_eq!(scene.service.last_request().body.len(), 3 << 20);
    }
    assert!(scene.gate.forwards("missing") >= 4.0);
    let script = format!(
        "(sleep .2; echo body) | curl -s --noproxy '*' --http2-prior-knowledge -HHost:api.test -HAccept: -X GET -T - {plain}/users/not99999999"
    );
    run(Command::new("sh").args(["-c", &script]));
    assert_eq!(scene.service.last_request().text(), "body\n", "a GET with a body is not plain");

    for (setting, status) in
        [(format!("upstream_ca_file: {folder}/ca.pem"), 200), (String::new(), 502)]
    {
        assert_eq!(
            Gate::start(&format!("upstream: https://localhost:{port}\n{setting}"))
                .client()
                .get("/yes")
                .status(),
            status
        );
    }
    let wrong_name = Gate::start(&format!(
        "upstream: https://127.0.0.1:{port}\nupstream_ca_file: {folder}/ca.pem"
    ));
    assert_eq!(wrong_name.client().get("/yes").status(), 502);
    for (yaml, cause) in [
        (format!("upstream_ca_file: {folder}/upload"), "no PEM certificate"),
        (tls.replace("key.pem", "ca.key").replace(&port.to_string(), "0"), "do not go together"),
    ] {
        assert!(
            Gate::try_start(&format!("upstream: https://localhost\n{yaml}"))
                .err()
                .unwrap()
                .contains(cause)
        );
    }
}

#[test]
fn unix_sockets_and_ipv6_work_on_both_sides() {
    let (service, folder, port) =
        (Service::start(directory), tempfile::tempdir().unwrap(), free_port());
    let socket = format!("unix:{}/gate.sock", folder.path().display());
    let mut inner = Gate::start(&format!(
        "listen: ['127.0.0.1:0', '{socket}', '[::1]:{port}']\nupstream: http://{}",
        service.address
    ));
    inner.restart("KILL", || {});
    for upstream in [socket, format!("http://[::1]:{port}")] {
        assert_eq!(
            Gate::start(&format!("upstream: '{upstream}'")).client().get("/yes").text(),
            "hello yes"
        );
    }
}

#[test]
fn a_websocket_is_tunnelled() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let gate = Gate::start(&format!("upstream: http://{}", listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        for mut socket in
            listener.incoming().map(|stream| tungstenite::accept(stream.unwrap()).unwrap())
        {
            socket.send("welcome".into()).unwrap();
            while socket.read().and_then(|message| socket.send(message)).is_ok() {}
        }
    });
    for size in (0..20).map(|round| 1 << round) {
        let (mut socket, _) = tungstenite::connect(format!("ws://{}/chat", gate.address)).unwrap();
        socket.send(vec![7; size].into()).unwrap();
        assert_eq!(
            [socket.read().unwrap(), socket.read().unwrap()],
            ["welcome".into(), vec![7; size].into()]
        );
    }
}

#[test]
fn events_and_a_100_continue_pass_without_delay() {
    let service = Service::streaming(|head, stream, _| {
        stream.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n").ok()?;
        head.with_body(stream)?;
        stream
            .get_mut()
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n")
            .ok()?;
        // The stream stays open.
        stream.read_exact(&mut [0]).ok()
    });
    let mut scene = Scene::start(service, "");
    assert_eq!(scene.client.raw("POST /events HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n").status(), 100);
    scene.client.write("x");
    assert!(scene.client.stream().lines().any(|line| line.unwrap() == "data: 1"));
}

#[test]
fn a_gigabyte_is_echoed_in_little_memory() {
    const LENGTH: u64 = 1 << 30;
    let service = Service::streaming(|head, stream, _| {
        let mut out = stream.get_ref().try_clone().unwrap();
        write!(out, "HTTP/1.1 200 OK\r\nContent-Length: {LENGTH}\r\n\r\n").ok()?;
        head.copy_body(stream, &mut out)
    });
    let mut scene = Scene::start(service, "");
    let before = scene.gate.peak_memory_bytes();
    scene.client.write("PUT /echo HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
    let (mut out, piece) = (
        scene.client.stream().get_ref().try_clone().unwrap(),
        (0..1 << 20).map(|index| (index % 251) as u8).collect::<Vec<_>>(),
    );
    let chunk = [b"100000\r\n", &piece[..], b"\r\n"].concat();
    std::thread::spawn(move || {
        (0..LENGTH >> 20)
            .try_for_each(|_| out.write_all(&chunk))
            .and_then(|()| out.write_all(b"0\r\n\r\n"))
    });
    Message::read_head(scene.client.stream()).unwrap();
    let mut received = vec![0; piece.len()];
    for _ in 0..LENGTH >> 20 {
        scene.client.stream().read_exact(&mut received).unwrap();
        assert!(received == piece);
    }
    let extra = scene.gate.peak_memory_bytes() - before;
    println!("extra memory: {extra}");
    assert!(extra < 50_000_000);
}

#[test]
fn forwarded_headers_follow_the_policy() {
    for (policy, expected) in [
        ("keep", [Some("203.0.113.7"), Some("https"), None]),
        ("append", [Some("203.0.113.7, 127.0.0.1"), Some("https"), Some("api.test")]),
        ("replace", [Some("127.0.0.1"), Some("http"), Some("api.test")]),
    ] {
        let mut scene =
            Scene::start(Service::start(directory), &format!("forwarded_headers: {policy}"));
        scene.client.send(
            "GET /",
            &["X-Forwarded-For: 203.0.113.7", "X-Forwarded-Proto: https"],
            "",
        );
        let seen = scene.service.last_request();
        assert_eq!(
            ["for", "proto", "host"].map(|name| seen.header(&format!("x-forwarded-{name}"))),
            expected
        );
    }
}
