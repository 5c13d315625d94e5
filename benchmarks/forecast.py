"""Run the default sweep, and compare its duration with what it forecast along the way."""

import argparse
import tempfile
import time
from pathlib import Path

from tests.helpers.commands import RunningCommand, is_alive, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="an empty folder in which to leave the sweep")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, started, readings = args.keep or Path(name), time.monotonic(), []
        with RunningCommand(folder, "run", "sweep=lr_entropy", "name=s") as sweep:
            while is_alive(sweep.process):
                readings.append((time.monotonic() - started, result(folder).get("expected_s")))
                time.sleep(1)
            total_s = time.monotonic() - started
            print(sweep.finish())
    print(f"It took {total_s:.0f} s.")
    for share in (0.15, 0.25, 0.5, 0.75):
        expected_s = next(expected for at_s, expected in readings if at_s >= share * total_s)
        said = f"{expected_s} s ({expected_s / total_s - 1:+.0%})" if expected_s else "nothing yet"
        print(f"At {share:.0%} it expected {said}.")


if __name__ == "__main__":
    main()
