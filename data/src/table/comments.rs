//! Telling `#` comments from values like `#ff0000`, `#N/A` and `Flat #2`.

use super::cell;
use super::records::{Record, RecordKind, Records};
use super::sample::{PREAMBLE_ROWS, is_word, share, usual_width};

/// What a table's rows are like. A `#` starts a comment only where it cannot start a value.
#[derive(Clone, Copy)]
pub struct Comments {
    delimiter: u8,
    lines: Lines,
    /// The fields of a row; 0 while that is not known.
    width: usize,
    /// A bit for each of the first columns, set if it has numbers.
    numeric: u64,
    ends_with_number: bool,
}

/// Which of the lines that start with `#` are comments.
#[derive(Clone, Copy)]
enum Lines {
    None,
    All,
    UnlikeRows,
}

impl Comments {
    /// For the table that starts with `head`, read by the rules of `revision`.
    pub fn of(head: &[u8], delimiter: u8, revision: u32) -> Self {
        let none =
            Self { delimiter, lines: Lines::None, width: 0, numeric: 0, ends_with_number: false };
        if revision == 0 {
            return none;
        }
        let eager = Self { lines: Lines::All, ends_with_number: true, ..none };
        let (mut records, mut record) = (Records::new(head, delimiter, eager), Record::default());
        let mut rows: Vec<Vec<String>> = Vec::new();
        while rows.len() < 2 * PREAMBLE_ROWS && records.read(&mut record).unwrap_or(false) {
            if record.kind == RecordKind::Row {
                rows.push(record.fields().map(|field| cell::text(field).into_owned()).collect());
            }
        }
        let width = usual_width(rows.iter().map(Vec::len));
        let is_numeric = |field: usize| {
            let cells = rows.iter().filter(|row| row.len() == width).map(|row| row[field].as_str());
            share(cells.filter(|cell| !cell::is_missing(cell)), cell::is_number) >= Some(0.5)
        };
        let numeric = (0..width.min(u64::BITS as usize)).filter(|&field| is_numeric(field));
        Self {
            delimiter,
            lines: Lines::UnlikeRows,
            width,
            numeric: numeric.map(|field| 1u64 << field).sum(),
            ends_with_number: width.checked_sub(1).is_some_and(is_numeric),
        }
    }

    /// Whether all of `line` is a comment.
    pub fn is_whole(&self, line: &[u8]) -> bool {
        let text = &line[line.iter().take_while(|&&byte| byte == b' ').count()..];
        text.starts_with(b"#")
            && match self.lines {
                Lines::None => false,
                Lines::All => true,
                Lines::UnlikeRows => self.is_unlike_row(text),
            }
    }

    /// Whether `text` is too short for a row, or starts with `# ` and does not fit the columns.
    fn is_unlike_row(&self, text: &[u8]) -> bool {
        let Some(rest) = text.strip_prefix(b"# ") else {
            return fields(text, self.delimiter).len() < self.width;
        };
        let fields = fields(rest, self.delimiter);
        let is_misplaced = |(at, field): (usize, &&[u8])| {
            let text = cell::text(field);
            let is_numeric = at < u64::BITS as usize && (self.numeric >> at) & 1 == 1;
            at >= self.width && !text.is_empty() || is_numeric && is_word(text.trim_matches('"'))
        };
        self.delimiter == b' '
            || fields.len() < self.width
            || fields.iter().enumerate().any(is_misplaced)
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
