//! One device's copy of the network, and the graphs that take steps on it.
//!
//! Even and odd steps each have a *slot*: a table of steps, and room for a batch. So the next
//! step's batch is gathered into one while this step works from the other:
//!
//! ```text
//! main branch   gather 0 -> step 0 ---+-> step 1 ---+-> step 2 ---+->
//! side branch               gather 1 -+-> gather 2 -+-> gather 3 -+->
//! ```

use std::ops::Range;

use warpmill_formulas::Step;

use super::Phase;
use super::config::RunConfig;
use super::model_state::ModelState;
use super::pipeline::{BatchPipeline, SLOTS};
use super::plan::Launch;
use super::profiler::{Label, Profiler};
use crate::backend::command::Position;
use crate::backend::vec_of;
use crate::nn::{Instruction, Operands, Partial, Purpose, Sink, StepOperand};
use crate::optim::Settings;
use crate::stream::Branch;
use crate::{Buffer, Graph, Mlp, Result, Stream, Totals, Trainable};

pub(super) struct Replica {
    pub model: ModelState,
    settings: Settings,
    pub training: BatchPipeline,
    validation: Option<BatchPipeline>,
    /// Its shard of a full batch, and of an epoch's last.
    shards: [Shard; 2],
    steps_per_epoch: usize,
    tables: [StepTable; SLOTS],
    /// The step, cut wherever the replicas must add something up.
    pub segments: Vec<Segment>,
    graphs: Vec<(GraphKey, Graph)>,
}

/// What changes among one slot's steps. It is on the device, so that a graph serves any of them.
struct StepTable {
    steps: Buffer<Step>,
    cursor: Buffer<u32>,
    current: Buffer<Step>,
}

/// A replica's rows of one batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Shard {
    pub rows: usize,
    /// Where they start in the batch.
    pub first_row: usize,
    pub batch_rows: usize,
}

/// All that a graph's commands depend on.
#[derive(PartialEq, Eq)]
struct GraphKey {
    segment: usize,
    first_slot: usize,
    steps: usize,
    /// The last step's. Any before it have full batches.
    shard: Shard,
    gathers_first: bool,
    next_shard: Option<Shard>,
}

/// A run of the program's instructions. The last also updates from any stored gradients.
pub(super) struct Segment {
    instructions: Range<usize>,
    /// What the replicas add up after it. Nothing after the last.
    pub partials: Vec<Partial>,
}

impl Replica {
    /// A replica that takes these `shards` of a full batch and of the last, by itself unless `shared`.
    pub fn new(
        mut model: ModelState,
        config: &RunConfig,
        shards: [Shard; 2],
        shared: bool,
    ) -> Result<Self> {
        let sink = if shared { Sink::Store } else { config.optimizer.sink() };
        if sink == Sink::Store {
            model.mlp.parameters.reserve_gradients(&model.stream)?;
        }
        let steps_per_epoch = config.steps_per_epoch();
        let table = || StepTable::new(&model.stream, steps_per_epoch.div_ceil(SLOTS));
        let tables = [table()?, table()?];
        let weighted = config.objective.is_weighted(config.training.data.is_weighted());
        let (purpose, rows) =
            (Purpose::Train { sink, weighted }, shards[0].rows.max(shards[1].rows));
        let training = BatchPipeline::new(&model, config, &config.training, purpose, rows)?;
        let validation = config.validation.as_ref().map(|data| {
            let rows = data.rows().min(Mlp::INFERENCE_ROWS);
            BatchPipeline::new(&model, config, data, Purpose::Evaluate, rows)
        });
        Ok(Self {
            validation: validation.transpose()?,
            segments: Segment::cut(&training.pass.program.instructions, shared),
            model,
            settings: config.optimizer,
            training,
            shards,
            steps_per_epoch,
            tables,
            graphs: Vec::new(),
        })
    }

    /// Sets the order of the rows, and the steps that are left of an epoch in batches of `batch`.
    pub fn begin_epoch(&mut self, order: &[u32], batch: usize, steps: &[Step]) -> Result<()> {
        let stream = &self.model.stream.clone();
        self.training.feed.set_order(stream, order)?;
        let first = self.steps_per_epoch - steps.len();
        for skipped in 0..SLOTS.min(steps.len()) {
            let numbered = steps.iter().zip(first..self.steps_per_epoch);
            let own = vec_of(numbered.skip(skipped).step_by(SLOTS).map(|(values, step)| {
                let place = step * batch + self.shard(step).first_row;
                Step { first_row: self.training.feed.first_row(place) as u32, ..*values }
            }))?;
            let table = &mut self.tables[(first + skipped) % SLOTS];
            stream.copy(&own, table.steps.slice_mut(..own.len())?)?;
            stream.clear(table.cursor.view_mut())?;
        }
        Ok(())
    }

    /// Sends its shard of `batch`, which are the rows of `step`, unless the device has all rows.
    pub fn stage(&mut self, step: usize, batch: &[u32], profiler: &mut Profiler) -> Result<()> {
        let Shard { rows, first_row, .. } = self.shard(step);
        self.training.feed.stage(step % SLOTS, &batch[first_row..][..rows], profiler)
    }

