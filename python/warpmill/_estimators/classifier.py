"""`MLPClassifier`."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any

import numpy as np

from warpmill._estimators.base import PARAMETERS, BaseMLP
from warpmill._estimators.compat import ClassifierMixin
from warpmill._estimators.labels import Labels, as_values, find_classes, find_indices


@dataclass(repr=False, eq=False, kw_only=True)
class MLPClassifier(ClassifierMixin, BaseMLP):
    __doc__ = f"""Predicts a class for each row, or several yes-or-no labels.
{PARAMETERS}    class_weight : dict, "balanced" or None
        A weight for each class; those not named have 1. "balanced" gives all classes equal totals.
    """
    __module__ = "warpmill"

    class_weight: Mapping[Any, float] | str | None = None

    _classifies = True

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None
    ) -> "MLPClassifier":
        """Trains for one more epoch, on these rows. The first call needs all the `classes`."""
        return self._fit(X, y, sample_weight, is_partial=True, classes=classes)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest of `classes_` for each row, or 0 or 1 for each yes-or-no label."""
        probabilities = self._values(X)
        if self._model.has_flags:
            return (probabilities > 0.5).astype(np.int64)
        return self.classes_[probabilities.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, for each row."""
        return self._values(X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The natural logarithm of `predict_proba`."""
        return np.log(self._values(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _labels(self, y: np.ndarray, classes: Any, goes_on: bool, partial: bool) -> Labels:
        if partial and not goes_on and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        if goes_on and self._model.has_flags != (y.ndim == 2):
            raise ValueError("y must have as many columns as it had in the first fit")
        if y.ndim == 2:
            return self._flags(y)
        found, indices = find_classes(y)
        known = found if classes is None else find_classes(np.asarray(classes))[0]
        if goes_on:
            must_agree = classes is not None or not partial
            if must_agree and set(known.tolist()) != set(self.classes_.tolist()):
                cause = "classes" if partial else "with warm_start, y's classes"
                raise ValueError(f"{cause} must be those of the first fit, {self.classes_}")
            known = self.classes_
        if len(known) < 2:
            raise ValueError(f"y has only one class, {known[0]}, so there is nothing to learn")
        indices = find_indices(found, known)[indices].astype(np.uint32)
        return Labels(indices, known, *self._class_weights(known, partial))

    def _flags(self, y: np.ndarray) -> Labels:
        if y.dtype.kind not in "biufO" or not ((y == 0) | (y == 1)).all():
            raise ValueError("Unknown label type: a y of several columns may have only 0 and 1")
        if self.class_weight is not None:
            raise ValueError("class_weight needs one class a row; sample_weight weighs any rows")
        return Labels(as_values(y), np.arange(y.shape[1]))

    def _class_weights(self, classes: np.ndarray, partial: bool) -> tuple[list[float] | None, bool]:
        weights, known = self.class_weight, classes.tolist()
        if weights is None:
            return None, False
        if isinstance(weights, Mapping):
            if not all(isinstance(it, Real) and 0 <= float(it) < inf for it in weights.values()):
                raise ValueError(f"class_weight={weights!r} needs finite numbers, 0 or more")
            # A fold may lack a rare class, but then the weights name every other one.
            unknown = [label for label in weights if label not in known]
            if unknown and any(label not in weights for label in known):
                raise ValueError(f"class_weight has {unknown}, but the classes are {classes}")
            return [weights.get(label, 1.0) for label in known], False
        if not (isinstance(weights, str) and weights == "balanced"):
            raise ValueError(f"class_weight={weights!r} is not supported; use a dict or 'balanced'")
        if partial:
            raise ValueError("partial_fit does not support class_weight='balanced'; use a dict")
        return None, True
