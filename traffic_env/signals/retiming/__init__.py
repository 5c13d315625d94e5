"""A fixed plan for a scenario's own demand."""

from traffic_env.signals.retiming.plan import LightPlan, RetimedTuning, as_programs, retime

__all__ = ["LightPlan", "RetimedTuning", "as_programs", "retime"]
