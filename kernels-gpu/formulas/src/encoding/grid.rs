//! The multiresolution hash grid of Müller, Evans, Schied and Keller (2022, arXiv 2201.05989).
//!
//! These formulas decide what a stored table means, so they must never change.
//!
//! - **Resolution.** Level `l` cuts the unit cube into `N = floor(s[l])` cells along each of its `D`
//!   axes, where `s[0] = base` and `s[l + 1] = s[l] * growth`, rounded to `f32`. There is no power
//!   or logarithm, so every machine gets the same integers.
//! - **Cell.** A coordinate `x` is clamped to [0, 1], and rounded down to a multiple of 2⁻³⁰, which
//!   changes no `f32` from 2⁻⁷ up. Its cell is `c = min(floor(x N), N - 1)`, and its place in that
//!   cell is `t = x N - c`. Both come from the exact product.
//! - **Corners.** Corner `k`, from 0 to `2^D - 1`, is the vertex with `v[d] = c[d] + bit d of k`.
//!   Its weight is the product over the axes of `u` where that bit is set and `1 - u` where it is
//!   not. Here `u = t`, or `u = t² (3 - 2t)` with smoothstep. A feature is the weighted sum of the
//!   corners' entries, in that order.
//! - **Entry.** If `(N + 1)^D` is at most the table size `T`, the level is dense. It has that many
//!   entries, and vertex `v` has number `v[0] + (N + 1) v[1] + (N + 1)² v[2] + (N + 1)³ v[3]`.
//!   Otherwise the level has `T` entries, and the number is
//!   `(v[0] xor 2654435761 v[1] xor 805459861 v[2] xor 3674653429 v[3]) mod T`.
//! - **Table.** Each level's entries follow those of the coarser one, with no padding.
//!
//! The gradient with respect to a coordinate is that of its cell, and is zero outside [0, 1].

/// The hash's factor for each axis. The first is one, which keeps neighbours along it close.
const PRIMES: [u32; 4] = [1, 2_654_435_761, 805_459_861, 3_674_653_429];

/// The cells along an axis at `level`, or `usize::MAX` if they are more than that.
pub fn resolution(base_resolution: usize, growth: f32, level: usize) -> usize {
    (0..level).fold(base_resolution as f32, |scale, _| scale * growth) as usize
}

/// A coordinate in [0, 1], in fixed point. It serves for every level.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Coordinate(u32);

impl Coordinate {
    const FRACTION_BITS: u32 = 30;
    const ONE: f32 = (1 << Self::FRACTION_BITS) as f32;

    /// Clamps `x`. NaN becomes zero, so that even it leads to an entry that exists.
    #[inline(always)]
    pub fn new(x: f32) -> Self {
        let x = if x > 0.0 { x } else { 0.0 };
        let x = if x < 1.0 { x } else { 1.0 };
        // SAFETY: the product is from 0 to 2^30. A cast that saturates would not vectorize.
        Self(unsafe { (x * Self::ONE).to_int_unchecked::<i32>() } as u32)
    }

    /// Whether `x` is left as it is, and so has a gradient.
    #[inline(always)]
    pub fn is_inside(x: f32) -> bool {
        (0.0..=1.0).contains(&x)
    }
}

/// One level of a grid, from [`Encoder::level`](super::Encoder::level).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    /// Its cells along an axis.
    pub resolution: u32,
    /// Where it starts in the table.
    pub first_entry: u32,
    /// How many entries it has.
    pub entries: u32,
    /// Whether its vertices share entries.
    pub hashed: bool,
    /// Whether it interpolates by smoothstep, and not linearly.
    pub smoothstep: bool,
}

/// Where a point lies along one axis of a level. Each pair is for the lower and the upper vertex.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// What [`Level::entry`] combines.
    pub terms: [u32; 2],
    /// The factors on the corners' weights.
    pub weights: [f32; 2],
    /// The derivative of the upper weight with respect to the coordinate.
    pub slope: f32,
}

impl Axis {
    /// An axis that the grid lacks. It changes no bit of the corners at its lower vertex, so one
    /// kernel for four dimensions can serve for fewer.
    pub const ABSENT: Self = Self { terms: [0; 2], weights: [1.0, 0.0], slope: 0.0 };

    /// The term and the weight of one vertex. It selects, as a GPU cannot index its registers.
    #[inline(always)]
    fn vertex(&self, upper: bool) -> (u32, f32) {
        use core::hint::select_unpredictable as select;
        let Self { terms: [low_term, high_term], weights: [low, high], .. } = *self;
        (select(upper, high_term, low_term), select(upper, high, low))
    }
}

impl Level {
    /// Where `x` lies along the axis with number `axis`, which is below four.
    #[inline(always)]
    pub fn axis(&self, axis: usize, Coordinate(x): Coordinate) -> Axis {
        let product = u64::from(x) * u64::from(self.resolution);
        let cell = ((product >> Coordinate::FRACTION_BITS) as u32).min(self.resolution - 1);
        let within = (product as u32).wrapping_sub(cell << Coordinate::FRACTION_BITS);
        let t = within as i32 as f32 * (1.0 / Coordinate::ONE);
        let (upper, slope) = match self.smoothstep {
            true => (t * t * (3.0 - 2.0 * t), 6.0 * t * (1.0 - t)),
            false => (t, 1.0),
        };
        let stride = (0..axis).fold(1, |stride, _| (self.resolution + 1).wrapping_mul(stride));
        let factor = if self.hashed { PRIMES[axis % 4] } else { stride };
        let term = cell.wrapping_mul(factor);
        Axis {
            terms: [term, term.wrapping_add(factor)],
            weights: [1.0 - upper, upper],
            slope: slope * self.resolution as f32,
        }
    }

    /// The entry at a corner of the cell, counted from the level's first. It is below
    /// [`Self::entries`] if the axes are this level's, in order.
    #[inline(always)]
    pub fn entry<const D: usize>(&self, axes: &[Axis; D], corner: u32) -> u32 {
        let (mut sum, mut hash) = (0u32, 0);
        for (d, axis) in axes.iter().enumerate() {
            let (term, _) = axis.vertex(corner >> d & 1 == 1);
            (sum, hash) = (sum.wrapping_add(term), hash ^ term);
        }
        if self.hashed { hash & (self.entries - 1) } else { sum }
    }
}

/// The weight of a corner.
#[inline(always)]
pub fn weight<const D: usize>(axes: &[Axis; D], corner: u32) -> f32 {
    let mut weight = 1.0;
    for (d, axis) in axes.iter().enumerate() {
        weight *= axis.vertex(corner >> d & 1 == 1).1;
    }
    weight
}

/// The derivative of a corner's [`weight`] with respect to the coordinate with number `along`.
#[inline(always)]
pub fn weight_slope<const D: usize>(axes: &[Axis; D], corner: u32, along: usize) -> f32 {
    let mut product = 1.0;
    for (d, axis) in axes.iter().enumerate() {
        let upper = corner >> d & 1 == 1;
        let slope = if upper { axis.slope } else { -axis.slope };
        product *= if d == along { slope } else { axis.vertex(upper).1 };
    }
    product
}
