//! The gradients of several layers' weights and biases, and their updates, in one launch.
//!
//! ```text
//!              cols
//!           +---+---+---+
//!   inputs  |   |   |   |    a block for each tile of inputᵀ * delta
//!           +---+---+---+
//!           |   |   |   |
//!           +-+-+-+-+-+-+
//!   bias    +-+-+-+-+-+-+    a block for every 32 of delta's column sums, which multiplies nothing
//! ```
//!
//! An update moves more bytes than a short product does. So a thread starts to load its weights and
//! moments before the main loop, as far as registers allow: all of the small tile's, half of the
//! medium one's, and none of the large one's. It loads the others a few quads at a time.

use super::Tile;
use crate::epilogue::Sink;
use crate::matrix::Matrix;

/// The columns of a bias that a block sums: a cache line of each row.
const BIAS_COLS: u32 = 32;

/// `target` takes `[input, 1]ᵀ * delta`. Part `p` of the sums, along the grid's y, has rows
/// `p * rows..` of it.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Layer<T> {
    /// The layer's input.
    pub input: Matrix<T>,
    /// The loss's gradient with respect to its pre-activations.
    pub delta: Matrix<T>,
    /// The gradient's rows: the input's columns, and one more if there is a bias.
    pub rows: u32,
    /// Its columns, padding included.
    pub cols: u32,
    /// The terms in each part: whole steps of the tile.
    pub part: u32,
    /// Whether tensor cores round `f32` factors to bf16 rather than tf32.
    pub bf16: bool,
    /// What becomes of the gradient.
    pub target: Target<T>,
}

/// A sink, for rows whose tensors are not frozen.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Target<T> {
    /// Takes the gradient.
    pub sink: Sink,
    /// If `T` is bf16, an update writes the new weights here too.
    pub copy: Matrix<T>,
}

impl<T> Layer<T> {
    /// The tiles of the weight.
    pub const fn tiles(&self, tile: Tile) -> u64 {
        self.input.cols.div_ceil(tile.rows) as u64 * self.cols.div_ceil(tile.cols) as u64
    }

    /// The blocks of one part: those tiles, and then the bias's.
    pub const fn blocks(&self, tile: Tile) -> u64 {
        self.tiles(tile) + ((self.rows - self.input.cols) * self.cols.div_ceil(BIAS_COLS)) as u64
    }
}

#[cfg(target_arch = "nvptx64")]
#[allow(unused_imports, reason = "not every module has this kernel")]
pub(super) use gpu::gradients;

#[cfg(target_arch = "nvptx64")]
mod gpu {
    use core::array::from_fn;

    use super::{BIAS_COLS, Layer, Target};
    use crate::Global;
    use crate::device::shared::dynamic_shared_mem;
    use crate::device::thread;
    use crate::device::warp::{WARP_SIZE, warp_shuffle_xor};
    use crate::element::Convert;
    use crate::epilogue::{Epilogue, Sink, State, StepSource};
    use crate::gemm::Cores;
    use crate::gemm::block::{Shape, drain, multiply, position, tile_origin};
    use crate::group::Member;
    use crate::matrix::{Quad, add};

    const UNREAD: State = [[0.0; 4]; 3];

    /// # Safety
    /// The launch has the tile's threads and shared memory, and each layer's blocks for each part.
    /// The operands are live, and nothing that one layer writes is an operand of another.
    #[inline(always)]
    pub unsafe fn gradients<S: Shape<Element: Convert<Real = f32>>>(
        member: Member<Layer<S::Element>>,
    ) {
        let layer = member.read();
        // SAFETY: the launch's promise, and the whole block takes one branch.
        unsafe {
            match member.block.checked_sub(layer.tiles(S::TILE) as u32) {
                None => weight::<S>(member),
                Some(block) => bias(layer, block * BIAS_COLS, S::TILE.threads()),
            }
        }
    }

    /// # Safety
    /// As for [`gradients`], and the whole block calls this.
    #[inline(always)]
    unsafe fn weight<S: Shape<Element: Convert<Real = f32>>>(member: Member<Layer<S::Element>>) {
        let is_large = S::TILE.patches_in_warp() > 1;
        // The turns whose states a thread holds at once, and those of them that it holds through the
        // main loop. More would not fit in the registers beside the sums.
        let held = if is_large && S::TILE.cores == Cores::Ordinary { 2 } else { S::TURNS.min(4) };
        let early = if is_large { 0 } else { held.min(2) };

        let layer @ Layer { input, delta, cols, part, bf16, .. } = member.read();
        let origin = tile_origin(member.block, input.cols, cols, S::TILE);
        let mut states = [UNREAD; 4];
        // SAFETY: the caller's promise. `drain` visits each place once.
        unsafe {
            fetch::<S>(&layer, origin, 0, &mut states[..early as usize]);
            let (sums, origin @ [top, left]) =
                multiply::<S, true, false>([input, delta], origin, input.rows, part, bf16);
            let mut layer = member.read();
            if !is_large {
                layer.target.read_step();
                fetch::<S>(&layer, origin, early, &mut states[early as usize..held as usize]);
            }
            drain::<S>(sums, |turn, gradient| {
                let layer = if is_large { member.read() } else { layer };
                if is_large && turn % held == 0 {
                    fetch::<S>(&layer, origin, turn, &mut states[..held as usize]);
                }
                let (row, col) = position::<S>(turn);
                if top + row < layer.input.cols {
                    let row = thread::block_idx_y() * layer.rows + top + row;
                    layer.target.take(states[0], row, left + col, gradient);
                }
                // Registers cannot be indexed, so the next state moves to the front.
                (1..held as usize).for_each(|next| states[next - 1] = states[next]);
            });
        }
    }

