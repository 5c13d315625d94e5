"""This module builds the tables of a sweep's results, for the report, a paper and the terminal.

Each table is a list of rows, with the headings first. A table with nothing to show has no rows.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sweeps.config.search_space import describe, short
from sweeps.evaluation.lights import LightChange
from sweeps.problems import Objective
from sweeps.report.dataframes import TidyTable
from sweeps.report.terms import controller_label, measure_label
from sweeps.report.text import state
from sweeps.storage.files import DamagedFile
from sweeps.storage.recommendation import ControllerSummary
from sweeps.storage.result import Gain, IntervalBounds, Result
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import BaselineFile

Rows = list[list[Any]]


class Number(str):
    """A Number is a table's cell, which reads as rounded text and keeps its exact values."""

    value: float
    ci95: IntervalBounds | None

    def __new__(
        cls,
        value: float,
        ci95: IntervalBounds | None = None,
        as_text: Callable[[float], str] = "{:z.1f}".format,
    ) -> "Number":
        interval = f" ({' to '.join(map(as_text, ci95))})" if ci95 else ""
        cell = super().__new__(cls, as_text(value) + interval)
        cell.value, cell.ci95 = value, ci95
        return cell


def controllers(result: Result, with_needs: bool = True) -> Rows:
    """Return the table of all controllers, best first. The recommended one has a star."""
    if not (recommendation := result.recommendation):
        return []
    objective, summaries = result.objective, recommendation.controllers
    today = next(each.controller for each in summaries if each.difference is None)
    classes = (f"{name}_delay_s" for each in summaries for name in each.class_delay_s)
    limited = (limit.measure for limit in result.limits)
    wanted = dict.fromkeys(("stops", "longest_wait_s", *classes, *limited, *objective.metrics))
    measures = [m for m in wanted if m != objective.metric and m in summaries[0].measures]
    has_hours = any(each.vehicle_hours_saved is not None for each in summaries)

    def row(each: ControllerSummary) -> dict[str, Any]:
        name = controller_label(each.controller, objective)
        name += " ★" if each.controller == recommendation.controller else ""
        name += " (breaks a limit)" if each.broken_limits else ""
        difference = _signed(each.difference, each.difference_ci95, objective)
        cells = {
            "Controller": name,
            measure_label(objective.metric): Number(each.mean, each.ci95, objective.number),
            _difference_heading(controller_label(today, objective), objective): difference,
        }
        if has_hours:
            cells["Saved (vehicle-hours)"] = _number(each.vehicle_hours_saved)
        cells |= {
            measure_label(measure): _number(each.measures.get(measure)) for measure in measures
        }
        return cells | {"Tuned for": each.tuning} | ({"Needs": each.needs} if with_needs else {})

    return _from_dicts(map(row, summaries))


def all_measures(result: Result) -> Rows:
    """Return a table of every measure of every controller in the finals."""
    summaries = result.recommendation.controllers if result.recommendation else ()
    columns = {controller_label(e.controller, result.objective): e.measures for e in summaries}
    return _from_dicts(
        {"Measure": measure_label(key)} | {n: _number(each.get(key)) for n, each in columns.items()}
        for key in dict.fromkeys(key for each in columns.values() for key in each)
    )


def demand_levels(result: Result) -> Rows:
    """Return a table of the winner and the baselines at each demand level, if there are several."""
    objective = result.objective
    return _from_dicts(
        {
            "Traffic": describe(condition.values),
            "Controller": controller_label(each.controller, objective),
            measure_label(objective.metric): Number(each.mean, each.ci95, objective.number),
            _difference_heading("the winner", objective): _signed(
                each.difference, each.difference_ci95, objective
            ),
        }
        | {
            measure_label(f"{name}_delay_s"): _number(delay_s)
            for name, delay_s in each.class_delay_s.items()
            if f"{name}_delay_s" != objective.metric
        }
        for condition in (result.conditions if result.conditions[1:] else ())
        for each in condition.controllers
    )


def comparisons(result: Result) -> Rows:
    """Return a table of the winner's gain over each other finalist and each baseline."""
    objective, rows = result.objective, []

    def row(against: str, gain: Gain, margin: float | None = None) -> dict[str, Any]:
        outcome = "not told apart" if gain.outcome == "unclear" else gain.outcome
        return {
            "Against": against,
            "The winner is": outcome + (f", and within {100 * margin:g}%" if margin else ""),
            f"Gain{_unit(objective)}": Number(gain.gain, gain.gain_ci95, objective.number),
        }

    for each in result.verdict.comparisons if result.verdict else ():
        rows.append(row(name := controller_label(each.against, objective), each, each.alike_within))
        if each.without_lockups:
            rows.append(row(f"{name}, without the seeds that lock up", each.without_lockups))
    return _from_dicts(rows)


