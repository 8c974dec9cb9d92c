"""Small and medium neural networks, fast, on CPUs and NVIDIA GPUs."""

import importlib
from typing import Any

from warpmill._native import Device, __version__

__all__ = ["Device", "__version__"]

# Names and their modules, imported on first use so that the command line starts at once.
_LAZY: dict[str, str] = {}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'warpmill' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
