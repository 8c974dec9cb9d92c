//! The workloads behind the examples and `warpmill bench`, written with warpmill's public API.
//!
//! Each checks its results against a plain loop, and each timer waits for the device.

pub mod add;
pub mod gemm;
mod host;
pub mod image;
pub mod interaction;
pub mod network;
pub mod operations;
mod report;
mod timer;

pub use report::{Method, Report, Timing, Work};
