//! Vector registers as types, so that one generic kernel serves every instruction set.

#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use warpmill_formulas::Real;

/// The most lanes that any [`Vector`] has.
pub(crate) const MAX_LANES: usize = 16;

/// One register of numbers.
///
/// # Safety
/// Every function that makes a vector needs the processor to have its instruction set, so holding
/// one is the proof. Pointers need no alignment, and must be valid for the lanes that are moved.
pub(crate) trait Vector: Copy {
    type Element: Real;
    const LANES: usize;
    /// How many such registers the processor has.
    const REGISTERS: usize;

    /// Calls `body` as a function of its own, compiled for this instruction set. Mark it
    /// `#[inline(always)]`.
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R;

    unsafe fn splat(value: Self::Element) -> Self;
    unsafe fn load(from: *const Self::Element) -> Self;
    unsafe fn store(self, to: *mut Self::Element);
    /// Loads up to `count` lanes, and zeros the rest.
    unsafe fn load_first(from: *const Self::Element, count: usize) -> Self;
    /// Stores up to `count` lanes.
    unsafe fn store_first(self, to: *mut Self::Element, count: usize);

    fn mul(self, other: Self) -> Self;
    /// `self * factor + sum`, rounded once where the hardware can.
    fn mul_add(self, factor: Self, sum: Self) -> Self;
    /// The lanes of both in turn: `[a0 b0 a1 b1 ..]`, then the same of the upper halves.
    fn interleave(self, other: Self) -> [Self; 2];

    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: the same contract.
        unsafe { Self::splat(Self::Element::ZERO) }
    }

    /// The compiler makes a plain addition of this.
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        // SAFETY: `self` proves the instruction set.
        self.mul_add(unsafe { Self::splat(Self::Element::ONE) }, other)
    }

    /// Loads `N` consecutive vectors.
    #[inline(always)]
    unsafe fn load_many<const N: usize>(from: *const Self::Element) -> [Self; N] {
        // SAFETY: the caller vouches for all `N`.
        unsafe {
            let mut vectors = [Self::zero(); N];
            for (at, vector) in vectors.iter_mut().enumerate() {
                *vector = Self::load(from.add(at * Self::LANES));
            }
            vectors
        }
    }

    /// The lanes, then zeros.
    #[inline(always)]
    fn to_array(self) -> [Self::Element; MAX_LANES] {
        let mut lanes = [Self::Element::ZERO; MAX_LANES];
        // SAFETY: no vector is longer than the array.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }
}

/// What the dense layers' kernels need from a vector of `f32`.
pub(crate) trait Compress: Vector<Element = f32> {
    /// The sum of the lanes.
    fn sum(self) -> f32;

    /// A bit for each lane that is not zero. NaN is not zero.
    fn nonzero(self) -> u32;

    /// `self`, but zero in the lanes where `test` is zero or less. NaN is neither.
    fn where_positive(self, test: Self) -> Self;

    /// Writes the lanes whose bits are in `kept` next to each other, unchanged, and counts them.
    ///
    /// # Safety
    /// `to` has room for all the lanes.
    unsafe fn compress(self, kept: u32, to: *mut f32) -> usize;
}

/// Transposes the square of the first `V::LANES` vectors. Each round of interleaving rotates the
/// bits of (row, column) by one place.
#[inline(always)]
pub(crate) fn transpose<V: Vector>(rows: [V; MAX_LANES]) -> [V; MAX_LANES] {
    #[inline(always)]
    fn round<V: Vector>(rows: [V; MAX_LANES], number: u32) -> [V; MAX_LANES] {
        let mut mixed = rows;
        if number < V::LANES.ilog2() {
            for row in 0..V::LANES / 2 {
                [mixed[2 * row], mixed[2 * row + 1]] =
                    rows[row].interleave(rows[row + V::LANES / 2]);
            }
        }
        mixed
    }
    round(round(round(round(rows, 0), 1), 2), 3)
}

/// The bytes of a cache line.
pub(crate) const LINE: usize = 64;

/// How early the rows of a block are asked for. They are short and far apart, so the processor does
/// not see them coming.
pub(crate) const ROWS_AHEAD: usize = 8;

/// Asks for the cache lines of `count` elements. Any address is allowed.
#[inline(always)]
pub(crate) fn prefetch<T>(start: *const T, count: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..(count * size_of::<T>()).div_ceil(LINE) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: SSE is part of x86-64, and a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(start.cast::<i8>().wrapping_add(line * LINE)) };
    }
    #[cfg(target_arch = "aarch64")]
    for line in 0..(count * size_of::<T>()).div_ceil(LINE) {
        let address = start.addr().wrapping_add(line * LINE);
        // SAFETY: a prefetch never faults.
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags))
        };
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = (start, count);
}

/// [`prefetch`] for lines that will be written, which other cores must give up first.
#[inline(always)]
pub(crate) fn prefetch_to_write<T>(start: *const T, count: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..(count * size_of::<T>()).div_ceil(LINE) {
        let address = start.addr().wrapping_add(line * LINE);
        // SAFETY: a prefetch never faults, and processors that lack this one ignore it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags))
        };
    }
    #[cfg(target_arch = "aarch64")]
    for line in 0..(count * size_of::<T>()).div_ceil(LINE) {
        let address = start.addr().wrapping_add(line * LINE);
        // SAFETY: a prefetch never faults.
        unsafe {
            std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags))
        };
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = (start, count);
}

/// Evaluates `$body` with `$vector` naming the `F32` or `F64` vector of an [`Isa`](crate::Isa).
macro_rules! with_vector {
    ($isa:expr, $vector:ident = $element:ident => $body:expr) => {
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Level::Avx512 => {
                type $vector = $crate::simd::x86::avx512::$element;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Level::Avx2 => {
                type $vector = $crate::simd::x86::avx2::$element;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Level::Neon => {
                type $vector = $crate::simd::neon::$element;
                $body
            }
            $crate::isa::Level::Portable => {
                type $vector = $crate::simd::portable::$element;
                $body
            }
        }
    };
}
pub(crate) use with_vector;
