//! The largest inputs that are read. docs/formats.md lists them.

use bytemuck::Zeroable;

use crate::{Error, Result, text};

/// A file on disk.
pub const FILE_BYTES: u64 = 64 << 30;
/// What a compressed file unpacks to.
pub const UNPACKED_BYTES: u64 = 64 << 30;
/// One array or table, as numbers in memory.
pub const NUMERIC_BYTES: u64 = 64 << 30;
/// A pipe or a gzipped archive that has to be held whole.
pub const BUFFERED_BYTES: u64 = 4 << 30;
/// One row of a table, as text.
pub const LINE_BYTES: usize = 64 << 20;
/// The features of one row, after one-hot encoding.
pub const COLUMNS: usize = 1_000_000;
/// The columns of a model that keeps their ranges, as its file's header must stay under 100 MB.
pub const RANGED_COLUMNS: usize = 500_000;
/// Classes, or regression outputs.
pub const CLASSES: usize = 100_000;
/// The different values of one text column.
pub const CATEGORIES: usize = 1_000;
/// The same with `auto`, as far as an `f32` counts.
pub const AUTO_CATEGORIES: usize = 1 << 24;
/// Those of them that an embedding keeps apart.
pub const EMBEDDED_VALUES: usize = 100_000;
/// How many times a file may have been gzipped.
pub const GZIP_LAYERS: usize = 4;

/// Refuses `bytes` of `what` beyond `limit`.
pub fn check_size(what: &str, bytes: u64, limit: u64) -> Result<()> {
    ensure!(
        bytes <= limit,
        TooLarge,
        "{what} takes {}, past the limit of {}; use a part of it",
        text::bytes(bytes),
        text::bytes(limit)
    );
    Ok(())
}

/// Refuses rows that are too wide.
pub fn check_columns(columns: usize) -> Result<()> {
    ensure!(
        columns <= COLUMNS,
        TooLarge,
        "a row has {columns} columns, past the limit of {COLUMNS}"
    );
    Ok(())
}

/// `count` zeros, which take up memory only as they are written.
pub fn zeros<T: Zeroable>(count: usize) -> Result<Vec<T>> {
    let bytes = check_numbers::<T>(count)?;
    bytemuck::try_zeroed_vec(count).map_err(|()| out_of_memory(bytes))
}

/// Makes room for `more` values.
#[inline]
pub fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    if more <= values.capacity() - values.len() {
        return Ok(());
    }
    let bytes = check_numbers::<T>(values.len().saturating_add(more))?;
    let room = values.try_reserve(more).or_else(|_| values.try_reserve_exact(more));
    room.map_err(|_| out_of_memory(bytes))
}

fn check_numbers<T>(count: usize) -> Result<u64> {
    let bytes = (count as u64).saturating_mul(size_of::<T>() as u64);
    check_size("the data", bytes, NUMERIC_BYTES).map(|()| bytes)
}

fn out_of_memory(bytes: u64) -> Error {
    problem!(TooLarge, "out of memory: the data takes {}; use a part of it", text::bytes(bytes))
        .into()
}
