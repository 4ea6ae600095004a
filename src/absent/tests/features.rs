//! Evidence for each feature: what is freed, what stays pinned, and what is leased.

use super::*;

/// Knows German and French, without saying so in `Vary`.
fn translated(visit: &Visit) -> Response {
    let mut tags =
        visit.header("accept-language").split(',').map(|tag| tag.get(..2).unwrap_or_default());
    response(404, &[], tags.find(|tag| ["en", "de", "fr"].contains(tag)).unwrap_or("en"))
}

/// Lets in anyone without a token, and those whose token starts with `good`.
fn public(visit: &Visit) -> Response {
    match (visit.header("authorization"), visit.header("cookie")) {
        (token, _) if !token.is_empty() && !token.starts_with("good") => response(401, &[], ""),
        (_, cookie) if cookie.contains("sid=member") => response(404, &[], "hello, member"),
        _ => not_found(visit),
    }
}

fn private(visit: &Visit) -> Response {
    if visit.header("authorization").is_empty() { response(401, &[], "") } else { public(visit) }
}

/// Draws ranks from 0 up, each as likely as its reciprocal.
fn zipf(count: usize) -> impl FnMut() -> usize {
    let sums: Vec<f64> = (1..=count)
        .scan(0.0, |sum, rank| {
            *sum += 1.0 / rank as f64;
            Some(*sum)
        })
        .collect();
    let mut random = fastrand::Rng::with_seed(2);
    move || {
        let drawn = random.f64() * sums[count - 1];
        sums.partition_point(|sum| *sum < drawn)
    }
}

/// Lists like `ab-XY,ab;q=0.9,en;q=0.8`, as browsers send them.
fn language_list(rank: usize) -> String {
    let language = |number: usize| {
        format!(
            "{}{}",
            char::from(b'a' + (number % 20) as u8),
            char::from(b'e' + (number / 20) as u8)
        )
    };
    let (first, region, second) = (language(rank % 100), rank / 100 % 3, language(rank / 300));
    format!("{first}-R{region},{first};q=0.9,{second};q=0.8")
        .replace(&format!(",{first};q=0.8"), "")
}

fn long_tail(language: fn(usize) -> String) -> [f64; 2] {
    let (mut bench, mut rank) = (Bench::before(|_| response(404, &[], "no")), zipf(1200));
    let mut visit = |_| {
        let headers = [
            ("Accept-Language", language(rank())),
            ("Accept", format!("type/{}", fastrand::u8(..6))),
            (
                "Accept-Encoding",
                ["gzip", "br", "gzip, br", "identity"][fastrand::usize(..4)].into(),
            ),
            ("Origin", format!("https://site{}.test", fastrand::u8(..50))),
        ];
        bench.headers = headers.map(|(name, value)| (name.into(), value)).into();
        fastrand::shuffle(&mut bench.headers);
        bench.miss().is_local
    };
    let (first, rest) = (share(10_000, &mut visit), share(90_000, &mut visit));
    [first, first * 0.1 + rest * 0.9]
}

#[test]
fn a_long_tail_costs_the_sum_of_its_values() {
    let (lists, unrelated) = (long_tail(language_list), long_tail(|rank| format!("x{rank}")));
    println!("lists of languages: {lists:?}; unrelated languages: {unrelated:?}");
    assert!(lists[0] >= 0.9 && lists[1] >= 0.98 && unrelated[1] >= 0.98);
}

#[test]
fn a_page_that_is_translated_without_vary_is_always_in_the_right_language() {
    for seed in 0..20 {
        let (mut bench, mut random) = (Bench::before(translated), fastrand::Rng::with_seed(seed));
        let spared = share(1000, |_| {
            let tags = (0..random.usize(..4)).map(|_| {
                random.choice(["en-US", "en", "de-CH", "de", "fr", "xx", "yy-ZZ"]).unwrap()
            });
            let list = tags.collect::<Vec<_>>().join(",");
            bench
                .sending(&[("Accept-Language", &*list)][..usize::from(!list.is_empty())])
                .faithful_miss()
        });
        assert!(spared > 0.7, "seed {seed}: {spared}");
    }
}

