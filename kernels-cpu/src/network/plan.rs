//! What each layer has to compute, where it lies in a thread's memory, and how the batch is cut.

use std::ops::Range;

use warpmill_formulas::{Activation, Dropout};

use super::{End, Layer, Network};
use crate::dense::{Layout, Sinks};
use crate::partition::{Cut, TaskPartition};
use crate::simd::MAX_LANES;

/// The most rows in a block. One layer's input then about fills a first-level cache, and the rest
/// waits in the second. Half as many measure 4% slower, since every block reads all the weights and
/// sums; more gain nothing.
const BLOCK_ROWS: usize = 96;
/// The most chunks, which is the most threads that can share a backward pass.
const MAX_CHUNKS: usize = 64;
/// The least work in a chunk, in vector instructions. With less, a second thread gains less than it
/// costs to send it the weights and to fetch its sums.
const CHUNK_WORK: usize = 64_000;
/// The most outputs for which dot products beat a tile whose vectors are mostly padding.
const NARROW_OUTPUTS: usize = 4;

/// A matrix that each thread has a copy of. Its rows have room for a vector past their end.
#[derive(Clone, Copy, Default)]
pub(super) struct Area {
    pub offset: usize,
    pub stride: usize,
}

impl Area {
    /// Places a matrix after the first `len` elements, and adds its own to those.
    fn append(len: &mut usize, rows: usize, cols: usize) -> Self {
        // An odd number of cache lines spreads a column over all of the cache's sets.
        let stride = ((cols.div_ceil(MAX_LANES) + 1) | 1) * MAX_LANES;
        let offset = *len;
        // A size that saturates is refused when the memory is asked for.
        *len = len.saturating_add(rows.saturating_mul(stride));
        Self { offset, stride }
    }
}

/// A layer, and its places in memory.
pub(super) struct Stage<'a> {
    pub layout: Layout,
    pub activation: Activation,
    pub dropout: Dropout,
    pub sinks: Sinks<'a>,
    /// Whether it has so few outputs that its vectors run along its inputs instead.
    pub is_narrow: bool,
    /// The backward pass replaces it with its gradient.
    pub input: Area,
    /// The next layer's input.
    pub output: Area,
    /// The activation's slope times the mask, unless it is one or that of a plain ReLU.
    pub slopes: Option<Area>,
    /// A row of weights for each output, if it is narrow or its input's gradient is wanted.
    pub transposed: Option<Area>,
    /// A row of a narrow layer's weight gradient for each output.
    pub transposed_sums: Option<Area>,
    /// Its part of a chunk's sums, in its layout. Empty if no gradient of it is wanted.
    pub sums: Range<usize>,
}

impl<'a> From<Layer<'a>> for Stage<'a> {
    fn from(Layer { layout, activation, dropout, sink }: Layer<'a>) -> Self {
        Self {
            layout,
            activation,
            dropout,
            sinks: Sinks::new(sink, layout),
            is_narrow: false,
            input: Area::default(),
            output: Area::default(),
            slopes: None,
            transposed: None,
            transposed_sums: None,
            sums: 0..0,
        }
    }
}

impl Stage<'_> {
    /// Whether it applies `activation` and no mask.
    pub fn is_plain(&self, activation: Activation) -> bool {
        self.activation == activation && self.dropout == Dropout::NONE
    }

    fn has_sink(&self) -> bool {
        self.sinks.weight.is_some() || self.sinks.bias.is_some()
    }
}

pub(super) struct Plan<'a> {
    /// At least one.
    pub stages: &'a [Stage<'a>],
    /// The stage at which the backward pass ends; their number if there is none.
    pub lowest: usize,
    /// The selected rows of the input, if there are encodings.
    pub unencoded: Option<Area>,
    /// The gradient with respect to the last layer's output, then to its pre-activations.
    pub last_delta: Area,
    /// The elements in all the areas.
    pub areas_len: usize,
    /// The elements in a chunk's sums.
    pub sums_len: usize,
    /// The vector instructions that threads can share.
    pub work: usize,
    pub block_rows: usize,
    /// The next block's rows, shared out among this one's products.
    pub prefetched_rows: usize,
    rows: usize,
    /// How many chunks there are, if there are sums.
    fixed_chunks: Option<usize>,
}

