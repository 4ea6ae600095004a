use std::time::{Duration, SystemTime};

use super::*;
use crate::clock::Moment;
use crate::message::{Content, Response, Wire, with_request};
use crate::route::Route;

/// One route's learner, on a clock that the test moves.
struct Lesson {
    learner: Learner,
    now: Moment,
    method: &'static str,
    headers: Vec<(&'static str, String)>,
}

fn response(status: u16, headers: &[(&str, &str)], body: &str) -> Response {
    let headers = headers.iter().map(|(name, value)| ((*name).into(), value.as_bytes().into()));
    let content = Content { reason: "Why".into(), headers: headers.collect(), body: body.into() };
    Response { status, content: Some(content) }
}

fn not_found(key: &str) -> Response {
    response(404, &[("Content-Length", "0")], &format!("no {key}!"))
}

fn key(number: u32) -> String {
    format!("key{number:05}")
}

impl Lesson {
    fn new(absent_status: u16) -> Self {
        let learner = Learner::new(Settings { absent_status: vec![absent_status], written: None });
        Self {
            learner,
            now: Moment::NEVER + Duration::from_secs(100),
            method: "GET",
            headers: vec![],
        }
    }

    fn taught(service: impl Fn(&str) -> Response) -> Self {
        let mut lesson = Self::new(404);
        lesson.teach(service);
        lesson
    }

    fn with_case<T>(&mut self, key: &str, run: impl FnOnce(&mut Learner, &Case, Moment) -> T) -> T {
        let headers: Vec<_> = self.headers.iter().map(|(name, value)| (*name, &**value)).collect();
        with_request(&format!("{} /{key}", self.method), &headers, |request| {
            let plain = Route::example("/{key}").screen(request, &request.target[1..]).unwrap();
            run(&mut self.learner, &Case::new(&plain), self.now)
        })
    }

    fn show(&mut self, key: &str, response: &Response) -> Finding {
        self.with_case(key, |learner, case, now| {
            learner.observe(
                case,
                &Observation { response, now, wall_clock: SystemTime::now(), scanned_at: now },
            )
        })
    }

    fn teach(&mut self, service: impl Fn(&str) -> Response) {
        for key in (0..20).map(key) {
            self.show(&key, &service(&key));
        }
    }

