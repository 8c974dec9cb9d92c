//! The subcommands. Each has a module with its `Options` and a `run`.

mod bench;
mod doctor;
mod inspect;
mod predict;
mod selftest;
mod train;
#[cfg(cuda)]
mod tune;

use anyhow::Result;

use crate::devices::DeviceOptions;

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
pub enum Command {
    /// Train a network, on MNIST or on your own data
    Train(train::Options),
    /// Apply a trained model to data, and write CSV
    Predict(predict::Options),
    /// Show a model's layers, inputs, preprocessing, scores and format
    Inspect(inspect::Options),
    /// Show what this machine has to compute with, and what holds it back
    Doctor(doctor::Options),
    /// Time the ways to compute a network's matrix products on a GPU, and keep the fastest
    #[cfg(cuda)]
    Tune(tune::Options),
    /// Time a workload, and check its results
    Bench(bench::Options),
    /// Check every kernel against its reference on a device
    Selftest,
}

impl Command {
    pub fn run(self, devices: &DeviceOptions) -> Result<()> {
        match self {
            Self::Train(options) => train::run(options, devices),
            Self::Predict(options) => predict::run(options, devices),
            Self::Inspect(options) => inspect::run(options),
            Self::Doctor(options) => doctor::run(options, devices),
            #[cfg(cuda)]
            Self::Tune(options) => tune::run(options, devices),
            Self::Bench(options) => bench::run(options, devices),
            Self::Selftest => selftest::run(devices),
        }
    }
}
