//! Sixteen-byte arrays, which the compiler turns into whatever vectors its baseline has.

use std::array;

use warpmill_formulas::Real;

use super::{Compress, Vector};

pub(crate) type F32 = Lanes<f32, 4>;
pub(crate) type F64 = Lanes<f64, 2>;

#[derive(Clone, Copy)]
#[repr(align(16))]
pub(crate) struct Lanes<T, const N: usize>([T; N]);

impl<T: Real, const N: usize> Vector for Lanes<T, N> {
    type Element = T;
    const LANES: usize = N;
    const REGISTERS: usize = 16;

    #[inline(never)]
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    unsafe fn splat(value: T) -> Self {
        Self([value; N])
    }

    #[inline(always)]
    unsafe fn load(from: *const T) -> Self {
        // SAFETY: the caller vouches for `N` elements.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T) {
        // SAFETY: the caller vouches for `N` elements.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const T, count: usize) -> Self {
        // SAFETY: no lane past `count` is read.
        unsafe { if count >= N { Self::load(from) } else { Self(read_some(from, count)) } }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut T, count: usize) {
        // SAFETY: no lane past `count` is written.
        unsafe { if count >= N { self.store(to) } else { write_some(self, to, count) } }
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(array::from_fn(|lane| self.0[lane] * other.0[lane]))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, sum: Self) -> Self {
        Self(array::from_fn(|lane| self.0[lane] * factor.0[lane] + sum.0[lane]))
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> [Self; 2] {
        [0, N / 2]
            .map(|half| Self(array::from_fn(|lane| [self, other][lane % 2].0[half + lane / 2])))
    }
}

/// Out of line, like [`write_some`], so that single lanes do not talk the compiler out of vectors.
#[cold]
#[inline(never)]
unsafe fn read_some<T: Real, const N: usize>(from: *const T, count: usize) -> [T; N] {
    // SAFETY: the caller vouches for `count` elements.
    array::from_fn(|lane| if lane < count { unsafe { from.add(lane).read() } } else { T::ZERO })
}

#[cold]
#[inline(never)]
unsafe fn write_some<T: Real, const N: usize>(lanes: Lanes<T, N>, to: *mut T, count: usize) {
    for (lane, value) in lanes.0.into_iter().enumerate().take(count) {
        // SAFETY: the caller vouches for `count` elements.
        unsafe { to.add(lane).write(value) };
    }
}

impl Compress for F32 {
    #[inline(always)]
    fn sum(self) -> f32 {
        (self.0[0] + self.0[2]) + (self.0[1] + self.0[3])
    }

    #[inline(always)]
    fn nonzero(self) -> u32 {
        (0..Self::LANES).fold(0, |kept, lane| kept | u32::from(self.0[lane] != 0.0) << lane)
    }

    #[inline(always)]
    fn where_positive(self, test: Self) -> Self {
        Self(array::from_fn(|lane| if test.0[lane] <= 0.0 { 0.0 } else { self.0[lane] }))
    }

    #[inline(always)]
    unsafe fn compress(self, kept: u32, to: *mut f32) -> usize {
        let mut count = 0;
        for (lane, value) in self.0.into_iter().enumerate() {
            // SAFETY: `count` is at most `lane`. A lane that is not kept is overwritten by the next.
            unsafe { to.add(count).write(value) };
            count += (kept >> lane & 1) as usize;
        }
        count
    }
}
