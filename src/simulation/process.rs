//! One run of the gate, from a start to a restart.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;

use super::database::{Simulated, name};
use super::world::with_world;
use crate::absent;
use crate::cache::{Cache, RouteCache};
use crate::decide::Outcome;
use crate::gate::{Gate, GuardedRoute, Verdict};
use crate::keyset::stepped::Stepped;
use crate::keyset::{KeySet, Lookup, Settings};
use crate::message::{Request, Response, Wire};
use crate::route::Route;
use crate::turn::let_others_catch_up;

pub type Task = Pin<Box<dyn Future<Output = ()>>>;

pub struct Process {
    pub set: Arc<KeySet>,
    pub gate: Arc<Gate>,
    pub follower: RefCell<Stepped>,
    pub requests: RefCell<Vec<Task>>,
}

/// Later gates borrow its counters, which take long to make.
pub fn gate_without_routes() -> Arc<Gate> {
    Arc::new(Gate::new(Vec::new(), Vec::new(), Vec::new(), Arc::new(Cache::new(0)), None))
}

impl Process {
    pub fn start(settings: Settings, source: Simulated, previous: &Gate) -> Self {
        let (set, follower) = Stepped::new(settings, Box::new(source));
        let (set, cache) = (Arc::new(set), Arc::new(Cache::new(1 << 30)));
        let route = GuardedRoute::new(
            Route::example("/{key}"),
            Some(set.clone()),
            Some(RouteCache::new(cache.clone(), None, set.changes())),
            absent::Settings { absent_status: vec![404], written: None },
        );
        let gate = Gate::new(vec![set.clone()], vec![route.into()], vec![], cache, Some(previous));
        Self { set, gate: gate.into(), follower: follower.into(), requests: RefCell::default() }
    }

    /// A client's request, which arrives now. The service takes its time to look, and to answer.
    pub fn request(&self, key: u32) {
        let (gate, target) = (self.gate.clone(), format!("/{}", name(key)));
        let (arrived, commits) = with_world(|world| world.arrival());
        self.requests.borrow_mut().push(Box::pin(async move {
            let request = Request { arrived, ..Request::get(&target) };
            let mut wire = Wire::default();
            let verdict = gate.begin(&request, &mut wire).await;
            with_world(|world| world.count(verdict.reason().label()));
            if verdict.reason().outcome() == Outcome::Absent {
                with_world(|world| world.check_denial(key, commits));
            }
            let Verdict::Forward(mut ticket) = verdict else { return };
            let_others_catch_up().await;
            let found = with_world(|world| world.exists_since(key));
            let_others_catch_up().await;
            let status = if found.is_some() { 200 } else { 404 };
            ticket.see_head(&request, status, &[]);
            ticket.finish(&request, Response::with_head(status, "", &[])).await;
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
            if let Lookup::Missing(_) = set.lookup(&name(key), arrived).await {
                with_world(|world| world.check_denial(key, commits));
            }
        }));
    }
}
