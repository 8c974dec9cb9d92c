//! Where a run starts: from nothing, from a model, or from a checkpoint.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use warpmill::store::{Checkpoint, Model, Notes};
use warpmill::train::TrainingState;
use warpmill_data::internal::{WARNING_NOTE, counted};
use warpmill_data::{Plan, Predictor, Recipe, TrainingData, TrainingOptions};

use super::objective::LossSettings;
use super::options::{Options, Validation};
use crate::console::{Usage, note, notice};
use crate::model::CHECKPOINT;
use crate::{mnist, reading};

/// The key of a [`RunNote`] among a checkpoint's notes.
const RUN_NOTE: &str = "run";

/// What a run starts from.
#[derive(Default)]
pub struct Origin {
    model: Option<Model>,
    /// The recipe that came with the first weights.
    recipe: Option<Recipe>,
    /// The recipe of the run that is resumed.
    resumed_recipe: Option<Recipe>,
    /// The outputs of the model that the run was given, or first given.
    given_outputs: Option<usize>,
    resumed: Option<(TrainingState, RunNote)>,
    /// Whether `--auto` was given, now or when the run began.
    pub auto: bool,
}

/// What a checkpoint has to know beyond the library's state.
#[derive(Serialize, Deserialize)]
struct RunNote {
    flags: Value,
    data_checksum: u32,
    /// These two let a resumed run read its data as it first did, without the `--init` file.
    given_outputs: Option<usize>,
    given_recipe: bool,
    /// The choice of first weights, if a flag made one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first_weights: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_row_weights: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    auto: bool,
    /// The seed that drew the folds, if there are any. The checksum does not show them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    folds: Option<u64>,
}

impl Origin {
    pub fn read(options: &Options) -> Result<Self> {
        let mut origin = Self::read_file(options)?;
        ensure!(
            origin.auto || !options.auto || origin.resumed.is_none(),
            "cannot resume: the run began without --auto; leave it out, or start afresh"
        );
        origin.auto |= options.auto;
        if let (Some(saved), Some(given)) = (origin.saved_members(), options.ensemble) {
            let saved_networks = counted(saved, "network");
            ensure!(saved == given, "the saved model has {saved_networks}; leave out --ensemble");
        }
        Ok(origin)
    }

    fn read_file(options: &Options) -> Result<Self> {
        if let Some(path) = &options.resume {
            let path = if path.is_file() { path.clone() } else { path.join(CHECKPOINT) };
            let checkpoint = Checkpoint::read(&path).context("cannot resume")?;
            return Self::resuming(checkpoint).with_context(|| path.display().to_string());
        }
        let Some(path) = &options.network.init else { return Ok(Self::default()) };
        let (model, recipe) = crate::model::read(path)?;
        if let Some(warning) = model.notes.get(WARNING_NOTE) {
            notice!("warning: {}: {warning}", path.display());
        }
        reading::show(
            &Predictor::assumption(&model).filter(|_| options.network.activation.is_none()),
        );
        let given_outputs = Some(model.outputs());
        Ok(Self { model: Some(model), recipe, given_outputs, ..Self::default() })
    }

    fn resuming(checkpoint: Checkpoint) -> Result<Self> {
        let note = checkpoint.notes.get(RUN_NOTE).context("`warpmill train` did not write it")?;
        let note: RunNote = serde_json::from_str(note).context("its notes are damaged")?;
        let state = checkpoint.state.clone();
        let model = Model::from(checkpoint);
        let resumed_recipe = Recipe::of(&model)?;
        let recipe = resumed_recipe.clone().filter(|_| note.given_recipe);
        let given_outputs = note.given_outputs;
        Ok(Self {
            model: Some(model),
            recipe,
            resumed_recipe,
            given_outputs,
            auto: note.auto,
            resumed: Some((state, note)),
        })
    }

    /// Whether the layers and the first weights come from a file.
    pub fn has_model(&self) -> bool {
        self.model.is_some()
    }

    /// The members that a file dictates. One network can start any number, but resumes as one.
    fn saved_members(&self) -> Option<usize> {
        let members = self.model.as_ref()?.members().len();
        (members > 1 || self.resumed.is_some()).then_some(members)
    }

    /// The plan for `data`: the defaults or what `--auto` chooses, overruled by the flags.
    pub fn plan(&self, options: &Options, data: &TrainingData) -> Result<Plan> {
        let mut plan =
            options.overrule(if self.auto { Plan::auto(data) } else { Plan::default() })?;
        let members = self.saved_members().or(options.ensemble).unwrap_or(plan.members);
        if members > 1 && members != plan.members {
            (plan.folds, plan.keep_best) = (true, true);
        }
        plan.members = members;
        plan.folds &= options.validation.is_none() && data.validation.is_none();
        Ok(plan)
    }

