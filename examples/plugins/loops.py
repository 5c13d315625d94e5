"""This example gives a policy only what two induction loops on each lane would tell.

One loop lies at the stop line, and one `setback_m` before it. They count without error.
"""

import numpy as np

from traffic_env.signals import LightView

STOP_LINE_M = 6.0


class Loops:
    """Loops computes each phase's features from the loops of the lanes that it gives green."""

    def __init__(self, setback_m: float = 50.0) -> None:
        self.setback_m = setback_m
        self.between: set[str] = set()

    def __call__(self, light: LightView) -> dict[str, np.ndarray]:
        vehicles, phases = light.vehicles, light.phases
        # A loop knows a vehicle's lane, and not where it will turn.
        on_green_lane = light.lanes_in.green[:, vehicles.lane].astype(float)
        between = (vehicles.distance_m < self.setback_m) & ~vehicles.outside
        is_new = np.array([id_ not in self.between for id_ in vehicles.ids], bool)
        self.between = {id_ for id_, near in zip(vehicles.ids, between, strict=True) if near}
        is_current = np.arange(len(phases)) == phases.current
        return {
            # This is the first loop's count less the second's.
            "between": np.log1p(on_green_lane @ between),
            "just_counted": np.log1p(on_green_lane @ (between & is_new)),
            "at_stop_line": np.log1p(
                on_green_lane @ (between & (vehicles.distance_m < STOP_LINE_M))
            ),
            "push_button": light.pedestrians.served.any(axis=1),
            "green_age": is_current * np.log1p(phases.green_s / 10),
            "switch_time": np.log1p(phases.switch_s / 3),
        }
