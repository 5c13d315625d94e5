"""This module lengthens each scored SUMO episode of `BENCH=finetuning` by sleeping.

Python imports it at start-up in every process that has this folder on its PYTHONPATH.
"""

import functools
import os
import random
import sys

if any(word.endswith("default_worker.py") for word in sys.orig_argv):
    from clock import Clock

    from sweeps.problems.signals import SignalsProblem

    clock = functools.cache(lambda: Clock(os.environ["CLOCK_DIR"], int(os.environ["CLOCK_CPUS"])))
    real_score = SignalsProblem.score

    def score(problem, controller, seed):
        is_candidate = seed >= 3_000_000 and not isinstance(controller, str)
        seconds = float(os.environ["EPISODE_S"]) * random.lognormvariate(0, 0.15)
        clock().work("candidate" if is_candidate else "other", seconds)
        return real_score(problem, controller, seed)

    SignalsProblem.score = score
