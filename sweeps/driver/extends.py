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
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.driver import extends
from sweeps.driver.run_state import RunState
from sweeps.errors import BadInput
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.evaluation.sweep_state import SweepState
from sweeps.logs import capture_messages
from sweeps.problems import Problem, Scores
from sweeps.search.next_trials import PendingSetting, as_pending_setting
from sweeps.search.ranking import can_win, fingerprint, rank_settings
from sweeps.search.trial_store import open_verified_storage
from sweeps.storage.checkpoints import Checkpoint, TrialFiles
from sweeps.storage.definition import (
    StoredDefinition,
    installed_versions,
    read_stored,
    version_warnings,
)
from sweeps.storage.files import copy_folder
from sweeps.storage.old_formats import with_curve
from sweeps.storage.records import COMPLETE, FAILED, FINALS, PRUNED, SEARCH, UNFINISHED, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import ConfigValues, ScoreKey
from sweeps.training.seeds import search_traffic
from traffic_env.scratch import Scratch

logger = logging.getLogger(__name__)

_STEPS = "budget.steps"
_FEWEST_THAT_GO_ON = 2
_TRIED_FIRST = 3


class ReusedTrial(NamedTuple):
    record: TrialRecord
    """Under its number and its keys in the new sweep."""
    earlier: TrialRecord
    trains_on: bool
    """The new sweep has more steps, and this training is to get them."""


def reusable_trials(earlier: SweepState, definition: SweepConfig) -> list[list[ReusedTrial]]:
    """The trainings that hold, by setting: first those of the search, and then the finals."""
    if search_traffic(definition.config) != earlier.protocol.search_seeds:
        return []  # The traffic follows from `seed`, even where the trials' seeds are searched.
    promising, numbers = _promising(earlier), itertools.count()
    by_number = {trial.number: trial for trial in earlier.trials}
    settings: list[list[ReusedTrial]] = []
    for setting in sorted(earlier.settings, key=lambda setting: setting.trials):
        trials = [by_number[number] for number in setting.trials]
        held = _held(earlier, definition, trials, setting.best_trial in promising)
        if 0 < len(held) < definition.budget.seeds:
            # Its further seeds will run to the end, and a mean must be of like trainings.
            held = [h for h in _held(earlier, definition, trials, True) if h.record.state != PRUNED]
        # A sampler is told a setting's mean over all its seeds, or nothing.
        if held and (definition.points is not None or len(held) >= definition.budget.seeds):
            settings.append([_numbered(reused, number=next(numbers)) for reused in held])
    renumbered: dict[int | None, int] = {
        reused.earlier.number: reused.record.number for each in settings for reused in each
    }
    finals = (_reuse(earlier, definition, r, True) for r in earlier.records if not r.replaced)
    return settings + [
        [_numbered(reused, number=number, of_trial=renumbered.get(reused.earlier.of_trial))]
        for number, reused in enumerate(filter(None, finals))
    ]


def scores_that_hold(
    earlier: SweepState, protocol: EvaluationProtocol, settings: Sequence[Sequence[ReusedTrial]]
) -> dict[ScoreKey, Scores]:
    """Those of the same traffic. No baseline heeds the reward or the observation."""
    if protocol.search_seeds[0] != earlier.protocol.search_seeds[0]:
        return {}
    kept = (reused for setting in settings for reused in setting if not reused.trains_on)
    digests = {reused.record.scored.digest for reused in kept if reused.record.scored}
    today = protocol.baseline(protocol.baselines[0], {})
    scales = protocol.definition.config.finals.scales or ()
    traffics = {today.traffic, *(protocol.at_scale(today, scale).traffic for scale in scales)}
    unheeded = ("scenario.reward", "scenario.observation")
    ours = {k: value for k, value in today.controller_key.settings.values.items() if k in unheeded}
    scores = {}
    for key, measures in earlier.scores.items():
        controller_key = key.controller_key
        if controller_key.baseline:
            controller_key = dataclasses.replace(
                controller_key, settings=ConfigValues(controller_key.settings.values | ours)
            )
        if key.case.traffic in traffics and (
            controller_key.baseline or controller_key.weights in digests
        ):
            scores[key._replace(controller_key=controller_key)] = measures
    return scores


