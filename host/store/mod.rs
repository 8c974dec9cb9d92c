//! Models and checkpoints as safetensors files.
//!
//! A file is written beside its place and then renamed into it, so a kill or a full disk leaves the
//! one before it whole. [`Mlp::save`](crate::Mlp::save) and [`Mlp::load`](crate::Mlp::load) are the
//! short way to a [`Model`].

mod checkpoint;
mod model;
mod nodes;
mod optimizer;
mod pytorch;
mod tensors;

use std::collections::BTreeMap;

#[doc(hidden)]
pub use crate::files::{PARTIAL_SUFFIX, Replacement, cache_folder, replace_file};
pub use checkpoint::Checkpoint;
#[doc(hidden)]
pub use model::FileFormat;
pub use model::Model;
#[doc(hidden)]
pub use tensors::f16_to_f32;

/// Texts of the caller's own, kept in a file's metadata.
///
/// The keys `format`, `format_version`, `layers`, `training` and `crc32` are taken.
pub type Notes = BTreeMap<String, String>;

/// The key of the note that has a model's [preprocessing](crate::Mlp::preprocessing).
pub const PREPROCESSING_NOTE: &str = "preprocessing";
