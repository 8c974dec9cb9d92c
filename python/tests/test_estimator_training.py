"""scikit-learn's parameters mean what they mean there: equal first weights give equal updates."""

import pickle

import numpy as np
import pytest
import warpmill
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from warpmill import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(50, 4)) * 2 + 1
SIGNAL = X @ RANDOM.normal(size=(4, 3))
TASKS = {
    "binary": ("MLPClassifier", np.where(SIGNAL[:, 0] > 0, "yes", "no")),
    "classes": ("MLPClassifier", SIGNAL.argmax(1)),
    "flags": ("MLPClassifier", (SIGNAL > 0).astype(int)),
    "quantity": ("MLPRegressor", SIGNAL[:, 0] + 3),
    "quantities": ("MLPRegressor", SIGNAL),
}
Y = TASKS["classes"][1]


def twins(task, **params):
    """Ours and scikit-learn's, with equal weights, and with no step taken that could differ."""
    name, y = TASKS[task]
    idle = {"max_iter": 1, "learning_rate_init": 1e-12, "shuffle": False, "random_state": 0}
    params = {"hidden_layer_sizes": (6, 5), "alpha": 0.5, "batch_size": 16} | params
    both = [getattr(module, name)(**params | idle) for module in (warpmill, neural_network)]
    ours, theirs = (it.fit(X, y) for it in both)
    ours.coefs_, ours.intercepts_ = theirs.coefs_, theirs.intercepts_
    ours._progress["best_loss"] = theirs.best_loss_
    for estimator in both:
        estimator.set_params(
            **{"max_iter": 8, "learning_rate_init": 0.01} | params, warm_start=True
        )
    return ours, theirs, y


def assert_equal_weights(ours, theirs):
    pairs = zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True)
    for one, other in pairs:
        assert_allclose(one, other, atol=2e-5)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"activation": "tanh", "beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.01},
        {"solver": "sgd"},
        {"solver": "sgd", "momentum": 0, "activation": "identity", "learning_rate_init": 0.001},
        {"solver": "sgd", "nesterovs_momentum": False, "activation": "logistic"},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.3},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 100, "n_iter_no_change": 2},
    ],
    ids=str,
)
def test_updates_agree(task, params):
    ours, theirs, y = twins(task, **params)
    assert_equal_weights(ours.fit(X, y), theirs.fit(X, y))
    # The penalty's part of the loss is interpolated between the ends of an epoch.
    assert_allclose(ours.loss_curve_[1:], theirs.loss_curve_[1:], rtol=1e-2)
    for name in "n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_":
        assert getattr(ours, name) == getattr(theirs, name)
    method = "predict_proba" if hasattr(ours, "classes_") else "predict"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=2e-4)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_weighted_updates_and_losses_agree_in_full_batches(task):
    ours, theirs, y = twins(task, batch_size="auto")
    weights = np.arange(50) % 4 * 3.0
    assert_equal_weights(ours.fit(X, y, weights), theirs.fit(X, y, weights))
    assert_allclose(ours.loss_curve_[1:], theirs.loss_curve_[1:], rtol=1e-5)


def test_training_stops_at_the_same_epoch():
    ours, theirs, y = twins("classes", max_iter=200, tol=0.01, n_iter_no_change=3, batch_size=50)
    assert ours.fit(X, y).n_iter_ == theirs.fit(X, y).n_iter_ < 200
    assert ours.best_loss_ == pytest.approx(theirs.best_loss_, rel=1e-4)


def test_partial_fit_goes_on_with_the_optimizer_through_a_pickle():
    ours, theirs, y = twins("quantity", max_iter=1)
    ours.fit(X, y), theirs.fit(X, y)
    for rows in slice(0, 20), slice(20, 50), slice(0, 50):
        ours = pickle.loads(pickle.dumps(ours)).partial_fit(X[rows], y[rows])
        theirs.partial_fit(X[rows], y[rows])
    assert_equal_weights(ours, theirs)
    assert (len(ours.loss_curve_), ours.t_) == (len(theirs.loss_curve_), theirs.t_)


@pytest.mark.parametrize("recipe", ["auto", "sklearn"])
def test_partial_fit_learns_classes_that_come_later(recipe):
    rate = {"learning_rate_init": 0.01} if recipe == "sklearn" else {}
    estimator = MLPClassifier(16, recipe=recipe, random_state=0, **rate)
    estimator.partial_fit(X[Y < 2], Y[Y < 2], classes=[2, 1, 0])
    for _ in range(60):
        estimator.partial_fit(X, Y)
    assert estimator.score(X, Y) > 0.85
    twin = pickle.loads(pickle.dumps(estimator))
    assert_array_equal(*(it.partial_fit(X, Y).predict_proba(X) for it in (estimator, twin)))
    with pytest.raises(ValueError, match=r"not in classes_.*\[3\]"):
        estimator.partial_fit(X, Y + 1)


def test_the_default_learns_from_one_row_at_a_time():
    estimator, y = MLPRegressor(random_state=0), TASKS["quantity"][1]
    with pytest.warns(UserWarning, match="fewer than 100 rows") as caught:
        for row in list(range(50)) * 8:
            estimator.partial_fit(X[row : row + 1], y[row : row + 1])
    assert len(caught) == 1
    assert estimator.recipe_ == "sklearn" and estimator.score(X, y) > 0.9
    assert MLPRegressor().partial_fit(X.repeat(2, 0), y.repeat(2)).recipe_ == "auto"


