"""How warpmill's MNIST epoch changes with threads, contention, age and rows.

Each line compares epochs that ran in turn, and gives the median of their ratios.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from arena import (
    MNIST_JOB,
    Contestant,
    ask_all,
    build,
    common_arguments,
    contestants,
    images,
    job_directory,
)
from job import Rows


def compare(
    title: str, rounds: int, first: Callable[[], float], second: Callable[[], float]
) -> None:
    pairs = [(first(), second()) for _ in range(rounds)]
    medians = " and ".join(f"{median(times):.3f} s" for times in zip(*pairs, strict=True))
    ratios = sorted(a / b for a, b in pairs)
    spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
    print(f"{title:36} {median(ratios):5.2f}x   ({spread}; {medians})", flush=True)


def together(players: list[Contestant]) -> float:
    return max(ask_all(players, "epoch"))


@contextmanager
def started(names: list[str], train: Rows, test: Rows) -> Iterator[list[Contestant]]:
    with contestants(names) as players, job_directory(MNIST_JOB, train, test) as directory:
        ask_all(players, "load", directory)
        ask_all(players, "start")
        yield players


def peak_megabytes(player: Contestant) -> float:
    status = Path(f"/proc/{player.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1000


def main() -> None:
    parser = common_arguments(__doc__, rounds=3)
    parser.add_argument("--mnist", type=Path, required=True, help="holds the gzipped IDX files")
    parser.add_argument("--threads-only", action="store_true", help="stop after the first line")
    options = parser.parse_args()
    if not options.no_build:
        build(["warpmill"])
    (x, y), test = images(options.mnist)
    cores, rounds = len(os.sched_getaffinity(0)), options.rounds

    def epochs(*players: Contestant) -> Callable[[], float]:
        return partial(together, list(players))

    names = ["warpmill", "warpmill", "warpmill::1", f"warpmill::{4 * cores}", "warpmill"]
    with started(names, (x, y), test) as (usual, twin, single, crowded, young):
        # Later epochs have more zeros, so each pair starts level.
        def level(*players: Contestant) -> None:
            for player in players:
                player.ask("start")
                player.ask("epoch")

        level(single, usual)
        compare(f"1 thread against {cores}", rounds, epochs(single), epochs(usual))
        if options.threads_only:
            return
        level(crowded, usual)
        compare(f"{4 * cores} threads against {cores}", rounds, epochs(crowded), epochs(usual))
        level(young, twin, usual)
        compare("two runs at once against one", rounds, epochs(young, twin), epochs(usual))

        def second_epoch() -> float:
            level(young)
            return young.ask("epoch")

        for _ in range(rounds + 2, 20):
            usual.ask("epoch")
        compare("epoch 20 on against epoch 2", rounds, epochs(usual), second_epoch)

        tenth = (x[: len(x) // 10], y[: len(y) // 10])
        with started(["warpmill"], tenth, test) as (short,):
            level(usual)
            for _ in range(10):
                short.ask("epoch")

            # Ten short epochs to each long one keep the two networks of one age.
            def tenth_epoch() -> float:
                return sum(short.ask("epoch") for _ in range(10)) / 10

            compare("ten times the rows", rounds, epochs(usual), tenth_epoch)
            print(f"peak memory: {peak_megabytes(single):.0f} and {peak_megabytes(short):.0f} MB")


main()
