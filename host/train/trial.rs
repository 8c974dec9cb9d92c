//! Timing a few steps before a run: on each device alone, and on them all.

use std::time::{Duration, Instant};

use super::Position;
use super::config::RunConfig;
use super::data_parallel::DataParallel;
use super::model_state::ModelState;
use super::profiler::Profiler;
use crate::parallel::{Group, Split, Warning, World};
use crate::{Device, Error, ErrorKind, Result};

/// The steps that are timed together, and how often. The first round also warms the devices up.
const STEPS: usize = 4;
const ROUNDS: usize = 3;
/// A run must be this many times as long as a trial for unasked advice to be worth its time.
const SHORTEST_RUN: usize = 20;
/// How many trials in a row must find one device faster, since a busy machine can spoil any one.
const CONFIRMATIONS: usize = 3;
/// Times closer than this are within the trial's noise.
const NOTABLE_RATIO: f64 = 1.1;

/// Copies of the network take steps on the first rows, at a learning rate of zero.
pub(super) struct Trial<'a> {
    model: &'a ModelState,
    devices: &'a [Device],
    config: RunConfig,
    world: Option<&'a World>,
    /// The devices of all ranks, each with its time for a whole batch: infinite if that does not fit.
    alone: Vec<(String, f64)>,
    /// Whether the times are real. A simulator's are not, so its cards go by their peak arithmetic.
    measured: bool,
}

impl<'a> Trial<'a> {
    pub fn is_cheap(devices: &[Device], run_steps: usize) -> bool {
        devices[0].is_simulated() || run_steps >= SHORTEST_RUN * STEPS * ROUNDS
    }

    /// Times each of `devices` alone.
    pub fn new(
        model: &'a ModelState,
        devices: &'a [Device],
        run: &RunConfig,
        world: Option<&'a World>,
    ) -> Result<Self> {
        let steps = STEPS.min(run.rows() / run.batch);
        let mut config = RunConfig {
            training: run.training.head(steps * run.batch)?,
            subset: None,
            validation: None,
            ..run.clone()
        };
        config.optimizer.rate = 0.0;
        let measured = !devices[0].is_simulated();
        let mut trial = Self { model, devices, config, world, alone: Vec::new(), measured };
        trial.alone = trial.time_each_alone()?;
        Ok(trial)
    }

    /// Shares that every device takes equally long over.
    pub fn balanced(&self) -> Result<Split> {
        if let Some((name, _)) = self.alone.iter().find(|(_, time)| time.is_infinite()) {
            let problem = format!("{name} has no room to time a whole batch; give the shares");
            return Err(Error::invalid(problem));
        }
        let speeds: Vec<_> = self.alone.iter().map(|(_, time)| time.recip()).collect();
        Split::weighted(&speeds, speeds.len())
    }

    /// Finds out whether the fastest device beats them all, and gives `group` back.
    pub fn judge(mut self, group: Group, split: &Split) -> Result<(Group, Option<Warning>)> {
        let (mut group, mut warning) = self.compare(group, split)?;
        for _ in 1..CONFIRMATIONS {
            if warning.is_some() {
                self.alone = self.time_each_alone()?;
                (group, warning) = self.compare(group, split)?;
            }
        }
        Ok((group, warning))
    }

    /// Every rank comes to the same answer.
    fn compare(&self, mut group: Group, split: &Split) -> Result<(Group, Option<Warning>)> {
        let times: Vec<_> = self.alone.iter().map(|(_, time)| *time).collect();
        let mut together = longest_part(&times, split);
        if self.measured {
            let models = self.devices.iter().map(|device| self.model.copy_to(device));
            let models = models.collect::<Result<_>>()?;
            let mut replicas = DataParallel::new(models, Some(group), split.clone(), &self.config)?;
            together = self.time(&mut replicas).map_err(|error| replicas.diagnose(error))?;
            if let Some(world) = self.world {
                together = world.gather_numbers(together)?[0];
            }
            group = replicas
                .group
                .take()
                .ok_or_else(|| Error::invalid("the replicas have no group"))?;
        }
        let warning = faster_alone(&times, split, together).map(|(member, unbalanced)| {
            let (name, time) = self.alone[member].clone();
            let (slowdown, measured) = (together / time, self.measured);
            Warning::SlowerThanAlone { member, name, slowdown, measured, unbalanced }
        });
        Ok((group, warning))
    }

