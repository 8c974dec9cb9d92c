//! Optimizer updates, and the sum of squares that gradient clipping needs.

use std::marker::PhantomData;

use warpmill_formulas::{Rule, RuleKind, Step, TensorRule};

use crate::dense::Layout;
use crate::partition::{Cut, TaskPartition};
use crate::pool::SharedPtr;
use crate::simd::{self, MAX_LANES, Vector, with_vector};
use crate::{Isa, Pool};

/// What updating one vector of weights costs, in multiply-adds: a square root and a division.
pub(crate) const UPDATE_WORK: usize = 20;

/// [`Rule::update`] for every parameter of a layer.
#[derive(Debug)]
pub struct Update<'a> {
    /// The rule.
    pub rule: Rule,
    /// This step's values.
    pub step: Step,
    /// As long as the weights. Those that the rule does not keep are ignored.
    pub moments: [&'a mut [f32]; 2],
    /// For the weight and the bias.
    pub tensors: [TensorRule; 2],
}

impl Update<'_> {
    /// Updates `weights` from `gradient` times `factor`. With no `layout`, none of them is a bias.
    ///
    /// # Panics
    /// The lengths differ, or are not the layout's.
    pub fn run(
        self,
        pool: &Pool,
        isa: Isa,
        weights: &mut [f32],
        layout: Option<Layout>,
        gradient: &[f32],
        factor: f32,
    ) {
        assert_eq!(weights.len(), gradient.len());
        layout.inspect(|layout| layout.check(weights.len()));
        let layout = layout.filter(|_| self.tensors[0] != self.tensors[1]);
        let (updaters, _) = Updater::for_tensors(self, weights);
        let partition =
            TaskPartition::flushing(pool, isa, gradient.len() / MAX_LANES * UPDATE_WORK);
        with_vector!(isa, V = F32 => partition.for_each_range(gradient.len(), MAX_LANES, &|range| {
            let mut start = range.start;
            while start < range.end {
                let (tensor, end) = layout.map_or((0, range.end), |layout| layout.tensor_at(start));
                let end = end.min(range.end);
                if let Some(updater) = &updaters[tensor] {
                    // SAFETY: `isa` proves its vector, and the tasks' ranges are disjoint.
                    unsafe { updater.apply_slice::<V>(start, &gradient[start..end], factor) };
                }
                start = end;
            }
        }));
    }
}

/// An [`Update`] for one tensor, and the weights, of which each task changes its own.
#[derive(Clone, Copy)]
pub(crate) struct Updater<'a> {
    rule: Rule,
    step: Step,
    /// [`TensorRule::sparse`], which [`Self::apply`] ignores: only tables have it.
    sparse: bool,
    weights: *mut f32,
    moments: [*mut f32; 2],
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: whoever writes through it shows that tasks are disjoint.
unsafe impl Sync for Updater<'_> {}

impl<'a> Updater<'a> {
    /// For the weight and the bias; none for a frozen one. Both count offsets from `weights`' start.
    /// Also gives that start, through which the weights can be read meanwhile.
    pub fn for_tensors(
        update: Update<'a>,
        weights: &'a mut [f32],
    ) -> ([Option<Self>; 2], *const f32) {
        let Update { rule, step, moments, tensors } = update;
        assert!(moments[..rule.kind.moments()].iter().all(|kept| kept.len() == weights.len()));
        let (weights, moments) = (weights.as_mut_ptr(), moments.map(<[f32]>::as_mut_ptr));
        let updaters = tensors.map(|tensor| {
            let (rule, step) = tensor.adjust(rule, step);
            let (sparse, borrow) = (tensor.sparse, PhantomData);
            (!tensor.frozen).then_some(Self { rule, step, sparse, weights, moments, borrow })
        });
        (updaters, weights)
    }

    /// Asks for `count` parameters and their moments.
    #[inline(always)]
    pub fn prefetch(&self, offset: usize, count: usize) {
        simd::prefetch_to_write(self.weights.wrapping_add(offset), count);
        for (number, moment) in self.moments.into_iter().enumerate() {
            if number < self.rule.kind.moments() {
                simd::prefetch(moment.wrapping_add(offset), count);
            }
        }
    }

    /// Updates the parameters from `offset` on, from a gradient in registers.
    ///
    /// # Safety
    /// They exist, and no other thread uses them.
    #[inline(always)]
    pub unsafe fn apply<V: Vector<Element = f32>>(&self, offset: usize, gradient: &[V]) {
        // SAFETY: the same contract.
        unsafe { self.apply_unless(offset, gradient, |_| false) }
    }

    /// [`Self::apply`], but a parameter whose gradient is `skipped` keeps its value and moments.
    #[inline(always)]
    unsafe fn apply_unless<V: Vector<Element = f32>>(
        &self,
        offset: usize,
        gradient: &[V],
        skipped: impl Fn(f32) -> bool,
    ) {
        // SAFETY: the same contract. Each arm has a constant rule, and so no branches.
        unsafe {
            match self.rule.kind {
                RuleKind::Sgd => self.apply_kind(RuleKind::Sgd, offset, gradient, skipped),
                RuleKind::Momentum => {
                    self.apply_kind(RuleKind::Momentum, offset, gradient, skipped)
                }
                RuleKind::Nesterov => {
                    self.apply_kind(RuleKind::Nesterov, offset, gradient, skipped)
                }
                RuleKind::Adam => self.apply_kind(RuleKind::Adam, offset, gradient, skipped),
            }
        }
    }

