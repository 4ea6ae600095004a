//! Reads a list of keys: plain lines, a table or JSON Lines, perhaps compressed.
//!
//! What cannot be read is an error and never skipped, since skipping would deny a key.

use std::io::{BufReader, Cursor, Read};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::lines::{as_text, check_key, for_each_line};
use super::table;
use crate::compression::decompressed;
use crate::key::all_bytes;
use crate::message::Pointer;

const SAMPLE_BYTES: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, schemars::JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// Each line is one key, whatever it contains.
    Lines,
    /// Cells separated by commas, semicolons, tabs or bars.
    Csv,
    /// The same as `csv`.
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
}

impl Reading {
    pub fn read(&self, input: impl Read, sink: &mut dyn FnMut(&str)) -> Result<()> {
        let mut text = as_text(decompressed(input)?);
        let mut sample = Vec::new();
        text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        let format =
            self.format.map_or_else(|| self.guess_format(&String::from_utf8_lossy(&sample)), Ok)?;
        let input = Cursor::new(sample.clone()).chain(text);
        match format {
            Format::Lines if self.format.is_none() => {
                for_each_line(input, |line| read_line_or_row(line, sink))
            }
            Format::Lines => for_each_line(input, |line| check_key(line).map(&mut *sink)),
            Format::Csv | Format::Tsv => table::read(
                &sample,
                BufReader::with_capacity(1 << 16, input),
                self.column.as_deref(),
                sink,
            ),
            Format::Jsonl => {
                let field = self
                    .column
                    .as_deref()
                    .context("this is JSON Lines; name the field with the keys as `column`")?;
                let pointer = format!("/{}", field.strip_prefix('/').unwrap_or(field));
                let pointer = Pointer::try_from(pointer).map_err(anyhow::Error::msg)?;
                for_each_line(input, |line| read_json(line, field, &pointer, sink))
            }
        }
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
            !starts_with(&["pk\x03\x04", "sqlite format"]),
            "this is a workbook, an archive or a database; save the keys as text or CSV"
        );
        ensure!(
            !starts_with(&["[\"", "[{", "[ "]) && first != "[" && first != "{",
            "line 1: this is one JSON document; give one object or key on each line, as `jq -c '.[]'` prints them"
        );
        let is_table = || {
            table::DELIMITERS
                .iter()
                .any(|delimiter| mostly(&|line| line.as_bytes().contains(delimiter)))
                || mostly(&|line| line.starts_with('"'))
        };
        Ok(match () {
            () if first.starts_with('{') && first.ends_with('}')
                || mostly(&|line| line.starts_with("{\"")) =>
            {
                Format::Jsonl
            }
            () if self.column.is_some() || is_table() => Format::Csv,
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
            check_key(line)?.split([',', ';', '\t', '|']).map(|cell| cell.trim().trim_matches('"'));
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
    found.map_err(|error| anyhow!("this is not a JSON object with a key in {field:?}: {error}"))?;
    ensure!(has_field, "there is no field {field:?}");
    checked
}
