//! An optimizer's moments in a file: in a checkpoint, or by themselves.

use std::path::Path;

use serde::{Deserialize, Serialize};
use warpmill_formulas::RuleKind;

use super::Notes;
use super::tensors::{self, Tensors};
use crate::nn::{HostTensors, TensorShape};
use crate::{OptimizerState, Result};

#[derive(Serialize, Deserialize)]
#[serde(remote = "RuleKind", rename_all = "lowercase")]
pub(super) enum RuleRecord {
    Sgd,
    Momentum,
    Nesterov,
    Adam,
}

/// The metadata's `optimizer`.
#[derive(Serialize, Deserialize)]
struct StateRecord {
    #[serde(with = "RuleRecord")]
    rule: RuleKind,
    steps: u64,
    /// The names and shapes of the tensors that the moments belong to.
    tensors: Vec<(String, Vec<usize>)>,
}

impl OptimizerState {
    /// Reads a state, and verifies its checksum.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        tensors::read(path.as_ref(), Self::from_tensors)
    }

    /// Like [`Self::read`], for the content of a file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_tensors(Tensors::parse(tensors::in_memory(), bytes)?)
    }

    fn from_tensors(mut file: Tensors) -> Result<Self> {
        if !Self::is_in(&file) {
            return Err(file.problem("this is not an optimizer's state"));
        }
        file.verify_checksum()?;
        let StateRecord { rule, steps, tensors } = file.json("optimizer")?;
        let shapes = tensors.into_iter().map(|(name, shape)| TensorShape { name, shape });
        let shapes: Vec<_> = shapes.collect();
        Ok(Self { rule, moments: take_moments(&mut file, "", rule, &shapes)?, shapes, steps })
    }

    /// Writes the state as safetensors, replacing any file at `path` all at once.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        self.to_tensors(path.as_ref())?.write()
    }

    /// The content of the file that [`Self::write`] makes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.to_tensors(tensors::in_memory())?.into_bytes()
    }

    fn to_tensors<'a>(&'a self, path: &'a Path) -> Result<Tensors<'a>> {
        let mut file = Tensors::new(path, 2, &Notes::new())?;
        add_moments(&mut file, "", &self.shapes, &self.moments);
        let tensors = self.shapes.iter().map(|it| (it.name.clone(), it.shape.clone())).collect();
        file.set_json("optimizer", &StateRecord { rule: self.rule, steps: self.steps, tensors })?;
        Ok(file)
    }

    /// A model may have a note called `optimizer`, but it has `layers` too.
    pub(super) fn is_in(file: &Tensors) -> bool {
        let has = |key| file.metadata.contains_key(key);
        file.version() >= Some(2) && has("optimizer") && !has("layers")
    }
}

pub(super) fn add_moments<'a>(
    file: &mut Tensors<'a>,
    member: &str,
    shapes: &[TensorShape],
    moments: &'a [HostTensors],
) {
    for (index, moment) in moments.iter().enumerate() {
        file.add(&prefix(member, index), shapes, moment);
    }
}

pub(super) fn take_moments(
    file: &mut Tensors,
    member: &str,
    rule: RuleKind,
    shapes: &[TensorShape],
) -> Result<Vec<HostTensors>> {
    (0..rule.moments()).map(|index| file.take(&prefix(member, index), shapes)).collect()
}

fn prefix(member: &str, moment: usize) -> String {
    format!("{member}moment{}.", moment + 1)
}
