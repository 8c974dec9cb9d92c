//! A plan's network, and how the optimizer treats each of its tensors.

use warpmill::{Activation, Init, Mlp, MlpBuilder, NodeKind, Stream};

use super::Plan;
use crate::{Recipe, Result};

impl Plan {
    /// A new network for the rows that `recipe` makes.
    #[doc(hidden)]
    pub fn network(&self, stream: &Stream, recipe: &Recipe, seed: u64) -> Result<Mlp> {
        let dense = |builder: MlpBuilder, width| {
            let builder = builder.dense(width, Activation::Identity);
            if self.bias { builder } else { builder.without_bias() }
        };
        let hidden_layer = |builder, width| {
            let builder = dense(builder, width);
            let builder = if self.layer_norm { builder.layer_norm() } else { builder };
            builder.activation(self.activation).dropout(self.dropout)
        };
        let builder = Mlp::builder(recipe.inputs()).seed(seed).init(self.init);
        let mut builder = recipe.encodings().into_iter().fold(builder, MlpBuilder::encode);
        if self.input_scale {
            builder = builder.scale();
        }
        for (index, &width) in self.hidden.iter().enumerate() {
            builder = match self.residual && index > 0 {
                true => builder.residual(|branch| hidden_layer(branch, width)),
                false => hidden_layer(builder, width),
            };
        }
        builder = dense(builder, recipe.outputs());
        if self.zero_last_layer {
            builder = builder.layer_init(Init::Zeros);
        }
        Ok(builder.build(stream)?)
    }

    /// Gives each tensor of `mlp` its rate factor, and says whether it decays.
    pub(super) fn configure_parameters(&self, mlp: &mut Mlp) -> Result<()> {
        let factors = self.rate_factors;
        for parameter in mlp.parameters().to_vec() {
            // The tensors of node `i` are called `{2i}.weight` and `{2i}.bias`.
            let (number, part) = parameter.name().split_once('.').unwrap_or_default();
            let node = number.parse().ok().and_then(|number: usize| mlp.nodes().get(number / 2));
            let (factor, is_dense_weight) = match (node.map(|node| node.kind), parameter.shape()) {
                _ if part == "bias" => (factors.bias, false),
                (Some(NodeKind::Dense { .. }), &[_, inputs]) if factors.by_inputs => {
                    ((inputs as f32).sqrt().recip(), true)
                }
                (Some(NodeKind::Dense { .. }), _) => (1.0, true),
                (Some(NodeKind::Scale), _) => (factors.scale, false),
                (Some(NodeKind::Encode(_)), _) => (factors.encoding, false),
                _ => (1.0, false),
            };
            let decays = is_dense_weight || !self.decay_weights_only;
            let settings = parameter.settings().rate_factor(factor).weight_decay(decays);
            mlp.set_parameter_settings(parameter.name(), settings)?;
        }
        Ok(())
    }
}
