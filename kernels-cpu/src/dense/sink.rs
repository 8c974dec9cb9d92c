//! Where the tasks of a backward pass put their parts of the parameters' gradient.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use super::{GradientSink, Layout};
use crate::Isa;
use crate::optimize::Updater;
use crate::rows::TILE_LEN;
use crate::simd::{self, Vector, with_vector};

/// A [`GradientSink`] that tasks can share. Offsets count from the start of the layer's buffer.
#[derive(Clone, Copy)]
pub(crate) struct Sinks<'a> {
    /// A parameter has its old value until its gradient is put.
    pub parameters: *const f32,
    /// None if the weight's gradient is not wanted.
    pub weight: Option<Sink<'a>>,
    /// None if the bias's gradient is not wanted, or there is no bias.
    pub bias: Option<Sink<'a>>,
}

// SAFETY: whoever reads a parameter shows that no other task is putting its gradient.
unsafe impl Sync for Sinks<'_> {}

impl<'a> Sinks<'a> {
    /// Also zeros the stored gradient of a frozen tensor, which is then not wanted.
    ///
    /// # Panics
    /// A buffer's length is not the layout's.
    pub fn new(sink: GradientSink<'a>, layout: Layout) -> Self {
        let ([weight, bias], parameters) = match sink {
            GradientSink::Discard { weights } => {
                layout.check(weights.len());
                ([None; 2], weights.as_ptr())
            }
            GradientSink::Store { weights, gradient, accumulate, frozen } => {
                layout.check(weights.len());
                layout.check(gradient.len());
                for panel in gradient.chunks_mut(layout.offset(1, 0).max(1)) {
                    let (weight, bias) = panel.split_at_mut(layout.offset(0, layout.inputs));
                    for (part, _) in [weight, bias].into_iter().zip(frozen).filter(|pair| pair.1) {
                        part.fill(0.0);
                    }
                }
                let gradient = gradient.as_mut_ptr();
                let store = Sink::Store { gradient, accumulate, borrow: PhantomData };
                (frozen.map(|frozen| (!frozen).then_some(store)), weights.as_ptr())
            }
            GradientSink::Update { weights, update } => {
                layout.check(weights.len());
                let (updaters, parameters) = Updater::for_tensors(update, weights);
                (updaters.map(|updater| updater.map(Sink::Update)), parameters)
            }
        };
        Self { parameters, weight, bias: bias.filter(|_| layout.bias) }
    }

    /// Adds up the `parts` in order, and puts the total as the gradient of the parameters in `range`.
    ///
    /// # Safety
    /// The parts hold sums in `layout`. No other thread uses that range of them or of the parameters.
    pub unsafe fn put_total(
        &self,
        isa: Isa,
        layout: Layout,
        range: Range<usize>,
        parts: PartialSums,
    ) {
        let mut start = range.start;
        while start < range.end {
            let (tensor, end) = layout.tensor_at(start);
            let len = (end.min(range.end) - start).min(TILE_LEN);
            if let Some(sink) = [&self.weight, &self.bias][tensor] {
                // SAFETY: the caller vouches for the range, and `isa` proves its own vector.
                unsafe {
                    let total = slice::from_raw_parts_mut(parts.first.add(start), len);
                    isa.vectorize(
                        #[inline(always)]
                        || {
                            for part in 1..parts.count {
                                let sums = parts.first.add(part * parts.stride + start);
                                let sums = slice::from_raw_parts(sums, len);
                                total.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
                            }
                        },
                    );
                    with_vector!(isa, V = F32 => sink.put_slice::<V>(start, total));
                }
            }
            start += len;
        }
    }
}

/// The gradients of `count` parts of a batch, which lie `stride` elements apart.
#[derive(Clone, Copy)]
pub(crate) struct PartialSums {
    /// The first part, which is overwritten with the total.
    pub first: *mut f32,
    pub stride: usize,
    pub count: usize,
}

/// What takes one tensor's gradient.
#[derive(Clone, Copy)]
pub(crate) enum Sink<'a> {
    Store { gradient: *mut f32, accumulate: bool, borrow: PhantomData<&'a mut [f32]> },
    Update(Updater<'a>),
}

// SAFETY: whoever writes through it shows that tasks are disjoint.
unsafe impl Sync for Sink<'_> {}

impl Sink<'_> {
    /// Asks for the memory that putting `count` elements will touch.
    #[inline(always)]
    pub fn prefetch(&self, offset: usize, count: usize) {
        match self {
            Self::Store { gradient, .. } => simd::prefetch(gradient.wrapping_add(offset), count),
            Self::Update(updater) => updater.prefetch(offset, count),
        }
    }

    /// Takes the gradient of the parameters from `offset` on.
    ///
    /// # Safety
    /// They exist, and no other thread uses them.
    #[inline(always)]
    pub unsafe fn put<V: Vector<Element = f32>>(&self, offset: usize, sums: &[V]) {
        // SAFETY: the same contract; the gradient is as long as the weights.
        unsafe {
            match *self {
                Self::Store { gradient, accumulate: false, .. } => {
                    for (at, sum) in sums.iter().enumerate() {
                        sum.store(gradient.add(offset + at * V::LANES));
                    }
                }
                Self::Store { gradient, accumulate: true, .. } => {
                    for (at, sum) in sums.iter().enumerate() {
                        let place = gradient.add(offset + at * V::LANES);
                        V::load(place).mul_add(V::splat(1.0), *sum).store(place);
                    }
                }
                Self::Update(ref updater) => updater.apply(offset, sums),
            }
        }
    }

    /// [`Self::put`] from memory, of any length. The processor must have `V`.
    pub unsafe fn put_slice<V: Vector<Element = f32>>(&self, offset: usize, sums: &[f32]) {
        // SAFETY: the same contract; the gradient is as long as the weights.
        unsafe {
            match *self {
                Self::Store { gradient, accumulate: false, .. } => {
                    gradient.add(offset).copy_from_nonoverlapping(sums.as_ptr(), sums.len())
                }
                Self::Store { gradient, accumulate: true, .. } => {
                    let stored = slice::from_raw_parts_mut(gradient.add(offset), sums.len());
                    V::enter(
                        #[inline(always)]
                        move || stored.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum),
                    );
                }
                Self::Update(ref updater) => updater.apply_slice::<V>(offset, sums, 1.0),
            }
        }
    }
}
