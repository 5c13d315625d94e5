"""All that a sweep knows about what it trains.

What an environment tells of a step, for people rather than for learning.

Baselines that a sweep can tune, and what it hands over of them.
"""

import copy
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from sweeps.config.search_space import Params, Space
from sweeps.problems.measures import Scores, StepInfo
from sweeps.problems.objective import Objective
from sweeps.problems.user_code.working_dir import UserFiles
from traffic_env.arrays import Array, ArrayEnv, Spaces, Step
from traffic_env.recording import EpisodeRecorder
from traffic_env.signals.demonstrations import Demonstration
from traffic_env.simulator import ProgressCallback


@dataclass(frozen=True, eq=False)
class BaselineSpace:
    """What can be tuned about one baseline."""

    space: Space
    defaults: Params
    initial_points: tuple[Params, ...] = ()
    """Changes to the defaults that often help. They are tried before any suggestion."""
    programs_file: str | None = None
    """The name of the file with which the simulator runs it alone, if it can."""
    existing_params: Params | None = None
    """The values that make it `existing`. They are a lead where the rules allow for that."""

    def admits(self, values: Params) -> bool:
        is_inside = all(value in self.space.get(key, ()) for key, value in values.items())
        return is_inside or values in (*self.initial_points, self.existing_params)


@dataclass(frozen=True)
class BaselineArtifacts:
    programs: bytes | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """For the report."""


Controller = Callable[[Array], Array]
"""Turns all agents' observations into their actions."""

PROGRAMS = "programs"


@runtime_checkable
class StatefulController(Protocol):
    """An `Controller` that may remember what each agent has seen, until it is reset."""

    def __call__(
        self, observations: Array, agents: Collection[Hashable] | None = None
    ) -> Array: ...

    def reset(self) -> None: ...


@dataclass(frozen=True)
class Inspection:
    source: str
    summary: str
    warnings: tuple[str, ...]
    details: dict[str, Any]
    """The further fields of `sweeps inspect --json`, which depend on the kind of scenario."""
    episode_steps: int | None
    """None if the check did not see an episode end."""
    starts_anywhere: bool = False
    """A runner can begin in mid-episode without simulating what came before."""
    ignores_seed: bool = False
    """The check found that episodes are the same on every seed."""


def random_controller(spaces: Spaces, seed: int) -> Controller:
    """A controller that takes any allowed action."""
    space, random = copy.deepcopy(spaces.action), np.random.default_rng(seed)
    space.seed(seed)

    def choose(observations: Array) -> Array:
        if not spaces.mask or not len(observations):
            return np.array([space.sample() for _ in observations])
        allowed = observations.reshape(len(observations), -1)[:, spaces.mask] != 0
        return (random.random(allowed.shape) + allowed).argmax(axis=1)

    return choose


class Problem(Protocol):
    """It is pickled to every node, so it carries the contents of the files that it needs."""

    @property
    def name(self) -> str: ...

    @property
    def objective(self) -> Objective: ...

    @property
    def baselines(self) -> tuple[str, ...]:
        """The controllers that every sweep scores. The first is the one to beat."""

    @property
    def controllers(self) -> tuple[str, ...]:
        """Every controller that `score` knows by name."""

    @property
    def user_files(self) -> UserFiles:
        """The user's code and files, for their environment or their model."""

    @property
    def ignored_seed_warning(self) -> str:
        """Return the warning, with its way out, for episodes that are the same on every seed."""

    @property
    def steps_per_episode(self) -> int | None:
        """None if only running an episode would tell."""

    def digest(self) -> str:
        """Changes when the contents of its files do."""

    def network_digest(self) -> str:
        """Tells one road network or environment from another, whatever the demand."""

    def configured(self, config: Any) -> "Problem":
        """The same traffic under a trial's scenario config. Raises if that does not fit it."""

    def unlike_existing(self, config: Any) -> list[str]:
        """A phrase for each rule of a trial's scenario config that `existing` does not follow."""

    def inspect(self, follow: ProgressCallback | None = None) -> Inspection:
        """Rehearse an episode, or as much as `follow` allows, and tell what was understood."""

    def confirms_seed_is_ignored(self) -> bool:
        """Return whether scores that are equal on every seed mean that the episodes are."""

    def make_env(self, index: int = 0) -> ArrayEnv:
        """For the runner with this index in its trial."""

    def step_info(self, env: Any, step: Step) -> StepInfo:
        """Of the step that an environment from `make_env` has just taken."""

    def score(self, controller: str | Controller, seed: int) -> Scores: ...


@runtime_checkable
class HasTunableBaselines(Protocol):
    """A problem with these methods has baselines whose parameters a sweep tunes."""

    @property
    def baseline_spaces(self) -> Mapping[str, BaselineSpace]:
        """For each baseline that can be tuned."""

    def tuned(self, values: Params) -> "Problem":
        """With these values of its knobs for the baseline that is scored or delivered next."""


@runtime_checkable
class HasSignalPrograms(Protocol):
    """A problem with these methods has traffic lights, whose programs SUMO can run alone."""

    def with_programs(self, path: Path) -> "Problem":
        """With the signal programs of this file as the controller `PROGRAMS`."""

    def export_baseline(self, baseline: str, tuned: Params) -> BaselineArtifacts:
        """What a user can take away of it."""

    def baseline_warnings(self, baseline: str) -> list[str]:
        """Where it cannot do its work here."""

    def demonstrate(self, controller: str, seed: int) -> Demonstration:
        """Run an episode of a baseline, and return its observations and actions."""


@runtime_checkable
class Watchable(Protocol):
    """A problem with these methods can draw its episodes."""

    def watch(
        self,
        controller: str | Controller,
        seed: int,
        film_s: float = 0.0,
        skip_s: float | None = None,
    ) -> EpisodeRecorder:
        """Follow an episode of a policy or the first baseline, filming `film_s` seconds of it."""

    def show(self, policy: Controller, seed: int) -> None:
        """Run an episode on the screen."""


@runtime_checkable
class HasScenarioFiles(Protocol):
    """A problem with this method has read files that a submitted job needs a copy of."""

    def pack(self, root: Path, folder: str) -> dict[str, Any]:
        """Write its files into `root/folder`, and return the keys that find them from `root`."""


@runtime_checkable
class UsesInspection(Protocol):
    """A problem with this method saves its runners work with what the dry run found."""

    def with_inspection(self, config: Any, inspection: Inspection) -> "Problem":
        """With what an inspection under this scenario config found, if that saves runners work."""
