"""sweeps inspect"""

import argparse
from typing import Any

from rich.console import Console

from sweeps.cli.arguments import add_json, add_overrides, print_json
from sweeps.config.command_line import define
from sweeps.problems import load_problem
from sweeps.report import text

_TIMES = ("yellow_s", "all_red_s", "red_amber_s", "walker_clearance_s", "max_red_s")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser)
    add_json(parser)


def main(args: argparse.Namespace) -> int:
    problem = load_problem(define(args.overrides, False, args.config_dir)[0].config.scenario)
    found = problem.inspect()
    if args.json:
        print_json(found)
        return 0
    console = text.make_console()
    console.print(f"Scenario  {found['source']}")
    console.print(f"          {found['summary']}")
    if "lights" in found:
        _print_lights(console, found)
    for warning in found["warnings"]:
        console.print(f"Warning   {warning}", style="yellow")
    return 0


def _print_lights(console: Console, found: dict[str, Any]) -> None:
    existing = found["existing"]
    console.print(
        f"          SUMO steps by {found['step_s']:g} s, and lights decide every "
        f"{found['decision_s']:g} s\n"
        f"Existing  {existing['delay_s']:.1f} s of delay: {existing['arrived']:,} arrived, "
        f"{existing['unfinished']:,} unfinished, {existing['never_let_in']:,} never let in\n"
    )
    rows = [
        [
            *(light[key] for key in ("id", "program", "actions")),
            "/".join(f"{seconds:g}" for seconds in light["min_green_s"]),
            *(f"{light[key]:g}" for key in _TIMES),
        ]
        for light in found["lights"]
    ]
    console.print(text.table(["light", "program", "actions", "min_green_s", *_TIMES], rows))
    for skipped in found["skipped"]:
        console.print(f"Skipped   {skipped['id']}: {skipped['reason']}")
