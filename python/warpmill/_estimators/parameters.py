"""Which recipe the parameters ask for, and whether their values can be used."""

from collections.abc import Callable, Collection
from math import inf
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class Parameter(NamedTuple):
    """One of scikit-learn's training parameters."""

    default: Any
    wanted: str
    accepts: Callable[[Any], bool]


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and 1 <= int(value) < 2**63


def _count(default: int) -> Parameter:
    return Parameter(default, "a whole number, 1 or more", _is_count)


def _number(default: float, wanted: str, holds: Callable[[float], bool]) -> Parameter:
    return Parameter(default, wanted, lambda it: isinstance(it, Real) and holds(float(it)))


def _positive(default: float) -> Parameter:
    return _number(default, "a number above 0", lambda it: 0 < it < inf)


def _not_negative(default: float) -> Parameter:
    return _number(default, "a number, 0 or more", lambda it: 0 <= it < inf)


def _fraction(default: float) -> Parameter:
    return _number(default, "at least 0 and less than 1", lambda it: 0 <= it < 1)


def _flag(default: bool) -> Parameter:
    return Parameter(default, "True or False", lambda it: isinstance(it, bool | np.bool_))


def _choice(*names: str) -> Parameter:
    wanted = " or ".join(map(repr, names))
    return Parameter(names[0], wanted, lambda it: isinstance(it, str) and it in names)


def _widths(value: Any) -> list[Any]:
    # An iterator would be empty by the time that it has been checked.
    return list(value) if isinstance(value, Collection) else [value]


TRAINING = {
    "hidden_layer_sizes": Parameter(
        (100,), "whole numbers, 1 or more", lambda it: all(map(_is_count, _widths(it)))
    ),
    "activation": _choice("relu", "tanh", "logistic", "identity"),
    "solver": _choice("adam", "sgd"),
    "loss": _choice("squared_error"),
    "alpha": _not_negative(1e-4),
    "batch_size": Parameter(
        "auto",
        "'auto' or a whole number, 1 or more",
        lambda it: it == "auto" if isinstance(it, str) else _is_count(it),
    ),
    "learning_rate": _choice("constant", "invscaling", "adaptive"),
    "learning_rate_init": _positive(1e-3),
    "power_t": _not_negative(0.5),
    "max_iter": _count(200),
    "shuffle": _flag(True),
    "tol": _not_negative(1e-4),
    "warm_start": _flag(False),
    "momentum": _fraction(0.9),
    "nesterovs_momentum": _flag(True),
    "early_stopping": _flag(False),
    "validation_fraction": _fraction(0.1),
    "beta_1": _fraction(0.9),
    "beta_2": _fraction(0.999),
    "epsilon": _positive(1e-8),
    "n_iter_no_change": Parameter(
        10,
        "a whole number, 1 or more, or infinity",
        lambda it: _is_count(it) or isinstance(it, float) and it == inf,
    ),
    "max_fun": _count(15000),
}

# Those that can overrule a part of the automatic recipe.
_AUTO = {
    "hidden_layer_sizes",
    "activation",
    "loss",
    "alpha",
    "n_iter_no_change",
    "batch_size",
    "learning_rate_init",
    "max_iter",
    "shuffle",
    "warm_start",
    "beta_1",
    "beta_2",
    "epsilon",
}


def recipe_of(estimator: Any) -> str:
    """The recipe that was asked for, or else the one that the parameters imply."""
    if isinstance(estimator.recipe, str):
        return estimator.recipe
    return "auto" if all(getattr(estimator, name, None) is None for name in TRAINING) else "sklearn"


def resolve(estimator: Any, implied: str) -> dict[str, Any]:
    """The settings for the estimator's recipe, or else for the `implied` one.

    None leaves a choice to the automatic recipe.
    """
    owner, recipe = type(estimator).__name__, estimator.recipe
    values = {name: getattr(estimator, name, None) for name in TRAINING}
    given = [name for name, value in values.items() if value is not None]
    if recipe is not None and not _choice("auto", "sklearn").accepts(recipe):
        raise ValueError(f"{owner} does not support recipe={recipe!r}; use 'auto' or 'sklearn'")
    recipe = recipe or implied
    for name in given:
        value, parameter = values[name], TRAINING[name]
        if not parameter.accepts(value):
            raise ValueError(f"{owner} does not support {name}={value!r}; use {parameter.wanted}")
        if recipe == "auto" and name not in _AUTO:
            raise ValueError(
                f"{owner} does not support {name} with recipe='auto'; leave it out, or use "
                "recipe='sklearn'"
            )
    if recipe == "sklearn":
        values |= {name: it.default for name, it in TRAINING.items() if name not in given}
    if values["hidden_layer_sizes"] is not None:
        values["hidden_layer_sizes"] = _widths(values["hidden_layer_sizes"])
    if values["batch_size"] == "auto":
        values["batch_size"] = None
    if not isinstance(estimator.verbose, Integral | np.bool_):
        raise ValueError(f"{owner} does not support verbose={estimator.verbose!r}; use True")
    seed = _seed(estimator.random_state, owner)
    return values | {"recipe": recipe, "seed": seed, "verbose": bool(estimator.verbose)}


def _seed(state: Any, owner: str) -> int:
    if isinstance(state, Integral) and 0 <= int(state) < 2**64:
        return int(state)
    if state is None or state is np.random or isinstance(state, np.random.RandomState):
        return int((state or np.random).randint(2**31 - 1))
    raise ValueError(
        f"{owner} does not support random_state={state!r}; use None, a whole number, 0 or more, "
        "or a numpy.random.RandomState"
    )
