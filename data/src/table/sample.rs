//! A table's first rows, and which of them is its header.

use std::collections::{HashMap, HashSet};

use super::cell;
use super::comments::Comments;
use super::records::{Record, RecordKind, Records};
use crate::names::folded;
use crate::text::counted;
use crate::{Result, limits};

/// How far down the header may be.
pub const PREAMBLE_ROWS: usize = 30;

#[derive(Clone)]
pub struct Row {
    pub line: u64,
    pub cells: Vec<String>,
}

impl Row {
    pub fn cell(&self, field: usize) -> &str {
        self.cells.get(field).map_or("", String::as_str)
    }

    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(String::as_str).filter(|cell| !cell.is_empty())
    }

    fn is_words(&self) -> bool {
        self.filled().all(is_word)
    }
}

/// The first rows, split by one delimiter.
pub struct Sample {
    pub comments: Comments,
    pub rows: Vec<Row>,
    /// The comments above them, without their `# `.
    leading_comments: Vec<Row>,
    /// The records above them that have fields, but no value.
    empty_rows: Vec<Row>,
    /// The usual number of fields, less those at the end that are always empty.
    pub width: usize,
}

impl Sample {
    pub fn new(head: &[u8], delimiter: u8, most_rows: usize, revision: u32) -> Result<Self> {
        let comments = Comments::of(head, delimiter, revision);
        let (mut records, mut record) =
            (Records::new(head, delimiter, comments), Record::default());
        let (mut rows, mut leading_comments, mut empty_rows) = (Vec::new(), Vec::new(), Vec::new());
        while rows.len() < most_rows {
            match records.read(&mut record) {
                Ok(true) => limits::check_columns(record.fields().count().saturating_sub(1))?,
                // The head may end inside quotes. A real fault is met again when the file is read.
                Err(error) if rows.len() < 2 => return Err(error),
                Ok(false) | Err(_) => break,
            }
            let cells = record.fields().map(|field| cell::text(field).into_owned());
            let mut row = Row { line: record.line, cells: cells.collect() };
            // `numpy.savetxt` writes its header as a comment.
            if rows.is_empty() && record.bytes.trim_ascii_start().starts_with(b"#") {
                match row.cells[0].strip_prefix("# ") {
                    Some(name) => row.cells[0] = name.to_owned(),
                    None if delimiter == b' ' && row.cells[0] == "#" => drop(row.cells.remove(0)),
                    None => {}
                }
            }
            match record.kind {
                RecordKind::Row => rows.push(row),
                RecordKind::Comment if rows.is_empty() => leading_comments.push(row),
                RecordKind::Blank if rows.is_empty() && !record.is_bare_line() => {
                    empty_rows.push(row)
                }
                RecordKind::Comment | RecordKind::Blank => {}
            }
        }
        let usual = usual_width(rows.iter().map(|row| row.cells.len()));
        let is_used = |field: &usize| rows.iter().any(|row| !row.cell(*field).is_empty());
        let width = (0..usual).rfind(is_used).map_or(0, |last| last + 1);
        Ok(Self { comments, rows, leading_comments, empty_rows, width })
    }

    /// Takes empty records for the rows, where there are no others.
    pub fn allow_only_empty_rows(&mut self) {
        if self.rows.is_empty() {
            self.rows = std::mem::take(&mut self.empty_rows);
            self.width = usual_width(self.rows.iter().map(|row| row.cells.len()));
        }
    }

    pub fn is_full(&self, row: &Row) -> bool {
        row.cells.get(self.width..).is_some_and(|extra| extra.iter().all(String::is_empty))
    }

    /// Which row is the header, if any is or one `is_there`. Failing a better one, the last comment
    /// that has a name for each column becomes that row.
    pub fn settle_header(
        &mut self,
        known: &HashSet<String>,
        names_are_certain: bool,
        is_there: bool,
    ) -> Option<usize> {
        let found = self.find_header(known, names_are_certain);
        let comment = self.leading_comments.iter().rfind(|row| self.is_full(row));
        if let Some(comment) = comment.filter(|_| found.is_none()) {
            let has_words = comment.filled().next().is_some() && comment.is_words();
            self.rows.insert(0, comment.clone());
            let is_named = has_words || self.rows[0].filled().all(|it| !it.starts_with('#'));
            if is_there || is_named && self.find_header(known, names_are_certain) == Some(0) {
                return Some(0);
            }
            self.rows.remove(0);
        }
        found.or_else(|| self.rows.iter().position(|row| is_there && self.is_full(row)))
    }

