//! One absent answer of the service, in a form that can be repeated for other keys.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Case;
use super::text::{Text, occurrences};
use crate::message::{Content, Wire, status_has_body, varies_on_everything};

const MAX_FRAGMENTS: usize = 512;

#[derive(Clone, Debug)]
pub struct Template {
    status: u16,
    reason: String,
    headers: Vec<(String, Value)>,
    body: Text,
    lacks_length: bool,
    echoes_key: bool,
    /// Incidental request values that the answer contained. It is only for requests that share them.
    pins: Vec<(String, Vec<u8>)>,
    written: bool,
}

#[derive(Clone, Debug)]
enum Value {
    Text(Text),
    Date,
    BodyLength,
    HeadLength(HeadLength),
}

/// The `Content-Length` of an answer to HEAD, whose unseen body may repeat the key.
#[derive(Clone, Copy, Debug)]
struct HeadLength {
    key_length: i64,
    length: i64,
    /// Unknown until keys of two lengths have been seen.
    echoes: Option<i64>,
}

impl HeadLength {
    fn observed(case: &Case, content: &Content) -> Option<Self> {
        let length: u32 =
            str::from_utf8(content.values("content-length").next()?).ok()?.parse().ok()?;
        Some(Self { key_length: case.key_length() as i64, length: length.into(), echoes: None })
    }

    fn for_key(self, key_length: i64) -> i64 {
        self.length + self.echoes.unwrap_or(0) * (key_length - self.key_length)
    }

    /// The rule that explains both this length and the other, if there is one.
    fn fitted_to(self, other: Self) -> Option<Self> {
        let slope = (other.length - self.length).checked_div(other.key_length - self.key_length);
        let fitted = Self { echoes: self.echoes.or(slope.filter(|slope| *slope >= 0)), ..self };
        (fitted.for_key(other.key_length) == other.length).then_some(fitted)
    }
}

impl Template {
    /// The error says why this answer can never be repeated.
    pub(super) fn infer(
        case: &Case,
        status: u16,
        content: &Content,
        now: SystemTime,
    ) -> Result<Self, &'static str> {
        if content.values("set-cookie").next().is_some() {
            return Err("the absent answer sets a cookie");
        }
        if varies_on_everything(&content.header_views()) {
            return Err("the absent answer says Vary: *");
        }
        // Each is searched for in the whole answer.
        if case.incidentals().flat_map(|(_, value)| fragments(value)).count() > MAX_FRAGMENTS {
            return Err("the request's headers have too many parts");
        }
        let is_head = case.plain.request.is_head();
        let value_of = |name: &str, value: &[u8]| match name.to_ascii_lowercase().as_str() {
            "date" => Some(Value::Date),
            "content-length" if is_head => {
                HeadLength::observed(case, content).map(Value::HeadLength)
            }
            "content-length" => Some(Value::BodyLength),
            name if is_volatile(name) && !case.request_ids().any(|id| id.value == value) => None,
            _ => Some(Value::Text(Text::infer(value, case))),
        };
        let headers = content.headers.iter();
        let headers =
            headers.filter_map(|(name, value)| Some((name.clone(), value_of(name, value)?)));
        let mut template =
            Self::new(status, &content.reason, headers.collect(), Text::infer(&content.body, case));
        if spellings_of_today(now).iter().any(|today| template.contains(today.as_bytes())) {
            return Err("the absent answer contains the date or time");
        }
        let repeated = case
            .incidentals()
            .filter(|(_, value)| fragments(value).any(|fragment| template.contains(fragment)));
        template.pins = repeated.map(|(name, value)| (name.into(), value.into())).collect();
        Ok(template)
    }

    /// An answer that the operator wrote, for a service whose own cannot be learned.
    pub fn written(status: http::StatusCode, headers: &[(String, String)], body: &str) -> Self {
        let mut all = vec![("Date".into(), Value::Date)];
        all.extend(
            headers.iter().map(|(name, text)| (name.clone(), Value::Text(Text::written(text)))),
        );
        if status_has_body(status.as_u16()) {
            all.push(("Content-Length".into(), Value::BodyLength));
        }
        let reason = status.canonical_reason().unwrap_or_default();
        Self { written: true, ..Self::new(status.as_u16(), reason, all, Text::written(body)) }
    }

    fn new(status: u16, reason: &str, headers: Vec<(String, Value)>, body: Text) -> Self {
        let has_length = headers.iter().any(|header| matches!(header.1, Value::BodyLength));
        let mut template = Self {
            status,
            reason: reason.into(),
            headers,
            body,
            lacks_length: !has_length && status_has_body(status),
            echoes_key: false,
            pins: Vec::new(),
            written: false,
        };
        let echoes_key = template.texts().any(Text::echoes_key);
        template.echoes_key = echoes_key;
        template
    }

    fn texts(&self) -> impl Iterator<Item = &Text> {
        let headers = self.headers.iter().filter_map(|(_, value)| match value {
            Value::Text(text) => Some(text),
            _ => None,
        });
        headers.chain([&self.body])
    }

    fn contains(&self, needle: &[u8]) -> bool {
        self.texts()
            .flat_map(Text::fixed_parts)
            .any(|part| occurrences(part, needle).next().is_some())
    }

    pub(super) fn size_bytes(&self) -> usize {
        const PER_PART: usize = 96;
        let parts = self.texts().flat_map(Text::fixed_parts);
        parts.chain(self.pins.iter().map(|pin| &*pin.1)).map(|part| part.len() + PER_PART).sum()
    }

    pub(super) fn applies_to(&self, case: &Case) -> bool {
        let shares = |(name, value): &(String, Vec<u8>)| {
            case.incidentals().any(|own| own.0.eq_ignore_ascii_case(name) && own.1 == value)
        };
        (!self.echoes_key || case.shape.is_safe_to_echo()) && self.pins.iter().all(shares)
    }

    /// Whether the service's answer is the one that this template gives.
    pub(super) fn agrees(&self, case: &Case, status: u16, content: Option<&Content>) -> bool {
        let is_head = case.plain.request.is_head();
        let same_body = |content: &Content| is_head || content.body == self.body.rendered(case);
        if self.written {
            // A 200 alone does not tell absent from present.
            return status == self.status && (status >= 300 || content.is_some_and(same_body));
        }
        let Some(content) = content else { return false };
        let same_length = !is_head
            || match (self.head_length(), HeadLength::observed(case, content)) {
                (Some(own), Some(seen)) => own.fitted_to(seen).is_some(),
                (own, seen) => own.is_none() && seen.is_none(),
            };
        let own = self.headers.iter().filter_map(|(name, value)| match value {
            Value::Text(text) => Some((name.as_str(), text.rendered(case))),
            _ => None,
        });
        let seen = content.headers.iter().map(|(name, value)| (name.as_str(), value.clone()));
        (status, &content.reason) == (self.status, &self.reason)
            && same_length
            && same_body(content)
            && stable(own) == stable(seen)
    }

    /// Takes from an agreeing answer what one answer alone could not show.
    pub(super) fn refine(&mut self, case: &Case, content: &Content) {
        if self.written {
            return;
        }
        self.headers.retain_mut(|(name, value)| match value {
            Value::Text(tag) if name.eq_ignore_ascii_case("etag") => {
                content.values("etag").eq([tag.rendered(case).as_slice()])
            }
            Value::HeadLength(own) => {
                let seen = HeadLength::observed(case, content);
                *own = seen.and_then(|seen| own.fitted_to(seen)).unwrap_or(*own);
                true
            }
            _ => true,
        });
    }

    fn head_length(&self) -> Option<HeadLength> {
        self.headers.iter().find_map(|(_, value)| match value {
            Value::HeadLength(length) => Some(*length),
            _ => None,
        })
    }

    /// Writes the whole answer.
    pub fn render(&self, case: &Case, date: &str, wire: &mut Wire) {
        let body_length = self.body.length(case);
        let mut digits = itoa::Buffer::new();
        wire.status_line(self.status, &self.reason);
        for (name, value) in &self.headers {
            match value {
                Value::Text(text) => wire.header_with(name, |out| text.render(case, out)),
                Value::Date => wire.header(name, date.as_bytes()),
                Value::BodyLength => wire.header(name, digits.format(body_length).as_bytes()),
                Value::HeadLength(length) => {
                    let length = length.for_key(case.key_length() as i64);
                    wire.header(name, digits.format(length).as_bytes());
                }
            }
        }
        let has_body = !case.plain.request.is_head();
        wire.end_head(has_body && self.lacks_length);
        if has_body {
            wire.body_with(body_length, |out| self.body.render(case, out));
            wire.end_body(&[]);
        }
    }
}

