//! A service repeats the request wherever the input says. What is learned must be what it would send.
//!
//! The input's lines are a header's value, a body, and then keys, each perhaps with a space and a
//! `Referer`. `<`, `>` and `^` stand for the key as sent, in lower case and in upper case; `~` for
//! the `Referer` in hexadecimal; and `#` for a fresh request id.
#![no_main]

use std::collections::HashSet;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bloomgate::absent::{Findings, Learner, Observation, Settings, Standing};
use bloomgate::clock::Moment;
use bloomgate::config::Config;
use bloomgate::message::{Header, Request, Response, Wire};
use bloomgate::route::Route;

static ROUTE: LazyLock<(Route, Settings)> = LazyLock::new(|| {
    let yaml = "{ listen: '127.0.0.1:0', upstream: 'http://127.0.0.1:9', routes: [{ name: r, path: '/{key}' }] }";
    Config::parse(yaml, "/".into()).unwrap().routes[0].build().unwrap()
});

fn wall_clock() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1 << 31)
}

fn fill(form: &str, key: &str, referer: &str, turn: usize) -> String {
    let letters = form.chars().map(|letter| match letter {
        '<' => key.into(),
        '>' => key.to_ascii_lowercase(),
        '^' => key.to_ascii_uppercase(),
        '~' => {
            format!("({})", referer.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
        }
        '#' => format!(" id {:016x} ", (turn as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)),
        letter => letter.to_string(),
    });
    letters.collect()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.split('\n');
    let (Some(header), Some(body)) = (lines.next(), lines.next()) else { return };
    let (mut learner, mut taught) =
        (Learner::new(ROUTE.1.clone(), Findings::default()), HashSet::new());
    let is_exact = !header.contains('#') && !body.contains('#');
    for (turn, line) in lines.take(64).enumerate() {
        let (key, referer) = line.split_once(' ').unwrap_or((line, ""));
        let headers = [Header { name: "Referer", value: referer.as_bytes() }];
        let now = Moment::NEVER + Duration::from_secs(1);
        let request = Request { headers: &headers, arrived: now, ..Request::get("/") };
        let Ok(plain) = ROUTE.0.screen(&request) else { continue };
        let case = learner.case(&plain, |_| true);
        let [header, body] = [header, body].map(|form| fill(form, key, referer, turn));
        let length = body.len().to_string();
        if let Standing::Ready(template) = learner.standing(&case, false) {
            let mut wire = Wire::default();
            template.render(&case, "", &wall_clock, &mut wire);
            let expected = format!(
                "HTTP/1.1 404 No\r\nX-Said: {header}\r\nContent-Length: {length}\r\n\r\n{body}"
            );
            assert!(
                !is_exact || wire.bytes == expected.as_bytes(),
                "{}",
                wire.bytes.escape_ascii()
            );
            assert!(taught.len() >= 8);
            continue;
        }
        let headers = [("X-Said", &header), ("Content-Length", &length)];
        let headers = headers.map(|(name, value)| Header { name, value: value.as_bytes() });
        let mut response = Response::with_head(404, "No", &headers);
        response.append_body(body.as_bytes());
        learner.observe(&case, &Observation::new(&response, false, now, wall_clock(), now));
        taught.insert(key);
    }
    let saved = serde_json::to_string(&learner.saved_answers(true)).unwrap();
    serde_json::from_str::<Option<_>>(&saved)
        .unwrap()
        .into_iter()
        .for_each(|saved| learner.restore(saved));
});
