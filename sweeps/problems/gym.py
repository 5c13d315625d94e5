"""The user's own environment as a problem."""

import dataclasses
import numbers
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from sweeps.config.schema import ScenarioConfig
from sweeps.errors import BadInput
from sweeps.problems.own.dialects import EnvConfig
from sweeps.problems.own.env import UsersEnv
from sweeps.problems.own.files import OwnFiles, UsersFault
from sweeps.problems.own.isolation import isolated
from sweeps.problems.protocol import Act, Objective, Scores, at_random
from traffic_env.errors import nearest

_CHECKED_STEPS = 50
_CHECK_S = 5.0


@dataclass(frozen=True)
class GymProblem:
    config: ScenarioConfig
    own: OwnFiles

    policy_keys = ("kind", "env_config")
    watchable = False

    @classmethod
    def load(cls, config: ScenarioConfig, own: OwnFiles) -> "GymProblem":
        env = config.env or ""
        if not re.fullmatch(r"(\w[\w.]*:)?\w[\w./-]*", env) or re.search(r"\.py(:|$)", env):
            raise BadInput(
                f"scenario.env is {config.env or 'not set'}. Give a Gymnasium id, as in "
                "scenario.env=CartPole-v1, or a class in my_file.py as scenario.env=my_file:MyEnv."
            )
        return cls(config, own)

    @property
    def name(self) -> str:
        return str(self.config.env).rpartition(":")[2]

    @property
    def objective(self) -> Objective:
        # MLflow refuses most other characters in a metric's name.
        metric = re.sub(r"[^\w-]+", "_", self.config.objective)
        return Objective(metric, self.config.direction or "max", existing="the existing control")

    @property
    def baselines(self) -> tuple[str, ...]:
        return ("existing", "random") if self.config.existing else ("random",)

    controllers = baselines

    def digest(self) -> str:
        return self.own.digest("")

    def configured(self, config: ScenarioConfig) -> "GymProblem":
        return dataclasses.replace(self, config=config)

    def pack(self, root: Path, folder: str) -> dict[str, Any]:
        return {}

    def inspect(self) -> dict[str, Any]:
        return isolated(f"{__name__}:GymProblem._rehearse", self)

    def make_env(self, index: int = 0) -> UsersEnv:
        return self._make({}, index + 1)

    def score(self, controller: str | Act, seed: int) -> Scores:
        with self._make(self.config.existing if controller == "existing" else {}) as env:
            choose = at_random(env.spaces, seed) if isinstance(controller, str) else controller
            step, values = env.reset(seed), []
            while not step.truncated:
                step = env.step(choose(step.observations[step.acting]))
                values += self._named_value(env)
            scores = {"return": env.earned, "episode_steps": env.steps}
            if self.config.objective != "return":
                self._require_value(env, values)
                ways = {"last": values[-1], "sum": sum(values), "mean": sum(values) / len(values)}
                scores[self.objective.metric] = ways[self.config.aggregate]
            return scores

    def watch(self, *_: Any, **__: Any) -> NoReturn:
        raise BadInput(
            "Only your own environment can draw itself. Run the policy in it with "
            "sweeps.policy.load_policy."
        )

    show = watch

    def _make(self, changes: Mapping[str, Any], worker: int = 0, strict: bool = False) -> UsersEnv:
        values = EnvConfig({**self.config.env_config, **changes})
        values.worker_index = worker
        return UsersEnv(
            self.own, str(self.config.env), values, self.config.max_episode_steps, strict
        )

    def _rehearse(self) -> dict[str, Any]:
        """A few checked steps, and a second episode's start: that is where `traci.start` fails."""
        if self.config.existing:
            with self._make(self.config.existing) as env:
                env.reset(0)
        with self._make({}, strict=True) as env:
            choose, step = at_random(env.spaces, 0), env.reset(0)
            agents, deadline = len(step.agents), time.monotonic() + _CHECK_S
            values = [0.0] * (self.config.objective == "return")
            while not step.truncated and (
                env.steps < 3
                or (time.monotonic() < deadline and (env.steps < _CHECKED_STEPS or not values))
            ):
                step = env.step(choose(step.observations[step.acting]))
                values += self._named_value(env)
            if step.truncated:
                self._require_value(env, values)
            env.reset(1)
        shape, action = env.spaces.observation.shape, str(env.spaces.action)
        return {
            "summary": f"{agents} agent{'s' * (agents != 1)} at the start, observations of shape "
            f"{shape}, actions {' '.join(action.split())}",
            "source": self.config.env,
            "observation_shape": shape,
            "action_space": action,
            "files": list(self.own.contents),
            "warnings": [],
        }

    def _named_value(self, env: UsersEnv) -> list[float]:
        """The step's value of the objective, as the mean over the agents that report one."""
        key = self.config.objective
        if key == "return":
            return []
        found = [info[key] for info in _infos(env) if key in info]
        if not all(isinstance(value, numbers.Real | np.bool_) for value in found):
            raise UsersFault(
                f"scenario.objective is {key}, but info holds {found[0]!r:.80} there. "
                "Name a number."
            )
        return [float(np.mean(found))] if found else []

    def _require_value(self, env: UsersEnv, values: list[float]) -> None:
        if not values:
            key = self.config.objective
            known = sorted({str(name) for info in _infos(env) for name in info})
            raise UsersFault(
                f"scenario.objective is {key}, but no step of an episode had that in its info."
                f"{nearest(key, known)} The last one had: {', '.join(known[:20]) or 'nothing'}."
            )


def _infos(env: UsersEnv) -> list[Mapping[Any, Any]]:
    """Each agent's info, or the one that a multi-agent environment gives for all."""
    return [info for info in env.infos.values() if isinstance(info, Mapping)] or [env.infos]
