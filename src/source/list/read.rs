//! Reads a list of keys: plain lines, a table or JSON Lines, perhaps compressed.
//!
//! An ambiguous line gives all its readings. What cannot be read is an error and never skipped,
//! since skipping would deny a key.

use std::io::{Cursor, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::lines::{as_text, check_key, for_each_line};
use super::spelling::{Decode, all_readings, as_integer, decoded};
use super::table;
use crate::compression::decompressed;
use crate::key::all_bytes;
use crate::message::Pointer;
use crate::source::{Extract, Numbers};

const SAMPLE_BYTES: u64 = 1 << 16;
/// A list of numbers may have this many titles, rules and footers.
const MAX_WORDS_AMONG_NUMBERS: u64 = 8;
/// The first bytes of files that are easily taken for lists. `?` stands for any byte.
const OTHER_FORMATS: [(&[u8], &str); 6] = [
    (b"\xfd7zXZ", "compressed with xz; use gzip or zstd, or unpack it with `command`"),
    (b"BZh?1AY&SY", "compressed with bzip2; use gzip or zstd, or unpack it with `command`"),
    (b"PAR1\x15", "a Parquet file; export the keys as text or CSV"),
    (b"PK\x03\x04", "a workbook or a zip archive; save the keys as text or CSV"),
    (b"PGDMP\x01", "a PostgreSQL archive; export the keys with psql"),
    (b"SQLite format 3\0", "a SQLite database; name it with `sqlite`"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, schemars::JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// Each line is one key, whatever it contains.
    Lines,
    /// Cells separated by commas, or else by semicolons, tabs or bars.
    Csv,
    /// Cells separated by tabs.
    Tsv,
    Jsonl,
}

/// How to find the keys in a list.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// By default, the first lines decide.
    pub format: Option<Format>,
    /// A table's header or 1-based position, or a JSON field or pointer.
    pub column: Option<String>,
    pub extract: Option<Extract>,
    pub decode: Option<Decode>,
}

impl Reading {
    /// Also says whether the keys are numbers, and how many were other readings of a table's row.
    pub fn read(&self, input: impl Read, sink: &mut dyn FnMut(&str)) -> Result<(Numbers, u64)> {
        let (mut rows, mut numbers, mut words) = (0u64, 0, 0);
        let surplus = self.read_cells(input, &mut |cell| {
            rows += 1;
            let Some(text) = self.extract.as_ref().map_or(Some(cell), |own| own.key(cell)) else {
                return;
            };
            let integer = as_integer(text);
            *if integer.is_some() { &mut numbers } else { &mut words } += 1;
            integer.into_iter().filter(|integer| *integer != text).for_each(&mut *sink);
            match self.decode {
                Some(decode) => decoded(text, decode, sink),
                None => all_readings(text, sink),
            }
        })?;
        ensure!(rows == 0 || numbers + words > 0, "`extract` matches none of the {rows} rows");
        let is_numeric = words <= MAX_WORDS_AMONG_NUMBERS && numbers > words;
        Ok((if is_numeric { Numbers::Only } else { Numbers::AsStored }, surplus))
    }

    fn read_cells(&self, input: impl Read, sink: &mut dyn FnMut(&str)) -> Result<u64> {
        let mut text = as_text(decompressed(input)?);
        let mut start = Vec::new();
        text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut start)?;
        let starts_with = |magic: &[u8]| {
            start.len() >= magic.len()
                && magic.iter().zip(&start).all(|(own, byte)| own == byte || *own == b'?')
        };
        if let Some((_, what)) = OTHER_FORMATS.iter().find(|(magic, _)| starts_with(magic)) {
            bail!("this is {what}");
        }
        let sample = String::from_utf8_lossy(&start).into_owned();
        let format = self.format.map_or_else(|| self.guess_format(&sample), Ok)?;
        let input = Cursor::new(start).chain(text);
        let read = match format {
            Format::Lines if self.format.is_none() && self.extract.is_none() => {
                for_each_line(input, |line| read_line_or_row(line.trim(), sink))
            }
            Format::Lines => for_each_line(input, |line| check_key(line.trim()).map(&mut *sink)),
            Format::Csv | Format::Tsv => {
                return table::read(&sample, input, self.format, self.column.as_deref(), sink);
            }
            Format::Jsonl => {
                let field = self
                    .column
                    .as_deref()
                    .context("this is JSON Lines; name the field with the keys as `column`")?;
                let pointer = format!("/{}", field.strip_prefix('/').unwrap_or(field));
                let pointer = Pointer::try_from(pointer).map_err(anyhow::Error::msg)?;
                for_each_line(input, |line| read_json(line, field, &pointer, sink))
            }
        };
        read.map(|()| 0)
    }

    fn guess_format(&self, sample: &str) -> Result<Format> {
        let lines: Vec<&str> = sample
            .split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .take(200)
            .collect();
        let first = lines.first().map(|line| line.to_ascii_lowercase()).unwrap_or_default();
        let starts_with = |starts: &[&str]| starts.iter().any(|start| first.starts_with(start));
        let mostly = |holds: &dyn Fn(&str) -> bool| {
            lines.iter().filter(|line| holds(line)).count() * 2 > lines.len()
        };
        ensure!(
            !starts_with(&["<!doctype", "<html", "<?xml"]),
            "line 1: this is a web page or XML, not a list of keys"
        );
        ensure!(
            !starts_with(&["[\"", "[{", "[ "]) && first != "[" && first != "{",
            "line 1: this is one JSON document; give one object or key on each line, as `jq -c '.[]'` prints them"
        );
        let is_table = || {
            table::DELIMITERS.iter().any(|delimiter| mostly(&|line| line.contains(*delimiter)))
                || mostly(&|line| line.starts_with('"'))
        };
        Ok(match () {
            () if first.starts_with('{') && first.ends_with('}')
                || mostly(&|line| line.starts_with("{\"")) =>
            {
                Format::Jsonl
            }
            () if self.column.is_some() || self.extract.is_none() && is_table() => Format::Csv,
            () => Format::Lines,
        })
    }
}

/// A few lines may have a second cell. Both readings are kept, as a key too many does no harm.
fn read_line_or_row(line: &str, sink: &mut dyn FnMut(&str)) -> Result<()> {
    let is_odd = |byte: u8| {
        (byte < b' ') | (byte == b',') | (byte == b';') | (byte == b'|') | (byte == b'"')
    };
    if !all_bytes(line, |byte| !is_odd(byte)) {
        let cells =
            check_key(line)?.split(table::DELIMITERS).map(|cell| cell.trim().trim_matches('"'));
        cells.filter(|cell| !cell.is_empty() && *cell != line).for_each(&mut *sink);
    }
    sink(line);
    Ok(())
}

fn read_json(line: &str, field: &str, pointer: &Pointer, sink: &mut dyn FnMut(&str)) -> Result<()> {
    let (mut has_field, mut checked) = (false, Ok(()));
    let found = pointer.find(line, |value| {
        has_field = true;
        let key = value.as_deref().unwrap_or_default().trim();
        if !key.is_empty() && checked.is_ok() {
            checked = check_key(key).map(&mut *sink);
        }
    });
    ensure!(
        found.is_ok() || !line.contains("NaN") && !line.contains("Infinity"),
        "JSON has no NaN or Infinity; write null instead"
    );
    found.map_err(|error| anyhow!("this is not a JSON object with a key in {field:?}: {error}"))?;
    ensure!(has_field, "there is no field {field:?}");
    checked
}
