"""This module says which weights of the phase scorer fine-tuning moves, and applies the changes.

They are entries of `PhaseScorer.direct`, the linear weights of the features. They are few enough
that some hundred episodes can tell their effects apart.
"""

from collections.abc import Mapping

from sweeps.storage.checkpoints import Weights
from traffic_env.signals.observations import OBSERVATIONS

_DISCHARGE_SCALES = {
    **dict.fromkeys(("queued", "speed", "outside", "stopped"), 0.5),
    **dict.fromkeys(("next_in_order", "current_stuck", "held"), 0.6),
    **dict.fromkeys(("current", "current_age", "current_queued", "soon", "later"), 0.8),
    **dict.fromkeys(("switch_time", "red_wait", "walkers", "planned_green"), 1.2),
    **dict.fromkeys(("yielding", "stalled", "onward_green"), 2.2),
    **dict.fromkeys(("slowed", "exit_full", "onward_full"), 3.0),
}
"""A feature that differs little between a light's phases needs a large change to have an effect."""
_OTHER_FEATURES = (
    *("current", "switch_time", "red_wait", "next_in_order", "exit_queue"),
    *("served_queued", "served_speed", "served_outside", "served_held", "served_due_8s"),
    *("served_near", "served_lanes", "served_lanes_flowing", "served_lanes_stalled"),
    *("served_lanes_exit_full", "served_lanes_onward_full", "served_lanes_onward_green"),
    *("yielding_lanes", "started_lanes", "stopped_lanes_flowing"),
)
"""The other observations have too many features to tune them all, so these are chosen."""


def weight_scales(observation: str) -> dict[str, float]:
    """Return the features whose weights can be tuned, each with the size of a typical change."""
    scales = (
        _DISCHARGE_SCALES if observation == "discharge" else dict.fromkeys(_OTHER_FEATURES, 1.0)
    )
    return {name: scales[name] for name in OBSERVATIONS[observation] if name in scales}


def with_offsets(weights: Weights, observation: str, offsets: Mapping[str, float]) -> Weights:
    """Return a copy of a phase scorer's weights, with `offsets` added to its features' weights."""
    features, direct = OBSERVATIONS[observation], weights["direct"].copy()
    for name, offset in offsets.items():
        direct[features.index(name)] += offset
    return Weights(weights.kind, {**weights, "direct": direct})
