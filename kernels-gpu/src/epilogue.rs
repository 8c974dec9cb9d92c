//! What becomes of a matrix product's sums on their way to memory.
//!
//! An epilogue takes four neighbouring sums at a time, from whichever kernel made them. That is how
//! a layer's bias, activation, dropout, derivative and optimizer cost no pass of their own.

use warpmill_formulas::{Activation, Dropout, Real, Rule, Step, TensorRule};

use crate::Global;
use crate::element::Element;
use crate::matrix::Matrix;

/// `out = activation(alpha * sum + beta * addend + bias) * factor`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Store<T: Element> {
    /// The result.
    pub out: Matrix<T>,
    /// The factor on the sums.
    pub alpha: T::Real,
    /// The factor on the addend. With zero, that is not read.
    pub beta: T::Real,
    /// Shaped as `out`, which it may be.
    pub addend: Matrix<T::Real>,
    /// One row, or none.
    pub bias: Matrix<T::Real>,
    /// The function applied next.
    pub activation: Activation,
    /// What its values are multiplied by.
    pub factor: Factor<T>,
    /// Receives the activation's slope times the factor, unless it is absent.
    pub slope: Matrix<T::Real>,
}

/// The last stage of a [`Store`].
#[repr(C, u32)]
#[derive(Clone, Copy, Debug)]
pub enum Factor<T: Element> {
    /// One.
    One,
    /// The dropout mask of a step.
    Dropout(Dropout, StepSource),
    /// The slope of an activation whose values are in the matrix.
    SlopeAt(Activation, Matrix<T>),
    /// The elements of the matrix.
    Stored(Matrix<T::Real>),
}

impl<T: Element> Store<T> {
    /// `out = sum`.
    pub const fn plain(out: Matrix<T>) -> Self {
        Self {
            out,
            alpha: Real::ONE,
            beta: Real::ZERO,
            addend: Matrix::NONE,
            bias: Matrix::NONE,
            activation: Activation::Identity,
            factor: Factor::One,
            slope: Matrix::NONE,
        }
    }

    /// The same, with `addend` added to the sums if there is one.
    pub const fn plus(self, addend: Option<Matrix<T::Real>>) -> Self {
        match addend {
            Some(addend) => Self { beta: Real::ONE, addend, ..self },
            None => self,
        }
    }
}

/// Takes the sums as the gradient of a matrix of parameters: a weight, then perhaps a row of bias.
#[repr(C, u32)]
#[derive(Clone, Copy, Debug)]
pub enum Sink {
    /// It is not wanted.
    Discard,
    /// It is stored.
    Store(Gradient),
    /// It updates the parameters.
    Update(Update),
}

/// `out = sum`, or `out += sum`; zeros for a frozen tensor.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Gradient {
    /// Laid out as the parameters are.
    pub out: Matrix<f32>,
    /// The rows of the weight. Any after them are the bias.
    pub weight_rows: u32,
    /// Whether to add to what `out` holds.
    pub accumulate: bool,
    /// For the weight and the bias.
    pub frozen: [bool; 2],
}

/// Takes the sums as the gradient of `weights`, and makes an optimizer's step with it.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Update {
    /// Whole, aligned quads.
    pub weights: Matrix<f32>,
    /// Laid out as the weights are. Those that the rule does not keep are not touched.
    pub moments: [Global<f32>; 2],
    /// The optimizer.
    pub rule: Rule,
    /// Its values for this step.
    pub step: StepSource,
    /// The rows of `weights` that are the weight. Any after them are the bias.
    pub weight_rows: u32,
    /// For the weight and the bias.
    pub tensors: [TensorRule; 2],
}

/// Where the values that change from step to step are.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct StepSource {
    /// In device memory, where a replayed graph finds new ones.
    pub device: Global<Step>,
    /// Here, if `device` is null.
    pub fixed: Step,
}

#[cfg(target_arch = "nvptx64")]
#[allow(unused_imports, reason = "not every module has an epilogue")]
pub(crate) use gpu::{Epilogue, State, activate};

#[cfg(target_arch = "nvptx64")]
mod gpu {
    use core::array::from_fn;

    use warpmill_formulas::{Activation, Real, Rule, RuleKind, Step, TensorRule};

