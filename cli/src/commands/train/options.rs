//! The flags of `train`.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, bail};
use warpmill::Loss;
use warpmill_data::{Plan, ScalingChoice, Task};

use super::learning::Learning;
use super::network::Network;
use super::objective::ObjectiveOptions;
use super::parallel::ParallelOptions;
use crate::console::{Usage, positive};
use crate::flags::scaling;
use crate::reading::ReadFlags;

const EXAMPLES: &str = "\
Examples:
  warpmill train --data houses.csv --label price --auto   A table, with everything chosen for it
  warpmill train --data mnist --epochs 5 --unit 500       MNIST, with settings of your own";

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, before_help = EXAMPLES)]
pub struct Options {
    /// A file or folder of IDX, NumPy or CSV data; - is standard input, and mnist downloads MNIST
    /// [default: a built-in sample of MNIST]
    #[arg(long, value_name = "PATH|mnist")]
    pub data: Option<PathBuf>,
    /// Choose the preprocessing, the network, the schedule and an ensemble to suit a table, in place
    /// of the defaults below. Any other flag overrules its part
    #[arg(long)]
    pub auto: bool,
    /// Train N networks into one model, which averages them [default: 1]
    #[arg(long, value_name = "N", value_parser = positive, alias = "members")]
    pub ensemble: Option<usize>,
    /// The data to validate on, or the share of the rows to hold out; 0 for none [default: the
    /// test set in --data, else 0.2, or a fold for each network of an ensemble]
    #[arg(long, value_name = "PATH|FRACTION")]
    pub validation: Option<Validation>,
    /// Keep only the first ROWS rows of the training set and of the validation set
    #[arg(long, value_name = "ROWS", value_parser = positive)]
    pub limit: Option<usize>,
    /// The epoch to stop after [default: 20]
    #[arg(short, long, value_name = "N", value_parser = positive, visible_alias = "epochs")]
    pub epoch: Option<usize>,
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
    /// Show no table, bar or notes; warnings and errors stay
    #[arg(short, long)]
    pub quiet: bool,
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

impl Options {
    /// Refuses flags that contradict each other, whatever the run starts from.
    pub fn check(&self) -> Result<()> {
        let network = &self.network;
        let classifies = [
            network.task.map(|task| task == Task::Classify),
            network.loss.map(Loss::classifies),
            network.classes.map(|_| true),
        ];
        let problem = if let Some(problem) = network.first_weights_problem() {
            problem
        } else if classifies.contains(&Some(true)) && classifies.contains(&Some(false)) {
            "--task, --loss and --classes disagree about whether the labels are classes"
        } else if self.objective.huber_delta.is_some() && network.loss != Some(Loss::Huber) {
            "--huber-delta needs `--loss huber`"
        } else {
            return Ok(());
        };
        bail!(Usage(problem.to_owned()))
    }

    /// `plan` with each part that a flag overrules. Refuses flags that would have no effect on it.
    pub fn overrule(&self, mut plan: Plan) -> Result<Plan> {
        plan.epochs = self.epoch.unwrap_or(plan.epochs);
        self.network.overrule(&mut plan);
        self.objective.overrule(&mut plan);
        self.learning.overrule(&mut plan);
        let is_new = self.resume.is_none() && self.network.init.is_none();
        let problem = self.network.problem(&plan).filter(|_| is_new);
        match problem.or_else(|| self.learning.problem(&plan).map(String::from)) {
            Some(problem) => bail!(Usage(problem)),
            None => Ok(plan),
        }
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

pub fn not_negative(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|x| (0.0..f64::INFINITY).contains(x)).ok_or("give a number, 0 or more")
}

pub fn above_zero(text: &str) -> Result<f64, &'static str> {
    not_negative(text).ok().filter(|&x| x > 0.0).ok_or("give a number above 0")
}

pub fn positive_f32(text: &str) -> Result<f32, &'static str> {
    let number = text.parse().ok().filter(|&x: &f32| x > 0.0 && x.is_normal());
    number.ok_or("give a finite number above 0")
}

pub fn fraction(text: &str) -> Result<f64, &'static str> {
    not_negative(text).ok().filter(|&x| x < 1.0).ok_or("give a number, at least 0 and below 1")
}
