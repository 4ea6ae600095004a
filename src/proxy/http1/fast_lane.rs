//! Recognises the requests that are simple enough to be handled in place.
//!
//! Whatever could be read in two ways is left to Pingora, so the lanes cannot disagree on where
//! a request ends.

use std::mem::MaybeUninit;

use httparse::Status;

use crate::message::Header;

pub const MAX_HEADERS: usize = 100;

pub enum Parsed<'a> {
    Incomplete,
    Simple(Head<'a>),
    Other,
}

pub struct Head<'a> {
    pub method: &'a str,
    pub target: &'a str,
    pub headers: &'a [Header<'a>],
    pub length: usize,
}

pub fn parse<'a>(bytes: &'a [u8], slots: &'a mut [MaybeUninit<Header<'a>>]) -> Parsed<'a> {
    let mut request = httparse::Request::new(&mut []);
    let length = match request.parse_with_uninit_headers(bytes, slots) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) => return Parsed::Incomplete,
        Err(_) => return Parsed::Other,
    };
    let httparse::Request {
        method: Some(method @ ("GET" | "HEAD")),
        path: Some(target),
        version: Some(1),
        headers,
    } = request
    else {
        return Parsed::Other;
    };
    let mut hosts = 0;
    let headers_are_simple = headers.iter().all(|header| {
        if header.name.eq_ignore_ascii_case("host") {
            hosts += 1;
            return is_plain_host(header.value);
        }
        !["content-length", "transfer-encoding"]
            .iter()
            .any(|name| header.name.eq_ignore_ascii_case(name))
    });
    match target.starts_with('/') && headers_are_simple && hosts == 1 {
        true => Parsed::Simple(Head { method, target, headers, length }),
        false => Parsed::Other,
    }
}

fn is_plain_host(host: &[u8]) -> bool {
    !host.is_empty()
        && host.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(byte))
}
