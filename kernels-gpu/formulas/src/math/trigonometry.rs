//! Sines and cosines. `scripts/fit_sine.py` makes the constants.
//!
//! An angle is reduced to `n` quarter turns and a remainder within π/4 of zero. For a moderate angle
//! that takes four products (Cody and Waite's method). A larger one needs as many bits of 1/2π as it
//! has digits (Payne and Hanek's).
//!
//! Neither way has a loop or a load that depends on the data, so a loop over [`sin`] vectorizes. It
//! then computes both ways, which a loop that has checked [`is_moderate`] can avoid.

use core::f64::consts::{FRAC_2_PI, PI, TAU};

use super::{floor, polynomial, rounding_offset, taylor};
use crate::Real;

/// 1/2π in base 2^32, from the units on.
#[rustfmt::skip]
const TURNS_PER_RADIAN: [u32; 38] = [
    0x00000000, 0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566, 0x4f10e410, 0x7f9458ea,
    0xf7aef158, 0x6dc91b8e, 0x909374b8, 0x01924bba, 0x82746487, 0x3f877ac7, 0x2c4a69cf, 0xba208d7d,
    0x4baed121, 0x3a671c09, 0xad17df90, 0x4e64758e, 0x60d4ce7d, 0x272117e2, 0xef7e4a0e, 0xc7fe25ff,
    0xf7816603, 0xfbcbc462, 0xd6829b47, 0xdb4d9fb3, 0xc9f2c26d, 0xd3d18fd9, 0xa797fa8b, 0x5d49eeb1,
    0xfaf97c5e, 0xcf41ce7d, 0xe294a4ba, 0x9afed7ec, 0x47e35742, 0x1580cc11,
];

/// The sine of an angle in radians.
#[inline(always)]
pub fn sin<T: Real>(x: T) -> T {
    sin_cos(x).0
}

/// The cosine of an angle in radians.
#[inline(always)]
pub fn cos<T: Real>(x: T) -> T {
    sin_cos(x).1
}

/// The sine and the cosine, for little more than the cost of one.
#[inline(always)]
pub fn sin_cos<T: Real>(x: T) -> (T, T) {
    let size = x.abs();
    if is_moderate(x) { reduce_moderate(size) } else { reduce_large(size) }.sin_cos(x)
}

/// Whether [`sin_cos_moderate`] is right for `x`.
#[doc(hidden)]
#[inline(always)]
pub fn is_moderate<T: Real>(x: T) -> bool {
    // Fewer than 2^20 or 2^11 quarter turns, so that the products in `reduce_moderate` are exact.
    x.abs() < T::of(if T::DOUBLE { 1.6e6 } else { 3200.0 })
}

/// The bits of [`sin_cos`] if `x` [`is_moderate`], and nonsense otherwise.
#[doc(hidden)]
#[inline(always)]
pub fn sin_cos_moderate<T: Real>(x: T) -> (T, T) {
    reduce_moderate(x.abs()).sin_cos(x)
}

/// The cosine of an angle given in whole turns. Near its zeros the error is absolute: a few
/// roundings of one.
#[inline(always)]
pub fn cos_turns<T: Real>(turns: T) -> T {
    cos_first_turn(turns.abs() - floor(turns.abs()))
}

/// [`cos_turns`] from 0 to 1.
#[inline(always)]
pub(crate) fn cos_first_turn<T: Real>(turns: T) -> T {
    // The sine of an angle within a quarter turn of zero.
    let x = ((turns - T::of(0.5)).abs() - T::of(0.25)) * T::of(TAU);
    x * polynomial(x * x, const { taylor::<7>(1, 2, -1.0) }, const { taylor::<11>(1, 2, -1.0) })
}

/// The sine and the cosine of `π x`. Only the remainder is multiplied by π, so nothing cancels.
#[inline(always)]
pub(crate) fn sin_cos_half_turns<T: Real>(x: T) -> (T, T) {
    let (half, two) = (T::of(0.5), T::of(2.0));
    let in_first_turn = x.abs() - two * floor(x.abs() * half);
    let quadrant = in_first_turn * two + rounding_offset();
    let remainder = (in_first_turn - (quadrant - rounding_offset()) * half) * T::of(PI);
    Reduced { quadrant, remainder }.sin_cos(x)
}

/// The angle `n π/2 + remainder`.
struct Reduced<T> {
    /// `n` plus the [`rounding_offset`], which leaves `n` in the lowest bits.
    quadrant: T,
    remainder: T,
}

impl<T: Real> Reduced<T> {
    /// The sine and the cosine of this angle, taken with the sign of `sign`.
    #[inline(always)]
    fn sin_cos(self, sign: T) -> (T, T) {
        const SINE_SINGLE: [f64; 3] = [-0.16666665, 0.008332746, -0.00019587422];
        const COSINE_SINGLE: [f64; 3] = [0.041666665, -0.0013888301, 2.4547472e-5];
        #[rustfmt::skip]
        const SINE_DOUBLE: [f64; 6] = [
            -0.16666666666666666, 0.008333333333330925, -0.00019841269836724904,
            2.7557316085102794e-6, -2.5051128211610636e-8, 1.5917867766896243e-10,
        ];
        #[rustfmt::skip]
        const COSINE_DOUBLE: [f64; 6] = [
            0.041666666666666664, -0.0013888888888887382, 2.4801587298744625e-5,
            -2.755731726081361e-7, 2.087614399539826e-9, -1.1382468815765352e-11,
        ];
        let (r, square) = (self.remainder, self.remainder * self.remainder);
        let sine = r + r * square * polynomial(square, SINE_SINGLE, SINE_DOUBLE);
        let tail = square * polynomial(square, COSINE_SINGLE, COSINE_DOUBLE);
        let cosine = T::ONE + square * (tail - T::of(0.5));

        let (n, sign_bit) = (to_bits(self.quadrant), 8 * size_of::<T>() - 1);
        let (sine, cosine) = if n & 1 == 0 { (sine, cosine) } else { (cosine, sine) };
        let negated_if = |x: T, bits: u64| from_bits(to_bits(x) ^ (bits & (1 << sign_bit)));
        // The sine is negative in quadrants 2 and 3, and the cosine in 1 and 2.
        let (lower_half, odd) = (n << (sign_bit - 1), n << sign_bit);
        (negated_if(sine, lower_half ^ to_bits(sign)), negated_if(cosine, lower_half ^ odd))
    }
}

