//! Speaking to Python from work that does not hold the GIL: output, warnings, errors and Ctrl-C.

use std::fmt::Display;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use warpmill_data::internal::Poll;
use warpmill_data::{Message, Setting};

use crate::error::{Error, Result};
use crate::{gil, lock};

/// Taking the GIL from a busy thread costs 5 ms, so this often is at most a twentieth of the time.
const SIGNAL_PERIOD: Duration = Duration::from_millis(100);

pub struct Console<'a> {
    pub verbose: bool,
    warn: &'a Py<PyAny>,
    /// When signals were last looked for, and what a handler then raised.
    signals: Mutex<(Instant, Option<PyErr>)>,
}

impl<'a> Console<'a> {
    /// `warn` is called with the text of each warning.
    pub fn new(verbose: bool, warn: &'a Py<PyAny>) -> Self {
        Self { verbose, warn, signals: Mutex::new((Instant::now(), None)) }
    }

    /// Prints to `sys.stdout`, which a notebook shows, if that was asked for.
    pub fn say(&self, line: impl Display) -> Result<()> {
        if !self.verbose {
            return Ok(());
        }
        gil::attach(|py| {
            let print = py.import("builtins")?.getattr("print")?;
            print.call((line.to_string(),), Some(&[("flush", true)].into_py_dict(py)?))?;
            Ok(())
        })
    }

    /// Warns of the warnings, and says the rest.
    pub fn tell(&self, messages: &[Message]) -> Result<()> {
        messages.iter().try_for_each(|message| match message.is_warning() {
            true => gil::attach(|py| Ok(self.warn.call1(py, (worded(message),)).map(drop)?)),
            false => self.say(worded(message)),
        })
    }

    /// For each small piece of work. After it breaks off, [`Self::check`] gives the exception.
    pub fn poll(&self) -> ControlFlow<()> {
        let (last, raised) = &mut *lock(&self.signals);
        if raised.is_none() && last.elapsed() >= SIGNAL_PERIOD {
            *raised = gil::attach(|py| py.check_signals()).err();
            *last = Instant::now();
        }
        if raised.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// The result of `work`, or else the exception that stopped it.
    pub fn polling<T>(&self, work: impl FnOnce(Poll) -> warpmill_data::Result<T>) -> Result<T> {
        let result = work(Poll::new(&|| self.poll()));
        self.check().and(result.map_err(exception))
    }

    pub fn check(&self) -> Result<()> {
        lock(&self.signals).1.take().map_or(Ok(()), |raised| Err(raised.into()))
    }
}

pub fn worded(message: &Message) -> String {
    message.worded(remedy).trim_start_matches("warning: ").to_owned()
}

/// The exception for `error`, with advice that can be followed in Python.
pub fn exception(error: warpmill_data::Error) -> Error {
    Error::of_data(&error, error.worded(remedy).join("\n"))
}

fn remedy(setting: Setting) -> String {
    let name = match setting {
        Setting::Categorical | Setting::Include => "X.astype({name: 'category'})",
        Setting::Classify => "MLPClassifier",
        Setting::DateOrder => "pandas.to_datetime's format",
        Setting::Decimal => "pandas.read_csv",
        Setting::DropMissing => "X.dropna()",
        Setting::FillMissing => "recipe='auto'",
        Setting::Ignore => "X.drop(columns=name)",
        Setting::Label | Setting::Labels => "y",
        Setting::Regress => "MLPRegressor",
        Setting::RowWeights => "sample_weight",
        Setting::Validation => "validation_fraction",
        other => return other.to_string(),
    };
    name.to_owned()
}
