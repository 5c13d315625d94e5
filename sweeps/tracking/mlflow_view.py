"""The view that the MLflow link opens: best first, with the searched values and the charts.

MLflow does not document this format. A browser test holds it.

How a sweep's runs belong together in MLflow, and their order. Pure functions.
"""

import hashlib
import json
import re
from typing import Any, NamedTuple

from sweeps.config.search_space import Dimension, Params, Range, Space, describe
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.problems import Objective
from sweeps.search.ranking import fingerprint, rank_settings
from sweeps.storage.records import SEARCH, TrialRecord
from sweeps.storage.result import Result


class ParentRun(NamedTuple):
    """The run that stands for a setting: its one trial's, or else one of its own."""

    label: str
    name: str
    params: Params
    is_a_trial: bool


def parent_run_of(definition: SweepConfig, params: Params, trial: int | None) -> ParentRun:
    setting = setting_of(params)
    values = describe(setting)
    if trial is not None and not definition.is_replicated:
        return ParentRun(f"trial {trial}", f"trial {trial} {values}".strip(), setting, True)
    name = f"the defaults {values}".strip() if setting == definition.defaults else values
    digest = hashlib.sha256(fingerprint(setting).encode()).hexdigest()[:12]
    return ParentRun(f"setting {digest}", name, setting, False)


def parent_run_above(definition: SweepConfig, record: TrialRecord) -> ParentRun | None:
    """For a final or a replicate."""
    if record.stage != SEARCH:
        return parent_run_of(definition, record.params, record.of_trial)
    return parent_run_of(definition, record.params, None) if definition.is_replicated else None


def order(definition: SweepConfig, result: Result) -> list[str]:
    """The labels of the runs at the top level: the finalists, the baselines, and the rest."""
    placings = result.verdict.settings if result.verdict else ()
    first = [(placing.params, placing.trial) for placing in placings]
    if result.best and not first:
        first = [(result.best.params, result.best.trial)]
    settings = rank_settings(definition, result.trials, result.objective)
    labels = [
        *(parent_run_of(definition, params, trial).label for params, trial in first),
        *(baseline.label(name) for name, baseline in result.baselines.items()),
        *(parent_run_of(definition, each.params, each.best_trial).label for each in settings),
    ]
    return list(dict.fromkeys(labels))


VIEW_TAG = "mlflow.sharedViewState.sweep"
ORDER = "order"
"""The metric that holds a run's place in the table."""


def runs_link(server: str, experiment_id: str) -> str:
    return (
        f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs"
        "?workflowType=machine_learning&viewStateShareKey=sweep"
    )


def shown_params(space: Space) -> list[str]:
    """MLflow's parallel coordinates are linear, so a key on a log scale has a second parameter."""
    return [f"log10.{key}" if is_log(each) else key for key, each in space.items()]


def is_log(dimension: Dimension) -> bool:
    return isinstance(dimension, Range) and dimension.log


def view_state(definition: SweepConfig, objective: Objective, is_ordered: bool) -> str:
    """Until the sweep has put its runs in order, they go by their latest evaluation."""
    metric, searched = f"eval/{objective.metric}", list(map(as_key, definition.space))
    charts: list[dict[str, Any]] = [_line(metric), _line("train/reward")]
    if searched:
        axes = list(map(as_key, shown_params(definition.space)))
        charts.insert(1, {"type": "PARALLEL", "selectedParams": axes, "selectedMetrics": [metric]})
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
            "isAccordionReordered": True,  # Or the sections are sorted by name.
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


def _line(metric: str) -> dict[str, Any]:
    return {
        "type": "LINE",
        "metricKey": metric,
        "selectedMetricKeys": [metric],
        "xAxisKey": "step",
        "scaleType": "linear",
        "xAxisScaleType": "linear",
        "lineSmoothness": 0,
    }


_LONGEST_NAME = 240


def as_key(key: str) -> str:
    """The user's keys, in the characters that MLflow takes."""
    return re.sub(r"[^\w.-]", "_", key)[:_LONGEST_NAME]


def as_name(name: str) -> str:
    return name[:_LONGEST_NAME]
