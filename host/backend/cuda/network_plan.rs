//! Where a whole network's operands go in a block's shared memory, and whether they fit.
//!
//! It reads only the shapes and the card, so a pass gives the same bits on every run.

use smallvec::SmallVec;
use warpmill_formulas::Activation;
use warpmill_kernels_gpu::network::{
    GROUP, HELD_PATCHES, RESIDENT_BLOCKS, Region, Regions, padded, patches,
};

use super::{Arithmetic, Card};
use crate::backend::command::stored_output_gives_slope;

/// The rows that give each warp a patch even of a matrix with 32 columns.
const MOST_TILE_ROWS: u32 = 128;
/// With fewer rows than this most warps are idle, and the layers' own kernels do better.
const FEWEST_TILE_ROWS: u32 = 32;
/// What every card from `sm_80` on gives a block. An H100 has room for two such blocks.
const COMMON_SHARED_BYTES: u32 = 99 << 10;
/// What the driver keeps for itself in each block, from `sm_80` on.
const RESERVED_SHARED_BYTES: u32 = 1 << 10;

/// All that a network's need for shared memory depends on.
pub(super) struct Footprint {
    pub arithmetic: Arithmetic,
    pub inputs: u32,
    /// Each layer's outputs, and whether a backward pass needs its slope to be stored.
    pub layers: SmallVec<[(u32, bool); 8]>,
    pub backward: bool,
}

/// A block's shared memory.
pub(super) struct Plan {
    pub tile_rows: u32,
    /// Whether each layer's weights have a place of their own.
    pub weights_stay: bool,
    pub regions: SmallVec<[Regions; 8]>,
    pub bytes: u32,
}

impl Arithmetic {
    /// Whether a layer's output, as it is stored, does not give its slope.
    pub(super) fn stores_slope(self, activation: Activation, has_dropout: bool) -> bool {
        has_dropout || !stored_output_gives_slope(activation, self != Self::F32)
    }
}

impl Footprint {
    /// The plan with the tallest tiles, if there is any.
    pub fn tallest(&self, card: &Card) -> Option<Plan> {
        let common = card.shared_bytes_per_block.min(COMMON_SHARED_BYTES);
        let most = card.shared_bytes_per_block;
        // Moving both the weights and their gradient for each tile would cost more than it saves.
        let may_refetch = !self.backward || self.gradient_patches() <= HELD_PATCHES;
        let refetching = may_refetch.then_some((false, most));
        [(true, common), (true, most)].into_iter().chain(refetching).find_map(|(stay, limit)| {
            let heights = (FEWEST_TILE_ROWS..=MOST_TILE_ROWS).rev().step_by(GROUP as usize);
            heights.map(|rows| self.arrange(rows, stay)).find(|plan| plan.bytes <= limit)
        })
    }

    /// The plan for a batch, and the blocks that take its tiles.
    pub fn plan(&self, card: &Card, rows: u32) -> Option<(Plan, u32)> {
        let tallest = self.tallest(card)?;
        let fitting =
            card.shared_bytes_per_multiprocessor / (tallest.bytes + RESERVED_SHARED_BYTES);
        let blocks = card.multiprocessors * fitting.clamp(1, RESIDENT_BLOCKS);
        // Each block fetches the weights and writes a gradient, so a small batch is spread only
        // while that shortens a tile's time: down to a patch for each warp, or for each of the four
        // schedulers that bound the ordinary cores.
        let shortest = if self.arithmetic == Arithmetic::F32 { 32 } else { 64 };
        let turns = rows.div_ceil(tallest.tile_rows * blocks).max(1);
        let tile_rows = padded(rows.div_ceil(turns * blocks)).max(shortest).min(tallest.tile_rows);
        Some((self.arrange(tile_rows, tallest.weights_stay), rows.div_ceil(tile_rows).min(blocks)))
    }