    /// The answer's bytes, or the standing. Asks twice, as the first try may be a sampled audit.
    fn ask(&mut self, key: &str) -> Result<String, String> {
        let mut once = || {
            self.with_case(key, |learner, case, now| match learner.standing(case, now, true) {
                Standing::Ready(template) => {
                    let mut wire = Wire::default();
                    template.render(case, "today", &mut wire);
                    Ok(String::from_utf8(wire.bytes).unwrap())
                }
                standing => Err(format!("{standing:?}")),
            })
        };
        once().or_else(|standing| if standing == "AuditDue" { once() } else { Err(standing) })
    }
}

#[test]
fn an_answer_is_repeated_with_the_new_key_and_a_fresh_date() {
    let mut lesson = Lesson::taught(|key| {
        let headers = [
            ("Date", "then"),
            ("ETag", &*key.chars().rev().collect::<String>()),
            ("X-Runtime", key),
            ("Content-Length", "0"),
        ];
        response(404, &headers, &format!("no {key}, no {}", key.to_uppercase()))
    });
    assert_eq!(
        lesson.ask("xyz12345").unwrap(),
        "HTTP/1.1 404 Why\r\nDate: today\r\nContent-Length: 24\r\n\r\nno xyz12345, no XYZ12345"
    );
}

#[test]
fn one_key_alone_confirms_nothing() {
    let mut lesson = Lesson::new(404);
    (0..50).for_each(|_| {
        assert_eq!(lesson.show("key00001", &not_found("key00001")), Finding::Unremarkable)
    });
    assert_eq!(lesson.ask("key00002").unwrap_err(), "Learning");
}

#[test]
fn untried_shapes_lengths_and_variants_are_not_answered() {
    let mut lesson = Lesson::taught(not_found);
    for untried in ["Key00001", "_ey00001", "1ey00001", "key-0001", "key000001", "key0001"] {
        assert_eq!(lesson.ask(untried).unwrap_err(), "Learning", "{untried}");
    }
    lesson.headers = vec![("Accept", "text/html".into())];
    assert_eq!(lesson.ask("key00100").unwrap_err(), "Learning");
    lesson.headers = vec![("Forwarded", "for=203.0.113.7;proto=http".into())];
    assert_eq!(lesson.ask("key00100").unwrap_err(), "Learning");
    lesson.headers = vec![("User-Agent", "curl".into()), ("Forwarded", "for=203.0.113.7".into())];
    assert!(lesson.ask("key00100").is_ok());
}

#[test]
fn answers_that_belong_to_one_client_or_moment_are_never_learned() {
    let today = httpdate::fmt_http_date(SystemTime::now());
    let services: [&dyn Fn(&str) -> Response; 6] = [
        &|key| Response {
            status: 404,
            content: Some(Content { reason: key.into(), ..Content::default() }),
        },
        &|_| response(404, &[("Set-Cookie", "a=b")], ""),
        &|_| response(404, &[("Vary", "*")], ""),
        &|_| response(404, &[], &today),
        &|key| response(404, &[], &key.chars().rev().collect::<String>()),
        &|_| response(400, &[], ""),
    ];
    for service in services {
        let mut lesson = Lesson::taught(service);
        assert_eq!(lesson.ask("key00100").unwrap_err(), "Learning");
        assert!(lesson.learner.progress().last_obstacle.is_some());
    }
}

#[test]
fn an_answer_that_names_its_client_is_given_to_no_other() {
    let mut lesson = Lesson::new(404);
    lesson.headers = vec![("X-Forwarded-For", "203.0.113.7, 10.0.0.1".into())];
    lesson.teach(|_| response(404, &[], "nothing for 203.0.113.7"));
    assert!(lesson.ask("key00100").is_ok());
    lesson.headers = vec![("X-Forwarded-For", "203.0.113.8".into())];
    assert_eq!(lesson.ask("key00101").unwrap_err(), "Learning");
}

#[test]
fn a_request_id_is_echoed() {
    let mut lesson = Lesson::new(404);
    for number in 0..20 {
        let id = format!("request-{number}");
        lesson.headers = vec![("X-Request-Id", id.clone())];
        lesson.show(&key(number), &response(404, &[("X-Request-Id", &id)], ""));
    }
    lesson.headers = vec![("X-Request-Id", "another-one".into())];
    assert!(lesson.ask("key00100").unwrap().contains("X-Request-Id: another-one\r\n"));
}

#[test]
fn the_length_in_an_answer_to_head_follows_the_key() {
    let mut lesson = Lesson::new(404);
    lesson.method = "HEAD";
    for key in (0..20).map(|number| format!("key{number}{}", "x".repeat(number % 2 * 6))) {
        lesson.show(
            &key,
            &response(404, &[("Content-Length", &(10 + 2 * key.len()).to_string())], ""),
        );
    }
    assert_eq!(lesson.ask("key1234").unwrap(), "HTTP/1.1 404 Why\r\nContent-Length: 24\r\n\r\n");
}

#[test]
fn a_found_key_suspends_the_route_until_a_rebuild_and_a_clean_run() {
    let mut lesson = Lesson::taught(not_found);
    assert_eq!(lesson.show("key00100", &response(200, &[], "here")), Finding::Mismatch);
    (1000..2100)
        .map(key)
        .for_each(|key| assert_eq!(lesson.show(&key, &not_found(&key)), Finding::Unremarkable));
    assert_eq!(lesson.ask("key00101").unwrap_err(), "Suspended");
    lesson.now = lesson.now + Duration::from_secs(1);
    lesson.teach(not_found);
    assert!(lesson.ask("key00101").is_ok());
    assert_eq!(lesson.ask("key00100").unwrap_err(), "Exception");
}

#[test]
fn failures_prove_nothing_but_a_new_answer_is_learned_again() {
    let mut lesson = Lesson::taught(not_found);
    for status in [429, 500, 503] {
        assert_eq!(lesson.show("key00100", &response(status, &[], "")), Finding::Unremarkable);
    }
    assert!(lesson.ask("key00101").is_ok());
    let gone = |_: &str| response(404, &[], "gone");
    assert_eq!(lesson.show("key00102", &gone("")), Finding::AnswerChanged);
    assert_eq!(lesson.ask("key00103").unwrap_err(), "Learning");
    lesson.teach(gone);
    assert!(lesson.ask("key00104").unwrap().contains("gone"));
}

#[test]
fn a_refused_client_is_forwarded_while_others_are_answered() {
    let mut lesson = Lesson::taught(not_found);
    lesson.headers = vec![("X-Real-IP", "203.0.113.7".into())];
    lesson.show("Key00100", &response(403, &[], ""));
    assert_eq!(lesson.ask("key00101").unwrap_err(), "RefusedClient");
    lesson.headers.clear();
    assert!(lesson.ask("key00102").is_ok());
}

#[test]
fn an_availability_check_tells_taken_from_free_by_the_body() {
    let mut lesson = Lesson::new(200);
    lesson.teach(|_| response(200, &[], "free"));
    assert!(lesson.ask("key00100").unwrap().contains("free"));
    assert_eq!(lesson.show("key00101", &response(200, &[], "taken")), Finding::Mismatch);
}

#[test]
fn audits_cover_idle_classes_and_hot_keys_and_stay_rare() {
    let mut lesson = Lesson::taught(not_found);
    let is_audited = |lesson: &mut Lesson, key: &str| {
        lesson.with_case(key, |learner, case, now| {
            matches!(learner.standing(case, now, true), Standing::AuditDue)
        })
    };
    assert_eq!((100..20_000).filter(|number| is_audited(&mut lesson, &key(*number))).count(), 1);
    assert_eq!((0..100).filter(|_| is_audited(&mut lesson, "hot00001")).count(), 1);
    lesson.now = lesson.now + Duration::from_secs(61);
    assert!(is_audited(&mut lesson, "key99999"));
}

#[test]
fn a_flood_of_variants_is_bounded_and_displaces_no_confirmed_one() {
    let mut lesson = Lesson::taught(not_found);
    for number in 0..1500 {
        lesson.headers = vec![("Accept", format!("type/{number}"))];
        lesson.show("key00001", &not_found("key00001"));
    }
    lesson.headers.clear();
    assert!(lesson.learner.progress().variants <= 1024 && lesson.ask("key00100").is_ok());
}

#[test]
fn a_flood_of_confirmed_variants_leaves_room_to_learn() {
    let mut lesson = Lesson::new(404);
    let mut show = |accept: u32, number| {
        lesson.now = lesson.now + Duration::from_millis(1);
        lesson.headers = vec![("Accept", accept.to_string())];
        lesson.show(&key(number), &not_found(&key(number)));
    };
    for accept in 1..1400 {
        (0..8).for_each(|number| show(accept, number));
        if accept >= 1390 {
            show(0, accept);
        }
    }
    assert!(lesson.ask("key00100").is_ok());
}

#[test]
fn a_catch_all_page_cannot_keep_a_route_suspended() {
    let mut lesson = Lesson::taught(not_found);
    let findings = (100..150).map(|number| {
        lesson.headers = vec![("Accept-Language", number.to_string())];
        lesson.show(&key(number), &response(200, &[], "an app"))
    });
    assert_eq!(findings.filter(|finding| *finding == Finding::Mismatch).count(), 3);
}

#[test]
fn a_found_key_that_cannot_be_listed_suspends_for_good() {
    let mut lesson = Lesson::taught(not_found);
    lesson.headers = vec![("Accept", "one answer is known".into())];
    for number in 0..=16_384 {
        lesson.show("key99999", &not_found("key99999"));
        lesson.show(&key(100 + number), &response(200, &[], "here"));
    }
    lesson.now = lesson.now + Duration::from_secs(1);
    (20_000..21_100).map(key).for_each(|key| _ = lesson.show(&key, &not_found(&key)));
    assert_eq!(lesson.ask(&key(100 + 16_384)).unwrap_err(), "Suspended");
}
