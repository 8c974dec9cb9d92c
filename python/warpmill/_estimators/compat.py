"""scikit-learn's base classes and exceptions, or small stand-ins where it is not installed."""

import dataclasses
import sys
import warnings
from typing import Any

import numpy as np


class _Estimator:
    """The parameters of an estimator that is a dataclass."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, by name."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields}

    def set_params(self, **params: Any) -> Any:
        """Changes parameters, and returns the estimator."""
        for name in params.keys() - self.get_params().keys():
            raise ValueError(f"{type(self).__name__} has no parameter {name!r}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        params = self.get_params().items()
        changed = [f"{k}={v!r}" for k, v in params if v is not getattr(type(self), k)]
        return f"{type(self).__name__}({', '.join(changed)})"


class _Classifier:
    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows whose prediction is right."""
        predicted = self.predict(X)
        right = predicted == np.reshape(y, predicted.shape)
        return float(np.average(right.reshape(len(right), -1).all(axis=1), weights=sample_weight))


class _Regressor:
    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R2, averaged over the outputs."""
        predicted = self.predict(X)
        y = np.reshape(np.asarray(y, dtype=np.float64), predicted.shape)
        error, variance = (
            np.average((y - guess) ** 2, axis=0, weights=sample_weight)
            for guess in (predicted, np.average(y, axis=0, weights=sample_weight))
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.where(variance > 0, 1 - error / variance, error == 0).mean())


try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import ConvergenceWarning, DataConversionWarning, NotFittedError
except ImportError:
    BaseEstimator, ClassifierMixin, RegressorMixin = _Estimator, _Classifier, _Regressor

    class NotFittedError(ValueError, AttributeError):  # type: ignore[no-redef]
        """The estimator was used before `fit`."""

    class ConvergenceWarning(UserWarning):  # type: ignore[no-redef]
        """The loss was still falling after the last epoch."""

    class DataConversionWarning(UserWarning):  # type: ignore[no-redef]
        """The data had another shape than was expected."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warns at the first line outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


__all__ = [
    "BaseEstimator",
    "ClassifierMixin",
    "ConvergenceWarning",
    "DataConversionWarning",
    "NotFittedError",
    "RegressorMixin",
    "warn",
]
