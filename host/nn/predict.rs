//! Inference, in the network's own working memory or in a caller's.

use std::fmt;
use std::sync::Arc;

use super::{Mlp, Operands, Pass, Purpose};
use crate::{Error, Matrix, MatrixMut, Result, Stream, View, ViewMut};

/// Working memory for [`Mlp::predict_with`], so that threads can share one copy of the weights.
///
/// ```
/// use warpmill::{Activation, Device, Mlp};
///
/// let device = Device::best()?;
/// let mlp = Mlp::builder(3).dense(8, Activation::Relu).dense(1, Activation::Identity);
/// let mlp = mlp.build(&device.stream()?)?;
/// let serve = || {
///     let stream = device.stream()?;
///     let mut workspace = mlp.workspace(&stream, 64)?;
///     let (x, mut y) = (stream.upload(&[1.0, 2.0, 3.0])?, stream.zeros(1)?);
///     mlp.predict_with(&stream, &mut workspace, &x, &mut y)?;
///     stream.download_one(&y)
/// };
/// let [first, second] = std::thread::scope(|scope| {
///     [scope.spawn(serve), scope.spawn(serve)].map(|thread| thread.join().unwrap())
/// });
/// assert_eq!(first?, second?);
/// # Ok::<(), warpmill::Error>(())
/// ```
pub struct Workspace {
    pass: Pass,
    network: Arc<()>,
}

impl Mlp {
    /// The rows that inference takes at a time: enough to fill a card, few enough for a cache.
    pub(crate) const INFERENCE_ROWS: usize = 1024;

    /// Computes `output` with no dropout, and keeps nothing for a backward pass.
    pub fn predict<'a>(
        &mut self,
        stream: &Stream,
        input: impl Into<View<'a, f32>>,
        output: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let (input, mut output) = (input.into(), output.into());
        let rows = self.count_rows(stream, "predict", input, Some(&mut output))?;
        let pass = self.reserve(stream, Purpose::Predict, rows.min(Self::INFERENCE_ROWS))?;
        self.run_in_parts(stream, self.pass(pass), rows, input, output)
    }

    /// Working memory for batches of about `rows`. A larger batch goes through it in parts.
    pub fn workspace(&self, stream: &Stream, rows: usize) -> Result<Workspace> {
        self.check_device(stream, "workspace")?;
        let mut pass = Pass::new(self, Purpose::Predict);
        pass.reserve(stream, rows.clamp(1, Self::INFERENCE_ROWS))?;
        Ok(Workspace { pass, network: self.parameters.identity.clone() })
    }

    /// Like [`Self::predict`], in a [workspace](Self::workspace) of this network's. It allocates
    /// no buffer, and any number of threads can call it at once, each with a stream of its own.
    pub fn predict_with<'a>(
        &self,
        stream: &Stream,
        workspace: &mut Workspace,
        input: impl Into<View<'a, f32>>,
        output: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        if !Arc::ptr_eq(&workspace.network, &self.parameters.identity) {
            let problem = "the workspace is another network's; make one with this network";
            return Err(stream.attribute("predict", Error::invalid(problem)));
        }
        let (input, mut output) = (input.into(), output.into());
        let rows = self.count_rows(stream, "predict", input, Some(&mut output))?;
        if workspace.pass.program.options != self.options {
            *workspace = self.workspace(stream, workspace.pass.capacity())?;
        }
        self.run_in_parts(stream, &workspace.pass, rows, input, output)
    }

    /// The caller has `pass` to itself.
    fn run_in_parts(
        &self,
        stream: &Stream,
        pass: &Pass,
        rows: usize,
        input: View<'_, f32>,
        mut output: ViewMut<'_, f32>,
    ) -> Result<()> {
        let (inputs, outputs) = (self.inputs(), self.outputs());
        // A whole-network kernel needs no working memory, and only counts its rows in 32 bits.
        let most = if pass.program.selects_rows() { 1 << 30 } else { pass.capacity().max(1) };
        for first in (0..rows).step_by(most) {
            let rows = most.min(rows - first);
            let output = output.reborrow().slice(first * outputs..)?;
            let operands = Operands {
                input: Some(Matrix::strided(input.slice(first * inputs..)?, rows, inputs, inputs)?),
                output: Some(MatrixMut::strided(output, rows, outputs, outputs)?),
                first_row: first,
                ..Operands::new(self, rows)
            };
            let mut list = stream.command_list("predict");
            pass.describe(&mut list, &operands)?;
            list.submit()?;
        }
        Ok(())
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a workspace for {} rows", self.pass.capacity())
    }
}
