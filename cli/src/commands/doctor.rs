//! `warpmill doctor`: what this machine has, and what holds it back.

use anyhow::Result;
use warpmill::Diagnosis;

use crate::console::say;
use crate::devices::{DeviceOptions, Driver};

#[derive(clap::Args)]
pub struct Options {
    /// Print one JSON object instead of text
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options, devices: &DeviceOptions) -> Result<()> {
    let cpu = devices.cpu()?;
    let diagnosis = match devices.driver()? {
        Driver::System => Diagnosis::new(&cpu),
        #[cfg(sim)]
        Driver::Simulated(simulator) => Diagnosis::simulated(&cpu, &simulator),
    };
    if options.json { say!("{}", diagnosis.to_json()) } else { say!("{diagnosis}") }
}
