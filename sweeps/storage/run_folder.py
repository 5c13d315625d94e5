"""This module lays out a sweep's run folder, locks it, and finds the sweeps in `output_dir`."""

import contextlib
import fcntl
import itertools
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from sweeps.errors import BadInput
from sweeps.storage.checkpoints import TrialFiles
from sweeps.storage.records import MetricsRow, TrialRecord


class RunFolder:
    """A RunFolder gives the path of each file of one sweep, and locks the folder for its driver.

    The stored files hold no absolute path into the folder, so the folder can be moved.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.result = path / "result.json"
        self.definition = path / "definition.json"
        self.config = path / "config.yaml"
        self.ledger = path / "ledger.db"
        self.scores = path / "scores.json"
        self.checked = path / "checked.json"
        """The result of the dry run."""
        self.roads = path / "roads.json"
        """The recorded episodes for the report's map."""
        self.policy = path / "policy"
        self.report = path / "report.html"
        self.log = path / "sweep.log"
        self.stop_request = path / ".stop"
        self._lock = path / ".lock"

    def trial(self, stage: str, number: int) -> TrialFiles:
        """Return the files of the training run with this number, in the search or the finals."""
        return TrialFiles(self.path / stage / str(number))

    def history(self, record: TrialRecord) -> list[MetricsRow]:
        """Return the metrics that a training run has recorded."""
        return self.trial(record.stage, record.number).history()

    def next_name(self) -> str:
        """Return an unused name for a sweep that extends this one, such as `NAME-2`."""
        names = (f"{self.path.name}-{number}" for number in itertools.count(2))
        return next(name for name in names if not self.path.with_name(name).exists())

    def baseline_file(self, name: str) -> Path:
        """Return the path of a tuned baseline's JSON file."""
        return self.path / baseline_file(name)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock during a block, so that only one driver runs the sweep.

        Any earlier stop request is removed. The kernel releases the lock when the process ends,
        even if it is killed.

        Raises:
            BadInput: The sweep is already running, or the folder cannot be written.
        """
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise BadInput(
                f"Cannot write to {self.path}: {error.strerror}. Choose another output_dir, or "
                "fix this one and run the same command again."
            ) from None
        try:
            if not _try_lock(lock, fcntl.LOCK_EX):
                time.sleep(0.2)  # `is_running` holds the lock for an instant.
            if not _try_lock(lock, fcntl.LOCK_EX):
                raise BadInput(
                    f"The sweep in {self.path} is already running. Follow it with `sweeps status`, "
                    "end it with `sweeps stop`, or choose another name."
                )
            self.stop_request.unlink(missing_ok=True)
            yield
        finally:
            os.close(lock)

    @contextlib.contextmanager
    def not_counting_as_activity(self) -> Iterator[None]:
        """Let a block rewrite `result.json` without making this sweep the latest one."""
        before = self.result.stat()
        yield
        os.utime(self.result, ns=(before.st_atime_ns, before.st_mtime_ns))

    def is_running(self) -> bool:
        """Return whether a driver holds the folder's lock."""
        try:
            with self._lock.open("rb") as lock:
                return not _try_lock(lock.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False


def baseline_file(name: str) -> str:
    """Return the path of a tuned baseline's JSON file, relative to the run folder."""
    return f"baselines/{name}.json"


def in_job_folder() -> bool:
    """Return whether the working directory is a Ray job's, which Ray may delete or replace."""
    return "working_dir_files" in Path.cwd().parts


def job_id() -> str | None:
    """Return the submission id of the Ray job that this process runs in, or None."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    return job.get("metadata", {}).get("job_submission_id")


def output_folder(output_dir: str) -> Path:
    """Return the absolute path of `output_dir`.

    In a Ray job, a relative path is taken from `~/traffic-sweeps`, since Ray may delete the job's
    working directory.
    """
    path = Path(os.path.expanduser(output_dir))
    if not path.is_absolute() and in_job_folder():
        return Path.home() / "traffic-sweeps" / path
    return Path(os.path.abspath(path))


def find_sweeps(output_dir: str) -> list[RunFolder]:
    """Return the sweeps in `output_dir` that have a result, the most recently active first."""
    results = output_folder(output_dir).glob("*/result.json")
    newest = sorted(results, key=lambda path: path.stat().st_mtime, reverse=True)
    return [RunFolder(path.parent) for path in newest]


def running_sweeps(output_dir: str) -> list[RunFolder]:
    """Return the running sweeps in `output_dir`, including those that have no result yet."""
    folders = (RunFolder(path.parent) for path in output_folder(output_dir).glob("*/.lock"))
    return [folder for folder in folders if folder.is_running()]


def find_sweep(name: str | None, output_dir: str) -> RunFolder:
    """Return the run folder of the sweep with this name or path, or the latest for None.

    Raises:
        BadInput: There is no such sweep.
    """
    if name and Path(name, "result.json").is_file():
        return RunFolder(Path(os.path.abspath(name)))
    folders = find_sweeps(output_dir)
    for folder in folders:
        if name in (None, folder.path.name):
            return folder
    known = ", ".join(folder.path.name for folder in folders[:10])
    raise BadInput(
        f"There is no sweep {f'called {name} ' if name else ''}in {output_folder(output_dir)}. "
        + (f"It holds: {known}." if known else "Run one first, or pass output_dir=DIR.")
    )


def _try_lock(descriptor: int, kind: int) -> bool:
    """Try to take a file lock without waiting, and return whether that succeeded.

    `kind` is `fcntl.LOCK_EX` for an exclusive lock, or `fcntl.LOCK_SH` for a shared one.
    """
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
