//! Telling `#` comments from values like `#ff0000`, `#N/A` and `Flat #2`.

use super::cell;
use super::records::{Record, RecordKind, Records};
use super::sample::{PREAMBLE_ROWS, share, usual_width};

/// What a spreadsheet writes in place of a value.
const SPREADSHEET_ERRORS: [&str; 7] =
    ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];

/// What a table's rows are like. A `#` starts a comment only where it cannot start a value.
#[derive(Clone, Copy)]
pub struct Comments {
    delimiter: u8,
    /// The fields of a row; 0 while that is not known.
    width: usize,
    starts_with_number: bool,
    ends_with_number: bool,
}

impl Comments {
    /// For the table that starts with `head`.
    pub fn of(head: &[u8], delimiter: u8) -> Self {
        let eager = Self { delimiter, width: 0, starts_with_number: true, ends_with_number: true };
        let (mut records, mut record) = (Records::new(head, delimiter, eager), Record::default());
        let mut rows = Vec::new();
        while rows.len() < 2 * PREAMBLE_ROWS && records.read(&mut record).unwrap_or(false) {
            if record.kind == RecordKind::Row {
                let ends = [record.fields().next(), record.fields().next_back()];
                let ends = ends.map(|field| cell::text(field.unwrap_or_default()).into_owned());
                rows.push((record.fields().count(), ends));
            }
        }
        let width = usual_width(rows.iter().map(|(fields, _)| *fields));
        let is_numeric = |end: usize| {
            let cells = rows.iter().filter(|row| row.0 == width).map(|row| row.1[end].as_str());
            share(cells.filter(|cell| !cell::is_missing(cell)), cell::is_number) >= Some(0.5)
        };
        Self {
            delimiter,
            width,
            starts_with_number: is_numeric(0),
            ends_with_number: is_numeric(1),
        }
    }

    /// Whether all of `line` is a comment.
    pub fn is_whole(&self, line: &[u8]) -> bool {
        let text = &line[line.iter().take_while(|&&byte| byte == b' ').count()..];
        if !text.starts_with(b"#") {
            return false;
        }
        let fields = fields(text, self.delimiter);
        let is_value = match fields[0].trim_ascii() {
            first if SPREADSHEET_ERRORS.iter().any(|error| first == error.as_bytes()) => true,
            _ if self.starts_with_number => false,
            _ if text.starts_with(b"# ") => {
                self.delimiter != b' ' && self.ends_with_number && ends_with_number(&fields)
            }
            _ => true,
        };
        !is_value || fields.len() < self.width
    }

    /// Where a comment starts that follows a whole row's last number, with the space before it.
    pub fn trailing(&self, line: &[u8]) -> Option<usize> {
        memchr::memchr_iter(b'#', line).filter(|_| self.ends_with_number).find_map(|at| {
            let row = line[..at].trim_ascii_end();
            let stands_apart = row.len() < at && (self.width > 0 || line[at..].starts_with(b"# "));
            let is_unquoted = || memchr::memchr_iter(b'"', row).count().is_multiple_of(2);
            let fields = (stands_apart && is_unquoted()).then(|| fields(row, self.delimiter))?;
            (fields.len() >= self.width && ends_with_number(&fields)).then_some(row.len())
        })
    }
}

/// The fields of one line, with any quotes that they have.
pub fn fields(line: &[u8], delimiter: u8) -> Vec<&[u8]> {
    let mut is_quoted = false;
    let fields = line.split(|&byte| {
        is_quoted ^= byte == b'"';
        byte == delimiter && !is_quoted
    });
    fields.filter(|field| delimiter != b' ' || !field.is_empty()).collect()
}

fn ends_with_number(fields: &[&[u8]]) -> bool {
    fields.last().is_some_and(|field| cell::is_number(cell::text(field).trim_matches('"')))
}
