"""`--auto`'s recipe in PyTorch, for a table of numbers and two classes or more."""

import copy
import math
import os
import time
from functools import cache, partial
from multiprocessing import get_context
from multiprocessing.pool import Pool
from typing import Any

import numpy as np
import torch
from contestants import Outcome
from tables import Task
from torch import nn

# What `train --auto` prints for the table of `speed.py`.
MEMBERS, EPOCHS, BATCH, RATE, DROPOUT, BINS = 8, 40, 64, 0.04, 0.2, 7


class Scale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.weight


@cache
def workers() -> Pool:
    """A process of one thread for each core, started and idle."""
    cores = len(os.sched_getaffinity(0))
    pool = get_context("spawn").Pool(cores, torch.set_num_threads, (1,))
    pool.map(time.sleep, [5] * cores, chunksize=1)
    return pool


def with_torch(task: Task, in_processes: bool) -> Outcome:
    """Trains the members in turn, as a plain script would, or like warpmill, one on each core."""
    for_each: Any = workers().imap if in_processes else map
    start = time.perf_counter()
    training, test = (it.drop(columns=task.label).to_numpy() for it in (task.training, task.test))
    x, y = encoded(training, training), torch.tensor(task.targets(task.training))
    torch.manual_seed(0)
    folds = torch.randperm(len(y)) % MEMBERS
    members = list(for_each(partial(fit, x, y, folds, len(task.classes)), range(MEMBERS)))
    seconds = time.perf_counter() - start
    with torch.no_grad():
        answers = [member(encoded(test, training)).softmax(1) for member in members]
    return seconds, torch.stack(answers).mean(0).numpy()


def encoded(rows: np.ndarray, training: np.ndarray) -> torch.Tensor:
    lower, median, upper = np.quantile(training, [0.25, 0.5, 0.75], axis=0)
    z = (rows - median) / (upper - lower)
    edges = np.quantile(training, np.linspace(0, 1, BINS + 1), axis=0)
    bins = np.clip((rows[:, None] - edges[:-1]) / np.diff(edges, axis=0), 0, 1) - 0.5
    inputs = np.hstack([z / np.sqrt(1 + (z / 3) ** 2), bins.reshape(len(rows), -1)])
    return torch.tensor(inputs, dtype=torch.float32)


def fit(
    x: torch.Tensor, y: torch.Tensor, folds: torch.Tensor, classes: int, fold: int
) -> nn.Module:
    torch.manual_seed(fold)
    torch.set_flush_denormal(True)
    held_out = folds == fold
    scale, widths = Scale(x.shape[1]), [x.shape[1], 128, 128, 128, classes]
    layers = [nn.Linear(*pair) for pair in zip(widths, widths[1:], strict=False)]
    for layer in layers:
        nn.init.normal_(layer.weight, std=0 if layer is layers[-1] else layer.in_features**-0.5)
        nn.init.zeros_(layer.bias)
    hidden = (part for it in layers[:-1] for part in (it, nn.SELU(), nn.Dropout(DROPOUT)))
    network = nn.Sequential(scale, *hidden, layers[-1])
    # One group for each rate, as every group costs a call.
    groups = [
        {"params": [scale.weight], "lr": 6 * RATE},
        {"params": [layer.bias for layer in layers], "lr": 0.1 * RATE},
        {"params": [layers[0].weight], "lr": RATE / math.sqrt(widths[0])},
        {"params": [layer.weight for layer in layers[1:]], "lr": RATE / math.sqrt(widths[1])},
    ]
    adam = torch.optim.Adam(groups, betas=(0.9, 0.95), fused=True)
    rows = torch.nonzero(~held_out).flatten()
    steps = EPOCHS * math.ceil(len(rows) / BATCH)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        adam, lambda step: 0.5 - 0.5 * math.cos(2 * math.pi * math.log2(1 + 15 * step / steps))
    )
    lowest, best = math.inf, network
    for _ in range(EPOCHS):
        network.train()
        for batch in rows[torch.randperm(len(rows))].split(BATCH):
            adam.zero_grad()
            nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
            adam.step()
            schedule.step()
        with torch.no_grad():
            loss = nn.functional.cross_entropy(network.eval()(x[held_out]), y[held_out]).item()
        if loss < lowest:
            lowest, best = loss, copy.deepcopy(network)
    return best
