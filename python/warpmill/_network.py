"""A network that owns its parameters."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from warpmill._arrays import Operand, optional_device, shareable
from warpmill._layers import Layer, from_nodes, to_nodes
from warpmill._native import Device, Mlp, Stream

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_Settings = dict[str, tuple[bool, bool, float, bool]]


class Network:
    """A network of `layers` on one device, for contiguous float32 rows of `inputs` numbers.

    Encodings come first, and the next layer reads their outputs side by side. `init` is "lecun",
    "he", "xavier", "zeros" or "siren", and `seed` decides the first weights and the dropout.
    `precision` is "f32", or "tf32" or "bf16" for tensor cores. `device` is by default the current
    stream's, or else the best one.
    """

    def __init__(
        self,
        inputs: int,
        layers: Iterable[Layer],
        *,
        init: str = "lecun",
        seed: int = 0,
        precision: str = "f32",
        device: object = None,
    ) -> None:
        self._adopt(Mlp(inputs, to_nodes(layers), init, seed, optional_device(device)), precision)

    def _adopt(self, mlp: Mlp, precision: str, settings: _Settings | None = None) -> Network:
        self._mlp, self._precision, self._settings = mlp, precision, dict(settings or {})
        mlp.set_precision(precision)
        for name, values in self._settings.items():
            mlp.configure(name, values)
        return self

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, precision: str = "f32", device: object = None
    ) -> Network:
        """The network in a model file, without the preprocessing that the file may have."""
        mlp = Mlp.load(path, optional_device(device))
        if mlp.has_preprocessing:
            problem = "has preprocessing, which a Network does not apply; an estimator does"
            warnings.warn(f"{os.fspath(path)} {problem}", stacklevel=2)
        return cls.__new__(cls)._adopt(mlp, precision)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model file, in the safetensors format."""
        self._mlp.save(path)

    @property
    def inputs(self) -> int:
        """The numbers in a row of input."""
        return self._mlp.widths[0]

    @property
    def outputs(self) -> int:
        """The numbers in a row of output."""
        return self._mlp.widths[1]

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Its description."""
        return from_nodes(self._mlp.nodes())

    @property
    def device(self) -> Device:
        """The device that holds the parameters."""
        return self._mlp.device

    def to(self, device: object) -> Network:
        """A copy on `device`, with the same settings."""
        copy = type(self).__new__(type(self))
        return copy._adopt(self._mlp.copy_to(Device(device)), self._precision, self._settings)

    def predict(
        self, x: Operand, *, out: Operand | None = None, stream: Stream | None = None
    ) -> Any:
        """The output for `x`, with no dropout: `out`, or else a new `Array`."""
        return self._mlp.forward(x, out, stream, False)

    def forward(
        self, x: Operand, *, out: Operand | None = None, stream: Stream | None = None
    ) -> Any:
        """Like `predict`, but with dropout, and it keeps what `backward` needs."""
        return self._mlp.forward(x, out, stream, True)

    def backward(
        self,
        output_gradient: Operand,
        *,
        input_gradient: Operand | None = None,
        accumulate: bool = False,
        stream: Stream | None = None,
    ) -> None:
        """Replaces the parameters' gradients, or adds to them, and overwrites `input_gradient`.

        It continues the last `forward`. It is an error if the parameters have changed since.
        """
        self._mlp.backward(output_gradient, input_gradient, stream, accumulate)

    def state_dict(self) -> dict[str, NDArray[np.float32]]:
        """A copy of each parameter, in PyTorch's layout: "0.weight", "0.bias", "2.weight"..."""
        return {name: np.array(self._mlp.read(name, False)) for name, _ in self._mlp.shapes}

    def gradients(self) -> dict[str, NDArray[np.float32]]:
        """A copy of each parameter's gradient, as `backward` left it."""
        return {name: np.array(self._mlp.read(name, True)) for name, _ in self._mlp.shapes}

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        """Replaces all the parameters, or none if a name or a shape is wrong."""
        arrays = {name: shareable(it, np.float32) for name, it in state.items()}
        given = {(name, values.shape) for name, values in arrays.items()}
        wanted = {(name, tuple(shape)) for name, shape in self._mlp.shapes}
        if given != wanted:
            lacks, has = sorted(wanted - given), sorted(given - wanted)
            raise ValueError(f"the state does not fit: it lacks {lacks}, and has {has} instead")
        for name, values in arrays.items():
            self._mlp.write(name, values)

    def configure(
        self,
        name: str,
        *,
        frozen: bool = False,
        weight_decay: bool = True,
        rate_factor: float = 1.0,
        sparse: bool = False,
    ) -> None:
        """Sets how optimizers treat one parameter. Model files do not keep this.

        The values of a `sparse` table that a batch does not reach stay as they are.
        """
        settings = (frozen, weight_decay, rate_factor, sparse)
        self._mlp.configure(name, settings)
        self._settings[name] = settings

    def blend_from(
        self, other: Network, fraction: float = 1.0, *, stream: Stream | None = None
    ) -> None:
        """Moves each parameter a `fraction` of the way to an equal network's on this device."""
        self._mlp.blend_from(other._mlp, fraction, stream)

    def __getstate__(self) -> tuple[Any, ...]:
        description = self.inputs, self.layers, self.device
        return description, self._precision, self._settings, self.state_dict()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        (inputs, layers, device), precision, settings, parameters = state
        self._adopt(Mlp(inputs, to_nodes(layers), "zeros", 0, device), precision, settings)
        self.load_state_dict(parameters)

    def __repr__(self) -> str:
        return f"Network({self.inputs}, {list(self.layers)}, device={self.device.name!r})"
