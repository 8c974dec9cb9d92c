"""scikit-learn's own checks of an estimator, and its tools that are built on estimators."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from warpmill import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

WEIGHT_REASONS = {
    "auto": "a row of weight 2 counts once in the quantiles and the batch size, and has one batch "
    "and one dropout mask, where two copies of it count twice",
    "sklearn": "the check wants 7 digits, which float32 sums in another order do not keep; "
    "test_estimator_training.py checks 4",
}


def expected_failures(estimator):
    reason = WEIGHT_REASONS[estimator.recipe]
    return {f"check_sample_weight_equivalence_on_{it}_data": reason for it in ("dense", "sparse")}


@parametrize_with_checks(
    [
        kind(recipe=recipe, device="cpu", **quick)
        for kind in (MLPClassifier, MLPRegressor)
        for recipe, quick in [
            ("auto", {"hidden_layer_sizes": 16, "max_iter": 20}),
            ("sklearn", {"hidden_layer_sizes": 32, "max_iter": 100, "learning_rate_init": 0.01}),
        ]
    ],
    expected_failed_checks=expected_failures,
)
def test_check_estimator(estimator, check):
    check(estimator)


def rings(rows=200):
    X = np.random.default_rng(0).normal(size=(rows, 2)) * 100
    return X, np.where(np.hypot(*X.T) > 118, "outer", "inner")


def test_repr_and_clone_have_only_what_was_given():
    estimator = clone(MLPClassifier((8,), alpha=0.1))
    assert repr(estimator) == "MLPClassifier(alpha=0.1, hidden_layer_sizes=(8,))"
    assert is_classifier(estimator) and is_regressor(MLPRegressor())


def test_the_default_learns_in_cross_val_score():
    assert cross_val_score(MLPClassifier(random_state=0), *rings(), cv=2).min() > 0.85


def test_a_pipeline_in_a_grid_search_on_two_processes():
    network = MLPClassifier(max_iter=100, learning_rate_init=0.02, random_state=0, device="cpu")
    grid = {"mlpclassifier__activation": ["identity", "relu"]}
    search = GridSearchCV(make_pipeline(StandardScaler(), network), grid, cv=2, n_jobs=2)
    search.fit(*rings())
    assert search.best_params_ == {"mlpclassifier__activation": "relu"}
    assert search.best_score_ > 0.9


def test_metadata_routing_brings_the_weights():
    X, y = np.zeros((20, 1)), np.arange(20) % 2
    with sklearn.config_context(enable_metadata_routing=True):
        network = MLPRegressor((), learning_rate_init=0.05, n_iter_no_change=np.inf, random_state=0)
        pipeline = make_pipeline(network.set_fit_request(sample_weight=True))
        pipeline.fit(X, y, sample_weight=1 + 2 * y)
    assert pipeline.predict(X[:1]) == pytest.approx(0.75, abs=0.02)
