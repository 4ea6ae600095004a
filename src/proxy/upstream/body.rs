//! Finds the end of a response's body, and the data within its framing.

use std::io;

use httparse::Status;

use crate::message::{Header, list_items, status_has_body, values};

/// Of a chunk's size line, and of all trailers together.
const MAX_FRAMING_BYTES: usize = 16 * 1024;

/// What comes next in a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Sized(u64),
    UntilClose,
    ChunkSize,
    ChunkData(u64),
    ChunkEnd,
    Trailers,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    Data(&'a [u8]),
    Framing,
    NeedMore,
    End { trailers: &'a [u8] },
}

pub fn malformed(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

impl Body {
    pub fn of(status: u16, headers: &[Header], request_is_head: bool) -> io::Result<Self> {
        if request_is_head || !status_has_body(status) {
            return Ok(Self::Sized(0));
        }
        let mut codings = values(headers, "transfer-encoding").flat_map(list_items);
        let mut lengths = values(headers, "content-length");
        match (codings.next(), codings.next(), lengths.next()) {
            (None, _, None) => Ok(Self::UntilClose),
            (Some(coding), None, None) if coding.eq_ignore_ascii_case(b"chunked") => {
                Ok(Self::ChunkSize)
            }
            (None, _, Some(length)) if lengths.all(|other| other == length) => {
                let digits = str::from_utf8(length).ok().filter(|digits| !digits.starts_with('+'));
                digits
                    .and_then(|digits| digits.parse().ok())
                    .map(Self::Sized)
                    .ok_or_else(|| malformed("bad Content-Length"))
            }
            _ => Err(malformed("ambiguous Content-Length or Transfer-Encoding")),
        }
    }

    /// The next piece of `input`, and how many bytes it takes up.
    pub fn next<'a>(&mut self, input: &'a [u8]) -> io::Result<(Piece<'a>, usize)> {
        let data = |limit: u64| &input[..limit.min(input.len() as u64) as usize];
        let (piece, used, rest) = match *self {
            Self::Sized(0) => (Piece::End { trailers: &[] }, 0, *self),
            _ if input.is_empty() => return Ok((Piece::NeedMore, 0)),
            Self::UntilClose => (Piece::Data(input), input.len(), *self),
            Self::Sized(left) => {
                let data = data(left);
                (Piece::Data(data), data.len(), Self::Sized(left - data.len() as u64))
            }
            Self::ChunkData(left) => {
                let data = data(left);
                let left = left - data.len() as u64;
                (
                    Piece::Data(data),
                    data.len(),
                    if left == 0 { Self::ChunkEnd } else { Self::ChunkData(left) },
                )
            }
            Self::ChunkSize => match httparse::parse_chunk_size(input) {
                Ok(Status::Complete((used, 0))) => (Piece::Framing, used, Self::Trailers),
                Ok(Status::Complete((used, size))) => (Piece::Framing, used, Self::ChunkData(size)),
                Ok(Status::Partial) if input.len() < MAX_FRAMING_BYTES => {
                    return Ok((Piece::NeedMore, 0));
                }
                _ => return Err(malformed("bad chunk size")),
            },
            Self::ChunkEnd => match input {
                [b'\r'] => return Ok((Piece::NeedMore, 0)),
                [b'\r', b'\n', ..] => (Piece::Framing, 2, Self::ChunkSize),
                _ => return Err(malformed("a chunk is longer than its size")),
            },
            Self::Trailers => {
                match httparse::parse_headers(input, &mut [httparse::EMPTY_HEADER; 64]) {
                    Ok(Status::Complete((used, _))) if input[..used].ends_with(b"\r\n") => {
                        (Piece::End { trailers: &input[..used - 2] }, used, Self::Sized(0))
                    }
                    Ok(Status::Partial) if input.len() < MAX_FRAMING_BYTES => {
                        return Ok((Piece::NeedMore, 0));
                    }
                    _ => return Err(malformed("bad trailers")),
                }
            }
        };
        *self = rest;
        Ok((piece, used))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Wire;

    #[test]
    fn chunks_decode_however_the_bytes_arrive() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let sent: Vec<u8> =
                (0..random.usize(..200)).map(|_| *random.choice(b"0a\r\n").unwrap()).collect();
            let sent_trailers: &[u8] = if random.bool() { b"Digest: x\r\n" } else { b"" };
            let mut wire = Wire::default();
            wire.end_head(true);
            wire.bytes.clear();
            sent.chunks(random.usize(1..40)).for_each(|chunk| wire.body(chunk));
            wire.end_body(sent_trailers);

            let (mut body, mut received, mut start, mut end) = (Body::ChunkSize, Vec::new(), 0, 0);
            loop {
                let (piece, used) = body.next(&wire.bytes[start..end]).unwrap();
                start += used;
                match piece {
                    Piece::Data(data) => received.extend_from_slice(data),
                    Piece::Framing => {}
                    Piece::NeedMore => end = random.usize(end + 1..=wire.bytes.len().min(end + 9)),
                    Piece::End { trailers } => break assert_eq!(trailers, sent_trailers),
                }
            }
            assert_eq!((received, start), (sent, wire.bytes.len()));
        }
    }

    #[test]
    fn ambiguous_framing_is_refused() {
        for headers in [
            &[("Content-Length", "1"), ("Content-Length", "2")][..],
            &[("Content-Length", "+1")],
            &[("Content-Length", "1"), ("Transfer-Encoding", "chunked")],
            &[("Transfer-Encoding", "gzip, chunked")],
        ] {
            crate::message::with_request("GET /", headers, |request| {
                assert!(Body::of(200, request.headers, false).is_err(), "{headers:?}");
            });
        }
    }
}
