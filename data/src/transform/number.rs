//! The inputs for a column of numbers.

use serde::{Deserialize, Serialize};

use super::bins::Bins;
use crate::ScalingChoice;
use crate::scaling::Standard;

/// What a clipped input tends to, in units of its scale.
const CLIP: f64 = 3.0;

/// The input `z = (x - centre) / scale`, then one for each bin. A gap counts as the centre.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Number {
    pub centre: f64,
    pub scale: f64,
    /// Whether the input is `z / sqrt(1 + (z / 3)^2)`.
    pub clip: bool,
    #[serde(default, skip_serializing_if = "Bins::is_empty")]
    pub bins: Bins,
    /// Whether a last input is 1 for a gap.
    pub indicator: bool,
}

/// Numbers that did not vary in training. Their only input is any indicator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Constant {
    /// `None` if every row had a gap.
    pub value: Option<f64>,
    pub indicator: bool,
}

impl Number {
    /// For these `values`, which vary and have no gaps. They are reordered.
    pub fn learn(values: &mut [f64], choice: ScalingChoice, indicator: bool) -> Self {
        let Standard { mean: centre, deviation: scale } = match choice {
            ScalingChoice::None => Standard::IDENTITY,
            ScalingChoice::Standard => Standard::of_columns(values, 1)[0],
            ScalingChoice::Auto | ScalingChoice::Robust => {
                let (centre, scale) = median_and_spread(values);
                return Self { centre, scale, clip: true, bins: Bins::default(), indicator };
            }
        };
        Self { centre, scale, clip: false, bins: Bins::default(), indicator }
    }

    pub fn width(&self) -> usize {
        1 + self.bins.len() + usize::from(self.indicator)
    }

    #[inline]
    pub fn write(&self, value: f64, inputs: &mut [f32]) {
        indicate_gap(self.indicator && value.is_nan(), inputs);
        let value = if value.is_nan() { self.centre } else { value };
        self.bins.write(value, &mut inputs[1..]);
        let z = (value - self.centre) / self.scale;
        // The square of anything larger could overflow, and it is clipped to the same `f32`.
        let bounded = z.clamp(-1e9, 1e9);
        let clipped = bounded / (1.0 + (bounded / CLIP).powi(2)).sqrt();
        inputs[0] = if self.clip { clipped } else { z } as f32;
    }

    pub fn is_sound(&self) -> bool {
        self.centre.is_finite()
            && self.scale.is_finite()
            && self.scale > 0.0
            && self.bins.is_sound()
    }
}

impl Constant {
    pub fn width(&self) -> usize {
        self.indicator.into()
    }

    pub fn write(&self, value: f64, inputs: &mut [f32]) {
        indicate_gap(self.indicator && value.is_nan(), inputs);
    }
}

/// Sets the indicator, which is the last of a column's `inputs`, if it `is_wanted`.
pub fn indicate_gap(is_wanted: bool, inputs: &mut [f32]) {
    if let Some(indicator) = inputs.last_mut().filter(|_| is_wanted) {
        *indicator = 1.0;
    }
}

/// The different ones among `values`, if there are exactly two.
pub fn two_values(mut values: impl Iterator<Item = f64>) -> Option<(f64, f64)> {
    let one = values.next()?;
    let other = values.find(|&value| value != one)?;
    values.all(|value| value == one || value == other).then_some((one, other))
}

/// The median and the interquartile range, or another spread where that says nothing.
fn median_and_spread(values: &mut [f64]) -> (f64, f64) {
    let [lower, median, upper] = [0.25, 0.5, 0.75].map(|share| quantile(values, share));
    if let Some((one, other)) = two_values(values.iter().copied()) {
        return (median, (one - other).abs());
    }
    // Less than this is a rounding error.
    let least = 1e-12 * median.abs();
    if upper - lower > least {
        return (median, upper - lower);
    }
    // Most rows have one value, often 0. Unlike the range, this is not set by one outlier.
    let distances = values.iter().map(|value| (value - median).abs());
    let mut distances: Vec<f64> = distances.filter(|&distance| distance > least).collect();
    (median, if distances.is_empty() { 1.0 } else { quantile(&mut distances, 0.5) })
}

/// As `numpy.quantile` interpolates it, in linear time. The `values` are reordered.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    let place = share * (values.len() - 1) as f64;
    let (_, &mut below, rest) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    let above = rest.iter().copied().reduce(f64::min).unwrap_or(below);
    below + place.fract() * (above - below)
}
