"""This module implements `sweeps evaluate`, which scores controllers on the same traffic seeds.

The episodes run in processes on this machine, without Ray.
"""

import argparse
import dataclasses
import re
from typing import Any, NamedTuple

from sweeps.cli import controllers, scenarios
from sweeps.cli.arguments import add_json, add_overrides, config_sources, print_json
from sweeps.cluster import nodes
from sweeps.config.search_space import describe
from sweeps.errors import BadInput
from sweeps.evaluation import verdict_text
from sweeps.evaluation.verdict import compare_controllers, detect_lockups
from sweeps.logs import stdout_to_stderr
from sweeps.problems import EXISTING, Objective, Scores, are_all_equal
from sweeps.report import tables, text
from sweeps.search.statistics import Estimate, t_interval
from sweeps.storage.result import TrafficCondition
from sweeps.trainers import trainer_for
from sweeps.training.evaluator import score_all
from traffic_env.simulator import MAX_SEED

_EpisodesByController = dict[str, list[Scores]]
"""The scores of each controller's episodes under one condition. Each includes its `seed`."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps evaluate` to the parser."""
    add_overrides(parser, multirun=True)
    add_json(parser)
    parser.add_argument(
        "--controller",
        action="append",
        help="one or more, separated by commas: a baseline (existing, actuated, max_pressure, "
        "retimed, random, or on the highway drivers, full_throttle and metering), the folder of a "
        "policy, trial or final, a baseline's file, or your own controller as module:name",
    )
    parser.add_argument("--seeds", default="1,2,3", help="SUMO's seeds, such as 1,2,3 or 1-10")


def main(args: argparse.Namespace) -> int:
    """Score each controller under each condition on each seed, print the results, and return 0."""
    seeds, names = parse_seeds(args.seeds), controllers.split_names(args.controller or [EXISTING])
    # No RLlib config is read here: it may be one that only a policy's folder names.
    sources = config_sources(args)._replace(
        read_script=None, scenario=scenarios.trained_scenario(names)
    )
    conditions = scenarios.compose_conditions(args.overrides, args.multirun, sources)
    with stdout_to_stderr():
        loaded = [
            [controllers.load_controller(name, each, args.overrides) for name in names]
            for each in conditions
        ]
    all_controllers = [each for of_condition in loaded for each in of_condition]
    problem = all_controllers[0].problem
    if any(each.problem.objective.metric != problem.objective.metric for each in all_controllers):
        raise BadInput("These conditions have different objectives. Evaluate each on its own.")
    of_each = [warning for each in all_controllers for warning in each.warnings]
    warnings = list(dict.fromkeys(of_each + controllers.unequal_rules_warnings(loaded[0])))
    for warning in () if args.json else warnings:
        text.make_console().print(warning, style="yellow")
    runs = [
        (each.problem, trainer_for(each.episode.config), each.episode._replace(seed=seed))
        for each in all_controllers
        for seed in seeds
    ]
    with stdout_to_stderr():
        scores = iter(score_all(runs, nodes.cpus()))
        rows = [[next(scores) for _ in seeds] for _ in all_controllers]
        seed_matters = _seed_matters(all_controllers, rows)
    if not seed_matters:
        warnings.append(problem.ignored_seed_warning)
        if not args.json:
            text.make_console().print(warnings[-1], style="yellow")
    seeded = iter([{"seed": s, **each} for s, each in zip(seeds, row, strict=True)] for row in rows)
    scored = [{name: next(seeded) for name in names} for _ in conditions]
    estimator = _Estimator(problem.objective, seed_matters)
    if len(all_controllers) == 1 and not args.multirun:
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
        fields = [
            {
                "values": condition.values,
                "controllers": [
                    dataclasses.asdict(cell) | _as_json(cell.controller, episodes, estimator)
                    for cell in condition.controllers
                ],
            }
            for condition, episodes in zip(compared, scored, strict=True)
        ]
        print_json({"conditions": fields, "warnings": warnings})
    else:
        _print_comparison(compared, scored, problem.objective)
    return 0


