//! Lends the reading half of a connection to Pingora, for one request that is not simple.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{StatusCode, Version};
use parking_lot::Mutex;
use pingora_core::protocols::http::v1::server::HttpSession;
use pingora_core::protocols::{self, SocketDigest, TimingDigest, raw_connect::ProxyDigest};
use pingora_http::RequestHeader;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf, ReadHalf, WriteHalf};

use super::outbox::Outbox;
use crate::clock::Moment;
use crate::message::{Dialect, Header, Request, Wire, has_connection_option};
use crate::proxy::client::{Client, Incoming, Upload};
use crate::proxy::exchange::exchange;
use crate::proxy::inbox::Inbox;
use crate::proxy::worker::Worker;
use crate::proxy::{Limits, Peer, Site, Socket, Timeouts};

/// Returns the outbox. Whatever followed the request is then back in the inbox.
pub(in crate::proxy) async fn serve_one(
    worker: &Arc<Worker>,
    site: &Site,
    inbox: &mut Inbox,
    outbox: Outbox<Socket>,
    peer: Peer,
) -> io::Result<Outbox<Socket>> {
    let reader = Arc::new(Mutex::new(None));
    let outbox = outbox.with_stream(|socket| {
        let (reading, writing) = tokio::io::split(socket);
        *reader.lock() = Some(reading);
        writing
    });
    let (session, target) = begin(inbox, Lent(reader.clone()));
    let mut client = SessionClient { session, outbox };

    let mut is_whole = true;
    match read_head(&mut client.session, site.timeouts, site.limits).await {
        Ok(head) => is_whole = client.respond(worker, site, &head, target, peer).await.is_ok(),
        Err(status) => client.outbox.wire.refuse(status),
    }

    let SessionClient { session, mut outbox } = client;
    if is_whole && !outbox.wire.closing {
        match session.reuse().await {
            Ok(Some(rest)) => inbox.bytes = rest.into_parts().1.unwrap_or_default(),
            _ => outbox.wire.closing = true,
        }
    }
    let reading = reader.lock().take().expect("only this function takes it");
    let outbox = outbox.with_stream(|writing| reading.unsplit(writing));
    if !is_whole {
        // To an HTTP/1.0 client, an orderly close would mark the end of a complete body.
        outbox.stream.reset_on_drop();
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    Ok(outbox)
}

/// A session that reads the inbox first, and the request's target if that was hidden from it.
pub(in crate::proxy) fn begin(inbox: &mut Inbox, rest: Lent) -> (HttpSession, Option<String>) {
    let mut session = HttpSession::new(Box::new(rest));
    session.set_pipelining_enabled(true);
    let target = hide_target(&mut inbox.bytes);
    session.set_pipelined_prefix(inbox.bytes.split());
    // Pingora's timeouts need a thread that ticks all the time.
    session.set_read_timeout(None);
    (session, target)
}

/// Pingora refuses some targets that services take, such as one with a `"`. So it sees only slashes.
fn hide_target(head: &mut [u8]) -> Option<String> {
    let mut request = httparse::Request::new(&mut []);
    // With no room for headers this fails, but only after the request line.
    request.parse(head).ok();
    let has_path =
        |target: &&str| target.starts_with('/') || Request::get(target).absolute_form().is_some();
    let target = request.version.and(request.path).filter(has_path)?.to_owned();
    let start = memchr::memchr(b' ', head)? + 1;
    head[start..start + target.len()].fill(b'/');
    Some(target)
}

pub(in crate::proxy) async fn read_head(
    session: &mut HttpSession,
    timeouts: Timeouts,
    limits: Limits,
) -> Result<RequestHeader, StatusCode> {
    let head = match tokio::time::timeout(timeouts.header, session.read_request()).await {
        Ok(Ok(Some(length))) if length <= limits.header_bytes() => session.req_header(),
        Ok(Ok(Some(_))) => return Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE),
        Ok(_) => return Err(StatusCode::BAD_REQUEST),
        Err(_) => return Err(StatusCode::REQUEST_TIMEOUT),
    };
    let mut codings = head.headers.get_all(TRANSFER_ENCODING).iter().enumerate();
    if codings
        .any(|(index, coding)| index > 0 || !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
    {
        return Err(StatusCode::NOT_IMPLEMENTED);
    }
    // Pingora reads `3, 3` as 3, but the service might not.
    let mut lengths = head.headers.get_all(CONTENT_LENGTH).iter().enumerate();
    let has_odd_length = lengths
        .any(|(index, length)| index > 0 || !length.as_bytes().iter().all(u8::is_ascii_digit));
    if has_odd_length || head.version == Version::HTTP_11 && !head.headers.contains_key(HOST) {
        return Err(StatusCode::BAD_REQUEST);
    }
    Ok(head.clone())
}

struct SessionClient {
    session: HttpSession,
    outbox: Outbox<WriteHalf<Socket>>,
}

impl SessionClient {
    async fn respond(
        &mut self,
        worker: &Arc<Worker>,
        site: &Site,
        head: &RequestHeader,
        target: Option<String>,
        peer: Peer,
    ) -> io::Result<()> {
        let headers = head.case_header_iter().map(|(name, value)| Header {
            name: str::from_utf8(name.as_slice()).expect("header names are ASCII"),
            value: value.as_bytes(),
        });
        let mut headers: Vec<_> = headers.collect();
        let mut target = target.unwrap_or_else(|| String::from_utf8_lossy(head.raw_path()).into());
        // Routes, write rules, the cache and the service must all see the same target and host.
        let sent = target.clone();
        if let Some((host, rest)) = Request::get(&sent).absolute_form() {
            headers.retain(|header| !header.name.eq_ignore_ascii_case("host"));
            headers.insert(0, Header { name: "Host", value: host.as_bytes() });
            target = rest;
        }
        let (headers, target) = (&*headers, &*target);
        let is_http11 = head.version == Version::HTTP_11;
        let upload = match head.headers.contains_key(TRANSFER_ENCODING) {
            true => Upload::Unsized,
            false if self.session.is_body_empty() => Upload::None,
            false => Upload::Sized,
        };
        self.outbox.wire.dialect = if is_http11 { Dialect::Http11 } else { Dialect::Http10 };
        self.outbox.wire.closing =
            !self.session.will_keepalive() || has_connection_option(headers, "close");
        let request = Request {
            method: head.method.as_str(),
            target,
            headers,
            body: None,
            body_start: &[],
            client: peer.address,
            arrived: Moment::now(),
        };
        let incoming = Incoming { request, upload, may_upgrade: false, is_tls: peer.is_tls };
        exchange(worker, site, &incoming, self).await.map(drop)
    }
}

impl Client for SessionClient {
    fn wire(&mut self) -> &mut Wire {
        &mut self.outbox.wire
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.outbox.flush().await
    }

    async fn read_body(&mut self) -> io::Result<Option<Bytes>> {
        let read = async { self.session.read_body_bytes().await.map_err(io::Error::other) };
        self.outbox.deadline.within(self.outbox.patience, read).await
    }
}

/// Pingora wants to own a whole stream. It gets one that only reads, and that we can take back.
#[derive(Default)]
pub(in crate::proxy) struct Lent(Arc<Mutex<Option<ReadHalf<Socket>>>>);

impl AsyncRead for Lent {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.0
            .lock()
            .as_mut()
            .map_or(Poll::Ready(Ok(())), |half| Pin::new(half).poll_read(context, buffer))
    }
}

impl AsyncWrite for Lent {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, _: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(Err(io::ErrorKind::Unsupported.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl fmt::Debug for Lent {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a client's connection")
    }
}

#[async_trait]
impl protocols::Shutdown for Lent {
    async fn shutdown(&mut self) {}
}

impl protocols::UniqueID for Lent {
    fn id(&self) -> protocols::UniqueIDType {
        0
    }
}

impl protocols::GetTimingDigest for Lent {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl protocols::GetProxyDigest for Lent {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl protocols::GetSocketDigest for Lent {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        None
    }
}

impl protocols::Ssl for Lent {}

impl protocols::Peek for Lent {}
