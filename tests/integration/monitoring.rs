//! Metrics, dashboards and alerts under a real Prometheus, and the admin listener's doors.

use std::process::Command;

use serde_json::Value;

use crate::harness::*;

const DASHBOARDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/dashboards");

struct Prometheus(Daemon);

impl Prometheus {
    /// The rules' windows and delays are shortened, so that alerts fire within a test.
    fn scraping(admin: std::net::SocketAddr) -> Self {
        let mut daemon = Daemon::new("KILL");
        let rules = std::fs::read_to_string(format!("{DASHBOARDS}/rules.yml")).unwrap();
        std::fs::write(
            daemon.path("rules.yml"),
            regex::Regex::new(r"(for|interval): \w+")
                .unwrap()
                .replace_all(&rules, "$1: 1s")
                .as_bytes(),
        )
        .unwrap();
        let config = format!(
            "global: {{ scrape_interval: 250ms, evaluation_interval: 250ms }}\nrule_files: [rules.yml]\nscrape_configs: [{{ job_name: bloomgate, static_configs: [{{ targets: ['{admin}'] }}] }}]"
        );
        std::fs::write(daemon.path("prometheus.yml"), config).unwrap();
        daemon.start("prometheus --config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:$PORT");
        let prometheus = Self(daemon);
        eventually("some scrapes", || prometheus.has("count_over_time(up[1m]) > 4"));
        prometheus
    }

    fn has(&self, query: &str) -> bool {
        let query: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let response = Client::new(([127, 0, 0, 1], self.0.port).into())
            .get(&format!("/api/v1/query?query={query}"));
        serde_json::from_slice::<Value>(&response.body)
            .is_ok_and(|answer| !answer["data"]["result"][0].is_null())
    }
}

fn queries(node: &Value) -> Vec<String> {
    match node {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, value)| {
                if name == "expr" { vec![value.as_str().unwrap().into()] } else { queries(value) }
            })
            .collect(),
        Value::Array(items) => items.iter().flat_map(queries).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn prometheus_scrapes_the_demo_and_every_dashboard_query_has_data() {
    let demo = Demo::start(10_000);
    let prometheus = Prometheus::scraping(demo.admin);
    run(Command::new("sh").args([
        "-ec",
        &format!("curl -sS --noproxy '*' http://{}/metrics | promtool check metrics", demo.admin),
    ]));
    let queries = queries(
        &serde_json::from_slice(&std::fs::read(format!("{DASHBOARDS}/bloomgate.json")).unwrap())
            .unwrap(),
    );
    assert!(queries.len() > 30);
    for query in queries {
        let variables = [
            ("$job", "bloomgate"),
            ("$instance", ".*"),
            ("$__rate_interval", "1m"),
            ("$__range", "5m"),
        ];
        let query = variables.iter().fold(query, |query, (name, value)| query.replace(name, value));
        eventually(&query, || prometheus.has(&query));
    }
}

#[test]
fn an_overfull_filter_raises_the_alarm_and_the_recommended_size_cures_it() {
    let database = Sqlite::new("wal", 3000);
    let mut scene = Scene::over(&database, "capacity: 1000, false_positive_rate: 0.01");
    let prometheus = Prometheus::scraping(scene.gate.admin);
    let rates = |scene: &mut Scene| {
        scene.await_answers();
        scene.spared(4000);
        let metric = |name: &str| scene.gate.metric(&format!("filter_{name}"), "");
        (
            metric("false_positives_total")
                / (metric("false_positives_total") + metric("negatives_total")),
            metric("estimated_false_positive_ratio"),
        )
    };
    let (observed, estimated) = rates(&mut scene);
    println!("overfull: observed {observed}, estimated {estimated}");
    assert!(observed > 0.2 && (0.8..1.2).contains(&(observed / estimated)));
    for alert in ["BloomgateFilterSaturated", "BloomgateFalsePositivesHigh"] {
        eventually(alert, || {
            prometheus.has(&format!("ALERTS{{alertname='{alert}', alertstate='firing'}}"))
        });
    }
    let capacity = scene.gate.metric("filter_recommended_capacity_keys", "");
    scene.gate.reload(&format!(
        "upstream: http://{}\n{}\n{USER_ROUTE}",
        scene.service.address,
        database.set(&format!("capacity: {capacity}, false_positive_rate: 0.01"))
    ));
    let (observed, estimated) = rates(&mut scene);
    println!("resized: observed {observed}, estimated {estimated}");
    assert!(observed <= 0.01 && estimated <= 0.01);
}

