//! Training on several devices, or as several MPI ranks.

use anyhow::{Result, bail};
use warpmill::parallel::{Shares, Transport, Warning, World};
use warpmill::train::Session;
use warpmill::{Device, Trainer};

use crate::console::{Usage, note, notice};
use crate::devices::{Choice, DeviceOptions};
use crate::ranks;

#[derive(clap::Args)]
#[command(next_help_heading = "Several devices, with --gpu 0,1 or under mpirun")]
pub struct ParallelOptions {
    /// Each one's share of a batch, like 3,1; auto measures their speeds [default: equal]
    #[arg(long, value_name = "NUMBERS|auto", value_parser = shares)]
    shares: Option<Shares>,
    /// How gradients travel: nccl, peer, host or mpi [default: the first that works]
    #[arg(long, value_name = "NAME")]
    transport: Option<Transport>,
}

fn shares(text: &str) -> Result<Shares, &'static str> {
    if text == "auto" {
        return Ok(Shares::Measured);
    }
    let share =
        |number: &str| number.trim().parse().ok().filter(|it: &f64| it.is_normal() && *it > 0.0);
    let given = text.split(',').map(share).collect::<Option<_>>();
    given.map(Shares::Given).ok_or("give auto, or a number above 0 for each device, like 3,1")
}

impl ParallelOptions {
    /// This process's devices.
    pub fn open(&self, options: &DeviceOptions) -> Result<Vec<Device>> {
        let (devices, members) = match ranks::world() {
            Some(world) => (vec![open_for_rank(options, world)?], world.size()),
            None => options.open().map(|devices| (devices.clone(), devices.len()))?,
        };
        match (&self.shares, self.transport) {
            (Some(_), _) | (_, Some(_)) if members == 1 => bail!(Usage(
                "--shares and --transport are for several devices; add --gpu 0,1".into()
            )),
            (Some(Shares::Given(shares)), _) if shares.len() != members => {
                bail!(Usage(format!("--shares needs {members} numbers, one for each device")))
            }
            _ => Ok(devices),
        }
    }

    /// Makes `trainer` data-parallel. Its network is on the first of `devices`.
    pub fn distribute(&self, mut trainer: Trainer, devices: &[Device]) -> Trainer {
        if devices.len() > 1 {
            trainer = trainer.devices(devices);
        }
        if let Some(world) = ranks::world() {
            trainer = trainer.world(world);
        }
        if let Some(transport) = self.transport {
            trainer = trainer.transport(transport);
        }
        trainer.shares(self.shares.clone().unwrap_or_default())
    }
}

/// Refuses to divide the batches of several `members`, whose exchanges would have to take turns.
pub fn check_members(members: usize, devices: &[Device]) -> Result<()> {
    if members > 1 && (devices.len() > 1 || ranks::world().is_some_and(|it| it.size() > 1)) {
        bail!(Usage(format!(
            "an ensemble of {members} trains on one device; use one, or give `--ensemble 1`"
        )));
    }
    Ok(())
}

/// The ranks of a machine take its cards, or those of `--gpu`, in turn.
fn open_for_rank(options: &DeviceOptions, world: &World) -> Result<Device> {
    let driver = options.driver()?;
    let cards = match &options.gpu {
        Some(Choice::Cpu) => Vec::new(),
        Some(Choice::Cards(cards)) => cards.clone(),
        None => (0..driver.count()?).collect(),
    };
    match cards.iter().cycle().nth(world.local_rank()) {
        Some(&card) => driver.card(card),
        // A broken driver shows no cards, and this says so.
        None if options.gpu.is_none() => driver.best_card()?.map_or_else(|| options.cpu(), Ok),
        None => options.cpu(),
    }
}

/// Says how the work is divided, and what slows it.
pub fn describe(session: &Session, devices: &[Device]) {
    let Some(transport) = session.transport() else { return };
    let rows: Vec<_> = session.shares().iter().map(usize::to_string).collect();
    let members = if ranks::world().is_some() { "ranks" } else { "devices" };
    let (count, rows) = (rows.len(), rows.join(" + "));
    note!("{count} {members} take {rows} rows of a batch; transport: {transport}");
    for warning in session.warnings() {
        notice!("warning: {warning}{}", remedy(warning, devices).unwrap_or_default());
    }
}

fn remedy(warning: &Warning, devices: &[Device]) -> Option<String> {
    let &Warning::SlowerThanAlone { member, unbalanced, .. } = warning else { return None };
    let alone = match ranks::world() {
        Some(_) => "run without mpirun".into(),
        None => format!("use --gpu {}", devices[member].ordinal()?),
    };
    let together = if unbalanced { "--shares auto" } else { "a larger --batchsize" };
    Some(format!("; {alone}, or try {together}"))
}
