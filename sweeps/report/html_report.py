"""This module writes a sweep's `report.html` and its CSV files, from the run folder alone.

The report is a single file that opens offline.
"""

import base64
import functools
import json
import logging
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jinja2
import plotly.offline

from sweeps.config.formatting import as_command
from sweeps.config.search_space import short
from sweeps.config.sweep_config import SweepConfig
from sweeps.logs import capture_messages, omit_on_failure
from sweeps.report import advice, dataframes, plots, search_plots, tables, text, timing
from sweeps.report.importance import Importances, compute_importances
from sweeps.report.tables import as_csv, trial_table
from sweeps.search.ranking import rank_trials
from sweeps.search.trial_store import open_verified_storage
from sweeps.storage.definition import stored_definition
from sweeps.storage.files import DamagedFile, read_json, write_bytes
from sweeps.storage.old_formats import complete_result
from sweeps.storage.records import SEARCH
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("sweeps.report", "."), autoescape=True)
"""The Jinja templates of the HTML pages. Every value that is put into one is escaped."""
TEMPLATES.filters["short"] = short


_Part = TypeVar("_Part")
_Figures = Iterable[tuple[str, Any]]
"""Plotly figures, each with its caption."""


def write_report(folder: RunFolder, result: Result) -> list[str]:
    """Write `report.html` and the CSV files into the run folder, and return any warnings.

    A part that cannot be made is left out, and a warning says why. A damaged ledger gives a warning
    too.
    """
    definition, objective, warnings = stored_definition(folder), result.objective, list[str]()

    def part(what: str, make: Callable[[], _Part]) -> _Part | None:
        with capture_messages(logging.WARNING, warnings.append), omit_on_failure(what):
            return make()
        return None

    try:
        open_verified_storage(folder)
    except DamagedFile as error:
        warnings.append(f"This report is valid, but the sweep cannot be resumed. {error}")
    result = complete_result(result, definition, folder.history)
    importances = part(
        "The effect of each key", lambda: compute_importances(definition, result.trials, objective)
    )
    csv_files = {
        "trials.csv": lambda: as_csv(*trial_table(definition, result, with_measures=True)),
        "curves.csv": lambda: as_csv(*dataframes.curves(folder, result)),
        "episodes.csv": lambda: as_csv(*dataframes.episodes(folder, result)),
    }
    written = {name: part(name, make) for name, make in csv_files.items()}
    for name, data in written.items():
        if data:
            write_bytes(folder.path / name, data)
    figures = {
        section: part(f"The figure of {subject}", functools.partial(_as_json, draw))
        for section, (subject, draw) in _figures(folder, definition, result, importances).items()
    }
    headers, rows = part("The table of trials", lambda: trial_table(definition, result)) or ([], [])
    timings = phase_use = None
    if "retimed" in result.baselines:
        timings = part("The retimed plan", lambda: tables.timings(folder))
    if result.state == "finished":
        phase_use = part("The use of phases", lambda: tables.phase_use(folder))
    conditions, best = part("The table by demand", lambda: _conditions(result)), result.best
    page = TEMPLATES.get_template("report.html").render(
        result=result,
        headline=text.headline(result) or "No trial has been evaluated yet.",
        run_off=text.run_off_line(result),
        finetuning=text.finetuning_line(result),
        progress=text.progress_line(result),
        plan=text.plan_line(result.plan) if result.plan else None,
        bottleneck=text.bottleneck_line(result),
        speed_command=advice.speed_command(result, definition),
        export_command=lambda trial: advice.export_command(result.name, trial, definition),
        usage=text.usage_line(result),
        warnings=[
            *(advice.range_advice(importances, result, definition) if importances else ()),
            *result.warnings,
            *warnings,
        ],
        findings=list(advice.findings(importances, definition, objective)) if importances else [],
        common_step=importances and advice.common_step(importances, definition),
        command=as_command(definition.trial_config(best.params)) if best else None,
        measures=_measures(result),
        conditions=conditions,
        timings=timings,
        keeps_timings=timings and tables.are_unchanged(timings),
        phase_use=phase_use,
        searched=list(definition.searched),
        state=text.state,
        figures=figures,
        most_curves=plots.MOST_CURVES,
        headers=headers,
        rows=rows,
        csv=base64.b64encode(written["trials.csv"] or b"").decode(),
        plotly=plotly.offline.get_plotlyjs(),
    )
    write_bytes(folder.report, page.encode())
    return warnings


def _figures(
    folder: RunFolder, definition: SweepConfig, result: Result, importances: Importances | None
) -> dict[str, tuple[str, Callable[[], _Figures]]]:
    """Return, for each section that has figures, what they show and a function that draws them."""

    def curves() -> _Figures:
        yield "The search", plots.curves(result, lambda n: folder.trial(SEARCH, n).history())
        evaluations = definition.config.evaluation.count
        if result.verdict and evaluations > 1 and any(each.curve for each in result.finals):
            yield "The finals", plots.finals_curves(result, definition)

    figures: dict[str, tuple[str, Callable[[], _Figures]]] = {}
    if result.best:
        figures["comparison"] = "the comparison", lambda: [("", plots.comparison(result))]
    if result.finetune:
        figures["tuning"] = "fine-tuning", lambda: [("", plots.tuning_curves(result))]
    if rank_trials(result.trials, result.objective):
        seconds = timing.time_split(result)
        figures["curves"] = "the learning curves", curves
        figures["limits"] = "the limits", lambda: search_plots.trade_offs(result)
        if result.pareto:
            figures["pareto"] = "the Pareto front", lambda: search_plots.pareto_fronts(result)
        figures["history"] = "the search's history", lambda: search_plots.history(result)
        figures["time"] = "the time", lambda: [("", plots.time_split(seconds))]
        if importances:
            figures["keys"] = "the keys", lambda: search_plots.key_figures(importances, result)
    if folder.roads.exists() and result.state == "finished":
        roads = functools.cache(lambda: read_json(folder.roads))
        figures["map"] = "the roads", lambda: plots.road_maps(roads())
        figures["time_space"] = "the time-space diagram", lambda: plots.time_space_diagrams(roads())
    return figures


def _as_json(draw: Callable[[], _Figures]) -> list[tuple[str, Any]]:
    """Call `draw`, and return its captions with the figures as JSON data for the page."""
    return [(title, json.loads(figure.to_json())) for title, figure in draw()]


def _conditions(result: Result) -> list[list[str]]:
    """Return a table of each controller's score by demand level and delay by vehicle class.

    Return no rows if there is at most one demand level and there are no delays by class.
    """
    conditions = result.conditions
    if conditions[1:] or any(each.controllers[0].class_delay_s for each in conditions):
        return tables.conditions_rows(conditions, result.objective)
    return []


def _measures(result: Result) -> dict[str, dict[str, float]]:
    """Return all measures of the winner and of each baseline, or none if the winner has none."""
    if not result.best or not result.best.measures:
        return {}
    baselines = {name: baseline.measures for name, baseline in result.baselines.items()}
    return {"winner": result.best.measures, **baselines}
