//! The training loop, written once for every device.
//!
//! A [`Trainer`] holds the settings and starts a [`Session`], which counts epochs. `DataParallel`
//! takes each step on one `Replica` of the network for each device, and a `Feed` brings a replica
//! its rows. A `LaunchPlan` says which steps share a graph. The arithmetic is the network's own program;
//! this adds data, a schedule and graphs.

mod agreement;
mod config;
mod data_parallel;
mod dataset;
mod feed;
mod labelled;
mod model_state;
mod parallel_config;
mod pipeline;
mod plan;
mod profile;
mod profiler;
mod replica;
mod report;
mod selection;
mod session;
mod state;
mod tally;
mod trainer;
mod trial;

pub use dataset::{Dataset, Features, Loader, Targets};
pub use profile::{KernelTime, PerStep, Phase, Profile};
pub use report::{Epoch, Metrics, Progress};
pub use session::Session;
pub use state::TrainingState;
pub(crate) use state::{Best, Position};
pub use trainer::Trainer;
