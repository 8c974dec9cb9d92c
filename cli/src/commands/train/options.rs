//! The flags of `train`.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde::Serialize;
use warpmill::{Activation, Adam, AdamW, Loss, Optimizer, Schedule, Sgd};
use warpmill_data::internal::MOST_CLASSES;
use warpmill_data::{ScalingChoice, Task};

use super::objective::ObjectiveOptions;
use super::parallel::ParallelOptions;
use crate::console::{Usage, positive};
use crate::flags::{PrecisionChoice, activation, loss, scaling, task};
use crate::reading::ReadFlags;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Options {
    /// A file or folder of IDX, NumPy or CSV data; - is standard input, and mnist downloads MNIST
    /// [default: a built-in sample of MNIST]
    #[arg(long, value_name = "PATH|mnist")]
    pub data: Option<PathBuf>,
    /// The data to validate on, or the share of the rows to hold out; 0 for none [default: the
    /// test set in --data, else 0.2]
    #[arg(long, value_name = "PATH|FRACTION")]
    pub validation: Option<Validation>,
    /// Keep only the first ROWS rows of the training set and of the validation set
    #[arg(long, value_name = "ROWS", value_parser = positive)]
    pub limit: Option<usize>,
    /// The epoch to stop after
    #[arg(short, long, value_name = "N", default_value_t = 20, value_parser = positive)]
    pub epoch: usize,
    /// The folder for the results [default: result, or that of --resume]
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Go on from the checkpoint in DIR
    #[arg(short, long, value_name = "DIR")]
    pub resume: Option<PathBuf>,
    /// Write a checkpoint every N epochs [default: as often as keeps saving under 5% of the time]
    #[arg(short, long, value_name = "N", value_parser = positive)]
    pub frequency: Option<usize>,
    /// Draw no loss.png and accuracy.png
    #[arg(long, alias = "no-plot")]
    pub noplot: bool,
    /// Measure where the time goes, into profile.json and trace.json
    #[arg(long)]
    pub profile: bool,
    #[command(flatten)]
    pub network: Network,
    #[command(flatten)]
    pub objective: ObjectiveOptions,
    #[command(flatten)]
    pub learning: Learning,
    #[command(flatten)]
    pub reading: ReadFlags,
    /// How features and regression targets are scaled
    #[arg(long, default_value = "auto", value_parser = scaling(), help_heading = "Reading data")]
    pub scaling: ScalingChoice,
    #[command(flatten)]
    pub parallel: ParallelOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The network")]
pub struct Network {
    /// The width of each of two hidden layers [default: 1000]
    #[arg(short, long, value_name = "N", value_parser = positive, conflicts_with = "hidden")]
    pub unit: Option<usize>,
    /// The width of each hidden layer, like 512,256; none for a linear model
    #[arg(long, value_name = "WIDTHS", value_parser = widths)]
    pub hidden: Option<Box<[usize]>>,
    /// What follows each hidden layer [default: relu]
    #[arg(long, value_name = "NAME", value_parser = activation())]
    pub activation: Option<Activation>,
    /// The chance that training zeroes a hidden unit [default: 0]
    #[arg(long, value_name = "X", value_parser = fraction)]
    pub dropout: Option<f64>,
    /// Put a LayerNorm between each hidden layer and its activation
    #[arg(long, alias = "layernorm")]
    pub layer_norm: bool,
    /// Add each hidden layer's input to its output, from the second on; widths must be equal
    #[arg(long)]
    pub residual: bool,
    /// Multiply each input by a learned factor, which starts at 1
    #[arg(long)]
    pub input_scale: bool,
    /// Give the dense layers no bias
    #[arg(long)]
    pub no_bias: bool,
    /// How the dense layers' first weights are drawn [default: lecun]
    #[arg(long, value_enum, value_name = "NAME")]
    pub weight_init: Option<WeightInit>,
    /// The frequency of `--weight-init siren` [default: 30]
    #[arg(long, value_name = "X", value_parser = positive_f32)]
    pub siren_frequency: Option<f32>,
    /// Start the last layer's weights at zero
    #[arg(long)]
    pub zero_last_layer: bool,
    /// Start from this model's layers and weights: a safetensors file of ours or of PyTorch's
    #[arg(long, value_name = "MODEL")]
    pub init: Option<PathBuf>,
    /// Whether the labels are classes or quantities [default: found out]
    #[arg(long, value_parser = task())]
    pub task: Option<Task>,
    /// Take the labels as class numbers from 0 to N - 1
    #[arg(long, value_name = "N", value_parser = class_count)]
    pub classes: Option<usize>,
    /// What is minimized [default: cross-entropy for classes, mse for quantities]
    #[arg(long, value_name = "NAME", value_parser = loss())]
    pub loss: Option<Loss>,
}

/// The values of `--validation`.
#[derive(Clone)]
pub enum Validation {
    Share(f64),
    File(PathBuf),
}

impl FromStr for Validation {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            _ if Path::new(text).exists() => Ok(Self::File(text.into())),
            Ok(share @ 0.0..1.0) => Ok(Self::Share(share)),
            Ok(_) => Err("a share is at least 0 and below 1"),
            Err(_) => Ok(Self::File(text.into())),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum WeightInit {
    #[default]
    Lecun,
    #[value(alias = "kaiming")]
    He,
    #[value(alias = "glorot")]
    Xavier,
    Zeros,
    Siren,
}

/// A checkpoint keeps these by their flags' names, so that a resumed run can say which changed.
#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Learning")]
#[serde(rename_all = "kebab-case")]
pub struct Learning {
    /// The rows in a step
    #[arg(short, long, value_name = "N", default_value_t = 100, value_parser = positive)]
    pub batchsize: usize,
    /// The rule that updates the weights
    #[arg(long, value_enum, default_value_t = OptimizerChoice::Adam)]
    pub optimizer: OptimizerChoice,
    /// The learning rate [default: 0.001; 0.01 for sgd]
    #[arg(long, value_name = "X", value_parser = not_negative)]
    pub lr: Option<f64>,
    /// sgd's momentum, or Adam's first beta [default: 0; 0.9 for Adam]
    #[arg(long, value_name = "X", value_parser = fraction)]
    pub momentum: Option<f64>,
    /// Make sgd's momentum Nesterov's
    #[arg(long, requires = "momentum")]
    pub nesterov: bool,
    /// How strongly weights are drawn toward zero [default: 0; 0.01 for adamw]
    #[arg(long, value_name = "X", value_parser = not_negative)]
    pub weight_decay: Option<f64>,
    /// Scale the gradients down whenever their norm exceeds X
    #[arg(long, value_name = "X", value_parser = above_zero)]
    pub clip_norm: Option<f64>,
    /// How the learning rate falls
    #[arg(long, value_enum, default_value_t = ScheduleChoice::Constant)]
    pub schedule: ScheduleChoice,
    /// The epochs between steps, or in the whole cosine [default: 10; --epoch for cosine]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub schedule_epochs: Option<usize>,
    /// What each step of the schedule multiplies the rate by [default: 0.1]
    #[arg(long, value_name = "X", value_parser = not_negative)]
    pub schedule_factor: Option<f64>,
    /// Raise the learning rate linearly over the first STEPS batches
    #[arg(long, value_name = "STEPS", default_value_t = 0)]
    pub warmup: usize,
    /// Stop after N epochs with no lower validation loss, and keep the best model
    #[arg(long, value_name = "N", value_parser = positive, alias = "patience")]
    pub early_stopping: Option<usize>,
    /// How the factors of matrix products are rounded
    #[arg(long, value_enum, default_value_t = PrecisionChoice::F32)]
    pub precision: PrecisionChoice,
    /// Seeds the first weights, the order of the rows, dropout and the held-out rows
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Take the rows in the file's order
    #[arg(long)]
    pub no_shuffle: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OptimizerChoice {
    Adam,
    Adamw,
    Sgd,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ScheduleChoice {
    Constant,
    Step,
    Cosine,
}

impl Options {
    /// Refuses flags that would have no effect or contradict each other, and fills in the defaults
    /// that depend on other flags.
    pub fn validate(mut self) -> Result<Self> {
        if let Some(problem) = self.network.problem(self.resume.is_some()) {
            bail!(Usage(problem));
        }
        let (network, learning) = (&self.network, &mut self.learning);
        let classifies = [
            network.task.map(|task| task == Task::Classify),
            network.loss.map(Loss::classifies),
            network.classes.map(|_| true),
        ];
        let problem = if classifies.contains(&Some(true)) && classifies.contains(&Some(false)) {
            "--task, --loss and --classes disagree about whether the labels are classes"
        } else if self.objective.huber_delta.is_some() && network.loss != Some(Loss::Huber) {
            "--huber-delta needs `--loss huber`"
        } else if learning.nesterov && learning.optimizer != OptimizerChoice::Sgd {
            "--nesterov needs `--optimizer sgd`"
        } else if learning.schedule_epochs.is_some()
            && learning.schedule == ScheduleChoice::Constant
        {
            "--schedule-epochs needs `--schedule step` or `--schedule cosine`"
        } else if learning.schedule_factor.is_some() && learning.schedule != ScheduleChoice::Step {
            "--schedule-factor needs `--schedule step`"
        } else {
            if learning.schedule == ScheduleChoice::Cosine {
                learning.schedule_epochs.get_or_insert(self.epoch);
            }
            return Ok(self);
        };
        bail!(Usage(problem.to_owned()))
    }

    /// Where the results go.
    pub fn folder(&self) -> PathBuf {
        self.out.clone().or_else(|| self.resumed_folder()).unwrap_or_else(|| "result".into())
    }

    /// The folder of `--resume`, which may name the checkpoint itself.
    pub fn resumed_folder(&self) -> Option<PathBuf> {
        let path = self.resume.as_ref()?;
        let folder = if path.is_file() { path.parent()? } else { path };
        Some(if folder.as_os_str().is_empty() { ".".into() } else { folder.to_owned() })
    }
}

impl Learning {
    pub fn optimizer(&self) -> Optimizer {
        let (beta, second_beta) = (self.momentum.unwrap_or(0.9), 0.999);
        let rate = |default| self.lr.unwrap_or(default);
        let decay = |default| self.weight_decay.unwrap_or(default);
        match self.optimizer {
            OptimizerChoice::Adam => {
                Adam::new(rate(1e-3)).betas(beta, second_beta).weight_decay(decay(0.0)).into()
            }
            OptimizerChoice::Adamw => {
                AdamW::new(rate(1e-3)).betas(beta, second_beta).weight_decay(decay(0.01)).into()
            }
            OptimizerChoice::Sgd => {
                let sgd = Sgd::new(rate(0.01)).momentum(self.momentum.unwrap_or(0.0));
                sgd.nesterov(self.nesterov).weight_decay(decay(0.0)).into()
            }
        }
    }

    pub fn schedule(&self) -> Schedule {
        let epochs = self.schedule_epochs.unwrap_or(10);
        let schedule = match self.schedule {
            ScheduleChoice::Constant => Schedule::constant(),
            ScheduleChoice::Step => Schedule::step(epochs, self.schedule_factor.unwrap_or(0.1)),
            ScheduleChoice::Cosine => Schedule::cosine(epochs),
        };
        schedule.warmup(self.warmup)
    }
}

fn widths(text: &str) -> Result<Box<[usize]>, &'static str> {
    match text {
        "none" | "" => Ok(Box::default()),
        _ => text
            .split(',')
            .map(positive)
            .collect::<Result<_, _>>()
            .or(Err("give widths of at least 1, like 512,256")),
    }
}

fn class_count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (2..=MOST_CLASSES).contains(count));
    count.ok_or_else(|| format!("give a whole number from 2 to {MOST_CLASSES}"))
}

fn not_negative(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|x| (0.0..f64::INFINITY).contains(x)).ok_or("give a number, 0 or more")
}

fn above_zero(text: &str) -> Result<f64, &'static str> {
    not_negative(text).ok().filter(|&x| x > 0.0).ok_or("give a number above 0")
}

pub fn positive_f32(text: &str) -> Result<f32, &'static str> {
    let number = text.parse().ok().filter(|&x: &f32| x > 0.0 && x.is_normal());
    number.ok_or("give a finite number above 0")
}

pub fn fraction(text: &str) -> Result<f64, &'static str> {
    not_negative(text).ok().filter(|&x| x < 1.0).ok_or("give a number, at least 0 and below 1")
}
