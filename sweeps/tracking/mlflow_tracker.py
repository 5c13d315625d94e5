"""MLflow: an experiment for the sweep, and one run for each trial's whole life.

One MLflow run, and what the server is known to have of it, so that nothing is sent twice.

Sending a stored sweep to the MLflow database beside its folder.
"""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sweeps.config.keys import flatten, marked
from sweeps.config.schema import Role
from sweeps.config.search_space import Params, describe
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from sweeps.storage.definition import as_yaml, installed_versions, stored_definition
from sweeps.storage.old_formats import complete_result
from sweeps.storage.policy import read_policy
from sweeps.storage.records import COMPLETE, FAILED, PRUNED, SEARCH, Row, TrialRecord
from sweeps.storage.result import MlflowIds, Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking import mlflow_database, mlflow_view
from sweeps.tracking.background_sync import BackgroundSync, baseline_rows, run_name
from sweeps.tracking.mlflow_view import (
    ORDER,
    VIEW_TAG,
    ParentRun,
    as_key,
    as_name,
    is_log,
    parent_run_above,
    parent_run_of,
    view_state,
)

_METRICS_PER_BATCH = 900
_LONGEST_TAG = 4000
NAME_TAG, PARENT_TAG = "mlflow.runName", "mlflow.parentRunId"


class MlflowRun:
    """`found` is the run as MLflow's client gives it."""

    def __init__(self, client: Any, found: Any) -> None:
        self._client = client
        self.id: str = found.info.run_id
        self.status: str = found.info.status
        self.tags: dict[str, str] = dict(found.data.tags)
        self._params: set[str] = set(found.data.params)
        self._latest: dict[str, float] = dict(found.data.metrics)
        self._last_steps = mlflow_database.latest_steps(found)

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


_STATUSES = {COMPLETE: "FINISHED", PRUNED: "FINISHED", FAILED: "FAILED"}
_PLACEMENT = ("node", "host", "gpu", "uuid", "device")
_MARK = "★ winner: "
_OUR_TAGS = (
    "sweep_id",
    "label",
    "kind",
    "state",
    "error",
    "node",
    "disqualified",
    "winner",
    "recorded",
)
_OUR_PREFIXES = ("mlflow.", "version.", "learner")


def check_tags(tags: Params) -> None:
    for key in map(as_key, flatten(tags, whole=())):
        if key in _OUR_TAGS or key.startswith(_OUR_PREFIXES):
            raise BadInput(f"tracking.tags.{key} is a tag of the sweep's own. Choose another name.")


