//! The backward pass.
//!
//! The deltas are first copied into panels like the weights'. A task then takes a block of inputs
//! through a range of panels, and hands each finished piece of the weight gradient to the optimizer
//! while it is in registers or the first-level cache.

use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use warpmill_formulas::Activation;

use super::sink::Sink;
use super::sparse_backward::SparseBackward;
use super::{Derivative, InputGradient, Layout, Sinks, worth_skipping};
use crate::gemm::pack;
use crate::gemm::product::{Product, Right};
use crate::gemm::tile::{self, Factors, Merge, PACKED_ROWS};
use crate::optimize::UPDATE_WORK;
use crate::partition::{Cut, TaskPartition, pieces};
use crate::scratch::{Memory, Part, ScratchLayout};
use crate::simd::{Compress, Vector};
use crate::{Caches, Isa, Matrix, MatrixMut, OutOfMemory, Pool, Scratch};

/// A new sum.
const OVERWRITE: Merge<f32> = Merge::Scale { alpha: 1.0, beta: 0.0 };

/// A [`Backward`](super::Backward) whose shapes agree.
#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    pub input: Matrix<'a, f32>,
    pub delta: Matrix<'a, f32>,
    pub layout: Layout,
    pub sinks: Sinks<'a>,
}

/// How the weight gradient is cut up when no zeros are skipped, and where it packs.
#[derive(Clone, Copy)]
struct DenseBackward {
    groups: Cut,
    /// A group's rows of a block of inputs.
    block: Part<f32>,
    /// The gradient of a tile's rows of a panel, or with several groups that of a whole task.
    sums: Part<f32>,
}

impl DenseBackward {
    fn arrays(rows: usize, layout: Layout, caches: Caches, arrays: &mut ScratchLayout) -> Self {
        // Each tile goes down a block of inputs and a panel of deltas, so a group of their rows
        // stays in the second-level cache.
        let row_bytes = layout.panel.saturating_add(PACKED_ROWS).saturating_mul(size_of::<f32>());
        let groups = Cut::evenly(rows, caches.kept_in_l2(row_bytes), 1);
        let sums =
            if groups.count() > 1 { PACKED_ROWS * layout.panels().max(1) } else { tile::ROWS };
        Self {
            groups,
            block: arrays.private(groups.size * PACKED_ROWS),
            sums: arrays.private(sums.saturating_mul(layout.panel)),
        }
    }
}

