//! An optimizer's steps, for a training loop of the caller's own.

use std::ptr::{self, NonNull};

use warpmill::{Batch, Buffer, Error, Mlp, Result, Trainable};

use crate::arguments::{array, need};
use crate::buffer::{WARPMILL_U32, operand, typed, warpmill_buffer};
use crate::mlp::warpmill_mlp;
use crate::optimizer::warpmill_optimizer;
use crate::scorer::warpmill_scorer;
use crate::status::{guarded, warpmill_status};
use crate::stream::warpmill_stream;

/// What an optimizer updates and keeps a state for: either a network, or a buffer of your own.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct warpmill_trainable<'a> {
    /// A network, or null.
    pub mlp: *mut warpmill_mlp,
    /// A whole `WARPMILL_F32` buffer, not a slice or a view; or null.
    pub values: Option<&'a warpmill_buffer>,
    /// The gradient of `values`, equally long. Only a step reads it.
    pub gradient: Option<&'a warpmill_buffer>,
}

/// What a [`warpmill_trainable`] names.
pub(crate) enum Named<'a> {
    Network(&'a mut Mlp),
    Buffer(Buffer<f32>),
}

impl<'a> warpmill_trainable<'a> {
    /// # Safety
    /// `mlp` is null, or a handle that nothing else uses meanwhile.
    pub(crate) unsafe fn named(self) -> Result<Named<'a>> {
        match (NonNull::new(self.mlp), self.values) {
            // SAFETY: passed on from the caller.
            (Some(mut mlp), None) => Ok(Named::Network(&mut unsafe { mlp.as_mut() }.0)),
            // An optimizer knows a buffer by its allocation, so parts of one would share a state.
            (None, Some(values)) if values.is_part => {
                Err(Error::invalid("`values` is a slice or a view; give it a buffer of its own"))
            }
            (None, Some(_)) => typed("values", self.values).map(Named::Buffer),
            _ => Err(Error::invalid("a warpmill_trainable has either `mlp` or `values`")),
        }
    }

    fn handles(&self) -> (*mut warpmill_mlp, Option<*const warpmill_buffer>) {
        (self.mlp, self.values.map(ptr::from_ref))
    }
}

/// Updates the network from its stored gradients, such as those of `warpmill_mlp_backward`.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_optimizer_step(
    stream: Option<&warpmill_stream>,
    optimizer: Option<&mut warpmill_optimizer>,
    mlp: Option<&mut warpmill_mlp>,
) -> warpmill_status {
    guarded(|| need!(optimizer).running.step(&need!(stream).0, &mut need!(mlp).0))
}

/// Updates `count` different networks and buffers in one step. Clipping goes by the norm of them all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpmill_optimizer_step_all(
    stream: Option<&warpmill_stream>,
    optimizer: Option<&mut warpmill_optimizer>,
    all: *const warpmill_trainable<'_>,
    count: usize,
) -> warpmill_status {
    guarded(|| {
        // SAFETY: the header's contract.
        let all = unsafe { array("all", all, count) }?;
        let mut operands = Vec::new();
        for (index, it) in all.iter().enumerate() {
            if let Some(first) = all[..index].iter().position(|old| old.handles() == it.handles()) {
                return Err(Error::invalid(format!("items {first} and {index} are the same")));
            }
            let gradient = it.values.map(|_| typed::<f32>("gradient", it.gradient));
            // SAFETY: the header's contract, and no earlier item borrows this network.
            operands.push((unsafe { it.named() }?, gradient.transpose()?));
        }
        let all = operands.iter_mut().filter_map(|(named, gradient)| match named {
            Named::Network(mlp) => Some(Trainable::from(&mut **mlp)),
            Named::Buffer(values) => gradient.as_ref().map(|it| Trainable::buffer(values, it)),
        });
        need!(optimizer).running.step_all(&need!(stream).0, all)
    })
}

/// One fused step on a batch that is on the device: forward, loss, backward and update. The scorer
/// has the objective, and adds the batch's loss to its totals. `targets` and `weights`, which may be
/// null, are as for `warpmill_scorer_add_weighted`. Gradients are stored only if they are clipped.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_optimizer_train_step(
    stream: Option<&warpmill_stream>,
    optimizer: Option<&mut warpmill_optimizer>,
    mlp: Option<&mut warpmill_mlp>,
    scorer: Option<&mut warpmill_scorer>,
    features: Option<&warpmill_buffer>,
    targets: Option<&warpmill_buffer>,
    weights: Option<&warpmill_buffer>,
) -> warpmill_status {
    train_step(stream, optimizer, mlp, scorer, [features, targets, weights], None)
}

/// `warpmill_optimizer_train_step` on `rows` of the given rows, drawn at random on the device, with
/// replacement. `seed` and the optimizer's count of steps decide which.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_optimizer_train_step_sampled(
    stream: Option<&warpmill_stream>,
    optimizer: Option<&mut warpmill_optimizer>,
    mlp: Option<&mut warpmill_mlp>,
    scorer: Option<&mut warpmill_scorer>,
    features: Option<&warpmill_buffer>,
    targets: Option<&warpmill_buffer>,
    weights: Option<&warpmill_buffer>,
    rows: usize,
    seed: u64,
) -> warpmill_status {
    train_step(stream, optimizer, mlp, scorer, [features, targets, weights], Some((rows, seed)))
}

fn train_step(
    stream: Option<&warpmill_stream>,
    optimizer: Option<&mut warpmill_optimizer>,
    mlp: Option<&mut warpmill_mlp>,
    scorer: Option<&mut warpmill_scorer>,
    [features, targets, weights]: [Option<&warpmill_buffer>; 3],
    sample: Option<(usize, u64)>,
) -> warpmill_status {
    guarded(|| {
        let (features, weights) = (operand!(features: f32), operand!(weights?: f32));
        let (classes, values);
        let batch = if need!(targets).dtype == WARPMILL_U32 {
            classes = operand!(targets: u32);
            Batch::new(&features, &classes)
        } else {
            values = operand!(targets: f32);
            Batch::new(&features, &values)
        };
        let batch = weights.iter().fold(batch, Batch::weights);
        let batch = sample.map_or(batch, |(rows, seed)| batch.sample(rows, seed));
        let (mlp, scorer) = (&mut need!(mlp).0, &mut need!(scorer).0);
        need!(optimizer).running.train_step(&need!(stream).0, mlp, scorer, batch)
    })
}

/// `warpmill_mlp_backward_to_input` and `warpmill_optimizer_step` fused, for a loss of your own.
/// `input_gradient` may be null. The parameters' gradients are stored only if they are clipped.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_optimizer_backward_step(
    stream: Option<&warpmill_stream>,
    optimizer: Option<&mut warpmill_optimizer>,
    mlp: Option<&mut warpmill_mlp>,
    output_gradient: Option<&warpmill_buffer>,
    input_gradient: Option<&warpmill_buffer>,
) -> warpmill_status {
    guarded(|| {
        let (stream, optimizer) = (&need!(stream).0, &mut need!(optimizer).running);
        let (mlp, gradient) = (&mut need!(mlp).0, operand!(output_gradient: f32));
        match operand!(input_gradient?: f32) {
            Some(mut input) => optimizer.backward_step_to_input(stream, mlp, &gradient, &mut input),
            None => optimizer.backward_step(stream, mlp, &gradient),
        }
    })
}
