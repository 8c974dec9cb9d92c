//! Timing the ways to compute a card's matrix products, in place of the fixed rule.
//!
//! Another way adds the same terms in another order, so tuning can change a result's last bits.
//! They are then the same on every run that finds the same stored choices.
//!
//! ```no_run
//! use warpmill::{Device, ops, tune};
//!
//! let device = Device::cuda(0)?;
//! let stream = device.stream()?;
//! let (a, mut c) = (stream.zeros::<f32>(500 * 500)?, stream.zeros(500 * 500)?);
//! let work = || ops::gemm(&stream, a.matrix(500, 500)?, a.matrix(500, 500)?, c.matrix_mut(500, 500)?);
//! for product in tune::products(&device, work)? {
//!     println!("{product}: {}", tune::choose(&device, product)?.chosen().name);
//! }
//! tune::store(&device)?;
//! # Ok::<(), warpmill::Error>(())
//! ```

mod trial;

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::backend::cuda::{Algorithm, Context, Problem};
use crate::backend::{Processor, lock};
use crate::{Device, Error, Graph, Result, Stream};

/// How often each candidate is timed, in turn with the others.
const ROUNDS: usize = 9;
/// A timing repeats its product for about this long, which is far above an event's resolution.
const SAMPLE: Duration = Duration::from_millis(1);
const MOST_REPEATS: u32 = 100;
/// The rule's choice stays unless another takes less than this share of its time, so that noise
/// changes no bits.
const CLEAR_WIN: f64 = 0.97;

/// The shape, layout and precision of a matrix product. It displays as `f32 nt 100x1000x784`: the
/// transposes of `a` and `b`, or `gradient` for layers' weights, and then `m`, `n` and `k`. Layers
/// that share a launch count as one of the same area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Product(Problem);

/// One way to compute a product.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// `cuBLAS`, or a tile's size. `small/4` also splits the sums in four.
    pub name: String,
    /// Its median time. There is none on a simulated card.
    pub time: Option<Duration>,
}

/// The outcome of tuning one product.
#[derive(Clone, Debug)]
pub struct Choice {
    candidates: Vec<Candidate>,
    by_rule: usize,
    chosen: usize,
}

impl Choice {
    /// Every way that was tried.
    pub fn candidates(&self) -> &[Candidate] {
        &self.candidates
    }

    /// The way that the fixed rule takes.
    pub fn by_rule(&self) -> &Candidate {
        &self.candidates[self.by_rule]
    }

    /// The way that the device takes from now on.
    pub fn chosen(&self) -> &Candidate {
        &self.candidates[self.chosen]
    }

    fn new(candidates: Vec<Candidate>, by_rule: usize) -> Self {
        let to_beat = candidates[by_rule].time.map(|time| time.mul_f64(CLEAR_WIN));
        let winners = (0..candidates.len()).filter(|&index| candidates[index].time < to_beat);
        let chosen = winners.min_by_key(|&index| candidates[index].time).unwrap_or(by_rule);
        Self { candidates, by_rule, chosen }
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.to_string())
    }
}

/// Runs `work`, and gives the distinct products that any stream of `device` was given meanwhile.
pub fn products(device: &Device, work: impl FnOnce() -> Result<()>) -> Result<Vec<Product>> {
    let tuning = &context(device)?.tuning;
    lock(tuning).seen = Some(BTreeSet::new());
    let outcome = work();
    let seen = lock(tuning).seen.take().into_iter().flatten();
    outcome.map(|()| seen.filter(|problem| problem.m > 0 && problem.n > 0).map(Product).collect())
}

/// Times every way to compute `product`, and makes `device` take the fastest. Graphs that were
/// captured before keep their way. The card should be otherwise idle.
///
/// A simulated card runs each way once, and keeps the fixed rule's.
pub fn choose(device: &Device, Product(problem): Product) -> Result<Choice> {
    let (context, stream) = (context(device)?, device.stream()?);
    let multiprocessors = context.card.multiprocessors;
    let runs = |algorithm: &Algorithm| {
        *algorithm != Algorithm::Cublas || context.platform.cublas(&context.card).is_ok()
    };
    let algorithms: Vec<Algorithm> = problem.candidates(multiprocessors).filter(runs).collect();
    let position = |algorithm| algorithms.iter().position(|&other| other == algorithm);
    let by_rule = position(problem.algorithm(multiprocessors))
        .or_else(|| position(Algorithm::Tiles(problem.tiling(multiprocessors))))
        .unwrap_or(0);

    let take = |algorithm: Option<Algorithm>| match algorithm {
        Some(algorithm) => lock(&context.tuning).algorithms.insert(problem, algorithm),
        None => lock(&context.tuning).algorithms.remove(&problem),
    };
    let mut queue = trial::prepare(&stream, problem)?;
    let mut capture = |algorithm, repeats| {
        let before = take(Some(algorithm));
        let graph = stream.capture(|| (0..repeats).try_for_each(|_| queue()));
        take(before);
        graph
    };
    let times = if device.is_simulated() {
        algorithms.iter().try_for_each(|&algorithm| stream.replay(&capture(algorithm, 1)?))?;
        stream.synchronize().map(|()| vec![None; algorithms.len()])?
    } else {
        medians(&stream, &algorithms, capture)?.into_iter().map(Some).collect()
    };
    let candidate =
        |(algorithm, time): (&Algorithm, _)| Candidate { name: algorithm.to_string(), time };
    let choice = Choice::new(algorithms.iter().zip(times).map(candidate).collect(), by_rule);
    take((choice.chosen != by_rule).then(|| algorithms[choice.chosen]));
    Ok(choice)
}

