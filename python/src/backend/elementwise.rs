//! Operations that make each element from the inputs' elements at the same index, and copies.

use pyo3::intern;
use pyo3::prelude::*;
use warpmill::{Float, Matrix, MatrixMut, ops};

use super::operand::Strided;
use super::{Call, Operand, Stream, activation};
use crate::array::{Array, Dtype, Layout, Rows, Shape, Stored, with_element, with_float};
use crate::error::{Error, Result};
use crate::gil;

type Object<'py> = Bound<'py, PyAny>;

/// Runs the operation called `name`, such as "add" or "activate relu", on `inputs` and `numbers`.
#[pyfunction]
#[pyo3(signature = (name, inputs, out, stream, numbers = Vec::new(), seed = 0))]
pub fn elementwise<'py>(
    py: Python<'py>,
    name: &str,
    inputs: Vec<Object<'py>>,
    out: Option<Object<'py>>,
    stream: Option<&Stream>,
    numbers: Vec<f64>,
    seed: u64,
) -> Result<Object<'py>> {
    let names: &[_] = match (name, inputs.len()) {
        ("axpy", _) => &["x", "y"],
        (_, 2) => &["a", "b"],
        (_, 3) => &["condition", "a", "b"],
        _ => &["x"],
    };
    let mut call = Call::for_operands(py, stream, inputs.iter().chain(&out))?;
    let arrays = names
        .iter()
        .zip(&inputs)
        .map(|(name, input)| (!is_number(input)).then(|| call.read(name, input)).transpose());
    let arrays = arrays.collect::<Result<Vec<_>>>()?;
    let (target, out) = match (out, arrays.iter().flatten().next()) {
        (Some(out), _) => (call.write("out", &out)?, out),
        (None, Some(first)) => {
            call.output(None, &broadcast(arrays.iter().flatten()), first.array.dtype)?
        }
        (None, None) => return Err(Error::of_type("at least one operand must be an array")),
    };
    with_float!(target.array.dtype, T => {
        let mut operands = Vec::new();
        for ((name, input), array) in names.iter().zip(&inputs).zip(arrays) {
            operands.push(match array {
                Some(array) => array,
                None => {
                    let (number, stream) = (input.extract::<T>()?, call.stream.get()?);
                    let buffer = gil::detach(py, || stream.upload(&[number]))?;
                    let (layout, dtype) = (Layout::contiguous(&[])?, target.array.dtype);
                    call.read_array(name, Array::new(buffer, layout, dtype, call.stream.device()))
                }
            });
        }
        #[allow(clippy::unnecessary_cast, reason = "`T` is `f32` too")]
        let numbers: Vec<T> = numbers.iter().map(|&number| number as T).collect();
        run(call, name, &operands, &target, &numbers, seed)?;
    });
    Ok(out)
}

/// Whether it is a number of Python's, or one of NumPy's such as `x.max()`.
fn is_number(input: &Object<'_>) -> bool {
    let has = |name| input.hasattr(name).unwrap_or(false);
    !has(intern!(input.py(), "__dlpack__")) && has(intern!(input.py(), "__float__"))
}

/// NumPy's shape for the result, if the shapes fit.
fn broadcast<'a>(operands: impl Iterator<Item = &'a Operand>) -> Vec<usize> {
    let mut reversed = Vec::new();
    for shape in operands.map(Operand::shape) {
        reversed.resize(reversed.len().max(shape.len()), 1);
        let pairs = reversed.iter_mut().zip(shape.iter().rev());
        pairs.filter(|(ours, _)| **ours == 1).for_each(|(ours, &theirs)| *ours = theirs);
    }
    reversed.into_iter().rev().collect()
}

/// `inputs` and `out` as matrices that the library repeats as NumPy would.
fn matrices<T: Stored>(inputs: &[Operand], out: &Operand) -> Result<(Vec<Strided<T>>, Strided<T>)> {
    let is_flat = inputs.iter().chain([out]).all(|it| {
        let layout = &it.array.layout;
        layout.is_contiguous() && [1, out.array.layout.size()].contains(&layout.size())
    });
    let matrix = |it: &Operand| {
        let (layout, size) = (&it.array.layout, it.array.layout.size());
        it.matrix_of(match layout.strides[..] {
            _ if is_flat => Some(Rows { rows: 1, cols: size, ld: size }),
            [ld] if out.shape().len() == 1 => (ld > 0).then_some(Rows { rows: size, cols: 1, ld }),
            _ => layout.rows(),
        })
    };
    for input in inputs {
        let (ours, theirs) = (input.shape(), out.shape());
        // The extents from the last axis on, with ones in front.
        let pairs = || ours.iter().rev().chain(std::iter::repeat(&1)).zip(theirs.iter().rev());
        let cols_fit = pairs().take(1).all(|(ours, theirs)| ours == theirs || *ours == 1);
        let rows_fit = pairs().skip(1).all(|(ours, theirs)| ours == theirs)
            || pairs().skip(1).all(|(ours, _)| *ours == 1);
        if ours.len() > theirs.len() || !cols_fit || !rows_fit {
            let need = format!("{}, or one row, column or element of that", Shape(theirs));
            return Err(input.bad_shape(&need));
        }
    }
    Ok((inputs.iter().map(matrix).collect::<Result<_>>()?, matrix(out)?))
}

