"""X, in the form that the native module reads: a matrix of numbers, or typed columns."""

import sys
from typing import Any

import numpy as np

# Other types are converted.
NATIVE_TYPES = (np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.uint8))

# Numbers, or codes with their texts and whether those are declared to be categories.
Column = np.ndarray | tuple[np.ndarray, list[str], bool]
Table = np.ndarray | list[Column]


def is_frame(X: Any) -> bool:
    """Whether X is a pandas DataFrame. If so, pandas has been imported."""
    return isinstance(X, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def is_sparse(X: Any) -> bool:
    """Whether X is one of SciPy's sparse matrices or arrays."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def names_of(X: Any) -> list[str] | None:
    """The names of a frame's columns, if they are texts."""
    names = list(getattr(X, "columns", ()))
    texts = [str(name) for name in names if isinstance(name, str)]
    if 0 < len(texts) < len(names):
        raise TypeError(
            "only some of X's column names are strings; convert all with "
            "X.columns = X.columns.astype(str)"
        )
    if len(set(texts)) < len(texts):
        repeated = next(name for name in texts if texts.count(name) > 1)
        raise ValueError(f"X has two columns called {repeated!r}; rename one")
    return texts or None


def describe_mismatch(names: list[str], known: list[str]) -> str:
    """How a frame's `names` differ from those that the model has `known`."""
    lines = ["The feature names should match those that were passed during fit."]
    for what, some, others in ("new", names, set(known)), ("missing", known, set(names)):
        odd = [name for name in some if name not in others]
        lines += [f"These are {what}: {odd[:10]}."] if odd else []
    if len(lines) == 1:
        lines.append("They are in another order; use X[estimator.feature_names_in_].")
    return " ".join(lines)


def contiguous(array: np.ndarray, dtype: Any) -> np.ndarray:
    """`array` as Rust can read it, with no copy if it is so already."""
    return np.require(array, dtype, ["C", "A"])


def count_rows(X: Any) -> int:
    """The rows of an X that has not been checked yet."""
    return (getattr(X, "shape", None) or np.asarray(X).shape or (0,))[0]


def shape_of(table: Table) -> tuple[int, int]:
    """The numbers of rows and of columns."""
    if isinstance(table, np.ndarray):
        return table.shape[0], table.shape[1]
    return len(table[0][0] if isinstance(table[0], tuple) else table[0]), len(table)


def has_only_numbers(frame: Any) -> bool:
    """Whether scikit-learn's own MLP would take the frame."""
    try:
        has_times = any(dtype.kind in "mM" for dtype in frame.dtypes)
        is_declared = any(dtype.name == "category" for dtype in frame.dtypes)
        if has_times or is_declared or frame.isna().to_numpy().any():
            return False
        for at in [at for at, dtype in enumerate(frame.dtypes) if dtype.kind == "O"]:
            frame.iloc[:, at].to_numpy(dtype=np.float64)
    except (TypeError, ValueError):
        return False
    return True


def as_matrix(X: Any) -> np.ndarray:
    """X as contiguous rows. It is copied only if its type or layout makes that necessary."""
    if is_frame(X):
        X = _frame_as_array(X)
    elif is_sparse(X):
        X = X.toarray()
    elif isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    X = np.asarray(X)
    _refuse_complex(X.dtype)
    if X.dtype.kind in "mM":
        raise ValueError("X is an array of dates or times; give those in a pandas DataFrame")
    if X.ndim != 2:
        raise ValueError(
            f"X has the shape {X.shape}, but needs rows and columns. Reshape your data with "
            "X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row, or "
            "X.reshape(len(X), -1) for images"
        )
    _check_size(X.shape)
    try:
        return contiguous(X, X.dtype if X.dtype in NATIVE_TYPES else np.float64)
    except ValueError as error:
        raise ValueError(f"{error}; give text columns in a pandas DataFrame") from None


def as_columns(frame: Any, is_new: bool) -> list[Column]:
    """A frame's columns, with the texts that a CSV file of it would have.

    Booleans are numbers for a model that `is_new`. A fitted one reads their texts as it needs them.
    """
    _check_size(frame.shape)
    return [_column(series, is_new) for _, series in frame.items()]


def _column(series: Any, is_new: bool) -> Column:
    dtype = series.dtype
    _refuse_complex(dtype)
    if dtype.kind == "m":
        series = series.dt.total_seconds()
    if series.dtype.kind in ("biuf" if is_new else "iuf"):
        is_whole = dtype.kind == "i" and not series.hasnans
        values = series.to_numpy(np.int64) if is_whole else _floats(series)
        return contiguous(values, values.dtype)
    codes, values = series.factorize()
    # An index of dates leaves out a time that all of them lack, as `to_csv` does.
    texts = [str(text) for text in (values.astype(str) if dtype.kind == "M" else values)]
    return np.ascontiguousarray(codes, np.int64), texts, dtype.name == "category"


def _floats(data: Any) -> np.ndarray:
    return data.to_numpy(np.float64, na_value=np.nan)


def _frame_as_array(frame: Any) -> np.ndarray:
    for name, dtype in frame.dtypes.items():
        _refuse_complex(dtype)
        if dtype.kind in "mM":
            raise ValueError(f"column {name!r} has dates or times, but the model takes numbers")
    is_plain = all(isinstance(it, np.dtype) and it.kind in "iuf" for it in frame.dtypes)
    return frame.to_numpy() if is_plain else _floats(frame)


def _refuse_complex(dtype: Any) -> None:
    if dtype.kind == "c":
        raise ValueError("Complex data not supported; give the real and imaginary parts apart")


def _check_size(shape: tuple[int, ...]) -> None:
    for size, what in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")
