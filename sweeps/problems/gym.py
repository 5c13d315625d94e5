"""This module turns the user's own environment into a problem that a sweep can train on.

It checks the environment in a dry run, scores controllers in it, and lets runners begin in
mid-episode.
"""

import dataclasses
import numbers
import re
import time
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sweeps.config.keys import flatten
from sweeps.config.schema import RETURN, GymConfig
from sweeps.errors import BadInput
from sweeps.problems.base import (
    ActionFunction,
    Controller,
    Inspection,
    Player,
    StatefulController,
    random_controller,
)
from sweeps.problems.measures import Means, Scores, StepInfo
from sweeps.problems.objective import EXISTING_NOUNS, Objective
from sweeps.problems.user_code.env import UserEnv, agent_infos, as_metric
from sweeps.problems.user_code.env_adapters import EnvConfig
from sweeps.problems.user_code.isolation import run_in_subprocess
from sweeps.problems.user_code.working_dir import UserCodeError, UserFiles
from traffic_env.arrays import Array, Spaces, Step
from traffic_env.errors import did_you_mean
from traffic_env.simulator import ProgressCallback

CHECK_S = 20.0
"""The time limit of each of the dry run's two parts: the episode, and the check of the seed."""
MAX_CHECKED_STEPS = 20_000
MAX_CHECKED_SEEDS = 10
_EPISODE_STEPS: dict[str, int] = {}
"""The episode lengths that this process has had to count itself, by config."""


class StaggeredEnv:
    """A StaggeredEnv lets the user's environment begin in mid-episode, by taking random actions.

    `lengths[key]` is the number of steps in an episode. If that entry is missing, one whole episode
    is played to count them.
    """

    def __init__(self, env: UserEnv, lengths: MutableMapping[str, int], key: str) -> None:
        self._env, self._lengths, self._key = env, lengths, key

    @property
    def spaces(self) -> Spaces:
        """Return the observation space and the action space that all agents share."""
        return self._env.spaces

    @property
    def step_info(self) -> StepInfo:
        """Return the metrics of the latest step."""
        return self._env.step_info

    @property
    def simulation_s(self) -> float:
        """Return the wall time spent inside the user's environment so far."""
        return self._env.simulation_s

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        """Begin an episode, and play the fraction `start` of it with random actions."""
        if start and self._key not in self._lengths:
            self._play(seed, None)
            self._lengths[self._key] = self._env.steps
        step = self._play(seed, int(start * self._lengths[self._key])) if start else None
        # Where episodes vary in length, this one may be over already.
        return self._env.reset(seed) if step is None or step.truncated else step

    def step(self, actions: Array) -> Step:
        """Apply one action for each acting agent, and return the next step."""
        return self._env.step(actions)

    def close(self) -> None:
        """Close the user's environment."""
        self._env.close()

    def _play(self, seed: int, steps: int | None) -> Step:
        """Reset with `seed`, take `steps` steps of random actions, and return the last step.

        It stops early if the episode ends. With `steps=None`, it plays the whole episode.
        """
        step, choose = self._env.reset(seed), random_controller(self.spaces, seed)
        while not step.truncated and self._env.steps != steps:
            step = self._env.step(choose(step.observations[step.acting]))
        return step


