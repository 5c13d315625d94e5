"""What the built-in problems share: following an episode, and showing one."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from sweeps.config.search_space import Params
from sweeps.problems.base import Controller
from sweeps.problems.measures import StepInfo
from sweeps.problems.user_code.working_dir import UserFiles
from traffic_env.arrays import ArrayEnv, Step
from traffic_env.highway import HighwayEnv
from traffic_env.recording import EpisodeRecorder
from traffic_env.scenario import Scenario
from traffic_env.signals import SignalsEnv
from traffic_env.simulator import Backend, Simulator, SimulatorDied

Settings = TypeVar("Settings")


@dataclass(frozen=True)
class SumoProblem(Generic[Settings]):
    config: Settings
    user_files: UserFiles
    scenario: Scenario
    tuning: Params = dataclasses.field(default_factory=dict, kw_only=True)

    ignored_seed_warning = (
        "The seed changes nothing in this scenario, so training and scoring all meet the same "
        "traffic, and no figure tells how a controller does on any other. Give the flows a "
        "probability, or the vehicle types a sigma or a speedDev above 0."
    )

    @property
    def name(self) -> str:
        return self.scenario.name

    def digest(self) -> str:
        return self.user_files.digest(self.scenario.digest())

    def network_digest(self) -> str:
        return self.scenario.network_digest()

    def configured(self, config: Settings) -> Self:
        return dataclasses.replace(self, config=config)

    def tuned(self, values: Params) -> Self:
        return dataclasses.replace(self, tuning=values)

    def confirms_seed_is_ignored(self) -> bool:
        return True  # Other traffic would never give the very same measures.

    def step_info(self, env: ArrayEnv, step: Step) -> StepInfo:
        return StepInfo(float(step.rewards.sum()), {})

    def watch(
        self,
        controller: str | Controller,
        seed: int,
        film_s: float = 0.0,
        skip_s: float | None = None,
    ) -> EpisodeRecorder:
        scenario = self.scenario
        middle_s = max(0.0, scenario.end_s - scenario.begin_s - film_s) / 2
        start_s = scenario.begin_s + (middle_s if skip_s is None else skip_s)
        watcher = self._watcher((start_s, start_s + film_s))
        if isinstance(controller, str):
            with Simulator(scenario) as simulator:
                simulator.on_second = watcher
                simulator.start(seed)
                simulator.advance(scenario.end_s)
        else:
            with self._measured_env() as env:
                env.simulator.on_second = watcher
                env.run(controller, seed)
        return watcher

    def show(self, policy: Controller, seed: int) -> None:
        options = ["--start", "--quit-on-end", "--delay", str(100 * self.scenario.step_s)]
        env = self._measured_env("gui", options)
        with env, contextlib.suppress(SimulatorDied):  # The user closed the window.
            env.run(policy, seed)

    def _watcher(self, filming: tuple[float, float]) -> EpisodeRecorder:
        return EpisodeRecorder(filming)

    def _measured_env(
        self, backend: Backend = "auto", options: Sequence[str] = ()
    ) -> SignalsEnv | HighwayEnv:
        raise NotImplementedError
