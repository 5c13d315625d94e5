"""This package computes a fixed-time plan for a scenario's own demand.

It counts the routes, assigns them to lanes, and then chooses cycles, splits and offsets.
"""

from traffic_env.signals.retiming.plan import LightPlan, RetimedTuning, as_programs, retime

__all__ = ["LightPlan", "RetimedTuning", "as_programs", "retime"]