    /// Reads the data, and shows what was decided about it.
    pub fn load_data(&self, options: &Options) -> Result<TrainingData> {
        let read = options.reading.options();
        let knows_auto = self.auto || self.recipe.as_ref().is_some_and(Recipe::is_auto);
        ensure!(
            knows_auto || read.include.is_empty() && read.date_order.is_none(),
            Usage("--include and --date-order need --auto".into())
        );
        let input = options.data.as_deref().map_or_else(mnist::sample, reading::open)?;
        let (network, mut how) = (&options.network, TrainingOptions::default());
        let is_ensemble = self.saved_members().or(options.ensemble) > Some(1);
        how.auto = self.auto;
        how.validation = match &options.validation {
            // Its members hold out a fold each.
            None if is_ensemble && !self.auto && !input.has_test_set() => {
                Some(warpmill_data::Validation::Share(0.0))
            }
            None => None,
            Some(Validation::Share(share)) => Some(warpmill_data::Validation::Share(*share)),
            Some(Validation::File(path)) => {
                Some(warpmill_data::Validation::Input(reading::open(path)?.into()))
            }
        };
        (how.limit, how.seed, how.scaling) =
            (options.limit, options.learning.seed, options.scaling);
        (how.task, how.loss, how.classes) = (network.task, network.loss, network.classes);
        how.row_weights.clone_from(&options.objective.row_weights);
        (how.model_outputs, how.model_recipe) = (self.given_outputs, self.recipe.clone());
        how.resumed_recipe.clone_from(&self.resumed_recipe);
        let data = TrainingData::load(input, &read, how)?;
        reading::show(&data.notes);
        if options.data.is_none() {
            note!("{}", mnist::SAMPLE_NOTE);
        }
        if !self.auto && !self.has_model() && !data.recipe.columns().is_empty() {
            note!("the defaults are made for MNIST; --auto chooses settings that suit a table");
        }
        Ok(data)
    }

    /// The notes for this run's checkpoints. Refuses to resume on other data, and tells of flags
    /// that changed.
    pub fn notes(
        &self,
        options: &Options,
        plan: &Plan,
        data: &TrainingData,
        loss: &LossSettings,
    ) -> Result<Notes> {
        let mut flags = options.learning.to_json(plan)?;
        flags["loss"] = loss.loss.name().into();
        let loss_flags = loss.flags();
        for (flag, value) in loss_flags.iter().filter(|(_, value)| !value.is_null()) {
            flags[flag] = value.clone();
        }
        let folds = plan.folds.then_some(plan.seed);
        let mut first_weights = options.network.first_weights();
        if let Some((_, before)) = &self.resumed {
            let or_weights = if data.weights_name.is_some() || before.has_row_weights {
                "--row-weights, "
            } else {
                ""
            };
            ensure!(
                (before.data_checksum, before.folds) == (data.checksum, folds),
                "cannot resume: the checkpoint was trained on other rows; give the same --data, \
                 {or_weights}--validation, --limit, --seed and reading flags, or start from it \
                 with --init"
            );
            let was = before.first_weights.as_deref().unwrap_or("lecun");
            ensure!(
                first_weights
                    .as_ref()
                    .is_none_or(|now| now == was && before.given_outputs.is_none()),
                "cannot resume: the run began with other first weights; leave out --weight-init \
                 and --zero-last-layer"
            );
            first_weights.clone_from(&before.first_weights);
            for (flag, now) in flags.as_object().into_iter().flatten() {
                let is_loss_flag = loss_flags.iter().any(|(name, _)| name == flag);
                if let Some(was) = before.flags.get(flag).filter(|_| !is_loss_flag) {
                    warn_if_changed(flag, was, now);
                }
            }
            // These are stored only when they are set.
            for (flag, now) in &loss_flags {
                warn_if_changed(flag, &before.flags[flag], now);
            }
        }
        let (given_outputs, given_recipe) = (self.given_outputs, self.recipe.is_some());
        let note = RunNote {
            flags,
            data_checksum: data.checksum,
            given_outputs,
            given_recipe,
            first_weights,
            has_row_weights: data.weights_name.is_some(),
            auto: self.auto,
            folds,
        };
        let mut notes = data.recipe.to_notes();
        notes.insert(RUN_NOTE.to_owned(), serde_json::to_string(&note)?);
        Ok(notes)
    }

    /// Any saved model as the flags change it, and any state to go on from.
    pub fn into_saved(self, options: &Options) -> Result<(Option<Model>, Option<TrainingState>)> {
        let model = self.model.map(|model| options.network.change_saved(model)).transpose()?;
        Ok((model, self.resumed.map(|(state, _)| state)))
    }
}

fn warn_if_changed(flag: &str, was: &Value, now: &Value) {
    let spell = |value: &Value| match value {
        Value::Null => "unset".to_owned(),
        _ => value.to_string().replace('"', ""),
    };
    if was != now {
        let (was, now) = (spell(was), spell(now));
        notice!("warning: --{flag} was {was} and is now {now}, so the run changes course");
    }
}
