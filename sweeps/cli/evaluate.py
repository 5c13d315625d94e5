"""sweeps evaluate"""

import argparse
import os
import re
from pathlib import Path

from sweeps.cli.arguments import add_json, add_overrides, print_json
from sweeps.cli.trained import load_with_policy, with_policy
from sweeps.config.command_line import define
from sweeps.driver.noise import output_to_errors
from sweeps.errors import BadInput
from sweeps.problems import Act, Problem, load_problem
from sweeps.report import text
from sweeps.search.statistics import over_traffic
from sweeps.store.policy_folder import read_policy
from traffic_env.errors import nearest
from traffic_env.simulator import MAX_SEED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser)
    add_json(parser)
    parser.add_argument(
        "--controller",
        default="existing",
        help="existing, actuated, max_pressure, random, or a policy/ folder",
    )
    parser.add_argument("--seeds", default="1,2,3", help="SUMO's seeds, such as 1,2,3 or 1-10")


def main(args: argparse.Namespace) -> int:
    seeds = parse_seeds(args.seeds)
    with output_to_errors():
        problem, controller = load_controller(args)
        with problem.own.entered():
            episodes = [{"seed": seed, **problem.score(controller, seed)} for seed in seeds]
    objective = problem.objective
    estimate = over_traffic([episode[objective.metric] for episode in episodes]).at_least(
        objective.floor
    )
    if args.json:
        print_json({"controller": args.controller, **estimate._asdict(), "episodes": episodes})
        return 0
    console = text.make_console()
    rows = [[key, *(f"{round(e.get(key, 0), 2):.10g}" for e in episodes)] for key in episodes[0]]
    console.print(text.table(rows[0], rows[1:]))
    interval = f" (95% interval {objective.span(estimate.ci95)})" if estimate.ci95 else ""
    console.print(
        f"\n{args.controller} on {problem.name}: a mean {objective.noun} of "
        f"{objective.text(estimate.mean)}{interval}"
    )
    return 0


def load_controller(args: argparse.Namespace) -> tuple[Problem, str | Act]:
    """A policy brings the settings that it was trained with. Overrides have the last word."""
    config = define(args.overrides, False, args.config_dir)[0].baseline_config
    folder = Path(os.path.expanduser(args.controller))
    if not folder.is_dir() or args.controller.isidentifier():
        problem = load_problem(config.scenario)
        if args.controller in problem.controllers:
            return problem, args.controller
        if not folder.is_dir():
            raise BadInput(
                "There is no controller "
                f"'{args.controller}'.{nearest(args.controller, problem.controllers)} "
                f"Use {', '.join(problem.controllers)} or the path of a policy/ folder."
            )
    saved = read_policy(folder)
    return load_with_policy(with_policy(config, saved, args.overrides), saved)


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