    fn gradient_patches(&self) -> u32 {
        let outputs = self.layers.iter().map(|&(outputs, _)| outputs);
        let inputs = [self.inputs].into_iter().chain(outputs.clone());
        inputs.zip(outputs).map(|(inputs, outputs)| patches(inputs, outputs)).sum()
    }

    /// The biases come first, then the weights, then the tile.
    fn arrange(&self, tile_rows: u32, weights_stay: bool) -> Plan {
        let element = if self.arithmetic == Arithmetic::Bf16 { 2 } else { 4 };
        let mut regions: SmallVec<[Regions; 8]> = SmallVec::new();
        let (mut memory, last) = (Allocator(0), self.layers.len() - 1);
        for &(outputs, _) in &self.layers {
            regions
                .push(Regions { bias: memory.take(2 * 4 * padded(outputs)), ..Regions::default() });
        }
        let (first_weights, mut weights_end, mut inputs) = (memory.0, memory.0, self.inputs);
        for (regions, &(outputs, _)) in regions.iter_mut().zip(&self.layers) {
            if !weights_stay {
                memory = Allocator(first_weights);
            }
            regions.weights = memory.matrix(padded(inputs), element * padded(outputs));
            (weights_end, inputs) = (weights_end.max(memory.0), outputs);
        }

        // Each of the tile's matrices has some of the columns of one wide matrix.
        let (mut row, mut own_row) = (Allocator(0), Allocator(0));
        let columns = self.hidden_columns(&mut row, element);
        // The last layer's are used only while its weights are in place, which are often few.
        let last_row = if weights_stay { &mut row } else { &mut own_row };
        let outputs = padded(self.layers[last].0);
        let last_columns = [last_row.take(4 * outputs), last_row.take(element * outputs)];
        let own = (!weights_stay).then(|| memory.matrix(tile_rows, own_row.0));
        memory = Allocator(weights_end.max(memory.0));
        let wide = memory.matrix(tile_rows, row.0);

        let part = |of: Region, bytes| Region { offset: of.offset + bytes, ..of };
        for (index, regions) in regions.iter_mut().enumerate() {
            regions.input = part(wide, columns[index][0]);
            [regions.output, regions.delta] = match index == last {
                true => last_columns.map(|bytes| part(own.unwrap_or(wide), bytes)),
                false => columns[index + 1].map(|bytes| part(wide, bytes)),
            };
        }
        Plan { tile_rows, weights_stay, regions, bytes: memory.0 }
    }

    /// Where each layer's input starts in a row of the tile, and the delta of the same shape.
    fn hidden_columns(&self, row: &mut Allocator, element: u32) -> SmallVec<[[u32; 2]; 8]> {
        let hidden = self.layers[..self.layers.len() - 1].iter().copied();
        let inputs = [(self.inputs, false)].into_iter().chain(hidden);
        let inputs = inputs.map(|(width, stores_slope)| (element * padded(width), stores_slope));
        if !self.backward {
            // Two places serve in turn.
            let widest =
                |first| inputs.clone().skip(first).step_by(2).map(|(bytes, _)| bytes).max();
            let places = [0, 1].map(|first| row.take(widest(first).unwrap_or(0)));
            return (0..self.layers.len()).map(|index| [places[index % 2]; 2]).collect();
        }
        let place = |(bytes, stores_slope)| {
            let values = row.take(bytes);
            [values, if stores_slope { row.take(bytes) } else { values }]
        };
        inputs.map(place).collect()
    }
}

/// The bytes that have been given out.
struct Allocator(u32);

impl Allocator {
    fn take(&mut self, bytes: u32) -> u32 {
        self.0 += bytes;
        self.0 - bytes
    }

    /// `row_bytes` is a multiple of 32, so 16 more make the pitch an odd multiple of 16.
    fn matrix(&mut self, rows: u32, row_bytes: u32) -> Region {
        let pitch = row_bytes + 16;
        Region { offset: self.take(rows * pitch), pitch }
    }
}
