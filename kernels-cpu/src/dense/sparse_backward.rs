//! The backward pass that skips zero inputs.
//!
//! A task lists, for each input of its block, the rows in which it is not zero. For one input and
//! one panel, each listed row loads its deltas once and uses them twice:
//!
//! ```text
//! gradient[input, panel] += x[row, input] * delta[row, panel]           in registers
//! dots[row, input]       += weights[input, panel] . delta[row, panel]   a vector of partial sums
//! ```
//!
//! The gradient then goes from its registers to the optimizer. After the last panel the dots become
//! the input gradient, which is zero wherever the input is. Where no dots are wanted, inputs are
//! listed in pairs instead, so that the deltas are still used twice.
//!
//! A large batch is taken in groups of rows, whose deltas for a panel fit the first-level cache.

use std::ops::Range;

use warpmill_formulas::Activation;

use super::lists::{Lists, PAIR, Room};
use super::pass::Pass;
use super::sink::Sink;
use super::{Derivative, InputGradient, Layout, VECTORS};
use crate::gemm::pack;
use crate::partition::{Cut, TaskPartition};
use crate::scratch::{Memory, Part, ScratchLayout};
use crate::simd::{self, Compress, MAX_LANES};
use crate::{Caches, Matrix, MatrixMut};

/// How far ahead parameters are asked for: several times the latency of the last-level cache.
const PARAMETERS_AHEAD: usize = 512;

pub(super) struct SparseBackward {
    groups: Cut,
    /// The blocks of inputs, if the dots are wanted and if not.
    with_dots: Cut,
    in_pairs: Cut,
    columns: Part<f32>,
    lists: Room,
    dots: Part<f32>,
    waiting: Part<f32>,
}

impl SparseBackward {
    pub fn arrays<V: Compress>(
        rows: usize,
        layout: Layout,
        partition: TaskPartition<'_>,
        caches: Caches,
        arrays: &mut ScratchLayout,
    ) -> Self {
        // A panel of a group's deltas gets half of the first-level cache, or all of it if that
        // makes one group, whose sums need not wait in memory.
        let fitting = caches.l1 / size_of::<[V; VECTORS]>();
        let groups =
            Cut::evenly(rows, if rows <= fitting { fitting } else { fitting / 2 }, MAX_LANES);
        // Each panel takes a block's lists and dots again, so they stay in the second-level cache.
        // Within that, a larger block makes more use of the deltas and reads longer runs of weights.
        let blocks = |words_per_entry: usize, least_blocks: usize| {
            let kept = caches.kept_in_l2(groups.size * words_per_entry * size_of::<f32>());
            let count = layout.inputs.div_ceil(kept).max(least_blocks);
            Cut::into_parts(layout.inputs, count, MAX_LANES)
        };
        let with_dots = blocks(2 + V::LANES, partition.tasks);
        let in_pairs = blocks(1 + PAIR, partition.tasks / partition.threads());
        let inputs = with_dots.size.max(in_pairs.size);
        let waiting = if groups.count() > 1 { inputs * layout.panels() * layout.panel } else { 0 };
        Self {
            groups,
            with_dots,
            in_pairs,
            columns: arrays.private(inputs * groups.size),
            lists: Room::new(arrays, inputs, inputs * groups.size, PAIR),
            dots: arrays.private(with_dots.size * groups.size * V::LANES),
            waiting: arrays.private(waiting),
        }
    }

    /// # Safety
    /// The processor has `V`, the layout can skip with it, and there is at least one row. `memory`
    /// follows the scratch layout and holds the packed `deltas`. Nothing else uses the input gradient, whose
    /// slope is stored or is ReLU's.
    pub unsafe fn run<V: Compress>(
        &self,
        pass: Pass<'_>,
        sink: Sink<'_>,
        wanted: Option<&InputGradient<'_>>,
        partition: TaskPartition<'_>,
        memory: Memory<'_>,
        deltas: Part<f32>,
    ) {
        // The input gradient sums over the panels, so one task has to see them all.
        let blocks = if wanted.is_some() { self.with_dots } else { self.in_pairs };
        pass.for_each_block(partition, blocks, wanted.is_none(), &|thread, inputs, panels| {
            for rows in (0..self.groups.count()).map(|group| self.groups.get(group)) {
                let block = Block {
                    pass,
                    sink,
                    rows: rows.clone(),
                    inputs: inputs.clone(),
                    deltas: memory.get(deltas, thread),
                    dots: memory.get(self.dots, thread),
                    waiting: memory.get(self.waiting, thread),
                };
                let (columns, ld) = (memory.get(self.columns, thread), self.groups.size);
                // SAFETY: the scratch is this thread's. These inputs' weights in these panels are
                // this task's, and so are their columns of the input gradient.
                unsafe {
                    pack::transposed::<V>(
                        pass.input.part(rows.clone(), inputs.clone()),
                        columns,
                        ld,
                    );
                    let padded = rows.len().next_multiple_of(V::LANES);
                    let columns = Matrix::from_raw(columns, inputs.len(), padded, ld);
                    if let Some(wanted) = wanted {
                        let lists = self.lists.of::<1>(memory, thread);
                        let mut part = wanted.delta.part(rows, inputs.clone());
                        lists.fill::<V>(0, columns);
                        block.clear::<V>(lists, &mut part);
                        block.multiply::<V, 1>(lists, panels.clone());
                        block.scatter::<V>(lists, &mut part, wanted);
                    } else {
                        let lists = self.lists.of(memory, thread);
                        lists.fill::<V>(0, columns);
                        block.multiply::<V, PAIR>(lists, panels.clone());
                    }
                }
            }
        });
    }
}

