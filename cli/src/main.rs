//! The `warpmill` command line.

mod commands;
mod console;
mod devices;
mod download;
mod flags;
mod interrupt;
mod mnist;
mod model;
mod plot;
mod ranks;
mod reading;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::console::{OutputClosed, Usage, notice};
use crate::devices::DeviceOptions;

/// Train and apply dense neural networks, on the CPU or on NVIDIA GPUs.
#[derive(Parser)]
#[command(name = "warpmill", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    devices: DeviceOptions,
}

fn main() -> ExitCode {
    let outcome = match Cli::try_parse() {
        Ok(cli) => cli.command.run(&cli.devices),
        Err(error) => Err(Usage::from_clap(error).into()),
    };
    match outcome {
        // Closed output is no failure: like `| head`, the reader has all that it wants.
        Err(error) if !error.is::<OutputClosed>() => {
            console::unmute();
            let problems = reading::describe(&error).join("\nerror: ");
            ranks::abandon(&problems, |problems| notice!("error: {problems}"));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
        _ => {
            ranks::leave();
            ExitCode::SUCCESS
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn flags_do_not_clash() {
        super::Cli::command().debug_assert();
    }
}
