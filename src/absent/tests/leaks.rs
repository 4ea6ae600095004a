//! Nothing from one client's request reaches another.

use super::*;

const PLACES: [&str; 10] = [
    "Referer",
    "User-Agent",
    "X-Forwarded-For",
    "X-Request-Id",
    "If-None-Match",
    "Accept-Language",
    "X-Unlisted",
    "Cookie",
    "utm_source",
    "(address)",
];

type Transformation = fn(&str) -> String;

const TRANSFORMATIONS: [Transformation; 10] = [
    |text| text.into(),
    |text| text.replace('&', "&amp;"),
    |text| text.to_uppercase(),
    |text| text.chars().rev().collect(),
    |text| text.bytes().map(|byte| format!("{byte:02x}")).collect(),
    |text| format!("{:016x}", seahash::hash(text.as_bytes())),
    |text| text.chars().take(14).collect(),
    |text| text.chars().skip(6).take(6).collect(),
    |text| text.split(['?', '&']).next().unwrap().into(),
    |text| text.bytes().map(|byte| char::from(byte ^ 1)).collect(),
];

fn read(visit: &Visit, place: &str) -> String {
    match place {
        "utm_source" => {
            visit.request.path_and_query().1.unwrap_or_default().replace("utm_source=", "")
        }
        "(address)" => visit.request.client.to_string(),
        "Cookie" => visit.header(place).replace("_ga=", ""),
        header => visit.header(header).into(),
    }
}

#[test]
fn no_transformation_of_any_feature_reaches_another_client() {
    let mut local_answers = 0;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (place, transform) =
            (random.choice(PLACES).unwrap(), random.choice(TRANSFORMATIONS).unwrap());
        let name = random
            .choice(["X-Seen", "X-Served-By", "X-Trace-Id", "ETag", "body", "request id"])
            .unwrap();
        let shown = move |reply: &Reply| reply.header(name).unwrap_or_else(|| reply.text());
        let mut bench = Bench::before(move |visit| {
            let told = format!("[{}]", transform(&read(visit, place)));
            match name {
                "body" | "request id" => response(404, &[], format!("{name}: {told}")),
                header => response(404, &[(header, &told)], ""),
            }
        });
        // Each client keeps its secret, and varies what follows it.
        let secrets: Vec<String> =
            (0..4).map(|_| (0..9).map(|_| random.alphanumeric()).collect()).collect();
        let mut told_to = std::collections::HashMap::<String, usize>::new();
        for turn in 0..24 {
            let (client, varies) = (random.usize(..secrets.len()), random.bool());
            for number in 0..random.choice([1, 3, 12]).unwrap() {
                let tail = if varies { random.u8(..) } else { 0 };
                let value = format!("/reset/{}?a&b{tail}", secrets[client]);
                let mut target = format!("/key{turn:02}{number:02}");
                match place {
                    "utm_source" => target += &format!("?utm_source={}", value.replace('&', "%26")),
                    "(address)" => {
                        bench.client = [10, client as u8 * 50, client as u8, tail].into()
                    }
                    "Cookie" => _ = bench.sending(&[(place, &format!("_ga={value}"))]),
                    header => _ = bench.sending(&[(header, &value)]),
                }
                let own = bench.with_visit(&target, |_, visit| {
                    format!("[{}]", transform(&read(visit, place)))
                });
                let reply = bench.get(&target);
                local_answers += usize::from(reply.is_local);
                let mut others =
                    told_to.iter().filter(|(told, owner)| **owner != client && **told != own);
                let leak = others.find(|(told, _)| shown(&reply).contains(*told));
                assert_eq!(leak, None, "seed {seed}: {place} in {name}");
                told_to.insert(own, client);
            }
        }
    }
    assert!(local_answers > 10_000, "{local_answers}");
}

#[test]
fn values_that_share_a_secret_are_not_unlike() {
    let mut bench = Bench::before(|visit| {
        response(404, &[], visit.header("referer").split('?').next().unwrap())
    });
    for number in 0..30 {
        bench.sending(&[("Referer", &format!("/reset/s3cret?{number}"))]).miss();
    }
    assert!(bench.sending(&[("Referer", "/reset/s3cret?more")]).faithful_miss());
    assert!(!bench.sending(&[("Referer", "/reset/other?1")]).faithful_miss());
    assert!(!bench.sending(&[]).faithful_miss());
}

#[test]
fn a_chance_agreement_does_not_free_a_feature_that_usually_matters() {
    let mut bench = Bench::before(|visit| {
        response(404, &[], format!("city {}", &visit.header("x-real-ip").len()))
    });
    let mut visit = |address: &str, misses| {
        share(misses, |_| bench.sending(&[("X-Real-IP", address)]).faithful_miss())
    };
    assert!(visit("1.1.1.1", 30) > 0.6);
    for address in ["22.2.2.2", "33.33.3.3", "44.44.44.4", "55.55.55.55", "7.7.7.7", "6.6.66.6"] {
        assert_eq!(visit(address, 1), 0.0);
    }
}

