//! A model together with its preprocessing.

mod file;
mod memory;
mod networks;
mod predictions;
mod rows;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use warpmill::store::Model;
use warpmill::{Activation, Device};

pub use self::file::Report;
pub use self::networks::{Networks, are_finite};
pub use self::predictions::{Prediction, Predictions};
pub use self::rows::Value;
use crate::findings::{Findings, Topic};
use crate::frame::Frame;
use crate::outputs::Outputs;
use crate::poll::Poll;
use crate::ranges::find_far_values;
use crate::table::KnownValues;
use crate::text::{counted, printable};
use crate::transform::find_new_gaps;
use crate::{Message, Missing, Recipe, Result, Setting, Task};

/// The key of a model's note that warns whoever uses it, such as that its run diverged.
pub const WARNING_NOTE: &str = "warning";

/// Gives the predictions of any model file for raw rows, as `warpmill predict` does.
///
/// It applies the preprocessing that the file has, and answers in the labels' own classes or units.
/// For an ensemble, that is the mean of its members' probabilities or values.
/// Any number of threads can use it at once; they share the weights.
///
/// ```no_run
/// use warpmill_data::{Predictor, Value};
///
/// let predictor = Predictor::load(&warpmill::Device::best()?, "result/model.safetensors")?;
/// let house = [Value::Number(84.5), Value::Text("Leeds")];
/// let predictions = predictor.predict_named(&["area", "town"], &[house])?;
/// let price = predictions.get(0).map(|row| row.values()[0]);
/// # Ok::<(), warpmill_data::Error>(())
/// ```
pub struct Predictor {
    networks: Networks,
    recipe: Arc<Recipe>,
    /// Whether the model's file had the recipe.
    has_recipe: bool,
    /// The values of each text column, by its place among the inputs.
    texts: BTreeMap<usize, KnownValues>,
    missing: Missing,
    notes: Vec<Message>,
}

impl Predictor {
    /// For the model or checkpoint at `path`, which is warpmill's or PyTorch's.
    pub fn load(device: &Device, path: impl AsRef<Path>) -> Result<Self> {
        let (model, name) = (Model::read(&path)?, path.as_ref().display().to_string());
        Self::new(device, &model).map_err(|error| error.in_file(&name))
    }

    /// For `model`. One with no preprocessing takes its inputs as they are.
    pub fn new(device: &Device, model: &Model) -> Result<Self> {
        let stored = Recipe::of(model)?;
        let has_recipe = stored.is_some();
        let plain = || Recipe::plain(model.inputs(), Outputs::anonymous(model.outputs(), None));
        let recipe = stored.unwrap_or_else(plain);
        let texts = (0..recipe.columns).filter_map(|at| Some((at, KnownValues::of(&recipe, at)?)));
        let warning = model.notes.get(WARNING_NOTE).map(|text| warning!("{}", printable(text)));
        Ok(Self {
            networks: Networks::new(device, model)?,
            texts: texts.collect(),
            recipe: Arc::new(recipe),
            has_recipe,
            missing: Missing::default(),
            notes: warning.into_iter().chain(Self::assumption(model)).collect(),
        })
    }

    /// Says what the outputs of a model with no preprocessing are. By default they are classes,
    /// unless there is one. A model that has preprocessing says so itself.
    #[must_use]
    pub fn task(mut self, task: Task) -> Self {
        if !self.has_recipe {
            let outputs = Outputs::anonymous(self.networks.first().outputs(), Some(task));
            self.recipe = Arc::new(Recipe::plain(self.networks.first().inputs(), outputs));
        }
        self
    }

    /// Says what [`Self::predict`] and [`Self::predict_named`] do about a missing value.
    #[must_use]
    pub fn missing(self, missing: Missing) -> Self {
        Self { missing, ..self }
    }

    /// The columns that it takes, and what it predicts.
    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// What to know about the model: what was assumed, or that its training went wrong.
    pub fn notes(&self) -> &[Message] {
        &self.notes
    }

    /// What was assumed about `model`'s activations, if its file did not name them.
    #[doc(hidden)]
    pub fn assumption(model: &Model) -> Option<Message> {
        let hidden = model.layers().split_last().filter(|_| model.assumes_activations())?.1;
        let with_relu = hidden.iter().filter(|it| it.activation != Activation::Identity).count();
        let (all, text) = (counted(hidden.len(), "hidden layer"), "the file names no activations");
        let message = match with_relu {
            _ if hidden.is_empty() => return None,
            0 => warning!("{text}, and its numbering leaves room for none, so none was assumed"),
            some if some < hidden.len() => {
                warning!("{text}; ReLU was assumed after {some} of {all}")
            }
            _ => note!("{text}, so ReLU was assumed after each hidden layer"),
        };
        Some(message.advise("{} sets the right one", &[Setting::Activation]))
    }

    fn batch_rows(&self) -> usize {
        self.networks.batch_rows()
    }

    /// The predictions for `frame`, which are only of use if `findings` then has no problem.
    fn apply(
        &self,
        recipe: &Recipe,
        frame: &mut Frame,
        findings: &mut Findings,
    ) -> Result<Predictions> {
        recipe.check(frame)?;
        find_new_gaps(frame, recipe, findings);
        find_far_values(frame, recipe, findings);
        let features = recipe.features(frame, Poll::default())?;
        let values = self.networks.predict(&recipe.outputs, &features, |row| {
            findings.add(Topic::NotFinite, 0, || {
                let cause = "a value in the row or a weight of the model is far too large";
                problem!(NotFinite, "the prediction is not finite, as {cause}")
                    .at(frame.places.of(row))
            });
        })?;
        Ok(Predictions::new(self.recipe.clone(), values, frame))
    }
}

impl fmt::Debug for Predictor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a predictor with {:?}", self.networks.first())
    }
}
