"""scikit-learn's MLP in `f32`, with no penalty on the weights and no checks of the input."""

import numpy as np
import sklearn
from job import MOST_CALLS, Job, Rows, read_job, serve
from sklearn.neural_network import MLPClassifier, MLPRegressor

sklearn.set_config(assume_finite=True, skip_parameter_validation=True)


class Sklearn:
    def __init__(self, job: Job, train: Rows, test: Rows) -> None:
        self.job, self.x, self.test_x = job, train[0], test[0]
        # It wants a single output's targets as a vector.
        self.y, self.test_y = train[1].squeeze(), test[1].squeeze()

    def start(self, seed: int) -> None:
        self.network = (MLPClassifier if self.job.classifies else MLPRegressor)(
            hidden_layer_sizes=self.job.widths[1:-1],
            activation=self.job.activation,
            batch_size=self.job.batch,
            alpha=0,
            random_state=np.random.RandomState(seed),
        )

    def epoch(self) -> None:
        classes = {"classes": np.arange(self.job.widths[-1])} if self.job.classifies else {}
        self.network.partial_fit(self.x, self.y, **classes)

    def score(self) -> float:
        predict = self.network.predict_proba if self.job.classifies else self.network.predict
        return self.job.score(predict(self.test_x), self.test_y)

    def predict(self, rows: int) -> int:
        starts = range(0, len(self.test_x), rows)[:MOST_CALLS]
        for first in starts:
            self.network.predict(self.test_x[first : first + rows])
        return len(starts)


serve(lambda directory: Sklearn(*read_job(directory)))
