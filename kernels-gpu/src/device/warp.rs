//! Exchanges between the 32 threads of a warp. All 32 must make the same call together.

use core::mem::transmute_copy;

/// The threads in a warp.
pub const WARP_SIZE: u32 = 32;

const ALL_LANES: u32 = u32::MAX;

// Intrinsics rather than `asm!`, so that LLVM knows not to move them into divergent code.
unsafe extern "C" {
    #[cfg_attr(not(doc), link_name = "llvm.nvvm.read.ptx.sreg.laneid")]
    safe fn laneid() -> u32;
    #[cfg_attr(not(doc), link_name = "llvm.nvvm.bar.warp.sync")]
    safe fn bar_warp_sync(mask: u32);
    #[cfg_attr(not(doc), link_name = "llvm.nvvm.shfl.sync.bfly.i32")]
    safe fn shfl_bfly(mask: u32, value: u32, lane_mask: u32, last_lane: u32) -> u32;
    #[cfg_attr(not(doc), link_name = "llvm.nvvm.shfl.sync.down.i32")]
    safe fn shfl_down(mask: u32, value: u32, delta: u32, last_lane: u32) -> u32;
    #[cfg_attr(not(doc), link_name = "llvm.nvvm.shfl.sync.idx.i32")]
    safe fn shfl_idx(mask: u32, value: u32, lane: u32, last_lane: u32) -> u32;
}

/// A value that can travel between lanes, 32 bits at a time.
pub trait Shuffle: Copy {
    /// Replaces each 32-bit word of the value with `exchange` of it.
    fn map_words(self, exchange: impl Fn(u32) -> u32 + Copy) -> Self;
}

macro_rules! shuffle_as_words {
    ($($number:ty),*) => {$(
        impl Shuffle for $number {
            #[inline(always)]
            fn map_words(self, exchange: impl Fn(u32) -> u32 + Copy) -> Self {
                // SAFETY: the sizes are equal, and any bits are valid for both types.
                unsafe {
                    let words: [u32; size_of::<$number>() / 4] = transmute_copy(&self);
                    transmute_copy(&words.map(exchange))
                }
            }
        }
    )*};
}

shuffle_as_words!(u32, i32, f32, u64, i64, usize, f64);

impl<A: Shuffle, B: Shuffle> Shuffle for (A, B) {
    #[inline(always)]
    fn map_words(self, exchange: impl Fn(u32) -> u32 + Copy) -> Self {
        (self.0.map_words(exchange), self.1.map_words(exchange))
    }
}

/// The thread's position in its warp.
#[inline(always)]
pub fn lane_id() -> u32 {
    laneid()
}

/// Waits for the warp, and makes its writes visible to all its lanes.
#[inline(always)]
pub fn sync_warp() {
    bar_warp_sync(ALL_LANES);
}

/// The `value` of the lane whose number is this one's XOR `lane_mask`.
#[inline(always)]
pub fn warp_shuffle_xor<T: Shuffle>(value: T, lane_mask: u32) -> T {
    value.map_words(|word| shfl_bfly(ALL_LANES, word, lane_mask, WARP_SIZE - 1))
}

/// The `value` of the lane `delta` above this one, or this lane's own if there is none.
#[inline(always)]
pub fn warp_shuffle_down<T: Shuffle>(value: T, delta: u32) -> T {
    value.map_words(|word| shfl_down(ALL_LANES, word, delta, WARP_SIZE - 1))
}

/// The `value` of `lane`.
#[inline(always)]
pub fn warp_shuffle_idx<T: Shuffle>(value: T, lane: u32) -> T {
    value.map_words(|word| shfl_idx(ALL_LANES, word, lane, WARP_SIZE - 1))
}

/// Combines the warp's 32 values in a fixed order. If `combine` commutes, every lane gets the same
/// bits.
#[inline(always)]
pub fn warp_reduce<T: Shuffle>(value: T, combine: impl Fn(T, T) -> T) -> T {
    reduce_groups(WARP_SIZE, value, combine)
}

/// [`warp_reduce`] within each group of `lanes` neighbours, a power of two.
#[inline(always)]
pub(crate) fn reduce_groups<T: Shuffle>(
    lanes: u32,
    mut value: T,
    combine: impl Fn(T, T) -> T,
) -> T {
    for level in (0..lanes.trailing_zeros()).rev() {
        value = combine(value, warp_shuffle_xor(value, 1 << level));
    }
    value
}
