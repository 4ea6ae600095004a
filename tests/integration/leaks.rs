//! No client gets what is another's, or learns what the service would not tell it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::answers::scene;
use crate::harness::*;

fn miss(scene: &mut Scene, headers: &[&str]) -> Message {
    scene.client.send(&format!("GET /users/{}", missing()), headers, "")
}

fn answered(scene: &mut Scene, headers: &[&str], misses: usize) -> usize {
    (0..misses).filter(|_| miss(scene, headers).is_local()).count()
}

#[test]
fn a_link_that_the_404_repeats_goes_to_nobody_else() {
    let page = |request: &Message| {
        respond(404, &[], &request.header("referer").unwrap_or_default().replace('&', "&amp;"))
    };
    let (_database, mut scene) = scene(page, "");
    assert!(answered(&mut scene, &["Referer: /reset/s3cret?a&b"], 30) > 15);
    for headers in [&[][..], &["Referer: /home"], &["Referer: /reset/other?a&b"]] {
        assert!((0..30).all(|_| !miss(&mut scene, headers).text().contains("s3cret")));
    }
    scene.assert_spares_misses();
}

#[test]
fn one_clients_quota_is_not_told_to_another() {
    let (_database, mut scene) = scene(|_| respond(404, &["X-RateLimit-Remaining: 59"], ""), "");
    scene.assert_spares_misses();
    assert!(
        (0..20)
            .map(|_| miss(&mut scene, &[]))
            .all(|response| response.is_local()
                == response.header("x-ratelimit-remaining").is_none())
    );
}

#[test]
fn a_refused_client_is_forwarded_until_the_refusal_ends_whatever_it_asked_for() {
    for (status, target) in
        [(429, "/users/yes00000001"), (401, "/users/yes00000001"), (403, "/elsewhere")]
    {
        let is_refusing = Arc::new(AtomicBool::new(false));
        let refuses = is_refusing.clone();
        let service = move |request: &Message| match request.header("x-forwarded-for") {
            Some("203.0.113.7") if refuses.load(Relaxed) => {
                respond(status, &["Retry-After: 0"], "")
            }
            _ => directory(request),
        };
        let (_database, mut scene) = scene(service, "");
        let (refused, other) =
            (["X-Forwarded-For: 203.0.113.7"], ["X-Forwarded-For: 198.51.100.1"]);
        assert!(answered(&mut scene, &refused, 50) + answered(&mut scene, &other, 50) > 80);
        is_refusing.store(true, Relaxed);
        assert_eq!(scene.client.send(&format!("GET {target}"), &refused, "").status(), status);
        for _ in 0..20 {
            assert!(answered(&mut scene, &other, 10) > 5);
            assert_eq!(miss(&mut scene, &refused).status(), status);
        }
        assert!(answered(&mut scene, &other, 500) >= 490);
        is_refusing.store(false, Relaxed);
        assert!(answered(&mut scene, &refused, 500) >= 490);
    }
}

#[test]
fn a_rate_limit_lasts_as_long_as_the_service_says_even_if_misses_get_through() {
    let limited = |request: &Message| match request.target().contains("yes") {
        true => respond(429, &["Retry-After: 600"], ""),
        false => directory(request),
    };
    let (_database, mut scene) = scene(limited, "");
    scene.assert_spares_misses();
    scene.status_of(&stored(1));
    scene.assert_never_answers();
}

#[test]
fn a_revoked_token_is_forwarded_once_its_lease_ends_or_any_request_is_refused() {
    let is_revoked = Arc::new(AtomicBool::new(false));
    let revoked = is_revoked.clone();
    let private = move |request: &Message| match request.header("authorization") {
        Some("good" | "also good") if !revoked.load(Relaxed) => directory(request),
        _ => respond(401, &[], ""),
    };
    let (_database, mut scene) = scene(private, "trust_credentials_for: 2s");
    let tokens = [["Authorization: good"], ["Authorization: also good"]];
    assert!(tokens.iter().all(|token| answered(&mut scene, token, 300) >= 285));
    assert_eq!(
        answered(&mut scene, &[], 50) + answered(&mut scene, &["Authorization: bad"], 50),
        0
    );
    is_revoked.store(true, Relaxed);
    assert_eq!(scene.client.send("GET /users/yes00000001", &tokens[0], "").status(), 401);
    assert_eq!(answered(&mut scene, &tokens[0], 50), 0);
    eventually("the other lease ends", || {
        let question =
            "/explain?target=/users/not99999999&headers=Host:api.test%0AAuthorization:also%20good";
        !scene.gate.admin_get(question).text().contains("\"missing\"")
    });
    assert_eq!(answered(&mut scene, &tokens[1], 50), 0);
}

#[test]
fn anonymous_clients_cannot_tell_a_private_scopes_names_from_missing_ones() {
    let database = Sqlite::new("wal", 0);
    ["@corp/yes1", "@open/yes1"].iter().for_each(|key| database.insert(key));
    let service = Service::start(|request| match request.target().split('/').nth(2).unwrap() {
        "@corp" if request.header("authorization").is_none() => respond(401, &[], ""),
        "@corp" | "@open" => directory(request),
        _ => respond(404, &[], "no such scope"),
    });
    let route = USER_ROUTE.replace("{key}'", "{*key}', key_pattern: '@\\w+/\\w+'");
    let mut scene = Scene::start(service, &format!("{}\n{route}", database.set("")));
    let (mut direct, mut spared) = (scene.service.client(), 0);
    for number in 0..2000 {
        let scope = if number % 2 == 0 { "open".into() } else { format!("s{number:04}") };
        let target = format!("/users/@{scope}/{}", missing());
        let response = scene.client.get(&target);
        assert_eq!(response, direct.get(&target));
        spared += usize::from(response.is_local());
        if number % 200 == 199 {
            let line = || format!("GET /users/@corp/{}", missing());
            assert_eq!(scene.client.send(&line(), &["Authorization: member"], "").status(), 404);
            assert_eq!(scene.client.send(&line(), &[], "").status(), 401);
        }
    }
    assert!(spared >= 1900, "{spared}");
}

#[test]
fn a_private_parent_that_only_a_probe_could_see_is_not_taken_for_an_empty_one() {
    let database = Sqlite::new("wal", 0);
    database.insert("open1/yes1");
    let service = Service::start(|request| {
        respond(if request.target().contains("/corp") { 401 } else { 404 }, &[], "")
    });
    let route = USER_ROUTE.replace("{key}'", "{*key}', key_pattern: '\\w+/\\w+'");
    let mut scene = Scene::start(service, &format!("{}\n{route}", database.set("match: exact")));
    let mut owners = (0..10).cycle();
    eventually("answers", || {
        scene.denies(&format!("none{}/{}", owners.next().unwrap(), missing()))
    });
    database.insert("corp1/yes1");
    assert_eq!(scene.status_of(&format!("corp1/{}", missing())), 401);
}
