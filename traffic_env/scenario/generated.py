"""Scenarios whose files our own code writes."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from traffic_env.scenario.loading import load_scenario
from traffic_env.scenario.scenario import Scenario
from traffic_env.scratch import Scratch


def generated_scenario(
    source: str,
    write: Callable[[Path], Path],
    begin: str | float | None = None,
    end: str | float | None = None,
) -> Scenario:
    """`write` fills a folder and returns the `.sumocfg`. Messages name `source`, and no file."""
    with Scratch() as folder:
        scenario = load_scenario(write(folder), begin, end)
    return dataclasses.replace(scenario, source=source, origins={})
