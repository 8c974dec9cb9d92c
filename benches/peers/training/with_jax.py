"""JAX at its fastest on a CPU: a whole epoch is one compiled scan that updates in place."""

import os
from functools import partial
from itertools import pairwise
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from job import MOST_CALLS, Job, Rows, read_job, serve

Layers = list[tuple[Array, Array]]
# The layers, Adam's two moments, and the number of steps taken.
State = tuple[Layers, Layers, Layers, Array]


@partial(jax.jit, static_argnums=0)
def forward(job: Job, layers: Layers, x: Array) -> Array:
    for weights, bias in layers[:-1]:
        x = (jax.nn.relu if job.activation == "relu" else jnp.tanh)(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


def loss(job: Job, layers: Layers, x: Array, y: Array) -> Array:
    outputs = forward(job, layers, x)
    if job.classifies:
        return -jnp.take_along_axis(jax.nn.log_softmax(outputs), y[:, None], 1).mean()
    return ((outputs - y) ** 2).mean()


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def train(job: Job, state: State, x: Array, y: Array, order: Array) -> State:
    def step(state: State, rows: Array) -> tuple[State, None]:
        layers, first, second, steps = state
        gradient, steps = jax.grad(partial(loss, job))(layers, x[rows], y[rows]), steps + 1
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradient)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradient)
        root = jnp.sqrt(1 - 0.999**steps)
        rate = 1e-3 * root / (1 - 0.9**steps)
        layers = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8 * root), layers, first, second
        )
        return (layers, first, second, steps), None

    whole = len(order) - len(order) % job.batch
    state, _ = jax.lax.scan(step, state, order[:whole].reshape(-1, job.batch))
    return step(state, order[whole:])[0] if whole < len(order) else state


class Jax:
    def __init__(self, job: Job, train: Rows, test: Rows) -> None:
        self.job, (self.test_x, self.test_y) = job, test
        self.x, self.y = jax.device_put(train)
        self.batches: dict[int, list[Array]] = {}

    def start(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        layers = [
            (self.random.normal(0, inputs**-0.5, (inputs, outputs)), np.zeros(outputs))
            for inputs, outputs in pairwise(self.job.widths)
        ]
        first, second = (jax.tree.map(np.zeros_like, layers) for _ in range(2))
        self.state: Any = jax.device_put((layers, first, second, np.zeros(())))

    def epoch(self) -> None:
        order = self.random.permutation(len(self.x))
        self.state = train(self.job, self.state, self.x, self.y, order)
        self.state[3].block_until_ready()

    def score(self) -> float:
        return self.job.score(
            np.asarray(forward(self.job, self.state[0], self.test_x)), self.test_y
        )

    def predict(self, rows: int) -> int:
        if rows not in self.batches:
            starts = range(0, len(self.test_x), rows)[:MOST_CALLS]
            self.batches[rows] = [
                jnp.asarray(self.test_x[first : first + rows]) for first in starts
            ]
        for batch in self.batches[rows]:
            forward(self.job, self.state[0], batch).block_until_ready()
        return len(self.batches[rows])


serve(lambda directory: Jax(*read_job(directory)))
