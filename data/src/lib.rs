//! Tables and arrays for [`warpmill`], read as they come: CSV, NumPy and IDX.
//!
//! [`TrainingData`] turns a file into data sets and the [`Recipe`] that made them. A model file
//! keeps that recipe, and a [`Predictor`] applies both to raw rows or to another file.
//!
//! ```
//! use warpmill::{Activation::Identity, Adam, Device, Mlp, Trainer, store::Model};
//! use warpmill_data::{Input, Predictor, ReadOptions, TrainingData, TrainingOptions};
//!
//! let table = "weight,coat,label\n3,long,cat\n4,short,cat\n25,long,dog\n30,short,dog\n5,long,cat";
//! let input = Input::from_reader("pets", table.as_bytes())?; // or Input::open("pets.csv")
//! let data = TrainingData::load(input, &ReadOptions::default(), TrainingOptions::default())?;
//!
//! let device = Device::cpu();
//! let (stream, recipe) = (device.stream()?, &data.recipe);
//! let mlp = Mlp::builder(recipe.inputs()).dense(recipe.outputs(), Identity).build(&stream)?;
//! let trainer = Trainer::new(mlp, Adam::new(0.3), recipe.loss(None)?);
//! let mut model = Model::of(&trainer.fit(&data.training, |_| ())?, &stream)?;
//! model.notes = recipe.to_notes(); // `model.write(path)` now saves both
//!
//! let predictor = Predictor::new(&device, &model)?; // or Predictor::load(&device, path)
//! let predictions = predictor.predict(&[[28.0.into(), "long".into()]])?;
//! assert_eq!(predictions.get(0).and_then(|row| row.class()), Some("dog"));
//! # Ok::<(), warpmill_data::Error>(())
//! ```
//!
//! Nothing is printed. What was assumed, filled in or left out comes back as [`Message`]s, and an
//! [`Error`] has one for each of a file's problems. `docs/formats.md` has the rules.

// path -> locate -> source -> array | table -> Frame -> Recipe -> warpmill::Dataset | Predictions

#[macro_use]
mod error;

mod array;
mod classes;
mod counts;
mod dates;
mod findings;
mod format;
mod frame;
mod gaps;
mod labels;
mod limits;
mod locate;
pub mod memory;
mod message;
mod names;
mod options;
mod outputs;
mod plan;
mod poll;
mod predictor;
mod ranges;
mod reading;
mod recipe;
mod run;
mod scaling;
mod score;
mod source;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod training;
mod transform;
mod weights;

pub use error::{Error, ErrorKind, Result};
pub use locate::Input;
pub use message::{Message, Setting};
pub use options::{
    DateOrder, Missing, ReadOptions, ScalingChoice, Task, TrainingOptions, Validation,
};
pub use outputs::OutputKind;
pub use plan::{ClassWeights, OptimizerKind, Plan, RateFactors, ScheduleKind};
pub use predictor::{Prediction, Predictions, Predictor, Report, Value};
pub use recipe::Recipe;
pub use run::Run;
pub use score::{Metrics, Score};
pub use training::TrainingData;

/// What the command line shares with this crate. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::limits::CLASSES as MOST_CLASSES;
    pub use crate::names::Categories;
    pub use crate::poll::Poll;
    pub use crate::predictor::WARNING_NOTE;
    pub use crate::run::Folds;
    pub use crate::source::unpack;
    pub use crate::text::{aligned, counted, listed, printable, shortened, six_digits};
    pub use crate::weights::checked_weight;
}
