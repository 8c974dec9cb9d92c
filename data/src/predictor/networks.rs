//! A model's networks on a device, and the mean of what they predict.

use std::sync::{Mutex, PoisonError};

use warpmill::store::Model;
use warpmill::{Buffer, Device, Features, Mlp, Stream, Workspace};

use crate::Result;
use crate::outputs::Outputs;

/// A batch has about this many numbers in the networks' inputs or outputs, and at most this many
/// rows, since each row brings some text along.
const BATCH_NUMBERS: usize = 1 << 20;
const MOST_BATCH_ROWS: usize = 1 << 15;

pub struct Networks {
    /// At least one, all of one architecture.
    members: Vec<Mlp>,
    /// Those that no thread is using.
    workers: Mutex<Vec<Worker>>,
}

/// What one thread predicts in. It is kept, so that a single row costs no allocation on the device.
struct Worker {
    stream: Stream,
    /// One for each member.
    workspaces: Vec<Workspace>,
    input: Buffer<f32>,
    output: Buffer<f32>,
}

impl Networks {
    pub fn new(device: &Device, model: &Model) -> Result<Self> {
        let stream = device.stream()?;
        let members = model.members().map(|member| member.build(&stream));
        Ok(Self { members: members.collect::<warpmill::Result<_>>()?, workers: Mutex::default() })
    }

    pub fn first(&self) -> &Mlp {
        &self.members[0]
    }

    pub fn batch_rows(&self) -> usize {
        let widest = self.first().inputs().max(self.first().outputs() * self.members.len());
        (BATCH_NUMBERS / widest).clamp(1, MOST_BATCH_ROWS)
    }

    /// The members' mean probabilities or values for each row of `features`. `not_finite` is given
    /// the number of each row whose answer cannot be trusted.
    pub fn predict(
        &self,
        meaning: &Outputs,
        features: &Features,
        mut not_finite: impl FnMut(usize),
    ) -> Result<Vec<f64>> {
        let (inputs, outputs, batch) =
            (self.first().inputs(), self.first().outputs(), self.batch_rows());
        let rows = match features {
            Features::Floats(values) => values.len() / inputs,
            Features::Bytes { values, .. } => values.len() / inputs,
            other => bail!(Unsupported, "cannot predict from {other:?}"),
        };
        let (width, members) = (meaning.names().len(), self.members.len());
        let mut values = Vec::with_capacity((rows + 1) * width);
        for first in (0..rows).step_by(batch) {
            let cells = first * inputs..rows.min(first + batch) * inputs;
            let scaled: Vec<f32>;
            let input = match features {
                Features::Bytes { values, scale } => {
                    scaled = values[cells].iter().map(|&byte| f32::from(byte) * scale).collect();
                    &scaled
                }
                Features::Floats(values) => &values[cells],
                _ => &[][..],
            };
            let all = self.run(input)?;
            for (row, input) in input.chunks(inputs).enumerate() {
                // An activation can hide an infinite input behind a finite output.
                let (mut is_finite, end) = (are_finite(input), values.len() + width);
                for output in all.chunks(all.len() / members) {
                    let output = &output[row * outputs..][..outputs];
                    is_finite &= are_finite(output);
                    // Each member after the first is appended, added to the first, and removed.
                    meaning.interpret(output, &mut values);
                    let (sums, latest) = values[end - width..].split_at_mut(width);
                    sums.iter_mut().zip(latest).for_each(|(sum, value)| *sum += *value);
                    values.truncate(end);
                }
                if !is_finite {
                    not_finite(first + row);
                }
            }
        }
        if members > 1 {
            values.iter_mut().for_each(|sum| *sum /= members as f64);
        }
        Ok(values)
    }

    /// Each member's outputs for all the rows, one member after another.
    fn run(&self, rows: &[f32]) -> Result<Vec<f32>> {
        let workers = || self.workers.lock().unwrap_or_else(PoisonError::into_inner);
        let idle = workers().pop();
        let mut worker = idle.map_or_else(|| self.new_worker(), Ok)?;
        let Worker { stream, workspaces, input, output } = &mut worker;
        let len = rows.len() / self.first().inputs() * self.first().outputs();
        let all = len * self.members.len();
        if input.len() < rows.len() {
            (*input, *output) = (stream.zeros(rows.len())?, stream.zeros(all)?);
        }
        stream.copy(rows, input.slice_mut(..rows.len())?)?;
        for (member, (mlp, workspace)) in self.members.iter().zip(workspaces).enumerate() {
            let own = output.slice_mut(member * len..(member + 1) * len)?;
            mlp.predict_with(stream, workspace, input.slice(..rows.len())?, own)?;
        }
        let outputs = stream.download(output.slice(..all)?)?;
        workers().push(worker);
        Ok(outputs)
    }

    fn new_worker(&self) -> Result<Worker> {
        let stream = self.first().device().stream()?;
        let each = self.members.iter().map(|mlp| mlp.workspace(&stream, self.batch_rows()));
        let workspaces = each.collect::<warpmill::Result<_>>()?;
        Ok(Worker { input: stream.zeros(0)?, output: stream.zeros(0)?, stream, workspaces })
    }
}

/// With no early exit, so that it is vectorized.
pub fn are_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |all, value| all & value.is_finite())
}