impl<'a> Plan<'a> {
    /// # Panics
    /// There is no stage, a width is zero, or the widths do not agree.
    pub fn new(network: &Network<'_>, stages: &'a mut [Stage<'_>], lanes: usize) -> Self {
        let rows = network.rows;
        let lowest = match network.end {
            End::Output(_) => stages.len(),
            _ if network.input_gradient.is_some() => 0,
            _ => stages.iter().position(Stage::has_sink).unwrap_or(stages.len()),
        };
        let block_rows = rows.clamp(1, BLOCK_ROWS);
        let (mut areas_len, mut sums_len, mut multiply_adds, mut products) = (0, 0, 0, 0);
        let mut area = |rows, cols| Area::append(&mut areas_len, rows, cols);

        // Layers that are not visited again take turns at two areas.
        let mut width = stages[0].layout.inputs;
        let widest = stages[..lowest].iter().map(|stage| stage.layout.outputs).max();
        let widest = widest.unwrap_or(0).max(width);
        let mut input = area(block_rows, widest);
        let mut spare = if lowest > 0 { area(block_rows, widest) } else { input };
        for (number, stage) in stages.iter_mut().enumerate() {
            let layout @ Layout { inputs, outputs, .. } = stage.layout;
            assert!(inputs == width && inputs > 0 && outputs > 0, "{layout:?} after {width}");
            let is_visited = number >= lowest;
            let has_input_gradient =
                number > lowest || (is_visited && network.input_gradient.is_some());
            let has_sums = is_visited && stage.has_sink();
            let has_known_slope =
                stage.is_plain(Activation::Identity) || stage.is_plain(Activation::Relu);

            stage.is_narrow = outputs <= NARROW_OUTPUTS && outputs < lanes && inputs >= lanes;
            stage.input = input;
            stage.output = if is_visited { area(block_rows, outputs) } else { spare };
            stage.slopes = (is_visited && !has_known_slope).then(|| area(block_rows, outputs));
            stage.transposed =
                (stage.is_narrow || has_input_gradient).then(|| area(outputs, inputs));
            stage.transposed_sums = (stage.is_narrow && has_sums).then(|| area(outputs, inputs));
            if has_sums {
                stage.sums = sums_len..sums_len + layout.len();
                sums_len = stage.sums.end;
            }
            let passes = 1 + usize::from(has_sums) + usize::from(has_input_gradient);
            multiply_adds += passes * inputs * outputs;
            let panels = if stage.is_narrow { 0 } else { layout.panels() };
            products += panels * (1 + usize::from(has_sums)) + usize::from(has_input_gradient);
            (width, spare, input) = (outputs, input, stage.output);
        }
        let last_delta = area(block_rows, width);
        let unencoded =
            (!network.encodings.is_empty()).then(|| area(block_rows, network.input.cols));

        let encoding_work = network.encodings.iter().map(|it| it.work(1)).sum::<usize>();
        let work = rows.saturating_mul(multiply_adds.div_ceil(lanes) + encoding_work);
        let fixed_chunks = (sums_len > 0).then(|| chunk_count(rows, work));
        // Sharing only the update would move every weight between caches, twice a step.
        let work = if fixed_chunks == Some(1) { 0 } else { work };
        Self {
            stages,
            lowest,
            unencoded,
            last_delta,
            areas_len,
            sums_len,
            work,
            block_rows,
            prefetched_rows: block_rows.div_ceil(products.max(1)),
            rows,
            fixed_chunks,
        }
    }

    pub fn last(&self) -> &Stage<'a> {
        &self.stages[self.stages.len() - 1]
    }

    pub fn goes_backward(&self) -> bool {
        self.lowest < self.stages.len()
    }

    /// The rows of each task. Threads have a say only if no sum crosses rows.
    pub fn chunks(&self, partition: TaskPartition<'_>) -> Cut {
        Cut::into_parts(self.rows, self.fixed_chunks.unwrap_or(partition.tasks), 1)
    }
}

/// A power of two, so that most numbers of threads get equal shares.
///
/// Writing a chunk's sums and adding them up costs as much as a few rows do. With a count that grows
/// as the root of the rows, a larger batch both wastes less and feeds more threads.
fn chunk_count(rows: usize, work: usize) -> usize {
    1 << (rows.isqrt() / 4).min(work / CHUNK_WORK).clamp(1, MAX_CHUNKS).ilog2()
}
