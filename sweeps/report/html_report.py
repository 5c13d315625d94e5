"""This module writes a sweep's `report.html` and its CSV files, from the run folder alone.

The report is a single file that opens offline.
"""

import base64
import re

import jinja2
from markupsafe import Markup

from sweeps.config.formatting import as_command
from sweeps.evaluation.verdict_text import display_name
from sweeps.report import advice, dataframes, next_steps, plots, result_tables, text
from sweeps.report.content import ReportContent
from sweeps.report.dataframes import as_csv
from sweeps.report.tables import trial_table
from sweeps.report.terms import Explainer
from sweeps.search.trial_store import open_verified_storage
from sweeps.storage.files import DamagedFile, write_bytes

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("sweeps.report", "."), autoescape=True)
"""The Jinja templates of the HTML pages. Every value that is put into one is escaped."""


def write_report(content: ReportContent) -> list[str]:
    """Write `report.html` and the CSV files into the run folder, and return any warnings.

    A part that cannot be made is left out, and a warning says why. A damaged ledger gives a warning
    too.
    """
    folder, result, definition = content.folder, content.result, content.definition
    try:
        open_verified_storage(folder)
    except DamagedFile as error:
        content.warnings.append(f"This report is valid, but the sweep cannot be resumed. {error}")
    csv_files = {
        "trials.csv": lambda: as_csv(*trial_table(definition, result, with_measures=True)),
        "curves.csv": lambda: dataframes.curves_csv(folder, result),
        "episodes.csv": lambda: as_csv(*dataframes.episodes(folder, result)),
    }
    written = {name: content.part(name, make) for name, make in csv_files.items()}
    for name, data in written.items():
        if data:
            write_bytes(folder.path / name, data)
    importances, objective, explainer = content.importances, result.objective, Explainer()
    timings = content.tables.get("timings")
    notes, warnings = text.notes_and_warnings([*result.warnings, *content.warnings])
    page = TEMPLATES.get_template("report.html").render(
        result=result,
        recommendation=result.recommendation,
        sentences=text.recommendation_sentences(result),
        first_step=next_steps.step_to_decide(result, definition),
        steps=list(next_steps.next_steps(result, definition, importances)),
        notes=notes,
        warnings=warnings,
        figures=content.figures,
        tables=content.tables,
        method=content.method,
        mapped=[display_name(name, objective) for name in content.mapped or ()],
        recorded_episodes=text.count(content.roads.get("episodes", 1), "episode"),
        keeps_timings=timings and result_tables.are_unchanged(timings),
        headline=text.headline(result) or "No trial has been evaluated yet.",
        findings=list(advice.findings(importances, definition, objective)) if importances else [],
        common_step=importances and advice.common_step(importances, definition),
        export_command=lambda trial: next_steps.export_command(result.name, trial, definition),
        run_off=text.run_off_line(result),
        finetuning=text.finetuning_line(result),
        most_curves=plots.MOST_CURVES,
        csv=base64.b64encode(written["trials.csv"] or b"").decode(),
        retrain=as_command(definition.trial_config(result.best.params)) if result.best else None,
        progress=text.progress_line(result),
        plan=text.plan_line(result.plan) if result.plan else None,
        usage=text.usage_line(result),
        bottleneck=text.bottleneck_line(result),
        speed_command=next_steps.speed_command(result, definition),
        new_terms=lambda section: explainer(_visible_text(section)),
    )
    write_bytes(folder.report, page.encode())
    return content.warnings


def _visible_text(section: str) -> str:
    """Return a section's text without its tags, and without the commands that it shows."""
    return Markup(re.sub(r"<pre>.*?</pre>|<[^>]*>", " ", section, flags=re.DOTALL)).unescape()
