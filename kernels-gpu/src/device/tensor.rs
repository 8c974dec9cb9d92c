//! Tensor cores: a warp multiplies small matrices that are spread over its lanes. From `sm_80` on.
//!
//! Lane `4g + t` holds these registers of `d = a * b + c`:
//!
//! | Matrix | Size, in registers | Rows and columns |
//! |---|---|---|
//! | `a` | 16 by 8 | `(g, t)`, `(g + 8, t)`, `(g, t + 4)`, `(g + 8, t + 4)` |
//! | `b` | 8 by 8 | `(t, g)`, `(t + 4, g)` |
//! | `c`, `d` | 16 by 8 | `(g, 2t)`, `(g, 2t + 1)`, `(g + 8, 2t)`, `(g + 8, 2t + 1)` |

use core::arch::asm;

use super::Shared;
use super::arithmetic::mul_add;

/// A register of rounded factors.
pub trait Factor: Copy {
    /// How many terms of a sum it holds.
    const TERMS: u32;

    /// Rounds the first [`TERMS`](Self::TERMS) of `values` to nearest.
    fn round(values: [f32; 2]) -> Self;

    /// The numbers that it stands for, in its first [`TERMS`](Self::TERMS) places.
    fn widen(self) -> [f32; 2];

    /// This lane's part of `a * b + c`.
    ///
    /// # Safety
    /// The whole warp makes the same call together.
    unsafe fn multiply_add(a: [Self; 4], b: [Self; 2], c: [f32; 4]) -> [f32; 4];
}

/// One number with 10 fraction bits.
#[derive(Clone, Copy, Debug)]
pub struct Tf32(u32);

/// Two numbers with 7 fraction bits.
#[derive(Clone, Copy, Debug)]
pub struct Bf16(u32);

macro_rules! multiply_add {
    ($shape:literal, $types:literal) => {
        #[inline(always)]
        unsafe fn multiply_add(a: [Self; 4], b: [Self; 2], mut c: [f32; 4]) -> [f32; 4] {
            // SAFETY: the instruction touches only registers, and the whole warp is here.
            unsafe {
                asm!(
                    concat!(
                        "mma.sync.aligned.", $shape, ".row.col.f32.", $types, ".f32 ",
                        "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, ",
                        "{{{0}, {1}, {2}, {3}}};",
                    ),
                    inout(reg32) c[0], inout(reg32) c[1], inout(reg32) c[2], inout(reg32) c[3],
                    in(reg32) a[0].0, in(reg32) a[1].0, in(reg32) a[2].0, in(reg32) a[3].0,
                    in(reg32) b[0].0, in(reg32) b[1].0,
                    options(nomem, nostack),
                );
            }
            c
        }
    };
}

impl Factor for Tf32 {
    const TERMS: u32 = 1;

    /// Tensor cores ignore the last 13 bits, so this adds half of the least that they keep. It is
    /// two instructions, where ptxas makes five or more of `cvt.rna.tf32`, with their moves.
    #[inline(always)]
    fn round([value, _]: [f32; 2]) -> Self {
        const SIGN_AND_EXPONENT: u32 = 0xff80_0000;
        let power_of_two = f32::from_bits(value.to_bits() & SIGN_AND_EXPONENT);
        Self(mul_add(power_of_two, 1.0 / 2048.0, value).to_bits())
    }

    #[inline(always)]
    fn widen(self) -> [f32; 2] {
        [f32::from_bits(self.0 & !0x1fff), 0.0]
    }

    multiply_add!("m16n8k8", "tf32.tf32");
}

impl Factor for Bf16 {
    const TERMS: u32 = 2;

    #[inline(always)]
    fn round([low, high]: [f32; 2]) -> Self {
        let bits;
        // SAFETY: a conversion touches only registers.
        unsafe {
            asm!(
                "cvt.rn.bf16x2.f32 {}, {}, {};",
                out(reg32) bits, in(reg32) high, in(reg32) low, options(pure, nomem, nostack),
            );
        }
        Self(bits)
    }

    #[inline(always)]
    fn widen(self) -> [f32; 2] {
        [self.0 << 16, self.0 & !0xffff].map(f32::from_bits)
    }

    multiply_add!("m16n8k16", "bf16.bf16");
}

/// Loads four matrices of 8 rows by 4 words. Lane `8j + g` gives the address of row `g` of matrix
/// `j`, and lane `4g + t` gets word `t` of row `g` of each.
///
/// # Safety
/// The whole warp makes the same call together. Each row is aligned to 16 bytes, and a barrier
/// separates this from other threads' writes to it.
#[inline(always)]
pub unsafe fn load_matrices(row: Shared<f32>) -> [f32; 4] {
    let (a, b, c, d);
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{{}, {}, {}, {}}}, [{}];",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg32) row.address(),
            options(readonly, nostack),
        );
    }
    [a, b, c, d]
}

impl Bf16 {
    /// [`load_matrices`] of bf16.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub(crate) unsafe fn load_matrices(row: Shared<u16>) -> [Self; 4] {
        // SAFETY: the caller's promise.
        unsafe { load_matrices(row.cast()) }.map(|word| Self(word.to_bits()))
    }
}

/// The same for matrices of 8 by 8 halves of words, which it transposes: lane `4g + t` gets column
/// `g` of rows `2t` and `2t + 1`.
///
/// # Safety
/// As for [`load_matrices`].
#[inline(always)]
pub unsafe fn load_transposed_matrices(row: Shared<u16>) -> [Bf16; 4] {
    let (a, b, c, d);
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {{{}, {}, {}, {}}}, [{}];",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg32) row.address(),
            options(readonly, nostack),
        );
    }
    [a, b, c, d].map(Bf16)
}