    use super::{Factor, Gradient, Sink, StepSource, Store, Update};
    use crate::Global;
    use crate::device::arithmetic::{quick_divide, quick_sqrt};
    use crate::device::hint::rolled;
    use crate::element::Convert;
    use crate::matrix::{Quad, QuadAccess, Slot, add};

    /// A quad of weights, and the same quad of each moment.
    pub(crate) type State = [Quad<f32>; 3];

    pub(crate) trait Epilogue<T>: Copy {
        /// Takes the sums of `row` from `col` on. Those outside the output are dropped.
        ///
        /// # Safety
        /// The operands are live, `col` is a multiple of four, and no other call has this place.
        unsafe fn take(&self, row: u32, col: u32, sums: Quad<T>);

        /// The epilogue of the product in a batch whose output is `elements` further on. Only a
        /// [`Store`] has batches.
        #[inline(always)]
        fn shifted(self, _elements: usize) -> Self {
            self
        }
    }

    impl<T: Real, E: Convert<Real = T>> Epilogue<T> for Store<E> {
        #[inline(always)]
        fn shifted(self, elements: usize) -> Self {
            Self { out: self.out.shifted(elements), addend: self.addend.shifted(elements), ..self }
        }

        #[inline(always)]
        unsafe fn take(&self, row: u32, col: u32, sums: Quad<T>) {
            let out = self.out.slot(row, col);
            if out.room <= 0 {
                return;
            }
            // SAFETY: this place is the caller's in each output, and nothing writes the inputs.
            unsafe {
                let addend = match self.beta == T::ZERO {
                    true => [T::ZERO; 4],
                    false => Slot { start: self.addend.at(row, col), room: out.room }.read(T::ZERO),
                };
                let bias = self.bias.slot(0, col).read(T::ZERO);
                let x = from_fn(|i| self.alpha * sums[i] + self.beta * addend[i] + bias[i]);
                self.activate_and_write(row, col, x);
            }
        }
    }

    #[expect(private_bounds, reason = "its methods are private too")]
    impl<T: Real, E: Convert<Real = T>> Store<E> {
        /// The stages from the activation on, for a kernel that makes its own pre-activations.
        ///
        /// # Safety
        /// As for [`Epilogue::take`].
        #[inline(always)]
        pub(crate) unsafe fn activate_and_write(&self, row: u32, col: u32, x: Quad<T>) {
            let out = self.out.slot(row, col);
            if out.room <= 0 {
                return;
            }
            // SAFETY: this place is the caller's in each output, and nothing writes the inputs.
            unsafe {
                let factor = self.factor.at(row, col);
                let (y, slope) = activate(self.activation, x);
                E::store(out, from_fn(|i| y[i] * factor[i]));
                if !T::DOUBLE && self.slope.rows > 0 {
                    self.slope.slot(row, col).write(from_fn(|i| slope[i] * factor[i]));
                }
            }
        }
    }

    /// The values and the slopes. All but the cheapest functions go through a real loop, so that a
    /// kernel holds one copy of their polynomials and not four.
    #[inline(always)]
    pub(crate) fn activate<T: Real>(activation: Activation, x: Quad<T>) -> (Quad<T>, Quad<T>) {
        let cheap = |activation: Activation| {
            let y = x.map(|x| activation.apply(x));
            (y, y.map(|y| activation.slope_from_output(y)))
        };
        match activation {
            Activation::Identity => cheap(Activation::Identity),
            Activation::Relu => cheap(Activation::Relu),
            _ => rolled(4).fold((x, x), |([x, b, c, d], [_, f, g, h]), _| {
                let (y, slope) = activation.apply_with_slope(x);
                ([b, c, d, y], [f, g, h, slope])
            }),
        }
    }

