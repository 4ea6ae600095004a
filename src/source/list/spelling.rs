//! Turns the text in a list into the keys that it may stand for.

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::key::all_bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, schemars::JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Decode {
    /// `%40` is `@`, and `+` may be a space.
    Url,
}

pub(super) fn decoded(text: &str, Decode::Url: Decode, sink: &mut dyn FnMut(&str)) {
    sink(&percent_decode_str(text).decode_utf8_lossy());
    if text.contains('+') {
        sink(&percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy());
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The integer in `007`, `7.0` or `-7`, without its padding.
pub(super) fn as_integer(text: &str) -> Option<&str> {
    let whole = match text.as_bytes() {
        [b'-' | b'0'..=b'9', .., b'0'] => text
            .split_once('.')
            .filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'))
            .map_or(text, |(whole, _)| whole),
        [b'-' | b'0'..=b'9', ..] => text,
        _ => return None,
    };
    let padding = whole.len() - whole.trim_start_matches('0').len();
    is_digits(whole.strip_prefix('-').unwrap_or(whole))
        .then(|| &whole[padding.min(whole.len() - 1)..])
}

/// Passes the text, and what it is without escapes or a count. A key too many does no harm.
pub(super) fn all_readings(text: &str, sink: &mut dyn FnMut(&str)) {
    sink(text);
    if all_bytes(text, |byte| (byte != b'%') & (byte != b':') & (byte != b'\\') & (byte != b'+')) {
        return;
    }
    let mut other = |reading: &str| {
        if reading != text && !reading.is_empty() && !reading.contains(['\n', '\r']) {
            sink(reading);
        }
    };
    other(&percent_decode_str(text).decode_utf8_lossy());
    // R writes 100000 as 1e+05.
    if let Ok(number) = text.parse::<f64>() {
        other(&number.to_string());
    }
    // Databases double a backslash in their dumps.
    other(&text.replace("\\\\", "\\"));
    if let Some((key, _)) = text.rsplit_once(':').filter(|(_, count)| is_digits(count)) {
        other(key);
    }
}
