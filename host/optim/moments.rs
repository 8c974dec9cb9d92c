//! An optimizer's running averages on a device, and the update from stored gradients.

use warpmill_formulas::RuleKind;

use super::{Settings, Trainable};
use crate::backend::command::{Clip, Optimize, SumSquares};
use crate::nn::{HostTensors, Packing, StepOperand, UpdateOperands};
use crate::stream::CommandList;
use crate::{Buffer, Error, Result, Stream, View, ViewMut, ops};

/// The moments of one network or buffer, laid out as its buckets.
pub(crate) struct Moments {
    pub kind: RuleKind,
    pub(super) packings: Vec<Packing>,
    /// Those that the rule does not keep are empty.
    buffers: Vec<[Buffer<f32>; 2]>,
    /// Room for each bucket's sum of squares, which is free between steps.
    pub squares: Buffer<f64>,
}

/// One of the things that a step updates. Whoever makes one has the moments to itself.
pub(crate) struct Participant<'a> {
    pub trainable: Trainable<'a>,
    pub moments: &'a Moments,
    pub step: StepOperand<'a>,
}

impl Moments {
    pub fn zeros(stream: &Stream, kind: RuleKind, packings: Vec<Packing>) -> Result<Self> {
        let buffers = packings.iter().map(|Packing(layout)| {
            let moment =
                |index| stream.zeros(if index < kind.moments() { layout.len() } else { 0 });
            Ok([moment(0)?, moment(1)?])
        });
        let buffers = buffers.collect::<Result<_>>()?;
        Ok(Self { kind, squares: stream.zeros(packings.len())?, packings, buffers })
    }

    pub fn operands(&self, settings: &Settings) -> UpdateOperands<'_> {
        UpdateOperands { rule: settings.rule(), moments: &self.buffers }
    }

    /// Each moment that the rule keeps.
    pub fn read(&self, stream: &Stream) -> Result<Vec<HostTensors>> {
        let moment = |index: usize| {
            let buffers = self.buffers.iter().map(|both| both[index].view());
            Packing::read_all(stream, self.packings.iter().copied().zip(buffers))
        };
        (0..self.kind.moments()).map(moment).collect()
    }

    /// `moments` are this rule's, and have the right shapes.
    pub fn write(&mut self, stream: &Stream, moments: &[HostTensors]) -> Result<()> {
        moments.iter().enumerate().try_for_each(|(index, tensors)| {
            let buffers = self.buffers.iter_mut().map(|both| &mut both[index]);
            Packing::write_all(stream, self.packings.iter().copied().zip(buffers), tensors)
        })
    }

    /// Multiplies SGD's momentum by `factor`. Other rules have none.
    pub fn scale_momentum(&mut self, stream: &Stream, factor: f32) -> Result<()> {
        if self.kind.moments() != 1 {
            return Ok(());
        }
        let mut buffers = self.buffers.iter_mut();
        buffers.try_for_each(|[momentum, _]| ops::scale_in_place(stream, factor, momentum))
    }

    /// Adds to `list` the update of one network from its stored gradients.
    pub fn describe_update<'a>(
        &'a self,
        list: &mut CommandList<'a>,
        settings: &Settings,
        trainable: Trainable<'a>,
        step: StepOperand<'a>,
    ) -> Result<()> {
        describe_updates(list, settings, &[Participant { trainable, moments: self, step }])
    }
}

/// Adds to `list` the clipping of all the gradients together, if asked, and every update.
///
/// The first participant's `squares` have room for the buckets of all.
pub(super) fn describe_updates<'a>(
    list: &mut CommandList<'a>,
    settings: &Settings,
    participants: &[Participant<'a>],
) -> Result<()> {
    let buckets = || {
        let each = participants.iter();
        each.flat_map(|it| it.trainable.trained_buckets().map(move |bucket| (it, bucket)))
    };
    let mut clip = None;
    if let (Some(max_norm), Some(first)) = (settings.clip_norm, participants.first()) {
        let squares = first.moments.squares.slice(..buckets().count())?;
        for ((it, bucket), sum) in buckets().zip(squares.chunks(1)) {
            sum_squares(list, it.trainable.gradient(bucket)?, ViewMut(sum))?;
        }
        clip = Some((squares, max_norm as f32));
    }
    buckets().try_for_each(|(Participant { trainable, moments, step }, bucket)| {
        let (owner, update) = (trainable.owner, moments.operands(settings));
        let (Packing(layout), values) = owner.bucket(bucket);
        list.push(|operation| {
            let clip = clip.map(|(squares, max_norm)| {
                Ok::<_, Error>(Clip {
                    squares: operation.read("the optimizer", squares)?,
                    max_norm,
                })
            });
            Ok(Optimize {
                clip: clip.transpose()?,
                weights: operation.write(owner.name(), ViewMut(values.view()))?,
                gradient: operation.read("gradient", trainable.gradient(bucket)?)?,
                update: update.describe(operation, bucket, owner.rules(bucket), *step)?,
                layout: layout.bias.then_some(layout),
            })
        })
    })
}

/// Adds to `list` the sum of the squares of `values`, into the one element of `sum`.
pub(crate) fn sum_squares<'a>(
    list: &mut CommandList<'a>,
    values: View<'a, f32>,
    sum: ViewMut<'a, f64>,
) -> Result<()> {
    list.push(|operation| {
        let values = operation.read("gradient", values)?;
        Ok(SumSquares { values, sum: operation.write("the optimizer", sum)? })
    })
}
