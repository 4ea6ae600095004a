use super::*;
use crate::message::with_request;

impl Route {
    pub(crate) fn example(pattern: &str) -> Self {
        Self {
            name: pattern.into(),
            host: None,
            key: RouteKey::Target(TargetKey::new(&pattern.parse().unwrap(), Vec::new()).unwrap()),
            pattern: pattern.parse().unwrap(),
            mode: Mode::Enforce,
            syntax: Syntax::AsStored,
            except: Exceptions::new(&["Old-Name".into(), "admin/**".into()]).unwrap(),
            names: ArcSwap::default(),
        }
    }
}

#[test]
fn the_most_specific_route_wins_in_any_order() {
    let mut routes = [
        "/{key}",
        "/{key}.narinfo",
        "/users/{key}",
        "/users/{key}/",
        "/maven/{*key}",
        "/maven/meta/{key}",
        "/free?name={key}",
        "/free?type=org&name={key}",
        "/@{key}",
        "/repos/{owner}/{repo}/**",
        "/v2/**/blobs/{key}",
    ]
    .map(Route::example);
    for seed in 0..10 {
        fastrand::Rng::with_seed(seed).shuffle(&mut routes);
        let router = Router::new(&routes);
        for (target, expected) in [
            ("/abc", Some(("/{key}", "abc"))),
            ("/@abc", Some(("/@{key}", "abc"))),
            ("/abc.narinfo", Some(("/{key}.narinfo", "abc"))),
            ("/users/abc?x=/", Some(("/users/{key}", "abc"))),
            ("/users/abc/", Some(("/users/{key}/", "abc"))),
            ("/maven/a/b/c", Some(("/maven/{*key}", "a/b/c"))),
            ("/maven/meta/c", Some(("/maven/meta/{key}", "c"))),
            ("/free?name=abc", Some(("/free?name={key}", "abc"))),
            ("/free?name=abc&type=org", Some(("/free?type=org&name={key}", "abc"))),
            ("/repos/a/b", Some(("/repos/{owner}/{repo}/**", "a/b"))),
            ("/repos/a/b/issues/7", Some(("/repos/{owner}/{repo}/**", "a/b"))),
            ("/v2/a/b/blobs/c", Some(("/v2/**/blobs/{key}", "c"))),
            ("/users/abc/posts", None),
            ("/users/", None),
            ("//users/abc", None),
            ("*", None),
        ] {
            with_request(&format!("GET {target}"), &[], |request| {
                let found = router.find(request).map(|index| {
                    (&*routes[index].name, routes[index].key_in_target(request).unwrap())
                });
                let found = found.as_ref().map(|(name, key)| (*name, &**key));
                assert_eq!(found, expected, "{target}");
            });
        }
    }
}

#[test]
fn a_host_matches_in_any_case_and_on_any_port() {
    let hosted = Route { host: Some("a.example".into()), ..Route::example("/{key}") };
    let router = Router::new([&Route::example("/{key}"), &hosted]);
    for (host, index) in [("A.Example:81", 1), ("a.example", 1), ("a.example.org", 0), ("a", 0)] {
        with_request("GET /abc", &[("Host", host)], |request| {
            assert_eq!(router.find(request), Some(index), "{host}");
        });
    }
}

#[test]
fn bad_patterns_are_refused() {
    for bad in ["users/{key}", "/{id", "/{key}/{key}", "/a?b=x{key}", "/é/{key}", "/{host}"] {
        assert!(bad.parse::<Pattern>().is_err(), "{bad}");
    }
}

