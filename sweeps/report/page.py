"""`report.html`, one file that opens offline, and the CSV files. Made from the run folder alone."""

import base64
import json
from typing import Any

import optuna
import plotly.offline

from sweeps.config.definition import Definition
from sweeps.config.winner import as_command
from sweeps.report import advice, diagnosis, plots, search_plots, signal_tables, tables, text, tidy
from sweeps.report.templates import TEMPLATES
from sweeps.report.time_space import diagrams
from sweeps.report.trial_table import as_csv, trial_table
from sweeps.search.effects import Effects, effects_of
from sweeps.search.history import completed
from sweeps.search.ledger import Storage
from sweeps.search.ledger_check import whole_ledger
from sweeps.search.ranking import rank_trials
from sweeps.store.files import Damaged, read_json, write_bytes
from sweeps.store.identity import stored_definition
from sweeps.store.records import SEARCH
from sweeps.store.result import Result
from sweeps.store.run_folder import RunFolder


def write_report(folder: RunFolder, result: Result) -> list[str]:
    """Returns what it had to leave out, and why."""
    definition, storage, gaps = stored_definition(folder), None, []
    try:
        storage = whole_ledger(folder)
    except Damaged as error:
        gaps.append(f"The search's history is left out. {error}")
    result = completed(result, definition, folder)
    effects = effects_of(definition, result.trials, result.objective)
    headers, rows = trial_table(definition, result)
    table = as_csv(*trial_table(definition, result, with_measures=True))
    write_bytes(folder.path / "trials.csv", table)
    write_bytes(folder.path / "curves.csv", as_csv(*tidy.curves(folder, result)))
    try:
        write_bytes(folder.path / "episodes.csv", as_csv(*tidy.episodes(folder, result)))
    except Damaged as error:
        gaps.append(f"episodes.csv is left out. {error}")
    best = result.best
    timings = signal_tables.timings(folder) if "retimed" in result.baselines else []
    page = TEMPLATES.get_template("report.html").render(
        result=result,
        headline=text.headline(result) or "No trial has been evaluated yet.",
        run_off=text.run_off_line(result),
        progress=text.progress_line(result),
        plan=text.plan_line(result.plan) if result.plan else None,
        bottleneck=text.bottleneck_line(result),
        quicker=advice.on_speed(result, definition),
        usage=text.usage_line(result),
        warnings=[
            *(advice.on_ranges(effects, result, definition) if effects else ()),
            *result.warnings,
            *gaps,
        ],
        findings=list(advice.findings(effects, definition, result.objective)) if effects else [],
        common_step=effects and advice.common_step(effects, definition),
        command=as_command(definition.trial_config(best.params)) if best else None,
        measures=_measures(result),
        conditions=_conditions(result),
        timings=timings,
        keeps_timings=signal_tables.are_unchanged(timings),
        phase_use=signal_tables.phase_use(folder) if result.state == "finished" else [],
        searched=list(definition.searched),
        state=text.state,
        figures={
            section: [(title, json.loads(figure.to_json())) for title, figure in figures]
            for section, figures in _figures(folder, definition, result, effects, storage).items()
        },
        headers=headers,
        rows=rows,
        csv=base64.b64encode(table).decode(),
        plotly=plotly.offline.get_plotlyjs(),
    )
    write_bytes(folder.report, page.encode())
    return gaps


def _figures(
    folder: RunFolder,
    definition: Definition,
    result: Result,
    effects: Effects | None,
    storage: Storage | None,
) -> dict[str, list[tuple[str, Any]]]:
    figures: dict[str, list[tuple[str, Any]]] = {}
    if result.best:
        figures["comparison"] = [("", plots.comparison(result))]
    if rank_trials(result.trials, result.objective):
        searched = plots.curves(result, lambda n: folder.trial(SEARCH, n).history())
        figures["curves"] = [("The search", searched)]
        if result.verdict and (evaluations := definition.config.evaluation.count) > 1:
            figures["curves"].append(("The finals", plots.finals_curves(result, evaluations)))
        figures["keys"] = list(search_plots.of_keys(effects, result)) if effects else []
        figures["limits"] = list(search_plots.trade_offs(result))
        if storage:
            study = optuna.load_study(study_name=SEARCH, storage=storage)
            figures["history"] = list(search_plots.history(study, result))
        figures["time"] = [("", plots.time_split(diagnosis.time_split(result)))]
    if folder.roads.exists() and result.state == "finished":
        roads = read_json(folder.roads)
        figures["map"] = list(plots.road_maps(roads))
        figures["time_space"] = list(diagrams(roads))
    return figures


def _conditions(result: Result) -> list[list[str]]:
    """Only where it says more than the verdict."""
    conditions = result.conditions
    if conditions[1:] or any(each.controllers[0].class_delay_s for each in conditions):
        return tables.conditions_rows(conditions, result.objective)
    return []


def _measures(result: Result) -> dict[str, dict[str, float]]:
    if not result.best or not result.best.measures:
        return {}
    baselines = {name: baseline.measures for name, baseline in result.baselines.items()}
    return {"winner": result.best.measures, **baselines}
