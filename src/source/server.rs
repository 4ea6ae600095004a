//! The connections to a database server, which all of its sets share.
//!
//! There are at most three: one for barriers, one for the scan whose turn it is, and one for
//! brief questions about the catalog.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::shared::{in_turn, shared};
use super::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// After a failover the name leads to another server, while the old one may keep our connection.
const CONNECTION_LASTS: Duration = Duration::from_secs(5);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
pub(super) const KEEPALIVE: Duration = Duration::from_secs(30);

/// Each method that runs work blocks its thread.
pub(super) trait Server {
    type Connection: Send + 'static;

    /// The same for two servers only if their connections are interchangeable.
    fn id(&self) -> &str;

    async fn connect(&self) -> Result<Self::Connection>;

    /// Runs the work on a connection of its own. Scans take turns, and so does other work.
    fn run<T>(
        &self,
        is_scan: bool,
        work: impl AsyncFnOnce(&mut Self::Connection) -> Result<T>,
    ) -> Result<T> {
        in_turn(&format!("{is_scan} {}", self.id()), || {
            new_runtime()?
                .block_on(async { work(&mut within(CONNECT_TIMEOUT, self.connect()).await?).await })
        })
    }

    fn barrier_connection(&self) -> BarrierConnection<Self::Connection> {
        BarrierConnection(shared(self.id()))
    }
}

fn new_runtime() -> Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::unavailable)
}

/// It must not be dropped within a runtime.
pub(super) struct BarrierConnection<C>(Arc<Mutex<Session<C>>>);

struct Session<C> {
    open: Option<(C, Runtime, Instant)>,
    /// The latest failure, which stands for a while.
    failure: Option<(String, Instant)>,
}

impl<C> Default for Session<C> {
    fn default() -> Self {
        Self { open: None, failure: None }
    }
}

impl<C> BarrierConnection<C> {
    /// Connects first if need be, and does not hang on a server that does.
    pub fn ask<T>(
        &self,
        server: &impl Server<Connection = C>,
        work: impl AsyncFnOnce(&mut C) -> Result<T>,
    ) -> Result<T> {
        let session = &mut *self.0.lock();
        if let Some((cause, _)) =
            session.failure.as_ref().filter(|(_, at)| at.elapsed() < RECONNECT_PAUSE)
        {
            return Err(Error::unavailable(cause));
        }
        let kept = session.open.take().filter(|(.., opened)| opened.elapsed() < CONNECTION_LASTS);
        let connect = || {
            let runtime = new_runtime()?;
            Ok((
                runtime.block_on(within(CONNECT_TIMEOUT, server.connect()))?,
                runtime,
                Instant::now(),
            ))
        };
        let result = kept.map_or_else(connect, Ok).and_then(|open| {
            let (connection, runtime, _) = session.open.insert(open);
            runtime.block_on(within(QUERY_TIMEOUT, work(connection)))
        });
        // The state of the connection is then unknown. Other errors concern one set alone.
        if let Err(Error::Unavailable(cause)) = &result {
            (session.open, session.failure) = (None, Some((cause.clone(), Instant::now())));
        }
        result
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work)
        .await
        .map_err(|_| Error::unavailable("the database did not answer in time"))?
}
