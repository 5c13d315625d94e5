"""This module records a sweep in MLflow, as an experiment with one run for each trial.

A trial keeps its run when it is resumed. Finals, fine-tuning, baselines and replicated settings get
runs too. A sweep can be sent while it runs, or afterwards from its run folder.
"""

import contextlib
import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sweeps.config.keys import flatten, marked
from sweeps.config.schema import Role
from sweeps.config.search_space import Params, describe
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from sweeps.report import text
from sweeps.storage.definition import as_yaml, installed_versions
from sweeps.storage.policy import RLLIB_KIND, read_policy, save_policy
from sweeps.storage.recommendation import POLICY
from sweeps.storage.records import (
    COMPLETE,
    FAILED,
    PRUNED,
    SEARCH,
    UNFINISHED,
    MetricsRow,
    TrialRecord,
)
from sweeps.storage.result import MlflowIds, Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking import mlflow_database, mlflow_model, mlflow_view
from sweeps.tracking.background_sync import baseline_rows, finetuning_rows, run_name
from sweeps.tracking.mlflow_view import ORDER, VIEW_TAG, as_key, as_name

_METRICS_PER_BATCH = 900
_LONGEST_TAG = 4000
NAME_TAG, PARENT_TAG = "mlflow.runName", "mlflow.parentRunId"
POLICY_TAG = "winner.policy"
"""This tag of the starred run says which training run its policy comes from."""
_DESCRIPTION_TAG = "mlflow.note.content"

