"""Small and medium neural networks, fast, on CPUs and NVIDIA GPUs."""

import importlib
from typing import TYPE_CHECKING, Any

from warpmill._native import Array, Device, Event, Graph, Stream, __version__, from_dlpack

if TYPE_CHECKING:
    from warpmill import nn, ops
    from warpmill._arrays import array, zeros
    from warpmill._estimators import MLPClassifier, MLPRegressor

__all__ = [
    "Array",
    "Device",
    "Event",
    "Graph",
    "MLPClassifier",
    "MLPRegressor",
    "Stream",
    "__version__",
    "array",
    "from_dlpack",
    "nn",
    "ops",
    "zeros",
]

# Names and their modules, imported on first use so that the command line starts at once.
_LAZY: dict[str, str] = {
    "MLPClassifier": "warpmill._estimators",
    "MLPRegressor": "warpmill._estimators",
    "array": "warpmill._arrays",
    "zeros": "warpmill._arrays",
}


def __getattr__(name: str) -> Any:
    if name in ("nn", "ops", "torch"):
        return importlib.import_module(f"warpmill.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'warpmill' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_LAZY[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
