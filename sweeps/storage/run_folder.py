"""This module lays out a sweep's run folder, locks it, and finds the sweeps in `output_dir`."""

import contextlib
import fcntl
import itertools
import json
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from sweeps.errors import BadInput
from sweeps.storage.checkpoints import TrialFiles
from sweeps.storage.files import DamagedFile, read_json, write_bytes, write_json, writing_to
from sweeps.storage.records import MetricsRow, TrialRecord

OWNER_VARIABLE = "SWEEPS_OWNER"
_LONGEST_OWNER_BYTES = 50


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
        """What Ray, SUMO and the trials printed."""
        self.terminal_log = path / "terminal.log"
        self.owner_file = path / "owner.json"
        self.stop_request = path / ".stop"
        self._lock = path / ".lock"
        self._waiting = path / ".waiting"

    @property
    def owner(self) -> str | None:
        """Return the user who began the sweep, or None if the folder does not say."""
        return self._ownership().get("owner")

    @property
    def started(self) -> float | None:
        """Return the Unix time at which the sweep got its owner, or None if it has none."""
        return self._ownership().get("started")

    @property
    def name(self) -> str:
        """Return the sweep's name, which is the folder's name without any `@OWNER` at its end."""
        return self.path.name.removesuffix(f"@{self.owner}")

    @property
    def name_with_owner(self) -> str:
        """Return the sweep's name in the form that tells it apart from other owners' sweeps."""
        return name_with_owner(self.name, self.owner)

    def for_owner(self, owner: str | None) -> "RunFolder":
        """Return the folder for `owner`'s sweep of this name: this one, or else `NAME@OWNER`."""
        own = self.beside(owner)
        return own if own.path.exists() or self.owner not in (None, owner) else self

    def beside(self, owner: str | None) -> "RunFolder":
        """Return the folder `NAME@OWNER`, for `owner`'s sweep if this folder is another's."""
        return RunFolder(self.path.with_name(name_with_owner(self.path.name, owner)))

    def set_owner(self, owner: str) -> None:
        """Record the sweep's owner and the present time, unless it has an owner already."""
        if self.owner is None:
            write_json(self.owner_file, {"owner": owner, "started": time.time()})

    def set_waiting(self, what: str | None) -> None:
        """Record what a queued sweep is waiting for, or with None that it is not waiting."""
        if what is None:
            self._waiting.unlink(missing_ok=True)
        else:
            write_bytes(self._waiting, what.encode())

    def waiting_for(self) -> str | None:
        """Return a phrase for what the running sweep is waiting for, or None if it is not."""
        with contextlib.suppress(FileNotFoundError):
            return self._waiting.read_bytes().decode() if self.is_running() else None
        return None

    def read_terminal_log(self, offset: int = 0) -> bytes:
        """Return the bytes of `terminal.log` from `offset` on, or none if there is no such file."""
        with contextlib.suppress(FileNotFoundError), self.terminal_log.open("rb") as file:
            file.seek(offset)
            return file.read()
        return b""

    def add_to_terminal_log(self, text: str) -> None:
        """Append text that the terminal has shown to `terminal.log`, if the disk allows."""
        with contextlib.suppress(OSError), self.terminal_log.open("ab") as file:
            file.write(text.encode(errors="replace"))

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
            self.set_waiting(None)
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

    def _ownership(self) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, DamagedFile):
            return read_json(self.owner_file)
        return {}


def current_owner() -> str:
    """Return the name under which this user's sweeps are listed: `SWEEPS_OWNER`, or the login."""
    names = (os.environ.get(variable) for variable in (OWNER_VARIABLE, "USER", "LOGNAME"))
    owner = next(filter(None, names), None) or psutil.Process().username()
    if not owner.isprintable() or {*"/="} & {*owner} or len(owner.encode()) > _LONGEST_OWNER_BYTES:
        raise BadInput(
            f"The owner {owner!r} cannot be part of a folder's name. Set {OWNER_VARIABLE} to a "
            "short name without / or =."
        )
    return owner


