"""The layers that describe a network. They hold no parameters."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Identity:
    """An encoding that passes the input's `columns` on as they are."""

    columns: range


@dataclass(frozen=True)
class Frequency:
    """An encoding with `sin(2^k π x)` and `cos(2^k π x)` of each column, for each `k` from 0."""

    columns: range
    frequencies: int


@dataclass(frozen=True)
class HashGrid:
    """A multiresolution hash grid over the unit cube of 1 to 4 `columns`.

    It has `levels` grids, from `base_resolution` cells an axis by the factor `growth`. Each gives
    `features` numbers, from a table of at most `table_size` entries.
    """

    columns: range
    _: KW_ONLY
    levels: int = 16
    features: int = 2
    table_size: int = 2**19
    base_resolution: int = 16
    growth: float = 2.0
    smoothstep: bool = False


@dataclass(frozen=True)
class Embedding:
    """An encoding that looks up `column`, which holds whole numbers from 0, in a learned table."""

    column: int
    entries: int
    features: int


@dataclass(frozen=True)
class Dense:
    """`x @ weight.T + bias`, then `activation`, then `dropout`.

    The activations are "identity", "relu", "leaky-relu", "gelu", "silu", "tanh", "sigmoid", "selu",
    "mish", "softplus" and "sine". `init` takes the place of the network's.
    """

    outputs: int
    activation: str = "identity"
    _: KW_ONLY
    bias: bool = True
    dropout: float = 0.0
    init: str | None = None


@dataclass(frozen=True, kw_only=True)
class LayerNorm:
    """`torch.nn.LayerNorm` of each row, then `activation`, then `dropout`."""

    epsilon: float = 1e-5
    activation: str = "identity"
    dropout: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Scale:
    """A learned factor for each column, then `activation`, then `dropout`."""

    activation: str = "identity"
    dropout: float = 0.0


@dataclass(frozen=True)
class Residual:
    """`x + branch(x)`, then `activation`, then `dropout`. The branch ends as wide as it began."""

    branch: Sequence["Layer"]
    _: KW_ONLY
    activation: str = "identity"
    dropout: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "branch", tuple(self.branch))


Layer = Identity | Frequency | HashGrid | Embedding | Dense | LayerNorm | Scale | Residual

_KINDS = {kind.__name__: kind for kind in Layer.__args__}


def to_nodes(layers: Iterable[Layer], first: int = 0) -> list[dict[str, Any]]:
    """The flat list that the library takes, in which a residual sum follows its branch."""
    nodes: list[dict[str, Any]] = []
    for layer in layers:
        if not isinstance(layer, Layer):
            raise TypeError(f"{layer!r} is not a layer of warpmill.nn")
        node = {"kind": type(layer).__name__, **vars(layer)}
        if "branch" in node:
            node["skip"] = first + len(nodes)
            nodes += to_nodes(node.pop("branch"), node["skip"])
        if "columns" in node:
            columns = node.pop("columns")
            if not isinstance(columns, range) or columns.step != 1 or columns.start < 0:
                raise TypeError(f"the columns of {layer!r} must be like range(0, 3)")
            node |= {"start": columns.start, "stop": columns.stop}
        nodes.append(node)
    return nodes


def from_nodes(nodes: list[dict[str, Any]]) -> tuple[Layer, ...]:
    """The reverse of `to_nodes`."""
    layers: list[Layer] = []
    starts: list[int] = []
    for start, node in enumerate(nodes):
        if "start" in node:
            node["columns"] = range(node.pop("start"), node.pop("stop"))
        if "skip" in node:
            bounds, start = [*starts, start], node.pop("skip")
            if start not in bounds:
                raise ValueError("the network's residual connections cross, which layers cannot")
            kept = bounds.index(start)
            node["branch"] = layers[kept:]
            del layers[kept:], starts[kept:]
        layers.append(_KINDS[node.pop("kind")](**node))
        starts.append(start)
    return tuple(layers)
