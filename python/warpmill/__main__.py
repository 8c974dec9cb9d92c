"""The `warpmill` command, also run as `python -m warpmill`."""

import signal
import sys

from warpmill._native import run_command


def main() -> None:
    """Runs the command line in `sys.argv`, and exits with its status."""
    # Python's handler only sets a flag, which nothing would look at until the command has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(run_command(["warpmill", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
