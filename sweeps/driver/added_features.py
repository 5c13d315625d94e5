"""This module adds a user's own features to those of an initial policy, with weights of 0."""

from collections.abc import Mapping

import numpy as np

from sweeps.config.keys import get
from sweeps.config.schema import OBSERVATION
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from sweeps.storage.checkpoints import Weights
from sweeps.storage.policy import SavedPolicy
from traffic_env.signals.observations import FIRST_OWN, numbered_features, split_observation

_BY_FEATURE = {"direct": 0, "actor.0.weight": 0, "critic_rows.0.weight": 0}
_BY_FEATURE |= {"observed.mean": 0, "observed.variance": 1}
"""These arrays of a phase scorer have a column for each feature. New columns get these values."""


def observation_for(definition: SweepConfig, init: str, policy: SavedPolicy) -> str:
    """Return the observation on which trials start from an initial policy.

    It is the policy's own, with any features that the user adds to it. Raise `BadInput` if the
    policy has features whose code the user has not named, or the user's replace the policy's.
    """
    trained, wanted = get(policy.config, OBSERVATION), get(definition.config, OBSERVATION)
    if split_observation(trained)[1] and wanted != trained:
        raise BadInput(
            f"model.init={init} needs the code of its features. If you trust that code, add "
            f"{OBSERVATION}={trained}"
        )
    base, own = split_observation(wanted)
    if not own or wanted == trained or policy.weights.kind != "scorer":
        return str(trained)
    if base != trained:
        raise BadInput(
            f"model.init={init} was trained with {OBSERVATION}={trained}. To add your features to "
            f"those, write {OBSERVATION}={trained}+{own}. To replace them, set model.init=null."
        )
    return str(wanted)


def with_added_features(
    policies: Mapping[str, SavedPolicy], definition: SweepConfig, counts: Mapping[str, int]
) -> dict[str, SavedPolicy]:
    """Return the initial policies with weights of 0 for any features that the user adds to theirs.

    So each acts as before until it is trained. `counts` has the number of the user's features, by
    observation.
    """
    widened = dict(policies)
    for init, policy in policies.items():
        observation = definition.shapes[init].get(OBSERVATION, "")
        if policy.weights.kind != "scorer" or not counts.get(observation):
            continue
        columns = _built_in_columns(observation) + counts[observation]
        added = [FIRST_OWN] * (columns - len(policy.weights["direct"]))
        if observation != policy.settings[OBSERVATION]:
            arrays = {
                name: np.insert(array, added, _BY_FEATURE[name], axis=-1)
                for name, array in policy.weights.items()
                if name in _BY_FEATURE
            }
            weights = Weights(policy.weights.kind, policy.weights | arrays)
            widened[init] = SavedPolicy(
                weights, policy.settings | {OBSERVATION: observation}, policy.origin
            )
        elif columns != len(policy.weights["direct"]):
            raise BadInput(
                f"model.init={init} was trained on another number of features than {observation} "
                "gives now. Use the code and the arguments of its training, or leave it out."
            )
    return widened


def without_added_features(policy: SavedPolicy) -> SavedPolicy:
    """Undo `with_added_features` on a policy that has not been trained since.

    So a sweep can add other features to the copy that its parent sweep holds.
    """
    weights, observation = policy.weights, policy.settings.get(OBSERVATION)
    base, own = split_observation(observation)
    if not (base and own and weights.kind == "scorer"):
        return policy
    added = slice(FIRST_OWN, FIRST_OWN + len(weights["direct"]) - _built_in_columns(base))
    by_feature = {name: array for name, array in weights.items() if name in _BY_FEATURE}
    if any((array[..., added] != _BY_FEATURE[name]).any() for name, array in by_feature.items()):
        return policy
    arrays = {name: np.delete(array, added, -1) for name, array in by_feature.items()}
    settings = policy.settings | {OBSERVATION: base}
    return SavedPolicy(Weights(weights.kind, weights | arrays), settings, policy.origin)


def _built_in_columns(observation: str) -> int:
    return len(numbered_features(observation, 0))