/// A value, and the parts of it that a service may single out, such as one address of a list.
fn fragments(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let parts = value.split(|byte| b",;=\"".contains(byte)).map(<[u8]>::trim_ascii);
    parts.filter(|part| part.len() > 6).chain((value.len() > 2).then_some(value))
}

/// The headers that must be the same from one answer to the next, in a fixed order.
fn stable<'a>(headers: impl Iterator<Item = (&'a str, Vec<u8>)>) -> Vec<(String, Vec<u8>)> {
    let mut headers: Vec<_> = headers
        .map(|(name, value)| (name.to_ascii_lowercase(), value))
        .filter(|(name, _)| {
            !matches!(&**name, "date" | "etag" | "content-length") && !is_volatile(name)
        })
        .collect();
    headers.sort_by(|a, b| a.0.cmp(&b.0));
    headers
}

/// Whether a lower-case name is that of a request id or a timing, which belong to one request.
fn is_volatile(name: &str) -> bool {
    const WORDS: [&str; 13] = [
        "request-id",
        "requestid",
        "correlation",
        "trace",
        "cf-ray",
        "x-amz-id-2",
        "x-amz-cf-id",
        "server-timing",
        "runtime",
        "response-time",
        "process-time",
        "service-time",
        "elapsed",
    ];
    WORDS.iter().any(|word| name.contains(word))
}

/// Answers that come within one second agree even if they tell the time, so we look for it.
fn spellings_of_today(now: SystemTime) -> Vec<String> {
    const DAY: Duration = Duration::from_secs(86_400);
    let seconds = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let mut spellings = vec![format!("{:06}", seconds / 10_000)];
    // The service may be in any time zone.
    for day in [now - DAY / 2, now, now + DAY / 2] {
        spellings.push(httpdate::fmt_http_date(day)[5..16].into());
        spellings.push(humantime::format_rfc3339_seconds(day).to_string()[..10].into());
    }
    spellings
}
