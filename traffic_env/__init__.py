"""This library offers SUMO environments for traffic signals and for automated cars.

Each environment works on NumPy arrays, and has wrappers for Gymnasium or PettingZoo. Importing the
package registers `TrafficLights-v0` with Gymnasium.
"""

import gymnasium

from traffic_env.errors import ScenarioError

__all__ = ["ScenarioError"]

gymnasium.register("TrafficLights-v0", entry_point="traffic_env.signals.gym_env:TrafficLightsEnv")
