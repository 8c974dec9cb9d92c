//! Telling the columns that only name a row from those that measure it.
//!
//! A network can learn rows by heart from an id, and in a file that is sorted by class, a row
//! number gives the label away.

use foldhash::HashSet;

use super::text::Counts;
use crate::frame::Frame;
use crate::message::Place;
use crate::names::{is_among, words};

/// Fewer rows than this do not show that a column is an id.
const LEAST_ROWS: usize = 8;
/// The share of the rows that have to look like an id's. A few ids recur in most real tables.
const NEARLY_ALL: f64 = 0.95;

/// Names of ids, in lower case and with no spaces or signs.
const ID_NAMES: [&str; 14] = [
    "index",
    "idx",
    "key",
    "no",
    "nr",
    "row",
    "rowid",
    "rowname",
    "rownames",
    "rowno",
    "rownum",
    "rownumber",
    "serial",
    "unnamed0",
];
/// Words that make an id of any name that starts or ends with one.
const ID_WORDS: [&str; 4] = ["id", "uid", "uuid", "guid"];
/// Words for what a table may measure once a row, from 0 or 1 up.
const SEQUENCE_WORDS: [&str; 16] = [
    "t", "time", "step", "period", "second", "minute", "hour", "day", "week", "month", "quarter",
    "year", "age", "trend", "epoch", "dose",
];

/// Whether nearly every row has a text that no other has.
pub fn is_text_id(counts: &Counts) -> bool {
    let rows = counts.values.iter().sum::<usize>() + counts.gaps;
    are_nearly_all(counts.values.iter().filter(|&&count| count == 1).count(), rows)
}

/// Whether the numbers in `column` are an id, going by them and by its `name`.
pub fn is_numeric_id(frame: &Frame, column: usize, name: &str) -> bool {
    if frame.rows < LEAST_ROWS {
        return false;
    }
    let words = words(name);
    let is_id_word = |word: &String| ID_WORDS.contains(&word.as_str());
    let is_named_so = ID_NAMES.contains(&words.concat().as_str())
        || words.first().into_iter().chain(words.last()).any(is_id_word);
    if is_named_so {
        let values = (0..frame.rows).map(|row| frame.value(row, column));
        let whole = values.filter(|value| value.fract() == 0.0).map(f64::to_bits);
        return are_nearly_all(whole.collect::<HashSet<_>>().len(), frame.rows);
    }
    let is_measure = |word: &String| is_among(word, &SEQUENCE_WORDS);
    // Unlike a run of years, a row number is no larger than its line's.
    let line = match frame.places.of(0) {
        Place::Line(line) => line,
        Place::Row(row) => row + 2,
    };
    let starts_low = (0.0..=line as f64 + 1.0).contains(&frame.value(0, column));
    starts_low && !words.iter().any(is_measure) && counts_rows(frame, column)
}

/// Whether `column` rises by one with each line, which holds too where rows were taken out.
pub fn counts_rows(frame: &Frame, column: usize) -> bool {
    let follows = |&row: &usize| {
        let (value, lines) = (frame.value(row, column), &frame.places.numbers);
        let step = value - frame.value(row - 1, column);
        value.fract() == 0.0
            && (step == 1.0 || step == f64::from(lines[row]) - f64::from(lines[row - 1]))
    };
    are_nearly_all(1 + (1..frame.rows).filter(follows).count(), frame.rows)
}

fn are_nearly_all(count: usize, rows: usize) -> bool {
    rows >= LEAST_ROWS && count as f64 >= NEARLY_ALL * rows as f64
}
