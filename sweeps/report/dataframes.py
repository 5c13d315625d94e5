"""A sweep's results with one observation in each row, for data frames and CSV files."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sweeps.config.search_space import describe
from sweeps.config.sweep_config import SweepConfig
from sweeps.problems import Scores
from sweeps.storage import old_formats
from sweeps.storage import scores as score_file
from sweeps.storage.files import read_json
from sweeps.storage.records import TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.training import seeds

Row = dict[str, Any]

_TRAINING = ("trial", "state", "objective", "start", "steps", "disqualified", "error")
_FINAL = ("of_trial", "training_seed", "finals_objective")
_POINT = ("stage", "trial", "steps", "metric", "value")
_EPISODE = ("controller", "stage", "trial", "tuned", "traffic", "traffic_seed")
_POLICY = "policy"


class TidyTable(NamedTuple):
    columns: list[str]
    rows: list[list[Any]]

    @classmethod
    def of(cls, first: Iterable[str], rows: Iterable[Row]) -> "TidyTable":
        """The `first` columns are there even without rows."""
        rows = list(rows)
        columns = list(dict.fromkeys([*first, *(column for row in rows for column in row)]))
        return cls(columns, [[row.get(column) for column in columns] for row in rows])


def trials(definition: SweepConfig, result: Result) -> TidyTable:
    return TidyTable.of([*_TRAINING, *definition.space], map(_training, result.trials))


def finals(definition: SweepConfig, result: Result) -> TidyTable:
    rows = (
        _training(record)
        | dict(zip(_FINAL, (record.of_trial, record.seed, record.finals_objective), strict=True))
        for record in result.finals
    )
    return TidyTable.of([*_TRAINING, *_FINAL, *definition.searched], rows)


def curves(folder: RunFolder, result: Result) -> TidyTable:
    rows = [
        [record.stage, record.number, row.steps, metric, value]
        for record in result.records
        for row in sorted(folder.history(record), key=lambda row: row.steps)
        for metric, value in row.metrics.items()
    ]
    return TidyTable(list(_POINT), rows)


def episodes(folder: RunFolder, result: Result) -> TidyTable:
    """With a column for each key of the rules and the traffic in which they differ."""
    scored: list[tuple[Row, Row]] = []
    with contextlib.suppress(FileNotFoundError):
        labelled = old_formats.labelled_scores(read_json(folder.scores, score_file.FORMAT))
        scored = (
            list(_scored(folder, result))
            if labelled is None
            else [(_labelled(*each), {}) for each in labelled]
        )
    keys = dict.fromkeys(key for _, values in scored for key in values)
    differing = [key for key in keys if len({repr(each.get(key)) for _, each in scored}) > 1]
    rows = (row | {key: values.get(key) for key in differing} for row, values in scored)
    return TidyTable.of([*_EPISODE, *differing], rows)


def _training(record: TrialRecord) -> Row:
    own = {column: getattr(record, column) for column in _TRAINING[1:]}
    return {**record.measures, **record.params, "trial": record.number, **own}


def _scored(folder: RunFolder, result: Result) -> Iterator[tuple[Row, Row]]:
    """Each episode, with its rules and traffic. Trainings with the same weights share theirs."""
    for (controller_key, rules, case), measures in score_file.read_scores(folder.scores).items():
        values = rules.values | case.traffic.values
        if controller_key.baseline:
            row = _episode(controller_key.baseline, case.seed, measures)
            yield row | {"tuned": describe(controller_key.tuned) or None}, values
        for record in result.records:
            if record.scored and record.scored.digest == controller_key.weights:
                row = _episode(_POLICY, case.seed, measures)
                yield row | {"stage": record.stage, "trial": record.number}, values


def _labelled(label: str, seed: int, measures: Scores) -> Row:
    """Return the row of an episode that is filed under a baseline's name or `finals/N`."""
    stage, _, number = label.partition("/")
    whose = {"stage": stage, "trial": int(number)} if number else {}
    return _episode(_POLICY if number else label, seed, measures) | whose


def _episode(controller: str, seed: int, measures: Scores) -> Row:
    ranges = {"search": seeds.SEARCH, "finals": seeds.FINALS}
    traffic = next((name for name, among in ranges.items() if seed in among), "training")
    return {**measures, "controller": controller, "traffic": traffic, "traffic_seed": seed}
