//! A model together with its preprocessing.

mod file;
mod predictions;
mod rows;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use warpmill::store::Model;
use warpmill::{Activation, Device, Features, Mlp, Stream, Workspace};

pub use self::file::Report;
pub use self::predictions::{Prediction, Predictions};
pub use self::rows::Value;
use crate::findings::{Findings, Topic};
use crate::frame::Frame;
use crate::outputs::Outputs;
use crate::ranges::find_far_values;
use crate::table::KnownValues;
use crate::text::{counted, printable};
use crate::{Message, Missing, Recipe, Result, Setting, Task};

/// The key of a model's note that warns whoever uses it, such as that its run diverged.
pub const WARNING_NOTE: &str = "warning";

/// A batch has about this many numbers in the network's inputs or outputs, and at most this many
/// rows, since each row brings some text along.
const BATCH_NUMBERS: usize = 1 << 20;
const MOST_BATCH_ROWS: usize = 1 << 15;

/// Gives the predictions of any model file for raw rows, as `warpmill predict` does.
///
/// It applies the preprocessing that the file has, and answers in the labels' own classes or units.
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
    mlp: Mlp,
    recipe: Arc<Recipe>,
    /// Whether the model's file had the recipe.
    has_recipe: bool,
    /// The values of each text column, by its place among the inputs.
    texts: BTreeMap<usize, KnownValues>,
    missing: Missing,
    notes: Vec<Message>,
    /// Those that no thread is using.
    workers: Mutex<Vec<(Stream, Workspace)>>,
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
            mlp: model.build(&device.stream()?)?,
            texts: texts.collect(),
            recipe: Arc::new(recipe),
            has_recipe,
            missing: Missing::default(),
            notes: warning.into_iter().chain(Self::assumption(model)).collect(),
            workers: Mutex::default(),
        })
    }

    /// Says what the outputs of a model with no preprocessing are. By default they are classes,
    /// unless there is one. A model that has preprocessing says so itself.
    #[must_use]
    pub fn task(mut self, task: Task) -> Self {
        if !self.has_recipe {
            let outputs = Outputs::anonymous(self.mlp.outputs(), Some(task));
            self.recipe = Arc::new(Recipe::plain(self.mlp.inputs(), outputs));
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
        (BATCH_NUMBERS / self.mlp.inputs().max(self.mlp.outputs())).clamp(1, MOST_BATCH_ROWS)
    }

    /// The predictions for `frame`, which are only of use if `findings` then has no problem.
    fn apply(
        &self,
        recipe: &Recipe,
        frame: &mut Frame,
        findings: &mut Findings,
    ) -> Result<Predictions> {
        recipe.check(frame)?;
        find_far_values(frame, recipe, findings);
        let features = recipe.features(frame)?;
        let (inputs, outputs, batch) = (self.mlp.inputs(), self.mlp.outputs(), self.batch_rows());
        let mut values = Vec::with_capacity(frame.rows * recipe.output_names().len());
        for first in (0..frame.rows).step_by(batch) {
            let cells = first * inputs..frame.rows.min(first + batch) * inputs;
            let scaled: Vec<f32>;
            let input = match &features {
                Features::Floats(values) => &values[cells],
                Features::Bytes { values, scale } => {
                    scaled = values[cells].iter().map(|&byte| f32::from(byte) * scale).collect();
                    &scaled
                }
                other => bail!(Unsupported, "cannot predict from {other:?}"),
            };
            let output = self.run(input)?;
            for (row, (input, output)) in
                input.chunks(inputs).zip(output.chunks(outputs)).enumerate()
            {
                // An activation can hide an infinite input behind a finite output.
                if !(are_finite(input) && are_finite(output)) {
                    findings.add(Topic::NotFinite, 0, || {
                        let cause = "a value in the row or a weight of the model is far too large";
                        problem!(NotFinite, "the prediction is not finite, as {cause}")
                            .at(frame.places.of(first + row))
                    });
                }
                recipe.outputs.interpret(output, &mut values);
            }
        }
        Ok(Predictions::new(self.recipe.clone(), values, frame))
    }

    /// The network's outputs.
    fn run(&self, input: &[f32]) -> Result<Vec<f32>> {
        let workers = || self.workers.lock().unwrap_or_else(PoisonError::into_inner);
        let idle = workers().pop();
        let (stream, mut workspace) = match idle {
            Some(worker) => worker,
            None => {
                let stream = self.mlp.device().stream()?;
                let workspace = self.mlp.workspace(&stream, self.batch_rows())?;
                (stream, workspace)
            }
        };
        let rows = input.len() / self.mlp.inputs();
        let (input, mut output) = (stream.upload(input)?, stream.zeros(rows * self.mlp.outputs())?);
        self.mlp.predict_with(&stream, &mut workspace, &input, &mut output)?;
        let output = stream.download(&output)?;
        workers().push((stream, workspace));
        Ok(output)
    }
}

impl fmt::Debug for Predictor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a predictor with {:?}", self.mlp)
    }
}

/// With no early exit, so that it is vectorized.
fn are_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |all, value| all & value.is_finite())
}
