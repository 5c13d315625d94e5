"""One MLflow run, and what the server is known to have of it, so that nothing is sent twice."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from sweeps.storage.checkpoints import Row

_METRICS_PER_BATCH = 900
_LONGEST_TAG = 4000
_LONGEST_NAME = 240
NAME_TAG, PARENT_TAG = "mlflow.runName", "mlflow.parentRunId"


def as_key(key: str) -> str:
    """The user's keys, in the characters that MLflow takes."""
    return re.sub(r"[^\w.-]", "_", key)[:_LONGEST_NAME]


def as_name(name: str) -> str:
    return name[:_LONGEST_NAME]


class Run:
    """`found` is the run as MLflow's client gives it."""

    def __init__(self, client: Any, found: Any) -> None:
        self._client = client
        self.id: str = found.info.run_id
        self.status: str = found.info.status
        self.tags: dict[str, str] = dict(found.data.tags)
        self._params: set[str] = set(found.data.params)
        self._latest: dict[str, float] = dict(found.data.metrics)
        self._last_steps = {metric.key: metric.step for metric in found.data._metric_objs}

    def log(self, rows: Sequence[Row]) -> None:
        from mlflow.entities import Metric

        metrics = [
            Metric(key, value, int(row.time * 1000), row.steps)
            for row in rows
            for key, value in row.metrics.items()
            if row.steps > self._last_steps.get(key, -1)
        ]
        for start in range(0, len(metrics), _METRICS_PER_BATCH):
            batch = metrics[start : start + _METRICS_PER_BATCH]
            self._client.log_batch(self.id, metrics=batch)
            self._last_steps |= {metric.key: metric.step for metric in batch}
            self._latest |= {metric.key: metric.value for metric in batch}

    def set_figure(self, key: str, value: float | None, steps: int) -> None:
        """One that may change later. Of several values at a step, MLflow shows the latest."""
        if value is not None and value != self._latest.get(key):
            self._client.log_metric(self.id, key, value, step=steps)
            self._latest[key] = value

    def set_params(self, values: Mapping[str, Any]) -> None:
        """MLflow lets none change, so those that it has stand."""
        from mlflow.entities import Param

        texts = {as_key(key): str(value)[:_LONGEST_TAG] for key, value in values.items()}
        if new := {key: text for key, text in texts.items() if key not in self._params}:
            self._client.log_batch(self.id, params=[Param(*entry) for entry in new.items()])
            self._params |= new.keys()

    def set_tags(self, tags: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        texts = {key: value[:_LONGEST_TAG] for key, value in tags.items()}
        if new := {key: text for key, text in texts.items() if self.tags.get(key, "") != text}:
            self._client.log_batch(self.id, tags=[RunTag(*entry) for entry in new.items()])
            self.tags |= new

    def remove_tag(self, key: str) -> None:
        if key in self.tags:
            self._client.delete_tag(self.id, key)
            del self.tags[key]

    def set_status(self, status: str, ended: float | None = None) -> None:
        if status == self.status:
            return
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        else:
            self._client.set_terminated(self.id, status, int((ended or time.time()) * 1000))
        self.status = status