    #[expect(private_bounds, reason = "its methods are private too")]
    impl<T: Real, E: Convert<Real = T>> Factor<E> {
        /// # Safety
        /// Its operands are live, and nothing is writing them.
        #[inline(always)]
        unsafe fn at(self, row: u32, col: u32) -> Quad<T> {
            match self {
                // Networks are `f32`.
                _ if T::DOUBLE => [T::ONE; 4],
                Self::One => [T::ONE; 4],
                Self::Dropout(dropout, step) => {
                    // SAFETY: the caller's promise.
                    let mask = dropout.row(unsafe { step.read() }.seed, row);
                    from_fn(|i| T::of(mask.factor(col + i as u32).into()))
                }
                Self::SlopeAt(activation, outputs) => {
                    // SAFETY: the caller's promise.
                    let quad = E::widen(unsafe { E::load(outputs.slot(row, col)) });
                    let slopes = |of: Activation| quad.map(|y| of.slope_from_output(y));
                    match activation {
                        // The usual case needs no branch for each element.
                        Activation::Relu => slopes(Activation::Relu),
                        other => slopes(other),
                    }
                }
                // SAFETY: the caller's promise.
                Self::Stored(slopes) => unsafe { slopes.slot(row, col).read(T::ZERO) },
            }
        }
    }

    impl Epilogue<f32> for Sink {
        #[inline(always)]
        unsafe fn take(&self, row: u32, col: u32, gradient: Quad<f32>) {
            // SAFETY: the same contract.
            unsafe {
                match *self {
                    Self::Discard => {}
                    Self::Store(stored) => stored.take(row, col, gradient),
                    Self::Update(update) => update.take(row, col, gradient),
                }
            }
        }
    }

    impl Epilogue<f32> for Gradient {
        #[inline(always)]
        unsafe fn take(&self, row: u32, col: u32, gradient: Quad<f32>) {
            let (out, is_bias) = (self.out.slot(row, col), row >= self.weight_rows);
            let frozen = (is_bias & self.frozen[1]) | (!is_bias & self.frozen[0]);
            // SAFETY: this place is the caller's.
            unsafe {
                let total = if self.accumulate { add(out.read(0.0), gradient) } else { gradient };
                out.write(if frozen { [0.0; 4] } else { total });
            }
        }
    }

    impl Epilogue<f32> for Update {
        #[inline(always)]
        unsafe fn take(&self, row: u32, col: u32, gradient: Quad<f32>) {
            if row < self.weights.rows && col < self.weights.cols {
                let index = row as usize * self.weights.ld + col as usize;
                // SAFETY: the quad is aligned, inside the weights, and the caller's.
                unsafe { self.apply(index, None, row >= self.weight_rows, gradient) }
            }
        }
    }

    impl Update {
        /// Updates the four weights from `index` on, or at most `room` of them.
        ///
        /// # Safety
        /// No other thread is using them, and the operands are live. Without `room`, they are an
        /// aligned quad.
        #[inline(always)]
        pub(crate) unsafe fn apply(
            &self,
            index: usize,
            room: Option<i32>,
            is_bias: bool,
            gradient: Quad<f32>,
        ) {
            // SAFETY: the same contract.
            unsafe { self.apply_unless(index, room, is_bias, gradient, [false; 4]) }
        }

        /// [`Self::apply`] for a tensor that may be [sparse](TensorRule::sparse), as no layer's is.
        ///
        /// # Safety
        /// As for [`Self::apply`].
        #[inline(always)]
        #[allow(dead_code, reason = "not every module updates tables")]
        pub(crate) unsafe fn apply_sparse(
            &self,
            index: usize,
            room: Option<i32>,
            is_bias: bool,
            gradient: Quad<f32>,
        ) {
            let skipped = gradient.map(|gradient| self.tensor(is_bias).sparse & (gradient == 0.0));
            // SAFETY: the same contract.
            unsafe { self.apply_unless(index, room, is_bias, gradient, skipped) }
        }

        /// # Safety
        /// As for [`Self::apply`].
        #[inline(always)]
        unsafe fn apply_unless(
            &self,
            index: usize,
            room: Option<i32>,
            is_bias: bool,
            gradient: Quad<f32>,
            skipped: Quad<bool>,
        ) {
            if self.tensor(is_bias).frozen | (skipped[0] & skipped[1] & skipped[2] & skipped[3]) {
                return;
            }
            // SAFETY: the caller's promise.
            unsafe {
                self.apply_to(self.fetch(index, room), index, room, is_bias, gradient, skipped)
            };
        }

