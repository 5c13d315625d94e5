"""The table of trials, for the page and for `trials.csv`."""

import csv
import io
from typing import Any

from sweeps.config.sweep_config import Definition
from sweeps.report import text
from sweeps.search.ranking import rank_trials
from sweeps.storage.result import Result

Rows = list[list[Any]]


def trial_table(
    definition: Definition, result: Result, with_measures: bool = False
) -> tuple[list[str], Rows]:
    """The headers and the rows, best first. Measures with a limit are there in any case."""
    ranked, metric = rank_trials(result.trials, result.objective), result.objective.metric
    numbers = {trial.number for trial in ranked}
    names = [limit.measure for limit in result.limits]
    names += [name for trial in result.trials for name in trial.measures] if with_measures else []
    measures = [name for name in dict.fromkeys(names) if name != metric]
    rows = [
        [
            *(trial.number, text.state(trial), trial.objective),
            *map(trial.params.get, definition.space),
            trial.steps,
            round(trial.ended - trial.started) if trial.ended and trial.started else None,
            *(text.where(trial), trial.error),
            *map(trial.measures.get, measures),
        ]
        for trial in (*ranked, *(trial for trial in result.trials if trial.number not in numbers))
    ]
    last = ["steps", "seconds", "where", "error", *measures]
    return ["trial", "state", metric, *definition.space, *last], rows


def as_csv(headers: list[str], rows: Rows) -> bytes:
    def cell(value: Any) -> Any:
        # A spreadsheet would run text that starts like a formula.
        is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if is_formula else value

    output = io.StringIO()
    csv.writer(output).writerows([map(cell, row) for row in (headers, *rows)])
    return output.getvalue().encode()
