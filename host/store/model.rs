//! Model files, named and shaped as `torch.nn.Sequential` has them.

use std::fmt;
use std::path::Path;

use super::tensors::{Tensors, member_prefix};
use super::{Checkpoint, Notes, PREPROCESSING_NOTE, nodes, pytorch, tensors};
use crate::nn::{Architecture, HostTensors};
use crate::{Activation, Error, Layer, Mlp, Node, OptimizerState, Result, Stream};

/// A network on the host, as a file holds it: `0.weight`, `0.bias`, `2.weight` and so on.
/// An [ensemble](Self::ensemble) is several such networks, of one architecture.
///
/// ```
/// use warpmill::{Activation, Device, Mlp, store::Model};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// let stream = Device::cpu().stream()?;
/// let mlp = Mlp::builder(4).dense(8, Activation::Tanh).dense(3, Activation::Identity);
/// let mut model = Model::of(&mlp.build(&stream)?, &stream)?;
/// model.notes.insert("species".into(), "iris".into());
/// model.write(&path)?;
///
/// let model = Model::read(&path)?;
/// assert_eq!(model.notes["species"], "iris");
/// assert_eq!(model.build(&stream)?.layers()[0].activation, Activation::Tanh);
/// # Ok::<(), warpmill::Error>(())
/// ```
#[derive(Clone)]
pub struct Model {
    architecture: Architecture,
    /// Of each member. There is at least one.
    weights: Vec<HostTensors>,
    assumes_activations: bool,
    file: Option<FileFormat>,
    /// Whatever else is to travel with the weights.
    pub notes: Notes,
}

/// What kind of file a model was read from.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct FileFormat {
    /// `None` for a file of PyTorch's.
    pub version: Option<u32>,
    /// For a checkpoint, the most epochs that any member has ended.
    pub epochs: Option<usize>,
}

impl Model {
    /// A copy of `mlp`, with any preprocessing that it was loaded with among the notes.
    pub fn of(mlp: &Mlp, stream: &Stream) -> Result<Self> {
        let (architecture, weights) =
            (mlp.architecture.clone(), vec![mlp.parameters.read(stream)?]);
        let notes = mlp.preprocessing.iter().map(|it| (PREPROCESSING_NOTE.to_owned(), it.clone()));
        Ok(Self {
            architecture,
            weights,
            assumes_activations: false,
            file: None,
            notes: notes.collect(),
        })
    }

    /// One model of all `members`, with the first one's notes. They must have the same nodes and
    /// the same preprocessing. The `Predictor` of `warpmill-data` averages their predictions.
    pub fn ensemble(members: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut members = members.into_iter();
        let mut all = members.next().ok_or_else(|| Error::invalid("an ensemble needs a member"))?;
        for member in members {
            all.architecture.check_member(&member.architecture)?;
            if all.notes.get(PREPROCESSING_NOTE) != member.notes.get(PREPROCESSING_NOTE) {
                return Err(Error::invalid("an ensemble's members must have one preprocessing"));
            }
            all.weights.extend(member.weights);
        }
        Ok(all)
    }

    /// Each network as a model with these notes: one, unless this is an [ensemble](Self::ensemble).
    pub fn members(&self) -> impl ExactSizeIterator<Item = Self> {
        self.weights.iter().map(|weights| Self {
            architecture: self.architecture.clone(),
            weights: vec![weights.clone()],
            notes: self.notes.clone(),
            ..*self
        })
    }

