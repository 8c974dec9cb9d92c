"""Making arrays."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex

import numpy as np

from warpmill import _native
from warpmill._native import Array, Device, Stream

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

# DLPack's device type.
_CUDA = 2


class Operand(Protocol):
    """An array of any library that speaks DLPack, such as NumPy, PyTorch, CuPy or warpmill."""

    def __dlpack_device__(self) -> tuple[Any, int]: ...


def optional_device(device: object) -> Device | None:
    """None stays None, which is the current stream's device or else the best one."""
    return None if device is None else Device(device)


def zeros(
    shape: SupportsIndex | Sequence[int],
    dtype: DTypeLike = "float32",
    *,
    device: object = None,
    stream: Stream | None = None,
) -> Array:
    """A new array of zeros on `device`: by default the stream's, or else the best one."""
    extents = list(shape) if isinstance(shape, Iterable) else [operator.index(shape)]
    if any(extent < 0 for extent in extents):
        raise ValueError(f"the shape {tuple(extents)} has a negative length")
    return _native.zeros(extents, dtype, optional_device(device), stream)


def array(
    values: Any,
    dtype: DTypeLike | None = None,
    *,
    device: object = None,
    stream: Stream | None = None,
) -> Array:
    """A new contiguous array with a copy of `values`, on a device chosen as for `zeros`.

    `values` is an array on a card, or anything that `numpy.asarray` takes.
    """
    place = zeros(0, device=device, stream=stream).device
    return _contiguous(values, dtype).to(place, stream=stream)


def shareable(values: Any, dtype: DTypeLike | None) -> NDArray[Any]:
    """`values` as a contiguous array that NumPy will lend, which is a copy only if it must be."""
    values = np.asarray(values, dtype)
    if values.dtype.kind not in "iuf":
        raise TypeError(f"arrays of {values.dtype} are not supported; use floats or integers")
    # NumPy before 2.1 lends only what is writable.
    return np.require(values, values.dtype.newbyteorder("="), ["C", "A", "W"])


def _contiguous(values: Any, dtype: DTypeLike | None) -> Array:
    if hasattr(values, "__dlpack_device__") and values.__dlpack_device__()[0] == _CUDA:
        try:
            return _native.copy(values, None, dtype, None)
        except (TypeError, ValueError):
            # The card converts only floats, and follows only some strides.
            values = _native.from_dlpack(values).numpy()
    return _native.from_dlpack(shareable(values, dtype))
