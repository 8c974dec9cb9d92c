//! The flags that choose where a command computes.

use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use warpmill::{Device, ErrorKind};

use crate::console::{Usage, positive, warn_in_any_rank};

/// The flags that every command has.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Devices")]
pub struct DeviceOptions {
    /// The GPUs to use, like 0 or 0,1; -1 is the CPU [default: the best device]
    #[arg(short, long, global = true, value_name = "NUMBERS", allow_hyphen_values = true)]
    pub gpu: Option<Choice>,
    /// The CPU's threads [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = positive)]
    pub threads: Option<usize>,
    /// Use simulated cards instead of the driver, like gtx1080 or a100,a100
    #[arg(long, global = true, value_name = "CARDS", value_delimiter = ',')]
    pub simulate: Vec<String>,
}

/// The value of `--gpu`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    Cpu,
    /// At least one, and none twice.
    Cards(Vec<usize>),
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "-1" {
            return Ok(Self::Cpu);
        }
        let mut cards = Vec::new();
        for number in text.split(',') {
            let card = number.trim().parse();
            let card = card.map_err(|_| "give -1 for the CPU, or GPU numbers like 0 or 0,1")?;
            if cards.contains(&card) {
                return Err("a GPU is named twice");
            }
            cards.push(card);
        }
        Ok(Self::Cards(cards))
    }
}

impl DeviceOptions {
    /// The devices that were asked for, else the best one. There is at least one.
    pub fn open(&self) -> Result<Vec<Device>> {
        let driver = self.driver()?;
        match &self.gpu {
            Some(Choice::Cpu) => Ok(vec![self.cpu()?]),
            Some(Choice::Cards(cards)) => cards.iter().map(|&card| driver.card(card)).collect(),
            None => Ok(vec![driver.best_card()?.map_or_else(|| self.cpu(), Ok)?]),
        }
    }

    /// The device for a `command` that works on just one.
    pub fn open_one(&self, command: &str) -> Result<Device> {
        if matches!(&self.gpu, Some(Choice::Cards(cards)) if cards.len() > 1) {
            bail!(Usage(format!("{command} works on one device; give --gpu one number")));
        }
        Ok(self.open()?.swap_remove(0))
    }

    /// The CPU, with `--threads`.
    pub fn cpu(&self) -> Result<Device> {
        let Some(threads) = self.threads else { return Ok(Device::cpu()) };
        Device::cpu_with_threads(threads).map_err(|error| match error.kind() {
            ErrorKind::Invalid { .. } => Usage(format!("--threads: {error}")).into(),
            _ => error.into(),
        })
    }

    /// Where cards come from. With `--simulate`, each call makes a new machine.
    pub fn driver(&self) -> Result<Driver> {
        if self.simulate.is_empty() {
            return Ok(Driver::System);
        }
        #[cfg(sim)]
        return match warpmill::sim::Simulator::visible(&self.simulate) {
            Ok(simulator) => Ok(Driver::Simulated(simulator)),
            Err(error) => bail!(Usage(format!("--simulate: {error}"))),
        };
        #[cfg(not(sim))]
        bail!("cannot simulate: that needs 64-bit Linux and a build with the `sim` feature")
    }
}

/// The machine's CUDA driver, or the simulator's.
pub enum Driver {
    System,
    #[cfg(sim)]
    Simulated(warpmill::sim::Simulator),
}

impl Driver {
    pub fn card(&self, ordinal: usize) -> Result<Device> {
        Ok(match self {
            Self::System => Device::cuda(ordinal)
                .map_err(|error| anyhow!("{error}. See `warpmill doctor`, or say `--gpu -1`"))?,
            #[cfg(sim)]
            Self::Simulated(simulator) => simulator.device(ordinal)?,
        })
    }

    pub fn count(&self) -> Result<usize> {
        Ok(match self {
            Self::System => Device::cuda_count(),
            #[cfg(sim)]
            Self::Simulated(simulator) => simulator.devices()?.len(),
        })
    }

    /// The fastest card that opens, if any does. It warns of whatever kept it from a better one.
    pub fn best_card(&self) -> Result<Option<Device>> {
        let (best, warnings) = match self {
            Self::System => Device::best_with_warnings(),
            #[cfg(sim)]
            Self::Simulated(simulator) => simulator.best_with_warnings()?,
        };
        let card = best.ordinal().map(|_| best);
        let instead = card.as_ref().map_or("the CPU".into(), Device::to_string);
        for warning in warnings {
            warn_in_any_rank(&format!("{warning}. Using {instead} instead; see `warpmill doctor`"));
        }
        Ok(card)
    }
}
