//! The CPU backend: each command calls `warpmill-kernels-cpu` and has ended when it returns.

mod copy;
mod cores;
mod dense;
mod encoding;
mod gather;
mod gemm;
mod index;
mod layer_norm;
mod loss;
mod memory;
mod network;
mod operands;
mod optimize;
mod other_systems;
mod scale_add;
mod vector;

use std::sync::Arc;

use warpmill_kernels_cpu::{Isa, Pool, Scratch};

use super::Activity;
use crate::Result;
pub(crate) use cores::Cores;
pub(crate) use dense::panel_width;
pub(crate) use memory::{allocate, allocations, available_memory};
pub use memory::{try_to_vec, vec_with_room};
pub(crate) use network::fuses;

/// A CPU stream.
pub(crate) struct Cpu {
    pub pool: Arc<Pool>,
    pub isa: Isa,
    pub activity: Activity,
    scratch: Scratch,
}

impl Cpu {
    pub fn new(cores: &Cores) -> Result<Self> {
        Ok(Self {
            pool: cores.pool()?,
            isa: cores.isa()?,
            activity: Activity::default(),
            scratch: Scratch::default(),
        })
    }
}
