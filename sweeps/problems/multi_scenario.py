"""Signal control on several days: other demand levels, route files or networks, for one policy.

One environment made of several, with an episode of each in turn.
"""

import dataclasses
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sweeps.config.schema import LARGEST_SCALE, SignalsConfig
from sweeps.errors import BadInput
from sweeps.problems.base import Controller, Inspection
from sweeps.problems.measures import Scores, mean_of
from sweeps.problems.objective import EXISTING
from sweeps.problems.signals import SignalsProblem
from sweeps.problems.user_code.working_dir import UserFiles
from traffic_env.arrays import Array, ArrayEnv, Step
from traffic_env.scenario import load_scenario
from traffic_env.signals.demonstrations import Demonstration
from traffic_env.signals.env import signal_spaces
from traffic_env.signals.inspection import warnings_from_files
from traffic_env.signals.network import Network, load_network
from traffic_env.signals.towns import town_scenario
from traffic_env.simulator import ProgressCallback

_ENTRY = re.compile(r"(?:(?P<source>.+)\*)?(?P<scale>\d+\.?\d*|\.\d+)")
_TOWN = re.compile(r"town:(\d+)")
_WEIGHING_SEED = 1_000_000
"""One of the search's, so that the finals' traffic stays unseen."""
_weighed: dict[tuple[str, str], float] = {}
"""The existing plan's value of a measure on a day, which each process finds once."""


class ScenarioVariant(NamedTuple):
    source: str | None
    """As the user wrote it. None for the scenario's own network and routes."""
    network: Network
    scale: float


def load_signals(config: SignalsConfig, user_files: UserFiles) -> SignalsProblem:
    first = SignalsProblem.load(config, user_files)
    if not config.also:
        return first
    fields = {field.name: getattr(first, field.name) for field in dataclasses.fields(first)}
    return MultiScenarioProblem(
        **fields, further=tuple(_read_day(entry, first) for entry in config.also)
    )


@dataclass(frozen=True)
class MultiScenarioProblem(SignalsProblem):
    """What is inspected, watched and delivered is the first day, which is the scenario's own."""

    further: Sequence[ScenarioVariant] = ()

    def days(self) -> list[SignalsProblem]:
        fields = {f.name: getattr(self, f.name) for f in dataclasses.fields(SignalsProblem)}
        days = [first := SignalsProblem(**fields)]
        for day in self.further:
            is_elsewhere = [light.id for light in day.network.lights] != [
                light.id for light in self.loaded.lights
            ]
            config = replace(self.config, lights=None) if is_elsewhere else self.config
            scenario = day.network.scenario.scaled(day.scale * config.scale)
            # One fixed plan serves every demand level of the same routes.
            planned = self.planned_scale * (day.scale if day.source else 1.0)
            days.append(
                replace(
                    first,
                    config=config,
                    scenario=scenario,
                    loaded=day.network,
                    planned_scale=planned,
                )
            )
        return days

    def digest(self) -> str:
        parts = [f"{day.network.scenario.digest()}*{day.scale}" for day in self.further]
        return hashlib.sha256(" ".join([super().digest(), *parts]).encode()).hexdigest()

    def pack(self, root: Path, folder: str) -> dict[str, Any]:
        packed, entries = super().pack(root, folder), []
        for index, day in enumerate(self.further):
            source = day.source
            if source and not _TOWN.fullmatch(source):
                (place := root / f"{folder}-day-{index}").mkdir()
                source = str(day.network.scenario.write(place).relative_to(root))
            entries.append(f"{source}*{day.scale:f}" if source else f"{day.scale:f}")
        return packed | {"scenario.also": entries}

    def inspect(self, follow: ProgressCallback | None = None) -> Inspection:
        found, count = super().inspect(follow), len(self.further)
        summary = f"{found.summary}, and {count} further day{'' if count == 1 else 's'}"
        warnings = (
            f"On {day.source}: {warning}"
            for day in self.further
            if day.source
            for warning in warnings_from_files(day.network.scenario)
        )
        return replace(found, summary=summary, warnings=(*found.warnings, *warnings))

    def make_env(self, index: int = 0) -> ArrayEnv:
        days = self.days()
        return RoundRobinEnv([day.make_env for day in days], max(day.phases for day in days), index)

    def score(self, controller: str | Controller, seed: int) -> Scores:
        """A day's objective counts relative to the existing plan's, so all days weigh alike."""
        days, metric = self.days(), self.objective.metric
        episodes = [day.score(controller, seed) for day in days]
        today = np.array([_existing(day, metric) for day in days])
        weights = today.mean() / today if today.all() else np.ones(len(days))
        mean = float(np.mean(weights * [episode[metric] for episode in episodes]))
        return mean_of(episodes) | {metric: mean}

    def demonstrate(self, controller: str, seed: int) -> Demonstration:
        days = self.days()
        shown, phases = [d.demonstrate(controller, seed) for d in days], max(d.phases for d in days)
        return Demonstration(
            np.concatenate([padded(each.observations, phases) for each in shown]),
            np.concatenate([each.actions for each in shown]),
        )


