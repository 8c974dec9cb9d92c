//! The gradient of a table: `gradient[entry] += weight * delta[row]` for each corner of each row.
//!
//! A task takes one level, or a range of its entries, and walks all the rows in order. So each sum
//! has one order whatever the threads, and the sums go to their sink while they are in the cache.
//! A sparse update of a large level keeps sums only for the entries that the batch touches.

use std::ops::Range;
use std::slice;

use warpmill_formulas::encoding::grid::Level;
use warpmill_formulas::encoding::{Encoder, EncoderKind};

use super::corners::{Corners, Points, corner_count};
use super::slots::{Slots, Touched};
use super::{BLOCK_ROWS, Encoding, Levels, add_scaled, with_features};
use crate::denormals::Flushed;
use crate::dense::Sink;
use crate::optimize::{UPDATE_WORK, Updater};
use crate::partition::{Cut, TaskPartition, pieces};
use crate::scratch::{Memory, Part, ScratchLayout};
use crate::simd::{self, MAX_LANES, with_vector};
use crate::{Isa, Matrix, OutOfMemory, Pool, Scratch};

/// The sums that stay in a second-level cache beside what streams through it.
const CACHED_SUMS: usize = (256 << 10) / size_of::<f32>();
/// Visiting a corner costs about as much as sweeping over this many sums. A task has at least that
/// many for each corner, since every task of a level visits them all. With more than that in a
/// level, a sparse update does not sweep.
const SUMS_PER_CORNER: usize = 16;
/// How early a sparse update asks for an entry and its moments: enough to cover memory's latency.
const ENTRIES_AHEAD: usize = 16;

/// How the entries of one level are cut into tasks.
#[derive(Clone, Copy)]
struct LevelTasks {
    ranges: Cut,
    /// Whether only the entries that the batch touches have sums.
    compact: bool,
}

/// A pass that has been planned, and has its memory.
pub(super) struct TableGradient<'a> {
    encoder: Encoder,
    levels: Levels,
    input: Matrix<'a, f32>,
    delta: Matrix<'a, f32>,
    partition: TaskPartition<'a>,
    tasks: [LevelTasks; Encoder::MOST_LEVELS],
    /// The corners of all rows at one level.
    corners: usize,
    memory: Memory<'a>,
    /// A grid's points, by block of rows.
    points: Part<Points>,
    /// A grid's deltas, by level, row and feature.
    deltas: Part<f32>,
    sums: Part<f32>,
    buckets: Part<u32>,
    touched: Part<u32>,
}

impl<'a> TableGradient<'a> {
    /// `input` and `delta` have been checked against `encoding`.
    pub fn new(
        pool: &'a Pool,
        isa: Isa,
        encoding: &Encoding<'_>,
        input: Matrix<'a, f32>,
        delta: Matrix<'a, f32>,
        sparse: bool,
        scratch: &'a mut Scratch,
    ) -> Result<Self, OutOfMemory> {
        let (encoder, levels) = (encoding.encoder, encoding.levels.clone());
        let is_grid = encoder.kind() == EncoderKind::HashGrid;
        let corners = input.rows * if is_grid { corner_count(encoder.columns()) } else { 1 };
        let features = encoder.features().max(1);
        let worth_sweeping = corners.saturating_mul(SUMS_PER_CORNER).div_ceil(features);
        let is_compact =
            |level: &Level| sparse && level.entries as usize > worth_sweeping.max(corners);
        let slots = |level| if is_compact(level) { corners } else { level.entries as usize };
        let updated = levels.as_slice().iter().map(slots).sum::<usize>() * features;
        let work = encoding.work(input.rows).saturating_add(updated / MAX_LANES * UPDATE_WORK);
        let partition = TaskPartition::exact(pool, isa, work);

        let mut tasks = [LevelTasks { ranges: Cut::new(0, 1), compact: false }; _];
        let (mut most_slots, mut most_touched) = (0, 0);
        for (tasks, level) in tasks.iter_mut().zip(levels.as_slice()) {
            let (entries, compact) = (level.entries as usize, is_compact(level));
            let ranges = match compact {
                true => Cut::into_parts(entries, partition.threads().div_ceil(levels.count), 1),
                false => {
                    Cut::evenly(entries, worth_sweeping.max(CACHED_SUMS.div_ceil(features)), 1)
                }
            };
            *tasks = LevelTasks { ranges, compact };
            most_slots = most_slots.max(if compact { corners } else { ranges.size });
            most_touched = most_touched.max(if compact { corners } else { 0 });
        }
        let count = tasks.iter().map(|level| level.ranges.count()).sum();
        let mut layout = ScratchLayout::new(partition.threads().min(count));
        let grid_rows = if is_grid { input.rows } else { 0 };
        let points = layout.shared(grid_rows.div_ceil(BLOCK_ROWS));
        let deltas = layout.shared(grid_rows * encoder.outputs());
        let sums = layout.private((most_slots + spare_slots(&encoder)) * features);
        let buckets = layout.private(Touched::buckets_for(most_touched));
        let touched = layout.private(most_touched);
        let memory = scratch.provide(&layout)?;
        Ok(Self {
            encoder,
            levels,
            input,
            delta,
            partition,
            tasks,
            corners,
            memory,
            points,
            deltas,
            sums,
            buckets,
            touched,
        })
    }

