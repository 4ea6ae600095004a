//! One request and its response, whichever way the request was read.

use std::io;
use std::sync::Arc;

use http::StatusCode;

use super::client::{Client, Incoming, Nobody, Upload};
use super::read_ahead::ReadAhead;
use super::worker::Worker;
use super::{ForwardedHeaders, Site};
use crate::clock::Moment;
use crate::gate::Verdict;
use crate::message::{Header, Request};
use crate::proxy::upstream::forward::{Ending, forward};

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
    // Here, so that a slow download counts as a request in flight.
    if ending.is_ok() && !client.wire().tail.is_empty() {
        Box::pin(client.flush()).await?;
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

/// The service then gets the same bytes.
async fn exchange_with_body(
    worker: &Arc<Worker>,
    site: &Site,
    incoming: &Incoming<'_>,
    client: &mut impl Client,
) -> io::Result<Ending> {
    let mut client = ReadAhead::start(&incoming.request, client).await?;
    let (read, is_whole) = client.body();
    let (body, body_start) = (is_whole.then_some(&*read), &*read);
    let request = Request { body, body_start, arrived: Moment::now(), ..incoming.request };
    decide_and_send(worker, site, &Incoming { request, ..*incoming }, &mut client).await
}