    /// The row of column names: of the rows above the data, the one with the most different cells.
    fn find_header(&self, known: &HashSet<String>, names_are_certain: bool) -> Option<usize> {
        let full: Vec<&Row> = self.rows.iter().filter(|row| self.is_full(row)).collect();
        // Files that were joined have the header again.
        let top = full.first().filter(|row| row.is_words());
        let is_copy =
            |row: &Row| top.is_some_and(|top| top.line != row.line && top.cells == row.cells);
        let originals: Vec<&Row> = full.iter().copied().filter(|row| !is_copy(row)).collect();
        let body = &originals[(originals.len() / 2).min(PREAMBLE_ROWS)..];
        let is_numeric = |field: &usize| {
            let cells = body.iter().map(|row| row.cell(*field));
            share(cells.filter(|cell| !cell::is_missing(cell)), cell::is_number) > Some(0.5)
        };
        let numeric: Vec<usize> = (0..self.width).filter(is_numeric).collect();
        let is_unique = |row: &Row, field: usize, among: &[&Row]| {
            among.iter().all(|other| other.line == row.line || other.cell(field) != row.cell(field))
        };
        let mut best: Option<(usize, usize)> = None;
        for (index, row) in self.rows.iter().enumerate().take(PREAMBLE_ROWS) {
            // R leaves out the name of its column of row names.
            let lacks_index = row.cells.len() + 1 == self.width && row.cells.len() > 1;
            if !(self.is_full(row) || lacks_index && row.is_words() && self.counts_rows(index + 1))
            {
                continue;
            }
            let words = numeric.iter().filter(|&&field| is_word(row.cell(field))).count();
            let is_known = |field: usize| {
                let name = row.cell(field);
                is_word(name) && known.contains(&folded(name)) && is_unique(row, field, &originals)
            };
            // In a table with no numbers, a header is a row whose cells do not recur below.
            let heads_text = || {
                let is_open = best.is_none_or(|(_, names)| names * 2 <= self.width);
                let is_guess = numeric.is_empty() && !names_are_certain;
                is_guess && is_open && (0..self.width).all(|field| is_unique(row, field, &full))
            };
            let is_header = (0..self.width).any(is_known)
                || words * 2 > numeric.len()
                || words > 0 && row.is_words()
                || self.has_numbers_for_names(row, words > 0, body)
                || heads_text();
            let names = row.filled().collect::<HashSet<_>>().len();
            if is_header && best.is_none_or(|(_, most)| names > most) {
                best = Some((index, names));
            } else if !is_header && row.filled().count() * 2 > self.width {
                break;
            }
        }
        best.map(|(index, _)| index)
    }

    /// Whether `row` counts up, like pandas' default names or a run of years, and is unlike data.
    fn has_numbers_for_names(&self, row: &Row, has_words: bool, body: &[&Row]) -> bool {
        let numbers: Vec<_> = row.filled().filter(|text| cell::is_number(text)).collect();
        let Ok(run) = numbers.iter().map(|text| text.parse()).collect::<Result<Vec<u32>, _>>()
        else {
            return false;
        };
        let has_fractions = || {
            let mut cells = body.iter().flat_map(|row| row.filled());
            cells.any(|text| cell::is_number(text) && text.parse::<i64>().is_err())
        };
        run.len() > 1
            && run.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]))
            && (has_words || run[0] == 0 && (run.len() > 5 || run.len() > 2 && has_fractions()))
    }

    /// Whether the rows from `start` on begin with 1, 2, 3, ...
    fn counts_rows(&self, start: usize) -> bool {
        self.rows[start..].iter().zip(1..).all(|(row, number)| row.cell(0).parse() == Ok(number))
    }

    /// The first row that is not a title.
    pub fn first_row_without_header(&self) -> Result<usize> {
        let titles = self.rows.iter().take_while(|row| !self.is_full(row)).count();
        match self.rows[..titles].iter().find(|row| row.filled().count() > 1 || !row.is_words()) {
            Some(row) => {
                let (fields, width) = (counted(row.cells.len(), "field"), self.width);
                bail!(Layout, "line {} has {fields}, but the rows below it have {width}", row.line)
            }
            None => Ok(titles),
        }
    }
}

/// The commonest of these numbers of fields.
pub fn usual_width(widths: impl Iterator<Item = usize>) -> usize {
    let mut counts = HashMap::new();
    widths.for_each(|width| *counts.entry(width).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(width, rows)| (rows, width)).map_or(0, |(width, _)| width)
}

pub fn is_word(text: &str) -> bool {
    !cell::is_missing(text) && !cell::is_number(text)
}

pub fn share<'a>(cells: impl Iterator<Item = &'a str>, is: fn(&str) -> bool) -> Option<f64> {
    let (hits, all) = cells.fold((0, 0), |(hits, all), cell| (hits + u32::from(is(cell)), all + 1));
    (all > 0).then(|| f64::from(hits) / f64::from(all))
}
