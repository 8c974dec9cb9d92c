//! The step count and the learning rate, kept on the device so that a graph can take many steps.

use std::sync::{Arc, Mutex};

use warpmill_formulas::Step;
use warpmill_formulas::random::Sequence;

use super::Settings;
use crate::backend::command::{Advance, OptimizerCounter, SeedCounter};
use crate::backend::lock;
use crate::buffer::ReadOnly;
use crate::nn::StepOperand;
use crate::stream::CommandList;
use crate::{Buffer, Mlp, Result, Stream, ViewMut, ops};

/// The learning rate that has been set since a step was last captured. Replays take it.
pub(super) type ReplayRate = Arc<Mutex<Option<f64>>>;

pub(super) struct Counter {
    /// The steps taken.
    pub count: Buffer<u64>,
    /// What the kernels of the step being taken read.
    step: Buffer<Step>,
    /// Shared with the graphs that were captured at this rate.
    rate: Arc<DeviceRate>,
}

/// Where a step's seed comes from.
#[derive(Clone, Copy)]
pub(super) enum Seeds<'a> {
    Unused,
    /// The network's own seed and count of passes, if it has dropout.
    Network(&'a Mlp),
    /// This seed and the optimizer's count. Files keep that, so a resumed run draws on as before.
    Sample(u64),
}

struct DeviceRate {
    buffer: ReadOnly<f64>,
    /// The same buffer, and the rate in it.
    writer: Mutex<(Buffer<f64>, f64)>,
}

impl Counter {
    pub fn new(stream: &Stream, settings: &Settings) -> Result<Self> {
        let rate = DeviceRate::new(stream, settings.rate)?;
        Ok(Self { count: stream.zeros(1)?, step: stream.zeros(1)?, rate })
    }

    /// Puts the rate of the next step on the device, and leaves that of any graph as it is.
    pub fn set_rate(
        &mut self,
        stream: &Stream,
        settings: &Settings,
        replay_rate: &ReplayRate,
    ) -> Result<()> {
        let capturing = stream.is_capturing();
        if !capturing && Arc::strong_count(&self.rate) == 1 {
            return self.rate.set(stream, settings.rate);
        }
        if lock(&self.rate.writer).1 != settings.rate {
            self.rate = DeviceRate::new(stream, settings.rate)?;
        }
        if capturing {
            *lock(replay_rate) = None;
            let (settings, wanted, ours) = (*settings, replay_rate.clone(), self.rate.clone());
            stream.before_replay(move |stream| {
                let Some(rate) = *lock(&wanted) else { return Ok(()) };
                Settings { rate, ..settings }.check().and_then(|()| ours.set(stream, rate))
            });
        }
        Ok(())
    }

    /// Adds to `list` the start of a step. The caller has this counter, and any network in `seeds`,
    /// to itself.
    pub fn describe_advance<'a>(
        &'a self,
        list: &mut CommandList<'a>,
        settings: &Settings,
        seeds: Seeds<'a>,
    ) -> Result<StepOperand<'a>> {
        list.push(|operation| {
            let count = operation.write("the optimizer", ViewMut(self.count.view()))?;
            let rate = operation.read("the optimizer", self.rate.buffer.view())?;
            let optimizer = Some(OptimizerCounter { formula: settings.formula(), rate, count });
            let seed = match seeds {
                Seeds::Unused => None,
                Seeds::Network(mlp) => mlp.describe_seeds(operation)?,
                Seeds::Sample(seed) => Some(SeedCounter { seeds: Sequence::new(seed), count }),
            };
            let step = operation.write("the optimizer", ViewMut(self.step.view()))?;
            Ok(Advance { optimizer, seed, step })
        })?;
        Ok(StepOperand(Some(self.step.view())))
    }
}

impl DeviceRate {
    fn new(stream: &Stream, rate: f64) -> Result<Arc<Self>> {
        let buffer = stream.upload(&[rate])?;
        Ok(Arc::new(Self { buffer: buffer.read_only(), writer: Mutex::new((buffer, rate)) }))
    }

    /// The rate is a kernel's argument, so the host waits for nothing.
    fn set(&self, stream: &Stream, rate: f64) -> Result<()> {
        let (buffer, held) = &mut *lock(&self.writer);
        if *held != rate {
            ops::fill(stream, rate, buffer)?;
            *held = rate;
        }
        Ok(())
    }
}
