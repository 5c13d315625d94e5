"""Time a scored episode of the pretrained policy on cologne8, relative to SUMO alone."""

import time

from benchmarks.figures import spread
from benchmarks.replay import Tape
from benchmarks.training import public_config
from sweeps.models.inference import Policy
from sweeps.problems import load_problem
from sweeps.storage.policy import SHIPPED, read_policy
from traffic_env.signals import SignalsEnv


def main():
    saved, tape = read_policy(SHIPPED), Tape()
    policy = Policy(saved.weights, saved.config.model)
    for decision_s in (4, 2):
        config = public_config("cologne8", saved.settings | {"scenario.decision_s": decision_s})
        ratios = []
        with SignalsEnv(load_problem(config.scenario).network, config.scenario) as env:
            for seed in range(1, 8):
                with tape.recording():
                    env.run(policy, seed)
                    tape.end_part()
                started = time.process_time()
                env.run(policy, seed)
                ratios.append((time.process_time() - started) / tape.play()[0])
        print(f"A decision every {decision_s} s: {spread(ratios)} times SUMO alone", flush=True)


if __name__ == "__main__":
    main()
