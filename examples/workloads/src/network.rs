//! A training step, or inference, of dense layers with ReLU between them.

use std::ops::ControlFlow;
use std::time::Duration;

use warpmill::Activation::{Identity, Relu};
use warpmill::{
    Adam, Dataset, Device, Error, Features, Loss, Mlp, Precision, Result, Stream, Targets, Trainer,
    ops,
};

use crate::timer::median;
use crate::{Method, Report, Timing, Work, host};

/// The usual widths, from the inputs to the outputs.
pub const LAYERS: [usize; 5] = [32, 64, 64, 64, 3];
/// The usual rows in a batch.
pub const BATCH: usize = 1 << 16;
/// An epoch has about this many features (128 MB), which is more than a cache holds.
const EPOCH_FEATURES: usize = 1 << 25;
/// An epoch of small batches has no more steps than this.
const MOST_STEPS: usize = 256;
/// The rows whose outputs are checked.
const CHECKED: usize = 8;

/// A network, and the rows that it takes at a time.
#[derive(Clone, Copy, Debug)]
pub struct Case<'a> {
    /// The widths, from the inputs to the outputs.
    pub layers: &'a [usize],
    /// The rows in a batch.
    pub batch: usize,
    /// How the factors of its products are rounded.
    pub precision: Precision,
}

impl Case<'_> {
    /// Times a step of the [`Trainer`], with Adam and the mean squared error, on shuffled Gaussian
    /// rows. What an epoch does only once, such as shuffling, is left out.
    pub fn measure_training(&self, device: &Device) -> Result<Report> {
        let stream = device.stream()?;
        let mlp = self.build(&stream)?;
        let (inputs, width) = (mlp.inputs(), mlp.outputs());
        let steps = EPOCH_FEATURES / self.batch.saturating_mul(inputs).max(1);
        let steps = if device.is_simulated() { 1 } else { steps.clamp(2, MOST_STEPS) };
        let rows = self.batch.saturating_mul(steps);
        let targets = Targets::Values { values: gaussian(2, rows, width)?, width };
        let data = Dataset::new(Features::Floats(gaussian(1, rows, inputs)?), inputs, targets)?;

        let trainer = Trainer::new(mlp, Adam::default(), Loss::Mse).batch(self.batch);
        let mut session = trainer.epochs(usize::MAX).profile(true).start(&data)?;
        let epoch = median(device, || session.next_epoch(|_| ControlFlow::Continue(())).map(drop))?;
        let step = epoch.and(session.profile()).map(|profile| profile.median_step);

        let (mut mlp, x) = (session.finish()?, gaussian(1, CHECKED, inputs)?);
        let mut y = stream.zeros(CHECKED * width)?;
        mlp.predict(&stream, &stream.upload(&x)?, &mut y)?;
        self.check(&stream, &mlp, &x, &stream.download(&y)?)?;
        // Two products for each layer's gradients, but the input's gradient is not wanted.
        let multiply_adds = 3 * self.weights() - inputs * self.layers[1];
        Ok(self.report("training", device, multiply_adds, step))
    }

    /// Times [`Mlp::predict`] on one batch of Gaussian rows that is already on the device.
    pub fn measure_inference(&self, device: &Device) -> Result<Report> {
        let stream = device.stream()?;
        let mut mlp = self.build(&stream)?;
        let x = gaussian(1, self.batch, mlp.inputs())?;
        let input = stream.upload(&x)?;
        let mut output = stream.zeros(self.batch.saturating_mul(mlp.outputs()))?;
        let time = median(device, || {
            mlp.predict(&stream, &input, &mut output)?;
            stream.synchronize()
        })?;
        self.check(&stream, &mlp, &x, &stream.download(&output)?)?;
        Ok(self.report("inference", device, self.weights(), time))
    }

    fn build(&self, stream: &Stream) -> Result<Mlp> {
        let [inputs, hidden @ .., outputs] = self.layers else {
            return Err(Error::invalid("a network needs the widths of its inputs and outputs"));
        };
        let hidden = hidden.iter().fold(Mlp::builder(*inputs), |all, &it| all.dense(it, Relu));
        let mut mlp = hidden.dense(*outputs, Identity).build(stream)?;
        mlp.set_precision(self.precision);
        Ok(mlp)
    }

    fn weights(&self) -> usize {
        self.layers.windows(2).map(|pair| pair[0] * pair[1]).sum()
    }

    /// Holds some rows of `y`, the last among them, to a plain loop over those of `x`.
    fn check(&self, stream: &Stream, mlp: &Mlp, x: &[f32], y: &[f32]) -> Result<()> {
        let depth = mlp.layers().len();
        let layers = (0..depth).map(|index| mlp.read_layer(stream, index));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let rows = x.chunks(mlp.inputs()).zip(y.chunks(mlp.outputs())).rev();
        let stride = (rows.len() / CHECKED) | 1;
        for (x, y) in rows.step_by(stride) {
            let (mut row, mut largest) = (x.iter().map(|&x| f64::from(x)).collect::<Vec<_>>(), 1.0);
            for (index, layer) in layers.iter().enumerate() {
                let least = if index + 1 < depth { 0.0 } else { f64::NEG_INFINITY };
                let sum = |(weights, &bias): (&[f32], &f32)| {
                    let terms = weights.iter().zip(&row).map(|(&w, x)| f64::from(w) * x);
                    (terms.sum::<f64>() + f64::from(bias)).max(least)
                };
                row = layer.weight.chunks(row.len()).zip(&layer.bias).map(sum).collect();
                largest = row.iter().fold(largest, |largest: f64, sum| largest.max(sum.abs()));
            }
            let tolerance = depth as f64 * largest * self.layer_error(stream.device());
            let pairs = y.iter().map(|&y| f64::from(y)).zip(row);
            host::check("network", stream.device(), tolerance, pairs)?;
        }
        Ok(())
    }

    /// What one layer's rounding may add, relative to the largest activation.
    fn layer_error(&self, device: &Device) -> f64 {
        match self.precision {
            Precision::Tf32 if device.supports(self.precision) => 2e-3,
            Precision::Bf16 if device.supports(self.precision) => 2e-2,
            _ => 2e-5,
        }
    }

    fn report(
        &self,
        workload: &'static str,
        device: &Device,
        multiply_adds: usize,
        median: Option<Duration>,
    ) -> Report {
        Report {
            workload,
            device: device.clone(),
            size: vec![("batch", self.batch), ("weights", self.weights())],
            work: Work::Flops(2.0 * self.batch as f64 * multiply_adds as f64),
            timings: vec![Timing { method: Method::Kernel, median }],
        }
    }
}

fn gaussian(seed: u64, rows: usize, cols: usize) -> Result<Vec<f32>> {
    let stream = Device::cpu().stream()?;
    let mut numbers = stream.zeros(rows.saturating_mul(cols))?;
    ops::fill_normal(&stream, seed, 0.0, 1.0, &mut numbers)?;
    stream.download(&numbers)
}
