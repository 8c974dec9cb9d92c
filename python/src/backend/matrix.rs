//! Matrix products, softmax, and rows by index.

use pyo3::prelude::*;
use warpmill::ops::{self, Gemm, Gemv};
use warpmill::{Buffer, Engine, Float, Matrices, MatricesMut, Precision};

use super::operand::Strided;
use super::{Call, Operand, Stream, choose};
use crate::array::{Dtype, Rows, Shape, Stored, with_float};
use crate::error::{Error, Result};

type Object<'py> = Bound<'py, PyAny>;

/// What a product does besides multiplying.
struct Settings<T> {
    alpha: T,
    beta: T,
    bias: Option<Buffer<T>>,
    activation: warpmill::Activation,
    precision: Precision,
    engine: Engine,
}

/// `out = activation(alpha * a @ b + beta * out + bias)`.
#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
pub fn gemm<'py>(
    a: &Object<'py>,
    b: &Object<'py>,
    out: Option<&Object<'py>>,
    stream: Option<&Stream>,
    alpha: &Object<'py>,
    beta: &Object<'py>,
    bias: Option<&Object<'py>>,
    activation: &str,
    precision: &str,
    engine: &str,
) -> Result<Object<'py>> {
    let mut call = Call::for_operands(a.py(), stream, [a, b].into_iter().chain(out))?;
    let (a, b) = (call.read("a", a)?, call.read("b", b)?);
    let bias = bias.map(|bias| call.read("bias", bias)).transpose()?;
    let shape = match (a.shape(), b.shape()) {
        (&[m, k], &[depth]) if k == depth => vec![m],
        (&[m, k], &[depth, n]) if k == depth => vec![m, n],
        (&[count, m, k], &[depth, n]) | (&[m, k], &[count, depth, n]) if k == depth => {
            vec![count, m, n]
        }
        (&[count, m, k], &[same, depth, n]) if (count, k) == (same, depth) => vec![count, m, n],
        (a, b) => {
            return Err(Error::value(format!("cannot multiply {} by {}", Shape(a), Shape(b))));
        }
    };
    bias.iter().try_for_each(|bias| bias.require_shape(&shape[shape.len() - 1..]))?;
    let (c, out) = call.output(out, &shape, a.array.dtype)?;
    let engines =
        [("auto", Engine::Automatic), ("warpmill", Engine::Warpmill), ("cublas", Engine::Cublas)];
    with_float!(a.array.dtype, T => {
        let settings = Settings::<T> {
            alpha: alpha.extract()?,
            beta: beta.extract()?,
            bias: bias.as_ref().map(Operand::flat).transpose()?,
            activation: super::activation(activation)?,
            precision: super::precision(precision)?,
            engine: choose("engine", engine, engines)?,
        };
        call.run(|stream| settings.multiply(stream, &a, &b, &c))?;
    });
    Ok(out)
}

/// A matrix as it lies in memory, or the first of a batch.
struct Factor<T> {
    first: Strided<T>,
    is_transposed: bool,
    /// From one matrix to the next.
    stride: usize,
}

impl<T: Stored> Factor<T> {
    fn new(operand: &Operand, may_transpose: bool) -> Result<Self> {
        let layout = &operand.array.layout;
        let one = layout.tail(layout.shape.len() - 2);
        let is_transposed = may_transpose && one.rows().is_none();
        let rows = if is_transposed { one.transposed().rows() } else { one.rows() };
        let stride = if layout.shape.len() == 3 { layout.strides[0] } else { 0 };
        Ok(Self { first: operand.matrix_of(rows)?, is_transposed, stride })
    }

    fn batch(&mut self, count: usize) -> warpmill::Result<Matrices<'_, T>> {
        let Rows { rows, cols, ld } = self.first.rows;
        Matrices::strided(&*self.first.buffer(), count, rows, cols, ld, self.stride)
    }
}

