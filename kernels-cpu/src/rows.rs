//! How the kernels that work row by row cut a matrix into tiles, and add up its columns.
//!
//! A kernel makes several passes over a tile, which stays in the first-level cache meanwhile. Each
//! pass is a plain loop that vectorizes, and only the last depends on an activation.

use std::ops::Range;
use std::slice;

use crate::dense::{GradientSink, Layout, PartialSums, Sinks};
use crate::partition::{Cut, TaskPartition, pieces};
use crate::scratch::ScratchLayout;
use crate::simd::MAX_LANES;
use crate::{OutOfMemory, Scratch};

/// The elements in a tile. Four operands of this size fill a first-level cache of 32 KB.
pub(crate) const TILE_LEN: usize = 2048;
/// The most parts that a sum over rows is cut into, which is the most threads that can share it.
const MAX_PARTS: usize = 64;
/// The fewest rows in a part, so that adding up the parts costs little beside making them.
const MIN_PART_ROWS: usize = 16;

/// The vectors that a matrix fills.
pub(crate) fn vectors((rows, cols): (usize, usize)) -> usize {
    rows * cols.div_ceil(MAX_LANES)
}

/// The rows of a tile that is `cols` wide.
fn tile_rows(cols: usize) -> usize {
    (TILE_LEN / cols.max(1)).max(1)
}

/// Calls `job(rows, cols)` for tiles that cover a matrix and are at most `width` wide.
pub(crate) fn for_each_tile(
    partition: TaskPartition<'_>,
    (rows, cols): (usize, usize),
    width: usize,
    job: &(dyn Fn(Range<usize>, Range<usize>) + Sync),
) {
    let (down, across) = (Cut::new(rows, tile_rows(cols)), Cut::new(cols, width.max(1)));
    let columns = across.count();
    partition.for_each_range(down.count() * columns, 1, &|tiles| {
        tiles.for_each(|tile| job(down.get(tile / columns), across.get(tile % columns)));
    });
}

/// Takes a tile's rows, the parameters as they were, and the sums to add their gradient to.
type BackwardJob<'a> = dyn Fn(Range<usize>, &[f32], Option<&mut [f32]>) + Sync + 'a;

/// A backward pass for parameters that belong to columns: calls `job` for tiles of whole rows, and
/// gives `sink` the total of the sums, which have the parameters' `layout`.
///
/// The rows are cut into parts by the shape alone, so the number of threads changes no bits.
pub(crate) fn backward(
    partition: TaskPartition<'_>,
    scratch: &mut Scratch,
    rows: usize,
    layout: Layout,
    sink: GradientSink<'_>,
    job: &BackwardJob<'_>,
) -> Result<(), OutOfMemory> {
    let (cols, len) = (layout.outputs, layout.offset(1, 0));
    if cols == 0 {
        return Ok(());
    }
    if let GradientSink::Discard { weights } = sink {
        layout.check(weights.len());
        for_each_tile(partition, (rows, cols), cols, &|rows, _| job(rows, weights, None));
        return Ok(());
    }

    let least = MIN_PART_ROWS.max(4 * tile_rows(cols));
    let parts = Cut::new(rows, rows.div_ceil(MAX_PARTS).max(least));
    // With no rows, one empty part makes the zeros.
    let count = parts.count().max(1);
    let mut arrays = ScratchLayout::new(partition.threads());
    let partials = arrays.shared::<f32>(count * len);
    let memory = scratch.provide(&arrays)?;
    let sinks = &Sinks::new(sink, layout);
    partition.for_each(count, &|thread, part| {
        // SAFETY: no parameter changes until these tasks have ended. Each task has its own `len`
        // sums, which are zeroed before they are lent.
        let (parameters, sums) = unsafe {
            let start = memory.get(partials, thread).add(part * len);
            start.write_bytes(0, len);
            (slice::from_raw_parts(sinks.parameters, len), slice::from_raw_parts_mut(start, len))
        };
        pieces(parts.get(part), tile_rows(cols)).for_each(|rows| job(rows, parameters, Some(sums)));
    });

    partition.for_each_range(len, TILE_LEN, &|range| {
        let parts = PartialSums { first: memory.get(partials, 0), stride: len, count };
        // SAFETY: every part was filled, and this range of them and of the parameters is this task's.
        unsafe { sinks.put_total(partition.isa, layout, range, parts) };
    });
    Ok(())
}
