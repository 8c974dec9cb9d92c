"""What the classifier and the regressor share."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from warpmill import _native
from warpmill._estimators import features, files, labels, parameters
from warpmill._estimators.compat import BaseEstimator, ConvergenceWarning, NotFittedError, warn
from warpmill._estimators.layers import LayerArrays

if TYPE_CHECKING:
    import torch

Self = TypeVar("Self", bound="BaseMLP")

# The first rows of a stream fix its preprocessing for good, so a few of them are not given any.
FEWEST_ROWS_TO_PREPROCESS = 100

PARAMETERS = """
    With no training parameter, it uses the recipe of `warpmill train --auto`, which chooses the
    preprocessing, the networks and the schedule from the data. With any of them, it trains as
    scikit-learn's estimator of this name does, and the others take scikit-learn's defaults.

    Parameters
    ----------
    hidden_layer_sizes, activation, solver, alpha, batch_size, learning_rate, learning_rate_init, \
power_t, max_iter, shuffle, tol, warm_start, momentum, nesterovs_momentum, early_stopping, \
validation_fraction, beta_1, beta_2, epsilon, n_iter_no_change, max_fun
        The training parameters, as in scikit-learn. None means not given. `solver` is "adam" or
        "sgd".
    recipe : {"auto", "sklearn"} or None
        Insists on one recipe. With "auto", the parameters that are given overrule their part of it.
    random_state : int, numpy.random.RandomState or None
        A number gives the same bits each time, on one device.
    verbose : bool
        Prints what was read and chosen, and a line for each epoch.
    device : str, warpmill.Device or None
        Where to train and predict, such as "cpu" or "cuda:1". None is the fastest card, or else
        the CPU.
