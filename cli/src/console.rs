//! Console output: results on standard output, everything else on standard error.

use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use warpmill_data::internal::printable;
pub use warpmill_data::internal::six_digits;

static MUTED: AtomicBool = AtomicBool::new(false);
static QUIET: AtomicBool = AtomicBool::new(false);

/// Writes a line to standard error.
macro_rules! notice {
    ($($message:tt)*) => { $crate::console::write_notice(format_args!($($message)*)) };
}

/// The same for a line that is no warning, which `--quiet` leaves out.
macro_rules! note {
    ($($message:tt)*) => {
        if !$crate::console::is_quiet() {
            $crate::console::write_notice(format_args!($($message)*));
        }
    };
}

/// Writes a line to standard output. Unlike `println!` it gives a `Result`, and never panics.
macro_rules! say {
    ($($message:tt)*) => { $crate::console::write_result(format_args!($($message)*)) };
}

pub(crate) use {note, notice, say};

pub fn write_notice(message: fmt::Arguments) {
    if !is_muted() {
        // There is nowhere left to report a failure.
        let _ = writeln!(io::stderr(), "{}", printable_lines(message));
    }
}

/// A message may quote a file or its name, whose escape codes a terminal must not obey.
fn printable_lines(message: fmt::Arguments) -> String {
    message.to_string().split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// Warns even in a muted rank, as the first rank's machine may not have the same fault.
pub fn warn_in_any_rank(message: &str) {
    let rank = crate::ranks::world().map(|world| format!("rank {}: ", world.rank()));
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "warning: {}{message}", rank.unwrap_or_default());
}

pub fn write_result(message: fmt::Arguments) -> Result<()> {
    if is_muted() { Ok(()) } else { check_output(writeln!(io::stdout(), "{message}")) }
}

/// Tells a closed pipe from other failures to write to standard output.
pub fn check_output(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(OutputClosed.into()),
        other => other.context("cannot write to standard output"),
    }
}

/// Silences everything but the final error, for a process that is one of several.
pub fn mute() {
    MUTED.store(true, Ordering::Relaxed);
}

pub fn unmute() {
    MUTED.store(false, Ordering::Relaxed);
}

pub fn is_muted() -> bool {
    MUTED.load(Ordering::Relaxed)
}

/// Says whether to leave out notes and bars.
pub fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Ordering::Relaxed);
}

pub fn is_quiet() -> bool {
    QUIET.load(Ordering::Relaxed)
}

/// A bar that shows only on a terminal, and goes when it is dropped. `template` is indicatif's.
pub fn progress_bar(length: u64, template: &str) -> ProgressBar {
    if is_muted() || is_quiet() {
        return ProgressBar::hidden();
    }
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length)
        .with_style(style.progress_chars("#>."))
        .with_finish(ProgressFinish::AndClear)
}

/// The command line is wrong. The exit status is 2.
#[derive(Debug)]
pub struct Usage(pub String);

impl Usage {
    /// clap's error on one line. If help or the version was asked for, prints that and exits.
    pub fn from_clap(error: clap::Error) -> Self {
        if !error.use_stderr()
            || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        {
            error.exit();
        }
        let text = error.to_string();
        let is_complaint =
            |part: &&str| !part.starts_with("Usage:") && !part.starts_with("For more");
        let parts = text.trim_start_matches("error: ").split("\n\n").take_while(is_complaint);
        let parts = parts.map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "));
        Self(parts.collect::<Vec<_>>().join("; "))
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Whoever read standard output has stopped.
#[derive(Debug)]
pub struct OutputClosed;

impl fmt::Display for OutputClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output was closed")
    }
}

impl std::error::Error for OutputClosed {}

/// A flag's value that counts something: a whole number, at least 1.
pub fn positive(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().ok().filter(|&count| count > 0).ok_or("give a whole number, at least 1")
}
