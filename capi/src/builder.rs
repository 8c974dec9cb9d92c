//! Describing a network node by node.

use std::mem::{self, MaybeUninit};

use warpmill::{Encoding, Error, HashGrid, Init, Mlp, MlpBuilder, Result};

use crate::arguments::{self, create, need, warpmill_activation};
use crate::mlp::warpmill_mlp;
use crate::status::{free, guarded, warpmill_status};
use crate::stream::warpmill_stream;

/// How a dense layer's first weights are drawn. Its bias starts at zero.
pub type warpmill_init = u32;
/// Normal, with variance `1 / inputs`.
pub const WARPMILL_INIT_LECUN: warpmill_init = 0;
/// Normal, with variance `2 / inputs`.
pub const WARPMILL_INIT_HE: warpmill_init = 1;
/// Uniform within `sqrt(6 / (inputs + outputs))` of zero.
pub const WARPMILL_INIT_XAVIER: warpmill_init = 2;
/// Zeros, for a last layer or the end of a residual branch.
pub const WARPMILL_INIT_ZEROS: warpmill_init = 3;
/// SIREN's, for `WARPMILL_SINE`. It alone reads a `frequency`, which is usually 30.
pub const WARPMILL_INIT_SIREN: warpmill_init = 4;

/// The nodes of a network, from input to output. `warpmill_builder_build` checks their settings,
/// and that they fit together. Node `i` has the parameters `{2i}.weight` and `{2i}.bias`.
pub struct warpmill_builder {
    builder: MlpBuilder,
    nodes: usize,
    /// The number of nodes before each residual branch that has not ended, innermost last.
    open_branches: Vec<usize>,
}

/// Starts to describe a network that reads rows of `inputs` numbers.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_new(
    inputs: usize,
    out: Option<&mut MaybeUninit<*mut warpmill_builder>>,
) -> warpmill_status {
    create(out, || {
        Ok(warpmill_builder { builder: Mlp::builder(inputs), nodes: 0, open_branches: Vec::new() })
    })
}

/// The settings of a multiresolution hash grid.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct warpmill_hash_grid {
    /// The number of grids, from coarse to fine.
    pub levels: usize,
    /// The numbers that each level gives a point.
    pub features: usize,
    /// The most entries in a level, a power of two.
    pub table_size: usize,
    /// The cells along an axis in the coarsest level.
    pub base_resolution: usize,
    /// The factor on that from one level to the next.
    pub growth: f32,
    /// Whether to interpolate with smoothstep, and not linearly.
    pub smoothstep: bool,
}

/// Adds an encoding that passes on `columns` of the input's columns as they are. Encodings come
/// before all other nodes, which read their outputs side by side.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_encode_identity(
    builder: Option<&mut warpmill_builder>,
    first_column: usize,
    columns: usize,
) -> warpmill_status {
    encode(builder, Encoding::identity(first_column..first_column.saturating_add(columns)))
}

/// Adds an encoding that gives each column a sine and a cosine at each of `frequencies` octaves.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_encode_frequency(
    builder: Option<&mut warpmill_builder>,
    first_column: usize,
    columns: usize,
    frequencies: usize,
) -> warpmill_status {
    let columns = first_column..first_column.saturating_add(columns);
    encode(builder, Encoding::frequency(columns, frequencies))
}

/// Adds a hash grid over the unit cube, whose coordinates are 1 to 4 columns.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_encode_hash_grid(
    builder: Option<&mut warpmill_builder>,
    first_column: usize,
    columns: usize,
    grid: warpmill_hash_grid,
) -> warpmill_status {
    let grid = HashGrid::new()
        .levels(grid.levels)
        .features(grid.features)
        .table_size(grid.table_size)
        .base_resolution(grid.base_resolution)
        .growth(grid.growth)
        .smoothstep(grid.smoothstep);
    encode(builder, Encoding::hash_grid(first_column..first_column.saturating_add(columns), grid))
}

/// Adds a table of `entries` rows of `features` numbers, for a column of ids from 0 to `entries - 1`.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_encode_embedding(
    builder: Option<&mut warpmill_builder>,
    column: usize,
    entries: usize,
    features: usize,
) -> warpmill_status {
    encode(builder, Encoding::embedding(column, entries, features))
}

/// Adds a fully connected layer with a bias.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_dense(
    builder: Option<&mut warpmill_builder>,
    outputs: usize,
    activation: warpmill_activation,
) -> warpmill_status {
    guarded(|| {
        let activation = arguments::activation(activation)?;
        add_node(builder, |it| it.dense(outputs, activation))
    })
}

/// Adds a LayerNorm over each row. The usual `epsilon` is 1e-5.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_layer_norm(
    builder: Option<&mut warpmill_builder>,
    epsilon: f32,
) -> warpmill_status {
    guarded(|| add_node(builder, |it| it.layer_norm_with_epsilon(epsilon)))
}

