"""Measure a process's memory after 50 and after 500 resets, on libsumo and on TraCI."""

import numpy as np
import psutil

from traffic_env.signals import SignalsEnv, load_network
from traffic_env.signals.arterial import arterial_scenario


def resident_mb():
    parent = psutil.Process()
    return sum(process.memory_info().rss for process in (parent, *parent.children())) / 2**20


def main():
    network = load_network(arterial_scenario(end=60))
    for backend in ("traci", "libsumo"):
        sizes = []
        with SignalsEnv(network, backend=backend, measure=False) as env:
            for seed in range(500):
                step = env.reset(seed)
                while not step.truncated:
                    step = env.step(np.zeros(len(env.lights), int))
                sizes.append(resident_mb())
        print(
            f"{backend}: {sizes[49]:.1f} MB, then {sizes[-1]:.1f} MB "
            f"({sizes[-1] / sizes[49] - 1:+.1%})"
        )


if __name__ == "__main__":
    main()
