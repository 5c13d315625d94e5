"""Running a sweep in its folder, and turning however it ends into a state and an exit status."""

import contextlib
import sqlite3
import traceback
from collections.abc import Iterator

from optuna.exceptions import StorageInternalError
from sqlalchemy.exc import SQLAlchemyError

from sweeps.driver.noise import noise_to
from sweeps.driver.preflight import CheckedSweep
from sweeps.driver.stopping import Stopped, StopWatch
from sweeps.driver.sweep import Sweep
from sweeps.errors import DISK_ERRORS, BadInput, SweepFailed
from sweeps.store.files import Damaged
from sweeps.store.identity import adopt
from sweeps.store.result import Result
from sweeps.store.run_folder import RunFolder
from sweeps.tracking import make_recorders


def run_sweep(checked: CheckedSweep, stop: StopWatch, command: str) -> tuple[str, int]:
    """Returns the state and the exit status. `command` is what the user types to resume."""
    definition, problem, folder = checked.definition, checked.problem, checked.folder
    with _storage_errors(folder), folder.locked():
        sweep_id = adopt(folder, definition, checked.digest)
        result = Result(folder.path.name, sweep_id, problem.objective)
        with contextlib.suppress(FileNotFoundError, Damaged):
            if (earlier := Result.load(folder.result)).id == sweep_id:
                result.plan, result.usage = earlier.plan, earlier.usage
        result.scenario = f"{problem.name}: {checked.inspection['summary']}"
        result.warnings = list(checked.inspection["warnings"])
        with noise_to(folder.log) as terminal:
            recorders = make_recorders(definition, folder, terminal, command)
            sweep = Sweep(definition, problem, folder, result, recorders, stop)
            status = 0
            try:
                with _storage_errors(folder):
                    sweep.run()
                result.state = "finished"
            except Stopped as stopped:
                result.state, result.error, status = "stopped", str(stopped), stopped.status
            except BadInput:
                raise
            except Exception as error:
                traceback.print_exc()
                known = isinstance(error, SweepFailed)
                cause = str(error) if known else f"{error!r}. The traceback is in {folder.log}."
                result.state, result.error, status = "failed", cause, 1
            result.time_left_s = result.expected_s = None
            for record in (*result.trials, *result.finals):
                record.running = False
            recorders.close(result)
    if result.state == "failed":
        raise SweepFailed(result.error)
    return result.state, status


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
