"""Runs many Gaussian rows through the same ReLU networks with warpmill and inference runtimes.

A case is a network's widths (32-64-64-64-3), or the name of a set of them.

warpmill gets all the rows in one call. A runtime first tries several sizes of batch, both with all
cores on each batch and, as RUNTIME:streams, with a batch on each core, and keeps the fastest. They
then run in turn. Everyone's outputs must agree with the same network's in `f64`.
"""

import sys
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from arena import (
    Contestant,
    ask_all,
    build,
    common_arguments,
    contestants,
    job_directory,
    lead,
    regression,
)
from job import Job
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper, save

# Each layer's weights, a row for each output, and its bias.
Layers = list[tuple[NDArray[np.float32], NDArray[np.float32]]]

SETS = {
    "narrow": ["32-64-64-64-3", "13-64-64-1", "30-128-128-128-1", "27-50-70-50-2"],
    "wide": ["784-256-256-10", "784-1000-1000-10"],
    "wide-neighbours": ["100-300-300-300-1", "512-512-512-16", "1024-2048-1024-100"],
}
RUNTIMES = ["onnxruntime", "onnxruntime:streams", "openvino", "openvino:streams"]
BATCHES = [128, 512, 2048, 8192]
# The rows are a power of two, and take about this much work.
FLOPS, LEAST_ROWS, MOST_ROWS = 1e10, 2048, 65_536
# The largest root-mean-square error, relative to the outputs. `f32` gives under 1e-6, bf16 3e-3.
TOLERANCE = 1e-5


def random_layers(job: Job, random: np.random.Generator) -> Layers:
    return [
        (
            random.normal(0, (2 / inputs) ** 0.5, (outputs, inputs)).astype(np.float32),
            random.normal(0, 0.1, outputs).astype(np.float32),
        )
        for inputs, outputs in pairwise(job.widths)
    ]


def reference(layers: Layers, x: NDArray[np.float32]) -> NDArray[np.float64]:
    values: NDArray[Any] = x.astype(np.float64)
    for number, (weight, bias) in enumerate(layers):
        values = (np.maximum(values, 0) if number else values) @ weight.T + bias
    return values


def write_network(directory: Path, job: Job, layers: Layers) -> None:
    """As arrays, and as the graph that PyTorch would export."""
    nodes, tensors, source = [], [], "x"
    for number, layer in enumerate(layers):
        names = [f"{number}.weight", f"{number}.bias"]
        for name, values in zip(names, layer, strict=True):
            values.astype("<f4").tofile(directory / name)
            tensors.append(numpy_helper.from_array(values, name))
        sums = "y" if number + 1 == len(layers) else f"{number}.sums"
        nodes.append(helper.make_node("Gemm", [source, *names], [sums], transB=1))
        if sums != "y":
            source = f"{number}.output"
            nodes.append(helper.make_node("Relu", [sums], [source]))
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])
        for name, width in (("x", job.widths[0]), ("y", job.widths[-1]))
    )
    graph = helper.make_graph(nodes, "mlp", [x], [y], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    save(model, directory / "model.onnx")


def fastest_settings(
    players: list[Contestant], rows: int, batches: list[int]
) -> list[tuple[Contestant, int]]:
    """The contestants with their batches, and of each runtime only the faster variant."""
    trials: dict[str, list[tuple[float, Contestant, int]]] = {}
    for player in players:
        for batch in batches if player.is_peer else [rows]:
            # The first call compiles and allocates.
            seconds = min(player.ask("predict", batch) for _ in range(3)) / batch
            trials.setdefault(player.name.removesuffix(":streams"), []).append(
                (seconds, player, batch)
            )
    return [min(tried, key=lambda trial: trial[0])[1:] for tried in trials.values()]


def compare(case: str, players: list[Contestant], batches: list[int], rounds: int) -> None:
    job, random = regression(case), np.random.default_rng(0)
    rows = min(max(2 ** round(np.log2(FLOPS / (2 * job.weights))), LEAST_ROWS), MOST_ROWS)
    batches = [batch for batch in batches if rows % batch == 0] or [rows]
    x, layers = (
        random.standard_normal((rows, job.widths[0]), np.float32),
        random_layers(job, random),
    )
    y = reference(layers, x)
    with job_directory(job, (x[:1], y[:1]), (x, y)) as directory:
        write_network(directory, job, layers)
        ask_all(players, "load", directory)
        ask_all(players, "start")
        chosen = fastest_settings(players, rows, batches)
        turns = [
            [player.ask("predict", batch) * rows / batch for player, batch in chosen]
            for _ in range(rounds)
        ]
        players = [player for player, _ in chosen]
        errors = np.sqrt(np.array(ask_all(players, "score")) / (y**2).mean())

    times = [median(column) for column in zip(*turns, strict=True)]
    print(f"{case}: {rows} rows, {rounds} rounds   {lead(players, times)}")
    for (player, batch), seconds, error in zip(chosen, times, errors, strict=True):
        line = f"  {player.name:20} {seconds * 1e3:8.2f} ms {seconds / times[0]:5.2f}x"
        line += f" {2e-9 * job.weights * rows / seconds:7.1f} GFLOP/s"
        print(f"{line}   batch {batch:5}   error {error:.0e}", flush=True)
    if not (errors < TOLERANCE).all():
        sys.exit("the outputs do not agree")


def main() -> None:
    parser = common_arguments(__doc__, rounds=11)
    parser.add_argument(
        "--cases", nargs="+", default=list(SETS), help=f"{', '.join(SETS)} or WIDTHS"
    )
    parser.add_argument("--contestants", nargs="+", default=["warpmill", *RUNTIMES])
    parser.add_argument(
        "--batches", nargs="+", type=int, default=BATCHES, help="powers of two for runtimes to try"
    )
    options = parser.parse_args()
    if not options.no_build:
        build(options.contestants)

    with contestants(options.contestants) as players:
        for name in options.cases:
            for case in SETS.get(name, [name]):
                compare(case, players, options.batches, options.rounds)


main()
