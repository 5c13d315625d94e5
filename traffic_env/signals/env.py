"""The signal environment's core: all lights at once, as arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from traffic_env.arrays import Array, Spaces, Step
from traffic_env.signals.board import Board
from traffic_env.signals.network import Network
from traffic_env.signals.observations import ALLOWED, FEATURES, HIGH, OBSERVATIONS, features
from traffic_env.signals.rewards import REWARDS
from traffic_env.signals.sensors import Sensors
from traffic_env.signals.settings import SignalSettings
from traffic_env.simulator import Backend, Simulator
from traffic_env.trips import Measures


class SignalsEnv:
    """Each light is an agent, and its action is the index of one of its own green phases.

    With `measure`, `measures` tells how the travellers fared once an episode is over.
    """

    def __init__(
        self,
        network: Network,
        settings: SignalSettings | None = None,
        *,
        backend: Backend = "auto",
        measure: bool = True,
        co2: bool = False,
        sumo_options: Sequence[str] = (),
    ) -> None:
        settings = settings or SignalSettings()
        SignalSettings.check(settings)
        self.lights = network.select(settings.lights)
        self._scenario = network.scenario.without_schedules({light.id for light in self.lights})
        self.board = make_board(network, settings)
        self.measures: Measures | None = None
        self._sensors = Sensors(self.lights, settings.reach_m)
        self._reward = REWARDS[settings.reward]
        self._columns = [FEATURES.index(name) for name in OBSERVATIONS[settings.observation]]
        self._measure, self._co2, self._sumo_options = measure, co2, sumo_options
        self._agents = np.arange(len(self.lights))
        self._now_ms = self._end_ms = round(self._scenario.end_s * 1000)
        self.simulator = Simulator(self._scenario, backend)
        phases, columns = self.board.phases, len(self._columns)
        self.observation_space = gymnasium.spaces.Box(0.0, HIGH, (phases, columns))
        self.action_space: gymnasium.spaces.Space[Any] = gymnasium.spaces.Discrete(phases)
        mask = tuple(range(ALLOWED, phases * columns, columns))
        self.spaces = Spaces(
            self.observation_space, self.action_space, mask, OBSERVATIONS[settings.observation]
        )

    def __enter__(self) -> "SignalsEnv":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def simulation_s(self) -> float:
        return self.simulator.busy_s

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        """Begin an episode with SUMO's `--seed`, skipping the fraction `start` of it."""
        options = list(self._sumo_options)
        scenario = self._scenario
        if start and "load-state" not in scenario.inputs:  # A saved state fixes the begin.
            decisions = int(
                start * (scenario.end_s - scenario.begin_s) * 1000 / self.board.decision_ms
            )
            options += [
                "--begin",
                str(scenario.begin_s + decisions * self.board.decision_ms / 1000),
            ]
        self.measures = None
        self.simulator.start(seed, measure=self._measure, co2=self._co2, options=options)
        with self.simulator.explained():
            sumo = self.simulator.sumo
            self._now_ms = round(sumo.simulation.getTime() * 1000)
            occupied = self.lights if "load-state" in scenario.inputs else ()
            shown = [sumo.trafficlight.getRedYellowGreenState(light.id) for light in occupied]
            self.board.reset(self._now_ms, shown)
            self._sensors.reset()
            return self._observe()._replace(rewards=np.zeros(len(self.lights), np.float32))

    def step(self, actions: Array) -> Step:
        if self._now_ms >= self._end_ms:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset first.")
        until_ms = min(self._now_ms + self.board.decision_ms, self._end_ms)
        self.board.request(self._now_ms, actions)
        with self.simulator.explained():
            show = self.simulator.sumo.trafficlight.setRedYellowGreenState
            for at_ms, light, state in self.board.changes_before(until_ms):
                self._advance(at_ms)
                show(self.lights[light].id, state)
            self._advance(until_ms)
            step = self._observe()
        if step.truncated and self._measure:
            self.measures = self.simulator.finish()
        return step

    def run(self, choose: Callable[[Array], Array], seed: int) -> Measures:
        """One whole episode, with `choose` turning observations into actions."""
        step = self.reset(seed)
        while not step.truncated:
            step = self.step(choose(step.observations))
        if self.measures is None:
            raise RuntimeError("run needs an environment made with measure=True.")
        return self.measures

    def close(self) -> None:
        self.simulator.close()

    def _advance(self, to_ms: int) -> None:
        if to_ms > self._now_ms:
            self.simulator.advance(to_ms / 1000)
            self._now_ms = to_ms

    def _observe(self) -> Step:
        board, now_ms = self.board, self._now_ms
        self.readings = readings = self._sensors.read(self.simulator.sumo, board.decision_ms / 1000)
        board.update(now_ms, readings.waiting, readings.present)
        observations = features(readings, board, now_ms)
        if len(self._columns) < len(FEATURES):
            observations = observations.take(self._columns, 2)
        rewards = np.array(list(map(self._reward, readings.losing, readings.standing)), np.float32)
        terminated = np.zeros(len(rewards), bool)
        return Step(self._agents, observations, rewards, terminated, now_ms >= self._end_ms)


def make_board(network: Network, settings: SignalSettings) -> Board:
    timings = [light.timings(settings) for light in network.select(settings.lights)]
    return Board(timings, network.scenario.step_s, settings.decision_s, settings.max_red_s)
