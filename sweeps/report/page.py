"""`report.html`, one file that opens offline, and `trials.csv`. Made from the run folder alone."""

import base64
import csv
import io
import json
from typing import Any

import jinja2
import optuna
import plotly.offline

from sweeps.config.definition import Definition
from sweeps.config.space import short
from sweeps.config.winner import as_command
from sweeps.report import advice, diagnosis, plots, text
from sweeps.search.ledger import open_storage
from sweeps.store.files import read_json, write_bytes
from sweeps.store.identity import stored_definition
from sweeps.store.result import SEARCH, Result
from sweeps.store.run_folder import RunFolder

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("sweeps.report", "."), autoescape=True)
_TEMPLATES.filters["short"] = short


def write_report(folder: RunFolder, result: Result) -> None:
    definition = stored_definition(folder)
    headers, rows = _trials(definition, result)
    table = _csv(headers, rows)
    write_bytes(folder.path / "trials.csv", table)
    best = result.best
    page = _TEMPLATES.get_template("report.html").render(
        result=result,
        headline=text.headline(result) or "No trial has been evaluated yet.",
        progress=text.progress_line(result),
        plan=text.plan_line(result.plan) if result.plan else None,
        bottleneck=text.bottleneck_line(result),
        usage=text.usage_line(result),
        warnings=[
            *(advice.at_edges(definition.space, best["params"]) if best else ()),
            *result.warnings,
        ],
        command=as_command(definition.trial_config(best["params"])) if best else None,
        measures=_measures(result),
        figures={
            section: [(title, json.loads(figure.to_json())) for title, figure in figures]
            for section, figures in _figures(folder, result).items()
        },
        headers=headers,
        rows=rows,
        csv=base64.b64encode(table).decode(),
        plotly=plotly.offline.get_plotlyjs(),
    )
    write_bytes(folder.report, page.encode())


def _figures(folder: RunFolder, result: Result) -> dict[str, list[tuple[str, Any]]]:
    figures: dict[str, list[tuple[str, Any]]] = {}
    if result.best:
        figures["comparison"] = [("", plots.comparison(result))]
    if result.ranking():
        figures["curves"] = [
            ("", plots.curves(result, lambda n: folder.trial(SEARCH, n).history()))
        ]
        study = optuna.load_study(study_name=SEARCH, storage=open_storage(folder.ledger))
        figures["search"] = list(plots.search(study, result))
        figures["time"] = [("", plots.time_split(diagnosis.time_split(result)))]
    if folder.roads.exists() and result.state == "finished":
        figures["map"] = list(plots.road_maps(read_json(folder.roads)))
    return figures


def _measures(result: Result) -> dict[str, dict[str, float]]:
    if not result.best or "measures" not in result.best:
        return {}
    baselines = {name: baseline["measures"] for name, baseline in result.baselines.items()}
    return {"winner": result.best["measures"], **baselines}


def _trials(definition: Definition, result: Result) -> tuple[list[str], list[list[Any]]]:
    ranked = result.ranking()
    numbers = {trial.number for trial in ranked}
    rows = [
        [
            *(
                trial.number,
                text.state(trial),
                trial.objective,
                *trial.params.values(),
                trial.steps,
            ),
            round(trial.ended - trial.started) if trial.ended and trial.started else None,
            *(text.where(trial), trial.error),
        ]
        for trial in (*ranked, *(trial for trial in result.trials if trial.number not in numbers))
    ]
    first, last = (
        ["trial", "state", result.objective.metric],
        ["steps", "seconds", "where", "error"],
    )
    return [*first, *definition.space, *last], rows


def _csv(headers: list[str], rows: list[list[Any]]) -> bytes:
    def cell(value: Any) -> Any:
        # A spreadsheet would run text that starts like a formula.
        is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if is_formula else value

    output = io.StringIO()
    csv.writer(output).writerows([map(cell, row) for row in (headers, *rows)])
    return output.getvalue().encode()
