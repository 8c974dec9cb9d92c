//! The flags that set the loss's weights and parameters.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use warpmill::{Loss, Objective};
use warpmill_data::TrainingData;
use warpmill_data::internal::{Categories, checked_weight, counted, listed, shortened};

use super::options::{fraction, positive_f32};
use crate::console::six_digits;

/// The most classes that a message names.
const MOST_LISTED: usize = 10;

#[derive(clap::Args)]
#[command(next_help_heading = "The loss")]
pub struct ObjectiveOptions {
    /// Each row's weight: a column of the table, which is then no feature, or for array data an
    /// array's path
    #[arg(long, value_name = "COLUMN|PATH")]
    pub row_weights: Option<String>,
    /// Each class's weight: balanced, by name like cat=1,dog=5 (others get 1), or in order like 1,5
    #[arg(long, value_name = "WEIGHTS", allow_hyphen_values = true)]
    class_weights: Option<ClassWeights>,
    /// The share of each target that is spread evenly over the classes [default: 0]
    #[arg(long, value_name = "X", value_parser = fraction)]
    label_smoothing: Option<f64>,
    /// The error, in scaled targets, at which `--loss huber` turns linear [default: 1]
    #[arg(long, value_name = "X", value_parser = positive_f32)]
    pub huber_delta: Option<f32>,
}

/// The values of `--class-weights`.
#[derive(Clone, Debug, PartialEq)]
enum ClassWeights {
    Balanced,
    ByName(Vec<(String, f32)>),
    InOrder(Vec<f32>),
}

/// The loss with the settings that the flags gave, checked against the data.
pub struct LossSettings {
    pub loss: Loss,
    class_weights: Option<Vec<f32>>,
    label_smoothing: Option<f32>,
    huber_delta: Option<f32>,
    /// Lines for the run's header; none for a plain loss.
    pub summary: Vec<String>,
}

impl ObjectiveOptions {
    pub fn resolve(&self, loss: Option<Loss>, data: &TrainingData) -> Result<LossSettings> {
        let (loss, classes) = (data.recipe.loss(loss)?, data.recipe.classes());
        ensure!(
            self.label_smoothing.is_none() || loss.classifies(),
            "--label-smoothing is for classes, but the labels are quantities"
        );
        ensure!(
            self.class_weights.is_none() || !classes.is_empty(),
            "--class-weights needs labels with one class a row; --row-weights weighs any rows"
        );
        let class_weights = self.class_weights.as_ref();
        let class_weights = class_weights.map(|it| it.resolve(classes, &data.class_counts));
        let class_weights = class_weights.transpose().context("--class-weights")?;
        let label_smoothing = self.label_smoothing.map(|share| share as f32);

        let mut summary = Vec::new();
        summary.extend(data.weights_name.iter().map(|name| format!("row weights: {name}")));
        if let Some(weights) = &class_weights {
            let pair = |(class, &weight): (&String, &f32)| {
                format!("{}={}", shortened(class), six_digits(weight.into()))
            };
            let pairs: Vec<_> = classes.iter().zip(weights).take(MOST_LISTED).map(pair).collect();
            let more = if classes.len() > MOST_LISTED { ", ..." } else { "" };
            summary.push(format!("class weights: {}{more}", pairs.join(", ")));
        }
        summary.extend(label_smoothing.map(|share| format!("label smoothing: {share}")));
        summary.extend(self.huber_delta.map(|delta| format!("Huber's delta: {delta}")));
        let huber_delta = self.huber_delta;
        Ok(LossSettings { loss, class_weights, label_smoothing, huber_delta, summary })
    }
}

impl LossSettings {
    pub fn objective(&self) -> Objective {
        let mut objective = Objective::new(self.loss);
        if let Some(weights) = &self.class_weights {
            objective = objective.class_weights(weights.clone());
        }
        if let Some(share) = self.label_smoothing {
            objective = objective.label_smoothing(share);
        }
        if let Some(delta) = self.huber_delta {
            objective = objective.huber_delta(delta);
        }
        objective
    }