fn run<T: Float + Stored>(
    call: Call<'_>,
    name: &str,
    inputs: &[Operand],
    out: &Operand,
    numbers: &[T],
    seed: u64,
) -> Result<()> {
    let (mut sources, mut target) = matrices::<T>(inputs, out)?;
    let same = inputs.iter().position(|input| input.array.is_same(&out.array));
    let is_in_place = match (name, same) {
        ("add" | "mul", Some(_)) | ("axpy", Some(1)) => true,
        ("axpy" | "select", _) => false,
        _ => same == Some(0),
    };
    same.filter(|_| is_in_place).map(|at| sources.remove(at));
    call.run(|stream| {
        let sources = sources.iter().map(Strided::read).collect::<warpmill::Result<Vec<_>>>()?;
        apply(stream, name, &sources, numbers, seed, target.write()?)
    })
}

/// With one input too few, `out` is that input too.
fn apply<T: Float>(
    s: &warpmill::Stream,
    name: &str,
    inputs: &[Matrix<'_, T>],
    numbers: &[T],
    seed: u64,
    out: MatrixMut<'_, T>,
) -> Result<()> {
    let activation = || activation(name.strip_prefix("activate ").unwrap_or(name));
    macro_rules! table {
        ($($unary:ident, $unary_in_place:ident;)* | $($binary:ident, $binary_in_place:ident;)*) => {
            match (name, inputs, numbers) {
                $((stringify!($unary), &[x], []) => ops::$unary(s, x, out),
                (stringify!($unary), [], []) => ops::$unary_in_place(s, out),)*
                $((stringify!($binary), &[a, b], []) => ops::$binary(s, a, b, out),
                (stringify!($binary), &[b], []) => ops::$binary_in_place(s, out, b),)*
                ("scale", &[x], &[alpha]) => ops::scale(s, alpha, x, out),
                ("scale", [], &[alpha]) => ops::scale_in_place(s, alpha, out),
                ("axpy", &[x, y], &[alpha]) => ops::axpy(s, alpha, x, y, out),
                ("axpy", &[x], &[alpha]) => ops::axpy_in_place(s, alpha, x, out),
                ("clamp", &[x], &[low, high]) => ops::clamp(s, low, high, x, out),
                ("clamp", [], &[low, high]) => ops::clamp_in_place(s, low, high, out),
                ("select", &[condition, a, b], []) => ops::select(s, condition, a, b, out),
                ("fill", [], &[value]) => ops::fill(s, value, out),
                ("fill_uniform", [], &[low, high]) => ops::fill_uniform(s, seed, low..high, out),
                ("fill_normal", [], &[mean, std]) => ops::fill_normal(s, seed, mean, std, out),
                (_, &[x], _) => ops::activate(s, activation()?, x, out),
                _ => ops::activate_in_place(s, activation()?, out),
            }
        };
    }
    Ok(table! {
        exp, exp_in_place; log, log_in_place; sqrt, sqrt_in_place;
        sin, sin_in_place; cos, cos_in_place; floor, floor_in_place;
        | add, add_in_place; sub, sub_in_place; mul, mul_in_place; div, div_in_place;
    }?)
}

/// Copies `x` into `out`, or into a new contiguous array of `dtype`.
#[pyfunction]
pub fn copy<'py>(
    x: &Object<'py>,
    out: Option<&Object<'py>>,
    dtype: Option<&Object<'py>>,
    stream: Option<&Stream>,
) -> Result<Object<'py>> {
    let mut call = Call::for_operands(x.py(), stream, [x].into_iter().chain(out))?;
    let x = call.read("x", x)?;
    let dtype = dtype.map(Dtype::parse).transpose()?.unwrap_or(x.array.dtype);
    let (to, out) = call.output(out, x.shape(), dtype)?;
    let (from_layout, dtypes) = (&x.array.layout, [x.array.dtype, to.array.dtype]);
    if dtypes[0] == dtypes[1] && from_layout.is_contiguous() && to.array.layout.is_contiguous() {
        with_element!(dtypes[0], T => {
            let (from, mut to) = (x.flat::<T>()?, to.flat::<T>()?);
            call.run(|stream| Ok(stream.copy(&from, &mut to)?))?;
        });
    } else if dtypes.iter().any(|dtype| ![Dtype::F32, Dtype::F64].contains(dtype)) {
        let [from, to] = dtypes;
        let problem = "only floats are converted, or copied with strides";
        return Err(Error::of_type(format!("cannot copy this {from} array into {to}: {problem}")));
    } else if x.shape().len() == 2 && from_layout.rows().is_none() {
        with_float!(dtypes[0], T => {
            let (from, mut to) = (x.matrix_of::<T>(from_layout.transposed().rows())?, to.matrix::<T>()?);
            call.run(|stream| Ok(ops::transpose(stream, from.read()?, to.write()?)?))?;
        });
    } else {
        let rows = |layout: &Layout| match (&layout.shape[..], &layout.strides[..]) {
            (&[rows], &[ld])
                if !(from_layout.is_contiguous() && to.array.layout.is_contiguous()) =>
            {
                (ld > 0).then_some(Rows { rows, cols: 1, ld })
            }
            _ => layout.rows(),
        };
        with_float!(dtypes[0], In => with_float!(dtypes[1], Out => {
            let from = x.matrix_of::<In>(rows(from_layout))?;
            let mut to = to.matrix_of::<Out>(rows(&to.array.layout))?;
            call.run(|stream| Ok(ops::cast(stream, from.read()?, to.write()?)?))?;
        }));
    }
    Ok(out)
}
