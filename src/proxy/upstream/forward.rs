//! Sends a request to the service, and relays the response as it arrives.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Arc;

use http::StatusCode;
use httparse::Status;
use tracing::debug;

use super::body::{Body, Piece, malformed};
use super::instances::Backend;
use super::link::{Failure, Link, Sending};
use crate::gate::{Handling, Ticket};
use crate::message::{Dialect, Header, Response, Wire, end_to_end, has_connection_option, values};
use crate::proxy::Site;
use crate::proxy::client::{Client, Incoming, Upload};
use crate::proxy::worker::Worker;

pub(in crate::proxy) const MAX_RESPONSE_HEADERS: usize = 256;
/// A request that makes the service hang up is not passed on to every other instance.
const MAX_SENDS: usize = 3;

pub(in crate::proxy) enum Ending {
    /// The response is written, and may wait for those to pipelined requests.
    Answered,
    Forwarded,
    Upgraded(Box<Link>),
}

struct Forwarding<'a, C> {
    worker: &'a Worker,
    site: &'a Site,
    incoming: &'a Incoming<'a>,
    client: &'a mut C,
    sends: usize,
}

/// A response whose head has been read.
struct Reply {
    response: Response,
    body: Body,
    keeps_link: bool,
    handling: Handling,
}

pub(in crate::proxy) async fn forward(
    worker: &Worker,
    site: &Site,
    incoming: &Incoming<'_>,
    mut ticket: Ticket<'_>,
    client: &mut impl Client,
) -> io::Result<Ending> {
    let mut forwarding = Forwarding { worker, site, incoming, client, sends: 0 };
    let (backend, mut link, mut reply) = match forwarding.ask(&mut ticket).await {
        Ok(answered) => answered,
        Err(failure) => return forwarding.fail(failure, ticket).await,
    };
    let (request, status) = (&incoming.request, reply.response.status);
    let relayed = match reply.handling {
        Handling::Replace => {
            reply.keeps_link &= reply.body == Body::Sized(0);
            forwarding.client.wire().closing |= worker.proxy.is_draining();
            ticket.replace(request, reply.response, forwarding.client.wire());
            Ok(None)
        }
        Handling::Relay => {
            ticket.finish(request, Response::status_only(status)).await;
            forwarding.relay_body(&mut link, &mut reply).await
        }
        Handling::RelayAndCollect => {
            let relayed = forwarding.relay_body(&mut link, &mut reply).await;
            if relayed.is_ok() {
                ticket.finish(request, reply.response).await;
            }
            relayed
        }
    };
    relayed?.map_or(Ok(()), Err)?;
    client.flush().await?;
    if status < 300 {
        link.finish_sending(client, site.timeouts.upstream).await;
    }
    if status == 101 {
        return Ok(Ending::Upgraded(link));
    }
    if reply.keeps_link && link.sending == Sending::Done && link.inbox.bytes.is_empty() {
        backend.keep(worker.index, link, incoming.request.arrived);
    }
    Ok(Ending::Forwarded)
}

