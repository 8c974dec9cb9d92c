//! Dense layers, forward and backward.

use super::gemm::{factor_rounding, precisions};
use super::guarded::Guarded;
use super::random::{Data, Random};
use super::reference::{Layer, Network, Table};
use super::{CheckList, Deviation};
use crate::nn::{Pass, Purpose, Sink};
use crate::{Activation, Device, LayerWeights, Mlp, Precision, Result, Stream};

/// A seeded network, and a batch for it.
#[derive(Clone, Debug)]
pub struct NetworkCase {
    /// The input's, then each layer's.
    pub widths: Vec<usize>,
    /// One for each layer.
    pub activations: Vec<Activation>,
    /// After every layer but the last.
    pub dropout: f32,
    /// The rows of the batch.
    pub rows: usize,
    /// Sparse data comes with biases that keep most ReLUs off.
    pub data: Data,
    /// How the products' factors are rounded.
    pub precision: Precision,
    /// Where the caller's operands start in their buffers.
    pub offset: usize,
    /// Whether it goes layer by layer even where the device has a whole-network kernel for it.
    pub layer_path: bool,
}

pub(super) fn list(checks: &mut CheckList) {
    for &activation in Activation::ALL {
        let case = NetworkCase { offset: 1, ..NetworkCase::new(13, &[19, 35, 6], activation) };
        checks.add(activation.name(), move |stream| case.check(stream));
    }
    let wide = NetworkCase::new(40, &[72, 136, 68, 10], Activation::Relu);
    let sparse = NetworkCase { data: Data::Sparse, ..wide.clone() };
    checks.add("wide, sparse", move |stream| sparse.check(stream));
    for (label, precision) in precisions(&checks.device) {
        let case = wide.clone().rounded_to(precision);
        checks.add(format!("wide, {label}"), move |stream| case.check(stream));
    }
    let dropping =
        NetworkCase { dropout: 0.25, ..NetworkCase::new(9, &[8, 33, 20, 3], Activation::Silu) };
    checks.add("dropout", move |stream| dropping.check(stream));
}

impl NetworkCase {
    /// Dense data, and `hidden` after every layer but the last, on the layer path.
    pub fn new(rows: usize, widths: &[usize], hidden: Activation) -> Self {
        let mut activations = vec![hidden; widths.len() - 2];
        activations.push(Activation::Identity);
        let (widths, data, precision) = (widths.to_vec(), Data::Dense, Precision::F32);
        Self {
            widths,
            activations,
            dropout: 0.0,
            rows,
            data,
            precision,
            offset: 0,
            layer_path: true,
        }
    }

    /// The same at `precision`. Below `f32`, a sum rounded across a kink would change a gradient wholly,
    /// so the first layer's pre-activations are made exact, and the later layers smooth.
    pub fn rounded_to(mut self, precision: Precision) -> Self {
        if precision == Precision::F32 {
            return self;
        }
        for activation in &mut self.activations[1..] {
            if matches!(activation, Activation::Relu | Activation::LeakyRelu | Activation::Selu) {
                *activation = Activation::Tanh;
            }
        }
        Self { precision, data: Data::Coarse, ..self }
    }

    /// The network, with weights that keep all pre-activations near 1.
    pub fn reference(&self) -> Network {
        let mut random = Random::new(self.widths.iter().sum::<usize>() as u64);
        let (gain, shift, data) = match self.data {
            Data::Sparse => (4.0, -0.5, Data::Dense),
            data => (2.0, 0.0, data),
        };
        let layers = self.widths.windows(2).zip(&self.activations).map(|(widths, &activation)| {
            let (inputs, outputs) = (widths[0], widths[1]);
            // A power of two, which keeps coarse numbers coarse.
            let scale = (gain / (inputs as f64).sqrt()).log2().round().exp2();
            let weights = random.values(inputs * outputs, data).into_iter().map(|x| x * scale);
            let biases = random.values(outputs, Data::Coarse).into_iter().map(|x| x / 4.0 + shift);
            let parameters = weights.chain(biases).collect();
            Layer { widths: [inputs, outputs], activation, parameters, mask: None }
        });
        Network(layers.collect())
    }

    /// The batch.
    pub fn input(&self) -> Table {
        let (rows, cols) = (self.rows, self.widths[0]);
        Table { rows, cols, values: Random::new(rows as u64).values(rows * cols, self.data) }
    }

    /// `network` on a device, with this case's dropout and precision.
    pub fn build(&self, stream: &Stream, network: &Network) -> Result<Mlp> {
        let mut builder = Mlp::builder(self.widths[0]);
        for (index, layer) in network.0.iter().enumerate() {
            let dropout = if index + 1 < network.0.len() { self.dropout } else { 0.0 };
            builder = builder.dense(layer.widths[1], layer.activation).dropout(dropout);
        }
        let mut mlp = builder.build_blank(stream)?;
        mlp.set_precision(self.precision);
        if self.layer_path {
            mlp.force_layer_path();
        }
        for (index, Layer { widths, parameters, .. }) in network.0.iter().enumerate() {
            let (weight, bias) = parameters.split_at(widths[0] * widths[1]);
            let weights = LayerWeights { weight: narrow(weight), bias: narrow(bias) };
            mlp.write_layer(stream, index, &weights)?;
        }
        Ok(mlp)
    }

