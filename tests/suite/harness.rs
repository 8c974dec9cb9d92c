//! Runs one test body on many devices. A device that this machine lacks is reported as ignored.

use std::any::type_name;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitCode};
use std::sync::{Arc, Mutex, PoisonError};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use warpmill::selftest::parts::{Deviation, Random};
use warpmill::sim::{Card, Machine, Simulator};
use warpmill::{Device, Stream};

use Target::{Cpu, Gpu, Simulated};

/// What a test returns, so that it can use `?`.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// The error of a test that finds that the machine lacks what it needs. It is reported as ignored.
#[derive(Debug)]
pub struct Skipped(pub String);

impl std::fmt::Display for Skipped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skipped {}

/// A device to test on.
#[derive(Clone, Copy)]
pub enum Target {
    /// The CPU held to these instructions.
    Cpu(&'static str),
    /// This card, with every check of the simulator.
    Simulated(&'static str),
    /// The first real card.
    Gpu,
}

/// Every set of CPU kernels, every architecture, and a real card.
pub const EVERYWHERE: &[Target] = &[AVX512, AVX2, NEON, PORTABLE, TITANX, GTX1080, A100, H100, Gpu];
/// The same with one simulated card, for what the architecture has no bearing on.
pub const EACH_BACKEND: &[Target] = &[AVX512, AVX2, NEON, PORTABLE, H100, Gpu];
pub const CPUS: &[Target] = &[AVX512, AVX2, NEON, PORTABLE];
pub const CARDS: &[Target] = &[H100, Gpu];
pub const TENSOR_CORES: &[Target] = &[A100, H100, Gpu];

pub const AVX512: Target = Cpu("avx512");
pub const AVX2: Target = Cpu("avx2");
pub const NEON: Target = Cpu("neon");
pub const PORTABLE: Target = Cpu("portable");
pub const TITANX: Target = Simulated("titanx");
pub const GTX1080: Target = Simulated("gtx1080");
pub const A100: Target = Simulated("a100");
pub const H100: Target = Simulated("h100");

/// What a test body runs on.
pub struct On {
    pub device: Device,
    pub stream: Stream,
    pub target: Target,
    machine: Option<Machine>,
}

impl On {
    /// The simulated machine, unless the device is real.
    pub fn machine(&self) -> Option<&Machine> {
        self.machine.as_ref()
    }

    /// On x86-64 the portable kernels keep to the layer path, whose bits are the release's.
    pub fn has_whole_network_kernel(&self) -> bool {
        !(cfg!(target_arch = "x86_64") && matches!(self.target, Cpu("portable")))
    }

    /// Each device draws its own cases. A real card draws those of the simulated `h100`.
    /// `WARPMILL_TEST_SEED`, which may be any text, gives others.
    pub fn random(&self) -> Random {
        let name = if matches!(self.target, Gpu) { H100.name() } else { self.target.name() };
        let seed = std::env::var("WARPMILL_TEST_SEED").unwrap_or_default() + name;
        Random::new(seed.bytes().fold(0, |hash, byte| hash.wrapping_mul(257) ^ u64::from(byte)))
    }
}

#[derive(Default)]
pub struct Suite(Vec<Trial>);

impl Suite {
    /// Runs `body` on each of `targets`, under the function's own name.
    pub fn on<F: Fn(&On) -> Outcome + Send + Sync + 'static>(
        &mut self,
        targets: &[Target],
        body: F,
    ) {
        self.named(name_of::<F>(), targets, body);
    }

    /// Runs `body` on each of `targets`.
    pub fn named(
        &mut self,
        name: &str,
        targets: &[Target],
        body: impl Fn(&On) -> Outcome + Send + Sync + 'static,
    ) {
        let body: Arc<dyn Fn(&On) -> Outcome + Send + Sync> = Arc::new(body);
        for &target in targets {
            let body = body.clone();
            let trial = trial(format!("{name}::{}", target.name()), move || target.run(&*body));
            self.0.push(trial.with_ignored_flag(!target.is_here()));
        }
    }

    /// Runs a `body` that makes its own devices.
    pub fn once<F: FnOnce() -> Outcome + Send + 'static>(&mut self, body: F) {
        self.0.push(trial(name_of::<F>().into(), body));
    }

    /// Runs `body` on the first two real cards.
    pub fn with_two_cards<F: FnOnce(&[Device]) -> Outcome + Send + 'static>(&mut self, body: F) {
        let trial = trial(format!("{}::gpus", name_of::<F>()), || {
            GPU.lend(|| Device::cuda(0), |first| body(&[first, Device::cuda(1)?]))
        });
        self.0.push(trial.with_ignored_flag(Device::cuda_count() < 2));
    }

    /// Runs `body` with the process to itself, so that it can watch what all threads do.
    pub fn alone<F: FnOnce() -> Outcome + Send + 'static>(&mut self, body: F) {
        const ALONE: &str = "WARPMILL_TEST_ALONE";
        self.0.push(trial(name_of::<F>().into(), move || {
            if std::env::var_os(ALONE).is_some() {
                return body();
            }
            let arguments = ["--exact", name_of::<F>(), "--test-threads=1"];
            let child =
                Command::new(std::env::current_exe()?).args(arguments).env(ALONE, "").output()?;
            let output = String::from_utf8([child.stdout, child.stderr].concat())?;
            assert!(child.status.success() && output.contains(" 1 passed"), "{output}");
            Ok(())
        }));
    }

    pub fn run(self) -> ExitCode {
        let conclusion = libtest_mimic::run(&Arguments::from_args(), self.0);
        GPU.close();
        conclusion.exit_code()
    }
}