    #[inline(always)]
    unsafe fn apply_kind<V: Vector<Element = f32>>(
        &self,
        kind: RuleKind,
        offset: usize,
        gradient: &[V],
        skipped: impl Fn(f32) -> bool,
    ) {
        let rule = Rule { kind, ..self.rule };
        for (at, gradient) in gradient.iter().enumerate() {
            let offset = offset + at * V::LANES;
            // SAFETY: the caller vouches for the range, and the moments that are kept were checked.
            unsafe {
                let mut weights = V::load(self.weights.add(offset)).to_array();
                let mut moments = [[0.0; MAX_LANES]; 2];
                for (lanes, moment) in moments.iter_mut().zip(self.moments).take(kind.moments()) {
                    *lanes = V::load(moment.add(offset)).to_array();
                }
                let ([first, second], gradient) = (&mut moments, gradient.to_array());
                for lane in 0..V::LANES {
                    let old @ [weight, mut a, mut b] = [weights[lane], first[lane], second[lane]];
                    let weight = rule.update(&self.step, weight, gradient[lane], &mut a, &mut b);
                    [weights[lane], first[lane], second[lane]] =
                        if skipped(gradient[lane]) { old } else { [weight, a, b] };
                }
                V::load(weights.as_ptr()).store(self.weights.add(offset));
                for (lanes, moment) in moments.iter().zip(self.moments).take(kind.moments()) {
                    V::load(lanes.as_ptr()).store(moment.add(offset));
                }
            }
        }
    }

    /// [`Self::apply`] from a gradient in memory, times `factor`.
    pub unsafe fn apply_slice<V: Vector<Element = f32>>(
        &self,
        offset: usize,
        gradient: &[f32],
        factor: f32,
    ) {
        let updater = *self;
        // SAFETY: the caller vouches for `V` and for the range.
        unsafe {
            V::enter(
                #[inline(always)]
                move || {
                    if updater.sparse {
                        return updater.apply_nonzero::<V>(offset, gradient, factor);
                    }
                    for (at, lanes) in gradient.chunks_exact(V::LANES).enumerate() {
                        let gradient = V::load(lanes.as_ptr()).mul(V::splat(factor));
                        updater.apply(offset + at * V::LANES, &[gradient]);
                    }
                },
            );
            let whole = gradient.len() / V::LANES * V::LANES;
            for (at, gradient) in gradient[whole..].iter().enumerate() {
                self.apply_one(offset + whole + at, gradient * factor);
            }
        }
    }

    /// The whole vectors of a sparse [`Self::apply_slice`].
    #[inline(always)]
    unsafe fn apply_nonzero<V: Vector<Element = f32>>(
        &self,
        offset: usize,
        gradient: &[f32],
        factor: f32,
    ) {
        /// The zeros that are skipped together. A branch for each vector would often be mispredicted.
        const RUN: usize = 4 * MAX_LANES;

        for (number, run) in gradient.chunks(RUN).enumerate() {
            if run.iter().fold(0, |bits, value| bits | value.to_bits()) == 0 {
                continue;
            }
            for (at, lanes) in run.chunks_exact(V::LANES).enumerate() {
                // SAFETY: the caller vouches for `V` and for the range.
                unsafe {
                    let gradient = [V::load(lanes.as_ptr()).mul(V::splat(factor))];
                    let offset = offset + number * RUN + at * V::LANES;
                    self.apply_unless(offset, &gradient, |lane| lane == 0.0);
                }
            }
        }
    }

    /// [`Self::apply_slice`] for one parameter.
    #[inline]
    pub unsafe fn apply_one(&self, offset: usize, gradient: f32) {
        if self.sparse && gradient == 0.0 {
            return;
        }
        let kept = &self.moments[..self.rule.kind.moments()];
        // SAFETY: the caller vouches for the offset, and the moments that are kept were checked.
        unsafe {
            let mut moments = [0, 1].map(|m| kept.get(m).map_or(0.0, |kept| *kept.add(offset)));
            let ([first, second], weight) = (&mut moments, self.weights.add(offset));
            *weight = self.rule.update(&self.step, *weight, gradient, first, second);
            kept.iter().zip(moments).for_each(|(kept, moment)| *kept.add(offset) = moment);
        }
    }
}

/// The sum of the squares of `values`, with the same bits on any threads and instruction set.
pub fn sum_squares(pool: &Pool, isa: Isa, values: &[f32]) -> f64 {
    const PARTS: usize = 64;
    /// Separate sums, enough to hide the latency of an addition.
    const CHAINS: usize = 32;

    let parts = Cut::into_parts(values.len(), PARTS, 128 * CHAINS);
    let mut sums = [0.0; PARTS];
    let shared = SharedPtr(sums.as_mut_ptr());
    TaskPartition::exact(pool, isa, values.len() / 4).for_each(parts.count(), &|_, part| {
        let sum = isa.vectorize(
            #[inline(always)]
            || {
                let square = |value: &f32| f64::from(*value) * f64::from(*value);
                let (chunks, rest) = values[parts.get(part)].as_chunks::<CHAINS>();
                let mut chains = [0.0; CHAINS];
                for chunk in chunks {
                    chains.iter_mut().zip(chunk).for_each(|(sum, value)| *sum += square(value));
                }
                chains.into_iter().chain(rest.iter().map(square)).sum()
            },
        );
        // SAFETY: there are at most `PARTS` tasks, and each writes its own element.
        unsafe { shared.get().add(part).write(sum) };
    });
    sums.into_iter().sum()
}
