"""Optimizers for `warpmill.nn.Network`, with PyTorch's formulas, names and defaults."""

from __future__ import annotations

import os

from warpmill import _native
from warpmill._arrays import Operand
from warpmill._native import Scorer, Stream
from warpmill._network import Network


class Optimizer:
    """What `SGD`, `Adam` and `AdamW` share. It keeps moments for each network that it steps.

    With `clip_norm`, the gradients are scaled down whenever the norm of them all exceeds that.
    Every kind of step can be captured in a graph.
    """

    _optimizer: _native.Optimizer

    @property
    def lr(self) -> float:
        """The learning rate. Setting it reaches replayed steps too."""
        return self._optimizer.learning_rate

    @lr.setter
    def lr(self, rate: float) -> None:
        self._optimizer.learning_rate = rate

    def train_step(
        self,
        network: Network,
        scorer: Scorer,
        x: Operand,
        y: Operand,
        *,
        weights: Operand | None = None,
        sample: int | None = None,
        seed: int = 0,
        stream: Stream | None = None,
    ) -> None:
        """The forward pass, `scorer`'s loss, the backward pass and the update, fused.

        `weights` has one for each row. With `sample`, each step draws that many of the rows on the
        device, by `seed` and the count of steps.
        """
        drawn = None if sample is None else (sample, seed)
        self._optimizer.train_step(network._mlp, scorer, (x, y, weights), drawn, stream)

    def backward_step(
        self,
        network: Network,
        output_gradient: Operand,
        *,
        input_gradient: Operand | None = None,
        stream: Stream | None = None,
    ) -> None:
        """`network.backward` and `step`, fused, for a loss of your own."""
        self._optimizer.backward_step(network._mlp, output_gradient, input_gradient, stream)

    def step(self, network: Network, *, stream: Stream | None = None) -> None:
        """Updates `network` from the gradients of its last `backward`."""
        self._optimizer.step(network._mlp, stream)

    def save_state(self, network: Network, path: str | os.PathLike[str]) -> None:
        """Writes the moments and the count of steps that it has for `network`."""
        self._optimizer.save_state(network._mlp, path)

    def load_state(self, network: Network, path: str | os.PathLike[str]) -> None:
        """Goes on with `network` from what `save_state` wrote."""
        self._optimizer.load_state(network._mlp, path)


class SGD(Optimizer):
    """Stochastic gradient descent, as `torch.optim.SGD`."""

    def __init__(
        self,
        lr: float = 1e-3,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
    ) -> None:
        method = "nesterov" if nesterov else "sgd"
        self._optimizer = _native.Optimizer(method, lr, (momentum, 0), 0, weight_decay, clip_norm)


class Adam(Optimizer):
    """Adam, as `torch.optim.Adam`."""

    def __init__(
        self,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
    ) -> None:
        self._optimizer = _native.Optimizer("adam", lr, betas, eps, weight_decay, clip_norm)


class AdamW(Optimizer):
    """Adam with decoupled weight decay, as `torch.optim.AdamW`."""

    def __init__(
        self,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        clip_norm: float | None = None,
    ) -> None:
        self._optimizer = _native.Optimizer("adamw", lr, betas, eps, weight_decay, clip_norm)