class MlflowTracker:
    name = "MLflow"
    shortfall: Exception | None = None

    def __init__(self, definition: SweepConfig, folder: RunFolder) -> None:
        self._definition, self._folder = definition, folder
        self._runs: dict[str, MlflowRun] = {}
        self._experiment: str | None = None

    def open(self, result: Result) -> None:
        uri, output = self._definition.config.tracking.uri, self._folder.path.parent
        self._client = client = mlflow_database.open_client(uri, output)
        self._sweep_id, self._metric = result.id, result.objective.metric
        self._network = result.scenario.partition(": ")[0]
        self._versions = {f"version.{name}": each for name, each in installed_versions().items()}
        tags = flatten(self._definition.config.tracking.tags, whole=())
        self._users_tags = {as_key(key): str(value) for key, value in tags.items()}
        experiment = client.get_experiment_by_name(result.name)
        if experiment is None:
            local = (output / mlflow_database.ARTIFACTS / result.id).as_uri()
            location = None if uri and mlflow_database.is_server(uri) else local
            experiment = client.get_experiment(client.create_experiment(result.name, location))
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        self._experiment = experiment.experiment_id
        self._set_view(result, is_ordered=False)
        client.set_experiment_tag(
            self._experiment, "mlflow.experimentKind", "custom_model_development"
        )
        self._runs = self._find_runs()

    def send_trial(self, record: TrialRecord, closing: bool) -> None:
        if record.started is None:
            return
        status = _STATUSES.get(record.state, "KILLED" if closing else "RUNNING")
        tags = {"state": record.state, "error": record.error or "", "node": record.node or ""}
        tags["disqualified"] = record.disqualified or ""
        for rank, learner in enumerate(record.learners):
            tags |= {f"learner{rank}.{key}": str(learner[key]) for key in _PLACEMENT}
        tags[NAME_TAG] = as_name(run_name(record))
        if parent := parent_run_above(self._definition, record):
            if not parent.is_a_trial:
                self._run(parent.label, parent.name, "setting", record.started)
            tags |= {PARENT_TAG: self._runs[parent.label].id} if parent.label in self._runs else {}
        kind = "trial" if record.stage == SEARCH else "final"
        run = self._run(record.label, run_name(record), kind, record.started)
        if run.status != status or status == "RUNNING":
            run.log(self._folder.history(record))
        for key, value in record.measures.items() if record.rescored else ():
            run.set_figure(f"eval/{key}", value, record.evaluated_steps)
        run.set_tags(tags)
        run.set_status(status, record.ended)
        run.set_figure(f"finals/{self._metric}", record.finals_objective, record.steps)
        self._describe(run, record)

    def send_summary(self, result: Result) -> None:
        now, steps = time.time(), result.budget.steps
        for name, baseline in result.baselines.items():
            run = self._run(baseline.label(name), baseline.label(name), "baseline", now)
            run.log(baseline_rows(baseline, steps))
            for key, value in baseline.search_measures.items():  # It may have been scored again.
                run.set_figure(f"eval/{key}", value, steps)
            run.set_tags({"state": "baseline", "tuned": describe(baseline.tuned)})
            run.set_figure(
                f"finals/{self._metric}", baseline.mean if result.verdict else None, steps
            )
            run.set_status("FINISHED", now)
        if result.state == "running":
            return
        self._send_settings(result)
        self._send_order(result)
        if result.state == "finished" and result.best:
            with self._storing_files():
                self._send_outcome(result)
        for run in self._runs.values():  # Also finals that a top-up has made obsolete.
            if not self._folder.policy.exists():
                run.remove_tag("winner")
            if run.status == "RUNNING":
                run.set_status("FINISHED" if run.tags["kind"] == "setting" else "KILLED", now)

    def ids(self) -> MlflowIds:
        """Called on the driver's thread."""
        runs = list(self._runs.items())
        return MlflowIds(self._experiment, {label: run.id for label, run in runs})

    def _send_settings(self, result: Result) -> None:
        """The run that stands for a setting has its means, in the search and in the finals."""
        steps = result.budget.steps
        for setting in result.settings:
            if run := self._of_setting(parent_run_of(self._definition, setting.params, None)):
                run.set_figure(f"eval/{self._metric}", setting.mean, steps)
                run.set_tags({"state": setting.state})
        for placing in result.verdict.settings if result.verdict else ():
            if run := self._of_setting(
                parent_run_of(self._definition, placing.params, placing.trial)
            ):
                run.set_figure(f"finals/{self._metric}", placing.mean, steps)

    def _of_setting(self, parent: ParentRun) -> MlflowRun | None:
        if (run := self._runs.get(parent.label)) and not parent.is_a_trial:
            run.set_params(self._params(parent.params))
            run.set_tags({NAME_TAG: as_name(parent.name)})
        return run

    def _send_order(self, result: Result) -> None:
        """MLflow does not nest a sorted table, so children are put just after their parent."""
        labels = [
            each for each in mlflow_view.order(self._definition, result) if each in self._runs
        ]
        places = {self._runs[label].id: place for place, label in enumerate(labels, 1)}
        for run in self._runs.values():
            place = places.get(run.tags.get(PARENT_TAG, run.id), len(places) + 1)
            run.set_figure(ORDER, place + 0.5 if PARENT_TAG in run.tags else place, 0)
            name = run.tags[NAME_TAG].removeprefix(_MARK)
            wins = result.state == "finished" and result.best and places.get(run.id) == 1
            run.set_tags({NAME_TAG: as_name(_MARK + name if wins else name)})
        self._set_view(result, is_ordered=True)

    def _set_view(self, result: Result, is_ordered: bool) -> None:
        view = view_state(self._definition, result.objective, is_ordered)
        self._client.set_experiment_tag(self._experiment, VIEW_TAG, view)

    def _send_outcome(self, result: Result) -> None:
        """The policy and the report go to the run that the policy comes from."""
        origin = read_policy(self._folder.policy).origin
        sentence = result.verdict.sentence if result.verdict else ""
        outcome = f"{len(result.trials)} trials. {sentence}".strip()
        for label, run in self._runs.items():
            if label == origin.run and run.tags.get("winner") != outcome:
                self._client.log_artifacts(run.id, str(self._folder.policy), "policy")
                if self._folder.report.exists():
                    self._client.log_artifact(run.id, str(self._folder.report))
                self._client.set_experiment_tag(self._experiment, "mlflow.note.content", sentence)
                run.set_tags({"winner": outcome})
            elif label != origin.run:
                run.remove_tag("winner")

    def _find_runs(self) -> dict[str, MlflowRun]:
        runs: dict[str, MlflowRun] = {}
        token = None
        while True:
            page = self._client.search_runs(
                [self._experiment], f"tags.sweep_id = '{self._sweep_id}'", page_token=token
            )
            runs |= {run.data.tags["label"]: MlflowRun(self._client, run) for run in page}
            if not (token := page.token):
                return runs

    def _run(self, label: str, name: str, kind: str, started: float) -> MlflowRun:
        """The run with this label, which is made if there is none."""
        if label not in self._runs:
            tags = {"sweep_id": self._sweep_id, "label": label, "kind": kind, **self._versions}
            made = self._client.create_run(
                self._experiment, int(started * 1000), tags, as_name(name)
            )
            self._runs[label] = MlflowRun(self._client, made)
        run = self._runs[label]
        run.set_params({"network": self._network})
        run.set_tags(self._users_tags)
        return run

    def _params(self, params: Params) -> Params:
        definition = self._definition
        config = marked(definition.config, Role.LEARNING, Role.RULES, Role.REPLICATE)
        if code := definition.config.scenario.code:
            config["scenario.env"] = code
        shown = flatten(config, whole=()) | params | definition.values(params)
        for key, dimension in definition.space.items():
            if is_log(dimension) and (params.get(key) or 0) > 0:
                shown[f"log10.{key}"] = round(math.log10(params[key]), 3)
        return shown

    def _describe(self, run: MlflowRun, record: TrialRecord) -> None:
        seed = {} if record.seed is None else {"seed": record.seed}
        run.set_params(self._params(record.params | seed))
        if "recorded" not in run.tags:
            with self._storing_files():
                with contextlib.suppress(BadInput):  # An invalid combination has no config.
                    config = self._definition.trial_config(record.params, record.seed)
                    self._client.log_text(run.id, as_yaml(SweepConfig(config)), "config.yaml")
                run.set_tags({"recorded": "config"})

    @contextlib.contextmanager
    def _storing_files(self) -> Iterator[None]:
        """A server's file store can be out of reach on its own. That must not hold up metrics."""
        try:
            yield
            self.shortfall = None
        except Exception as error:
            self.shortfall = error


def replay_to_mlflow(folder: RunFolder) -> None:
    """The caller holds the folder's lock. A sweep that records elsewhere is left alone."""
    definition, result = stored_definition(folder), Result.load(folder.result)
    if definition.config.tracking.uri is None:
        tracker = MlflowTracker(definition, folder)
        BackgroundSync(tracker).on_sweep_end(complete_result(result, definition, folder.history))
        result.with_mlflow_ids(tracker.ids()).save(folder.result)
