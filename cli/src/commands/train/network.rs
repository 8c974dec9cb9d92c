//! The flags that describe the network, and checking them against a saved one.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use warpmill::store::Model;
use warpmill::{Activation, Init, Layer, Loss, Node, NodeKind};
use warpmill_data::internal::MOST_CLASSES;
use warpmill_data::{Plan, Task};

use super::options::{fraction, positive_f32};
use crate::console::positive;
use crate::flags::{activation, loss, task};
use crate::model;

/// The ω₀ of Sitzmann et al. (2020).
const DEFAULT_SIREN_FREQUENCY: f32 = 30.0;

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
    /// Leave out those factors, which --auto has
    #[arg(long, conflicts_with = "input_scale")]
    pub no_input_scale: bool,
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

/// What a flag adds to a network of plain dense layers.
struct Extension {
    flag: &'static str,
    description: &'static str,
    is_asked_for: fn(&Network) -> bool,
    is_node: fn(NodeKind) -> bool,
}

const EXTENSIONS: [Extension; 4] = [
    Extension {
        flag: "--input-scale",
        description: "a learned scale",
        is_asked_for: |network| network.input_scale,
        is_node: |kind| matches!(kind, NodeKind::Scale),
    },
    Extension {
        flag: "--layer-norm",
        description: "LayerNorm",
        is_asked_for: |network| network.layer_norm,
        is_node: |kind| matches!(kind, NodeKind::LayerNorm { .. }),
    },
    Extension {
        flag: "--residual",
        description: "residual connections",
        is_asked_for: |network| network.residual,
        is_node: |kind| matches!(kind, NodeKind::Add { .. }),
    },
    Extension {
        flag: "--no-bias",
        description: "layers with no bias",
        is_asked_for: |network| network.no_bias,
        is_node: |kind| matches!(kind, NodeKind::Dense { bias: false, .. }),
    },
];

impl Extension {
    fn is_in(&self, nodes: &[Node]) -> bool {
        nodes.iter().any(|node| (self.is_node)(node.kind))
    }
}

impl Network {
    /// The hidden layers' widths, if a flag gave them.
    fn widths(&self) -> Option<Vec<usize>> {
        self.hidden.as_deref().map(<[_]>::to_vec).or(self.unit.map(|unit| vec![unit; 2]))
    }

    /// Sets the parts of `plan` that a flag gave.
    pub fn overrule(&self, plan: &mut Plan) {
        if let Some(widths) = self.widths() {
            plan.hidden = widths;
        }
        if self.first_weights().is_some() {
            (plan.init, plan.zero_last_layer) = (self.initializer(), self.zero_last_layer);
        }
        plan.activation = self.activation.unwrap_or(plan.activation);
        plan.dropout = self.dropout.map_or(plan.dropout, |probability| probability as f32);
        plan.layer_norm |= self.layer_norm;
        plan.residual |= self.residual;
        plan.input_scale = (plan.input_scale || self.input_scale) && !self.no_input_scale;
        plan.bias &= !self.no_bias;
        plan.loss = self.loss.or(plan.loss);
    }

