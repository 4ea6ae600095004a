//! One HTTP/2 connection from a client. Each stream is an exchange like any other.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::header::{CONTENT_LENGTH, COOKIE, HOST};
use tokio::io::{AsyncRead, AsyncWrite};

use super::client::{Client, Incoming, Upload};
use super::exchange::exchange;
use super::worker::Worker;
use super::{Peer, Site};
use crate::clock::Moment;
use crate::message::{Dialect, Header, Request, Wire};
use crate::proxy::listen::connection_table::Activity;
use crate::proxy::upstream::forward::MAX_RESPONSE_HEADERS;

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2";
const MAX_STREAMS: u32 = 256;
const WINDOW_BYTES: u32 = 1 << 20;
/// A body this small is queued without waiting for the client's window.
const SMALL_BODY_BYTES: usize = 16 * 1024;

pub(super) async fn serve(
    worker: &Arc<Worker>,
    socket: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    activity: &Activity,
) -> io::Result<()> {
    let Site { timeouts, limits, .. } = *worker.proxy.site();
    let mut options = h2::server::Builder::new();
    options.max_concurrent_streams(MAX_STREAMS).max_header_list_size(limits.header_bytes() as u32);
    options.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
    let mut connection =
        tokio::time::timeout(timeouts.header, options.handshake::<_, Bytes>(socket))
            .await?
            .map_err(io::Error::other)?;
    let (mut streams, mut is_leaving, mut is_idle) = (FuturesUnordered::new(), false, false);
    let mut idle_check =
        tokio::time::interval_at(tokio::time::Instant::now() + timeouts.idle, timeouts.idle / 2);
    loop {
        tokio::select! {
                    // New streams first: one barrier then serves them all, and one write sends their answers.
                    biased;
                    accepted = connection.accept() => {
                        let Some(Ok((request, mut respond))) = accepted else { break };
                        // A stream that its client has reset frees its slot, but its exchange goes on.
                        if streams.len() >= 2 * MAX_STREAMS as usize {
                            respond.send_reset(h2::Reason::REFUSED_STREAM);
                            continue;
                        }
                        let now = Moment::now();
        activity.mark_busy(now)?;
                        streams.push(serve_stream(worker, request, respond, peer, now));
                        is_idle = false;
                        if worker.proxy.is_draining() && !std::mem::replace(&mut is_leaving, true) {
                            connection.graceful_shutdown();
                        }
                    }
                    Some(()) = streams.next() => {
                        while streams.next().now_or_never().flatten().is_some() {}
                        if streams.is_empty() {
                            activity.mark_idle(Moment::now());
                        }
                    }
                    _ = idle_check.tick() => {
                        if std::mem::replace(&mut is_idle, streams.is_empty()) {
                            break;
                        }
                    }
                }
    }
    // A write whose client has left is still seen to its end.
    drop(connection);
    streams.collect::<()>().await;
    Ok(())
}

async fn serve_stream(
    worker: &Arc<Worker>,
    request: http::Request<RecvStream>,
    respond: SendResponse<Bytes>,
    peer: Peer,
    arrived: Moment,
) {
    let (site, (head, body)) = (worker.proxy.site(), request.into_parts());
    let upload = match (body.is_end_stream(), head.headers.contains_key(CONTENT_LENGTH)) {
        (true, _) => Upload::None,
        (false, true) => Upload::Sized,
        (false, false) => Upload::Unsized,
    };
    // HTTP/1 has `Host` for the authority, and all cookies on one line.
    let host = head
        .uri
        .authority()
        .map(|authority| authority.as_str().as_bytes())
        .or(head.headers.get(HOST).map(|host| host.as_bytes()));
    let cookies = head
        .headers
        .get_all(COOKIE)
        .iter()
        .map(|cookie| cookie.as_bytes())
        .collect::<Vec<_>>()
        .join(&b"; "[..]);
    let own = [
        host.map(|value| Header { name: "host", value }),
        head.headers.contains_key(COOKIE).then_some(Header { name: "cookie", value: &cookies }),
        // So that the gate sees that there is a body.
        (upload == Upload::Unsized)
            .then_some(Header { name: "transfer-encoding", value: b"chunked" }),
    ];
    let others = head.headers.iter().filter(|(name, _)| ![HOST, COOKIE].contains(name));
    let headers: Vec<_> = own
        .into_iter()
        .flatten()
        .chain(others.map(|(name, value)| Header { name: name.as_str(), value: value.as_bytes() }))
        .collect();
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let request = Request {
        method: head.method.as_str(),
        target,
        headers: &headers,
        body: None,
        body_start: &[],
        client: peer.address,
        arrived,
    };
    let mut client = StreamClient {
        wire: Wire::new(Dialect::Http2),
        respond,
        sending: None,
        body,
        patience: site.timeouts.idle,
    };
    let is_whole = if head.headers.get_all(CONTENT_LENGTH).iter().count() > 1 || target.is_empty() {
        client.wire.refuse(http::StatusCode::BAD_REQUEST);
        true
    } else {
        exchange(
            worker,
            &site,
            &Incoming { request, upload, may_upgrade: false, is_tls: peer.is_tls },
            &mut client,
        )
        .await
        .is_ok()
    };
    if !is_whole || client.send(true).await.is_err() {
        client.respond.send_reset(h2::Reason::INTERNAL_ERROR);
    }
}

