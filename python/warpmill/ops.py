"""Operations on float32 and float64 arrays of any library that speaks DLPack.

Each writes `out`, which it returns, or else a new `Array`. An elementwise operation's `out` may be
its first input, and its inputs may be numbers, or a row, a column or an element to repeat.

An operation runs on `stream`. By default that is the stream of the innermost `with` block if it is
on the operands' device, and else that device's own.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from warpmill import _native
from warpmill._arrays import Operand
from warpmill._native import Stream

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

__all__ = [
    "activate",
    "add",
    "argmax",
    "axpy",
    "cast",
    "clamp",
    "copy",
    "cos",
    "div",
    "dot",
    "exp",
    "fill",
    "fill_normal",
    "fill_uniform",
    "floor",
    "gather_rows",
    "gemm",
    "log",
    "max",
    "mean",
    "min",
    "mul",
    "norm",
    "scale",
    "scatter_add_rows",
    "select",
    "sin",
    "softmax",
    "sqrt",
    "sub",
    "sum",
]

_Out = Operand | None
_Stream = Stream | None
_Input = Operand | float


def add(a: _Input, b: _Input, *, out: _Out = None, stream: _Stream = None) -> Any:
    """`a + b`."""
    return _native.elementwise("add", [a, b], out, stream)


def sub(a: _Input, b: _Input, *, out: _Out = None, stream: _Stream = None) -> Any:
    """`a - b`."""
    return _native.elementwise("sub", [a, b], out, stream)


def mul(a: _Input, b: _Input, *, out: _Out = None, stream: _Stream = None) -> Any:
    """`a * b`."""
    return _native.elementwise("mul", [a, b], out, stream)


def div(a: _Input, b: _Input, *, out: _Out = None, stream: _Stream = None) -> Any:
    """`a / b`."""
    return _native.elementwise("div", [a, b], out, stream)


def scale(alpha: float, x: Operand, *, out: _Out = None, stream: _Stream = None) -> Any:
    """`alpha * x`."""
    return _native.elementwise("scale", [x], out, stream, [alpha])


def axpy(alpha: float, x: Operand, y: Operand, *, out: _Out = None, stream: _Stream = None) -> Any:
    """`alpha * x + y`. Here `out` may be `y`, and not `x`."""
    return _native.elementwise("axpy", [x, y], out, stream, [alpha])


def exp(x: Operand, *, out: _Out = None, stream: _Stream = None) -> Any:
    """`e` to the power of `x`."""
    return _native.elementwise("exp", [x], out, stream)


def log(x: Operand, *, out: _Out = None, stream: _Stream = None) -> Any:
    """The natural logarithm."""
    return _native.elementwise("log", [x], out, stream)


def sqrt(x: Operand, *, out: _Out = None, stream: _Stream = None) -> Any:
    """The square root."""
    return _native.elementwise("sqrt", [x], out, stream)


def sin(x: Operand, *, out: _Out = None, stream: _Stream = None) -> Any:
    """The sine of `x`, in radians."""
    return _native.elementwise("sin", [x], out, stream)


def cos(x: Operand, *, out: _Out = None, stream: _Stream = None) -> Any:
    """The cosine of `x`, in radians."""
    return _native.elementwise("cos", [x], out, stream)


def floor(x: Operand, *, out: _Out = None, stream: _Stream = None) -> Any:
    """`x` rounded down to a whole number."""
    return _native.elementwise("floor", [x], out, stream)


def activate(x: Operand, activation: str, *, out: _Out = None, stream: _Stream = None) -> Any:
    """One of a network's activations, such as "relu" or "gelu"."""
    return _native.elementwise(f"activate {activation}", [x], out, stream)


def clamp(x: Operand, low: float, high: float, *, out: _Out = None, stream: _Stream = None) -> Any:
    """`x` held between `low` and `high`. NaN stays NaN."""
    return _native.elementwise("clamp", [x], out, stream, [low, high])


def select(
    condition: Operand, a: _Input, b: _Input, *, out: _Out = None, stream: _Stream = None
) -> Any:
    """`a` where the float `condition` is not zero, else `b`. `out` is none of them."""
    return _native.elementwise("select", [condition, a, b], out, stream)


