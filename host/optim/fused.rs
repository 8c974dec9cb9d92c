//! Steps on the caller's batch in which the update is fused into the backward pass.

use super::counter::Seeds;
use super::entry::Entry;
use super::{Optimized, Optimizer, Trainable};
use crate::nn::{Operands, Purpose, Sample, Scoring, SelectionOperand, StepOperand};
use crate::stream::CommandList;
use crate::{Batch, Error, Matrix, Mlp, Result, Scorer, Stream, View, ViewMut};

impl Optimizer {
    /// One whole step on a batch that is on the device: forward, loss, backward and update. It runs
    /// the [`Trainer`](crate::Trainer)'s kernels, so weight gradients never reach memory unless
    /// they are clipped, which replaces the stored ones. `scorer` has the objective, and adds the batch's loss to its totals.
    ///
    /// ```
    /// use warpmill::{Activation::*, Adam, Batch, Device, Loss, Mlp, Scorer};
    ///
    /// let stream = Device::best()?.stream()?;
    /// let mut mlp = Mlp::builder(1).dense(16, Tanh).dense(1, Identity).build(&stream)?;
    /// let (x, y) = (stream.upload(&[-1.0, 0.0, 1.0])?, stream.upload(&[1.0f32, 0.0, 1.0])?);
    /// let (mut adam, mut scorer) = (Adam::new(0.05), Scorer::new(Loss::Mse));
    /// let step = stream.capture(|| adam.train_step(&stream, &mut mlp, &mut scorer, Batch::new(&x, &y)))?;
    /// for _ in 0..200 {
    ///     stream.replay(&step)?; // fill `x` and `y` with the next batch first
    /// }
    /// scorer.take(&stream)?;
    /// adam.set_learning_rate(0.001);
    /// stream.replay(&step)?;
    /// assert!(scorer.take(&stream)?.mean_loss() < 0.01);
    /// # Ok::<(), warpmill::Error>(())
    /// ```
    pub fn train_step(
        &mut self,
        stream: &Stream,
        mlp: &mut Mlp,
        scorer: &mut Scorer,
        batch: Batch<'_>,
    ) -> Result<()> {
        let name = "train_step";
        let stored = mlp.count_rows(stream, name, batch.features, None)?;
        let labels = scorer.check(stream, (stored, mlp.outputs()), batch.targets)?;
        let mut data = (Matrix::new(batch.features, stored, mlp.inputs())?, labels);
        let rows = batch.sample.map_or(stored, |(rows, _)| rows);
        if batch.sample.is_some()
            && (stored.min(rows) == 0 || u32::try_from(stored.max(rows)).is_err())
        {
            let problem = format!("cannot draw {rows} rows from {stored}; use 1 to {}", u32::MAX);
            return Err(stream.attribute(name, Error::invalid(problem)));
        }
        scorer.reserve(stream, rows, labels.weights.is_some())?;
        let weighted = scorer.objective().is_weighted(labels.weights.is_some());
        let purpose = Purpose::Train { sink: self.settings.sink(), weighted };
        let pass = mlp.reserve(stream, purpose, rows)?;
        let mut selection = SelectionOperand::All;
        if batch.sample.is_some() {
            match mlp.pass(pass).program.selects_rows() {
                true => selection = SelectionOperand::Random,
                false => Sample::reserve(&mut mlp.sample, stream, rows, data)?,
            }
        }
        let entry = self.begin_step(stream, name, &[mlp.owner()])?[0];

        let entry = &self.entries.0[entry];
        let mut list = stream.command_list(name);
        let seeds = batch.sample.map_or(Seeds::Network(mlp), |(_, seed)| Seeds::Sample(seed));
        let step = entry.counter.describe_advance(&mut list, &self.settings, seeds)?;
        if let (Some(_), SelectionOperand::All, Some(sample)) =
            (batch.sample, selection, &mlp.sample)
        {
            data = sample.describe(&mut list, step, rows, data)?;
        }
        let operands = Operands {
            input: Some(data.0),
            selection,
            scoring: Some(Scoring { scorer, labels: data.1, batch_rows: rows, cursor: None }),
            update: Some(entry.moments.operands(&self.settings)),
            step,
            ..Operands::new(mlp, rows)
        };
        mlp.pass(pass).describe(&mut list, &operands)?;
        self.finish_step(&mut list, entry, mlp, step)
    }

    /// [`Mlp::backward`] and [`Self::step`] in one, for a loss of your own. Weight gradients never
    /// reach memory unless they are clipped.
    pub fn backward_step<'a>(
        &mut self,
        stream: &Stream,
        mlp: &mut Mlp,
        output_gradient: impl Into<View<'a, f32>>,
    ) -> Result<()> {
        self.run_backward_step(stream, mlp, output_gradient.into(), None)
    }

    /// Like [`Self::backward_step`], and also writes the loss's gradient with respect to the input,
    /// as it was before the update.
    pub fn backward_step_to_input<'a>(
        &mut self,
        stream: &Stream,
        mlp: &mut Mlp,
        output_gradient: impl Into<View<'a, f32>>,
        input_gradient: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        self.run_backward_step(stream, mlp, output_gradient.into(), Some(input_gradient.into()))
    }

    fn run_backward_step<'a>(
        &mut self,
        stream: &Stream,
        mlp: &mut Mlp,
        output_gradient: View<'a, f32>,
        input_gradient: Option<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let (name, sink) = ("backward_step", self.settings.sink());
        let backward = mlp.prepare_backward(stream, sink, output_gradient, input_gradient)?;
        let entry = self.begin_step(stream, name, &[mlp.owner()])?[0];

        let entry = &self.entries.0[entry];
        let mut list = stream.command_list(name);
        let step = entry.counter.describe_advance(&mut list, &self.settings, Seeds::Unused)?;
        let update = entry.moments.operands(&self.settings);
        mlp.describe_backward(&mut list, backward, Some((update, step)))?;
        self.finish_step(&mut list, entry, mlp, step)
    }

    /// Adds the update if the backward pass in `list` only stored the gradients, and submits it all.
    fn finish_step<'a>(
        &self,
        list: &mut CommandList<'a>,
        entry: &'a Entry,
        mlp: &'a Mlp,
        step: StepOperand<'a>,
    ) -> Result<()> {
        if self.settings.clip_norm.is_some() {
            let network = Trainable::network(&mlp.parameters);
            entry.moments.describe_update(list, &self.settings, network, step)?;
        }
        list.submit()
    }
}
