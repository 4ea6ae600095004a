//! A response in the cache.

use std::time::Duration;

use bytes::Bytes;

use super::policy::{Freshness, Wishes, date};
use crate::clock::Moment;
use crate::message::{Content, Request, Wire, list_items, status_has_body, values};

/// The headers that a 304 repeats.
const VALIDATING: [&str; 7] =
    ["cache-control", "content-location", "date", "etag", "expires", "last-modified", "vary"];

pub struct Stored {
    pub status: u16,
    /// Without its body.
    content: Content,
    body: Bytes,
    /// The status line and all headers but `Age`, ready to send.
    head: Vec<u8>,
    freshness: Freshness,
    pub requested_at: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usability {
    Fresh,
    WhileRevalidating,
    Stale,
}

impl Stored {
    pub fn new(
        status: u16,
        mut content: Content,
        is_head: bool,
        freshness: Freshness,
        requested_at: Moment,
    ) -> Self {
        content.headers.retain(|header| !header.0.eq_ignore_ascii_case("age"));
        if !is_head && status_has_body(status) && content.values("content-length").next().is_none()
        {
            content.headers.push(("Content-Length".into(), content.body.len().to_string().into()));
        }
        let mut head = Wire::default();
        head.status_line(status, &content.reason);
        content.headers.iter().for_each(|(name, value)| head.header(name, value));
        let body = std::mem::take(&mut content.body).into_boxed_slice().into();
        Self { status, content, body, head: head.bytes, freshness, requested_at }
    }

    pub(super) fn size_bytes(&self) -> usize {
        const PER_HEADER: usize = 96;
        size_of::<Self>()
            + self.body.len()
            + 2 * self.head.len()
            + PER_HEADER * self.content.headers.len()
    }

    fn age(&self, now: Moment) -> Duration {
        self.freshness.initial_age + now.since(self.requested_at)
    }

    pub fn usability(&self, wishes: Wishes, now: Moment) -> Usability {
        let (age, Freshness { lifetime, while_revalidating, .. }) = (self.age(now), self.freshness);
        match wishes.max_age {
            limit if age < lifetime && limit.is_none_or(|limit| age < limit) => Usability::Fresh,
            None if age < lifetime + while_revalidating => Usability::WhileRevalidating,
            _ => Usability::Stale,
        }
    }

    pub fn may_cover_error(&self, now: Moment) -> bool {
        !self.freshness.if_error.is_zero()
            && self.age(now) < self.freshness.lifetime + self.freshness.if_error
    }

    /// The headers that ask the service whether this response is still good.
    pub fn conditions(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        let pairs = [("If-None-Match", "etag"), ("If-Modified-Since", "last-modified")].into_iter();
        pairs.filter_map(|(condition, validator)| {
            Some((condition, self.content.values(validator).next()?))
        })
    }

    /// This response, with the headers of the 304 that confirmed it.
    pub fn updated_by(&self, confirmation: &Content) -> Content {
        let updates = confirmation
            .headers
            .iter()
            .filter(|header| !header.0.eq_ignore_ascii_case("content-length"));
        let is_outdated = |name: &str| {
            name.eq_ignore_ascii_case("date")
                || updates.clone().any(|update| update.0.eq_ignore_ascii_case(name))
        };
        let mut content = Content { body: self.body.to_vec(), ..self.content.clone() };
        content.headers.retain(|header| !is_outdated(&header.0));
        content.headers.extend(updates.cloned());
        content
    }

    /// Writes the response, or a 304 if the client has it.
    pub fn write(&self, request: &Request, is_conditional: bool, wire: &mut Wire) {
        let client_has_it = is_conditional && self.status == 200 && self.is_known_to(request);
        if client_has_it {
            wire.status_line(304, "Not Modified");
            let headers =
                self.content.headers.iter().filter(|header| {
                    VALIDATING.iter().any(|name| header.0.eq_ignore_ascii_case(name))
                });
            headers.for_each(|(name, value)| wire.header(name, value));
        } else {
            wire.prepared_head(self.status, &self.head);
        }
        wire.header(
            "Age",
            itoa::Buffer::new().format(self.age(request.arrived).as_secs()).as_bytes(),
        );
        wire.end_head(false);
        if !client_has_it {
            wire.shared_body(&self.body);
        }
    }

    fn is_known_to(&self, request: &Request) -> bool {
        if request.header("if-none-match").is_some() {
            return has_tag(request, self.content.values("etag").next().unwrap_or_default());
        }
        let dates = self
            .content
            .values("last-modified")
            .next()
            .and_then(date)
            .zip(request.header("if-modified-since").and_then(date));
        dates.is_some_and(|(modified, known)| modified <= known)
    }
}

/// Whether `If-None-Match` names the tag, weakly or strongly.
pub fn has_tag(request: &Request, tag: &[u8]) -> bool {
    let opaque = |tag: &[u8]| tag.strip_prefix(b"W/").unwrap_or(tag).to_vec();
    values(request.headers, "if-none-match")
        .flat_map(list_items)
        .any(|known| known == b"*" || opaque(known) == opaque(tag))
}
