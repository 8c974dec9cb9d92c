//! A whole narrow network: one kernel, and a second that adds up the gradient if it is wanted.
//! A table with a gradient takes a third.

use warpmill_formulas::Activation;
use warpmill_kernels_gpu::Global;
use warpmill_kernels_gpu::encoding::Encoding;
use warpmill_kernels_gpu::matrix::Matrix;
use warpmill_kernels_gpu::network::{
    self, End, MOST_ENCODINGS, MOST_LAYERS, MOST_WIDTH, patches, sums,
};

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
    if !in_range || shape.encodings.len() > MOST_ENCODINGS {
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
        let mut encodings = [Encoding::NONE; MOST_ENCODINGS];
        if !self.encodings.is_empty() {
            let used = cuda.encodings(&self.encodings, self.rows)?;
            encodings.iter_mut().zip(used).for_each(|(place, encoding)| *place = encoding);
        }
        let batch = network::Batch {
            rows,
            tile_rows: plan.tile_rows,
            input: self.input.params()?,
            selection: self.selection.params(),
            input_copy: optional(self.input_copy)?,
            encodings: self.encodings.len() as u32,
            step: self.step.params(),
            end: self.end.params(self.layers[self.layers.len() - 1].layout.outputs)?,
            input_gradient: optional(self.input_gradient)?,
            partials,
            weights_stay: plan.weights_stay,
            lowest: self.lowest() as u32,
            depth: self.layers.len() as u32,
        };
        let kernel = match footprint.arithmetic {
            Arithmetic::Bf16 | Arithmetic::StoredBf16 => network::bf16::network_bf16,
            Arithmetic::Tf32 => network::tf32::network_tf32,
            Arithmetic::F32 | Arithmetic::F64 => network::single::network_f32,
        };
        // The cursor advances even if there are no rows.
        let (grid, block) = ([blocks.max(1), 1, 1], [kernel.threads, 1, 1]);
        let shape = Shape { grid, block, shared_bytes: plan.bytes };
        let params = network::Params { batch, encodings, layers };
        let (sums, sum_blocks) = self.sums(&params)?;
        // SAFETY: every operand is this command's, the plan's regions are inside its bytes, and
        // each block has a row of partial sums. The launches make a table's three passes in order.
        unsafe {
            cuda.launch_shaped(kernel, shape, &params)?;
            cuda.launch(sums::network_sums, [sum_blocks, 1, 1], &sums)?;
            if !self.encodings.is_empty() {
                let input = self.input_copy.unwrap_or(self.input);
                cuda.finish_tables(&self.encodings, &encodings, input)?;
            }
        }
        Ok(())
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
