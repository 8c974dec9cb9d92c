"""Times `warpmill train --auto` beside its recipe in PyTorch, LightGBM and CatBoost.

The table is made up: 5,000 rows, 30 columns of numbers and two classes. The contestants take turns,
and the median of the rounds counts. It needs what compare.py does, and torch.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd
from contestants import PROGRAM, Contestant, with_catboost, with_lightgbm, with_warpmill
from sklearn.datasets import make_classification
from tables import Task
from with_torch import with_torch

ROWS, COLUMNS = 5000, 30


def made_up(rows: int) -> Task:
    x, y = make_classification(2 * rows, COLUMNS, n_informative=12, flip_y=0.05, random_state=0)
    table = pd.DataFrame(x.round(5)).add_prefix("x").assign(label=["ab"[it] for it in y])
    return Task(table[:rows], table[rows:], "label", classifies=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=PROGRAM)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    contestants: dict[str, Contestant] = {
        "warpmill": partial(with_warpmill, program=arguments.program, flags=[]),
        "PyTorch": partial(with_torch, in_processes=False),
        "PyTorch, a process a core": partial(with_torch, in_processes=True),
        "LightGBM": with_lightgbm,
        "CatBoost": with_catboost,
    }
    task = made_up(ROWS)
    rounds = [[fit(task) for fit in contestants.values()] for _ in range(arguments.rounds)]
    for name, outcomes in zip(contestants, zip(*rounds, strict=True), strict=True):
        times = [seconds for seconds, _ in outcomes]
        spread, error = f"{min(times):.2f} to {max(times):.2f}", task.error(outcomes[0][1])
        print(f"{name:26}{median(times):7.2f} s ({spread}), test error {error:.4f}")


if __name__ == "__main__":
    main()
