//! Writes messages in HTTP/1's format. Every byte for a client or a service passes through here.

use std::io::Write;

use bytes::Bytes;

const MAX_COPIED_BODY_BYTES: usize = 16 * 1024;

/// What the reader of the messages understands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Http11,
    /// Knows no chunks, and closes unless told otherwise.
    Http10,
    /// The bytes are turned into frames, which delimit the body themselves.
    Http2,
}

#[derive(Debug, Default)]
pub struct Wire {
    /// Written, and not yet sent.
    pub bytes: Vec<u8>,
    /// A whole body that follows `bytes`. Nothing more may be written until it is sent.
    pub tail: Bytes,
    pub dialect: Dialect,
    /// Whether the connection ends after this message.
    pub closing: bool,
    /// Of the latest response.
    pub status: u16,
    /// Why the gate does what it does with the request, and whether a header says so.
    pub note: &'static str,
    pub shows_note: bool,
    /// Room in which to put a body together, kept so that it is allocated once.
    pub scratch: Vec<u8>,
    chunked: bool,
}

impl Wire {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, ..Self::default() }
    }

    pub fn request_line(&mut self, method: &str, target: &str) {
        self.append([method.as_bytes(), b" ", target.as_bytes(), b" HTTP/1.1\r\n"]);
    }

    pub fn status_line(&mut self, status: u16, reason: &str) {
        self.status = status;
        let mut digits = itoa::Buffer::new();
        self.append([
            b"HTTP/1.1 ",
            digits.format(status).as_bytes(),
            b" ",
            reason.as_bytes(),
            b"\r\n",
        ]);
    }

    /// A status line and headers that another wire has written.
    pub fn prepared_head(&mut self, status: u16, head: &[u8]) {
        self.status = status;
        self.append([head]);
    }

    pub fn header(&mut self, name: &str, value: &[u8]) {
        self.header_with(name, |out| out.extend_from_slice(value));
    }

    pub fn header_with(&mut self, name: &str, write_value: impl FnOnce(&mut Vec<u8>)) {
        self.append([name.as_bytes(), b": "]);
        write_value(&mut self.bytes);
        self.append([b"\r\n"]);
    }

    /// Ends the head of a 1xx response, which says nothing about the connection.
    pub fn end_interim_head(&mut self) {
        self.append([b"\r\n"]);
    }

    /// `unsized_body` means that a body follows, and that no header has given its length.
    pub fn end_head(&mut self, unsized_body: bool) {
        self.chunked = unsized_body && self.dialect == Dialect::Http11;
        self.closing |= unsized_body && self.dialect == Dialect::Http10;
        if std::mem::take(&mut self.shows_note) {
            self.header("X-Bloomgate", self.note.as_bytes());
        }
        if self.chunked {
            self.header("Transfer-Encoding", b"chunked");
        }
        match (self.dialect, self.closing) {
            (Dialect::Http2, _) | (Dialect::Http11, false) => {}
            (Dialect::Http10, false) => self.header("Connection", b"keep-alive"),
            (_, true) => self.header("Connection", b"close"),
        }
        self.append([b"\r\n"]);
    }

    pub fn body(&mut self, piece: &[u8]) {
        self.body_with(piece.len(), |out| out.extend_from_slice(piece));
    }

    /// The whole of a sized body. Many slow clients can wait for one copy of a large one.
    pub fn shared_body(&mut self, body: &Bytes) {
        match body.len() {
            ..=MAX_COPIED_BODY_BYTES => self.body(body),
            _ => self.tail = body.clone(),
        }
    }

    /// `write` must append exactly `length` bytes.
    pub fn body_with(&mut self, length: usize, write: impl FnOnce(&mut Vec<u8>)) {
        if !self.chunked {
            write(&mut self.bytes);
        } else if length > 0 {
            write!(self.bytes, "{length:x}\r\n").expect("a vector takes every write");
            write(&mut self.bytes);
            self.append([b"\r\n"]);
        }
    }

    /// `trailers` are whole lines. Only a chunked body has room for them.
    pub fn end_body(&mut self, trailers: &[u8]) {
        if std::mem::take(&mut self.chunked) {
            self.append([b"0\r\n", trailers, b"\r\n"]);
        }
    }

    /// A response of the proxy's own, with the status's name as its body.
    pub fn error(&mut self, status: http::StatusCode, is_head: bool) {
        let reason = status.canonical_reason().unwrap_or_default();
        self.status_line(status.as_u16(), reason);
        self.header("Content-Type", b"text/plain");
        self.header("Content-Length", itoa::Buffer::new().format(reason.len() + 1).as_bytes());
        self.end_head(false);
        if !is_head {
            self.append([reason.as_bytes(), b"\n"]);
        }
    }

    /// Answers a request that cannot be read, after which nothing on the connection can be.
    pub fn refuse(&mut self, status: http::StatusCode) {
        self.closing = true;
        self.error(status, false);
    }

    fn append<const N: usize>(&mut self, pieces: [&[u8]; N]) {
        pieces.into_iter().for_each(|piece| self.bytes.extend_from_slice(piece));
    }
}