    /// The settings by their flags' names, as a checkpoint keeps them. Null where there is none.
    pub fn flags(&self) -> [(&'static str, Value); 3] {
        let join =
            |weights: &Vec<f32>| weights.iter().map(f32::to_string).collect::<Vec<_>>().join(",");
        [
            ("class-weights", json!(self.class_weights.as_ref().map(join))),
            ("label-smoothing", json!(self.label_smoothing.map(|share| share.to_string()))),
            ("huber-delta", json!(self.huber_delta.map(|delta| delta.to_string()))),
        ]
    }
}

impl ClassWeights {
    /// A weight for each of `classes`, which have `counts` training rows.
    fn resolve(&self, classes: &[String], counts: &[f64]) -> Result<Vec<f32>> {
        let weights = match self {
            Self::Balanced => {
                // As in scikit-learn, only the classes that occur share the total.
                let occurring = counts.iter().filter(|&&count| count > 0.0).count();
                let mean = counts.iter().sum::<f64>() / occurring as f64;
                let weight = |&count: &f64| if count > 0.0 { (mean / count) as f32 } else { 1.0 };
                counts.iter().map(weight).collect()
            }
            Self::InOrder(weights) => {
                ensure!(
                    weights.len() == classes.len(),
                    "it has {}, but there are {} classes: {}",
                    counted(weights.len(), "weight"),
                    classes.len(),
                    listed(classes, MOST_LISTED)
                );
                weights.clone()
            }
            Self::ByName(pairs) => {
                let mut weights = vec![None; classes.len()];
                for (name, weight) in pairs {
                    if weights[find_class(classes, name)?].replace(*weight).is_some() {
                        bail!("it names the class \"{}\" twice", shortened(name));
                    }
                }
                weights.into_iter().map(|weight| weight.unwrap_or(1.0)).collect()
            }
        };
        ensure!(
            weights.iter().zip(counts).any(|(&weight, &count)| weight > 0.0 && count > 0.0),
            "every class of the training rows has weight 0"
        );
        Ok(weights)
    }
}

/// The class called `name`, else the only one that is the same but for letter case or notation.
fn find_class(classes: &[String], name: &str) -> Result<usize> {
    Categories::new(classes).find(name).with_context(|| {
        let known = listed(classes, MOST_LISTED);
        format!("there is no class \"{}\" among the {}: {known}", shortened(name), classes.len())
    })
}

impl FromStr for ClassWeights {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str = "give balanced, or weights like cat=1,dog=5 or 1,5";
        let weight = |text: &str| {
            let number = text.trim().parse().map_err(|_| FORMS.to_owned())?;
            checked_weight(number).map_err(|error| error.to_string())
        };
        if text.eq_ignore_ascii_case("balanced") {
            return Ok(Self::Balanced);
        }
        if !text.contains('=') {
            return text.split(',').map(weight).collect::<Result<_, _>>().map(Self::InOrder);
        }
        // A class's name may have commas and equals signs of its own.
        let (mut pairs, mut pair) = (Vec::new(), String::new());
        for part in text.split(',') {
            pair += part;
            match pair.rsplit_once('=').filter(|(_, number)| number.trim().parse::<f64>().is_ok()) {
                Some((name, number)) => {
                    pairs.push((name.trim().to_owned(), weight(number)?));
                    pair.clear();
                }
                None => pair.push(','),
            }
        }
        if pair.is_empty() { Ok(Self::ByName(pairs)) } else { Err(FORMS.to_owned()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weights(flag: &str, classes: &[&str], counts: &[f64]) -> Vec<f32> {
        let classes: Vec<String> = classes.iter().map(|&class| class.into()).collect();
        flag.parse::<ClassWeights>().unwrap().resolve(&classes, counts).unwrap()
    }

    #[test]
    fn balanced_class_weights_pass_over_a_class_with_no_training_row() {
        assert_eq!(weights("balanced", &["a", "b", "c"], &[8.0, 0.0, 2.0]), [0.625, 1.0, 2.5]);
    }

    #[test]
    fn class_weights_take_any_name() {
        let classes = ["<=50K", "Paris, TX", "-1", "other"];
        let got = weights("-1.0=4, paris, tx=3,<=50K=2", &classes, &[1.0; 4]);
        assert_eq!(got, [2.0, 3.0, 4.0, 1.0]);
    }
}
