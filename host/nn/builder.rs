//! Describing a network, and giving it its first weights.

use super::init::draw_table;
use super::{Architecture, Encoding, Init, Mlp, Node, NodeKind};
use crate::backend::vec_of;
use crate::{Activation, Error, Result, Stream};

/// The nodes of an [`Mlp`] to be. Made by [`Mlp::builder`].
///
/// ```
/// use warpmill::{Activation::*, Device, Init, Mlp};
///
/// let mlp = Mlp::builder(10)
///     .scale()
///     .dense(64, Identity)
///     .residual(|branch| branch.layer_norm().dense(128, Gelu).dense(64, Identity).dropout(0.1))
///     .layer_norm()
///     .activation(Relu)
///     .dense(3, Identity)
///     .layer_init(Init::Zeros)
///     .build(&Device::best()?.stream()?)?;
/// assert_eq!((mlp.nodes().len(), mlp.layers().len()), (8, 4));
/// # Ok::<(), warpmill::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct MlpBuilder {
    inputs: usize,
    nodes: Vec<Node>,
    /// For each dense layer, its own choice if it has one.
    layer_inits: Vec<Option<Init>>,
    init: Init,
    seed: u64,
    /// The first call that came at the wrong place.
    mistake: Option<&'static str>,
}

impl Mlp {
    /// Starts to describe a network that reads rows of `inputs` numbers.
    pub fn builder(inputs: usize) -> MlpBuilder {
        let (nodes, layer_inits, init) = Default::default();
        MlpBuilder { inputs, nodes, layer_inits, init, seed: 0, mistake: None }
    }
}

impl MlpBuilder {
    /// Adds an encoding of some of the input's columns. Encodings come before all other nodes,
    /// which read their outputs side by side.
    pub fn encode(self, encoding: Encoding) -> Self {
        self.node(NodeKind::Encode(encoding))
    }

    /// Adds a fully connected layer with a bias.
    pub fn dense(mut self, outputs: usize, activation: Activation) -> Self {
        self.layer_inits.push(None);
        self.node(NodeKind::Dense { outputs, bias: true }).activation(activation)
    }

    /// Adds a LayerNorm over each row, with PyTorch's epsilon of 1e-5.
    pub fn layer_norm(self) -> Self {
        self.layer_norm_with_epsilon(1e-5)
    }

    /// Adds a LayerNorm that adds `epsilon` to each row's variance.
    pub fn layer_norm_with_epsilon(self, epsilon: f32) -> Self {
        self.node(NodeKind::LayerNorm { epsilon })
    }

    /// Adds a learned factor on each column, which starts at 1.
    pub fn scale(self) -> Self {
        self.node(NodeKind::Scale)
    }

    /// Adds the nodes that `branch` does, and then their output to their input.
    pub fn residual(self, branch: impl FnOnce(Self) -> Self) -> Self {
        let skip = self.nodes.len();
        branch(self).add_skip(skip)
    }

    /// Ends a [residual](Self::residual) branch that began after `skip` nodes.
    pub fn add_skip(self, skip: usize) -> Self {
        self.node(NodeKind::Add { skip })
    }

    /// Sets the function applied to the outputs of the node just added.
    pub fn activation(self, activation: Activation) -> Self {
        self.change_last("an activation must follow a node", |node| {
            node.activation = activation;
            true
        })
    }

    /// While training, zeroes each output of the node just added with `probability`.
    pub fn dropout(self, probability: f32) -> Self {
        self.change_last("dropout must follow a layer", |node| {
            node.dropout = probability;
            true
        })
    }

    /// Takes the bias from the dense layer just added.
    pub fn without_bias(self) -> Self {
        self.change_last("only a dense layer can be without a bias", |node| {
            let NodeKind::Dense { bias, .. } = &mut node.kind else { return false };
            *bias = false;
            true
        })
    }

    /// Chooses the first weights of the dense layer just added.
    pub fn layer_init(mut self, init: Init) -> Self {
        if let Some(chosen) = self.layer_inits.last_mut() {
            *chosen = Some(init);
        }
        self.change_last("a layer's first weights must follow a dense layer", |node| {
            matches!(node.kind, NodeKind::Dense { .. })
        })
    }

    /// Chooses the first weights of all other dense layers. They are [`Init::LeCun`] otherwise.
    pub fn init(self, init: Init) -> Self {
        Self { init, ..self }
    }

    /// Seeds the first weights, which are the same on every device, and [`Mlp::forward`]'s dropout.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Makes the network on `stream`'s device. Biases start at zero and factors at one. A hash
    /// grid starts uniform within ±0.0001, and an embedding standard normal.
    pub fn build(self, stream: &Stream) -> Result<Mlp> {
        let mut mlp = self.build_blank(stream)?;
        let mut layers = mlp.layers().to_vec().into_iter().zip(&self.layer_inits).enumerate();
        for (index, node) in self.nodes.iter().enumerate() {
            let Some(bucket) = mlp.parameters.bucket_of(index) else { continue };
            let dense = matches!(node.kind, NodeKind::Dense { .. }).then(|| layers.next());
            let weight = match (dense.flatten(), node.kind) {
                (_, NodeKind::Encode(encoding)) => {
                    let len = mlp.parameters.buckets[bucket].values.len();
                    draw_table(self.seed, index, encoding, len)
                }
                (Some((index, (layer, init))), _) => {
                    init.unwrap_or(self.init).draw(self.seed, index, layer)
                }
                (None, _) => vec_of(std::iter::repeat_n(1.0, mlp.architecture.width(index))),
            };
            let weight = weight.map_err(|error| error.during("build"))?;
            mlp.parameters.write_bucket(stream, bucket, [Some(&weight), None])?;
        }
        Ok(mlp)
    }

    /// Makes the network with every weight zero, for a caller that brings its own.
    pub(crate) fn build_blank(&self, stream: &Stream) -> Result<Mlp> {
        let mut inits = self.layer_inits.iter().flatten().chain([&self.init]);
        let problem = self.mistake.map(String::from).or_else(|| inits.find_map(|it| it.problem()));
        let architecture =
            problem.map_or_else(|| Architecture::new(self.inputs, self.nodes.clone()), Err);
        let architecture = architecture.map_err(|it| Error::invalid(it).during("build"))?;
        Mlp::blank(stream, architecture, self.seed)
    }

    fn node(mut self, kind: NodeKind) -> Self {
        self.nodes.push(Node::new(kind));
        self
    }

    /// It is a `mistake` if there is no node yet, or `change` does not apply to the last.
    fn change_last(mut self, mistake: &'static str, change: impl Fn(&mut Node) -> bool) -> Self {
        if !self.nodes.last_mut().is_some_and(change) {
            self.mistake.get_or_insert(mistake);
        }
        self
    }
}
