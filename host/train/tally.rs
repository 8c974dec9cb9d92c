//! Adding up a run's measured times, and judging them.

use std::iter::repeat_n;
use std::ops::Range;
use std::time::Duration;

use super::profile::TraceEvent;
use super::profiler::Label;
use super::{KernelTime, PerStep, Phase, Profile};
use crate::Device;
use crate::backend::Activity;

/// A trace of more would be slow to open, and would show nothing new.
const MOST_TRACE_EVENTS: usize = 50_000;
/// The share of the time from which a phase other than arithmetic is the verdict.
const NOTABLE_SHARE: f64 = 0.15;

/// One measured piece of work.
pub(super) struct Span {
    /// `None` for the host.
    pub device: Option<Device>,
    pub label: Label,
    /// Whether it is only measured in sampled steps.
    pub sampled: bool,
    pub start: Duration,
    pub length: Duration,
}

#[derive(Default)]
pub(super) struct Tally {
    /// The first span of each kind, its length grown to their sum, and their number.
    kinds: Vec<(Span, usize)>,
    trace: Vec<TraceEvent>,
    /// Each step's length and whether it was sampled, and how long its rows took to load.
    steps: Vec<(Duration, bool)>,
    loads: Vec<Duration>,
    /// The sum over the steps that were not sampled.
    activity: PerStep,
    lead: Option<Device>,
    /// From the start of the first step to the end of the last.
    stepping: Option<Range<Duration>>,
    /// All saving, and the part that came before the last step and so could delay one.
    saving: Duration,
    saving_between_steps: Duration,
}

impl Tally {
    pub fn begin_steps(&mut self, steps: usize) {
        self.loads.extend(repeat_n(Duration::ZERO, steps));
    }

    pub fn add(&mut self, span: Span) {
        if let (Phase::Data, Some(load)) = (span.label.phase, self.loads.last_mut()) {
            *load += span.length;
        }
        if span.label.phase == Phase::Saving {
            self.saving += span.length;
        }
        self.add_to_trace(&span, span.label.phase.name());
        let same = |(kind, _): &&mut (Span, usize)| {
            (&kind.device, kind.label) == (&span.device, span.label)
        };
        match self.kinds.iter_mut().find(same) {
            Some((sum, calls)) => (sum.length, *calls) = (sum.length + span.length, *calls + 1),
            None => self.kinds.push((span, 1)),
        }
    }

    /// Adds `steps` that were timed together, and so count as equally long.
    pub fn add_steps(&mut self, span: Span, steps: usize) {
        let length = span.length / steps as u32;
        for step in 0..steps as u32 {
            let (start, device) = (span.start + length * step, span.device.clone());
            self.add_to_trace(&Span { device, start, length, ..span }, "steps");
            self.steps.push((length, span.sampled));
        }
        self.stepping.get_or_insert(span.start..span.start).end = span.start + span.length;
        self.saving_between_steps = self.saving;
        self.lead = span.device;
    }

    pub fn add_activity(&mut self, before: Activity, after: Activity) {
        let (sum, change) =
            (&mut self.activity, |of: fn(&Activity) -> u64| (of(&after) - of(&before)) as f64);
        sum.kernels += change(|it| it.kernels);
        sum.launch_calls += change(|it| it.launch_calls);
        sum.host_syncs += change(|it| it.host_syncs);
        sum.allocations += change(|it| it.allocations);
        sum.host_to_device_bytes += change(|it| it.host_to_device_bytes);
    }

    pub fn report(&self, path: &'static str) -> Profile {
        // Sampled steps are slowed by being measured, so they stand only for the kernels' times.
        let mut replayed: Vec<_> =
            self.steps.iter().filter(|step| !step.1).map(|step| step.0).collect();
        replayed.sort_unstable();
        let steps_per_sample =
            self.steps.len() as f64 / (self.steps.len() - replayed.len()).max(1) as f64;
        let total =
            |sum: &Span| sum.length.mul_f64(if sum.sampled { steps_per_sample } else { 1.0 });
        let kernels = self.kinds.iter().map(|(sum, calls)| KernelTime {
            name: sum.name(),
            device: sum.place(),
            phase: sum.label.phase,
            mean: sum.length.div_f64(*calls as f64),
            total: total(sum),
        });
        let on_lead =
            self.kinds.iter().filter(|(sum, _)| sum.device.is_none() || sum.device == self.lead);
        let in_phase = |phase| on_lead.clone().filter(move |(sum, _)| sum.label.phase == phase);
        let phases = Phase::ALL
            .iter()
            .map(|&phase| (phase, in_phase(phase).map(|(sum, _)| total(sum)).sum()));
        let mut profile = Profile {
            path,
            steps: self.steps.len(),
            step_time: self.steps.iter().map(|step| step.0).sum(),
            median_step: replayed.get(replayed.len() / 2).copied().unwrap_or_default(),
            worst_step: replayed.last().copied().unwrap_or_default(),
            per_step: self.activity.divided_by(replayed.len().max(1) as f64),
            phases: phases.collect(),
            kernels: kernels.collect(),
            verdict: String::new(),
            simulated: self.lead.as_ref().is_some_and(Device::is_simulated),
            trace: self.trace.clone(),
        };
        profile.verdict = self.verdict(&profile);
        profile
    }

