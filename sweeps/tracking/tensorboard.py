"""This module writes a sweep's metrics as TensorBoard event files in the run folder."""

import shutil
from collections.abc import Sequence

from sweeps.storage.records import MetricsRow, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking.background_sync import baseline_rows, finetuning_rows, run_name


class TensorBoardTracker:
    """A TensorBoardTracker is a `Tracker` that writes a folder for each trial and baseline."""

    name = "TensorBoard"
    partial_error: Exception | None = None

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._written: dict[str, int] = {}

    def open(self, result: Result) -> None:
        """Do nothing, since there is no server to connect to."""

    def send_trial(self, record: TrialRecord, closing: bool) -> None:
        """Append a trial's metrics that are not written yet to its TensorBoard event folder.

        `closing`, which says that the sweep is ending, makes no difference here.
        """
        self._write(run_name(record), self._folder.history(record))

    def send_summary(self, result: Result) -> None:
        """Write each baseline's measures as a horizontal line, and fine-tuning once it is over."""
        if (finetune := result.finetune) and finetune.is_over:
            self._write(finetune.label, finetuning_rows(finetune, result.objective.metric))
        for name, baseline in result.baselines.items():
            self._write(baseline.label(name), baseline_rows(baseline, result.budget.steps))

    def _write(self, name: str, rows: Sequence[MetricsRow]) -> None:
        """Append the rows that are not written yet to the event folder of the named run."""
        from tensorboardX import SummaryWriter

        folder = self._folder.path / "tensorboard" / name.replace("/", "_")[:120]
        if name not in self._written:
            shutil.rmtree(folder, ignore_errors=True)  # Replace an earlier invocation's events.
        start = self._written.setdefault(name, 0)
        if rows[start:]:
            # Files are named by the second, so two writes within one would overwrite each other.
            with SummaryWriter(str(folder), filename_suffix=f".{start:06}") as writer:
                for row in rows[start:]:
                    for key, value in row.metrics.items():
                        writer.add_scalar(key, value, row.steps, row.time)
            self._written[name] = len(rows)
