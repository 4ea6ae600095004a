//! Reads the start of a request's body for the gate, and then hands it out again.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::client::Client;
use crate::message::{Dialect, MAX_STUDIED_BODY_BYTES, Request, Wire};

const SMALL_BODY_BYTES: usize = 16 * 1024;
/// Larger bodies wait for one of these, which bounds the memory of them all.
static LARGE_BODIES: Semaphore = Semaphore::const_new(128);

pub(super) struct ReadAhead<'a, C> {
    read: Option<Bytes>,
    is_whole: bool,
    client: &'a mut C,
    _permit: Option<SemaphorePermit<'static>>,
}

impl<'a, C: Client> ReadAhead<'a, C> {
    /// `limit` is for all of it, so that a trickle cannot hold its memory for long.
    pub async fn start(
        request: &Request<'_>,
        client: &'a mut C,
        limit: Duration,
    ) -> io::Result<Self> {
        let expects =
            request.header("expect").is_some_and(|what| what.eq_ignore_ascii_case(b"100-continue"));
        if expects && client.wire().dialect != Dialect::Http10 {
            client.wire().status_line(100, "Continue");
            client.wire().end_interim_head();
        }
        client.flush().await?;
        tokio::time::timeout(limit, Self::read(client)).await?
    }

    async fn read(client: &'a mut C) -> io::Result<Self> {
        let (mut body, mut is_whole, mut permit) = (Vec::new(), false, None);
        while !is_whole && body.len() <= MAX_STUDIED_BODY_BYTES {
            if body.len() > SMALL_BODY_BYTES && permit.is_none() {
                permit = LARGE_BODIES.acquire().await.ok();
            }
            match client.read_body().await? {
                Some(piece) => body.extend_from_slice(&piece),
                None => is_whole = true,
            }
        }
        Ok(Self { read: Some(body.into()), is_whole, client, _permit: permit })
    }

    pub fn whole_body(&self) -> Option<Bytes> {
        self.read.clone().filter(|_| self.is_whole)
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
