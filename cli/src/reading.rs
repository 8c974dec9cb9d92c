//! The flags that say what data to read and how, and the readers' messages in terms of them.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::BoolishValueParser;
use warpmill_data::{DateOrder, Input, Message, Missing, ReadOptions, Setting};

use crate::console::{is_quiet, notice};
use crate::{flags, mnist};

#[derive(clap::Args)]
#[command(next_help_heading = "Reading data")]
pub struct ReadFlags {
    /// The column to predict: a name, or an index from 0 (-1 is the last). Several make several
    /// outputs [default: one called label, target or class, else the last]
    #[arg(long, value_name = "COLUMN", allow_negative_numbers = true)]
    label: Vec<String>,
    /// The array of labels for an array of features, if their names do not pair them
    #[arg(long, value_name = "PATH")]
    labels: Option<PathBuf>,
    /// What to do about a missing or unreadable value
    #[arg(long, default_value = "auto", value_parser = flags::missing())]
    missing: Missing,
    /// Columns to leave out
    #[arg(long, value_name = "COLUMNS", allow_negative_numbers = true)]
    ignore: Vec<String>,
    /// Columns to take as text, even where they look like numbers
    #[arg(long, value_name = "COLUMNS", allow_negative_numbers = true)]
    categorical: Vec<String>,
    /// Columns that --auto is to use, even where they look like ids
    #[arg(long, value_name = "COLUMNS", allow_negative_numbers = true)]
    include: Vec<String>,
    /// Whether a table has a row of column names [default: found out]
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    header: Option<bool>,
    /// What stands between a table's fields: a character, tab or space [default: found out]
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// A table's decimal mark [default: found out]
    #[arg(long, value_name = "point|comma", value_parser = parse_decimal_mark)]
    decimal: Option<char>,
    /// How --auto and its models read dates like 01/02/03 [default: found out]
    #[arg(long, value_name = "ORDER", value_parser = flags::date_order())]
    date_order: Option<DateOrder>,
}

impl ReadFlags {
    pub fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        (options.label, options.labels) = (self.label.clone(), self.labels.clone());
        (options.ignore, options.categorical) = (self.ignore.clone(), self.categorical.clone());
        (options.missing, options.header) = (self.missing, self.header);
        (options.delimiter, options.decimal) = (self.delimiter, self.decimal);
        (options.include, options.date_order) = (self.include.clone(), self.date_order);
        options
    }
}

/// Whether `path` stands for standard input or output.
pub fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// What `--data` leads to. A file or folder called `mnist` comes before the download.
pub fn open(path: &Path) -> Result<Input> {
    if is_standard(path) {
        return Ok(Input::from_reader("standard input", io::stdin())?);
    }
    if path.as_os_str().eq_ignore_ascii_case("mnist") && !path.exists() {
        return Ok(Input::open(mnist::fetch()?)?);
    }
    Ok(Input::open(path)?)
}

pub fn show<'a>(messages: impl IntoIterator<Item = &'a Message>) {
    let shown = messages.into_iter().filter(|message| message.is_warning() || !is_quiet());
    shown.for_each(|message| notice!("{}", message.worded(flag)));
}

/// `error` and its causes. Each problem that a reader found has a line.
pub fn describe(error: &anyhow::Error) -> Vec<String> {
    let mut context = Vec::new();
    for cause in error.chain() {
        if let Some(error) = cause.downcast_ref::<warpmill_data::Error>() {
            let line = |problem| [&context[..], &[problem]].concat().join(": ");
            return error.worded(flag).into_iter().map(line).collect();
        }
        context.push(cause.to_string());
    }
    vec![context.join(": ")]
}

fn flag(setting: Setting) -> String {
    let flag = match setting {
        Setting::Activation => "--activation",
        Setting::Categorical => "--categorical",
        Setting::Classes => "--classes",
        Setting::Classify => "`--task classify`",
        Setting::DateOrder => "`--date-order dmy`, `mdy` or `ymd`",
        Setting::Decimal => "`--decimal point` or `--decimal comma`",
        Setting::Delimiter => "--delimiter",
        Setting::DropMissing => "`--missing drop`",
        Setting::FillMissing => "`--missing fill`",
        Setting::Header => "`--header yes`",
        Setting::Ignore => "--ignore",
        Setting::Include => "--include",
        Setting::Keep => "--keep",
        Setting::Label => "--label",
        Setting::Labels => "--labels",
        Setting::Loss => "--loss",
        Setting::NoHeader => "`--header no`",
        Setting::Regress => "`--task regress`",
        Setting::RowWeights => "--row-weights",
        Setting::Validation => "--validation",
        other => return other.to_string(),
    };
    flag.to_owned()
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" | b"\t" => Ok(b'\t'),
        b"space" | b" " => Ok(b' '),
        &[mark] if mark.is_ascii_punctuation() && !b"\".+-".contains(&mark) => Ok(mark),
        _ => Err("give one punctuation mark, tab or space"),
    }
}

fn parse_decimal_mark(text: &str) -> Result<char, &'static str> {
    match text {
        "point" | "." => Ok('.'),
        "comma" | "," => Ok(','),
        _ => Err("give point or comma"),
    }
}
