//! Requests and responses as both lanes of the proxy present them.

mod coding;
mod json;
mod wire;

use std::net::IpAddr;

pub use coding::{Deflated, Gzip, accepts_coding};
pub use httparse::Header;
pub use json::Pointer;
pub use wire::{Dialect, Wire};

use crate::clock::Moment;

/// Larger bodies are relayed, but neither learned from nor cached.
pub const MAX_COLLECTED_BODY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub method: &'a str,
    /// The raw target, not decoded or normalised.
    pub target: &'a str,
    pub headers: &'a [Header<'a>],
    /// Present if the gate asked for it, and it was small enough.
    pub body: Option<&'a [u8]>,
    /// What was read of a body that was too large.
    pub body_start: &'a [u8],
    pub client: IpAddr,
    /// No earlier than the request's last byte, and than the response to the one before it.
    pub arrived: Moment,
}

impl<'a> Request<'a> {
    /// A bare GET from this machine, that arrives now.
    pub fn get(target: &'a str) -> Self {
        Self {
            method: "GET",
            target,
            headers: &[],
            body: None,
            body_start: &[],
            client: [127, 0, 0, 1].into(),
            arrived: Moment::now(),
        }
    }

    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        values(self.headers, name).next()
    }

    pub fn is_head(&self) -> bool {
        self.method == "HEAD"
    }

    pub fn path_and_query(&self) -> (&'a str, Option<&'a str>) {
        match memchr::memchr(b'?', self.target.as_bytes()) {
            Some(mark) => (&self.target[..mark], Some(&self.target[mark + 1..])),
            None => (self.target, None),
        }
    }

    /// The authority and the rest of a target that is a whole URL.
    pub fn absolute_form(&self) -> Option<(&'a str, String)> {
        let (scheme, rest) = self.target.split_once("://")?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let slash = if rest.starts_with('/') { "" } else { "/" };
        let host = authority.rsplit('@').next()?;
        (scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https"))
            .then(|| (host, format!("{slash}{rest}")))
    }

    /// The target that a `Location` header names.
    pub fn resolve(&self, location: &str) -> Option<String> {
        let url =
            url::Url::parse("http://host").ok()?.join(self.target).ok()?.join(location).ok()?;
        Some(url[url::Position::BeforePath..url::Position::AfterQuery].into())
    }

    /// The raw name and value of each query parameter.
    pub fn params(&self) -> impl Iterator<Item = (&'a str, Option<&'a str>)> + use<'a> {
        self.path_and_query().1.into_iter().flat_map(split_params)
    }
}

pub fn split_params(query: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    query.split('&').map(|param| match param.split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None => (param, None),
    })
}

/// What the service answered.
#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    /// Present if the gate asked for it, and it arrived whole and small enough.
    pub content: Option<Content>,
}

#[derive(Clone, Debug, Default)]
pub struct Content {
    pub reason: String,
    /// End-to-end headers only.
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn status_only(status: u16) -> Self {
        Self { status, content: None }
    }

    pub fn with_head(status: u16, reason: &str, headers: &[Header]) -> Self {
        let headers = end_to_end(headers).map(|header| (header.name.into(), header.value.into()));
        let content = Content { reason: reason.into(), headers: headers.collect(), body: vec![] };
        Self { status, content: Some(content) }
    }

    pub fn append_body(&mut self, bytes: &[u8]) {
        self.content.take_if(|content| content.body.len() + bytes.len() > MAX_COLLECTED_BODY_BYTES);
        if let Some(content) = &mut self.content {
            content.body.extend_from_slice(bytes);
        }
    }
}

impl Content {
    pub fn header_views(&self) -> Vec<Header<'_>> {
        self.headers.iter().map(|(name, value)| Header { name, value }).collect()
    }

    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        let named = self.headers.iter().filter(|header| header.0.eq_ignore_ascii_case(name));
        named.map(|header| header.1.as_slice())
    }
}

pub fn values<'a>(headers: &[Header<'a>], name: &str) -> impl Iterator<Item = &'a [u8]> {
    let named = headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
    named.map(|header| header.value)
}

/// The items of a comma-separated header value.
pub fn list_items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// Whether `Connection` lists `option`.
pub fn has_connection_option(headers: &[Header], option: &str) -> bool {
    let mut options = values(headers, "connection").flat_map(list_items);
    options.any(|item| item.eq_ignore_ascii_case(option.as_bytes()))
}

/// Whether a `Connection` value says no more than whether to keep the connection.
fn is_simple_connection(value: &[u8]) -> bool {
    value.eq_ignore_ascii_case(b"keep-alive") || value.eq_ignore_ascii_case(b"close")
}

pub fn is_hop_by_hop(name: &str) -> bool {
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"]
        .iter()
        .any(|hop| name.eq_ignore_ascii_case(hop))
}

/// The headers that a proxy passes on.
pub fn end_to_end<'h, 'a>(headers: &'h [Header<'a>]) -> impl Iterator<Item = &'h Header<'a>> {
    let mut nominated = foldhash::HashSet::default();
    if !values(headers, "connection").all(is_simple_connection) {
        let options = values(headers, "connection").flat_map(list_items);
        nominated.extend(options.map(<[u8]>::to_ascii_lowercase));
        // `Connection` cannot take away the headers that say where a request goes and ends.
        nominated.retain(|name| !matches!(&name[..], b"content-length" | b"host"));
    }
    headers.iter().filter(move |header| {
        !is_hop_by_hop(header.name)
            && (nominated.is_empty()
                || !nominated.contains(&header.name.as_bytes().to_ascii_lowercase()))
    })
}

pub fn varies_on_everything(headers: &[Header]) -> bool {
    values(headers, "vary").flat_map(list_items).any(|name| name == b"*")
}

pub fn is_safe_method(method: &str) -> bool {
    matches!(method, "GET" | "HEAD" | "OPTIONS" | "TRACE")
}

pub fn status_has_body(status: u16) -> bool {
    !matches!(status, 100..200 | 204 | 304)
}

#[cfg(test)]
pub(crate) fn with_request<T>(
    line: &str,
    headers: &[(&str, &str)],
    run: impl FnOnce(&Request) -> T,
) -> T {
    let (method, target) = line.split_once(' ').unwrap();
    let headers: Vec<_> =
        headers.iter().map(|(name, value)| Header { name, value: value.as_bytes() }).collect();
    run(&Request { method, headers: &headers, ..Request::get(target) })
}
