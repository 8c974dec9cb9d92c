//! The fused training step: gather, layers, loss and update, replayed from a graph.

use super::dense::{NetworkCase, compare_parameters, narrow};
use super::gemm::precisions;
use super::loss::{targets_for, targets_from};
use super::optimize::{RECIPES, optimizer_for};
use super::random::Data;
use super::reference::{Descent, Network, Recipe, Table, score};
use super::{CheckList, Deviation};
use crate::train::{Epoch, Metrics};
use crate::{Activation, Dataset, Features, Loss, Mlp, Precision, Result, Stream, Trainer};

/// What a byte of the data set is worth.
const BYTE_SCALE: f32 = 1.0 / 128.0;

/// A short run that takes the rows in turn, and validates on them.
#[derive(Clone, Debug)]
pub struct TrainingCase {
    /// The network. Its batch is the whole data set.
    pub network: NetworkCase,
    /// The rows in a step.
    pub batch: usize,
    /// The passes over the rows.
    pub epochs: usize,
    /// The loss.
    pub loss: Loss,
    /// The optimizer.
    pub recipe: Recipe,
    /// Whether the features are stored as bytes.
    pub bytes: bool,
}

pub(super) fn list(checks: &mut CheckList) {
    let small = NetworkCase::new(19, &[21, 35, 5], Activation::Relu);
    let mut cases = Vec::new();
    for (&(name, recipe), &loss) in RECIPES.iter().zip(Loss::ALL.iter().cycle()) {
        let case = TrainingCase { loss, recipe, ..TrainingCase::new(small.clone(), 8) };
        cases.push((format!("{name}, {}", loss.name()), case));
    }
    let wide = NetworkCase::new(36, &[64, 128, 68, 10], Activation::Relu);
    let sparse = TrainingCase::new(NetworkCase { data: Data::Sparse, ..wide }, 20);
    cases.push(("wide, sparse bytes".into(), TrainingCase { bytes: true, ..sparse }));
    for (label, precision) in precisions(&checks.device) {
        let network =
            NetworkCase { precision, ..NetworkCase::new(36, &[40, 72, 36, 10], Activation::Tanh) };
        let case = TrainingCase::new(network, 20);
        if precision == Precision::Bf16 {
            let bytes = TrainingCase { bytes: true, recipe: RECIPES[0].1, ..case.clone() };
            cases.push(("wide, bf16 bytes".into(), bytes));
        }
        cases.push((format!("wide, {label}"), case));
    }
    for (name, case) in cases {
        checks.add(name, move |stream| case.check(stream));
    }
}

impl TrainingCase {
    /// One epoch of Adam on cross-entropy.
    pub fn new(network: NetworkCase, batch: usize) -> Self {
        Self {
            network,
            batch,
            epochs: 1,
            loss: Loss::CrossEntropy,
            recipe: RECIPES[3].1,
            bytes: false,
        }
    }

    /// The features and the targets.
    pub fn tables(&self) -> (Table, Table) {
        let (input, scale) = (self.network.input(), f64::from(BYTE_SCALE));
        let input =
            if self.bytes { input.map(|x| (x.abs() * 255.0).round() * scale) } else { input };
        let outputs = self.network.widths[self.network.widths.len() - 1];
        (input, targets_for(self.loss, [self.network.rows, outputs]))
    }

    /// [`Self::tables`] as the library takes them.
    pub fn dataset(&self) -> Result<Dataset> {
        let (input, targets) = self.tables();
        let mut features = Features::Floats(narrow(&input.values));
        if self.bytes {
            let values = input.values.iter().map(|x| (x / f64::from(BYTE_SCALE)) as u8).collect();
            features = Features::Bytes { values, scale: BYTE_SCALE };
        }
        Dataset::new(features, input.cols, targets_from(self.loss, &targets))
    }

    /// The library's trainer for this run.
    pub fn trainer(&self, stream: &Stream) -> Result<Trainer> {
        let mlp = self.network.build(stream, &self.network.reference())?;
        let trainer = Trainer::new(mlp, optimizer_for(self.recipe), self.loss);
        Ok(trainer
            .batch(self.batch)
            .epochs(self.epochs)
            .shuffle(false)
            .validation(&self.dataset()?))
    }

    /// The trained network, and each epoch's loss and accuracy in training and then in validation.
    pub fn expected(&self) -> (Network, Vec<f64>) {
        let ((input, targets), rows) = (self.tables(), self.network.rows);
        let (mut network, mut descent) = (self.network.reference(), Descent::new(self.recipe));
        let mut figures = Vec::new();
        for _ in 0..self.epochs {
            let [loss, hits] =
                descent.epoch(&mut network, self.loss, [&input, &targets], self.batch);
            let after = score(self.loss, &network.forward(&input).output, &targets);
            figures.extend([loss, hits, after.loss, after.hits].map(|sum| sum / rows as f64));
        }
        (network, figures)
    }

    /// Trains, and compares.
    pub fn check(&self, stream: &Stream) -> Result<Deviation> {
        let mut history = Vec::new();
        let mlp = self.trainer(stream)?.fit(&self.dataset()?, |epoch| history.push(*epoch))?;
        self.compare(stream, &mlp, &history)
    }

    /// Compares a run's last weights, its losses and, in `f32`, its accuracies.
    pub fn compare(&self, stream: &Stream, mlp: &Mlp, history: &[Epoch]) -> Result<Deviation> {
        let (network, figures) = self.expected();
        let metrics = history.iter().flat_map(|epoch| [Some(epoch.training), epoch.validation]);
        let pair = |metrics: Metrics| [metrics.loss, metrics.accuracy.unwrap_or(0.0)];
        let found: Vec<f64> = metrics.flatten().flat_map(pair).collect();
        // At a lower precision a close decision may rightly go the other way.
        let rounds = self.network.precision != Precision::F32;
        let scale =
            |index| if rounds && index % 2 == 1 { f64::INFINITY } else { 1.0 + figures[index] };
        let figures = Deviation::scaled(&found, &figures, scale, self.network.tolerance(stream));
        Ok(figures.worse(compare_parameters(stream, mlp, [&self.network.reference(), &network])?))
    }
}
