//! warpmill's SIMD, multi-threaded CPU kernels.
//!
//! Kernels work on slices and matrices. They take a [`Pool`] for their threads and an [`Isa`] for their vector
//! instructions, and their results never depend on the number of threads.

mod activation;
mod cache;
mod denormals;
pub mod dense;
pub mod elementwise;
pub mod encoding;
mod epilogue;
pub mod gather;
pub mod gemm;
pub mod gemv;
mod isa;
pub mod layer_norm;
pub mod loss;
mod matrix;
pub mod network;
pub mod optimize;
mod partition;
mod pool;
pub mod reduce;
pub mod reduce_axis;
mod rows;
pub mod scale_add;
pub mod scatter;
mod scratch;
mod simd;
pub mod softmax;
mod sync;
pub mod transpose;
pub mod vector;

pub use cache::Caches;
pub use epilogue::Epilogue;
pub use isa::{Isa, UnavailableIsa};
pub use matrix::{Matrix, MatrixMut};
pub use pool::{ParallelRegion, Pool, default_threads};
pub use scratch::{OutOfMemory, Scratch};
