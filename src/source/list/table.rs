//! Reads one column of a table, as spreadsheets, scripts and database clients write them.
//!
//! A quote may open a cell, as in CSV, or be a character like any other, as in a database's dump.
//! So each line is read alone and in both ways. If neither fits the table, all its cells are keys.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Read;

use anyhow::{Result, bail, ensure};
use smallvec::SmallVec;

use super::Format;
use super::lines::{check_key, for_each_line};

pub(super) const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// The header may follow this many title rows.
const SAMPLED_ROWS: usize = 100;

type Cells<'a> = SmallVec<[Cow<'a, str>; 12]>;

fn plain_cells(line: &str, delimiter: char) -> Cells<'_> {
    let ends = memchr::memchr_iter(delimiter as u8, line.as_bytes()).chain([line.len()]);
    let mut start = 0;
    ends.map(|end| line[std::mem::replace(&mut start, end + 1)..end].trim().into()).collect()
}

/// Also takes padding before a quote, and a quote that is not closed.
fn quoted_cells(line: &str, delimiter: char) -> Cells<'_> {
    let (mut cells, mut rest) = (Cells::new(), Some(line));
    while let Some(text) = rest {
        let mut is_quoted = false;
        let has_quotes = text.trim_start_matches(' ').starts_with('"');
        let is_end = |letter: char| {
            is_quoted ^= has_quotes && letter == '"';
            letter == delimiter && !is_quoted
        };
        let (cell, others) = text.split_once(is_end).map_or((text, None), |(a, b)| (a, Some(b)));
        let mut cell = cell.trim();
        if has_quotes {
            cell = cell[1..].strip_suffix('"').unwrap_or(&cell[1..]).trim();
        }
        let has_escapes = has_quotes && cell.contains('"');
        cells.push(if has_escapes { cell.replace("\"\"", "\"").into() } else { cell.into() });
        rest = others;
    }
    cells
}

fn has_odd_quotes(line: &str) -> bool {
    line.bytes().filter(|byte| *byte == b'"').count() % 2 == 1
}

fn filled<'a>(cells: &'a Cells) -> impl Iterator<Item = &'a str> {
    cells.iter().map(|cell| &**cell).filter(|cell| !cell.is_empty())
}

#[derive(Clone, Copy)]
struct Shape {
    delimiter: char,
    /// The title rows and the header.
    skipped_lines: usize,
    /// This is `None` if each row is to have only one cell.
    column: Option<usize>,
    width: usize,
}

/// Headers are typed in many ways: `user_name`, `User Name`.
fn is_same_header(cell: &str, name: &str) -> bool {
    let letters = |text: &str| text.to_lowercase().replace([' ', '_', '-', '\u{a0}'], "");
    letters(cell) == letters(name)
}

/// The separators that split most lines. One that `format` names rules out the others, if it
/// splits as many.
fn likely_delimiters(lines: &[&str], format: Option<Format>) -> Vec<char> {
    let splits = |delimiter: &char| {
        lines.iter().filter(|line| quoted_cells(line, *delimiter).len() > 1).count()
    };
    let most = DELIMITERS.iter().map(splits).max().unwrap_or(0);
    let stated = format.map(|format| if format == Format::Tsv { '\t' } else { ',' });
    if let Some(stated) = stated.filter(|stated| splits(stated) == most) {
        return vec![stated];
    }
    let is_likely =
        |own: &char| splits(own) * 2 > most || Some(*own) == stated.or((most == 0).then_some(','));
    DELIMITERS.into_iter().filter(is_likely).collect()
}

/// Returns several if a title or a row looks like the header too.
fn shapes_by_header(lines: &[&str], delimiters: &[char], name: &str) -> Result<Vec<Shape>> {
    let mut headers = Vec::new();
    for start in 0..lines.len() {
        // A quoted header may go on in the next line.
        let closing = (start + 1..lines.len()).find(|end| has_odd_quotes(lines[*end]));
        let end = closing.filter(|_| has_odd_quotes(lines[start])).unwrap_or(start);
        let row = lines[start..=end].join(" ");
        for &delimiter in delimiters.iter().chain(&DELIMITERS) {
            let cells = quoted_cells(&row, delimiter);
            let mut places = (0..cells.len()).filter(|place| is_same_header(&cells[*place], name));
            if let Some(column) = places.next() {
                let (skipped_lines, width) = (end + 1, cells.len());
                let shape = Shape { delimiter, skipped_lines, column: Some(column), width };
                headers.push((shape, places.next().is_some()));
            }
        }
    }
    if headers.iter().any(|(shape, _)| shape.width > 1) {
        headers.retain(|(shape, _)| shape.width > 1);
    }
    let Some((_, is_doubled)) = headers.first() else {
        bail!(
            "no column is headed {name:?} in the first {SAMPLED_ROWS} rows; without a header, give its position, such as 1"
        )
    };
    ensure!(
        !is_doubled,
        "two columns are headed {name:?}; give the right one's position as `column`"
    );
    let mut seen = HashSet::new();
    let shapes = headers.into_iter().map(|(shape, _)| shape);
    Ok(shapes.filter(|shape| seen.insert((shape.delimiter, shape.column, shape.width))).collect())
}

