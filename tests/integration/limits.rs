//! Clients and files that ask too much. Ordinary clients are served meanwhile, in bounded memory.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::*;

const MB: u64 = 1 << 20;

/// An allocation beyond 512 MiB aborts the gate.
fn capped(service: Service, yaml: &str) -> Scene {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let yaml =
        format!("upstream: http://{}\nthreads: 2\nexplain_header: true\n{yaml}", service.address);
    let gate = Gate::try_start_under("prlimit --data=536870912", &yaml).unwrap();
    Scene { client: gate.client(), service, gate }
}

fn guarding(database: &Sqlite, settings: &str) -> Scene {
    let mut scene = capped(
        Service::start(directory),
        &format!("{settings}\n{}\n{USER_ROUTE}", database.set("")),
    );
    scene.await_answers();
    scene
}

#[track_caller]
fn assert_serves_a_newcomer(scene: &mut Scene) {
    scene.client = scene.gate.client();
    scene.assert_finds(&stored(1));
    assert!(scene.spared(100) > 0.9);
}

fn connect(gate: &Gate, sent: &str) -> TcpStream {
    let mut stream = TcpStream::connect(gate.address).unwrap();
    stream.write_all(sent.as_bytes()).unwrap();
    stream
}

/// Whether a client that connects now is served, rather than closed at the limit.
fn has_room(gate: &Gate) -> bool {
    Client::over(connect(gate, "GET /yes HTTP/1.1\r\nHost: a\r\n\r\n"))
        .and_then(|mut client| client.read(false))
        .is_some()
}

#[test]
fn ten_thousand_idle_or_slow_connections_cost_little() {
    let database = Sqlite::new("wal", 100);
    let mut scene = guarding(&database, "timeouts: { header: 5m, idle: 5m }");
    let before = scene.gate.memory_bytes();
    let starts = ["", "G", "GET /users/ann HTTP/1.1\r\nHost: a\r\nX: ", "POST / HTTP/1.1\r\n"];
    let mut crowd = Vec::new();
    for total in (1000..=10_000).step_by(1000) {
        crowd.extend(starts.iter().cycle().take(1000).map(|start| connect(&scene.gate, start)));
        eventually("they are accepted", || {
            scene.gate.metric("connections", "") >= f64::from(total)
        });
    }
    assert_serves_a_newcomer(&mut scene);
    let each = (scene.gate.memory_bytes() - before) / crowd.len() as u64;
    println!("{each} bytes a connection");
    assert!(each < 20_000);
}

#[test]
fn at_the_limit_an_idle_connection_makes_room_and_then_a_slow_request() {
    let scene = capped(Service::start(directory), "limits: { connections: 3 }");
    let slow_upload =
        || connect(&scene.gate, "POST /yes HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nx");
    let (older, newer, mut idle) = (slow_upload(), slow_upload(), connect(&scene.gate, "GET"));
    eventually("the idle one goes", || has_room(&scene.gate));
    assert!(matches!(idle.read(&mut [0]), Ok(0) | Err(_)));

    eventually("two are left", || scene.gate.metric("connections", "") == 2.0);
    let newest = slow_upload();
    eventually("it is full", || scene.gate.metric("connections", "") == 3.0);
    eventually("the oldest request goes", || has_room(&scene.gate));
    let finished = [older, newer, newest].map(|mut stream| {
        stream.write_all(b"y").ok();
        Client::over(stream).and_then(|mut client| client.read(false)).is_some()
    });
    assert!(matches!(finished, [false, true, true] | [true, false, true]), "{finished:?}");
}

#[test]
fn idle_connections_cannot_take_the_descriptors_that_forwards_need() {
    let service = Service::start(directory);
    let yaml =
        format!("upstream: http://{}\nthreads: 2\ntimeouts: {{ header: 5m }}", service.address);
    let gate = Gate::try_start_under("prlimit --nofile=256", &yaml).unwrap();
    let _crowds = [gate.address, gate.admin].map(|address| {
        let open = |_| {
            TcpStream::connect(address).and_then(|mut stream| stream.write(b"G").map(|_| stream))
        };
        (0..400).map(open).collect::<Vec<_>>()
    });
    eventually("a newcomer is served", || has_room(&gate));
    assert_eq!(gate.admin_get("/healthz").status(), 200);
    assert_eq!((service.visits("/yes"), gate.metric("upstream_errors_total", "")), (1, 0.0));
}

#[test]
fn huge_headers_are_refused_and_huge_keys_forwarded() {
    let database = Sqlite::new("wal", 100);
    let mut scene = guarding(&database, "");
    for start in ["GET /users/ann HTTP/1.1\r\nHost: a\r\nX: ", "GET /users/"] {
        let mut stream = connect(&scene.gate, start);
        let mut client = Client::over(stream.try_clone().unwrap()).unwrap();
        // The gate hangs up before the end, or else discards it all.
        (0..1024).try_for_each(|_| stream.write_all(&[b'x'; 65_536])).ok();
        assert_eq!(client.read(false).unwrap().status(), 431);
    }
    assert_eq!(scene.client.send("GET /users/ann", &["X: 1"; 300], "").status(), 400);
    scene.client = scene.gate.client();
    assert!((0..20).all(|_| !scene.denies(&missing().repeat(5000))));
    assert_serves_a_newcomer(&mut scene);
    assert!(scene.gate.peak_memory_bytes() < 80 * MB);
}

