//! Sums of colliding terms that have the same bits in any order.
//!
//! Integer addition is associative, so each element of a table is summed in 64-bit fixed point, at a
//! scale of its own. That takes three kernels:
//!
//! 1. An atomic maximum finds the element's *bound*: the bits of its largest term's magnitude.
//! 2. Each term is scaled so that the bound lies `headroom` bits below the sign, and added. With at
//!    most `2^headroom` terms nothing wraps, and a term loses only what is `63 - headroom` bits or
//!    more below the bound.
//! 3. The total is rounded to `f32`, and both words become zero again.
//!
//! So small terms count however large those of other elements are. A term that is not finite has the
//! largest bits of all, and makes its element NaN.

use crate::Global;

/// A sum for each element of a table, and for padding to a whole quad. All are zero between uses.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Sums {
    /// Aligned to 16 bytes.
    pub bounds: Global<u32>,
    /// Likewise.
    pub totals: Global<i64>,
    /// No element has more than two to this power terms. It is at most 39.
    pub headroom: u32,
}

impl Sums {
    /// For a gradient that is not wanted.
    pub const NONE: Self = Self { bounds: Global::NULL, totals: Global::NULL, headroom: 0 };

    /// The memory for a table of `len` elements.
    #[inline]
    pub const fn bytes(len: usize) -> usize {
        len.next_multiple_of(4) * (size_of::<i64>() + size_of::<u32>())
    }

    /// The sums of up to `terms` terms each, in [`Self::bytes`] bytes at `start`.
    #[inline]
    pub const fn new(start: Global<u8>, len: usize, terms: u64) -> Self {
        let totals = start.cast::<i64>();
        let headroom = u64::BITS - terms.saturating_sub(1).leading_zeros();
        Self { bounds: totals.add(len.next_multiple_of(4)).cast(), totals, headroom }
    }
}

#[cfg(target_arch = "nvptx64")]
mod gpu {
    use core::arch::asm;
    use core::array::from_fn;

    use super::Sums;
    use crate::matrix::{Quad, QuadAccess};

    const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;
    const BIAS: u32 = f32::MAX_EXP as u32 - 1;

    /// The biased exponent of a magnitude. Denormals have the same unit as the smallest normals.
    #[inline(always)]
    fn exponent(magnitude: u32) -> u32 {
        (magnitude >> FRACTION_BITS).max(1)
    }

    impl Sums {
        /// How far a significand with the bound's exponent is shifted to the left.
        #[inline(always)]
        fn shift(&self) -> u32 {
            i64::BITS - 1 - f32::MANTISSA_DIGITS - self.headroom
        }

        /// The first pass.
        ///
        /// # Safety
        /// The element exists, and nothing but this pass is using it.
        #[inline(always)]
        pub(crate) unsafe fn bound(&self, element: usize, term: f32) {
            let (address, magnitude) = (self.bounds.add(element).address(), term.abs().to_bits());
            if magnitude != 0 {
                // SAFETY: the caller's promise.
                unsafe {
                    asm!("red.global.max.u32 [{}], {};", in(reg64) address, in(reg32) magnitude, options(nostack));
                }
            }
        }

        /// The second pass. It takes several terms, so that their bounds are loaded together.
        ///
        /// # Safety
        /// The elements exist, and nothing but this pass is using them.
        #[inline(always)]
        pub(crate) unsafe fn add(&self, elements: Quad<usize>, terms: Quad<f32>) {
            // SAFETY: the caller's promise. This pass writes no bound.
            let bounds = elements.map(|element| unsafe { self.bounds.add(element).read_only() });
            for i in 0..4 {
                let magnitude = terms[i].abs().to_bits();
                let significand = magnitude - ((exponent(magnitude) - 1) << FRACTION_BITS);
                let below_bound = exponent(bounds[i]).wrapping_sub(exponent(magnitude)).min(63);
                let fixed = i64::from(significand) << self.shift() >> below_bound;
                let fixed = if terms[i].is_sign_negative() { -fixed } else { fixed };
                let address = self.totals.add(elements[i]).address();
                if fixed != 0 {
                    // SAFETY: the caller's promise.
                    unsafe {
                        asm!("red.global.add.u64 [{}], {};", in(reg64) address, in(reg64) fixed, options(nostack));
                    }
                }
            }
        }

        /// The third pass, for the four elements from `index` on.
        ///
        /// # Safety
        /// They are an aligned quad of the sums, which no other thread is using.
        #[inline(always)]
        pub(crate) unsafe fn take_quad(&self, index: usize) -> Quad<f32> {
            // SAFETY: the caller's promise.
            unsafe {
                let bounds = self.bounds.add(index).read_quad();
                if bounds[0] | bounds[1] | bounds[2] | bounds[3] == 0 {
                    return [0.0; 4];
                }
                let totals = self.totals.add(index).read_quad();
                self.bounds.add(index).write_quad([0; 4]);
                self.totals.add(index).write_quad([0; 4]);
                from_fn(|i| self.round(bounds[i], totals[i]))
            }
        }

        /// The start of a third pass in which several threads may want one element. The first to ask
        /// gets its bound, and the others zero, as they do if it has no terms.
        ///
        /// # Safety
        /// The element exists, and nothing but this pass is using it.
        #[inline(always)]
        pub(crate) unsafe fn claim(&self, element: usize) -> u32 {
            let (address, mut bound) = (self.bounds.add(element).address(), 0u32);
            // SAFETY: the caller's promise.
            unsafe {
                asm!("atom.global.exch.b32 {0}, [{1}], {0};", inout(reg32) bound, in(reg64) address, options(nostack));
            }
            bound
        }

        /// The rest of that pass.
        ///
        /// # Safety
        /// [`Self::claim`] gave this thread `bound` for the element, and it is not zero.
        #[inline(always)]
        pub(crate) unsafe fn take_claimed(&self, element: usize, bound: u32) -> f32 {
            // SAFETY: the claim makes the total this thread's.
            unsafe {
                let total = self.totals.add(element).read();
                self.totals.add(element).write(0);
                self.round(bound, total)
            }
        }

        #[inline(always)]
        fn round(&self, bound: u32, total: i64) -> f32 {
            // The fixed point's unit can be too small for an `f32`, so it comes as two factors.
            let unit = exponent(bound) + BIAS - FRACTION_BITS - self.shift();
            let [first, second] =
                [unit / 2, unit - unit / 2].map(|biased| f32::from_bits(biased << FRACTION_BITS));
            if bound < f32::INFINITY.to_bits() { total as f32 * first * second } else { f32::NAN }
        }
    }
}
