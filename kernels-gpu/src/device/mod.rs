//! What a kernel can ask of the GPU. Names follow rust-cuda's `cuda_std`.
//!
//! This module exists only when compiling for the GPU.

mod access;
pub mod arithmetic;
pub mod block;
mod group;
pub mod hint;
pub(crate) mod params;
#[cfg(any(target_feature = "sm_80", doc))]
pub mod pipeline;
pub mod shared;
#[cfg(any(target_feature = "sm_80", doc))]
pub mod tensor;
pub mod thread;
pub mod warp;

pub(crate) use group::Split;
pub use group::{Team, ThreadGroup};
pub use shared::Shared;

pub use crate::{Global, shared_array};
