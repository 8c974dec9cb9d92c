//! A driver and its cards: NVIDIA's, or a simulated machine's.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

#[cfg(sim)]
use warpmill_cuda_sim::Machine;
use warpmill_cuda_sys::Driver;

use super::{Card, Checked, Context};
use crate::backend::lock;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Platform {
    driver: &'static Driver,
    #[cfg(sim)]
    pub machine: Option<Machine>,
    /// The open contexts, so that opening one twice gives the same device.
    contexts: Mutex<BTreeMap<ContextName, Weak<Context>>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ContextName {
    Primary { ordinal: usize },
    Callers { ordinal: usize, address: usize },
}

impl Platform {
    /// The system's driver, initialized.
    pub fn system() -> Result<Arc<Self>> {
        static SYSTEM: Mutex<Option<Arc<Platform>>> = Mutex::new(None);
        let mut system = lock(&SYSTEM);
        if let Some(started) = &*system {
            return Ok(started.clone());
        }
        let driver = Driver::system().map_err(|error| {
            Error::unavailable(format!("{error}; install the driver, or use the CPU"))
        })?;
        Ok(system.insert(Self::new(driver).start()?).clone())
    }

    /// The same, but `None` on a machine that has no driver or shows no card, which is no fault.
    pub fn system_if_present() -> Result<Option<Arc<Self>>> {
        const NO_DEVICE: u32 = cust::sys::CUresult::CUDA_ERROR_NO_DEVICE as u32;
        match Self::system() {
            Ok(platform) => Ok(Some(platform)),
            Err(_) if !Driver::is_installed() => Ok(None),
            Err(error) if matches!(error.kind(), ErrorKind::Driver { code: NO_DEVICE, .. }) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    #[cfg(sim)]
    pub fn simulated(machine: Machine) -> Result<Arc<Self>> {
        // SAFETY: the simulator defines each of its names as cuda.h declares it.
        static SIMULATOR: Driver = unsafe { Driver::from_lookup(warpmill_cuda_sim::lookup) };
        Self { machine: Some(machine), ..Self::new(&SIMULATOR) }.start()
    }

    fn new(driver: &'static Driver) -> Self {
        Self {
            driver,
            #[cfg(sim)]
            machine: None,
            contexts: Mutex::default(),
        }
    }

    fn start(self) -> Result<Arc<Self>> {
        self.entered(|| cust::init(cust::CudaFlags::empty()).check("cuInit"))?;
        Ok(Arc::new(self))
    }

    pub fn is_simulated(&self) -> bool {
        #[cfg(sim)]
        return self.machine.is_some();
        #[cfg(not(sim))]
        false
    }

    /// Runs `calls` with this thread's driver calls going to this platform.
    pub fn entered<R>(&self, calls: impl FnOnce() -> Result<R>) -> Result<R> {
        let _driver = self.driver.enter();
        #[cfg(sim)]
        if let Some(machine) = &self.machine {
            let _machine = machine.enter();
            return calls().map_err(|error| match machine.last_fault() {
                Some(fault) => error.with_driver_detail(&fault),
                None => error,
            });
        }
        calls()
    }

    pub fn count(&self) -> Result<usize> {
        let count = self.entered(|| cust::device::Device::num_devices().check("cuDeviceGetCount"));
        Ok(count? as usize)
    }

    pub fn card(&self, ordinal: usize) -> Result<Card> {
        let there_are = match self.count()? {
            count if ordinal < count => return self.entered(|| Card::query(ordinal)),
            0 => "the driver shows no card".to_owned(),
            1 => "the only one is GPU 0".to_owned(),
            count => format!("they are numbered 0 to {}", count - 1),
        };
        Err(Error::unavailable(format!("there is no GPU {ordinal}: {there_are}")))
    }

    /// The fastest card that opens, the first of equals, and the errors of those passed over.
    pub fn open_fastest(self: &Arc<Self>) -> (Option<Arc<Context>>, Vec<Error>) {
        let mut errors = Vec::new();
        let count = self.count().map_err(|error| errors.push(error)).unwrap_or(0);
        let query = |ordinal| {
            let card = self.card(ordinal);
            card.map_err(|error| errors.push(error.on(&format_args!("GPU {ordinal}")))).ok()
        };
        let mut cards: Vec<_> = (0..count).filter_map(query).collect();
        cards.sort_by(|a, b| b.peak_flops().total_cmp(&a.peak_flops()));
        let open = |card: &Card| self.open(card.ordinal).map_err(|error| errors.push(error)).ok();
        (cards.iter().find_map(open), errors)
    }

    pub fn open(self: &Arc<Self>, ordinal: usize) -> Result<Arc<Context>> {
        self.context(ContextName::Primary { ordinal }, || {
            let card = self.card(ordinal)?;
            if card.sm < Card::OLDEST_SM {
                let (name, sm, oldest) = (card.name, card.sm, Card::OLDEST_SM);
                let problem =
                    format!("GPU {ordinal} ({name}) is sm_{sm}, but sm_{oldest} is needed");
                return Err(Error::unavailable(problem));
            }
            Context::new(self.clone(), card)
                .map_err(|error| error.on(&format_args!("GPU {ordinal}")))
        })
    }

    /// The open context of that name, or else the one that `open` gives.
    pub(super) fn context(
        &self,
        name: ContextName,
        open: impl FnOnce() -> Result<Arc<Context>>,
    ) -> Result<Arc<Context>> {
        let mut contexts = lock(&self.contexts);
        if let Some(context) = contexts.get(&name).and_then(Weak::upgrade) {
            return Ok(context);
        }
        let context = open()?;
        contexts.insert(name, Arc::downgrade(&context));
        Ok(context)
    }
}
