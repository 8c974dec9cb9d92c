//! A dense layer's passes, with denormals flushed to zero.
//!
//! Each pass samples its input. If enough of it is zero, as with images and after ReLU, it lists
//! the other values and multiplies only by those. So a weight that is NaN or infinite shows in the
//! outputs of the rows that use it, and need not show in the rest.

mod backward;
mod forward;
mod lists;
mod pass;
mod sink;
mod sparse_backward;
mod sparse_forward;

pub use backward::{Backward, Derivative, GradientSink, InputGradient};
pub use forward::Forward;
pub(crate) use sink::{PartialSums, Sink, Sinks};

use crate::gemm::product::Panels;
use crate::simd::{MAX_LANES, Vector, with_vector};
use crate::{Isa, Matrix};

/// The vectors in a row of a whole panel. An input that is not skipped multiplies one such row, so
/// more would spread its cost further; but the backward pass holds three rows in registers.
const VECTORS: usize = 4;

/// Where a layer's parameters lie in its one flat buffer.
///
/// They form a matrix with a row for each input and a last row for the bias if there is one. It is
/// cut into panels of `panel` outputs, stored one after another. The last is padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The width of the layer's input.
    pub inputs: usize,
    /// The width of its output.
    pub outputs: usize,
    /// A multiple of 16; [`panel_width`] gives the fastest.
    pub panel: usize,
    /// Whether there is a row for the bias.
    pub bias: bool,
}

/// The fastest [`Layout::panel`] for a layer with `outputs` outputs.
pub fn panel_width(isa: Isa, outputs: usize) -> usize {
    let whole = with_vector!(isa, V = F32 => VECTORS * V::LANES);
    whole.min(outputs.next_power_of_two()).max(MAX_LANES)
}

impl Layout {
    /// A weight for each of `len` columns, and perhaps a bias, in one panel.
    pub fn vector(len: usize, bias: bool) -> Self {
        Self { inputs: 1, outputs: len, panel: len.max(1).next_multiple_of(MAX_LANES), bias }
    }

    #[inline(always)]
    pub(crate) fn rows(&self) -> usize {
        self.inputs + usize::from(self.bias)
    }

    /// The parameters, with their padding.
    pub(crate) fn len(&self) -> usize {
        self.offset(self.panels(), 0)
    }

    pub(crate) fn panels(&self) -> usize {
        self.outputs.div_ceil(self.panel)
    }

    /// Where the weights from `input` to the outputs of `panel` start.
    #[inline(always)]
    pub(crate) fn offset(&self, panel: usize, input: usize) -> usize {
        (panel * self.rows() + input) * self.panel
    }

    /// Whether the parameter at `offset` is the weight's (0) or the bias's (1), and where that
    /// tensor's part of its panel ends.
    pub(crate) fn tensor_at(&self, offset: usize) -> (usize, usize) {
        let panel = offset / self.offset(1, 0);
        match self.offset(panel, self.inputs) {
            bias if offset < bias => (0, bias),
            bias => (1, bias + self.panel),
        }
    }

    /// Panics unless the layout is of exactly `parameters` values. After it, no offset can wrap.
    pub(crate) fn check(&self, parameters: usize) {
        assert!(self.panel > 0 && self.panel.is_multiple_of(MAX_LANES), "{self:?}");
        let rows = self.inputs.checked_add(self.bias.into());
        let per_panel = rows.and_then(|rows| rows.checked_mul(self.panel));
        let len = per_panel.and_then(|len| len.checked_mul(self.panels()));
        assert!(len == Some(parameters), "{self:?} does not describe {parameters} parameters");
    }

    fn view<'a>(&self, values: &'a [f32]) -> Panels<'a, f32> {
        Panels { values, rows: self.rows(), width: self.panel }
    }

    /// What a row costs, in vector instructions. A narrow panel counts as a whole one, since its
    /// time goes to fetching the inputs, often from another core.
    fn row_work<V: Vector>(&self) -> usize {
        self.panels() * self.rows() * (self.panel / V::LANES).max(VECTORS)
    }

    /// Whether there are kernels that skip zeros for this panel.
    fn can_skip<V: Vector>(&self) -> bool {
        self.inputs > 0 && self.panel == VECTORS * V::LANES
    }
}

/// Whether skipping the zeros of `input` pays, judged from a few of its rows.
fn worth_skipping(isa: Isa, input: Matrix<'_, f32>, layout: Layout) -> bool {
    /// How much longer a multiply-add takes when zeros are skipped, near the point where the two ways
    /// meet. Measured on Zen 5.
    const SLOWDOWN: f32 = 1.4;
    const SAMPLED_ROWS: usize = 4;
    /// Listing an input costs as much as multiplying it by this many weights.
    const LISTING: f32 = 40.0;

    let (mut seen, mut nonzero) = (0, 0);
    isa.vectorize(
        #[inline(always)]
        || {
            for row in (0..input.rows).step_by(input.rows.div_ceil(SAMPLED_ROWS).max(1)) {
                // By its bits, so that the caller's floating-point mode has no say.
                let count = |value: &f32| u32::from(value.to_bits() << 1 != 0);
                nonzero += input.row(row).iter().map(count).fold(0, u32::wrapping_add) as usize;
                seen += input.cols;
            }
        },
    );
    // A dense tile has at least two rows.
    let dense_cost = if input.rows == 1 { 2.0 } else { 1.0 };
    let sparse_cost = SLOWDOWN * nonzero as f32 / seen as f32 + LISTING / layout.outputs as f32;
    seen > 0 && sparse_cost < dense_cost
}
