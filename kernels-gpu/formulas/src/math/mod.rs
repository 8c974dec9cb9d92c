//! Elementary functions, since the GPU target has no maths library.
//!
//! Each reduces its argument to a short interval and sums a polynomial there. Each takes any
//! argument: huge, infinite, subnormal or a signed zero. NaN goes through.

mod trigonometry;

use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E, SQRT_2};

use crate::Real;
pub use trigonometry::{cos, cos_turns, is_moderate, sin, sin_cos, sin_cos_moderate};
pub(crate) use trigonometry::{cos_first_turn, sin_cos_half_turns};

/// ln 2 in two parts. The first has nine bits, so its product with any exponent is exact.
const LN_2_HIGH: f64 = 355.0 / 512.0;
const LN_2_LOW: f64 = -2.121_944_400_546_905_8e-4;

/// `sign^k / (first + step * k)!` for k = 0, 1, ...
const fn taylor<const N: usize>(first: usize, step: usize, sign: f64) -> [f64; N] {
    let (mut terms, mut factorial, mut signed) = ([0.0; N], 1.0, 1.0);
    let (mut k, mut n) = (0, 1);
    while k < N {
        while n <= first + step * k {
            factorial *= n as f64;
            n += 1;
        }
        terms[k] = signed / factorial;
        signed *= sign;
        k += 1;
    }
    terms
}

/// Horner's rule, lowest power first, with the coefficients that suit `T`.
#[inline(always)]
fn polynomial<T: Real, const S: usize, const D: usize>(
    x: T,
    single: [f64; S],
    double: [f64; D],
) -> T {
    let terms: &[f64] = if T::DOUBLE { &double } else { &single };
    let mut k = terms.len() - 1;
    let mut sum = T::of(terms[k]);
    while k > 0 {
        k -= 1;
        sum = sum * x + T::of(terms[k]);
    }
    sum
}

/// Adding this to a far smaller number rounds its fraction away.
#[inline(always)]
fn rounding_offset<T: Real>() -> T {
    T::of((3u64 << (T::FRACTION_BITS - 1)) as f64)
}

/// The nearest whole number to an `x` far smaller than the [`rounding_offset`].
#[inline(always)]
fn round<T: Real>(x: T) -> T {
    (x + rounding_offset()) - rounding_offset()
}

#[inline(always)]
pub(crate) fn at_most<T: Real>(x: T, limit: T) -> T {
    if x > limit { limit } else { x }
}

/// `(n, p)` with `e^x = 2^n (1 + p)`.
#[inline(always)]
fn reduce_exp<T: Real>(x: T) -> (T, T) {
    let n = round(x * T::of(LOG2_E));
    let r = x - n * T::of(LN_2_HIGH) - n * T::of(LN_2_LOW);
    let tail = polynomial(r, const { taylor::<6>(2, 1, 1.0) }, const { taylor::<12>(2, 1, 1.0) });
    (n, r + r * r * tail)
}

/// The correctly rounded square root, which `core` lacks.
#[inline(always)]
pub fn sqrt<T: Real>(x: T) -> T {
    x.sqrt()
}

/// The largest whole number that is not above `x`.
#[inline(always)]
pub fn floor<T: Real>(x: T) -> T {
    // From this size on, every number is whole.
    let large = T::of((1u64 << T::FRACTION_BITS) as f64);
    let nearest = if x.abs() < large { ((x.abs() + large) - large).copysign(x) } else { x };
    if nearest > x { nearest - T::ONE } else { nearest }
}

/// `(m, k)` with `e^x = m 2^k`. Both `m` and `2^k` are normal, even where `e^x` is out of range.
#[inline(always)]
fn split_exp<T: Real>(x: T) -> (T, T) {
    // Past this the result is zero or infinite.
    let limit = T::of(if T::DOUBLE { 750.0 } else { 105.0 });
    let (n, p) = reduce_exp(if x < -limit { -limit } else { at_most(x, limit) });
    let half = round(n * T::of(0.5));
    ((T::ONE + p) * half.power_of_two(), n - half)
}

/// `e^x`.
#[inline(always)]
pub fn exp<T: Real>(x: T) -> T {
    let (m, k) = split_exp(x);
    m * k.power_of_two()
}

