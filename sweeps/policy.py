"""Loading a trained policy in your own program. Needs neither Ray nor torch."""

import os
from pathlib import Path
from typing import Any

from sweeps.store.policy_folder import read_policy
from sweeps.training.policy import Policy


class TrainedPolicy(Policy):
    scenario: dict[str, Any]
    """The keywords to make the environment with, so that it is what the policy was trained on."""


def load_policy(folder: str | os.PathLike[str]) -> TrainedPolicy:
    """From a sweep's `policy/` folder. Call the result on observations to get actions."""
    saved = read_policy(Path(folder))
    policy = TrainedPolicy(saved.weights, saved.config.model)
    policy.scenario = {
        key.removeprefix("scenario."): value
        for key, value in saved.settings.items()
        if key.startswith("scenario.")
    }
    return policy
