"""Which trials to stop: our rule, which knows its noise, and Optuna's pruners."""

from collections.abc import Callable, Sequence

import numpy as np
from optuna import pruners

from sweeps.config.schema import Config
from sweeps.config.sweep_config import Definition, setting_of
from sweeps.problems import Objective
from sweeps.search.noise import as_losses, as_table, is_relative, standard_at
from sweeps.storage.records import FAILED, SEARCH, UNFINISHED, TrialRecord

UNLIKELY = "unlikely"
_NOISES_BEHIND = 2.0
_KEPT_OF_A_RUNG = 3

_OF_OPTUNA: dict[str, Callable[[int, int], pruners.BasePruner]] = {
    "median": lambda first, last: pruners.MedianPruner(2, n_warmup_steps=-(-last // 3)),
    "hyperband": lambda first, last: pruners.HyperbandPruner(first, last, _KEPT_OF_A_RUNG),
    "halving": lambda first, last: pruners.SuccessiveHalvingPruner(first, _KEPT_OF_A_RUNG),
}
"""Each is made from the steps of the first evaluation and of the last."""


def optunas_pruner(definition: Definition) -> pruners.BasePruner:
    if make := _OF_OPTUNA.get(definition.config.search.pruner):
        return make(step_of(1, definition.config), step_of_the_last(definition.config))
    return pruners.NopPruner()


def step_of(mark: int, config: Config) -> int:
    """What Optuna is told as the step of an evaluation. It is the same for all trials."""
    return max(mark, mark * config.budget.steps // config.evaluation.count)


def step_of_the_last(config: Config) -> int:
    return step_of(config.evaluation.count, config)


def may_be_pruned(definition: Definition, record: TrialRecord) -> bool:
    """The defaults run to the end, since tuning is measured against them.

    So do replicates: their setting is judged by a mean over all its seeds.
    """
    return (
        record.stage == SEARCH
        and record.state == UNFINISHED
        and not definition.is_replicated
        and setting_of(record.params) != definition.defaults
    )


def unlikely(records: Sequence[TrialRecord], objective: Objective) -> list[TrialRecord]:
    """The unfinished trials that are too far behind to become contenders.

    Running trials count as peers, so it works when all have started together.
    """
    scored = [record for record in records if record.curve and record.state != FAILED]
    table = as_table([record.curve for record in scored])
    losses = as_losses(table, objective)
    peers = np.where([[not record.disqualified] for record in scored], losses, np.nan)
    marks = {len(record.curve) - 1 for record in scored if record.state == UNFINISHED}
    standards = {mark: standard_at(peers, mark, is_relative(table)) for mark in marks}
    behind = []
    for record, row in zip(scored, losses, strict=True):
        mark = len(record.curve) - 1
        standard = standards[mark] if record.state == UNFINISHED else None
        if standard and row[mark] > standard.level + _NOISES_BEHIND * standard.noise:
            behind.append(record)
    return behind
