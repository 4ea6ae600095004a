//! The proxy: connections from clients, and to the service.
//!
//! `listen` takes connections in, `http1` and `http2` read their requests, and `upstream` forwards
//! them. The files beside these hold what they share, from `exchange` on.

mod access_log;
mod client;
mod deadline;
mod exchange;
mod forwarded_headers;
mod http1;
mod http2;
mod inbox;
mod listen;
mod read_ahead;
mod socket;
mod status;
mod upstream;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use serde::Deserialize;

use crate::counter::Counter;
use crate::gate::Gate;
pub use access_log::AccessLog;
pub use forwarded_headers::ForwardedHeaders;
#[cfg(any(test, feature = "fuzzing"))]
pub use http1::framing_checks;
pub use listen::listener::{Acceptor, Address, Listener};
pub use listen::workers::Workers;
use socket::Socket;
pub use status::ProxyStatus;
use status::WorkerCounts;
pub use upstream::instances::{Origin, UpstreamSettings, Upstreams};

/// Everything that one version of the configuration sets up.
pub struct Site {
    pub gate: Gate,
    pub upstreams: Arc<Upstreams>,
    pub timeouts: Timeouts,
    pub limits: Limits,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub forwarded_headers: ForwardedHeaders,
    pub explain_header: bool,
    pub access_log: Option<AccessLog>,
    pub admin_token: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// From a request's first byte to the end of its head.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub header: Duration,
    /// A client may be silent, or not read, for this long.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub idle: Duration,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub connect: Duration,
    /// The service may be silent for this long.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub upstream: Duration,
    /// Requests in flight get this long to finish when the proxy stops.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub drain: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        let [header, idle, connect, upstream, drain] = [20, 75, 3, 60, 25].map(Duration::from_secs);
        Self { header, idle, connect, upstream, drain }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Of a request's or a response's head.
    #[schemars(with = "String")]
    pub header_size: bytesize::ByteSize,
    /// Open connections from clients.
    pub connections: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { header_size: bytesize::ByteSize::kib(64), connections: 50_000 }
    }
}

impl Limits {
    fn header_bytes(&self) -> usize {
        self.header_size.as_u64() as usize
    }
}

/// What all workers share.
pub struct Proxy {
    site: ArcSwap<Site>,
    draining: AtomicBool,
    counts: Box<[WorkerCounts]>,
    pub reloads: Counter,
    pub failed_reloads: Counter,
}

impl Proxy {
    pub fn new(site: Site, threads: usize) -> Self {
        let (counts, (draining, reloads, failed_reloads)) =
            ((0..threads).map(|_| WorkerCounts::default()).collect(), Default::default());
        Self { site: ArcSwap::from_pointee(site), draining, counts, reloads, failed_reloads }
    }

    /// Requests in flight finish with the site that they began with.
    pub fn replace_site(&self, site: Site) {
        self.site.store(Arc::new(site));
    }

    pub fn site(&self) -> Arc<Site> {
        self.site.load_full()
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }
}

/// Who is at the other end of a connection.
#[derive(Clone, Copy)]
struct Peer {
    address: std::net::IpAddr,
    is_tls: bool,
}
