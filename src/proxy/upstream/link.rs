//! One connection to the service.

use std::io;
use std::time::Duration;

use pingora_core::protocols::Stream;
use tokio::io::{AsyncWriteExt, copy_bidirectional};

use crate::clock::Moment;
use crate::message::Wire;
use crate::proxy::Socket;
use crate::proxy::client::Client;
use crate::proxy::deadline::Deadline;
use crate::proxy::inbox::Inbox;

pub(in crate::proxy) struct Link {
    stream: Stream,
    pub inbox: Inbox,
    /// The request, as far as it has been written and not sent.
    pub wire: Wire,
    sent_bytes: usize,
    deadline: Deadline,
    pub sending: Sending,
    pub idle_since: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::proxy) enum Sending {
    /// More of the body is to come from the client.
    Body,
    /// The rest of the request is in the link's wire.
    Rest,
    Done,
    /// The service stopped reading, but may have answered first.
    Abandoned,
}

pub(in crate::proxy) enum Failure {
    Client(io::Error),
    Service(io::Error),
}

impl Link {
    pub fn new(stream: Stream) -> Box<Self> {
        let (inbox, wire, deadline) = (Inbox::default(), Wire::default(), Deadline::new());
        Box::new(Self {
            stream,
            inbox,
            wire,
            sent_bytes: 0,
            deadline,
            sending: Sending::Done,
            idle_since: Moment::NEVER,
        })
    }

    /// Whether an idle link is still open, as far as we have heard. Makes no system call if so.
    pub fn is_quiet(&mut self) -> bool {
        let read = tokio::task::unconstrained(self.inbox.fill(&mut self.stream));
        futures_util::FutureExt::now_or_never(read).is_none()
    }

    /// Waits for more of the response, and sends the request meanwhile. Says whether there was more.
    ///
    /// Both directions run at once, because a service may answer, or echo, before it has read all.
    pub async fn receive(
        &mut self,
        client: &mut impl Client,
        patience: Duration,
    ) -> Result<bool, Failure> {
        while matches!(self.sending, Sending::Body | Sending::Rest) {
            if let Some(more) = self.step(client, patience).await? {
                return Ok(more);
            }
        }
        self.deadline
            .within(patience, self.inbox.fill(&mut self.stream))
            .await
            .map_err(Failure::Service)
    }

    /// Sends the rest of a request that the service has accepted before reading all of it.
    pub async fn finish_sending(&mut self, client: &mut impl Client, patience: Duration) {
        while matches!(self.sending, Sending::Body | Sending::Rest) {
            if !matches!(self.step(client, patience).await, Ok(None)) {
                return;
            }
        }
    }

    async fn step(
        &mut self,
        client: &mut impl Client,
        patience: Duration,
    ) -> Result<Option<bool>, Failure> {
        match self.wire.bytes.is_empty() {
            true => self.take_from(client).await,
            false => self.send(patience).await.map_err(Failure::Service),
        }
    }

    /// Takes one piece of the body, unless the service speaks first.
    async fn take_from(&mut self, client: &mut impl Client) -> Result<Option<bool>, Failure> {
        tokio::select! {
            biased;
            more = self.inbox.fill(&mut self.stream) => return more.map(Some).map_err(Failure::Service),
            piece = client.read_body() => match piece.map_err(Failure::Client)? {
                Some(piece) => self.wire.body(&piece),
                None => {
                    self.wire.end_body(&[]);
                    self.sending = if self.wire.bytes.is_empty() { Sending::Done } else { Sending::Rest };
                }
            },
        }
        Ok(None)
    }

    /// Sends what has been written, unless the service speaks first.
    async fn send(&mut self, patience: Duration) -> io::Result<Option<bool>> {
        let Self { stream, inbox, wire, sent_bytes, sending, deadline, .. } = self;
        let progress = std::future::poll_fn(|context| {
            use std::task::Poll;
            let written = std::pin::pin!(async {
                while *sent_bytes < wire.bytes.len() {
                    *sent_bytes += stream.write(&wire.bytes[*sent_bytes..]).await?;
                }
                stream.flush().await
            })
            .poll(context);
            let Poll::Ready(written) = written else {
                return std::pin::pin!(inbox.fill(stream)).poll(context).map_ok(Some);
            };
            wire.bytes.clear();
            *sent_bytes = 0;
            *sending = match (written, *sending) {
                (Err(_), _) => Sending::Abandoned,
                (Ok(()), Sending::Rest) => Sending::Done,
                (Ok(()), sending) => sending,
            };
            Poll::Ready(Ok(None))
        });
        deadline.within(patience, progress).await
    }

    /// Relays bytes both ways after a 101, starting with those that either side sent early.
    pub async fn tunnel(mut self: Box<Self>, early: &[u8], client: &mut Socket) -> io::Result<()> {
        self.stream.write_all(early).await?;
        self.stream.flush().await?;
        client.write_all(&self.inbox.bytes).await?;
        client.flush().await?;
        copy_bidirectional(client, &mut self.stream).await.map(drop)
    }
}