    /// # Safety
    /// The sink's buffers are as long as the table. It is a sparse update if the pass was planned so.
    pub unsafe fn run(&self, sink: Sink<'_>) {
        if self.encoder.kind() == EncoderKind::HashGrid {
            with_features!(F = self.encoder.features() => self.pack::<F>());
        }
        let count = self.tasks.iter().map(|level| level.ranges.count()).sum();
        self.partition.for_each(count, &|thread, mut task| {
            let mut level = 0;
            while task >= self.tasks[level].ranges.count() {
                task -= self.tasks[level].ranges.count();
                level += 1;
            }
            // SAFETY: the tasks' entries are disjoint, and a thread runs one at a time.
            unsafe { self.run_task(thread, level, self.tasks[level].ranges.get(task), sink) };
        });
    }

    /// Stores a grid's points, and each level's deltas by themselves. A task that read a few bytes
    /// of every row of `delta` would push its sums out of the cache.
    fn pack<const F: usize>(&self) {
        let Self { input, delta, memory, partition, .. } = *self;
        partition.for_each_range(input.rows, BLOCK_ROWS, &|rows| {
            for rows in pieces(rows, BLOCK_ROWS) {
                let [input, delta] = [input, delta].map(|all| all.part(rows.clone(), 0..all.cols));
                let points = Points::read(partition.isa, &self.encoder, input);
                // SAFETY: `new` made room for all the rows, of which these are this task's, and
                // `delta` has `F` columns for each level.
                unsafe {
                    memory.get(self.points, 0).add(rows.start / BLOCK_ROWS).write(points);
                    let deltas = memory.get(self.deltas, 0).cast::<[f32; F]>().add(rows.start);
                    for level in 0..self.levels.count {
                        let packed = deltas.add(level * self.input.rows);
                        simd::prefetch_to_write(packed.wrapping_add(BLOCK_ROWS), BLOCK_ROWS);
                        for row in 0..delta.rows {
                            packed
                                .add(row)
                                .write(delta.at(row, level * F).cast::<[f32; F]>().read());
                        }
                    }
                }
            }
        });
    }

    /// # Safety
    /// As for [`Self::run`], and nothing else uses these entries or this thread's memory.
    unsafe fn run_task(&self, thread: usize, level: usize, entries: Range<usize>, sink: Sink<'_>) {
        let (memory, features) = (self.memory, self.encoder.features());
        let touched = self.tasks[level].compact.then(|| {
            let [buckets, touched] = [self.buckets, self.touched].map(|it| memory.get(it, thread));
            // SAFETY: `new` made room for a compact level.
            unsafe { Touched::new(buckets, touched, self.corners) }
        });
        let mut slots = Slots { entries: entries.start as u32..entries.end as u32, touched };
        let len = (slots.capacity() + spare_slots(&self.encoder)) * features;
        // SAFETY: `new` made room for the largest task.
        let sums = unsafe {
            memory.get(self.sums, thread).write_bytes(0, len);
            slice::from_raw_parts_mut(memory.get(self.sums, thread), len)
        };
        match self.encoder.kind() {
            EncoderKind::HashGrid => self.sum_corners(level, &mut slots, sums),
            _ => self.sum_rows(&mut slots, sums),
        }

        // The sums keep their denormals, but an update flushes them as every other does.
        let _mode = matches!(sink, Sink::Update(_)).then(Flushed::new);
        let first = self.levels.all[level].first_entry as usize;
        // SAFETY: the entries are in the table, and this task's. `isa` proves its vector.
        unsafe {
            match (&slots.touched, sink) {
                (Some(touched), Sink::Update(updater)) => {
                    self.update_touched(updater, first, touched.entries(), sums)
                }
                _ => with_vector!(self.partition.isa, V = F32 => sink.put_slice::<V>(
                    (first + entries.start) * features,
                    &sums[..entries.len() * features],
                )),
            }
        }
    }

