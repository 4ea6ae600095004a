//! Listening sockets: TCP or Unix.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, io};

use socket2::{Domain, SockAddr, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use super::Socket;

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
            // Accepted connections inherit this.
            socket.set_tcp_nodelay(true)?;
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

/// A listener that is tied to the calling thread.
pub enum Acceptor {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub(super) enum Accepted {
    Tcp(TcpStream, IpAddr),
    Unix(UnixStream),
}

impl Acceptor {
    pub fn new(listener: &Listener) -> io::Result<Self> {
        let socket = listener.0.try_clone()?;
        Ok(match listener.address()? {
            Address::Tcp(_) => Self::Tcp(TcpListener::from_std(socket.into())?),
            Address::Unix(_) => Self::Unix(UnixListener::from_std(socket.into())?),
        })
    }

    pub(super) async fn accept(&self) -> io::Result<Accepted> {
        match self {
            Self::Tcp(listener) => {
                listener.accept().await.map(|(stream, peer)| Accepted::Tcp(stream, peer.ip()))
            }
            Self::Unix(listener) => {
                listener.accept().await.map(|(stream, _)| Accepted::Unix(stream))
            }
        }
    }
}

impl Accepted {
    /// Moves the connection to the calling thread's event loop.
    pub fn moved_here(self) -> io::Result<Self> {
        Ok(match self {
            Self::Tcp(stream, client) => {
                Self::Tcp(TcpStream::from_std(stream.into_std()?)?, client)
            }
            Self::Unix(stream) => Self::Unix(UnixStream::from_std(stream.into_std()?)?),
        })
    }

    /// A Unix socket's client counts as local.
    pub fn into_parts(self) -> (Socket, IpAddr) {
        match self {
            Self::Tcp(stream, client) => (Box::new(stream), client.to_canonical()),
            Self::Unix(stream) => (Box::new(stream), Ipv4Addr::LOCALHOST.into()),
        }
    }
}
