"""This module ranks the search's trials and settings, by pure functions of their records."""

import json
import operator
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

from sweeps.config.search_space import Params
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.problems import Objective
from sweeps.search.memo import Memo
from sweeps.search.statistics import t_interval
from sweeps.storage.records import COMPLETE, FAILED, PRUNED, UNFINISHED, TrialRecord
from sweeps.storage.result import Setting

_SortKey = tuple[bool, bool, bool, float]


def rank_trials(trials: Iterable[TrialRecord], objective: Objective) -> list[TrialRecord]:
    """Return the trials that have a score and have not failed, best first.

    Complete trials come before those that did not run their full budget, and those that broke a
    limit come last. Within each group, `objective` says whether higher or lower is better.
    """
    scored = (trial for trial in trials if trial.objective is not None and trial.state != FAILED)
    return sorted(scored, key=lambda t: _sort_key(t.disqualified, t.state, t.objective, objective))


def rank_settings(
    definition: SweepConfig,
    trials: Sequence[TrialRecord],
    objective: Objective,
    memo: Memo | None = None,
) -> list[Setting]:
    """Group the trials by setting, and return a summary of each setting, best first.

    Without replicates, each trial is a setting of its own. A trial that was rerun is left out in
    favour of its rerun. With the `memo` of an earlier call, only what has changed is summarised.
    """
    memo, is_replicated = memo or Memo(), definition.is_replicated
    groups: dict[object, list[TrialRecord]] = defaultdict(list)
    for trial in (trial for trial in trials if trial.again_as is None):
        group = memo.call(trial.number, _group_of, trial.params) if is_replicated else trial.number
        groups[group].append(trial)
    keyed = [memo.call(group, _keyed_setting, each, objective) for group, each in groups.items()]
    return [setting for _, setting in sorted(keyed, key=operator.itemgetter(0))]


def can_win(setting: Setting) -> bool:
    """Return whether a setting may win the sweep: it has a mean score and is not disqualified.

    A setting is disqualified if it has broken a limit on one of its measures.
    """
    return setting.mean is not None and setting.disqualified is None


def fingerprint(params: Params) -> str:
    """Return a string that is equal for equal params, for use as a dictionary key.

    The values themselves may be lists, which are not hashable.
    """
    return json.dumps(params, sort_keys=True)


def _group_of(params: Params) -> str:
    return fingerprint(setting_of(params))


def _keyed_setting(replicates: list[TrialRecord], objective: Objective) -> tuple[_SortKey, Setting]:
    """Return the sort key and the summary of the setting that these trials train."""
    setting = _summarize_setting(replicates, objective)
    return _sort_key(setting.disqualified, setting.state, setting.mean, objective), setting


def _summarize_setting(replicates: list[TrialRecord], objective: Objective) -> Setting:
    """Combine the trials of one setting into its state, mean score and confidence interval.

    `replicates` are those trials. `objective` picks the best of them, and gives the least possible
    score, at which the interval is clipped. A setting with a failed trial gets no mean.
    """
    states = {trial.state for trial in replicates}
    state = next(state for state in (FAILED, UNFINISHED, PRUNED, COMPLETE) if state in states)
    ranked = rank_trials(replicates, objective)
    mean = ci95 = None
    # If a replicate failed, the mean of the others would make an unreliable setting look good.
    if ranked and state != FAILED:
        # A sampler may suggest a setting twice. Each training seed still counts only once.
        by_seed: dict[int | None, list[float]] = defaultdict(list)
        for trial in ranked:
            by_seed[trial.params.get("seed")].append(trial.objective or 0.0)
        values = [statistics.fmean(objectives) for objectives in by_seed.values()]
        mean, ci95 = t_interval(values).at_least(objective.floor)
    return Setting(
        params=setting_of(replicates[0].params),
        trials=tuple(trial.number for trial in replicates),
        best_trial=(ranked or replicates)[0].number,
        state=state,
        mean=mean,
        ci95=ci95 if state == COMPLETE else None,
        disqualified=next((t.disqualified for t in replicates if t.disqualified), None),
    )


def _sort_key(
    disqualified: str | None, state: str, value: float | None, objective: Objective
) -> _SortKey:
    """Return a key that sorts the best trial or setting first.

    Complete ones, by `state`, come before those that did not run their full budget. Those that are
    `disqualified` for breaking a limit follow, and those without a score, `value`, come last.
    Within each group, `objective` says whether a higher or a lower score is better.
    """
    return value is None, bool(disqualified), state != COMPLETE, objective.loss(value or 0.0)
