//! A whole narrow network: one kernel, and a second that adds up the gradient if it is wanted.

use warpmill_formulas::Activation;
use warpmill_kernels_gpu::Global;
use warpmill_kernels_gpu::epilogue::Sink;
use warpmill_kernels_gpu::matrix::Matrix;
use warpmill_kernels_gpu::network::{self, End, MOST_LAYERS, MOST_WIDTH, patches, sums};

use super::epilogue::drops;
use super::launch::{Shape, extent, optional};
use super::network_plan::{Footprint, Plan};
use super::{Arithmetic, Card, Cuda};
use crate::backend::Span;
use crate::backend::command::{
    Execute, NetworkEnd, NetworkLayer, NetworkShape, Selection, WholeNetwork,
};
use crate::{Error, Result};

/// Whether the kernels take a network: if it is narrow, and a tile fits in shared memory.
pub(crate) fn fuses(card: &Card, shape: &NetworkShape<'_>) -> bool {
    let NetworkShape { widths, activations, has_dropout, backward, .. } = *shape;
    let is_narrow = |&width| (1..=MOST_WIDTH as usize).contains(&width);
    let in_range = (1..=MOST_LAYERS).contains(&activations.len()) && widths.iter().all(is_narrow);
    if !in_range || !shape.encodings.is_empty() {
        return false;
    }
    let arithmetic = Arithmetic::of::<f32>(shape.precision, card);
    let layer = |(&outputs, &activation): (&usize, &Activation)| {
        (outputs as u32, arithmetic.stores_slope(activation, has_dropout))
    };
    let layers = widths[1..].iter().zip(activations).map(layer).collect();
    Footprint { arithmetic, inputs: widths[0] as u32, layers, backward }.tallest(card).is_some()
}

impl Execute<Cuda> for WholeNetwork {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        let card = &cuda.context().card;
        let (footprint, rows) = (self.footprint(card), extent(self.rows)?);
        let (plan, blocks) = footprint
            .plan(card, rows)
            .ok_or_else(|| Error::invalid("the network does not fit in a block's shared memory"))?;
        let (layers, len) = self.layers(&footprint, &plan);
        let data = cuda.scratch(blocks as usize * len as usize)?;
        let partials = Matrix { data, ld: len as usize, rows: blocks, cols: len };
        let batch = network::Batch {
            rows,
            tile_rows: plan.tile_rows,
            input: self.input.params()?,
            selection: self.selection.params(),
            input_copy: optional(self.input_copy)?,
            step: self.step.params(),
            end: self.end.params(self.layers[self.layers.len() - 1].layout.outputs)?,
            input_gradient: optional(self.input_gradient)?,
            partials,
            weights_stay: plan.weights_stay,
            lowest: self.lowest() as u32,
            depth: self.layers.len() as u32,
        };
        let kernel = match footprint.arithmetic {
            Arithmetic::Bf16 => network::bf16::network_bf16,
            Arithmetic::Tf32 => network::tf32::network_tf32,
            Arithmetic::F32 | Arithmetic::F64 => network::single::network_f32,
        };
        // The cursor advances even if there are no rows.
        let (grid, block) = ([blocks.max(1), 1, 1], [kernel.threads, 1, 1]);
        let shape = Shape { grid, block, shared_bytes: plan.bytes };
        let (sums, sum_blocks) = self.sums(&layers, partials)?;
        // SAFETY: every operand is this command's, the plan's regions are inside its bytes, and
        // each block has a row of partial sums.
        unsafe {
            cuda.launch_shaped(kernel, shape, &network::Params { batch, layers })?;
            cuda.launch(sums::network_sums, [sum_blocks, 1, 1], &sums)
        }
    }
}

impl WholeNetwork {
    /// The layer at which the backward pass ends, or the number of layers if there is none.
    fn lowest(&self) -> usize {
        let wants = |layer: &NetworkLayer| layer.sink.is_some() || self.input_gradient.is_some();
        self.layers.iter().position(wants).unwrap_or(self.layers.len())
    }

