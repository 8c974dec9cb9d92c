//! The CUDA driver, cuBLAS and NCCL, loaded at run time.
//!
//! Linking this crate gives cust the driver's entry points without a dependency on
//! `libcuda.so.1`, so one binary starts with or without a driver. A crate that calls nothing
//! here must still name it: `use warpmill_cuda_sys as _;`.
//!
//! It is empty on any system but 64-bit Linux.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

mod codes;
pub mod cublas;
mod driver;
mod error;
mod library;
pub mod nccl;
mod search;

pub use codes::describe;
pub use driver::{Driver, Entered, last_code};
pub use error::LoadError;
pub use search::{Found, Version};

/// Finds a function by its name, or returns null: `dlsym` for a library that is not a file.
pub type Lookup = fn(&std::ffi::CStr) -> *const std::ffi::c_void;
