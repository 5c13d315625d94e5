"""The sensors and the columns that belong to one choice of observation."""

from collections.abc import Sequence

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.features.arrivals import features
from traffic_env.signals.features.flow import flow_features
from traffic_env.signals.features.sensors import Readings, Sensors
from traffic_env.signals.network import Light
from traffic_env.signals.observations import FEATURES, FLOW, OBSERVATIONS
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.signal_state import Board


class Observer:
    def __init__(self, lights: Sequence[Light], settings: SignalSettings) -> None:
        self.names = OBSERVATIONS[settings.observation]
        self._columns = [FEATURES.index(name) for name in self.names if name in FEATURES]
        self._sees_flow = FLOW[0] in self.names
        self.sensors = Sensors(lights, settings.reach_m, looks_on=self._sees_flow)

    def rows(self, readings: Readings, board: Board, now_ms: int) -> Array:
        """By light, phase and feature."""
        rows = features(readings, board, now_ms)
        if len(self._columns) < len(FEATURES):
            rows = rows.take(self._columns, 2)
        if self._sees_flow:
            rows = np.concatenate([rows, flow_features(readings, board, now_ms)], 2)
        return rows
