"""Bringing a run folder of format 1 up to date. Each step may be repeated, or cut short."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

from sweeps.errors import BadInput
from sweeps.problems import EXISTING, Objective, Problem, Scores
from sweeps.search.contest import Contest
from sweeps.search.history import with_curve
from sweeps.search.ledger import Ledger
from sweeps.store import scores as score_file
from sweeps.store.files import Damaged, read_json
from sweeps.store.policy_folder import read_policy
from sweeps.store.records import Evaluated, TrialRecord
from sweeps.store.run_folder import RunFolder

_ACTUATED = "actuated"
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


def convert_scores(
    folder: RunFolder,
    contest: Contest,
    finals: Sequence[TrialRecord],
    problem: Problem,
    warn_for_good: Callable[[str], None],
) -> None:
    """Format 1 filed scores under a baseline's name or `finals/N`, whatever the winner's rules."""
    stored = read_json(folder.scores, score_file.FORMAT)
    if stored["format"] != 1:
        return
    episodes = stored["episodes"]
    today = problem.configured(contest.definition.baseline_config.scenario)
    if _counted_too_many(episodes.get(EXISTING, {}), today):
        episodes = {}
        warn_for_good(
            "The release that began this sweep counted vehicles whose driver was never due. The "
            "baselines and finals are scored again, but the search's earlier figures stay too "
            "high. For a sound search, run it under another name."
        )
    if _ACTUATED in episodes and _has_finished(folder):
        warn_for_good(
            "The figures of actuated control are the first release's, which fails on some "
            "networks. `sweeps evaluate --controller actuated` scores the present one."
        )
    else:  # Its remaining episodes would be another controller's.
        episodes.pop(_ACTUATED, None)
    entrants = {name: contest.baseline(name, {}) for name in contest.baselines}
    entrants |= {f"{r.stage}/{r.number}": contest.trained(r) for r in finals if r.best}
    converted = {
        contest.key(entrant, int(seed)): measures
        for name, entrant in entrants.items()
        for seed, measures in episodes.get(name, {}).items()
    }
    score_file.write_scores(folder.scores, converted)


def _has_finished(folder: RunFolder) -> bool:
    with contextlib.suppress(FileNotFoundError, Damaged):
        return read_json(folder.result).get("state") == "finished"
    return False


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


def _counted_too_many(existing: dict[str, Scores], problem: Problem) -> bool:
    """Such vehicles were among those never let in. `existing` repeats exactly, so it can tell."""
    for seed, measures in existing.items():
        if measures.get("never_let_in"):
            return problem.score(EXISTING, int(seed))["vehicles"] < measures["vehicles"]
    return False