    fn footprint(&self, card: &Card) -> Footprint {
        let arithmetic = Arithmetic::of::<f32>(self.precision, card);
        let layer = |layer: &NetworkLayer| {
            let has_dropout = drops(layer.dropout);
            (layer.layout.outputs as u32, arithmetic.stores_slope(layer.activation, has_dropout))
        };
        Footprint {
            arithmetic,
            inputs: self.layers[0].layout.inputs as u32,
            layers: self.layers.iter().map(layer).collect(),
            backward: self.lowest() < self.layers.len(),
        }
    }

    /// The kernel's layers, and the length of a block's partial sums.
    fn layers(&self, footprint: &Footprint, plan: &Plan) -> ([network::Layer; MOST_LAYERS], u32) {
        let mut all = [network::Layer::default(); MOST_LAYERS];
        let (mut first_patch, mut first_partial) = (0, 0);
        for (index, layer) in self.layers.iter().enumerate() {
            let NetworkLayer { weights, layout, activation, dropout, sink } = *layer;
            let (inputs, (outputs, stores_slope)) = (layout.inputs as u32, footprint.layers[index]);
            let is_last = index + 1 == self.layers.len();
            all[index] = network::Layer {
                weights: weights.global(),
                inputs,
                outputs,
                activation,
                dropout,
                shared: plan.regions[index],
                first_patch,
                first_partial,
                has_dropout: drops(dropout),
                has_bias: layout.bias,
                has_gradient: sink.is_some(),
                stores_slope: footprint.backward && (stores_slope || is_last),
                is_plain_relu: activation == Activation::Relu && !stores_slope && !is_last,
            };
            if sink.is_some() {
                first_patch += patches(inputs, outputs);
                first_partial += layout.len() as u32;
            }
        }
        (all, first_partial)
    }

    /// The second kernel's parameters, and its blocks.
    fn sums(
        &self,
        layers: &[network::Layer],
        partials: Matrix<f32>,
    ) -> Result<(sums::Params, u32)> {
        // A lane fetches several partial sums in the time of one.
        let lanes = partials.rows.div_ceil(sums::BATCH).next_power_of_two().min(sums::MOST_LANES);
        let unused = sums::Layer {
            end_block: 0,
            first_partial: 0,
            rows: 0,
            outputs: 0,
            sink: Sink::Discard,
        };
        let (mut all, mut end_block) = ([unused; MOST_LAYERS], 0);
        let wanted = self.layers.iter().zip(layers).filter(|(layer, _)| layer.sink.is_some());
        for (place, (layer, &network::Layer { first_partial, outputs, .. })) in
            all.iter_mut().zip(wanted)
        {
            let NetworkLayer { weights, layout, sink, .. } = *layer;
            end_block += (layout.len() as u32 / 4 * lanes).div_ceil(sums::THREADS);
            let (rows, sink) = (layout.rows() as u32, layout.sink(weights, sink)?);
            *place = sums::Layer { end_block, first_partial, rows, outputs, sink };
        }
        Ok((sums::Params { partials, lanes_log2: lanes.ilog2(), layers: all }, end_block))
    }
}

impl Selection {
    fn params(self) -> network::Selection {
        match self {
            Self::All => network::Selection::All,
            Self::Ordered(order) => {
                network::Selection::Ordered(order.map_or(Global::NULL, Span::global))
            }
            Self::Random => network::Selection::Random,
        }
    }
}

impl NetworkEnd {
    fn params(self, outputs: usize) -> Result<End> {
        Ok(match self {
            Self::Output(output) => End::Output(output.params()?),
            Self::OutputGradient(gradient) => End::OutputGradient(gradient.params()?),
            Self::Loss(loss) => End::Loss(loss.params(outputs)?),
        })
    }
}
