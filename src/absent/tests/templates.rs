//! Which answers can be repeated, and how their holes are filled.

use std::io::Write;

use super::*;

fn gzip(text: &str) -> Vec<u8> {
    let padding = "x".repeat(fastrand::usize(1..100));
    let mut encoder =
        flate2::GzBuilder::new().filename(padding).write(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_spelling_of_the_key_and_the_target_is_repeated() {
    let mut bench = Bench::before(|visit| {
        let (key, target) = (visit.key, visit.request.target);
        let escaped =
            percent_encoding::utf8_percent_encode(target, percent_encoding::NON_ALPHANUMERIC)
                .to_string()
                .replace("%5F", "_");
        let body = [
            key,
            &key.to_uppercase(),
            &key.replace('_', " "),
            &key.replace('/', "\\/"),
            &target.replace('&', "&amp;"),
            &escaped,
        ];
        response(404, &[], body.join(" | "))
    });
    let spared = share(3000, |number| {
        let key = ["key", "Key_of_", "a_b/key"][number % 3];
        let query = if number % 2 == 0 {
            format!("?utm_source={}&fbclid={number}", fastrand::u32(..))
        } else {
            String::new()
        };
        bench.faithful_get(&format!("/{key}{number:05}{query}"))
    });
    assert!(spared > 0.95, "{spared}");
}

#[test]
fn a_compressed_page_is_learned_decoded_and_sent_in_a_coding_that_the_client_takes() {
    let mut bench = Bench::before(|visit| {
        let page = format!("{0}{1}{0}", "<p>filler</p>".repeat(1500), visit.key);
        match visit.header("accept-encoding") {
            "" => response(404, &[], page),
            "zstd" | "zstd, identity;q=0" => response(
                404,
                &[("Content-Encoding", "zstd")],
                zstd::encode_all(page.as_bytes(), 1).unwrap(),
            ),
            _ => response(404, &[("Content-Encoding", "gzip")], gzip(&page)),
        }
    });
    for (accepted, coding, most_bytes) in
        [("gzip, br", Some("gzip"), 1000), ("zstd", None, 40_000), ("", None, 40_000)]
    {
        assert!(
            share(100, |_| bench.sending(&[("Accept-Encoding", accepted)]).faithful_miss()) >= 0.9
        );
        let reply = bench.miss();
        assert_eq!(reply.header("content-encoding").as_deref(), coding);
        assert_eq!(reply.header("content-length"), Some(reply.content.body.len().to_string()));
        assert!(reply.is_local && reply.content.body.len() < most_bytes);
    }
    assert_eq!(bench.sending(&[("Accept-Encoding", "zstd, identity;q=0")]).spared(20), 0.0);
}

#[test]
fn nonces_times_and_timings_are_made_anew() {
    let mut bench = Bench::taught(rich_page);
    bench.pace = Duration::from_millis(100);
    assert!(bench.spared(1000) > 0.96);
    let form = regex::Regex::new(
        r#"^<script nonce="([0-9a-f]{32})"></script>KEY\d{5} at (\S+) in \d+\.\d+ ms$"#,
    )
    .unwrap();
    let mut nonces = std::collections::HashSet::new();
    for _ in 0..100 {
        let (reply, now) = (bench.miss(), bench.with_visit("/", |_, visit| visit.time));
        let text = reply.text();
        let (_, [nonce, time]) = form.captures(&text).expect(&text).extract();
        assert!(nonces.insert(nonce.to_owned()));
        assert_eq!(
            reply.header("content-security-policy").unwrap(),
            format!("script-src 'nonce-{nonce}'")
        );
        assert_eq!(
            (humantime::parse_rfc3339(time), reply.header("expires")),
            (Ok(now), reply.header("date"))
        );
    }
}

#[test]
fn a_request_id_is_repeated_if_the_client_sent_one_and_made_up_if_not() {
    let mut bench = Bench::before(|visit| {
        let id = Some(visit.header("x-request-id").to_owned()).filter(|id| !id.is_empty());
        let id = id.unwrap_or_else(|| format!("00-{:016x}-01", fastrand::u64(..)));
        response(404, &[("X-Request-Id", &id)], format!("{{\"traceId\":\"{id}\"}}"))
    });
    let spared = share(1000, |number| {
        let own = format!("00-{:016x}-01", fastrand::u64(..));
        let reply = bench.sending(&[("X-Request-Id", &*own)][..number % 2]).miss();
        let id = reply.header("x-request-id").unwrap();
        assert!(
            (id == own) == (number % 2 == 1)
                && id.starts_with("00-")
                && id.ends_with("-01")
                && reply.text().contains(&id)
        );
        reply.is_local
    });
    assert!(spared > 0.95, "{spared}");
}

#[test]
fn instances_that_differ_only_in_a_name_are_one_answer() {
    let mut bench = Bench::taught(|visit| {
        let (name, tag) = (
            ["web-1", "web-22"][fastrand::usize(..2)],
            seahash::hash(visit.key.as_bytes()).to_string(),
        );
        response(404, &[("X-Served-By", name), ("ETag", &tag), ("Server", "app")], "no")
    });
    assert!(bench.spared(500) > 0.98 && bench.learner.progress(bench.now).answers == 1);
    let reply = bench.miss();
    assert_eq!(
        ["x-served-by", "etag", "server"].map(|name| reply.header(name)),
        [None, None, Some("app".into())]
    );
}

#[test]
fn what_only_looks_fresh_is_not_made_up() {
    let mut bench = Bench::before(|_| {
        response(
            404,
            &[],
            format!("build id: {}", ["a1b2c3d4e5", "f6e7d8c9b0"][fastrand::usize(..2)]),
        )
    });
    assert!(
        share(500, |_| {
            let reply = bench.miss();
            assert!(reply.text().ends_with("a1b2c3d4e5") || reply.text().ends_with("f6e7d8c9b0"));
            reply.is_local
        }) > 0.8
    );
}

#[test]
fn an_answer_that_cannot_be_repeated_is_never_given_and_the_cause_is_named() {
    type Page = fn(&Visit) -> Response;
    let pages: [(Page, &str); 6] = [
        (|_| response(404, &[("Set-Cookie", "a=b")], ""), "sets a cookie"),
        (|_| response(404, &[("Vary", "*")], ""), "Vary: *"),
        (
            |_| response(404, &[], format!("<input id=csrf value={:032x}>", fastrand::u128(..))),
            "CSRF token",
        ),
        (
            |visit| {
                response(404, &[], format!("/avatar/{:016x}", seahash::hash(visit.key.as_bytes())))
            },
            "differ from one another",
        ),
        (|_| response(404, &[("Content-Encoding", "gzip")], "plain"), "coding"),
        (|_| response(400, &[], ""), "400"),
    ];
    for (page, cause) in pages {
        let mut bench = Bench::before(page);
        assert_eq!(bench.spared(100), 0.0, "{cause}");
        assert!(
            bench.last_lesson.causes[0].description().contains(cause),
            "{:?}",
            bench.last_lesson
        );
    }
}

#[test]
fn the_length_in_an_answer_to_head_follows_the_key() {
    let mut bench = Bench::before(|visit| {
        response(404, &[("Content-Length", &(10 + 2 * visit.key.len()).to_string())], "")
    });
    bench.method = "HEAD";
    (0..20)
        .for_each(|number| drop(bench.get(&format!("/key{number}{}", "x".repeat(number % 2 * 6)))));
    let reply = bench.get("/key1234");
    assert_eq!((reply.is_local, reply.header("content-length")), (true, Some("24".into())));
}

#[test]
fn a_saved_answer_is_given_once_more_by_the_service_before_it_is_used() {
    let mut bench = Bench::taught(rich_page);
    let saved = serde_json::to_string(&bench.learner.saved_answers(true)).unwrap();
    let restarted = |bench: &mut Bench| {
        bench.learner = Learner::new(Settings::default(), bench.learner.findings().clone());
        bench.learner.restore(serde_json::from_str(&saved).unwrap());
    };
    restarted(&mut bench);
    assert_eq!(bench.standing("/key99999"), "Learning");
    bench.miss();
    assert_eq!(bench.standing("/key99999"), "Ready");
    restarted(&mut bench);
    bench.service = Box::new(not_found);
    assert!(share(50, |_| bench.faithful_miss()) > 0.7);
}

#[test]
fn a_hash_of_the_key_is_not_taken_for_a_fresh_id() {
    let mut bench = Bench::before(|visit| {
        response(404, &[], format!("{{\"id\":\"{:016x}\"}}", seahash::hash(visit.key.as_bytes())))
    });
    assert_eq!(share(50, |_| bench.faithful_miss()), 0.0);
}
