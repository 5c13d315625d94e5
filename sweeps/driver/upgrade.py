"""This module brings a run folder of an earlier format up to date.

It completes old records, drops scores that later fixes have made wrong, and removes stored secrets.
Each step may safely be repeated or interrupted. `storage/old_formats.py` describes the earlier
formats, and `Rescoring` in `scoring.py` runs the episodes that replace a training's scores.
"""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence

from sweeps.config.keys import concealed
from sweeps.errors import BadInput
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.problems import Objective, Problem, Scores
from sweeps.problems.signals import SignalsProblem
from sweeps.problems.user_code.isolation import run_in_subprocess
from sweeps.search.trial_store import TrialStore
from sweeps.storage import old_formats
from sweeps.storage import scores as score_file
from sweeps.storage.files import DamagedFile, read_json
from sweeps.storage.old_formats import with_curve
from sweeps.storage.policy import read_policy, save_policy
from sweeps.storage.records import FINALS, SEARCH, TrialRecord, WeightsEvaluation
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import ScoreKey

_FORMAT_ATTR = "format"
"""The ledger attribute that stores the format to which the run folder has been upgraded."""

_Stores = Mapping[str, TrialStore]
"""The `TrialStore` of each stage."""


def complete_records(store: TrialStore, folder: RunFolder, protocol: EvaluationProtocol) -> None:
    """Fill in the fields that trial records from older releases lack, and save the records.

    These are the learning curve, the evaluation of the best weights and `machine_fault`.
    """
    objective = protocol.objective
    for record in store.records:
        completed = with_curve(record, protocol.definition, folder.history, objective)
        if record.evaluated_steps and record.best is None:
            best = _best_evaluation(record, folder, objective)
            completed = dataclasses.replace(completed, best=best)
        if old_formats.is_machine_fault(record):
            completed = dataclasses.replace(completed, machine_fault=True)
        if completed != record:
            store.replace_record(completed)


def upgrade(
    folder: RunFolder, stores: _Stores, protocol: EvaluationProtocol, problem: Problem
) -> None:
    """Upgrade an older release's run folder, by dropping scores that later fixes have made wrong.

    Their episodes are then run again. If the scenario, `problem`, is measured differently by this
    release, every training in `stores` is marked for rescoring. Stored secrets are removed too. The
    ledger's format attribute is set last, and says that all this has been done.
    """
    search = stores[SEARCH]
    is_upgraded = search.get_attr(_FORMAT_ATTR) == score_file.FORMAT
    written_in, scores = _read_scores(folder, protocol, stores[FINALS].records)
    is_old = (
        written_in < score_file.FORMAT if written_in else bool(search.records and not is_upgraded)
    )
    if is_old:
        if _is_measured_differently(protocol, problem, scores):
            scores = {}
            if not is_upgraded and any(record.best for record in search.records):
                _mark_for_rescoring(folder, stores)
        _remove_secrets(folder, search)
        if written_in:  # `RunState` warns of a file that is damaged or missing.
            changed = old_formats.CHANGED_BASELINES[written_in]
            _write_valid_scores(folder, search, protocol, scores, changed)
    if not is_upgraded:
        search.set_attr(_FORMAT_ATTR, score_file.FORMAT)


def _write_valid_scores(
    folder: RunFolder,
    store: TrialStore,
    protocol: EvaluationProtocol,
    scores: Mapping[ScoreKey, Scores],
    changed_baselines: Sequence[str],
) -> None:
    """Rewrite `scores.json` without the episode scores that an older release may have got wrong.

    Of `scores`, this drops those of `changed_baselines`, whose code has since been fixed, and all
    at other demand levels than the sweep's own, which `protocol` gives. If a baseline's scores are
    dropped, a warning for the user is added to `store`.
    """
    # Scores at other demand levels go too: SUMO miscounted flows that began before the episode.
    sweep_traffic = protocol.baseline(protocol.baselines[0], {}).traffic
    kept = {
        key: measures
        for key, measures in scores.items()
        if key.controller.baseline not in changed_baselines
        and key.episode_key.traffic == sweep_traffic
    }
    if names := sorted({key.controller.baseline for key in scores} & {*changed_baselines}, key=str):
        store.add_warning(
            f"This sweep was begun under a release in which {' and '.join(map(str, names))} had "
            "faults. The figures here come from the corrected code, so use them in place of an "
            "earlier report's."
        )
    score_file.write_scores(folder.scores, kept)


