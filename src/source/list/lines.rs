//! Text, line by line.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};

use crate::key::all_bytes;

/// Stands for each byte that is not UTF-8, which is a fault only within a key.
const NOT_UTF8: u8 = 0x1a;
const MAX_LINE_BYTES: usize = 1 << 20;

/// UTF-8, or whatever a byte order mark says.
pub fn as_text(input: impl Read) -> impl Read {
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    // Into a tiny buffer, the decoder can cut its last letter short.
    BufReader::new(decoder.utf8_passthru(true).strip_bom(true).build(input))
}

pub fn check_key(key: &str) -> Result<&str> {
    if !all_bytes(key, |byte| (byte >= b' ') | (byte == b'\t')) {
        ensure!(
            !key.as_bytes().contains(&NOT_UTF8),
            "this is not UTF-8; save the file in that encoding"
        );
        bail!("a key contains a line break or a control character");
    }
    Ok(key)
}

/// Passes each line that is not blank. A line ends at LF, CRLF or CR.
pub fn for_each_line(input: impl Read, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let mut input = BufReader::with_capacity(1 << 17, input);
    let (mut pending, mut number, mut after_cr) = (Vec::new(), 1u64, false);
    loop {
        let more = input.fill_buf()?;
        let count = more.len();
        pending.extend_from_slice(if count == 0 { b"\n" } else { more });
        input.consume(count);
        let whole = memchr::memrchr2(b'\n', b'\r', &pending).map_or(0, |last| last + 1);
        let text = match str::from_utf8(&pending[..whole]) {
            Ok(text) => text,
            Err(_) => &pending[..whole].utf8_chunks().fold(String::new(), |mut text, chunk| {
                text.push_str(chunk.valid());
                text.extend(chunk.invalid().iter().map(|_| char::from(NOT_UTF8)));
                text
            }),
        };
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()) {
            let (line, is_cr) = (&text[start..end], pending[end] == b'\r');
            if !line.trim_start().is_empty() {
                take(line).with_context(|| format!("line {number}"))?;
            }
            number += u64::from(is_cr || !after_cr || end > start);
            (start, after_cr) = (end + 1, is_cr);
        }
        pending.drain(..whole);
        if pending.len() > MAX_LINE_BYTES {
            bail!("line {number} is longer than 1 MiB");
        }
        if count == 0 {
            return Ok(());
        }
    }
}
