//! The admin listener's connections. They are few and brief, so they cannot starve the proxy.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinHandle;

use crate::proxy::{Acceptor, Address, Proxy};

/// Beyond this many, the oldest is closed.
const MAX_CONNECTIONS: usize = 64;
const LONGEST_CONNECTION: Duration = Duration::from_secs(30);

pub async fn serve(acceptor: Acceptor, proxy: Arc<Proxy>, address: Address) {
    let service = TowerToHyperService::new(super::router(proxy, &address));
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((socket, _)) = acceptor.accept().await else {
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        };
        connections.retain(|task| !task.is_finished());
        let excess = connections.len().saturating_sub(MAX_CONNECTIONS - 1);
        connections.drain(..excess).for_each(|task| task.abort());
        let serve = Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(socket), service.clone());
        connections.push_back(tokio::spawn(tokio::time::timeout(LONGEST_CONNECTION, serve)));
    }
}
