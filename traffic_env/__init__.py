"""SUMO traffic control environments, on NumPy arrays and through Gymnasium and PettingZoo."""

import gymnasium

from traffic_env.errors import ScenarioError

__all__ = ["ScenarioError"]

gymnasium.register("TrafficLights-v0", entry_point="traffic_env.signals.gym_env:TrafficLightsEnv")
