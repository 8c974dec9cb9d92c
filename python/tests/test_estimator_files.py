"""Model files to and from the command line, and modules for PyTorch."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from warpmill import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

QUICK = {"recipe": "auto", "hidden_layer_sizes": (8, 8), "max_iter": 4, "random_state": 0}
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "id": np.arange(80),
        "size": np.where(np.arange(80) % 9 == 0, np.nan, RANDOM.normal(size=80) * 50),
        "time": 1.7e9 + RANDOM.normal(size=80),
        "constant": 4.0,
        "town": RANDOM.choice(["Leeds", "York, North", None], size=80),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(0, 900, 80), unit="D"),
    }
)
PRICE = pd.Series(RANDOM.normal(size=80) * 1000 + 5000, name="price")
GRADE = pd.Series(RANDOM.integers(8, 11, size=80), name="grade")
NUMBERS = TABLE[["id", "size", "time", "constant"]]
PLAIN = pd.DataFrame(RANDOM.normal(size=(80, 3)), columns=["a", "b", "c"])


def warpmill(folder, *arguments):
    command = [sys.executable, "-m", "warpmill", *arguments, "--gpu", "-1"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def train(folder, table, label, flags):
    table.join(label).to_csv(folder / "table.csv", index=False)
    warpmill(folder, "train", "--data", "table.csv", "--label", label.name, *flags.split())
    return folder / "result" / "model.safetensors"


def predictions(folder, model):
    warpmill(folder, "predict", "--model", model, "--data", "table.csv", "--out", "out.csv")
    return pd.read_csv(folder / "out.csv")


@pytest.mark.parametrize("table, params", [(TABLE, QUICK), (PLAIN, {"max_iter": 3})])
def test_the_command_line_predicts_with_a_saved_estimator(tmp_path, table, params):
    estimator = MLPRegressor(device="cpu", **params).fit(table, PRICE)
    estimator.save(tmp_path / "model")
    table[table.columns[::-1]].join(PRICE).to_csv(tmp_path / "table.csv", index=False)
    assert_allclose(predictions(tmp_path, "model").iloc[:, -1], estimator.predict(table), rtol=1e-4)

    loaded = MLPRegressor.load(tmp_path / "model", device="cpu")
    assert_array_equal(loaded.predict(table), estimator.predict(table))
    assert loaded.max_iter == estimator.max_iter
    with pytest.raises(ValueError, match="MLPRegressor.load"):
        MLPClassifier.load(tmp_path / "model")


def test_a_frame_trains_to_the_same_model_as_its_file(tmp_path):
    path = train(tmp_path, TABLE, PRICE, "--auto --hidden 8,8 --epochs 4 --seed 0")
    estimator = MLPRegressor(device="cpu", **QUICK).fit(TABLE, PRICE)
    assert_array_equal(MLPRegressor.load(path, "cpu").predict(TABLE), estimator.predict(TABLE))


def test_a_model_of_the_command_line_is_loaded_and_trained_further(tmp_path):
    table = PLAIN.assign(town=np.where(PLAIN.a > 0, "Leeds", "York"))
    path = train(tmp_path, table, GRADE, "--hidden 8 --epochs 2")
    estimator = MLPClassifier.load(path)
    assert estimator.classes_.tolist() == [8, 9, 10]
    shuffled = table.join(GRADE).iloc[:, ::-1]
    assert_array_equal(estimator.predict(shuffled), predictions(tmp_path, path).iloc[:, 0])
    before = estimator.predict_proba(table)
    assert (
        0 < np.abs(estimator.partial_fit(table, GRADE).predict_proba(table) - before).max() < 0.05
    )


def test_a_file_that_is_absent_or_damaged(tmp_path):
    with pytest.raises(FileNotFoundError):
        MLPRegressor.load(tmp_path / "model")
    (tmp_path / "model").write_text("no model")
    with pytest.raises(ValueError, match="not a safetensors file"):
        MLPRegressor.load(tmp_path / "model")


def assert_equal_module(estimator, X):
    torch = pytest.importorskip("torch")
    wanted = getattr(estimator, "predict_proba", estimator.predict)(X)
    module, rows = estimator.to_torch(), torch.tensor(np.asarray(X))
    assert_allclose(module(rows).detach(), wanted, rtol=1e-4, atol=1e-5)
    return module, rows


@pytest.mark.parametrize(
    "kind, y",
    [
        (MLPClassifier, GRADE),
        (MLPClassifier, GRADE > 8),
        (MLPClassifier, PLAIN > 0),
        (MLPRegressor, PRICE),
        (MLPRegressor, PLAIN * 100),
    ],
)
@pytest.mark.parametrize(
    "X, params",
    [
        (NUMBERS, QUICK),
        (NUMBERS.to_numpy(), QUICK),
        (NUMBERS.set_axis(["Unnamed: 0", " size", "", "x"], axis=1), QUICK),
        (RANDOM.integers(0, 256, (80, 256), np.uint8), QUICK),
        (PLAIN, {"max_iter": 3, "activation": "logistic"}),
    ],
    ids=["frame", "array", "unnamed", "pixels", "sklearn"],
)
def test_to_torch_gives_an_equal_module(kind, y, X, params):
    assert_equal_module(kind(**params).fit(X, y), X)


def test_to_torch_of_the_command_line_s_other_layers(tmp_path):
    table = PLAIN.assign(constant=4.0) * 10
    flags = "--hidden 8,8 --epochs 2 --residual --layer-norm --activation gelu --no-bias"
    estimator = MLPRegressor.load(train(tmp_path, table, PRICE, flags))
    with pytest.warns(UserWarning, match="no effect"):
        assert_equal_module(estimator, table.assign(constant=7.0))


def test_the_module_is_exported_for_any_number_of_rows():
    torch = pytest.importorskip("torch")
    module, rows = assert_equal_module(MLPClassifier(**QUICK).fit(NUMBERS, GRADE), NUMBERS)
    program = torch.export.export(module, (rows,), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    assert torch.equal(program.module()(rows[:7]), module(rows[:7]))


def test_to_torch_refuses_text_by_the_column_s_name():
    pytest.importorskip("torch")
    with pytest.raises(ValueError, match="'town'"):
        MLPRegressor(**QUICK).fit(TABLE, PRICE).to_torch()


@pytest.mark.filterwarnings("error")
def test_booleans_are_numbers_to_pandas_to_torch_and_to_the_command_line(tmp_path):
    dummies = pd.get_dummies(TABLE[["size", "town"]])
    estimator = MLPRegressor(device="cpu", **QUICK).fit(dummies, PRICE)
    wanted = estimator.predict(dummies)
    assert_array_equal(estimator.predict(dummies.astype(float)), wanted)
    estimator.save(tmp_path / "model")
    dummies.to_csv(tmp_path / "table.csv", index=False)
    assert_allclose(predictions(tmp_path, "model").iloc[:, -1], wanted, rtol=1e-4)
    assert_equal_module(estimator, dummies.astype(float))
