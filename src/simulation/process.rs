//! One run of the gate, from a start to a restart.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::caller::Caller;
use super::database::{Bug, Row, name};
use super::world::with_world;
use crate::absent;
use crate::batch::yield_batch;
use crate::cache::{Cache, RouteCache};
use crate::clock::Moment;
use crate::decide::Outcome;
use crate::gate::{Gate, GuardedRoute, Verdict, WatchedSet};
use crate::keyset::manual_driver::ManualDriver;
use crate::keyset::{KeySet, Lookup, Settings};
use crate::message::{Header, Request, Response, Wire};
use crate::route::{Place, Route, WriteRule, WriteRules};
use crate::source::Source;
use crate::source::export::Export;
use crate::source::export::writes::WriteLog;

pub type Task = Pin<Box<dyn Future<Output = ()>>>;

pub struct Process {
    pub set: Arc<KeySet>,
    pub log: Option<Arc<WriteLog>>,
    pub gate: Arc<Gate>,
    pub follower: RefCell<ManualDriver>,
    pub requests: RefCell<Vec<Task>>,
}

/// Later gates borrow its counters, which take long to make.
pub fn gate_without_routes() -> Arc<Gate> {
    Arc::new(Gate::new(Vec::new(), Vec::new(), Vec::new(), Arc::new(Cache::new(0)), None))
}

fn write_rules() -> WriteRules {
    let rule = |path, place, is_harmless| {
        WriteRule::new(None, path, place, is_harmless, Vec::new()).unwrap()
    };
    let mut rules = vec![
        rule("/named/{key}", None, false),
        rule("/announced/*", Some(Place::Location("/{key}".into())), false),
    ];
    if with_world(|world| world.bug == Some(Bug::WrongRule)) {
        rules.push(rule("/unknown/*", None, true));
    }
    WriteRules(rules)
}

impl Process {
    /// Creates a row through the gate. `kind` is the first segment of the path.
    pub fn write(&self, row: Row, kind: &'static str) {
        let (gate, key) = (self.gate.clone(), name(row.key.into()));
        self.requests.borrow_mut().push(Box::pin(async move {
            let (target, mut wire) = (format!("/{kind}/{key}"), Wire::default());
            let request = Request { method: "POST", ..Request::get(&target) };
            let Verdict::Forward(ticket) = gate.begin(&request, &mut wire).await else { return };
            yield_batch().await;
            // The service gives up on a write after ten minutes.
            if Moment::now().since(request.arrived) > Duration::from_secs(599) {
                return;
            }
            // A complete export promises a key only once its write has been answered.
            let is_deferred = kind == "named" && with_world(|world| world.has_complete_exports());
            with_world(|world| world.create(row, !is_deferred));
            yield_batch().await;
            let location = Header { name: "Location", value: key.as_bytes() };
            ticket.finish(&request, Response::with_head(201, "", &[location])).await;
            with_world(|world| world.acknowledge(row));
        }));
    }

    pub fn start(settings: Settings, source: Box<dyn Source>, previous: &Gate) -> Self {
        let (set, follower) = ManualDriver::new(settings, source);
        let (set, cache) = (Arc::new(set), Arc::new(Cache::new(1 << 30)));
        let route = GuardedRoute::new(
            Route::example("/{key}"),
            Some(set.clone()),
            Some(RouteCache::new(cache.clone(), None, set.changes())),
            absent::Settings::default(),
            None,
        );
        let log = set.source().as_export().and_then(Export::writes).cloned();
        let watched = log.iter().map(|log| WatchedSet::new(log.clone(), write_rules())).collect();
        let gate = Gate::new(vec![set.clone()], vec![route.into()], watched, cache, Some(previous));
        Self {
            set,
            log,
            gate: gate.into(),
            follower: follower.into(),
            requests: RefCell::default(),
        }
    }

    /// A client's request, which arrives now. The service takes its time to look, and to answer.
    pub fn request(&self, key: u32, caller: Caller) {
        let (gate, target) = (self.gate.clone(), format!("/{}", name(key)));
        let (arrived, commits) = with_world(|world| world.arrival());
        self.requests.borrow_mut().push(Box::pin(async move {
            let headers =
                caller.header().map(|(name, value)| Header { name, value: value.as_bytes() });
            let request = Request { arrived, headers: headers.as_slice(), ..Request::get(&target) };
            let mut wire = Wire::default();
            let verdict = gate.begin(&request, &mut wire).await;
            with_world(|world| world.count(verdict.reason().label()));
            if verdict.reason().outcome() == Outcome::Absent {
                with_world(|world| world.check_denial(key, commits));
                with_world(|world| world.check_answer(caller, key, &wire.bytes));
            }
            let Verdict::Forward(mut ticket) = verdict else { return };
            yield_batch().await;
            let found = with_world(|world| world.exists_since(key));
            yield_batch().await;
            let mut response = caller.absent_answer(key);
            if found.is_some() && response.status == 404 {
                response.status = 200;
            }
            ticket.see_head(&request, response.status, &[]);
            ticket.finish(&request, response).await;
            // Only a key that was deleted meanwhile may make an audit cry wolf.
            if found.is_some() && with_world(|world| world.exists_since(key)) != found {
                with_world(|world| world.count("found_and_deleted"));
            }
        }));
    }

    /// Asks the set alone, which needs no learned answer.
    pub fn lookup(&self, key: u32) {
        let (set, (arrived, commits)) = (self.set.clone(), with_world(|world| world.arrival()));
        self.requests.borrow_mut().push(Box::pin(async move {
            if let Lookup::Missing(_) = set.lookup(name(key).as_str().into(), arrived).await {
                with_world(|world| world.check_denial(key, commits));
            }
        }));
    }
}
