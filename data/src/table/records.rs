//! Splitting text into records, and counting its lines.
//!
//! A line with no quote is used as it is, which is most of the reader's speed on numbers. Any other
//! goes through `csv_core`.

use std::io::{BufRead, BufReader, Cursor, Read};

use csv_core::ReadFieldResult;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::comments::{self, Comments};
use crate::Result;
use crate::format::{HEAD_BYTES, utf16_encoding};
use crate::limits::LINE_BYTES;

/// Stands between the fields of a record that had quotes, as they may contain the delimiter.
const UNIT_SEPARATOR: u8 = 0x1f;

/// One row of a table, without its quotes.
#[derive(Clone, Default)]
pub struct Record {
    /// The fields, each followed by `separator`.
    pub bytes: Vec<u8>,
    pub separator: u8,
    /// Where it starts, counted from 1.
    pub line: u64,
    pub kind: RecordKind,
    /// Whether a comment after it was cut off.
    pub had_comment: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum RecordKind {
    #[default]
    Row,
    /// Its fields, if it has any, are all empty.
    Blank,
    Comment,
}

impl Record {
    pub fn fields(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        let fields = &self.bytes[..self.bytes.len().saturating_sub(1)];
        fields.split(|&byte| byte == self.separator)
    }

    /// One whose `width` fields are all empty.
    pub fn empty(width: usize, line: u64) -> Self {
        Self {
            bytes: vec![UNIT_SEPARATOR; width],
            separator: UNIT_SEPARATOR,
            line,
            ..Self::default()
        }
    }

    /// Whether it is a line with no delimiter and no quotes in it.
    pub fn is_bare_line(&self) -> bool {
        self.separator != UNIT_SEPARATOR && self.fields().count() == 1
    }

    fn is_blank(&self) -> bool {
        // 0x1a is the end-of-file mark of DOS.
        let is_filler = |byte: &u8| *byte == self.separator || matches!(byte, b' ' | b'\t' | 0x1a);
        self.bytes.iter().all(is_filler)
    }
}

/// `reader` without a byte-order mark, and as UTF-8 if it was UTF-16.
pub fn decoded<'a>(mut reader: impl Read + 'a) -> Result<impl Read + 'a> {
    let mut head = Vec::new();
    reader.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding(utf16_encoding(&head)).utf8_passthru(true).strip_bom(true);
    Ok(builder.build(Cursor::new(head).chain(reader)))
}

/// The records of a text.
pub struct Records<'a> {
    reader: BufReader<Box<dyn Read + 'a>>,
    delimiter: u8,
    comments: Comments,
    lines: u64,
    after_return: bool,
    /// How many of the next buffered bytes are known to be neither a quote nor a `#`. One search
    /// through the buffer is much quicker than one through each short line.
    plain_bytes: usize,
    /// Whether the latest line has either.
    has_marks: bool,
    unquoter: csv_core::Reader,
    quoted: Vec<u8>,
}

impl<'a> Records<'a> {
    /// A `delimiter` of a space stands for any run of spaces.
    pub fn new(reader: impl Read + 'a, delimiter: u8, comments: Comments) -> Self {
        Self {
            reader: BufReader::with_capacity(128 << 10, Box::new(reader)),
            delimiter,
            comments,
            lines: 0,
            after_return: false,
            plain_bytes: 0,
            has_marks: false,
            unquoter: csv_core::ReaderBuilder::new().delimiter(delimiter).build(),
            quoted: Vec::new(),
        }
    }

