//! The threads that serve connections. Each has its own event loop and its own upstream pool.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::task::{AbortHandle, JoinHandle};
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::listener::{Acceptor, Listener};
use super::pacing::Pacing;
use super::roster::{Roster, Seat};
use super::socket::{Accepted, Socket};
use super::status::{Open, WorkerCounts};
use super::{Peer, Proxy, Site, connection};
use crate::clock::Moment;

const ACCEPTING_WORKER: usize = 0;
/// A worker looks for new events when it runs out of work, or after this many steps.
const POLLS_PER_TURN: u32 = 509;

pub(super) struct Worker {
    pub index: usize,
    pub proxy: Arc<Proxy>,
    runtime: Handle,
}

impl Worker {
    pub fn counts(&self) -> &WorkerCounts {
        &self.proxy.counts[self.index]
    }

    pub fn begin_request(&self) -> Open<'_> {
        self.counts().requests.begun.increment();
        Open(&self.counts().requests)
    }

    fn adopt(self: Arc<Self>, accepted: Accepted, peer: Peer, seat: Arc<Seat>) -> AbortHandle {
        let (open, runtime) = (OpenConnection::new(self.clone()), self.runtime.clone());
        let task = runtime.spawn(async move {
            let _open = open;
            // A client that fails or leaves is nothing to report.
            self.serve(Box::new(accepted), peer, &seat).await.ok();
        });
        task.abort_handle()
    }

    async fn serve(
        self: &Arc<Self>,
        mut socket: Socket,
        peer: Peer,
        seat: &Seat,
    ) -> io::Result<()> {
        if peer.is_tls {
            let Site { tls: Some(ref config), timeouts, .. } = *self.proxy.site() else {
                return Ok(());
            };
            socket = Box::new(
                Box::pin(tokio::time::timeout(
                    timeouts.header,
                    TlsAcceptor::from(config.clone()).accept(socket),
                ))
                .await??,
            );
        }
        // Boxed, or spawning would copy its large state several times.
        Box::pin(connection::serve(self, socket, peer, seat)).await
    }
}

/// Counts a connection, even if its task is ended before it has begun.
struct OpenConnection(Arc<Worker>);

impl OpenConnection {
    fn new(worker: Arc<Worker>) -> Self {
        worker.counts().connections.begun.increment();
        Self(worker)
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        drop(Open(&self.0.counts().connections));
    }
}

pub struct Workers {
    proxy: Arc<Proxy>,
    all: Arc<[Arc<Worker>]>,
    acceptors: Vec<JoinHandle<()>>,
    roster: Arc<Mutex<Roster>>,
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
        Ok(Self { proxy, all, acceptors: Vec::new(), roster: Arc::default() })
    }

    pub fn listen(&mut self, listener: &Listener, is_tls: bool) -> io::Result<()> {
        let runtime = &self.all[ACCEPTING_WORKER].runtime;
        let _entered = runtime.enter();
        self.acceptors.push(runtime.spawn(accept(
            Acceptor::new(listener)?,
            self.all.clone(),
            self.roster.clone(),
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

/// Deals connections out in turn, which spreads them more evenly than the kernel would.
async fn accept(
    acceptor: Acceptor,
    workers: Arc<[Arc<Worker>]>,
    roster: Arc<Mutex<Roster>>,
    is_tls: bool,
) {
    // Each client may need a second descriptor, for its connection to the service.
    let affordable =
        rlimit::Resource::NOFILE.get_soft().map_or(u64::MAX, |descriptors| descriptors / 5 * 2);
    let mut warned_at: Option<Instant> = None;
    let mut complain = |cause: &dyn std::fmt::Display| {
        if warned_at.is_none_or(|last| last.elapsed() > Duration::from_secs(10)) {
            warn!(%cause, "refusing connections");
            warned_at = Some(Instant::now());
        }
    };
    for worker in workers.iter().cycle() {
        match acceptor.accept().await {
            Ok((accepted, address)) => {
                let open = worker.proxy.total(|counts| counts.connections.open());
                let limit = affordable.min(worker.proxy.site.load().limits.connections as u64);
                let mut roster = roster.lock();
                if open < limit || roster.evict_one(Moment::now()) {
                    let seat = Seat::new();
                    let task =
                        worker.clone().adopt(accepted, Peer { address, is_tls }, seat.clone());
                    roster.add(seat, task);
                } else if limit == affordable {
                    complain(&"the limit on open files allows no more");
                } else {
                    complain(&"limits.connections is reached");
                }
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            // Out of file descriptors, most likely. The kernel queues connections meanwhile.
            Err(error) => {
                complain(&error);
                roster.lock().evict_one(Moment::now());
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    }
}
