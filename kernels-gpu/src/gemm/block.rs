//! A block's work from start to end.

use super::operand::{Left, Operand, Right, Window};
use super::{PATCH, Params, Tile};
use crate::device::hint::rolled;
use crate::device::shared::dynamic_shared_mem;
use crate::device::warp::WARP_SIZE;
use crate::device::{Shared, thread};
use crate::element::{Convert, Element};
use crate::epilogue::Epilogue;
use crate::matrix::{Matrix, Quad, QuadAccess, add};

/// What a family of kernels is specialized to.
pub trait Shape {
    const TILE: Tile;
    /// The factors, as they are in memory.
    type Element: Convert;
    type MainLoop: MainLoop<Self::Element>;

    /// The quads of a patch from each warp that fall to a thread, once the slices are added.
    const ROUNDS: u32 = Self::TILE.warps_in_slice() * PATCH * ACROSS / Self::TILE.threads();
    /// Those of the whole tile.
    const TURNS: u32 = Self::ROUNDS * Self::TILE.patches_in_warp();
}

type Sum<S> = <<S as Shape>::Element as Element>::Real;

/// The quads in a row of a patch.
const ACROSS: u32 = PATCH / 4;

/// A lane's share of a patch.
pub type Patch<T> = [Quad<T>; 8];
/// Its share of its warp's patches, row by row. Those that the tile does not have stay unused.
pub type Sums<T> = [Patch<T>; 4];

/// A way to multiply.
pub trait MainLoop<T: Element> {
    /// Sums `work.steps` windows of `a` and `b` into this warp's patches.
    ///
    /// # Safety
    /// The whole block calls this, its operands are readable, and `work.shared` has the tile's
    /// stages. It has at least one barrier, and another must come before that memory's next use.
    unsafe fn run<A: Operand<Element = T>, B: Operand<Element = T>>(
        a: Window<A>,
        b: Window<B>,
        work: Work<T>,
    ) -> Sums<T::Real>;

    /// Stores `lane`'s share of a patch at the `place` of each row and column.
    ///
    /// # Safety
    /// No other thread is using those places, and each quad's are aligned neighbours.
    unsafe fn write_patch(
        patch: Patch<T::Real>,
        lane: u32,
        place: impl Fn(u32, u32) -> Shared<T::Real>,
    );
}

/// What a main loop needs besides its operands.
pub struct Work<T> {
    pub shared: Shared<T>,
    pub warp: Warp,
    pub steps: u32,
    pub bf16: bool,
}

/// Where a warp's first patch starts in the tile, and its slice in a step.
#[derive(Clone, Copy)]
pub struct Warp {
    pub row: u32,
    pub col: u32,
    pub k: u32,
}

impl Warp {
    #[inline(always)]
    fn numbered(warp: u32, tile: Tile) -> Self {
        let [height, width] = tile.patches.map(|patches| patches * PATCH);
        let (slice, place) = (warp / tile.warps_in_slice(), warp % tile.warps_in_slice());
        let across = tile.cols / width;
        Self {
            row: place / across * height,
            col: place % across * width,
            k: slice * tile.slice_depth(),
        }
    }
}

/// # Safety
/// The launch has the tile's threads and shared memory, and a block for each tile and part. The
/// operands are live, and no output overlaps a factor.
#[inline(always)]
pub unsafe fn gemm<S: Shape, E: Epilogue<Sum<S>>, const TA: bool, const TB: bool>(
    p: Params<S::Element, E>,
) {
    let origin = tile_origin(thread::block_idx_x(), p.m, p.n, S::TILE);
    let offset = |operand: usize| thread::block_idx_z() as usize * p.strides[operand];
    let factors = [p.a.shifted(offset(0)), p.b.shifted(offset(1))];
    // SAFETY: the launch's promise. `drain` visits each place once.
    unsafe {
        let (sums, [top, left]) = multiply::<S, TA, TB>(factors, origin, p.k, p.part, p.bf16);
        let epilogue = p.epilogue.shifted(offset(2));
        drain::<S>(sums, |turn, quad| {
            let (row, col) = position::<S>(turn);
            if top + row < p.m {
                epilogue.take(thread::block_idx_y() * p.m + top + row, left + col, quad);
            }
        });
    }
}

/// The first row and column of tile number `block`. Blocks go down a band of tiles before they go
/// across, so that those running together cover a near square and share factors in the L2 cache.
#[inline(always)]
pub fn tile_origin(block: u32, m: u32, n: u32, tile: Tile) -> [u32; 2] {
    /// About the square root of the blocks that a large card runs at once.
    const BAND: u32 = 16;
    // Neither divisor can be zero, but the compiler has to be shown.
    let in_band = (BAND * n.div_ceil(tile.cols)).max(1);
    let (band, place) = (block / in_band, block % in_band);
    let height = (m.div_ceil(tile.rows) - band * BAND).clamp(1, BAND);
    [(band * BAND + place % height) * tile.rows, place / height * tile.cols]
}

