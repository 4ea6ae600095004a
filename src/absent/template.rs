//! One absent answer of the service, in a form that can be repeated for other requests.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Case;
use super::echo::{Echo, Source};
use super::fresh::IdForm;
use super::text::{Comparison, Filling, MAX_HOLES, Misfit, Text};
use crate::message::{Content, Deflated, Gzip, Response, Wire, accepts_coding, status_has_body};
use crate::route::Subject;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template {
    pub(super) status: u16,
    reason: String,
    headers: Vec<(String, Value)>,
    body: Text,
    forms: Vec<IdForm>,
    /// What it repeats of a request.
    pub(super) sources: Vec<Source>,
    is_head: bool,
    /// Whether the service has compressed this answer for any client.
    is_compressed: bool,
    #[serde(skip)]
    pub(super) is_written: bool,
    /// The fixed bytes of each part of the body.
    #[serde(skip)]
    deflated: Arc<OnceLock<Vec<Deflated>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Value {
    Text(Text),
    Date,
    BodyLength,
    HeadLength(HeadLength),
    /// An optional header that has differed between answers.
    Omitted,
}

/// The `Content-Length` of an answer to HEAD, whose unseen body may repeat the key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct HeadLength {
    key_length: i64,
    length: i64,
    /// Unknown until keys of two lengths have been seen.
    echoes: Option<i64>,
}

impl HeadLength {
    fn observed(case: &Case, digits: &[u8]) -> Option<Self> {
        let length: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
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

/// A response of the service, decoded, and without the headers that are never repeated.
pub(super) struct Sample<'a> {
    status: u16,
    reason: &'a str,
    headers: Vec<(&'a str, &'a [u8])>,
    body: Cow<'a, [u8]>,
    is_compressed: bool,
    /// By the service's clock, if it tells.
    time: SystemTime,
    /// Why this answer may go to nobody else.
    pub obstacle: Option<&'static str>,
}

impl<'a> Sample<'a> {
    pub fn new(
        response: &'a Response,
        is_head: bool,
        wall_clock: SystemTime,
    ) -> Result<Self, &'static str> {
        let content: &Content =
            response.content.as_ref().ok_or("the absent answer is larger than 1 MiB")?;
        let is_kept = |name: &str| {
            Subject::of(name) != Subject::Quota
                && (is_head || !name.eq_ignore_ascii_case("content-encoding"))
        };
        let headers = content.headers.iter().map(|(name, value)| (&**name, &**value));
        let body = if is_head { Cow::default() } else { content.decoded_body()? };
        let date = content.values("date").next().and_then(|date| str::from_utf8(date).ok());
        let obstacle = if content.values("set-cookie").next().is_some() {
            Some("the absent answer sets a cookie")
        } else {
            crate::message::varies_on_everything(&content.header_views())
                .then_some("the absent answer says Vary: *")
        };
        Ok(Self {
            status: response.status,
            reason: &content.reason,
            headers: headers.filter(|(name, _)| is_kept(name)).collect(),
            is_compressed: !is_head && matches!(body, Cow::Owned(_)),
            body,
            time: date.and_then(|date| httpdate::parse_http_date(date).ok()).unwrap_or(wall_clock),
            obstacle,
        })
    }
}

/// Whether answers that differ only in this header are one answer.
fn is_optional(name: &str) -> bool {
    ["etag", "age", "content-length"].iter().any(|own| name.eq_ignore_ascii_case(own))
        || Subject::of(name) != Subject::Content
}

