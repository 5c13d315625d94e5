"""This module lets a new sweep reuse the results of its parent, the sweep that `extends` names.

`extend_parent` does the copying, and never writes to the parent's run folder. `reusable_trials`,
`reusable_scores` and `best_parent_settings` decide what to copy, and read and run nothing.
"""

import dataclasses
import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sweeps.config.keys import get, marked
from sweeps.config.schema import PLUGIN_KEYS, Config, Role, Trait
from sweeps.config.search_space import Params, applicable
from sweeps.config.secrets import without_secret_keys
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.driver.run_state import RunState
from sweeps.errors import BadInput
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.evaluation.sweep_state import SweepState
from sweeps.logs import capture_messages
from sweeps.problems import Problem, Scores
from sweeps.report.text import EXTENDS_NOTE
from sweeps.search.next_trials import PendingSetting, as_pending_setting
from sweeps.search.ranking import can_win, fingerprint, rank_settings
from sweeps.search.trial_store import open_verified_storage
from sweeps.storage.checkpoints import Checkpoint, TrialFiles
from sweeps.storage.definition import (
    StoredDefinition,
    installed_versions,
    read_definition_file,
    version_warnings,
)
from sweeps.storage.files import copy_folder
from sweeps.storage.old_formats import with_curve
from sweeps.storage.records import COMPLETE, FAILED, FINALS, PRUNED, SEARCH, UNFINISHED, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import ConfigValues, ScoreKey
from sweeps.training.seeds import search_traffic_seeds
from traffic_env.scratch import Scratch

logger = logging.getLogger(__name__)

PARENT_ATTR = "extends"
"""The ledger attribute that is set once copying is complete. Until then, a resume copies again."""
_STEPS = "budget.steps"
_MIN_CONTINUED = 2
"""With more `budget.steps`, the better half of the settings trains on, but at least this many."""
_MAX_TRIED_FIRST = 3
"""If no trial can be reused, at most this many of the parent's best settings are tried first."""


class ReusedTrial(NamedTuple):
    """A ReusedTrial describes a training that a new sweep copies from its parent sweep."""

    record: TrialRecord
    """The record in the new sweep, with that sweep's numbering and searched keys."""
    original: TrialRecord
    """The record in the parent sweep."""
    trains_on: bool
    """Whether the training continues, because the new sweep has more steps."""


def extend_parent(run_state: RunState, parent: RunFolder, problem: Problem, digest: str) -> None:
    """Copy the parent sweep's reusable trials and scores into the new sweep's run folder.

    `run_state` is the new sweep's, and `parent` the run folder that `extends` names. `digest`
    identifies the new sweep's scenario, and results are copied only if the parent's matches.
    `problem` is that scenario, with which a parent of an older format is upgraded in a scratch
    copy. If no trial is reused, the parent's best settings are queued to be tried first.
    """
    store = run_state.stores[SEARCH]
    with Scratch() as scratch:
        # Work on a copy: opening a folder may upgrade it, and reading a ledger leaves files behind.
        copy = RunFolder(copy_folder(parent.path, scratch / parent.path.name))
        stored, summary, warnings = read_definition_file(copy), "", list[str]()
        if digest.startswith(stored.scenario_digest):
            summary, warnings = _copy_results(run_state, copy, stored, problem)
        if not store.records:
            summary += _queue_best_settings(run_state, copy, stored.definition)
    for warning in (f"{EXTENDS_NOTE}{parent.path.name}.{summary}", *warnings):
        store.add_warning(warning)
        logger.warning(warning)
    store.set_attr(PARENT_ATTR, parent.path.name)


def reusable_trials(parent: SweepState, definition: SweepConfig) -> list[list[ReusedTrial]]:
    """Return the parent's trainings that the new sweep can reuse, grouped by setting.

    `parent` is the sweep that `extends` names, and `definition` describes the new one. The search's
    settings come first. Each training of the finals follows as a group of its own.
    """
    if search_traffic_seeds(definition.config) != parent.protocol.search_seeds:
        return []  # The traffic follows from `seed`, even where the trials' seeds are searched.
    promising, numbers = _promising(parent), itertools.count()
    by_number = {trial.number: trial for trial in parent.trials}
    settings: list[list[ReusedTrial]] = []
    for setting in sorted(parent.settings, key=lambda setting: setting.trials):
        trials = [by_number[number] for number in setting.trials]
        reusable = _reuse_all(parent, definition, trials, setting.best_trial in promising)
        if 0 < len(reusable) < definition.budget.seeds:
            # The missing replicates will train to the end, so the reused ones must do so too.
            reusable = _reuse_all(parent, definition, trials, True)
            reusable = [each for each in reusable if each.record.state != PRUNED]
        # A sampler needs a setting's mean over all its replicates. Only a grid can fill gaps.
        if reusable and (definition.points is not None or len(reusable) >= definition.budget.seeds):
            settings.append([_renumbered(reused, number=next(numbers)) for reused in reusable])
    renumbered: dict[int | None, int] = {
        reused.original.number: reused.record.number for each in settings for reused in each
    }
    finals = (_reuse(parent, definition, r, True) for r in parent.records if not r.replaced)
    return settings + [
        [_renumbered(reused, number=number, of_trial=renumbered.get(reused.original.of_trial))]
        for number, reused in enumerate(filter(None, finals))
    ]


