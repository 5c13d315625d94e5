"""This module trains and scores one signal policy on several variants of a scenario.

The variants, which the manual calls days, are listed in `scenario.also`. Each is another demand
level, route file or network. Training takes an episode of each day in turn, and a score is a
weighted mean over all days.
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
from sweeps.problems.objective import EXISTING, named_measures, objective_of
from sweeps.problems.signals import SignalsProblem
from sweeps.problems.user_code.working_dir import UserFiles
from traffic_env.arrays import Array, ArrayEnv, Step
from traffic_env.scenario import load_scenario
from traffic_env.signals.demonstrations import Demonstration
from traffic_env.signals.env import signal_spaces
from traffic_env.signals.inspection import warnings_from_files
from traffic_env.signals.network import Network, load_network
from traffic_env.signals.retiming.route_counts import count_routes
from traffic_env.signals.towns import town_scenario
from traffic_env.simulator import ProgressCallback
from traffic_env.trips import Measures

TOTAL_DELAY = "total_vehicle_delay_h"
"""This measure of several days is the mean of each day's summed delay of all vehicles."""
_ENTRY = re.compile(r"(?:(?P<source>.+)\*)?(?P<scale>\d+\.?\d*|\.\d+)")
_TOWN = re.compile(r"town:(\d+)")
_WEIGHTING_SEED = 1_000_000
"""The traffic seed that sets the days' weights. It is one of the search's, not of the finals'."""
_existing_scores: dict[tuple[str, ...], Scores] = {}
"""This process's cache of the existing plan's measures, by scenario digest and objectives."""


class ScenarioVariant(NamedTuple):
    """A ScenarioVariant holds the network, routes and demand level of a `scenario.also` entry."""

    source: str | None
    """The file or town as the user wrote it, or None for the main scenario's network and routes."""
    network: Network
    scale: float


def load_signals(config: SignalsConfig, user_files: UserFiles) -> SignalsProblem:
    """Load a signal control problem, which has several days if `scenario.also` lists any.

    Raises:
        BadInput: An objective or a limit is invalid, or names a vehicle class that no day has.
    """
    problem = first = SignalsProblem.load(config, user_files)
    days = [first]
    if config.also:
        fields = {field.name: getattr(first, field.name) for field in dataclasses.fields(first)}
        variants = tuple(_load_variant(entry, first) for entry in config.also)
        problem = several = MultiScenarioProblem(**fields, variants=variants)
        days = several.days()
    # Only a simulation tells the classes, so it runs only if a name is not a measure of them all.
    common = {field.name for field in dataclasses.fields(Measures)}
    counted = () if common.issuperset(named_measures(config)) else days
    classes = {name for day in counted for name in count_routes(day.scenario).classes}
    objective_of(config, Measures, sorted(classes))
    return problem


