"""A fitted model as a module of plain PyTorch operations, which can be exported to ONNX."""

import json
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from warpmill import _native

# What a clipped input tends to, in units of its scale.
CLIP = 3.0
LARGEST = torch.finfo(torch.float32).max

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "leaky-relu": functional.leaky_relu,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "selu": torch.selu,
    "mish": functional.mish,
    "softplus": functional.softplus,
    "sine": torch.sin,
}


class Inputs(nn.Module):
    """Makes each of the networks' inputs from one column: its scaled value, a bin, or a gap."""

    column: Tensor
    centre: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor
    softness: Tensor
    gain: Tensor
    offset: Tensor
    gap: Tensor

    def __init__(self, inputs: list[dict[str, float]]) -> None:
        super().__init__()
        self.register_buffer("column", torch.tensor([it["column"] for it in inputs]))
        # In float64, so that a column keeps the digits that vary about a large centre.
        usual = {"centre": 0, "scale": 1, "softness": 0, "gain": 1, "offset": 0, "gap": 0}
        for name, value in (usual | {"low": -LARGEST, "high": LARGEST}).items():
            values = [it.get(name, value) for it in inputs]
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))

    def forward(self, rows: Tensor) -> Tensor:
        x = rows.index_select(-1, self.column).to(self.centre.dtype)
        is_gap = torch.isnan(x)
        z = (torch.where(is_gap, self.centre, x) - self.centre) / self.scale
        z = torch.minimum(torch.maximum(z, self.low), self.high)
        clipped = z / torch.sqrt(1 + (z * self.softness) ** 2)
        return torch.where(is_gap, self.gap, clipped * self.gain + self.offset)


class Node(nn.Module):
    """One node of a network, with its activation."""

    def __init__(self, node: dict[str, Any]) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter(torch.from_numpy(node.pop(part))) if part in node else None
            for part in ("weight", "bias")
        )
        self.settings = node

    def forward(self, earlier: list[Tensor]) -> Tensor:
        x, node, weight = earlier[-1], self.settings, self.weight
        if node["kind"] == "identity":
            own = earlier[0][..., slice(*node["columns"])]
            x = torch.cat([x, own], -1) if len(earlier) > 1 else own
        elif weight is None:
            x = x + earlier[node["skip"]]
        elif node["kind"] == "dense":
            x = functional.linear(x, weight, self.bias)
        elif node["kind"] == "layer_norm":
            x = functional.layer_norm(x, weight.shape, weight, self.bias, node["epsilon"])
        else:
            x = x * weight
        return x if node["activation"] == "identity" else ACTIVATIONS[node["activation"]](x)


class Network(nn.ModuleList):
    """One member."""

    def forward(self, x: Tensor) -> Tensor:
        activations = [x.to(next(self.parameters()).dtype)]
        for node in self:
            activations.append(node(activations))
        return activations[-1]


class Model(nn.Module):
    """From raw rows to the members' mean probabilities, or quantities in their own units."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, inputs: Inputs, members: list[Network], outputs: dict[str, Any]) -> None:
        super().__init__()
        self.inputs, self.members = inputs, nn.ModuleList(members)
        (self.kind,) = outputs
        for name in ("mean", "deviation") if self.kind == "values" else ():
            values = [scale[name] for scale in outputs["values"]["scales"]]
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))

    def forward(self, rows: Tensor) -> Tensor:
        inputs = self.inputs(rows)
        outputs = torch.stack([member(inputs) for member in self.members])
        if self.kind == "values":
            outputs = (outputs * self.deviation + self.mean).squeeze(-1)
        elif self.kind == "classes":
            outputs = outputs.softmax(-1)
        elif self.kind == "binary":
            outputs = torch.cat([-outputs, outputs], -1).sigmoid()
        else:
            outputs = outputs.sigmoid()
        return outputs.mean(0).to(rows.dtype if rows.is_floating_point() else torch.float32)


def export(model: _native.FittedModel, names: list[str] | None, width: int) -> nn.Module:
    """The module for rows of `width` columns, which may have `names`."""
    recipe = json.loads(model.preprocessing)
    schema = recipe["schema"]
    inputs: list[dict[str, float]] = []
    for index in range(recipe["columns"]):
        name, column = (schema["inputs"][index] if schema else str(index)), index
        if width != recipe["columns"]:
            column = _place(name, schema, names or [], width)
        own = None if schema and str(index) in schema["categories"] else _inputs_of(recipe, index)
        if own is None:
            raise ValueError(f"to_torch is for numbers, but column {name!r} has text or dates")
        inputs += [it | {"column": column} for it in own]
    members = [Network(map(Node, nodes)) for nodes in model.members()]
    if not inputs:
        inputs.append({"column": 0, "gain": 0})
    return Model(Inputs(inputs), members, recipe["outputs"]).eval()


def _place(name: str, schema: dict[str, Any], names: list[str], width: int) -> int:
    """Where the column that the model calls `name` is, in a frame that also has ids."""
    if name in names:
        return names.index(name)
    # It was renamed. The schema has the frame's columns in order, but for an unnamed row index.
    features = [it for it in schema["columns"] if it not in schema["labels"]]
    return features.index(name) + width - len(features)


def _inputs_of(recipe: dict[str, Any], index: int) -> list[dict[str, float]] | None:
    """The settings of each input that a column gives, unless it has dates."""
    scaling = recipe["scaling"]
    if "columns" in scaling:
        return _transformed(scaling["columns"][index])
    centre, scale = 0.0, 255.0 if scaling == "bytes" else 1.0
    if isinstance(scaling, dict):
        centre, scale = (scaling["standard"][index][key] for key in ("mean", "deviation"))
    ranges = recipe.get("ranges", {}).get("columns")
    if ranges and ranges[index][0] == ranges[index][1]:
        # A column that never varied is held at its training value.
        held = (ranges[index][0] - centre) / scale
        return [{"gain": 0, "offset": held, "gap": held}]
    return [{"centre": centre, "scale": scale}]


def _transformed(transform: dict[str, Any]) -> list[dict[str, float]] | None:
    indicator: list[dict[str, float]] = [{"gain": 0, "gap": 1}] * transform.get("indicator", 0)
    if transform["kind"] == "constant":
        return indicator
    if transform["kind"] != "number":
        return None
    unknown = transform.keys() - {"kind", "centre", "scale", "clip", "indicator", "bins"}
    if unknown:
        raise NotImplementedError(f"to_torch does not know the preprocessing {sorted(unknown)}")
    softness = 1 / CLIP if transform["clip"] else 0
    value = {"centre": transform["centre"], "scale": transform["scale"], "softness": softness}
    bins = []
    for start, end in pairwise(transform.get("bins", [])):
        gap = min(max((transform["centre"] - start) / (end - start), 0), 1) - 0.5
        ramp = {"centre": start, "scale": end - start, "low": 0, "high": 1}
        bins.append(ramp | {"offset": -0.5, "gap": gap})
    return [value, *bins, *indicator]
