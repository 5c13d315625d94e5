"""This module assembles the observation that `scenario.observation` selects.

Each built-in observation is a class of the kind that a user may write too. It has the `names` of
its columns, is built anew for each episode, and is called once for each decision with the views of
all lights. It returns an array by light, phase and feature.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.features.arrivals import arrival_features
from traffic_env.signals.features.discharge import DischargeFeatures, phase_ids
from traffic_env.signals.features.flow import flow_features
from traffic_env.signals.features.own import OwnFeatures
from traffic_env.signals.observations import (
    FEATURES,
    FIRST_OWN,
    OBSERVATIONS,
    split_observation,
    with_own_features,
)
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.view import LightViews


class _Features(Protocol):
    names: tuple[str, ...]

    def __call__(self, lights: LightViews) -> Array: ...


class _Signals:
    """_Signals observes only whether each phase exists, is allowed and is the current one."""

    names: tuple[str, ...] = FEATURES[:FIRST_OWN]

    def __call__(self, lights: LightViews) -> Array:
        state = lights.signal_state
        rows = np.zeros((len(lights), state.max_phases, FIRST_OWN), np.float32)
        for number, light in enumerate(state.lights):
            for phase in range(light.num_phases):
                rows[number, phase] = 1, light.allowed >> phase & 1, phase == light.current
        return rows


class _Arrivals:
    names = OBSERVATIONS["arrivals"]

    def __call__(self, lights: LightViews) -> Array:
        decision = lights.decision
        return arrival_features(decision.readings, lights.signal_state, decision.now_ms)


class _Queues(_Arrivals):
    names = OBSERVATIONS["queues"]
    _columns = tuple(map(FEATURES.index, names))

    def __call__(self, lights: LightViews) -> Array:
        return super().__call__(lights).take(self._columns, 2)


class _Flow(_Arrivals):
    names = OBSERVATIONS["flow"]

    def __call__(self, lights: LightViews) -> Array:
        flow = flow_features(lights.decision.readings, lights.signal_state, lights.decision.now_ms)
        return np.concatenate([super().__call__(lights), flow], 2)


class _Discharge:
    names = OBSERVATIONS["discharge"]
    _features: DischargeFeatures | None = None

    def __call__(self, lights: LightViews) -> Array:
        if self._features is None:
            ids = [phase_ids(light, lights.settings) for light in lights.definitions]
            self._features = DischargeFeatures(ids)
        return self._features(lights.decision.readings, lights.signal_state, lights.decision.now_ms)


_BUILT_IN: dict[str | None, Callable[[], _Features]] = {
    None: _Signals,
    "arrivals": _Arrivals,
    "queues": _Queues,
    "flow": _Flow,
    "discharge": _Discharge,
}


class Observer:
    """An Observer builds the lights' observations from built-in features, the user's, or both."""

    def __init__(self, settings: SignalSettings) -> None:
        self._base, target = split_observation(settings.observation)
        self.own = None if target is None else OwnFeatures(target, settings.observation_args)
        self.uses_delay = self._base == "flow" or self.own is not None
        """Whether the observation may read `delay_rate`."""
        self.looks_ahead = self._base in ("flow", "discharge")
        """Whether it needs readings of the road from each light to the next."""
        self.reset()

    @property
    def names(self) -> tuple[str, ...] | None:
        """Return the columns' names, or None if the user's features have yet to give theirs."""
        if self.own is None:
            return self._built_in.names
        return with_own_features(self._base, self.own.names) if self.own.names else None

    def reset(self) -> None:
        """Forget all vehicles and lanes, for a new episode."""
        self._built_in = _BUILT_IN[self._base]()
        if self.own:
            self.own.reset()

    def observe(self, lights: LightViews) -> Array:
        """Return the observations by light, phase and feature. Call this once for each decision."""
        rows = self._built_in(lights)
        if self.own is None:
            return rows
        return np.concatenate([rows[..., :FIRST_OWN], self.own(lights), rows[..., FIRST_OWN:]], 2)
