//! The crate's one error type, and the macros that make messages.

use std::{fmt, io};

use crate::message::{Message, Setting};

/// A [`Message`] about something that stops the work.
macro_rules! problem {
    ($kind:ident, $($text:tt)+) => {
        $crate::Message::problem($crate::ErrorKind::$kind, format!($($text)+))
    };
}

/// A [`Message`] about something that may make the result wrong.
macro_rules! warning {
    ($($text:tt)+) => { $crate::Message::warning(format!($($text)+)) };
}

/// A [`Message`] about what was read or decided.
macro_rules! note {
    ($($text:tt)+) => { $crate::Message::note(format!($($text)+)) };
}

/// Returns an error: a message, or the arguments of `problem!`.
macro_rules! bail {
    ($kind:ident, $($text:tt)+) => { bail!(problem!($kind, $($text)+)) };
    ($message:expr) => { return Err($message.into()) };
}

macro_rules! ensure {
    ($holds:expr, $($problem:tt)+) => {
        if !$holds {
            bail!($($problem)+);
        }
    };
}

/// The result of anything here that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with every problem that was found. It displays as a line for each.
#[derive(Debug)]
pub struct Error {
    /// At least one.
    problems: Vec<Message>,
    backend: Option<warpmill::Error>,
}

/// What sort of problem it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be opened or read.
    Io(io::ErrorKind),
    /// A file is empty, truncated or corrupt.
    Damaged,
    /// A file has a format that is not read.
    Unsupported,
    /// The data is past a limit, or past the memory.
    TooLarge,
    /// Files, rows or columns do not fit together.
    Layout,
    /// A value is missing or cannot be read.
    Value,
    /// The labels cannot be learnt as they are.
    Labels,
    /// An option does not suit the data.
    Options,
    /// The data does not suit the model.
    Mismatch,
    /// A prediction is NaN or infinite.
    NotFinite,
    /// The model's file or the device failed; see [`Error::backend`].
    Backend,
}

impl Error {
    /// An error if there are any `problems`.
    pub(crate) fn check(problems: Vec<Message>) -> Result<()> {
        if problems.is_empty() { Ok(()) } else { Err(Self { problems, backend: None }) }
    }

    /// The kind of the first problem.
    pub fn kind(&self) -> ErrorKind {
        self.problems.iter().find_map(Message::kind).unwrap_or(ErrorKind::Value)
    }

    /// Each problem. One that recurs in a column is there once, with its count.
    pub fn problems(&self) -> &[Message] {
        &self.problems
    }

    /// The cause of an [`ErrorKind::Backend`].
    pub fn backend(&self) -> Option<&warpmill::Error> {
        self.backend.as_ref()
    }

    /// A line for each problem, as [`Message::worded`] gives it. Advice is not repeated.
    pub fn worded(&self, name: impl Fn(Setting) -> String) -> Vec<String> {
        let word = |(index, problem): (usize, &Message)| match self.problems.get(index + 1) {
            Some(next) if next.advice == problem.advice => problem.without_advice(),
            _ => problem.worded(&name),
        };
        self.problems.iter().enumerate().map(word).collect()
    }

    /// Names the file of the problems that have none yet.
    pub(crate) fn in_file(mut self, name: &str) -> Self {
        self.problems = self.problems.into_iter().map(|it| it.in_file(name)).collect();
        self
    }

    /// Takes the problems' lines for the numbers of rows in memory.
    pub(crate) fn in_rows(mut self) -> Self {
        self.problems = self.problems.into_iter().map(Message::in_rows).collect();
        self
    }

    /// The same, after problems that were found `earlier`.
    pub(crate) fn after(mut self, earlier: Vec<Message>) -> Self {
        self.problems.splice(..0, earlier);
        self
    }
}

impl From<Message> for Error {
    fn from(problem: Message) -> Self {
        Self { problems: vec![problem], backend: None }
    }
}

impl From<warpmill::Error> for Error {
    fn from(error: warpmill::Error) -> Self {
        Self { problems: vec![problem!(Backend, "{error}")], backend: Some(error) }
    }
}

/// A decoder's error is reworded for the user.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::from(match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                problem!(Damaged, "the file is truncated; download or export it again")
            }
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => {
                problem!(Damaged, "the file is damaged: {error}")
            }
            io::ErrorKind::FileTooLarge => problem!(TooLarge, "{error}"),
            kind => Message::problem(ErrorKind::Io(kind), error.to_string()),
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.worded(|setting| setting.to_string()).join("\n"))
    }
}

impl std::error::Error for Error {}