        /// Starts to load what an update reads, so that a kernel can do other work meanwhile.
        ///
        /// # Safety
        /// As for [`Self::apply`].
        #[inline(always)]
        pub(crate) unsafe fn fetch(&self, index: usize, room: Option<i32>) -> State {
            // SAFETY: the caller's promise, which covers the moments that the rule keeps.
            let read = |array: Global<f32>| unsafe {
                match room {
                    None => array.add(index).read_quad(),
                    Some(room) => Slot { start: array.add(index), room }.read(0.0),
                }
            };
            let kept = self.rule.kind.moments();
            let moment = |m: usize| if m < kept { read(self.moments[m]) } else { [0.0; 4] };
            [read(self.weights.data), moment(0), moment(1)]
        }

        /// The rest of [`Self::apply_unless`], for a tensor that is not frozen. Gives the new weights.
        ///
        /// # Safety
        /// As for [`Self::apply`].
        #[inline(always)]
        pub(crate) unsafe fn apply_to(
            &self,
            [old, old_moments @ ..]: State,
            index: usize,
            room: Option<i32>,
            is_bias: bool,
            gradient: Quad<f32>,
            skipped: Quad<bool>,
        ) -> Quad<f32> {
            let tensor = self.tensor(is_bias);
            let keep = |old: Quad<f32>, new: Quad<f32>| {
                from_fn(|i| if skipped[i] { old[i] } else { new[i] })
            };
            let (weights, kept) = (self.weights.data, self.rule.kind.moments());
            // SAFETY: the caller's promise, which covers the moments that the rule keeps.
            unsafe {
                let write = |array: Global<f32>, quad| match room {
                    None => array.add(index).write_quad(quad),
                    Some(room) => Slot { start: array.add(index), room }.write(quad),
                };
                let [mut first, mut second] = old_moments;
                let (rule, step) = tensor.adjust(self.rule, self.step.read());
                let (moments, terms) = ([&mut first, &mut second], [old, gradient]);
                // One branch for the quad, not one for each element.
                let new = match rule.kind {
                    RuleKind::Sgd => update(RuleKind::Sgd, rule, step, terms, moments),
                    RuleKind::Momentum => update(RuleKind::Momentum, rule, step, terms, moments),
                    RuleKind::Nesterov => update(RuleKind::Nesterov, rule, step, terms, moments),
                    RuleKind::Adam => update(RuleKind::Adam, rule, step, terms, moments),
                };
                write(weights, keep(old, new));
                for (m, moment) in [first, second].into_iter().enumerate() {
                    if m < kept {
                        write(self.moments[m], keep(old_moments[m], moment));
                    }
                }
                keep(old, new)
            }
        }

        /// Chosen field by field: indexing a kernel's parameters would copy them to local memory.
        #[inline(always)]
        fn tensor(&self, is_bias: bool) -> TensorRule {
            let [weight, bias] = self.tensors;
            TensorRule {
                rate_factor: if is_bias { bias.rate_factor } else { weight.rate_factor },
                decay_factor: if is_bias { bias.decay_factor } else { weight.decay_factor },
                frozen: (is_bias & bias.frozen) | (!is_bias & weight.frozen),
                sparse: (is_bias & bias.sparse) | (!is_bias & weight.sparse),
            }
        }
    }

    /// The new weights by a rule of `kind`, which is a constant wherever this is inlined.
    #[inline(always)]
    fn update(
        kind: RuleKind,
        rule: Rule,
        step: Step,
        [mut weights, gradient]: [Quad<f32>; 2],
        [first, second]: [&mut Quad<f32>; 2],
    ) -> Quad<f32> {
        let rule = Rule { kind, ..rule };
        for i in 0..4 {
            // Unused inputs leave Adam's moments zero or denormal in most warps, where the exact
            // root and quotient would cost more than the product that came before.
            let (weight, moments) = (weights[i], [&mut first[i], &mut second[i]]);
            weights[i] =
                rule.update_with(&step, weight, gradient[i], moments, quick_sqrt, quick_divide);
        }
        weights
    }

    /// A [`Step`] as the words that it is moved in, since no one access is its size.
    type StepWords = [u32; size_of::<Step>() / 4];

    impl StepSource {
        /// # Safety
        /// `device` is null, or a step that nothing is writing.
        #[inline(always)]
        pub(crate) unsafe fn read(self) -> Step {
            if self.device.is_null() {
                return self.fixed;
            }
            // SAFETY: the words are those of a step.
            unsafe {
                let words: StepWords = from_fn(|i| self.device.cast::<u32>().add(i).read());
                core::mem::transmute::<StepWords, Step>(words)
            }
        }
    }
}
