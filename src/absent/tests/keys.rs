//! Which keys are answered, asked about and audited, and what follows when the service finds one.

use super::*;

#[test]
fn one_key_alone_confirms_nothing() {
    let mut bench = Bench::before(not_found);
    assert_eq!(share(50, |_| bench.get("/key00001").is_local), 0.0);
    assert_eq!(bench.standing("/key00002"), "Learning");
}

#[test]
fn untried_shapes_and_lengths_are_not_answered() {
    let mut bench = Bench::taught(not_found);
    for untried in ["Key00001", "_ey00001", "1ey00001", "key-0001", "key000001", "key0001"] {
        assert_eq!(bench.standing(&format!("/{untried}")), "Learning", "{untried}");
    }
    assert_eq!(bench.standing("/xyz12345"), "Ready");
}

#[test]
fn a_word_is_asked_first_for_each_spelling_and_client_and_again_after_an_hour() {
    let mut bench = Bench::before(|visit| match (visit.key, visit.header("authorization")) {
        ("wp-admin", _) | ("me", "token") => response(302, &[], ""),
        _ => not_found(visit),
    });
    // The words are of shapes and lengths that are known, so only their being words forwards them.
    for key in ["zq", "qz", "zqzqzqzqzq", "qzqzqzqzqz", "zq-zq", "qz-qz", "zzq", "qqz"] {
        bench.get(&format!("/{key}"));
    }
    bench.sending(&[("Authorization", "token")]).get("/zzqzz");
    bench.sending(&[]).spared(5);
    let mut twice = |key: &str, headers| [(); 2].map(|()| bench.sending(headers).faithful_get(key));
    assert_eq!(twice("/zqxjkzqx", &[]), [true, false]);
    assert_eq!(
        [twice("/wpadmin", &[]), twice("/me", &[]), twice("/login", &[])],
        [[false, true]; 3]
    );
    assert_eq!(
        [twice("/wp-admin", &[]), twice("/me", &[("Authorization", "token")])],
        [[false; 2]; 2]
    );
    assert_eq!(bench.learner.progress(bench.now).suspended_for_misses, None);
    bench.sending(&[]).spared(3);
    bench.get("/zqzqz");
    bench.get("/qzqzq");
    assert_eq!(bench.standing("/login"), "Ready");
    bench.wait(3600);
    assert_eq!(bench.standing("/login"), "Word");
}

#[test]
fn a_retry_is_asked_within_a_budget_that_favours_the_most_denied() {
    let mut bench = Bench::taught(not_found);
    assert_eq!([(); 4].map(|()| bench.get("/key77777").is_local), [true, false, true, true]);
    // A thousand keys a second come twice, which is far more than the budget.
    let flood = |bench: &mut Bench, keys| {
        share(keys, |_| {
            let target = format!("/key{:05}", bench.keys.next().unwrap());
            bench.get(&target);
            !bench.get(&target).is_local
        })
    };
    bench.pace = Duration::from_micros(500);
    flood(&mut bench, 2000);
    assert!((0.02..0.03).contains(&flood(&mut bench, 5000)));
    assert!((0..10).filter(|_| bench.get("/yes00001").status == 404).count() <= 2);
}

#[test]
fn a_found_key_suspends_the_route_only_if_it_was_denied_or_is_one_of_a_run() {
    let mut bench = Bench::taught(not_found);
    for (key, is_suspended) in [("/yes00001", false), ("/yes00002", false), ("/yes00003", true)] {
        bench.wait(61);
        assert_eq!(bench.get(key).status, 200);
        assert_eq!(bench.last_lesson.finding, Some(Finding::Mismatch { is_suspended }));
        assert_eq!(bench.spared(50) == 0.0, is_suspended);
    }
    assert!(bench.spared(940) == 0.0 && bench.spared(1000) > 0.97);
    assert_eq!([(); 3].map(|()| bench.get("/yes00004").status), [404, 200, 200]);
    assert_eq!(
        [bench.standing("/yes00001"), bench.standing("/key99999")],
        ["Exception", "Suspended"]
    );
}

#[test]
fn a_suspension_needs_a_new_scan_and_never_ends_if_a_found_key_was_lost() {
    let (mut findings, now) = (Findings::default(), Moment::NEVER + Duration::from_secs(9));
    let ends = |findings: &mut Findings, scanned_at| {
        (0..1100).any(|key| findings.count_confirmed_miss(key, scanned_at, now))
    };
    findings.add_mismatch(0, true, now);
    assert!(!ends(&mut findings, now) && ends(&mut findings, now + Duration::from_secs(1)));
    (0..=16_384).for_each(|key| _ = findings.add_mismatch(key, false, now));
    assert!(!ends(&mut findings, now + Duration::from_secs(1)));
}