/// Sums the tile at `origin`, over this block's `part` of the `k` terms.
///
/// The large tile's main loop has no registers to spare for what only the epilogue needs. So the
/// origin waits in shared memory, and is given back.
///
/// # Safety
/// The whole block calls this, once. It has the tile's shared memory, and the factors are readable.
#[inline(always)]
pub unsafe fn multiply<S: Shape, const TA: bool, const TB: bool>(
    [a, b]: [Matrix<S::Element>; 2],
    origin @ [top, left]: [u32; 2],
    k: u32,
    part: u32,
    bf16: bool,
) -> (Sums<Sum<S>>, [u32; 2]) {
    let first = thread::block_idx_y() * part;
    let kept = dynamic_shared_mem::<u8>().add(S::TILE.working_bytes()).cast::<[u32; 2]>();
    let work = Work {
        shared: dynamic_shared_mem(),
        warp: Warp::numbered(thread::thread_idx_x() / WARP_SIZE, S::TILE),
        steps: (k - first).min(part).div_ceil(S::TILE.depth()),
        bf16,
    };
    let a = Window::<Left<S, TA>>::new(a, top, first);
    let b = Window::<Right<S, TB>>::new(b, left, first);
    // SAFETY: the caller's promise. One thread writes the origin, and the main loop has a barrier.
    unsafe {
        if thread::thread_idx_x() == 0 {
            kept.write(origin);
        }
        (S::MainLoop::run(a, b, work), kept.read())
    }
}

/// Calls `take(turn, sums)` for each of this thread's quads of the tile, with its slices added in
/// order. [`position`] says which quad that is.
///
/// The patches pass through shared memory, one from each warp at a time. So the epilogue is
/// compiled once, whatever the main loop's layout, and a warp writes whole lines of the output.
///
/// # Safety
/// The whole block calls this, and it has the tile's shared memory.
#[inline(always)]
pub unsafe fn drain<S: Shape>(mut sums: Sums<Sum<S>>, mut take: impl FnMut(u32, Quad<Sum<S>>)) {
    let (tile, thread) = (S::TILE, thread::thread_idx_x());
    // The lanes that store together have rows 4 or 8 apart, or with bf16 four rows in a run. Those
    // bits move them to other banks.
    let place = |warp: u32, row: u32, col: u32| {
        let shuffle = if S::Element::BF16 { (row & 3) << 3 } else { (row & 4) | (row & 8) << 1 };
        dynamic_shared_mem().add((warp * PATCH + row) * PATCH + (col ^ shuffle))
    };
    for patch in rolled(tile.patches_in_warp()) {
        thread::sync_threads();
        let own = |row, col| place(thread / WARP_SIZE, row, col);
        // SAFETY: the places are this lane's, and their last readers are past the barrier.
        unsafe { S::MainLoop::write_patch(sums[0], thread % WARP_SIZE, own) };
        // Registers cannot be indexed, so the next patch moves to the front.
        (1..tile.patches_in_warp() as usize).for_each(|next| sums[next - 1] = sums[next]);
        thread::sync_threads();
        for round in rolled(S::ROUNDS) {
            let (warp, row, col) = place_in_patches(round, tile);
            let slice = |slice: u32| {
                // SAFETY: every warp stored its patch before the barrier.
                unsafe { place(warp + slice * tile.warps_in_slice(), row, col).read_quad() }
            };
            take(patch * S::ROUNDS + round, (1..tile.slices).map(slice).fold(slice(0), add));
        }
    }
}

/// The row and column in the tile of the quad that [`drain`] gives this thread at `turn`.
#[inline(always)]
pub fn position<S: Shape>(turn: u32) -> (u32, u32) {
    let (tile, patch) = (S::TILE, turn / S::ROUNDS % S::TILE.patches_in_warp());
    let (warp, row, col) = place_in_patches(turn % S::ROUNDS, tile);
    let owner = Warp::numbered(warp, tile);
    let (down, across) = (patch / tile.patches[1], patch % tile.patches[1]);
    (owner.row + down * PATCH + row, owner.col + across * PATCH + col)
}

/// The warp whose patch has this thread's quad in `round`, and the quad's row and column there.
#[inline(always)]
fn place_in_patches(round: u32, tile: Tile) -> (u32, u32, u32) {
    let index = round * tile.threads() + thread::thread_idx_x();
    (index / (PATCH * ACROSS), index / ACROSS % PATCH, index % ACROSS * 4)
}
