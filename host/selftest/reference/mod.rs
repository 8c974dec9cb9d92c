//! Textbook `f64` loops. They share no code with the kernels, so the two cannot share a mistake.

mod activation;
mod descent;
mod dropout;
mod encoding;
mod layer_norm;
mod loss;
mod network;
mod numbers;
mod sum;
mod table;

pub use activation::{activate, slope};
pub use descent::{Descent, Method, Recipe};
pub use dropout::is_dropped;
pub use encoding::{Encoded, Sum, encode, encoding_sizes};
pub use layer_norm::{normalize, normalize_backward};
pub use loss::{Objective, Scored, score};
pub use network::{Gradients, Layer, Network, Trace};
pub(crate) use numbers::{GOLDEN_GAMMA, mix};
pub use numbers::{normal_numbers, uniform_numbers};
pub use sum::careful_sum;
pub use table::Table;