/// `e^x - 1` without cancellation, for `x` within 40 of zero.
#[inline(always)]
pub(crate) fn exp_minus_one<T: Real>(x: T) -> T {
    let (n, p) = reduce_exp(x);
    let scale = n.power_of_two();
    scale * p + (scale - T::ONE)
}

/// The natural logarithm.
#[inline(always)]
pub fn ln<T: Real>(x: T) -> T {
    const SINGLE: [f64; 4] = odd_reciprocals();
    const DOUBLE: [f64; 10] = odd_reciprocals();

    let lift = if x < T::MIN_NORMAL { T::of(64.0) } else { T::ZERO };
    let (m, e) = (x * lift.power_of_two()).split_exponent();
    let (m, e) = if m > T::of(SQRT_2) { (m * T::of(0.5), e + T::ONE) } else { (m, e) };
    let e = e - lift;
    // ln m = 2 atanh s
    let s = (m - T::ONE) / (m + T::ONE);
    let tail = (s + s) * (s * s) * polynomial(s * s, SINGLE, DOUBLE);
    let finite = e * T::of(LN_2_HIGH) + ((s + s) + (tail + e * T::of(LN_2_LOW)));

    let infinity = T::of(f64::INFINITY);
    let outside = if x == T::ZERO { -infinity } else { T::of(f64::NAN) };
    let inside = if x < infinity { finite } else { x };
    if x > T::ZERO { inside } else { outside }
}

/// 1/3, 1/5, 1/7, ...
const fn odd_reciprocals<const N: usize>() -> [f64; N] {
    let (mut terms, mut k) = ([0.0; N], 0);
    while k < N {
        terms[k] = 1.0 / (2 * k + 3) as f64;
        k += 1;
    }
    terms
}

/// `ln(1 + e^x)`, without overflow.
#[inline(always)]
pub fn softplus<T: Real>(x: T) -> T {
    let small = exp(-x.abs());
    let sum = T::ONE + small;
    let lost_in_sum = (small - (sum - T::ONE)) / sum;
    (if x < T::ZERO { T::ZERO } else { x }) + (ln(sum) + lost_in_sum)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<T: Real>(x: T) -> T {
    // tanh 20 rounds to one in both types.
    let a = at_most(x.abs(), T::of(20.0));
    let grown = exp_minus_one(a + a);
    (grown / (grown + T::of(2.0))).copysign(x)
}

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub fn sigmoid<T: Real>(x: T) -> T {
    // Both sides of the quotient are scaled, since `e^-x` overflows where the result is subnormal.
    let (m, k) = split_exp(-x);
    let one = (-k).power_of_two();
    one / (one + m)
}

/// The standard normal density.
#[inline(always)]
pub fn normal_pdf<T: Real>(x: T) -> T {
    exp(x * x * T::of(-0.5)) * T::of(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0)
}

/// The standard normal distribution function. `scripts/fit_normal_tail.py` makes its polynomials.
#[inline(always)]
pub fn normal_cdf<T: Real>(x: T) -> T {
    #[rustfmt::skip]
    const SINGLE: [f64; 11] = [
        0.75528514, -0.6078966, 0.38713689, -0.18652305, 0.060402435, -0.0075305916, -0.0035033288,
        0.0015976338, 0.00017218745, -0.00017807488, -2.3998381e-5,
    ];
    #[rustfmt::skip]
    const DOUBLE: [f64; 24] = [
        0.7552851304157515, -0.6078966419718921, 0.38713740074221453, -0.18652185795965745,
        0.06039657489093769, -0.007540188966719381, -0.003479692367412914, 0.0016308184574697466,
        0.0001333443125592139, -0.00023109493413064064, -1.9082589727909575e-6,
        3.514468067075562e-5, 7.166661392310459e-7, -5.920156161474508e-6, -6.296896838092998e-7,
        1.0215205012909071e-6, 2.717809948345e-7, -1.549271323887327e-7, -8.536991353342608e-8,
        1.32610923300199e-8, 1.9587727444446167e-8, 1.917695265350152e-9, -2.511372928694166e-9,
        -7.227674920350449e-10,
    ];
    let (a, pivot) = (at_most(x.abs(), T::of(40.0)), T::of(4.0));
    let t = T::ONE / (a + pivot);
    let tail = exp(a * a * T::of(-0.5)) * t * polynomial((a - pivot) * t, SINGLE, DOUBLE);
    if x > T::ZERO { T::ONE - tail } else { tail }
}
