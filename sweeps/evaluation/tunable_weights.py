"""This module says which weights of the phase scorer fine-tuning moves, and applies the changes.

They are the linear weights of the features, `PhaseScorer.direct`, and two offsets for each phase of
the network. They are few enough that some hundred episodes can tell their effects apart.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from sweeps.storage.checkpoints import Weights
from traffic_env.signals.observations import FIRST_OWN, count_own_features, feature_names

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
_PHASE, _WHILE_GREEN = "phase ", " while green"
_EPISODES_PER_PHASE = 10
"""The phases get offsets only if fine-tuning has at least this many episodes for each phase."""


def weight_scales(features: Sequence[str]) -> dict[str, float]:
    """Return the features whose weights can be tuned, each with the size of a typical change."""
    own = features[FIRST_OWN : FIRST_OWN + count_own_features(features)]
    scales = _DISCHARGE_SCALES if "phase_id" in features else dict.fromkeys(_OTHER_FEATURES, 1.0)
    scales = scales | dict.fromkeys(own, 1.0)
    return {name: scales[name] for name in features if name in scales}


def phase_scales(
    features: Sequence[str], phase_ids: Sequence[int], episodes: int
) -> dict[str, float]:
    """Return the names of the phases' offsets, each with the size of a typical change.

    There are none if the observation does not identify phases, or `episodes` are too few for them.
    """
    if "phase_id" not in features:
        return {}
    if episodes < _EPISODES_PER_PHASE * len(phase_ids):
        return {}
    return {f"{_PHASE}{id_}{when}": 1.0 for id_ in phase_ids for when in ("", _WHILE_GREEN)}


def with_offsets(weights: Weights, observation: str, offsets: Mapping[str, float]) -> Weights:
    """Return a copy of a phase scorer's weights, with `offsets` added to the weights they name."""
    features = feature_names(observation, len(weights["direct"]))
    moved = {"direct": weights["direct"].copy()}
    earlier = zip(weights.get("phase_ids", ()), weights.get("phase_offsets", ()), strict=True)
    by_phase = {int(id_): row.copy() for id_, row in earlier}
    for name, offset in offsets.items():
        if name.startswith(_PHASE):
            row = by_phase.setdefault(int(name.split()[1]), np.zeros(2, np.float32))
            row[int(name.endswith(_WHILE_GREEN))] += offset
        elif name in features:  # A searched argument may give a plug-in fewer features.
            moved["direct"][features.index(name)] += offset
    if ids := sorted(by_phase):
        moved["phase_ids"] = np.array(ids, np.int32)
        moved["phase_offsets"] = np.stack([by_phase[id_] for id_ in ids])
    return Weights(weights.kind, weights | moved)
