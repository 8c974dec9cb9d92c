"""Networks, their layers, losses and optimizers, for a training loop of your own."""

from warpmill._layers import (
    Dense,
    Embedding,
    Frequency,
    HashGrid,
    Identity,
    Layer,
    LayerNorm,
    Residual,
    Scale,
)
from warpmill._native import Scorer
from warpmill._network import Network
from warpmill._optimizers import SGD, Adam, AdamW, Optimizer

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Dense",
    "Embedding",
    "Frequency",
    "HashGrid",
    "Identity",
    "Layer",
    "LayerNorm",
    "Network",
    "Optimizer",
    "Residual",
    "Scale",
    "Scorer",
]

# Pickles name a class by its module, and only this one is sure to stay.
for _class in (*Layer.__args__, Network, Optimizer, SGD, Adam, AdamW):
    _class.__module__ = __name__
