"""Weights & Biases: a run for each trial and baseline. Its key comes from its environment."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

from sweeps.config.sweep_config import SweepConfig
from sweeps.storage.files import read_json, write_json
from sweeps.storage.records import FAILED, UNFINISHED, Row, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking.background_sync import baseline_rows, run_name


class WandbTracker:
    name = "Weights & Biases"
    shortfall: Exception | None = None

    def __init__(self, definition: SweepConfig, folder: RunFolder) -> None:
        self._project, self._folder = definition.config.tracking.wandb_project, folder
        self._runs: dict[str, Any] = {}
        # Offline, W&B cannot say what it has, so that is kept here.
        self._receipts = folder.path / "wandb" / "sent.json"

    def open(self, result: Result) -> None:
        self._sweep, self._sweep_id = result.name, result.id
        self._sent: dict[str, int] = (
            read_json(self._receipts)["rows"] if self._receipts.exists() else {}
        )

    def send_trial(self, record: TrialRecord, closing: bool) -> None:
        rows = self._folder.history(record)
        self._log(record.label, run_name(record), record.params, rows)
        if record.label in self._runs and (closing or record.state != UNFINISHED):
            run = self._runs.pop(record.label)
            run.summary["state"] = record.state
            run.finish(exit_code=int(record.state == FAILED))

    def send_summary(self, result: Result) -> None:
        for name, baseline in result.baselines.items():
            label = baseline.label(name)
            self._log(label, label, baseline.rules, baseline_rows(baseline, result.budget.steps))
            if label in self._runs:
                self._runs.pop(label).finish()

    def _log(self, label: str, name: str, params: dict[str, Any], rows: Sequence[Row]) -> None:
        if not (new := rows[self._sent.get(label, 0) :]):
            return
        if label not in self._runs:
            self._runs[label] = self._start(label, name, params)
        for row in new:
            self._runs[label].log({"steps": row.steps, **row.metrics})
        self._sent[label] = len(rows)
        write_json(self._receipts, {"rows": self._sent})

    def _start(self, label: str, name: str, params: dict[str, Any]) -> Any:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        # The machine's record would hold the command line, and any password in it.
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
            # With only the variable set, W&B would still call home.
            mode=os.environ.get("WANDB_MODE"),  # type: ignore[arg-type]
            resume="allow",
            reinit="create_new",
            settings=quiet,
        )
        run.define_metric("*", step_metric="steps")
        return run
