"""The estimators in a process: its imports, output, threads, signals and devices."""

import multiprocessing
import pickle
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from warpmill import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(48, 3))
Y = (X[:, 0] > 0).astype(int)


def run(script):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_importing_warpmill_does_not_import_scikit_learn():
    run("import sys, warpmill; assert 'sklearn' not in sys.modules")


def test_they_work_with_numpy_alone():
    run("""
        import pickle, sys
        sys.modules.update(sklearn=None, pandas=None, scipy=None)
        import numpy as np, warpmill
        X = np.linspace(-1, 1, 60)[:, None]
        for kind, y in (warpmill.MLPClassifier, X[:, 0] > 0), (warpmill.MLPRegressor, X[:, 0] * 9):
            estimator = kind(16, recipe="auto").set_params(random_state=0)
            assert "(hidden_layer_sizes=16, random_state=0, recipe='auto')" in repr(estimator)
            assert 0.9 < pickle.loads(pickle.dumps(estimator.fit(X, y))).score(X, y) <= 1
    """)


@pytest.mark.parametrize("recipe", ["auto", "sklearn"])
def test_only_verbose_prints(recipe, capsys):
    estimator = MLPClassifier(4, max_iter=2, recipe=recipe).fit(X, Y)
    assert capsys.readouterr().out == ""
    estimator.set_params(verbose=True).fit(X, Y)
    printed = capsys.readouterr().out
    assert "48 rows" in printed and "epoch 2: loss" in printed


@pytest.mark.parametrize(
    "params", [{"recipe": "auto"}, {"n_iter_no_change": np.inf}], ids=["auto", "sklearn"]
)
def test_ctrl_c_from_another_thread_ends_an_endless_fit_and_keeps_the_model(params):
    estimator = MLPRegressor(4, max_iter=1, device="cpu", **params).fit(X, Y)
    before = estimator.predict(X)
    # The timer's thread can only run if `fit` lets go of the GIL.
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            estimator.set_params(max_iter=10**9).fit(X, Y)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, handler)
    assert_array_equal(estimator.predict(X), before)


def test_divergence_is_an_exception():
    with pytest.raises(ValueError, match="learning rate"):
        MLPRegressor(solver="sgd", learning_rate_init=1e6).fit(X * 1e6, Y)


@pytest.mark.parametrize("recipe", ["auto", "sklearn"])
def test_the_same_seed_gives_the_same_bits(recipe):
    one, same, other = (
        MLPClassifier(4, max_iter=3, recipe=recipe, random_state=seed).fit(X, Y).predict_proba(X)
        for seed in (1, 1, 2)
    )
    assert np.array_equal(one, same) and not np.array_equal(one, other)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_predicts_and_fits():
    estimator = MLPRegressor(max_iter=2, random_state=0, device="cpu").fit(X, Y)
    wanted = estimator.predict(X)

    def child():
        assert_array_equal(estimator.predict(X), wanted)
        assert_array_equal(estimator.fit(X, Y).predict(X), wanted)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="cards are simulated on Linux")
@pytest.mark.parametrize(
    "params", [{"recipe": "auto"}, {"early_stopping": True, "alpha": 1}], ids=["auto", "sklearn"]
)
def test_a_simulated_card_agrees_with_the_cpu(params):
    card, cpu = (
        MLPClassifier(8, max_iter=2, random_state=0, device=device, **params).fit(X, Y)
        for device in ("sim:h100", "cpu")
    )
    assert_allclose(card.loss_curve_, cpu.loss_curve_, rtol=1e-3)
    assert_allclose(card.predict_proba(X), cpu.predict_proba(X), atol=1e-3)
    moved = pickle.loads(pickle.dumps(card)).set_params(device="cpu")
    assert_allclose(moved.predict_proba(X), card.predict_proba(X), atol=1e-4)


def test_a_device_that_cannot_be_had_is_an_error():
    with pytest.raises(RuntimeError):
        MLPRegressor(device="cuda:99").fit(X, Y)
