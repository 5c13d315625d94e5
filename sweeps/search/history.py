"""Works out what trial records of format 1 lack, from their histories and their result."""

import dataclasses

from sweeps.config.sweep_config import Definition
from sweeps.problems import Objective
from sweeps.storage.records import TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.training.messages import marks_passed

_EVALUATED = "eval/"


def completed(result: Result, definition: Definition, folder: RunFolder) -> Result:
    def with_curves(records: tuple[TrialRecord, ...]) -> tuple[TrialRecord, ...]:
        return tuple(with_curve(each, definition, folder, result.objective) for each in records)

    def with_its_trial(final: TrialRecord) -> TrialRecord:
        placings = result.verdict.settings if result.verdict else ()
        trials = (placing.trial for placing in placings if placing.params == final.params)
        return dataclasses.replace(final, of_trial=next(trials, final.of_trial))

    finals = tuple(map(with_its_trial, with_curves(result.finals)))
    return dataclasses.replace(result, trials=with_curves(result.trials), finals=finals)


def with_curve(
    record: TrialRecord, definition: Definition, folder: RunFolder, objective: Objective
) -> TrialRecord:
    if record.curve or record.rescored or not record.evaluated_steps:
        return record
    config = definition.trial_config(record.params, record.seed)
    curve: list[float] = []
    measures = {}
    for row in folder.trial(record.stage, record.number).history():
        if _EVALUATED + objective.metric in row.metrics and row.steps <= record.evaluated_steps:
            measures = {
                key.removeprefix(_EVALUATED): value
                for key, value in row.metrics.items()
                if key.startswith(_EVALUATED)
            }
            marks = marks_passed(row.steps, config.budget.steps, config.evaluation.count)
            curve += [measures[objective.metric]] * (marks - len(curve))
    return dataclasses.replace(record, curve=curve, measures=measures)
