//! One run of the gate, from a start to a restart.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;

use super::caller::Caller;
use super::database::{Simulated, name};
use super::world::with_world;
use crate::absent;
use crate::batch::yield_batch;
use crate::cache::{Cache, RouteCache};
use crate::decide::Outcome;
use crate::gate::{Gate, GuardedRoute, Verdict};
use crate::keyset::manual_driver::ManualDriver;
use crate::keyset::{KeySet, Lookup, Settings};
use crate::message::{Header, Request, Wire};
use crate::route::Route;

pub type Task = Pin<Box<dyn Future<Output = ()>>>;

pub struct Process {
    pub set: Arc<KeySet>,
    pub gate: Arc<Gate>,
    pub follower: RefCell<ManualDriver>,
    pub requests: RefCell<Vec<Task>>,
}

/// Later gates borrow its counters, which take long to make.
pub fn gate_without_routes() -> Arc<Gate> {
    Arc::new(Gate::new(Vec::new(), Vec::new(), Vec::new(), Arc::new(Cache::new(0)), None))
}

impl Process {
    pub fn start(settings: Settings, source: Simulated, previous: &Gate) -> Self {
        let (set, follower) = ManualDriver::new(settings, Box::new(source));
        let (set, cache) = (Arc::new(set), Arc::new(Cache::new(1 << 30)));
        let route = GuardedRoute::new(
            Route::example("/{key}"),
            Some(set.clone()),
            Some(RouteCache::new(cache.clone(), None, set.changes())),
            absent::Settings::default(),
            None,
        );
        let gate = Gate::new(vec![set.clone()], vec![route.into()], vec![], cache, Some(previous));
        Self { set, gate: gate.into(), follower: follower.into(), requests: RefCell::default() }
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
            if let Lookup::Missing(_) = set.lookup(&name(key), arrived).await {
                with_world(|world| world.check_denial(key, commits));
            }
        }));
    }
}
