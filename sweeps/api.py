"""This module runs sweeps from Python and reads their results."""

import functools
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from sweeps.config.secrets import without_secrets
from sweeps.errors import BadInput, SweepFailed
from sweeps.report import dataframes
from sweeps.report.stored_result import load_result
from sweeps.storage.definition import stored_definition
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder, find_sweep
from traffic_env.scratch import Scratch

if TYPE_CHECKING:
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

__all__ = ["BadInput", "Sweep", "SweepFailed", "load", "run", "run_all"]

_BAD_INPUT_STATUS = 2
_READABLE_STATUSES = (0, 130, 143)
"""The exit statuses of a sweep that has finished or was stopped."""


class Sweep:
    """A Sweep gives access to the results in a run folder, whether or not the sweep has finished.

    Get one from `sweeps.load` or `sweeps.run`. The tables `trials`, `finals`, `curves` and
    `episodes` are each built on first use and then cached. docs/python.md describes them.

    Args:
        folder: The run folder to read.

    Attributes:
        path: The path of the run folder.
        result: The fields of `result.json`, as they were when this object was created.

    Raises:
        BadInput: The folder's definition or result cannot be read.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._definition = folder, stored_definition(folder)
        self.path: Path = folder.path
        self.result: Result = load_result(folder)

    def __repr__(self) -> str:
        return f"<Sweep {self.result.name}: {self.result.state}, {len(self.result.trials)} trials>"

    @functools.cached_property
    def trials(self) -> pd.DataFrame:
        """Return a table with one row for each trial of the search.

        Returns:
            A DataFrame with the columns `trial`, `state`, `objective`, `start`, `steps`,
            `disqualified` and `error`. It also has a column for each searched key, and for each
            measure of the trial's latest evaluation.
        """
        return _to_dataframe(dataframes.trials(self._definition, self.result))

    @functools.cached_property
    def finals(self) -> pd.DataFrame:
        """Return a table with one row for each training run of the finals.

        Returns:
            A DataFrame with the same columns as `trials`, and also `of_trial`, `training_seed` and
            `finals_objective`.
        """
        return _to_dataframe(dataframes.finals(self._definition, self.result))

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """Return the learning curves, as a table with one row for each recorded value of a metric.

        Returns:
            A DataFrame with the columns `stage`, `trial`, `steps`, `metric` and `value`.
        """
        return _to_dataframe(dataframes.curves(self._folder, self.result))

    @functools.cached_property
    def episodes(self) -> pd.DataFrame:
        """Return a table with one row for each scored episode, apart from the trials' evaluations.

        Returns:
            A DataFrame with the columns `controller`, `stage`, `trial`, `tuned`, `traffic` and
            `traffic_seed`. It also has a column for each measure, and for each rule or traffic key
            whose value differs between episodes.
        """
        return _to_dataframe(dataframes.episodes(self._folder, self.result))


def load(sweep: str | os.PathLike[str] | None = None, output_dir: str = "runs") -> Sweep:
    """Load a sweep's results from its folder or its name.

    Args:
        sweep: The sweep's run folder or its name. By default, the most recently active sweep.
        output_dir: The folder in which to look for the named sweep, or for the most recent one.

    Returns:
        The sweep, which need not have finished.

    Raises:
        BadInput: There is no such sweep, or its files cannot be read.
    """
    return Sweep(find_sweep(os.path.expanduser(sweep) if sweep else None, output_dir))


def run(*arguments: "str | AlgorithmConfig") -> Sweep:
    """Run or resume a sweep, and return its results.

    The sweep runs in a separate process, whose output is printed. A keyboard interrupt stops the
    sweep, and the same call resumes it.

    Args:
        *arguments: The arguments that would follow `sweeps run`, such as `"sweep=smoke"`. An RLlib
            `AlgorithmConfig` among them stands for `rllib.config`.

    Returns:
        The sweep. Its `result.state` is `stopped` if `budget.minutes` ran out or `sweeps stop` was
        used.

    Raises:
        BadInput: The input is invalid, or the arguments produce several sweeps (see `run_all`).
        SweepFailed: The sweep could not go on, or none was started.
    """
    (sweep,) = _run(arguments, "--only-one")
    return sweep


def run_all(*arguments: "str | AlgorithmConfig") -> list[Sweep]:
    """Run or resume all the sweeps that the arguments produce, such as one for each network.

    The sweeps run one after another, in the way that `run` describes.

    Args:
        *arguments: The arguments that would follow `sweeps run`, as for `run`.

    Returns:
        The sweeps in the order in which they ran. If one was stopped, the list ends with it.

    Raises:
        BadInput: The input is invalid.
        SweepFailed: A sweep could not go on, or none was started.
    """
    return _run(arguments)


def _run(given: Sequence["str | AlgorithmConfig"], *flags: str) -> list[Sweep]:
    """Run `sweeps run` in a subprocess, and load the sweeps that it ran.

    The driver needs its own process, because it takes over the signal handlers, the standard output
    and Ray.
    """
    arguments = list(map(_as_argument, given))
    resume_command = shlex.join(["sweeps", "run", *map(without_secrets, arguments)])
    with Scratch() as scratch, (scratch / "errors").open("w+", errors="replace") as errors:
        folders_file = scratch / "folders.json"
        command = [sys.executable, "-m", "sweeps", "run", *arguments, *flags]
        command += ["--folders-to", str(folders_file), "--resume-with", resume_command]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, errors="replace"
        ) as driver:
            try:
                _forward_output(driver)
            except BaseException:
                driver.terminate()  # The driver saves its trials, so the same call resumes them.
                _forward_output(driver)
                raise
        errors.seek(0)
        stderr, status = errors.read(), driver.returncode
        if status not in _READABLE_STATUSES:
            message = (
                stderr.removeprefix("Error: ").strip() or f"The driver exited with status {status}."
            )
            raise BadInput(message) if status == _BAD_INPUT_STATUS else SweepFailed(message)
        print(stderr, end="", file=sys.stderr)
        folders = json.loads(folders_file.read_text()) if folders_file.exists() else []
    if not folders:
        raise SweepFailed("No sweep was started.")
    return [Sweep(RunFolder(Path(folder))) for folder in folders]


def _as_argument(given: "str | AlgorithmConfig") -> str:
    """Return an argument as text. An RLlib config is saved as a file for `rllib.config` to name."""
    if isinstance(given, str):
        return given
    from sweeps.rllib.config_file import save_config  # This imports RLlib.

    return f"rllib.config={save_config(given)}"


def _forward_output(driver: subprocess.Popen[str]) -> None:
    """Copy the driver's output to `sys.stdout`, which a notebook shows, until the output ends."""
    for line in driver.stdout or ():
        print(line, end="", flush=True)


def _to_dataframe(table: dataframes.TidyTable) -> pd.DataFrame:
    return pd.DataFrame(table.rows, columns=table.columns)
