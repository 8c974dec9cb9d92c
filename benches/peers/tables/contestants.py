"""Each contestant fits a task's training rows, and gives its seconds and its test predictions."""

import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import numpy as np
import pandas as pd
from sklearn import compose, impute, neural_network, pipeline, preprocessing
from tables import Task

PROGRAM = Path(__file__).parents[3] / "target/release/warpmill"

Outcome = tuple[float, np.ndarray]
Contestant = Callable[[Task], Outcome]


def with_warpmill(task: Task, program: Path, flags: list[str]) -> Outcome:
    """Timed as a whole command: reading the CSV, and writing the model, scores and plots."""
    with tempfile.TemporaryDirectory() as folder:

        def run(*words: str) -> None:
            command = [str(program.resolve()), *words, "--gpu", "-1"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr)

        task.training.to_csv(f"{folder}/train.csv", index=False)
        task.test.drop(columns=task.label).to_csv(f"{folder}/test.csv", index=False)
        start = time.perf_counter()
        run("train", "--data", "train.csv", "--label", task.label, "--auto", *flags)
        seconds = time.perf_counter() - start
        run("predict", "--model", "result", "--data", "test.csv", "--out", "out.csv")
        answers = pd.read_csv(f"{folder}/out.csv")
    return seconds, (answers[task.classes] if task.classifies else answers).to_numpy(float)


def with_lightgbm(task: Task) -> Outcome:
    kind = lightgbm.LGBMClassifier if task.classifies else lightgbm.LGBMRegressor
    return fit(kind(verbose=-1), task)


def with_catboost(task: Task) -> Outcome:
    kind = catboost.CatBoostClassifier if task.classifies else catboost.CatBoostRegressor
    texts = list(features(task).select_dtypes("category"))
    return fit(kind(cat_features=texts, verbose=0, allow_writing_files=False), task)


def with_sklearn(task: Task) -> Outcome:
    """The default MLP, with what it cannot do without: filled gaps, one-hot text and scaling."""
    numbers = pipeline.make_pipeline(
        impute.SimpleImputer(add_indicator=True), preprocessing.StandardScaler()
    )
    texts = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    inputs = compose.make_column_transformer(
        (texts, compose.make_column_selector(dtype_include="category")), remainder=numbers
    )
    mlp = (
        neural_network.MLPClassifier(random_state=0)
        if task.classifies
        else compose.TransformedTargetRegressor(
            neural_network.MLPRegressor(random_state=0), transformer=preprocessing.StandardScaler()
        )
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return fit(pipeline.make_pipeline(inputs, mlp), task)


def features(task: Task) -> pd.DataFrame:
    """The training rows and then the test rows, with dates as numbers and text as categories."""
    rows = pd.concat([task.training, task.test]).drop(columns=task.label)
    for name in rows.select_dtypes(exclude="number"):
        texts = rows[name].astype(object).fillna("").astype(str)
        dates = pd.to_datetime(texts, format="%Y-%m-%d", errors="coerce")
        rows[name] = dates.astype("int64") if dates.notna().all() else texts.astype("category")
    return rows


def fit(model: Any, task: Task) -> Outcome:
    rows, count = features(task), len(task.training)
    start = time.perf_counter()
    model.fit(rows.iloc[:count], task.targets(task.training))
    seconds = time.perf_counter() - start
    return seconds, (model.predict_proba if task.classifies else model.predict)(rows.iloc[count:])