def best_first(
    earlier: SweepConfig, result: Result, definition: SweepConfig
) -> list[PendingSetting]:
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
        PendingSetting(
            setting, dict(enumerate(definition.replicates(place * seeds), place * seeds))
        )
        for place, setting in enumerate(chosen if len(settings) > 1 else [])
    ]


def _promising(earlier: SweepState) -> set[int]:
    """The better half of the settings that ran to the end, and the defaults, by best trial."""
    if earlier.awaits_rescoring:  # There is no ranking to go by.
        return {setting.best_trial for setting in earlier.settings}
    complete = [s for s in earlier.settings if s.state == COMPLETE and can_win(s)]
    better = complete[: max(_FEWEST_THAT_GO_ON, math.ceil(len(complete) / 2))]
    defaults = [s for s in earlier.settings if s.params == earlier.protocol.definition.defaults]
    return {setting.best_trial for setting in (*better, *defaults)}


def _held(
    earlier: SweepState, definition: SweepConfig, trials: Sequence[TrialRecord], is_promising: bool
) -> list[ReusedTrial]:
    found = (_reuse(earlier, definition, trial, is_promising) for trial in trials)
    return [reused for reused in found if reused]


def _reuse(
    earlier: SweepState, definition: SweepConfig, record: TrialRecord, is_promising: bool
) -> ReusedTrial | None:
    """If the new sweep could have run this very training, or its beginning."""
    theirs = earlier.protocol.definition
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


def _succeeding(
    was: TrialRecord, params: Params, is_longer: bool, is_promising: bool
) -> ReusedTrial:
    record = dataclasses.replace(was, params=params, mlflow_run_id=None, running=False)
    if not is_longer or was.state == FAILED:
        return ReusedTrial(record, was, False)
    record = dataclasses.replace(record, curve=[], last=None, disqualified_in_finals=False)
    trains_on = was.state == UNFINISHED or (was.state == COMPLETE and is_promising)
    return ReusedTrial(
        record if trains_on else dataclasses.replace(record, state=PRUNED), was, trains_on
    )


def _as_searched_now(definition: SweepConfig, was: Config) -> Iterator[Params]:
    """Its values of the keys that are searched now, with each option of the swept presets."""
    values = {key: get(was, key) for key in definition.space if key not in definition.presets}
    for options in itertools.product(*definition.presets.values()):
        both = values | dict(zip(definition.presets, options, strict=True))
        yield applicable(definition.space, {key: both[key] for key in definition.space})


def _is_offered(
    earlier: SweepConfig, definition: SweepConfig, params: Params, is_final: bool = False
) -> bool:
    """A narrowed range rules out what lies beyond it. A further key's range rules out nothing."""
    if setting_of(params) == definition.defaults and (is_final or definition.points is None):
        return "seed" not in params or params["seed"] in definition.space["seed"]
    if definition.points is not None:
        return _is_a_point(definition, params)
    searched_before = (key for key in params if key in earlier.space or key == "seed")
    return all(params[key] in definition.space[key] for key in searched_before)


def _is_a_point(definition: SweepConfig, params: Params) -> bool:
    points = definition.points
    return points is None or params in (*points, *map(setting_of, points))


def _shaping(config: Config) -> Params:
    """All that makes a training and its scores what they are, but for its length."""
    values = marked(config, Role.TRAFFIC, Role.RULES, Role.LEARNING, Role.REPLICATE)
    unshaping = {*marked(config, Trait.PATH), _STEPS}
    return without_secret_keys({k: value for k, value in values.items() if k not in unshaping})


def _numbered(reused: ReusedTrial, **changes: Any) -> ReusedTrial:
    return reused._replace(record=dataclasses.replace(reused.record, **changes))


TAKEN = "extends"
"""The ledger's note that all has been taken. Until then, taking begins again."""


