"""A job, and the line protocol through which a contestant runs it.

A contestant is a process that answers each line of its input with a number:

    load DIRECTORY  takes the job that is there; 0
    start SEED      makes a new network and optimizer; 0
    epoch 0         trains on every row once, shuffled; the seconds taken
    score 0         the accuracy or the mean squared error on the test set
    predict ROWS    runs the test set forward, ROWS at a time; the seconds for one call

The directory has `job.json` and the raw little-endian arrays `train.x`, `train.y`, `test.x` and
`test.y`. For inference it also has the network to use: as `model.onnx`, and as the arrays
`LAYER.weight` and `LAYER.bias`.
"""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Rows = tuple[NDArray[np.float32], NDArray[Any]]

# A `predict` makes at most this many calls.
MOST_CALLS = 500


@dataclass(frozen=True)
class Job:
    """Adam at its defaults on LeCun-normal weights, with cross-entropy or else squared error."""

    widths: tuple[int, ...]
    activation: str = "relu"
    batch: int = 100
    classifies: bool = True

    @property
    def weights(self) -> int:
        return sum(inputs * outputs for inputs, outputs in pairwise(self.widths))

    def score(self, outputs: NDArray[Any], targets: NDArray[Any]) -> float:
        terms = outputs.argmax(1) == targets if self.classifies else (outputs - targets) ** 2
        return float(terms.mean())

    def write(self, directory: Path, train: Rows, test: Rows) -> None:
        (directory / "job.json").write_text(json.dumps(asdict(self)))
        for name, (x, y) in {"train": train, "test": test}.items():
            x.astype("<f4", copy=False).tofile(directory / f"{name}.x")
            y.astype("<i4" if self.classifies else "<f4").tofile(directory / f"{name}.y")


def read_job(directory: Path) -> tuple[Job, Rows, Rows]:
    """The job in a directory, with its training and test rows."""
    fields = json.loads((directory / "job.json").read_text())
    job = Job(**fields | {"widths": tuple(fields["widths"])})

    def rows(name: str) -> Rows:
        x = np.fromfile(directory / f"{name}.x", np.float32).reshape(-1, job.widths[0])
        y = np.fromfile(directory / f"{name}.y", np.int32 if job.classifies else np.float32)
        return x, y if job.classifies else y.reshape(len(x), -1)

    return job, rows("train"), rows("test")


class Learner(Protocol):
    def start(self, seed: int) -> None: ...

    def epoch(self) -> None: ...

    def score(self) -> float: ...

    def predict(self, rows: int) -> int:
        """Returns the number of calls made."""


def wait_until_idle() -> None:
    """Worker threads spin for a while after their work, which would slow the next contestant."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def serve(load: Callable[[Path], Learner]) -> None:
    for line in sys.stdin:
        command, argument = line.rstrip("\n").split(" ", 1)
        began = time.perf_counter()
        answer = 0.0
        if command == "load":
            learner = load(Path(argument))
        elif command == "start":
            learner.start(int(argument))
        elif command == "epoch":
            learner.epoch()
            answer = time.perf_counter() - began
        elif command == "score":
            answer = learner.score()
        else:
            calls = learner.predict(int(argument))
            answer = (time.perf_counter() - began) / calls
        wait_until_idle()
        print(answer, flush=True)
