"""Measure the driver's CPU time per trial, and its memory, at 50 and at 500 cheap trials."""

import tempfile
from pathlib import Path

from tests.helpers import scenarios
from tests.helpers.commands import RunningCommand, assert_finished, ended_at_least, quick_sweep

WINDOW = 40


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        overrides = [
            *quick_sweep(scenarios.tiny(folder / "tiny"), 510, 10),
            "evaluation.count=1",
            "scenario.end=40",
        ]
        with RunningCommand(folder, "run", *overrides) as sweep:

            def reading(trials):
                ended = sweep.until(lambda: ended_at_least(folder, trials), timeout=3600)
                return ended, sum(sweep.process.cpu_times()[:2]), sweep.process.memory_info().rss

            for trials in (50, 500):
                before, after = reading(trials - WINDOW), reading(trials)
                each_s = (after[1] - before[1]) / (after[0] - before[0])
                print(
                    f"At {trials} trials: {each_s:.3f} CPU s a trial, {after[2] / 2**20:.0f} MB",
                    flush=True,
                )
            sweep.finish()
        assert_finished(folder, 510)


if __name__ == "__main__":
    main()
