//! Content codings: decodes a body, and writes gzip from pieces that were compressed beforehand.

use std::borrow::Cow;
use std::io::{Read, Write};

use bytes::BufMut;
use flate2::Compression;
use flate2::write::DeflateEncoder;

use super::{Content, MAX_COLLECTED_BODY_BYTES, Request, list_items, values};

const MAX_DECODED_BYTES: usize = 4 * MAX_COLLECTED_BODY_BYTES;
/// HTTP's zstd may use a window of 8 MiB, and no more.
const MAX_ZSTD_WINDOW_BITS: u32 = 23;

impl Content {
    /// The error says why the body cannot be read.
    pub fn decoded_body(&self) -> Result<Cow<'_, [u8]>, &'static str> {
        const DAMAGED: &str = "the body is not in the coding that it announces";
        let codings = self.values("content-encoding").flat_map(list_items);
        let codings: Vec<_> = codings.map(<[u8]>::to_ascii_lowercase).collect();
        let body = &self.body[..];
        let decoder: Box<dyn Read> = match &codings.join(&b',')[..] {
            b"" | b"identity" => return Ok(body.into()),
            b"gzip" | b"x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(body)),
            b"deflate" => Box::new(flate2::read::ZlibDecoder::new(body)),
            b"br" => Box::new(brotli_decompressor::Decompressor::new(body, 4096)),
            b"zstd" => {
                let mut decoder = zstd::Decoder::with_buffer(body).map_err(|_| DAMAGED)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_BITS).map_err(|_| DAMAGED)?;
                Box::new(decoder)
            }
            _ => return Err("the body's coding is not gzip, deflate, br or zstd"),
        };
        let mut decoded = Vec::new();
        decoder
            .take(MAX_DECODED_BYTES as u64 + 1)
            .read_to_end(&mut decoded)
            .map_err(|_| DAMAGED)?;
        match decoded.len() {
            ..=MAX_DECODED_BYTES => Ok(decoded.into()),
            _ => Err("the body is larger than 4 MiB once decoded"),
        }
    }
}

/// Whether `Accept-Encoding` allows the coding. Returns `None` if it does not mention it.
pub fn accepts_coding(request: &Request, coding: &str) -> Option<bool> {
    let verdict_on = |wanted: &str| {
        values(request.headers, "accept-encoding").flat_map(list_items).find_map(|item| {
            let mut parts = item.split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
            let is_wanted = parts.next()?.eq_ignore_ascii_case(wanted.as_bytes());
            let is_positive =
                |weight: &[u8]| weight.iter().any(|byte| (b'1'..=b'9').contains(byte));
            is_wanted.then(|| parts.next().is_none_or(is_positive))
        })
    };
    verdict_on(coding).or_else(|| verdict_on("*"))
}

/// Bytes as deflate blocks that end on a byte and refer to nothing before them.
#[derive(Clone, Debug)]
pub struct Deflated {
    blocks: Vec<u8>,
    checksum: crc32fast::Hasher,
    length: usize,
}

impl Deflated {
    pub fn new(bytes: &[u8]) -> Self {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
        if !bytes.is_empty() {
            encoder.write_all(bytes).and_then(|()| encoder.flush()).expect("a vector takes all");
        }
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(bytes);
        Self { blocks: encoder.get_ref().clone(), checksum, length: bytes.len() }
    }
}

/// A gzip stream of prepared pieces, each followed by a few bytes that stay uncompressed.
pub struct Gzip<I>(pub I);

impl<'a, I: Iterator<Item = (&'a Deflated, &'a [u8])> + Clone> Gzip<I> {
    const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
    const LAST_BLOCK: [u8; 2] = [3, 0];
    const MAX_STORED_BYTES: usize = u16::MAX as usize;

    pub fn length(&self) -> usize {
        let pieces = self.0.clone().map(|(piece, plain)| {
            piece.blocks.len() + plain.len() + 5 * plain.len().div_ceil(Self::MAX_STORED_BYTES)
        });
        Self::HEADER.len() + pieces.sum::<usize>() + Self::LAST_BLOCK.len() + 8
    }

    pub fn write(self, out: &mut Vec<u8>) {
        let (mut checksum, mut length) = (crc32fast::Hasher::new(), 0);
        out.put_slice(&Self::HEADER);
        for (piece, plain) in self.0 {
            out.put_slice(&piece.blocks);
            for stored in plain.chunks(Self::MAX_STORED_BYTES) {
                out.put_u8(0);
                out.put_u16_le(stored.len() as u16);
                out.put_u16_le(!(stored.len() as u16));
                out.put_slice(stored);
            }
            checksum.combine(&piece.checksum);
            checksum.update(plain);
            length += piece.length + plain.len();
        }
        out.put_slice(&Self::LAST_BLOCK);
        out.put_u32_le(checksum.finalize());
        out.put_u32_le(length as u32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::with_request;

    fn gzipped(body: Vec<u8>) -> Content {
        Content {
            headers: vec![("Content-Encoding".into(), "gzip".into())],
            body,
            ..Content::default()
        }
    }

    #[test]
    fn spliced_pieces_decode_to_their_concatenation() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let mut bytes = || {
                let length = *random.choice(&[0, 1, 30, 70_000]).unwrap();
                (0..length).map(|_| random.u8(b'a'..b'e')).collect::<Vec<_>>()
            };
            let parts = [bytes(), bytes(), bytes(), bytes()];
            let pieces = [Deflated::new(&parts[0]), Deflated::new(&parts[2])];
            let gzip = Gzip(pieces.iter().zip([&parts[1][..], &parts[3]]));
            let (length, mut body) = (gzip.length(), Vec::new());
            gzip.write(&mut body);
            assert_eq!(body.len(), length);
            assert!(gzipped(body).decoded_body().unwrap() == parts.concat());
        }
    }

    #[test]
    fn a_body_that_expands_without_bound_is_refused() {
        let (zeros, mut body) = (Deflated::new(&[0; 1 << 20]), Vec::new());
        Gzip(std::iter::repeat_n((&zeros, &[][..]), 500)).write(&mut body);
        assert!(gzipped(body).decoded_body().unwrap_err().contains("4 MiB"));
    }

    #[test]
    fn weights_and_wildcards_decide_what_is_accepted() {
        for (header, expected) in [
            ("br, GZIP;q=0.5", Some(true)),
            ("*, gzip; q=0.0", Some(false)),
            ("*", Some(true)),
            ("br", None),
        ] {
            with_request("GET /", &[("Accept-Encoding", header)], |request| {
                assert_eq!(accepts_coding(request, "gzip"), expected, "{header}")
            });
        }
    }
}
