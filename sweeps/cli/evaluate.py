"""sweeps evaluate"""

import argparse
import dataclasses
import re
from typing import Any, NamedTuple

from sweeps.cli.arguments import add_json, add_overrides, print_json, sources_of
from sweeps.cli.controllers import (
    LoadedController,
    conditions_of,
    load_controller,
    split_names,
    trained_scenario,
    unequal_rules_warnings,
)
from sweeps.cluster import nodes
from sweeps.config.search_space import describe
from sweeps.errors import BadInput
from sweeps.evaluation import verdict_text
from sweeps.evaluation.verdict import compare_controllers, locked
from sweeps.logs import stdout_to_stderr
from sweeps.ppo.trainer import PPOTrainer
from sweeps.problems import EXISTING, Objective, Scores, are_all_equal
from sweeps.report import tables, text
from sweeps.search.statistics import Estimate, interval_over_seeds
from sweeps.storage.result import TrafficCondition
from sweeps.training.evaluator import score_all
from traffic_env.simulator import MAX_SEED

_Episodes = dict[str, list[Scores]]
"""Of each controller under one condition. Each episode holds its `seed`."""


class _Estimator(NamedTuple):
    """Gives the mean of the objective, with an interval where the seeds gave different traffic."""

    objective: Objective
    seed_matters: bool

    def estimate(self, episodes: list[Scores]) -> Estimate:
        values = [episode[self.objective.metric] for episode in episodes]
        estimate = interval_over_seeds(values).at_least(self.objective.floor)
        return estimate if self.seed_matters else estimate._replace(ci95=None)

    def in_words(self, episodes: list[Scores]) -> str:
        objective, (mean, ci95) = self.objective, self.estimate(episodes)
        interval = f" (95% interval {objective.span(ci95)})" if ci95 else ""
        return f"a mean {objective.noun} of {objective.text(mean)}{interval}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser, multirun=True)
    add_json(parser)
    parser.add_argument(
        "--controller",
        action="append",
        help="one or several, parted by commas: existing, actuated, max_pressure, retimed, random, "
        "the highway's drivers, full_throttle and metering, the folder of a policy, trial or "
        "final, or a baseline's file",
    )
    parser.add_argument("--seeds", default="1,2,3", help="SUMO's seeds, such as 1,2,3 or 1-10")


def main(args: argparse.Namespace) -> int:
    seeds, names = parse_seeds(args.seeds), split_names(args.controller or [EXISTING])
    sources = sources_of(args)._replace(scenario=trained_scenario(names))
    conditions = conditions_of(args.overrides, args.multirun, sources)
    with stdout_to_stderr():
        loaded = [
            [load_controller(name, each, args.overrides) for name in names] for each in conditions
        ]
    everyone = [controller for controllers in loaded for controller in controllers]
    problem = everyone[0].problem
    if any(each.problem.objective.metric != problem.objective.metric for each in everyone):
        raise BadInput("These conditions have different objectives. Evaluate each on its own.")
    said = [*(w for each in everyone for w in each.warnings), *unequal_rules_warnings(loaded[0])]
    warnings = list(dict.fromkeys(said))
    for warning in () if args.json else warnings:
        text.make_console().print(warning, style="yellow")
    jobs = [(each.problem, each.episode._replace(seed=seed)) for each in everyone for seed in seeds]
    with stdout_to_stderr():
        scores = iter(score_all(jobs, PPOTrainer(), nodes.cpus()))
        rows = [[next(scores) for _ in seeds] for _ in everyone]
        seed_matters = _seed_matters(everyone, rows)
    if not seed_matters:
        warnings.append(problem.ignored_seed_warning)
        if not args.json:
            text.make_console().print(warnings[-1], style="yellow")
    seeded = iter([{"seed": s, **each} for s, each in zip(seeds, row, strict=True)] for row in rows)
    scored = [{name: next(seeded) for name in names} for _ in conditions]
    estimator = _Estimator(problem.objective, seed_matters)
    if len(everyone) == 1 and not args.multirun:
        if args.json:
            print_json({**_as_json(names[0], scored[0], estimator), "warnings": warnings})
        else:
            _print_one(names[0], scored[0][names[0]], problem.name, estimator)
        return 0
    compared = [
        compare_controllers(
            condition.values,
            {name: [row] for name, row in episodes.items()},
            problem.objective,
            seed_matters=seed_matters,
        )
        for condition, episodes in zip(conditions, scored, strict=True)
    ]
    if args.json:
        found = [
            {
                "values": condition.values,
                "controllers": [
                    dataclasses.asdict(cell) | _as_json(cell.controller, episodes, estimator)
                    for cell in condition.controllers
                ],
            }
            for condition, episodes in zip(compared, scored, strict=True)
        ]
        print_json({"conditions": found, "warnings": warnings})
    else:
        _print_several(compared, scored, problem.objective)
    return 0