#[test]
fn a_quota_is_never_repeated() {
    let mut bench = Bench::taught(|_| {
        response(404, &[("X-RateLimit-Remaining", "59"), ("RateLimit", "r=59")], "")
    });
    let reply = bench.miss();
    assert!(
        reply.is_local && reply.content.headers.iter().all(|(name, _)| !name.contains("RateLimit"))
    );
}

#[test]
fn markup_in_a_request_is_never_repeated() {
    let mut bench = Bench::before(|visit| {
        let query = visit.request.path_and_query().1.unwrap_or_default().replace('<', "&lt;");
        response(
            404,
            &[],
            format!(
                "{} ?{query} {}",
                visit.key.replace('<', "&lt;"),
                visit.header("x-request-id").replace('<', "&lt;")
            ),
        )
    });
    let mut visit = |key: &str, query: &str, id: &str| {
        let number = bench.keys.next().unwrap();
        bench
            .sending(&[("X-Request-Id", &format!("{id}-{:08x}", fastrand::u32(..)))])
            .faithful_get(&format!("/{key}{number:05}?utm_id={query}{number}"))
    };
    assert!(share(200, |_| visit("key", "x", "id1")) > 0.8);
    assert_eq!(
        share(20, |_| visit("k<y", "x", "id1")
            | visit("key", "<x", "id1")
            | visit("key", "x", "<d1")),
        0.0
    );
}

#[test]
fn a_header_that_overrules_the_host_cannot_plant_a_page_on_another_host() {
    let mut bench = Bench::before(|visit| {
        let hosts = [visit.header("x-forwarded-host"), visit.header("host")];
        response(404, &[], hosts.into_iter().find(|host| !host.is_empty()).unwrap())
    });
    for _ in 0..10 {
        bench.sending(&[("Host", "evil")]).miss();
        bench.sending(&[("Host", "shop"), ("X-Forwarded-Host", "evil")]).miss();
    }
    assert!(share(500, |_| bench.sending(&[("Host", "shop")]).faithful_miss()) > 0.95);
}

#[test]
fn two_spellings_of_one_value_are_not_unlike() {
    let mut bench = Bench::before(|visit| {
        response(
            404,
            &[],
            percent_encoding::percent_decode_str(visit.header("referer")).collect::<Vec<_>>(),
        )
    });
    (0..30).for_each(|turn| {
        _ = bench.sending(&[("Referer", ["evil", "%65%76%69%6C"][turn % 2])]).miss()
    });
    assert!(!bench.sending(&[("Referer", "news")]).faithful_miss());
}

#[test]
fn a_route_is_not_public_because_it_takes_credentials_in_two_ways() {
    let mut bench = Bench::before(|visit| {
        let proofs = [visit.request.target, visit.header("x-pin"), visit.header("authorization")];
        response(if proofs.iter().any(|proof| proof.contains("good")) { 404 } else { 401 }, &[], "")
    });
    for number in 0..40 {
        bench.sending(&[]).get(&format!("/key1{number:04}?code=good"));
        bench.sending(&[("X-Pin", &format!("good{number}"))]).miss();
        bench.sending(&[("Authorization", "good")]).miss();
    }
    assert_eq!(bench.sending(&[("X-Pin", "bad")]).standing("/key99999"), "Unlisted");
    assert_eq!(bench.sending(&[]).standing("/key99999"), "Learning");
    assert_eq!(bench.standing("/key99999?code=good"), "Ready");
}

#[test]
fn a_page_that_is_hidden_from_the_internet_is_still_asked_for_insiders() {
    let mut bench = Bench::before(|visit| match (visit.key, visit.header("x-forwarded-for")) {
        ("metrics", "10.0.0.7") => response(200, &[], ""),
        _ => response(404, &[], ""),
    });
    for (address, key) in ["203.0.113.9", "10.0.0.7"].iter().cycle().zip('a'..='z') {
        bench.sending(&[("X-Forwarded-For", address)]).get(&format!("/qxzqxz{key}"));
    }
    bench.sending(&[("X-Forwarded-For", "203.0.113.9")]).get("/metrics");
    assert_eq!(bench.standing("/metrics"), "Ready");
    assert_eq!(bench.sending(&[("X-Forwarded-For", "10.0.0.7")]).standing("/metrics"), "Word");
}

#[test]
fn a_refused_client_does_not_escape_by_making_up_addresses() {
    let (refusals, route, now) = (Refusals::default(), Route::example("/{key}"), Moment::now());
    let is_refused = |headers: &[(&str, &str)]| {
        with_request("GET /a", headers, |request| {
            refusals.is_refused(&route.features(request), 0, now)
        })
    };
    with_request("GET /a", &[("X-Forwarded-For", "9.9.9.1, 203.0.113.9, 10.0.0.1")], |request| {
        refusals.note(&route.features(request), 403, &[], now)
    });
    assert!(is_refused(&[("X-Forwarded-For", "9.9.9.2, 203.0.113.9:7"), ("X-Real-IP", "9.9.9.3")]));
    assert!(!is_refused(&[("X-Forwarded-For", "203.0.113.8, 10.0.0.1")]));
}