def name_with_owner(name: str, owner: str | None) -> str:
    """Return `NAME@OWNER`, or just the name of a sweep that has no owner."""
    return f"{name}@{owner}" if owner else name


def take_folder(usual: RunFolder, owner: str, holds_other_sweep: bool = False) -> RunFolder:
    """Return the folder for a submitted sweep, and mark it as `owner`'s.

    That is the `usual` folder for the sweep's name, unless another owner's sweep is there. A folder
    of an earlier release has no owner, and counts as another's if it `holds_other_sweep`.
    While that folder's sweep runs, it stays without an owner, and its lock refuses the submission.
    """
    with writing_to(output := usual.path.parent):
        output.mkdir(parents=True, exist_ok=True)
        with FileLock(output / ".owners.lock"):  # Two jobs may want the same name at once.
            is_taken = holds_other_sweep and usual.owner is None
            folder = usual.beside(owner) if is_taken else usual.for_owner(owner)
            if not folder.is_running():
                folder.set_owner(owner)
    return folder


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


def all_sweeps(output_dir: str) -> list[RunFolder]:
    """Return the run folder of every sweep in `output_dir`, the most recently active first.

    Unlike `find_sweeps`, this includes sweeps that have no `result.json`. A sweep has none while it
    waits for its first node, or if the cluster has refused it.
    """

    def last_active(folder: RunFolder) -> float:
        if folder.result.exists():
            return folder.result.stat().st_mtime
        return time.time() if folder.is_running() else folder.started or 0

    owned = (RunFolder(path.parent) for path in output_folder(output_dir).glob("*/owner.json"))
    without_result = [folder for folder in owned if not folder.result.exists()]
    return sorted(without_result + find_sweeps(output_dir), key=last_active, reverse=True)


def find_sweep(name: str | None, output_dir: str, needs_result: bool = True) -> RunFolder:
    """Return the run folder of the sweep with this name or path, or the latest for None.

    The name may be written `NAME@OWNER`. Sweeps without a result count only if none is needed.
    That is so for the commands that stop or delete, which also refuse a name that is both the path
    of one sweep and the name of another.

    Raises:
        BadInput: There is no such sweep, or the name could mean several.
    """
    at_path = RunFolder(Path(os.path.abspath(name))) if name else None
    if at_path and needs_result and at_path.result.is_file():
        return at_path
    folders = find_sweeps(output_dir) if needs_result else all_sweeps(output_dir)
    found = named(name, folders) if name else folders[:1]
    if at_path and not needs_result and (at_path.result.is_file() or at_path.owner):
        found = [at_path, *(each for each in found if not each.path.samefile(at_path.path))]
    if found[1:]:
        names = [folder.name_with_owner for folder in found]
        if found[0] is at_path or name in names or len(set(names)) < len(names):
            names = [str(folder.path) for folder in found]  # `NAME@OWNER` would be ambiguous too.
        raise ask_which(str(name), names)
    if found:
        return found[0]
    known = ", ".join(folder.path.name for folder in folders[:10])
    raise BadInput(
        f"There is no sweep {f'called {name} ' if name else ''}in {output_folder(output_dir)}. "
        + (f"It holds: {known}." if known else "Run one first, or pass output_dir=DIR.")
    )


def named(name: str, folders: Sequence[RunFolder]) -> list[RunFolder]:
    """Return those of the folders whose sweep is called `name`, with or without its owner."""
    return [folder for folder in folders if name in (folder.name, folder.name_with_owner)]


def ask_which(name: str, choices: Sequence[str]) -> BadInput:
    """Return the error for a name that several sweeps have, which lists how to name each."""
    return BadInput(f"Several sweeps are called {name}. Which one? Write {' or '.join(choices)}.")


def _try_lock(descriptor: int, kind: int) -> bool:
    """Try to take a file lock without waiting, and return whether that succeeded.

    `kind` is `fcntl.LOCK_EX` for an exclusive lock, or `fcntl.LOCK_SH` for a shared one.
    """
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
