//! The `warpmill` command line, for its binary and for the Python package. This is no stable API.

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

use std::ffi::OsString;
use std::io::Write;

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

/// Runs a command line, the program's name first, and gives the exit status.
///
/// It takes the process for its own: it catches signals, and may exit.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let outcome = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli.command.run(&cli.devices),
        Err(error) => Err(Usage::from_clap(error).into()),
    };
    // Only a Rust `main` does this on its return. Each command has checked its own output.
    let _ = std::io::stdout().flush();
    match outcome {
        // Closed output is no failure: like `| head`, the reader has all that it wants.
        Err(error) if !error.is::<OutputClosed>() => {
            console::unmute();
            let problems = reading::describe(&error).join("\nerror: ");
            ranks::abandon(&problems, |problems| notice!("error: {problems}"));
            if error.is::<Usage>() { 2 } else { 1 }
        }
        _ => {
            ranks::leave();
            0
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
