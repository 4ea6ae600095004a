//! Reloads, upgrades, failing services, and clients that are slow or send too much.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::harness::*;

/// Runs `events` while clients, with kept and with new connections, expect every request to succeed.
fn under_load(address: std::net::SocketAddr, events: impl FnOnce()) {
    let is_done = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        for header in ["Via: 1", "Content-Length: 0", "Connection: close", "Via: 2"] {
            scope.spawn(move || {
                let mut client = Client::new(address);
                for _ in (0..50_000).take_while(|_| !is_done.load(Relaxed)) {
                    assert_eq!(client.send("GET /users/yes00000001", &[header], "").status(), 200);
                    std::thread::sleep(Duration::from_micros(500));
                }
            });
        }
        let events = std::panic::catch_unwind(std::panic::AssertUnwindSafe(events));
        is_done.store(true, Relaxed);
        events.unwrap();
    });
}

#[test]
fn reloads_and_an_upgrade_fail_no_request_and_keep_the_filter() {
    let database = Sqlite::new("wal", 100);
    let mut scene = Scene::over(&database, "");
    let yaml =
        format!("upstream: http://{}\n{}\n{USER_ROUTE}\n", scene.service.address, database.set(""));
    under_load(scene.gate.address, || {
        for round in 1..=20 {
            scene.gate.reload(&format!(
                "{yaml}cache_size: {round}MiB\nexplain_header: {}",
                round % 2 == 0
            ));
        }
        assert!(scene.spared(20) > 0.8 && scene.gate.set_status()["scans"] == 1);
        assert_eq!(scene.gate.status()["cache"]["capacity_bytes"], 20 << 20);
        for bad in ["nonsense: 1", "threads: 77"] {
            scene.gate.reload(&format!("{yaml}{bad}"));
        }
        assert_eq!(
            ["success", "failure"].map(|result| scene.gate.metric("config_reloads_total", result)),
            [20.0, 2.0]
        );
        assert_eq!(scene.client.get("/users/yes00000001").header("x-bloomgate"), Some("maybe"));

        Gate::write_config(scene.gate.folder(), "nonsense");
        scene.gate.signal("USR2");
        eventually("the failed upgrade", || scene.gate.log().contains("this one goes on"));
        Gate::write_config(scene.gate.folder(), &yaml);
        scene.gate.signal("USR2");
        assert!(scene.gate.process.wait().unwrap().success());
        scene.client = scene.gate.client();
        scene.await_answers();
    });
    assert_eq!(scene.gate.metric("config_reloads_total", ""), 0.0);
}

#[test]
fn a_reload_takes_new_certificates() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    make_certificates(folder.path());
    let yaml = format!(
        "upstream: http://127.0.0.1:9\ntls: {{ listen: '127.0.0.1:{port}', certificate: {0}/cert.pem, key: {0}/key.pem }}",
        folder.path().display()
    );
    let gate = Gate::start(&yaml);
    make_certificates(folder.path());
    let is_trusted = || {
        let mut curl = std::process::Command::new("curl");
        curl.args(["--noproxy", "*", "--cacert", "ca.pem", &format!("https://localhost:{port}")])
            .current_dir(&folder)
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(!is_trusted());
    gate.reload(&yaml);
    assert!(is_trusted());
}

#[test]
fn the_loss_of_one_upstream_fails_no_get() {
    let services = [(); 2].map(|()| Service::start(directory));
    let gate = Gate::start(&format!(
        "upstream: ['http://{}', 'http://{}']",
        services[0].address, services[1].address
    ));
    under_load(gate.address, || {
        eventually("both serve", || services.iter().all(|service| service.requests() > 50));
        services[0].stop();
        let served = services[1].requests();
        eventually("the other goes on", || services[1].requests() > served + 200);
    });
    assert_eq!(gate.metric("upstreams_up", ""), 1.0);
}

#[test]
fn an_unhealthy_upstream_gets_no_requests() {
    let (sick, well) = (Service::start(|_| respond(503, &[], "")), Service::start(directory));
    let gate = Gate::start(&format!(
        "upstream: ['http://{}', 'http://{}']\nhealth_check: /yes",
        sick.address, well.address
    ));
    eventually("the check", || gate.metric("upstreams_up", "") == 1.0);
    (0..20).for_each(|_| assert_eq!(gate.client().get("/yes1").status(), 200));
}

#[test]
fn only_a_request_without_effects_is_sent_again() {
    let services = [(); 2].map(|()| Service::start(|_| String::new()));
    let gate = Gate::start(&format!(
        "upstream: ['http://{}', 'http://{}']",
        services[0].address, services[1].address
    ));
    for (method, sends) in [("GET", 2), ("POST", 1), ("PUT", 1), ("DELETE", 1)] {
        assert_eq!(gate.client().send(&format!("{method} /{method}"), &[], "").status(), 502);
        assert_eq!(
            services.iter().map(|service| service.visits(&format!("/{method}"))).sum::<usize>(),
            sends
        );
    }
}

#[test]
fn timeouts_and_limits_end_what_would_never_end() {
    let service = Service::streaming(|_, stream, _| stream.read_exact(&mut [0; 99]).ok());
    let scene = Scene::start(
        service,
        "timeouts: { header: 200ms, idle: 300ms, upstream: 200ms }\nlimits: { header_size: 4KiB }",
    );
    let huge = format!("X: {}\r\n", "x".repeat(5000));
    for (request, status) in [
        ("GET / HTTP/1.1\r\nHost: a\r\n\r\n".into(), 504),
        ("GET / HTTP/1.1\r\nHo".into(), 408),
        ("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nx".into(), 400),
        (format!("GET / HTTP/1.1\r\nHost: a\r\n{huge}\r\n"), 431),
        (format!("POST / HTTP/1.1\r\n{huge}"), 431),
    ] {
        assert_eq!(scene.gate.client().raw::<String>(request).status(), status);
    }
    assert_eq!(
        scene.gate.client().stream().read(&mut [0]).unwrap(),
        0,
        "an idle connection is closed"
    );
    assert_eq!(scene.gate.metric("upstream_errors_total", "timeout"), 1.0);
}

#[test]
fn the_access_log_keeps_text_as_text_and_never_blocks() {
    let mut scene = Scene::start(Service::start(directory), "access_log: access.log");
    scene.client.get("/\"yes\\?token=s3cret");
    let path = scene.gate.folder().join("access.log");
    eventually("the line", || path.metadata().unwrap().len() > 0);
    let line: serde_json::Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    assert_eq!(
        ["path", "status", "outcome", "reason"].map(|field| line[field].to_string()).join(" "),
        r#""/\"yes\\" 404 "forwarded" "no_route""#
    );

    // A pipe that nobody reads is full after 64 KiB, and the queue before it after 16,384 lines.
    let pipe = scene.gate.folder().join("pipe");
    run(std::process::Command::new("mkfifo").arg(&pipe));
    let _held_open = std::fs::OpenOptions::new().read(true).write(true).open(&pipe).unwrap();
    scene.gate.reload(&format!("upstream: http://{}\naccess_log: pipe", scene.service.address));
    (0..20_000).for_each(|_| assert_eq!(scene.client.get("/yes").status(), 200));
}
