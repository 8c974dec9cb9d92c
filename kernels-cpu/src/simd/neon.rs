//! NEON vectors. The instruction set is part of AArch64, so nothing has to prove it.

use std::arch::aarch64::*;

use super::{Compress, Vector};

/// Defines a vector type from its intrinsics, and from expressions for what has none.
macro_rules! vector {
    (
        $name:ident($register:ty): [$element:ty; $lanes:literal],
        $splat:ident, $load:ident, $store:ident, $mul:ident, $add_product:ident,
        $zip_low:ident, $zip_high:ident,
        load_first($from:ident) { $($loaded:pat => $load_first:expr,)* }
        store_first($value:ident, $to:ident) { $($stored:pat => $store_first:expr,)* }
    ) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name($register);

        impl Vector for $name {
            type Element = $element;
            const LANES: usize = $lanes;
            const REGISTERS: usize = 32;

            #[inline(never)]
            unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
                body()
            }

            #[inline(always)]
            unsafe fn splat(value: $element) -> Self {
                // SAFETY: it needs only NEON.
                Self(unsafe { $splat(value) })
            }

            #[inline(always)]
            unsafe fn load(from: *const $element) -> Self {
                // SAFETY: the caller vouches for the memory.
                Self(unsafe { $load(from) })
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut $element) {
                // SAFETY: the caller vouches for the memory.
                unsafe { $store(to, self.0) }
            }

            #[inline(always)]
            unsafe fn load_first($from: *const $element, count: usize) -> Self {
                // SAFETY: no lane past `count` is read.
                unsafe {
                    match count {
                        $lanes.. => Self::load($from),
                        $($loaded => Self($load_first),)*
                        0 => Self::zero(),
                    }
                }
            }

            #[inline(always)]
            unsafe fn store_first(self, $to: *mut $element, count: usize) {
                let $value = self.0;
                // SAFETY: no lane past `count` is written.
                unsafe {
                    match count {
                        $lanes.. => self.store($to),
                        $($stored => $store_first,)*
                        0 => {}
                    }
                }
            }

            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                // SAFETY: it needs only NEON.
                Self(unsafe { $mul(self.0, other.0) })
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, sum: Self) -> Self {
                // SAFETY: it needs only NEON.
                Self(unsafe { $add_product(sum.0, self.0, factor.0) })
            }

            #[inline(always)]
            fn interleave(self, other: Self) -> [Self; 2] {
                // SAFETY: they need only NEON.
                unsafe { [Self($zip_low(self.0, other.0)), Self($zip_high(self.0, other.0))] }
            }
        }
    };
}

vector! {
    F32(float32x4_t): [f32; 4],
    vdupq_n_f32, vld1q_f32, vst1q_f32, vmulq_f32, vfmaq_f32, vzip1q_f32, vzip2q_f32,
    load_first(from) {
        1 => vld1q_lane_f32::<0>(from, vdupq_n_f32(0.0)),
        2 => vcombine_f32(vld1_f32(from), vdup_n_f32(0.0)),
        3 => vld1q_lane_f32::<2>(from.add(2), vcombine_f32(vld1_f32(from), vdup_n_f32(0.0))),
    }
    store_first(value, to) {
        1 => vst1q_lane_f32::<0>(to, value),
        2 => vst1_f32(to, vget_low_f32(value)),
        3 => {
            vst1_f32(to, vget_low_f32(value));
            vst1q_lane_f32::<2>(to.add(2), value);
        },
    }
}

vector! {
    F64(float64x2_t): [f64; 2],
    vdupq_n_f64, vld1q_f64, vst1q_f64, vmulq_f64, vfmaq_f64, vzip1q_f64, vzip2q_f64,
    load_first(from) { 1 => vld1q_lane_f64::<0>(from, vdupq_n_f64(0.0)), }
    store_first(value, to) { 1 => vst1q_lane_f64::<0>(to, value), }
}

/// For each mask of four bits, the numbers of the bytes of the lanes that are set.
static SET_BYTES: [u128; 16] = {
    let (mut table, mut mask) = ([0; 16], 1usize);
    while mask < 16 {
        let lane = 0x0302_0100 + 0x0404_0404 * mask.trailing_zeros();
        table[mask] = table[mask & (mask - 1)] << 32 | lane as u128;
        mask += 1;
    }
    table
};

/// For each mask of four bits, how many are set, in a hexadecimal digit. `count_ones` would go
/// through a vector register and back.
const SET_COUNTS: u64 = 0x4332_3221_3221_2110;

impl Compress for F32 {
    #[inline(always)]
    fn sum(self) -> f32 {
        // SAFETY: it needs only NEON.
        unsafe { vaddvq_f32(self.0) }
    }

    #[inline(always)]
    fn nonzero(self) -> u32 {
        // SAFETY: the load is of a whole array.
        unsafe { vaddvq_u32(vbicq_u32(vld1q_u32([1, 2, 4, 8].as_ptr()), vceqzq_f32(self.0))) }
    }

    #[inline(always)]
    fn where_positive(self, test: Self) -> Self {
        // SAFETY: they need only NEON.
        unsafe {
            let kept = vbicq_u32(vreinterpretq_u32_f32(self.0), vclezq_f32(test.0));
            Self(vreinterpretq_f32_u32(kept))
        }
    }

    #[inline(always)]
    unsafe fn compress(self, kept: u32, to: *mut f32) -> usize {
        let kept = kept as usize % 16;
        // SAFETY: an entry of the table is a whole vector, and the caller vouches for the room.
        unsafe {
            let bytes = vld1q_u8((&raw const SET_BYTES[kept]).cast());
            vst1q_u8(to.cast(), vqtbl1q_u8(vreinterpretq_u8_f32(self.0), bytes));
        }
        (SET_COUNTS >> (4 * kept)) as usize % 16
    }
}
