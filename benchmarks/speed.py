"""Time the same training by traffic-sweeps and by the stacks it replaces, beside SUMO alone.

Each row is a process on one CPU. They take turns, one iteration each, so that a machine whose speed
drifts slows all alike.
"""

import argparse
import contextlib
import logging
import multiprocessing
import os
import resource
import time

import numpy as np
import psutil

from benchmarks.figures import spread
from benchmarks.training import LocalTrainer, composed, public_config
from sweeps.cluster.connect import connected

SUMO, PRODUCT, STOCK = "SUMO alone", "traffic-sweeps", "stock RLlib, our environment"
SUMO_RL = {"stock RLlib, sumo-rl on libsumo": True, "stock RLlib, sumo-rl on TraCI": False}
SLOW_DECISIONS = {"scenario.decision_s": 10, "ppo.train_batch_size": 120, "ppo.minibatch_size": 240}


def cases():
    """Return, by name, a function that gives each case's config and its iterations per repeat.

    The minibatch size is our default, spelled out.
    """
    highway = ("scenario=highway", "ppo=flow_highway", "ppo.train_batch_size=1500")
    return {
        "cologne8": lambda: (public_config("cologne8", {"ppo.minibatch_size": 480}), 2),
        "cologne8-10s": lambda: (public_config("cologne8", SLOW_DECISIONS), 3),
        "ingolstadt7": lambda: (public_config("ingolstadt7", {"ppo.minibatch_size": 420}), 2),
        "highway": lambda: (composed(*highway), 1),
    }


def sumo_processes():
    return [child for child in psutil.Process().children() if child.name() == "sumo"]


def cpu_s():
    live = sum(sum(child.cpu_times()[:2]) for child in sumo_processes())
    return time.process_time() + sum(os.times()[2:4]) + live


def timed(work):
    def turn():
        used_s, started = cpu_s(), time.perf_counter()
        work()
        wall_s = time.perf_counter() - started
        return cpu_s() - used_s, wall_s

    return turn


def prepare(row, config, turns, stack):
    """Return a function that runs a stack's next iteration and returns CPU and wall seconds."""
    if row == SUMO:
        from benchmarks.replay import Tape

        tape = Tape()
        with tape.recording():
            trainer = LocalTrainer(config)
            for _ in range(turns):
                trainer.train()
                tape.end_part()
        stack.callback(trainer.runner.close)  # Until then, SUMO's files must stay.
        return tape.play
    if row == PRODUCT:
        return timed(LocalTrainer(config).train)
    stack.enter_context(connected(None))
    from benchmarks import stock

    logging.disable(logging.WARNING)
    return timed((stock.on_ours(config) if row == STOCK else stock.on_sumo_rl(config)).train)


def serve(row, config, turns, pipe):
    """Run an iteration for each message on the pipe, and send back its seconds and megabytes."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with contextlib.ExitStack() as stack:
        turn = prepare(row, config, turns, stack)
        for _ in range(turns):
            pipe.recv()
            seconds = turn()
            memory = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            memory += sum(child.memory_info().rss for child in sumo_processes())
            pipe.send((*seconds, memory / 1e6))


def measure(config, rows, repeats, iterations):
    """Return each stack's CPU seconds, wall seconds and megabytes, by repeat and iteration."""
    context, turns = multiprocessing.get_context("spawn"), 1 + repeats * iterations
    pipes, processes = {}, []
    for row in rows:
        pipes[row], theirs = context.Pipe()
        processes.append(
            context.Process(target=serve, args=(row, config, turns, theirs), daemon=True)
        )
        with environment(LIBSUMO_AS_TRACI="quiet" if SUMO_RL.get(row) else None):
            processes[-1].start()
        theirs.close()
    taken = {row: [] for row in rows}
    for _ in range(turns):
        for row, pipe in pipes.items():
            pipe.send(None)
            taken[row].append(pipe.recv())
    for process in processes:
        process.join()
    # The first iteration only warms up.
    return {row: np.reshape(taken[row][1:], (repeats, iterations, 3)) for row in rows}


@contextlib.contextmanager
def environment(**values):
    """Set environment variables for the length of a `with` block.

    sumo-rl and TraCI read their choice of libsumo as they are imported.
    """
    chosen = {key: value for key, value in values.items() if value}
    os.environ.update(chosen)
    yield
    for key in chosen:
        del os.environ[key]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=cases(), help="one scenario")
    parser.add_argument("--quick", action="store_true", help="leave out sumo-rl")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    print(
        "| Scenario | Stack | Steps per CPU second | CPU time relative to SUMO alone | "
        "CPU time relative to traffic-sweeps | Wall time of one repeat, s | Peak memory, MB |\n"
        + "|---" * 7
        + "|"
    )
    for name, case in cases().items():
        if args.only not in (None, name):
            continue
        config, iterations = case()
        with_sumo_rl = name in ("cologne8", "ingolstadt7") and not args.quick
        rows = [SUMO, PRODUCT, STOCK, *(SUMO_RL if with_sumo_rl else ())]
        taken = measure(config, rows, args.repeats, iterations)
        cpu = {row: table[..., 0].sum(axis=1) for row, table in taken.items()}
        for row, table in taken.items():
            cells = [
                spread(iterations * config.ppo.train_batch_size / cpu[row], 0),
                *(
                    "1" if row == other else spread(cpu[row] / cpu[other])
                    for other in (SUMO, PRODUCT)
                ),
                spread(table[..., 1].sum(axis=1), 1),
                "-" if row == SUMO else f"{table[..., 2].max():.0f}",
            ]
            print(f"| {name} | {row} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
