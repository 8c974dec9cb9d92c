"""The model of `warpmill bench image` in PyTorch. It prints the same JSON fields."""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

LEVELS, FEATURES, TABLE_SIZE, BASE, GROWTH = 16, 2, 2**15, 16, 1.5
SECOND_PRIME = 2_654_435_761
STEPS_A_SAMPLE = 10


class HashGrid(nn.Module):
    """Two-dimensional and linear. A lookup for each level is faster than one for all on a CPU."""

    def __init__(self) -> None:
        super().__init__()
        self.resolutions = [int(BASE * GROWTH**level) for level in range(LEVELS)]
        sizes = [min((cells + 1) ** 2, TABLE_SIZE) for cells in self.resolutions]
        tables = [torch.empty(size, FEATURES).uniform_(-1e-4, 1e-4) for size in sizes]
        self.tables = nn.ParameterList(tables)

    def forward(self, positions: Tensor) -> Tensor:
        levels = zip(self.resolutions, self.tables, strict=True)
        return torch.cat([interpolate(positions, cells, table) for cells, table in levels], 1)


def interpolate(positions: Tensor, cells: int, table: Tensor) -> Tensor:
    scaled = positions.T * cells
    cell = scaled.floor()
    (x, y), (u, v) = cell.long(), scaled - cell
    if (cells + 1) ** 2 <= TABLE_SIZE:
        first = x + y * (cells + 1)
        entries = torch.cat([first, first + 1, first + cells + 1, first + cells + 2])
    else:
        top, bottom = y * SECOND_PRIME, (y + 1) * SECOND_PRIME
        entries = torch.cat([x ^ top, (x + 1) ^ top, x ^ bottom, (x + 1) ^ bottom])
        entries &= TABLE_SIZE - 1
    weights = torch.stack([(1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v])
    # Each feature is a plane of its own, so that every pass is over long rows.
    corners = table.T.index_select(1, entries).view(FEATURES, 4, -1)
    return (corners * weights).sum(1).T


def dense(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=inputs**-0.5)
    nn.init.zeros_(layer.bias)
    return layer


def plain_model() -> nn.Module:
    layers = [dense(LEVELS * FEATURES, 64), nn.ReLU(), dense(64, 64), nn.ReLU(), dense(64, 3)]
    return nn.Sequential(HashGrid(), *layers)


def warpmill_model() -> nn.Module:
    import warpmill.torch

    grid = warpmill.nn.HashGrid(
        range(2),
        levels=LEVELS,
        features=FEATURES,
        table_size=TABLE_SIZE,
        base_resolution=BASE,
        growth=GROWTH,
    )
    hidden = warpmill.nn.Dense(64, "relu")
    return warpmill.torch.Network(2, [grid, hidden, hidden, warpmill.nn.Dense(3)])


def read(path: Path) -> tuple[Tensor, Tensor]:
    """The centres of the pixels in the unit square, and their colours."""
    pixels = np.asarray(Image.open(path).convert("RGB"), np.float32) / 255
    ys, xs = ((torch.arange(count) + 0.5) / count for count in pixels.shape[:2])
    return torch.cartesian_prod(ys, xs).flip(1), torch.from_numpy(pixels).view(-1, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", type=Path, required=True, help="the picture")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch", type=int, default=16_384)
    parser.add_argument("--gpu", type=int, default=-1, help="a card's number; -1 is the CPU")
    parser.add_argument("--module", action="store_true", help="use warpmill.torch.Network")
    options = parser.parse_args()

    torch.manual_seed(0)
    device = torch.device("cpu" if options.gpu < 0 else f"cuda:{options.gpu}")
    positions, colours = (tensor.to(device) for tensor in read(options.file))
    model = (warpmill_model() if options.module else plain_model()).to(device)
    adam = torch.optim.Adam(model.parameters(), 0.01, (0.9, 0.99), 1e-15, fused=True)

    times = []
    for done in range(0, options.steps, STEPS_A_SAMPLE):
        steps, start = min(STEPS_A_SAMPLE, options.steps - done), time.perf_counter()
        for _ in range(steps):
            drawn = torch.randint(len(colours), (options.batch,), device=device)
            loss = nn.functional.mse_loss(model(positions[drawn]), colours[drawn])
            adam.zero_grad()
            loss.backward()
            adam.step()
        loss.item()
        times.append((time.perf_counter() - start) / steps)

    with torch.no_grad():
        psnr = -10 * nn.functional.mse_loss(model(positions), colours).log10().item()
    median_ms = 1e3 * statistics.median(times)
    result = {"workload": "image", "device": str(device), "median_ms": median_ms, "psnr": psnr}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