impl Pass<'_> {
    pub unsafe fn run<V: Compress>(
        &self,
        wanted: Option<&InputGradient<'_>>,
        pool: &Pool,
        isa: Isa,
        scratch: &mut Scratch,
    ) -> Result<(), OutOfMemory> {
        let Self { input, layout, .. } = *self;
        let partition =
            TaskPartition::flushing(pool, isa, (input.rows + UPDATE_WORK) * layout.row_work::<V>());
        // Every way is planned, so that a change in the data never allocates.
        let mut arrays = ScratchLayout::new(partition.threads());
        let deltas = arrays.shared(input.rows.saturating_mul(layout.panels() * layout.panel));
        let dense = DenseBackward::arrays(input.rows, layout, scratch.caches, &mut arrays);
        let sparse = layout.can_skip::<V>().then(|| {
            SparseBackward::arrays::<V>(input.rows, layout, partition, scratch.caches, &mut arrays)
        });

        let finish = |part: MatrixMut<'_, f32>, rows, cols| {
            wanted.inspect(|wanted| wanted.finish(isa, input, part, rows, cols));
        };
        let product = wanted.map(|wanted| {
            // SAFETY: the product ends before any weight changes, and runs only if nothing else
            // writes the input gradient.
            let (weights, c) = unsafe {
                let weights =
                    slice::from_raw_parts(self.sinks.parameters, layout.offset(layout.panels(), 0));
                (weights, wanted.delta.part(0..input.rows, 0..input.cols))
            };
            let b = Right::TransposedWeights(layout.view(weights));
            let product = Product {
                a: self.delta,
                transpose_a: false,
                b,
                c,
                alpha: 1.0,
                beta: 0.0,
                finish: &finish,
            };
            (product.arrays::<V>(partition, scratch.caches, &mut arrays), product)
        });
        let memory = scratch.provide(&arrays)?;

        let sparse =
            sparse.filter(|_| self.sinks.weight.is_some() && worth_skipping(isa, input, layout));
        let fused = wanted
            .filter(|wanted| sparse.is_some() && is_zero_with(input, wanted.derivative, partition));
        // SAFETY: the caller vouches for `V` and the shapes, and `memory` follows the scratch layout.
        unsafe {
            if let Some((blocking, product)) = product.filter(|_| fused.is_none()) {
                product.run::<V>(partition, &blocking, memory);
            }
            if self.sinks.weight.is_some() || self.sinks.bias.is_some() {
                self.pack_deltas::<V>(partition, memory, deltas, dense.sums);
            }
            match (self.sinks.weight, sparse) {
                (None, _) => {}
                (Some(sink), Some(sparse)) => {
                    sparse.run::<V>(*self, sink, fused, partition, memory, deltas)
                }
                (Some(sink), None) => self.dense::<V>(&sink, partition, memory, deltas, dense),
            }
        }
        Ok(())
    }

    /// Copies the deltas into panels, and puts the bias's gradient: the sums of their columns.
    unsafe fn pack_deltas<V: Compress>(
        &self,
        partition: TaskPartition<'_>,
        memory: Memory<'_>,
        deltas: Part<f32>,
        sums: Part<f32>,
    ) {
        let (rows, width) = (self.delta.rows, self.layout.panel);
        let panels = Cut::new(self.layout.outputs, width);
        partition.for_each(panels.count(), &|thread, panel| {
            // SAFETY: the panel's deltas and bias are this task's, and the sums this thread's.
            unsafe {
                let (packed, sums) = (
                    memory.get(deltas, thread).add(panel * rows * width),
                    memory.get(sums, thread),
                );
                pack::strips::<V>(self.delta.part(0..rows, panels.get(panel)), packed, width, 0);
                let Some(sink) = &self.sinks.bias else { return };
                let ones = Factors {
                    a: &1.0,
                    a_row_stride: 0,
                    a_depth_stride: 0,
                    b: packed,
                    b_depth_stride: width,
                    depth: rows,
                };
                let bias = self.layout.inputs..self.layout.inputs + 1;
                self.put_rows::<V>(Some(sink), ones, OVERWRITE, panel, bias, sums);
            }
        });
    }

    /// The weight gradient with no zeros skipped.
    unsafe fn dense<V: Compress>(
        &self,
        sink: &Sink<'_>,
        partition: TaskPartition<'_>,
        memory: Memory<'_>,
        deltas: Part<f32>,
        DenseBackward { groups, block, sums }: DenseBackward,
    ) {
        let (batch, width) = (self.input.rows, self.layout.panel);
        // An empty batch is still a group, so that its zeros are put.
        let count = groups.count().max(1);
        let blocks = Cut::new(self.layout.inputs, PACKED_ROWS);
        self.for_each_block(partition, blocks, true, &|thread, inputs, panels| {
            let (block, deltas) = (memory.get(block, thread), memory.get(deltas, thread));
            for group in 0..count {
                let (rows, mut sums) = (groups.get(group), memory.get(sums, thread));
                let merge = if group == 0 { OVERWRITE } else { Merge::Resume };
                let sink = (group + 1 == count).then_some(sink);
                // SAFETY: these inputs' weights in these panels are this task's, the scratch is
                // this thread's, and the deltas are only read.
                unsafe {
                    let part = self.input.part(rows.clone(), inputs.clone());
                    pack::strips::<V>(part, block, PACKED_ROWS, 0);
                    for panel in panels.clone() {
                        for tile in pieces(inputs.clone(), tile::ROWS) {
                            let factors = Factors {
                                a: block.wrapping_add(tile.start - inputs.start),
                                a_row_stride: 1,
                                a_depth_stride: PACKED_ROWS,
                                b: deltas.add((panel * batch + rows.start) * width),
                                b_depth_stride: width,
                                depth: rows.len(),
                            };
                            self.put_rows::<V>(sink, factors, merge, panel, tile, sums);
                            if count > 1 {
                                sums = sums.add(tile::ROWS * width);
                            }
                        }
                    }
                }
            }
        });
    }

    /// Multiplies a tile's rows by a panel of deltas into `sums`. If there is a `sink`, puts those
    /// as the gradient of `inputs`.
    unsafe fn put_rows<V: Vector<Element = f32>>(
        &self,
        sink: Option<&Sink<'_>>,
        factors: Factors<f32>,
        merge: Merge<f32>,
        panel: usize,
        inputs: Range<usize>,
        sums: *mut f32,
    ) {
        let (rows, width, offset) =
            (inputs.len(), self.layout.panel, self.layout.offset(panel, inputs.start));
        for cols in pieces(0..width, tile::width::<V>()) {
            sink.inspect(|sink| sink.prefetch(offset + rows * cols.start, rows * cols.len()));
            let factors = Factors { b: factors.b.wrapping_add(cols.start), ..factors };
            // SAFETY: the tile has its own columns of `sums`, and reads them only to resume.
            unsafe {
                let mut tile = MatrixMut::from_raw(sums.add(cols.start), rows, cols.len(), width);
                tile::multiply::<V>(&factors, merge, &mut tile);
            }
        }
        if let Some(sink) = sink {
            // SAFETY: the tiles filled `sums`, and the caller owns these parameters.
            unsafe { sink.put_slice::<V>(offset, slice::from_raw_parts(sums, rows * width)) };
        }
    }

    /// Calls `job(thread, inputs, panels)` for `blocks` of inputs. If `may_split`, a thread
    /// gets the same panels as in the forward pass; otherwise each job gets them all.
    pub fn for_each_block(
        &self,
        partition: TaskPartition<'_>,
        blocks: Cut,
        may_split: bool,
        job: &(dyn Fn(usize, Range<usize>, Range<usize>) + Sync),
    ) {
        let groups = Cut::into_parts(
            self.layout.panels(),
            if may_split { partition.threads() } else { 1 },
            1,
        );
        partition.for_each(blocks.count() * groups.count(), &|thread, task| {
            job(thread, blocks.get(task % blocks.count()), groups.get(task / blocks.count()));
        });
    }
}

/// Whether the slope is zero wherever the input is, so that the input gradient is too.
fn is_zero_with(
    input: Matrix<'_, f32>,
    derivative: Derivative<'_>,
    partition: TaskPartition<'_>,
) -> bool {
    let slope = match derivative {
        Derivative::FromOutput(activation) => return activation == Activation::Relu,
        Derivative::Stored(slope) => slope,
    };
    let found = AtomicBool::new(false);
    partition.for_each_range(input.rows, 1, &|rows| {
        let exception = partition.isa.vectorize(
            #[inline(always)]
            || {
                let mut exception = false;
                for row in rows {
                    for (input, slope) in input.row(row).iter().zip(slope.row(row)) {
                        exception |= (*input == 0.0) & (*slope != 0.0);
                    }
                }
                exception
            },
        );
        found.fetch_or(exception, Relaxed);
    });
    !found.into_inner()
}
