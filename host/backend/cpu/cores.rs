//! The CPU as a device: a number of threads and a set of vector instructions.

use std::fmt;
use std::sync::{Arc, LazyLock, Mutex};

use warpmill_kernels_cpu::{Isa, ParallelRegion, Pool, default_threads};

use crate::backend::lock;
use crate::{Error, Result};

/// Far above any machine's cores, so that a slip of the finger cannot exhaust the system's threads.
const MAX_THREADS: usize = 4096;

pub(crate) struct Cores {
    pub threads: usize,
    forced_isa: Option<Isa>,
    /// Started by the first stream, and shared by all.
    pool: Mutex<Option<Arc<Pool>>>,
}

impl Cores {
    /// Every core that the process may use, with one pool for the whole process.
    pub fn all() -> Arc<Self> {
        static ALL: LazyLock<Arc<Cores>> = LazyLock::new(|| {
            Arc::new(Cores { threads: default_threads(), forced_isa: None, pool: Mutex::default() })
        });
        ALL.clone()
    }

    pub fn new(threads: usize, isa: Option<&str>) -> Result<Arc<Self>> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::invalid(format!("{threads} threads: use 1 to {MAX_THREADS}")));
        }
        let forced_isa = isa.map(str::parse::<Isa>).transpose().map_err(unavailable)?;
        Ok(Arc::new(Self { threads, forced_isa, pool: Mutex::default() }))
    }

    /// The same instructions, on a pool of its own.
    pub fn with_threads(&self, threads: usize) -> Result<Arc<Self>> {
        Self::new(threads, self.forced_isa.map(|isa| isa.name()))
    }

    /// # Safety
    /// As for [`Pool::borrowed`].
    pub unsafe fn borrowed(threads: usize, region: ParallelRegion) -> Result<Arc<Self>> {
        let cores = Self::new(threads, None)?;
        // SAFETY: passed on from the caller.
        *lock(&cores.pool) = Some(Arc::new(unsafe { Pool::borrowed(threads, region) }));
        Ok(cores)
    }

    pub fn isa(&self) -> Result<Isa> {
        self.forced_isa.map_or_else(|| Isa::detect().map_err(unavailable), Ok)
    }

    pub fn pool(&self) -> Result<Arc<Pool>> {
        let mut pool = lock(&self.pool);
        if let Some(started) = &*pool {
            return Ok(started.clone());
        }
        let started = Pool::new(self.threads)
            .map_err(|error| unavailable(format!("cannot start the threads: {error}")))?;
        Ok(pool.insert(Arc::new(started)).clone())
    }
}

fn unavailable(problem: impl fmt::Display) -> Error {
    Error::unavailable(problem.to_string())
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CPU ({} thread{}", self.threads, if self.threads == 1 { "" } else { "s" })?;
        match self.isa() {
            Ok(isa) => write!(f, ", {})", isa.name()),
            Err(_) => f.write_str(")"),
        }
    }
}
