//! The `warpmill` binary.

fn main() -> std::process::ExitCode {
    warpmill_cli::run(std::env::args_os()).into()
}
