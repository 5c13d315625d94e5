"""This module implements `sweeps inspect`, which checks a scenario and shows how it was read."""

import argparse
from typing import Any

from rich.console import Console

from sweeps.cli.arguments import add_json, add_overrides, config_sources, print_json
from sweeps.config.formatting import as_written
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.rllib_script import attribute_of, changed_attributes
from sweeps.config.sweep_config import SweepConfig
from sweeps.driver.dry_run import run_dry_run
from sweeps.report import text
from sweeps.trainers import problem_for, trainer_for

_TIMING_COLUMNS = ("yellow_s", "all_red_s", "red_amber_s", "walker_clearance_s", "max_red_s")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps inspect` to the parser."""
    add_overrides(parser)
    add_json(parser)


def main(args: argparse.Namespace) -> int:
    """Run one episode of the scenario, print its summary, files and warnings, and return 0.

    For a scenario with traffic lights, their timings are printed too, and for an RLlib config
    what the sweep changes in it.
    """
    definition = compose_sweeps(args.overrides, False, config_sources(args))[0]
    problem = problem_for(definition.config, definition.variants(), secrets=definition.secrets)
    trainer = trainer_for(definition.config, definition.script)
    dry_run = run_dry_run(definition, problem, trainer, is_quiet=args.json)
    inspection, warnings = dry_run.inspection, dry_run.warnings(definition)
    warnings += trainer.notes(definition)
    details = inspection.details
    if definition.script:
        details = details | {"rllib_changes": _rllib_changes(definition)}
    if args.json:
        overview = {"summary": inspection.summary, "source": inspection.source}
        print_json({**overview, **details, "warnings": warnings})
        return 0
    console = text.make_console()
    console.print(f"Scenario  {inspection.source}")
    console.print(f"          {inspection.summary}")
    if details.get("lights"):
        _print_lights(console, details)
    elif "existing" in details:
        console.print(_existing_line(details["existing"]))
    for index, path in enumerate(details.get("files", ())):
        console.print(f"{'' if index else 'Files':10}{path}")
    if logged := details.get("logged"):
        console.print(f"Logged    {', '.join(logged)}")
    if definition.script:
        changes = [f"{name}: {value}" for name, value in details["rllib_changes"].items()]
        for index, line in enumerate(changes or ["nothing but the seed and the placement"]):
            console.print(f"{'' if index else 'Changes':10}{line}")
    for warning in warnings:
        console.print(f"Warning   {warning}", style="yellow")
    return 0


def _rllib_changes(definition: SweepConfig) -> dict[str, str]:
    """Return each attribute of the RLlib config that the sweep changes, with its value or range."""
    fixed = changed_attributes(definition.trial_config({}))
    changes = {name: as_written(value) for name, value in fixed.items()}
    searched = {attribute_of(key): str(dimension) for key, dimension in definition.space.items()}
    return changes | {name: values for name, values in searched.items() if name}


def _existing_line(existing: dict[str, float]) -> str:
    """Return a line with the delay and vehicle counts under the scenario's own signal plan."""
    return (
        f"Existing  {existing['delay_s']:.1f} s of delay: {existing['arrived']:,} arrived, "
        f"{existing['unfinished']:,} unfinished, {existing['never_let_in']:,} never let in"
    )


def _print_lights(console: Console, details: dict[str, Any]) -> None:
    """Print a table of each traffic light's timings, and the lights that were skipped.

    Before it come SUMO's step length, the time between decisions, and the delay under the
    scenario's own signal plan.
    """
    console.print(
        f"          SUMO steps by {details['step_s']:g} s, and lights decide every "
        f"{details['decision_s']:g} s\n"
        f"{_existing_line(details['existing'])}\n"
    )
    rows = [
        [
            *(light[key] for key in ("id", "program", "actions")),
            "/".join(f"{seconds:g}" for seconds in light["min_green_s"]),
            *(f"{light[key]:g}" for key in _TIMING_COLUMNS),
        ]
        for light in details["lights"]
    ]
    headers = ["light", "program", "actions", "min_green_s", *_TIMING_COLUMNS]
    console.print(text.table(headers, rows))
    for skipped in details["skipped"]:
        console.print(f"Skipped   {skipped['id']}: {skipped['reason']}")
