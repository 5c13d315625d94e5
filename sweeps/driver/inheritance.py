"""Taking over what still holds of the sweep that `extends` names. That one is only ever read."""

import dataclasses
import logging
from collections.abc import Sequence

from sweeps.config.sweep_config import Definition
from sweeps.driver import extends
from sweeps.driver.extends import Heir
from sweeps.driver.run_state import Books
from sweeps.evaluation.controllers import Contest
from sweeps.logs import capture_messages
from sweeps.problems import Problem
from sweeps.search.history import with_curve
from sweeps.search.ledger_check import whole_ledger
from sweeps.storage.checkpoints import Checkpoint, TrialFiles
from sweeps.storage.definition import Stored, read_stored
from sweeps.storage.files import copy_folder
from sweeps.storage.records import FINALS, SEARCH, UNFINISHED, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.store.versions import installed_versions, version_warnings
from traffic_env.scratch import Scratch

logger = logging.getLogger(__name__)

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
        ledger.add(extends.entry_of([heir.record for heir in setting]))
    for heir in setting:
        record, was = heir.record, heir.earlier
        files = books.folder.trial(record.stage, record.number)
        files.copy_from(copy.trial(was.stage, was.number))
        if heir.trains_on:
            kl_coeff = contest.definition.trial_config(record.params).ppo.kl_coeff
            record = _reopened(record, files, kl_coeff)
        record = with_curve(record, contest.definition, books.folder, contest.objective)
        ledger.amend(dataclasses.replace(record, taken_from=f"{copy.path.name}: {was.label}"))
        if record.curve:
            ledger.losers_after(record.number, 0)  # Optuna's pruners compare with these too.
    ledger.tell_finished()


def _reopened(record: TrialRecord, files: TrialFiles, kl_coeff: float) -> TrialRecord:
    """From its last state, or else from the latest weights that it has kept, or else anew."""
    state = files.load_last_state() or files.load_checkpoint()[0]
    if state is None and (saved := files.load_last() or files.load_best()):
        state = Checkpoint.of_weights(saved.weights, saved.evaluated.steps, kl_coeff)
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