def _seed_matters(controllers: list[LoadedController], rows: list[list[Scores]]) -> bool:
    """Return whether the seeds gave different traffic. Random actions differ in any case."""
    pairs = zip(controllers, rows, strict=True)
    steady = [row for controller, row in pairs if controller.episode.name != "random"]
    is_repeated = bool(steady) and all(map(are_all_equal, steady))
    return not (is_repeated and controllers[0].problem.confirms_seed_is_ignored())


def _as_json(name: str, scored: _Episodes, estimator: _Estimator) -> dict[str, Any]:
    episodes = scored[name]
    found = {"episodes": episodes, "locked_seeds": _locked_seeds(episodes)}
    return {"controller": name, **estimator.estimate(episodes)._asdict(), **found}


def _print_one(name: str, episodes: list[Scores], scenario: str, estimator: _Estimator) -> None:
    console = text.make_console()
    keys = dict.fromkeys(key for episode in episodes for key in episode)
    rows = [[key, *(f"{round(e.get(key, 0), 2):.10g}" for e in episodes)] for key in keys]
    console.print(text.table(rows[0], rows[1:]))
    console.print(f"\n{name} on {scenario}: {estimator.in_words(episodes)}")
    if lockups := _locked_seeds(episodes):
        flowing = [episode for episode in episodes if episode["seed"] not in lockups]
        console.print(
            f"The network locks up on seed {verdict_text.join_words(list(map(str, lockups)))}. The "
            f"other seeds give {estimator.in_words(flowing)}"
        )


def _print_several(
    conditions: list[TrafficCondition], scored: list[_Episodes], objective: Objective
) -> None:
    console = text.make_console()
    headers, *rows = tables.conditions_rows(conditions, objective)
    console.print(text.table(headers, rows))
    has_intervals = any(cell.ci95 for condition in conditions for cell in condition.controllers)
    intervals = " Brackets hold 95% intervals." if has_intervals else ""
    console.print(f"\nMean {objective.noun}. Differences are paired by seed.{intervals}")
    for condition, by_name in zip(conditions, scored, strict=True):
        where = f" with {describe(condition.values)}" if condition.values else ""
        for name, episodes in by_name.items():
            if lockups := _locked_seeds(episodes):
                listed = verdict_text.join_words(list(map(str, lockups)))
                console.print(f"The network locks up under {name}{where} on seed {listed}.")
            if collisions := round(sum(episode.get("collisions", 0) for episode in episodes)):
                console.print(
                    f"SUMO counted {text.count(collisions, 'collision')} under {name}{where}."
                )


def _locked_seeds(episodes: list[Scores]) -> list[int]:
    pairs = zip(episodes, locked(episodes), strict=True)
    return [int(episode["seed"]) for episode, is_locked in pairs if is_locked]


def parse_seeds(written: str) -> list[int]:
    seeds: list[int] = []
    for part in written.split(","):
        match = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or span[-1] > MAX_SEED or len(span) > 10_000:
            raise BadInput(
                f"Cannot read '{part}' in --seeds. Write whole numbers from 0 to {MAX_SEED}, "
                "such as 1,2,3 or 1-10."
            )
        seeds += span
    return list(dict.fromkeys(seeds))
