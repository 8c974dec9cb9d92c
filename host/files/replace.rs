//! Replacing a file all at once.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use crate::{ErrorKind, Result};

/// How the name of a file that is still being written ends. Only a kill leaves one behind.
pub const PARTIAL_SUFFIX: &str = ".warpmill-partial";

/// Makes `parts` the content of `path`, which at every moment is either the old file or the new.
pub fn replace_file(path: &Path, parts: &[&[u8]]) -> Result<()> {
    static WRITES: AtomicU64 = AtomicU64::new(0);
    let (process, write) = (std::process::id(), WRITES.fetch_add(1, Ordering::Relaxed));
    let partial = path.with_file_name(format!(".{process}-{write}{PARTIAL_SUFFIX}"));
    let replace = || -> io::Result<()> {
        let mut file = File::create(&partial)?;
        parts.iter().try_for_each(|part| file.write_all(part))?;
        // Without this, a power cut could keep the new name and lose the bytes.
        sync(file)?;
        rename(&partial, path)
    };
    replace().map_err(|source| {
        // The failure that matters is the first.
        let _ = fs::remove_file(&partial);
        ErrorKind::Io { path: path.to_owned(), source }.into()
    })
}

fn sync(file: File) -> io::Result<()> {
    match file.sync_data() {
        // On macOS that asks for more than `fsync`, and network shares refuse.
        #[cfg(target_os = "macos")]
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOTSUP | libc::EINVAL)) => {
            // SAFETY: the file is open.
            let status = unsafe { libc::fsync(std::os::fd::AsRawFd::as_raw_fd(&file)) };
            if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        }
        result => result,
    }
}

/// Windows refuses while another program, such as a virus scanner, has either file open. So there
/// it is tried again for about a second.
fn rename(from: &Path, to: &Path) -> io::Result<()> {
    const ACCESS_DENIED: i32 = 5;
    const SHARING_VIOLATION: i32 = 32;
    let retries = if cfg!(windows) { 10 } else { 0 };
    for attempt in 0..retries {
        match fs::rename(from, to) {
            Err(error)
                if matches!(error.raw_os_error(), Some(ACCESS_DENIED | SHARING_VIOLATION)) =>
            {
                thread::sleep(Duration::from_millis(1 << attempt));
            }
            result => return result,
        }
    }
    fs::rename(from, to)
}