def extend_parent(
    run_state: RunState,
    earlier: RunFolder,
    problem: Problem,
    digest: str,
) -> None:
    store = run_state.stores[SEARCH]
    with Scratch() as scratch:
        # Opening a folder may convert it, and even reading its ledger leaves files beside it.
        copy = RunFolder(copy_folder(earlier.path, scratch / earlier.path.name))
        stored, taken, notes = read_stored(copy), "", list[str]()
        if digest.startswith(stored.scenario_digest):
            taken, notes = _take_results(run_state, copy, stored, problem)
        if not store.records:
            taken += _queue_the_best(run_state, copy, stored.definition)
    for note in (f"Extends {earlier.path.name}.{taken}", *notes):
        store.add_warning(note)
        logger.warning(note)
    store.set_attr(TAKEN, earlier.path.name)


def _take_results(
    run_state: RunState, copy: RunFolder, stored: StoredDefinition, problem: Problem
) -> tuple[str, list[str]]:
    """What it took, in words, and the warnings that hold for that."""
    if (storage := open_verified_storage(copy)) is None:
        return "", []
    theirs = problem.configured(stored.definition.baseline_config.scenario)
    protocol, notes = (
        EvaluationProtocol(stored.definition, theirs, stored.scenario_digest),
        list[str](),
    )
    with capture_messages(logging.WARNING, notes.append):
        earlier = RunState(copy, storage, protocol, problem)
    sweep_state, definition = earlier.sweep_state(), run_state.protocol.definition
    reusable_trials = extends.reusable_trials(sweep_state, definition)
    if reusable_trials and (copy.path / "starts").exists():
        copy_folder(copy.path / "starts", run_state.folder.path / "starts")
    for setting in reusable_trials:
        _take_setting(run_state, copy, setting)
    scores = extends.scores_that_hold(sweep_state, run_state.protocol, reusable_trials)
    run_state.add_scores(scores)
    if not (reusable_trials or scores):
        return "", []
    # What the earlier sweep warns of holds only for trainings that come from it.
    notes = [note for note in notes if reusable_trials and not note.startswith("Extends ")]
    notes += version_warnings([*stored.versions, installed_versions()])
    baselines = sum(key.controller_key.baseline is not None for key in scores)
    return _in_words(
        [h for each in reusable_trials for h in each], len(sweep_state.trials), baselines
    ), notes


def _take_setting(run_state: RunState, copy: RunFolder, setting: Sequence[ReusedTrial]) -> None:
    """The ledger goes first, since it must know of every folder."""
    store, protocol = run_state.stores[setting[0].record.stage], run_state.protocol
    if all(reused.record.number != record.number for reused in setting for record in store.records):
        store.add(as_pending_setting([reused.record for reused in setting]))
    for reused in setting:
        record, was = reused.record, reused.earlier
        files = run_state.folder.trial(record.stage, record.number)
        files.copy_from(copy.trial(was.stage, was.number))
        if reused.trains_on:
            record = _reopened(record, files)
        record = with_curve(
            record, protocol.definition, run_state.folder.history, protocol.objective
        )
        store.replace_record(
            dataclasses.replace(record, taken_from=f"{copy.path.name}: {was.label}")
        )
        if record.curve:
            store.report_and_prune(record.number, 0)  # Optuna's pruners compare with these too.
    store.tell_finished()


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


def _queue_the_best(run_state: RunState, copy: RunFolder, earlier: SweepConfig) -> str:
    result = Result.load(copy.result)
    entries = extends.best_first(earlier, result, run_state.protocol.definition)
    for entry in entries:
        run_state.stores[SEARCH].add(entry)
    first = "Its best settings are tried first" if entries else "None of its settings fits"
    return f" Its trials do not compare with these. {first}."


def _in_words(
    reusable_trials: Sequence[ReusedTrial], of_trials: int, baseline_episodes: int
) -> str:
    trials, finals = (
        [h for h in reusable_trials if h.record.stage == stage] for stage in (SEARCH, FINALS)
    )
    text = (
        f" It takes over {len(trials)} of its {of_trials} trials, {len(finals)} trainings of the "
        f"finals and {baseline_episodes} episodes of the baselines."
    )
    if going_on := [str(reused.record.number) for reused in trials if reused.trains_on]:
        text += (
            f" Training goes on in trial {', '.join(going_on)}, at the learning rate that the new "
            "budget has at that step."
        )
    return text
