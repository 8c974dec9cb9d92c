//! AVX-512 and AVX2 vectors.

/// Defines a vector type from its intrinsics, and from expressions for what has none.
macro_rules! vector {
    (
        $name:ident($register:ty): [$element:ty; $lanes:literal],
        $splat:ident, $load:ident, $store:ident, $mul:ident, $mul_add:ident,
        load_first($from:ident, $load_count:ident) => $load_first:expr,
        store_first($value:ident, $to:ident, $store_count:ident) => $store_first:expr,
        interleave($a:ident, $b:ident) => $interleave:expr,
    ) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name($register);

        impl Vector for $name {
            type Element = $element;
            const LANES: usize = $lanes;
            const REGISTERS: usize = REGISTERS;

            #[inline(always)]
            unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { enter(body) }
            }

            #[inline(always)]
            unsafe fn splat(value: $element) -> Self {
                // SAFETY: the caller vouches for the instruction set.
                Self(unsafe { $splat(value) })
            }

            #[inline(always)]
            unsafe fn load(from: *const $element) -> Self {
                // SAFETY: the caller vouches for the instruction set and the memory.
                Self(unsafe { $load(from) })
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut $element) {
                // SAFETY: the caller vouches for the memory.
                unsafe { $store(to, self.0) }
            }

            #[inline(always)]
            unsafe fn load_first($from: *const $element, count: usize) -> Self {
                let $load_count = count;
                // SAFETY: as for `load`; lanes that are masked off are not touched.
                unsafe { if count >= $lanes { Self::load($from) } else { Self($load_first) } }
            }

            #[inline(always)]
            unsafe fn store_first(self, $to: *mut $element, count: usize) {
                let ($value, $store_count) = (self.0, count);
                // SAFETY: as for `store`; lanes that are masked off are not touched.
                unsafe { if count >= $lanes { self.store($to) } else { $store_first } }
            }

            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                // SAFETY: `self` proves the instruction set.
                Self(unsafe { $mul(self.0, other.0) })
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, sum: Self) -> Self {
                // SAFETY: `self` proves the instruction set.
                Self(unsafe { $mul_add(self.0, factor.0, sum.0) })
            }

            #[inline(always)]
            fn interleave(self, other: Self) -> [Self; 2] {
                let ($a, $b) = (self.0, other.0);
                // SAFETY: `self` proves the instruction set.
                let (low, high) = unsafe { $interleave };
                [Self(low), Self(high)]
            }
        }
    };
}

pub(crate) mod avx512 {
    use std::arch::x86_64::*;

    use crate::isa::with_avx512 as enter;
    use crate::simd::{Compress, Vector};

    const REGISTERS: usize = 32;

    vector! {
        F32(__m512): [f32; 16],
        _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_mul_ps, _mm512_fmadd_ps,
        load_first(from, count) => _mm512_maskz_loadu_ps((1 << count) - 1, from),
        store_first(value, to, count) => _mm512_mask_storeu_ps(to, (1 << count) - 1, value),
        interleave(a, b) => {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            (_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, high, b))
        },
    }

    vector! {
        F64(__m512d): [f64; 8],
        _mm512_set1_pd, _mm512_loadu_pd, _mm512_storeu_pd, _mm512_mul_pd, _mm512_fmadd_pd,
        load_first(from, count) => _mm512_maskz_loadu_pd((1 << count) - 1, from),
        store_first(value, to, count) => _mm512_mask_storeu_pd(to, (1 << count) - 1, value),
        interleave(a, b) => {
            let low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
            let high = _mm512_add_epi64(low, _mm512_set1_epi64(4));
            (_mm512_permutex2var_pd(a, low, b), _mm512_permutex2var_pd(a, high, b))
        },
    }

    impl Compress for F32 {
        #[inline(always)]
        fn sum(self) -> f32 {
            // SAFETY: `self` proves the instruction set.
            unsafe { _mm512_reduce_add_ps(self.0) }
        }

        #[inline(always)]
        fn nonzero(self) -> u32 {
            // SAFETY: `self` proves the instruction set.
            unsafe { _mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(self.0, _mm512_setzero_ps()).into() }
        }

        #[inline(always)]
        fn where_positive(self, test: Self) -> Self {
            // SAFETY: `self` proves the instruction set.
            unsafe {
                let kept = _mm512_cmp_ps_mask::<_CMP_NLE_UQ>(test.0, _mm512_setzero_ps());
                Self(_mm512_maskz_mov_ps(kept, self.0))
            }
        }

        #[inline(always)]
        unsafe fn compress(self, kept: u32, to: *mut f32) -> usize {
            // Compressing straight to memory is microcoded on AMD, and the zeroing form waits there
            // for the register that it overwrites.
            // SAFETY: `self` proves the instruction set, and the caller vouches for the room.
            unsafe { _mm512_storeu_ps(to, _mm512_mask_compress_ps(self.0, kept as u16, self.0)) };
            kept.count_ones() as usize
        }
    }
}