    /// Reads the next record into `record`, unless the text has ended.
    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        record.bytes.clear();
        if !self.append_line(&mut record.bytes)? {
            return Ok(false);
        }
        (record.line, record.had_comment) = (self.lines, false);
        let mut has_quotes = false;
        if self.has_marks {
            if self.comments.is_whole(&record.bytes) {
                self.split_comment(record);
                return Ok(true);
            }
            if let Some(end) = self.comments.trailing(&record.bytes) {
                record.bytes.truncate(end);
                record.had_comment = true;
            }
            has_quotes = memchr::memchr(b'"', &record.bytes).is_some();
        }
        if has_quotes {
            self.unquote(record)?;
        } else {
            record.separator = self.delimiter;
            record.bytes.push(self.delimiter);
            if self.delimiter == b' ' {
                let mut last = b' ';
                record
                    .bytes
                    .retain(|&byte| std::mem::replace(&mut last, byte) != b' ' || byte != b' ');
            }
        }
        record.kind = if record.is_blank() { RecordKind::Blank } else { RecordKind::Row };
        Ok(true)
    }

    /// A comment may be the header, so it has fields. Its quotes need not be closed.
    fn split_comment(&self, record: &mut Record) {
        let fields = comments::fields(&record.bytes, self.delimiter);
        let bytes = fields.into_iter().flat_map(|field| field.iter().chain(&[UNIT_SEPARATOR]));
        record.bytes = bytes.copied().filter(|&byte| byte != b'"').collect();
        (record.separator, record.kind) = (UNIT_SEPARATOR, RecordKind::Comment);
    }

    /// Appends a line without its end, which is LF, CRLF or CR.
    fn append_line(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        if std::mem::take(&mut self.after_return) && self.reader.fill_buf()?.starts_with(b"\n") {
            self.consume(1);
        }
        if self.reader.fill_buf()?.is_empty() {
            return Ok(false);
        }
        (self.lines, self.has_marks) = (self.lines + 1, false);
        loop {
            let buffered = self.reader.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', buffered);
            let length = end.unwrap_or(buffered.len());
            if self.plain_bytes < length {
                self.plain_bytes = memchr::memchr2(b'"', b'#', buffered).unwrap_or(buffered.len());
                self.has_marks |= self.plain_bytes < length;
            }
            line.extend_from_slice(&buffered[..length]);
            self.after_return = buffered.get(length) == Some(&b'\r');
            self.consume(length + usize::from(end.is_some()));
            let (number, limit) = (self.lines, LINE_BYTES >> 20);
            ensure!(
                line.len() <= LINE_BYTES,
                TooLarge,
                "line {number} is past the limit of {limit} MiB"
            );
            if end.is_some() || length == 0 {
                return Ok(true);
            }
        }
    }

    fn consume(&mut self, bytes: usize) {
        self.reader.consume(bytes);
        self.plain_bytes = self.plain_bytes.saturating_sub(bytes);
    }

    /// Parses the line in `record`, and as many more as its quotes span.
    fn unquote(&mut self, record: &mut Record) -> Result<()> {
        let mut line = std::mem::take(&mut self.quoted);
        std::mem::swap(&mut line, &mut record.bytes);
        record.bytes.clear();
        record.separator = UNIT_SEPARATOR;
        let mut starts_field = true;
        loop {
            line.push(b'\n');
            let (mut rest, mut written) = (line.as_slice(), record.bytes.len());
            record.bytes.resize(written + line.len() + 1, 0);
            while !rest.is_empty() {
                if starts_field {
                    // A quote after `, ` opens a field all the same.
                    rest = &rest[rest.iter().take_while(|&&byte| byte == b' ').count()..];
                }
                let (result, read, wrote) =
                    self.unquoter.read_field(rest, &mut record.bytes[written..]);
                (rest, written) = (&rest[read..], written + wrote);
                starts_field = matches!(result, ReadFieldResult::Field { .. });
                if let ReadFieldResult::Field { record_end } = result {
                    record.bytes[written] = UNIT_SEPARATOR;
                    written += 1;
                    if record_end {
                        record.bytes.truncate(written);
                        self.quoted = line;
                        return Ok(());
                    }
                }
            }
            record.bytes.truncate(written);
            line.clear();
            if written > LINE_BYTES || !self.append_line(&mut line)? {
                bail!(Layout, "line {} opens a quote that is never closed", record.line);
            }
        }
    }
}
