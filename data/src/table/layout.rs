//! Working out a table's delimiter, header and notation from its first rows.

use std::collections::HashSet;
use std::io::Read;
use std::ops::RangeInclusive;

use super::cell::{self, Notation};
use super::comments::Comments;
use super::records::{Record, RecordKind, Records};
use super::sample::{PREAMBLE_ROWS, Row, Sample, share};
use crate::message::{ColumnName, Place};
use crate::names::folded;
use crate::text::{counted, shortened};
use crate::{Message, ReadOptions, Result, Setting, limits};

/// The most rows that are looked at.
pub const SAMPLE_ROWS: usize = 1000;
/// Fewer values than this do not show what a column is like.
pub const MIN_SAMPLE: usize = 20;

/// The shape of a table.
pub struct Layout {
    /// Otherwise it is in memory, where every row is an example and no column is a label.
    pub is_file: bool,
    pub delimiter: u8,
    comments: Comments,
    pub notation: Notation,
    header: Option<Row>,
    /// The line after the header and any titles.
    pub first_line: u64,
    /// The fields of a record.
    pub width: usize,
    /// The widths that it may have. With no header, empty last fields may be columns of gaps, or
    /// only a delimiter that ends each line.
    pub widths: RangeInclusive<usize>,
    pub columns: Vec<Column>,
    /// The field of an unnamed row index.
    pub index_field: Option<usize>,
    /// The rows that the columns' samples are from.
    sampled_rows: usize,
    /// Notes, and problems in spite of which the rest of the file can be checked.
    pub notes: Vec<Message>,
}

/// A column that is not a row index and not blank.
pub struct Column {
    pub name: String,
    /// Its place among a record's fields.
    pub field: usize,
    /// Its first values that are not missing.
    pub sample: Vec<String>,
}

impl Column {
    /// The share of the sample that `is` holds for; 1 if there is no sample.
    pub fn share(&self, is: fn(&str) -> bool) -> f64 {
        share(self.sample.iter().map(String::as_str), is).unwrap_or(1.0)
    }

    pub fn different_values(&self) -> usize {
        self.sample.iter().collect::<HashSet<_>>().len()
    }
}

impl Layout {
    /// The layout of the text that starts with the whole lines in `head`. A row that holds one of
    /// `known_names` is a header. If `names_are_certain`, a row of other words is not.
    pub fn of(
        head: &[u8],
        options: &ReadOptions,
        known_names: &[&str],
        names_are_certain: bool,
        revision: u32,
    ) -> Result<Self> {
        let delimiter = options.delimiter.unwrap_or_else(|| likeliest_delimiter(head, revision));
        ensure!(
            matches!(options.decimal, None | Some('.' | ',')),
            Options,
            "a decimal mark is a point or a comma"
        );
        let mut sample = Sample::new(head, delimiter, SAMPLE_ROWS, revision)?;
        if names_are_certain {
            sample.allow_only_empty_rows();
        }
        ensure!(
            !sample.rows.is_empty(),
            Damaged,
            "the file has only blank lines and comments; export it again"
        );
        limits::check_columns(sample.width)?;
        let known = known_names.iter().map(|name| folded(name)).collect();
        let header = match options.header {
            Some(false) => None,
            is_there => sample.settle_header(&known, names_are_certain, is_there.is_some()),
        };
        let start = header.map_or_else(|| sample.first_row_without_header(), |row| Ok(row + 1))?;

        let mut notes = Vec::new();
        if let [first, ..] = &sample.rows[..header.unwrap_or(start)] {
            let skipped = counted(header.unwrap_or(start), "line");
            let title = shortened(first.filled().next().unwrap_or_default());
            notes.push(note!("skipped {skipped} above the table, starting with \"{title}\""));
        }
        if header.is_none() && options.header.is_none() && !names_are_certain {
            let note = note!("took the first row for data");
            notes.push(note.advise("if it names the columns, say {}", &[Setting::Header]));
        }
        let header = header.map(|row| &sample.rows[row]);
        let is_data =
            |row: &&Row| sample.is_full(row) && header.is_none_or(|it| it.cells != row.cells);
        let data: Vec<&Row> = sample.rows[start..].iter().filter(is_data).collect();
        let (columns, index_field) = columns(sample.width, header, &data, &mut notes);
        let widest = data.iter().map(|row| row.cells.len()).min().filter(|_| header.is_none());
        ensure!(!columns.is_empty(), Layout, "no columns are split by {:?}", char::from(delimiter));
        Ok(Self {
            is_file: true,
            delimiter,
            comments: sample.comments,
            notation: notation(&columns, delimiter, options),
            header: header.cloned(),
            first_line: sample.rows[..start].last().map_or(1, |row| row.line + 1),
            width: sample.width,
            widths: sample.width..=widest.unwrap_or(sample.width),
            columns,
            index_field,
            sampled_rows: data.len(),
            notes,
        })
    }

