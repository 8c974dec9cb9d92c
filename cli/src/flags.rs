//! Parsers for the libraries' enums, whose names are the flags' values.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use warpmill::{Activation, Device, Loss, Precision};
use warpmill_data::{DateOrder, Missing, ScalingChoice, Task};

use crate::console::notice;

/// The value of `--precision`.
#[derive(Clone, Copy, Debug, Default, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PrecisionChoice {
    #[default]
    F32,
    Tf32,
    Bf16,
}

impl PrecisionChoice {
    /// The precision, after a warning if one of `devices` lacks it.
    pub fn on(self, devices: &[Device]) -> Precision {
        let precision = match self {
            Self::F32 => Precision::F32,
            Self::Tf32 => Precision::Tf32,
            Self::Bf16 => Precision::Bf16,
        };
        if let Some(device) = devices.iter().find(|device| !device.supports(precision)) {
            let name = format!("{precision:?}").to_lowercase();
            notice!("warning: {device} has no tensor cores for {name}, so it computes in f32");
        }
        precision
    }
}

pub fn activation() -> impl TypedValueParser<Value = Activation> {
    by_name(Activation::ALL, Activation::name, &[("leaky-relu", "leaky_relu")])
}

pub fn loss() -> impl TypedValueParser<Value = Loss> {
    by_name(Loss::ALL, Loss::name, &[("binary-cross-entropy", "bce"), ("cross-entropy", "ce")])
}

pub fn missing() -> impl TypedValueParser<Value = Missing> {
    described(&[
        (Missing::Auto, "auto", "As error; but --auto and its models take a gap as an input"),
        (Missing::Error, "error", "Stop, and name its line and column"),
        (Missing::Fill, "fill", "Use the training rows' mean; drop the row if it is the label"),
        (Missing::Drop, "drop", "Leave the row out"),
    ])
}

pub fn date_order() -> impl TypedValueParser<Value = DateOrder> {
    described(&[
        (DateOrder::DayFirst, "dmy", "Day, month, year"),
        (DateOrder::MonthFirst, "mdy", "Month, day, year"),
        (DateOrder::YearFirst, "ymd", "Year, month, day"),
    ])
}

pub fn scaling() -> impl TypedValueParser<Value = ScalingChoice> {
    let auto = "Standardize tables, divide bytes by 255, and leave small numbers in arrays alone; \
                with --auto, robust for all but bytes";
    let robust = "Centre on the median, divide by the interquartile range, and clip smoothly";
    described(&[
        (ScalingChoice::Auto, "auto", auto),
        (ScalingChoice::Standard, "standard", "Standardize every column"),
        (ScalingChoice::Robust, "robust", robust),
        (ScalingChoice::None, "none", "Use the numbers as they are"),
    ])
}

pub fn task() -> impl TypedValueParser<Value = Task> {
    described(&[(Task::Classify, "classify", "Classes"), (Task::Regress, "regress", "Quantities")])
}

/// One of `all`, each of which has its name and its help.
fn described<T: Copy + Send + Sync + 'static>(
    all: &[(T, &'static str, &'static str)],
) -> impl TypedValueParser<Value = T> + use<T> {
    let (values, all) = (all.iter().map(|it| PossibleValue::new(it.1).help(it.2)), all.to_vec());
    PossibleValuesParser::new(values).try_map(move |text| {
        all.iter().find(|it| it.1 == text).map(|it| it.0).ok_or("unknown name")
    })
}

/// One of `all`, by its name or by the alias that is paired with that.
fn by_name<T: Copy + Send + Sync>(
    all: &'static [T],
    name: fn(T) -> &'static str,
    aliases: &'static [(&str, &str)],
) -> impl TypedValueParser<Value = T> {
    let value = move |one: &T| {
        let own = aliases.iter().filter(|(of, _)| *of == name(*one));
        PossibleValue::new(name(*one)).aliases(own.map(|(_, alias)| *alias))
    };
    PossibleValuesParser::new(all.iter().map(value)).try_map(move |text| {
        all.iter().find(|one| value(one).matches(&text, false)).copied().ok_or("unknown name")
    })
}
