//! Patterns, keys and write rules. The input's lines are a pattern, a target, a content type and a body.
#![no_main]

use std::sync::LazyLock;

use bloomgate::config::Config;
use bloomgate::key::{FoldBuffer, Match};
use bloomgate::message::{Header, Request};
use bloomgate::route::{Effect, Pattern, Route, Router, WriteRules};

const CONFIG: &str = "
listen: 127.0.0.1:0
upstream: http://127.0.0.1:9
sets:
  s:
    source: { file: keys }
    freshness: snapshot
    writes:
      - { method: POST, path: /json, key: { json: /user/name } }
      - { method: POST, path: /form, key: { form: name } }
      - { method: POST, path: '/users/{key}' }
      - { method: POST, path: '/files/{*key}' }
      - { method: POST, path: '/free?name={key}' }
routes:
  - { name: a, set: s, path: '/users/{key}', ignore_params: utm }
  - { name: b, set: s, path: '/files/{*key}', key_pattern: '(?s).*' }
  - { name: c, set: s, path: '/free?name={key}', key_pattern: '(?s).*' }
  - { name: d, set: s, path: /json, method: POST, key: { json: /user/name }, key_pattern: '(?s).*' }
  - { name: e, set: s, path: /form, method: POST, key: { form: name }, key_pattern: '(?s).*' }";

static SITE: LazyLock<(Vec<Route>, Router, WriteRules)> = LazyLock::new(|| {
    let config = Config::parse(CONFIG, "/".into()).unwrap();
    let routes: Vec<Route> = config.routes.iter().map(|route| route.build().unwrap().0).collect();
    let router = Router::new(&routes);
    (routes, router, config.sets["s"].write_rules().unwrap().unwrap())
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [pattern, target, content_type, body] = text.splitn(4, '\n').collect::<Vec<_>>()[..] else {
        return;
    };
    if let Ok(pattern) = pattern.parse::<Pattern>()
        && let Some(values) = pattern.values(&Request::get(target))
    {
        assert!(
            values.len() == pattern.slots().len() && values.iter().all(|own| target.contains(own))
        );
    }
    for matching in [Match::Exact, Match::CaseInsensitive, Match::Loose] {
        let fold = |key: &str| matching.fold(key, &mut FoldBuffer::new()).to_vec();
        assert!(matching == Match::Exact || fold(body) == fold(&body.to_ascii_uppercase()));
        // ASCII has a path of its own.
        let (alone, with_other) = (fold(&format!("{body}x")), fold(&format!("{body}xя")));
        assert_eq!(with_other.strip_suffix("я".as_bytes()), Some(&*alone));
    }
    let headers = &[Header { name: "Content-Type", value: content_type.as_bytes() }];
    for method in ["GET", "POST"] {
        check(&Request { method, headers, body: Some(body.as_bytes()), ..Request::get(target) });
    }
});

fn check(request: &Request) {
    let (routes, router, writes) = &*SITE;
    let effect = writes.effect(&Request { method: "POST", ..*request });
    let Some(index) = router.find(request) else { return };
    let Ok(plain) = routes[index].screen(request) else { return };
    let key = &*plain.key.text;
    assert!(!key.is_empty() && key.trim() == key && !key.contains(char::is_control));
    if routes[index].name == "d" {
        let document: serde_json::Value = serde_json::from_slice(request.body.unwrap()).unwrap();
        assert_eq!(document, serde_json::json!({ "user": { "name": key } }));
    } else {
        assert!(
            !key.contains(['%', '\\'])
                && key.split('/').all(|part| !["", ".", ".."].contains(&part))
        );
    }
    // A write that names a key as a lookup does must record that key, or be unknown.
    match effect {
        Some(Effect::Creates(keys)) => assert!(keys.iter().any(|created| created == key)),
        effect => assert!(effect.is_some()),
    }
}