    /// Why the flags for the first weights contradict each other, if so.
    pub fn first_weights_problem(&self) -> Option<&'static str> {
        if self.siren_frequency.is_some() && self.weight_init != Some(WeightInit::Siren) {
            Some("--siren-frequency needs `--weight-init siren`")
        } else if self.init.is_some() && self.first_weights().is_some() {
            Some("--init gives the first weights; leave out --weight-init and --zero-last-layer")
        } else {
            None
        }
    }

    /// Why these flags would spoil or not change the new network of `plan`, if so.
    pub fn problem(&self, plan: &Plan) -> Option<String> {
        let (widths, is_siren) = (&plan.hidden, self.weight_init == Some(WeightInit::Siren));
        let unequal = widths.windows(2).position(|pair| pair[0] != pair[1]);
        if let Some(at) = unequal.filter(|_| self.residual) {
            return Some(format!(
                "--residual adds a layer's input to its output, but hidden layer {} takes {} and \
                 gives {}; give --hidden equal widths",
                at + 2,
                widths[at],
                widths[at + 1]
            ));
        }
        let problem = if self.residual && widths.len() < 2 {
            "--residual needs two or more hidden layers, as the first has no residual connection"
        } else if self.layer_norm && widths.is_empty() {
            "--layer-norm needs a hidden layer"
        } else if self.layer_norm && widths.contains(&1) {
            "--layer-norm would make a hidden layer of width 1 constant; widen it"
        } else if is_siren && (self.activation != Some(Activation::Sine) || widths.is_empty()) {
            "`--weight-init siren` needs hidden layers with `--activation sine`"
        } else if is_siren && self.layer_norm {
            "--layer-norm would undo the scale that `--weight-init siren` sets; leave one out"
        } else if self.zero_last_layer && self.weight_init == Some(WeightInit::Zeros) {
            "--zero-last-layer adds nothing to `--weight-init zeros`; leave one out"
        } else if self.zero_last_layer && self.weight_init.is_some() && widths.is_empty() {
            "with no hidden layer, --zero-last-layer leaves --weight-init no layer; leave one out"
        } else {
            return None;
        };
        Some(problem.to_owned())
    }

    /// The choice of first weights in words, if a flag made one.
    pub fn first_weights(&self) -> Option<String> {
        if self.weight_init.is_none() && !self.zero_last_layer {
            return None;
        }
        let name = self.weight_init.unwrap_or_default().to_possible_value()?;
        let mut words = name.get_name().to_owned();
        if let Init::Siren { frequency } = self.initializer() {
            words += &format!(" with frequency {frequency}");
        }
        Some(if self.zero_last_layer { words + ", zeros in the last layer" } else { words })
    }

    fn initializer(&self) -> Init {
        match self.weight_init.unwrap_or_default() {
            WeightInit::Lecun => Init::LeCun,
            WeightInit::He => Init::He,
            WeightInit::Xavier => Init::Xavier,
            WeightInit::Zeros => Init::Zeros,
            WeightInit::Siren => {
                Init::Siren { frequency: self.siren_frequency.unwrap_or(DEFAULT_SIREN_FREQUENCY) }
            }
        }
    }

    /// Refuses flags that ask for layers other than the saved model's.
    fn check_against(&self, saved: &Model) -> Result<()> {
        let widths = hidden_widths(saved.layers());
        if self.widths().is_some_and(|given| given != widths) {
            bail!("the saved model's hidden layers are {widths:?}; leave out --unit and --hidden");
        }
        for extension in EXTENSIONS.iter().filter(|it| (it.is_asked_for)(self)) {
            let Extension { flag, description, .. } = extension;
            ensure!(
                extension.is_in(saved.nodes()),
                "the saved model does not have {description}; leave out {flag}"
            );
        }
        let has_scale = saved.nodes().iter().any(|node| node.kind == NodeKind::Scale);
        ensure!(
            !(self.no_input_scale && has_scale),
            "the saved model has a learned scale; leave out --no-input-scale"
        );
        Ok(())
    }

    /// The saved model, with `--activation` and `--dropout`.
    pub fn change_saved(&self, mut saved: Model) -> Result<Model> {
        self.check_against(&saved)?;
        if let Some(activation) = self.activation {
            saved = model::with_activation(saved, activation)?;
        }
        match self.dropout {
            Some(probability) => model::with_dropout(saved, probability as f32),
            None => Ok(saved),
        }
    }
}

/// Only dense layers change the width, so they alone give it.
pub fn hidden_widths(layers: &[Layer]) -> Vec<usize> {
    layers.iter().skip(1).map(|layer| layer.inputs).collect()
}

/// What `nodes` have beyond plain dense layers, in words.
pub fn extensions(nodes: &[Node]) -> Option<String> {
    let present = EXTENSIONS.iter().filter(|extension| extension.is_in(nodes));
    let present: Vec<_> = present.map(|extension| extension.description).collect();
    (!present.is_empty()).then(|| present.join(", "))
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