@dataclass(frozen=True)
class GymProblem:
    """A GymProblem trains and scores controllers in the environment that `scenario.env` names."""

    config: GymConfig
    user_files: UserFiles
    episode_steps: dict[str, int] = field(default_factory=dict)
    """The length of an episode under random actions, keyed by the config of the dry run."""

    ignored_seed_warning = (
        "The seed changes nothing in your environment, so training and scoring all use the same "
        "traffic, and the results do not show how a controller does on other traffic. Use the seed "
        "of reset(seed=…): call super().reset(seed=seed) and draw from self.np_random, or start "
        'SUMO with ["--seed", str(seed)].'
    )
    steps_per_episode = None

    @classmethod
    def load(cls, config: GymConfig, user_files: UserFiles) -> "GymProblem":
        """Check the form of `scenario.env` and return the problem, without importing anything."""
        env = config.env or ""
        if not re.fullmatch(r"(\w[\w.]*:)?\w[\w./-]*", env) or re.search(r"\.py(:|$)", env):
            raise BadInput(
                f"scenario.env is {config.env or 'not set'}. Give a Gymnasium id, as in "
                "scenario.env=CartPole-v1, or a class in my_file.py as scenario.env=my_file:MyEnv."
            )
        return cls(config, user_files)

    @property
    def name(self) -> str:
        """Return the environment's id or class name, without its module."""
        return str(self.config.env).rpartition(":")[2]

    @property
    def objective(self) -> Objective:
        """Return the objective, which by default is to maximise the episode's return."""
        metrics = map(as_metric, self.config.objectives or [RETURN])
        first, *others = map(Objective, metrics, self.config.directions)
        return dataclasses.replace(first, existing=EXISTING_NOUNS["gym"], others=tuple(others))

    @property
    def baselines(self) -> tuple[str, ...]:
        """Return the baseline `random`, preceded by `existing` if `scenario.existing` is set."""
        return ("existing", "random") if self.config.existing else ("random",)

    controllers = baselines

    def digest(self) -> str:
        """Return a hash of the user's files."""
        return self.user_files.digest("")

    def network_digest(self) -> str:
        """Return `scenario.env`, which identifies the environment."""
        return str(self.config.env)

    def unlike_existing(self, config: GymConfig) -> list[str]:
        """Return a phrase for each `env_config` value in which `config` differs from this problem.

        A phrase reads "env_config.KEY=NEW in place of OLD". Keys that `scenario.existing` sets are
        left out.
        """
        unchanged = self.config.env_config
        return [
            f"env_config.{key}={value} in place of {unchanged.get(key)}"
            for key, value in config.env_config.items()
            if value != unchanged.get(key) and key not in self.config.existing
        ]

    def configured(self, config: GymConfig) -> "GymProblem":
        """Return a copy of this problem with a trial's scenario config."""
        return dataclasses.replace(self, config=config)

    def inspect(self, on_progress: ProgressCallback | None = None) -> Inspection:
        """Try the user's environment with random actions, and return a summary with any warnings.

        This runs in a subprocess, where a crash of the user's code does no harm. `on_progress` is
        never called.
        """
        return run_in_subprocess(self._dry_run)

    def confirms_seed_is_ignored(self) -> bool:
        """Return whether the same random actions lead to the same episode on every seed tried.

        Equal scores do not prove that, since a good policy may earn the same on every seed.
        """
        return self.inspect().ignores_seed

    def with_inspection(self, config: GymConfig, inspection: Inspection) -> "GymProblem":
        """Return a copy of this problem that knows the episode's length from a dry run.

        Runners with the scenario config `config` then need not play an episode to count its steps.
        """
        steps = inspection.episode_steps
        return dataclasses.replace(self, episode_steps={repr(config): steps} if steps else {})

    def make_env(self, index: int = 0) -> StaggeredEnv:
        """Build the user's environment for training, wrapped so that it can begin in mid-episode.

        `index` is the runner's number in its trial. The environment sees `index + 1` as the
        `worker_index` of its `env_config`.
        """
        lengths = ChainMap(_EPISODE_STEPS, self.episode_steps)
        return StaggeredEnv(self._make({}, index + 1), lengths, repr(self.config))

    def step_info(self, env: StaggeredEnv, step: Step) -> StepInfo:
        """Return the reward and the `info` numbers of the environment's latest step."""
        return env.step_info

    def score(self, controller: str | Controller, seed: int) -> Scores:
        """Run one episode, and return its return, its length and the means of its `info` numbers.

        Both named baselines take random actions. For `existing`, the environment is built with the
        `env_config` changes in `scenario.existing`.
        """
        with self._make(self.config.existing if controller == "existing" else {}) as env:
            scores = self._scores_of(env)
            if isinstance(controller, Player):
                controller.play(StaggeredEnv(env, {}, ""), seed)
                return scores.scores()
            step = env.reset(seed)
            if isinstance(controller, str):
                controller = random_controller(env.spaces, seed)
            choose = _start_episode(controller)
            while not step.truncated:
                step = env.step(choose(step))
            return scores.scores()

    def _scores_of(self, env: UserEnv) -> "EpisodeScores":
        """Return an `EpisodeScores` that counts every step which `env` takes from now on."""
        scores = EpisodeScores(self.config)
        env.on_step = lambda: scores.add(env.step_info.reward, env.infos, env.step_info.numbers)
        return scores

    def _make(
        self, changes: Mapping[str, Any], worker_index: int = 0, strict: bool = False
    ) -> UserEnv:
        """Build the user's environment, with these changes to its `env_config`.

        The environment can read `worker_index` as an attribute of that config. With `strict`, every
        observation is checked against its space.
        """
        values = EnvConfig({**self.config.env_config, **changes})
        values.worker_index = worker_index
        return UserEnv(
            self.user_files, str(self.config.env), values, self.config.max_episode_steps, strict
        )

    def _dry_run(self) -> Inspection:
        """Play an episode of random actions, and return a summary and warnings about it.

        Every observation is checked against its space. Of a long episode, only the start is played.
        A second reset follows, since that is where a TraCI connection may fail.
        """
        if self.config.existing:
            with self._make(self.config.existing) as env:
                env.reset(0)
        with self._make({}, strict=True) as env:
            step, choose = env.reset(0), random_controller(env.spaces, 0)
            agents, deadline = len(step.agents), time.monotonic() + CHECK_S
            scores, step_hashes = self._scores_of(env), [_step_hash(step, {})]
            while not step.truncated and (
                env.steps < 3 or (time.monotonic() < deadline and env.steps < MAX_CHECKED_STEPS)
            ):
                step = env.step(choose(step.observations[step.acting]))
                step_hashes.append(_step_hash(step, env.step_info.numbers))
            if step.truncated:
                scores.scores()  # This raises if the objective is missing.
            episode_steps = env.steps if step.truncated else None
            env.reset(1)
            warnings = tuple(env.warnings())
        ignores_seed = self._repeats_on_other_seeds(step_hashes)
        if ignores_seed:
            warnings += (self.ignored_seed_warning,)
        shape, action = env.spaces.observation.shape, str(env.spaces.action)
        summary = (
            f"{agents} agent{'' if agents == 1 else 's'} at the start, observations of shape "
            f"{shape}, actions {' '.join(action.split())}"
        )
        files = list(self.user_files.contents)
        details = {"observation_shape": shape, "action_space": action, "files": files}
        source = str(self.config.env)
        return Inspection(source, summary, warnings, details, episode_steps, False, ignores_seed)

    def _repeats_on_other_seeds(self, step_hashes: list[int]) -> bool:
        """Return whether the dry run's random actions lead to the same steps on other seeds.

        `step_hashes` holds a hash of each step of the dry run's first episode. Each seed gets a new
        environment, as each scored episode does. Several are tried, since an environment may choose
        among only a few cases.
        """
        deadline = time.monotonic() + CHECK_S
        for seed in range(1, MAX_CHECKED_SEEDS + 1):
            with self._make({}) as env:
                step, choose = env.reset(seed), random_controller(env.spaces, 0)
                if _step_hash(step, {}) != step_hashes[0]:
                    return False
                for expected in step_hashes[1:]:
                    step = env.step(choose(step.observations[step.acting]))
                    if _step_hash(step, env.step_info.numbers) != expected:
                        return False
            if time.monotonic() > deadline:
                break
        return True


