//! Letting the caller stop long work.

use std::ops::ControlFlow;

use crate::Result;

/// A pass over a table asks once in about this many cells.
const CELLS_BETWEEN_CHECKS: usize = 1 << 16;

/// Asks the caller whether to go on. By default the answer is always yes.
#[derive(Clone, Copy, Default)]
pub struct Poll<'a>(Option<&'a (dyn Fn() -> ControlFlow<()> + Sync)>);

impl<'a> Poll<'a> {
    /// Calls `ask` now and then.
    pub fn new(ask: &'a (dyn Fn() -> ControlFlow<()> + Sync)) -> Self {
        Self(Some(ask))
    }

    /// An error if the caller breaks off.
    pub fn check(self) -> Result<()> {
        ensure!(self.0.is_none_or(|ask| ask().is_continue()), Options, "the caller stopped it");
        Ok(())
    }

    /// The same, but only for some of a table's rows of `width` cells.
    pub(crate) fn check_row(self, row: usize, width: usize) -> Result<()> {
        let period = CELLS_BETWEEN_CHECKS.div_ceil(width);
        if self.0.is_some() && row.is_multiple_of(period) { self.check() } else { Ok(()) }
    }
}

impl std::fmt::Debug for Poll<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a poll")
    }
}
