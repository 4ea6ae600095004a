//! One HTTP/1 connection from a client, from its first byte to its close.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::Cache;
use http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::fast_lane::{self, MAX_HEADERS, Parsed};
use super::outbox::Outbox;
use super::pingora_lane;
use crate::batch::yield_batch;
use crate::clock::Moment;
use crate::message::{Dialect, Request, Wire, has_connection_option};
use crate::proxy::client::{Client, Incoming, Upload};
use crate::proxy::deadline::Deadline;
use crate::proxy::exchange::exchange;
use crate::proxy::inbox::Inbox;
use crate::proxy::listen::connection_table::Activity;
use crate::proxy::upstream::forward::Ending;
use crate::proxy::worker::Worker;
use crate::proxy::{Peer, Site, Socket, http2};

/// Answers to pipelined requests are sent together, up to this size.
const MAX_BATCH_BYTES: usize = 64 * 1024;
const LINGER: Duration = Duration::from_secs(2);

struct Connection {
    inbox: Inbox,
    outbox: Outbox<Socket>,
    peer: Peer,
    /// When the bytes in the inbox had all arrived.
    arrived: Moment,
    /// When the first byte of an incomplete head arrived.
    head_began: Option<Moment>,
}

pub(in crate::proxy) async fn serve(
    worker: &Arc<Worker>,
    socket: Socket,
    peer: Peer,
    activity: &Activity,
) -> io::Result<()> {
    let outbox = Outbox {
        stream: socket,
        wire: Wire::default(),
        deadline: Deadline::new(),
        patience: Duration::ZERO,
    };
    let connection = Connection {
        inbox: Inbox::default(),
        outbox,
        peer,
        arrived: Moment::NEVER,
        head_began: None,
    };
    connection.run(worker, activity).await
}

impl Connection {
    async fn run(mut self, worker: &Arc<Worker>, activity: &Activity) -> io::Result<()> {
        let mut sites = Cache::new(&worker.proxy.site);
        let mut may_send_more = false;
        while !self.outbox.wire.closing {
            let site = &**sites.load();
            self.outbox.patience = site.timeouts.idle;
            let mut slots = [const { MaybeUninit::uninit() }; MAX_HEADERS];
            let ending = match fast_lane::parse(&self.inbox.bytes, &mut slots) {
                Parsed::Incomplete => {
                    self.read_more(site, activity).await?;
                    may_send_more = self.outbox.wire.closing;
                    continue;
                }
                Parsed::Simple(head) if head.length <= site.limits.header_bytes() => {
                    let fast_lane::Head { method, target, headers, length } = head;
                    let request = Request {
                        method,
                        target,
                        headers,
                        body: None,
                        body_start: &[],
                        client: self.peer.address,
                        arrived: self.arrived,
                    };
                    let incoming = Incoming {
                        request,
                        upload: Upload::None,
                        may_upgrade: true,
                        is_tls: self.peer.is_tls,
                    };
                    self.outbox.wire.dialect = Dialect::Http11;
                    self.outbox.wire.closing = has_connection_option(headers, "close");
                    activity.mark_busy(self.arrived)?;
                    let ending = exchange(worker, site, &incoming, &mut self.outbox).await?;
                    self.inbox.consume(length);
                    ending
                }
                Parsed::Other if self.inbox.bytes.starts_with(http2::PREFACE) => {
                    let (reading, writing) = tokio::io::split(self.outbox.stream);
                    let socket =
                        tokio::io::join(io::Cursor::new(self.inbox.bytes).chain(reading), writing);
                    drop(sites);
                    return Box::pin(http2::serve(worker, socket, self.peer, activity)).await;
                }
                Parsed::Simple(_) | Parsed::Other => {
                    activity.mark_busy(self.arrived)?;
                    let serve = pingora_lane::serve_one(
                        worker,
                        site,
                        &mut self.inbox,
                        self.outbox,
                        self.peer,
                    );
                    self.outbox = Box::pin(serve).await?;
                    may_send_more = self.outbox.wire.closing;
                    Ending::Forwarded
                }
            };
            self.head_began = None;
            match ending {
                Ending::Answered => {}
                // A pipelined request must see what the one before it wrote.
                Ending::Forwarded => self.arrived = Moment::now(),
                Ending::Upgraded(link) => {
                    let _request = worker.begin_request();
                    drop(sites);
                    return Box::pin(link.tunnel(&self.inbox.bytes, &mut self.outbox.stream)).await;
                }
            }
            if self.outbox.wire.bytes.len() >= MAX_BATCH_BYTES {
                self.outbox.flush().await?;
            }
        }
        self.close(may_send_more).await
    }

    async fn read_more(&mut self, site: &Site, activity: &Activity) -> io::Result<()> {
        if self.inbox.bytes.len() > site.limits.header_bytes() {
            self.outbox.wire.refuse(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
            return Ok(());
        }
        if !self.outbox.wire.bytes.is_empty() {
            yield_batch().await;
            self.outbox.flush().await?;
        }
        activity.mark_idle(self.arrived);
        let limit = match self.inbox.bytes.is_empty() {
            true => site.timeouts.idle,
            false => {
                let now = Moment::now();
                (*self.head_began.get_or_insert(now) + site.timeouts.header).since(now)
            }
        };
        let read = self.inbox.fill(&mut self.outbox.stream);
        match self.outbox.deadline.within(limit, read).await {
            Ok(true) => {
                self.arrived = Moment::now();
                yield_batch().await;
            }
            Err(_) if self.head_began.is_some() => {
                self.outbox.wire.refuse(StatusCode::REQUEST_TIMEOUT)
            }
            Ok(false) | Err(_) => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
        Ok(())
    }

    /// Closing with unread input resets the connection, which can destroy the last response.
    async fn close(mut self, may_send_more: bool) -> io::Result<()> {
        self.outbox.stream.expect_shutdown();
        self.outbox.flush().await?;
        let Outbox { stream, deadline, .. } = &mut self.outbox;
        deadline.within(LINGER, stream.shutdown()).await?;
        if may_send_more || !self.inbox.bytes.is_empty() {
            deadline.within(LINGER, tokio::io::copy(stream, &mut tokio::io::sink())).await?;
        }
        Ok(())
    }
}
