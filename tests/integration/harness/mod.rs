//! A test starts a database, a service and the gate in three lines.
//!
//! By convention the service has every key that starts with `yes`, and no other. Stored and
//! missing keys have one shape, so only the filter keeps a stored key from being denied.

mod database;
mod demo;
mod disk;
mod gate;
mod http;
mod mariadb;
mod postgres;
mod relay;
mod servers;
mod service;

use std::time::{Duration, Instant};

pub use database::{CHANGE_LOG, Database, Sqlite, changelog};
pub use demo::Demo;
pub use disk::SmallDisk;
pub use gate::{Gate, TOKEN, bloomgate};
pub use http::{Client, Message};
pub use mariadb::Mariadb;
pub use postgres::{Indirect, Postgres, start_pgbouncer};
pub use relay::Relay;
pub use servers::{Daemon, Redis, free_port, make_certificates, run, send_signal};
pub use service::{Latch, Service, directory, respond};

pub const USER_ROUTE: &str = "routes: [{ name: user, path: '/users/{key}', set: users }]";

pub fn stored(number: usize) -> String {
    format!("yes{number:08}")
}

/// A new key each time, so that none is a retry.
pub fn missing() -> String {
    use std::sync::atomic::{AtomicUsize, Ordering};
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("not{:08}", NEXT.fetch_add(1, Ordering::Relaxed))
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(30), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The usual trio, with a client.
pub struct Scene {
    pub service: Service,
    pub gate: Gate,
    pub client: Client,
}

impl Scene {
    /// A gate over `users.name` that is already answering. `settings` go into the set.
    pub fn over(database: &dyn Database, settings: &str) -> Self {
        let mut scene = Self::start(
            Service::start(directory),
            &format!("{}\n{USER_ROUTE}", database.set(settings)),
        );
        scene.await_answers();
        scene
    }

    /// A gate that is already answering, over a live set with this source and these settings.
    pub fn from_source(source: &str, settings: &str) -> Self {
        let set = format!("sets: {{ users: {{ source: {source}, freshness: live, {settings} }} }}");
        let mut scene = Self::start(Service::start(directory), &format!("{set}\n{USER_ROUTE}"));
        scene.await_answers();
        scene
    }

    pub fn start(service: Service, yaml: &str) -> Self {
        Self::start_under("", service, yaml)
    }

    pub fn start_under(wrapper: &'static str, service: Service, yaml: &str) -> Self {
        let yaml = format!("upstream: http://{}\nexplain_header: true\n{yaml}", service.address);
        let gate = Gate::try_start_under(wrapper, &yaml).unwrap();
        Self { client: gate.client(), service, gate }
    }

    pub fn restart(&mut self, signal: &str, meanwhile: impl FnOnce()) {
        self.gate.restart(signal, meanwhile);
        self.client = self.gate.client();
    }

    pub fn status_of(&mut self, key: &str) -> u16 {
        self.client.get(&format!("/users/{key}")).status()
    }

    /// Whether the key is denied without the service being asked.
    pub fn denies(&mut self, key: &str) -> bool {
        let target = format!("/users/{key}");
        self.client.get(&target).status() == 404 && !self.service.has_seen(&target)
    }

    /// On a loaded machine a database can be slower than the service, so such misses do not count.
    pub fn spares_a_miss(&mut self) -> bool {
        let mut is_spared = false;
        eventually("the source is fast enough", || {
            let target = format!("/users/{}", missing());
            let response = self.client.get(&target);
            is_spared = response.status() == 404 && !self.service.has_seen(&target);
            response.reason() != "slow_source"
        });
        is_spared
    }

    /// How the first set follows changes.
    pub fn following(&self) -> String {
        self.gate.set_status()["tracking"]["method"].as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn await_answers(&mut self) {
        eventually("a miss is answered locally", || self.denies(&missing()));
    }

    /// The share of this many new misses that the service is spared.
    pub fn spared(&mut self, misses: usize) -> f64 {
        (0..misses).filter(|_| self.spares_a_miss()).count() as f64 / misses as f64
    }

    #[track_caller]
    pub fn assert_spares_misses(&mut self) {
        self.await_answers();
        let spared = self.spared(500);
        assert!(spared >= 0.98, "{spared}: {}", self.gate.status());
    }

    /// The set must be why the request was forwarded. A gate that has learned nothing forwards
    /// every key, and would hide a wrong "no".
    #[track_caller]
    pub fn assert_finds(&mut self, key: &str) {
        let response = self.client.get(&format!("/users/{key}"));
        let reasons =
            ["maybe", "cache_hit", "odd_key", "no_filter", "stale", "slow_source", "open_write"];
        assert!(
            response.status() == 200 && reasons.contains(&response.reason()),
            "wrong absent for {key}: {response:?} {}",
            self.gate.status()
        );
    }

    #[track_caller]
    pub fn assert_never_answers(&mut self) {
        assert_eq!(self.spared(100), 0.0, "{}", self.gate.status());
    }
}