/// Adds a learned factor on each column, which starts at 1.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_scale(
    builder: Option<&mut warpmill_builder>,
) -> warpmill_status {
    guarded(|| add_node(builder, MlpBuilder::scale))
}

/// Begins a residual branch. Branches can nest.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_begin_residual(
    builder: Option<&mut warpmill_builder>,
) -> warpmill_status {
    guarded(|| {
        let builder = need!(builder);
        builder.open_branches.push(builder.nodes);
        Ok(())
    })
}

/// Ends the branch that began last, with a node that adds the branch's input to its output.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_end_residual(
    builder: Option<&mut warpmill_builder>,
) -> warpmill_status {
    guarded(|| {
        let builder = need!(builder);
        let skip = builder.open_branches.pop();
        let skip = skip.ok_or_else(|| Error::invalid("no residual branch has begun"))?;
        add_node(Some(builder), |it| it.add_skip(skip))
    })
}

/// Sets the function applied to the outputs of the node just added.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_activation(
    builder: Option<&mut warpmill_builder>,
    activation: warpmill_activation,
) -> warpmill_status {
    guarded(|| {
        let activation = arguments::activation(activation)?;
        apply(builder, |it| it.activation(activation))
    })
}

/// While training, zeroes each output of the node just added with `probability`.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_dropout(
    builder: Option<&mut warpmill_builder>,
    probability: f32,
) -> warpmill_status {
    guarded(|| apply(builder, |it| it.dropout(probability)))
}

/// Takes the bias from the dense layer just added.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_without_bias(
    builder: Option<&mut warpmill_builder>,
) -> warpmill_status {
    guarded(|| apply(builder, MlpBuilder::without_bias))
}

/// Chooses the first weights of the dense layer just added.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_layer_init(
    builder: Option<&mut warpmill_builder>,
    init: warpmill_init,
    frequency: f32,
) -> warpmill_status {
    guarded(|| {
        let init = init_of(init, frequency)?;
        apply(builder, |it| it.layer_init(init))
    })
}

/// Chooses the first weights of all other dense layers. They are `WARPMILL_INIT_LECUN` otherwise.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_init(
    builder: Option<&mut warpmill_builder>,
    init: warpmill_init,
    frequency: f32,
) -> warpmill_status {
    guarded(|| {
        let init = init_of(init, frequency)?;
        apply(builder, |it| it.init(init))
    })
}

/// Seeds the first weights, which are the same on every device, and the dropout of your own loop.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_seed(
    builder: Option<&mut warpmill_builder>,
    seed: u64,
) -> warpmill_status {
    guarded(|| apply(builder, |it| it.seed(seed)))
}

/// Makes the network on the stream's device. The builder can make more.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_build(
    stream: Option<&warpmill_stream>,
    builder: Option<&warpmill_builder>,
    out: Option<&mut MaybeUninit<*mut warpmill_mlp>>,
) -> warpmill_status {
    create(out, || {
        let builder = need!(builder);
        if !builder.open_branches.is_empty() {
            return Err(Error::invalid("a residual branch has begun and not ended"));
        }
        builder.builder.clone().build(&need!(stream).0).map(warpmill_mlp::new)
    })
}

/// Frees the builder.
#[unsafe(no_mangle)]
pub extern "C" fn warpmill_builder_free(builder: Option<Box<warpmill_builder>>) {
    free(builder);
}

fn apply(
    builder: Option<&mut warpmill_builder>,
    change: impl FnOnce(MlpBuilder) -> MlpBuilder,
) -> Result<()> {
    let builder = &mut need!(builder).builder;
    *builder = change(mem::replace(builder, Mlp::builder(0)));
    Ok(())
}

fn add_node(
    builder: Option<&mut warpmill_builder>,
    add: impl FnOnce(MlpBuilder) -> MlpBuilder,
) -> Result<()> {
    let builder = need!(builder);
    builder.nodes += 1;
    apply(Some(builder), add)
}

fn encode(builder: Option<&mut warpmill_builder>, encoding: Encoding) -> warpmill_status {
    guarded(|| add_node(builder, |it| it.encode(encoding)))
}

fn init_of(number: warpmill_init, frequency: f32) -> Result<Init> {
    match number {
        WARPMILL_INIT_LECUN => Ok(Init::LeCun),
        WARPMILL_INIT_HE => Ok(Init::He),
        WARPMILL_INIT_XAVIER => Ok(Init::Xavier),
        WARPMILL_INIT_ZEROS => Ok(Init::Zeros),
        WARPMILL_INIT_SIREN => Ok(Init::Siren { frequency }),
        _ => Err(Error::invalid(format!("{number} is no warpmill_init"))),
    }
}
