"""This module reads a run folder's result as the present release would have written it.

A sweep that an earlier release stored has a verdict but no recommendation. It gets one here from
its stored scores, without its scenario's files and without running an episode.
"""

import contextlib
import dataclasses
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from sweeps.config.keys import as_flat
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.evaluation.choice import ControllerChoice
from sweeps.evaluation.recommendation import recommend
from sweeps.evaluation.verdict import ScoreTable
from sweeps.evaluation.verdict_text import display_name, join_words
from sweeps.logs import omit_on_failure
from sweeps.problems import EXISTING, Objective, Scores
from sweeps.problems.objective import EXISTING_NOUNS
from sweeps.storage import old_formats
from sweeps.storage import scores as score_file
from sweeps.storage.definition import stored_definition
from sweeps.storage.files import DamagedFile, read_json, write_json
from sweeps.storage.recommendation import POLICY, Recommendation
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder


def load_result(folder: RunFolder) -> Result:
    """Read a run folder's result, with all that an earlier release did not store filled in.

    If the scores that a recommendation needs are lost, a warning is logged and there is none.
    """
    definition = stored_definition(folder)
    result = old_formats.complete_result(Result.load(folder.result), definition, folder.history)
    name = folder.path.name  # The folder may have been renamed, and commands find it by its name.
    result = dataclasses.replace(result, name=name, objective=_whole_objective(result, definition))
    if result.verdict and not result.recommendation:
        with omit_on_failure("The recommendation"):
            recommendation = _recommendation(folder, result, definition)
            return dataclasses.replace(result, recommendation=recommendation)
    return result


def store_recommendation(folder: RunFolder, result: Result) -> None:
    """Add the result's recommendation to a `result.json` that lacks one, and change nothing else.

    A running sweep writes its own.
    """
    if not result.recommendation or folder.is_running():
        return
    with folder.locked():
        fields = read_json(folder.result)
        if not fields.get("recommendation"):
            fields["recommendation"] = dataclasses.asdict(result.recommendation)
            with folder.not_counting_as_activity():
                write_json(folder.result, fields)


def read_roads(folder: RunFolder) -> dict[str, Any]:
    """Return the recorded episodes in `roads.json`, or nothing if that is missing or damaged."""
    with contextlib.suppress(FileNotFoundError, DamagedFile):
        return read_json(folder.roads)
    return {}


def _whole_objective(result: Result, definition: SweepConfig) -> Objective:
    """Return the result's objective with the fields that `result.json` does not store there."""
    kind = definition.config.scenario.kind
    written = as_flat(definition.config).get("scenario.limits", {})
    limits = tuple(
        dataclasses.replace(each, bound=None) if written.get(each.measure) == EXISTING else each
        for each in result.limits
    )
    floor = -math.inf if kind == "gym" else 0.0
    return dataclasses.replace(
        result.objective, limits=limits, existing=EXISTING_NOUNS[kind], floor=floor
    )


def _recommendation(folder: RunFolder, result: Result, definition: SweepConfig) -> Recommendation:
    """Return the recommendation for a stored verdict, from the episodes in `scores.json`."""
    assert result.verdict is not None
    try:
        stored = read_json(folder.scores, score_file.FORMAT)
    except FileNotFoundError:
        raise _lost_scores(folder) from None
    metric, winner = result.objective.metric, result.verdict.settings[0]
    rows = list(_rows(folder, stored, next(iter(result.baselines.values())).seeds))

    # A key cannot be built without the scenario's files, but the stored mean identifies a row too.
    def row_of(baseline: str | None, mean: float) -> list[Scores]:
        for name, row in rows:
            its_mean = sum(episode[metric] for episode in row) / len(row)
            if name == baseline and math.isclose(its_mean, mean):
                return row
        raise _lost_scores(folder)

    tables: dict[str, ScoreTable] = {n: [row_of(n, b.mean)] for n, b in result.baselines.items()}
    if result.policy:
        tables[POLICY] = [row_of(None, result.policy.mean)]
    else:
        finals = [r for r in result.finals if setting_of(r.params) == setting_of(winner.params)]
        means = [r.finals_objective for r in finals if r.finals_objective is not None]
        tables[POLICY] = [row_of(None, mean) for mean in means]
    if not tables[POLICY]:
        raise _lost_scores(folder)
    choice = ControllerChoice.after(
        result.verdict, tables, definition, result.objective, result.seed_matters
    )
    recommendation = recommend(choice, result, definition.trial_config(winner.params), {})
    notes = (*recommendation.notes, *_earlier_release_note(stored["format"], result))
    return dataclasses.replace(recommendation, notes=notes)


def _rows(
    folder: RunFolder, stored: dict[str, Any], seeds: Sequence[int]
) -> Iterator[tuple[str | None, list[Scores]]]:
    """Yield each stored controller's episodes on `seeds`, with its name if it is a baseline."""
    by_seed: dict[tuple[str | None, Hashable], dict[int, Scores]] = defaultdict(dict)
    if (labelled := old_formats.labelled_scores(stored)) is not None:
        for label, seed, measures in labelled:
            by_seed[None if "/" in label else label, label][seed] = measures
    else:
        for (controller, rules, episode), measures in score_file.read_scores(folder.scores).items():
            identity = controller, rules, episode.scenario, episode.traffic
            by_seed[controller.baseline, identity][episode.seed] = measures
    for (name, _), episodes in by_seed.items():
        if episodes.keys() >= set(seeds):
            yield name, [episodes[seed] for seed in seeds]


def _earlier_release_note(stored_format: int, result: Result) -> Iterator[str]:
    """Yield a sentence on the baselines whose stored scores come from code that was since fixed."""
    changed = old_formats.CHANGED_BASELINES.get(stored_format, ())
    if names := [display_name(n, result.objective) for n in changed if n in result.baselines]:
        yield (
            f"These scores come from an earlier release, in which {join_words(names)} had faults. "
            "Before you deploy, run the sweep's command again, which brings them up to date and "
            "writes any missing file."
        )


def _lost_scores(folder: RunFolder) -> DamagedFile:
    return DamagedFile(
        f"{folder.scores} lacks the episodes of the finals. Run the sweep's command again, which "
        "scores them."
    )
