//! The binary, run as a user runs it.

mod auto;
mod bench;
mod doctor;
mod download;
#[cfg(cuda)]
mod driver;
mod inspect;
mod metrics;
#[cfg(all(feature = "mpi", sim))]
mod mpi;
mod network;
#[cfg(sim)]
mod parallel;
mod predict;
mod pytorch;
mod resume;
mod samples;
mod sandbox;
mod selftest;
mod train;
mod tune;
mod weights;
