//! A service repeats the key wherever the input says. What is learned must be what it would send.
//!
//! The input's lines are a header's value, a body, and then keys. `<`, `>` and `^` stand for the key
//! as sent, in lower case and in upper case.
#![no_main]

use std::collections::HashSet;
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use bloomgate::absent::{Case, Learner, Observation, Settings, Standing};
use bloomgate::clock::Moment;
use bloomgate::config::Config;
use bloomgate::message::{Header, Request, Response, Wire};
use bloomgate::route::Route;

static ROUTE: LazyLock<(Route, Settings)> = LazyLock::new(|| {
    let yaml = "{ listen: '127.0.0.1:0', upstream: 'http://127.0.0.1:9', routes: [{ name: r, path: '/{key}' }] }";
    Config::parse(yaml, "/".into()).unwrap().routes[0].build().unwrap()
});

fn fill(form: &str, key: &str) -> String {
    let letters = form.chars().map(|letter| match letter {
        '<' => key.into(),
        '>' => key.to_ascii_lowercase(),
        '^' => key.to_ascii_uppercase(),
        letter => letter.to_string(),
    });
    letters.collect()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.split('\n');
    let (Some(header), Some(body)) = (lines.next(), lines.next()) else { return };
    let (mut learner, mut taught) = (Learner::new(ROUTE.1.clone()), HashSet::new());
    for key in lines.take(64) {
        let request = Request::get("/");
        let Ok(plain) = ROUTE.0.screen(&request, key) else { continue };
        let (case, header, body) = (Case::new(&plain), fill(header, key), fill(body, key));
        let length = body.len().to_string();
        let headers = [("X-Said", &header), ("Content-Length", &length)];
        if let Standing::Ready(template) = learner.standing(&case, Moment::NEVER, false) {
            let mut wire = Wire::default();
            template.render(&case, "", &mut wire);
            let expected = format!(
                "HTTP/1.1 404 No\r\nX-Said: {header}\r\nContent-Length: {length}\r\n\r\n{body}"
            );
            assert_eq!(String::from_utf8_lossy(&wire.bytes), expected);
            assert!(taught.len() >= 8);
            continue;
        }
        let headers = headers.map(|(name, value)| Header { name, value: value.as_bytes() });
        let mut response = Response::with_head(404, "No", &headers);
        response.append_body(body.as_bytes());
        let (now, wall_clock) =
            (Moment::NEVER, UNIX_EPOCH + std::time::Duration::from_secs(1 << 31));
        learner
            .observe(&case, &Observation { response: &response, now, wall_clock, scanned_at: now });
        taught.insert(key);
    }
});
