"""What the inference runtimes share."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import numpy as np
from job import Rows, read_job

CORES = len(os.sched_getaffinity(0))
# Whether each core takes batches of its own, or all cores share each batch.
STREAMS = "streams" in sys.argv[1:]


class Runtime(ABC):
    """Runs `model.onnx` on batches whose inputs and outputs are bound beforehand, so not copied."""

    def __init__(self, directory: Path) -> None:
        self.job, _, (self.x, self.y) = read_job(directory)
        self.model, self.outputs = directory / "model.onnx", np.zeros_like(self.y)
        self.prepared: dict[int, Callable[[], object]] = {}

    @abstractmethod
    def prepare(self, batches: list[Rows]) -> Callable[[], object]:
        """A function that fills each batch's outputs from its inputs."""

    def start(self, seed: int) -> None:
        self.outputs.fill(np.nan)

    def epoch(self) -> None:
        sys.exit("an inference runtime cannot train")

    def score(self) -> float:
        """That of the last prediction's outputs."""
        return self.job.score(self.outputs, self.y)

    def predict(self, rows: int) -> int:
        calls = len(self.x) // rows
        if rows not in self.prepared:
            batches = zip(np.split(self.x, calls), np.split(self.outputs, calls), strict=True)
            self.prepared[rows] = self.prepare(list(batches))
        self.prepared[rows]()
        return calls
