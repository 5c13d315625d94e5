"""This module decides how a sweep looks in MLflow's UI: how its runs are nested, sorted and shown.

The sweep's link opens a saved view with the best run first, the searched values and the charts.
MLflow does not document the format of a saved view, so a browser test checks it. All functions here
are pure.
"""

import hashlib
import json
import re
import textwrap
from typing import Any, NamedTuple

from sweeps.config.search_space import Dimension, Params, Range, Space, describe
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.problems import Objective
from sweeps.report import text
from sweeps.report.next_steps import step_to_decide
from sweeps.search.ranking import fingerprint, rank_settings
from sweeps.storage.records import SEARCH, TrialRecord
from sweeps.storage.result import Result

VIEW_TAG = "mlflow.sharedViewState.sweep"
"""The tag of the experiment that holds the saved view."""
ORDER = "order"
"""The metric that holds a run's position in the table."""

_LONGEST_NAME = 240
_MARKDOWN = r"[\\`*~\[\]<>&]|(?<![^\W_])_|_(?![^\W_])"
"""This matches the characters that Markdown would read as markup within a paragraph."""


class ParentRun(NamedTuple):
    """A ParentRun identifies the top-level MLflow run that represents a setting.

    Finals and replicates are nested under it. If the setting has a single trial, it is that trial's
    run (`is_a_trial`). Otherwise it is an extra run.
    """

    label: str
    name: str
    params: Params
    is_a_trial: bool


def parent_run_of(definition: SweepConfig, params: Params, trial: int | None) -> ParentRun:
    """Return the label and name of the top-level MLflow run for these searched values.

    It is the run of trial number `trial` if that is given and the sweep has no replicates.
    Otherwise it is an extra run that stands for the values.
    """
    setting = setting_of(params)
    values = describe(setting)
    if trial is not None and not definition.is_replicated:
        return ParentRun(f"trial {trial}", f"trial {trial} {values}".strip(), setting, True)
    name = f"the defaults {values}".strip() if setting == definition.defaults else values
    digest = hashlib.sha256(fingerprint(setting).encode()).hexdigest()[:12]
    return ParentRun(f"setting {digest}", name, setting, False)


def parent_run_above(definition: SweepConfig, record: TrialRecord) -> ParentRun | None:
    """Return the MLflow run under which a training run is nested, or None if it is top-level.

    A training run of the finals, or a trial in a sweep with replicates, is nested under the run
    that stands for its searched values.
    """
    if record.stage != SEARCH:
        return parent_run_of(definition, record.params, record.of_trial)
    return parent_run_of(definition, record.params, None) if definition.is_replicated else None


def order(definition: SweepConfig, result: Result) -> list[str]:
    """Return the top-level runs' labels in display order: finalists, baselines, other settings.

    Fine-tuning comes first if it gave the policy, and otherwise last.
    """
    finalists = result.verdict.settings if result.verdict else ()
    first = [(finalist.params, finalist.trial) for finalist in finalists]
    if result.best and not first:
        first = [(result.best.params, result.best.trial)]
    settings = rank_settings(definition, result.trials, result.objective)
    finetune = result.finetune
    labels = [
        *([finetune.label] if finetune and finetune.delivered_after else []),
        *(parent_run_of(definition, params, trial).label for params, trial in first),
        *(baseline.label(name) for name, baseline in result.baselines.items()),
        *(parent_run_of(definition, each.params, each.best_trial).label for each in settings),
        *([finetune.label] if finetune else []),
    ]
    return list(dict.fromkeys(labels))


def description(definition: SweepConfig, result: Result) -> str:
    """Return a finished sweep's recommendation as Markdown, in which users' names stay text."""
    paragraphs = [" ".join(text.recommendation_sentences(result))]
    paragraphs += result.recommendation.notes if result.recommendation else ()
    step = step_to_decide(result, definition)
    paragraphs += [step.purpose] if step else []
    escaped = (re.sub(_MARKDOWN, lambda match: f"&#{ord(match[0])};", each) for each in paragraphs)
    return "\n\n".join([*escaped, *([textwrap.indent(step.command, "    ")] if step else [])])


def runs_link(server: str, experiment_id: str) -> str:
    """Return the URL that opens an experiment's runs in the sweep's saved view."""
    return (
        f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs"
        "?workflowType=machine_learning&viewStateShareKey=sweep"
    )


def view_state(definition: SweepConfig, objective: Objective, is_ordered: bool) -> str:
    """Return the saved view as JSON: the table's sort order and columns, and the charts.

    Runs are sorted by the `ORDER` metric if the sweep has set it (`is_ordered`), and until then by
    their latest evaluation.
    """
    metric, searched = f"eval/{objective.metric}", list(map(as_key, definition.space))
    charts: list[dict[str, Any]] = [_line_chart(metric), _line_chart("train/reward")]
    if searched:
        axes = list(map(as_key, shown_params(definition.space)))
        charts.insert(1, {"type": "PARALLEL", "selectedParams": axes, "selectedMetrics": [metric]})
    if definition.finetunes:
        charts.insert(0, _line_chart(f"finetune/{objective.metric}"))
    finals = [f"metrics.`finals/{objective.metric}`"] if definition.has_finals else []
    shared = {"deleted": False, "isGenerated": False, "metricSectionId": "sweep"}
    return json.dumps(
        {
            "orderByKey": f"metrics.`{ORDER if is_ordered else metric}`",
            "orderByAsc": is_ordered or objective.direction == "min",
            "selectedColumns": [
                *finals,
                f"metrics.`{metric}`",
                *(f"params.`{key}`" for key in searched),
                "tags.`state`",
            ],
            "runsHiddenMode": "FIRST_20_RUNS",
            "isAccordionReordered": True,  # Otherwise the sections are sorted by name.
            "compareRunCharts": [
                {**chart, **shared, "uuid": f"sweep-{index}"} for index, chart in enumerate(charts)
            ],
            "compareRunSections": [
                {
                    "uuid": "sweep",
                    "name": "Sweep",
                    "display": True,
                    "isReordered": True,
                    "deleted": False,
                    "isGenerated": False,
                    "columns": 2,
                }
            ],
        }
    )


def shown_params(space: Space) -> list[str]:
    """Return the names of the MLflow parameters that the parallel coordinates chart shows.

    That chart's axes are linear, so a key on a log scale is shown by an extra `log10.` parameter.
    """
    return [f"log10.{key}" if is_log(each) else key for key, each in space.items()]


def is_log(dimension: Dimension) -> bool:
    """Return whether a searched dimension is a range on a logarithmic scale."""
    return isinstance(dimension, Range) and dimension.log


def as_key(key: str) -> str:
    """Return a key as a valid name for an MLflow parameter or tag, in characters and length."""
    return re.sub(r"[^\w.-]", "_", key)[:_LONGEST_NAME]


def as_name(name: str) -> str:
    """Return a run's name, cut to a length that MLflow accepts."""
    return name[:_LONGEST_NAME]


def _line_chart(metric: str) -> dict[str, Any]:
    """Return the saved view's entry for a line chart of a metric against steps."""
    return {
        "type": "LINE",
        "metricKey": metric,
        "selectedMetricKeys": [metric],
        "xAxisKey": "step",
        "scaleType": "linear",
        "xAxisScaleType": "linear",
        "lineSmoothness": 0,
    }
