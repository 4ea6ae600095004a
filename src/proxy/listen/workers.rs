//! The threads that serve connections. Each has its own event loop and its own upstream pool.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::task::JoinHandle;

use super::admission::accept;
use super::connection_table::ConnectionTable;
use super::listener::{Acceptor, Listener};
use super::pacing::Pacing;
use crate::clock::Moment;
use crate::proxy::Proxy;
use crate::proxy::status::WorkerCounts;
use crate::proxy::worker::Worker;

const ACCEPTING_WORKER: usize = 0;
/// A worker looks for new events when it runs out of work, or after this many steps.
const POLLS_PER_TURN: u32 = 509;

pub struct Workers {
    proxy: Arc<Proxy>,
    all: Arc<[Arc<Worker>]>,
    acceptors: Vec<JoinHandle<()>>,
    table: Arc<Mutex<ConnectionTable>>,
}

impl Workers {
    pub fn start(proxy: Arc<Proxy>) -> io::Result<Self> {
        let start = |index: usize| {
            let (shared, pacing) = (proxy.clone(), Mutex::new(Pacing::default()));
            let pace = move || {
                let WorkerCounts { requests, connections, .. } = &shared.counts[index];
                let pause =
                    pacing.lock().pause(requests.begun.get(), connections.open(), Moment::now());
                pause.into_iter().for_each(std::thread::sleep);
            };
            let runtime = Builder::new_current_thread()
                .enable_all()
                .event_interval(POLLS_PER_TURN)
                .on_thread_park(pace)
                .build()?;
            let worker = Worker { index, proxy: proxy.clone(), runtime: runtime.handle().clone() };
            let thread = std::thread::Builder::new().name("worker".into());
            thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
            Ok(Arc::new(worker))
        };
        let all = (0..proxy.counts.len()).map(start).collect::<io::Result<_>>()?;
        Ok(Self { proxy, all, acceptors: Vec::new(), table: Arc::default() })
    }

    pub fn listen(&mut self, listener: &Listener, is_tls: bool) -> io::Result<()> {
        let runtime = &self.all[ACCEPTING_WORKER].runtime;
        let _entered = runtime.enter();
        self.acceptors.push(runtime.spawn(accept(
            Acceptor::new(listener)?,
            self.all.clone(),
            self.table.clone(),
            is_tls,
        )));
        Ok(())
    }

    /// Stops accepting, and returns once no client is active or the time is up.
    ///
    /// Meanwhile each response closes its connection, so that no request is cut off by the exit.
    pub async fn drain(&self) {
        const POLL: Duration = Duration::from_millis(10);
        const QUIET: Duration = Duration::from_millis(250);
        self.proxy.draining.store(true, Relaxed);
        self.acceptors.iter().for_each(JoinHandle::abort);
        let total = |read| self.proxy.total(read);
        let (mut begun, mut active_at) = (0, Instant::now());
        let end = active_at + self.proxy.site().timeouts.drain;
        loop {
            tokio::time::sleep(POLL).await;
            let begun_before =
                std::mem::replace(&mut begun, total(|worker| worker.requests.begun.get()));
            if begun != begun_before || total(|worker| worker.requests.open()) > 0 {
                active_at = Instant::now();
            }
            if total(|worker| worker.connections.open()) == 0
                || active_at.elapsed() > QUIET
                || Instant::now() > end
            {
                return;
            }
        }
    }
}
