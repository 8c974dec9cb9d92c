//! The library's one error type.

use std::fmt;
use std::path::PathBuf;

/// The result of anything in warpmill that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with the operation and the device that it happened in. It displays as one line.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    operation: Option<&'static str>,
    device: Option<String>,
}

/// What went wrong.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields are")]
pub enum ErrorKind {
    /// An argument is out of range, or does not suit the others.
    #[error("{problem}")]
    #[non_exhaustive]
    Invalid { problem: String },
    /// Two operands do not fit together.
    #[error("the shapes do not match: {left}, but {right}")]
    #[non_exhaustive]
    Shape { left: String, right: String },
    /// An operand is not where the stream can reach it.
    #[error("`{operand}` is in {place}; copy it to the stream's device first")]
    #[non_exhaustive]
    WrongDevice { operand: &'static str, place: String },
    /// An output shares memory with another operand.
    #[error("`{first}` and `{second}` overlap; use an in-place form or separate buffers")]
    #[non_exhaustive]
    Overlap { first: &'static str, second: &'static str },
    /// An allocation was refused. The device stays usable.
    #[error("out of memory: {requested} bytes asked for, {free} free; free some, or work in parts")]
    #[non_exhaustive]
    OutOfMemory { requested: usize, free: usize },
    /// A device, driver or library is not there.
    #[error("{problem}")]
    #[non_exhaustive]
    Unavailable { problem: String },
    /// A call to the CUDA driver or one of NVIDIA's libraries failed.
    #[error("{call} failed: {description}")]
    #[non_exhaustive]
    Driver { call: &'static str, code: u32, description: String },
    /// The operation cannot be part of a graph.
    #[error("{what} cannot be captured in a graph; do it before or after the capture")]
    #[non_exhaustive]
    Capture { what: &'static str },
    /// Training produced NaN or infinity.
    #[error("training diverged in epoch {epoch}: {cause}")]
    #[non_exhaustive]
    Diverged { epoch: usize, cause: String },
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, source: std::io::Error },
    /// A file does not hold what it should.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    Format { path: PathBuf, problem: String },
    /// Code of the caller's own failed; see [`Error::other`].
    #[error("{source}")]
    #[non_exhaustive]
    Other { source: Box<dyn std::error::Error + Send + Sync> },
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The operation that failed, if the failure belongs to one.
    pub fn operation(&self) -> Option<&str> {
        self.0.operation
    }

    /// The device that it failed on, if any.
    pub fn device(&self) -> Option<&str> {
        self.0.device.as_deref()
    }

    /// An [`ErrorKind::Invalid`], for code of your own that the library calls, such as a data source.
    pub fn invalid(problem: impl Into<String>) -> Self {
        ErrorKind::Invalid { problem: problem.into() }.into()
    }

    /// Carries an error of your own out of a callback, such as a loader or a capture's work.
    /// [`source`](std::error::Error::source) gives it back.
    ///
    /// ```
    /// use std::error::Error as _;
    ///
    /// let error = "x".parse::<f32>().map_err(warpmill::Error::other).unwrap_err();
    /// assert!(error.source().unwrap().is::<std::num::ParseFloatError>());
    /// ```
    pub fn other(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        ErrorKind::Other { source: source.into() }.into()
    }

    pub(crate) fn shape(left: impl Into<String>, right: impl Into<String>) -> Self {
        ErrorKind::Shape { left: left.into(), right: right.into() }.into()
    }

    pub(crate) fn unavailable(problem: impl Into<String>) -> Self {
        ErrorKind::Unavailable { problem: problem.into() }.into()
    }

    /// Names the operation, unless an inner one is named already.
    pub(crate) fn during(mut self, operation: &'static str) -> Self {
        self.0.operation.get_or_insert(operation);
        self
    }

    /// Names the device, unless one is named already.
    pub(crate) fn on(mut self, device: &impl fmt::Display) -> Self {
        self.0.device.get_or_insert_with(|| device.to_string());
        self
    }

    /// Adds what else is known about a driver's failure.
    #[cfg(cuda)]
    pub(crate) fn with_driver_detail(mut self, detail: &str) -> Self {
        if let ErrorKind::Driver { description, .. } = &mut self.0.kind
            && !description.contains(detail)
        {
            *description = format!("{description}: {detail}");
        }
        self
    }
}

impl From<ErrorKind> for Error {
    fn from(kind: ErrorKind) -> Self {
        Self(Box::new(Details { kind, operation: None, device: None }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.operation(), self.device()) {
            (Some(operation), Some(device)) => write!(f, "{operation} on {device}: ")?,
            (Some(one), None) | (None, Some(one)) => write!(f, "{one}: ")?,
            (None, None) => {}
        }
        self.0.kind.fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self.kind() {
            ErrorKind::Other { source } => Some(&**source),
            _ => None,
        }
    }
}
