"""Automated cars on a highway with ramps, after Flow's `multiagent_highway` (Wu et al., 2017)."""

from traffic_env.highway.env import HighwayEnv
from traffic_env.highway.settings import HighwaySettings

__all__ = ["HighwayEnv", "HighwaySettings"]