def reusable_scores(
    parent: SweepState, protocol: EvaluationProtocol, settings: Sequence[Sequence[ReusedTrial]]
) -> dict[ScoreKey, Scores]:
    """Return the parent sweep's episode scores that are valid in the new sweep, keyed for it.

    `protocol` says which episodes the new sweep scores, and `settings` is what `reusable_trials`
    returned. A score is kept if its episode is on the new sweep's traffic, and its controller is a
    baseline or the weights of a reused training that does not continue. A baseline's score is kept
    even if the sweeps differ in the reward or the observation, since no baseline depends on those.
    """
    if protocol.search_seeds[0] != parent.protocol.search_seeds[0]:
        return {}
    kept = (reused for setting in settings for reused in setting if not reused.trains_on)
    versions = (each for reused in kept for each in (reused.record.scored, reused.record.best))
    digests = {each.digest for each in versions if each}
    baseline = protocol.baseline(protocol.baselines[0], {})
    scales = protocol.definition.config.finals.scales or ()
    traffics = {baseline.traffic, *(protocol.at_scale(baseline, scale).traffic for scale in scales)}
    ignored = [*PLUGIN_KEYS, *(f"{key}_args" for key in PLUGIN_KEYS)]
    current = {k: v for k, v in baseline.controller.settings.values.items() if k in ignored}
    scores = {}
    for key, measures in parent.scores.items():
        controller = key.controller
        if controller.baseline:
            values = ConfigValues(controller.settings.values | current)
            controller = dataclasses.replace(controller, settings=values)
        is_reused = controller.baseline or controller.weights in digests
        if key.episode_key.traffic in traffics and is_reused:
            scores[key._replace(controller=controller)] = measures
    return scores


