//! The inputs for a column of dates or times.

use std::f64::consts::TAU;

use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};

use super::number::{Number, indicate_gap};
use crate::dates::DAY;
use crate::{DateOrder, ScalingChoice};

/// The time as a number, then a sine and a cosine for each cycle. All are 0 for a gap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Date {
    /// `None` if no date in training needed one.
    pub order: Option<DateOrder>,
    /// `None` if it did not vary.
    pub time: Option<Number>,
    pub cycles: Vec<Cycle>,
    /// Whether a last input is 1 for a gap.
    pub indicator: bool,
}

/// A part of the calendar that repeats.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cycle {
    Year,
    Week,
    Day,
}

impl Date {
    /// For these `times`, which have no gaps. They are reordered.
    pub fn learn(times: &mut [f64], order: Option<DateOrder>, has_gaps: bool) -> Self {
        let varies = |part: &dyn Fn(f64) -> f64| {
            let mut parts = times.iter().map(|&time| part(time));
            parts.next().is_some_and(|first| parts.any(|part| part != first))
        };
        let of_date = |part: fn(NaiveDate) -> u32| {
            move |time| NaiveDate::from_epoch_days(day(time) as i32).map_or(0, part).into()
        };
        // Monthly rows fall on every weekday, which then says nothing.
        let is_monthly = !varies(&of_date(|date| date.day()));
        let cycles = [
            (Cycle::Year, varies(&of_date(|date| date.month()))),
            (Cycle::Week, !is_monthly && varies(&|time| Cycle::Week.phase(time))),
            (Cycle::Day, varies(&|time| Cycle::Day.phase(time))),
        ];
        let cycles = cycles.into_iter().filter_map(|(it, varies)| varies.then_some(it)).collect();
        let time = varies(&|time| time).then(|| Number::learn(times, ScalingChoice::Robust, false));
        Self { order, time, cycles, indicator: has_gaps && !times.is_empty() }
    }

    pub fn width(&self) -> usize {
        self.time_width() + 2 * self.cycles.len() + usize::from(self.indicator)
    }

    pub fn write(&self, time: f64, inputs: &mut [f32]) {
        if time.is_nan() {
            return indicate_gap(self.indicator, inputs);
        }
        let (own, waves) = inputs.split_at_mut(self.time_width());
        self.time.iter().for_each(|number| number.write(time, own));
        for (cycle, wave) in self.cycles.iter().zip(waves.chunks_exact_mut(2)) {
            let (sine, cosine) = (TAU * cycle.phase(time)).sin_cos();
            wave.copy_from_slice(&[sine as f32, cosine as f32]);
        }
    }

    pub fn is_sound(&self) -> bool {
        self.time.as_ref().is_none_or(Number::is_sound)
    }

    fn time_width(&self) -> usize {
        self.time.as_ref().map_or(0, Number::width)
    }
}

impl Cycle {
    /// From 0 to 1. A year and a week advance by whole days.
    fn phase(self, time: f64) -> f64 {
        let (elapsed, period) = match self {
            Self::Year => (day(time), 365.2425),
            Self::Week => (day(time), 7.0),
            Self::Day => (time, DAY),
        };
        elapsed.rem_euclid(period) / period
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Year => "day of the year",
            Self::Week => "weekday",
            Self::Day => "time of day",
        }
    }
}

fn day(time: f64) -> f64 {
    (time / DAY).floor()
}