    /// Adds each row's delta to the sums of its id.
    fn sum_rows(&self, slots: &mut Slots<'_>, sums: &mut [f32]) {
        let (encoder, features) = (&self.encoder, self.encoder.features());
        self.partition.isa.vectorize(
            #[inline(always)]
            || {
                for row in 0..self.input.rows {
                    let entry = encoder.entry_of(self.input.row(row)[encoder.first_column()]);
                    if let Some(slot) = entry.and_then(|entry| slots.get(entry)) {
                        let sums = sums[slot as usize * features..].iter_mut();
                        sums.zip(self.delta.row(row)).for_each(|(sum, delta)| *sum += delta);
                    }
                }
            },
        );
    }

    /// Adds each row's delta at a level to the sums of its corners.
    fn sum_corners(&self, number: usize, slots: &mut Slots<'_>, sums: &mut [f32]) {
        let (isa, level) = (self.partition.isa, &self.levels.all[number]);
        let (features, mut corners) = (self.encoder.features(), Corners::new());
        let is_whole = slots.touched.is_none() && slots.entries == (0..level.entries);
        let spare = slots.capacity() as u32;
        for rows in pieces(0..self.input.rows, BLOCK_ROWS) {
            let first = (number * self.input.rows + rows.start) * features;
            // SAFETY: `pack` has written these, and nothing writes them now.
            let (points, deltas) = unsafe {
                let deltas = self.memory.get(self.deltas, 0).add(first);
                let points = self.memory.get(self.points, 0).add(rows.start / BLOCK_ROWS);
                (&*points, slice::from_raw_parts(deltas, rows.len() * features))
            };
            corners.locate(isa, level, points);
            let entries = &mut corners.entries[..corners.count];
            for row in if is_whole { 0..0 } else { 0..rows.len() } {
                for corner in &mut *entries {
                    corner[row] = slots.get(corner[row]).unwrap_or(spare + row as u32);
                }
            }
            for row in points.invalid_rows() {
                entries.iter_mut().for_each(|corner| corner[row] = spare);
            }
            // SAFETY: every corner is now a slot, or a spare one.
            with_features!(F = features => unsafe { add_corners::<F>(isa, &corners, deltas, sums) });
        }
    }

    /// # Safety
    /// `entries`, counted from `first`, are in the updater's table and this task's.
    unsafe fn update_touched(
        &self,
        updater: Updater<'_>,
        first: usize,
        entries: &[u32],
        sums: &[f32],
    ) {
        let features = self.encoder.features();
        let offset = |entry: u32| (first + entry as usize) * features;
        for (slot, &entry) in entries.iter().enumerate() {
            if let Some(&ahead) = entries.get(slot + ENTRIES_AHEAD) {
                updater.prefetch(offset(ahead), features);
            }
            let sums = &sums[slot * features..][..features];
            // SAFETY: the caller vouches for the entry, and `isa` proves its vector.
            unsafe {
                if features < MAX_LANES / 2 {
                    (offset(entry)..).zip(sums).for_each(|(at, sum)| updater.apply_one(at, *sum));
                } else {
                    let isa = self.partition.isa;
                    with_vector!(isa, V = F32 => updater.apply_slice::<V>(offset(entry), sums, 1.0));
                }
            }
        }
    }
}

/// The slots after a task's own, which take the corners of other tasks and of invalid rows. That
/// saves a branch, and one for each row of a block keeps the additions from waiting for each other.
fn spare_slots(encoder: &Encoder) -> usize {
    if encoder.kind() == EncoderKind::HashGrid { BLOCK_ROWS } else { 0 }
}

/// # Safety
/// `sums` has `F` values for every entry of the corners of the rows that `deltas` has.
unsafe fn add_corners<const F: usize>(
    isa: Isa,
    corners: &Corners,
    deltas: &[f32],
    sums: &mut [f32],
) {
    let (sums, groups) = (sums.as_mut_ptr().cast::<[f32; F]>(), corners.groups());
    isa.vectorize(
        #[inline(always)]
        move || {
            for (row, &delta) in (0..BLOCK_ROWS).zip(deltas.as_chunks::<F>().0) {
                for group in groups.clone() {
                    for corner in group {
                        let (slot, weight) = corners.get(corner, row);
                        // SAFETY: the caller vouches for the slot.
                        let sums = unsafe { &mut *sums.add(slot) };
                        *sums = add_scaled(*sums, weight, delta);
                    }
                }
            }
        },
    );
}