#[test]
fn an_unlisted_header_is_freed_only_by_many_values_and_its_absence() {
    let mut bench = Bench::before(not_found);
    let traced = |bench: &mut Bench| {
        share(100, |_| {
            bench.sending(&[("X-Edge-Ref", &fastrand::u64(..).to_string())]).faithful_miss()
        })
    };
    assert_eq!(traced(&mut bench), 0.0);
    assert_eq!(
        bench.last_lesson.causes,
        [Cause::Unlisted(crate::route::Kind::Header, "X-Edge-Ref".into())]
    );
    bench.sending(&[]).miss();
    assert!(traced(&mut bench) > 0.95);
    assert!(!bench.sending(&[("X-Other", "1")]).miss().is_local);
    assert!(!bench.sending(&[("X-Other", "2")]).miss().is_local);
}

#[test]
fn an_unlisted_parameter_is_never_freed_and_its_value_is_asked_again() {
    let mut bench = Bench::taught(not_found);
    assert_eq!(
        share(100, |number| bench.faithful_get(&format!("/key1{number:04}?p={number}"))),
        0.0
    );
    assert_eq!(bench.standing("/key99999?p=7"), "Ready");
    bench.wait(61);
    assert_eq!(bench.standing("/key99999?p=7"), "Unlisted");
}

#[test]
fn a_surprise_pins_one_value_and_leaves_the_rest() {
    let mut bench = Bench::before(|visit| {
        response(404, &[], if visit.header("cf-ipcountry") == "DE" { "nein" } else { "no" })
    });
    for country in ["US", "GB", "FR"] {
        bench.sending(&[("CF-IPCountry", country)]).spared(10);
    }
    bench.sending(&[("CF-IPCountry", "DE")]).wait(61);
    let mut visit = |number: usize| {
        bench.sending(&[("CF-IPCountry", ["DE", "US", "IT"][number % 3])]).faithful_miss()
    };
    assert!(share(600, &mut visit) > 0.96);
}

#[test]
fn a_combination_that_had_another_answer_is_not_covered_by_its_parts() {
    let mut bench = Bench::before(|visit| {
        response(
            404,
            &[],
            if (visit.header("accept"), visit.header("origin")) == ("a", "b") {
                "both"
            } else {
                "no"
            },
        )
    });
    let mut visit = |number: usize| {
        bench
            .sending(&[("Accept", ["a", "x"][number % 2]), ("Origin", ["b", "y"][number / 2 % 2])])
            .faithful_miss()
    };
    share(2, |number| visit(number + 1));
    assert!(share(1000, visit) > 0.95);
}

#[test]
fn a_credential_is_leased_on_a_public_route_and_only_if_it_gets_the_public_answer() {
    let mut bench = Bench::before(public);
    assert_eq!(bench.sending(&[("Authorization", "good1")]).spared(50), 0.0);
    bench.sending(&[]).miss();
    for (header, value, least, most) in [
        ("Authorization", "good1", 0.98, 1.0),
        ("Authorization", "good2", 0.97, 0.99),
        ("Cookie", "_ga=1; sid=guest", 0.97, 0.99),
        ("Authorization", "bad", 0.0, 0.0),
        ("Cookie", "sid=member; _ga=1", 0.0, 0.0),
    ] {
        let spared = share(100, |_| bench.sending(&[(header, value)]).faithful_miss());
        assert!((least..=most).contains(&spared), "{value}: {spared}");
    }
    bench.sending(&[("Authorization", "good1")]).wait(9);
    assert_eq!(bench.standing("/key99999"), "Ready");
    bench.wait(1);
    assert_eq!(bench.standing("/key99999"), "Credential");
}