    /// Whether a training step on `stream`'s device is one whole-network command.
    pub fn trains_whole(&self, stream: &Stream) -> Result<bool> {
        let purpose = Purpose::Train { sink: Sink::Update, weighted: false };
        Ok(Pass::new(&self.build(stream, &self.reference())?, purpose).program.selects_rows())
    }

    /// The error that rounding explains, relative to a tensor's largest element.
    pub fn tolerance(&self, stream: &Stream) -> f64 {
        1e-5 + 3.0 * factor_rounding(stream, self.precision)
    }

    /// Compares inference, the training pass's output, and every gradient.
    pub fn check(&self, stream: &Stream) -> Result<Deviation> {
        let (mut network, input) = (self.reference(), self.input());
        let mut mlp = self.build(stream, &network)?;
        let (rows, cols) = (self.rows, mlp.outputs());
        let by_output =
            Table { rows, cols, values: Random::new(1).values(rows * cols, Data::Dense) };
        let tolerance = self.tolerance(stream);
        let compare = |found: &[f32], expected: &[f64]| {
            // The floor is for a tensor of so few elements that they may all cancel.
            let largest = expected.iter().fold(0.1, |largest, value| value.abs().max(largest));
            Deviation::scaled(found, expected, |_| largest, tolerance)
        };
        let poisoned = |len| Guarded::<f32>::poisoned(stream, len, self.offset);
        let x = Guarded::vector(stream, &input.values, self.offset)?;

        let mut output = poisoned(rows * cols)?;
        mlp.predict(stream, x.view()?, output.view_mut()?)?;
        let mut worst = compare(&output.read(stream)?, &network.forward(&input).output.values);

        // A larger batch of NaN first, so that nothing that the network keeps starts clean.
        let mut output = poisoned((rows + 1) * cols)?;
        mlp.forward(stream, poisoned((rows + 1) * input.cols)?.view()?, output.view_mut()?)?;
        mlp.backward(stream, poisoned((rows + 1) * cols)?.view()?)?;

        let (mut output, mut by_input) = (poisoned(rows * cols)?, poisoned(input.values.len())?);
        mlp.forward(stream, x.view()?, output.view_mut()?)?;
        let given = Guarded::vector(stream, &by_output.values, self.offset)?;
        mlp.backward_to_input(stream, given.view()?, by_input.view_mut()?)?;

        for index in (0..network.0.len() - 1).filter(|_| self.dropout > 0.0) {
            network.0[index].mask = Some(self.second_mask(index)?);
        }
        let trace = network.forward(&input);
        let gradients = network.backward(&trace, &by_output);
        worst = worst.worse(compare(&output.read(stream)?, &trace.output.values));
        worst = worst.worse(compare(&by_input.read(stream)?, &gradients.input.values));
        for (index, expected) in gradients.layers.iter().enumerate() {
            let LayerWeights { weight, bias } = mlp.read_gradient(stream, index)?;
            worst = worst.worse(compare(&[weight, bias].concat(), expected));
        }
        Ok(worst)
    }

    /// Which units layer `index` drops in a network's second pass. That depends on no weight and no
    /// device, so a network that ends there and always outputs one half shows it.
    fn second_mask(&self, index: usize) -> Result<Table> {
        let (stream, rows, cols) = (Device::cpu().stream()?, self.rows, self.widths[index + 1]);
        let before = (0..index).fold(Mlp::builder(1), |mlp, _| mlp.dense(1, Activation::Identity));
        let probe = before.dense(cols, Activation::Sigmoid).dropout(self.dropout);
        let (mut probe, mut output) = (probe.build_blank(&stream)?, vec![0.0; rows * cols]);
        for _ in 0..2 {
            probe.forward(&stream, &vec![0.0; rows], &mut output)?;
        }
        let kept = 1.0 / (1.0 - f64::from(self.dropout));
        Ok(Table::from_fn(rows, cols, |row, col| kept * f64::from(output[row * cols + col] != 0.0)))
    }
}

/// The nearest `f32`s.
pub fn narrow(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}

/// A layer's weights, then its biases, as the reference keeps them.
pub fn parameters_of(layer: LayerWeights) -> Vec<f64> {
    layer.weight.into_iter().chain(layer.bias).map(f64::from).collect()
}

/// Compares every parameter with `end`, relative to the most that its layer moved from `start`.
pub fn compare_parameters(
    stream: &Stream,
    mlp: &Mlp,
    [start, end]: [&Network; 2],
) -> Result<Deviation> {
    // Each step rounds a weight that is a hundred times as large as its move.
    let tolerance = 1e-4 + 3.0 * factor_rounding(stream, mlp.precision());
    let mut worst = Deviation { error: 0.0, tolerance };
    for (index, (start, end)) in start.0.iter().zip(&end.0).enumerate() {
        let moves =
            start.parameters.iter().zip(&end.parameters).map(|(from, to)| (to - from).abs());
        let (moved, found) =
            (moves.fold(0.01, f64::max), parameters_of(mlp.read_layer(stream, index)?));
        worst = worst.worse(Deviation::scaled(&found, &end.parameters, |_| moved, tolerance));
    }
    Ok(worst)
}