#[inline(always)]
fn to_bits<T: Real>(x: T) -> u64 {
    if T::DOUBLE { x.widen().to_bits() } else { (x.widen() as f32).to_bits().into() }
}

#[inline(always)]
fn from_bits<T: Real>(bits: u64) -> T {
    T::of(if T::DOUBLE { f64::from_bits(bits) } else { f32::from_bits(bits as u32).into() })
}

#[inline(always)]
fn reduce_moderate<T: Real>(x: T) -> Reduced<T> {
    // π/2 in four parts. All but the last have 33 bits for `f64`, and 13 for `f32`.
    let [a, b, c, d] = if T::DOUBLE {
        [1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32]
    } else {
        [1.57080078125, -4.454515874385834e-6, 6.076561476220377e-11, 5.390302953474238e-15]
    };
    let quadrant = x * T::of(FRAC_2_PI) + rounding_offset();
    let n = quadrant - rounding_offset();
    Reduced { quadrant, remainder: x - n * T::of(a) - n * T::of(b) - n * T::of(c) - n * T::of(d) }
}

/// For a positive `x` that is not moderate.
#[inline(always)]
fn reduce_large<T: Real>(x: T) -> Reduced<T> {
    // `x` is a whole number times 2^e. Then `place` is e + 32.
    let (bits, hidden_bit) = (to_bits(x), 1 << T::FRACTION_BITS);
    let whole = bits & (hidden_bit - 1) | hidden_bit;
    let bias = if T::DOUBLE { 1023 } else { 127 } + T::FRACTION_BITS;
    let place = ((bits >> T::FRACTION_BITS) as u32 + 32).wrapping_sub(bias);
    // No `f32` is within 2^-32 turns of a quarter turn, and no `f64` within 2^-64, so these many
    // digits leave a whole significand after the cancellation.
    let turns = if T::DOUBLE {
        let [a, b, c, d, ..] = fraction_of_product(whole, turns_per_unit::<T, 6>(place));
        [a, b, c, d]
    } else {
        let [a, b, _] = fraction_of_product(whole, turns_per_unit::<T, 3>(place));
        [a, b, 0, 0]
    };
    let n = turns[0].wrapping_add(1 << 29) >> 30;
    let digit = 1.0 / (1u64 << 32) as f64;
    let mut rest = f64::from(turns[0].wrapping_sub(n << 30) as i32) + f64::from(turns[1]) * digit;
    if T::DOUBLE {
        rest += f64::from(turns[2]) * (digit * digit);
        rest += f64::from(turns[3]) * (digit * digit * digit);
    }
    // The product with zero is NaN unless `x` is finite.
    let remainder = T::of(rest * (TAU * digit)) + x * T::ZERO;
    Reduced { quadrant: from_bits(to_bits(rounding_offset::<T>()) | u64::from(n)), remainder }
}

/// The first `N` digits of the fraction of `2^(place - 32) / 2π`, for a `place` that a `T` can have.
#[inline(always)]
fn turns_per_unit<T: Real, const N: usize>(place: u32) -> [u32; N] {
    // A barrel shifter: it vectorizes where indexing would not, and needs no memory on a GPU.
    let first = if T::DOUBLE { place / 32 } else { place / 32 % 8 };
    let digits: [u32; 22] = skip(TURNS_PER_RADIAN, 16, first);
    let digits: [u32; 14] = skip(digits, 8, first);
    let digits: [u32; 10] = skip(digits, 4, first);
    let digits: [u32; 8] = skip(digits, 2, first);
    let digits: [u32; 7] = skip(digits, 1, first);
    let (mut window, by) = ([0; N], place % 32);
    for i in 0..N {
        window[i] = digits[i] << by | digits[i + 1] >> 1 >> (31 - by);
    }
    window
}

/// `digits` from `by` on if `first` has that bit, and from the start otherwise.
#[inline(always)]
fn skip<const FROM: usize, const TO: usize>(
    digits: [u32; FROM],
    by: usize,
    first: u32,
) -> [u32; TO] {
    // With an `if`, the compiler would choose between addresses, and keep the digits in memory.
    let (mut kept, mask) = ([0; TO], u32::from(first as usize & by != 0).wrapping_neg());
    for i in 0..TO {
        kept[i] = digits[i] & !mask | digits[i + by] & mask;
    }
    kept
}

/// The fraction of `whole * fraction`, in base 2^32 with the first digit first.
#[inline(always)]
fn fraction_of_product<const N: usize>(whole: u64, fraction: [u32; N]) -> [u32; N] {
    let mut product = [0; N];
    for half in 0..2 {
        let (factor, mut carry) = (u64::from((whole >> (32 * half)) as u32), 0);
        for from_last in 0..N {
            if from_last + half < N {
                let (from, to) = (N - 1 - from_last, N - 1 - from_last - half);
                let sum = factor * u64::from(fraction[from]) + u64::from(product[to]) + carry;
                (product[to], carry) = (sum as u32, sum >> 32);
            }
        }
    }
    product
}
