//! A plan in words.

use std::fmt;

use super::{OptimizerKind, Plan, RateFactors, ScheduleKind};
use crate::run::FEWEST_FOLDS;
use crate::text::counted;

impl Plan {
    /// The name of each part, and in words what was chosen for it. The network comes first.
    #[doc(hidden)]
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        let parts = [
            ("network", self.network_words()),
            ("optimizer", self.optimizer_words()),
            ("rate", self.rate_words()),
            ("schedule", self.schedule_words()),
            ("ensemble", self.ensemble_words()),
        ];
        let join = |words: Words| words.into_iter().flatten().collect::<Vec<_>>().join(", ");
        parts.map(|(name, words)| (name, join(words))).into()
    }

    fn network_words(&self) -> Words {
        let widths: Vec<_> = self.hidden.iter().map(usize::to_string).collect();
        let layers =
            format!("hidden layers of {} with {}", widths.join(","), self.activation.name());
        vec![
            when(self.input_scale, "a learned scale"),
            Some(if widths.is_empty() { "no hidden layer".into() } else { layers }),
            when(self.dropout > 0.0 && !widths.is_empty(), format!("dropout {}", self.dropout)),
            when(self.layer_norm, "LayerNorm"),
            when(self.residual, "residual connections"),
            when(!self.bias, "no biases"),
            when(self.zero_last_layer, "a last layer of zeros"),
        ]
    }

    fn optimizer_words(&self) -> Words {
        let (first, second) = self.betas;
        let rule = match self.optimizer {
            OptimizerKind::Adam => format!("Adam with betas {first} and {second}"),
            OptimizerKind::AdamW => format!("AdamW with betas {first} and {second}"),
            OptimizerKind::Sgd => format!("SGD with momentum {}", self.momentum),
        };
        vec![
            Some(rule),
            when(self.optimizer == OptimizerKind::Sgd && self.nesterov, "Nesterov's"),
            when(self.weight_decay > 0.0, format!("weight decay {}", self.weight_decay)),
            self.clip_norm.map(|norm| format!("gradients clipped to {norm}")),
        ]
    }

    fn rate_words(&self) -> Words {
        let RateFactors { by_inputs, bias, scale, encoding } = self.rate_factors;
        let factor = |factor: f32, name| when(factor != 1.0, format!("times {factor} for {name}"));
        vec![
            Some(self.rate.to_string()),
            when(by_inputs, "over sqrt(inputs) for weights"),
            factor(bias, "biases").filter(|_| self.bias),
            factor(scale, "the scale").filter(|_| self.input_scale),
            factor(encoding, "any embeddings"),
        ]
    }

    fn schedule_words(&self) -> Words {
        let (period, factor) = (counted(self.period(), "epoch"), self.schedule_factor);
        let span = if self.period() == self.epochs { "" } else { &format!(" over {period}") };
        vec![
            Some(format!("{} in batches of {}", counted(self.epochs, "epoch"), self.batch)),
            Some(match self.schedule {
                ScheduleKind::Constant => "a constant rate".into(),
                ScheduleKind::Step => format!("the rate times {factor} every {period}"),
                ScheduleKind::Cosine => format!("cosine{span}"),
                ScheduleKind::Coslog => format!("coslog{span}"),
            }),
            when(self.warmup > 0, format!("a warm-up of {}", counted(self.warmup, "step"))),
            self.patience.map(|epochs| format!("a patience of {}", counted(epochs, "epoch"))),
        ]
    }

    fn ensemble_words(&self) -> Words {
        let folds = self.members.max(FEWEST_FOLDS);
        let each = if self.members == 1 { "validated on one" } else { "each validated on another" };
        vec![
            Some(counted(self.members, "network")),
            when(self.folds, format!("{each} of {folds} folds")),
        ]
    }
}

/// Phrases, some of which do not apply.
type Words = Vec<Option<String>>;

fn when(applies: bool, words: impl Into<String>) -> Option<String> {
    applies.then(|| words.into())
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.describe().into_iter().map(|(name, words)| format!("{name}: {words}"));
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}
