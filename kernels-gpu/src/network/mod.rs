//! A whole narrow network in one kernel, and a second that adds up its gradient.
//!
//! A few blocks stay on each multiprocessor, and take *tiles* of up to 128 rows of the batch in turn.
//! The weights and a tile's activations are in shared memory. Every product is cut into *patches*
//! of 16 by 32 sums, which the block's eight warps take in turn.
//!
//! ```text
//! for each tile:
//!     x[0] = the tile's rows of the input, or their encodings
//!     for each layer l:            x[l + 1] = activation(x[l] * weights + bias)
//!     delta[last] = the loss's gradient
//!     for each layer l, backward:  gradient += x[l]ᵀ * delta[l]
//!                                  delta[l - 1] = delta[l] * weightsᵀ * slope
//!     the first pass of each table's gradient
//! ```
//!
//! A delta overwrites the activation of the same shape, unless the slope has to be stored. A patch
//! of the gradient belongs to one warp, which keeps it in registers from tile to tile. At the end
//! each block writes its sums, and [`sums`] adds them in a fixed order.
//!
//! | File | Its part |
//! |---|---|
//! | `pass` | The loop above |
//! | `input` | A tile's rows of the input, or their encodings |
//! | `layer` | A layer's weights and its products, with their epilogues |
//! | `gradient` | A block's sums of the weights' and biases' gradients |
//! | `patch` | Which warp takes which patch, and what the two kinds of cores must provide |
//! | `ffma`, `mma` | A patch's product on ordinary cores, and on tensor cores |

#[cfg(any(not(ptx_module), ptx_module = "network_sums"))]
pub mod sums;

#[cfg(ptx_module = "network_f32")]
mod ffma;
#[cfg(all(ptx_module, not(ptx_module = "network_sums")))]
mod gradient;
#[cfg(all(ptx_module, not(ptx_module = "network_sums")))]
mod input;
#[cfg(all(ptx_module, not(ptx_module = "network_sums")))]
mod layer;
#[cfg(any(ptx_module = "network_tf32", ptx_module = "network_bf16"))]
mod mma;
#[cfg(all(ptx_module, not(ptx_module = "network_sums")))]
mod pass;
#[cfg(all(ptx_module, not(ptx_module = "network_sums")))]
mod patch;

use warpmill_formulas::{Activation, Dropout};

use crate::Global;
use crate::encoding::Encoding;
use crate::epilogue::StepSource;
use crate::loss::Objective;
use crate::matrix::Matrix;

/// The threads in a block.
pub const THREADS: u32 = 256;
/// The blocks that a multiprocessor has registers for. One works while the other waits.
pub const RESIDENT_BLOCKS: u32 = 2;
/// The [`patches`] of the gradient that a block keeps in registers, 48 of each thread's 128. That is
/// as many as 32-64-64-64-32 has.
pub const HELD_PATCHES: u32 = 24;
/// Widths and a tile's rows are padded with zeros to a multiple of this.
pub const GROUP: u32 = 16;
/// The most inputs or outputs of a layer.
pub const MOST_WIDTH: u32 = 128;
/// The most layers.
pub const MOST_LAYERS: usize = 16;
/// The most encodings.
pub const MOST_ENCODINGS: usize = 8;

// Those keep both kernels' parameters within a launch's limit.
#[cfg(not(ptx_module))]
const _: () = assert!(size_of::<Params>() <= 4096 && size_of::<sums::Params>() <= 4096);

/// One pass over a batch, for a grid of at least one block and at most one for each tile.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Params {
    /// All that is not one encoding's or one layer's.
    pub batch: Batch,
    /// The first layer reads their outputs side by side. Those past the batch's count are not read.
    pub encodings: [Encoding; MOST_ENCODINGS],
    /// Those past the batch's `depth` are not read.
    pub layers: [Layer; MOST_LAYERS],
}

/// A batch, and what is wanted of it.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    /// Its rows.
    pub rows: u32,
    /// A multiple of [`GROUP`].
    pub tile_rows: u32,
    /// The rows that `selection` chooses from.
    pub input: Matrix<f32>,
    /// It applies to the targets and the row weights too.
    pub selection: Selection,
    /// Receives the batch's rows of `input`, unless it is absent.
    pub input_copy: Matrix<f32>,
    /// How many encodings there are. With none, the first layer reads the input.
    pub encodings: u32,
    /// Gives the dropout seed, and what `selection` needs.
    pub step: StepSource,
    /// What follows the last layer.
    pub end: End,
    /// Receives the gradient with respect to the first layer's input. It may be absent unless an
    /// encoding has sums.
    pub input_gradient: Matrix<f32>,
    /// A row for each block's sums of the gradient, in whole, aligned quads.
    pub partials: Matrix<f32>,
    /// Whether all layers' weights fit in shared memory. If not, each is fetched before each use.
    pub weights_stay: bool,
    /// The backward pass ends after this layer. There is none if this is `depth`.
    pub lowest: u32,
    /// How many layers there are: at least one.
    pub depth: u32,
}

