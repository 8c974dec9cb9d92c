//! Dense layers' weight and bias gradients, and their updates.
//!
//! cuBLAS makes each large weight's gradient, which a second kernel gives to its sink. Everything
//! else, those layers' biases included, shares one launch, or two if the sums are split.

use std::ops::Range;

use warpmill_kernels_gpu::bf16;
use warpmill_kernels_gpu::element::Element;
use warpmill_kernels_gpu::epilogue::{Gradient, Sink, Update};
use warpmill_kernels_gpu::gemm::finish;
use warpmill_kernels_gpu::gemm::gradients::{Layer, Target};
use warpmill_kernels_gpu::group::{Group, MAX_MEMBERS};
use warpmill_kernels_gpu::matrix::{MAX_EXTENT, Matrix};

use super::algorithm::{Arithmetic, Form, Problem};
use super::gemm::{Product, instance, scratch_matrix};
use super::launch::{Shape, extent};
use super::{Cuda, cublas};
use crate::backend::Span;
use crate::backend::command::{DenseBackward, Execute, ZeroBytes};
use crate::{Error, Result};

/// Gives each layer's sink the rows of `[input, 1]ᵀ * delta` whose tensor is not frozen.
///
/// # Safety
/// As for the [`Execute::execute`] of a `DenseGradients` of these layers.
pub(super) unsafe fn weight_gradients<F: Element<Real = f32>>(
    cuda: &mut Cuda,
    layers: &[DenseBackward<F>],
) -> Result<()> {
    let Some(first) = layers.first() else { return Ok(()) };
    let arithmetic = Arithmetic::of::<F>(first.precision, &cuda.context().card);
    let mut tiled = Vec::new();
    // SAFETY: every operand is a part of the layers'.
    unsafe {
        for layer in layers {
            let Some(mut layer) = layer.without_frozen_rows(cuda)? else { continue };
            let (a, b, inputs) = (layer.input, layer.delta, layer.input.cols);
            let form = Form::WeightGradient;
            let problem = Problem { arithmetic, form, m: inputs, n: b.cols, k: a.rows };
            if cuda.takes_cublas(problem) {
                run_in_cublas(cuda, &Product { problem, a, b }, rows_of(layer, 0..inputs))?;
                layer = rows_of(layer, inputs..layer.rows);
            }
            tiled.extend((layer.rows > 0).then_some(layer));
        }
        tiled.chunks_mut(MAX_MEMBERS).try_for_each(|layers| run_in_tiles(cuda, arithmetic, layers))
    }
}

impl<F: Element<Real = f32>> DenseBackward<F> {
    /// The gradient of the tensors that train, if any does. Clears a stored gradient's other rows.
    ///
    /// # Safety
    /// As for [`Execute::execute`].
    unsafe fn without_frozen_rows(&self, cuda: &mut Cuda) -> Result<Option<Layer<F>>> {
        let (input, delta) = (self.input.params()?, self.delta.params()?);
        let Matrix { rows, cols, .. } = self.layout.whole(self.weights)?;
        let sink = self.layout.sink(self.weights, self.sink)?;
        let frozen = match sink {
            Sink::Discard => return Ok(None),
            Sink::Store(stored) => stored.frozen,
            Sink::Update(update) => update.tensors.map(|tensor| tensor.frozen),
        };
        let first = if frozen[0] { input.cols } else { 0 };
        let end = if frozen[1] { input.cols } else { rows };
        if let Sink::Store(Gradient { out, .. }) = sink {
            // SAFETY: these rows are part of the command's gradient.
            unsafe { clear(cuda, out, 0..first).and_then(|()| clear(cuda, out, end..rows))? };
        }
        let target = Target { sink, copy: self.layout.weight(self.factors).params()? };
        let whole = Layer { input, delta, rows, cols, part: 0, bf16: false, target };
        Ok((first < end).then(|| rows_of(whole, first..end)))
    }
}

/// # Safety
/// As for [`Execute::execute`], with these rows of `gradient` as the operand.
unsafe fn clear(cuda: &mut Cuda, gradient: Matrix<f32>, rows: Range<u32>) -> Result<()> {
    let span = Span::<f32>::new(gradient.at(rows.start, 0).address(), rows.len() * gradient.ld);
    // SAFETY: passed on from the caller.
    if span.len > 0 { unsafe { ZeroBytes(span.cast()).execute(cuda) } } else { Ok(()) }
}

/// The part of `layer` that has these rows of its gradient: the weight's, the bias's, or both.
fn rows_of<F: Copy>(layer: Layer<F>, Range { start, end }: Range<u32>) -> Layer<F> {
    let (rows, weight_rows) = (end - start, layer.input.cols.min(end) - start);
    let cut = |all: Matrix<f32>| Matrix { data: all.at(start, 0), rows, ..all };
    let sink = match layer.target.sink {
        Sink::Discard => Sink::Discard,
        Sink::Store(stored) => {
            Sink::Store(Gradient { out: cut(stored.out), weight_rows, ..stored })
        }
        Sink::Update(update) => {
            let moments = update.moments.map(|all| all.add(start as usize * update.weights.ld));
            Sink::Update(Update { weights: cut(update.weights), moments, weight_rows, ..update })
        }
    };
    let target = Target { sink, copy: Matrix { rows: weight_rows, ..layer.target.copy } };
    Layer { input: Matrix { cols: weight_rows, ..layer.input }, rows, target, ..layer }
}

