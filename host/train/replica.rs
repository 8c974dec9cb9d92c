//! One device's copy of the network, and the graphs that take a step on it.

use std::ops::Range;

use warpmill_formulas::Step;

use super::Phase;
use super::config::RunConfig;
use super::model_state::ModelState;
use super::pipeline::BatchPipeline;
use super::profiler::{Label, Profiler};
use crate::backend::command::Position;
use crate::nn::{Instruction, Operands, Partial, Purpose, Sink, StepOperand};
use crate::optim::Settings;
use crate::{Buffer, Graph, Mlp, Result, Totals, Trainable};

pub(super) struct Replica {
    pub model: ModelState,
    settings: Settings,
    pub training: BatchPipeline,
    validation: Option<BatchPipeline>,
    table: StepTable,
    /// The step, cut wherever the replicas must add something up.
    pub segments: Vec<Segment>,
    graphs: Vec<(usize, Shard, Graph)>,
}

/// What changes from step to step. It is on the device, so that one graph serves every step.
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
    /// The feed's slot that holds them.
    pub slot: usize,
}

/// A run of the program's instructions that is one graph. The first also gathers the batch, and the
/// last updates from any stored gradients.
pub(super) struct Segment {
    instructions: Range<usize>,
    /// What the replicas add up after it. Nothing after the last.
    pub partials: Vec<Partial>,
}

impl Replica {
    /// A replica that takes up to `rows` rows a step, by itself unless `shared`.
    pub fn new(
        mut model: ModelState,
        config: &RunConfig,
        rows: usize,
        shared: bool,
    ) -> Result<Self> {
        let sink = if shared { Sink::Store } else { config.optimizer.sink() };
        if sink == Sink::Store {
            model.mlp.parameters.reserve_gradients(&model.stream)?;
        }
        let stream = &model.stream;
        let steps = stream.zeros(config.steps_per_epoch())?;
        let table = StepTable { steps, cursor: stream.zeros(1)?, current: stream.zeros(1)? };
        let weighted = config.objective.is_weighted(config.training.data.is_weighted());
        let purpose = Purpose::Train { sink, weighted };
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
            table,
            graphs: Vec::new(),
        })
    }

    /// Sets the order of the rows, and the steps that the next batches take in turn.
    pub fn begin_epoch(&mut self, order: &[u32], steps: &[Step]) -> Result<()> {
        let stream = &self.model.stream;
        self.training.feed.set_order(stream, order)?;
        stream.copy(steps, self.table.steps.slice_mut(..steps.len())?)?;
        stream.clear(self.table.cursor.view_mut())
    }

    /// Captures a segment's graph unless there is one, and gives its number.
    pub fn prepare(&mut self, segment: usize, shard: Shard) -> Result<usize> {
        if let Some(known) = self.graphs.iter().position(|it| (it.0, it.1) == (segment, shard)) {
            return Ok(known);
        }
        let stream = self.model.stream.clone();
        let graph = stream.capture(|| self.queue(segment, shard, &mut Profiler::off()))?;
        self.graphs.push((segment, shard, graph));
        Ok(self.graphs.len() - 1)
    }

    /// Queues a segment from its graph, or kernel by kernel if `profiler` wants their times.
    pub fn run(&mut self, segment: usize, shard: Shard, profiler: &mut Profiler) -> Result<()> {
        if profiler.is_sampling() {
            return self.queue(segment, shard, profiler);
        }
        let graph = self.prepare(segment, shard)?;
        self.model.stream.replay(&self.graphs[graph].2)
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

    fn queue(&mut self, segment: usize, shard: Shard, profiler: &mut Profiler) -> Result<()> {
        let Self { model: ModelState { stream, mlp, moments }, settings, training, table, .. } =
            self;
        let StepTable { steps, cursor, current } = table;
        if segment == 0 {
            profiler.sampled(stream, Label::new(Phase::Forward, "gather"), || {
                training.gather(stream, (shard.slot, shard.rows), |operation| {
                    Ok(Position::Cursor {
                        steps: operation.read("steps", steps.view())?,
                        cursor: operation.read("cursor", cursor.view())?,
                        current: operation.write("step", current.view_mut())?,
                    })
                })
            })?;
        }
        let (step, pass) = (StepOperand(Some(current.view())), &training.pass);
        let operands = Operands {
            first_row: shard.first_row,
            step,
            update: Some(moments.operands(settings)),
            ..training.operands(mlp, shard.rows, shard.batch_rows, Some(cursor))?
        };
        let Segment { instructions, partials } = &self.segments[segment];
        for index in instructions.clone() {
            profiler.sampled(stream, Label::of(&pass.program.instructions[index]), || {
                let mut list = stream.command_list("train");
                pass.describe_part(&mut list, &operands, index..index + 1)?;
                list.submit()
            })?;
        }
        if !partials.is_empty() || !pass.program.purpose.stores_gradients() {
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
    pub fn new(rows: Range<usize>, batch_rows: usize, slot: usize) -> Self {
        Self { rows: rows.len(), first_row: rows.start, batch_rows, slot }
    }
}
