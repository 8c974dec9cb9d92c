//! The scalar formulas that warpmill's CPU and GPU kernels share.
//!
//! Everything here is built from correctly rounded `+ - * /` and square roots, with no fused
//! multiply-add, so a formula gives the same bits on every device. Branches are plain selects, so a
//! loop over any of them vectorizes.

#![cfg_attr(target_arch = "nvptx64", no_std, feature(core_intrinsics), allow(internal_features))]

mod activation;
mod dropout;
pub mod elementwise;
pub mod encoding;
pub mod gemv;
pub mod layer_norm;
mod loss;
pub mod math;
mod optimizer;
pub mod random;
mod real;
pub mod reduce;
pub mod scale_add;
pub mod weighting;

pub use activation::Activation;
pub use dropout::{Dropout, RowMask};
pub use loss::{Criterion, Loss, Softmax, Term};
pub use optimizer::{Rule, RuleKind, Step, StepFormula, TensorRule};
pub use real::Real;

/// This crate's directory, for build scripts that compile it for the GPU.
#[cfg(not(target_arch = "nvptx64"))]
pub const SOURCE_DIR: &str = env!("CARGO_MANIFEST_DIR");
