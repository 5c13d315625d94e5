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
from sweeps.problems.highway import HighwayProblem
from sweeps.problems.multi_scenario import SeveralDays
from sweeps.problems.signals import SignalsProblem
from sweeps.problems.user_code.isolation import isolated
from sweeps.search.trial_store import Ledger
from sweeps.storage import scores as score_file
from sweeps.storage.files import Damaged, read_json
from sweeps.storage.policy import read_policy, save_policy
from sweeps.storage.records import FINALS, SEARCH, Evaluated, TrialRecord
from sweeps.storage.run_folder import RunFolder, with_curve
from sweeps.storage.scores import ScoreKey
from traffic_env.scenario.corrections import ignored_options
from traffic_env.signals.network import Network

_FORMAT_NOTE = "format"
_CHANGED_BASELINES = {1: ("actuated", "max_pressure"), 2: ("max_pressure",)}
"""By format, the baselines that have been mended since."""
_MACHINE_FAULTS = ("Lost ", "It hung")


def complete_records(ledger: Ledger, folder: RunFolder, contest: Contest) -> None:
    """Format 1 noted neither a training's best weights and curve, nor whose fault a failure was."""
    objective = contest.objective
    for record in ledger.records:
        completed = with_curve(record, contest.definition, folder, objective)
        if record.evaluated_steps and record.best is None:
            completed = dataclasses.replace(completed, best=_best(record, folder, objective))
        if (record.error or "").startswith(_MACHINE_FAULTS):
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
            _write_what_holds(folder, search, contest, scores, _CHANGED_BASELINES[written_in])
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
        if stored["format"] > 1:
            return stored["format"], score_file.read_scores(folder.scores)
    except (FileNotFoundError, Damaged):
        return None, {}
    # Format 1 filed scores under a baseline's name or `finals/N`, whatever the winner's rules.
    entrants = {name: contest.baseline(name, {}) for name in contest.baselines}
    entrants |= {f"{r.stage}/{r.number}": contest.trained(r) for r in finals if r.best}
    return 1, {
        contest.key(entrant, int(seed)): measures
        for name, entrant in entrants.items()
        for seed, measures in stored["episodes"].get(name, {}).items()
    }


def _is_measured_differently(
    contest: Contest, problem: Problem, scores: Mapping[ScoreKey, Scores]
) -> bool:
    """Return whether any controller's episode may now come out differently.

    The first baseline repeats exactly, so running one of its episodes again shows most changes.
    """
    if isinstance(problem, HighwayProblem):  # Its files are our own, and no fix has touched them.
        return False
    today = contest.baseline(contest.baselines[0], {})
    problem = problem.configured(today.config.scenario)
    seed = contest.search_seeds[0]
    if (stored := scores.get(contest.key(today, seed))) is None:
        return True
    if isinstance(problem, SignalsProblem):
        days = problem.days() if isinstance(problem, SeveralDays) else [problem]
        if any(_changes_other_controllers(day.network) for day in days):
            return True
        again = problem.score(today.name, seed)
    else:
        again = isolated(problem.score, today.name, seed)
    return any(not math.isclose(again[key], stored[key]) for key in again.keys() & stored.keys())


def _changes_other_controllers(network: Network) -> bool:
    """Return whether a fix applies that the existing plan may never meet."""
    scenario = network.scenario
    return bool(scenario.survey.calibrators or ignored_options(scenario) or network.scheduled_later)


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
    digest, evaluations = f"lost {record.label}", []
    for row in files.history():
        scores = {key.removeprefix("eval/"): value for key, value in row.metrics.items()}
        if objective.metric in scores:
            value, breach = scores[objective.metric], objective.breach(scores)
            evaluations.append(Evaluated(digest, row.steps, value, breach))
    last = Evaluated(digest, record.evaluated_steps, record.objective, record.disqualified)
    best = min(evaluations, key=lambda each: each.standing(objective), default=last)
    with contextlib.suppress(BadInput):
        weights, _, origin = read_policy(folder.policy)
        if (origin.run, origin.steps) == (record.label, best.steps):
            return dataclasses.replace(best, digest=weights.digest())
    return best
