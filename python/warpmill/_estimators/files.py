"""What a model file keeps for Python: the parameters, the columns and the type of the classes."""

import json
from typing import Any

import numpy as np

from warpmill import _native
from warpmill._estimators.labels import class_names
from warpmill._estimators.parameters import TRAINING


def describe(estimator: Any) -> str:
    """The note that `restore` reads."""
    params = {name: getattr(estimator, name, None) for name in [*TRAINING, "recipe"]}
    classes = getattr(estimator, "classes_", None)
    note = {
        "params": {name: value for name, value in params.items() if value is not None},
        "recipe": estimator.recipe_,
        "names": estimator._names,
        "reorders": estimator._reorders,
        "width": estimator.n_features_in_,
        "class_type": None if classes is None else classes.dtype.str,
    }
    return json.dumps(note, default=lambda value: np.asarray(value).tolist())


def restore(model: _native.FittedModel, classifies: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parameters and the attributes of the estimator that `model` was read for."""
    preprocessing = json.loads(model.preprocessing)
    schema = preprocessing["schema"]
    # A table that the command line learnt is matched by name, as the command line matches it.
    note = {
        "params": {},
        "recipe": "auto" if model.is_auto else "sklearn",
        "names": schema["inputs"] if schema and schema["has_header"] else None,
        "reorders": True,
        "width": preprocessing["columns"],
        "class_type": None,
    } | json.loads(model.note or "{}")
    attributes = {
        "recipe_": note["recipe"],
        "n_features_in_": note["width"],
        "_names": note["names"],
        "_reorders": note["reorders"],
        "_progress": None,
    }
    if classifies:
        names, dtype = model.classes, note["class_type"]
        attributes["classes_"] = _classes(names, dtype) if names else np.arange(model.outputs)
    params = {
        name: tuple(it) if isinstance(it, list) else it for name, it in note["params"].items()
    }
    return params, attributes


def _classes(names: list[str], dtype: str | None) -> np.ndarray:
    """The classes in their own type, or else in the first that spells them as the file does."""
    for candidate in [dtype] if dtype else [bool, np.int64, np.float64]:
        try:
            values: Any = (
                [name == "True" for name in names] if np.dtype(candidate) == bool else names
            )
            classes = np.array(values).astype(candidate)
        except (ValueError, OverflowError):
            continue
        if class_names(classes) == names:
            return classes
    return np.array(names, dtype=object)
