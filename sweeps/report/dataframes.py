"""This module turns a sweep's results into tidy tables, for data frames and CSV files.

A tidy table has one observation in each row.
"""

import contextlib
import csv
import functools
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sweeps.config.search_space import describe
from sweeps.config.sweep_config import SweepConfig
from sweeps.problems import Scores
from sweeps.storage import old_formats
from sweeps.storage import scores as score_file
from sweeps.storage.files import read_json
from sweeps.storage.recommendation import POLICY
from sweeps.storage.records import TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.training import seeds

_Cells = dict[str, Any]

_FORMULA = tuple("=+-@\t\r")
"""A spreadsheet would run text that starts with one of these as a formula."""
_TRIAL_COLUMNS = ("trial", "state", "objective", "start", "steps", "disqualified", "error")
_FINAL_COLUMNS = ("of_trial", "training_seed", "finals_objective")
_CURVE_COLUMNS = ("stage", "trial", "steps", "metric", "value")
_EPISODE_COLUMNS = ("controller", "stage", "trial", "tuned", "traffic", "traffic_seed")


class TidyTable(NamedTuple):
    """A TidyTable holds the names of its columns, and a list of values for each row."""

    columns: list[str]
    rows: list[list[Any]]

    @classmethod
    def of(cls, first: Iterable[str], rows: Iterable[_Cells]) -> "TidyTable":
        """Build a table from rows that are dicts, with None for each missing value.

        The columns named in `first` come first, and are present even if there are no rows.
        """
        rows = list(rows)
        columns = list(dict.fromkeys([*first, *(column for row in rows for column in row)]))
        return cls(columns, [[row.get(column) for column in columns] for row in rows])


def trials(definition: SweepConfig, result: Result) -> TidyTable:
    """Return a table with a row for each trial: its state, score, searched values and measures."""
    return TidyTable.of([*_TRIAL_COLUMNS, *definition.space], map(_trial_row, result.trials))


def finals(definition: SweepConfig, result: Result) -> TidyTable:
    """Return a table with a row for each training run of the finals."""
    rows = (
        _trial_row(r)
        | dict(zip(_FINAL_COLUMNS, (r.of_trial, r.seed, r.finals_objective), strict=True))
        for r in result.finals
    )
    return TidyTable.of([*_TRIAL_COLUMNS, *_FINAL_COLUMNS, *definition.searched], rows)


def curves(folder: RunFolder, result: Result) -> TidyTable:
    """Return a table with a row for each value of a metric that a trial or a final has logged."""
    return TidyTable(list(_CURVE_COLUMNS), list(_curve_rows(folder, result, str)))


def curves_csv(folder: RunFolder, result: Result) -> bytes:
    """Return the table of `curves` as a CSV file, without holding its millions of rows."""
    rows = _curve_rows(folder, result, functools.cache(_safe_cell))
    return _csv_of_safe_rows(itertools.chain([_CURVE_COLUMNS], rows))


def as_csv(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Return a table as the bytes of a CSV file that is safe to open in a spreadsheet."""
    return _csv_of_safe_rows(map(_safe_cell, row) for row in (headers, *rows))


def _safe_cell(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would take for a formula.

    Any other value is returned unchanged.
    """
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA) else cell


def _csv_of_safe_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    """Encode rows as a CSV file in UTF-8. The caller must have escaped any formulas in them."""
    output = io.BytesIO()
    with io.TextIOWrapper(io.BufferedWriter(output), "utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
        file.flush()
        return output.getvalue()


def _curve_rows(
    folder: RunFolder, result: Result, escape: Callable[[str], str]
) -> Iterator[list[Any]]:
    """Yield a table row for each value of a metric that a trial or a final has logged.

    `escape` is applied to the metric's name, which is the only cell that holds a user's text.
    """
    for record in result.records:
        for row in sorted(folder.history(record), key=lambda row: row.steps):
            for metric, value in row.metrics.items():
                yield [record.stage, record.number, row.steps, escape(metric), value]


def episodes(folder: RunFolder, result: Result) -> TidyTable:
    """Return a table with a row for each scored episode of a policy or a baseline.

    Each rule or traffic key whose value differs between the episodes gets a column too, and so
    does the version of the code of the user's baselines.
    """
    scored: list[tuple[_Cells, _Cells]] = []
    with contextlib.suppress(FileNotFoundError):
        labelled = old_formats.labelled_scores(read_json(folder.scores, score_file.FORMAT))
        if labelled is None:
            scored = list(_scored_episodes(folder, result))
        else:
            scored = [(_labelled_row(*each), {}) for each in labelled]
    keys = dict.fromkeys(key for _, values in scored for key in values)
    differing = [key for key in keys if len({repr(each.get(key)) for _, each in scored}) > 1]
    rows = (row | {key: values.get(key) for key in differing} for row, values in scored)
    return TidyTable.of([*_EPISODE_COLUMNS, *differing], rows)


def _trial_row(record: TrialRecord) -> _Cells:
    fields = {column: getattr(record, column) for column in _TRIAL_COLUMNS[1:]}
    return {**record.measures, **record.params, "trial": record.number, **fields}


def _scored_episodes(folder: RunFolder, result: Result) -> Iterator[tuple[_Cells, _Cells]]:
    """Yield the row of each stored episode, with the values of its rule and traffic keys."""
    for (controller, rules, episode_key), measures in score_file.read_scores(folder.scores).items():
        row = _episode_row(controller.baseline or POLICY, episode_key.seed, measures)
        row["tuned"] = describe(controller.tuned) or None
        code = {k: v for k, v in controller.settings.values.items() if k == score_file.CODE}
        for origin in [{}] if controller.baseline else _origins(result, controller):
            yield row | origin, rules.values | episode_key.traffic.values | code


def _origins(result: Result, policy: score_file.ControllerKey) -> list[_Cells]:
    """Return the cells that say where a scored policy comes from, once for each run that has it.

    A run's best weights are scored only if they are fine-tuned, or delivered in `policy/`.
    """
    best_of = [r for r in result.records if r.best and r.best.digest == policy.weights]
    if result.finetune:
        trial = result.finetune.trial
        return [{"stage": "finetune", "trial": trial} for r in best_of if r.number == trial]
    last_of = [r for r in result.records if r.scored and r.scored.digest == policy.weights]
    if policy.tuned:  # The sweep has since been resumed without fine-tuning.
        return []
    origins: list[_Cells] = [{"stage": r.stage, "trial": r.number} for r in last_of]
    return origins or [{"controller": "delivered"} for _ in best_of[:1]]


def _labelled_row(label: str, seed: int, measures: Scores) -> _Cells:
    """Return the table row of a scored episode, with the controller that `label` names.

    `label` is a baseline's name, or `finals/N` for a policy, whose row also gets its stage and
    number.
    """
    stage, _, number = label.partition("/")
    origin = {"stage": stage, "trial": int(number)} if number else {}
    return _episode_row(POLICY if number else label, seed, measures) | origin


def _episode_row(controller: str, seed: int, measures: Scores) -> _Cells:
    """Return a table row with an episode's measures, controller and traffic seed.

    The `traffic` column says whether the seed is one for the search, the finals or training.
    """
    ranges = {"search": seeds.SEARCH, "finals": seeds.FINALS}
    traffic = next((name for name, span in ranges.items() if seed in span), "training")
    return {**measures, "controller": controller, "traffic": traffic, "traffic_seed": seed}
