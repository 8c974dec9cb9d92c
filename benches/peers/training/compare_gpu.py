"""Networks on a GPU: warpmill, eager PyTorch and PyTorch with a CUDA graph, in turn.

Each has the data on the card and Adam fused. The table has the medians of the rounds, at each
precision that the card has, and how many times as long as warpmill each takes.

For MNIST, a round's figure is the median of its epochs after the first, with their shuffling and
validation, divided by their steps. The other cases are those of `warpmill bench network`: a step on
shuffled Gaussian rows with the mean squared error, and inference of one batch with the wait for it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from time import perf_counter

import torch
from arena import MNIST_JOB, MNIST_ROWS, gaussian, images
from job import Job
from on_card import OnCard, Work

NARROW = Job((32, 64, 64, 64, 3), classifies=False)
NETWORKS = {
    "wide": replace(NARROW, widths=(1024, 4096, 4096, 16), batch=4096),
    "narrow-262144": replace(NARROW, batch=1 << 18),
    "narrow-65536": replace(NARROW, batch=1 << 16),
    "narrow-4096": replace(NARROW, batch=4096),
    "tiny": replace(NARROW, widths=(13, 64, 64, 1), batch=32),
    "width-128": replace(NARROW, widths=(30, 128, 128, 128, 1), batch=256),
}
# As in `warpmill bench network`: an epoch's features and most steps, and the time to sample for.
EPOCH_FEATURES, MOST_STEPS, SECONDS, LEAST_SAMPLES = 1 << 25, 256, 0.2, 5

# The seconds of a step or a call, and what else to say of the run.
Run = tuple[float, str]


@dataclass(frozen=True)
class Contest:
    warpmill: str
    rounds: int
    # The card that a rehearsal simulates. PyTorch then runs on the CPU, with no graph.
    simulated: str | None

    @property
    def device(self) -> str:
        return "cpu" if self.simulated else "cuda"

    def run_warpmill(self, *arguments: object) -> str:
        cards = ["--gpu", "0", *(["--simulate", self.simulated] if self.simulated else [])]
        command = [self.warpmill, *map(str, arguments), *cards]
        run = subprocess.run(command, capture_output=True, text=True)
        if run.returncode:
            sys.exit(run.stderr)
        return run.stdout

    def compare(self, ours: Callable[[str], Run], theirs: Callable[[str, bool], Run]) -> None:
        """Each is given a precision, and PyTorch also whether to use a graph."""
        peers = {"PyTorch eager": False} | ({} if self.simulated else {"PyTorch graph": True})
        tensor_cores = self.simulated or torch.cuda.get_device_capability() >= (8, 0)
        for precision in ["f32", "tf32", "bf16"] if tensor_cores else ["f32"]:
            rounds = [
                [ours(precision), *(theirs(precision, graphed) for graphed in peers.values())]
                for _ in range(self.rounds)
            ]
            times = [median(time for time, _ in runs) for runs in zip(*rounds, strict=True)]
            for name, time, (_, note) in zip(["warpmill", *peers], times, rounds[-1], strict=True):
                figure = f"{time * 1e6:9.1f} us {time / times[0]:6.2f}x"
                figure = "not timed" if self.simulated else figure
                print(f"  {precision:5} {name:14} {figure}   {note}".rstrip(), flush=True)

    def median_time(self, peer: OnCard, work: Work) -> float:
        """The first call is left out. A rehearsal takes one sample."""
        seconds, samples = (0.0, 1) if self.simulated else (SECONDS, LEAST_SAMPLES)
        ends: list[float] = []
        while len(ends) <= samples or ends[-1] - ends[0] < seconds:
            work()
            peer.synchronize()
            ends.append(perf_counter())
        return median_gap(ends)


def median_gap(ends: list[float]) -> float:
    return median(end - start for start, end in pairwise(ends))


def compare_mnist(contest: Contest, directory: Path) -> None:
    epochs, rows = (2, MNIST_JOB.batch) if contest.simulated else (4, MNIST_ROWS)
    train, test = ((x[:rows], y[:rows].copy()) for x, y in images(directory, rows))
    peer = OnCard(MNIST_JOB, train, test, contest.device)

    def summary(ends: list[float], accuracy: float) -> Run:
        return median_gap(ends) / len(peer.order), f"accuracy {accuracy:.4f}"

    def ours(precision: str) -> Run:
        with tempfile.TemporaryDirectory() as folder:
            # One checkpoint, after the last epoch.
            flags = ["--precision", precision, "--epoch", epochs, "--frequency", epochs]
            data = ["--data", directory, "--limit", rows]
            contest.run_warpmill("train", "--noplot", *data, *flags, "--out", folder)
            log = json.loads((Path(folder) / "log.json").read_text())
        return summary([it["elapsed_time"] for it in log], log[-1]["validation/main/accuracy"])

    def theirs(precision: str, graphed: bool) -> Run:
        peer.restart(precision, graphed)
        ends = []
        for _ in range(epochs):
            peer.shuffle()
            peer.take_steps()
            # Reading the accuracy waits for the card.
            with torch.autocast(contest.device, torch.bfloat16, precision == "bf16"):
                accuracy = peer.score()
            ends.append(perf_counter())
        return summary(ends, accuracy)

    print(f"MNIST, {len(train[0])} rows: a step in epochs 2 to {epochs}")
    contest.compare(ours, theirs)


def compare_network(contest: Contest, job: Job) -> None:
    steps = min(EPOCH_FEATURES // (job.batch * job.widths[0]), MOST_STEPS)
    if contest.simulated:
        steps, job = 1, replace(job, widths=tuple(min(it, 200) for it in job.widths), batch=5)
    peer = OnCard(job, *gaussian(job, steps * job.batch), contest.device)
    peer.shuffle()
    layers = ",".join(map(str, job.widths))

    def ours(precision: str, flags: tuple[str, ...] = ()) -> Run:
        case = ["--layers", layers, "--batchsize", job.batch, "--precision", precision, *flags]
        report = json.loads(contest.run_warpmill("bench", "network", "--json", *case))
        return float(report["median_ms"] or "nan") / 1e3, ""

    def step(precision: str, graphed: bool) -> Run:
        peer.restart(precision, graphed)
        return contest.median_time(peer, peer.take_steps) / steps, ""

    def inference(precision: str, graphed: bool) -> Run:
        peer.restart(precision, graphed=False)
        return contest.median_time(peer, peer.inference(precision, graphed)), ""

    print(f"{layers} at batch {job.batch}: a training step")
    contest.compare(ours, step)
    print(f"{layers} at batch {job.batch}: inference")
    contest.compare(partial(ours, flags=("--predict",)), inference)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warpmill", required=True, help="the binary")
    parser.add_argument("--mnist", type=Path, help="holds the four gzipped IDX files")
    parser.add_argument("--cases", nargs="*", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--rounds", type=int, default=3, help="runs to take the median of")
    parser.add_argument(
        "--simulate", metavar="CARD", help="rehearse at small sizes, with PyTorch on the CPU"
    )
    options = parser.parse_args()
    contest = Contest(options.warpmill, options.rounds, options.simulate)
    print(f"PyTorch {torch.__version__}, rounds: {contest.rounds}")
    if options.mnist:
        compare_mnist(contest, options.mnist)
    for case in options.cases:
        compare_network(contest, NETWORKS[case])


main()
