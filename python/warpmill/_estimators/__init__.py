"""Estimators with scikit-learn's interface. They need only NumPy."""

from warpmill._estimators.classifier import MLPClassifier
from warpmill._estimators.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
