//! Reductions of a whole array, or of each row or column of a matrix.

use pyo3::prelude::*;
use warpmill::Float;
use warpmill::ops::{self, Axis};

use super::{Call, Operand, Stream};
use crate::array::{Dtype, Stored, with_float};
use crate::error::{Error, Result};

type Object<'py> = Bound<'py, PyAny>;

/// Runs the reduction called `name`. `y` is the second factor of "dot".
#[pyfunction]
#[pyo3(signature = (name, x, out, stream, axis = None, keepdims = false, y = None))]
pub fn reduce<'py>(
    name: &str,
    x: &Object<'py>,
    out: Option<&Object<'py>>,
    stream: Option<&Stream>,
    axis: Option<isize>,
    keepdims: bool,
    y: Option<&Object<'py>>,
) -> Result<Object<'py>> {
    let mut call = Call::for_operands(x.py(), stream, [x].into_iter().chain(y).chain(out))?;
    let (x, y) = (call.read("x", x)?, y.map(|y| call.read("y", y)).transpose()?);
    if let Some(y) = &y {
        x.require_axes(1)?;
        y.require_shape(x.shape())?;
    }
    let (axis, mut shape) = match (axis, x.shape()) {
        (None, shape) | (Some(0 | -1), shape @ [_]) => (None, vec![None; shape.len()]),
        (Some(0 | -2), &[_, cols]) => (Some(Axis::PerColumn), vec![None, Some(cols)]),
        (Some(1 | -1), &[rows, _]) => (Some(Axis::PerRow), vec![Some(rows), None]),
        (Some(axis), _) => {
            return Err(x.bad_shape(&format!("a vector or matrix with an axis {axis}")));
        }
    };
    shape.retain(|extent| keepdims || extent.is_some());
    let shape: Vec<_> = shape.into_iter().map(|extent| extent.unwrap_or(1)).collect();
    let dtype = if name == "argmax" { Dtype::I64 } else { x.array.dtype };
    let (target, out) = call.output(out, &shape, dtype)?;
    with_float!(x.array.dtype, T => match axis {
        Some(axis) => along::<T>(call, name, axis, &x, &target),
        None => whole::<T>(call, name, &x, y.as_ref(), &target),
    })?;
    Ok(out)
}

fn whole<T: Float + Stored>(
    call: Call<'_>,
    name: &str,
    x: &Operand,
    y: Option<&Operand>,
    out: &Operand,
) -> Result<()> {
    let (x, y) = (&x.flat::<T>()?, y.map(Operand::flat::<T>).transpose()?);
    call.run(|s| {
        Ok(match (name, &y) {
            ("argmax", None) => ops::argmax(s, x, &mut out.flat()?),
            ("sum", None) => ops::sum(s, x, &mut out.flat()?),
            ("mean", None) => ops::mean(s, x, &mut out.flat()?),
            ("min", None) => ops::min(s, x, &mut out.flat()?),
            ("max", None) => ops::max(s, x, &mut out.flat()?),
            ("norm", None) => ops::norm(s, x, &mut out.flat()?),
            ("dot", Some(y)) => ops::dot(s, x, y, &mut out.flat()?),
            _ => return Err(unknown(name)),
        }?)
    })
}

fn along<T: Float + Stored>(
    call: Call<'_>,
    name: &str,
    axis: Axis,
    x: &Operand,
    out: &Operand,
) -> Result<()> {
    let x = x.matrix::<T>()?;
    call.run(|s| {
        let x = x.read()?;
        Ok(match name {
            "argmax" => ops::argmax_axis(s, axis, x, &mut out.flat()?),
            "sum" => ops::sum_axis(s, axis, x, &mut out.flat()?),
            "mean" => ops::mean_axis(s, axis, x, &mut out.flat()?),
            "min" => ops::min_axis(s, axis, x, &mut out.flat()?),
            "max" => ops::max_axis(s, axis, x, &mut out.flat()?),
            _ => return Err(unknown(name)),
        }?)
    })
}

fn unknown(name: &str) -> Error {
    Error::value(format!("there is no reduction '{name}' of these operands"))
}
