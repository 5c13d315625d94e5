"""sweeps inspect"""

import argparse
from typing import Any

from rich.console import Console

from sweeps.cli.arguments import add_json, add_overrides, print_json, sources_of
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.driver.dry_run import run_dry_run
from sweeps.ppo.trainer import PPOTrainer
from sweeps.problems import load_problem
from sweeps.report import text

_TIMES = ("yellow_s", "all_red_s", "red_amber_s", "walker_clearance_s", "max_red_s")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser)
    add_json(parser)


def main(args: argparse.Namespace) -> int:
    definition = compose_sweeps(args.overrides, False, sources_of(args))[0]
    problem = load_problem(
        definition.config.scenario, definition.variants(), secrets=definition.secrets
    )
    check = run_dry_run(definition, problem, PPOTrainer(), is_quiet=args.json)
    inspection, warnings = check.inspection, check.warnings(definition)
    found = inspection.details
    if args.json:
        told = {"summary": inspection.summary, "source": inspection.source}
        print_json({**told, **found, "warnings": warnings})
        return 0
    console = text.make_console()
    console.print(f"Scenario  {inspection.source}")
    console.print(f"          {inspection.summary}")
    if found.get("lights"):
        _print_lights(console, found)
    elif "existing" in found:
        console.print(_existing_line(found["existing"]))
    for index, path in enumerate(found.get("files", ())):
        console.print(f"{'' if index else 'Files':10}{path}")
    for warning in warnings:
        console.print(f"Warning   {warning}", style="yellow")
    return 0


def _existing_line(existing: dict[str, float]) -> str:
    return (
        f"Existing  {existing['delay_s']:.1f} s of delay: {existing['arrived']:,} arrived, "
        f"{existing['unfinished']:,} unfinished, {existing['never_let_in']:,} never let in"
    )


def _print_lights(console: Console, found: dict[str, Any]) -> None:
    console.print(
        f"          SUMO steps by {found['step_s']:g} s, and lights decide every "
        f"{found['decision_s']:g} s\n"
        f"{_existing_line(found['existing'])}\n"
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
