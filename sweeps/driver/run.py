"""Running a sweep in its folder, and turning however it ends into a state and an exit status."""

import contextlib
import dataclasses
import logging
import sqlite3
import traceback
from collections.abc import Iterator

from optuna.exceptions import StorageInternalError
from sqlalchemy.exc import SQLAlchemyError

from sweeps.driver import dry_run
from sweeps.driver.inheritance import TAKEN, inherit
from sweeps.driver.noise import noise_to
from sweeps.driver.preflight import CheckedSweep
from sweeps.driver.retraction import Retractions, retract
from sweeps.driver.run_state import Books
from sweeps.driver.snapshots import Snapshots
from sweeps.driver.stop_requests import Stopped, StopRequests
from sweeps.driver.sweep import Sweep
from sweeps.driver.warm_start import keep_copies
from sweeps.errors import DISK_ERRORS, BadInput, SweepFailed
from sweeps.evaluation.controllers import Contest
from sweeps.logs import capture_messages
from sweeps.search.ledger_check import whole_ledger
from sweeps.search.trial_store import open_storage
from sweeps.storage.definition import Stored, adopt
from sweeps.storage.files import Damaged
from sweeps.storage.records import SEARCH
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder, job_id
from sweeps.store.versions import version_warnings
from sweeps.tracking import make_recorders


def run_sweep(
    checked: CheckedSweep, stop: StopRequests, command: str, retractions: Retractions
) -> tuple[str, int]:
    """Returns the state and the exit status. `command` is what the user types to resume."""
    problem, folder = checked.problem, checked.folder
    retractions.require_in(folder)
    with _storage_errors(folder), folder.locked():
        storage = whole_ledger(folder)
        stored = adopt(folder, checked.definition, checked.digest)
        dry_run.remember(folder, checked.definition, checked.digest, checked.check)
        snapshots = _snapshots(checked, stored, stop)
        found = checked.check.inspection
        contest = Contest(
            stored.definition, problem, checked.digest, found.episode_steps, found.ignores_seed
        )
        with noise_to(folder.log) as terminal, capture_messages(logging.WARNING, snapshots.warn):
            storage = storage or open_storage(folder.ledger)
            books = Books(folder, storage, contest, problem)
            if checked.earlier and not books.ledgers[SEARCH].note(TAKEN):
                inherit(books, checked.earlier, problem, checked.digest)
            keep_copies(checked.starts, folder.path)
            retract(books.ledgers[SEARCH], retractions)
            recorders = make_recorders(stored.definition, folder, terminal, command)
            with capture_messages(logging.INFO, recorders.note):
                sweep = Sweep(books, checked, snapshots, recorders, stop)
                state, cause, status = _outcome(sweep, folder)
                recorders.close(snapshots.ended(books.account(), state, cause))
    if state == "failed":
        raise SweepFailed(cause)
    return state, status


def _snapshots(checked: CheckedSweep, stored: Stored, stop: StopRequests) -> Snapshots:
    problem, folder = checked.problem, checked.folder
    earlier = blank = Result(
        folder.path.name, stored.id, problem.objective, stored.definition.budget
    )
    with contextlib.suppress(FileNotFoundError, Damaged):
        if (found := Result.load(folder.result)).id == stored.id:
            earlier = found
    opening = dataclasses.replace(
        blank,
        scenario=f"{problem.name}: {checked.check.inspection.summary}",
        warnings=(*checked.warnings, *version_warnings(stored.versions)),
        plan=earlier.plan,
        usage=earlier.usage,
        job=job_id(),
    )
    return Snapshots(opening, earlier.mlflow_ids, stop)


def _outcome(sweep: Sweep, folder: RunFolder) -> tuple[str, str | None, int]:
    """The state in which it ends, why, and the exit status."""
    try:
        with _storage_errors(folder):
            sweep.run()
    except Stopped as stopped:
        return "stopped", str(stopped), stopped.status
    except BadInput:
        raise
    except Exception as error:
        traceback.print_exc()
        known = isinstance(error, SweepFailed)
        return "failed", str(error) if known else f"{error!r}. The traceback is in {folder.log}.", 1
    return "finished", None, 0


@contextlib.contextmanager
def _storage_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, SQLAlchemyError, StorageInternalError) as error:
        cause: BaseException = error
        while not isinstance(cause, OSError | sqlite3.Error) and cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, OSError) and cause.errno not in DISK_ERRORS:
            raise
        way_out = (
            f"{folder.ledger.name} is damaged: restore it from a copy, or choose another name."
            if type(cause) is sqlite3.DatabaseError
            else "If the disk is full or read-only, mend that. Nothing saved is lost: "
            "the same command resumes the sweep."
        )
        raise SweepFailed(f"Cannot store results in {folder.path}: {cause}. {way_out}") from error
