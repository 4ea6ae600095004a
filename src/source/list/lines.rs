//! Text, line by line.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::key::all_bytes;

/// Of a line, and of a table's cell.
pub(super) const MAX_LINE_BYTES: usize = 1 << 20;

/// UTF-8, or whatever a byte order mark says.
pub fn as_text(input: impl Read) -> impl Read {
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    // Into a tiny buffer, the decoder can cut its last letter short.
    BufReader::new(decoder.utf8_passthru(true).strip_bom(true).build(input))
}

pub(super) fn check_key(key: &str) -> Result<&str> {
    let is_printable = all_bytes(key, |byte| (byte >= b' ') | (byte == b'\t'));
    ensure!(is_printable, "a key contains a line break or a control character");
    Ok(key)
}

pub(super) fn not_utf8() -> anyhow::Error {
    anyhow!("this is not UTF-8; save the file in that encoding")
}

/// Passes each line that is not blank, trimmed. A line ends at LF, CRLF or CR.
pub fn for_each_line(input: impl Read, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let mut input = BufReader::with_capacity(1 << 17, input);
    let (mut pending, mut number, mut after_cr) = (Vec::new(), 1u64, false);
    loop {
        let more = input.fill_buf()?;
        let count = more.len();
        pending.extend_from_slice(if count == 0 { b"\n" } else { more });
        input.consume(count);
        let whole = memchr::memrchr2(b'\n', b'\r', &pending).map_or(0, |last| last + 1);
        // Up to a byte that is not UTF-8, so that the error can name its line.
        let text = str::from_utf8(&pending[..whole]).unwrap_or_else(|error| {
            str::from_utf8(&pending[..error.valid_up_to()]).unwrap_or_default()
        });
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()) {
            let (line, is_cr) = (text[start..end].trim(), pending[end] == b'\r');
            if !line.is_empty() {
                take(line).with_context(|| format!("line {number}"))?;
            }
            number += u64::from(is_cr || !after_cr || end > start);
            (start, after_cr) = (end + 1, is_cr);
        }
        if text.len() < whole {
            return Err(not_utf8().context(format!("line {number}")));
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
