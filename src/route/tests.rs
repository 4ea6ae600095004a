use super::*;
use crate::message::with_request;

impl Route {
    pub(crate) fn example(pattern: &str) -> Self {
        Self {
            name: pattern.into(),
            host: None,
            body_key: None,
            pattern: pattern.parse().unwrap(),
            mode: Mode::Enforce,
            syntax: Syntax::Word,
            except: Exceptions::with_reserved_words(&["Old-Name".into()]),
            headers: ArcSwap::default(),
            ignore_params: vec!["utm".into()],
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
            ("/users/abc/posts", None),
            ("/users/", None),
            ("//users/abc", None),
            ("*", None),
        ] {
            with_request(&format!("GET {target}"), &[], |request| {
                let found = router.find(request).map(|(index, key)| (&*routes[index].name, key));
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
            assert_eq!(router.find(request), Some((index, "abc")), "{host}");
        });
    }
}

#[test]
fn bad_patterns_are_refused() {
    for bad in ["users/{key}", "/{id}", "/{key}/{key}", "/a?b=x{key}", "/é/{key}"] {
        assert!(bad.parse::<Pattern>().is_err(), "{bad}");
    }
}

#[test]
fn anything_not_understood_makes_a_request_odd() {
    let route = Route::example("/free?name={key}");
    let check = |line: &str, headers: &[(&str, &str)], expected: Option<Oddity>| {
        with_request(line, headers, |request| {
            let key = route.pattern.find_key(request).unwrap();
            assert_eq!(route.screen(request, key).err(), expected, "{line} {headers:?}");
        });
    };
    check("HEAD /free?utm=1&name=abc", &[("USER-AGENT", "x"), ("Content-Length", "0")], None);
    check("POST /free?name=abc", &[], Some(Oddity::Method));
    check("GET /free?name=a+b", &[], Some(Oddity::Key));
    check("GET /free?name=ME", &[], Some(Oddity::Excepted));
    check("GET /free?name=old_name", &[], Some(Oddity::Excepted));
    check("GET /free?name=abc&name=def", &[], Some(Oddity::Param("name")));
    check("GET /free?name=abc&utm=1;name=def", &[], Some(Oddity::Param("utm")));
    check("GET /free?name=abc&token=1", &[], Some(Oddity::Param("token")));
    check("GET /free?name=abc&s3cret", &[], Some(Oddity::Param("(no value)")));
    for (name, value) in [("Cookie", "a"), ("Content-Length", "1"), ("Connection", "accept")] {
        check("GET /free?name=abc", &[(name, value)], Some(Oddity::Header(name)));
    }
}
