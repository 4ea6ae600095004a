//! Reads one column of a CSV or TSV file, as spreadsheets and scripts save them.

use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};
use csv_core::ReadFieldResult;

use super::lines::{MAX_LINE_BYTES, check_key, not_utf8};

pub(super) const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header may follow this many title rows.
const SAMPLED_ROWS: usize = 100;
const MAX_CELLS: usize = 20_000;

struct Rows<R> {
    input: R,
    parser: csv_core::Reader,
    /// The current row's cells, one after another, and where each ends.
    bytes: Vec<u8>,
    ends: Vec<usize>,
    line: u64,
}

impl<R: BufRead> Rows<R> {
    fn new(input: R, delimiter: u8) -> Self {
        let parser = csv_core::ReaderBuilder::new().delimiter(delimiter).build();
        Self { input, parser, bytes: vec![0; MAX_LINE_BYTES], ends: Vec::new(), line: 1 }
    }

    /// Says whether there was another row.
    fn advance(&mut self) -> Result<bool> {
        self.ends.clear();
        while self.ends.len() < MAX_CELLS {
            let line = self.parser.line();
            match self.read_cell().with_context(|| format!("line {line}"))? {
                None => return Ok(false),
                Some(true) => return Ok(true),
                Some(false) => {}
            }
        }
        bail!("line {} has more than {MAX_CELLS} cells", self.line)
    }

    /// Says whether the cell ends its row, if there is one.
    fn read_cell(&mut self) -> Result<Option<bool>> {
        let start = self.ends.last().copied().unwrap_or(0);
        let (mut end, mut last_byte, mut has_begun) = (start, 0, false);
        loop {
            let input = self.input.fill_buf()?;
            // A quote after padding still opens a quoted cell.
            if !has_begun && input.first() == Some(&b' ') {
                self.input.consume(1);
                continue;
            }
            has_begun = true;
            let (result, read, written) = self.parser.read_field(input, &mut self.bytes[end..]);
            let separator =
                usize::from(read > 0 && matches!(result, ReadFieldResult::Field { .. }));
            last_byte =
                input[..read - separator].trim_ascii_end().last().copied().unwrap_or(last_byte);
            self.line = self.parser.line() - u64::from(input[..read].ends_with(b"\n"));
            self.input.consume(read);
            end += written;
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull => {
                    bail!("a row is longer than 1 MiB; is a quote not closed?")
                }
                ReadFieldResult::End => return Ok(None),
                ReadFieldResult::Field { record_end } => {
                    // The parser would take a stray quote, and swallow the rows that follow it.
                    let spans_lines =
                        memchr::memchr2(b'\n', b'\r', &self.bytes[start..end]).is_some();
                    ensure!(!spans_lines || last_byte == b'"', "a quote is not closed");
                    self.ends.push(end);
                    return Ok(Some(record_end));
                }
            }
        }
    }

    fn cell(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        self.bytes[start..self.ends[index]].trim_ascii()
    }

    /// The positions of the cells that are not empty.
    fn filled(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.ends.len()).filter(|index| !self.cell(*index).is_empty())
    }
}

struct Shape {
    delimiter: u8,
    /// The title rows and the header.
    skipped_rows: usize,
    /// This is `None` if each row is to have only one cell.
    column: Option<usize>,
    width: usize,
}

fn sampled_rows(sample: &[u8], delimiter: u8) -> Vec<Vec<String>> {
    let mut rows = Rows::new(sample, delimiter);
    let next = || {
        rows.advance().ok().filter(|more| *more)?;
        Some(
            (0..rows.ends.len())
                .map(|index| String::from_utf8_lossy(rows.cell(index)).trim().into())
                .collect(),
        )
    };
    std::iter::from_fn(next).take(SAMPLED_ROWS).collect()
}

/// Headers are typed in many ways: `user_name`, `User Name`.
fn is_same_header(cell: &str, name: &str) -> bool {
    let letters =
        |text: &str| text.to_lowercase().replace([' ', '_', '-', '\n', '\r', '\u{a0}'], "");
    letters(cell) == letters(name)
}

fn find_shape(sample: &[u8], column: Option<&str>) -> Result<Shape> {
    // Reversed, so that the first delimiter and the first row win a tie.
    let tables =
        DELIMITERS.into_iter().rev().map(|delimiter| (delimiter, sampled_rows(sample, delimiter)));
    let tables: Vec<_> = tables.collect();
    let (delimiter, rows) = tables
        .iter()
        .max_by_key(|(_, rows)| rows.iter().filter(|row| row.len() > 1).count())
        .expect("there are delimiters");
    let headless =
        |column| Shape { delimiter: *delimiter, skipped_rows: 0, column, width: MAX_CELLS };
    let Some(name) = column.filter(|_| !rows.is_empty()) else { return Ok(headless(None)) };
    let headers = tables.iter().flat_map(|(delimiter, rows)| {
        rows.iter().enumerate().rev().map(move |(index, row)| (*delimiter, index, row))
    });
    let headers = headers.filter(|(_, _, row)| row.iter().any(|cell| is_same_header(cell, name)));
    let filled = |row: &[String]| row.iter().filter(|cell| !cell.is_empty()).count();
    match (
        headers.max_by_key(|(_, _, row)| (filled(row) > 1, row.len() > 1)),
        name.parse::<usize>(),
    ) {
        (_, Ok(position @ 1..)) => Ok(headless(Some(position - 1))),
        (Some((delimiter, index, row)), _) => {
            let mut positions =
                (0..row.len()).filter(|position| is_same_header(&row[*position], name));
            let column = positions.next();
            ensure!(
                positions.next().is_none(),
                "two columns are headed {name:?}; give the right one's position as `column`"
            );
            Ok(Shape { delimiter, skipped_rows: index + 1, column, width: row.len() })
        }
        (None, _) => bail!(
            "no column is headed {name:?} in the first {SAMPLED_ROWS} rows; without a header, give its position, such as 1"
        ),
    }
}

pub(super) fn read(
    sample: &[u8],
    input: impl BufRead,
    column: Option<&str>,
    sink: &mut dyn FnMut(&str),
) -> Result<()> {
    let shape = find_shape(sample, column)?;
    let mut rows = Rows::new(input, shape.delimiter);
    (0..shape.skipped_rows).try_for_each(|_| rows.advance().map(drop))?;
    while rows.advance()? {
        let key = key_of(&rows, &shape).with_context(|| format!("line {}", rows.line))?;
        if !key.is_empty() {
            sink(key);
        }
    }
    Ok(())
}

fn key_of<'a>(rows: &'a Rows<impl BufRead>, shape: &Shape) -> Result<&'a str> {
    let Some(last) = rows.filled().next_back() else { return Ok("") };
    ensure!(
        last < shape.width,
        "the row has more cells than the header; a cell that contains the separator needs quotes"
    );
    ensure!(
        shape.column.is_some() || rows.filled().count() == 1,
        "the row has several cells; name the one with the keys as `column`, or set `format` to lines if each line is one key"
    );
    let column = shape.column.unwrap_or(last);
    ensure!(column < rows.ends.len(), "the row ends before the column with the keys");
    check_key(str::from_utf8(rows.cell(column)).map_err(|_| not_utf8())?.trim())
}
