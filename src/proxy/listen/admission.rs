//! Takes in new connections, as far as the limits allow, and starts a task for each.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::libc::{EMFILE, ENFILE, ENOBUFS, ENOMEM};
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::connection_table::{Activity, ConnectionTable};
use super::listener::Acceptor;
use crate::clock::Moment;
use crate::proxy::http1::connection;
use crate::proxy::socket::{Accepted, Socket};
use crate::proxy::worker::Worker;
use crate::proxy::{Peer, Site};

/// For sources, state and the admin listener. A fifth of the rest is for idle links to the service.
const RESERVED_DESCRIPTORS: u64 = 128;

/// Deals connections out in turn, which spreads them more evenly than the kernel would.
pub(in crate::proxy) async fn accept(
    acceptor: Acceptor,
    workers: Arc<[Arc<Worker>]>,
    table: Arc<Mutex<ConnectionTable>>,
    is_tls: bool,
) {
    let descriptors = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
    let affordable = (descriptors.saturating_sub(RESERVED_DESCRIPTORS) / 5 * 4).max(16);
    let mut warned_at: Option<Instant> = None;
    let mut complain = |cause: &dyn std::fmt::Display| {
        if warned_at.is_none_or(|last| last.elapsed() > Duration::from_secs(10)) {
            warn!(%cause, "closing connections");
            warned_at = Some(Instant::now());
        }
    };
    for worker in workers.iter().cycle() {
        match acceptor.accept().await {
            Ok((accepted, address)) => {
                let open = worker.proxy.total(|counts| counts.connections.open());
                // Each request may need a descriptor too, for its link to the service.
                let needed = open + worker.proxy.total(|counts| counts.requests.open());
                let shortage = if open >= worker.proxy.site.load().limits.connections as u64 {
                    Some("limits.connections is reached")
                } else {
                    (needed >= affordable).then_some("the limit on open files allows no more")
                };
                shortage.inspect(|cause| complain(cause));
                let mut table = table.lock();
                if shortage.is_none() || table.evict_one(Moment::now()) {
                    let (activity, peer) = (Activity::new(), Peer { address, is_tls });
                    table.add(activity.clone(), worker.clone().adopt(accepted, peer, activity));
                }
            }
            // The kernel queues connections meanwhile.
            Err(error)
                if matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOMEM | ENOBUFS)) =>
            {
                complain(&error);
                table.lock().evict_one(Moment::now());
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            // One connection has failed before we got to it.
            Err(_) => {}
        }
    }
}

impl Worker {
    fn adopt(
        self: Arc<Self>,
        mut accepted: Accepted,
        peer: Peer,
        activity: Arc<Activity>,
    ) -> AbortHandle {
        accepted.activity = Some(activity.clone());
        let (open, runtime) = (OpenConnection::new(self.clone()), self.runtime.clone());
        let task = runtime.spawn(async move {
            let _open = open;
            // A client that fails or leaves is nothing to report.
            self.serve(Box::new(accepted), peer, &activity).await.ok();
        });
        task.abort_handle()
    }

    async fn serve(
        self: &Arc<Self>,
        mut socket: Socket,
        peer: Peer,
        activity: &Activity,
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
        Box::pin(connection::serve(self, socket, peer, activity)).await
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
        self.0.counts().connections.ended.increment();
    }
}
