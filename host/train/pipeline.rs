//! A data set's way through the network: its feed, room for a batch, a pass and a scorer.

use std::ops::Range;

use super::config::RunConfig;
use super::feed::Feed;
use super::labelled::Labelled;
use super::model_state::ModelState;
use super::profiler::Profiler;
use crate::backend::command::{AnyCommand, Bfloat16, Position};
use crate::nn::{Operands, PaddedMatrix, Pass, Purpose, Scoring};
use crate::stream::{Branch, ListOperation};
use crate::{Buffer, Mlp, Result, Scorer, Stream};

/// Batches take turns in this many places, so that one can be filled while another is used.
pub(super) const SLOTS: usize = 2;

pub(super) struct BatchPipeline {
    pub feed: Feed,
    pub pass: Pass,
    pub scorer: Scorer,
    /// One for each slot if the next batch is gathered during a step, and else one for all.
    batches: Vec<Gathered>,
    /// Whether the pass reads the feed's rows where they lie. The batches then have no rows.
    in_place: bool,
}

struct Gathered {
    features: Features,
    labels: Buffer<u32>,
}

/// In the element that the pass reads.
enum Features {
    F32(PaddedMatrix),
    Bf16(PaddedMatrix<Bfloat16>),
}

impl BatchPipeline {
    /// One that takes up to `rows` of `data` at a time.
    pub fn new(
        ModelState { stream, mlp, .. }: &ModelState,
        config: &RunConfig,
        data: &Labelled,
        purpose: Purpose,
        rows: usize,
    ) -> Result<Self> {
        let (mut pass, mut scorer) =
            (Pass::for_trainer(mlp, purpose), Scorer::with_objective(config.objective.clone()));
        pass.reserve(stream, rows)?;
        scorer.reserve(stream, rows, data.data.is_weighted())?;
        let trains = purpose != Purpose::Evaluate;
        let feed = Feed::new(stream, data, rows, trains && config.needs_order())?;
        let gathers_ahead = trains && feed.is_resident() && config.steps_per_epoch() > 1;
        let in_place = trains && pass.program.selects_rows() && feed.has_floats();
        let rows = if in_place { 0 } else { rows };
        let stores_bf16 = pass.program.stores_bf16;
        let batches = (0..if gathers_ahead { SLOTS } else { 1 }).map(|_| {
            let features = match stores_bf16 {
                false => Features::F32(PaddedMatrix::zeros(stream, rows, mlp.inputs())?),
                true => Features::Bf16(PaddedMatrix::zeros(stream, rows, mlp.inputs())?),
            };
            Ok(Gathered { features, labels: stream.zeros(rows * data.stride())? })
        });
        Ok(Self { feed, pass, scorer, batches: batches.collect::<Result<_>>()?, in_place })
    }

    /// Queues the filling of a slot's batch with `rows` rows from the feed, or with none if the
    /// pass reads them in place.
    pub fn gather<'a>(
        &'a mut self,
        stream: &'a Stream,
        branch: Branch,
        (slot, rows): (usize, usize),
        position: impl FnOnce(&mut ListOperation<'a>) -> Result<Position>,
    ) -> Result<()> {
        let (index, rows) = (slot % self.batches.len(), if self.in_place { 0 } else { rows });
        let (feed, Gathered { features, labels }) = (&self.feed, &mut self.batches[index]);
        let mut list = stream.command_list("gather");
        list.push(|operation| {
            let (at, labels) = (position(operation)?, labels.view_mut());
            Ok::<AnyCommand, _>(match features {
                Features::F32(batch) => {
                    feed.describe_gather(operation, slot, at, batch.top_mut(rows)?, labels)?.into()
                }
                Features::Bf16(batch) => {
                    feed.describe_gather(operation, slot, at, batch.top_mut(rows)?, labels)?.into()
                }
            })
        })?;
        list.submit_on(branch)
    }

    /// A slot's `rows` of a batch of `batch_rows`, for the pass. The caller has `&mut self`.
    pub fn operands<'a>(
        &'a self,
        mlp: &'a Mlp,
        (slot, rows): (usize, usize),
        batch_rows: usize,
        cursor: Option<&'a Buffer<u32>>,
    ) -> Result<Operands<'a>> {
        let mut operands = Operands::new(mlp, rows);
        let labels = if self.in_place {
            let (input, labels, selection) = self.feed.in_place(slot)?;
            (operands.input, operands.selection) = (Some(input), selection);
            labels
        } else {
            let Gathered { features, labels } = &self.batches[slot % self.batches.len()];
            match features {
                Features::F32(batch) => operands.input = Some(batch.top(rows)?),
                Features::Bf16(batch) => operands.bf16_input = Some(batch.top(rows)?),
            }
            self.feed.data.split(labels.view(), rows)?
        };
        let cursor = cursor.map(Buffer::view);
        let scoring = Some(Scoring { scorer: &self.scorer, labels, batch_rows, cursor });
        Ok(Operands { scoring, ..operands })
    }

    /// Queues the scoring of these rows of the data, in their order.
    pub fn evaluate(&mut self, model: &ModelState, rows: Range<usize>) -> Result<()> {
        let most = self.pass.capacity().max(1);
        for (first, slot) in rows.clone().step_by(most).zip((0..SLOTS).cycle()) {
            let numbers: Vec<u32> = (first as u32..rows.end.min(first + most) as u32).collect();
            self.feed.stage(slot, &numbers, &mut Profiler::off())?;
            let (position, rows) = (Position::Row(self.feed.first_row(first)), numbers.len());
            self.gather(&model.stream, Branch::Main, (slot, rows), |_| Ok(position))?;
            let mut list = model.stream.command_list("validate");
            self.pass.describe(&mut list, &self.operands(&model.mlp, (slot, rows), rows, None)?)?;
            list.submit()?;
        }
        Ok(())
    }
}
