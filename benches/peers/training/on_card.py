"""PyTorch at its fastest on a GPU: the data on the card, fused Adam, and CUDA graphs."""

from collections.abc import Callable
from copy import deepcopy

import torch
from job import Job, Rows
from with_torch import Torch

Work = Callable[[], object]


def graph_of(work: Work) -> Work:
    """As PyTorch's manual has it: a few runs on a side stream, then the capture."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


class OnCard(Torch):
    """A step takes its rows by a cursor on the card, so a graph's replay needs no other call.

    The training rows are a whole number of batches, and at least three for a graph.
    """

    def __init__(self, job: Job, train: Rows, test: Rows, device: str) -> None:
        super().__init__(job, train, test)
        self.device = torch.device(device)
        self.x, self.y, self.test_x, self.test_y = (
            tensor.to(device) for tensor in (self.x, self.y, self.test_x, self.test_y)
        )
        self.order = torch.arange(len(self.x), device=device).view(-1, job.batch)
        self.cursor = torch.zeros(1, dtype=torch.long, device=device)

    def restart(self, precision: str, graphed: bool) -> None:
        """Makes a new network and optimizer, for `take_steps`."""
        torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
        self.autocast = torch.autocast(
            self.device.type, torch.bfloat16, precision == "bf16", not graphed
        )
        self.start(0)
        self.network.to(self.device)
        self.adam = torch.optim.Adam(self.network.parameters(), fused=True, capturable=graphed)
        self.cursor.zero_()
        self.replay = graph_of(self.learn_at_cursor) if graphed else None

    def learn(self, rows: torch.Tensor) -> None:
        self.adam.zero_grad()
        with self.autocast:
            outputs = self.network(self.x.index_select(0, rows))
            loss = self.loss(outputs, self.y.index_select(0, rows))
        loss.backward()
        self.adam.step()

    def learn_at_cursor(self) -> None:
        self.learn(self.order.index_select(0, self.cursor)[0])
        self.cursor += 1

    def shuffle(self) -> None:
        self.order.view(-1).copy_(torch.randperm(len(self.x), device=self.device))

    def take_steps(self) -> None:
        """Queues an epoch's steps."""
        if self.replay:
            self.cursor.zero_()
            for _ in range(len(self.order)):
                self.replay()
        else:
            for rows in self.order:
                self.learn(rows)

    def inference(self, precision: str, graphed: bool) -> Work:
        """Queues one batch. In bf16 the weights are converted beforehand, and the rows are not."""
        kind = torch.bfloat16 if precision == "bf16" else torch.float32
        network, rows = deepcopy(self.network).to(kind), self.x[: self.job.batch]

        @torch.no_grad()
        def predict() -> None:
            network(rows.to(kind)).float()

        # A graph does not keep the weights that it reads alive.
        self.predicting = network
        return graph_of(predict) if graphed else predict

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