pub(crate) mod avx2 {
    use std::arch::x86_64::*;

    use crate::isa::with_avx2 as enter;
    use crate::simd::{Compress, Vector};

    const REGISTERS: usize = 16;

    vector! {
        F32(__m256): [f32; 8],
        _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_mul_ps, _mm256_fmadd_ps,
        load_first(from, count) => _mm256_maskload_ps(from, first_words(count)),
        store_first(value, to, count) => _mm256_maskstore_ps(to, first_words(count), value),
        interleave(a, b) => {
            let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            (_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high))
        },
    }

    vector! {
        F64(__m256d): [f64; 4],
        _mm256_set1_pd, _mm256_loadu_pd, _mm256_storeu_pd, _mm256_mul_pd, _mm256_fmadd_pd,
        load_first(from, count) => _mm256_maskload_pd(from, first_words(2 * count)),
        store_first(value, to, count) => _mm256_maskstore_pd(to, first_words(2 * count), value),
        interleave(a, b) => {
            let (low, high) = (_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b));
            (_mm256_permute2f128_pd::<0x20>(low, high), _mm256_permute2f128_pd::<0x31>(low, high))
        },
    }

    /// A mask of the first `count` 32-bit words.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn first_words(count: usize) -> __m256i {
        _mm256_cmpgt_epi32(
            _mm256_set1_epi32(count as i32),
            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
        )
    }

    /// For each mask of eight bits, the numbers of those that are set, a byte each.
    static SET_BITS: [u64; 256] = {
        let (mut table, mut mask) = ([0; 256], 1usize);
        while mask < 256 {
            table[mask] = table[mask & (mask - 1)] << 8 | mask.trailing_zeros() as u64;
            mask += 1;
        }
        table
    };

    impl Compress for F32 {
        #[inline(always)]
        fn sum(self) -> f32 {
            // SAFETY: `self` proves the instruction set.
            unsafe {
                let four =
                    _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
                let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
                _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
            }
        }

        #[inline(always)]
        fn nonzero(self) -> u32 {
            // SAFETY: `self` proves the instruction set.
            unsafe {
                _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_NEQ_UQ>(self.0, _mm256_setzero_ps())) as u32
            }
        }

        #[inline(always)]
        fn where_positive(self, test: Self) -> Self {
            // SAFETY: `self` proves the instruction set.
            unsafe {
                let kept = _mm256_cmp_ps::<_CMP_NLE_UQ>(test.0, _mm256_setzero_ps());
                Self(_mm256_and_ps(kept, self.0))
            }
        }

        #[inline(always)]
        unsafe fn compress(self, kept: u32, to: *mut f32) -> usize {
            let lanes = SET_BITS[usize::from(kept as u8)] as i64;
            // SAFETY: `self` proves the instruction set, and the caller vouches for the room.
            unsafe {
                let lanes = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(lanes));
                _mm256_storeu_ps(to, _mm256_permutevar8x32_ps(self.0, lanes));
            }
            kept.count_ones() as usize
        }
    }
}