    /// The layout of records that need no splitting, of which `sample` are the first.
    pub fn of_rows(
        header: Option<Row>,
        sample: &[Row],
        width: usize,
        options: &ReadOptions,
    ) -> Self {
        let (data, mut notes): (Vec<&Row>, _) = (sample.iter().collect(), Vec::new());
        let (columns, index_field) = columns(width, header.as_ref(), &data, &mut notes);
        Self {
            is_file: false,
            delimiter: b',',
            comments: Comments::of(&[], b',', 0),
            notation: notation(&columns, b',', options),
            // With no cells, so that no row can be taken for the header again.
            header: header.map(|row| Row { cells: Vec::new(), ..row }),
            first_line: 0,
            width,
            widths: width..=width,
            columns,
            index_field,
            sampled_rows: sample.len(),
            notes,
        }
    }

    /// Takes the table to have one of its [`Self::widths`].
    pub fn set_width(&mut self, width: usize) {
        let empty = |field: usize| Column { name: field.to_string(), field, sample: Vec::new() };
        self.columns.retain(|column| column.field < width);
        self.columns.extend((self.width..width).map(empty));
        self.width = width;
    }

    /// Takes the last fields for columns only as far as their samples have values.
    pub fn trim(&mut self) {
        let last = self.columns.iter().rfind(|column| !column.sample.is_empty());
        self.set_width(last.map_or(0, |column| column.field + 1).max(*self.widths.start()));
    }

    pub fn problems(&self) -> Vec<Message> {
        self.notes.iter().filter(|note| note.kind().is_some()).cloned().collect()
    }

    pub fn records<'a>(&self, text: impl Read + 'a) -> Records<'a> {
        Records::new(text, self.delimiter, self.comments)
    }

    /// Whether gaps have left a column's sample too small.
    pub fn has_sparse_columns(&self) -> bool {
        self.columns.iter().any(|column| column.sample.len() < MIN_SAMPLE.min(self.sampled_rows))
    }

    /// Fills such samples from the rest of the whole `text`. Any fault in it is met again later.
    pub fn sample_further(&mut self, text: impl Read, options: &ReadOptions) {
        let mut records = self.records(text);
        self.sample_records(|record| records.read(record).unwrap_or(false), options);
    }

    /// The same, from all the records that `read` gives before it says that there are no more.
    pub fn sample_records(
        &mut self,
        mut read: impl FnMut(&mut Record) -> bool,
        options: &ReadOptions,
    ) {
        let (mut record, mut rows) = (Record::default(), 0);
        let is_sparse = |column: &&mut Column| column.sample.len() < MIN_SAMPLE;
        let mut sparse: Vec<&mut Column> = self.columns.iter_mut().filter(is_sparse).collect();
        while !sparse.is_empty() && read(&mut record) {
            let is_row = record.kind == RecordKind::Row && record.line >= self.first_line;
            rows += usize::from(is_row);
            if !is_row || rows <= self.sampled_rows {
                continue;
            }
            let (mut fields, mut next) = (record.fields(), 0);
            sparse.retain_mut(|column| {
                let text = cell::text(fields.nth(column.field - next).unwrap_or_default());
                next = column.field + 1;
                column.sample.extend((!cell::is_missing(&text)).then(|| text.into_owned()));
                column.sample.len() < MIN_SAMPLE
            });
        }
        self.notation = notation(&self.columns, self.delimiter, options);
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    pub fn header_line(&self) -> Option<u64> {
        self.header.as_ref().map(|header| header.line)
    }

    /// Whether `record` has the header's cells. A header of numbers could equal a row by chance.
    #[inline]
    pub fn is_header(&self, record: &Record) -> bool {
        let Some(header) = &self.header else { return false };
        // This is asked of every row, and nearly all differ in their first byte.
        let (first, name) = (record.bytes[0], header.cell(0).as_bytes().first());
        let may_be = name == Some(&first) || first == record.separator || !first.is_ascii_graphic();
        may_be
            && record.fields().map(cell::text).eq(header.cells.iter().map(String::as_str))
            && !header.filled().all(cell::is_number)
    }

    pub fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    /// How messages refer to the column in `field`.
    pub fn describe(&self, field: usize) -> ColumnName {
        match self.columns.iter().find(|column| column.field == field) {
            Some(column) if self.has_header() => ColumnName::Named(column.name.clone()),
            _ => ColumnName::Index(field),
        }
    }
}

