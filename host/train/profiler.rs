//! Timing a run without holding it up: events are queued as it goes, and read when an epoch ends.
//!
//! A graph hides its kernels, so one step in [`SAMPLING`] is run kernel by kernel instead.

use std::time::{Duration, Instant};

use super::plan::Launch;
use super::tally::{Span, Tally};
use super::{Phase, Profile};
use crate::backend::Activity;
use crate::nn::{Instruction, NodeName};
use crate::{Device, Event, Result, Stream};

/// A prime, so that the sample does not keep step with the length of an epoch.
const SAMPLING: usize = 17;

/// Does nothing but run the work, unless a profile was asked for.
pub(super) struct Profiler(Option<Box<Recorder>>);

/// What a piece of work is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Label {
    pub phase: Phase,
    pub name: &'static str,
    pub node: Option<NodeName>,
}

struct Recorder {
    began: Instant,
    tally: Tally,
    /// For each device, an event that happened a known time after `began`.
    origins: Vec<(Device, Event, Duration)>,
    queued: Vec<Queued>,
    /// Each of this epoch's launches, and its end on the first device.
    launches: Vec<(Launch, Event)>,
    steps: usize,
    before_launch: Activity,
    sampling: bool,
}

struct Queued {
    device: Device,
    label: Label,
    sampled: bool,
    events: [Event; 2],
}

impl Label {
    pub fn new(phase: Phase, name: &'static str) -> Self {
        Self { phase, name, node: None }
    }

    pub fn of(instruction: &Instruction) -> Self {
        let (node, name) = instruction.label();
        let backward = matches!(
            instruction,
            Instruction::Backward(_)
                | Instruction::Gradients(_)
                | Instruction::EncodeBackward { .. }
                | Instruction::Network(_)
        );
        Self { phase: if backward { Phase::Backward } else { Phase::Forward }, name, node }
    }
}

impl Profiler {
    pub fn off() -> Self {
        Self(None)
    }

    pub fn on() -> Self {
        Self(Some(Box::new(Recorder {
            began: Instant::now(),
            tally: Tally::default(),
            origins: Vec::new(),
            queued: Vec::new(),
            launches: Vec::new(),
            steps: 0,
            before_launch: Activity::default(),
            sampling: false,
        })))
    }

    /// Says which of an epoch's steps to time kernel by kernel, if the next one is `first`.
    pub fn samples_from(&self, first: usize) -> impl Fn(usize) -> bool + Clone + use<> {
        let taken = self.0.as_ref().map(|recorder| recorder.steps);
        move |step| taken.is_some_and(|taken| (taken + (step - first)) % SAMPLING == 1)
    }

    /// Whether this step's kernels are being timed.
    pub fn is_sampling(&self) -> bool {
        self.0.as_ref().is_some_and(|recorder| recorder.sampling)
    }

    /// Times what `work` queues on `stream`, if this step is sampled.
    pub fn sampled(
        &mut self,
        stream: &Stream,
        label: Label,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if self.is_sampling() { self.on_stream(stream, label, true, work) } else { work() }
    }

    /// Times what `work` queues on `stream`.
    pub fn every_step(
        &mut self,
        stream: &Stream,
        label: Label,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.on_stream(stream, label, false, work)
    }

    /// Times work that has ended when it returns: `device`'s, or with none the host's.
    pub fn awaited<R>(
        &mut self,
        device: Option<Device>,
        label: Label,
        work: impl FnOnce() -> R,
    ) -> R {
        let Some(recorder) = &mut self.0 else { return work() };
        let start = recorder.began.elapsed();
        let result = work();
        let length = recorder.began.elapsed() - start;
        recorder.tally.add(Span { device, label, sampled: false, start, length });
        result
    }

    /// Adds work that the host did, on any thread, and that the caller has timed.
    pub fn add_timed(&mut self, label: Label, began: Instant, length: Duration) {
        if let Some(recorder) = &mut self.0 {
            let start = began.saturating_duration_since(recorder.began);
            // No work is longer than the run, and so the sums cannot overflow.
            let length = length.min(recorder.began.elapsed());
            recorder.tally.add(Span { device: None, label, sampled: false, start, length });
        }
    }

    /// `streams` has one stream of each device, the one that steps are timed on first.
    pub fn begin_epoch<'a>(&mut self, streams: impl Iterator<Item = &'a Stream>) -> Result<()> {
        let Some(recorder) = &mut self.0 else { return Ok(()) };
        recorder.origins.clear();
        for stream in streams {
            let origin = stream.record()?;
            origin.synchronize()?;
            recorder.origins.push((stream.device().clone(), origin, recorder.began.elapsed()));
        }
        Ok(())
    }

    pub fn begin_launch(&mut self, stream: &Stream, launch: &Launch) {
        if let Some(recorder) = &mut self.0 {
            recorder.sampling = launch.is_sampled;
            recorder.before_launch = stream.activity();
            recorder.tally.begin_steps(launch.steps.len());
        }
    }

    pub fn end_launch(&mut self, stream: &Stream, launch: &Launch) -> Result<()> {
        let Some(recorder) = &mut self.0 else { return Ok(()) };
        recorder.launches.push((launch.clone(), stream.record()?));
        if !launch.is_sampled {
            recorder.tally.add_activity(recorder.before_launch, stream.activity());
        }
        recorder.steps += launch.steps.len();
        recorder.sampling = false;
        Ok(())
    }

    /// Reads the events, which waits for them.
    pub fn end_epoch(&mut self) -> Result<()> {
        let Some(recorder) = &mut self.0 else { return Ok(()) };
        let Recorder { tally, origins, queued, launches, .. } = &mut **recorder;
        let span = |device: &Device, label, sampled, [start, end]: [&Event; 2]| -> Result<Span> {
            let (_, origin, offset) =
                origins.iter().find(|(known, ..)| known == device).unwrap_or(&origins[0]);
            let (start, length) = (*offset + start.since(origin)?, end.since(start)?);
            Ok(Span { device: Some(device.clone()), label, sampled, start, length })
        };
        for Queued { device, label, sampled, events } in queued.drain(..) {
            tally.add(span(&device, label, sampled, events.each_ref())?);
        }
        let (device, mut start, _) = origins[0].clone();
        for (Launch { steps, is_sampled, .. }, end) in launches.drain(..) {
            let label = Label::new(Phase::Forward, "step");
            tally.add_steps(span(&device, label, is_sampled, [&start, &end])?, steps.len());
            start = end;
        }
        Ok(())
    }

    /// Of steps that ran these `instructions`.
    pub fn report(&self, instructions: &[Instruction]) -> Option<Profile> {
        let is_fused = instructions.iter().any(|it| matches!(it, Instruction::Network(_)));
        let path = if is_fused { "whole-network kernel" } else { "layer by layer" };
        self.0.as_ref().map(|recorder| recorder.tally.report(path))
    }

    fn on_stream(
        &mut self,
        stream: &Stream,
        label: Label,
        sampled: bool,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(recorder) = &mut self.0 else { return work() };
        let start = stream.record()?;
        work()?;
        let events = [start, stream.record()?];
        recorder.queued.push(Queued { device: stream.device().clone(), label, sampled, events });
        Ok(())
    }
}