"""


@dataclass(repr=False, eq=False)
class BaseMLP(BaseEstimator):
    """A multilayer perceptron, or an ensemble of them, with its preprocessing."""

    hidden_layer_sizes: Sequence[int] | int | None = None
    activation: str | None = None
    _: KW_ONLY
    solver: str | None = None
    alpha: float | None = None
    batch_size: int | str | None = None
    learning_rate: str | None = None
    learning_rate_init: float | None = None
    power_t: float | None = None
    max_iter: int | None = None
    shuffle: bool | None = None
    random_state: int | np.random.RandomState | None = None
    tol: float | None = None
    verbose: bool | int = False
    warm_start: bool | None = None
    momentum: float | None = None
    nesterovs_momentum: bool | None = None
    early_stopping: bool | None = None
    validation_fraction: float | None = None
    beta_1: float | None = None
    beta_2: float | None = None
    epsilon: float | None = None
    n_iter_no_change: int | float | None = None
    max_fun: int | None = None
    recipe: str | None = None
    device: "str | _native.Device | None" = None

    _classifies: ClassVar[bool]

    def fit(self: Self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains on X, an array or a pandas frame, and returns the estimator.

        After an error or Ctrl-C the estimator is as it was before.
        """
        return self._fit(X, y, sample_weight, is_partial=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model file, which `load` and `warpmill predict` read."""
        self._fitted().write(path, files.describe(self))

    @classmethod
    def load(cls: type[Self], path: str | os.PathLike[str], device: Any = None) -> Self:
        """The estimator in a file from `save` or from `warpmill train`."""
        model = _native.FittedModel.read(path, cls._classifies, warn)
        params, attributes = files.restore(model, cls._classifies)
        estimator = cls(device=device).set_params(**params)
        estimator._adopt(model, attributes)
        return estimator

    def to_torch(self) -> "torch.nn.Module":
        """A module that takes raw rows of numbers, with the preprocessing and every member.

        It gives what `predict_proba` does for a classifier, and `predict` for a regressor.
        """
        model = self._fitted()
        from warpmill._estimators.torch_export import export

        return export(model, self._names, self.n_features_in_)

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weights, with a row for each input. An ensemble has none."""
        return LayerArrays(self, "coefs_", [it[0].T for it in self._fitted().layers()])

    @coefs_.setter
    def coefs_(self, coefs: Sequence[Any]) -> None:
        self._set_layers(coefs, self.intercepts_)

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """Each layer's biases. An ensemble has none."""
        return LayerArrays(self, "intercepts_", [it[1] for it in self._fitted().layers()])

    @intercepts_.setter
    def intercepts_(self, intercepts: Sequence[Any]) -> None:
        self._set_layers(self.coefs_, intercepts)

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = parameters.recipe_of(self) == "auto"
        return tags

    def _labels(self, y: np.ndarray, classes: Any, goes_on: bool, partial: bool) -> labels.Labels:
        raise NotImplementedError

    def _fit(
        self: Self, X: Any, y: Any, sample_weight: Any, is_partial: bool, classes: Any = None
    ) -> Self:
        goes_on = self.__sklearn_is_fitted__() and bool(is_partial or self.warm_start)
        implied = self.recipe_ if goes_on else parameters.recipe_of(self)
        may_switch = is_partial and not goes_on and self.recipe is None and implied == "auto"
        if may_switch and features.count_rows(X) < FEWEST_ROWS_TO_PREPROCESS:
            implied = "sklearn"
            warn(
                f"the first partial_fit has fewer than {FEWEST_ROWS_TO_PREPROCESS} rows, too few "
                "for the automatic recipe, so scikit-learn's is used; give more rows, or set recipe"
            )
        settings = parameters.resolve(self, implied)
        if is_partial and settings["early_stopping"]:
            raise ValueError("partial_fit does not support early_stopping=True")
        if goes_on:
            self._check_network(settings)
            preprocesses, (table, names) = False, self._like_training(X)
        else:
            is_frame, names = features.is_frame(X), features.names_of(X)
            preprocesses = settings["recipe"] == "auto" or (
                is_frame and not features.has_only_numbers(X)
            )
            is_table = is_frame and preprocesses
            table = features.as_columns(X, is_new=True) if is_table else features.as_matrix(X)
        rows, width = features.shape_of(table)
        targets = self._labels(labels.as_array(y, rows), classes, goes_on, is_partial)
        if settings["recipe"] == "sklearn" and (settings["batch_size"] or 0) > rows:
            warn(f"batch_size is more than the {rows} rows, so each batch has them all")
        known = targets.classes if targets.values.ndim == 1 else None
        data = {
            "features": table,
            "names": names,
            "labels": targets.values,
            "classes": None if known is None else labels.class_names(known),
            "label_names": labels.names_of_labels(y),
            "weights": labels.as_weights(sample_weight, rows),
        }
        settings |= {
            "classifies": self._classifies,
            "preprocesses": preprocesses,
            "is_partial": is_partial,
            "class_weights": targets.class_weights,
            "is_balanced": targets.is_balanced,
        }
        start = (self._model, self._progress) if goes_on else None
        model, report = _native.fit(data, settings, self.device, start, warn)

        attributes = self._history(report, goes_on)
        attributes["recipe_"] = settings["recipe"]
        if not goes_on:
            attributes |= {"n_features_in_": width, "_names": names, "_reorders": False}
            attributes |= {"classes_": targets.classes} if self._classifies else {}
        self._adopt(model, attributes)
        if report["is_unconverged"]:
            warn(
                f"training had not converged after max_iter={settings['max_iter']} epochs",
                ConvergenceWarning,
            )
        return self

    def _check_network(self, settings: dict[str, Any]) -> None:
        model = self._model
        for name, fitted in ("hidden_layer_sizes", model.hidden), ("activation", model.activation):
            if getattr(self, name) is not None and model.hidden and settings[name] != fitted:
                raise ValueError(f"the fitted network has {name}={fitted!r}, which cannot change")

    def _history(self, report: dict[str, Any], goes_on: bool) -> dict[str, Any]:
        before = vars(self) if goes_on else {}
        progress, losses, scores = report["progress"], report["losses"], report["scores"]
        scores = (before.get("validation_scores_") or []) + scores if scores else None
        return {
            "_progress": progress,
            "loss_curve_": before.get("loss_curve_", []) + losses,
            "loss_": losses[-1],
            "n_iter_": len(losses),
            "t_": progress["rows_seen"],
            "best_loss_": None if scores else progress["best_loss"],
            "validation_scores_": scores,
            "best_validation_score_": progress["best_score"] if scores else None,
            "notes_": report["notes"],
        }

    def _adopt(self, model: _native.FittedModel, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        self._model = model
        self.n_layers_, self.n_outputs_ = len(model.hidden) + 2, model.outputs
        self.out_activation_ = model.out_activation
        if self._names is None:
            self.__dict__.pop("feature_names_in_", None)
        else:
            self.feature_names_in_ = np.array(self._names, dtype=object)

    def _fitted(self) -> _native.FittedModel:
        try:
            return self._model
        except AttributeError:
            name = type(self).__name__
            raise NotFittedError(f"this {name} is not fitted yet; call fit first") from None

    def _values(self, X: Any) -> np.ndarray:
        """The probabilities or quantities of each row."""
        model = self._fitted()
        # Checking one row in Python would take longer than predicting it.
        if type(X) is np.ndarray and self._names is None:
            values = model.predict_plain(X, self.n_features_in_, self.device, warn)
            if values is not None:
                return values
        table, names = self._like_training(X)
        return model.predict(table, names, self.device, warn)

    def _like_training(self, X: Any) -> tuple[features.Table, list[str] | None]:
        """X and the names of its columns, if those are the ones that the model learnt."""
        owner, names, known = type(self).__name__, features.names_of(X), self._names
        if names is not None and known is not None and names != known:
            if not (self._reorders and set(known) <= set(names) and features.is_frame(X)):
                raise ValueError(features.describe_mismatch(names, known))
            X = X[known]
        elif names is None and known is not None:
            warn(f"X does not have valid feature names, but {owner} was fitted with feature names")
        elif names is not None and known is None:
            warn(f"X has feature names, but {owner} was fitted without feature names")
        is_table = features.is_frame(X) and self._model.reads_tables
        table = features.as_columns(X, is_new=False) if is_table else features.as_matrix(X)
        width, wanted = features.shape_of(table)[1], self.n_features_in_
        if width != wanted:
            raise ValueError(
                f"X has {width} features, but {owner} is expecting {wanted} features as input"
            )
        return table, known

    def _set_layers(self, coefs: Sequence[Any], intercepts: Sequence[Any]) -> None:
        if len(coefs) != len(intercepts):
            raise ValueError(f"the network has {self.n_layers_ - 1} layers of weights")
        layers = [
            (np.array(np.transpose(weight), np.float32, order="C"), np.array(bias, np.float32))
            for weight, bias in zip(coefs, intercepts, strict=True)
        ]
        self._model = self._fitted().with_layers(layers)
