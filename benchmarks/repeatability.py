"""Measure whether one seed repeats on libsumo, and what a fresh process for each episode costs."""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.networks import config_of
from sweeps.problems import load_problem

NETWORKS = ("cologne1", "cologne8", "ingolstadt1", "ingolstadt7", "town500", "town501", "town502")
REPEATS = 10


def delay(problem):
    return problem.score("max_pressure", 1)["delay_s"]


def delay_in_a_fresh_process(problem):
    """Return the delay of an episode in a new process.

    The process is forked from one that has imported everything, which is the cheapest way.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(delay, problem).result()


def row(name):
    problem = load_problem(config_of(name).scenario)
    ways = (delay, delay_in_a_fresh_process)
    delays, seconds = {way: {way(problem)} for way in ways}, dict.fromkeys(ways, 0.0)
    for way in ways * REPEATS:
        started = time.perf_counter()
        delays[way].add(way(problem))
        seconds[way] += time.perf_counter() - started
    results = (", ".join(f"{each:.2f}" for each in sorted(delays[way])) for way in ways)
    cost = seconds[delay_in_a_fresh_process] / seconds[delay] - 1
    return f"| {name} | {' | '.join(results)} | {cost:+.0%} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=NETWORKS)
    multiprocessing.set_forkserver_preload(["libsumo", "benchmarks.networks", "sweeps.problems"])
    print(
        "| Network | Delay in a reused process, s | Delay in fresh processes, s | "
        "Extra time of fresh processes |\n|---|---|---|---|"
    )
    for name in parser.parse_args().networks:
        print(row(name), flush=True)


if __name__ == "__main__":
    main()
