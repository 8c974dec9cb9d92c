//! The forward product that skips zero inputs.
//!
//! A task is a group of rows by two panels. A row's sums stay in registers while each of its listed
//! inputs adds a row of weights. That is a load for every multiply-add, so the inputs are taken in
//! blocks whose weights fit the first-level cache, and every row visits one block before any visits
//! the next.

use super::lists::{Lists, Room};
use super::{Layout, VECTORS};
use crate::gemm::product::Finish;
use crate::partition::{Cut, TaskPartition};
use crate::scratch::{Memory, Part, ScratchLayout};
use crate::simd::{self, Compress, LINE, MAX_LANES};
use crate::{Caches, Matrix, MatrixMut};

/// The panels of a task. Their eight sums keep two multiply-adds starting in every cycle, when each
/// takes four.
const PANELS: usize = 2;
/// The most rows of a task. Each weight that is fetched is then used tens of times, so more rows
/// would only make the lists longer.
const GROUP_ROWS: usize = 128;

pub(super) struct SparseForward {
    layout: Layout,
    groups: Cut,
    cols: Cut,
    blocks: Cut,
    lists: Room,
    /// The group that a thread has listed, which its next task usually shares.
    listed: Part<Option<usize>>,
    sums: Part<f32>,
}

impl SparseForward {
    pub fn arrays(
        rows: usize,
        layout: Layout,
        partition: TaskPartition<'_>,
        caches: Caches,
        arrays: &mut ScratchLayout,
    ) -> Self {
        let cols = Cut::new(layout.outputs, PANELS * layout.panel);
        // Groups on different threads each read the weights, so there are no more than balance needs.
        let to_balance = partition.tasks.min(2 * partition.threads()).div_ceil(cols.count().max(1));
        let groups = Cut::into_parts(rows, rows.div_ceil(GROUP_ROWS).max(to_balance), 1);
        // A quarter of the cache is left for the lists and the sums, which pass through it.
        let kept = caches.l1 * 3 / 4 / (cols.size * size_of::<f32>());
        let blocks = Cut::evenly(layout.inputs, kept, MAX_LANES);
        Self {
            layout,
            groups,
            cols,
            blocks,
            lists: Room::new(arrays, groups.size * blocks.count(), groups.size * layout.inputs, 1),
            listed: arrays.private(1),
            sums: arrays.private(groups.size * cols.size),
        }
    }

    /// # Safety
    /// The processor has `V`, the layout can skip with it, the shapes are as planned, `memory`
    /// follows the scratch layout, and nothing else uses `output`.
    pub unsafe fn run<V: Compress>(
        &self,
        partition: TaskPartition<'_>,
        memory: Memory<'_>,
        input: Matrix<'_, f32>,
        weights: &[f32],
        output: &MatrixMut<'_, f32>,
        finish: Finish<'_, f32>,
    ) {
        let Self { layout, groups, cols, blocks, .. } = *self;
        for thread in 0..partition.threads() {
            // SAFETY: no task has started.
            unsafe { memory.get(self.listed, thread).write(None) };
        }
        partition.for_each(groups.count() * cols.count(), &|thread, task| {
            let group = task / cols.count();
            let (rows, cols) = (groups.get(group), cols.get(task % cols.count()));
            let (lists, sums) = (self.lists.of(memory, thread), memory.get(self.sums, thread));
            // A last panel on its own is multiplied twice, and stored once.
            let panels = [cols.start, cols.end - 1]
                .map(|col| weights[layout.offset(col / layout.panel, 0)..].as_ptr());
            // SAFETY: the scratch is this thread's, and the part of the output this task's.
            unsafe {
                if memory.get(self.listed, thread).replace(Some(group)) != Some(group) {
                    for block in 0..blocks.count() {
                        let inputs = input.part(rows.clone(), blocks.get(block));
                        lists.fill::<V>(block * rows.len(), inputs);
                    }
                }
                let mut part = output.part(rows.clone(), cols.clone());
                self.multiply::<V>(lists, panels, sums, &mut part);
                finish(part, rows, cols);
            }
        });
    }

    /// Multiplies listed rows by `panels`. Between blocks, their sums wait in `waiting`.
    unsafe fn multiply<V: Compress>(
        &self,
        lists: Lists<1>,
        panels: [*const f32; PANELS],
        waiting: *mut f32,
        output: &mut MatrixMut<'_, f32>,
    ) {
        /// With fewer rows than this, much of a block's weights are never used.
        const ROWS_TO_PREFETCH: usize = 16;
        let ((rows, cols), count) = (output.shape(), self.blocks.count());
        let (block_len, next_task) =
            (self.layout.offset(0, self.blocks.size), self.layout.offset(PANELS, 0));
        // Each row asks for its share of the next block.
        let share = if rows < ROWS_TO_PREFETCH { 0 } else { block_len / rows };
        let share = share.next_multiple_of(LINE / size_of::<f32>());
        // SAFETY: there is a line for each block and row, whose places lie within the block's weights.
        unsafe {
            V::enter(
                #[inline(always)]
                move || {
                    for block in 0..count {
                        let weights = panels.map(|panel| panel.add(block * block_len));
                        let next =
                            if block + 1 < count { (block + 1) * block_len } else { next_task };
                        for row in 0..rows {
                            for panel in panels {
                                simd::prefetch(panel.wrapping_add(next + row * share), share);
                            }
                            // Another core has read the last outputs, and is slow to give them up.
                            if block + 2 == count {
                                simd::prefetch_to_write(output.at(row, 0), cols);
                            }
                            let waiting = waiting.cast::<[[V; VECTORS]; PANELS]>().add(row);
                            let mut sums = match block {
                                0 => [[V::zero(); VECTORS]; PANELS],
                                _ => waiting.read(),
                            };
                            for entry in lists.line(block * rows + row) {
                                for (weights, sums) in weights.into_iter().zip(&mut sums) {
                                    lists.multiply(entry, weights, std::array::from_mut(sums));
                                }
                            }
                            if block + 1 < count {
                                waiting.write(sums);
                                continue;
                            }
                            for (at, sum) in sums.as_flattened().iter().enumerate() {
                                let col = at * V::LANES;
                                if col < cols {
                                    sum.store_first(output.at(row, col), cols - col);
                                }
                            }
                        }
                    }
                },
            );
        }
    }
}
