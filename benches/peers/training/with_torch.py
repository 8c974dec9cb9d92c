"""PyTorch at its fastest on a CPU: fused Adam, denormals flushed, and no data loader."""

from itertools import pairwise

import torch
from job import MOST_CALLS, Job, Rows, read_job, serve
from torch import nn

# Before any worker thread exists, so that they all inherit the mode.
torch.set_flush_denormal(True)


class Torch:
    def __init__(self, job: Job, train: Rows, test: Rows) -> None:
        self.job = job
        self.x, self.y, self.test_x, self.test_y = map(torch.from_numpy, (*train, *test))
        self.y = self.y.long() if self.job.classifies else self.y
        self.loss = nn.CrossEntropyLoss() if self.job.classifies else nn.MSELoss()

    def start(self, seed: int) -> None:
        torch.manual_seed(seed)
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(self.job.widths):
            linear = nn.Linear(inputs, outputs)
            nn.init.normal_(linear.weight, std=inputs**-0.5)
            nn.init.zeros_(linear.bias)
            layers += [
                linear,
                nn.ReLU(inplace=True) if self.job.activation == "relu" else nn.Tanh(),
            ]
        self.network = nn.Sequential(*layers[:-1])
        self.adam = torch.optim.Adam(self.network.parameters(), fused=True)

    def epoch(self) -> None:
        for rows in torch.randperm(len(self.x)).split(self.job.batch):
            self.adam.zero_grad()
            self.loss(
                self.network(self.x.index_select(0, rows)), self.y.index_select(0, rows)
            ).backward()
            self.adam.step()

    @torch.inference_mode()
    def score(self) -> float:
        outputs = self.network(self.test_x)
        if self.job.classifies:
            return float((outputs.argmax(1) == self.test_y).float().mean())
        return float(((outputs - self.test_y) ** 2).mean())

    @torch.inference_mode()
    def predict(self, rows: int) -> int:
        batches = self.test_x[: rows * MOST_CALLS].split(rows)
        for batch in batches:
            self.network(batch)
        return len(batches)


if __name__ == "__main__":
    serve(lambda directory: Torch(*read_job(directory)))
