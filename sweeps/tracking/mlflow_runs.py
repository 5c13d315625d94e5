"""MLflow: an experiment for the sweep, and one run for each trial's whole life."""

import contextlib
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sweeps.config.definition import Definition
from sweeps.config.keys import as_flat, flatten, with_values
from sweeps.errors import BadInput
from sweeps.store.identity import as_yaml, versions
from sweeps.store.policy_folder import read_policy
from sweeps.store.result import COMPLETE, FAILED, PRUNED, SEARCH, Result, TrialRecord
from sweeps.store.run_folder import RunFolder
from sweeps.store.trial_files import Row
from sweeps.tracking import mlflow_store
from sweeps.tracking.mirror import baseline_rows, run_name
from sweeps.tracking.mlflow_view import VIEW_TAG, view_state

_PARAMETERS = (
    *("ppo.", "model.", "seed", "budget.steps"),
    *("scenario.decision_s", "scenario.observation", "scenario.reward"),
    *("scenario.acceleration_mps2", "scenario.safe_speed", "scenario.env"),
)
_STATUSES = {COMPLETE: "FINISHED", PRUNED: "FINISHED", FAILED: "FAILED"}
_PLACEMENT = ("node", "host", "gpu", "uuid", "device")
_METRICS_PER_BATCH = 900
_LONGEST_TAG = 4000


@dataclass
class _Run:
    """What the server is known to have."""

    id: str
    status: str
    tags: dict[str, str]
    last_steps: dict[str, int]


