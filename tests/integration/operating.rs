//! Starting, watching and stopping the gate.

use crate::harness::*;

#[test]
fn a_start_that_cannot_work_fails_at_once_and_says_why() {
    let database = Sqlite::new("wal", 1);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let good = format!("upstream: http://127.0.0.1:9\n{}\n", database.set(""));
    for (yaml, expected) in [
        (good.replace("app.db", "gone.db"), ["sets.users: source", "gone.db"]),
        (good.replace("table: users", "table: people"), ["no table \"people\"", "users, visits"]),
        (good.replace("column: name", "column: login"), ["no column \"login\"", "id, name"]),
        (
            good.replace("table: users, column: name", "query: SELEKT 1"),
            ["sets.users: source", "syntax error"],
        ),
        (
            good.replace(
                "table: users, column: name",
                "query: \"SELECT name FROM users WHERE id < unixepoch()\"",
            ),
            ["unixepoch", "leave that condition out"],
        ),
        (format!("{good}lissen: 1"), ["bloomgate.yaml", "lissen"]),
        (
            format!("{good}listen: {}", taken.local_addr().unwrap()),
            ["listen: cannot listen", "choose another"],
        ),
    ] {
        let said = Gate::try_start(&yaml).err().expect(&yaml);
        assert!(expected.iter().all(|part| said.contains(part)), "{said}");
    }
    assert!(!database.path.with_file_name("gone.db").exists());
}

#[test]
fn metrics_tell_how_full_and_how_wrong_the_filter_is() {
    let database = Sqlite::new("wal", 2000);
    let mut scene = Scene::over(&database, "capacity: 2000, false_positive_rate: 0.1");
    scene.spared(4000);
    scene.assert_finds(&stored(1));
    let metric = |name: &str| scene.gate.metric(&format!("filter_{name}"), "set=\"users\"");
    let observed = metric("false_positives_total")
        / (metric("false_positives_total") + metric("negatives_total"));
    for rate in
        [observed, metric("estimated_false_positive_ratio"), metric("target_false_positive_ratio")]
    {
        assert!((0.06..0.13).contains(&rate), "{rate}");
    }
    assert_eq!(
        ["true_positives_total", "keys", "capacity_keys", "saturation_ratio"].map(metric),
        [1.0, 2000.0, 2000.0, 1.0]
    );
    assert!(
        (0.3..0.6).contains(&metric("fill_ratio"))
            && metric("recommended_size_bytes") > metric("size_bytes")
    );
    assert_eq!(scene.gate.admin_get("/healthz").status(), 200);
}

#[test]
fn sigterm_finishes_requests_in_flight_and_exits() {
    let slow = |request: &Message| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        directory(request)
    };
    let mut scene = Scene::start(Service::start(slow), "");
    let mut idle = scene.gate.client();
    idle.stream();
    scene.client.write("GET /yes HTTP/1.1\r\nHost: a\r\n\r\n");
    eventually("the request is in flight", || scene.service.has_seen("/yes"));
    scene.gate.signal("TERM");
    assert_eq!(scene.client.read(false).unwrap().text(), "hello yes");
    assert!(scene.gate.process.wait().unwrap().success());
}

#[test]
fn the_demo_spares_its_service() {
    let arguments = "demo --keys 1000 --seconds 2 --listen 127.0.0.1:0 --admin 127.0.0.1:0";
    let output = bloomgate().args(arguments.split(' ')).output().unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    let spared: u64 =
        said.rsplit("spared ").next().unwrap().split(' ').next().unwrap().parse().unwrap();
    assert!(output.status.success() && said.contains("curl -i") && spared > 0, "{said}");
}
