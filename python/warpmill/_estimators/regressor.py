"""`MLPRegressor`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from warpmill._estimators.base import PARAMETERS, BaseMLP
from warpmill._estimators.compat import RegressorMixin
from warpmill._estimators.labels import Labels, as_values


@dataclass(repr=False, eq=False, kw_only=True)
class MLPRegressor(RegressorMixin, BaseMLP):
    __doc__ = f"""Predicts a quantity for each row, or several.
{PARAMETERS}    loss : "squared_error" or None
        A training parameter, as in scikit-learn.
    """
    __module__ = "warpmill"

    loss: str | None = None

    _classifies = False

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> "MLPRegressor":
        """Trains for one more epoch, on these rows."""
        return self._fit(X, y, sample_weight, is_partial=True)

    def predict(self, X: Any) -> np.ndarray:
        """The quantity for each row, or a row of them, in y's own units."""
        values = self._values(X)
        return values.ravel() if self.n_outputs_ == 1 else values

    def _labels(self, y: np.ndarray, classes: Any, goes_on: bool, partial: bool) -> Labels:
        return Labels(as_values(y))
