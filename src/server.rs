//! Wires a configuration into a running proxy.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use crate::config::Config;
use crate::gate::{Gate, GuardedRoute, WatchedSet};
use crate::keyset::KeySet;
use crate::proxy::{Acceptor, Address, Listener, Proxy, Site, Upstreams, Workers};
use crate::{admin, source};

pub struct Server {
    pub proxy: Arc<Proxy>,
    pub addresses: Vec<Address>,
    pub admin: Address,
    workers: Workers,
}

impl Server {
    /// Returns as soon as requests are forwarded. Must be called within a runtime.
    pub fn start(config: &Config) -> Result<Self> {
        rlimit::increase_nofile_limit(u64::MAX)?;
        let listeners = config
            .listen()
            .iter()
            .map(|address| bind("listen", address))
            .collect::<Result<Vec<_>>>()?;
        let admin_listener = bind("admin", &config.admin())?;
        let addresses = listeners.iter().map(Listener::address).collect::<Result<Vec<_>, _>>()?;
        let admin = admin_listener.address()?;

        let proxy = Arc::new(Proxy::new(build_site(config)?));
        let mut workers = Workers::start(proxy.clone(), config.threads())?;
        listeners.iter().try_for_each(|listener| workers.listen(listener))?;
        let router = admin::router(proxy.clone());
        match Acceptor::new(&admin_listener)? {
            Acceptor::Tcp(listener) => tokio::spawn(axum::serve(listener, router).into_future()),
            Acceptor::Unix(listener) => tokio::spawn(axum::serve(listener, router).into_future()),
        };
        Ok(Self { proxy, addresses, admin, workers })
    }

    /// Serves until SIGTERM or SIGINT, and then drains.
    pub async fn run(self) -> Result<()> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let listen: Vec<_> = self.addresses.iter().map(Address::to_string).collect();
        info!(listen = %listen.join(","), admin = %self.admin, "listening");
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        info!("draining");
        tokio::select! {
            () = self.stop() => {}
            _ = interrupt.recv() => {}
        }
        Ok(())
    }

    async fn stop(&self) {
        self.workers.drain().await;
        futures_util::future::join_all(self.proxy.site().gate.sets().iter().map(|set| set.save()))
            .await;
    }
}

fn bind(setting: &str, address: &Address) -> Result<Listener> {
    Listener::bind(address).map_err(|error| {
        anyhow!(
            "{setting}: cannot listen on {address}: {error}; free that address or choose another"
        )
    })
}

fn build_site(config: &Config) -> Result<Site> {
    let (mut sets, mut watched) = (BTreeMap::new(), Vec::new());
    for (name, set) in &config.sets {
        let (settings, source) = set.build(name, config)?;
        // A source may run an event loop of its own, which cannot start within ours.
        match std::thread::scope(|scope| scope.spawn(|| source.verify()).join()).expect("no panic")
        {
            Ok(()) => {}
            Err(source::Error::Setup(cause)) => bail!("sets.{name}.source: {cause}"),
            Err(source::Error::Unavailable(cause) | source::Error::Lost(cause)) => {
                warn!(set = name, cause, "forwarding until the source answers")
            }
        }
        let keys =
            Arc::new(KeySet::start(settings, source).with_context(|| format!("sets.{name}"))?);
        watched.extend(set.write_rules()?.map(|rules| WatchedSet::new(keys.clone(), rules)));
        sets.insert(name, keys);
    }
    let routes = config.routes.iter().map(|route_config| {
        let (route, absent) = route_config.build()?;
        Ok(Arc::new(GuardedRoute::new(route, sets[&route_config.set].clone(), absent)))
    });
    let routes = routes.collect::<Result<_>>()?;
    Ok(Site {
        gate: Gate::new(sets.into_values().collect(), routes, watched),
        upstreams: Upstreams::start(config.origins(), config.timeouts.connect, config.threads()),
        timeouts: config.timeouts,
        limits: config.limits,
        admin_token: config.admin_token(),
    })
}