_STATUSES = {COMPLETE: "FINISHED", PRUNED: "FINISHED", FAILED: "FAILED"}
_PLACEMENT = ("node", "host", "gpu", "uuid", "device")
_WINNER_PREFIX = "★ winner: "
_RESERVED_TAGS = (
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
_RESERVED_PREFIXES = ("mlflow.", "version.", "winner.", "learner")


class MlflowRun:
    """An MlflowRun writes to one MLflow run, and sends nothing that the server already has.

    `run` is the run as MLflow's client returns it, and tells what the server has at the start.
    """

    def __init__(self, client: Any, run: Any) -> None:
        self._client = client
        self.id: str = run.info.run_id
        self.status: str = run.info.status
        self.tags: dict[str, str] = dict(run.data.tags)
        self._params: set[str] = set(run.data.params)
        self._latest: dict[str, float] = dict(run.data.metrics)
        self._last_steps = mlflow_database.latest_steps(run)

    def log(self, rows: Sequence[MetricsRow]) -> None:
        """Log, in batches, the values in these rows that lie beyond each metric's last step."""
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

    def set_metric(self, key: str, value: float | None, steps: int) -> None:
        """Log a single value that may be revised later, unless it is None or unchanged.

        Of several values at the same step, MLflow shows the latest.
        """
        if value is not None and value != self._latest.get(key):
            self._client.log_metric(self.id, key, value, step=steps)
            self._latest[key] = value

    def set_params(self, values: Mapping[str, Any]) -> None:
        """Log the parameters that the run lacks. MLflow does not allow the others to change."""
        from mlflow.entities import Param

        texts = {as_key(key): str(value)[:_LONGEST_TAG] for key, value in values.items()}
        if new := {key: each for key, each in texts.items() if key not in self._params}:
            self._client.log_batch(self.id, params=[Param(*entry) for entry in new.items()])
            self._params |= new.keys()

    def set_tags(self, tags: Mapping[str, str]) -> None:
        """Set the tags whose values have changed. A missing tag counts as empty."""
        from mlflow.entities import RunTag

        if new := self.changed_tags(tags):
            self._client.log_batch(self.id, tags=[RunTag(*entry) for entry in new.items()])
            self.tags |= new

    def changed_tags(self, tags: Mapping[str, str]) -> dict[str, str]:
        """Return those of `tags` that the run lacks or has otherwise, cut to MLflow's length."""
        texts = {key: value[:_LONGEST_TAG] for key, value in tags.items()}
        return {key: each for key, each in texts.items() if self.tags.get(key, "") != each}

    def remove_tag(self, key: str) -> None:
        """Delete a tag if the run has it."""
        if key in self.tags:
            self._client.delete_tag(self.id, key)
            del self.tags[key]

    def set_status(self, status: str, ended: float | None = None) -> None:
        """Set the run's status. Any but RUNNING ends the run, at the time `ended` or at present."""
        if status == self.status:
            return
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        else:
            self._client.set_terminated(self.id, status, int((ended or time.time()) * 1000))
        self.status = status


class MlflowTracker:
    """An MlflowTracker is the `Tracker` that sends a sweep to an MLflow server or database."""

    name = "MLflow"
    partial_error: Exception | None = None

    def __init__(self, definition: SweepConfig, folder: RunFolder) -> None:
        self._definition, self._folder = definition, folder
        self._runs: dict[str, MlflowRun] = {}
        self._experiment: str | None = None

    def open(self, result: Result) -> None:
        """Connect, create or restore the sweep's experiment, and find its existing runs."""
        uri, output = self._definition.config.tracking.uri, self._folder.path.parent
        self._client = client = mlflow_database.open_client(uri, output)
        self._sweep_id, self._metric = result.id, result.objective.metric
        self._network = result.scenario_name
        self._versions = {f"version.{name}": each for name, each in installed_versions().items()}
        tags = flatten(self._definition.config.tracking.tags, whole=())
        self._user_tags = {as_key(key): str(value) for key, value in tags.items()}
        experiment = client.get_experiment_by_name(result.name)
        if experiment is None:
            local = (output / mlflow_database.ARTIFACTS / result.id).as_uri()
            location = None if uri and mlflow_database.is_server(uri) else local
            experiment = client.get_experiment(client.create_experiment(result.name, location))
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        self._experiment = experiment.experiment_id
        self._set_view(result, is_ordered=False)
        self._tag_experiment("mlflow.experimentKind", "custom_model_development")
        self._runs = self._find_runs()

    def send_trial(self, record: TrialRecord, closing: bool) -> None:
        """Bring the metrics, tags, status and parameters of a started trial's run up to date.

        `closing` says that the sweep is ending, so that an unfinished trial's run is marked KILLED.
        """
        if record.started is None:
            return
        status = _STATUSES.get(record.state, "KILLED" if closing else "RUNNING")
        tags = {"state": record.state, "error": record.error or "", "node": record.node or ""}
        tags["disqualified"] = record.disqualified or ""
        for rank, learner in enumerate(record.learners):
            tags |= {f"learner{rank}.{key}": str(learner[key]) for key in _PLACEMENT}
        tags[NAME_TAG] = as_name(run_name(record))
        if parent := mlflow_view.parent_run_above(self._definition, record):
            if not parent.is_a_trial:
                self._ensure_run(parent.label, parent.name, "setting", record.started)
            tags |= {PARENT_TAG: self._runs[parent.label].id} if parent.label in self._runs else {}
        kind = "trial" if record.stage == SEARCH else "final"
        run = self._ensure_run(record.label, run_name(record), kind, record.started)
        if run.status != status or status == "RUNNING":
            run.log(self._folder.history(record))
        for key, value in record.measures.items() if record.rescored else ():
            run.set_metric(f"eval/{key}", value, record.evaluated_steps)
        run.set_tags(tags)
        run.set_status(status, record.ended)
        run.set_metric(f"finals/{self._metric}", record.finals_objective, record.steps)
        self._send_config(run, record)

    def send_summary(self, result: Result) -> None:
        """Send the baselines and fine-tuning to MLflow and, once the sweep has ended, its outcome.

        The outcome is each setting's mean score, the sort order of the runs, and the winner. Runs
        that are still open are then ended.
        """
        now, steps = time.time(), result.budget.steps
        for name, baseline in result.baselines.items():
            run = self._ensure_run(baseline.label(name), baseline.label(name), "baseline", now)
            run.log(baseline_rows(baseline, steps))
            for key, value in baseline.search_measures.items():  # It may have been scored again.
                run.set_metric(f"eval/{key}", value, steps)
            run.set_tags({"state": "baseline", "tuned": describe(baseline.tuned)})
            if result.verdict:
                run.set_metric(f"finals/{self._metric}", baseline.mean, steps)
            run.set_status("FINISHED", now)
        self._send_finetuning(result)
        if result.state == "running":
            return
        self._send_settings(result)
        self._send_order(result)
        if result.state == "finished" and result.best:
            with self._storing_files():
                self._send_outcome(result)
        for run in self._runs.values():  # Including finals that further trials made obsolete.
            if not self._folder.policy.exists():
                _remove_outcome(run)
            if run.status == "RUNNING":
                run.set_status("FINISHED" if run.tags["kind"] == "setting" else "KILLED", now)

    def ids(self) -> MlflowIds:
        """Return the ids of the experiment and its runs. The driver's thread calls this."""
        runs = list(self._runs.items())
        return MlflowIds(self._experiment, {label: run.id for label, run in runs})

    def _send_finetuning(self, result: Result) -> None:
        """Bring the run of fine-tuning up to date, if that stage has begun."""
        if (finetune := result.finetune) is None:
            return
        run = self._ensure_run(finetune.label, finetune.label, "finetune", time.time())
        trial = next(each for each in result.trials if each.number == finetune.trial)
        run.set_params(self._params(trial.params) | {"finetune.episodes": finetune.budget})
        run.log(finetuning_rows(finetune, self._metric))
        run.set_metric(f"eval/{self._metric}", finetune.curve[-1].objective, result.budget.steps)
        if result.policy and finetune.delivered_after:
            run.set_metric(f"finals/{self._metric}", result.policy.mean, result.budget.steps)
        run.set_tags({"state": COMPLETE if finetune.is_over else UNFINISHED})
        run.set_status("FINISHED" if finetune.is_over else "RUNNING")

    def _send_settings(self, result: Result) -> None:
        """Log each setting's mean objective, in the search and in the finals, to its MLflow run.

        A setting is one combination of searched values.
        """
        steps = result.budget.steps
        for setting in result.settings:
            if run := self._update_setting_run(setting.params, None):
                run.set_metric(f"eval/{self._metric}", setting.mean, steps)
                run.set_tags({"state": setting.state})
        is_fine_tuned = result.finetune and result.finetune.delivered_after
        for finalist in result.verdict.settings if result.verdict and not is_fine_tuned else ():
            if run := self._update_setting_run(finalist.params, finalist.trial):
                run.set_metric(f"finals/{self._metric}", finalist.mean, steps)

    def _update_setting_run(self, params: Params, trial: int | None) -> MlflowRun | None:
        """Return the top-level MLflow run for these searched values, or None if there is none.

        It is the run of trial number `trial` if that is given and the sweep has no replicates.
        Unless that run is a trial's own, its name and parameters are brought up to date first.
        """
        parent = mlflow_view.parent_run_of(self._definition, params, trial)
        if (run := self._runs.get(parent.label)) and not parent.is_a_trial:
            run.set_params(self._params(parent.params))
            run.set_tags({NAME_TAG: as_name(parent.name)})
        return run

    def _send_order(self, result: Result) -> None:
        """Log the `ORDER` metric that sorts MLflow's table of runs, and mark the winner's name.

        MLflow does not nest the runs of a sorted table, so children are placed just after their
        parent run.
        """
        labels = self._ordered_labels(result)
        positions = {self._runs[label].id: position for position, label in enumerate(labels, 1)}
        for run in self._runs.values():
            position = positions.get(run.tags.get(PARENT_TAG, run.id), len(positions) + 1)
            run.set_metric(ORDER, position + 0.5 if PARENT_TAG in run.tags else position, 0)
            name = run.tags[NAME_TAG].removeprefix(_WINNER_PREFIX)
            wins = result.state == "finished" and result.best and positions.get(run.id) == 1
            run.set_tags({NAME_TAG: as_name(_WINNER_PREFIX + name if wins else name)})
        self._set_view(result, is_ordered=True)

    def _set_view(self, result: Result, is_ordered: bool) -> None:
        """Store the layout of MLflow's table and charts as a saved view in the experiment's tags.

        The link that is printed for the sweep opens this view. With `is_ordered`, it sorts runs by
        the `ORDER` metric, and otherwise by their latest evaluation.
        """
        view = mlflow_view.view_state(self._definition, result.objective, is_ordered)
        self._tag_experiment(VIEW_TAG, view)

    def _tag_experiment(self, key: str, value: str) -> None:
        self._client.set_experiment_tag(self._experiment, key, value)

    def _send_outcome(self, result: Result) -> None:
        """Give the starred run the policy, the report, the recommendation and the recommended file.

        That run gets the `winner` tag, and all others lose it. The recommendation becomes its
        description, and the experiment's.
        """
        starred, folder = self._runs[self._ordered_labels(result)[0]], self._folder
        policy, recommendation = read_policy(folder.policy), result.recommendation
        description = mlflow_view.description(self._definition, result)
        tags = {
            "winner": f"{len(result.trials)} trials. {text.headline(result)}",
            "winner.recommended": recommendation.controller if recommendation else "",
            POLICY_TAG: f"{policy.origin.run}, weights {policy.weights.digest()}",
            _DESCRIPTION_TAG: description,
        }
        for run in self._runs.values():
            if run is not starred:
                _remove_outcome(run)
        if not starred.changed_tags(tags):
            return
        with tempfile.TemporaryDirectory() as name:
            save_policy(Path(name, POLICY), policy)  # An old policy's folder may hold secrets.
            Path(name, "recommendation.md").write_bytes(description.encode())
            self._client.log_artifacts(starred.id, name)
        recommended = folder.path / ((recommendation and recommendation.file) or POLICY)
        for file in (folder.report, recommended):
            if file.is_file() and file.resolve().is_relative_to(folder.path.resolve()):
                self._client.log_artifact(starred.id, str(file))
        if policy.weights.kind != RLLIB_KIND:
            mlflow_model.log_policy(self._client, starred.id, policy)
        self._tag_experiment(_DESCRIPTION_TAG, description[:_LONGEST_TAG])
        starred.set_tags(tags)

    def _ordered_labels(self, result: Result) -> list[str]:
        """Return the labels of the top-level runs in the table's order, the starred one first."""
        return [each for each in mlflow_view.order(self._definition, result) if each in self._runs]

    def _find_runs(self) -> dict[str, MlflowRun]:
        """Return the runs that the server has of this sweep, by label."""
        runs: dict[str, MlflowRun] = {}
        query = f"tags.sweep_id = '{self._sweep_id}'"
        token = None
        while True:
            page = self._client.search_runs([self._experiment], query, page_token=token)
            runs |= {run.data.tags["label"]: MlflowRun(self._client, run) for run in page}
            if not (token := page.token):
                return runs

    def _ensure_run(self, label: str, name: str, kind: str, started: float) -> MlflowRun:
        """Return the sweep's MLflow run with this label, such as "trial 3", creating it if needed.

        A new run gets the display `name`, the `kind` tag and the start time `started`.
        """
        if label not in self._runs:
            tags = {"sweep_id": self._sweep_id, "label": label, "kind": kind, **self._versions}
            started_ms = int(started * 1000)
            created = self._client.create_run(self._experiment, started_ms, tags, as_name(name))
            self._runs[label] = MlflowRun(self._client, created)
        run = self._runs[label]
        run.set_params({"network": self._network})
        run.set_tags(self._user_tags)
        return run

    def _params(self, params: Params) -> Params:
        """Return the MLflow parameters of a run: its config values and its searched `params`.

        A positive value of a key that is searched on a log scale also gets a `log10.` parameter.
        """
        definition = self._definition
        config = marked(definition.config, Role.LEARNING, Role.RULES, Role.REPLICATE)
        config = {key: value for key, value in config.items() if definition.is_in_effect(key)}
        code = {"scenario.env": definition.config.scenario.code}
        code["rllib.config"] = definition.config.rllib.config
        config |= {key: name for key, name in code.items() if name}
        shown = flatten(config, whole=()) | params | definition.values(params)
        for key, dimension in definition.space.items():
            if mlflow_view.is_log(dimension) and (params.get(key) or 0) > 0:
                shown[f"log10.{key}"] = round(math.log10(params[key]), 3)
        return shown

    def _send_config(self, run: MlflowRun, record: TrialRecord) -> None:
        """Log a trial's parameters and, once, its `config.yaml`."""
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
        """Catch an error in uploading files, and keep it in `partial_error`.

        A server's artifact store can be unreachable while the server works, and that must not hold
        up the metrics.
        """
        try:
            yield
            self.partial_error = None
        except Exception as error:
            self.partial_error = error


def _remove_outcome(run: MlflowRun) -> None:
    """Remove the winner's tags and description from a run that has them."""
    if "winner" in run.tags:
        for key in ("winner.recommended", POLICY_TAG, _DESCRIPTION_TAG, "winner"):
            run.remove_tag(key)


def check_tags(tags: Params) -> None:
    """Raise `BadInput` if one of the user's `tracking.tags` has a name that the sweep uses."""
    for key in map(as_key, flatten(tags, whole=())):
        if key in _RESERVED_TAGS or key.startswith(_RESERVED_PREFIXES):
            raise BadInput(f"tracking.tags.{key} is a tag of the sweep's own. Choose another name.")
