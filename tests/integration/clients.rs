//! The clients that real sites have, before a page that real sites send, on default settings.

use std::io::Write;

use crate::answers::scene;
use crate::harness::*;

const BROWSER: [&str; 7] = [
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/131.0 Safari/537.36",
    "Accept: text/html,application/xhtml+xml,*/*;q=0.8",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "sec-ch-ua-platform: \"Linux\"",
    "Sec-Fetch-Mode: navigate",
    "Upgrade-Insecure-Requests: 1",
    "Priority: u=0, i",
];
const CURL: [&str; 2] = ["User-Agent: curl/8.5.0", "Accept: */*"];

/// A compressed page that repeats the target, and is translated without `Vary`.
fn site(request: &Message) -> Vec<u8> {
    let header = |name| request.header(name).unwrap_or_default();
    if !header("authorization").is_empty() && !header("authorization").starts_with("Bearer good") {
        return respond(401, &[], "").into();
    }
    let title =
        if header("accept-language").starts_with("de") { "Nicht gefunden" } else { "Not found" };
    let greeting = if header("cookie").contains("sid=member") { "Hello, member" } else { "" };
    let page = format!(
        "<h1>{title}</h1>{greeting}<a href=\"{}\">{}",
        request.target().replace('&', "&amp;"),
        "<p>Try these</p>".repeat(100)
    );
    if !header("accept-encoding").contains("gzip") {
        return respond(404, &[], &page).into();
    }
    let mut body = flate2::GzBuilder::new()
        .filename("x".repeat(fastrand::usize(1..50)))
        .write(Vec::new(), flate2::Compression::fast());
    body.write_all(page.as_bytes()).unwrap();
    let body = body.finish().unwrap();
    let head = format!(
        "HTTP/1.1 404 Said\r\nContent-Encoding: gzip\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), &body].concat()
}

const KINDS: [&str; 13] = [
    "curl",
    "browser",
    "analytics",
    "campaign",
    "crawler",
    "nginx",
    "cdn",
    "token",
    "guest",
    "npm",
    "skopeo",
    "bad token",
    "member",
];

/// The query and the headers of one request.
fn request_of(kind: &str, random: &mut fastrand::Rng) -> (String, Vec<String>) {
    let (id, user) = (random.u64(..), random.u8(..10));
    let language =
        random.choice(["en-US,en;q=0.9", "en-GB,en;q=0.9", "de-DE,de;q=0.9,en;q=0.8"]).unwrap();
    let (base, own) = match kind {
        "curl" => (&CURL[..], String::new()),
        "browser" | "campaign" => (&BROWSER[..], format!("Referer: https://search.test/?q={id}")),
        "analytics" => (
            &BROWSER[..],
            format!("Cookie: _ga=GA1.1.{id}; _fbp=fb.1.{id}; OptanonConsent=groups={user}"),
        ),
        "crawler" => (
            &CURL[..],
            format!(
                "If-None-Match: \"{id:x}\"\nIf-Modified-Since: Mon, 0{} Jan 2024 00:00:00 GMT",
                1 + user % 9
            ),
        ),
        "nginx" => {
            (&CURL[..], format!("Connection: upgrade\nX-Real-IP: 198.51.{user}.{}", id as u8))
        }
        "cdn" => (
            &CURL[..],
            format!("X-Edge-Ref: {id:x}\nCloudFront-Viewer-Country: C{user}\nFastly-SSL: 1"),
        ),
        "token" => (&CURL[..], format!("Authorization: Bearer good{user}")),
        "guest" => (&BROWSER[..], format!("Cookie: sid=guest{user}; _ga=GA1.1.{user}")),
        "npm" => (
            &CURL[..],
            format!("pacote-pkg-id: registry:{id}\npacote-req-type: packument\nnpm-command: view"),
        ),
        "skopeo" => (&CURL[..], "Docker-Distribution-Api-Version: registry/2.0".into()),
        "bad token" => (&CURL[..], format!("Authorization: Bearer bad{user}")),
        _ => (&BROWSER[..], format!("Cookie: sid=member{user}")),
    };
    let mut headers: Vec<String> =
        base.iter().copied().chain(own.lines()).map(Into::into).collect();
    headers.extend((base.len() == BROWSER.len()).then(|| format!("Accept-Language: {language}")));
    random.shuffle(&mut headers);
    let query = if kind == "campaign" {
        format!("?utm_source=news{user}&fbclid={id:x}")
    } else {
        String::new()
    };
    (query, headers)
}

#[test]
fn every_ordinary_client_is_spared_and_gets_the_services_own_page() {
    let (_database, mut scene) = scene(site, "");
    let (mut direct, mut random) = (scene.service.client(), fastrand::Rng::with_seed(1));
    let mut is_spared = |kind: &str| {
        let (query, headers) = request_of(kind, &mut random);
        let (line, headers) = (
            format!("GET /users/{}{query}", missing()),
            headers.iter().map(String::as_str).collect::<Vec<_>>(),
        );
        let [own, original] =
            [&mut scene.client, &mut direct].map(|client| client.send(&line, &headers, ""));
        let seen = |response: &Message| {
            (
                response.status(),
                response.header("content-encoding").is_some(),
                response.decoded_text(),
            )
        };
        assert_eq!(seen(&own), seen(&original), "{line} {headers:?}");
        own.is_local()
    };
    let (ordinary, strangers) = KINDS.split_at(KINDS.len() - 2);
    for kind in KINDS.iter().cycle().take(2000) {
        assert!(!is_spared(kind) || ordinary.contains(kind), "{kind}");
    }
    for kind in ordinary {
        let spared = (0..500).filter(|_| is_spared(kind)).count();
        println!("{kind}: {spared} of 500");
        assert!(spared >= 475, "{kind}: {spared}");
    }
    assert!(strangers.iter().cycle().take(200).all(|kind| !is_spared(kind)));
}

#[test]
fn status_and_explain_name_every_cause_with_its_share_and_its_fix() {
    let page = |_: &Message| respond(404, &[], "no");
    let (_database, mut scene) = scene(page, "");
    scene.await_answers();
    for number in 0..400 {
        let line = format!(
            "GET /users/{}{}",
            missing(),
            if number % 2 == 0 { format!("?page={number}") } else { String::new() }
        );
        scene.client.send(
            &line,
            &[&format!("Cookie: _ga=1; visit={number}"), &format!("X-Signature: {number}")],
            "",
        );
    }
    let explained = scene.gate.admin_get("/explain?target=/users/not99999999");
    let explained: serde_json::Value = serde_json::from_slice(&explained.body).unwrap();
    for causes in [&scene.gate.status()["routes"][0]["causes"], &explained["causes"]] {
        for (name, share, fix) in [
            ("visit", 0.98, "ignore_cookies"),
            ("X-Signature", 0.98, "trust_credentials_for"),
            ("page", 0.49, "ignore_params"),
        ] {
            let cause =
                causes.as_array().unwrap().iter().find(|cause| cause["name"] == name).expect(name);
            assert!(
                (cause["share"].as_f64().unwrap() - share).abs() < 0.03
                    && cause["fix"].to_string().contains(fix),
                "{cause}"
            );
        }
    }
    let (_database, mut scene) =
        self::scene(page, "ignore_cookies: 'vis*', ignore_headers: 'x-sig*', ignore_params: 'pa*'");
    let spared = (0..400).filter(|number| {
        let headers = [format!("Cookie: visit={number}"), format!("X-Signature: {number}")];
        scene
            .client
            .send(
                &format!("GET /users/{}?page={number}", missing()),
                &[&headers[0], &headers[1]],
                "",
            )
            .is_local()
    });
    assert!(spared.count() >= 380);
    assert_eq!(scene.gate.status()["routes"][0]["causes"], serde_json::json!([]));
}
