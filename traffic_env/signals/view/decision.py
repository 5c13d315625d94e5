"""This module holds what the views of all lights read from at one decision."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.sensors import Readings


def read_only(values: Any, dtype: Any = float) -> Array:
    """Return the values as a new array that cannot be written to."""
    array = np.array(values, dtype)
    array.flags.writeable = False
    return array


def by_phase(bitmasks: Iterable[int], phases: int) -> Array:
    """Return bitmasks of phases as a boolean array, with a row for each phase."""
    columns = list(bitmasks)
    return read_only([[bits >> phase & 1 for bits in columns] for phase in range(phases)], bool)


@dataclass(slots=True)
class Decision:
    """A Decision holds the time, the sensors' readings and the simulation at one decision."""

    now_ms: int
    readings: Readings
    sumo: Any
    """The TraCI interface, or None once the simulation has moved on."""

    def connection(self) -> Any:
        """Return the TraCI interface, or raise if it no longer shows this decision's traffic."""
        if self.sumo is None:
            raise RuntimeError(
                f"This part of a light's view is from {self.now_ms / 1000:g} s, and the simulation "
                "has moved on. To remember something, keep the array itself."
            )
        return self.sumo

    def ask(self, domain: str, getter: str, ids: Iterable[str], dtype: Any = float) -> Array:
        """Return what a TraCI getter, such as `vehicle.getSpeed`, gives for each of the ids."""
        function = getattr(getattr(self.connection(), domain), getter)
        return read_only([function(id_) for id_ in ids], dtype)
