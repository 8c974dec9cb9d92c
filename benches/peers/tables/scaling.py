"""The time and peak memory of `warpmill train --auto` on speed.py's table, at several lengths."""

import subprocess
import tempfile

from contestants import PROGRAM
from speed import ROWS, made_up


def main() -> None:
    for rows in ROWS, 4 * ROWS, 16 * ROWS:
        with tempfile.TemporaryDirectory() as folder:
            made_up(rows).training.to_csv(f"{folder}/table.csv", index=False)
            # GNU time, as a child of this process would start with its memory.
            measure = ["/usr/bin/time", "--format", f"{rows} rows: %e s, %M KiB"]
            train = ["train", "--data", "table.csv", "--auto", "--quiet", "--gpu", "-1"]
            subprocess.run([*measure, str(PROGRAM), *train], cwd=folder, check=True)


if __name__ == "__main__":
    main()
