//! The flags that set the loss's weights and parameters.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use warpmill::Loss;
use warpmill_data::internal::shortened;
use warpmill_data::{ClassWeights, Plan, TrainingData};

use super::options::{fraction, positive_f32};
use crate::console::six_digits;

/// The most classes that the header names.
const MOST_LISTED: usize = 10;

#[derive(clap::Args)]
#[command(next_help_heading = "The loss")]
pub struct ObjectiveOptions {
    /// Each row's weight: a column of the table, which is then no feature, or for array data an
    /// array's path
    #[arg(long, value_name = "COLUMN|PATH", visible_alias = "weight")]
    pub row_weights: Option<String>,
    /// Each class's weight: balanced, by name like cat=1,dog=5 (others get 1), or in order like 1,5
    #[arg(
        long,
        value_name = "WEIGHTS",
        allow_hyphen_values = true,
        visible_alias = "class-weight"
    )]
    class_weights: Option<ClassWeights>,
    /// The share of each target that is spread evenly over the classes [default: 0]
    #[arg(long, value_name = "X", value_parser = fraction)]
    label_smoothing: Option<f64>,
    /// The error, in scaled targets, at which `--loss huber` turns linear [default: 1]
    #[arg(long, value_name = "X", value_parser = positive_f32)]
    pub huber_delta: Option<f32>,
}

/// A plan's loss, checked against the data, as the header and a checkpoint give it.
pub struct LossSettings {
    pub loss: Loss,
    class_weights: Option<Vec<f32>>,
    label_smoothing: Option<f32>,
    huber_delta: Option<f32>,
    /// Lines for the run's header; none for a plain loss.
    pub summary: Vec<String>,
}

impl ObjectiveOptions {
    /// Sets the parts of `plan` that a flag gave.
    pub fn overrule(&self, plan: &mut Plan) {
        plan.class_weights = self.class_weights.clone().or(plan.class_weights.take());
        plan.label_smoothing = self.label_smoothing.map_or(plan.label_smoothing, |it| it as f32);
        plan.huber_delta = self.huber_delta.unwrap_or(plan.huber_delta);
    }

    pub fn resolve(&self, plan: &Plan, data: &TrainingData) -> Result<LossSettings> {
        let (loss, classes) = (data.recipe.loss(plan.loss)?, data.recipe.classes());
        ensure!(
            self.label_smoothing.is_none() || loss.classifies(),
            "--label-smoothing is for classes, but the labels are quantities"
        );
        let class_weights = plan.class_weights.as_ref().map(|weights| weights.resolve(data));
        let class_weights = class_weights.transpose().context("--class-weights")?;
        let is_smoothed = self.label_smoothing.is_some() || plan.label_smoothing > 0.0;
        let label_smoothing = is_smoothed.then_some(plan.label_smoothing);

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