    fn verdict(&self, profile: &Profile) -> String {
        let seconds = |phases: &[Phase]| {
            phases.iter().map(|&p| profile.time_in(p).as_secs_f64()).sum::<f64>()
        };
        let (steps, validation) = (profile.step_time.as_secs_f64(), seconds(&[Phase::Validation]));
        let computing = seconds(&[Phase::Forward, Phase::Backward, Phase::Update]).min(steps);
        // A card loads and exchanges while it computes. Only what is not hidden is waiting.
        let data = seconds(&[Phase::Data, Phase::Copies]).min(steps - computing);
        let exchange = seconds(&[Phase::Exchange]).min(steps - computing - data);
        // So is saving that another thread did during a step.
        let stepping = self.stepping.as_ref().map(|span| span.end.saturating_sub(span.start));
        let idle = (stepping.unwrap_or_default().as_secs_f64() - steps - validation).max(0.0);
        let saving = self.saving_between_steps.as_secs_f64().min(idle);
        let share = |part: f64| part / (steps + validation + saving).max(f64::MIN_POSITIVE);
        let says = |doing: &str, part| format!("{doing} {:.0}% of the time", 100.0 * share(part));

        let largest = data.max(exchange).max(validation).max(saving);
        let busiest = profile.kernels.iter().filter(|kernel| kernel.phase.is_arithmetic());
        match busiest.max_by_key(|kernel| kernel.total) {
            _ if share(largest) >= NOTABLE_SHARE && largest == data => {
                says("waiting for data", data)
                    + &self.stalls(profile.median_step).unwrap_or_default()
            }
            _ if share(largest) >= NOTABLE_SHARE && largest == exchange => {
                says("exchanging gradients", exchange) + "; use a larger batch or fewer devices"
            }
            _ if share(largest) >= NOTABLE_SHARE && largest == saving => {
                says("saving", saving) + "; write checkpoints less often"
            }
            _ if share(largest) >= NOTABLE_SHARE => says("validating", validation),
            Some(kernel) => {
                format!("{}, most of it in {}", says("computing", computing), kernel.name)
            }
            None => "too few steps to tell".into(),
        }
    }

    /// Describes the loads that took far longer than the others, if any did.
    fn stalls(&self, median_step: Duration) -> Option<String> {
        let mut sorted = self.loads.clone();
        sorted.sort_unstable();
        let longest = *sorted.get(sorted.len().saturating_sub(1) * 99 / 100)?;
        // Half the longest load keeps a busy machine's small hiccups out of the pattern.
        let threshold = (5 * sorted[sorted.len() / 2]).max(median_step).max(longest / 2);
        let stalled: Vec<_> =
            (0..self.loads.len()).filter(|&step| self.loads[step] > threshold).collect();
        let mut gaps: Vec<_> = stalled.windows(2).map(|pair| pair[1] - pair[0]).collect();
        gaps.sort_unstable();
        let usual = *gaps.get(gaps.len() / 2)?;
        let when = match 4 * gaps.iter().filter(|gap| **gap == usual).count() >= 3 * gaps.len() {
            true => format!("every {usual} steps"),
            false => format!("in {} of {} steps", stalled.len(), self.loads.len()),
        };
        let lost: Duration = stalled.iter().map(|&step| self.loads[step]).sum();
        let milliseconds = 1e3 * lost.as_secs_f64() / stalled.len() as f64;
        Some(format!(": the data source stalls {when}, for {milliseconds:.1} ms"))
    }

    fn add_to_trace(&mut self, span: &Span, track: &'static str) {
        if self.trace.len() < MOST_TRACE_EVENTS {
            let Span { start, length, .. } = *span;
            self.trace.push(TraceEvent {
                name: span.name(),
                place: span.place(),
                track,
                start,
                length,
            });
        }
    }
}

impl Span {
    fn name(&self) -> String {
        let Label { name, node, .. } = self.label;
        node.map_or_else(|| name.into(), |node| format!("{node} {name}"))
    }

    fn place(&self) -> String {
        self.device.as_ref().map_or_else(|| "host".into(), Device::to_string)
    }
}