    /// Reads a model, or the model in a [`Checkpoint`], and verifies its checksum if it has one.
    ///
    /// PyTorch's layers may be numbered, or named if their shapes give them one order. Its files do
    /// not name their activations. ReLU is assumed between named layers, and wherever the numbers
    /// of two layers leave room for one; [`Self::activation`] changes that.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        tensors::read(path.as_ref(), Self::from_tensors)
    }

    /// Like [`Self::read`], for the content of a file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_tensors(Tensors::parse(tensors::in_memory(), bytes)?)
    }

    fn from_tensors(mut file: Tensors) -> Result<Self> {
        let version = file.version();
        if Checkpoint::is_in(&file) {
            let checkpoint = Checkpoint::from_tensors(file)?;
            let members = [&checkpoint.state].into_iter().chain(&checkpoint.state.others);
            let epochs = members.map(|member| member.history().len()).max();
            return Ok(Self { file: Some(FileFormat { version, epochs }), ..checkpoint.into() });
        }
        if OptimizerState::is_in(&file) {
            return Err(file.problem("this is an optimizer's state, not a model"));
        }
        file.verify_any_checksum()?;
        if file.version().is_none() {
            pytorch::number_layers(&mut file)?;
        }
        let assumes_activations = file.version().is_none() || !file.metadata.contains_key("layers");
        let (architecture, shapes) = nodes::read(&file)?;
        let members = file.members();
        let weights = (0..members).map(|at| file.take(&member_prefix(at, members), &shapes));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        if let Some(name) = file.tensors.keys().next() {
            return Err(match file.version() < Some(2) {
                true => file
                    .problem(format!("{name:?} belongs to no `Linear` layer; only those are read")),
                false => file.damaged(format!("{name:?} belongs to no node")),
            });
        }
        let is_finite = |tensor: &Vec<f32>| tensor.iter().all(|value| value.is_finite());
        if let Some(at) = weights.iter().find_map(|it| it.iter().position(|it| !is_finite(it))) {
            let number = shapes[at].name.split('.').next().unwrap_or_default();
            return Err(file.problem(format!("layer {number} holds NaN or infinity")));
        }
        let (notes, file) = (file.into_notes(), Some(FileFormat { version, epochs: None }));
        Ok(Self { architecture, weights, assumes_activations, file, notes })
    }

    /// Writes the model, replacing any file at `path` all at once.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        self.to_tensors(path.as_ref())?.write()
    }

    /// The content of the file that [`Self::write`] makes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.to_tensors(tensors::in_memory())?.into_bytes()
    }

    fn to_tensors<'a>(&'a self, path: &'a Path) -> Result<Tensors<'a>> {
        let (shapes, members) =
            (self.architecture.tensors().collect::<Vec<_>>(), self.weights.len());
        let mut file = nodes::describe(path, &self.architecture, members, &self.notes)?;
        for (index, weights) in self.weights.iter().enumerate() {
            file.add(&member_prefix(index, members), &shapes, weights);
        }
        Ok(file)
    }

    /// The nodes, from input to output.
    pub fn nodes(&self) -> &[Node] {
        self.architecture.nodes()
    }

    /// The dense layers among the nodes. There is at least one.
    pub fn layers(&self) -> &[Layer] {
        self.architecture.layers()
    }

    /// The numbers in a row of input.
    pub fn inputs(&self) -> usize {
        self.architecture.inputs()
    }

    /// The numbers in a row of output.
    pub fn outputs(&self) -> usize {
        self.architecture.outputs()
    }

    /// Whether its activations are a guess, as the file did not name them.
    pub fn assumes_activations(&self) -> bool {
        self.assumes_activations
    }

    /// Present if it was read from a file.
    #[doc(hidden)]
    pub fn file_format(&self) -> Option<FileFormat> {
        self.file
    }

    /// For each node, the numbers in a row of its output, and those in one member's parameters.
    #[doc(hidden)]
    pub fn node_sizes(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.nodes().len()).map(|index| {
            let parameters = self.architecture.tensors_of(index).map(|tensor| tensor.len());
            (self.architecture.width(index + 1), parameters.sum())
        })
    }

    /// Gives every dense layer but the last this activation.
    #[must_use]
    pub fn activation(mut self, activation: Activation) -> Self {
        self.architecture.change_hidden_layers(|ours, _| *ours = activation);
        Self { assumes_activations: false, ..self }
    }

    /// Gives every dense layer but the last this dropout.
    #[must_use]
    pub fn dropout(mut self, probability: f32) -> Self {
        self.architecture.change_hidden_layers(|_, ours| *ours = probability);
        self
    }

    /// Makes the network on `stream`'s device. Of an ensemble, build each of [`Self::members`].
    pub fn build(&self, stream: &Stream) -> Result<Mlp> {
        let [weights] = &self.weights[..] else {
            let problem = format!(
                "the model is an ensemble of {} networks; build each of `Model::members()`, or \
                 give it to a `Predictor` of warpmill-data, which averages them",
                self.weights.len()
            );
            return Err(Error::invalid(problem).during("build"));
        };
        // Checked again, as the dropout may have been changed to anything.
        let architecture = Architecture::new(self.architecture.inputs(), self.nodes().to_vec());
        let architecture = architecture.map_err(|it| Error::invalid(it).during("build"))?;
        let mut mlp = Mlp::blank(stream, architecture, 0)?;
        mlp.parameters.write(stream, weights).map_err(|error| error.during("build"))?;
        mlp.preprocessing = self.notes.get(PREPROCESSING_NOTE).cloned();
        Ok(mlp)
    }
}

/// The run's network, or each member's: with early stopping, the best one so far.
impl From<Checkpoint> for Model {
    fn from(Checkpoint { state, notes }: Checkpoint) -> Self {
        let (architecture, members) =
            (state.architecture.clone(), state.into_members().into_iter());
        let weights = members.map(|it| it.best.map_or(it.weights, |best| best.weights)).collect();
        Self { architecture, weights, assumes_activations: false, file: None, notes }
    }
}

impl PartialEq for Model {
    fn eq(&self, other: &Self) -> bool {
        let Self { architecture, weights, notes, assumes_activations: _, file: _ } = self;
        (architecture, weights, notes) == (&other.architecture, &other.weights, &other.notes)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("nodes", &self.nodes()).finish_non_exhaustive()
    }
}

impl Mlp {
    /// Writes the network to a safetensors file, which PyTorch loads too.
    pub fn save(&self, stream: &Stream, path: impl AsRef<Path>) -> Result<()> {
        Model::of(self, stream)?.write(path)
    }

    /// Reads a network from a file of ours or of PyTorch's, as [`Model::read`] does.
    ///
    /// The network alone does not apply the file's [preprocessing](Self::preprocessing).
    pub fn load(stream: &Stream, path: impl AsRef<Path>) -> Result<Self> {
        Model::read(path)?.build(stream)
    }

    /// The preprocessing of the file that it was loaded from, as JSON. [`Self::save`] keeps it.
    ///
    /// `warpmill train` writes some into every model. Such a network takes scaled and encoded
    /// features and gives scaled outputs, so raw rows get wrong answers from it: give those to the
    /// `Predictor` of the crate `warpmill-data`.
    pub fn preprocessing(&self) -> Option<&str> {
        self.preprocessing.as_deref()
    }
}