struct StreamClient {
    wire: Wire,
    respond: SendResponse<Bytes>,
    /// Present once the final head has been sent.
    sending: Option<SendStream<Bytes>>,
    body: RecvStream,
    patience: Duration,
}

impl StreamClient {
    /// Turns what has been written into frames.
    async fn send(&mut self, is_last: bool) -> anyhow::Result<()> {
        let mut bytes = Bytes::from(std::mem::take(&mut self.wire.bytes));
        while self.sending.is_none() && !bytes.is_empty() {
            let response = take_head(&mut bytes)?;
            if response.status().is_informational() {
                self.respond.send_informational(response)?;
                continue;
            }
            if !self.wire.tail.is_empty() {
                bytes = std::mem::take(&mut self.wire.tail);
            }
            let is_all = is_last && bytes.is_empty();
            self.sending = Some(self.respond.send_response(response, is_all)?);
            if is_all {
                return Ok(());
            }
        }
        let Some(stream) = &mut self.sending else { return Ok(()) };
        while bytes.len() > if is_last { SMALL_BODY_BYTES } else { 0 } {
            stream.reserve_capacity(bytes.len());
            if stream.capacity() == 0 {
                let more = tokio::time::timeout(
                    self.patience,
                    poll_fn(|context| stream.poll_capacity(context)),
                )
                .await?;
                more.ok_or(io::Error::from(io::ErrorKind::BrokenPipe))??;
            }
            stream.send_data(bytes.split_to(stream.capacity().min(bytes.len())), false)?;
        }
        if is_last {
            stream.send_data(bytes, true)?;
        }
        Ok(())
    }
}

fn take_head(bytes: &mut Bytes) -> anyhow::Result<http::Response<()>> {
    let mut slots = [const { std::mem::MaybeUninit::uninit() }; MAX_RESPONSE_HEADERS + 8];
    let mut head = httparse::Response::new(&mut []);
    let length = httparse::ParserConfig::default()
        .parse_response_with_uninit_headers(&mut head, bytes, &mut slots)?;
    let mut response = http::Response::new(());
    *response.status_mut() = head.code.unwrap_or_default().try_into()?;
    response.headers_mut().reserve(head.headers.len());
    for Header { name, value } in head.headers.iter() {
        response.headers_mut().append(
            http::HeaderName::try_from(*name)?,
            http::HeaderValue::from_maybe_shared(bytes.slice_ref(value))?,
        );
    }
    let httparse::Status::Complete(length) = length else {
        anyhow::bail!("a head is always written whole")
    };
    bytes.advance(length);
    Ok(response)
}

impl Client for StreamClient {
    fn wire(&mut self) -> &mut Wire {
        &mut self.wire
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.send(false).await.map_err(io::Error::other)
    }

    async fn read_body(&mut self) -> io::Result<Option<Bytes>> {
        let piece = tokio::time::timeout(self.patience, self.body.data())
            .await?
            .transpose()
            .map_err(io::Error::other)?;
        self.body
            .flow_control()
            .release_capacity(piece.as_ref().map_or(0, Bytes::len))
            .map_err(io::Error::other)?;
        Ok(piece)
    }
}