/// Returns several if the separator is in doubt.
fn shapes(lines: &[&str], format: Option<Format>, column: Option<&str>) -> Result<Vec<Shape>> {
    let delimiters = likely_delimiters(lines, format);
    let position =
        match column.filter(|_| !lines.is_empty()).map(|name| (name, name.parse::<usize>())) {
            Some((_, Ok(position @ 1..))) => Some(position - 1),
            Some((name, _)) => return shapes_by_header(lines, &delimiters, name),
            None => None,
        };
    let shapes = delimiters.into_iter().filter_map(|delimiter| {
        let mut widths: Vec<_> =
            lines.iter().map(|line| quoted_cells(line, delimiter).len()).collect();
        widths.sort_unstable();
        // `mysql -t` draws a bar before the first cell too.
        let has_border = lines.iter().filter(|line| line.starts_with('|')).count() * 3
            >= lines.len()
            && lines.iter().all(|line| line.starts_with(['|', '+']) || !line.contains('|'));
        let column =
            position.map(|position| position + usize::from(has_border && delimiter == '|'));
        let width = widths.get(widths.len() / 2).copied().unwrap_or(1);
        (column < widths.last().copied().or(Some(1))).then_some(Shape {
            delimiter,
            skipped_lines: 0,
            column,
            width,
        })
    });
    let shapes: Vec<_> = shapes.collect();
    ensure!(
        !shapes.is_empty(),
        "no row reaches the column with the keys; check `column` and `format`"
    );
    Ok(shapes)
}

impl Shape {
    fn fits(self, cells: &Cells) -> bool {
        self.column < Some(cells.len())
            && cells.get(self.width..).is_some_and(|extra| extra.iter().all(|cell| cell.is_empty()))
    }

    /// `may_go_on` says that a quoted cell may span this line's start or end.
    fn read<'a>(self, line: &'a str, may_go_on: bool, keys: &mut Cells<'a>) -> Result<()> {
        let has_quotes = line.as_bytes().contains(&b'"');
        let (plain, quoted) = (
            plain_cells(line, self.delimiter),
            has_quotes.then(|| quoted_cells(line, self.delimiter)),
        );
        let usual = quoted.as_ref().unwrap_or(&plain);
        let Some(column) = self.column else {
            ensure!(
                filled(usual).count() <= 1,
                "the row has several cells; name the one with the keys as `column`, or set `format` to lines if each line is one key"
            );
            filled(usual).try_for_each(|key| check_key(key).map(drop))?;
            keys.extend(usual.iter().cloned());
            return Ok(());
        };
        let is_dump = has_quotes && self.delimiter == '\t';
        let readings = [usual].into_iter().chain(is_dump.then_some(&plain));
        for cells in readings.filter(|cells| self.fits(cells)) {
            check_key(&cells[column])?;
            keys.push(cells[column].clone());
        }
        if may_go_on && has_quotes || !self.fits(usual) {
            let continued = format!("\"{line}");
            let continued = has_quotes.then(|| quoted_cells(&continued, self.delimiter));
            // The key itself may hold the separator.
            let end = (plain.len() + column + 1).saturating_sub(self.width);
            let joined =
                plain.get(column..end).map(|cells| cells.join(&self.delimiter.to_string()));
            let cells = usual.iter().chain(&plain).chain(continued.iter().flatten());
            let cells = cells.map(|cell| cell.to_string()).chain(joined);
            keys.extend(cells.filter(|cell| check_key(cell).is_ok()).map(Cow::Owned));
        }
        Ok(())
    }
}

/// Returns by how many the keys outnumber their rows.
pub(super) fn read(
    sample: &str,
    input: impl Read,
    format: Option<Format>,
    column: Option<&str>,
    sink: &mut dyn FnMut(&str),
) -> Result<u64> {
    let mut surplus = 0;
    let lines = sample.split(['\n', '\r']).filter(|line| !line.trim_start().is_empty());
    let shapes = shapes(&lines.take(SAMPLED_ROWS).collect::<Vec<_>>(), format, column)?;
    let (mut skipped_lines, mut is_in_quotes) = (shapes[0].skipped_lines, false);
    for_each_line(input, |line| {
        if skipped_lines > 0 {
            skipped_lines -= 1;
            return Ok(());
        }
        let (mut keys, is_odd) = (Cells::new(), has_odd_quotes(line));
        shapes.iter().try_for_each(|shape| shape.read(line, is_in_quotes || is_odd, &mut keys))?;
        is_in_quotes ^= is_odd;
        if keys.len() > 1 {
            keys.sort_unstable();
            keys.dedup();
            surplus += filled(&keys).skip(1).count() as u64;
        }
        filled(&keys).for_each(&mut *sink);
        Ok(())
    })?;
    Ok(surplus)
}