/// The delimiter that gives the most even rows and the most numbers.
fn likeliest_delimiter(head: &[u8], revision: u32) -> u8 {
    let score = |delimiter| {
        let sample = Sample::new(head, delimiter, 2 * PREAMBLE_ROWS, revision).ok()?;
        let even: Vec<&Row> = sample.rows.iter().filter(|row| sample.is_full(row)).collect();
        let numbers = share(even.iter().flat_map(|row| row.filled()), cell::is_number)?;
        // Words have spaces between them too.
        let is_plausible = sample.width > 1 && (delimiter != b' ' || numbers > 0.5);
        is_plausible.then(|| even.len() as f64 / sample.rows.len() as f64 * (1.0 + numbers))
    };
    let scored = [b',', b'|', b';', b'\t'].into_iter().filter_map(|one| Some((one, score(one)?)));
    let best = scored.max_by(|one, other| one.1.total_cmp(&other.1)).map(|(one, _)| one);
    best.or_else(|| score(b' ').map(|_| b' ')).unwrap_or(b',')
}

fn notation(columns: &[Column], delimiter: u8, options: &ReadOptions) -> Notation {
    let numeric = columns.iter().filter(|column| column.share(cell::is_number) > 0.5);
    let cells: Vec<&str> = numeric.flat_map(|column| &column.sample).map(String::as_str).collect();
    let has_few_decimals =
        |text: &str| text.split_once('.').is_none_or(|(_, after)| after.len() < 8);
    let is_short = share(cells.iter().copied(), has_few_decimals) >= Some(0.5);
    match options.decimal {
        Some(mark) => Notation { mark: Some(mark), groups: true, is_short },
        None => Notation {
            is_short,
            ..Notation::of(cells.into_iter(), (delimiter != b';').then_some('.'))
        },
    }
}

/// Whether a header's cell names no column. pandas fills such cells in.
pub fn is_unnamed(name: &str) -> bool {
    name.is_empty() || name.starts_with("Unnamed: ")
}

/// The columns, and the field of any row index.
fn columns(
    width: usize,
    header: Option<&Row>,
    data: &[&Row],
    notes: &mut Vec<Message>,
) -> (Vec<Column>, Option<usize>) {
    let shift = header.map_or(0, |header| width.saturating_sub(header.cells.len()));
    let mut columns: Vec<Column> = Vec::new();
    let (mut taken, mut index_field) = (HashSet::new(), None);
    for field in 0..width {
        let values = data.iter().map(|row| row.cell(field));
        let sample: Vec<_> = values.filter(|v| !cell::is_missing(v)).map(str::to_owned).collect();
        let name = header.map(|row| field.checked_sub(shift).map_or("", |at| row.cell(at)));
        let name = match name.filter(|name| !is_unnamed(name)) {
            Some(name) => name.to_owned(),
            None if header.is_some() && sample.is_empty() => continue,
            None if header.is_some() && columns.is_empty() => {
                notes.push(note!("left out the unnamed column {field}, as a row index"));
                index_field.get_or_insert(field);
                continue;
            }
            None => columns.len().to_string(),
        };
        if !taken.insert(name.clone()) {
            notes.push(
                problem!(Layout, "two columns are called \"{}\"", shortened(&name))
                    .at(Place::Line(header.map_or(0, |row| row.line)))
                    .advise("rename one, or say {}", &[Setting::NoHeader]),
            );
        }
        columns.push(Column { name, field, sample });
    }
    (columns, index_field)
}
