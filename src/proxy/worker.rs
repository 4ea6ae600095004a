//! What a connection knows of the thread that serves it.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::Proxy;
use super::status::{Open, WorkerCounts};

pub(super) struct Worker {
    pub index: usize,
    pub proxy: Arc<Proxy>,
    pub runtime: Handle,
}

impl Worker {
    pub fn counts(&self) -> &WorkerCounts {
        &self.proxy.counts[self.index]
    }

    pub fn begin_request(&self) -> Open<'_> {
        self.counts().requests.begun.increment();
        Open(&self.counts().requests)
    }
}
