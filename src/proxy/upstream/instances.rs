//! The instances of the service: their addresses, their health, and idle connections to them.

use std::collections::VecDeque;
use std::io;
use std::net::ToSocketAddrs;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use pingora_core::connectors::{ConnectorOptions, TransportConnector};
use pingora_core::upstreams::peer::HttpPeer;
use tracing::{info, warn};

use super::link::{Link, Sending};
use crate::clock::Moment;
use crate::proxy::Address;
use crate::proxy::client::Nobody;
use crate::proxy::status::UpstreamCounts;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const CHECKS_PER_LOOKUP: u32 = 5;
const MAX_IDLE_LINKS: usize = 1024;
const MAX_IDLE_TIME: Duration = Duration::from_secs(60);
/// Services close idle connections after two seconds or more. A request that cannot be repeated
/// must not meet one that is just closing.
const MAX_IDLE_TIME_WITHOUT_RETRY: Duration = Duration::from_secs(1);

/// One entry under `upstream:`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Host { name: String, port: u16, tls: bool },
    Unix(std::path::PathBuf),
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(Self::Unix(path.into()));
        }
        let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(
            "write a URL like http://127.0.0.1:3000, https://api.internal or unix:/run/api.sock",
        )?;
        if &url[url::Position::BeforePath..] != "/"
            || !url[url::Position::BeforeUsername..url::Position::BeforeHost].is_empty()
        {
            return Err("requests are passed on unchanged, so the URL can only have a scheme, host and port".into());
        }
        let (name, port) =
            (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
        Ok(Self::Host { name: name.into(), port, tls: url.scheme() == "https" })
    }
}

impl Origin {
    /// The `Host` of a request that has none of its own.
    pub fn authority(&self) -> String {
        match self {
            Self::Host { name, port: 80 | 443, .. } => name.clone(),
            Self::Host { name, port, .. } => format!("{name}:{port}"),
            Self::Unix(_) => "localhost".into(),
        }
    }

    fn resolve(&self) -> io::Result<Vec<Address>> {
        Ok(match self {
            Self::Host { name, port, .. } => {
                format!("{name}:{port}").to_socket_addrs()?.map(Address::Tcp).collect()
            }
            Self::Unix(path) => vec![Address::Unix(path.clone())],
        })
    }
}

/// One address of one origin.
pub(in crate::proxy) struct Backend {
    pub origin: Origin,
    address: Address,
    is_reachable: AtomicBool,
    /// As the last request to `health_check` found it.
    is_healthy: AtomicBool,
    /// For each worker, the most recently used last.
    idle: Box<[Mutex<VecDeque<Box<Link>>>]>,
}

impl Backend {
    fn is_up(&self) -> bool {
        self.is_reachable.load(Relaxed) && self.is_healthy.load(Relaxed)
    }

    pub fn reuse(&self, worker: usize, can_retry: bool, now: Moment) -> Option<Box<Link>> {
        let max_idle = if can_retry { MAX_IDLE_TIME } else { MAX_IDLE_TIME_WITHOUT_RETRY };
        let mut idle = self.idle[worker].lock();
        std::iter::from_fn(|| idle.pop_back_if(|link| now.since(link.idle_since) < max_idle))
            .find_map(|mut link| link.is_quiet().then_some(link))
    }

    pub fn keep(&self, worker: usize, mut link: Box<Link>, used_at: Moment) {
        let mut idle = self.idle[worker].lock();
        if idle.len() < MAX_IDLE_LINKS {
            link.idle_since = used_at;
            idle.push_back(link);
        }
    }

    fn peer(&self) -> pingora_core::Result<HttpPeer> {
        let (tls, name) = match &self.origin {
            Origin::Host { name, tls, .. } => (*tls, name.trim_matches(['[', ']']).into()),
            Origin::Unix(_) => (false, String::new()),
        };
        match &self.address {
            Address::Tcp(address) => Ok(HttpPeer::new(address, tls, name)),
            Address::Unix(path) => HttpPeer::new_uds(&path.to_string_lossy(), tls, name),
        }
    }
}

#[derive(Clone, Debug)]
pub struct UpstreamSettings {
    pub origins: Vec<Origin>,
    pub ca_file: Option<std::path::PathBuf>,
    pub health_check: Option<String>,
    pub connect_timeout: Duration,
}

pub struct Upstreams {
    settings: UpstreamSettings,
    backends: ArcSwap<Vec<Arc<Backend>>>,
    connector: TransportConnector,
    workers: usize,
}