#[test]
fn a_private_route_gives_leases_only_on_trust() {
    let trusting =
        Settings { trust_credentials_for: Some(Duration::from_secs(60)), ..Settings::default() };
    for (settings, is_spared) in [(Settings::default(), false), (trusting, true)] {
        let mut bench = Bench::with_settings(settings, private);
        assert_eq!(bench.sending(&[("Authorization", "good")]).spared(500) > 0.95, is_spared);
        for headers in [&[][..], &[("Authorization", "bad")]] {
            assert_eq!(bench.sending(headers).spared(50), 0.0);
        }
        bench.sending(&[("Authorization", "good")]).wait(60);
        assert_eq!(bench.standing("/key99999"), "Credential");
    }
}

#[test]
fn each_parent_that_holds_keys_has_evidence_of_its_own() {
    let mut bench = Bench::before(|visit| match visit.key.split('/').next().unwrap() {
        "owner9" => private(visit),
        parent if holds_keys(parent) => response(404, &[], "no such repository"),
        parent => response(404, &[], format!("no such owner: {parent}")),
    });
    let spared = share(2000, |number| {
        let parent = if number % 2 == 0 {
            format!("owner{}", number / 2 % 9)
        } else {
            format!("other{number}")
        };
        bench.faithful_get(&format!("/{parent}/key{number:05}"))
    });
    assert!(spared > 0.97, "{spared}");
    assert_eq!(share(50, |number| bench.faithful_get(&format!("/owner9/key{number:05}"))), 0.0);
}

#[test]
fn rolling_deploys_and_mixed_instances_settle() {
    let mut bench = Bench::before(|visit| {
        // Every 40 s, a new version takes 15 s to replace the last.
        let seconds =
            visit.time.duration_since(UNIX_EPOCH).unwrap().as_secs_f64() - 1_800_000_100.0;
        let version =
            (seconds / 40.0) as u32 + u32::from(fastrand::f64() < (seconds % 40.0) / 15.0);
        response(404, &[], format!("version {version}"))
    });
    bench.pace = Duration::from_millis(4);
    for version in 1..8 {
        let spared = share(10_000, |_| {
            bench.sending(&[("X-Request-Id", &fastrand::u64(..).to_string())]).miss().is_local
        });
        assert!(spared >= 0.95, "{spared}");
        bench.now = bench.now - Duration::from_millis(4);
        assert_eq!(bench.miss().text(), format!("version {version}"));
    }
    let mut mixed = Bench::before(|_| response(404, &[], fastrand::u8(..3).to_string()));
    assert!(
        share(10_000, |_| mixed
            .sending(&[("X-Request-Id", &fastrand::u64(..).to_string())])
            .miss()
            .is_local)
            >= 0.95
    );
}

#[test]
fn endless_names_values_and_answers_take_bounded_memory_and_displace_nobody() {
    let mut bench = Bench::taught(|visit| response(404, &[], visit.header("origin").repeat(1000)));
    for number in 0..20_000 {
        let (name, value) = (format!("X-{number}"), number.to_string());
        let header = [
            (&*name, "1"),
            ("Accept", &value),
            ("Authorization", &value),
            ("Referer", &value),
            ("Origin", &value),
        ];
        bench.sending(if number >= 19_800 { &header } else { &header[..4] }).miss();
    }
    let progress = bench.learner.progress(bench.now);
    assert!(progress.answers <= 64 && progress.size_bytes < 2 << 20, "{progress:?}");
    assert!(bench.sending(&[]).spared(100) > 0.95);
}

#[test]
fn a_regions_page_says_nothing_about_its_language() {
    let mut bench = Bench::before(|visit| {
        response(404, &[], visit.header("accept-language").split(',').next().unwrap())
    });
    assert!(bench.sending(&[("Accept-Language", "zh-TW,zh;q=0.9")]).spared(100) > 0.9);
    assert!(!bench.sending(&[("Accept-Language", "zh")]).faithful_miss());
}

#[test]
fn a_very_long_first_value_pins_nothing_for_good() {
    let mut bench = Bench::before(not_found);
    bench.sending(&[("User-Agent", &"long".repeat(600))]).miss();
    let mut visit =
        |_| bench.sending(&[("User-Agent", &fastrand::u64(..).to_string())]).miss().is_local;
    assert!(share(500, &mut visit) > 0.95);
}