    /// Captures the graph for a segment of `launch` unless there is one, and gives its number.
    pub fn prepare(&mut self, segment: usize, launch: &Launch) -> Result<usize> {
        let (Range { start, end }, is_last) = (launch.steps.clone(), self.is_last(segment));
        let key = GraphKey {
            segment,
            first_slot: start % SLOTS,
            steps: end - start,
            shard: self.shard(end - 1),
            gathers_first: segment == 0 && !launch.is_gathered,
            next_shard: (is_last && launch.gathers_next).then(|| self.shard(end)),
        };
        if let Some(known) = self.graphs.iter().position(|(known, _)| *known == key) {
            return Ok(known);
        }
        let stream = self.model.stream.clone();
        let graph = stream.capture(|| self.queue(segment, launch, &mut Profiler::off()))?;
        self.graphs.push((key, graph));
        Ok(self.graphs.len() - 1)
    }

    /// Queues a segment of `launch`. One of several steps has just one segment.
    pub fn run(&mut self, segment: usize, launch: &Launch, profiler: &mut Profiler) -> Result<()> {
        self.training.pass.refresh(&self.model.stream, &self.model.mlp)?;
        if launch.is_sampled {
            return self.queue(segment, launch, profiler);
        }
        let graph = self.prepare(segment, launch)?;
        self.model.stream.replay(&self.graphs[graph].1)
    }

    /// The training totals since they were last taken.
    pub fn take_totals(&mut self) -> Result<Totals> {
        self.training.scorer.take(&self.model.stream)
    }

    /// Queues the scoring of these rows of the validation set.
    pub fn validate(&mut self, rows: Range<usize>) -> Result<()> {
        self.validation.as_mut().map_or(Ok(()), |pipeline| pipeline.evaluate(&self.model, rows))
    }

    /// The validation totals since they were last taken.
    pub fn take_validation_totals(&mut self) -> Result<Totals> {
        let pipeline = self.validation.as_mut();
        pipeline.map_or(Ok(Totals::default()), |it| it.scorer.take(&self.model.stream))
    }

    fn shard(&self, step: usize) -> Shard {
        self.shards[usize::from(step + 1 == self.steps_per_epoch)]
    }

    fn is_last(&self, segment: usize) -> bool {
        segment + 1 == self.segments.len()
    }

    fn queue(&mut self, segment: usize, launch: &Launch, profiler: &mut Profiler) -> Result<()> {
        if segment == 0 && !launch.is_gathered {
            let (stream, label) = (self.model.stream.clone(), Label::new(Phase::Forward, "gather"));
            profiler.sampled(&stream, label, || self.gather(launch.steps.start, Branch::Main))?;
        }
        for step in launch.steps.clone() {
            self.compute(segment, step, profiler)?;
            if self.is_last(segment) && (step + 1 < launch.steps.end || launch.gathers_next) {
                self.gather(step + 1, Branch::Side)?;
            }
        }
        Ok(())
    }

    /// Fills the slot of `step` with its entry of the table, and its batch.
    fn gather(&mut self, step: usize, branch: Branch) -> Result<()> {
        let (slot, rows) = (step % SLOTS, self.shard(step).rows);
        let StepTable { steps, cursor, current } = &mut self.tables[slot];
        self.training.gather(&self.model.stream, branch, (slot, rows), |operation| {
            Ok(Position::Cursor {
                steps: operation.read("steps", steps.view())?,
                cursor: operation.read("cursor", cursor.view())?,
                current: operation.write("step", current.view_mut())?,
            })
        })
    }

    fn compute(&mut self, segment: usize, step: usize, profiler: &mut Profiler) -> Result<()> {
        let (slot, Shard { rows, first_row, batch_rows }) = (step % SLOTS, self.shard(step));
        let is_last = self.is_last(segment);
        let Self { model: ModelState { stream, mlp, moments }, settings, training, .. } = self;
        let settings = &settings.for_batch(batch_rows);
        let StepTable { cursor, current, .. } = &self.tables[slot];
        let (step, pass) = (StepOperand(Some(current.view())), &training.pass);
        let operands = Operands {
            first_row,
            step,
            update: Some(moments.operands(settings)),
            ..training.operands(mlp, (slot, rows), batch_rows, Some(cursor))?
        };
        for index in self.segments[segment].instructions.clone() {
            profiler.sampled(stream, Label::of(&pass.program.instructions[index]), || {
                let mut list = stream.command_list("train");
                pass.describe_part(&mut list, &operands, index..index + 1)?;
                list.submit()
            })?;
        }
        if !is_last || !pass.program.purpose.stores_gradients() {
            return Ok(());
        }
        profiler.sampled(stream, Label::new(Phase::Update, "update"), || {
            let mut list = stream.command_list("train");
            let network = Trainable::network(&mlp.parameters);
            moments.describe_update(&mut list, settings, network, step)?;
            list.submit()
        })
    }
}

impl StepTable {
    fn new(stream: &Stream, steps: usize) -> Result<Self> {
        Ok(Self {
            steps: stream.zeros(steps)?,
            cursor: stream.zeros(1)?,
            current: stream.zeros(1)?,
        })
    }
}

impl Segment {
    /// One segment for all `instructions`, or if they are `shared`, one up to each partial sum.
    fn cut(instructions: &[Instruction], shared: bool) -> Vec<Self> {
        let ends = instructions.iter().zip(1..).map(|(it, end)| (it.partials(), end));
        let ends = ends.filter(|(partials, _)| shared && !partials.is_empty());
        let mut start = 0;
        let segments = ends.chain([(Vec::new(), instructions.len())]).map(|(partials, end)| Self {
            instructions: std::mem::replace(&mut start, end)..end,
            partials,
        });
        segments.collect()
    }
}

impl Shard {
    pub fn new(rows: Range<usize>, batch_rows: usize) -> Self {
        Self { rows: rows.len(), first_row: rows.start, batch_rows }
    }
}
