"""This module defines the `Problem` protocol, which is all that a sweep knows of what it trains.

Further protocols state what only some problems can do, such as tuning their baselines or drawing an
episode. The types that these protocols take and return are defined here too.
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

ActionFunction = Callable[[Array], Array]
"""An action function turns the observations of all agents into their actions."""
PROGRAMS = "programs"
"""The name of the controller that runs the signal programs given to `with_programs`."""


@runtime_checkable
class Player(Protocol):
    """A Player is a controller that resets and steps an environment itself, as RLlib does."""

    def play(self, env: ArrayEnv, seed: int) -> None:
        """Play one whole episode of `env` on this traffic seed."""


Controller = ActionFunction | Player
"""A controller is what a problem can score, besides its named baselines."""


@runtime_checkable
class StatefulController(Protocol):
    """A StatefulController is a controller that may remember what each agent has observed."""

    def __call__(self, observations: Array, agents: Collection[Hashable] | None = None) -> Array:
        """Return one action for each observation. `agents` says which agent each row belongs to."""

    def reset(self) -> None:
        """Forget all earlier observations, before a new episode."""


@dataclass(frozen=True)
class Inspection:
    """An Inspection holds what a dry run of one episode found out about a scenario.

    That is a summary and warnings for `sweeps inspect`, the episode's length, whether a runner can
    begin in mid-episode without simulating the earlier part, and whether the seed has no effect.
    """

    source: str
    summary: str
    warnings: tuple[str, ...]
    details: dict[str, Any]
    """The other fields of `sweeps inspect --json`, which depend on the kind of scenario."""
    episode_steps: int | None
    """The number of steps in an episode, or None if the dry run did not see an episode end."""
    starts_anywhere: bool = False
    """Whether a runner can begin in mid-episode without simulating the earlier part."""
    ignores_seed: bool = False
    """Whether the dry run found that episodes are the same on every seed."""
    own_features: dict[str, int] = field(default_factory=dict)
    """The number of the user's own features, by value of `scenario.observation`."""


class Problem(Protocol):
    """A Problem builds the environments that a sweep trains in, and scores controllers.

    It is pickled to every node, so it carries the contents of the files that it needs.
    """

    @property
    def name(self) -> str:
        """Return the short name of the scenario or the environment."""

    @property
    def objective(self) -> Objective:
        """Return the measure that the sweep optimises, with the limits on other measures."""

    @property
    def baselines(self) -> tuple[str, ...]:
        """Return the names of the baselines that a sweep scores. The first is the one to beat."""

    @property
    def controllers(self) -> tuple[str, ...]:
        """Return the names of all the controllers that `score` accepts."""

    @property
    def user_files(self) -> UserFiles:
        """Return the user's code and files, which their environment or their model needs."""

    @property
    def ignored_seed_warning(self) -> str:
        """Return the warning to show if every seed gives the same episode, with how to fix that."""

    @property
    def steps_per_episode(self) -> int | None:
        """Return the number of steps in an episode, or None if only running one would tell."""

    def digest(self) -> str:
        """Return a hash that changes whenever the contents of the problem's files change."""

    def network_digest(self) -> str:
        """Return a string that identifies the road network or environment, whatever the demand."""

    def configured(self, config: Any) -> "Problem":
        """Return a copy of this problem that uses a trial's scenario config.

        Raise if the config does not fit the scenario.
        """

    def unlike_existing(self, config: Any) -> list[str]:
        """Return a phrase for each rule that `config` sets for a policy but not for `existing`.

        `existing` is the baseline that controls the scenario as it is today. An example of a phrase
        is "a minimum green of 5 s".
        """

    def inspect(self, on_progress: ProgressCallback | None = None) -> Inspection:
        """Run one episode as a dry run, and return a summary of the scenario with any warnings.

        `on_progress` receives the fraction of the episode that is done, and may end the episode
        early.
        """

    def confirms_seed_is_ignored(self) -> bool:
        """Return whether every seed really gives the same episode, once scores have suggested so.

        Ask this only after a controller has earned exactly the same scores on several seeds.
        """

    def make_env(self, index: int = 0) -> ArrayEnv:
        """Return a new environment to train in, for one of a trial's sampling processes.

        `index` is the number of that process, or runner, within its trial.
        """

    def step_info(self, env: Any, step: Step) -> StepInfo:
        """Return the metrics of the step that an environment from `make_env` has just taken."""

    def score(self, controller: str | Controller, seed: int) -> Scores:
        """Run one episode of a policy or of a named controller, and return its measures."""


