//! What RFC 9111 lets a shared cache keep, and for how long. Freshness is never guessed.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::CACHE_CONTROL;
use pingora_cache::cache_control::CacheControl;

use crate::message::{Header, Request, values, varies_on_everything};

/// Statuses that `ttl` applies to, and the others that are kept if the service says so.
const ORDINARY: [u16; 6] = [200, 203, 204, 300, 301, 308];
const IF_MARKED: [u16; 4] = [302, 307, 404, 410];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Freshness {
    /// The response's age when it was requested.
    pub initial_age: Duration,
    pub lifetime: Duration,
    pub while_revalidating: Duration,
    pub if_error: Duration,
}

fn cache_control(headers: &[Header]) -> Option<CacheControl> {
    directives(headers, "cache-control")
}

fn directives(headers: &[Header], name: &str) -> Option<CacheControl> {
    let values = values(headers, name).flat_map(http::HeaderValue::from_bytes);
    CacheControl::from_headers_named(
        "cache-control",
        &values.map(|value| (CACHE_CONTROL, value)).collect::<HeaderMap>(),
    )
}

fn text<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a str> {
    values(headers, name).next().map(|value| str::from_utf8(value).unwrap_or_default())
}

pub(super) fn date(value: &[u8]) -> Option<SystemTime> {
    httpdate::parse_http_date(str::from_utf8(value).ok()?).ok()
}

fn forbids_reuse(control: Option<&CacheControl>, headers: &[Header]) -> bool {
    let forbids = |control: &CacheControl| {
        ["private", "no-store", "no-cache"].iter().any(|name| control.has_key(name))
    };
    let is_pragma =
        || text(headers, "pragma").is_some_and(|pragma| pragma.eq_ignore_ascii_case("no-cache"));
    let says_so = control.map_or_else(is_pragma, forbids)
        || directives(headers, "cdn-cache-control").as_ref().is_some_and(forbids);
    says_so || text(headers, "set-cookie").is_some() || varies_on_everything(headers)
}

impl Freshness {
    /// Returns `None` if the response must not be shared, or could never be used again.
    pub fn of(
        status: u16,
        headers: &[Header],
        ttl: Option<Duration>,
        now: SystemTime,
    ) -> Option<Self> {
        let has = |name: &str| values(headers, name).next().is_some();
        let ttl = ttl.filter(|_| ORDINARY.contains(&status));
        if !(has("cache-control") || has("expires") || ttl.is_some())
            || !ORDINARY.contains(&status) && !IF_MARKED.contains(&status)
        {
            return None;
        }
        let control = cache_control(headers);
        let says = |names: &[&str]| {
            control.as_ref().is_some_and(|control| names.iter().any(|name| control.has_key(name)))
        };
        let is_stream =
            text(headers, "content-type").is_some_and(|kind| kind.starts_with("text/event-stream"));
        if forbids_reuse(control.as_ref(), headers) || is_stream {
            return None;
        }
        // A number or a date that cannot be read means "already stale".
        let seconds = |read: fn(&CacheControl) -> pingora_core::Result<Option<u32>>| {
            read(control.as_ref()?)
                .unwrap_or(Some(0))
                .map(|seconds| Duration::from_secs(seconds.into()))
        };
        let sent = values(headers, "date").next().and_then(date).unwrap_or(now);
        let expires = values(headers, "expires").next().map(|value| {
            date(value).and_then(|end| end.duration_since(sent).ok()).unwrap_or_default()
        });
        let lifetime = seconds(CacheControl::s_maxage)
            .or(seconds(CacheControl::max_age))
            .or(expires)
            .or(ttl)?;
        let stated_age = text(headers, "age").map_or(0, |age| age.parse().unwrap_or(u32::MAX));
        // `Date` is rounded down to the second.
        let apparent_age =
            now.duration_since(sent).unwrap_or_default().saturating_sub(Duration::from_secs(1));
        let stale = |read| {
            seconds(read)
                .filter(|_| !says(&["must-revalidate", "proxy-revalidate", "s-maxage"]))
                .unwrap_or_default()
        };
        let freshness = Self {
            initial_age: apparent_age.max(Duration::from_secs(stated_age.into())),
            lifetime,
            while_revalidating: stale(CacheControl::stale_while_revalidate),
            if_error: stale(CacheControl::stale_if_error),
        };
        let is_usable =
            freshness.initial_age < lifetime + freshness.while_revalidating + freshness.if_error;
        (is_usable || has("etag") || has("last-modified")).then_some(freshness)
    }
}

/// What a request's own `Cache-Control` asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wishes {
    pub no_store: bool,
    pub max_age: Option<Duration>,
}

impl Wishes {
    pub fn of(request: &Request) -> Self {
        if request.header("cache-control").is_none() {
            return Self {
                no_store: false,
                max_age: request.header("pragma").map(|_| Duration::ZERO),
            };
        }
        let Some(control) = cache_control(request.headers) else { return Self::default() };
        let wants_new = control.has_key("no-cache") || control.has_key("min-fresh");
        let max_age = if wants_new { Some(0) } else { control.max_age().unwrap_or(Some(0)) };
        Self {
            no_store: control.no_store(),
            max_age: max_age.map(|seconds| Duration::from_secs(seconds.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::with_request;

    #[test]
    fn only_what_is_marked_as_fresh_and_shareable_is_kept() {
        let now = httpdate::parse_http_date("Mon, 04 Jan 2027 12:00:00 GMT").unwrap();
        let control = |value| ("Cache-Control", value);
        for (status, headers, ttl, expected) in [
            (200, &[control("public, MAX-AGE=60, stale-if-error=5")][..], None, Some([0, 60, 5])),
            (
                200,
                &[control("max-age=60"), control("s-maxage=7, stale-if-error=5"), ("Age", "3")],
                Some(9),
                Some([3, 7, 0]),
            ),
            (
                200,
                &[
                    ("Expires", "Mon, 04 Jan 2027 12:01:00 GMT"),
                    ("Date", "Mon, 04 Jan 2027 11:59:49 GMT"),
                ],
                None,
                Some([10, 71, 0]),
            ),
            (200, &[control("max-age=0"), ("ETag", "\"1\"")], None, Some([0, 0, 0])),
            (200, &[], Some(9), Some([0, 9, 0])),
            (200, &[("Last-Modified", "Mon, 04 Jan 2020 12:00:00 GMT")], None, None),
            (200, &[("Expires", "0")], Some(9), None),
            (200, &[control("max-age=soon")], Some(9), None),
            (200, &[control("max-age=60"), ("Age", "61")], None, None),
            (200, &[control("max-age=60, private=\"x\"")], None, None),
            (200, &[control("no-store")], Some(9), None),
            (200, &[("Set-Cookie", "a=1")], Some(9), None),
            (200, &[("Vary", "Accept, *")], Some(9), None),
            (404, &[], Some(9), None),
            (206, &[control("max-age=60")], None, None),
            (500, &[control("max-age=60")], None, None),
        ] {
            let freshness = with_request("GET /", headers, |message| {
                Freshness::of(status, message.headers, ttl.map(Duration::from_secs), now)
            });
            assert_eq!(
                freshness.map(|kept| [kept.initial_age, kept.lifetime, kept.if_error]
                    .map(|time| time.as_secs())),
                expected,
                "{headers:?}"
            );
        }
    }
}