impl Target {
    pub fn name(self) -> &'static str {
        match self {
            Cpu(name) | Simulated(name) => name,
            Gpu => "gpu",
        }
    }

    fn is_here(self) -> bool {
        match self {
            Cpu(isa) => Device::cpu_isas().contains(&isa),
            Simulated(_) => true,
            Gpu => Device::cuda_count() > 0,
        }
    }

    fn run(self, body: &dyn Fn(&On) -> Outcome) -> Outcome {
        let run_on = |device: Device, machine| {
            let on = On { stream: device.stream()?, device, target: self, machine };
            body(&on)?;
            Ok(on.stream.synchronize()?)
        };
        match self {
            Cpu(isa) => run_on(Device::cpu_with_isa(2, isa)?, None),
            Simulated(name) => simulate(Machine::new(vec![card(name)]), |simulator| {
                run_on(simulator.device(0)?, Some(simulator.machine().clone()))
            }),
            Gpu => GPU.lend(|| Device::cuda(0), |device| run_on(device, None)),
        }
    }
}

static GPU: SharedCard = SharedCard::new();

/// A card that stays open from test to test, since a real context takes long to make and to fill.
///
/// Tests take turns on it, as they would otherwise share its counts and its free memory.
pub struct SharedCard(Mutex<Option<Device>>);

impl SharedCard {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Runs `body` on the card. A failure may have killed the context, so it closes the card.
    pub fn lend(
        &self,
        open: impl FnOnce() -> warpmill::Result<Device>,
        body: impl FnOnce(Device) -> Outcome,
    ) -> Outcome {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let device = kept.take().map_or_else(open, Ok)?;
        let outcome = body(device.clone());
        if outcome.as_ref().err().is_none_or(|error| error.is::<Skipped>()) {
            *kept = Some(device);
        }
        outcome
    }

    pub fn close(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

/// The simulated card called `name`.
pub fn card(name: &str) -> Card {
    Card::named(name).expect("a card that the simulator has")
}

/// Runs `body` on `machine`, and fails if that broke a contract or leaked anything.
pub fn simulate<T>(machine: Machine, body: impl FnOnce(&Simulator) -> Outcome<T>) -> Outcome<T> {
    let result = body(&Simulator::with_machine(machine.clone())?);
    assert_eq!(machine.take_faults(), [], "after {:?}", result.as_ref().err());
    assert_eq!(machine.leaks(), [], "after {:?}", result.as_ref().err());
    result
}

/// Fails, naming the case, unless it ran and its error is within its tolerance.
#[track_caller]
pub fn assert_tolerable(result: warpmill::Result<Deviation>, case: &dyn std::fmt::Debug) {
    match result {
        Ok(deviation) => assert!(deviation.is_tolerable(), "{deviation:?} for {case:?}"),
        Err(error) => panic!("{error}, for {case:?}"),
    }
}

/// Fails unless `result` is an error of one line that says all of `words`.
#[track_caller]
pub fn assert_fails<T>(result: warpmill::Result<T>, words: &[&str]) {
    let Err(error) = result else { panic!("expected an error that says {words:?}") };
    let message = error.to_string();
    let says_all = words.iter().all(|word| message.contains(word));
    assert!(
        says_all && !message.contains('\n'),
        "expected {words:?} in one line, found: {message}"
    );
}

fn trial(name: String, test: impl FnOnce() -> Outcome + Send + 'static) -> Trial {
    Trial::ignorable_test(name.clone(), move || conclude(&name, Box::new(test)))
}

/// Prints a failure at once, since a run that is cut short never gets to its summary.
fn conclude(name: &str, test: Box<dyn FnOnce() -> Outcome>) -> Result<Completion, Failed> {
    let problem = match catch_unwind(AssertUnwindSafe(test)) {
        Ok(Ok(())) => return Ok(Completion::Completed),
        Ok(Err(error)) if error.is::<Skipped>() => return Ok(Completion::ignored_with(error)),
        Ok(Err(error)) => error.to_string(),
        Err(panic) => match (panic.downcast_ref::<String>(), panic.downcast_ref::<&str>()) {
            (Some(message), _) => message.clone(),
            (_, message) => message.unwrap_or(&"it panicked").to_string(),
        },
    };
    eprintln!("\nFAILED {name}: {problem}");
    Err(problem.into())
}

/// A function's path within this crate.
fn name_of<F>() -> &'static str {
    type_name::<F>().trim_start_matches("suite::")
}
