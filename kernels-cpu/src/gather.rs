//! Gathering rows: a batch from a data set, or those that a caller's indices name.

use std::slice;

use warpmill_formulas::random::draw_row;

use crate::elementwise::{STREAMING_BYTES, StoreFence, stream};
use crate::partition::TaskPartition;
use crate::simd;
use crate::vector::PREFETCH_BYTES;
use crate::{Isa, Matrix, MatrixMut, Pool};

/// Only a row's first bytes are asked for; the processor follows a longer one by itself.
const BYTES_AHEAD: usize = 1024;
/// Those bytes are asked for at least this many rows early.
const MIN_ROWS_AHEAD: usize = 4;
/// A table this small is soon in a near cache, so asking for its rows would only cost time.
const CACHED_BYTES: usize = 64 << 10;
/// From this length, a row is mostly whole cache lines, which can be stored around the cache.
const STREAMED_ROW_BYTES: usize = 256;

/// How many rows early a shuffled row of `bytes` is asked for, since it comes from main memory. Short
/// rows pass quickly, so more of them make up one trip there.
pub(crate) fn rows_ahead(bytes: usize) -> usize {
    PREFETCH_BYTES.div_ceil(bytes.max(1)).min(32)
}

/// Which row of the data is a batch's row `r`.
#[derive(Clone, Copy, Debug)]
pub enum Gather<'a> {
    /// Rows in turn, from this one on.
    From(usize),
    /// The row at `r` in a list.
    Listed(Indices<'a>),
    /// One drawn at random from the first `rows`.
    Random {
        /// The step's seed.
        seed: u32,
        /// At least one.
        rows: u32,
    },
}

/// Each method panics if the widths differ or a row is out of range.
impl<'a> Gather<'a> {
    /// Row `r` is row `order[first + r]`, or with no order, `first + r`.
    pub fn ordered(order: Option<&'a [u32]>, first: usize) -> Self {
        match order {
            Some(order) => Self::Listed(Indices::Narrow(order.get(first..).unwrap_or(&[]))),
            None => Self::From(first),
        }
    }

    /// The row of the data that is the batch's `row`.
    #[inline(always)]
    pub fn source(self, row: usize) -> usize {
        match self {
            Self::From(first) => first + row,
            Self::Listed(indices) => indices.get(row) as usize,
            Self::Random { seed, rows } => draw_row(seed, row as u32, rows) as usize,
        }
    }

    /// Gathers bytes, each multiplied by `scale`.
    pub fn bytes(
        self,
        pool: &Pool,
        isa: Isa,
        from: Matrix<'_, u8>,
        scale: f32,
        to: MatrixMut<'_, f32>,
    ) {
        copy_rows(pool, isa, from, self, to, move |byte| f32::from(byte) * scale);
    }

    /// Gathers 32-bit words as they are.
    pub fn words(self, pool: &Pool, isa: Isa, from: Matrix<'_, u32>, to: MatrixMut<'_, u32>) {
        copy_rows(pool, isa, from, self, to, |word| word);
    }
}

/// Row numbers of either width.
#[derive(Clone, Copy, Debug)]
pub enum Indices<'a> {
    /// Of 32 bits.
    Narrow(&'a [u32]),
    /// Of 64 bits.
    Wide(&'a [u64]),
}

impl Indices<'_> {
    /// # Panics
    /// There is no index at `position`.
    #[inline(always)]
    pub fn get(self, position: usize) -> u64 {
        match self {
            Self::Narrow(indices) => indices[position].into(),
            Self::Wide(indices) => indices[position],
        }
    }

    /// The position of the first index that is not below `rows`.
    pub fn first_out_of_range(self, rows: usize) -> Option<usize> {
        match self {
            Self::Narrow(indices) => indices.iter().position(|&index| index as usize >= rows),
            Self::Wide(indices) => indices.iter().position(|&index| index >= rows as u64),
        }
    }
}

/// Row `r` of `to` becomes row `indices[r]` of `from`.
///
/// # Panics
/// The shapes do not agree, or an index is out of range.
pub fn rows(
    pool: &Pool,
    isa: Isa,
    from: Matrix<'_, u32>,
    indices: Indices<'_>,
    to: MatrixMut<'_, u32>,
) {
    let (rows, cols) = to.shape();
    assert_eq!(from.cols, cols);
    if rows == 0 || cols == 0 {
        return;
    }
    let row_bytes = cols * size_of::<u32>();
    if rows * row_bytes < STREAMING_BYTES || row_bytes < STREAMED_ROW_BYTES {
        return Gather::Listed(indices).words(pool, isa, from, to);
    }
    let early = rows_ahead(row_bytes);
    TaskPartition::exact(pool, isa, rows * cols).for_each_range(rows, 1, &|rows| {
        let _fence = StoreFence;
        for row in rows.clone() {
            let later = from.at(indices.get((row + early).min(rows.end - 1)) as usize, 0);
            let words = from.row(indices.get(row) as usize);
            // SAFETY: the tasks' rows are disjoint, and only initialized words are stored.
            let (words, to) = unsafe {
                let to = to.part(row..row + 1, 0..cols).at(0, 0).cast();
                (
                    slice::from_raw_parts(words.as_ptr().cast(), cols),
                    slice::from_raw_parts_mut(to, cols),
                )
            };
            stream::<_, u32, 1>([later], words, to);
        }
    });
}

fn copy_rows<T: Copy + Sync, U: Copy + Sync>(
    pool: &Pool,
    isa: Isa,
    from: Matrix<'_, T>,
    gather: Gather<'_>,
    to: MatrixMut<'_, U>,
    convert: impl Fn(T) -> U + Copy + Sync,
) {
    let (rows, cols) = to.shape();
    assert_eq!(from.cols, cols);
    let source = move |row| gather.source(row);
    let asked = cols.min(BYTES_AHEAD / size_of::<T>());
    let early = match from.rows * cols * size_of::<T>() {
        ..=CACHED_BYTES => rows,
        _ => rows_ahead(asked * size_of::<T>()).max(MIN_ROWS_AHEAD),
    };
    TaskPartition::exact(pool, isa, rows * cols).for_each_range(rows, 1, &|rows| {
        // SAFETY: the tasks' rows are disjoint.
        let mut to = unsafe { to.part(rows.clone(), 0..cols) };
        isa.vectorize(
            #[inline(always)]
            move || {
                for row in rows.clone() {
                    if row + early < rows.end {
                        let ahead = from.at(source(row + early), 0);
                        simd::prefetch(ahead, asked);
                        // A row that starts within a cache line reaches one line further.
                        simd::prefetch(ahead.wrapping_add(asked.saturating_sub(1)), 1);
                    }
                    for (to, from) in to.row(row - rows.start).iter_mut().zip(from.row(source(row)))
                    {
                        *to = convert(*from);
                    }
                }
            },
        );
    });
}
