"""How a sweep's runs belong together in MLflow, and their order. Pure functions."""

import hashlib
from typing import NamedTuple

from sweeps.config.search_space import Params, describe
from sweeps.config.sweep_config import Definition, setting_of
from sweeps.search.ranking import fingerprint, rank_settings
from sweeps.storage.records import SEARCH, TrialRecord
from sweeps.storage.result import Result


class Head(NamedTuple):
    """The run that stands for a setting: its one trial's, or else one of its own."""

    label: str
    name: str
    params: Params
    is_a_trial: bool


def head_of(definition: Definition, params: Params, trial: int | None) -> Head:
    setting = setting_of(params)
    values = describe(setting)
    if trial is not None and not definition.is_replicated:
        return Head(f"trial {trial}", f"trial {trial} {values}".strip(), setting, True)
    name = f"the defaults {values}".strip() if setting == definition.defaults else values
    digest = hashlib.sha256(fingerprint(setting).encode()).hexdigest()[:12]
    return Head(f"setting {digest}", name, setting, False)


def head_above(definition: Definition, record: TrialRecord) -> Head | None:
    """For a final or a replicate."""
    if record.stage != SEARCH:
        return head_of(definition, record.params, record.of_trial)
    return head_of(definition, record.params, None) if definition.is_replicated else None


def order(definition: Definition, result: Result) -> list[str]:
    """The labels of the runs at the top level: the finalists, the baselines, and the rest."""
    placings = result.verdict.settings if result.verdict else ()
    first = [(placing.params, placing.trial) for placing in placings]
    if result.best and not first:
        first = [(result.best.params, result.best.trial)]
    settings = rank_settings(definition, result.trials, result.objective)
    labels = [
        *(head_of(definition, params, trial).label for params, trial in first),
        *(baseline.label(name) for name, baseline in result.baselines.items()),
        *(head_of(definition, each.params, each.best_trial).label for each in settings),
    ]
    return list(dict.fromkeys(labels))