@dataclass(frozen=True)
class MultiScenarioProblem(SignalsProblem):
    """A MultiScenarioProblem is signal control on the main scenario and on its variants.

    Each of these is called a day, and the main scenario is the first. Only that day is run for an
    inspection, a recording or the export of a baseline.
    """

    variants: Sequence[ScenarioVariant] = ()

    def days(self) -> list[SignalsProblem]:
        """Return one problem for the main scenario, then one for each `scenario.also` variant."""
        fields = {f.name: getattr(self, f.name) for f in dataclasses.fields(SignalsProblem)}
        days = [first := SignalsProblem(**fields)]
        light_ids = [light.id for light in self.loaded.lights]
        for day in self.variants:
            has_other_lights = [light.id for light in day.network.lights] != light_ids
            config = replace(self.config, lights=None) if has_other_lights else self.config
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

    @property
    def agent_ids(self) -> tuple[str, ...]:
        """Return the SUMO ids of the lights that are controlled on any of the days."""
        return tuple(dict.fromkeys(light for day in self.days() for light in day.agent_ids))

    def phase_ids(self) -> list[int]:
        """Return the ids of the phases that are controlled on any of the days."""
        return list(dict.fromkeys(id_ for day in self.days() for id_ in day.phase_ids()))

    def digest(self) -> str:
        """Return a hash of the main scenario's files, and each variant's files and demand level."""
        parts = [f"{day.network.scenario.digest()}*{day.scale}" for day in self.variants]
        return hashlib.sha256(" ".join([super().digest(), *parts]).encode()).hexdigest()

    def pack(self, root: Path, folder: str) -> dict[str, Any]:
        """Write the files of the main scenario and its variants below `root`, for a submitted job.

        Return the config overrides that name the written files.
        """
        packed, entries = super().pack(root, folder), []
        for index, day in enumerate(self.variants):
            source = day.source
            if source and not _TOWN.fullmatch(source):
                (day_folder := root / f"{folder}-day-{index}").mkdir()
                source = str(day.network.scenario.write(day_folder).relative_to(root))
            entries.append(f"{source}*{day.scale:f}" if source else f"{day.scale:f}")
        return packed | {"scenario.also": entries}

    def inspect(self, on_progress: ProgressCallback | None = None) -> Inspection:
        """Run an episode of the main scenario, and return a summary of it with any warnings.

        The variants in `scenario.also` are not run, but warnings about their files are added.
        `on_progress` receives the fraction of the episode that is done, and may end it early.
        """
        found, count = super().inspect(on_progress), len(self.variants)
        summary = f"{found.summary}, and {count} further day{'' if count == 1 else 's'}"
        warnings = (
            f"On {day.source}: {warning}"
            for day in self.variants
            if day.source
            for warning in warnings_from_files(day.network.scenario)
        )
        return replace(found, summary=summary, warnings=(*found.warnings, *warnings))

    def make_env(self, index: int = 0) -> ArrayEnv:
        """Return a training environment whose episodes cycle through the scenario's variants.

        The main scenario is part of the cycle. `index`, the runner's number, selects where it
        begins.
        """
        days = self.days()
        return RoundRobinEnv([day.make_env for day in days], max(day.phases for day in days), index)

    def measure(self, controller: str | Controller, seed: int) -> Scores:
        """Run one episode on the main scenario and on each variant, and return the mean measures.

        Each episode's objective is weighted by the inverse of the existing signal plan's value on
        that scenario, so that all scenarios count equally. A vehicle class's delay is the mean over
        the scenarios that have that class.
        """
        episodes = [(day, day.measure(controller, seed)) for day in self.days()]
        scores = mean_of([episode for _, episode in episodes])
        totals_s = [episode["vehicle_delay_s"] * episode["vehicles"] for _, episode in episodes]
        scores[TOTAL_DELAY] = float(np.mean(totals_s)) / 3600
        for metric in scores.keys() & self.objective.metrics:
            having = [(day, episode[metric]) for day, episode in episodes if metric in episode]
            existing = np.array([_existing_scores_of(day)[metric] for day, _ in having])
            weights = existing.mean() / existing if existing.all() else np.ones(len(having))
            scores[metric] = float(np.mean(weights * [value for _, value in having]))
        return scores

    def demonstrate(self, controller: str, seed: int) -> Demonstration:
        """Return a baseline's observations and actions on the main scenario and on each variant.

        The baseline runs one episode on each.
        """
        days = self.days()
        episodes = [day.demonstrate(controller, seed) for day in days]
        phases = max(day.phases for day in days)
        return Demonstration(
            np.concatenate([_pad_phases(each.observations, phases) for each in episodes]),
            np.concatenate([each.actions for each in episodes]),
        )


class RoundRobinEnv:
    """A RoundRobinEnv runs one episode of each of several environments in turn.

    Only one environment is open at a time, since libsumo holds one simulation. Each runner begins
    with the one that its `index` selects, so that a batch holds several variants of the scenario.
    """

    def __init__(self, days: Sequence[Callable[[], ArrayEnv]], phases: int, index: int) -> None:
        self._days, self._phases, self._next = days, phases, index
        self._env, self._closed_s = days[0](), 0.0
        self.spaces = signal_spaces(phases, self._env.spaces.features)

    @property
    def simulation_s(self) -> float:
        """Return the wall time spent in the simulator so far, summed over all the environments."""
        return self._closed_s + self._env.simulation_s

    @property
    def lights(self) -> Sequence[Any]:
        """Return the controlled lights of the current environment, in the order of its rows."""
        return getattr(self._env, "lights", ())

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        """Close the current environment, and begin an episode in the one whose turn is next.

        `start` is the fraction of that episode to skip.
        """
        self._env.close()
        self._closed_s = self.simulation_s
        self._env = self._days[self._next % len(self._days)]()
        self._next += 1
        return self._padded(self._env.reset(seed, start=start))

    def step(self, actions: Array) -> Step:
        """Step the current environment, and pad its observations to one shape for all variants."""
        return self._padded(self._env.step(actions))

    def close(self) -> None:
        """Close the current environment."""
        self._env.close()

    def _padded(self, step: Step) -> Step:
        return step._replace(observations=_pad_phases(step.observations, self._phases))


def _existing_scores_of(day: SignalsProblem) -> Scores:
    """Return the measures that the existing signal plan gets on the scenario `day`.

    Each process simulates it once.
    """
    if (key := (day.scenario.digest(), *day.objective.metrics)) not in _existing_scores:
        _existing_scores[key] = day.score(EXISTING, _WEIGHTING_SEED)
    return _existing_scores[key]


def _load_variant(entry: str, first: SignalsProblem) -> ScenarioVariant:
    """Load one entry of `scenario.also` as a variant of the main scenario `first`.

    The entry is `SCALE`, `SOURCE` or `SOURCE*SCALE`. A scale multiplies the demand, and a source is
    a route file, a `.sumocfg` or `town:NUMBER`.
    """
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


def _pad_phases(observations: Array, phases: int) -> Array:
    """Pad each light's observation to `phases` rows. A row of zeros stands for a missing phase."""
    lights, present_phases, columns = observations.shape
    if present_phases == phases:
        return observations
    rows = np.zeros((lights, phases, columns), observations.dtype)
    rows[:, :present_phases] = observations
    return rows
