//! How ranks in different processes of one host meet: through files in a temporary directory.

use std::fs::{self, DirBuilder};
use std::path::{Path, PathBuf};
use std::{env, io, process};

use crate::driver::failure::{Failure, Result, code};

pub struct Mailbox {
    directory: PathBuf,
    ranks: usize,
}

/// What a rank tells the others as it joins.
pub struct Greeting {
    process: String,
    pub ranks: String,
    /// Two ranks with the same are on one card.
    pub card: String,
}

fn broken(error: io::Error) -> Failure {
    Failure::explained(code::OPERATING_SYSTEM, format!("NCCL's temporary files: {error}"))
}

impl Mailbox {
    pub fn open(key: usize, ranks: usize) -> Result<Self> {
        let directory = env::temp_dir().join(format!("cuda-sim-nccl-{key:016x}"));
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&directory).map_err(broken)?;
        Ok(Self { directory, ranks })
    }

    /// A file appears whole, or not at all.
    pub fn post(&self, name: &str, bytes: &[u8]) -> Result {
        let partial = self.directory.join(format!("{name}.partial"));
        let written = fs::write(&partial, bytes);
        written.and_then(|()| fs::rename(partial, self.directory.join(name))).map_err(broken)
    }

    pub fn holds(&self, name: &str) -> bool {
        self.directory.join(name).exists()
    }

    pub fn take(&self, name: &str) -> Result<Vec<u8>> {
        let path = self.directory.join(name);
        fs::read(&path).and_then(|bytes| fs::remove_file(path).map(|()| bytes)).map_err(broken)
    }

    pub fn greet(&self, rank: usize, device: usize) -> Result {
        let visible = env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
        let card = visible.split(',').nth(device).filter(|entry| !entry.is_empty());
        let card = card.map_or(device.to_string(), |entry| entry.trim().into());
        let greeting = format!("{} {} {card}", process::id(), self.ranks);
        self.post(&format!("joined-{rank}"), greeting.as_bytes())
    }

    pub fn greeting(&self, rank: usize) -> Option<Greeting> {
        let text = fs::read_to_string(self.directory.join(format!("joined-{rank}"))).ok()?;
        let mut words = text.split(' ').map(String::from);
        Some(Greeting { process: words.next()?, ranks: words.next()?, card: words.next()? })
    }

    /// Whether the rank aborted, or its process ended without leaving.
    pub fn has_failed(&self, rank: usize) -> bool {
        let runs = |greeting: Greeting| Path::new("/proc").join(greeting.process).exists();
        let ended = !self.greeting(rank).is_some_and(runs);
        self.holds(&format!("aborted-{rank}")) || ended && !self.holds(&format!("left-{rank}"))
    }

    pub fn is_gone(&self, rank: usize) -> bool {
        self.has_failed(rank) || self.holds(&format!("left-{rank}"))
    }

    /// The last to leave removes the directory.
    pub fn leave(&self, rank: usize, abort: bool) -> Result {
        self.post(&format!("{}-{rank}", if abort { "aborted" } else { "left" }), &[])?;
        if (0..self.ranks).all(|rank| self.is_gone(rank)) {
            // Two may think that they are the last.
            let _ = fs::remove_dir_all(&self.directory);
        }
        Ok(())
    }
}
