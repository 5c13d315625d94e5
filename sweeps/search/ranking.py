"""The order of the search's trials and settings. Pure functions of the ledger's records."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

from sweeps.config.search_space import Params
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.problems import Objective
from sweeps.search.statistics import interval_over_seeds
from sweeps.storage.records import COMPLETE, FAILED, PRUNED, UNFINISHED, TrialRecord
from sweeps.storage.result import Setting


def rank_trials(trials: Iterable[TrialRecord], objective: Objective) -> list[TrialRecord]:
    """The trials with a score, best first."""
    scored = (trial for trial in trials if trial.objective is not None and trial.state != FAILED)
    return sorted(scored, key=lambda t: _rank(t.disqualified, t.state, t.objective, objective))


def rank_settings(
    definition: SweepConfig, trials: Sequence[TrialRecord], objective: Objective
) -> list[Setting]:
    """Every setting, best first. Without replicates, each trial is a setting of its own."""
    groups: dict[object, list[TrialRecord]] = defaultdict(list)
    for trial in (trial for trial in trials if trial.again_as is None):
        shared = fingerprint(setting_of(trial.params)) if definition.is_replicated else trial.number
        groups[shared].append(trial)
    settings = (_setting(replicates, objective) for replicates in groups.values())
    return sorted(settings, key=lambda s: _rank(s.disqualified, s.state, s.mean, objective))


def can_win(setting: Setting) -> bool:
    return setting.mean is not None and setting.disqualified is None


def fingerprint(params: Params) -> str:
    """Equal for equal values, which may be lists and so cannot be a key themselves."""
    return json.dumps(params, sort_keys=True)


def _setting(replicates: list[TrialRecord], objective: Objective) -> Setting:
    states = {trial.state for trial in replicates}
    state = next(state for state in (FAILED, UNFINISHED, PRUNED, COMPLETE) if state in states)
    ranked = rank_trials(replicates, objective)
    mean = ci95 = None
    # The mean of the trainings that survived would flatter a setting that is not dependable.
    if ranked and state != FAILED:
        # A sampler may suggest a setting twice, and its seeds then count no more than before.
        by_seed: dict[int | None, list[float]] = defaultdict(list)
        for trial in ranked:
            by_seed[trial.params.get("seed")].append(trial.objective or 0.0)
        values = [statistics.fmean(objectives) for objectives in by_seed.values()]
        mean, ci95 = interval_over_seeds(values).at_least(objective.floor)
    return Setting(
        params=setting_of(replicates[0].params),
        trials=tuple(trial.number for trial in replicates),
        best_trial=(ranked or replicates)[0].number,
        state=state,
        mean=mean,
        ci95=ci95 if state == COMPLETE else None,
        disqualified=next((t.disqualified for t in replicates if t.disqualified), None),
    )


def _rank(
    disqualified: str | None, state: str, value: float | None, objective: Objective
) -> tuple[bool, bool, bool, float]:
    """One that did not run its full budget comes after those that did."""
    return value is None, bool(disqualified), state != COMPLETE, objective.loss(value or 0.0)
