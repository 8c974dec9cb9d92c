//! Every choice that a run of training needs, as plain fields.

mod auto;
mod class_weights;
mod display;
mod learning;
mod network;

use warpmill::{Activation, Init, Loss, Precision};

pub use self::class_weights::ClassWeights;

/// How to train on [`TrainingData`](crate::TrainingData): the network, the optimizer, the schedule,
/// the loss and the ensemble.
///
/// [`Plan::default`] has the defaults of `warpmill train`, and [`Plan::auto`] those for a table.
/// Change any field, then [fit](Self::fit) or [start](Self::start) it. It displays as a few lines.
///
/// ```
/// use warpmill_data::{Input, Plan, Predictor, ReadOptions, TrainingData, TrainingOptions};
///
/// let rows = (0..60).map(|kg| format!("{kg}.5,{}\n", if kg < 20 { "cat" } else { "dog" }));
/// let table = format!("weight,label\n{}", rows.collect::<String>());
/// let input = Input::from_reader("pets", std::io::Cursor::new(table))?;
/// let mut options = TrainingOptions::default();
/// options.auto = true;
/// let data = TrainingData::load(input, &ReadOptions::default(), options)?;
///
/// let (device, mut plan) = (warpmill::Device::cpu(), Plan::auto(&data));
/// plan.epochs = 10;
/// let model = plan.fit(&device, &data, |epoch| println!("{epoch}"))?;
/// let predictions = Predictor::new(&device, &model)?.predict(&[[45.0.into()]])?;
/// assert_eq!(predictions.get(0).and_then(|row| row.class()), Some("dog"));
/// # Ok::<(), warpmill_data::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// The width of each hidden layer.
    pub hidden: Vec<usize>,
    /// What follows each hidden layer.
    pub activation: Activation,
    /// The probability that training zeroes a hidden unit.
    pub dropout: f32,
    /// Whether a LayerNorm stands between each hidden layer and its activation.
    pub layer_norm: bool,
    /// Whether each hidden layer after the first adds its input to its output.
    pub residual: bool,
    /// Whether each input of the first layer is multiplied by a learned factor.
    pub input_scale: bool,
    /// Whether the dense layers have biases.
    pub bias: bool,
    /// How the dense layers' first weights are drawn.
    pub init: Init,
    /// Whether the last layer's weights start at zero instead.
    pub zero_last_layer: bool,

    /// The rule that updates the weights.
    pub optimizer: OptimizerKind,
    /// The learning rate, before the schedule's factor and [`Self::rate_factors`].
    pub rate: f64,
    /// The factors on it for each kind of tensor.
    pub rate_factors: RateFactors,
    /// The decays of Adam's running mean and mean square.
    pub betas: (f64, f64),
    /// What Adam adds to the root mean square before dividing by it.
    pub epsilon: f64,
    /// SGD's momentum.
    pub momentum: f64,
    /// Whether that is Nesterov's.
    pub nesterov: bool,
    /// How strongly parameters are drawn toward zero: an L2 penalty, but for AdamW's own rule.
    pub weight_decay: f64,
    /// Whether that applies to the dense layers' weights alone.
    pub decay_weights_only: bool,
    /// Scales the gradients down whenever the norm of them all exceeds this.
    pub clip_norm: Option<f64>,
    /// How the factors of matrix products are rounded.
    pub precision: Precision,

    /// The epoch to stop after, counting those of a resumed run.
    pub epochs: usize,
    /// The rows in a step.
    pub batch: usize,
    /// Whether each epoch takes the rows in a new order.
    pub shuffle: bool,
    /// How the learning rate changes.
    pub schedule: ScheduleKind,
    /// The epochs between its steps, 10 by default; or in its whole curve, [`Self::epochs`] by default.
    pub schedule_epochs: Option<usize>,
    /// What each of its steps multiplies the rate by.
    pub schedule_factor: f64,
    /// The steps over which the rate first rises linearly.
    pub warmup: usize,
    /// Stops a member after this many epochs with no new lowest loss, and keeps its best epoch.
    pub patience: Option<usize>,
    /// Whether a member with rows to validate on keeps its best epoch even with no patience.
    pub keep_best: bool,

    /// What is minimized. By default, what suits the labels.
    pub loss: Option<Loss>,
    /// Each class's weight in it.
    pub class_weights: Option<ClassWeights>,
    /// The share of each target that is spread evenly over the classes.
    pub label_smoothing: f32,
    /// The error, in scaled targets, at which Huber's loss turns linear.
    pub huber_delta: f32,

    /// The networks that are trained, each from a seed of its own, and whose predictions are averaged.
    pub members: usize,
    /// Whether, if the data has no validation set, each member validates on another fold of the
    /// training rows and learns from the rest. There are five folds, or one for each member if that
    /// is more, and each has its share of every class.
    pub folds: bool,
    /// Seeds the first weights, the order of the rows, dropout and the folds.
    pub seed: u64,
}

/// A rule that updates weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OptimizerKind {
    /// [`warpmill::Adam`].
    Adam,
    /// [`warpmill::AdamW`].
    AdamW,
    /// [`warpmill::Sgd`].
    Sgd,
}

/// The shape of a [`warpmill::Schedule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScheduleKind {
    /// [`warpmill::Schedule::constant`].
    Constant,
    /// [`warpmill::Schedule::step`].
    Step,
    /// [`warpmill::Schedule::cosine`].
    Cosine,
    /// [`warpmill::Schedule::coslog`].
    Coslog,
}

/// What the learning rate is multiplied by for each kind of tensor. By default, nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct RateFactors {
    /// Whether a dense layer's weights have the factor `1 / sqrt(inputs)`. With Adam and
    /// [`Init::LeCun`], that equals standard normal weights which the pass multiplies by it.
    pub by_inputs: bool,
    /// For biases.
    pub bias: f32,
    /// For the [learned scale](Plan::input_scale).
    pub scale: f32,
    /// For the tables of the recipe's [encodings](crate::Recipe::encodings).
    pub encoding: f32,
}

impl Default for Plan {
    /// Chainer's MNIST example: two layers of 1,000, Adam, and 20 epochs in batches of 100.
    fn default() -> Self {
        Self {
            hidden: vec![1000, 1000],
            activation: Activation::Relu,
            dropout: 0.0,
            layer_norm: false,
            residual: false,
            input_scale: false,
            bias: true,
            init: Init::LeCun,
            zero_last_layer: false,
            optimizer: OptimizerKind::Adam,
            rate: 1e-3,
            rate_factors: RateFactors::default(),
            betas: (0.9, 0.999),
            epsilon: 1e-8,
            momentum: 0.0,
            nesterov: false,
            weight_decay: 0.0,
            decay_weights_only: false,
            clip_norm: None,
            precision: Precision::F32,
            epochs: 20,
            batch: 100,
            shuffle: true,
            schedule: ScheduleKind::Constant,
            schedule_epochs: None,
            schedule_factor: 0.1,
            warmup: 0,
            patience: None,
            keep_best: false,
            loss: None,
            class_weights: None,
            label_smoothing: 0.0,
            huber_delta: 1.0,
            members: 1,
            folds: false,
            seed: 0,
        }
    }
}

impl Default for RateFactors {
    fn default() -> Self {
        Self { by_inputs: false, bias: 1.0, scale: 1.0, encoding: 1.0 }
    }
}
