//! Where files go, and writing them safely.

mod cache;
mod replace;

pub use cache::cache_folder;
pub use replace::{PARTIAL_SUFFIX, Replacement, replace_file};