#[test]
fn clients_that_never_read_hold_little_and_are_cut_off() {
    let body = "x".repeat(1_000_000);
    let service = Service::start(move |_| respond(200, &["Cache-Control: max-age=600"], &body));
    let mut scene =
        capped(service, "timeouts: { idle: 3s }\nroutes: [{ name: page, path: '/{key}' }]");
    scene.client.get("/page");
    let before = scene.gate.memory_bytes();
    let request = "GET /page HTTP/1.1\r\nHost: api.test\r\n\r\n";
    let _deaf: Vec<_> = (0..100).map(|_| connect(&scene.gate, &request.repeat(100))).collect();
    eventually("they are served", || scene.gate.forwards("cache_hit") >= 100.0);
    assert_eq!(scene.gate.client().get("/page").body.len(), 1_000_000);
    eventually("they are cut off", || scene.gate.metric("connections", "") == 0.0);
    assert!(scene.gate.peak_memory_bytes() < before + 30 * MB);
    assert_eq!(scene.service.requests(), 1);
}

#[test]
fn endless_variants_and_header_names_displace_nobody() {
    let database = Sqlite::new("wal", 100);
    let mut scene = guarding(&database, "");
    let before = scene.gate.memory_bytes();
    for number in 0..3000 {
        let header = match number % 3 {
            0 => format!("X-{number}: 1"),
            _ => format!("Accept: {number}/{}", "x".repeat(3000)),
        };
        assert_eq!(
            scene.client.send(&format!("GET /users/{}", missing()), &[&header], "").status(),
            404
        );
    }
    assert_serves_a_newcomer(&mut scene);
    assert!(scene.gate.memory_bytes() < before + 16 * MB);
}

#[test]
fn a_config_that_expands_or_nests_without_bound_is_refused() {
    let levels =
        (1..30).map(|level| format!("- &l{level} [{}]\n", format!("*l{}, ", level - 1).repeat(9)));
    let cache = |value: &str| format!("routes:\n- name: a\n  path: '/{{key}}'\n  cache:\n{value}");
    let laughs: String = ["- &l0 [x]\n".into()]
        .into_iter()
        .chain(levels)
        .map(|line| format!("    {line}"))
        .collect();
    for (yaml, cause) in [
        (cache(&laughs), "budget"),
        (cache(&format!("    {}", "[".repeat(100_000))), "limit"),
        (format!("#{}", "x".repeat(5 << 20)), "4 MiB"),
        (
            "routes: [{ name: a, path: '/{key}', key_pattern: '((a{999}){999}){999}' }]".into(),
            "size limit",
        ),
    ] {
        let yaml = format!("upstream: http://127.0.0.1:9\n{yaml}");
        let error =
            Gate::try_start_under("prlimit --data=536870912 --cpu=20", &yaml).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_write_whose_client_leaves_or_nests_without_bound_does_no_harm() {
    let export = Sqlite::new("delete", 100);
    let set = export
        .set("writes: [{ method: POST, path: /users, key: { json: /name } }]")
        .replace("live", "snapshot");
    let mut scene = capped(Service::start(directory), &format!("{set}\n{USER_ROUTE}"));
    scene.await_answers();
    let mut leaver =
        connect(&scene.gate, "POST /import HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nx");
    leaver.shutdown(std::net::Shutdown::Write).unwrap();
    leaver.read_to_end(&mut Vec::new()).ok();
    assert_eq!(scene.client.send("POST /users", &[], &"[".repeat(1_000_000)).status(), 404);
    assert_serves_a_newcomer(&mut scene);
}

#[test]
fn a_slow_download_from_the_cache_outlasts_the_start_of_a_drain() {
    let body = "x".repeat(1_000_000);
    let service = Service::start(move |_| respond(200, &["Cache-Control: max-age=600"], &body));
    let mut scene = capped(service, "routes: [{ name: page, path: '/{key}' }]");
    scene.client.get("/page");
    // More than the kernel's buffers take, so that one of them is stuck halfway.
    scene.client.write("GET /page HTTP/1.1\r\nHost: api.test\r\n\r\n".repeat(50));
    let mut begun = 0.0;
    eventually("one is stuck", || {
        scene.gate.await_reading();
        let before = std::mem::replace(&mut begun, scene.gate.forwards("cache_hit"));
        begun > 0.0 && begun == before
    });
    scene.gate.signal("TERM");
    // A gate that did not count the download would be gone before these two, which are idle.
    for _ in 0..2 {
        let mut idle = Gate::start("upstream: http://127.0.0.1:9");
        idle.await_reading();
        idle.signal("TERM");
        idle.process.wait().unwrap();
    }
    while scene.client.read(false).expect("a whole response").header("connection").is_none() {}
}
