//! One request and its response, whichever way the request was read.

use std::io;

use bytes::Bytes;
use http::StatusCode;

use super::Site;
use super::forward::forward;
use super::link::Link;
use super::worker::Worker;
use crate::clock::Moment;
use crate::gate::Verdict;
use crate::message::{Dialect, Request, Wire};

const MAX_READ_AHEAD_BYTES: usize = 1 << 20;

pub(super) struct Incoming<'a> {
    pub request: Request<'a>,
    pub upload: Upload,
    /// Whether the lane can hand its connection over to a tunnel.
    pub may_upgrade: bool,
}

/// The request's body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Upload {
    None,
    /// `Content-Length` gives its size.
    Sized,
    Unsized,
}

/// The client's side of one exchange.
pub(super) trait Client: Send {
    /// Where the response is written.
    fn wire(&mut self) -> &mut Wire;

    /// Sends what has been written.
    fn flush(&mut self) -> impl Future<Output = io::Result<()>> + Send;

    /// The next piece of the request's body. Nothing is lost if the future is dropped.
    fn read_body(&mut self) -> impl Future<Output = io::Result<Option<Bytes>>> + Send;
}

pub(super) enum Ending {
    /// The response is written, and may wait for those to pipelined requests.
    Answered,
    Forwarded,
    Upgraded(Box<Link>),
}

/// After an error the response is incomplete, and the client must be cut off.
pub(super) async fn exchange(
    worker: &Worker,
    site: &Site,
    incoming: &Incoming<'_>,
    client: &mut impl Client,
) -> io::Result<Ending> {
    let _request = worker.begin_request();
    if incoming.request.method == "CONNECT" {
        client.wire().refuse(StatusCode::METHOD_NOT_ALLOWED);
        return Ok(Ending::Answered);
    }
    client.wire().closing |= worker.proxy.is_draining();
    if incoming.upload != Upload::None && site.gate.needs_body(&incoming.request) {
        return Box::pin(exchange_with_body(worker, site, incoming, client)).await;
    }
    decide_and_send(worker, site, incoming, client).await
}

async fn decide_and_send(
    worker: &Worker,
    site: &Site,
    incoming: &Incoming<'_>,
    client: &mut impl Client,
) -> io::Result<Ending> {
    // A body that is left unread ends the connection, which an answer must announce.
    let was_closing = client.wire().closing;
    client.wire().closing |= incoming.upload != Upload::None && incoming.request.body.is_none();
    match site.gate.begin(&incoming.request, client.wire()).await {
        Verdict::Answered => Ok(Ending::Answered),
        Verdict::Forward(ticket) => {
            client.wire().closing = was_closing;
            Box::pin(forward(worker, site, incoming, ticket, client)).await
        }
    }
}

/// Reads the body ahead for the gate. The service then gets the same bytes.
async fn exchange_with_body(
    worker: &Worker,
    site: &Site,
    incoming: &Incoming<'_>,
    client: &mut impl Client,
) -> io::Result<Ending> {
    let expects = incoming
        .request
        .header("expect")
        .is_some_and(|what| what.eq_ignore_ascii_case(b"100-continue"));
    if expects && client.wire().dialect != Dialect::Http10 {
        client.wire().status_line(100, "Continue");
        client.wire().end_interim_head();
    }
    client.flush().await?;
    let (mut body, mut is_whole) = (Vec::new(), false);
    while !is_whole && body.len() <= MAX_READ_AHEAD_BYTES {
        match client.read_body().await? {
            Some(piece) => body.extend_from_slice(&piece),
            None => is_whole = true,
        }
    }
    let body = Bytes::from(body);
    let request =
        Request { body: is_whole.then_some(&body), arrived: Moment::now(), ..incoming.request };
    let mut client = ReadAhead { read: Some(body.clone()), client };
    decide_and_send(worker, site, &Incoming { request, ..*incoming }, &mut client).await
}

struct ReadAhead<'a, C> {
    read: Option<Bytes>,
    client: &'a mut C,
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
