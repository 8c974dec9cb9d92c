"""What the estimators make of arrays, frames and labels, good and bad."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from warpmill import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

QUICK = {"recipe": "auto", "hidden_layer_sizes": 16, "max_iter": 20, "random_state": 0}
X = np.random.default_rng(0).integers(0, 9, size=(60, 3)).astype(np.float64)
Y = (X[:, 0] > 4).astype(int)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "change",
    [
        *(lambda X, dtype=dtype: X.astype(dtype) for dtype in ("f2", "f4", ">f8", "u1", "i8", "O")),
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X[::-1].copy()[::-1],
        read_only,
        unaligned,
        np.ndarray.tolist,
        pd.DataFrame,
    ],
)
def test_any_type_and_layout_gives_the_same_model_and_answers(change):
    plain, other = (MLPRegressor(max_iter=3, random_state=0).fit(it, Y) for it in (X, change(X)))
    assert_allclose(other.predict(X), plain.predict(X), atol=1e-5)
    assert_allclose(plain.predict(change(X)), plain.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    "bad, words",
    [
        (X.astype(complex), "Complex"),
        (np.full((60, 3), "text"), "could not convert"),
        (X.astype("datetime64[s]"), "dates"),
        (X[:, 0], "Reshape your data"),
        (np.where(np.arange(180).reshape(60, 3) == 7, np.nan, X), r"row 2, column 1 .*NaN"),
        (np.ma.masked_equal(X, 3), "NaN"),
        (np.where(X == 3, np.inf, X), "infinity"),
        (X * 1e300, "too large"),
    ],
)
def test_bad_features_are_refused_and_the_model_is_kept(bad, words):
    estimator = MLPRegressor(max_iter=1).fit(X, Y)
    before = estimator.predict(X)
    for call in lambda: estimator.fit(bad, Y), lambda: estimator.predict(bad):
        with pytest.raises(ValueError, match=words):
            call()
    assert_array_equal(estimator.predict(X), before)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize(
    "y",
    [
        np.r_[0, np.nan, Y[2:]],
        [0, None, *Y[2:]],
        pd.Series([0, None, *Y[2:]], dtype="Int64"),
        pd.Series(["0", None, *map(str, Y[2:])]),
    ],
)
def test_a_gap_in_the_labels_is_refused(kind, y):
    with pytest.raises(ValueError, match="y contains NaN, first in row 1"):
        kind().fit(X, y)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "save"])
def test_an_unfitted_model(method):
    with pytest.raises(NotFittedError):
        getattr(MLPClassifier(), method)(X)
    assert not hasattr(MLPClassifier(), "coefs_")


@pytest.mark.parametrize(
    "classes",
    [
        np.array([9, 10], np.int8),
        np.array([2**62, 2**62 + 1]),
        np.array([False, True]),
        np.array([-1.0, 1.0], np.float32),
        np.array(["", "NA"]),
        np.array([" a", "A"], object),
        np.array(["1", "1.0"]),
        np.array([b"no", b"yes"]),
    ],
    ids=str,
)
def test_classes_come_back_as_they_were_given(classes, tmp_path):
    estimator = MLPClassifier(**QUICK).fit(X, classes[Y])
    estimator.save(tmp_path / "model")
    for predicted in estimator.predict(X), MLPClassifier.load(tmp_path / "model").predict(X):
        assert predicted.dtype == classes.dtype
        assert np.mean(predicted == classes[Y]) > 0.9


@pytest.mark.parametrize("params", [QUICK, {"max_iter": 1}], ids=["auto", "sklearn"])
def test_a_frame_with_other_columns(params):
    estimator = MLPClassifier(**params).fit(FRAME, Y)
    assert estimator.feature_names_in_.tolist() == ["a", "b", "c"]
    for other, words in [
        (FRAME.rename(columns={"b": "z"}), r"new: \['z'\].*missing: \['b'\]"),
        (FRAME[["a", "b"]], "missing"),
        (FRAME[["c", "b", "a"]], "another order"),
    ]:
        with pytest.raises(ValueError, match=words):
            estimator.predict(other)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_allclose(estimator.predict_proba(X), estimator.predict_proba(FRAME), atol=1e-6)
    assert not hasattr(estimator.fit(X, Y), "feature_names_in_")


ROWS = np.arange(120) * 7 % 6
IS_ODD = ROWS % 2 == 1
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS + IS_ODD * 100, unit="D")


@pytest.mark.parametrize(
    "column",
    [
        np.array(["NA", None, "#1", "x", '"', "a,\nb"], object)[ROWS],
        pd.Categorical(ROWS * 10),
        pd.array(np.where(IS_ODD, None, ROWS), dtype="Int64"),
        pd.array(np.where(IS_ODD, None, True), dtype="boolean"),
        IS_ODD,
        DAYS,
        DAYS.where(IS_ODD),
        DAYS.tz_localize("Europe/Paris"),
        DAYS + pd.to_timedelta(ROWS * 1234567891, unit="ns"),
        DAYS.date,
        DAYS - DAYS[0],
        1.7e12 + IS_ODD,
    ],
    ids=lambda column: str(column.dtype),
)
@pytest.mark.filterwarnings("error")
def test_each_kind_of_column_is_learnt_and_read_alike_in_one_row(column):
    frame = pd.DataFrame({"x": column, "label": np.arange(120) % 5 / 2})
    estimator = MLPClassifier(**QUICK).fit(frame, IS_ODD)
    assert estimator.score(frame, IS_ODD) == 1
    rows = [estimator.predict_proba(frame[row : row + 1])[0] for row in range(6)]
    assert_allclose(rows, estimator.predict_proba(frame)[:6], atol=1e-5)


def test_dates_are_times_and_not_texts():
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=400)})
    estimator = MLPRegressor(**QUICK).fit(days[::2], np.arange(400)[::2])
    assert estimator.score(days[1::2], np.arange(400)[1::2]) > 0.9


def test_text_and_gaps_get_their_preprocessing_with_scikit_learn_s_parameters_too():
    frame = pd.DataFrame({"kind": np.where(IS_ODD, "odd", "even"), "size": ROWS * 1e6})
    frame.loc[3, "size"] = np.nan
    estimator = MLPClassifier(learning_rate_init=0.01, random_state=0).fit(frame, IS_ODD)
    assert (estimator.recipe_, estimator.score(frame, IS_ODD)) == ("sklearn", 1)


def test_the_reader_s_messages_name_rows_and_no_flags():
    frame = pd.DataFrame({"id": np.arange(120), "kind": np.where(IS_ODD, "odd", "even")})
    estimator = MLPClassifier(**QUICK).fit(frame, IS_ODD)
    assert any("id" in note and "left out" in note for note in estimator.notes_)
    assert not any("--" in note or "`" in note for note in estimator.notes_)
    frame.loc[2, "kind"] = "new"
    with pytest.warns(UserWarning, match=r'X: row 2 .*column "kind": "new" was not in') as caught:
        estimator.predict(frame)
    assert caught[0].filename == __file__


def test_gaps_in_an_array_are_inputs_of_the_automatic_recipe():
    gaps = np.where(IS_ODD, np.nan, ROWS)[:, None]
    assert MLPClassifier(**QUICK).fit(gaps, IS_ODD).score(gaps, IS_ODD) == 1


def test_small_numbers_in_bytes_are_not_taken_for_pixels():
    plain, small = (MLPRegressor(**QUICK).fit(it, Y).predict(it) for it in (X, X.astype(np.uint8)))
    assert_allclose(small, plain, atol=1e-5)


def test_a_long_frame_is_predicted_in_its_order():
    frame = pd.DataFrame({"kind": np.where(Y, "yes", "no"), "b": X[:, 1]})
    estimator, many = MLPRegressor(4, max_iter=1).fit(frame, Y), pd.concat([frame] * 600)
    assert_allclose(estimator.predict(many), np.tile(estimator.predict(frame), 600), atol=1e-5)
    many.iloc[33_000, 1] = 1e6
    with pytest.warns(UserWarning, match='row 33000 .*column "b"'):
        estimator.predict(many)


def test_many_rows_are_predicted_in_their_order():
    estimator = MLPRegressor(4, max_iter=1).fit(X, Y)
    many = np.tile(X, (1200, 1))
    assert_allclose(estimator.predict(many), np.tile(estimator.predict(X), 1200), atol=1e-5)
    many[70_000, 2] = np.nan
    with pytest.raises(ValueError, match="row 70000, column 2"):
        estimator.predict(many)


@pytest.mark.filterwarnings("error")
def test_a_frame_has_no_row_of_totals_and_no_column_of_labels():
    frame = pd.DataFrame({0: np.where(IS_ODD, "odd", "even"), 1: np.arange(120)})
    frame.loc[119, 0] = "total"
    estimator = MLPClassifier(**QUICK).fit(frame, IS_ODD).partial_fit(frame, IS_ODD)
    assert any("left out" in it for it in MLPClassifier(**QUICK).fit(frame, IS_ODD).notes_)
    assert estimator.score(frame[:119], IS_ODD[:119]) == 1


def test_a_label_of_weight_zero_does_not_set_the_scale():
    counts = np.arange(60) % 10 > 0
    estimator = MLPRegressor(**QUICK).fit(X, np.where(counts, X[:, 0], -999_999), counts)
    assert estimator.score(X, X[:, 0]) > 0.9