def parse_seeds(argument: str) -> list[int]:
    """Parse the value of `--seeds`, such as `1,2,3` or `1-10`, into seeds without duplicates."""
    seeds: list[int] = []
    for part in argument.split(","):
        match = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or span[-1] > MAX_SEED or len(span) > 10_000:
            raise BadInput(
                f"Cannot read '{part}' in --seeds. Write whole numbers from 0 to {MAX_SEED}, "
                "such as 1,2,3 or 1-10."
            )
        seeds += span
    return list(dict.fromkeys(seeds))


class _Estimator(NamedTuple):
    """An _Estimator computes the mean of the objective over episodes, with its 95% interval.

    It gives no interval if every seed gave the same traffic.
    """

    objective: Objective
    seed_matters: bool

    def estimate(self, episodes: list[Scores]) -> Estimate:
        """Return the objective's mean over the episodes, with its 95% confidence interval.

        The interval is left out if every seed gave the same traffic.
        """
        values = [episode[self.objective.metric] for episode in episodes]
        estimate = t_interval(values).at_least(self.objective.floor)
        return estimate if self.seed_matters else estimate._replace(ci95=None)

    def in_words(self, episodes: list[Scores]) -> str:
        """Return the objective's mean over the episodes as a phrase: "a mean delay of 9.6 s".

        Its 95% interval follows in brackets, if there is one.
        """
        objective, (mean, ci95) = self.objective, self.estimate(episodes)
        interval = f" (95% interval {objective.span(ci95)})" if ci95 else ""
        return f"a mean {objective.noun} of {objective.text(mean)}{interval}"


def _seed_matters(loaded: list[controllers.LoadedController], rows: list[list[Scores]]) -> bool:
    """Return whether the seeds gave different traffic, judging by the controllers' scores.

    `rows` holds each `loaded` controller's scores on each seed. The result is False only if each
    controller scored the same on all seeds, and the scenario confirms that it ignores the seed. The
    `random` controller is ignored, because its scores differ even on the same traffic.
    """
    pairs = zip(loaded, rows, strict=True)
    deterministic = [row for controller, row in pairs if controller.episode.name != "random"]
    is_repeated = bool(deterministic) and all(map(are_all_equal, deterministic))
    return not (is_repeated and loaded[0].problem.confirms_seed_is_ignored())


def _as_json(name: str, scored: _EpisodesByController, estimator: _Estimator) -> dict[str, Any]:
    """Return the fields that `--json` prints for the controller `name`.

    They are its mean objective with the 95% interval, each episode's scores, and the seeds on which
    the traffic locked up.
    """
    episodes = scored[name]
    fields = {"episodes": episodes, "locked_seeds": _locked_seeds(episodes)}
    return {"controller": name, **estimator.estimate(episodes)._asdict(), **fields}


def _print_one(name: str, episodes: list[Scores], scenario: str, estimator: _Estimator) -> None:
    """Print one controller's measures on each seed, and its mean objective from `estimator`.

    `name` and `scenario` are the controller's and the scenario's names. Any seeds on which the
    network locked up in a lasting jam follow, with the mean over the other seeds.
    """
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


def _print_comparison(
    conditions: list[TrafficCondition], scored: list[_EpisodesByController], objective: Objective
) -> None:
    """Print a table of each controller's mean `objective` under each traffic condition.

    Any lock-ups (lasting jams) and collisions follow. They are read from `scored`, which holds each
    condition's episodes by controller name.
    """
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
                counted = text.count(collisions, "collision")
                console.print(f"SUMO counted {counted} under {name}{where}.")


def _locked_seeds(episodes: list[Scores]) -> list[int]:
    """Return the seeds of one controller's episodes in which the network locked up in a jam.

    Such an episode has far more stranded travellers and delay than the controller's best one.
    """
    pairs = zip(episodes, detect_lockups(episodes), strict=True)
    return [int(episode["seed"]) for episode, is_locked in pairs if is_locked]
