//! Refusing MPI ranks that would not be training the same network in the same way.

use std::hash::{DefaultHasher, Hasher};

use super::config::RunConfig;
use super::dataset::Source;
use super::labelled::Labelled;
use super::model_state::ModelState;
use super::parallel_config::ParallelConfig;
use super::session::StopRule;
use super::{Features, Position};
use crate::nn::HostTensors;
use crate::parallel::World;
use crate::{Error, Result};

/// Everything that the ranks of a run must have in common.
pub(super) struct RankAgreement<'a> {
    pub config: &'a RunConfig,
    pub stop: StopRule,
    pub parallel: &'a ParallelConfig,
    pub model: &'a ModelState,
    pub position: Position,
    /// The number and loss of the best epoch so far, which early stopping goes by.
    pub best: Option<(usize, f64)>,
}

impl RankAgreement<'_> {
    /// Gives every rank the same error if any two differ.
    pub fn agree(&self, world: &World) -> Result<()> {
        for (name, ours) in self.list()? {
            let all = world.gather_texts(&ours)?;
            if let Some(rank) = all.iter().position(|theirs| *theirs != all[0]) {
                let (first, theirs) = (&all[0], &all[rank]);
                return Err(Error::invalid(format!(
                    "the ranks differ in {name}: rank 0 has {first}, but rank {rank} has {theirs}"
                )));
            }
        }
        Ok(())
    }

    /// Causes come before what follows from them: the seed before the weights.
    fn list(&self) -> Result<Vec<(&'static str, String)>> {
        let Self {
            config,
            stop,
            parallel,
            model: ModelState { stream, mlp, moments },
            position,
            best,
        } = self;
        let device = parallel.first_device().unwrap_or(stream.device());
        let simulated = if device.is_simulated() { "simulated " } else { "" };
        let kernels = format!("{simulated}{}", device.0.family()?);
        let settings: Vec<_> = mlp.parameters().iter().map(|it| it.settings()).collect();
        Ok(vec![
            ("their version of warpmill", env!("CARGO_PKG_VERSION").into()),
            ("their kernels (WARPMILL_ISA chooses a CPU's)", kernels),
            ("their training data", describe(&config.training)?),
            (
                "their validation data",
                config.validation.as_ref().map_or(Ok("none".into()), describe)?,
            ),
            ("the batch size", config.batch.to_string()),
            ("the number of epochs", stop.epochs.to_string()),
            ("early stopping", format!("{:?}", stop.patience)),
            ("the seed", config.seed.to_string()),
            ("shuffling", config.shuffle.to_string()),
            ("the rows that they train on", describe_subset(config)),
            ("the loss", format!("{:?}", config.objective.loss())),
            ("the loss's settings", format!("{:?}", config.objective)),
            ("the optimizer", format!("{:?}", config.optimizer)),
            ("the schedule", format!("{:?}", config.schedule)),
            ("the precision", format!("{:?}", mlp.precision())),
            ("the transport", format!("{:?}", parallel.transport)),
            ("the shares", format!("{:?}", parallel.shares)),
            ("the layers", mlp.architecture.to_string()),
            ("the parameters' settings", format!("{settings:?}")),
            ("the point that they resume from", format!("{position:?}, best {best:?}")),
            ("their first weights", checksum(&[mlp.parameters.read(stream)?])),
            ("their optimizer's state", checksum(&moments.read(stream)?)),
        ])
    }
}

/// What a loader gives is not read, so only its shape counts.
fn describe(Labelled { data, labels, .. }: &Labelled) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    match &*data.source {
        Source::Host(Features::Bytes { values, scale }) => {
            hasher.write(values);
            hash_floats(&mut hasher, &[*scale]);
        }
        Source::Host(Features::Floats(values)) => hash_floats(&mut hasher, values),
        Source::Device { features, stream } => {
            hash_floats(&mut hasher, &stream.download(features)?)
        }
        Source::Host(Features::Loader(_)) | Source::Batches(_) => {}
    }
    hasher.write_u8(data.is_weighted().into());
    labels.iter().for_each(|word| hasher.write_u32(*word));
    Ok(format!("{data:?} with checksum {:016x}", hasher.finish()))
}

fn describe_subset(config: &RunConfig) -> String {
    let mut hasher = DefaultHasher::new();
    config.subset.iter().flat_map(|rows| rows.iter()).for_each(|row| hasher.write_u32(*row));
    format!("{} rows with checksum {:016x}", config.rows(), hasher.finish())
}

fn checksum(sets: &[HostTensors]) -> String {
    let mut hasher = DefaultHasher::new();
    sets.iter().flat_map(|set| set.iter()).for_each(|tensor| hash_floats(&mut hasher, tensor));
    format!("checksum {:016x}", hasher.finish())
}

fn hash_floats(hasher: &mut DefaultHasher, values: &[f32]) {
    values.iter().for_each(|value| hasher.write_u32(value.to_bits()));
}
