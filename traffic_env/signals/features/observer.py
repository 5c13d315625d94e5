"""This module assembles the observation that `scenario.observation` selects."""

from collections.abc import Sequence

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.features.arrivals import arrival_features
from traffic_env.signals.features.discharge import DischargeFeatures, phase_ids
from traffic_env.signals.features.flow import flow_features
from traffic_env.signals.features.sensors import LightSensors, Readings
from traffic_env.signals.network import Light
from traffic_env.signals.observations import (
    DISCHARGE_FEATURES,
    FEATURES,
    FLOW_FEATURES,
    OBSERVATIONS,
)
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.signal_state import SignalState


class Observer:
    """An Observer holds the sensors that an observation needs, and builds it from readings."""

    def __init__(self, lights: Sequence[Light], settings: SignalSettings) -> None:
        self.names = OBSERVATIONS[settings.observation]
        self._phase_ids = [phase_ids(light, settings) for light in lights]
        self._columns = [FEATURES.index(name) for name in self.names if name in FEATURES]
        self._is_discharge = self.names == DISCHARGE_FEATURES
        self._has_flow = self.names == (*FEATURES, *FLOW_FEATURES)
        self.uses_delay = self._has_flow
        """Whether the observation needs the readings' `delay_rate`."""
        look_ahead = self._has_flow or self._is_discharge
        self.sensors = LightSensors(lights, settings.reach_m, look_ahead=look_ahead)
        self.reset()

    def reset(self) -> None:
        """Forget all vehicles and lanes, for a new episode."""
        self.sensors.reset()
        self._discharge = DischargeFeatures(self._phase_ids)

    def observe(self, readings: Readings, signals: SignalState, now_ms: int) -> Array:
        """Return the lights' observations at the time `now_ms`, by light, phase and feature.

        They are computed from the detected traffic, `readings`, and the lights' state, `signals`.
        Call this once for each decision.
        """
        if self._is_discharge:
            return self._discharge(readings, signals, now_ms)
        rows = arrival_features(readings, signals, now_ms)
        if len(self._columns) < len(FEATURES):
            rows = rows.take(self._columns, 2)
        if self._has_flow:
            rows = np.concatenate([rows, flow_features(readings, signals, now_ms)], 2)
        return rows