#[test]
fn whatever_could_make_it_another_request_makes_a_request_odd() {
    let route = Route::example("/free?name={key}");
    let check = |line: &str, headers: &[(&str, &str)], expected: &str| {
        with_request(line, headers, |request| {
            let oddity = match route.screen(request) {
                Ok(_) => String::new(),
                Err(Oddity::Feature(feature)) => feature.shown_name(),
                Err(oddity) => format!("{oddity:?}"),
            };
            assert_eq!(oddity, expected, "{line} {headers:?}");
        });
    };
    check("HEAD /free?utm=1&name=abc", &[("USER-AGENT", "x"), ("Content-Length", "0")], "");
    check(
        "GET /free?name=abc",
        &[("Connection", "Upgrade, HTTP2-Settings"), ("Upgrade", "h2c")],
        "",
    );
    check("POST /free?name=abc", &[], "Method");
    check("GET /free?name=a+b", &[], "Key");
    check("GET /free?name=old_name", &[], "Excepted");
    check("GET /free?name=abc&name=def", &[], "name");
    check("GET /free?name=abc&utm_id=1;name=def", &[], "utm_id");
    check("GET /free?name=abc&s3cret;name=def", &[], "s3cret;name");
    check("GET /free?name=abc&s3cret;", &[], "(no value)");
    check("GET /free?name=abc", &[("X", "1"); 250], "X");
    for header in [
        ("Content-Length", "1"),
        ("Connection", "accept"),
        ("Upgrade", "websocket"),
        ("X-Original-URL", "/admin"),
    ] {
        check("GET /free?name=abc", &[header], header.0);
    }
}

#[test]
fn names_get_their_roles_from_the_lists_the_settings_and_vary() {
    let mut rules = NameRules::default().varying_on(b"Referer").varying_on(b"X-Shop-Id");
    for (kind, glob) in [(Kind::Header, "x-*-id"), (Kind::Header, "*host"), (Kind::Cookie, "ab_*")]
    {
        rules.assign(kind, glob, Role::Ignored).unwrap();
    }
    for (kind, name, role) in [
        (Kind::Header, "Pacote-Req-Type", Role::Inert),
        (Kind::Header, "npm-otp", Role::Credential),
        (Kind::Header, "X-Api-Key", Role::Credential),
        (Kind::Header, "X-Colour", Role::Unknown),
        (Kind::Header, "referer", Role::Negotiation),
        (Kind::Header, "X-Shop-Id", Role::Ignored),
        (Kind::Header, "Host", Role::Negotiation),
        (Kind::Cookie, "_ga_AB12", Role::Inert),
        (Kind::Cookie, "ab_test", Role::Ignored),
        (Kind::Cookie, "theme", Role::Credential),
        (Kind::Param, "utm_source", Role::Inert),
        (Kind::Param, "access_token", Role::Credential),
        (Kind::Param, "p", Role::Selector),
    ] {
        assert_eq!(rules.meaning(kind, name.as_bytes()).role, role, "{name}");
    }
}

#[test]
fn a_listed_cookie_is_inert_in_the_letter_case_that_it_is_sent_in() {
    let cookies = [("Cookie", "OptanonConsent=1; AWSALB=2; awsalb=3; PHPSESSID=4")];
    with_request("GET /abc", &cookies, |request| {
        let features = Route::example("/{key}").features(request);
        let roles: Vec<_> = features[2..].iter().map(|cookie| cookie.role).collect();
        assert_eq!(roles, [Role::Inert, Role::Inert, Role::Inert, Role::Credential]);
    });
}

#[test]
fn a_key_of_several_parts_is_plain_only_if_the_whole_target_is() {
    let pattern = "/{owner}/{repo}/**".parse::<Pattern>().unwrap().with_optional_slash().unwrap();
    let templates = ["{host}/{owner}/{repo}", "*/{repo}"].map(|text| text.parse().unwrap());
    let key = RouteKey::Target(TargetKey::new(&pattern, templates.into()).unwrap());
    let route = Route { pattern, key, ..Route::example("/{key}") };
    let keys = |target: &str, other_host| {
        let headers = [("Host", "A.test:80"), ("X-Forwarded-Host", other_host)];
        with_request(&format!("GET {target}"), &headers, |request| {
            route
                .screen(request)
                .ok()
                .map(|plain| format!("{} {:?}", plain.key.text, plain.aliases))
        })
    };
    for target in ["/ann/app", "/ann/app/", "/ann/app/issues/7/"] {
        assert_eq!(keys(target, "a.test").unwrap(), r#"a.test/ann/app ["*/app"]"#, "{target}");
    }
    for target in [
        "/ann/app/../real",
        "/ann/app/a/%2e%2e/b",
        "/ann%2Fx/app",
        "/ann/app/a;b",
        "/ann/app//a",
        "/ann/..",
    ] {
        assert_eq!(keys(target, "a.test"), None, "{target}");
    }
    assert_eq!(keys("/ann/app", "b.test"), None);
    assert!(
        route.except.contains("Admin")
            && route.except.contains("admin/a/b")
            && !route.except.contains("admins")
    );
}
