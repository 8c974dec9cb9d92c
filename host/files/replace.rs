//! Replacing a file all at once.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use crate::{ErrorKind, Result};

/// How the name of a file that is still being written ends. Only a kill leaves one behind.
pub const PARTIAL_SUFFIX: &str = ".warpmill-partial";

/// The next content of a path, which at every moment is either the old file or the whole new one.
#[derive(Debug)]
pub struct Replacement {
    /// What is written here takes the path on [`Self::commit`]. It comes before `partial`, as
    /// Windows removes only a file that is closed.
    pub file: File,
    partial: Partial,
    path: PathBuf,
}

/// Removes its file, if that is still there.
#[derive(Debug)]
struct Partial(PathBuf);

impl Replacement {
    /// An empty file beside `path`.
    pub fn new(path: &Path) -> io::Result<Self> {
        static WRITES: AtomicU64 = AtomicU64::new(0);
        let (process, write) = (std::process::id(), WRITES.fetch_add(1, Ordering::Relaxed));
        let partial = path.with_file_name(format!(".{process}-{write}{PARTIAL_SUFFIX}"));
        Ok(Self { file: File::create(&partial)?, partial: Partial(partial), path: path.to_owned() })
    }

    /// Gives the file its name.
    pub fn commit(self) -> io::Result<()> {
        // Without this, a power cut could keep the new name and lose the bytes.
        sync(self.file)?;
        rename(&self.partial.0, &self.path)
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        // Either it has been renamed, or another failure is being reported.
        let _ = fs::remove_file(&self.0);
    }
}

/// Makes `parts` the content of `path`, all at once.
pub fn replace_file(path: &Path, parts: &[&[u8]]) -> Result<()> {
    let replace = || {
        let mut replacement = Replacement::new(path)?;
        parts.iter().try_for_each(|part| replacement.file.write_all(part))?;
        replacement.commit()
    };
    replace().map_err(|source| ErrorKind::Io { path: path.to_owned(), source }.into())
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
