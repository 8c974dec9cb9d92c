"""Making arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex

import numpy as np

from warpmill import _native
from warpmill._native import Array, Device, Stream

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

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
    extents = [operator.index(shape)] if isinstance(shape, SupportsIndex) else list(shape)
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
    is_on_card = hasattr(values, "__dlpack_device__") and values.__dlpack_device__()[0] == _CUDA
    if is_on_card:
        source = _native.copy(values, None, dtype, None)
    else:
        source = _native.from_dlpack(np.require(values, dtype, ["C", "A", "E"]))
    place = zeros(0, device=device, stream=stream).device
    return source.to(place, stream=stream)
