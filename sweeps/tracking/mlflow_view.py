"""The view that the MLflow link opens: best first, with the searched values and the charts.

MLflow does not document this format. A browser test holds it.
"""

import json
from typing import Any

from sweeps.config.search_space import Dimension, Interval, Space
from sweeps.config.sweep_config import Definition
from sweeps.problems import Objective
from sweeps.tracking.mlflow_run import as_key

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
    return isinstance(dimension, Interval) and dimension.log


def view_state(definition: Definition, objective: Objective, is_ordered: bool) -> str:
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
