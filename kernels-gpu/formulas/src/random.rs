//! Random numbers by index, so that any thread can make any part of the stream.

use crate::Real;
use crate::math::{cos_first_turn, ln};

/// A seeded sequence: the SplitMix64 generator, whose state at any index is one multiplication away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Sequence {
    start: u64,
}

impl Sequence {
    /// The sequence for `seed`. Nearby seeds give unrelated sequences.
    #[inline(always)]
    pub const fn new(seed: u64) -> Self {
        Self { start: mix64(seed) }
    }

    /// An unrelated sequence for each `purpose`.
    #[inline(always)]
    pub const fn branch(self, purpose: u64) -> Self {
        Self::new(self.bits(purpose))
    }

    /// The 64 bits at `index`.
    #[inline(always)]
    pub const fn bits(self, index: u64) -> u64 {
        mix64(self.start.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
    }

    /// Uniform on [0, 1).
    #[inline(always)]
    pub fn uniform<T: Real>(self, index: u64) -> T {
        // The bits become the fraction of a number in [1, 2), which needs no integer conversion.
        let fraction = self.bits(index) >> (64 - T::FRACTION_BITS) << (52 - T::FRACTION_BITS);
        T::of(f64::from_bits(1f64.to_bits() | fraction) - 1.0)
    }

    /// Standard normal, by the Box-Muller transform.
    #[inline(always)]
    pub fn normal<T: Real>(self, index: u64) -> T {
        let radius = (T::of(-2.0) * ln(T::ONE - self.uniform(index << 1))).sqrt();
        radius * cos_first_turn(self.uniform(index << 1 | 1))
    }
}

/// Which of `rows` is the row numbered `row` of the batch with this `seed`. Each is as likely, and
/// the draws are independent.
#[inline(always)]
pub const fn draw_row(seed: u32, row: u32, rows: u32) -> u32 {
    // The high word of a 64-by-32-bit product, from its two halves.
    let bits = mix64((seed as u64) << 32 | row as u64);
    let low = (bits & 0xffff_ffff) * rows as u64;
    (((bits >> 32) * rows as u64 + (low >> 32)) >> 32) as u32
}

#[inline(always)]
const fn mix64(x: u64) -> u64 {
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// The `lowbias32` integer hash.
#[inline(always)]
pub(crate) const fn mix32(x: u32) -> u32 {
    let x = (x ^ (x >> 16)).wrapping_mul(0x7feb_352d);
    let x = (x ^ (x >> 15)).wrapping_mul(0x846c_a68b);
    x ^ (x >> 16)
}
