"""This module holds all that we know of the earlier stored formats.

Format 1 is commit e93caf3, and format 2 is commit 24b7a66. Readers ask here for what an old file
lacks, and `sweeps/driver/upgrade.py` asks here which stored scores no longer hold. Nothing in this
module writes a file.

Both formats stored secrets in definitions, policies and scores. So every reader conceals them.
Format 1 has no network digest in a policy's origin, and no `training_seeds` for each finalist,
since all finalists had equally many.
"""

import dataclasses
import importlib.resources
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sweeps.config.keys import concealed, keys_of
from sweeps.config.schedule import eval_points_passed
from sweeps.config.schema import Config
from sweeps.config.search_space import IN_THE_SPACE
from sweeps.config.sweep_config import ExplicitKeys, SweepConfig, numbered, slug
from sweeps.problems import Objective, Problem, Scores
from sweeps.problems.multi_scenario import MultiScenarioProblem
from sweeps.problems.signals import SignalsProblem
from sweeps.storage.records import COMPLETE, PRUNED, MetricsRow, TrialRecord, WeightsEvaluation
from sweeps.storage.result import Result
from traffic_env.scenario.corrections import ignored_options

CHANGED_BASELINES = {1: ("actuated", "max_pressure"), 2: ("max_pressure",)}
"""For each format, these baselines had faults that have been fixed since."""
UNCHANGED_KINDS = ("highway",)
"""No fix has changed how these kinds of scenario are measured, since we generate their files."""
_IMPLIED_VALUES = {
    "scenario.switching": "uniform",
    "scenario.decision_steps": 1,
    "scenario.sees_merge": False,
    "scenario.priority": {},
    "finals.margin": None,
    "baselines.tuning_episodes": 0,
    "baselines.skip": ["retimed", "drivers", "full_throttle", "metering"],
}
"""How sweeps behaved before these keys existed, where a current default or preset differs."""
_MACHINE_FAULTS = ("Lost ", "It hung")
"""Format 1 tells a machine's fault from a trial's only by these beginnings of its error."""
_EVALUATION = "eval/"


def complete_values(values: Mapping[str, Any], section: str = "") -> dict[str, Any]:
    """Return stored config values, with the keys added that did not exist when they were stored.

    Each such key gets the value that the older release implied. Only keys that begin with `section`
    are added.
    """
    keys = keys_of(values.get("scenario.kind", Config().scenario.kind))
    implied = {k: v for k, v in _IMPLIED_VALUES.items() if k in keys and k.startswith(section)}
    return {**values, **{key: value for key, value in implied.items() if key not in values}}


def complete_definition(data: dict[str, Any]) -> dict[str, Any]:
    """Return a stored definition's JSON with all current fields, and without secrets."""
    values, secrets = concealed(complete_values(data["config"]))
    # If the file does not say which keys the user set, no value may be taken for a default.
    given = data.get("given", {"options": {}, "keys": data["config"]})
    return data | {
        "config": values,
        "presets": {
            group: {option: concealed(each)[0] for option, each in options.items()}
            for group, options in data["presets"].items()
        },
        "shapes": data.get("shapes", {}),
        "script": data.get("script"),
        "links": concealed(data.get("links", {}), secrets)[0],
        "given": {"changes": None} | given,
    }


def with_given_keys(
    definition: SweepConfig, stored_format: int, options: dict[str, str]
) -> SweepConfig:
    """Return a stored definition with its record of which keys the user set explicitly.

    Format 1 has no such record, so every value that differs from that release's defaults counts as
    set. `options` are the config groups' options that the present command chooses.
    """
    if stored_format > 1:
        return definition
    table = importlib.resources.files(__package__).joinpath("format_1_defaults.json")
    shipped = json.loads(table.read_bytes())
    chosen = {"schema", *(f"{group}={option}" for group, option in options.items())}
    layers = (values for name, values in shipped.items() if name in chosen)
    defaults = {key: value for values in layers for key, value in values.items()}
    stored, space = definition.to_json(), defaults.pop("search.space")
    keys = {key for key, value in defaults.items() if stored["config"].get(key, value) != value}
    searched = (*space, *definition.space)
    keys |= {key for key in searched if space.get(key) != stored["space"].get(key)}
    return dataclasses.replace(definition, given=ExplicitKeys(options, tuple(sorted(keys))))


def has_same_changes(given: ExplicitKeys, changes: tuple[str, ...]) -> bool:
    """Return whether a stored sweep was begun with these changes to the sweep that it extends.

    `given` is its record of what the user set, and `changes` are dotted keys and `group=option`
    choices. Format 2 did not record the changes, but only all the keys that the user had ever set.
    """
    if given.changes is not None:
        return given.changes == changes
    keys = {change.removeprefix(IN_THE_SPACE) for change in changes if "=" not in change}
    return keys != {"extends"} and keys <= set(given.keys)


def former_name(definition: SweepConfig) -> str | None:
    """Return the name that the older stored formats, 1 and 2, gave this sweep's run folder.

    It joins the `name` that a command's several sweeps share with the stems of this sweep's swept
    values. Return None unless the command gives several named sweeps.
    """
    seen, name = Counter[str](), None
    for shared_name, *values in definition.name_parts:
        name = numbered([shared_name, *(slug(Path(str(value)).stem) for value in values)], seen)
    return name


def model_kind(arrays: Mapping[str, Any]) -> str:
    """Return "users", "scorer" or "perceptron": the kind of model that these weights fit.

    Files of format 1, the oldest, do not record the kind, so only the arrays' names tell it.
    """
    if any(name.startswith("own.") for name in arrays):
        return "users"
    return "scorer" if "direct" in arrays else "perceptron"


