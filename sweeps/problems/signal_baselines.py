"""This module holds the ranges in which the built-in baselines of signal control are tuned."""

from dataclasses import asdict, replace

from sweeps.config.search_space import Choice, Params, Range
from sweeps.problems.base import BaselineSpace
from traffic_env.signals.baselines.actuated import ActuatedTuning
from traffic_env.signals.baselines.max_pressure import PressureTuning
from traffic_env.signals.retiming import RetimedTuning


def _defaults(tuning: ActuatedTuning | PressureTuning | RetimedTuning) -> Params:
    """Return a baseline's default parameters, apart from the one that only priority needs."""
    return {key: value for key, value in asdict(tuning).items() if not key.startswith("priority")}


def _with_priority(name: str, key: str, default: float, high: float) -> BaselineSpace:
    """Return a baseline's space with the parameter `key`, at whose value 0 it gives no priority."""
    space = BASELINE_SPACES[name]
    return replace(
        space,
        space=space.space | {key: Range(0.0, high)},
        defaults=space.defaults | {key: default},
        initial_points=({key: 0.0}, {key: default / 2}, *space.initial_points),
    )


BASELINE_SPACES = {
    "actuated": BaselineSpace(
        {
            "gap_s": Range(1.0, 4.0, log=True),
            "stretch": Range(0.8, 3.0, log=True),
            "least_max_s": Range(8.0, 60.0, log=True),
            "yielding_s": Range(5.0, 60.0, log=True),
        },
        _defaults(ActuatedTuning()),
        ({"gap_s": 3.0}, {"gap_s": 1.4, "least_max_s": 40.0}),
        "actuated.add.xml",
        existing_params={"own_plan": True},
    ),
    "max_pressure": BaselineSpace(
        {
            "fade_m": Range(20.0, 200.0, log=True),
            "double_at_mps": Range(2.0, 30.0, log=True),
            "yielding": Range(0.2, 1.0),
            "held": Range(0.0, 1.0),
            "switch_s": Range(0.5, 15.0, log=True),
        },
        _defaults(PressureTuning()),
        ({"switch_s": 2.0}, {"switch_s": 1.0, "fade_m": 90.0}, {"double_at_mps": 3.0}),
    ),
    "retimed": BaselineSpace(
        {
            "cycles": Choice(["common", "own", "kept"]),
            "cycle_factor": Range(0.7, 1.4, log=True),
            "saturation_per_hour": Range(1200.0, 2000.0),
            "yielding": Range(0.25, 1.0),
            "kept_splits": Range(0.0, 0.6),
            "pace": Range(1.0, 1.6),
        },
        _defaults(RetimedTuning()),
        ({"cycles": "kept", "kept_splits": 1.0}, {"cycles": "own"}, {"cycle_factor": 0.85}),
        "retimed.add.xml",
    ),
}
SPACES_WITH_PRIORITY = {
    "actuated": _with_priority("actuated", "priority_s", ActuatedTuning.priority_s, 12.0),
    "max_pressure": _with_priority(
        "max_pressure", "priority_power", PressureTuning.priority_power, 2.0
    ),
    "retimed": _with_priority("retimed", "priority_power", RetimedTuning.priority_power, 2.0),
}