/// # Safety
/// As for [`weight_gradients`]. `product` is the gradient of `layer`, which has no bias.
unsafe fn run_in_cublas<F: Element<Real = f32>>(
    cuda: &mut Cuda,
    product: &Product<F>,
    Layer { rows, target, .. }: Layer<F>,
) -> Result<()> {
    // SAFETY: passed on from the caller. The sums are the gradient, or scratch memory of its shape.
    unsafe {
        if let Sink::Store(Gradient { out, accumulate, .. }) = target.sink {
            if !accumulate && out.cols > product.problem.n {
                // cuBLAS does not write the padding.
                clear(cuda, out, 0..rows)?;
            }
            return cublas::gemm(cuda, product, &[1.0, f32::from(accumulate)], out);
        }
        let parts = scratch_matrix(cuda, rows as usize, product.problem.n)?;
        cublas::gemm(cuda, product, &[1.0, 0.0], parts)?;
        finish(cuda, &[finish::Params { parts, m: rows, epilogue: target }])
    }
}

/// # Safety
/// As for [`weight_gradients`], and there are 1 to [`MAX_MEMBERS`] layers.
unsafe fn run_in_tiles<F: Element<Real = f32>>(
    cuda: &mut Cuda,
    arithmetic: Arithmetic,
    layers: &mut [Layer<F>],
) -> Result<()> {
    // Tuning knows the launch as one layer of the same area.
    let n = layers.iter().map(|layer| layer.cols).fold(1, u32::max);
    let area: u64 = layers.iter().map(|it| u64::from(it.input.cols) * u64::from(it.cols)).sum();
    let (m, k) = (area.div_ceil(n.into()).min(MAX_EXTENT.into()) as u32, layers[0].input.rows);
    let problem = Problem { arithmetic, form: Form::WeightGradient, m, n, k };
    let tiling = cuda.tuned_tiling(problem).unwrap_or_else(|| {
        let tiles = |size| layers.iter().map(|layer| layer.tiles(arithmetic.tile(size))).sum();
        problem.tiling_of(tiles, true, cuda.context().card.multiprocessors)
    });
    for layer in &mut *layers {
        (layer.part, layer.bf16) = (problem.part_len(tiling), arithmetic == Arithmetic::Bf16);
    }
    let (tile, parts) = (arithmetic.tile(tiling.size), problem.part_count(tiling));
    let sums = if parts > 1 { store_in_parts(cuda, layers, parts)? } else { Vec::new() };

    let kernel = match F::BF16 {
        true => tiling.size.bf16_family().gradients.map(instance),
        false => arithmetic.family(tiling.size).gradients.map(instance),
    };
    let kernel = kernel.ok_or_else(|| Error::unavailable("no kernel has this product's form"))?;
    let group = group(layers, |layer| layer.blocks(tile))?;
    let (grid, block) = ([group.blocks(), parts, 1], [kernel.threads, 1, 1]);
    // SAFETY: the shape is the tile's, and the scratch memory has room for every part. The rest is
    // passed on from the caller.
    unsafe {
        cuda.launch_shaped(
            kernel,
            Shape { grid, block, shared_bytes: tile.shared_bytes() },
            &group,
        )?;
        if parts > 1 { finish(cuda, &sums) } else { Ok(()) }
    }
}

/// Makes each layer store `count` parts in scratch memory, and gives what then adds them up.
fn store_in_parts<F: Copy>(
    cuda: &mut Cuda,
    layers: &mut [Layer<F>],
    count: u32,
) -> Result<Vec<finish::Gradient<F>>> {
    let len = |layer: &Layer<F>| count as usize * layer.rows as usize * layer.cols as usize;
    let mut next = cuda.scratch(layers.iter().map(len).sum())?;
    let each = layers.iter_mut().map(|layer| {
        let Layer { rows: m, cols, target: epilogue, .. } = *layer;
        let rows = extent(count as usize * m as usize)?;
        let out = Matrix { data: next, ld: cols as usize, rows, cols };
        next = next.add(len(layer));
        let stored = Gradient { out, weight_rows: rows, accumulate: false, frozen: [false; 2] };
        layer.target.sink = Sink::Store(stored);
        Ok(finish::Params { parts: out, m, epilogue })
    });
    each.collect()
}

/// # Safety
/// As for [`weight_gradients`]. There are 1 to [`MAX_MEMBERS`] gradients, whose parts are queued.
unsafe fn finish<F: Element>(cuda: &mut Cuda, gradients: &[finish::Gradient<F>]) -> Result<()> {
    let kernel = match F::BF16 {
        true => instance(bf16::finish_gradients_bf16),
        false => instance(finish::finish_gradients),
    };
    let group = group(gradients, finish::Params::blocks)?;
    // SAFETY: passed on from the caller.
    unsafe { cuda.launch(kernel, [group.blocks(), 1, 1], &group) }
}

/// One launch's parameters, for 1 to [`MAX_MEMBERS`] members.
pub(super) fn group<P: Copy>(members: &[P], blocks: impl Fn(&P) -> u64) -> Result<Group<P>> {
    extent(members.iter().map(&blocks).sum::<u64>() as usize)?;
    let group = Group::new(members.iter().map(|member| (*member, blocks(member) as u32)));
    group.ok_or_else(|| Error::invalid("a launch has no members; this is a bug in warpmill"))
}
