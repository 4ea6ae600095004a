//! A time in an answer that keeps its distance from the moment of the answer.

use std::io::Write;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use regex::bytes::{Captures, Regex};
use serde::{Deserialize, Serialize};

/// The service may read its clock this many seconds before or after it writes `Date`.
const TOLERANCE: i64 = 2;
/// Time zones and round lifetimes are multiples of this many seconds.
const STEP: i64 = 15 * 60;
const DAY: i64 = 24 * 3600;
const MAX_BYTES: usize = 40;

static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u)
        (?<http> [A-Z][a-z]{2},\ \d\d\ [A-Z][a-z]{2}\ \d{4}\ \d\d:\d\d:\d\d\ GMT)
        | (?: (?<iso> \d{4}-\d\d-\d\d[T\ ]\d\d:\d\d:\d\d) | \b(?<epoch> \d{10}) (?<millis> \d{3})? \b)
          (?: \. (?<fraction> \d{1,9}))?";
    Regex::new(pattern).expect("a valid pattern")
});

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Timestamp {
    style: Style,
    fraction_digits: usize,
    offset_seconds: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Style {
    Http,
    /// With this byte between the date and the time.
    Iso(u8),
    Seconds,
    Milliseconds,
}

fn seconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64
}

impl Timestamp {
    /// Answers within one second agree even if they tell the time, so a single one must show it.
    /// Any future time in `Expires` is taken to move; elsewhere, only one near a round offset.
    pub fn find_all(bytes: &[u8], now: SystemTime, is_expiry: bool) -> Vec<(Range<usize>, Self)> {
        let moving = TIMESTAMP.captures_iter(bytes).filter_map(|found| {
            let own = Self::read(&found, now)?;
            let round = (own.offset_seconds + STEP / 2).div_euclid(STEP) * STEP;
            let offset_seconds = match own.offset_seconds {
                offset if (offset - round).abs() <= TOLERANCE && round.abs() <= DAY => round,
                offset @ 0..=0x7fff_ffff if is_expiry => offset,
                _ => return None,
            };
            Some((found.get(0)?.range(), Self { offset_seconds, ..own }))
        });
        moving.collect()
    }

    fn read(found: &Captures, now: SystemTime) -> Option<Self> {
        let text = |name| str::from_utf8(found.name(name)?.as_bytes()).ok();
        let (style, time) = if let Some(date) = text("http") {
            (Style::Http, seconds(httpdate::parse_http_date(date).ok()?))
        } else if let Some(date) = text("iso") {
            (Style::Iso(date.as_bytes()[10]), seconds(humantime::parse_rfc3339_weak(date).ok()?))
        } else {
            (
                text("millis").map_or(Style::Seconds, |_| Style::Milliseconds),
                text("epoch")?.parse().ok()?,
            )
        };
        let fraction_digits = text("fraction").map_or(0, str::len);
        Some(Self { style, fraction_digits, offset_seconds: time - seconds(now) })
    }

    /// The length of this timestamp at the start of `bytes`, if it stands there.
    pub fn length_in(self, bytes: &[u8], now: SystemTime) -> Option<usize> {
        let found = TIMESTAMP.captures(&bytes[..bytes.len().min(MAX_BYTES)])?;
        let (seen, place) = (Self::read(&found, now)?, found.get(0)?);
        let is_on_time = (seen.offset_seconds - self.offset_seconds).abs() <= TOLERANCE;
        (place.start() == 0 && seen.style == self.style && is_on_time).then_some(place.end())
    }

    pub fn render(self, now: SystemTime, out: &mut Vec<u8>) {
        let whole = (seconds(now) + self.offset_seconds).max(0) as u64;
        let time = UNIX_EPOCH + Duration::from_secs(whole);
        let nanoseconds = now.duration_since(UNIX_EPOCH).unwrap_or_default().subsec_nanos();
        match self.style {
            Style::Http => write!(out, "{}", httpdate::HttpDate::from(time)),
            Style::Iso(separator) => {
                let text = humantime::format_rfc3339_seconds(time).to_string();
                write!(out, "{}{}{}", &text[..10], char::from(separator), &text[11..19])
            }
            Style::Seconds => write!(out, "{whole}"),
            Style::Milliseconds => write!(out, "{whole}{:03}", nanoseconds / 1_000_000),
        }
        .expect("a vector takes every write");
        if self.fraction_digits > 0 {
            out.extend(format!(".{nanoseconds:09}").bytes().take(1 + self.fraction_digits));
        }
    }
}
