"""y and the weights, in the form that the native module reads."""

from typing import Any, NamedTuple

import numpy as np

from warpmill._estimators.compat import DataConversionWarning, warn
from warpmill._estimators.features import contiguous, is_sparse, names_of


class Labels(NamedTuple):
    """A class's index for each row, or else a row of flags or quantities."""

    values: np.ndarray
    classes: np.ndarray | None = None
    class_weights: list[float] | None = None
    is_balanced: bool = False


def names_of_labels(y: Any) -> list[str] | None:
    """What a file would call y's columns."""
    name = getattr(y, "name", None)
    return [name] if isinstance(name, str) else names_of(y)


def as_array(y: Any, rows: int) -> np.ndarray:
    """y with no gap in it, and with one dimension unless it has several columns."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    gaps = np.asarray(y.isna()) if hasattr(y, "isna") else np.ma.getmask(y)
    y = np.asarray(y.toarray() if is_sparse(y) else y)
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(f"y has the shape {y.shape}; give a label, or a row of them, for each row")
    if len(y) != rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {rows} and {len(y)}")
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported in y")
    if not gaps.any() and y.dtype.kind in "fOmM":
        gaps = np.not_equal(y, y) | (np.equal(y, None) if y.dtype == object else False)  # type: ignore[call-overload]
    for what, found in ("NaN", gaps), ("infinity", y.dtype.kind == "f" and np.isinf(y)):
        if np.any(found):
            row = np.argwhere(found)[0, 0]
            raise ValueError(f"y contains {what}, first in row {row}; leave out such rows")
    if y.ndim == 2 and y.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected; use y.ravel()"
        warn(message, DataConversionWarning)
        return y[:, 0]
    return y


def as_values(y: np.ndarray) -> np.ndarray:
    """A row of numbers for each row of y."""
    if y.dtype.kind in "mM":
        raise ValueError("y has dates or times; convert them to numbers in a unit of your choice")
    return contiguous(y.reshape(len(y), -1), np.float64)


def find_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes, sorted, and each row's index among them."""
    try:
        classes, indices = np.unique(y, return_inverse=True)
    except TypeError:
        raise ValueError("Unknown label type: y mixes values that cannot be sorted") from None
    if classes.dtype == object and not isinstance(classes[0], str):
        # scikit-learn's metrics refuse numbers that are held as objects.
        numbers = np.array(classes.tolist())
        classes = numbers if numbers.dtype.kind in "biuf" and numbers.ndim == 1 else classes
    if classes.dtype.kind == "f" and np.any(classes != np.floor(classes)):
        raise ValueError("Unknown label type: continuous. For quantities, use MLPRegressor")
    return classes, indices


def find_indices(found: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The index in `classes` of each class that was `found`."""
    index = {label: at for at, label in enumerate(classes.tolist())}
    unknown = [label for label in found.tolist() if label not in index]
    if unknown:
        raise ValueError(f"y has classes that are not in classes_ {classes}: {unknown[:10]}")
    return np.array([index[label] for label in found.tolist()])


def class_names(classes: np.ndarray) -> list[str]:
    """The classes as a table spells them."""
    return [it.decode(errors="replace") if isinstance(it, bytes) else str(it) for it in classes]


def as_weights(weights: Any, rows: int) -> np.ndarray | None:
    """A weight for each row."""
    if weights is None:
        return None
    weights = np.asarray(weights, dtype=np.float64)
    weights = np.full(rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but X has {rows} rows")
    if not weights.any():
        raise ValueError("every sample_weight is zero; at least one row needs more")
    return contiguous(weights, np.float64)