    fn time_each_alone(&self) -> Result<Vec<(String, f64)>> {
        let timed = |device: &Device| Ok((device.to_string(), self.time_alone(device)?));
        let Some(world) = self.world else { return self.devices.iter().map(timed).collect() };
        let (name, time) = timed(&self.devices[0])?;
        let names = world.gather_texts(&format!("rank {}'s {name}", world.rank()))?;
        Ok(names.into_iter().zip(world.gather_numbers(time)?).collect())
    }

    fn time_alone(&self, device: &Device) -> Result<f64> {
        if let (false, Some(flops)) = (self.measured, device.0.peak_flops()) {
            return Ok(flops.recip());
        }
        let replicas =
            self.model.copy_to(device).and_then(|it| DataParallel::alone(it, &self.config));
        match replicas.and_then(|mut replicas| self.time(&mut replicas)) {
            Err(error) if matches!(error.kind(), ErrorKind::OutOfMemory { .. }) => {
                Ok(f64::INFINITY)
            }
            time => time,
        }
    }

    /// The seconds a step takes in the fastest round.
    fn time(&self, replicas: &mut DataParallel) -> Result<f64> {
        let (order, steps) = (self.config.order(0)?, self.config.steps_per_epoch());
        let mut fastest = Duration::MAX;
        for _ in 0..ROUNDS {
            let (start, mut profiler) = (Position::default(), Profiler::off());
            let launches = replicas.begin_epoch(&self.config, &start, &order, &profiler)?;
            let began = Instant::now();
            for launch in launches {
                replicas.queue(&self.config, &order, &launch, &mut profiler)?;
            }
            replicas.local.iter().try_for_each(|replica| replica.model.stream.synchronize())?;
            fastest = fastest.min(began.elapsed());
        }
        Ok(fastest.max(Duration::from_nanos(1)).as_secs_f64() / steps as f64)
    }
}

/// The time of a step if only arithmetic counted, given each member's for a whole batch.
fn longest_part(alone: &[f64], split: &Split) -> f64 {
    alone.iter().enumerate().map(|(member, time)| time * split.fraction(member)).fold(0.0, f64::max)
}

/// The fastest member if it beats `together`, and whether better shares would turn that round.
fn faster_alone(alone: &[f64], split: &Split, together: f64) -> Option<(usize, bool)> {
    let best = (0..alone.len()).min_by(|&a, &b| alone[a].total_cmp(&alone[b]))?;
    let balanced = alone.iter().map(|time| time.recip()).sum::<f64>().recip();
    let unbalanced = together - longest_part(alone, split) + balanced < alone[best];
    (together > NOTABLE_RATIO * alone[best]).then_some((best, unbalanced))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_device_is_named_only_if_it_clearly_wins() {
        let (equal, balanced) = (Split::equal(2), Split::weighted(&[1.0, 3.0], 2).unwrap());
        assert_eq!(faster_alone(&[3.0, 1.0], &equal, 1.6), Some((1, true)));
        assert_eq!(faster_alone(&[3.0, 1.0], &equal, 2.5), Some((1, false)));
        assert_eq!(faster_alone(&[3.0, 1.0], &balanced, 1.6), Some((1, false)));
        assert_eq!(faster_alone(&[3.0, 1.0], &balanced, 1.05), None);
        assert_eq!(faster_alone(&[f64::INFINITY; 2], &equal, 9.0), None);
    }
}