impl<T: Float + Stored> Settings<T> {
    fn multiply(
        &self,
        stream: &warpmill::Stream,
        a: &Operand,
        b: &Operand,
        c: &Operand,
    ) -> Result<()> {
        let mut a = Factor::<T>::new(a, true)?;
        if b.shape().len() == 1 {
            if (self.precision, self.engine) != Default::default() {
                return Err(Error::value("a product with a vector has no `precision` or `engine`"));
            }
            let gemv = Gemv::new().transpose(a.is_transposed).alpha(self.alpha).beta(self.beta);
            let gemv = self.bias.iter().fold(gemv.activation(self.activation), Gemv::bias);
            return Ok(gemv.run(stream, a.first.read()?, &b.flat()?, &mut c.flat()?)?);
        }
        let (mut b, mut out) = (Factor::<T>::new(b, true)?, Factor::<T>::new(c, false)?);
        let gemm = Gemm::new().transpose_a(a.is_transposed).transpose_b(b.is_transposed);
        let gemm = gemm.alpha(self.alpha).beta(self.beta).activation(self.activation);
        let gemm =
            self.bias.iter().fold(gemm.precision(self.precision).engine(self.engine), Gemm::bias);
        let &[count, ..] = c.shape() else { return Ok(()) };
        if c.shape().len() == 2 {
            return Ok(gemm.run(stream, a.first.read()?, b.first.read()?, out.first.write()?)?);
        }
        let Rows { rows, cols, ld } = out.first.rows;
        let out = MatricesMut::strided(out.first.buffer(), count, rows, cols, ld, out.stride)?;
        Ok(gemm.run_batched(stream, a.batch(count)?, b.batch(count)?, out)?)
    }
}

/// The softmax along the last axis.
#[pyfunction]
pub fn softmax<'py>(
    x: &Object<'py>,
    out: Option<&Object<'py>>,
    stream: Option<&Stream>,
) -> Result<Object<'py>> {
    let mut call = Call::for_operands(x.py(), stream, [x].into_iter().chain(out))?;
    let x = call.read("x", x)?;
    let (to, out) = call.output(out, x.shape(), x.array.dtype)?;
    with_float!(x.array.dtype, T => call.run(|stream| {
        let (from, mut target) = (x.matrix::<T>()?, to.matrix::<T>()?);
        Ok(match x.array.is_same(&to.array) {
            true => ops::softmax_in_place(stream, target.write()?),
            false => ops::softmax(stream, from.read()?, target.write()?),
        }?)
    }))?;
    Ok(out)
}

/// Evaluates `$body` with `$T` as the element of the `$table`, and `$I` as that of the `$indices`.
macro_rules! with_indices {
    ($table:expr, $indices:expr, $T:ident, $I:ident => $body:expr) => {
        with_float!($table.array.dtype, $T => match $indices.array.dtype.stored() {
            Dtype::U32 => { type $I = u32; $body }
            _ => { type $I = u64; $body }
        })
    };
}

/// `out = table[indices]`.
#[pyfunction]
pub fn gather_rows<'py>(
    table: &Object<'py>,
    indices: &Object<'py>,
    out: Option<&Object<'py>>,
    stream: Option<&Stream>,
) -> Result<Object<'py>> {
    let mut call = Call::for_operands(table.py(), stream, [table, indices].into_iter().chain(out))?;
    let (table, indices) = (call.read("table", table)?, call.read("indices", indices)?);
    let (to, out) = call.output(out, &shape_of_rows(&table, &indices)?, table.array.dtype)?;
    with_indices!(table, indices, T, I => call.run(|stream| {
        let (table, indices) = (table.matrix::<T>()?, indices.flat::<I>()?);
        Ok(ops::gather_rows(stream, table.read()?, &indices, to.matrix()?.write()?)?)
    }))?;
    Ok(out)
}

/// `table[indices] += x`, with every row of a repeated index added.
#[pyfunction]
pub fn scatter_add_rows<'py>(
    x: &Object<'py>,
    indices: &Object<'py>,
    table: &Object<'py>,
    stream: Option<&Stream>,
) -> Result<()> {
    let mut call = Call::for_operands(x.py(), stream, [x, indices, table])?;
    let (x, indices) = (call.read("x", x)?, call.read("indices", indices)?);
    let table = call.write("table", table)?;
    x.require_shape(&shape_of_rows(&table, &indices)?)?;
    with_indices!(table, indices, T, I => call.run(|stream| {
        let (x, indices) = (x.matrix::<T>()?, indices.flat::<I>()?);
        Ok(ops::scatter_add_rows(stream, x.read()?, &indices, table.matrix()?.write()?)?)
    }))
}

fn shape_of_rows(table: &Operand, indices: &Operand) -> Result<Vec<usize>> {
    table.require_axes(2)?;
    Ok([indices.shape(), &table.shape()[1..]].concat())
}