@dataclass(frozen=True, eq=False)
class BaselineSpace:
    """A BaselineSpace holds the search space and the default parameters of a tunable baseline."""

    space: Space
    defaults: Params
    initial_points: tuple[Params, ...] = ()
    """Changes to the defaults that often help. They are tried before the sampler suggests any."""
    programs_file: str | None = None
    """The name of the file with which SUMO can run this baseline by itself, if there is one."""
    existing_params: Params | None = None
    """The parameters that make this baseline behave like the baseline `existing`.

    They become an initial point if `existing` follows the sweep's rules.
    """

    def admits(self, values: Params) -> bool:
        """Return whether tuning this baseline could have chosen the parameters `values`.

        Each must be its default or lie inside the search space. Or together they must equal one of
        `initial_points` or `existing_params`.
        """
        changed = (each for each in values.items() if each not in self.defaults.items())
        is_inside = all(value in self.space.get(key, ()) for key, value in changed)
        return is_inside or values in (*self.initial_points, self.existing_params)


@dataclass(frozen=True)
class BaselineArtifacts:
    """A BaselineArtifacts holds a tuned baseline's SUMO signal programs and report details.

    A sweep exports both. There are no programs if SUMO cannot run the baseline by itself.
    """

    programs: bytes | None = None
    """The signal programs as SUMO's XML, if SUMO can run the baseline by itself."""
    details: dict[str, Any] = field(default_factory=dict)
    """Further data for the report, such as each light's timings before and after retiming."""


@runtime_checkable
class HasTunableBaselines(Protocol):
    """A problem with these methods has baselines whose parameters a sweep tunes."""

    @property
    def baseline_spaces(self) -> Mapping[str, BaselineSpace]:
        """Return the search space of each tunable baseline, by the baseline's name."""

    def baseline_code(self, name: str) -> str | None:
        """Return a text that identifies the user's code of a baseline, or None if it is ours."""

    def tuned(self, values: Params) -> "Problem":
        """Return a copy of this problem that runs or exports a baseline with these parameters."""


@runtime_checkable
class HasSignalPrograms(Protocol):
    """A problem with these methods has traffic lights, whose programs SUMO can run alone."""

    def phase_ids(self) -> list[int]:
        """Return the ids by which a policy can recognise the controlled lights' phases."""

    def features(self) -> tuple[str, ...]:
        """Return the names of an observation's columns, with numbers for the user's own."""

    def with_programs(self, path: Path) -> "Problem":
        """Return a copy of this problem that can score the SUMO signal programs in a file.

        Pass `PROGRAMS` to `score` as the controller to run them.
        """

    def export_baseline(self, baseline: str, tuned: Params) -> BaselineArtifacts:
        """Return the SUMO signal programs and report details of the baseline with this name.

        `tuned` holds the parameter values that tuning chose for it.
        """

    def baseline_warnings(self, baseline: str) -> list[str]:
        """Return a warning for each way in which a baseline cannot work in this scenario."""

    def demonstrate(self, controller: str, seed: int) -> Demonstration:
        """Run an episode of a baseline, and return its observations and actions."""


@runtime_checkable
class Watchable(Protocol):
    """A Watchable problem can record an episode for maps and replays, or show it in a window."""

    def watch(
        self,
        controller: str | Controller,
        seed: int,
        film_s: float = 0.0,
        skip_s: float | None = None,
    ) -> EpisodeRecorder:
        """Run an episode of a policy or of a named controller, and return a recording of it.

        The recording includes `film_s` seconds of animation. They begin `skip_s` seconds into the
        episode, and by default lie in its middle.
        """

    def show(self, controller: str | Controller, seed: int) -> None:
        """Run an episode of a policy or of a named controller in SUMO's GUI."""


@runtime_checkable
class HasKnownAgents(Protocol):
    """A problem with this property knows all its agents before an episode has run."""

    @property
    def agent_ids(self) -> tuple[Hashable, ...]:
        """Return the id of every agent that can appear: a light's SUMO id, or else its number."""


@runtime_checkable
class HasScenarioFiles(Protocol):
    """A problem with this method has read files that a submitted job needs a copy of."""

    def pack(self, root: Path, folder: str) -> dict[str, Any]:
        """Write the scenario's files into `root/folder`, for a job that is submitted to a cluster.

        Return the config overrides that name the written files, by paths relative to `root`.
        """


@runtime_checkable
class UsesInspection(Protocol):
    """A problem with this method reuses what `inspect` found, such as the episode's length.

    Its runners, the processes that sample, then need not find that out again.
    """

    def with_inspection(self, config: Any, inspection: Inspection) -> "Problem":
        """Return a copy of this problem that reuses a dry run's findings, such as episode length.

        `inspection` is the result of the dry run under the scenario config `config`.
        """


def random_controller(spaces: Spaces, seed: int) -> ActionFunction:
    """Return a controller that takes random actions among those that the action mask allows."""
    space, random = copy.deepcopy(spaces.action), np.random.default_rng(seed)
    space.seed(seed)

    def choose(observations: Array) -> Array:
        if not spaces.mask or not len(observations):
            return np.array([space.sample() for _ in observations])
        allowed = observations.reshape(len(observations), -1)[:, spaces.mask] != 0
        return (random.random(allowed.shape) + allowed).argmax(axis=1)

    return choose
