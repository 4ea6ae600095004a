//! One request and its response, whichever way the request was read.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;

use super::forward::forward;
use super::link::Link;
use super::worker::Worker;
use super::{ForwardedHeaders, Site};
use crate::clock::Moment;
use crate::gate::Verdict;
use crate::message::{Dialect, Header, Request, Wire};

const MAX_READ_AHEAD_BYTES: usize = 1 << 20;

pub(super) struct Incoming<'a> {
    pub request: Request<'a>,
    pub upload: Upload,
    /// Whether the lane can hand its connection over to a tunnel.
    pub may_upgrade: bool,
    pub is_tls: bool,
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
    worker: &Arc<Worker>,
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
    // Before the gate, which must see the request as the service will.
    let (hops, headers, rewritten);
    let mut incoming = incoming;
    if site.forwarded_headers != ForwardedHeaders::Keep {
        hops = site.forwarded_headers.hops(incoming);
        headers = site.forwarded_headers.apply(incoming, &hops);
        rewritten =
            Incoming { request: Request { headers: &headers, ..incoming.request }, ..*incoming };
        incoming = &rewritten;
    }
    if incoming.upload != Upload::None && site.gate.needs_body(&incoming.request) {
        return Box::pin(exchange_with_body(worker, site, incoming, client)).await;
    }
    decide_and_send(worker, site, incoming, client).await
}

async fn decide_and_send(
    worker: &Arc<Worker>,
    site: &Site,
    incoming: &Incoming<'_>,
    client: &mut impl Client,
) -> io::Result<Ending> {
    // A body that is left unread ends the connection, which an answer must announce.
    let was_closing = client.wire().closing;
    client.wire().closing |= incoming.upload != Upload::None && incoming.request.body.is_none();
    client.wire().shows_note = site.explain_header;
    let verdict = site.gate.begin(&incoming.request, client.wire()).await;
    let reason = verdict.reason();
    let ending = match verdict {
        Verdict::Answered(_) => Ok(Ending::Answered),
        Verdict::AnsweredStale => {
            refresh_later(worker, incoming);
            Ok(Ending::Answered)
        }
        Verdict::Forward(ticket) => {
            client.wire().closing = was_closing;
            Box::pin(forward(worker, site, incoming, ticket, client)).await
        }
    };
    let took = Moment::now().since(incoming.request.arrived);
    worker.counts().latency[reason.outcome() as usize].observe(took);
    if let Some(log) = &site.access_log {
        log.record(&incoming.request, client.wire().status, reason, took);
    }
    ending
}

/// Forwards the client's request after all, for the sake of the cache alone.
fn refresh_later(worker: &Arc<Worker>, incoming: &Incoming) {
    let Incoming { request: Request { method, target, headers, client, .. }, is_tls, .. } =
        *incoming;
    let headers: Vec<_> =
        headers.iter().map(|header| (header.name.to_owned(), header.value.to_vec())).collect();
    let (worker, method, target) = (worker.clone(), method.to_owned(), target.to_owned());
    tokio::spawn(async move {
        let (site, headers) = (
            worker.proxy.site(),
            headers.iter().map(|(name, value)| Header { name, value }).collect::<Vec<_>>(),
        );
        let request =
            Request { method: &method, headers: &headers, client, ..Request::get(&target) };
        if let Some(ticket) = site.gate.refresh(&request) {
            let incoming = Incoming { request, upload: Upload::None, may_upgrade: false, is_tls };
            forward(&worker, &site, &incoming, ticket, &mut Nobody::default()).await.ok();
        }
    });
}

#[derive(Default)]
pub(super) struct Nobody(Wire);

impl Client for Nobody {
    fn wire(&mut self) -> &mut Wire {
        &mut self.0
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.0.bytes.clear();
        Ok(())
    }

    async fn read_body(&mut self) -> io::Result<Option<Bytes>> {
        Ok(None)
    }
}

/// Reads the body ahead for the gate. The service then gets the same bytes.
async fn exchange_with_body(
    worker: &Arc<Worker>,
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
