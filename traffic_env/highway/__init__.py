"""This package simulates automated cars on a highway with ramps.

It follows Flow's `multiagent_highway` (Wu et al., 2017).
"""

from traffic_env.highway.env import HighwayEnv
from traffic_env.highway.settings import HighwaySettings

__all__ = ["HighwayEnv", "HighwaySettings"]
