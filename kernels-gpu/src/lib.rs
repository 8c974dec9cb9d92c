//! warpmill's GPU kernels and the device API that they are written in.
//!
//! The crate is compiled twice. Cargo builds it for the host, which sees each kernel's parameter
//! struct, tile sizes and [`Kernel`] handle. `warpmill-ptx-build` builds it for the GPU, once for
//! each of [`MODULES`], with `ptx_module` set to that module's name. A family is left out of the
//! modules that do not use it, so that editing it does not recompile them.

#![no_std]

#[cfg(any(target_arch = "nvptx64", doc))]
pub mod device;
pub mod element;
pub mod epilogue;
mod global;
pub mod group;
mod kernel;
#[doc(hidden)]
pub mod map;
pub mod matrix;
mod signature;
mod vectorize;

#[cfg(any(not(ptx_module), ptx_module = "bf16"))]
pub mod bf16;
#[cfg(any(
    not(ptx_module),
    ptx_module = "column_sums",
    ptx_module = "layer_norm",
    ptx_module = "scale_add"
))]
pub mod column_sums;
#[cfg(any(not(ptx_module), ptx_module = "dense", ptx_module = "bf16"))]
pub mod dense;
#[cfg(any(not(ptx_module), ptx_module = "elementwise"))]
pub mod elementwise;
#[cfg(any(
    not(ptx_module),
    ptx_module = "encoding",
    ptx_module = "network_f32",
    ptx_module = "network_tf32",
    ptx_module = "network_bf16",
    ptx_module = "network_sums",
))]
pub mod encoding;
#[cfg(any(not(ptx_module), ptx_module = "gather", ptx_module = "bf16"))]
pub mod gather;
#[cfg(any(
    not(ptx_module),
    ptx_module = "gemm_small",
    ptx_module = "gemm_medium",
    ptx_module = "gemm_large",
    ptx_module = "gemm_double",
    ptx_module = "gemm_finish",
    ptx_module = "mma_small",
    ptx_module = "mma_medium",
    ptx_module = "mma_large",
    ptx_module = "bf16_small",
    ptx_module = "bf16_medium",
    ptx_module = "bf16_large",
    ptx_module = "bf16",
))]
pub mod gemm;
#[cfg(any(not(ptx_module), ptx_module = "gemv"))]
pub mod gemv;
#[cfg(any(
    not(ptx_module),
    ptx_module = "bf16",
    ptx_module = "encoding",
    ptx_module = "gather",
    ptx_module = "network_f32",
    ptx_module = "network_tf32",
    ptx_module = "network_bf16",
    ptx_module = "network_sums",
    ptx_module = "scatter"
))]
pub mod indices;
#[cfg(any(not(ptx_module), ptx_module = "layer_norm"))]
pub mod layer_norm;
#[cfg(any(
    not(ptx_module),
    ptx_module = "loss",
    ptx_module = "dense",
    ptx_module = "bf16",
    ptx_module = "network_f32",
    ptx_module = "network_tf32",
    ptx_module = "network_bf16",
    ptx_module = "network_sums",
))]
pub mod loss;
#[cfg(any(
    not(ptx_module),
    ptx_module = "network_f32",
    ptx_module = "network_tf32",
    ptx_module = "network_bf16",
    ptx_module = "network_sums",
))]
pub mod network;
#[cfg(any(not(ptx_module), ptx_module = "optimize"))]
pub mod optimize;
#[cfg(any(not(ptx_module), ptx_module = "reduce"))]
pub mod reduce;
#[cfg(any(
    not(ptx_module),
    ptx_module = "column_sums",
    ptx_module = "layer_norm",
    ptx_module = "scale_add"
))]
pub mod rows;
#[cfg(any(not(ptx_module), ptx_module = "scale_add"))]
pub mod scale_add;
#[cfg(any(not(ptx_module), ptx_module = "scatter"))]
pub mod scatter;
#[cfg(any(not(ptx_module), ptx_module = "softmax"))]
pub mod softmax;
#[cfg(any(not(ptx_module), ptx_module = "transpose"))]
pub mod transpose;

pub use global::Global;
pub use kernel::{Kernel, Module};
pub use signature::{Plain, Signature};
pub use vectorize::Vectorized;
pub use warpmill_formulas as formulas;
pub use warpmill_formulas::math;

/// Every PTX module that ships with warpmill.
#[cfg(not(ptx_module))]
#[rustfmt::skip]
pub const MODULES: &[Module] = &[
    bf16::MODULE,
    column_sums::MODULE,
    dense::MODULE,
    elementwise::MODULE,
    encoding::MODULE,
    gather::MODULE,
    gemm::bf16_large::MODULE,
    gemm::bf16_medium::MODULE,
    gemm::bf16_small::MODULE,
    gemm::double::MODULE,
    gemm::finish::MODULE,
    gemm::large::MODULE,
    gemm::medium::MODULE,
    gemm::small::MODULE,
    gemm::tensor_large::MODULE,
    gemm::tensor_medium::MODULE,
    gemm::tensor_small::MODULE,
    gemv::MODULE,
    layer_norm::MODULE,
    loss::MODULE,
    network::bf16::MODULE,
    network::single::MODULE,
    network::sums::MODULE,
    network::tf32::MODULE,
    optimize::MODULE,
    reduce::MODULE,
    scale_add::MODULE,
    scatter::MODULE,
    softmax::MODULE,
    transpose::MODULE,
];

/// This crate's directory, for the build scripts that compile it for the GPU.
#[cfg(not(ptx_module))]
#[doc(hidden)]
pub const SOURCE_DIR: &str = env!("CARGO_MANIFEST_DIR");
