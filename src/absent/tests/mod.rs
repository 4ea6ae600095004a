//! The learner before made-up services, on a clock that the tests move.

mod features;
mod keys;
mod leaks;
mod templates;

use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::*;
use crate::clock::Moment;
use crate::key::Syntax;
use crate::message::{Content, Request, Response, Wire, with_request};
use crate::route::Route;

type Service = Box<dyn FnMut(&Visit) -> Response>;

/// A request, as the service sees it.
pub struct Visit<'a> {
    pub request: &'a Request<'a>,
    pub key: &'a str,
    pub time: SystemTime,
}

impl Visit<'_> {
    fn header(&self, name: &str) -> &str {
        str::from_utf8(self.request.header(name).unwrap_or_default()).unwrap()
    }
}

/// One route's learner, before a service that lacks every key unless it says otherwise.
pub struct Bench {
    learner: Learner,
    route: Route,
    service: Service,
    now: Moment,
    /// The time between requests.
    pace: Duration,
    method: &'static str,
    client: IpAddr,
    headers: Vec<(String, String)>,
    keys: std::ops::RangeFrom<u32>,
    last_lesson: Lesson,
}

/// What a client got, decoded.
struct Reply {
    is_local: bool,
    status: u16,
    content: Content,
}

impl Reply {
    fn text(&self) -> String {
        String::from_utf8(self.content.decoded_body().unwrap().into()).unwrap()
    }

    fn header(&self, name: &str) -> Option<String> {
        self.content.values(name).next().map(|value| String::from_utf8_lossy(value).into())
    }
}

fn response(status: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Response {
    let headers = headers.iter().map(|(name, value)| ((*name).into(), value.as_bytes().into()));
    let content =
        Content { reason: "Why".into(), headers: headers.collect(), body: body.as_ref().into() };
    Response { status, content: Some(content) }
}

fn not_found(visit: &Visit) -> Response {
    match visit.key.starts_with("yes") {
        true => response(200, &[], "here"),
        false => response(404, &[], format!("no {}!", visit.key)),
    }
}

/// Has a hole of each kind.
pub fn rich_page(visit: &Visit) -> Response {
    let (nonce, date) =
        (format!("{:032x}", fastrand::u128(..)), httpdate::fmt_http_date(visit.time));
    let policy = format!("script-src 'nonce-{nonce}'");
    let body = format!(
        "<script nonce=\"{nonce}\"></script>{} at {} in {}.{} ms",
        visit.key.to_uppercase(),
        humantime::format_rfc3339_millis(visit.time),
        fastrand::u8(..),
        fastrand::u8(..)
    );
    response(
        404,
        &[("Date", &date), ("Expires", &date), ("Content-Security-Policy", &policy)],
        body,
    )
}

impl Bench {
    pub fn new(learner: Learner, service: impl FnMut(&Visit) -> Response + 'static) -> Self {
        Self {
            learner,
            route: Route { syntax: Syntax::pattern(".+").unwrap(), ..Route::example("/{*key}") },
            service: Box::new(service),
            now: Moment::NEVER + Duration::from_secs(100),
            pace: Duration::from_millis(1),
            method: "GET",
            client: [127, 0, 0, 1].into(),
            headers: Vec::new(),
            keys: 0..,
            last_lesson: Lesson::default(),
        }
    }

    fn with_settings(
        settings: Settings,
        service: impl FnMut(&Visit) -> Response + 'static,
    ) -> Self {
        fastrand::seed(1);
        Self::new(Learner::new(settings, Findings::default()), service)
    }

    fn before(service: impl FnMut(&Visit) -> Response + 'static) -> Self {
        Self::with_settings(Settings::default(), service)
    }

    fn taught(service: impl FnMut(&Visit) -> Response + 'static) -> Self {
        let mut bench = Self::before(service);
        bench.spared(20);
        bench
    }

    fn sending(&mut self, headers: &[(&str, &str)]) -> &mut Self {
        self.headers =
            headers.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
        self
    }

    fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
    }

    fn with_visit<T>(&mut self, target: &str, run: impl FnOnce(&mut Self, &Visit) -> T) -> T {
        let lines = self.headers.clone();
        let headers: Vec<_> = lines.iter().map(|(name, value)| (&**name, &**value)).collect();
        with_request(&format!("{} {target}", self.method), &headers, |request| {
            let request = &Request { arrived: self.now, client: self.client, ..*request };
            let time =
                UNIX_EPOCH + Duration::from_secs(1_800_000_000) + self.now.since(Moment::NEVER);
            run(self, &Visit { request, key: &request.path_and_query().0[1..], time })
        })
    }

    pub fn standing(&mut self, target: &str) -> String {
        self.with_visit(target, |bench, visit| {
            let plain = bench.route.screen(visit.request).unwrap();
            let standing = bench.learner.standing(&bench.learner.case(&plain, holds_keys), false);
            format!("{standing:?}").split('(').next().unwrap().into()
        })
    }

    fn get(&mut self, target: &str) -> Reply {
        self.now = self.now + self.pace;
        self.with_visit(target, |bench, visit| {
            let plain = bench.route.screen(visit.request).unwrap();
            let case = bench.learner.case(&plain, holds_keys);
            if let Standing::Ready(template) = bench.learner.standing(&case, true) {
                let mut wire = Wire::default();
                template.render(
                    &case,
                    &httpdate::fmt_http_date(visit.time),
                    &|| visit.time,
                    &mut wire,
                );
                return parse(&wire.bytes);
            }
            let response = (bench.service)(visit);
            let seen = Observation::new(
                &response,
                visit.request.is_head(),
                bench.now,
                visit.time,
                bench.now,
            );
            bench.last_lesson = bench.learner.observe(&case, &seen);
            Reply { is_local: false, status: response.status, content: response.content.unwrap() }
        })
    }

    fn miss(&mut self) -> Reply {
        let number = self.keys.next().unwrap();
        self.get(&format!("/key{number:05}"))
    }

    /// Also asserts that the status and body are those of the service.
    #[track_caller]
    fn faithful_get(&mut self, target: &str) -> bool {
        let reply = self.get(target);
        let direct = self.with_visit(target, |bench, visit| (bench.service)(visit));
        let direct =
            Reply { is_local: false, status: direct.status, content: direct.content.unwrap() };
        assert_eq!(
            (reply.status, reply.text()),
            (direct.status, direct.text()),
            "{target} {:?}",
            self.headers
        );
        reply.is_local
    }

    #[track_caller]
    fn faithful_miss(&mut self) -> bool {
        let number = self.keys.next().unwrap();
        self.faithful_get(&format!("/key{number:05}"))
    }

    pub fn spared(&mut self, misses: usize) -> f64 {
        share(misses, |_| self.miss().is_local)
    }
}

fn share(count: usize, holds: impl FnMut(usize) -> bool) -> f64 {
    (0..count).map(holds).filter(|holds| *holds).count() as f64 / count as f64
}

fn holds_keys(parent: &str) -> bool {
    parent.starts_with("owner")
}

fn parse(bytes: &[u8]) -> Reply {
    let mut slots = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut slots);
    let length = head.parse(bytes).unwrap().unwrap();
    let mut response = Response::with_head(head.code.unwrap(), head.reason.unwrap(), head.headers);
    response.append_body(&bytes[length..]);
    Reply { is_local: true, status: response.status, content: response.content.unwrap() }
}
