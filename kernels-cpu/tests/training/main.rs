//! GEMM and the training kernels against plain `f64` loops, on every instruction set.

mod caches;
mod dense;
mod gemm;
mod network;
mod nodes;
mod rows;
mod support;
