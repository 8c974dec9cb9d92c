//! Where a run's time went, and the forms that this is shown in.

use std::fmt;
use std::time::Duration;

use serde_json::json;

/// Where a run's time went. It displays as a table.
///
/// One step in 17 is run kernel by kernel, and the kernels' totals are scaled up from those. Steps
/// that share a graph count as equally long. With several devices, the steps and phases are the
/// first one's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// How a step goes through the network: `whole-network kernel` or `layer by layer`.
    pub path: &'static str,
    /// The steps taken.
    pub steps: usize,
    /// The time of them all.
    pub step_time: Duration,
    /// The median step, waiting included.
    pub median_step: Duration,
    /// The longest step.
    pub worst_step: Duration,
    /// What a step asks of the device.
    pub per_step: PerStep,
    /// The time in each phase. On a card, phases overlap.
    pub phases: Vec<(Phase, Duration)>,
    /// The time in each kernel.
    pub kernels: Vec<KernelTime>,
    /// What holds the run up most, in a line.
    pub verdict: String,
    /// Whether the times are a simulator's, which say nothing about a card.
    pub simulated: bool,
    pub(super) trace: Vec<TraceEvent>,
}

/// A kind of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Loading rows on the host.
    Data,
    /// Copying them to the device.
    Copies,
    /// The forward pass and the loss.
    Forward,
    /// The backward pass, with the update where that is fused into it. A whole-network kernel
    /// counts as this.
    Backward,
    /// The update, where it is not.
    Update,
    /// Summing gradients over devices.
    Exchange,
    /// Scoring the validation set.
    Validation,
    /// Saving results, as [`Session::record_saving`](super::Session::record_saving) was told.
    Saving,
}

/// The time in one kernel, or a few that belong together, on one device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTime {
    /// What it does, such as `layer 0 forward`.
    pub name: String,
    /// What ran it.
    pub device: String,
    /// Its phase.
    pub phase: Phase,
    /// The time of one call.
    pub mean: Duration,
    /// The time of all of them.
    pub total: Duration,
}

/// Means over the steps that were replayed from a graph.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PerStep {
    /// Kernels run.
    pub kernels: f64,
    /// Calls that launch a kernel or a graph.
    pub launch_calls: f64,
    /// Times that the host waits for the device.
    pub host_syncs: f64,
    /// Buffers allocated.
    pub allocations: f64,
    /// Bytes copied to the device.
    pub host_to_device_bytes: f64,
}

#[derive(Clone, Debug)]
pub(super) struct TraceEvent {
    pub name: String,
    pub place: String,
    pub track: &'static str,
    pub start: Duration,
    pub length: Duration,
}

impl Phase {
    /// Every phase.
    pub const ALL: &[Self] = &[
        Self::Data,
        Self::Copies,
        Self::Forward,
        Self::Backward,
        Self::Update,
        Self::Exchange,
        Self::Validation,
        Self::Saving,
    ];

    /// Its name in tables and JSON.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Copies => "copies",
            Self::Forward => "forward",
            Self::Backward => "backward",
            Self::Update => "update",
            Self::Exchange => "exchange",
            Self::Validation => "validation",
            Self::Saving => "saving",
        }
    }

    pub(super) fn is_arithmetic(self) -> bool {
        matches!(self, Self::Forward | Self::Backward | Self::Update)
    }
}

impl PerStep {
    pub(super) fn divided_by(self, steps: f64) -> Self {
        Self {
            kernels: self.kernels / steps,
            launch_calls: self.launch_calls / steps,
            host_syncs: self.host_syncs / steps,
            allocations: self.allocations / steps,
            host_to_device_bytes: self.host_to_device_bytes / steps,
        }
    }
}

impl Profile {
    /// The time in one phase.
    pub fn time_in(&self, phase: Phase) -> Duration {
        self.phases.iter().filter(|(each, _)| *each == phase).map(|(_, time)| *time).sum()
    }

    /// The figures as a JSON object, with times in milliseconds.
    pub fn to_json(&self) -> String {
        let PerStep { kernels, launch_calls, host_syncs, allocations, host_to_device_bytes } =
            self.per_step;
        let phases =
            self.phases.iter().map(|(phase, time)| (phase.name().into(), json!(ms(*time))));
        let by_kernel =
            self.kernels.iter().map(|KernelTime { name, device, phase, mean, total }| {
                json!({
                    "name": name, "device": device, "phase": phase.name(),
                    "mean_ms": ms(*mean), "total_ms": ms(*total),
                })
            });
        let figures = json!({
            "verdict": self.verdict,
            "path": self.path,
            "simulated": self.simulated,
            "steps": self.steps,
            "median_step_ms": ms(self.median_step),
            "worst_step_ms": ms(self.worst_step),
            "per_step": {
                "kernels": kernels, "launch_calls": launch_calls, "host_syncs": host_syncs,
                "allocations": allocations, "host_to_device_bytes": host_to_device_bytes,
            },
            "phases_ms": phases.collect::<serde_json::Map<_, _>>(),
            "kernels": by_kernel.collect::<Vec<_>>(),
        });
        format!("{figures:#}\n")
    }

    /// The start of the run as a timeline, in the Chrome trace format that Perfetto opens.
    pub fn trace_json(&self) -> String {
        let (mut places, mut tracks, mut events) = (Vec::new(), Vec::new(), Vec::new());
        for TraceEvent { name, place, track, start, length } in &self.trace {
            let (pid, new_place) = number(&mut places, place);
            let (tid, new_track) = number(&mut tracks, (place, track));
            let names =
                [(new_place, "process_name", place.as_str()), (new_track, "thread_name", track)];
            for (_, kind, name) in names.into_iter().filter(|(new, ..)| *new) {
                events.push(json!({ "ph": "M", "name": kind, "pid": pid, "tid": tid, "args": { "name": name } }));
            }
            let [ts, dur] = [start, length].map(|time| 1e3 * ms(*time));
            events.push(
                json!({ "ph": "X", "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur }),
            );
        }
        json!({ "traceEvents": events }).to_string()
    }
}

/// The number of `item` in `seen`, from 1, and whether it was new.
fn number<T: PartialEq>(seen: &mut Vec<T>, item: T) -> (usize, bool) {
    let known = seen.iter().position(|each| *each == item);
    if known.is_none() {
        seen.push(item);
    }
    (known.map_or(seen.len(), |index| index + 1), known.is_none())
}

fn ms(time: Duration) -> f64 {
    1e3 * time.as_secs_f64()
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.simulated {
            writeln!(f, "simulated: these times are the simulator's, not a GPU's")?;
        }
        writeln!(f, "{:<30}{:>12}{:>12}  device", "phase and kernel", "total ms", "mean ms")?;
        for (phase, time) in &self.phases {
            writeln!(f, "{:<30}{:>12.1}", phase.name(), ms(*time))?;
            for kernel in self.kernels.iter().filter(|kernel| kernel.phase == *phase) {
                let KernelTime { name, device, mean, total, .. } = kernel;
                writeln!(f, "  {name:<28}{:>12.1}{:>12.3}  {device}", ms(*total), ms(*mean))?;
            }
        }
        let (steps, median, worst) = (self.steps, ms(self.median_step), ms(self.worst_step));
        writeln!(f, "path: {}", self.path)?;
        writeln!(f, "{steps} steps: median {median:.3} ms, worst {worst:.3} ms")?;
        write!(f, "verdict: {}", self.verdict)
    }
}
