"""Times `warpmill bench image`, and PyTorch's loop with warpmill's module and with its own layers.

They run in turn. This Python needs PyTorch, Pillow and warpmill.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the picture, such as scikit-image's astronaut.png")
    parser.add_argument("--warpmill", default="warpmill", help="the binary")
    parser.add_argument("--rounds", type=int, default=3, help="runs to take the median of")
    parser.add_argument("--steps", default="300")
    options = parser.parse_args()

    pytorch = [sys.executable, str(Path(__file__).with_name("with_torch.py"))]
    commands = {
        "warpmill": [options.warpmill, "bench", "image", "--json"],
        "warpmill.torch": [*pytorch, "--module"],
        "PyTorch": pytorch,
    }
    shared = ["--file", options.file, "--steps", options.steps, "--gpu", "-1"]
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    for _ in range(options.rounds):
        for name, command in commands.items():
            runs[name].append(json.loads(subprocess.check_output(command + shared)))
    times = {name: statistics.median(it["median_ms"] for it in runs[name]) for name in runs}
    for name, time in times.items():
        print(f"{name:14} {time:7.2f} ms a step, {runs[name][0]['psnr']:.2f} dB")
    for name in ["warpmill", "warpmill.torch"]:
        print(f"{name} is {times['PyTorch'] / times[name]:.1f} times as fast")


if __name__ == "__main__":
    main()
