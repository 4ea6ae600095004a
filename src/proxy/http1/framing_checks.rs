//! Properties of our own HTTP/1 parsing, for the fuzzer and for the tests of what it found.

use std::mem::MaybeUninit;

use super::fast_lane::{self, MAX_HEADERS, Parsed};
use super::pingora_lane::{self, Lent};
use crate::message::Header;
use crate::proxy::inbox::Inbox;
use crate::proxy::upstream::body::{Body, Piece};
use crate::proxy::{Limits, Timeouts};

fn sorted<'a>(headers: impl Iterator<Item = Header<'a>>) -> Vec<(String, &'a [u8])> {
    let mut headers: Vec<_> =
        headers.map(|header| (header.name.to_ascii_lowercase(), header.value)).collect();
    headers.sort_by(|a, b| a.0.cmp(&b.0));
    headers
}

/// Whatever the fast lane takes, Pingora reads as the same request, with the same end.
pub async fn lanes_agree(bytes: &[u8]) {
    let mut slots = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let fast = fast_lane::parse(bytes, &mut slots);
    let mut inbox = Inbox::default();
    inbox.bytes.extend_from_slice(bytes);
    let (mut session, target) = pingora_lane::begin(&mut inbox, Lent::default());
    let slow = pingora_lane::read_head(&mut session, Timeouts::default(), Limits::default()).await;
    let fast = match fast {
        Parsed::Simple(head) if head.length <= Limits::default().header_bytes() => head,
        Parsed::Incomplete => return assert!(slow.is_err(), "only Pingora sees the head's end"),
        _ => return,
    };
    let slow = slow.expect("Pingora takes the request");
    assert_eq!((fast.method, Some(fast.target)), (slow.method.as_str(), target.as_deref()));
    let headers = slow
        .headers
        .iter()
        .map(|(name, value)| Header { name: name.as_str(), value: value.as_bytes() });
    assert_eq!(sorted(fast.headers.iter().copied()), sorted(headers));
    assert!(session.is_body_empty());
    session.set_server_keepalive(Some(1));
    let rest = session.reuse().await.ok().flatten().expect("the connection is kept");
    assert_eq!(rest.into_parts().1.unwrap_or_default(), bytes[fast.length..]);
}

/// A chunked body gives the same data and end, however its bytes arrive.
pub fn chunks_agree(bytes: &[u8]) {
    let decode = |step: usize| {
        let (mut body, mut data, mut start, mut end) = (Body::ChunkSize, Vec::new(), 0, 0);
        loop {
            let (piece, used) = body.next(&bytes[start..end]).ok()?;
            start += used;
            match piece {
                Piece::Data(more) => data.extend_from_slice(more),
                Piece::Framing => {}
                Piece::NeedMore if end == bytes.len() => return None,
                Piece::NeedMore => end = bytes.len().min(end + step),
                Piece::End { .. } => return Some((data, start)),
            }
        }
    };
    assert_eq!(decode(1), decode(bytes.len()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn they_hold_for_the_fuzzers_seeds_and_findings() {
        let seeds = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds/lanes"));
        for file in seeds.unwrap() {
            let bytes = std::fs::read(file.unwrap().path()).unwrap();
            lanes_agree(&bytes).await;
            chunks_agree(&bytes);
        }
    }
}
