"""sweeps evaluate"""

import argparse
import dataclasses
import re
from typing import Any

from sweeps.cli.arguments import add_json, add_overrides, print_json, sources_of
from sweeps.cli.controllers import conditions_of, load_controller, on_unequal_rules, split_names
from sweeps.config.space import describe
from sweeps.driver.local_episodes import score_all
from sweeps.driver.noise import output_to_errors
from sweeps.errors import BadInput
from sweeps.problems import EXISTING, Objective, Problem, Scores
from sweeps.report import tables, text
from sweeps.search import sentences
from sweeps.search.conditions import side_by_side
from sweeps.search.lockups import locked
from sweeps.search.statistics import Estimate, over_seeds
from sweeps.store.conclusions import Condition
from traffic_env.simulator import MAX_SEED

_Episodes = dict[str, list[Scores]]
"""Of each controller under one condition. Each episode holds its `seed`."""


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
    conditions = conditions_of(args.overrides, args.multirun, sources_of(args))
    with output_to_errors():
        loaded = [
            [load_controller(name, config, args.overrides) for name in names]
            for _, config in conditions
        ]
    everyone = [controller for controllers in loaded for controller in controllers]
    problem = everyone[0].problem
    if any(each.problem.objective.metric != problem.objective.metric for each in everyone):
        raise BadInput("These conditions have different objectives. Evaluate each on its own.")
    said = [*(w for each in everyone for w in each.warnings), *on_unequal_rules(loaded[0])]
    warnings = list(dict.fromkeys(said))
    for warning in () if args.json else warnings:
        text.make_console().print(warning, style="yellow")
    jobs = [(each.problem, each.episode._replace(seed=seed)) for each in everyone for seed in seeds]
    with output_to_errors():
        scores = iter(score_all(jobs))
    scored = [
        {name: [{"seed": seed, **next(scores)} for seed in seeds] for name in names}
        for _ in conditions
    ]
    if len(everyone) == 1 and not args.multirun:
        if args.json:
            print_json({**_as_json(names[0], scored[0], problem.objective), "warnings": warnings})
        else:
            _print_one(names[0], scored[0][names[0]], problem)
        return 0
    compared = [
        side_by_side(values, {name: [row] for name, row in episodes.items()}, problem.objective)
        for (values, _), episodes in zip(conditions, scored, strict=True)
    ]
    if args.json:
        found = [
            {
                "values": condition.values,
                "controllers": [
                    dataclasses.asdict(cell)
                    | _as_json(cell.controller, episodes, problem.objective)
                    for cell in condition.controllers
                ],
            }
            for condition, episodes in zip(compared, scored, strict=True)
        ]
        print_json({"conditions": found, "warnings": warnings})
    else:
        _print_several(compared, scored, problem.objective)
    return 0


def _as_json(name: str, scored: _Episodes, objective: Objective) -> dict[str, Any]:
    episodes = scored[name]
    found = {"episodes": episodes, "locked_seeds": _locked_seeds(episodes)}
    return {"controller": name, **_estimate(episodes, objective)._asdict(), **found}


def _print_one(name: str, episodes: list[Scores], problem: Problem) -> None:
    console, objective = text.make_console(), problem.objective
    keys = dict.fromkeys(key for episode in episodes for key in episode)
    rows = [[key, *(f"{round(e.get(key, 0), 2):.10g}" for e in episodes)] for key in keys]
    console.print(text.table(rows[0], rows[1:]))
    console.print(f"\n{name} on {problem.name}: {_mean_in_words(episodes, objective)}")
    if lockups := _locked_seeds(episodes):
        flowing = [episode for episode in episodes if episode["seed"] not in lockups]
        console.print(
            f"The network locks up on seed {sentences.listed(list(map(str, lockups)))}. The other "
            f"seeds give {_mean_in_words(flowing, objective)}"
        )


def _print_several(
    conditions: list[Condition], scored: list[_Episodes], objective: Objective
) -> None:
    console = text.make_console()
    headers, *rows = tables.conditions_rows(conditions, objective)
    console.print(text.table(headers, rows))
    console.print(
        f"\nMean {objective.noun}. Differences are paired by seed, and several seeds give 95% "
        "intervals."
    )
    for condition, by_name in zip(conditions, scored, strict=True):
        where = f" with {describe(condition.values)}" if condition.values else ""
        for name, episodes in by_name.items():
            if lockups := _locked_seeds(episodes):
                listed = sentences.listed(list(map(str, lockups)))
                console.print(f"The network locks up under {name}{where} on seed {listed}.")
            if collisions := round(sum(episode.get("collisions", 0) for episode in episodes)):
                console.print(
                    f"SUMO counted {text.count(collisions, 'collision')} under {name}{where}."
                )


def _locked_seeds(episodes: list[Scores]) -> list[int]:
    pairs = zip(episodes, locked(episodes), strict=True)
    return [int(episode["seed"]) for episode, is_locked in pairs if is_locked]


def _estimate(episodes: list[Scores], objective: Objective) -> Estimate:
    return over_seeds([episode[objective.metric] for episode in episodes]).at_least(objective.floor)


def _mean_in_words(episodes: list[Scores], objective: Objective) -> str:
    mean, ci95 = _estimate(episodes, objective)
    interval = f" (95% interval {objective.span(ci95)})" if ci95 else ""
    return f"a mean {objective.noun} of {objective.text(mean)}{interval}"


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
