"""This package reads a SUMO scenario's files once, into a self-contained `Scenario`."""

from traffic_env.scenario.loading import load_scenario
from traffic_env.scenario.period import parse_time
from traffic_env.scenario.scenario import Scenario

__all__ = ["Scenario", "load_scenario", "parse_time"]
