"""What to train next. Pure functions of the ledger's records."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sweeps.config.search_space import Params, describe
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.search.ranking import fingerprint
from sweeps.storage.records import TrialRecord
from sweeps.storage.result import Setting
from sweeps.training.seeds import retraining_seeds

THE_DEFAULTS = "the defaults"


@dataclass(frozen=True)
class PendingSetting:
    """A setting that is yet to be added to a ledger, with all its trainings."""

    setting: Params | None
    """None leaves it to the sampler."""
    replicates: dict[int, Params]
    """For the number of each training, its seed if seeds are swept."""
    seed: int | None = None
    """In the finals, the training seed."""
    of_trial: int | None = None


@dataclass(frozen=True)
class Finalist:
    name: str
    params: Params
    trial: int | None
    """Its best trial. None for defaults that the search did not try."""


def pending_search_settings(
    definition: SweepConfig, trials: Sequence[TrialRecord]
) -> list[PendingSetting]:
    """What a search still lacks. Unless it is a grid, the defaults come first."""
    taken = {trial.number for trial in trials}
    numbers = (number for number in itertools.count() if number not in taken)
    if definition.points is not None:
        tried = {fingerprint(trial.params) for trial in trials}
        lacking: dict[str, list[tuple[int, Params]]] = defaultdict(list)
        for point in definition.points:
            if fingerprint(point) not in tried:
                lacking[fingerprint(setting_of(point))].append((next(numbers), point))
        return [
            PendingSetting(setting_of(points[0][1]), dict(points)) for points in lacking.values()
        ]
    entries: list[PendingSetting] = []
    seeds = definition.budget.seeds
    begun = sum(trial.again_as is None for trial in trials)
    for _ in range((definition.trials - begun) // seeds):
        own_numbers = list(itertools.islice(numbers, seeds))
        replicates = dict(zip(own_numbers, definition.replicates(own_numbers[0]), strict=True))
        entries.append(
            PendingSetting(None if trials or entries else definition.defaults, replicates)
        )
    return entries


def name_of(setting: Setting) -> str:
    if len(setting.trials) == 1:
        return f"trial {setting.best_trial}"
    return describe(setting.params) or THE_DEFAULTS


def trainings_of(
    definition: SweepConfig, finalist: Finalist, seeds: int, finals: Sequence[TrialRecord]
) -> dict[int, TrialRecord | None]:
    """For the first so many training seeds, the finalist's training if it has one yet.

    After a top-up, settings that are still among the best so keep their trainings.
    """
    usable = [r for r in finals if setting_of(r.params) == finalist.params and not r.replaced]
    return {
        seed: next((record for record in usable if record.seed == seed), None)
        for seed in retraining_seeds(definition.config.seed, seeds)
    }


def pending_finals_settings(
    definition: SweepConfig, wanted: Sequence[tuple[Finalist, int]], finals: Sequence[TrialRecord]
) -> list[PendingSetting]:
    """What the finalists lack of so many trainings each, one seed after another."""
    lacking = [
        (place, finalist, seed)
        for finalist, seeds in wanted
        for place, (seed, record) in enumerate(
            trainings_of(definition, finalist, seeds, finals).items()
        )
        if record is None
    ]
    lacking.sort(key=lambda each: each[0])
    return [
        PendingSetting(finalist.params, {number: {}}, seed, finalist.trial)
        for number, (_, finalist, seed) in enumerate(lacking, len(finals))
    ]


def as_pending_setting(records: Sequence[TrialRecord]) -> PendingSetting:
    first = records[0]
    replicates = {r.number: {k: v for k, v in r.params.items() if k == "seed"} for r in records}
    return PendingSetting(setting_of(first.params), replicates, first.seed, first.of_trial)
