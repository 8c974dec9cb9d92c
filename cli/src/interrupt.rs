//! Ctrl-C, SIGTERM and SIGHUP, as a request to stop that training checks after each step.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Signals this close together are one request: `timeout`, for one, sends each twice.
const ECHO: Duration = Duration::from_secs(1);

static FIRST_SIGNAL: OnceLock<Instant> = OnceLock::new();
static HAS_HANDLER: AtomicBool = AtomicBool::new(false);

/// From now on a signal only sets [`is_interrupted`]. A later one ends the process at once.
pub fn catch_interrupts() -> Result<()> {
    if HAS_HANDLER.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    #[cfg(unix)]
    let is_under_nohup = ignore_hangups();
    let handler = || {
        if FIRST_SIGNAL.get_or_init(Instant::now).elapsed() > ECHO {
            std::process::exit(1);
        }
    };
    ctrlc::set_handler(handler).context("cannot catch Ctrl-C")?;
    #[cfg(unix)]
    if is_under_nohup {
        ignore_hangups();
    }
    Ok(())
}

pub fn is_interrupted() -> bool {
    FIRST_SIGNAL.get().is_some()
}

/// Ignores SIGHUP, and says whether it was ignored already.
#[cfg(unix)]
fn ignore_hangups() -> bool {
    // SAFETY: `SIG_IGN` installs no code, and the previous handler is only compared.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) == libc::SIG_IGN }
}