def fill(out: Operand, value: float, *, stream: _Stream = None) -> Any:
    """Sets every element to `value`."""
    return _native.elementwise("fill", [], out, stream, [value])


def fill_uniform(
    out: Operand, low: float = 0, high: float = 1, *, seed: int, stream: _Stream = None
) -> Any:
    """Fills `out` evenly from `low` up to `high`, with the same numbers on every device."""
    return _native.elementwise("fill_uniform", [], out, stream, [low, high], seed)


def fill_normal(
    out: Operand, mean: float = 0, std: float = 1, *, seed: int, stream: _Stream = None
) -> Any:
    """Fills `out` with normally distributed numbers, the same on every device."""
    return _native.elementwise("fill_normal", [], out, stream, [mean, std], seed)


def copy(x: Operand, *, out: _Out = None, stream: _Stream = None) -> Any:
    """A contiguous copy. `copy(x.T)` transposes a matrix.

    Contiguous arrays of one type, integers too, are also copied between devices. On one device,
    float32 and float64 are converted.
    """
    return _native.copy(x, out, None, stream)


def cast(x: Operand, dtype: DTypeLike, *, stream: _Stream = None) -> Any:
    """A copy of `x` as float32 or float64."""
    return _native.copy(x, None, dtype, stream)


def sum(
    x: Operand,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    out: _Out = None,
    stream: _Stream = None,
) -> Any:
    """The sum of all the elements, or of those along one axis of a matrix."""
    return _native.reduce("sum", x, out, stream, axis, keepdims)


def mean(
    x: Operand,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    out: _Out = None,
    stream: _Stream = None,
) -> Any:
    """The mean of all the elements, or of those along one axis of a matrix."""
    return _native.reduce("mean", x, out, stream, axis, keepdims)


def min(
    x: Operand,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    out: _Out = None,
    stream: _Stream = None,
) -> Any:
    """The least of all the elements, or of those along one axis of a matrix."""
    return _native.reduce("min", x, out, stream, axis, keepdims)


def max(
    x: Operand,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    out: _Out = None,
    stream: _Stream = None,
) -> Any:
    """The greatest of all the elements, or of those along one axis of a matrix."""
    return _native.reduce("max", x, out, stream, axis, keepdims)


def argmax(
    x: Operand,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    out: _Out = None,
    stream: _Stream = None,
) -> Any:
    """The int64 index of the greatest element: of all, or along one axis of a matrix."""
    return _native.reduce("argmax", x, out, stream, axis, keepdims)


def norm(x: Operand, *, out: _Out = None, stream: _Stream = None) -> Any:
    """The Euclidean norm of all the elements."""
    return _native.reduce("norm", x, out, stream)


def dot(x: Operand, y: Operand, *, out: _Out = None, stream: _Stream = None) -> Any:
    """The dot product of two vectors."""
    return _native.reduce("dot", x, out, stream, y=y)


def softmax(x: Operand, *, out: _Out = None, stream: _Stream = None) -> Any:
    """The softmax along the last axis. `out` may be `x`."""
    return _native.softmax(x, out, stream)


def gather_rows(
    table: Operand, indices: Operand, *, out: _Out = None, stream: _Stream = None
) -> Any:
    """`table[indices]`, for 32-bit or 64-bit indices from 0.

    One that is out of range is an error: on a card, at the stream's next wait.
    """
    return _native.gather_rows(table, indices, out, stream)


def scatter_add_rows(
    x: Operand, indices: Operand, table: Operand, *, stream: _Stream = None
) -> None:
    """`numpy.add.at(table, indices, x)`, in the indices' order on every device."""
    _native.scatter_add_rows(x, indices, table, stream)


def gemm(
    a: Operand,
    b: Operand,
    *,
    alpha: float = 1,
    beta: float = 0,
    bias: Operand | None = None,
    activation: str = "identity",
    precision: str = "f32",
    engine: str = "auto",
    out: _Out = None,
    stream: _Stream = None,
) -> Any:
    """`activation(alpha * a @ b + beta * out + bias)`.

    `a` and `b` are matrices or stacks of them, row-major or transposed; `b` may be a vector.
    `precision` is "f32", or "tf32" or "bf16" for tensor cores. `engine` is "auto", "warpmill" or
    "cublas".
    """
    return _native.gemm(a, b, out, stream, alpha, beta, bias, activation, precision, engine)