impl Template {
    /// The error says why this answer can never be repeated.
    pub(super) fn infer(case: &Case, sample: &Sample) -> Result<Self, &'static str> {
        sample.obstacle.map_or(Ok(()), Err)?;
        let (is_head, echoes) = (case.plain.request.is_head(), Echo::candidates(case));
        let value_of = |name: &str, value: &[u8]| match &*name.to_ascii_lowercase() {
            "date" => Value::Date,
            "content-length" if is_head => {
                HeadLength::observed(case, value).map_or(Value::Omitted, Value::HeadLength)
            }
            "content-length" => Value::BodyLength,
            _ => Value::Text(Text::infer(value, name, &echoes, sample.time)),
        };
        let headers =
            sample.headers.iter().map(|(name, value)| ((*name).into(), value_of(name, value)));
        let body = Text::infer(&sample.body, "", &echoes, sample.time);
        if body.0.len() > MAX_HOLES {
            return Err("the absent answer repeats the request in too many places");
        }
        let template = Self::new(sample.status, sample.reason, headers.collect(), body, is_head);
        match template.sources.iter().all(|source| source.marks(case).is_some()) {
            true => Ok(Self { is_compressed: sample.is_compressed, ..template }),
            false => Err("the absent answer repeats a key that may need escaping"),
        }
    }

    /// An answer that the operator wrote, for a service whose own cannot be learned.
    pub fn written(status: http::StatusCode, headers: &[(String, String)], body: &[u8]) -> Self {
        let texts = headers
            .iter()
            .map(|(name, text)| (name.clone(), Value::Text(Text::written(text.as_bytes()))));
        let headers = [("Date".into(), Value::Date)].into_iter().chain(texts).collect();
        let reason = status.canonical_reason().unwrap_or_default();
        Self {
            is_written: true,
            ..Self::new(status.as_u16(), reason, headers, Text::written(body), false)
        }
    }

    fn new(
        status: u16,
        reason: &str,
        mut headers: Vec<(String, Value)>,
        body: Text,
        is_head: bool,
    ) -> Self {
        if !is_head
            && status_has_body(status)
            && !headers.iter().any(|header| matches!(header.1, Value::BodyLength))
        {
            headers.push(("Content-Length".into(), Value::BodyLength));
        }
        let mut template = Self {
            status,
            reason: reason.into(),
            headers,
            body,
            forms: Vec::new(),
            sources: Vec::new(),
            is_head,
            is_compressed: false,
            is_written: false,
            deflated: Arc::default(),
        };
        for source in template.texts().flat_map(Text::sources).collect::<Vec<_>>() {
            if !template.sources.contains(&source) {
                template.sources.push(source);
            }
        }
        template
    }

    fn texts(&self) -> impl Iterator<Item = &Text> {
        let headers = self.headers.iter().filter_map(|(_, value)| match value {
            Value::Text(text) => Some(text),
            _ => None,
        });
        headers.chain([&self.body])
    }

    /// Counts the compressed copy as if it were as large as the body.
    pub(super) fn size_bytes(&self) -> usize {
        self.texts().map(Text::size_bytes).sum::<usize>() << usize::from(self.is_compressed)
    }

    /// Returns this template, amended so that it also gives the sample, if the two are one answer.
    pub(super) fn fit(
        &self,
        case: &Case,
        sample: &Sample,
        may_add_ids: bool,
    ) -> Result<Self, Misfit> {
        let is_head = case.plain.request.is_head();
        // A written answer stands for any with its status, unless that is a success.
        let is_stand_in = self.is_written && self.status >= 300;
        if sample.status != self.status
            || !self.is_written && (is_head, sample.reason) != (self.is_head, &self.reason)
        {
            return Err(Misfit::Differs);
        }
        let mut comparison = Comparison::new(case, sample.time, &self.forms);
        let body = match is_stand_in || is_head {
            true => self.body.clone(),
            false => {
                comparison.fit(&self.body, "", &sample.body, may_add_ids && !self.is_written)?
            }
        };
        let is_compressed = self.is_compressed | sample.is_compressed;
        let mut fitted = Self { body, is_compressed, ..self.clone() };
        if !self.is_written {
            fitted.fit_headers(&mut comparison, sample, may_add_ids)?;
        }
        if fitted.body.0.len() != self.body.0.len() {
            fitted.deflated = Arc::default();
        }
        Ok(Self { forms: comparison.forms, ..fitted })
    }

    fn fit_headers<'a>(
        &mut self,
        comparison: &mut Comparison<'a>,
        sample: &'a Sample,
        may_add_ids: bool,
    ) -> Result<(), Misfit> {
        let (case, mut unmatched) = (comparison.case, sample.headers.clone());
        // Leaving out what the service repeats from the request would be noticed.
        let may_omit = |name: &str, seen: Option<&[u8]>| {
            is_optional(name) && !seen.is_some_and(|value| case.has_sent(value))
        };
        for (name, value) in &mut self.headers {
            let place = unmatched.iter().position(|seen| seen.0.eq_ignore_ascii_case(name));
            let seen = place.map(|place| unmatched.remove(place).1);
            let fitted = match (&*value, seen) {
                (Value::BodyLength, _) | (Value::Date, Some(_)) => continue,
                (Value::HeadLength(own), Some(digits)) => {
                    let fitted =
                        HeadLength::observed(case, digits).and_then(|seen| own.fitted_to(seen));
                    fitted.map(Value::HeadLength).ok_or(Misfit::Differs)
                }
                (Value::Text(text), Some(bytes)) => {
                    let may_add_ids = match Subject::of(name) {
                        Subject::Exchange => true,
                        _ => may_add_ids && !is_optional(name),
                    };
                    let mut attempt = comparison.clone();
                    let fitted = attempt.fit(text, name, bytes, may_add_ids);
                    fitted.map(Value::Text).inspect(|_| *comparison = attempt)
                }
                _ => Err(Misfit::Differs),
            };
            let is_echo = matches!(value, Value::Text(text) if text.sources().next().is_some());
            *value = match fitted {
                Err(_) if !is_echo && may_omit(name, seen) => Value::Omitted,
                fitted => fitted?,
            };
        }
        let is_rest_optional = unmatched.iter().all(|(name, value)| may_omit(name, Some(value)));
        is_rest_optional.then_some(()).ok_or(Misfit::Differs)
    }

    /// Whether to send the body in gzip. Returns `None` if the client takes neither that nor none.
    pub(super) fn uses_gzip(&self, case: &Case) -> Option<bool> {
        let accepts = |coding| accepts_coding(case.plain.request, coding);
        match self.is_compressed && !case.plain.request.is_head() {
            false => Some(false),
            true if accepts("gzip") == Some(true) => Some(true),
            true => accepts("identity").unwrap_or(true).then_some(false),
        }
    }

    /// Writes the whole answer.
    pub fn render(
        &self,
        case: &Case,
        date: &str,
        wall_clock: &dyn Fn() -> SystemTime,
        wire: &mut Wire,
    ) {
        let ids: Vec<_> = self.forms.iter().map(IdForm::generate).collect();
        let (filling, parts) = (Filling { case, ids: &ids, wall_clock }, &self.body.0);
        let (mut filled, mut ends) =
            (std::mem::take(&mut wire.scratch), SmallVec::<[usize; 16]>::new());
        filled.clear();
        ends.push(0);
        for part in parts {
            part.hole.render(&filling, &mut filled);
            ends.push(filled.len());
        }
        let holes = ends.windows(2).map(|ends| &filled[ends[0]..ends[1]]);
        let gzip = (self.uses_gzip(case) == Some(true)).then(|| {
            let deflate = || parts.iter().map(|part| Deflated::new(&part.fixed)).collect();
            Gzip(self.deflated.get_or_init(deflate).iter().zip(holes.clone()))
        });
        let plain_length =
            || parts.iter().map(|part| part.fixed.len()).sum::<usize>() + filled.len();
        let length = gzip.as_ref().map_or_else(plain_length, Gzip::length);

        let mut digits = itoa::Buffer::new();
        wire.status_line(self.status, &self.reason);
        for (name, value) in &self.headers {
            match value {
                Value::Text(text) => wire.header_with(name, |out| text.render(&filling, out)),
                Value::Date => wire.header(name, date.as_bytes()),
                Value::BodyLength => wire.header(name, digits.format(length).as_bytes()),
                Value::HeadLength(length) => wire.header(
                    name,
                    digits.format(length.for_key(case.key_length() as i64)).as_bytes(),
                ),
                Value::Omitted => {}
            }
        }
        if gzip.is_some() {
            wire.header("Content-Encoding", b"gzip");
        }
        wire.end_head(false);
        if !case.plain.request.is_head() {
            wire.body_with(length, |out| match gzip {
                Some(gzip) => gzip.write(out),
                None => parts.iter().zip(holes).for_each(|(part, hole)| {
                    out.extend_from_slice(&part.fixed);
                    out.extend_from_slice(hole);
                }),
            });
        }
        wire.scratch = filled;
    }
}