/// A group of rows of one task's inputs.
struct Block<'a> {
    pass: Pass<'a>,
    sink: Sink<'a>,
    rows: Range<usize>,
    inputs: Range<usize>,
    deltas: *const f32,
    /// A vector for each entry.
    dots: *mut f32,
    /// The gradient from the groups before.
    waiting: *mut f32,
}

impl Block<'_> {
    /// Adds to the gradient for `panels`, and with single inputs to the dots. The last group puts it.
    unsafe fn multiply<V: Compress, const N: usize>(&self, lists: Lists<N>, panels: Range<usize>) {
        // SAFETY: an entry's place is a row of the group, and the caller owns these parameters.
        unsafe {
            V::enter(
                #[inline(always)]
                move || {
                    let Self { pass: Pass { input: batch, layout, sinks, .. }, sink, dots, .. } =
                        *self;
                    let (inputs, width) = (self.inputs.clone(), VECTORS * V::LANES);
                    let (first, last) = (self.rows.start == 0, self.rows.end == batch.rows);
                    let ahead = (PARAMETERS_AHEAD / width).min(inputs.len());
                    // Asking for this many of the next panel's deltas for each cache line of
                    // weights gets them all.
                    let share = self.rows.len().div_ceil(inputs.len()) * MAX_LANES;
                    let mut waiting = self.waiting.cast::<[[V; VECTORS]; N]>();
                    for panel in panels {
                        let deltas =
                            self.deltas.add((panel * batch.rows + self.rows.start) * width);
                        let mut next_deltas = deltas.wrapping_add(batch.rows * width);
                        for (line, input) in inputs.clone().step_by(N).enumerate() {
                            let offset = layout.offset(panel, input);
                            let later = match input + ahead < inputs.end {
                                true => offset + ahead * width,
                                false => layout.offset(panel + 1, input + ahead - inputs.len()),
                            };
                            let weights = V::load_many(sinks.parameters.add(offset));
                            let mut sums =
                                if first { [[V::zero(); VECTORS]; N] } else { waiting.read() };
                            let mut entries = lists.line(line);
                            // A cache takes only so many requests at once, so they go between entries.
                            for at in (0..N * width).step_by(MAX_LANES) {
                                if last {
                                    sink.prefetch(later + at, MAX_LANES);
                                } else {
                                    simd::prefetch(next_deltas, share);
                                    next_deltas = next_deltas.wrapping_add(share);
                                }
                                for entry in entries.by_ref().take(2 * MAX_LANES / V::LANES) {
                                    add_dot::<V, N>(
                                        dots,
                                        entry,
                                        weights,
                                        lists.multiply(entry, deltas, &mut sums),
                                    );
                                }
                            }
                            for entry in entries {
                                add_dot::<V, N>(
                                    dots,
                                    entry,
                                    weights,
                                    lists.multiply(entry, deltas, &mut sums),
                                );
                            }
                            if !last {
                                waiting.write(sums);
                            } else if input + N <= inputs.end {
                                sink.put(offset, sums.as_flattened());
                            } else {
                                sink.put(offset, &sums[0]);
                            }
                            waiting = waiting.wrapping_add(1);
                        }
                    }
                },
            );
        }
    }

    /// Zeros the dots, and this block's part of the input gradient.
    unsafe fn clear<V: Compress>(&self, lists: Lists<1>, part: &mut MatrixMut<'_, f32>) {
        // SAFETY: there is a dot for each entry, and stores stop at the part's last column.
        unsafe {
            V::enter(
                #[inline(always)]
                move || {
                    let (rows, cols) = part.shape();
                    self.dots.write_bytes(0, lists.line(cols - 1).end * V::LANES);
                    for row in 0..rows {
                        for col in (0..cols).step_by(V::LANES) {
                            V::zero().store_first(part.at(row, col), cols - col);
                        }
                    }
                },
            );
        }
    }

    /// Writes this block's part of the input gradient from the finished dots.
    unsafe fn scatter<V: Compress>(
        &self,
        lists: Lists<1>,
        part: &mut MatrixMut<'_, f32>,
        wanted: &InputGradient<'_>,
    ) {
        let InputGradient { derivative, addend, .. } = *wanted;
        // SAFETY: an entry's place is a row of the group.
        unsafe {
            V::enter(
                #[inline(always)]
                move || {
                    let (dots, mut part) = (self.dots, part.reborrow());
                    for (line, input) in self.inputs.clone().enumerate() {
                        for entry in lists.line(line) {
                            let (row, value) = (lists.place::<V>(entry), lists.value(entry, 0));
                            let slope = match derivative {
                                Derivative::FromOutput(_) => {
                                    Activation::Relu.slope_from_output(value)
                                }
                                Derivative::Stored(slope) => {
                                    *slope.at(self.rows.start + row, input)
                                }
                            };
                            let mut sum = V::load(dots.add(entry * V::LANES)).sum();
                            if let Some(addend) = addend {
                                sum += *addend.at(self.rows.start + row, input);
                            }
                            *part.at(row, line) = sum * slope;
                        }
                    }
                },
            );
        }
    }
}

/// Adds `weights . delta` to an entry's dot, unless inputs are listed in pairs.
#[inline(always)]
unsafe fn add_dot<V: Compress, const N: usize>(
    dots: *mut f32,
    entry: usize,
    weights: [V; VECTORS],
    delta: [V; VECTORS],
) {
    if N == 1 {
        // SAFETY: the caller gives a listed entry, whose dot was cleared.
        let dot = unsafe { &mut *dots.cast::<V>().add(entry) };
        for (weights, delta) in weights.into_iter().zip(delta) {
            *dot = weights.mul_add(delta, *dot);
        }
    }
}
