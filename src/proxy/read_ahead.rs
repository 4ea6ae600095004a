//! Reads the start of a request's body for the gate, and then hands it out again.

use std::io;

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::client::Client;
use crate::message::{Dialect, MAX_COLLECTED_BODY_BYTES, Request, Wire};

const SMALL_BODY_BYTES: usize = 16 * 1024;
/// The bytes of all larger bodies together. Beyond it, a body is forwarded unread.
static BUDGET: Semaphore = Semaphore::const_new(256 << 20);

pub(super) struct ReadAhead<'a, C> {
    read: Option<Bytes>,
    is_whole: bool,
    client: &'a mut C,
    _share: SemaphorePermit<'static>,
}

impl<'a, C: Client> ReadAhead<'a, C> {
    pub async fn start(request: &Request<'_>, client: &'a mut C) -> io::Result<Self> {
        let expects =
            request.header("expect").is_some_and(|what| what.eq_ignore_ascii_case(b"100-continue"));
        if expects && client.wire().dialect != Dialect::Http10 {
            client.wire().status_line(100, "Continue");
            client.wire().end_interim_head();
        }
        client.flush().await?;
        let mut share = BUDGET.try_acquire_many(0).map_err(io::Error::other)?;
        let (mut body, mut is_whole) = (Vec::new(), false);
        while body.len() <= MAX_COLLECTED_BODY_BYTES {
            let Some(piece) = client.read_body().await? else {
                is_whole = true;
                break;
            };
            body.extend_from_slice(&piece);
            if body.len() > SMALL_BODY_BYTES {
                let Ok(more) = BUDGET.try_acquire_many(piece.len() as u32) else { break };
                share.merge(more);
            }
        }
        Ok(Self { read: Some(body.into()), is_whole, client, _share: share })
    }

    /// Returns what was read, and whether that is the whole body.
    pub fn body(&self) -> (Bytes, bool) {
        (self.read.clone().unwrap_or_default(), self.is_whole)
    }
}

impl<C: Client> Client for ReadAhead<'_, C> {
    fn wire(&mut self) -> &mut Wire {
        self.client.wire()
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.client.flush().await
    }

    async fn read_body(&mut self) -> io::Result<Option<Bytes>> {
        match self.read.take() {
            Some(body) => Ok(Some(body)),
            None => self.client.read_body().await,
        }
    }
}
