"""A SUMO scenario, read once from its files and self-contained from then on."""

from traffic_env.scenario.loading import load_scenario
from traffic_env.scenario.period import parse_time
from traffic_env.scenario.scenario import Scenario

__all__ = ["Scenario", "load_scenario", "parse_time"]
