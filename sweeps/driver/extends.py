"""What of an earlier sweep's results holds for one that extends it. It reads and runs nothing.

Taking over what still holds of the sweep that `extends` names. That one is only ever read.
"""

import dataclasses
import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sweeps.config.keys import get, marked
from sweeps.config.schema import Config, Role, Trait
from sweeps.config.search_space import Params, applicable
from sweeps.config.secrets import without_secret_keys
from sweeps.config.sweep_config import Definition, setting_of
from sweeps.driver import extends
from sweeps.driver.run_state import Books
from sweeps.errors import BadInput
from sweeps.evaluation.controllers import Contest
from sweeps.evaluation.sweep_state import Account
from sweeps.logs import capture_messages
from sweeps.problems import Problem, Scores
from sweeps.search.next_trials import Entry, entry_of
from sweeps.search.ranking import can_win, fingerprint, rank_settings
from sweeps.search.trial_store import whole_ledger
from sweeps.storage.checkpoints import Checkpoint, TrialFiles
from sweeps.storage.definition import Stored, installed_versions, read_stored, version_warnings
from sweeps.storage.files import copy_folder
from sweeps.storage.old_formats import with_curve
from sweeps.storage.records import COMPLETE, FAILED, FINALS, PRUNED, SEARCH, UNFINISHED, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import ScoreKey, Values
from sweeps.training.seeds import search_traffic
from traffic_env.scratch import Scratch

logger = logging.getLogger(__name__)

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


TAKEN = "extends"
"""The ledger's note that all has been taken. Until then, taking begins again."""


def inherit(
    books: Books,
    earlier: RunFolder,
    problem: Problem,
    digest: str,
) -> None:
    ledger = books.ledgers[SEARCH]
    with Scratch() as scratch:
        # Opening a folder may convert it, and even reading its ledger leaves files beside it.
        copy = RunFolder(copy_folder(earlier.path, scratch / earlier.path.name))
        stored, taken, notes = read_stored(copy), "", list[str]()
        if digest.startswith(stored.scenario_digest):
            taken, notes = _take_results(books, copy, stored, problem)
        if not ledger.records:
            taken += _queue_the_best(books, copy, stored.definition)
    for note in (f"Extends {earlier.path.name}.{taken}", *notes):
        ledger.keep_warning(note)
        logger.warning(note)
    ledger.keep_note(TAKEN, earlier.path.name)


def _take_results(
    books: Books, copy: RunFolder, stored: Stored, problem: Problem
) -> tuple[str, list[str]]:
    """What it took, in words, and the warnings that hold for that."""
    if (storage := whole_ledger(copy)) is None:
        return "", []
    theirs = problem.configured(stored.definition.baseline_config.scenario)
    contest, notes = Contest(stored.definition, theirs, stored.scenario_digest), list[str]()
    with capture_messages(logging.WARNING, notes.append):
        earlier = Books(copy, storage, contest, problem)
    account, definition = earlier.account(), books.contest.definition
    heirs = extends.heirs(account, definition)
    if heirs and (copy.path / "starts").exists():
        copy_folder(copy.path / "starts", books.folder.path / "starts")
    for setting in heirs:
        _take_setting(books, copy, setting)
    scores = extends.scores_that_hold(account, books.contest, heirs)
    books.add_scores(scores)
    if not (heirs or scores):
        return "", []
    # What the earlier sweep warns of holds only for trainings that come from it.
    notes = [note for note in notes if heirs and not note.startswith("Extends ")]
    notes += version_warnings([*stored.versions, installed_versions()])
    baselines = sum(key.contender.baseline is not None for key in scores)
    return _in_words([h for each in heirs for h in each], len(account.trials), baselines), notes


def _take_setting(books: Books, copy: RunFolder, setting: Sequence[Heir]) -> None:
    """The ledger goes first, since it must know of every folder."""
    ledger, contest = books.ledgers[setting[0].record.stage], books.contest
    if all(heir.record.number != record.number for heir in setting for record in ledger.records):
        ledger.add(entry_of([heir.record for heir in setting]))
    for heir in setting:
        record, was = heir.record, heir.earlier
        files = books.folder.trial(record.stage, record.number)
        files.copy_from(copy.trial(was.stage, was.number))
        if heir.trains_on:
            record = _reopened(record, files)
        record = with_curve(record, contest.definition, books.folder.history, contest.objective)
        ledger.amend(dataclasses.replace(record, taken_from=f"{copy.path.name}: {was.label}"))
        if record.curve:
            ledger.losers_after(record.number, 0)  # Optuna's pruners compare with these too.
    ledger.tell_finished()


def _reopened(record: TrialRecord, files: TrialFiles) -> TrialRecord:
    """From its last state, or else from the latest weights that it has kept, or else anew."""
    state = files.load_last_state() or files.load_checkpoint()[0]
    if state is None and (saved := files.load_last() or files.load_best()):
        state = Checkpoint.of_weights(saved.weights, saved.evaluated.steps)
    files.go_back_to(state)
    if state is None:
        return TrialRecord(record.number, record.params, record.stage, seed=record.seed)
    return dataclasses.replace(
        record,
        state=UNFINISHED,
        steps=state.steps,
        evaluated_steps=min(record.evaluated_steps, state.steps),
        started=None,
        ended=None,
    )


def _queue_the_best(books: Books, copy: RunFolder, earlier: Definition) -> str:
    result = Result.load(copy.result)
    entries = extends.best_first(earlier, result, books.contest.definition)
    for entry in entries:
        books.ledgers[SEARCH].add(entry)
    first = "Its best settings are tried first" if entries else "None of its settings fits"
    return f" Its trials do not compare with these. {first}."


def _in_words(heirs: Sequence[Heir], of_trials: int, baseline_episodes: int) -> str:
    trials, finals = ([h for h in heirs if h.record.stage == stage] for stage in (SEARCH, FINALS))
    text = (
        f" It takes over {len(trials)} of its {of_trials} trials, {len(finals)} trainings of the "
        f"finals and {baseline_episodes} episodes of the baselines."
    )
    if going_on := [str(heir.record.number) for heir in trials if heir.trains_on]:
        text += (
            f" Training goes on in trial {', '.join(going_on)}, at the learning rate that the new "
            "budget has at that step."
        )
    return text
