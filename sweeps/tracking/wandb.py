"""This module sends a sweep's metrics to Weights & Biases (W&B).

W&B reads its API key from its own environment.
"""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

from sweeps.config.search_space import Params
from sweeps.config.sweep_config import SweepConfig
from sweeps.storage.files import read_json, write_json
from sweeps.storage.records import FAILED, UNFINISHED, MetricsRow, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking.background_sync import baseline_rows, finetuning_rows, run_name


class WandbTracker:
    """A WandbTracker is a `Tracker` that makes a W&B run for each trial and baseline."""

    name = "Weights & Biases"
    partial_error: Exception | None = None

    def __init__(self, definition: SweepConfig, folder: RunFolder) -> None:
        self._project, self._folder = definition.config.tracking.wandb_project, folder
        self._runs: dict[str, Any] = {}
        # In offline mode W&B cannot say which rows it has, so this file counts them.
        self._sent_file = folder.path / "wandb" / "sent.json"

    def open(self, result: Result) -> None:
        """Read from the run folder how many rows of each run have been sent before."""
        self._sweep, self._sweep_id = result.name, result.id
        file = self._sent_file
        self._sent: dict[str, int] = read_json(file)["rows"] if file.exists() else {}

    def send_trial(self, record: TrialRecord, closing: bool) -> None:
        """Log the trial's new metrics, and finish its run if the trial or the sweep has ended.

        `closing` says that the sweep is ending.
        """
        rows = self._folder.history(record)
        self._log(record.label, run_name(record), record.params, rows)
        if record.label in self._runs and (closing or record.state != UNFINISHED):
            run = self._runs.pop(record.label)
            run.summary["state"] = record.state
            run.finish(exit_code=int(record.state == FAILED))

    def send_summary(self, result: Result) -> None:
        """Log each baseline's measures as a horizontal line, and fine-tuning once it is over.

        Each gets a run of its own.
        """
        steps, baselines = result.budget.steps, result.baselines.items()
        runs = [
            (each.label(name), each.rules, baseline_rows(each, steps)) for name, each in baselines
        ]
        if (finetune := result.finetune) and finetune.is_over:
            runs.append((finetune.label, {}, finetuning_rows(finetune, result.objective.metric)))
        for label, params, rows in runs:
            self._log(label, label, params, rows)
            if label in self._runs:
                self._runs.pop(label).finish()

    def _log(self, label: str, name: str, params: Params, rows: Sequence[MetricsRow]) -> None:
        """Log a W&B run's unsent rows of metrics, and record on disk that they have been sent.

        `rows` is the run's whole history, and `label`, such as "trial 3", identifies the run. If it
        is not open yet, it is started with the display `name` and with `params` as its config.
        """
        if not (new := rows[self._sent.get(label, 0) :]):
            return
        if label not in self._runs:
            self._runs[label] = self._start_run(label, name, params)
        for row in new:
            self._runs[label].log({"steps": row.steps, **row.metrics})
        self._sent[label] = len(rows)
        write_json(self._sent_file, {"rows": self._sent})

    def _start_run(self, label: str, name: str, params: Params) -> Any:
        """Start or resume the W&B run with this label, and return it.

        `label`, such as "trial 3", determines the run's id within the sweep. `name` is its display
        name, and `params` becomes its config.
        """
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        # W&B's metadata on the machine would include the command line, and any password in it.
        quiet = wandb.Settings(
            silent=True, console="off", x_disable_meta=True, x_disable_stats=True, disable_git=True
        )
        run = wandb.init(
            project=self._project,
            group=self._sweep,
            name=name,
            id=hashlib.sha256(f"{self._sweep_id} {label}".encode()).hexdigest()[:16],
            config=params,
            dir=self._folder.path,
            # With only the environment variable set, W&B would still contact its server.
            mode=os.environ.get("WANDB_MODE"),  # type: ignore[arg-type]
            resume="allow",
            reinit="create_new",
            settings=quiet,
        )
        run.define_metric("*", step_metric="steps")
        return run
