"""The signal environment's core: all lights at once, as arrays."""

from collections.abc import Callable, Sequence

import gymnasium
import numpy as np

from traffic_env.arrays import Array, Spaces, Step
from traffic_env.signals.features.observer import Observer
from traffic_env.signals.network import Network
from traffic_env.signals.observations import ALLOWED, MAX_FEATURE
from traffic_env.signals.rewards import DELAY_CHANGE, REWARDS
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.signal_state import SignalState
from traffic_env.signals.timing.transitions import whole_steps_ms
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
        self.lights = network.controlled(settings)
        self._scenario = network.scenario.without_schedules({light.id for light in self.lights})
        self.signal_state = make_signal_state(network, settings)
        self.measures: Measures | None = None
        self._observer = Observer(self.lights, settings)
        self._sensors = self._observer.sensors
        self._reward = REWARDS[settings.reward]
        self._rewards_changes = settings.reward == DELAY_CHANGE
        self._last_costs = np.zeros(len(self.lights), np.float32)
        self._measure, self._co2, self._sumo_options = measure, co2, sumo_options
        self._agents = np.arange(len(self.lights))
        self._now_ms = self._end_ms = round(self._scenario.end_s * 1000)
        self.simulator = Simulator(self._scenario, backend)
        self.spaces = signal_spaces(self.signal_state.max_phases, self._observer.names)
        self.observation_space, self.action_space = self.spaces.observation, self.spaces.action

    def __enter__(self) -> "SignalsEnv":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def simulation_s(self) -> float:
        return self.simulator.wall_time_s

    @property
    def now_ms(self) -> int:
        """Return the simulated time of the latest observation, in milliseconds."""
        return self._now_ms

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        """Begin an episode with SUMO's `--seed`, skipping the fraction `start` of it."""
        scenario = self._scenario
        decisions = int(
            start * (scenario.end_s - scenario.begin_s) * 1000 / self.signal_state.decision_ms
        )
        start_s = scenario.begin_s + decisions * self.signal_state.decision_ms / 1000
        is_occupied = "load-state" in scenario.inputs or (
            decisions and not scenario.starts_anywhere
        )
        self.measures = None
        self.simulator.start(
            seed, measure=self._measure, co2=self._co2, options=self._sumo_options, start_s=start_s
        )
        with self.simulator.translate_errors():
            sumo = self.simulator.sumo
            self._now_ms = round(sumo.simulation.getTime() * 1000)
            occupied = self.lights if is_occupied else ()
            shown = [sumo.trafficlight.getRedYellowGreenState(light.id) for light in occupied]
            self.signal_state.reset(self._now_ms, shown)
            self._sensors.reset()
            return self._observe()._replace(rewards=np.zeros(len(self.lights), np.float32))

    def step(self, actions: Array) -> Step:
        if self._now_ms >= self._end_ms:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset first.")
        until_ms = min(self._now_ms + self.signal_state.decision_ms, self._end_ms)
        self.signal_state.apply_actions(self._now_ms, actions)
        with self.simulator.translate_errors():
            set_state = self.simulator.sumo.trafficlight.setRedYellowGreenState
            for at_ms, light, state in self.signal_state.pop_changes_before(until_ms):
                self._advance(at_ms)
                set_state(self.lights[light].id, state)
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
        signal_state, now_ms = self.signal_state, self._now_ms
        self.readings = readings = self._sensors.read(
            self.simulator.sumo, signal_state.decision_ms / 1000
        )
        signal_state.update(now_ms, readings.waiting, readings.present)
        observations = self._observer.observe(readings, signal_state, now_ms)
        rewards = np.array(
            list(map(self._reward, readings.delay_rate, readings.standing)), np.float32
        )
        if self._rewards_changes:
            rewards, self._last_costs = rewards - self._last_costs, rewards
        terminated = np.zeros(len(rewards), bool)
        return Step(self._agents, observations, rewards, terminated, now_ms >= self._end_ms)


def signal_spaces(phases: int, features: tuple[str, ...]) -> Spaces:
    observation = gymnasium.spaces.Box(0.0, MAX_FEATURE, (phases, len(features)))
    mask = tuple(range(ALLOWED, phases * len(features), len(features)))
    return Spaces(observation, gymnasium.spaces.Discrete(phases), mask, features)


def make_signal_state(network: Network, settings: SignalSettings) -> SignalState:
    timings = [light.timings(settings) for light in network.controlled(settings)]
    return SignalState(
        timings,
        network.scenario.step_s,
        settings.decision_s,
        settings.max_red_s,
        is_cyclic=settings.phase_order == "cyclic",
        max_green_s=settings.max_green_s,
    )


def episode_steps(network: Network, settings: SignalSettings) -> int:
    scenario = network.scenario
    decision_ms = whole_steps_ms(settings.decision_s, round(scenario.step_s * 1000))
    return -(-round((scenario.end_s - scenario.begin_s) * 1000) // decision_ms)
