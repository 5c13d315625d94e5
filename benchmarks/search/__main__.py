"""Measure how good each search strategy's winner is for its cost, and how true its claims are."""

import argparse
import itertools
import multiprocessing

import numpy as np
import threadpoolctl

from benchmarks.search.replaying import STRATEGIES, Replay, Strategy
from benchmarks.search.tables import TABLES, Flat, Plateau
from sweeps.report import advice
from sweeps.report.importance import compute_importances
from sweeps.storage.result import Result

AT_ONCE = (2, 8, 32)
BUDGETS = (4, 8, 20, 48)
COMPARED_AT = (8, 32)
"""The reference strategy runs so many trials, and the others are compared at its steps."""
CHECKING_SEED = 2000
"""The defaults were chosen with seeds below this."""


def outcome(name, seed, strategy, trials, at_once):
    """Replay one sweep, and return its winner's excess delay and its cost.

    The excess is the logarithm of the winner's true delay over the table's best. The cost is in
    units of one full training run.
    """
    table = TABLES[name](seed)
    replay = Replay(table, strategy, trials, at_once)
    excess = np.log(table.truth(replay.sweep_state.best.params) / table.best)
    return excess, replay.steps / table.steps


def claims(kind, seed, strategy, trials):
    """Replay one sweep, and return what its report claims and the share of its pruned trials."""
    replay = Replay(table := kind(seed), strategy, trials, at_once=2)
    sweep_state, definition, objective = (
        replay.sweep_state,
        replay.protocol.definition,
        replay.protocol.objective,
    )
    importances = compute_importances(definition, sweep_state.trials, objective)
    result = Result(
        "", "", objective, definition.budget, best=sweep_state.best, verdict=sweep_state.verdict
    )
    named, (low, high) = (
        [importance.key for importance in importances.significant],
        sweep_state.best.ci95,
    )
    return [
        bool(named or list(advice.ranges_to_widen(importances, result))),
        "ppo.lr" in named,
        low <= table.truth(sweep_state.best.params) <= high,
        any(c.outcome != "unclear" for c in sweep_state.verdict.comparisons if not c.baseline),
        np.mean([trial.state == "pruned" for trial in sweep_state.trials]),
    ]


def compare(pool, args, strategies):
    """Print the table of quality against cost, for all sets of curves and then for each."""
    labels = " | ".join(label[0].upper() + label[1:] for label in strategies)
    print(
        f"| Trials at once | Reference's trials | Cost | {labels} | "
        "Share of the cost that the default needs to match the reference |"
    )
    print("|---" * (len(strategies) + 4) + "|")
    details = []
    for at_once in args.at_once:
        runs = {}
        for label, strategy in strategies.items():
            budgets = COMPARED_AT if label == "reference" else BUDGETS
            cases = itertools.product(budgets, args.tables, args.seeds)
            jobs = [(name, seed, strategy, trials, at_once) for trials, name, seed in cases]
            shape = len(budgets), len(args.tables), len(args.seeds), 2
            runs[label] = np.reshape(pool.starmap(outcome, jobs), shape)
        for index, trials in enumerate(COMPARED_AT):
            print(f"| {at_once} | {trials} | {row(runs, index, slice(None))} |", flush=True)
            details += [
                f"| {at_once} | {trials}, {name} | {row(runs, index, slice(n, n + 1))} |"
                for n, name in enumerate(args.tables)
            ]
    print("\nEach set alone:", *details, sep="\n")


def row(runs, index, tables):
    """Format one row. The other strategies' figures come from a power law fitted to their costs."""
    excess, steps = runs["reference"][index, tables].mean(axis=(0, 1))
    cells, needed = [f"{steps:.0f}", f"{np.expm1(excess):.1%}"], None
    for label, run in list(runs.items())[1:]:
        excesses, all_steps = np.log(run[:, tables].mean(axis=(1, 2)) + 1e-5).T
        slope, offset = np.polyfit(all_steps, excesses, 1)
        cells.append(f"{np.expm1(np.exp(slope * np.log(steps) + offset)):.1%}")
        if label == "default":
            at = (np.log(excess + 1e-5) - offset) / slope
            share = np.exp(np.clip(at, all_steps[0], 50)) / steps
            needed = f"{share:.0%}" if share < 2 else "over 200%"
            if at < all_steps[0]:
                needed += " or less"
    return " | ".join([*cells, needed])


def truthfulness(pool, args, strategy):
    """Print how often the reports make each claim, on curves whose truth is known."""
    print(
        "\n| Set | Trials | The report says that a key matters, or advises a wider range | "
        "The report says that `ppo.lr` matters | "
        "The winner's confidence interval contains its true delay | "
        "The verdict says that the finalists differ | Trials that were pruned |"
    )
    print("|---" * 7 + "|")
    seeds = range(args.seeds[0], args.seeds[0] + args.reports)
    for kind, trials in itertools.product((Flat, Plateau), (8, 20)):
        shares = np.mean(pool.starmap(claims, [(kind, s, strategy, trials) for s in seeds]), axis=0)
        cells = " | ".join(f"{share:.0%}" for share in shares)
        print(f"| {kind.__name__.lower()} | {trials} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--at-once", nargs="*", type=int, default=AT_ONCE)
    parser.add_argument("--repeats", type=int, default=24)
    parser.add_argument("--reports", type=int, default=150)
    parser.add_argument("--first-seed", type=int, default=CHECKING_SEED)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for `default`")
    args = parser.parse_args()
    args.seeds = range(args.first_seed, args.first_seed + args.repeats)
    strategies = STRATEGIES | {"default": Strategy(" ".join(args.set))}
    with multiprocessing.Pool(initializer=threadpoolctl.threadpool_limits, initargs=[1]) as pool:
        if args.at_once:
            compare(pool, args, strategies)
        if args.reports:
            truthfulness(pool, args, strategies["default"])


if __name__ == "__main__":
    main()
