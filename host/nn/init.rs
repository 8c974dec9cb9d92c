//! The first weights of dense layers and tables.

use warpmill_formulas::random::Sequence;

use super::{Encoding, EncodingKind, Layer};
use crate::Result;
use crate::backend::vec_of;

/// How a dense layer's first weights are drawn. Its bias starts at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// Normal, with variance `1 / inputs`.
    #[default]
    LeCun,
    /// Normal, with variance `2 / inputs`: `torch.nn.init.kaiming_normal_` for ReLU.
    He,
    /// Uniform within `±sqrt(6 / (inputs + outputs))`: `torch.nn.init.xavier_uniform_`.
    Xavier,
    /// Zeros, for a last layer or the end of a residual branch.
    Zeros,
    /// For [sines](crate::Activation::Sine), after Sitzmann et al. (2020), with their factor inside
    /// the sine folded into the weights. They are uniform: within `±frequency / inputs` in a first
    /// dense layer with a sine, `±sqrt(6 / inputs)` in a later one, and that divided by `frequency`
    /// in any layer with no sine.
    Siren {
        /// The paper's ω₀, which is 30 there.
        frequency: f32,
    },
}

impl Init {
    pub(super) fn problem(self) -> Option<String> {
        match self {
            Self::Siren { frequency } if !(frequency > 0.0 && frequency.is_normal()) => {
                Some(format!("SIREN's frequency is {frequency}; use a finite number above 0"))
            }
            _ => None,
        }
    }

    /// The weights of the dense layer numbered `index`, a row for each output.
    pub(super) fn draw(self, seed: u64, index: usize, layer: Layer) -> Result<Vec<f32>> {
        let random = Sequence::new(seed).branch(index as u64);
        let (inputs, outputs) = (layer.inputs as f32, layer.outputs as f32);
        let each = (0..layer.inputs * layer.outputs).map(|at| at as u64);
        let normal =
            |deviation: f32| vec_of(each.clone().map(|at| deviation * random.normal::<f32>(at)));
        let uniform = |bound: f32| {
            vec_of(each.clone().map(|at| bound * (2.0 * random.uniform::<f32>(at) - 1.0)))
        };
        match self {
            Self::LeCun => normal(inputs.sqrt().recip()),
            Self::He => normal((2.0 / inputs).sqrt()),
            Self::Xavier => uniform((6.0 / (inputs + outputs)).sqrt()),
            Self::Zeros => vec_of(each.clone().map(|_| 0.0)),
            Self::Siren { frequency } => uniform(match (index, layer.activation) {
                (0, crate::Activation::Sine) => frequency / inputs,
                (_, crate::Activation::Sine) => (6.0 / inputs).sqrt(),
                _ => (6.0 / inputs).sqrt() / frequency,
            }),
        }
    }
}

/// The `len` values in the table of the encoding numbered `index`.
pub(super) fn draw_table(
    seed: u64,
    index: usize,
    encoding: Encoding,
    len: usize,
) -> Result<Vec<f32>> {
    // Dense layers take the random streams from 0 up, and dropout the last, so tables count down.
    let random = Sequence::new(seed).branch(u64::MAX - 1 - index as u64);
    let each = (0..len).map(|at| at as u64);
    match encoding.kind() {
        EncodingKind::HashGrid(_) => {
            vec_of(each.map(|at| 1e-4 * (2.0 * random.uniform::<f32>(at) - 1.0)))
        }
        _ => vec_of(each.map(|at| random.normal(at))),
    }
}
