"""This module holds the base class of the two built-in SUMO problems, signals and the highway."""

import contextlib
import dataclasses
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from sweeps.config.search_space import Params
from sweeps.problems.base import Controller, Player
from sweeps.problems.measures import Scores, StepInfo
from sweeps.problems.user_code.working_dir import UserFiles
from traffic_env.arrays import ArrayEnv, Step
from traffic_env.highway import HighwayEnv
from traffic_env.recording import EpisodeRecorder
from traffic_env.scenario import Scenario
from traffic_env.signals import SignalsEnv
from traffic_env.simulator import SimulatorDied, watched
from traffic_env.trips import Measures

ConfigT = TypeVar("ConfigT")


@dataclass(frozen=True)
class SumoProblem(Generic[ConfigT]):
    """A SumoProblem implements the parts of `Problem` that all built-in SUMO scenarios share."""

    config: ConfigT
    user_files: UserFiles
    scenario: Scenario
    tuning: Params = dataclasses.field(default_factory=dict, kw_only=True)
    """The parameters with which a tunable baseline runs. Empty means its defaults."""

    ignored_seed_warning = (
        "The seed changes nothing in this scenario, so training and scoring all use the same "
        "traffic, and the results do not show how a controller does on other traffic. Give the "
        "flows a probability, or give the vehicle types a sigma or a speedDev above 0."
    )

    @property
    def name(self) -> str:
        """Return the scenario's name."""
        return self.scenario.name

    def digest(self) -> str:
        """Return a hash of the scenario's files and the user's files."""
        return self.user_files.digest(self.scenario.digest())

    def network_digest(self) -> str:
        """Return a hash of the road network."""
        return self.scenario.network_digest()

    def configured(self, config: ConfigT) -> Self:
        """Return a copy of this problem with a trial's scenario config."""
        return dataclasses.replace(self, config=config)

    def tuned(self, values: Params) -> Self:
        """Return a copy of this problem that runs a baseline with these parameters."""
        return dataclasses.replace(self, tuning=values)

    def baseline_code(self, name: str) -> str | None:
        """Return None, which says that the baseline is a built-in one."""
        return None

    def confirms_seed_is_ignored(self) -> bool:
        """Return True, meaning that equal scores on every seed prove that the seed has no effect.

        Different traffic would never give exactly the same measures.
        """
        return True

    def step_info(self, env: ArrayEnv, step: Step) -> StepInfo:
        """Return the step's reward, summed over all agents."""
        return StepInfo(float(step.rewards.sum()), {})

    def watch(
        self,
        controller: str | Controller,
        seed: int,
        film_s: float = 0.0,
        skip_s: float | None = None,
    ) -> EpisodeRecorder:
        """Record an episode of a policy or of a named controller.

        The recording includes `film_s` seconds of animation. They begin `skip_s` seconds into the
        episode, and by default lie in its middle.
        """
        scenario = self.scenario
        middle_s = max(0.0, scenario.end_s - scenario.begin_s - film_s) / 2
        start_s = scenario.begin_s + (middle_s if skip_s is None else skip_s)
        recorder = self._make_recorder((start_s, start_s + film_s))
        with watched(recorder):
            self._play(controller, seed)
        return recorder

    def show(self, controller: str | Controller, seed: int) -> None:
        """Run an episode in SUMO's GUI, until it ends or the window is closed."""
        options = ["--start", "--quit-on-end", "--delay", str(100 * self.scenario.step_s)]
        # SUMO dies when the user closes the window.
        with watched(backend="gui", options=options), contextlib.suppress(SimulatorDied):
            self._play(controller, seed)

    def _make_recorder(self, filming: tuple[float, float]) -> EpisodeRecorder:
        """Return a recorder that films between these two simulation times."""
        return EpisodeRecorder(filming)

    def _play(self, controller: str | Controller, seed: int) -> Scores:
        """Run one measured episode of the main scenario. Subclasses implement this."""
        raise NotImplementedError


def run_episode(env: SignalsEnv | HighwayEnv, policy: Controller, seed: int) -> Measures:
    """Run one episode of a policy in an environment that measures it, and return the measures."""
    if not isinstance(policy, Player):
        return env.run(policy, seed)
    policy.play(env, seed)
    assert env.measures is not None
    return env.measures