class MlflowRuns:
    name = "MLflow"
    shortfall: Exception | None = None

    def __init__(self, definition: Definition, folder: RunFolder) -> None:
        self._definition, self._folder = definition, folder
        self._runs: dict[str, _Run] = {}
        self._experiment: str | None = None

    def open(self, result: Result) -> None:
        uri, output = self._definition.config.tracking.uri, self._folder.path.parent
        self._client = client = mlflow_store.open_client(uri, output)
        self._sweep_id, self._metric = result.id, result.objective.metric
        self._versions = {f"version.{name}": version for name, version in versions().items()}
        experiment = client.get_experiment_by_name(result.name)
        if experiment is None:
            local = (output / mlflow_store.ARTIFACTS / result.id).as_uri()
            location = None if uri and mlflow_store.is_server(uri) else local
            experiment = client.get_experiment(client.create_experiment(result.name, location))
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        self._experiment = experiment.experiment_id
        view = view_state(list(self._definition.space), result.objective)
        client.set_experiment_tag(self._experiment, VIEW_TAG, view)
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
        run = self._runs.get(record.label)
        kind = "trial" if record.stage == SEARCH else "final"
        run = run or self._create(record.label, run_name(record), kind, record.started)
        if run.status != status or status == "RUNNING":
            self._log(run, self._folder.trial(record.stage, record.number).history(), tags)
            self._set_status(run, status, record.ended)
        if "recorded" not in run.tags:
            self._describe(run, record)

    def send_summary(self, result: Result) -> None:
        now, steps = time.time(), result.budget["steps"]
        for name, baseline in result.baselines.items():
            run = self._runs.get(name) or self._create(name, name, "baseline", now)
            rows = baseline_rows(result, name)
            if result.verdict:
                rows.append(Row(steps, now, {f"finals/{self._metric}": baseline["mean"]}))
            self._log(run, rows, {"state": "baseline"})
            self._set_status(run, "FINISHED", now)
        if result.state == "finished" and result.best:
            with self._storing_files():
                self._send_outcome(result)
        if result.state != "running":
            for run in self._runs.values():  # Also finals that a top-up has made obsolete.
                self._set_status(run, "KILLED" if run.status == "RUNNING" else run.status, now)

    def annotate(self, result: Result) -> None:
        result.mlflow_experiment_id = self._experiment or result.mlflow_experiment_id
        for record in (*result.trials, *result.finals):
            if run := self._runs.get(record.label):
                record.mlflow_run_id = run.id

    def _send_outcome(self, result: Result) -> None:
        """The policy and the report go to the run that the policy comes from."""
        origin = read_policy(self._folder.policy).origin
        sentence = result.verdict["sentence"] if result.verdict else ""
        for record in result.finals:
            if record.finals_objective is not None and (run := self._runs.get(record.label)):
                row = Row(
                    record.steps, time.time(), {f"finals/{self._metric}": record.finals_objective}
                )
                self._log(run, [row], {})
        outcome = f"{len(result.trials)} trials. {sentence}".strip()
        for label, run in self._runs.items():
            if label == origin["run"] and run.tags.get("winner") != outcome:
                self._client.log_artifacts(run.id, str(self._folder.policy), "policy")
                if self._folder.report.exists():
                    self._client.log_artifact(run.id, str(self._folder.report))
                self._client.set_experiment_tag(self._experiment, "mlflow.note.content", sentence)
                self._log(run, [], {"winner": outcome})
            elif label != origin["run"] and "winner" in run.tags:
                self._client.delete_tag(run.id, "winner")
                del run.tags["winner"]

    def _find_runs(self) -> dict[str, _Run]:
        runs, token = {}, None
        while True:
            page = self._client.search_runs(
                [self._experiment], f"tags.sweep_id = '{self._sweep_id}'", page_token=token
            )
            for run in page:
                last_steps = {metric.key: metric.step for metric in run.data._metric_objs}
                known = _Run(run.info.run_id, run.info.status, dict(run.data.tags), last_steps)
                runs[run.data.tags["label"]] = known
            if not (token := page.token):
                return runs

    def _create(self, label: str, name: str, kind: str, started: float) -> _Run:
        tags = {"sweep_id": self._sweep_id, "label": label, "kind": kind, **self._versions}
        created = self._client.create_run(self._experiment, int(started * 1000), tags, name[:240])
        run = self._runs[label] = _Run(created.info.run_id, "RUNNING", tags, {})
        return run

    def _describe(self, run: _Run, record: TrialRecord) -> None:
        from mlflow.entities import Param

        values = self._definition.values(record.params)
        values |= {} if record.seed is None else {"seed": record.seed}
        # The user's own keys, one by one, and only in the characters that MLflow takes.
        config = flatten(as_flat(self._definition.config), whole=()) | values | record.params
        shown = {
            re.sub(r"[^\w.-]", "_", key)[:240]: str(value)[:_LONGEST_TAG]
            for key, value in config.items()
            if key.startswith(_PARAMETERS) or key in record.params
        }
        params = [Param(*entry) for entry in shown.items()]
        self._client.log_batch(run.id, params=params)
        with self._storing_files():
            with contextlib.suppress(BadInput):  # An invalid combination has no resolved config.
                resolved = Definition(with_values(self._definition.config, values))
                self._client.log_text(run.id, as_yaml(resolved), "config.yaml")
            self._log(run, [], {"recorded": "config"})

    @contextlib.contextmanager
    def _storing_files(self) -> Iterator[None]:
        """A server's file store can be out of reach on its own. That must not hold up metrics."""
        try:
            yield
            self.shortfall = None
        except Exception as error:
            self.shortfall = error

    def _log(self, run: _Run, rows: Sequence[Row], tags: Mapping[str, str]) -> None:
        from mlflow.entities import Metric, RunTag

        metrics = [
            Metric(key, value, int(row.time * 1000), row.steps)
            for row in rows
            for key, value in row.metrics.items()
            if row.steps > run.last_steps.get(key, -1)
        ]
        for start in range(0, len(metrics), _METRICS_PER_BATCH):
            batch = metrics[start : start + _METRICS_PER_BATCH]
            self._client.log_batch(run.id, metrics=batch)
            run.last_steps |= {metric.key: metric.step for metric in batch}
        if new := {k: v for k, v in tags.items() if run.tags.get(k, "") != v}:
            self._client.log_batch(
                run.id, tags=[RunTag(k, v[:_LONGEST_TAG]) for k, v in new.items()]
            )
            run.tags |= new

    def _set_status(self, run: _Run, status: str, ended: float | None) -> None:
        if status == run.status:
            return
        if status == "RUNNING":
            self._client.update_run(run.id, status)
        else:
            self._client.set_terminated(run.id, status, int((ended or time.time()) * 1000))
        run.status = status
