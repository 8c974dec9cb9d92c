"""`coefs_` and `intercepts_`."""

from typing import Any

import numpy as np


class LayerArrays(list[np.ndarray]):
    """Copies of a network's arrays. Assigning one changes the network; writing into one fails."""

    def __init__(self, estimator: Any, name: str, arrays: list[np.ndarray]) -> None:
        super().__init__(arrays)
        self._estimator, self._name = estimator, name
        for array in arrays:
            array.flags.writeable = False

    def __setitem__(self, index: Any, value: Any) -> None:
        arrays = list(getattr(self._estimator, self._name))
        arrays[index] = value
        setattr(self._estimator, self._name, arrays)
        super().__setitem__(slice(None), getattr(self._estimator, self._name))

    def __reduce__(self) -> Any:
        # A copy is an ordinary list, with no tie to the estimator.
        return list, (list(self),)
