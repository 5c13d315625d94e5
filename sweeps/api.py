"""Running a sweep from Python, and reading one."""

import functools
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sweeps.config.secrets import without_secrets
from sweeps.errors import BadInput, SweepFailed
from sweeps.report import dataframes
from sweeps.storage.definition import stored_definition
from sweeps.storage.old_formats import complete_result
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder, find_sweep
from traffic_env.scratch import Scratch

_BAD_INPUT = 2
_MAY_BE_READ = (0, 130, 143)
"""The exit statuses of a sweep that has finished or was stopped."""


class Sweep:
    """A run folder. Each table is read when it is first used; docs/python.md describes them."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._definition = folder, stored_definition(folder)
        self.path: Path = folder.path
        self.result: Result = complete_result(
            Result.load(folder.result), self._definition, folder.history
        )
        """The fields of `result.json`."""

    def __repr__(self) -> str:
        return f"<Sweep {self.result.name}: {self.result.state}, {len(self.result.trials)} trials>"

    @functools.cached_property
    def trials(self) -> pd.DataFrame:
        return _frame(dataframes.trials(self._definition, self.result))

    @functools.cached_property
    def finals(self) -> pd.DataFrame:
        return _frame(dataframes.finals(self._definition, self.result))

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        return _frame(dataframes.curves(self._folder, self.result))

    @functools.cached_property
    def episodes(self) -> pd.DataFrame:
        return _frame(dataframes.episodes(self._folder, self.result))


def load(sweep: str | os.PathLike[str] | None = None, output_dir: str = "runs") -> Sweep:
    """By its folder or its name. With neither, the latest one."""
    return Sweep(find_sweep(os.path.expanduser(sweep) if sweep else None, output_dir))


def run(*words: str) -> Sweep:
    """Run or resume a sweep, with the words that would follow `sweeps run`."""
    (sweep,) = _run(words, "--only-one")
    return sweep


def run_all(*words: str) -> list[Sweep]:
    """The same, for a command that gives several sweeps, such as one for each network."""
    return _run(words)


def _run(words: Sequence[str], *flags: str) -> list[Sweep]:
    """In a process of its own, since a driver takes over the signals, the output and Ray."""
    typed = shlex.join(["sweeps", "run", *map(without_secrets, words)])
    with Scratch() as scratch, (scratch / "errors").open("w+", errors="replace") as errors:
        outcome = scratch / "folders.json"
        command = [sys.executable, "-m", "sweeps", "run", *words, *flags]
        command += ["--folders-to", str(outcome), "--resume-with", typed]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, errors="replace"
        ) as driver:
            try:
                _relay(driver)
            except BaseException:
                driver.terminate()  # It saves its trials, so that the same call resumes it.
                _relay(driver)
                raise
        errors.seek(0)
        told, status = errors.read(), driver.returncode
        if status not in _MAY_BE_READ:
            message = told.removeprefix("Error: ").strip() or f"Its process ended with {status}."
            raise BadInput(message) if status == _BAD_INPUT else SweepFailed(message)
        print(told, end="", file=sys.stderr)
        folders = json.loads(outcome.read_text()) if outcome.exists() else []
    if not folders:
        raise SweepFailed("No sweep was begun.")
    return [Sweep(RunFolder(Path(folder))) for folder in folders]


def _relay(driver: subprocess.Popen[str]) -> None:
    """Through `sys.stdout`, which is where a notebook looks."""
    for line in driver.stdout or ():
        print(line, end="", flush=True)


def _frame(table: dataframes.TidyTable) -> pd.DataFrame:
    return pd.DataFrame(table.rows, columns=table.columns)
