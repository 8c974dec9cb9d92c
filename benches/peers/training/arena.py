"""The data sets and the contestants' processes."""

import argparse
import gzip
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from job import Job, Rows

HERE = Path(__file__).parent
MNIST_ROWS = 60_000
MNIST_JOB = Job((784, 1000, 1000, 10))
RUST_CONTESTANTS = {"warpmill", "candle"}


def common_arguments(description: str | None, rounds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=rounds, help="runs to take the median of")
    parser.add_argument("--no-build", action="store_true", help="use the Rust contestants as built")
    return parser


def build(names: list[str]) -> None:
    """Builds the Rust contestants. Only candle gets `target-cpu=native`, as in its own setup."""
    for program in {name.split(":")[0] for name in names} & RUST_CONTESTANTS:
        command = ["cargo", "build", "--release", "--features", program, "--bin", program]
        command += ["--target-dir", f"target/{program}"]
        flags = {"RUSTFLAGS": "-C target-cpu=native"} if program == "candle" else {}
        subprocess.run(command, cwd=HERE / "rust", env=os.environ | flags, check=True)


def regression(case: str) -> Job:
    """The job for `WIDTHS[@BATCH]`, such as `13-64-64-1@32`, with ReLU and squared error."""
    if not re.fullmatch(r"[1-9]\d*(-[1-9]\d*)+(@[1-9]\d*)?", case):
        sys.exit(f"{case!r} is neither a named case nor a network such as 13-64-64-1")
    widths, _, batch = case.partition("@")
    return Job(tuple(map(int, widths.split("-"))), batch=int(batch or Job.batch), classifies=False)


def images(directory: Path, rows: int = MNIST_ROWS) -> tuple[Rows, Rows]:
    """The first `rows` of the training set of MNIST or Fashion-MNIST, and the test set."""

    def read(name: str, rows: int | None) -> Rows:
        pixels = gzip.decompress((directory / f"{name}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((directory / f"{name}-labels-idx1-ubyte.gz").read_bytes())
        x = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784)[:rows]
        y = np.frombuffer(labels, np.uint8, offset=8)[:rows]
        return np.divide(x, 255, dtype=np.float32), y

    return read("train", rows), read("t10k", None)


def gaussian(job: Job, rows: int) -> tuple[Rows, Rows]:
    """Training and test sets with no zeros, whose targets come from a random network."""
    random, inputs = np.random.default_rng(0), job.widths[0]
    x = random.standard_normal((rows + 10_000, inputs), np.float32)
    hidden = np.tanh(x @ random.normal(0, inputs**-0.5, (inputs, 32)).astype(np.float32))
    outputs = hidden @ random.normal(0, 32**-0.5, (32, job.widths[-1]))
    y = outputs.argmax(1) if job.classifies else outputs.astype(np.float32)
    return (x[:rows], y[:rows]), (x[rows:], y[rows:])


class Contestant:
    """A running process that speaks the protocol of `job.py`."""

    def __init__(self, name: str, process: "subprocess.Popen[str]") -> None:
        self.name, self.process = name, process
        self.is_peer = "warpmill" not in Path(name).name

    def send(self, command: str, argument: object = 0) -> None:
        print(command, argument, file=self.process.stdin, flush=True)

    def receive(self) -> float:
        line = self.process.stdout.readline() if self.process.stdout else ""
        if not line:
            sys.exit(f"{self.name} ended with status {self.process.wait()}")
        return float(line)

    def ask(self, command: str, argument: object = 0) -> float:
        self.send(command, argument)
        return self.receive()


def ask_all(players: list[Contestant], command: str, argument: object = 0) -> list[float]:
    """Asks all at once, so they compete for the cores."""
    for player in players:
        player.send(command, argument)
    return [player.receive() for player in players]


def launch(name: str) -> "subprocess.Popen[str]":
    program, *options = name.split(":")
    script, cores = HERE / f"with_{program}.py", None
    if program in RUST_CONTESTANTS:
        command = [str(HERE / "rust/target" / program / "release" / program)]
    elif script.exists():
        command = [sys.executable, str(script)]
        if options and options[0].isdigit():
            # Every framework sizes its thread pools by the cores that it may use.
            cores = sorted(os.sched_getaffinity(0))[: int(options.pop(0))]
    else:
        command = [program]
    return subprocess.Popen(
        command + options,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=partial(os.sched_setaffinity, 0, cores) if cores else None,
    )


@contextmanager
def contestants(names: list[str]) -> Iterator[list[Contestant]]:
    """Starts `warpmill[:ISA[:THREADS]]`, `candle`, `PEER[:CORES]` or a Rust contestant's path."""
    with ExitStack() as stack:
        yield [Contestant(name, stack.enter_context(launch(name))) for name in names]


@contextmanager
def job_directory(job: Job, train: Rows, test: Rows) -> Iterator[Path]:
    """What `load` takes. Contestants may read it until they load another."""
    with tempfile.TemporaryDirectory() as directory:
        job.write(Path(directory), train, test)
        yield Path(directory)


def lead(players: list[Contestant], times: list[float]) -> str:
    """How many times as fast the first contestant is as the fastest peer."""
    peers = [(time, it.name) for it, time in zip(players, times, strict=True) if it.is_peer]
    return f"{min(peers)[0] / times[0]:.2f} times as fast as {min(peers)[1]}" if peers else ""
