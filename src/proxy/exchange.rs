//! One request and its response, whichever way the request was read.

use std::io;

use bytes::Bytes;
use http::StatusCode;

use super::Site;
use super::forward::forward;
use super::link::Link;
use super::worker::Worker;
use crate::gate::Verdict;
use crate::message::{Request, Wire};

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
    match site.gate.begin(&incoming.request, client.wire()).await {
        Verdict::Answered => Ok(Ending::Answered),
        Verdict::Forward(ticket) => Box::pin(forward(worker, site, incoming, ticket, client)).await,
    }
}
