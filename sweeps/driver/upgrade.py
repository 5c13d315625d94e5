"""Brings a run folder of format 1 or 2 up to date. Each step may be repeated, or cut short.

Scores stored weights again, for trainings whose scores a later fix has made wrong.
"""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence

from sweeps.config.keys import concealed
from sweeps.errors import BadInput
from sweeps.evaluation.controllers import Contest
from sweeps.problems import Objective, Problem, Scores
from sweeps.problems.signals import SignalsProblem
from sweeps.problems.user_code.isolation import isolated
from sweeps.search.trial_store import Ledger
from sweeps.storage import old_formats
from sweeps.storage import scores as score_file
from sweeps.storage.files import Damaged, read_json
from sweeps.storage.old_formats import with_curve
from sweeps.storage.policy import read_policy, save_policy
from sweeps.storage.records import FINALS, SEARCH, Evaluated, TrialRecord
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import ScoreKey

_FORMAT_NOTE = "format"


def complete_records(ledger: Ledger, folder: RunFolder, contest: Contest) -> None:
    """Format 1 noted neither a training's best weights and curve, nor whose fault a failure was."""
    objective = contest.objective
    for record in ledger.records:
        completed = with_curve(record, contest.definition, folder.history, objective)
        if record.evaluated_steps and record.best is None:
            completed = dataclasses.replace(completed, best=_best(record, folder, objective))
        if old_formats.is_machine_fault(record):
            completed = dataclasses.replace(completed, machine_fault=True)
        if completed != record:
            ledger.amend(completed)


def upgrade(
    folder: RunFolder, ledgers: Mapping[str, Ledger], contest: Contest, problem: Problem
) -> None:
    """Drop the scores that later fixes have made wrong, so that they are run again.

    If the scenario itself is now measured differently, every training is marked for rescoring.
    The ledger's note comes last, and says that this has been done.
    """
    search = ledgers[SEARCH]
    has_note = search.note(_FORMAT_NOTE) == score_file.FORMAT
    written_in, scores = _read_scores(folder, contest, ledgers[FINALS].records)
    is_old = written_in < score_file.FORMAT if written_in else bool(search.records and not has_note)
    if is_old:
        if _is_measured_differently(contest, problem, scores):
            scores = {}
            if not has_note and any(record.best for record in search.records):
                _mark_for_rescoring(folder, ledgers)
        _remove_secrets(folder, search)
        if written_in:  # `Books` tells of a file that is damaged or gone.
            _write_what_holds(
                folder, search, contest, scores, old_formats.CHANGED_BASELINES[written_in]
            )
    if not has_note:
        search.keep_note(_FORMAT_NOTE, score_file.FORMAT)


def _write_what_holds(
    folder: RunFolder,
    ledger: Ledger,
    contest: Contest,
    scores: Mapping[ScoreKey, Scores],
    changed_baselines: Sequence[str],
) -> None:
    # At another demand level, SUMO miscounted the flows that were under way at the begin.
    own_traffic = contest.baseline(contest.baselines[0], {}).traffic
    kept = {
        key: measures
        for key, measures in scores.items()
        if key.contender.baseline not in changed_baselines and key.case.traffic == own_traffic
    }
    if names := sorted({key.contender.baseline for key in scores} & {*changed_baselines}, key=str):
        ledger.keep_warning(
            f"This sweep was begun under a release in which {' and '.join(map(str, names))} had "
            "faults. The figures here are of the mended control, and may differ from an earlier "
            "report's."
        )
    score_file.write_scores(folder.scores, kept)


def _read_scores(
    folder: RunFolder, contest: Contest, finals: Sequence[TrialRecord]
) -> tuple[int | None, dict[ScoreKey, Scores]]:
    """Return the file's format, or None if it cannot be read, and the scores of an earlier one."""
    try:
        stored = read_json(folder.scores, score_file.FORMAT)
        if stored["format"] == score_file.FORMAT:
            return stored["format"], {}
        if (labelled := old_formats.labelled_scores(stored)) is None:
            return stored["format"], score_file.read_scores(folder.scores)
    except (FileNotFoundError, Damaged):
        return None, {}
    entrants = {name: contest.baseline(name, {}) for name in contest.baselines}
    entrants |= {f"{r.stage}/{r.number}": contest.trained(r) for r in finals if r.best}
    return stored["format"], {
        contest.key(entrant, seed): measures
        for name, entrant in entrants.items()
        for label, seed, measures in labelled
        if label == name
    }


def _is_measured_differently(
    contest: Contest, problem: Problem, scores: Mapping[ScoreKey, Scores]
) -> bool:
    """Return whether any controller's episode may now come out differently.

    The first baseline repeats exactly, so running one of its episodes again shows most changes.
    """
    if contest.definition.config.scenario.kind in old_formats.UNCHANGED_KINDS:
        return False
    today = contest.baseline(contest.baselines[0], {})
    problem = problem.configured(today.config.scenario)
    seed = contest.search_seeds[0]
    stored = scores.get(contest.key(today, seed))
    if stored is None or old_formats.has_fix_beyond_existing(problem):
        return True
    if isinstance(problem, SignalsProblem):
        again = problem.score(today.name, seed)
    else:
        again = isolated(problem.score, today.name, seed)
    return any(not math.isclose(again[key], stored[key]) for key in again.keys() & stored.keys())


def _mark_for_rescoring(folder: RunFolder, ledgers: Mapping[str, Ledger]) -> None:
    for ledger in ledgers.values():
        for record in (record for record in ledger.records if record.best):
            folder.trial(record.stage, record.number).set_evaluations_aside()
            unscored = dataclasses.replace(
                record,
                objective=None,
                start=None,
                curve=[],
                measures={},
                excess={},
                disqualified=None,
                disqualified_in_finals=False,
                needs_rescoring=True,
                rescored=True,
            )
            ledger.amend(unscored)
    folder.roads.unlink(missing_ok=True)
    ledgers[SEARCH].keep_warning(
        "This sweep was begun under a release that may have measured its scenario wrongly. All "
        "baselines and all stored weights are scored again, and the earlier learning curves are "
        "left out. Its trials were trained, chosen and pruned as that release simulated it: for "
        "a search under the present one, run it under another name."
    )


def _remove_secrets(folder: RunFolder, ledger: Ledger) -> None:
    """Write the policies again. The other files are written again in any case."""
    for path in (folder.policy, *folder.path.glob("starts/*")):
        with contextlib.suppress(BadInput):
            policy = read_policy(path)
            if keys := list(concealed(policy.settings)[1]):
                save_policy(path, policy)
                ledger.keep_warning(
                    f"An earlier release stored {', '.join(keys)} with this sweep. MLflow, "
                    "sweep.log and any copies of the report may still hold that secret: renew it."
                )


def _best(record: TrialRecord, folder: RunFolder, objective: Objective) -> Evaluated:
    files = folder.trial(record.stage, record.number)
    if saved := files.load_best():
        return saved.evaluated
    # The weights are lost, but their scores still count, and `policy/` may hold a copy.
    best = old_formats.best_evaluation(record, files.history(), objective)
    with contextlib.suppress(BadInput):
        weights, _, origin = read_policy(folder.policy)
        if (origin.run, origin.steps) == (record.label, best.steps):
            return dataclasses.replace(best, digest=weights.digest())
    return best
