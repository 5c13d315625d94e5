"""What of an earlier sweep's results holds for one that extends it. It reads and runs nothing."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sweeps.config.keys import get, marked
from sweeps.config.roles import Role, Trait
from sweeps.config.schema import Config
from sweeps.config.search_space import Params, applicable
from sweeps.config.secrets import without_secret_keys
from sweeps.config.sweep_config import Definition, setting_of
from sweeps.errors import BadInput
from sweeps.evaluation.controllers import Contest
from sweeps.evaluation.sweep_state import Account
from sweeps.problems import Scores
from sweeps.search.next_trials import Entry
from sweeps.search.ranking import can_win, fingerprint, rank_settings
from sweeps.storage.records import COMPLETE, FAILED, PRUNED, UNFINISHED, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.scores import ScoreKey, Values
from sweeps.training.seeds import search_traffic

_STEPS = "budget.steps"
_FEWEST_THAT_GO_ON = 2
_TRIED_FIRST = 3


class Heir(NamedTuple):
    record: TrialRecord
    """Under its number and its keys in the new sweep."""
    earlier: TrialRecord
    trains_on: bool
    """The new sweep has more steps, and this training is to get them."""


def heirs(earlier: Account, definition: Definition) -> list[list[Heir]]:
    """The trainings that hold, by setting: first those of the search, and then the finals."""
    if search_traffic(definition.config) != earlier.contest.search_seeds:
        return []  # The traffic follows from `seed`, even where the trials' seeds are searched.
    promising, numbers = _promising(earlier), itertools.count()
    by_number = {trial.number: trial for trial in earlier.trials}
    settings: list[list[Heir]] = []
    for setting in sorted(earlier.settings, key=lambda setting: setting.trials):
        trials = [by_number[number] for number in setting.trials]
        held = _held(earlier, definition, trials, setting.best_trial in promising)
        if 0 < len(held) < definition.budget.seeds:
            # Its further seeds will run to the end, and a mean must be of like trainings.
            held = [h for h in _held(earlier, definition, trials, True) if h.record.state != PRUNED]
        # A sampler is told a setting's mean over all its seeds, or nothing.
        if held and (definition.points is not None or len(held) >= definition.budget.seeds):
            settings.append([_numbered(heir, number=next(numbers)) for heir in held])
    renumbered: dict[int | None, int] = {
        heir.earlier.number: heir.record.number for each in settings for heir in each
    }
    finals = (_heir(earlier, definition, r, True) for r in earlier.records if not r.replaced)
    return settings + [
        [_numbered(heir, number=number, of_trial=renumbered.get(heir.earlier.of_trial))]
        for number, heir in enumerate(filter(None, finals))
    ]


def entry_of(records: Sequence[TrialRecord]) -> Entry:
    first = records[0]
    replicates = {r.number: {k: v for k, v in r.params.items() if k == "seed"} for r in records}
    return Entry(setting_of(first.params), replicates, first.seed, first.of_trial)


def scores_that_hold(
    earlier: Account, contest: Contest, settings: Sequence[Sequence[Heir]]
) -> dict[ScoreKey, Scores]:
    """Those of the same traffic. No baseline heeds the reward or the observation."""
    if contest.search_seeds[0] != earlier.contest.search_seeds[0]:
        return {}
    kept = (heir for setting in settings for heir in setting if not heir.trains_on)
    digests = {heir.record.scored.digest for heir in kept if heir.record.scored}
    today = contest.baseline(contest.baselines[0], {})
    scales = contest.definition.config.finals.scales or ()
    traffics = {today.traffic, *(contest.at_scale(today, scale).traffic for scale in scales)}
    unheeded = ("scenario.reward", "scenario.observation")
    ours = {k: value for k, value in today.contender.settings.values.items() if k in unheeded}
    scores = {}
    for key, measures in earlier.scores.items():
        contender = key.contender
        if contender.baseline:
            contender = dataclasses.replace(
                contender, settings=Values(contender.settings.values | ours)
            )
        if key.case.traffic in traffics and (contender.baseline or contender.weights in digests):
            scores[key._replace(contender=contender)] = measures
    return scores


def best_first(earlier: Definition, result: Result, definition: Definition) -> list[Entry]:
    """The defaults, and then the earlier sweep's winner and its next best."""
    ranked = filter(can_win, rank_settings(earlier, result.trials, result.objective))
    best = [*([result.best.params] if result.best else []), *(each.params for each in ranked)]
    seeds = definition.budget.seeds
    room = min(_TRIED_FIRST, definition.trials // seeds // 2)
    settings = {fingerprint(definition.defaults): definition.defaults}
    for params in best:
        shared = {key: value for key, value in params.items() if key in definition.searched}
        setting = applicable(definition.searched, definition.defaults | shared)
        if len(settings) <= room and _is_offered(earlier, definition, setting):
            settings.setdefault(fingerprint(setting), setting)
    chosen = [s for s in settings.values() if _is_a_point(definition, s)]
    return [
        Entry(setting, dict(enumerate(definition.replicates(place * seeds), place * seeds)))
        for place, setting in enumerate(chosen if len(settings) > 1 else [])
    ]


def _promising(earlier: Account) -> set[int]:
    """The better half of the settings that ran to the end, and the defaults, by best trial."""
    if earlier.awaits_rescoring:  # There is no ranking to go by.
        return {setting.best_trial for setting in earlier.settings}
    complete = [s for s in earlier.settings if s.state == COMPLETE and can_win(s)]
    better = complete[: max(_FEWEST_THAT_GO_ON, math.ceil(len(complete) / 2))]
    defaults = [s for s in earlier.settings if s.params == earlier.contest.definition.defaults]
    return {setting.best_trial for setting in (*better, *defaults)}


def _held(
    earlier: Account, definition: Definition, trials: Sequence[TrialRecord], is_promising: bool
) -> list[Heir]:
    found = (_heir(earlier, definition, trial, is_promising) for trial in trials)
    return [heir for heir in found if heir]


def _heir(
    earlier: Account, definition: Definition, record: TrialRecord, is_promising: bool
) -> Heir | None:
    """If the new sweep could have run this very training, or its beginning."""
    theirs = earlier.contest.definition
    try:
        was = theirs.trial_config(record.params, record.seed)
        for params in _as_searched_now(definition, was):
            now = definition.trial_config(params, record.seed)
            is_longer = now.budget.steps > was.budget.steps
            is_same = _shaping(now) == _shaping(was) and now.budget.steps >= was.budget.steps
            if record.seed is not None:
                params = setting_of(params)
            if is_same and _is_offered(theirs, definition, params, record.seed is not None):
                return _succeeding(record, params, is_longer, is_promising)
    except (BadInput, KeyError):  # Its values do not go with the new ones.
        pass
    return None


def _succeeding(was: TrialRecord, params: Params, is_longer: bool, is_promising: bool) -> Heir:
    record = dataclasses.replace(was, params=params, mlflow_run_id=None, running=False)
    if not is_longer or was.state == FAILED:
        return Heir(record, was, False)
    record = dataclasses.replace(record, curve=[], last=None, disqualified_in_finals=False)
    trains_on = was.state == UNFINISHED or (was.state == COMPLETE and is_promising)
    return Heir(record if trains_on else dataclasses.replace(record, state=PRUNED), was, trains_on)


def _as_searched_now(definition: Definition, was: Config) -> Iterator[Params]:
    """Its values of the keys that are searched now, with each option of the swept presets."""
    values = {key: get(was, key) for key in definition.space if key not in definition.presets}
    for options in itertools.product(*definition.presets.values()):
        both = values | dict(zip(definition.presets, options, strict=True))
        yield applicable(definition.space, {key: both[key] for key in definition.space})


def _is_offered(
    earlier: Definition, definition: Definition, params: Params, is_final: bool = False
) -> bool:
    """A narrowed range rules out what lies beyond it. A further key's range rules out nothing."""
    if setting_of(params) == definition.defaults and (is_final or definition.points is None):
        return "seed" not in params or params["seed"] in definition.space["seed"]
    if definition.points is not None:
        return _is_a_point(definition, params)
    searched_before = (key for key in params if key in earlier.space or key == "seed")
    return all(params[key] in definition.space[key] for key in searched_before)


def _is_a_point(definition: Definition, params: Params) -> bool:
    points = definition.points
    return points is None or params in (*points, *map(setting_of, points))


def _shaping(config: Config) -> Params:
    """All that makes a training and its scores what they are, but for its length."""
    values = marked(config, Role.TRAFFIC, Role.RULES, Role.LEARNING, Role.REPLICATE)
    unshaping = {*marked(config, Trait.PATH), _STEPS}
    return without_secret_keys({k: value for k, value in values.items() if k not in unshaping})


def _numbered(heir: Heir, **changes: Any) -> Heir:
    return heir._replace(record=dataclasses.replace(heir.record, **changes))
