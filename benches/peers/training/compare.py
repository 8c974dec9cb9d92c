"""Trains the same networks with warpmill and its peers, an epoch each in turn.

A case is a name, or WIDTHS@BATCH (13-64-64-1@32) for ReLU and squared error on Gaussian rows.
`narrow` and `narrow-neighbours` each stand for several of those.

A contestant is warpmill[:ISA[:THREADS]], candle, or jax, torch or sklearn with an optional :CORES.
The path of another build of the Rust contestant works as `warpmill` does.

A round's figure is the mean of its epochs after the first. The table has the medians of the rounds,
and how many times as long as the first contestant each one takes.
"""

import argparse
import sys
from dataclasses import replace
from math import ceil
from pathlib import Path
from statistics import mean, median

from arena import (
    MNIST_JOB,
    MNIST_ROWS,
    Contestant,
    ask_all,
    build,
    common_arguments,
    contestants,
    gaussian,
    images,
    job_directory,
    lead,
    regression,
)
from job import Job, Rows

IMAGE_CASES = {
    "mnist": MNIST_JOB,
    "fashion": MNIST_JOB,
    "batch-32": replace(MNIST_JOB, batch=32),
    "batch-1024": replace(MNIST_JOB, batch=1024),
}
GAUSSIAN_CASES = {"gaussian-tanh": replace(MNIST_JOB, activation="tanh")}
SETS = {
    "narrow": [
        "32-64-64-64-3@65536",
        "32-64-64-64-3@4096",
        "13-64-64-1@32",
        "30-128-128-128-1@256",
    ],
    "narrow-neighbours": [
        "3-64-64-64-64-4@16384",
        "27-50-70-50-2@5000",
        "16-32-32-1@1024",
        "8-48-48-2@64",
        "40-96-96-96-96-5@500",
    ],
}
# An epoch on Gaussian rows is long enough to time, and short enough for the slowest peer.
EPOCH_FLOPS, LEAST_STEPS, MOST_STEPS = 4e9, 2, 500
PREDICTIONS = 5


def prepare(case: str, options: argparse.Namespace) -> tuple[Job, Rows, Rows]:
    """A case's job, with its training and test rows."""
    if case in IMAGE_CASES:
        source = "fashion" if case == "fashion" else "mnist"
        directory = getattr(options, source) or sys.exit(f"the case {case} needs --{source}")
        return IMAGE_CASES[case], *images(directory, options.rows or MNIST_ROWS)
    job = GAUSSIAN_CASES.get(case) or regression(case)
    steps = min(max(round(EPOCH_FLOPS / (6 * job.weights * job.batch)), LEAST_STEPS), MOST_STEPS)
    return job, *gaussian(job, options.rows or steps * job.batch)


def play_round(players: list[Contestant], seed: int, epochs: int, bulk: int) -> list[list[float]]:
    """For each player: seconds an epoch, its score, and seconds to predict 1 and `bulk` rows."""

    def in_turn(times: int, command: str, number: int = 0) -> list[tuple[float, ...]]:
        turns = [[player.ask(command, number) for player in players] for _ in range(times)]
        # The first turn compiles and allocates.
        return list(zip(*turns[1:], strict=True))

    ask_all(players, "start", seed)
    columns = [[mean(times) for times in in_turn(epochs, "epoch")]]
    columns.append([player.ask("score") for player in players])
    for rows in (1, bulk) if bulk else ():
        columns.append([median(times) for times in in_turn(PREDICTIONS, "predict", rows)])
    return [list(row) for row in zip(*columns, strict=True)]


def compare(case: str, players: list[Contestant], options: argparse.Namespace) -> None:
    job, train, test = prepare(case, options)
    bulk = len(test[0]) if options.inference else 0
    with job_directory(job, train, test) as directory:
        ask_all(players, "load", directory)
        rounds = [play_round(players, seed, options.epochs, bulk) for seed in range(options.rounds)]
    table = [
        [median(cell) for cell in zip(*rows, strict=True)] for rows in zip(*rounds, strict=True)
    ]

    rows, steps = len(train[0]), ceil(len(train[0]) / job.batch)
    print(f"{case}: {rows} rows, epochs 2 to {options.epochs}, {options.rounds} rounds", end="   ")
    print(lead(players, [epoch for epoch, *_ in table]))
    for player, (epoch, score, *predictions) in zip(players, table, strict=True):
        line = f"  {player.name:20} {epoch:8.4f} s an epoch {epoch / table[0][0]:5.2f}x"
        line += f" {epoch / steps * 1e6:10.1f} us a step"
        line += f"   {'accuracy' if job.classifies else 'error'} {score:.4f}"
        for batch, seconds, first in zip((1, bulk), predictions, table[0][2:], strict=False):
            line += f"   predict {batch}: {seconds * 1e3:8.3f} ms {seconds / first:5.2f}x"
        print(line, flush=True)


def main() -> None:
    parser = common_arguments(__doc__, rounds=3)
    names = ", ".join([*IMAGE_CASES, *GAUSSIAN_CASES, *SETS])
    parser.add_argument("--cases", nargs="+", default=["mnist"], help=f"{names} or WIDTHS@BATCH")
    parser.add_argument("--contestants", nargs="+", default=["warpmill", "jax", "torch", "sklearn"])
    parser.add_argument("--mnist", type=Path, help="holds the four gzipped IDX files")
    parser.add_argument("--fashion", type=Path, help="the same for Fashion-MNIST")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--rows", type=int, help="training rows")
    parser.add_argument("--inference", action="store_true", help="time predictions too")
    options = parser.parse_args()
    if options.epochs < 2:
        parser.error("the first epoch is not timed, so --epochs is at least 2")
    if not options.no_build:
        build(options.contestants)

    with contestants(options.contestants) as players:
        for name in options.cases:
            for case in SETS.get(name, [name]):
                compare(case, players, options)


main()
