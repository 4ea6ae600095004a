//! Wires a configuration into a running proxy, and obeys signals.

mod handover;
mod site;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tracing::{error, info};

use crate::admin;
use crate::config::Config;
use crate::proxy::{Acceptor, Address, Proxy, Workers};
pub use handover::Sockets;
use site::build_site;

const SAVE_TIMEOUT: Duration = Duration::from_secs(5);
const SAVE_FINDINGS_EVERY: Duration = Duration::from_secs(1);
const SAVE_ANSWERS_EVERY: Duration = Duration::from_secs(300);

pub struct Server {
    pub proxy: Arc<Proxy>,
    /// Those without TLS come first.
    pub addresses: Vec<Address>,
    pub admin: Address,
    config: Arc<Config>,
    workers: Workers,
    sockets: Sockets,
    admin_task: JoinHandle<()>,
}

impl Server {
    /// Returns as soon as requests are forwarded. Must be called within a runtime.
    pub fn start(config: Config, mut sockets: Sockets) -> Result<Self> {
        rlimit::increase_nofile_limit(u64::MAX)?;
        // With a handler, a write past `ulimit -f` fails as on a full disk, instead of killing us.
        drop(signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?);
        let mut listeners = Vec::new();
        for (address, is_tls) in config.listeners() {
            listeners.push((
                sockets.listen(if is_tls { "tls.listen" } else { "listen" }, &address)?,
                is_tls,
            ));
        }
        let admin_listener = sockets.listen("admin", &config.admin())?;
        let addresses =
            listeners.iter().map(|(listener, _)| listener.address()).collect::<Result<_, _>>()?;
        let admin = admin_listener.address()?;

        let proxy = Arc::new(Proxy::new(build_site(&config, None)?, config.threads()));
        let mut workers = Workers::start(proxy.clone())?;
        listeners.iter().try_for_each(|(listener, is_tls)| workers.listen(listener, *is_tls))?;
        let acceptor = Acceptor::new(&admin_listener)?;
        let admin_task = tokio::spawn(admin::serve(acceptor, proxy.clone(), admin.clone()));
        Ok(Self { proxy, addresses, admin, config: Arc::new(config), workers, sockets, admin_task })
    }

    /// Serves until SIGTERM or SIGINT, and then drains. `file` is what SIGHUP reads again.
    pub async fn run(mut self, file: Option<&Path>) -> Result<()> {
        let [terminate, interrupt, hangup, upgrade] = [
            SignalKind::terminate(),
            SignalKind::interrupt(),
            SignalKind::hangup(),
            SignalKind::user_defined2(),
        ]
        .map(signal);
        let (mut terminate, mut interrupt, mut hangup, mut upgrade) =
            (terminate?, interrupt?, hangup?, upgrade?);
        let listen: Vec<_> = self.addresses.iter().map(Address::to_string).collect();
        info!(listen = %listen.join(","), admin = %self.admin, pid = std::process::id(), "listening");
        self.sockets.announce();
        let mut successor: Option<tokio::process::Child> = None;
        let saver = tokio::spawn(keep_saving_routes(self.proxy.clone()));
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hangup.recv(), if file.is_some() => self.reload(file.unwrap_or(Path::new(""))).await,
                _ = upgrade.recv(), if file.is_some() && successor.is_none() => {
                    self.save(true).await;
                    successor = self.sockets.start_successor().inspect_err(|error| error!(%error, "cannot upgrade")).ok();
                }
                Some(status) = async { Some(successor.as_mut()?.wait().await) } => {
                    error!(?status, "the new process failed; this one goes on");
                    successor = None;
                }
            }
        }
        info!("draining");
        saver.abort();
        self.sockets.close();
        if successor.is_some() {
            self.admin_task.abort();
        }
        tokio::select! {
            () = self.workers.drain() => self.save(successor.is_none()).await,
            _ = interrupt.recv() => {}
        }
        Ok(())
    }

    async fn reload(&mut self, file: &Path) {
        // A route that has changed goes on from its files.
        tokio::time::timeout(SAVE_TIMEOUT, save_routes(&self.proxy)).await.ok();
        let (file, old, proxy) = (file.to_owned(), self.config.clone(), self.proxy.clone());
        let reload = tokio::task::spawn_blocking(move || {
            let config = Config::load(&file)?;
            let is_applicable = (config.listeners(), config.admin(), config.threads())
                == (old.listeners(), old.admin(), old.threads());
            ensure!(
                is_applicable,
                "a change to listen, admin or threads needs an upgrade (SIGUSR2) or a restart"
            );
            ensure!(
                config.redis_address().zip(old.redis_address()).is_none_or(|(new, old)| new == old),
                "a move to another Redis needs a restart, or writes on their way would not reach it"
            );
            proxy.replace_site(build_site(&config, Some((&old, &proxy.site())))?);
            Ok(config)
        });
        match reload.await.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(config) => {
                self.config = Arc::new(config);
                self.proxy.reloads.increment();
                info!("reloaded");
            }
            Err(error) => {
                self.proxy.failed_reloads.increment();
                error!(error = format!("{error:#}"), "keeping the old configuration");
            }
        }
    }

    /// A source that hangs does not hold up the exit. A successor owns the routes' files.
    async fn save(&self, with_routes: bool) {
        let site = self.proxy.site();
        let sets = futures_util::future::join_all(site.gate.sets().iter().map(async |set| {
            if let Some(writes) = set.source().as_export().and_then(|export| export.writes()) {
                writes.record(Vec::new()).await;
            }
            set.save().await;
        }));
        let routes =
            futures_util::future::OptionFuture::from(with_routes.then(|| save_routes(&self.proxy)));
        tokio::time::timeout(SAVE_TIMEOUT, futures_util::future::join(sets, routes)).await.ok();
    }
}

async fn save_routes(proxy: &Proxy) {
    for route in proxy.site().gate.routes() {
        route.save_all().await;
    }
}

async fn keep_saving_routes(proxy: Arc<Proxy>) {
    loop {
        for _ in 0..SAVE_ANSWERS_EVERY.as_secs() / SAVE_FINDINGS_EVERY.as_secs() {
            tokio::time::sleep(SAVE_FINDINGS_EVERY).await;
            for route in proxy.site().gate.routes() {
                route.save_findings().await;
            }
        }
        save_routes(&proxy).await;
    }
}
