"""The view that the MLflow link opens: best first, with the searched values and the charts.

MLflow does not document this format. A browser test holds it.
"""

import json
from collections.abc import Sequence
from typing import Any

from sweeps.problems import Objective

VIEW_TAG = "mlflow.sharedViewState.sweep"


def runs_link(server: str, experiment_id: str) -> str:
    return (
        f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs"
        "?workflowType=machine_learning&viewStateShareKey=sweep"
    )


def view_state(searched: Sequence[str], objective: Objective) -> str:
    metric = f"eval/{objective.metric}"
    charts: list[dict[str, Any]] = [_line(metric), _line("train/reward")]
    if searched:
        charts.insert(
            1, {"type": "PARALLEL", "selectedParams": searched, "selectedMetrics": [metric]}
        )
    shared = {"deleted": False, "isGenerated": False, "metricSectionId": "sweep"}
    return json.dumps(
        {
            "orderByKey": f"metrics.`{metric}`",
            "orderByAsc": objective.direction == "min",
            "selectedColumns": [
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
