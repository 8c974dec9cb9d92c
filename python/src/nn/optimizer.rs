//! An optimizer and its steps. The classes in `warpmill.nn` are its public face.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;
use warpmill::{Adam, AdamW, Batch, OptimizerState, Sgd};

use super::network::Mlp;
use super::output_shape;
use super::scorer::{Scorer, with_targets};
use crate::backend::{Stream, choose};
use crate::error::Result;
use crate::{gil, lock};

type Object<'py> = Bound<'py, PyAny>;

/// Its lock is taken before a network's, and that before a scorer's.
#[pyclass(frozen, module = "warpmill._native")]
pub struct Optimizer(Mutex<warpmill::Optimizer>);

#[pymethods]
impl Optimizer {
    /// `decays` are SGD's momentum and an unused number, or Adam's betas.
    #[new]
    fn new(
        method: &str,
        rate: f64,
        decays: [f64; 2],
        epsilon: f64,
        weight_decay: f64,
        clip_norm: Option<f64>,
    ) -> Result<Self> {
        let [first, second] = decays;
        let sgd = || Sgd::new(rate).momentum(first).weight_decay(weight_decay);
        let adam = Adam::new(rate).betas(first, second).epsilon(epsilon).weight_decay(weight_decay);
        let adamw =
            AdamW::new(rate).betas(first, second).epsilon(epsilon).weight_decay(weight_decay);
        let methods: [(_, warpmill::Optimizer); 4] = [
            ("sgd", sgd().into()),
            ("nesterov", sgd().nesterov(true).into()),
            ("adam", adam.into()),
            ("adamw", adamw.into()),
        ];
        let mut optimizer = choose("method", method, methods)?;
        optimizer.set_clip_norm(clip_norm);
        Ok(Self(optimizer.into()))
    }

    #[getter]
    fn learning_rate(&self, py: Python<'_>) -> f64 {
        gil::detach(py, || lock(&self.0).learning_rate())
    }

    #[setter]
    fn set_learning_rate(&self, py: Python<'_>, rate: f64) {
        gil::detach(py, || lock(&self.0).set_learning_rate(rate));
    }

    fn step(&self, py: Python<'_>, network: &Mlp, stream: Option<&Stream>) -> Result<()> {
        network
            .call(py, stream)?
            .run(|stream| Ok(lock(&self.0).step(stream, &mut lock(&network.mlp))?))
    }

    fn backward_step(
        &self,
        network: &Mlp,
        output_gradient: &Object<'_>,
        input_gradient: Option<&Object<'_>>,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let mut call = network.call(output_gradient.py(), stream)?;
        let (from, mut to) = network.gradients(&mut call, output_gradient, input_gradient)?;
        call.run(|stream| {
            let (mut optimizer, mut mlp) = (lock(&self.0), lock(&network.mlp));
            Ok(match &mut to {
                Some(to) => optimizer.backward_step_to_input(stream, &mut mlp, &from, to),
                None => optimizer.backward_step(stream, &mut mlp, &from),
            }?)
        })
    }

    /// `batch` has the features, the targets and any weights. `sample` has the rows to draw and the seed.
    fn train_step(
        &self,
        network: &Mlp,
        scorer: &Scorer,
        batch: (Object<'_>, Object<'_>, Option<Object<'_>>),
        sample: Option<(usize, u64)>,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let ((x, y, weights), py) = (&batch, batch.0.py());
        let mut call = network.call(py, stream)?;
        let x = call.read("x", x)?;
        x.require_axes(2)?;
        let shape = output_shape(&x, network.widths)?;
        let (targets, weights) =
            scorer.labels(&mut call, [shape[0], shape[1]], y, weights.as_ref())?;
        let (x, stream) = (x.flat::<f32>()?, call.stream.clone());
        call.run(|stream| {
            let batch = weights
                .iter()
                .fold(with_targets!(&targets, y => Batch::new(&x, y)), Batch::weights);
            let batch = sample.map_or(batch, |(rows, seed)| batch.sample(rows, seed));
            let (mut optimizer, mut mlp) = (lock(&self.0), lock(&network.mlp));
            Ok(optimizer.train_step(stream, &mut mlp, &mut lock(&scorer.scorer), batch)?)
        })?;
        scorer.note(py, stream);
        Ok(())
    }

    fn save_state(&self, py: Python<'_>, network: &Mlp, path: PathBuf) -> Result<()> {
        network.call(py, None)?.run(|stream| {
            let state = lock(&self.0).read_state(stream, &*lock(&network.mlp))?;
            Ok(state.write(path)?)
        })
    }

    fn load_state(&self, py: Python<'_>, network: &Mlp, path: PathBuf) -> Result<()> {
        network.call(py, None)?.run(|stream| {
            let state = OptimizerState::read(path)?;
            Ok(lock(&self.0).write_state(stream, &*lock(&network.mlp), &state)?)
        })
    }
}