def _read_scores(
    folder: RunFolder, protocol: EvaluationProtocol, finals: Sequence[TrialRecord]
) -> tuple[int | None, dict[ScoreKey, Scores]]:
    """Return the format number of `scores.json`, and its scores if that is an earlier format.

    The format is None if the file cannot be read. Scores that an old file stores by name get their
    keys from the baselines of `protocol` and from `finals`, the records of the finals' trainings.
    """
    try:
        stored = read_json(folder.scores, score_file.FORMAT)
        if stored["format"] == score_file.FORMAT:
            return stored["format"], {}
        if (labelled := old_formats.labelled_scores(stored)) is None:
            return stored["format"], score_file.read_scores(folder.scores)
    except (FileNotFoundError, DamagedFile):
        return None, {}
    specs = {name: protocol.baseline(name, {}) for name in protocol.baselines}
    specs |= {f"{r.stage}/{r.number}": protocol.trained(r) for r in finals if r.best}
    return stored["format"], {
        protocol.key(spec, seed): measures
        for name, spec in specs.items()
        for label, seed, measures in labelled
        if label == name
    }


def _is_measured_differently(
    protocol: EvaluationProtocol, problem: Problem, scores: Mapping[ScoreKey, Scores]
) -> bool:
    """Return whether this release may score the scenario `problem` unlike the one that ran before.

    `scores` are the episode scores that the earlier release stored. The first baseline of
    `protocol` repeats exactly, so running one of its episodes again and comparing shows most
    changes.
    """
    if protocol.definition.config.scenario.kind in old_formats.UNCHANGED_KINDS:
        return False
    baseline = protocol.baseline(protocol.baselines[0], {})
    problem = problem.configured(baseline.config.scenario)
    seed = protocol.search_seeds[0]
    stored = scores.get(protocol.key(baseline, seed))
    if stored is None or old_formats.has_fix_beyond_existing(problem):
        return True
    if isinstance(problem, SignalsProblem):
        again = problem.score(baseline.name, seed)
    else:
        again = run_in_subprocess(problem.score, baseline.name, seed)
    return any(not math.isclose(again[key], stored[key]) for key in again.keys() & stored.keys())


def _mark_for_rescoring(folder: RunFolder, stores: _Stores) -> None:
    """Clear the scores of every evaluated training, mark it for rescoring, and warn the user."""
    for store in stores.values():
        for record in (record for record in store.records if record.best):
            folder.trial(record.stage, record.number).supersede_evaluations()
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
            store.replace_record(unscored)
    folder.roads.unlink(missing_ok=True)
    stores[SEARCH].add_warning(
        "This sweep was begun under a release that may have measured its scenario wrongly. All "
        "baselines and all stored weights are scored again, and the earlier learning curves are "
        "left out. Its trials were trained, chosen and pruned as that release simulated it: for "
        "a search under the present one, run it under another name."
    )


def _remove_secrets(folder: RunFolder, store: TrialStore) -> None:
    """Remove secret config values from the policies in `folder`, by saving those policies again.

    For each such policy, a warning to renew the secret is added to `store`. The run folder's other
    files are written again in any case.
    """
    for path in (folder.policy, *folder.path.glob("starts/*")):
        with contextlib.suppress(BadInput):
            policy = read_policy(path)
            if keys := list(concealed(policy.settings)[1]):
                save_policy(path, policy)
                store.add_warning(
                    f"An earlier release stored {', '.join(keys)} with this sweep. MLflow, "
                    "sweep.log and any copies of the report may still hold that secret: renew it."
                )


def _best_evaluation(
    record: TrialRecord, folder: RunFolder, objective: Objective
) -> WeightsEvaluation:
    """Return the digest, step count and score of the best weights of the training `record`.

    They come from the weights' file, or if that is lost, from the training's history, in which
    `objective` picks the best evaluation.
    """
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
