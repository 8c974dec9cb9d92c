//! A low-level compute backend: vector ops, BLAS and multilayer perceptrons, on CPUs and on CUDA.
//!
//! A [`Device`] makes [`Stream`]s, a stream makes [`Buffer`]s, and every operation in [`ops`] names
//! its stream and its output. One binary runs with or without an NVIDIA driver.
//!
//! ```
//! use warpmill::{Activation::*, Adam, Batch, Device, Loss, Mlp, Scorer};
//!
//! let stream = Device::best()?.stream()?; // the fastest GPU, or else the CPU
//! let mut mlp = Mlp::builder(2).dense(16, Tanh).dense(2, Identity).build(&stream)?;
//! let corners = stream.upload(&[0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1.0])?;
//! let xor = stream.upload(&[0u32, 1, 1, 0])?;
//! let (mut adam, mut scorer) = (Adam::new(0.05), Scorer::new(Loss::CrossEntropy));
//! for _ in 0..100 {
//!     adam.train_step(&stream, &mut mlp, &mut scorer, Batch::new(&corners, &xor))?;
//! }
//! assert!(scorer.take(&stream)?.accuracy() > 0.8);
//! # Ok::<(), warpmill::Error>(())
//! ```
//!
//! | For | See |
//! |---|---|
//! | Devices and queues of work | [`Device`], [`Stream`], [`Event`], [`Graph`] |
//! | Memory | [`Buffer`], [`View`], [`Matrix`], [`Pinned`], [`dlpack`] |
//! | Vector operations and BLAS | [`ops`]; [`vectorize!`] for functions of your own |
//! | Networks | [`Mlp`], [`MlpBuilder`], [`Parameter`]; [`Workspace`] to serve from threads |
//! | Losses | [`Loss`], [`Objective`], [`Scorer`] |
//! | A training loop of your own | [`Optimizer`], [`Adam`], [`AdamW`], [`Sgd`], [`Batch`] |
//! | Training on a data set | [`Trainer`], [`Dataset`], [`Schedule`], and more in [`train`] |
//! | Several devices | [`parallel`] |
//! | Files | [`store`], [`OptimizerState`] |
//! | When something is wrong | [`Error`], [`Diagnosis`], [`selftest`] |

mod backend;
mod buffer;
mod device;
mod diagnosis;
mod error;
mod files;
mod nn;
pub mod ops;
mod optim;
pub mod parallel;
pub mod selftest;
#[cfg(sim)]
pub mod sim;
pub mod store;
mod stream;
pub mod train;
#[cfg(cuda)]
pub mod tune;

pub use backend::command::{Engine, Precision};
#[doc(hidden)]
pub use backend::{try_to_vec, vec_with_room};
pub use buffer::{
    Buffer, Element, Float, Matrices, MatricesMut, Matrix, MatrixMut, Pinned, View, ViewMut, dlpack,
};
pub use device::Device;
pub use diagnosis::Diagnosis;
pub use error::{Error, ErrorKind, Result};
pub use nn::{
    Batch, Encoding, EncodingKind, HashGrid, Init, Layer, LayerWeights, Mlp, MlpBuilder, Node,
    NodeKind, Objective, Parameter, ParameterSettings, Scorer, Target, Totals, Workspace,
};
#[doc(hidden)]
pub use nn::{Functional, Tape};
pub use optim::{Adam, AdamW, Optimized, Optimizer, OptimizerState, Schedule, Sgd, Trainable};
pub use stream::{Event, Graph, Stream};
pub use train::{Dataset, Features, Targets, Trainer};
pub use warpmill_formulas::{Activation, Loss};
pub use warpmill_kernels_gpu::{math, vectorize};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/library.md")]
#[doc = include_str!("../docs/networks.md")]
#[doc = include_str!("../docs/fields.md")]
struct Manual;
