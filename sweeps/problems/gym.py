"""The user's own environment as a problem.

Starting the user's environment in mid-episode, which it offers no way to do.
"""

import dataclasses
import numbers
import re
import time
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sweeps.config.schema import GymConfig
from sweeps.errors import BadInput
from sweeps.problems.base import Controller, Inspection, StatefulController, random_controller
from sweeps.problems.measures import Means, Scores, StepInfo
from sweeps.problems.objective import Objective
from sweeps.problems.user_code.env import UserEnv, as_metric, each_agents
from sweeps.problems.user_code.env_adapters import EnvConfig
from sweeps.problems.user_code.isolation import run_in_subprocess
from sweeps.problems.user_code.working_dir import UserCodeError, UserFiles
from traffic_env.arrays import Array, Spaces, Step
from traffic_env.errors import did_you_mean
from traffic_env.simulator import ProgressCallback


class StaggeredEnv:
    """It plays up to the start with random actions.

    `lengths` has the steps of an episode under `key`. If it lacks them, one is played to count.
    """

    def __init__(self, env: UserEnv, lengths: MutableMapping[str, int], key: str) -> None:
        self._env, self._lengths, self._key = env, lengths, key

    @property
    def spaces(self) -> Spaces:
        return self._env.spaces

    @property
    def step_info(self) -> StepInfo:
        return self._env.step_info

    @property
    def simulation_s(self) -> float:
        return self._env.simulation_s

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        if start and self._key not in self._lengths:
            self._play(seed, None)
            self._lengths[self._key] = self._env.steps
        step = self._play(seed, int(start * self._lengths[self._key])) if start else None
        # Where episodes vary in length, this one may be over already.
        return self._env.reset(seed) if step is None or step.truncated else step

    def step(self, actions: Array) -> Step:
        return self._env.step(actions)

    def close(self) -> None:
        self._env.close()

    def _play(self, seed: int, steps: int | None) -> Step:
        step, choose = self._env.reset(seed), random_controller(self.spaces, seed)
        while not step.truncated and self._env.steps != steps:
            step = self._env.step(choose(step.observations[step.acting]))
        return step


_CHECK_S = 20.0
_MOST_CHECKED_STEPS = 20_000
_MOST_CHECKED_SEEDS = 10
_EPISODE_STEPS: dict[str, int] = {}
"""For each config, what this process has had to count for itself."""


