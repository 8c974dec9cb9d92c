//! A loss, and the totals of the batches that it has scored.

use std::sync::Mutex;

use pyo3::prelude::*;
use warpmill::{Buffer, Loss, Objective};

use crate::array::Dtype;
use crate::backend::{Call, Operand, Stream, choose};
use crate::error::Result;
use crate::lock;

type Object<'py> = Bound<'py, PyAny>;

/// A loss, which adds up the batches that it scores until `take` is called.
///
/// `loss` is "cross-entropy", whose targets are an int32 class for each row, or "mse", "huber" or
/// "binary-cross-entropy", whose targets are a float32 for each output. Both cross-entropies take
/// logits. Classes count from 0, and one that is out of range makes the loss NaN. It stays on the
/// device of its first batch.
#[pyclass(frozen, module = "warpmill.nn")]
pub struct Scorer {
    pub scorer: Mutex<warpmill::Scorer>,
    has_classes: bool,
    /// Where the last batch was scored.
    stream: Mutex<Option<Stream>>,
}

pub enum Targets {
    Classes(Buffer<u32>),
    Values(Buffer<f32>),
}

/// Evaluates `$body` with `$buffer` as the buffer in `$targets`, whichever element it has.
macro_rules! with_targets {
    ($targets:expr, $buffer:ident => $body:expr) => {
        match $targets {
            $crate::nn::scorer::Targets::Classes($buffer) => $body,
            $crate::nn::scorer::Targets::Values($buffer) => $body,
        }
    };
}

pub(crate) use with_targets;

impl Scorer {
    /// The targets and row weights for outputs of this `shape`.
    pub fn labels(
        &self,
        call: &mut Call<'_>,
        shape: [usize; 2],
        y: &Object<'_>,
        weights: Option<&Object<'_>>,
    ) -> Result<(Targets, Option<Buffer<f32>>)> {
        let y = call.read("y", y)?;
        let is_vector = self.has_classes || (shape[1] == 1 && y.shape().len() == 1);
        y.require_shape(if is_vector { &shape[..1] } else { &shape })?;
        let weights = weights.map(|weights| call.read("weights", weights)).transpose()?;
        weights.iter().try_for_each(|weights| weights.require_shape(&shape[..1]))?;
        let targets =
            if self.has_classes { Targets::Classes(y.flat()?) } else { Targets::Values(y.flat()?) };
        Ok((targets, weights.as_ref().map(Operand::flat).transpose()?))
    }

    /// Notes that a batch has been scored on `stream`. The GIL orders this with `fork`.
    pub fn note(&self, _py: Python<'_>, stream: Stream) {
        let _earlier = lock(&self.stream).replace(stream);
    }

    fn score<'py>(
        &self,
        [outputs, y]: [&Object<'py>; 2],
        weights: Option<&Object<'py>>,
        out: Option<Option<&Object<'py>>>,
        stream: Option<&Stream>,
    ) -> Result<Option<Object<'py>>> {
        let py = y.py();
        let mut call = Call::for_operands(py, stream, [outputs, y])?;
        let outputs = call.read("outputs", outputs)?;
        outputs.require_axes(2)?;
        let shape = [outputs.shape()[0], outputs.shape()[1]];
        let (targets, weights) = self.labels(&mut call, shape, y, weights)?;
        let (to, out) = out.map(|out| call.output(out, &shape, Dtype::F32)).transpose()?.unzip();
        let (outputs, mut to) =
            (outputs.matrix::<f32>()?, to.as_ref().map(Operand::flat::<f32>).transpose()?);
        let stream = call.stream.clone();
        call.run(|s| {
            let (mut scorer, x) = (lock(&self.scorer), outputs.read()?);
            Ok(with_targets!(&targets, y => match (&weights, &mut to) {
                (None, None) => scorer.add(s, x, y),
                (Some(weights), None) => scorer.add_weighted(s, x, y, weights),
                (None, Some(to)) => scorer.gradient(s, x, y, to),
                (Some(weights), Some(to)) => scorer.gradient_weighted(s, x, y, weights, to),
            })?)
        })?;
        self.note(py, stream);
        Ok(out)
    }
}

#[pymethods]
impl Scorer {
    #[new]
    #[pyo3(signature = (loss, *, class_weights = None, label_smoothing = 0.0, huber_delta = 1.0))]
    fn new(
        loss: &str,
        class_weights: Option<Vec<f32>>,
        label_smoothing: f32,
        huber_delta: f32,
    ) -> Result<Self> {
        let loss = choose("loss", loss, Loss::ALL.iter().map(|&it| (it.name(), it)))?;
        let objective =
            Objective::new(loss).label_smoothing(label_smoothing).huber_delta(huber_delta);
        let objective = class_weights.into_iter().fold(objective, Objective::class_weights);
        let scorer = warpmill::Scorer::with_objective(objective).into();
        Ok(Self { scorer, has_classes: loss == Loss::CrossEntropy, stream: Mutex::default() })
    }

    /// Adds a batch of `outputs` to the totals, with perhaps a weight for each row.
    #[pyo3(signature = (outputs, y, *, weights = None, stream = None))]
    fn add<'py>(
        &self,
        outputs: &Object<'py>,
        y: &Object<'py>,
        weights: Option<&Object<'py>>,
        stream: Option<&Stream>,
    ) -> Result<()> {
        self.score([outputs, y], weights, None, stream).map(drop)
    }

    /// Like `add`, and returns the gradient of the batch's mean loss with respect to `outputs`.
    #[pyo3(signature = (outputs, y, *, weights = None, out = None, stream = None))]
    fn gradient<'py>(
        &self,
        outputs: &Object<'py>,
        y: &Object<'py>,
        weights: Option<&Object<'py>>,
        out: Option<&Object<'py>>,
        stream: Option<&Stream>,
    ) -> Result<Option<Object<'py>>> {
        self.score([outputs, y], weights, Some(out), stream)
    }

    /// The mean loss and the accuracy since the last call, once that work has ended.
    ///
    /// The accuracy is zero unless the loss is a cross-entropy. With no rows, both are NaN.
    fn take(&self, py: Python<'_>) -> Result<(f64, f64)> {
        let Some(stream) = lock(&self.stream).clone() else { return Ok((f64::NAN, f64::NAN)) };
        let totals = Call::on(py, Some(&stream), None)?
            .run(|stream| Ok(lock(&self.scorer).take(stream)?))?;
        Ok((totals.mean_loss(), totals.accuracy()))
    }
}
