"""This module holds the signal environment, which steps all lights at once as arrays."""

import functools
from collections.abc import Callable, Sequence

import gymnasium
import numpy as np

from traffic_env.arrays import Array, Spaces, Step
from traffic_env.signals.features.observer import Observer
from traffic_env.signals.network import Network
from traffic_env.signals.observations import ALLOWED, MAX_FEATURE, OBSERVATIONS
from traffic_env.signals.rewards import Rewards
from traffic_env.signals.sensors import Readings
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.signal_state import SignalState
from traffic_env.signals.timing.transitions import whole_steps_ms
from traffic_env.signals.view import LightViews
from traffic_env.simulator import Backend, Simulator
from traffic_env.trips import Measures

_NOTHING = np.empty(0, np.float32)


class SignalsEnv:
    """A SignalsEnv makes each light an agent whose action is the index of one of its greens.

    Args:
        network: The scenario and its lights, from `load_network`.
        settings: The rules, the observation and the reward. None takes the defaults.
        backend: How SUMO runs: `auto`, `libsumo`, `traci` or `gui`. With `auto`, the first
            environment in a process uses libsumo, and further ones use TraCI.
        measure: Whether `measures` holds the episode's measures once the episode is over.
        co2: Whether the measures include emissions and fuel.
        sumo_options: Further command-line options for SUMO.

    Raises:
        ScenarioError: A setting cannot be used, or there is no light to control.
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
        self._observer, self._rewards = Observer(settings), Rewards(settings)
        self.views = LightViews(
            self.lights, self.signal_state, settings, self._observer.looks_ahead
        )
        self._needs_rewards = self._needs_observations = self._needs_delay = True
        self._measure, self._co2, self._sumo_options = measure, co2, sumo_options
        self._agents = np.arange(len(self.lights))
        self._now_ms = self._end_ms = round(self._scenario.end_s * 1000)
        self.simulator = Simulator(self._scenario, backend)

    def __enter__(self) -> "SignalsEnv":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @functools.cached_property
    def spaces(self) -> Spaces:
        """Return one light's spaces.

        A user's features tell their names only when they run. If none has run yet, an episode is
        begun for that.
        """
        if self._observer.names is None:
            self.reset(0)
        assert self._observer.names is not None
        return signal_spaces(self.signal_state.max_phases, self._observer.names)

    @property
    def observation_space(self) -> gymnasium.spaces.Box:
        """Return one light's observation space."""
        return self.spaces.observation

    @property
    def action_space(self) -> gymnasium.spaces.Space[int]:
        """Return one light's action space."""
        return self.spaces.action

    @property
    def readings(self) -> Readings:
        """Return what the sensors detected at the latest observation."""
        return self.views.decision.readings

    @property
    def simulation_s(self) -> float:
        """Return the wall time spent inside SUMO so far."""
        return self.simulator.wall_time_s

    @property
    def now_ms(self) -> int:
        """Return the simulated time of the latest observation, in milliseconds."""
        return self._now_ms

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        """Begin an episode.

        Args:
            seed: SUMO's `--seed`.
            start: The fraction of the episode to skip.

        Returns:
            The first observations, by light, phase and feature, with rewards of 0.

        Raises:
            ScenarioError: SUMO cannot run the scenario.
        """
        scenario, decision_ms = self._scenario, self.signal_state.decision_ms
        decisions = int(start * (scenario.end_s - scenario.begin_s) * 1000 / decision_ms)
        start_s = scenario.begin_s + decisions * decision_ms / 1000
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
            self.views.sensors.reset()
            self._observer.reset()
            self._rewards.reset()
            return self._observe()._replace(rewards=np.zeros(len(self.lights), np.float32))

    def step(self, actions: Array) -> Step:
        """Apply the lights' actions, and simulate up to the next decision.

        Args:
            actions: The index of a green for each light. A light whose action is not allowed keeps
                its green if it may, and otherwise takes the first allowed one.

        Returns:
            Each light's observation and reward, and whether the episode is over.

        Raises:
            gymnasium.error.ResetNeeded: No episode is running.
            ScenarioError: SUMO found a fault in the scenario, or the episode had no demand.
        """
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

    def run(
        self,
        choose: Callable[[Array], Array],
        seed: int,
        *,
        observe: bool = True,
        with_delay: bool = False,
    ) -> Measures:
        """Run one whole episode under a policy.

        Args:
            choose: A function from the lights' observations to their actions.
            seed: SUMO's `--seed`.
            observe: False saves computing the observations, for a controller that reads `readings`
                instead. `choose` then gets an empty array.
            with_delay: Whether to read each light's `delay_rate` even if no feature needs it.

        Returns:
            The episode's measures.

        Raises:
            RuntimeError: The environment was made with `measure=False`.
        """
        self._needs_rewards, self._needs_observations = False, observe
        self._needs_delay = with_delay or (observe and self._observer.uses_delay)
        try:
            step = self.reset(seed)
            while not step.truncated:
                step = self.step(choose(step.observations))
        finally:
            self._needs_rewards = self._needs_observations = self._needs_delay = True
        if self.measures is None:
            raise RuntimeError("run() needs an environment made with measure=True.")
        return self.measures

    def close(self) -> None:
        """Stop SUMO and remove its temporary files."""
        self.simulator.close()

    def _advance(self, to_ms: int) -> None:
        if to_ms > self._now_ms:
            self.simulator.advance(to_ms / 1000)
            self._now_ms = to_ms

    def _observe(self) -> Step:
        views, sumo, now_ms = self.views, self.simulator.sumo, self._now_ms
        elapsed_s = self.signal_state.decision_ms / 1000
        views.show(now_ms, views.sensors.read(sumo, elapsed_s, self._needs_delay), sumo)
        observations = self._observer.observe(views) if self._needs_observations else _NOTHING
        rewards = self._rewards(views) if self._needs_rewards else _NOTHING
        terminated = np.zeros(len(self.lights), bool)
        return Step(self._agents, observations, rewards, terminated, now_ms >= self._end_ms)


def signal_spaces(phases: int, features: tuple[str, ...]) -> Spaces:
    """Return one light's observation and action spaces.

    An observation has `phases` rows, and a column for each name in `features`. An action is the
    index of a row. With a user's features, the values have no bounds.
    """
    bounds = (0.0, MAX_FEATURE) if features in OBSERVATIONS.values() else (-np.inf, np.inf)
    observation = gymnasium.spaces.Box(*bounds, (phases, len(features)))
    mask = tuple(range(ALLOWED, phases * len(features), len(features)))
    return Spaces(observation, gymnasium.spaces.Discrete(phases), mask, features)


def make_signal_state(network: Network, settings: SignalSettings) -> SignalState:
    """Return a new `SignalState` for the lights that `settings` puts under control."""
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
    """Return the number of decisions in a whole episode."""
    scenario = network.scenario
    decision_ms = whole_steps_ms(settings.decision_s, round(scenario.step_s * 1000))
    return -(-round((scenario.end_s - scenario.begin_s) * 1000) // decision_ms)