def pareto_front(result: Result, searched: Sequence[str]) -> Rows:
    """Return a table of the Pareto front's trials, with their objectives and searched values."""
    params = {trial.number: trial.params for trial in result.trials}
    return _from_dicts(
        {"Trial": point.trial}
        | {measure_label(metric): _number(value) for metric, value in point.values.items()}
        | _searched_cells(params[point.trial], searched)
        for point in result.pareto
    )


def settings(result: Result, searched: Sequence[str]) -> Rows:
    """Return a table of each setting's mean over its replicates, if the sweep has replicates."""
    objective = result.objective
    return _from_dicts(
        _searched_cells(each.params, searched)
        | {
            measure_label(objective.metric): (
                "" if each.mean is None else Number(each.mean, each.ci95, objective.number)
            ),
            "State": state(each),
            "Trials": ", ".join(map(str, each.trials)),
        }
        for each in result.settings
    )


def lights(changes: Sequence[LightChange]) -> Rows:
    """Return a table of the time lost at each light before and after, with the worst first."""
    return _from_dicts(
        {
            "Light": each.id,
            "Lost before (minutes)": Number(each.before_s / 60),
            "Lost after (minutes)": Number(each.after_s / 60),
            "Change (minutes)": Number(
                (each.after_s - each.before_s) / 60, None, "{:+z.1f}".format
            ),
            "Gets worse": "yes" if each.is_worse else "no",
        }
        for each in changes
    )


def timings(folder: RunFolder) -> Rows:
    """Return a table of each light's timings before and after retiming.

    It has no rows if the retimed baseline's file is missing or damaged.
    """
    with contextlib.suppress(FileNotFoundError, DamagedFile):
        return _from_dicts(
            {
                "Light": light["id"],
                "Plan": plan,
                "Cycle (s)": Number(light[plan]["cycle_s"], None, "{:g}".format),
                "Offset (s)": Number(light[plan]["offset_s"], None, "{:g}".format),
                "Greens (s)": _joined(light[plan]["greens_s"], "g"),
            }
            for light in BaselineFile.load(folder.baseline_file("retimed")).details["lights"]
            for plan in ("before", "after")
        )
    return []


def are_unchanged(timings: Rows) -> bool:
    """Return whether a table from `timings` shows the same timings before and after retiming."""
    return [row[2:] for row in timings[1::2]] == [row[2:] for row in timings[2::2]]


def phase_use(roads: Mapping[str, Any], objective: Objective) -> Rows:
    """Return a table of how each recorded controller used each light's green phases."""
    by_controller = roads.get("lights", {})
    return _from_dicts(
        {
            "Light": use["id"],
            "Controller": controller_label(name, objective),
            "Share of time in each green": _joined(use["shares"], ".0%"),
            "Times shown": _joined(use["turns"], "d"),
            "Switches out of order": f"{use['out_of_order']} of {use['switches']}",
            "Cycle (s)": "{1:g} ({0:g} to {2:g})".format(*use["cycle_s"]) if use["cycle_s"] else "",
        }
        for of_one_light in zip(*by_controller.values(), strict=True)
        for name, use in zip(by_controller, of_one_light, strict=True)
    )


def _from_dicts(rows: Iterable[dict[str, Any]]) -> Rows:
    """Turn rows that are dicts into lists of cells, after a first list of their keys as headings.

    A cell that a row lacks is an empty string. No rows give an empty list.
    """
    headings, body = TidyTable.of((), rows)
    cells = [["" if cell is None else cell for cell in row] for row in body]
    return [headings, *cells] if cells else []


def _number(value: float | None) -> str:
    """Return the cell for a measure, with two significant digits if it is below 1."""
    if value is None:
        return ""
    return Number(value, None, ("{:#.2g}" if 0 < abs(value) < 1 else "{:z.1f}").format)


def _signed(value: float | None, ci95: IntervalBounds | None, objective: Objective) -> str:
    """Return the cell for a difference in the objective, in which each number has its sign."""
    if value is None:
        return ""
    return Number(value, ci95, lambda each: ("+" if each > 0 else "") + objective.number(each))


def _difference_heading(other: str, objective: Objective) -> str:
    name = other if other.startswith("SUMO") else other[0].lower() + other[1:]
    return f"Difference from {name}{_unit(objective)}"


def _unit(objective: Objective) -> str:
    """Return the objective's unit in brackets, after a space."""
    return " (" + measure_label(objective.metric).rpartition(" (")[2]


def _searched_cells(params: Mapping[str, Any], searched: Sequence[str]) -> dict[str, str]:
    return {key: as_cell(params.get(key, "")) for key in searched}


def as_cell(value: Any) -> str:
    """Return any value as a table's cell, which for a number keeps the exact value too."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return Number(value, None, short) if is_number else short(value) if value != "" else ""


def _joined(numbers: Iterable[float], form: str) -> str:
    return " / ".join(format(number, form) for number in numbers)