impl Upstreams {
    /// Must be called within a runtime, which then keeps the addresses and their health current.
    pub fn start(settings: UpstreamSettings, workers: usize) -> anyhow::Result<Arc<Self>> {
        // Pingora would panic on a file that it cannot read.
        let check = |path: &std::path::PathBuf| {
            crate::tls::client_config(Some(path)).map(|_| path.to_string_lossy().into_owned())
        };
        let ca_file =
            settings.ca_file.as_ref().map(check).transpose().context("upstream_ca_file")?;
        let connector =
            TransportConnector::new(Some(ConnectorOptions { ca_file, ..ConnectorOptions::new(1) }));
        let upstreams =
            Arc::new(Self { settings, backends: ArcSwap::default(), connector, workers });
        upstreams.resolve();
        tokio::spawn(watch(Arc::downgrade(&upstreams)));
        Ok(upstreams)
    }

    pub(in crate::proxy) fn counts(&self) -> UpstreamCounts {
        let backends = self.backends.load();
        UpstreamCounts {
            total: backends.len(),
            up: backends.iter().filter(|backend| backend.is_up()).count(),
        }
    }

    /// Unless `health_check` is set this only connects, and only to a backend that is down.
    async fn check(&self, backend: &Backend) {
        if self.settings.health_check.is_none() && backend.is_up() {
            return;
        }
        let (Ok(mut link), Some(path)) = (self.connect(backend).await, &self.settings.health_check)
        else {
            return;
        };
        link.wire.request_line("GET", path);
        link.wire.header("Host", backend.origin.authority().as_bytes());
        link.wire.end_head(false);
        link.sending = Sending::Rest;
        link.receive(&mut Nobody::default(), self.settings.connect_timeout).await.ok();
        let is_healthy = matches!(link.inbox.bytes.get("HTTP/1.1 ".len()), Some(b'2' | b'3'));
        if backend.is_healthy.swap(is_healthy, Relaxed) != is_healthy {
            warn!(address = %backend.address, is_healthy, "upstream's health has changed");
        }
    }

    /// Every backend: first those that are up, starting with a random one.
    pub(in crate::proxy) fn candidates(&self) -> smallvec::SmallVec<[Arc<Backend>; 4]> {
        let mut backends: smallvec::SmallVec<_> = self.backends.load().iter().cloned().collect();
        fastrand::shuffle(&mut backends);
        backends.sort_by_cached_key(|backend: &Arc<Backend>| !backend.is_up());
        backends
    }

    pub(in crate::proxy) async fn connect(&self, backend: &Backend) -> io::Result<Box<Link>> {
        let attempt = async { self.connector.new_stream(&backend.peer()?).await };
        let result = tokio::time::timeout(self.settings.connect_timeout, attempt).await;
        let result = result.map_err(io::Error::from).and_then(|stream| {
            stream.map_err(|error| io::Error::other(error.root_cause().to_string()))
        });
        let address = &backend.address;
        match (&result, backend.is_reachable.swap(result.is_ok(), Relaxed)) {
            (Err(error), true) => warn!(%address, %error, "upstream is down"),
            (Ok(_), false) => info!(%address, "upstream is up"),
            _ => {}
        }
        result.map(Link::new)
    }

    /// Blocks. A name that cannot be resolved keeps the addresses that it had.
    fn resolve(&self) {
        let (old, mut new) = (self.backends.load_full(), Vec::new());
        for origin in &self.settings.origins {
            let known = old.iter().filter(|backend| backend.origin == *origin);
            match origin.resolve() {
                Ok(addresses) => new.extend(addresses.into_iter().map(|address| {
                    known
                        .clone()
                        .find(|backend| backend.address == address)
                        .cloned()
                        .unwrap_or_else(|| {
                            let idle = (0..self.workers).map(|_| Mutex::default()).collect();
                            Arc::new(Backend {
                                origin: origin.clone(),
                                address,
                                is_reachable: true.into(),
                                is_healthy: true.into(),
                                idle,
                            })
                        })
                })),
                Err(error) => {
                    warn!(?origin, %error, "cannot resolve the upstream's name");
                    new.extend(known.cloned());
                }
            }
        }
        self.backends.store(Arc::new(new));
    }
}

/// Each round is a task of its own, so that a panic ends only that one.
async fn watch(upstreams: Weak<Upstreams>) {
    for round in 1.. {
        tokio::time::sleep(CHECK_EVERY).await;
        let Some(upstreams) = upstreams.upgrade() else { return };
        tokio::spawn(tend(upstreams, round)).await.ok();
    }
}

async fn tend(upstreams: Arc<Upstreams>, round: u32) {
    let (backends, now) = (upstreams.backends.load_full(), Moment::now());
    for idle in backends.iter().flat_map(|backend| &backend.idle) {
        idle.lock()
            .retain_mut(|link| now.since(link.idle_since) < MAX_IDLE_TIME && link.is_quiet());
    }
    futures_util::future::join_all(backends.iter().map(|backend| upstreams.check(backend))).await;
    if round.is_multiple_of(CHECKS_PER_LOOKUP) {
        tokio::task::spawn_blocking(move || upstreams.resolve()).await.ok();
    }
}