def best_parent_settings(
    parent: SweepConfig, result: Result, definition: SweepConfig
) -> list[PendingSetting]:
    """Return the settings to try first: the defaults, then the parent's winner and next best.

    `parent` and `result` are the definition and the result of the sweep that `extends` names, and
    `definition` is the new sweep's. The list is empty if none of the parent's best settings fits
    the new search space.
    """
    ranked = filter(can_win, rank_settings(parent, result.trials, result.objective))
    best = [*([result.best.params] if result.best else []), *(each.params for each in ranked)]
    seeds = definition.budget.seeds
    most = min(_MAX_TRIED_FIRST, definition.trials // seeds // 2)
    settings = {fingerprint(definition.defaults): definition.defaults}
    for params in best:
        shared = {key: value for key, value in params.items() if key in definition.searched}
        setting = applicable(definition.searched, definition.defaults | shared)
        if len(settings) <= most and _is_in_space(parent, definition, setting):
            settings.setdefault(fingerprint(setting), setting)
    chosen = [s for s in settings.values() if _is_on_grid(definition, s)]
    return [
        PendingSetting(
            setting, dict(enumerate(definition.replicates(place * seeds), place * seeds))
        )
        for place, setting in enumerate(chosen if len(settings) > 1 else [])
    ]


def _copy_results(
    run_state: RunState, copy: RunFolder, stored: StoredDefinition, problem: Problem
) -> tuple[str, list[str]]:
    """Copy the parent sweep's reusable trainings and episode scores into the new sweep.

    `copy` is a scratch copy of the parent's run folder, and `stored` is the parent's definition.
    `problem` is the scenario, which is needed to upgrade a copy of an older format. Return a
    summary for the user, empty if nothing was reused, and the warnings that apply.
    """
    if (storage := open_verified_storage(copy)) is None:
        return "", []
    parent_problem = problem.configured(stored.definition.baseline_config.scenario)
    protocol = EvaluationProtocol(stored.definition, parent_problem, stored.scenario_digest)
    warnings: list[str] = []
    with capture_messages(logging.WARNING, warnings.append):
        parent = RunState(copy, storage, protocol, problem)
    sweep_state, definition = parent.sweep_state(), run_state.protocol.definition
    settings = reusable_trials(sweep_state, definition)
    if settings and (copy.path / "starts").exists():
        copy_folder(copy.path / "starts", run_state.folder.path / "starts")
    for setting in settings:
        _copy_setting(run_state, copy, setting)
    scores = reusable_scores(sweep_state, run_state.protocol, settings)
    run_state.add_scores(scores)
    if not (settings or scores):
        return "", []
    # The parent's warnings apply only if trainings are reused.
    warnings = [
        warning for warning in warnings if settings and not warning.startswith(EXTENDS_NOTE)
    ]
    warnings += version_warnings([*stored.versions, installed_versions()])
    baselines = sum(key.controller.baseline is not None for key in scores)
    trainings = [reused for setting in settings for reused in setting]
    return _summary(trainings, len(sweep_state.trials), baselines), warnings


def _copy_setting(run_state: RunState, copy: RunFolder, setting: Sequence[ReusedTrial]) -> None:
    """Copy the parent sweep's trainings of one hyperparameter setting into the new sweep.

    `copy` is a scratch copy of the parent's run folder. The new sweep's ledger, its database of
    trials, is written before the files, since it must know of every trial's folder.
    """
    store, protocol = run_state.stores[setting[0].record.stage], run_state.protocol
    if all(reused.record.number != record.number for reused in setting for record in store.records):
        store.add(as_pending_setting([reused.record for reused in setting]))
    for reused in setting:
        record, original = reused.record, reused.original
        files = run_state.folder.trial(record.stage, record.number)
        files.copy_from(copy.trial(original.stage, original.number))
        if reused.trains_on:
            record = _reopen(record, files)
        history = run_state.folder.history
        record = with_curve(record, protocol.definition, history, protocol.objective)
        taken_from = f"{copy.path.name}: {original.label}"
        store.replace_record(dataclasses.replace(record, taken_from=taken_from))
        if record.curve:
            store.report_and_prune(record.number, 0)  # Optuna's pruners compare with these too.
    store.tell_finished()


def _reopen(record: TrialRecord, files: TrialFiles) -> TrialRecord:
    """Mark a training copied from the parent sweep as unfinished, and return its new record.

    It continues from its last state, or else from its latest stored weights, or else from scratch.
    """
    state = files.load_last_state() or files.load_checkpoint()[0]
    if state is None and (saved := files.load_last() or files.load_best()):
        state = Checkpoint.of_weights(saved.weights, saved.evaluated.steps)
    files.rewind_to(state)
    if state is None:
        return TrialRecord(
            record.number, record.params, record.stage, seed=record.seed, of_trial=record.of_trial
        )
    return dataclasses.replace(
        record,
        state=UNFINISHED,
        steps=state.steps,
        evaluated_steps=min(record.evaluated_steps, state.steps),
        started=None,
        ended=None,
    )


def _queue_best_settings(run_state: RunState, copy: RunFolder, parent: SweepConfig) -> str:
    """Add the parent sweep's best settings to the new sweep's search, to be tried first.

    `copy` is a scratch copy of the parent's run folder. Return sentences that tell the user whether
    any of the settings fitted.
    """
    result = Result.load(copy.result)
    settings = best_parent_settings(parent, result, run_state.protocol.definition)
    for setting in settings:
        run_state.stores[SEARCH].add(setting)
    first = "Its best settings are tried first" if settings else "None of its settings fits"
    return f" Its trials cannot be compared with this sweep's. {first}."


def _summary(trainings: Sequence[ReusedTrial], total: int, baseline_episodes: int) -> str:
    """Return sentences that say what was reused from the parent sweep, and which trials go on.

    `total` is the number of trials in the parent's search, and `baseline_episodes` the number of
    baseline episodes whose scores were reused.
    """
    trials = [reused for reused in trainings if reused.record.stage == SEARCH]
    finals = [reused for reused in trainings if reused.record.stage == FINALS]
    text = (
        f" It takes over {len(trials)} of its {total} trials, {len(finals)} trainings of the "
        f"finals and {baseline_episodes} episodes of the baselines."
    )
    if numbers := [str(reused.record.number) for reused in trials if reused.trains_on]:
        text += (
            f" Training goes on in trial {', '.join(numbers)}, at the learning rate that the new "
            "budget has at that step."
        )
    return text


def _promising(parent: SweepState) -> set[int]:
    """Return the ids of the parent sweep's trials whose settings deserve longer training.

    Each id is the trial number of one setting's best trial. The settings are the defaults and the
    better half of those that ran to the end, or all of them if the parent awaits rescoring.
    """
    if parent.awaits_rescoring:  # There is no ranking to go by.
        return {setting.best_trial for setting in parent.settings}
    complete = [s for s in parent.settings if s.state == COMPLETE and can_win(s)]
    better = complete[: max(_MIN_CONTINUED, math.ceil(len(complete) / 2))]
    defaults = [s for s in parent.settings if s.params == parent.protocol.definition.defaults]
    return {setting.best_trial for setting in (*better, *defaults)}


def _reuse_all(
    parent: SweepState, definition: SweepConfig, trials: Sequence[TrialRecord], is_promising: bool
) -> list[ReusedTrial]:
    """Return those of a parent sweep's `trials`, all of one setting, that a new sweep can reuse.

    With `is_promising`, completed trials train further if the new sweep has more steps.
    """
    found = (_reuse(parent, definition, trial, is_promising) for trial in trials)
    return [reused for reused in found if reused]


def _reuse(
    parent: SweepState, definition: SweepConfig, record: TrialRecord, is_promising: bool
) -> ReusedTrial | None:
    """Return a parent sweep's training as a `ReusedTrial`, or None if it does not fit the new one.

    It fits if the new sweep, `definition`, could have run it, if only as the beginning of a longer
    training. With `is_promising`, a completed training then continues to the new step budget.
    """
    parent_definition = parent.protocol.definition
    is_final = record.seed is not None
    try:
        old = parent_definition.trial_config(record.params, record.seed)
        for params in _candidate_params(definition, old):
            new = definition.trial_config(params, record.seed)
            is_longer = new.budget.steps > old.budget.steps
            is_same = _training_values(new) == _training_values(old)
            fits = is_same and new.budget.steps >= old.budget.steps
            if is_final:
                params = setting_of(params)
            if fits and _is_in_space(parent_definition, definition, params, is_final):
                return _adapt_record(record, params, is_longer, is_promising)
    except (BadInput, KeyError):  # The trial's values are invalid in the new sweep.
        pass
    return None


def _adapt_record(
    original: TrialRecord, params: Params, is_longer: bool, is_promising: bool
) -> ReusedTrial:
    """Return a parent sweep's trial as the new sweep records it, with the searched values `params`.

    `is_longer` says that the new sweep has more steps. An unfinished training then continues, and
    so does a completed one that `is_promising`. The others count as pruned, unless they failed.
    """
    record = dataclasses.replace(original, params=params, mlflow_run_id=None, running=False)
    if not is_longer or original.state == FAILED:
        return ReusedTrial(record, original, False)
    record = dataclasses.replace(
        record, curve=[], other_curves={}, last=None, disqualified_in_finals=False
    )
    trains_on = original.state == UNFINISHED or (original.state == COMPLETE and is_promising)
    record = record if trains_on else dataclasses.replace(record, state=PRUNED)
    return ReusedTrial(record, original, trains_on)


def _candidate_params(definition: SweepConfig, config: Config) -> Iterator[Params]:
    """Yield each set of searched values with which the new sweep might reproduce `config`.

    Ordinary keys take their values from `config`. The sets differ in the options of the swept
    config groups, such as `ppo`, and cover every combination of them.
    """
    values = {key: get(config, key) for key in definition.space if key not in definition.presets}
    for options in itertools.product(*definition.presets.values()):
        both = values | dict(zip(definition.presets, options, strict=True))
        yield applicable(definition.space, {key: both[key] for key in definition.space})


def _is_in_space(
    parent: SweepConfig, definition: SweepConfig, params: Params, is_final: bool = False
) -> bool:
    """Return whether the search space or grid of the new sweep, `definition`, allows `params`.

    A narrowed range rules out the values beyond it. The range of a key that `parent`, the sweep
    being extended, did not search rules out nothing. The defaults may lie outside the ranges, and
    also off a grid if `is_final` says that `params` are from a training of the finals.
    """
    if setting_of(params) == definition.defaults and (is_final or definition.points is None):
        return "seed" not in params or params["seed"] in definition.space["seed"]
    if definition.points is not None:
        return _is_on_grid(definition, params)
    searched_before = (key for key in params if key in parent.space or key == "seed")
    return all(params[key] in definition.space[key] for key in searched_before)


def _is_on_grid(definition: SweepConfig, params: Params) -> bool:
    """Return whether these values are on the sweep's grid. Without a grid, all values are."""
    points = definition.points
    return points is None or params in (*points, *map(setting_of, points))


def _training_values(config: Config) -> Params:
    """Return the config values that determine a training and its scores, apart from its length."""
    values = marked(config, Role.TRAFFIC, Role.RULES, Role.LEARNING, Role.REPLICATE)
    excluded = {*marked(config, Trait.PATH), _STEPS}
    return without_secret_keys({k: value for k, value in values.items() if k not in excluded})


def _renumbered(reused: ReusedTrial, **changes: Any) -> ReusedTrial:
    return reused._replace(record=dataclasses.replace(reused.record, **changes))