def labelled_scores(data: Mapping[str, Any]) -> list[tuple[str, int, Scores]] | None:
    """Return the label, seed and measures of each episode in a `scores.json` of format 1.

    Format 1 is the oldest, and for later ones this returns None. A label names the controller, as a
    baseline's name or `finals/N`. It says nothing of the rules, the config values that constrained
    the controller.
    """
    if data["format"] > 1:
        return None
    return [
        (label, int(seed), measures)
        for label, by_seed in data["episodes"].items()
        for seed, measures in by_seed.items()
    ]


def complete_result(
    result: Result, definition: SweepConfig, history: Callable[[TrialRecord], list[MetricsRow]]
) -> Result:
    """Return a sweep's result with the fields filled in that format 1, the oldest, lacks.

    These are each run's learning curve, rebuilt from the metrics that `history` returns for it, and
    each final's `of_trial`, the number of the search trial whose setting it trains again.
    """

    def with_curves(records: tuple[TrialRecord, ...]) -> tuple[TrialRecord, ...]:
        return tuple(with_curve(each, definition, history, result.objective) for each in records)

    def with_its_trial(final: TrialRecord) -> TrialRecord:
        finalists = result.verdict.settings if result.verdict else ()
        trials = (finalist.trial for finalist in finalists if finalist.params == final.params)
        return dataclasses.replace(final, of_trial=next(trials, final.of_trial))

    finals = tuple(map(with_its_trial, with_curves(result.finals)))
    return dataclasses.replace(result, trials=with_curves(result.trials), finals=finals)


def with_curve(
    record: TrialRecord,
    definition: SweepConfig,
    history: Callable[[TrialRecord], list[MetricsRow]],
    objective: Objective,
) -> TrialRecord:
    """Return a run's record with its learning curve and latest measures rebuilt from its metrics.

    Format 1, the oldest, has them only in the metrics, which `history` returns for a record. A
    record that has a curve, was scored again or was never evaluated is returned unchanged. The
    curve holds the value of `objective` at each scheduled evaluation, and `definition` gives that
    schedule.
    """
    if record.curve or record.rescored or not record.evaluated_steps:
        return record
    config = definition.trial_config(record.params, record.seed)
    points: list[Scores] = []
    measures = {}
    for steps, scores in _evaluations(history(record), objective):
        if steps <= record.evaluated_steps:
            eval_points = eval_points_passed(steps, config.budget.steps, config.evaluation.count)
            points += [scores] * (eval_points - len(points))
            measures = scores
    curves = {metric: [scores[metric] for scores in points] for metric in objective.metrics}
    curve = curves.pop(objective.metric)
    return dataclasses.replace(record, curve=curve, other_curves=curves, measures=measures)


def best_evaluation(
    record: TrialRecord, rows: Sequence[MetricsRow], objective: Objective
) -> WeightsEvaluation:
    """Return the best evaluation in a run's metric `rows`, for a run whose best weights are lost.

    This serves records of format 1, the oldest. The digest is a placeholder, and if the rows hold
    no evaluation, the record's own score is used.
    """
    digest = f"lost {record.label}"
    evaluations = (
        WeightsEvaluation(digest, steps, scores[objective.metric], objective.violation(scores))
        for steps, scores in _evaluations(rows, objective)
    )
    last = WeightsEvaluation(digest, record.evaluated_steps, record.objective, record.disqualified)
    return min(evaluations, key=lambda each: each.sort_key(objective), default=last)


def is_machine_fault(record: TrialRecord) -> bool:
    """Return whether a run's error text says that it hung or lost its processes.

    This tells a machine's fault from a bad setting in records of format 1, the oldest.
    """
    return (record.error or "").startswith(_MACHINE_FAULTS)


def finals_use_best_weights(finals: Sequence[TrialRecord]) -> bool:
    """Return whether these final training runs are scored by their best weights, not their last.

    That is so if they began in format 1, the oldest, whose complete runs record no last weights.
    """
    return any(record.state == COMPLETE and record.last is None for record in finals)


def has_pruned_replicates(definition: SweepConfig, trials: Sequence[TrialRecord]) -> bool:
    """Return whether a sweep over several seeds had single trials stopped early by a pruner.

    Only format 1, the oldest, pruned some of a setting's seeds (its replicates) on their own.
    """
    # Replicates that `extends` left at fewer steps count as pruned too, but all together.
    is_pruned = any(trial.state == PRUNED and not trial.taken_from for trial in trials)
    return definition.is_replicated and is_pruned


def has_fix_beyond_existing(problem: Problem) -> bool:
    """Return whether a bug fix since format 2 may change this scenario's scores unnoticed.

    Such a fix may leave the score of the network's existing signal plan as it was. That is so if
    any day of the scenario has calibrators, SUMO options that are ignored, or signal programs that
    are scheduled for later.
    """
    if not isinstance(problem, SignalsProblem):
        return False
    days = problem.days() if isinstance(problem, MultiScenarioProblem) else [problem]
    return any(
        day.scenario.contents.calibrators
        or ignored_options(day.scenario)
        or day.network.scheduled_later
        for day in days
    )


def _evaluations(rows: Sequence[MetricsRow], objective: Objective) -> Iterator[tuple[int, Scores]]:
    """Yield the step count and the measures of each evaluation in a run's metric history.

    Only the rows that hold an evaluation of `objective`'s metric count.
    """
    for steps, _, metrics in rows:
        if _EVALUATION + objective.metric in metrics:
            names = (name for name in metrics if name.startswith(_EVALUATION))
            yield steps, {name.removeprefix(_EVALUATION): metrics[name] for name in names}