class EpisodeScores:
    """An EpisodeScores adds up the steps of an episode of the user's environment into measures."""

    def __init__(self, config: GymConfig) -> None:
        self._config, self._means = config, Means()
        self._return, self.steps = 0.0, 0
        self._values = {key: list[float]() for key in config.objectives if key != RETURN}
        """Each objective's value in each step whose `info` had one."""
        self._infos: Mapping[Any, Any] = {}

    def add(self, reward: float, infos: Mapping[Any, Any], metrics: Mapping[str, float]) -> None:
        """Count a step, with its total `reward`, its `infos` and the `metrics` made of those."""
        self._return, self.steps, self._infos = self._return + reward, self.steps + 1, infos
        self._means.add(metrics)
        for key, values in self._values.items():
            found = [value for info in agent_infos(infos) for value in _values_at(info, key)]
            found = found or list(_values_at(infos, key))
            if not all(isinstance(value, numbers.Real | np.bool_) for value in found):
                raise UserCodeError(
                    f"scenario.objective is {key}, but info holds {found[0]!r:.80} there. "
                    "Name a number, with dots between the keys of nested dicts."
                )
            if found:
                values.append(float(np.mean(found)))

    def scores(self, logged: Mapping[str, float] | None = None) -> Scores:
        """Return the episode's return, its length, the means of its metrics and its objectives.

        An objective is a key of `info`, or else one of the numbers that callbacks have `logged`.
        Raise `UserCodeError` if it is neither.
        """
        scores = {RETURN: self._return, "episode_steps": self.steps, **self._means.values()}
        return scores | {as_metric(key): self._objective(key, logged) for key in self._values}

    def _objective(self, key: str, logged: Mapping[str, float] | None) -> float:
        if values := self._values[key]:
            total = sum(values)
            aggregates = {"last": values[-1], "sum": total, "mean": total / len(values)}
            return aggregates[self._config.aggregate]
        if logged and key in logged:
            return logged[key]
        infos = agent_infos(self._infos)
        known = sorted({name for info in infos for name in flatten(info, whole=())})
        message = (
            f"scenario.objective is {key}, but no step of an episode had that in its info."
            f"{did_you_mean(key, [*known, *(logged or ())])} "
            f"The last one had: {', '.join(known[:20]) or 'nothing'}."
        )
        if logged is not None:
            message += f" The episode's callbacks logged: {', '.join([*logged][:20]) or 'nothing'}."
        raise UserCodeError(message)


def _values_at(info: Any, key: str) -> Iterator[Any]:
    """Yield the value that an `info` holds under `key`, if any. Dots reach into nested dicts."""
    if not isinstance(info, Mapping):
        return
    if key in info:
        yield info[key]
        return
    for outer, inner in info.items():
        if key.startswith(f"{outer}."):
            yield from _values_at(inner, key.removeprefix(f"{outer}."))


def _step_hash(step: Step, numbers: Mapping[str, float]) -> int:
    """Return a hash of a step's observations, rewards and metrics, for comparing episodes."""
    contents = (step.observations.tobytes(), step.rewards.tobytes(), step.truncated, repr(numbers))
    return hash(contents)


def _start_episode(controller: ActionFunction) -> Callable[[Step], Array]:
    """Reset a stateful controller, and return a function from a step to the agents' actions."""
    if isinstance(controller, StatefulController):
        controller.reset()
        return lambda step: controller(step.observations[step.acting], step.agents[step.acting])
    return lambda step: controller(step.observations[step.acting])
