//! The `X-Forwarded-*` headers.

use serde::Deserialize;

use super::client::Incoming;
use crate::message::{Header, values};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ForwardedHeaders {
    /// Changes nothing.
    #[default]
    Keep,
    /// Behind another proxy: adds the peer to `X-Forwarded-For`, and fills in what is missing.
    Append,
    /// At the edge: drops what the client claims, and says what we saw.
    Replace,
}

impl ForwardedHeaders {
    /// The new value of `X-Forwarded-For`.
    pub(super) fn hops(self, incoming: &Incoming) -> Vec<u8> {
        let peer = incoming.request.client.to_string();
        let earlier =
            values(incoming.request.headers, "x-forwarded-for").filter(|_| self == Self::Append);
        earlier.chain([peer.as_bytes()]).collect::<Vec<_>>().join(&b", "[..])
    }

    pub(super) fn apply<'a>(self, incoming: &Incoming<'a>, hops: &'a [u8]) -> Vec<Header<'a>> {
        let is_dropped = |name: &str| match (self, &*name.to_ascii_lowercase().replace('_', "-")) {
            (_, "x-forwarded-for") | (Self::Replace, "forwarded" | "x-real-ip") => true,
            (_, name) => self == Self::Replace && name.starts_with("x-forwarded-"),
        };
        // Without what `Connection` names, which could otherwise take our headers away again.
        let names_ours = |header: &Header| {
            header.name.eq_ignore_ascii_case("connection")
                && memchr::memmem::find(&header.value.to_ascii_lowercase(), b"x-forwarded")
                    .is_some()
        };
        let is_kept = |header: &&Header| !is_dropped(header.name) && !names_ours(header);
        let mut headers: Vec<_> =
            incoming.request.headers.iter().filter(is_kept).copied().collect();
        let scheme: &[u8] = if incoming.is_tls { b"https" } else { b"http" };
        for (name, value) in [
            ("X-Forwarded-For", Some(hops)),
            ("X-Forwarded-Proto", Some(scheme)),
            ("X-Forwarded-Host", incoming.request.header("host")),
        ] {
            if let (Some(value), 0) = (value, values(&headers, name).count()) {
                headers.push(Header { name, value });
            }
        }
        headers
    }
}
