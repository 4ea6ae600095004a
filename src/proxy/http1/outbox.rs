//! The sending side of an HTTP/1 connection from a client.

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::message::Wire;
use crate::proxy::client::Client;
use crate::proxy::deadline::Deadline;

/// As a [`Client`], its request has no body.
pub(in crate::proxy) struct Outbox<W> {
    pub stream: W,
    pub wire: Wire,
    pub deadline: Deadline,
    pub patience: Duration,
}

impl<W> Outbox<W> {
    pub fn with_stream<V>(self, change: impl FnOnce(W) -> V) -> Outbox<V> {
        let Self { stream, wire, deadline, patience } = self;
        Outbox { stream: change(stream), wire, deadline, patience }
    }
}

impl<W: AsyncWrite + Unpin + Send> Client for Outbox<W> {
    fn wire(&mut self) -> &mut Wire {
        &mut self.wire
    }

    async fn flush(&mut self) -> io::Result<()> {
        if self.wire.bytes.is_empty() {
            return Ok(());
        }
        let mut unsent = self.wire.bytes.as_slice().chain(std::mem::take(&mut self.wire.tail));
        while unsent.has_remaining() {
            match self.deadline.within(self.patience, self.stream.write(unsent.chunk())).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => unsent.advance(count),
            }
        }
        self.wire.bytes.clear();
        self.deadline.within(self.patience, self.stream.flush()).await
    }

    async fn read_body(&mut self) -> io::Result<Option<Bytes>> {
        Ok(None)
    }
}