/// Keeps the choices of `device`, earlier runs' included, for later runs on any card of its model.
/// Gives the file, which is in the user's cache. Deleting it restores the fixed rule.
///
/// # Errors
/// If the card is simulated, or the file cannot be written.
pub fn store(device: &Device) -> Result<PathBuf> {
    let context = context(device)?;
    let stored = match device.is_simulated() {
        true => Err(Error::invalid("a simulated card has no times to store; tune a real one")),
        false => lock(&context.tuning).store(&context.card),
    };
    stored.map_err(|error| error.during("tune").on(device))
}

fn context(device: &Device) -> Result<&Context> {
    match &device.0 {
        Processor::Cuda(context) => Ok(context),
        Processor::Cpu(_) => {
            let error = Error::invalid("only a GPU has kernels to choose among; give one");
            Err(error.during("tune").on(device))
        }
    }
}

/// Each algorithm's time for one product. Graphs take the host's launches out of it.
fn medians(
    stream: &Stream,
    algorithms: &[Algorithm],
    mut capture: impl FnMut(Algorithm, u32) -> Result<Graph>,
) -> Result<Vec<Duration>> {
    let time = |graph: &Graph| {
        let start = stream.record()?;
        stream.replay(graph)?;
        stream.record()?.since(&start)
    };
    let mut trials = Vec::new();
    for &algorithm in algorithms {
        let once = capture(algorithm, 1)?;
        let warm = time(&once).and_then(|_| time(&once))?;
        let repeats = (SAMPLE.div_duration_f64(warm) as u32).clamp(1, MOST_REPEATS);
        trials.push((capture(algorithm, repeats)?, repeats, [Duration::ZERO; ROUNDS]));
    }
    for round in 0..ROUNDS {
        for (graph, repeats, samples) in &mut trials {
            samples[round] = time(graph)? / *repeats;
        }
    }
    Ok(trials.iter_mut().map(|(.., samples)| *samples.select_nth_unstable(ROUNDS / 2).1).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(microseconds: [Option<u64>; 3], by_rule: usize) -> usize {
        let candidate = |time: Option<u64>| Candidate {
            name: String::new(),
            time: time.map(Duration::from_micros),
        };
        Choice::new(microseconds.map(candidate).into(), by_rule).chosen
    }

    #[test]
    fn only_a_clear_win_replaces_the_rule() {
        assert_eq!(chosen([Some(90), Some(100), Some(80)], 1), 2);
        assert_eq!(chosen([Some(98), Some(100), Some(120)], 1), 1);
        assert_eq!(chosen([None; 3], 1), 1);
    }

    #[cfg(sim)]
    #[test]
    fn each_plan_is_timed_on_its_own_graph() -> Result<()> {
        let simulator = crate::sim::Simulator::new(["gtx1080"])?;
        let stream = simulator.device(0)?.stream()?;
        let problem = Problem::parse("f32 nn 2x3x4").unwrap();
        let algorithms: Vec<Algorithm> = problem.candidates(1).take(2).collect();
        let mut queue = trial::prepare(&stream, problem)?;
        let mut captured = Vec::new();
        let times = medians(&stream, &algorithms, |algorithm, repeats| {
            captured.push(algorithm);
            stream.capture(|| (0..repeats).try_for_each(|_| queue()))
        })?;
        assert_eq!(captured, [algorithms[0], algorithms[0], algorithms[1], algorithms[1]]);
        assert_eq!(times.len(), 2);
        assert_eq!(simulator.machine().counters().graph_launches, 2 * (2 + ROUNDS as u64));
        Ok(())
    }
}
