//! A request and its client, whichever way the request was read.

use std::io;

use bytes::Bytes;

use crate::message::{Request, Wire};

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

/// Sends no body, and discards the response.
#[derive(Default)]
pub(super) struct Nobody(Wire);

impl Client for Nobody {
    fn wire(&mut self) -> &mut Wire {
        &mut self.0
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.0.bytes.clear();
        self.0.tail.clear();
        Ok(())
    }

    async fn read_body(&mut self) -> io::Result<Option<Bytes>> {
        Ok(None)
    }
}
