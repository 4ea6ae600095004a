//! A client's connection, of whatever kind.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::proxy::listen::connection_table::Activity;

/// Holds the bytes back for the FIN that follows, so that both go in one packet.
#[cfg(target_os = "linux")]
const MORE_FOLLOWS: i32 = nix::libc::MSG_MORE;
#[cfg(not(target_os = "linux"))]
const MORE_FOLLOWS: i32 = 0;

pub(super) type Socket = Box<dyn Duplex>;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + Sync {
    fn reset_on_drop(&self);

    /// What is written from now on is followed by a shutdown.
    fn expect_shutdown(&mut self) {}
}

impl Duplex for tokio_rustls::server::TlsStream<Socket> {
    fn reset_on_drop(&self) {
        self.get_ref().0.reset_on_drop();
    }
}

/// A TCP or Unix socket. It joins an event loop only when it first has to wait, which one that
/// brings a single request need never do.
pub struct Accepted {
    fresh: Option<socket2::Socket>,
    /// Its reads and writes are the same for a Unix socket.
    watched: Option<TcpStream>,
    has_read: bool,
    send_flags: i32,
    pub(super) activity: Option<Arc<Activity>>,
}

impl Accepted {
    /// The socket must not block.
    pub fn new(socket: socket2::Socket) -> Self {
        Self { fresh: Some(socket), watched: None, has_read: false, send_flags: 0, activity: None }
    }

    fn watched(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if let Some(socket) = self.fresh.take() {
            self.watched = Some(TcpStream::from_std(socket.into())?);
        }
        self.watched.as_mut().map(Pin::new).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    /// Returns `None` if the call would block.
    fn at_once<T>(
        &self,
        call: impl FnOnce(&socket2::Socket) -> io::Result<T>,
    ) -> Option<io::Result<T>> {
        let would_block = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
        self.fresh.as_ref().map(call).filter(|result| !result.as_ref().is_err_and(would_block))
    }
}

/// To an HTTP/1.0 client, an orderly close would mark the end of a complete body.
impl Drop for Accepted {
    fn drop(&mut self) {
        if self.activity.as_ref().is_some_and(|activity| activity.was_cut_off()) {
            self.reset_on_drop();
        }
    }
}

impl Duplex for Accepted {
    fn reset_on_drop(&self) {
        let socket = self.watched.as_ref().map(SockRef::from);
        if let Some(socket) = socket.as_deref().or(self.fresh.as_ref()) {
            socket.set_linger(Some(std::time::Duration::ZERO)).ok();
        }
    }

    fn expect_shutdown(&mut self) {
        self.send_flags = MORE_FOLLOWS;
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.has_read, true)
            && let Some(count) =
                self.at_once(|mut socket| io::Read::read(&mut socket, buffer.initialize_unfilled()))
        {
            return Poll::Ready(count.map(|count| buffer.advance(count)));
        }
        self.watched()?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.at_once(|socket| socket.send_with_flags(bytes, self.send_flags)) {
            Some(count) => Poll::Ready(count),
            None => self.watched()?.poll_write(context, bytes),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        match self.at_once(|socket| socket.shutdown(std::net::Shutdown::Write)) {
            Some(result) => Poll::Ready(result),
            None => self.watched()?.poll_shutdown(context),
        }
    }
}
