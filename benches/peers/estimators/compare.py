"""Times warpmill's estimators and scikit-learn's with equal settings, in turn, on the CPU."""

import argparse
import gzip
import statistics
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import warpmill
from sklearn import datasets, neural_network
from sklearn.exceptions import ConvergenceWarning

# Idle threads of either library spin for a moment, and would take the other's cores.
REST_SECONDS = 0.5
PREDICTIONS = 2000


@dataclass
class Case:
    """An estimator's name and shape, with rows to train on and to test on."""

    name: str
    estimator: str
    hidden: tuple[int, ...]
    epochs: int
    training: tuple[np.ndarray, np.ndarray]
    test: tuple[np.ndarray, np.ndarray]


def mnist(folder: Path, epochs: int, dtype: str) -> Case:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    training, test = (
        (
            (read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784) / 255).astype(dtype),
            read(f"{part}-labels-idx1-ubyte.gz", 8),
        )
        for part in ("train", "t10k")
    )
    return Case("MNIST 784-100-10", "MLPClassifier", (100,), epochs, training, test)


def table(rows: int, epochs: int, dtype: str) -> Case:
    X, y = datasets.make_friedman1(2 * rows, n_features=13, noise=1, random_state=0)
    X, y = (((it - it.mean(0)) / it.std(0)).astype(dtype) for it in (X, y))
    training, test = (X[:rows], y[:rows]), (X[rows:], y[rows:])
    return Case("13-64-64-1", "MLPRegressor", (64, 64), epochs, training, test)


def one_row_seconds(estimator: Any, X: np.ndarray) -> float:
    """The median time of `predict` on one row, after a first call."""
    estimator.predict(X[:1])
    times = []
    for index in range(PREDICTIONS):
        row = X[index % len(X)][None]
        start = time.perf_counter()
        estimator.predict(row)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(estimator: Any, case: Case) -> tuple[float, float, float]:
    """The seconds of `fit`, the score on the test rows, and the seconds of one row's `predict`."""
    time.sleep(REST_SECONDS)
    start = time.perf_counter()
    estimator.fit(*case.training)
    seconds = time.perf_counter() - start
    return seconds, estimator.score(*case.test), one_row_seconds(estimator, case.test[0])


def compare(case: Case, batch: int, rounds: int) -> None:
    # Neither stops early, so that both do the same work.
    settings = {"hidden_layer_sizes": case.hidden, "batch_size": batch, "max_iter": case.epochs}
    settings["n_iter_no_change"] = case.epochs
    peers = {"warpmill": (warpmill, {"device": "cpu"}), "scikit-learn": (neural_network, {})}
    runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in peers}
    for seed in range(rounds):
        for name, (module, own) in peers.items():
            estimator = getattr(module, case.estimator)(random_state=seed, **settings, **own)
            runs[name].append(measure(estimator, case))
    X = case.training[0]
    print(f"{case.name}, {len(X)} rows of {X.dtype}, {case.epochs} epochs in batches of {batch}")
    ours, theirs = (np.median(runs[name], axis=0) for name in peers)
    for name, medians in zip(peers, (ours, theirs), strict=True):
        report(name, *medians)
    speedups = theirs / ours
    print(f"  fit is {speedups[0]:.1f} times as fast, and one row {speedups[2]:.1f} times")


def report(name: str, fit: float, score: float, one_row: float) -> None:
    print(f"  {name:13} fit {fit:8.3f} s, score {score:.4f}, one row {one_row * 1e6:6.1f} us")


def cases(options: argparse.Namespace) -> Iterator[Case]:
    for dtype in options.dtypes:
        yield table(options.rows, options.table_epochs, dtype)
        if options.mnist:
            yield mnist(options.mnist, options.mnist_epochs, dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, help="the folder of its four .gz files")
    parser.add_argument("--mnist-epochs", type=int, default=10)
    parser.add_argument("--rows", type=int, default=5000, help="of the table to train on")
    parser.add_argument("--table-epochs", type=int, default=50)
    parser.add_argument("--batches", type=int, nargs="+", default=[200, 32])
    parser.add_argument("--dtypes", nargs="+", default=["float32"], choices=["float32", "float64"])
    parser.add_argument("--rounds", type=int, default=3, help="runs to take the median of")
    options = parser.parse_args()

    warnings.simplefilter("ignore", ConvergenceWarning)
    for case in cases(options):
        for batch in options.batches:
            compare(case, batch, options.rounds)
    print("13 columns, with warpmill's default: the automatic recipe's ensemble")
    default = warpmill.MLPRegressor(random_state=0, device="cpu")
    report("warpmill", *measure(default, table(options.rows, 0, options.dtypes[0])))


if __name__ == "__main__":
    main()