def _existing(day: SignalsProblem, metric: str) -> float:
    if (key := (day.scenario.digest(), metric)) not in _weighed:
        _weighed[key] = day.score(EXISTING, _WEIGHING_SEED)[metric]
    return _weighed[key]


def _read_day(entry: str, first: SignalsProblem) -> ScenarioVariant:
    parts = None if os.path.isfile(entry) else _ENTRY.fullmatch(entry)
    source, scale = (parts["source"], float(parts["scale"])) if parts else (entry, 1.0)
    if not 0 < scale <= LARGEST_SCALE:
        raise BadInput(
            f"scenario.also has {entry}, but a demand level must be above 0 and at most "
            f"{LARGEST_SCALE}."
        )
    if source is None:
        return ScenarioVariant(None, first.loaded, scale)
    if town := _TOWN.fullmatch(source):
        return ScenarioVariant(source, load_network(town_scenario(int(town[1]))), scale)
    config, path = first.config, Path(os.path.expanduser(source)).absolute()
    if not path.is_file():
        raise BadInput(
            f"scenario.also has {entry}, which is no file. Give a demand level such as 1.5, a "
            "route file, a .sumocfg or town:NUMBER."
        )
    if source.removesuffix(".gz").endswith("cfg"):
        return ScenarioVariant(source, load_network(load_scenario(path)), scale)
    if config.sumocfg is None:
        raise BadInput(
            f"scenario.also has the route file {entry}, so name its network: scenario.sumocfg=PATH."
        )
    scenario = load_scenario(config.sumocfg, config.begin, config.end, routes=path)
    return ScenarioVariant(source, load_network(scenario), scale)


def padded(observations: Array, phases: int) -> Array:
    """With rows of zeros, which stand for phases that do not exist."""
    lights, own_phases, columns = observations.shape
    if own_phases == phases:
        return observations
    rows = np.zeros((lights, phases, columns), observations.dtype)
    rows[:, :own_phases] = observations
    return rows


class RoundRobinEnv:
    """Only one is open at a time, since libsumo holds one simulation.

    Runners begin on different days, by their `index`, so that a batch holds several.
    """

    def __init__(self, days: Sequence[Callable[[], ArrayEnv]], phases: int, index: int) -> None:
        self._days, self._phases, self._next = days, phases, index
        self._env, self._closed_s = days[0](), 0.0
        self.spaces = signal_spaces(phases, self._env.spaces.features)

    @property
    def simulation_s(self) -> float:
        return self._closed_s + self._env.simulation_s

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        self._env.close()
        self._closed_s = self.simulation_s
        self._env = self._days[self._next % len(self._days)]()
        self._next += 1
        return self._padded(self._env.reset(seed, start=start))

    def step(self, actions: Array) -> Step:
        return self._padded(self._env.step(actions))

    def close(self) -> None:
        self._env.close()

    def _padded(self, step: Step) -> Step:
        return step._replace(observations=padded(step.observations, self._phases))
