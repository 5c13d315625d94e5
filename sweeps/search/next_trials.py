"""This module works out which settings the search and the finals still have to train.

Its functions are pure functions of the ledger's records.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sweeps.config.search_space import Params, describe
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.search.ranking import fingerprint
from sweeps.storage.records import TrialRecord
from sweeps.storage.result import Setting
from sweeps.training.seeds import retraining_seeds

THE_DEFAULTS = "the defaults"
"""The name of the finalist in which nothing is tuned."""


@dataclass(frozen=True)
class PendingSetting:
    """A PendingSetting describes a set of searched values that is still to be trained.

    It lists the training runs that must be added for it to the ledger, the database of trials.
    """

    setting: Params | None
    """The values of the searched keys, or None to let the sampler choose them."""
    replicates: dict[int, Params]
    """For the number of each training run, its `seed` param if the sweep has replicates."""
    seed: int | None = None
    """In the finals, the training seed."""
    of_trial: int | None = None
    """In the finals, the trial whose setting is trained again."""


@dataclass(frozen=True)
class Finalist:
    """A Finalist is one of the sets of searched values that are retrained on new seeds at the end.

    That last stage, the finals, decides which of them wins the sweep.
    """

    name: str
    params: Params
    trial: int | None
    """The number of the setting's best trial, or None for defaults that the search did not try."""


def pending_search_settings(
    definition: SweepConfig, trials: Sequence[TrialRecord]
) -> list[PendingSetting]:
    """Return the settings that the search must still add to `trials` to use up its budget.

    For a grid, these are the points that have not been tried. Any other search begins with the
    defaults, and leaves the remaining settings to the sampler.
    """
    return list(_pending_search_settings(definition, trials))


def has_pending_search_settings(definition: SweepConfig, trials: Sequence[TrialRecord]) -> bool:
    """Return whether the search must still add any setting to `trials` to use up its budget."""
    return next(_pending_search_settings(definition, trials), None) is not None


def _pending_search_settings(
    definition: SweepConfig, trials: Sequence[TrialRecord]
) -> Iterator[PendingSetting]:
    taken = {trial.number for trial in trials}
    numbers = (number for number in itertools.count() if number not in taken)
    if definition.points is not None:
        tried = {fingerprint(trial.params) for trial in trials}
        missing: dict[str, list[tuple[int, Params]]] = defaultdict(list)
        for point in definition.points:
            if fingerprint(point) not in tried:
                missing[fingerprint(setting_of(point))].append((next(numbers), point))
        yield from (PendingSetting(setting_of(runs[0][1]), dict(runs)) for runs in missing.values())
        return
    seeds = definition.budget.seeds
    started = sum(trial.again_as is None for trial in trials)
    for index in range((definition.trials - started) // seeds):
        replicate_numbers = list(itertools.islice(numbers, seeds))
        params = definition.replicates(replicate_numbers[0])
        setting = None if trials or index else definition.defaults
        yield PendingSetting(setting, dict(zip(replicate_numbers, params, strict=True)))


def pending_finals_settings(
    definition: SweepConfig, wanted: Sequence[tuple[Finalist, int]], finals: Sequence[TrialRecord]
) -> list[PendingSetting]:
    """Return the training runs that the finalists still lack, ordered by training seed.

    Args:
        definition: The sweep's configuration.
        wanted: Each finalist, with the number of training seeds that it needs.
        finals: The records that the finals already have.
    """
    missing: list[tuple[int, Finalist, int]] = []
    for finalist, seeds in wanted:
        by_seed = trainings_by_seed(definition, finalist, seeds, finals)
        missing += [(i, finalist, seed) for i, seed in enumerate(by_seed) if by_seed[seed] is None]
    missing.sort(key=lambda each: each[0])
    return [
        PendingSetting(finalist.params, {number: {}}, seed, finalist.trial)
        for number, (_, finalist, seed) in enumerate(missing, len(finals))
    ]


def trainings_by_seed(
    definition: SweepConfig, finalist: Finalist, seeds: int, finals: Sequence[TrialRecord]
) -> dict[int, TrialRecord | None]:
    """Map the finals' first `seeds` training seeds to the finalist's training run, or to None.

    None means that the seed has no run yet. Runs are matched by their hyperparameter values. So if
    the search is given more trials later, a setting that is still a finalist keeps its runs.
    """
    usable = [r for r in finals if setting_of(r.params) == finalist.params and not r.replaced]
    return {
        seed: next((record for record in usable if record.seed == seed), None)
        for seed in retraining_seeds(definition.config.seed, seeds)
    }


def as_pending_setting(records: Sequence[TrialRecord]) -> PendingSetting:
    """Return a PendingSetting from which these trial records could be created again.

    The records must be the training runs of one setting, so they differ at most in their seeds.
    """
    first = records[0]
    replicates = {r.number: {k: v for k, v in r.params.items() if k == "seed"} for r in records}
    return PendingSetting(setting_of(first.params), replicates, first.seed, first.of_trial)


def setting_name(setting: Setting) -> str:
    """Return a setting's name for display: "trial 3", or its values if it has replicates."""
    if len(setting.trials) == 1:
        return f"trial {setting.best_trial}"
    return describe(setting.params) or THE_DEFAULTS
