"""This module records a baseline's episode as observations and actions for a policy to imitate."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.baselines.programs import select_programs
from traffic_env.signals.env import SignalsEnv, make_signal_state
from traffic_env.signals.features.observer import Observer
from traffic_env.signals.network import Network
from traffic_env.signals.observations import ALLOWED
from traffic_env.signals.sensors import Readings
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.view import LightViews
from traffic_env.simulator import Simulator


class Demonstration(NamedTuple):
    """A Demonstration holds what a policy would have observed, and what the baseline chose.

    It has one row for each decision at which a light had several allowed greens, and took one of
    them.
    """

    observations: Array
    actions: Array


class _Switch(NamedTuple):
    """A _Switch records when a light left one green, and when it reached the green `phase`."""

    at_ms: int
    green_from_ms: int
    phase: int


def record_controller(env: SignalsEnv, choose: Callable[[], Array], seed: int) -> Demonstration:
    """Run an episode in which `choose` gives the lights' actions, and return them for imitation.

    The result pairs each action with its observation, at the decisions where a light had a choice.
    `seed` is SUMO's `--seed`.
    """
    observations, actions, step = [], [], env.reset(seed)
    while not step.truncated:
        observations.append(step.observations)
        actions.append(choose())
        step = env.step(actions[-1])
    return _keep_real_choices(observations, actions)


def record_programs(
    network: Network, settings: SignalSettings, seed: int, programs: Mapping[str, str]
) -> Demonstration:
    """Record an episode in which SUMO runs the lights.

    `programs` gives a program id for each light that should not run its default. A switch counts as
    the action of the last decision before it.
    """
    signal_state = make_signal_state(network, settings)
    observer = Observer(settings)
    views = LightViews(network.controlled(settings), signal_state, settings, observer.looks_ahead)
    readings, switches = _record(network, views, seed, programs)
    observations, actions = [], []
    for now_ms, reading in readings.items():
        for light, upcoming in zip(signal_state.lights, switches, strict=True):
            while upcoming and upcoming[0].at_ms < now_ms:
                _, green_from_ms, phase = upcoming.popleft()
                light.switch_to(phase, green_from_ms)
        views.show(now_ms, reading, None)
        observations.append(observer.observe(views))
        chosen = signal_state.current
        for index, upcoming in enumerate(switches):
            if upcoming and upcoming[0].at_ms < now_ms + signal_state.decision_ms:
                chosen[index] = upcoming[0].phase
        actions.append(chosen)
    return _keep_real_choices(observations, actions)


def _record(
    network: Network, views: LightViews, seed: int, programs: Mapping[str, str]
) -> tuple[dict[int, Readings], list[deque[_Switch]]]:
    """Run an episode under SUMO's programs, and return the sensor readings and the switches.

    The readings are keyed by each decision's time in milliseconds. The switches between greens are
    listed by light.

    The target of a switch is known only once the switch is over. So the features are computed after
    the episode.

    `programs` gives a program id for each light that should not run its default. `views`
    supplies the sensors, the decision interval and each light's greens.
    """
    scenario, lights, signal_state = network.scenario, views.definitions, views.signal_state
    begin_ms, step_ms = round(scenario.begin_s * 1000), round(scenario.step_s * 1000)
    decision_ms = signal_state.decision_ms
    readings: dict[int, Readings] = {}
    switches = [deque[_Switch]() for _ in lights]
    left_at_ms = [begin_ms - step_ms] * len(lights)
    with Simulator(scenario) as simulator:
        simulator.start(seed)
        select_programs(simulator, programs)
        signals = simulator.sumo.trafficlight
        for now_ms in range(begin_ms, round(scenario.end_s * 1000), step_ms):
            if (now_ms - begin_ms) % decision_ms == 0:
                readings[now_ms] = views.sensors.read(simulator.sumo, decision_ms / 1000)
            simulator.advance((now_ms + step_ms) / 1000)
            for index, light in enumerate(lights):
                greens = signal_state.lights[index].timings.greens
                if (state := signals.getRedYellowGreenState(light.id)) in greens:
                    phase, earlier = greens.index(state), switches[index]
                    if not earlier or earlier[-1].phase != phase:
                        earlier.append(_Switch(left_at_ms[index], now_ms, phase))
                    left_at_ms[index] = now_ms + step_ms
    return readings, switches


def _keep_real_choices(by_step: list[Array], chosen: list[Array]) -> Demonstration:
    observations, actions = np.concatenate(by_step), np.concatenate(chosen)
    allowed = observations[..., ALLOWED]
    kept = (allowed.sum(1) > 1) & (allowed[np.arange(len(actions)), actions] == 1)
    return Demonstration(observations[kept], actions[kept])