#[test]
fn what_clients_send_adds_no_series() {
    let database = Sqlite::new("wal", 10);
    let gate =
        Gate::start(&format!("upstream: unix:/nonexistent\n{}\n{USER_ROUTE}", database.set("")));
    let (series, mut client) =
        (|| gate.admin_get("/metrics").text().lines().count(), gate.client());
    let before = series();
    for batch in 0..500 {
        let request = |number: usize| {
            format!(
                "{} /{}/k{number} HTTP/1.1\r\nHost: h{number}\r\nX-{number}: 1\r\n\r\n",
                if number % 4 == 1 { format!("M{number}") } else { "GET".into() },
                ["users", "other"][number / 4 % 2]
            )
        };
        client.write((batch * 200..batch * 200 + 200).map(request).collect::<String>());
        (0..200).for_each(|_| assert_eq!(client.read(false).unwrap().status(), 502));
    }
    assert_eq!((series(), gate.metric("requests_total", "")), (before, 100_000.0));
}

#[test]
fn keys_and_actions_are_for_the_operator_alone() {
    let database = Sqlite::new("wal", 10);
    let mut scene = Scene::over(&database, "");
    (0..30).for_each(|number| {
        drop(scene.client.send(
            "GET /users/not99999999",
            &[&format!("X-Forwarded-For: 203.0.113.{}", number % 3)],
            "",
        ))
    });
    let status = scene.gate.status();
    assert_eq!(
        (&status["most_missed"]["keys"][0]["name"], &status["first_time_visitors"]),
        (&"not99999999".into(), &4.into())
    );

    let (mut admin, token) =
        (Client::new(scene.gate.admin), format!("Authorization: Bearer {TOKEN}"));
    for (line, headers, status) in [
        ("POST /routes/user/pause", &["Host: localhost"][..], 401),
        (
            "POST /sets/users/rebuild",
            &["Host: localhost", "Authorization: Bearer a-token-for-the-testz"],
            401,
        ),
        ("GET /explain?target=/a", &["Host: rebound.test"], 401),
        ("GET /status", &["Host: rebound.test"], 401),
        (
            "GET /metrics",
            &["Host: localhost", "User-Agent: Mozilla/5.0", "Sec-Fetch-Site: cross-site"],
            401,
        ),
        ("POST /sets/users/query", &["Host: localhost", "Origin: http://other.test"], 401),
        ("GET /explain?target=/a", &["Host: rebound.test", &token], 200),
    ] {
        assert_eq!(admin.send(line, headers, "").status(), status, "{line}");
    }
    scene.gate.act("/routes/user/pause");
    scene.assert_never_answers();
    scene.gate.act("/routes/user/resume");
    scene.gate.act("/sets/users/rebuild");
    scene.gate.await_set("the rebuild", |set| set["scans"] == 2);
    scene.await_answers();

    let open = Gate::start("upstream: http://127.0.0.1:9\nadmin: 0.0.0.0:0");
    let mut admin = Client::new(([127, 0, 0, 1], open.admin.port()).into());
    let shows_keys = |response: Message| !response.text().contains("\"most_missed\":null");
    assert_eq!(
        ["Via: 1", &token].map(|header| shows_keys(admin.send(
            "GET /status",
            &["Host: localhost", header],
            ""
        ))),
        [false, true]
    );
}

#[test]
fn a_batch_of_keys_is_judged_under_the_barrier() {
    let database = Sqlite::new("wal", 10);
    database.changelog("install");
    let scene = Scene::over(&database, "false_positive_rate: 0.000001");
    database.insert("fresh");
    let response = Client::new(scene.gate.admin).send(
        "POST /sets/users/query",
        &["Host: localhost"],
        r#"["FRESH", "nobody", "007"]"#,
    );
    assert_eq!(response.text(), r#"["maybe","no","unknown"]"#);
}