def test_training_further_keeps_the_recipe_and_the_network():
    estimator = MLPClassifier(4, recipe="auto", max_iter=2).fit(X, Y)
    estimator.set_params(recipe=None, warm_start=True).fit(X, Y)
    assert (estimator.recipe_, len(estimator.loss_curve_)) == ("auto", 4)
    with pytest.raises(ValueError, match="hidden_layer_sizes"):
        estimator.set_params(hidden_layer_sizes=5).fit(X, Y)


def test_the_automatic_recipe_learns_only_from_rows_with_weight():
    estimator = MLPRegressor(4, recipe="auto", random_state=0)
    y, weights = np.where(np.arange(50) < 3, 1.0, 9.0), np.arange(50) < 3
    assert estimator.fit(X, y, weights).predict(X[:3]).max() < 3
    estimator = MLPClassifier(4, recipe="auto", class_weight={9: 0}, random_state=0)
    assert estimator.fit(X, y).predict(X[:3]).tolist() == [1, 1, 1]


def test_a_weight_counts_as_copies_and_a_class_weight_as_weights():
    def fit(rows, y, weights=None, **params):
        estimator = MLPClassifier(max_iter=20, alpha=0.1, random_state=0, **params)
        return estimator.fit(rows, y, weights).predict_proba(X)

    weighted = fit(X, Y, Y + 1.0)
    assert_allclose(fit(X.repeat(Y + 1, 0), Y.repeat(Y + 1)), weighted, atol=1e-4)
    assert_allclose(fit(X, Y, class_weight={1: 2, 2: 3}), weighted, atol=1e-4)
    balanced = 50 / 3 / np.bincount(Y)[Y]
    assert_allclose(fit(X, Y, class_weight="balanced"), fit(X, Y, balanced), atol=1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_early_stopping_keeps_the_epoch_with_the_best_score(task):
    name, y = TASKS[task]
    params = {"early_stopping": True, "validation_fraction": 0.2, "n_iter_no_change": 2}
    params |= {"learning_rate_init": 0.02, "tol": 0.01, "random_state": 0}
    estimator = getattr(warpmill, name)(**params).fit(X, y)
    scores = estimator.validation_scores_
    assert len(scores) == estimator.n_iter_ < 200 and estimator.t_ == 40 * len(scores)
    assert (estimator.best_validation_score_, estimator.best_loss_) == (max(scores), None)
    shorter = getattr(warpmill, name)(max_iter=np.argmax(scores) + 1, **params).fit(X, y)
    assert_array_equal(estimator.coefs_[0], shorter.coefs_[0])


@pytest.mark.parametrize("task", TASKS)
def test_the_validation_score_is_the_estimator_s_own(task):
    # With all rows but one held out, it is the score of one of these sets.
    name, y = TASKS[task]
    params = {"early_stopping": True, "validation_fraction": 0.97, "max_iter": 1}
    estimator = getattr(warpmill, name)(random_state=0, **params).fit(X, y)
    scores = [estimator.score(np.delete(X, row, 0), np.delete(y, row, 0)) for row in range(50)]
    assert np.abs(np.subtract(scores, estimator.validation_scores_[0])).min() < 1e-6


def test_first_weights_are_glorot_s():
    for activation, spread in ("relu", 6), ("logistic", 2):
        estimator = MLPRegressor(300, activation, max_iter=1, learning_rate_init=1e-12)
        estimator.set_params(random_state=0).fit(X, Y)
        for values in estimator.coefs_[0], estimator.intercepts_[0]:
            assert np.abs(values).max() == pytest.approx(np.sqrt(spread / 304), rel=0.05)


def test_any_training_parameter_chooses_scikit_learn_s_recipe():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        estimator = MLPClassifier(max_iter=2).fit(X, Y)
    assert [it.shape for it in estimator.coefs_] == [(4, 100), (100, 3)]
    estimator = MLPClassifier(max_iter=2, recipe="auto").fit(X, Y)
    assert (estimator.recipe_, estimator.n_iter_, hasattr(estimator, "coefs_")) == (
        "auto",
        2,
        False,
    )


def test_assigning_a_layer_changes_the_network_and_writing_into_one_fails():
    estimator = MLPRegressor((), max_iter=1).fit(X, Y)
    estimator.coefs_[0], estimator.intercepts_[0] = np.ones((4, 1)), [2.0]
    assert_allclose(estimator.predict(X), X.sum(1) + 2, atol=1e-5)
    with pytest.raises(ValueError, match="read-only"):
        estimator.coefs_[0][0, 0] = 5


@pytest.mark.parametrize(
    "params",
    [
        {"solver": "lbfgs"},
        {"loss": "poisson"},
        {"activation": "swish"},
        {"alpha": -1},
        {"hidden_layer_sizes": (4, 0)},
        pytest.param({"hidden_layer_sizes": map(int, "44")}, id="iterator"),
        {"batch_size": 2.5},
        {"random_state": "x"},
        {"recipe": "best"},
        {"tol": 0.1, "recipe": "auto"},
        {"validation_fraction": 0.01, "early_stopping": True},
    ],
    ids=str,
)
def test_what_is_not_supported_is_refused_by_name(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        MLPRegressor(**params).fit(X, Y)


@pytest.mark.parametrize("weight", [-1, "2", np.nan])
def test_a_class_weight_that_is_no_weight(weight):
    with pytest.raises(ValueError, match="class_weight"):
        MLPClassifier(class_weight={0: weight}).fit(X, Y)