impl<C: Client> Forwarding<'_, C> {
    /// Tries the backends in turn until one sends the head of a response.
    async fn ask(
        &mut self,
        ticket: &mut Ticket<'_>,
    ) -> Result<(Arc<Backend>, Box<Link>, Reply), Failure> {
        self.client.flush().await.map_err(Failure::Client)?;
        let Incoming { request, upload, .. } = self.incoming;
        let repeatable =
            *upload == Upload::None && matches!(request.method, "GET" | "HEAD" | "OPTIONS");
        let mut last_error = None;
        for backend in self.site.upstreams.candidates() {
            // An idle link may turn out to be closed, which says nothing about a new one.
            let idle = backend.reuse(self.worker.index, repeatable, request.arrived);
            for link in idle.map(Some).into_iter().chain([None]) {
                let mut link = match link {
                    Some(link) => link,
                    None => match Box::pin(self.site.upstreams.connect(&backend)).await {
                        Ok(link) => link,
                        Err(error) => {
                            last_error = Some(error);
                            break;
                        }
                    },
                };
                self.sends += 1;
                self.write_request(&mut link, &backend, ticket);
                match self.read_head(&mut link, ticket).await {
                    Ok(reply) => return Ok((backend, link, reply)),
                    Err(Failure::Service(error))
                        if repeatable
                            && self.sends < MAX_SENDS
                            && is_hang_up(&error)
                            && link.inbox.bytes.is_empty() =>
                    {
                        last_error = Some(error);
                    }
                    Err(failure) => return Err(failure),
                }
            }
        }
        Err(Failure::Service(
            last_error.unwrap_or_else(|| io::Error::other("the upstream's name has no address")),
        ))
    }

    fn write_request(&self, link: &mut Link, backend: &Backend, ticket: &Ticket) {
        let Incoming { request, upload, .. } = self.incoming;
        link.wire.request_line(request.method, request.target);
        if request.header("host").is_none() {
            link.wire.header("Host", backend.origin.authority().as_bytes());
        }
        if ticket.conditions().next().is_some() {
            let is_condition = |name: &str| {
                ["if-none-match", "if-modified-since"]
                    .iter()
                    .any(|own| name.eq_ignore_ascii_case(own))
            };
            let own = ticket.conditions().map(|(name, value)| Header { name, value });
            let headers = request
                .headers
                .iter()
                .filter(|header| !is_condition(header.name))
                .copied()
                .chain(own);
            write_headers(&mut link.wire, &headers.collect::<Vec<_>>(), false);
        } else {
            write_headers(&mut link.wire, request.headers, self.offers_upgrade());
        }
        link.wire.end_head(*upload == Upload::Unsized);
        link.sending = if *upload == Upload::None { Sending::Rest } else { Sending::Body };
    }

    /// `h2c` is not passed on: the requests in such a tunnel would escape the gate.
    fn offers_upgrade(&self) -> bool {
        let request = &self.incoming.request;
        self.incoming.may_upgrade
            && request.header("upgrade").is_some_and(|protocols| {
                memchr::memmem::find(&protocols.to_ascii_lowercase(), b"h2").is_none()
            })
            && has_connection_option(request.headers, "upgrade")
    }

    async fn read_head(
        &mut self,
        link: &mut Link,
        ticket: &mut Ticket<'_>,
    ) -> Result<Reply, Failure> {
        loop {
            if !link.receive(self.client, self.site.timeouts.upstream).await? {
                return Err(Failure::Service(io::ErrorKind::UnexpectedEof.into()));
            }
            if let Some(reply) = self.relay_heads(link, ticket).map_err(Failure::Service)? {
                return Ok(reply);
            }
            self.client.flush().await.map_err(Failure::Client)?;
        }
    }

    /// Passes on any interim heads in the inbox, and then the final one if it is complete.
    fn relay_heads(
        &mut self,
        link: &mut Link,
        ticket: &mut Ticket<'_>,
    ) -> io::Result<Option<Reply>> {
        loop {
            let mut slots = [const { MaybeUninit::uninit() }; MAX_RESPONSE_HEADERS];
            let mut head = httparse::Response::new(&mut []);
            let parser = httparse::ParserConfig::default();
            let length = match parser.parse_response_with_uninit_headers(
                &mut head,
                &link.inbox.bytes,
                &mut slots,
            ) {
                Ok(Status::Complete(length)) => length,
                Ok(Status::Partial) if link.inbox.bytes.len() < self.site.limits.header_bytes() => {
                    return Ok(None);
                }
                _ => return Err(malformed("the response's head is malformed or too large")),
            };
            let reply = self.relay_head(&head, link.sending, ticket)?;
            link.inbox.consume(length);
            if reply.is_some() {
                return Ok(reply);
            }
        }
    }

    fn relay_head(
        &mut self,
        head: &httparse::Response,
        sending: Sending,
        ticket: &mut Ticket<'_>,
    ) -> io::Result<Option<Reply>> {
        let (status, reason, headers) =
            (head.code.unwrap_or_default(), head.reason.unwrap_or_default(), &*head.headers);
        if status < 100 || status == 101 && !self.offers_upgrade() {
            return Err(malformed("the response's status makes no sense"));
        }
        let body = Body::of(status, headers, self.incoming.request.is_head())?;
        let (wire, is_interim) = (self.client.wire(), status < 200 && status != 101);
        if is_interim && wire.dialect == Dialect::Http10 {
            return Ok(None);
        }
        let handling = if is_interim {
            Handling::Relay
        } else {
            ticket.see_head(&self.incoming.request, status, headers)
        };
        if handling != Handling::Replace {
            wire.status_line(status, reason);
            write_headers(wire, headers, status == 101);
            if status < 200 {
                wire.end_interim_head();
            } else {
                // Where an unfinished upload ends, nobody will find out.
                wire.closing |= self.worker.proxy.is_draining()
                    || self.incoming.upload != Upload::None && sending != Sending::Done;
                wire.end_head(!matches!(body, Body::Sized(_)));
            }
        }
        Ok((!is_interim).then(|| Reply {
            response: match handling {
                Handling::Relay => Response::status_only(status),
                _ => Response::with_head(status, reason, headers),
            },
            handling,
            body,
            keeps_link: head.version == Some(1)
                && body != Body::UntilClose
                && !has_connection_option(headers, "close"),
        }))
    }

    /// Leaves the last piece unsent. Returns the error of a client that left on the way.
    async fn relay_body(
        &mut self,
        link: &mut Link,
        reply: &mut Reply,
    ) -> io::Result<Option<io::Error>> {
        let mut client_error = None;
        loop {
            let (piece, used) = reply.body.next(&link.inbox.bytes)?;
            match piece {
                Piece::Data(data) => {
                    self.client.wire().body(data);
                    reply.response.append_body(data);
                }
                Piece::Framing => {}
                Piece::End { trailers } => {
                    self.client.wire().end_body(trailers);
                    link.inbox.consume(used);
                    return Ok(client_error);
                }
                Piece::NeedMore => {
                    // The gate still needs the response, even if the client has left.
                    if client_error.is_none() {
                        client_error = self.client.flush().await.err();
                    }
                    if let Some(error) = client_error.take_if(|_| reply.response.content.is_none())
                    {
                        return Err(error);
                    }
                    match link.receive(self.client, self.site.timeouts.upstream).await {
                        Ok(true) => {}
                        Ok(false) if reply.body == Body::UntilClose => reply.body = Body::Sized(0),
                        Ok(false) => return Err(self.count(io::ErrorKind::UnexpectedEof.into())),
                        Err(Failure::Service(error)) => return Err(self.count(error)),
                        Err(Failure::Client(error)) => return Err(error),
                    }
                }
            }
            link.inbox.consume(used);
        }
    }

    fn count(&self, error: io::Error) -> io::Error {
        debug!(%error, "the service gave no whole response");
        let counts = self.worker.counts();
        match error.kind() {
            _ if self.sends == 0 => counts.connect_errors.increment(),
            io::ErrorKind::TimedOut => counts.timeouts.increment(),
            _ => counts.response_errors.increment(),
        }
        error
    }

    async fn fail(&mut self, failure: Failure, ticket: Ticket<'_>) -> io::Result<Ending> {
        let status = match failure {
            Failure::Client(_) => StatusCode::BAD_REQUEST,
            Failure::Service(error) => match self.count(error).kind() {
                io::ErrorKind::TimedOut => StatusCode::GATEWAY_TIMEOUT,
                _ => StatusCode::BAD_GATEWAY,
            },
        };
        let (wire, request) = (self.client.wire(), &self.incoming.request);
        wire.closing |= self.incoming.upload != Upload::None;
        if !ticket.fail(request, self.sends > 0, wire) {
            wire.error(status, request.is_head());
        }
        self.client.flush().await.map(|()| Ending::Forwarded)
    }
}

fn write_headers(wire: &mut Wire, headers: &[Header], upgrading: bool) {
    end_to_end(headers).for_each(|header| wire.header(header.name, header.value));
    if upgrading {
        wire.header("Connection", b"Upgrade");
        values(headers, "upgrade").for_each(|protocol| wire.header("Upgrade", protocol));
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
}