#[test]
fn a_trial_needs_a_thousand_distinct_misses_and_ten_minutes_without_a_run() {
    let (mut findings, start) = (Findings::default(), Moment::NEVER + Duration::from_secs(1));
    let passes = |findings: &mut Findings, keys: u64, minutes: u64| {
        let now = start + Duration::from_secs(minutes * 60);
        (0..2000).for_each(|key| _ = findings.count_confirmed_miss(key % keys, now, now));
        findings.trial_progress(now).is_none()
    };
    assert!(!passes(&mut findings, 999, 0) && !passes(&mut findings, 999, 11));
    (0..3).for_each(|key| _ = findings.add_mismatch(key, false, start));
    assert!(!passes(&mut findings, 1000, 12) && !passes(&mut findings, 1000, 21));
    assert!(passes(&mut findings, 1000, 22));
}

#[test]
fn a_catch_all_page_suspends_nothing() {
    let mut bench = Bench::taught(|visit| {
        if visit.header("accept").is_empty() {
            not_found(visit)
        } else {
            response(200, &[], "an app")
        }
    });
    assert_eq!(bench.sending(&[("Accept", "text/html")]).spared(100), 0.0);
    assert!(bench.sending(&[]).spared(100) > 0.97);
}

#[test]
fn an_availability_check_tells_taken_from_free_by_the_body() {
    let settings = Settings { absent_status: vec![200], ..Settings::default() };
    let mut bench = Bench::with_settings(settings, |visit| {
        response(200, &[], if visit.key.starts_with("yes") { "taken" } else { "free" })
    });
    assert!(bench.spared(100) > 0.9);
    assert_eq!(bench.sending(&[("If-None-Match", "\"1\"")]).spared(20), 0.0);
    assert_eq!(
        [(); 3].map(|()| bench.sending(&[]).get("/yes00001").text()),
        ["free", "taken", "taken"]
    );
}

#[test]
fn failures_prove_nothing() {
    for status in [408, 429, 500, 503] {
        let mut bench = Bench::taught(move |visit| {
            if visit.key == "Broken1" { response(status, &[], "") } else { not_found(visit) }
        });
        bench.get("/Broken1");
        assert!(bench.last_lesson.causes.is_empty() && bench.miss().is_local);
    }
}

#[test]
fn audits_take_about_one_miss_in_a_hundred_and_at_least_one_a_minute() {
    for (pace, misses, least, most) in
        [(1, 20_000, 0.995, 0.9995), (100, 20_000, 0.985, 0.995), (1000, 1000, 0.95, 0.984)]
    {
        let mut bench = Bench::before(not_found);
        bench.pace = Duration::from_millis(pace);
        bench.spared(100);
        let spared = bench.spared(misses);
        println!("a miss each {pace} ms: {spared}");
        assert!((least..most).contains(&spared));
    }
}

#[test]
fn a_page_from_an_outage_goes_within_seconds_and_so_does_what_it_confirmed() {
    for (outage_seconds, has_stored_keys, most_seconds) in [(3, false, 3), (600, true, 0)] {
        let mut bench = Bench::taught(not_found);
        bench.service = Box::new(|_| response(404, &[], "down"));
        bench.pace = Duration::from_millis(200);
        bench.wait(60);
        bench.spared(outage_seconds * 5);
        assert_eq!(bench.miss().text(), "down");
        bench.service = Box::new(not_found);
        if has_stored_keys {
            (0..=10).for_each(|number| bench.learner.note_stored_key(number == 10, bench.now));
        }
        bench.spared(most_seconds * 5);
        assert!(share(200, |_| bench.faithful_miss()) > 0.9);
    }
    let mut bench = Bench::taught(not_found);
    assert_eq!([(); 3].map(|()| bench.get("/key77777").is_local), [true, false, true]);
    (0..=10).for_each(|number| bench.learner.note_stored_key(number == 10, bench.now));
    bench.miss();
    assert_eq!(bench.standing("/key77777"), "Retry");
}

#[test]
fn a_key_that_is_alone_in_its_shape_vouches_only_for_itself() {
    let mut bench = Bench::taught(not_found);
    assert!(!bench.get("/.zq/x-Y").is_local && bench.get("/.zq/x-Y").is_local);
    assert_eq!(bench.standing("/.qz/x-Y"), "Learning");
}

#[test]
fn a_retry_is_not_asked_if_the_set_is_said_to_hold_every_key() {
    let mut bench =
        Bench::with_settings(Settings { asks_retries: false, ..Settings::default() }, not_found);
    bench.spared(100);
    assert!(share(100, |_| bench.get("/key99999").is_local) >= 0.97);
}
