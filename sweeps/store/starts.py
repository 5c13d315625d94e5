"""The policies that `model.init` names. A run folder keeps its own copy of each."""

import hashlib
import os
from pathlib import Path

from sweeps.config.schema import PRETRAINED, RIVAL, Config
from sweeps.config.sweep_config import slug
from sweeps.errors import BadInput
from sweeps.storage.files import Damaged
from sweeps.storage.policy import FILE, SavedPolicy, read_policy
from sweeps.store.weights import Weights
from traffic_env.signals.columns import CURRENT

SHIPPED = Path(__file__).with_name(PRETRAINED)


def place_of(init: str, root: Path) -> Path:
    """The folder below `root` that holds the copy."""
    if init in (PRETRAINED, RIVAL):
        return root / "starts" / init
    return root / "starts" / f"{slug(init)}-{hashlib.sha256(os.fsencode(init)).hexdigest()[:6]}"


def read_copy(init: str, root: Path) -> SavedPolicy | None:
    if not (place_of(init, root) / FILE).exists():
        return None
    try:
        return read_policy(place_of(init, root))
    except Damaged as error:
        raise Damaged(
            f"{error} Restore it, or remove it to have model.init={init} taken afresh."
        ) from None


def first_weights(config: Config, root: Path) -> Weights | None:
    """What a trial starts from. None is from scratch."""
    if (init := config.model.init) is None:
        return None
    weights = read_policy(place_of(init, root)).weights
    if not config.model.lean:
        return weights
    direct = weights["direct"].copy()
    direct[CURRENT] += config.model.lean
    return Weights(weights.kind, {**weights, "direct": direct})


def read_source(init: str) -> SavedPolicy:
    """An imitation of a rival begins as the pretrained policy."""
    if init in (PRETRAINED, RIVAL):
        return read_policy(SHIPPED)
    if not (folder := Path(os.path.expanduser(init))).is_dir():
        raise BadInput(
            f"model.init is {init}, which is no folder. Give a sweep's policy/ folder, "
            f"{PRETRAINED} or {RIVAL}."
        )
    return read_policy(folder)
