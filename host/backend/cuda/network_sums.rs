//! A whole network's second kernel: which of its blocks take which table or layer.

use warpmill_kernels_gpu::encoding::{self, Encoding};
use warpmill_kernels_gpu::epilogue::Sink;
use warpmill_kernels_gpu::matrix::Matrix;
use warpmill_kernels_gpu::network::sums::{self, Part};
use warpmill_kernels_gpu::network::{self, MOST_ENCODINGS, MOST_LAYERS};

use crate::Result;
use crate::backend::command::{NetworkLayer, WholeNetwork};

impl WholeNetwork {
    /// The parameters and the blocks of the kernel that follows one with `first`.
    pub(super) fn sums(&self, first: &network::Params) -> Result<(sums::Params, u32)> {
        let partials = first.batch.partials;
        let lanes = partials.rows.div_ceil(sums::BATCH).next_power_of_two().min(sums::MOST_LANES);
        let work = sums::Layer { first_partial: 0, rows: 0, outputs: 0, sink: Sink::Discard };
        let mut layers = [Part { blocks: 0, work }; MOST_LAYERS];
        for ((part, layer), params) in layers.iter_mut().zip(&self.layers).zip(&first.layers) {
            let (
                NetworkLayer { weights, layout, sink, .. },
                network::Layer { first_partial, outputs, .. },
            ) = (*layer, *params);
            let quads = if sink.is_some() { layout.len() as u32 / 4 } else { 0 };
            let (rows, sink) = (layout.rows() as u32, layout.sink(weights, sink)?);
            let work = sums::Layer { first_partial, rows, outputs, sink };
            *part = Part { blocks: (quads * lanes).div_ceil(sums::THREADS), work };
        }
        let tables = tables(&first.batch, first.encodings);
        let table_blocks: u32 = tables.iter().map(|part| part.blocks).sum();
        let blocks = table_blocks + layers.iter().map(|part| part.blocks).sum::<u32>();
        let lanes_log2 = lanes.ilog2();
        Ok((sums::Params { partials, lanes_log2, table_blocks, tables, layers }, blocks))
    }
}

fn tables(
    batch: &network::Batch,
    encodings: [Encoding; MOST_ENCODINGS],
) -> [Part<encoding::Batch>; MOST_ENCODINGS] {
    let input = if batch.input_copy.rows > 0 { batch.input_copy } else { batch.input };
    let mut rest = batch.input_gradient;
    encodings.map(|encoding| {
        let outputs = encoding.encoder.outputs();
        let values = Matrix { cols: outputs as u32, ..rest };
        rest = rest.shifted(outputs);
        let work = encoding::Batch { encoding, input, values };
        Part { blocks: if encoding.has_sums() { encoding::blocks(&work) } else { 0 }, work }
    })
}
