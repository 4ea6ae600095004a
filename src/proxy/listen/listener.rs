//! Listening sockets: TCP or Unix.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::{Domain, SockAddr, SockRef, TcpKeepalive, Type};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::proxy::socket::Accepted;

const BACKLOG: i32 = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(Self::Unix(path.into()));
        }
        // Of a name's addresses, IPv4 comes first: it is the one that every client can reach.
        let address =
            text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
        address.map(Self::Tcp).ok_or_else(|| {
            format!("{text:?} is not an address; write one like 127.0.0.1:8080, \"[::]:8080\" or unix:/run/gate.sock")
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
        }
    }
}

pub struct Listener(socket2::Socket);

impl From<OwnedFd> for Listener {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl Listener {
    pub fn duplicate(&self) -> io::Result<OwnedFd> {
        self.0.try_clone().map(Into::into)
    }

    pub fn bind(address: &Address) -> io::Result<Self> {
        let (domain, local) = match address {
            Address::Tcp(address) => (Domain::for_address(*address), SockAddr::from(*address)),
            Address::Unix(path) => {
                remove_if_abandoned(path)?;
                (Domain::UNIX, SockAddr::unix(path)?)
            }
        };
        let socket = socket2::Socket::new(domain, Type::STREAM, None)?;
        if domain != Domain::UNIX {
            socket.set_reuse_address(true)?;
            // Accepted connections inherit these. Nothing else ends a tunnel whose client has vanished.
            socket.set_tcp_nodelay(true)?;
            socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(120)))?;
            system::wait_for_requests(&socket).ok();
        }
        socket.bind(&local)?;
        socket.listen(BACKLOG)?;
        socket.set_nonblocking(true)?;
        Ok(Self(socket))
    }

    /// With the port that the system chose, if the configured one was 0.
    pub fn address(&self) -> io::Result<Address> {
        let local = self.0.local_addr()?;
        let path = || Address::Unix(local.as_pathname().unwrap_or(Path::new("")).into());
        Ok(local.as_socket().map_or_else(path, Address::Tcp))
    }
}

/// A socket file outlives its process, and then blocks the next one.
fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let is_socket = path.metadata().is_ok_and(|file| file.file_type().is_socket());
    let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(is_refused) {
        std::fs::remove_file(path)?;
    }
    Ok(())
}

/// A listener that is tied to the calling thread. Tokio tells the readiness only of a stream.
pub struct Acceptor(TcpStream);

impl Acceptor {
    pub fn new(listener: &Listener) -> io::Result<Self> {
        TcpStream::from_std(listener.0.try_clone()?.into()).map(Self)
    }

    /// A Unix socket's client counts as local.
    pub async fn accept(&self) -> io::Result<(Accepted, IpAddr)> {
        tokio::task::coop::consume_budget().await;
        let listener = SockRef::from(&self.0);
        let accept = || {
            // An `accept` that finds nobody has already built a socket, which costs far more than this.
            match poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)?
            {
                0 => Err(io::ErrorKind::WouldBlock.into()),
                _ => system::accept(&listener),
            }
        };
        let (socket, peer) = self.0.async_io(Interest::READABLE, accept).await?;
        let client = peer.as_socket().map_or(Ipv4Addr::LOCALHOST.into(), |peer| peer.ip());
        Ok((Accepted::new(socket), client.to_canonical()))
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io;

    use nix::libc::{self, IPPROTO_TCP, SOCK_CLOEXEC, SOCK_NONBLOCK, TCP_DEFER_ACCEPT};
    use nix::{setsockopt_impl, sockopt_impl};
    use socket2::{SockAddr, Socket};

    sockopt_impl!(DeferAccept, SetOnly, IPPROTO_TCP, TCP_DEFER_ACCEPT, bool);

    /// Wakes us when a connection's request is there, or else after a second.
    pub fn wait_for_requests(listener: &Socket) -> io::Result<()> {
        Ok(nix::sys::socket::setsockopt(listener, DeferAccept, &true)?)
    }

    pub fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
        listener.accept4(SOCK_CLOEXEC | SOCK_NONBLOCK)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;

    use socket2::{SockAddr, Socket};

    pub fn wait_for_requests(_: &Socket) -> io::Result<()> {
        Ok(())
    }

    pub fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
        let (socket, peer) = listener.accept()?;
        socket.set_nonblocking(true).map(|()| (socket, peer))
    }
}
