"""This example rewards a light for low pressure, and adds a controller to compare with.

The reward follows PressLight (Wei et al., KDD 2019), with a weight on the lanes out.
"""

import numpy as np

from traffic_env.signals import LightView


def reward(light: LightView, weight_out: float = 1.0) -> float:
    """Return the negated pressure: how much denser the lanes in are than the lanes out."""
    links = light.links
    used = links.lane_in >= 0  # A pedestrian crossing has no lanes.
    density_in = light.lanes_in.occupancy[links.lane_in[used]]
    density_out = light.lanes_out.occupancy[links.lane_out[used]]
    return -abs(np.sum(density_in - weight_out * density_out))


def longest_queue(light: LightView, near_m: float = 60.0, lead: int = 2) -> int:
    """Return the phase with the most vehicles near, if it leads the current one by enough."""
    vehicles, current = light.vehicles, light.phases.current
    near = vehicles.served @ (vehicles.weight * (vehicles.distance_m < near_m))
    return int(near.argmax()) if near.max() > near[current] + lead else current


longest_queue.ranges = {"near_m": (20.0, 150.0), "lead": (0, 8)}