/// Which row of the input is a batch's row `r`.
#[repr(C, u32)]
#[derive(Clone, Copy, Debug)]
pub enum Selection {
    /// Row `r`.
    All,
    /// Row `order[step.first_row + r]`; with null, `step.first_row + r`.
    Ordered(Global<u32>),
    /// One drawn with the step's seed.
    Random,
}

/// What follows the last layer.
#[repr(C, u32)]
#[derive(Clone, Copy, Debug)]
pub enum End {
    /// Receives its output.
    Output(Matrix<f32>),
    /// The loss's gradient with respect to its output.
    OutputGradient(Matrix<f32>),
    /// Scores its output.
    Loss(Objective),
}

/// `activation(input * weights + bias) * mask`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    /// An aligned row of [`padded`] outputs for each input, then one for the bias if there is one.
    pub weights: Global<f32>,
    /// At most [`MOST_WIDTH`].
    pub inputs: u32,
    /// Likewise.
    pub outputs: u32,
    /// The function applied to the outputs.
    pub activation: Activation,
    /// Their mask.
    pub dropout: Dropout,
    /// Where its operands are in shared memory.
    pub shared: Regions,
    /// The [`patches`] of the gradients of the layers before it.
    pub first_patch: u32,
    /// Where its gradient starts in a row of [`Batch::partials`], laid out as its weights are.
    pub first_partial: u32,
    /// Whether the mask changes anything.
    pub has_dropout: bool,
    /// Whether it has a bias.
    pub has_bias: bool,
    /// Whether the gradient of its parameters is wanted.
    pub has_gradient: bool,
    /// Whether the forward pass leaves its slope in the delta's place. The last layer's does if
    /// there is a backward pass. If not, the delta's place is the output's.
    pub stores_slope: bool,
    /// Whether it is a hidden layer with ReLU, no dropout and no stored slope, which has loops of
    /// its own.
    pub is_plain_relu: bool,
}

impl Default for Layer {
    /// One that only fills [`Params::layers`].
    fn default() -> Self {
        // SAFETY: zero is valid for every field: `Identity` is the first activation.
        unsafe { core::mem::zeroed() }
    }
}

/// A layer's operands in shared memory. They hold the cores' factors, unless they say `f32`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Regions {
    /// A row for each input.
    pub weights: Region,
    /// The offset of the bias in `f32`, which its gradient follows.
    pub bias: u32,
    /// A row for each of the tile's, as in those below.
    pub input: Region,
    /// The last layer's is `f32`, and only a loss needs it.
    pub output: Region,
    /// The loss's gradient with respect to the pre-activations.
    pub delta: Region,
}

/// A matrix in a block's shared memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Region {
    /// The bytes before it: a multiple of 16.
    pub offset: u32,
    /// The bytes from one row to the next. An odd multiple of 16 gives any eight neighbouring rows
    /// banks of their own.
    pub pitch: u32,
}

/// `width`, rounded up to whole groups.
#[inline(always)]
pub const fn padded(width: u32) -> u32 {
    width.next_multiple_of(GROUP)
}

/// The patches of a matrix. Those across are rounded up to a power of two.
#[inline(always)]
pub const fn patches(rows: u32, cols: u32) -> u32 {
    rows.div_ceil(GROUP) << patches_across_log2(cols)
}

#[inline(always)]
const fn patches_across_log2(cols: u32) -> u32 {
    const { assert!(MOST_WIDTH == 8 * GROUP) };
    (cols > 2 * GROUP) as u32 + (cols > 4 * GROUP) as u32
}

/// Declares the kernel for one kind of cores, in a Rust module and a PTX module of its own.
macro_rules! network {
    ($(#[$doc:meta])* $name:ident in $module:literal, sm $sm:literal: $kernel:ident, $cores:ty) => {
        $(#[$doc])*
        #[cfg(any(not(ptx_module), ptx_module = $module))]
        pub mod $name {
            use super::*;

            crate::kernels! {
                module $module, sm $sm;

                /// Takes a batch through the network, and back if anything wants a gradient.
                #[launch_bounds(THREADS, RESIDENT_BLOCKS)]
                pub kernel $kernel(Params) = run;
            }

            #[cfg(target_arch = "nvptx64")]
            #[inline(always)]
            unsafe fn run(_: Params) {
                use crate::device::params::param;
                // SAFETY: the launch vouches for the operands, and this is that kernel's body.
                unsafe { pass::run::<$cores>(param!($kernel, Params, batch), param!($kernel, Params, encodings), param!($kernel, Params, layers)) }
            }
        }
    };
}

network! {
    /// `f32` on ordinary cores.
    single in "network_f32", sm 52: network_f32, ffma::Ffma
}
network! {
    /// tf32 on tensor cores.
    tf32 in "network_tf32", sm 80: network_tf32, mma::Mma<crate::device::tensor::Tf32>
}
network! {
    /// bf16 on tensor cores.
    bf16 in "network_bf16", sm 80: network_bf16, mma::Mma<crate::device::tensor::Bf16>
}