    /// Starts to load the `states` of this thread's turns from `first` on, in the tile at `origin`.
    ///
    /// # Safety
    /// As for [`weight`], and the thread has those turns.
    #[inline(always)]
    unsafe fn fetch<S: Shape<Element: Convert<Real = f32>>>(
        layer: &Layer<S::Element>,
        [top, left]: [u32; 2],
        first: u32,
        states: &mut [State],
    ) {
        for (turn, state) in (first..).zip(states) {
            let (row, col) = position::<S>(turn);
            *state = match top + row < layer.input.cols {
                // SAFETY: this is a place that `drain` gives this thread.
                true => unsafe { layer.target.fetch(top + row, left + col) },
                false => UNREAD,
            };
        }
    }

    /// Sums the columns of `delta` from `left` on. Groups of eight threads take the rows in turn.
    ///
    /// # Safety
    /// As for [`weight`], and the block has `threads`.
    #[inline(always)]
    unsafe fn bias<T: Convert<Real = f32>>(layer: Layer<T>, left: u32, threads: u32) {
        const GROUP: u32 = BIAS_COLS / 4;
        /// The rows that are fetched together, so that their waits for memory overlap.
        const BATCH: usize = 4;
        let (shared, rank) = (dynamic_shared_mem::<Quad<f32>>(), thread::thread_idx_x());
        let (col, step) = (left + rank % GROUP * 4, threads / GROUP);
        let (first, mut delta) = (thread::block_idx_y() * layer.part, layer.delta);
        delta.rows = delta.rows.min(first + layer.part);

        let mut sums = [0.0; 4];
        let (first, end) = ((first + rank / GROUP) as usize, delta.rows as usize);
        for start in thread::strided(first, end, BATCH * step as usize) {
            let slot = |turn: usize| delta.slot(start as u32 + turn as u32 * step, col);
            // SAFETY: `delta` is readable, and a row past its last reads as zeros.
            let quads: [_; BATCH] = from_fn(|turn| unsafe { T::load(slot(turn)) });
            sums = quads.iter().fold(sums, |sums, &quad| add(sums, T::widen(quad)));
        }
        for lanes in [GROUP, 2 * GROUP] {
            sums = sums.map(|sum| sum + warp_shuffle_xor(sum, lanes));
        }
        // SAFETY: each thread has a quad of shared memory, and the barrier comes between its store
        // and the loads. The first group has a thread for each of the block's quads.
        unsafe {
            shared.add(rank).write(sums);
            thread::sync_threads();
            if rank < GROUP {
                let of_warp = |warp| shared.add(warp * WARP_SIZE + rank).read();
                let gradient = (1..threads / WARP_SIZE).map(of_warp).fold(sums, add);
                let row = thread::block_idx_y() * layer.rows + layer.input.cols;
                layer.target.take(layer.target.fetch(row, col), row, col, gradient);
            }
        }
    }

    #[expect(private_bounds, reason = "its methods are private too")]
    impl<T: Convert<Real = f32>> Target<T> {
        /// Starts to load what [`Self::take`] needs for this place.
        ///
        /// # Safety
        /// The operands are live, and the target has this row. `col` is a multiple of four, and the
        /// place is this thread's.
        #[inline(always)]
        pub(crate) unsafe fn fetch(&self, row: u32, col: u32) -> State {
            match self.sink {
                // SAFETY: the quad is aligned, inside the weights, and the caller's.
                Sink::Update(update) if col < update.weights.cols => unsafe {
                    update.fetch(row as usize * update.weights.ld + col as usize, None)
                },
                _ => UNREAD,
            }
        }

        /// # Safety
        /// As for [`Self::fetch`], which gave `state`.
        #[inline(always)]
        pub(crate) unsafe fn take(&self, state: State, row: u32, col: u32, gradient: Quad<f32>) {
            // SAFETY: the caller's promise.
            unsafe {
                match self.sink {
                    Sink::Store(stored) => stored.take(row, col, gradient),
                    Sink::Update(update) if col < update.weights.cols => {
                        let index = row as usize * update.weights.ld + col as usize;
                        let is_bias = row >= update.weight_rows;
                        let weights =
                            update.apply_to(state, index, None, is_bias, gradient, [false; 4]);
                        if T::BF16 {
                            T::store(self.copy.slot(row, col), weights);
                        }
                    }
                    _ => {}
                }
            }
        }

        /// Reads the step once, so that no quad waits for it.
        ///
        /// # Safety
        /// The operands are live.
        #[inline(always)]
        unsafe fn read_step(&mut self) {
            if let Sink::Update(update) = &mut self.sink {
                // SAFETY: the caller's promise.
                let fixed = unsafe { update.step.read() };
                update.step = StepSource { device: Global::NULL, fixed };
            }
        }
    }
}