@dataclass(frozen=True)
class GymProblem:
    config: GymConfig
    user_files: UserFiles
    episode_steps: dict[str, int] = field(default_factory=dict)
    """Under random actions, for the config that the first check tried."""

    ignored_seed_warning = (
        "The seed changes nothing in your environment, so training and scoring all meet the same "
        "traffic, and no figure tells how a controller does on any other. Use the seed of "
        "reset(seed=…): call super().reset(seed=seed) and draw from self.np_random, or start SUMO "
        'with ["--seed", str(seed)].'
    )
    steps_per_episode = None

    @classmethod
    def load(cls, config: GymConfig, user_files: UserFiles) -> "GymProblem":
        env = config.env or ""
        if not re.fullmatch(r"(\w[\w.]*:)?\w[\w./-]*", env) or re.search(r"\.py(:|$)", env):
            raise BadInput(
                f"scenario.env is {config.env or 'not set'}. Give a Gymnasium id, as in "
                "scenario.env=CartPole-v1, or a class in my_file.py as scenario.env=my_file:MyEnv."
            )
        return cls(config, user_files)

    @property
    def name(self) -> str:
        return str(self.config.env).rpartition(":")[2]

    @property
    def objective(self) -> Objective:
        metric = as_metric(self.config.objective or "return")
        return Objective(metric, self.config.direction or "max", existing="the existing control")

    @property
    def baselines(self) -> tuple[str, ...]:
        return ("existing", "random") if self.config.existing else ("random",)

    controllers = baselines

    def digest(self) -> str:
        return self.user_files.digest("")

    def network_digest(self) -> str:
        return str(self.config.env)

    def unlike_existing(self, config: GymConfig) -> list[str]:
        today = self.config.env_config
        return [
            f"env_config.{key}={value} in place of {today.get(key)}"
            for key, value in config.env_config.items()
            if value != today.get(key) and key not in self.config.existing
        ]

    def configured(self, config: GymConfig) -> "GymProblem":
        return dataclasses.replace(self, config=config)

    def inspect(self, follow: ProgressCallback | None = None) -> Inspection:
        return run_in_subprocess(self._dry_run)

    def confirms_seed_is_ignored(self) -> bool:
        return self.inspect().ignores_seed  # A good policy may earn the same on every seed.

    def with_inspection(self, config: GymConfig, inspection: Inspection) -> "GymProblem":
        steps = inspection.episode_steps
        return dataclasses.replace(self, episode_steps={repr(config): steps} if steps else {})

    def make_env(self, index: int = 0) -> StaggeredEnv:
        lengths = ChainMap(_EPISODE_STEPS, self.episode_steps)
        return StaggeredEnv(self._make({}, index + 1), lengths, repr(self.config))

    def step_info(self, env: StaggeredEnv, step: Step) -> StepInfo:
        return env.step_info

    def score(self, controller: str | Controller, seed: int) -> Scores:
        with self._make(self.config.existing if controller == "existing" else {}) as env:
            step, values, means = env.reset(seed), [], Means()
            choose = _for_an_episode(
                random_controller(env.spaces, seed) if isinstance(controller, str) else controller
            )
            while not step.truncated:
                step = env.step(choose(step))
                values += self._named_value(env)
                means.add(env.step_info.numbers)
            scores = {"return": env.earned, "episode_steps": env.steps, **means.values()}
            if self.config.objective:
                self._require_value(env, values)
                ways = {"last": values[-1], "sum": sum(values), "mean": sum(values) / len(values)}
                scores[self.objective.metric] = ways[self.config.aggregate]
            return scores

    def _make(self, changes: Mapping[str, Any], worker: int = 0, strict: bool = False) -> UserEnv:
        values = EnvConfig({**self.config.env_config, **changes})
        values.worker_index = worker
        return UserEnv(
            self.user_files, str(self.config.env), values, self.config.max_episode_steps, strict
        )

    def _dry_run(self) -> Inspection:
        """A checked episode, if it is short, and a second one's start, where TraCI may fail."""
        if self.config.existing:
            with self._make(self.config.existing) as env:
                env.reset(0)
        with self._make({}, strict=True) as env:
            step, choose = env.reset(0), random_controller(env.spaces, 0)
            agents, deadline = len(step.agents), time.monotonic() + _CHECK_S
            values = [] if self.config.objective else [0.0]
            shown = [_digest(step, {})]
            while not step.truncated and (
                env.steps < 3 or (time.monotonic() < deadline and env.steps < _MOST_CHECKED_STEPS)
            ):
                step = env.step(choose(step.observations[step.acting]))
                values += self._named_value(env)
                shown.append(_digest(step, env.step_info.numbers))
            if step.truncated:
                self._require_value(env, values)
            episode_steps = env.steps if step.truncated else None
            env.reset(1)
            warnings = tuple(env.warnings())
        ignores_seed = self._repeats_on_other_seeds(shown)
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

    def _repeats_on_other_seeds(self, shown: list[int]) -> bool:
        """Return whether the first episode's actions lead to the same steps on other seeds.

        Each seed gets a new environment, as each scored episode does. Several are tried, since
        an environment may choose among only a few cases.
        """
        deadline = time.monotonic() + _CHECK_S
        for seed in range(1, _MOST_CHECKED_SEEDS + 1):
            with self._make({}) as env:
                step, choose = env.reset(seed), random_controller(env.spaces, 0)
                if _digest(step, {}) != shown[0]:
                    return False
                for expected in shown[1:]:
                    step = env.step(choose(step.observations[step.acting]))
                    if _digest(step, env.step_info.numbers) != expected:
                        return False
            if time.monotonic() > deadline:
                break
        return True

    def _named_value(self, env: UserEnv) -> list[float]:
        """The step's value of the objective, as the mean over the agents that report one."""
        key = self.config.objective
        if key is None:
            return []
        found = [info[key] for info in each_agents(env.infos) if key in info]
        if not all(isinstance(value, numbers.Real | np.bool_) for value in found):
            raise UserCodeError(
                f"scenario.objective is {key}, but info holds {found[0]!r:.80} there. "
                "Name a number."
            )
        return [float(np.mean(found))] if found else []

    def _require_value(self, env: UserEnv, values: list[float]) -> None:
        if not values:
            key = str(self.config.objective)
            known = sorted({str(name) for info in each_agents(env.infos) for name in info})
            raise UserCodeError(
                f"scenario.objective is {key}, but no step of an episode had that in its info."
                f"{did_you_mean(key, known)} "
                f"The last one had: {', '.join(known[:20]) or 'nothing'}."
            )


def _digest(step: Step, numbers: Mapping[str, float]) -> int:
    return hash(
        (step.observations.tobytes(), step.rewards.tobytes(), step.truncated, repr(numbers))
    )


def _for_an_episode(controller: Controller) -> Callable[[Step], Array]:
    if isinstance(controller, StatefulController):
        controller.reset()
        return lambda step: controller(step.observations[step.acting], step.agents[step.acting])
    return lambda step: controller(step.observations[step.acting])
