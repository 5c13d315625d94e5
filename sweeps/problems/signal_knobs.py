"""The ranges in which the baselines of signal control are tuned."""

from dataclasses import asdict

from sweeps.config.search_space import Choice, Interval
from sweeps.problems.rivals import Knobs
from traffic_env.signals.baselines.actuated import ActuatedTuning
from traffic_env.signals.baselines.max_pressure import PressureTuning
from traffic_env.signals.retiming import RetimedTuning

KNOBS = {
    "actuated": Knobs(
        {
            "gap_s": Interval(1.0, 4.0, log=True),
            "stretch": Interval(0.8, 3.0, log=True),
            "least_max_s": Interval(8.0, 60.0, log=True),
            "yielding_s": Interval(5.0, 60.0, log=True),
        },
        asdict(ActuatedTuning()),
        ({"gap_s": 3.0}, {"gap_s": 1.4, "least_max_s": 40.0}),
        "actuated.add.xml",
        as_today={"own_plan": True},
    ),
    "max_pressure": Knobs(
        {
            "fade_m": Interval(20.0, 200.0, log=True),
            "double_at_mps": Interval(2.0, 30.0, log=True),
            "yielding": Interval(0.2, 1.0),
            "held": Interval(0.0, 1.0),
            "switch_s": Interval(0.5, 15.0, log=True),
        },
        asdict(PressureTuning()),
        ({"switch_s": 2.0}, {"switch_s": 1.0, "fade_m": 90.0}, {"double_at_mps": 3.0}),
    ),
    "retimed": Knobs(
        {
            "cycles": Choice(["common", "own", "kept"]),
            "cycle_factor": Interval(0.7, 1.4, log=True),
            "saturation_per_hour": Interval(1200.0, 2000.0),
            "yielding": Interval(0.25, 1.0),
            "kept_splits": Interval(0.0, 0.6),
            "pace": Interval(1.0, 1.6),
        },
        asdict(RetimedTuning()),
        ({"cycles": "kept", "kept_splits": 1.0}, {"cycles": "own"}, {"cycle_factor": 0.85}),
        "retimed.add.xml",
    ),
}
