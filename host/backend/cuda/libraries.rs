//! Loading cuBLAS and NCCL: the system's, or a simulated machine's stand-ins.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use cust::sys;
use warpmill_cuda_sys::LoadError;
use warpmill_cuda_sys::cublas::{Cublas, Target};
use warpmill_cuda_sys::nccl::Nccl;

use super::{Card, Checked, Platform};
use crate::backend::lock;
use crate::{Error, Result};

impl Platform {
    /// The newest CUDA that the driver supports: 12090 for 12.9.
    pub fn driver_version(&self) -> Result<u32> {
        let mut version = 0;
        self.entered(|| {
            // SAFETY: the call writes one number.
            unsafe { sys::cuDriverGetVersion(&mut version) }.check("cuDriverGetVersion")
        })?;
        Ok(version.unsigned_abs())
    }

    /// The first copy of cuBLAS that runs on `card`. Its functions need this platform entered.
    pub fn cublas(&self, card: &Card) -> Result<Cublas> {
        #[cfg(sim)]
        if let Some(machine) = &self.machine {
            let lookup = machine.cublas().ok_or_else(|| not_simulated("cuBLAS"))?;
            // SAFETY: the stand-in defines each of its names as cublas_v2.h declares it.
            return self.entered(|| unsafe { Cublas::from_lookup(lookup) }.map_err(unavailable));
        }
        // The search reads many directories, so each architecture has it done once.
        static FOUND: Mutex<BTreeMap<u32, Result<Cublas, LoadError>>> = Mutex::new(BTreeMap::new());
        let target = Target { sm: card.sm, driver_version: self.driver_version()? };
        let found = lock(&FOUND).entry(card.sm).or_insert_with(|| Cublas::load(target)).clone();
        found.map_err(unavailable)
    }

    /// The first copy of NCCL that loads. Its functions need this platform entered.
    pub fn nccl(&self) -> Result<Nccl> {
        #[cfg(sim)]
        if let Some(machine) = &self.machine {
            let lookup = machine.nccl().ok_or_else(|| not_simulated("NCCL"))?;
            // SAFETY: the stand-in defines each of its names as nccl.h declares it.
            return self.entered(|| unsafe { Nccl::from_lookup(lookup) }.map_err(unavailable));
        }
        static FOUND: LazyLock<Result<Nccl, LoadError>> = LazyLock::new(Nccl::load);
        FOUND.clone().map_err(unavailable)
    }
}

fn unavailable(error: LoadError) -> Error {
    Error::unavailable(error.to_string())
}

#[cfg(sim)]
fn not_simulated(library: &str) -> Error {
    Error::unavailable(format!("cannot load {library}: the simulated machine has none"))
}
