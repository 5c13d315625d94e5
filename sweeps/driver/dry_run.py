"""Trying the scenario and the user's code once, before any trial does."""

import contextlib
import dataclasses
import math
import re
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sweeps.config.keys import is_user_key, with_values
from sweeps.config.schedule import evaluation_episodes
from sweeps.config.schema import UNNAMED, Config
from sweeps.config.search_space import Params, extremes
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from sweeps.problems import Inspection, Problem
from sweeps.problems.user_code.working_dir import UserCodeError
from sweeps.storage.files import DamagedFile, read_json, write_json
from sweeps.storage.run_folder import RunFolder
from sweeps.training.trainer import Trainer
from traffic_env.simulator import ProgressCallback

PATIENCE_S = 20.0
"""A cluster waits for the check, so the rest of a long episode is left to the baselines."""
_FORMAT = 3
"""Of `checked.json`. Earlier checks found less, so they are made again."""
_PROGRESS_EVERY_S = 5.0
_MOST_REHEARSALS = 4
_TOO_MUCH_EVALUATION = 3


@dataclass(frozen=True)
class DryRunResult:
    inspection: Inspection
    detour: Params
    """Searched values that the user's code ran with, where it failed with the first trial's."""

    def config(self, definition: SweepConfig) -> Config:
        """The one that was tried, with a typical trial's steps, since the plan is made for it."""
        tried = definition.trial_config(definition.first_setting | self.detour)
        return with_values(tried, {"budget.steps": definition.budget.typical_steps})

    def warnings(self, definition: SweepConfig) -> list[str]:
        config = self.config(definition)
        return [*self.inspection.warnings, *_on_evaluation(config, self.inspection.episode_steps)]


def run_dry_run(
    definition: SweepConfig,
    problem: Problem,
    trainer: Trainer,
    patience_s: float = math.inf,
    is_quiet: bool = False,
) -> DryRunResult:
    """Try the first trial's values. A fault that other searched values avoid stays a trial's."""
    first = definition.first_setting
    users = {k: d for k, d in definition.space.items() if is_user_key(k) or k.startswith("model")}
    changes = list(extremes(users))
    opposite = {key: value for change in changes for key, value in change.items()}
    tried: list[dict[str, Any]] = []
    faults = []
    with _followed(patience_s, is_quiet) as follow:
        for change in [{}, opposite, *changes]:
            if (params := first | change) not in tried and len(tried) < _MOST_REHEARSALS:
                tried.append(params)
                try:
                    return DryRunResult(
                        _try(problem, trainer, definition.trial_config(params), follow), change
                    )
                except UserCodeError as fault:
                    faults.append(fault)
    raise faults[0]


def remember(folder: RunFolder, definition: SweepConfig, digest: str, check: DryRunResult) -> None:
    brief = dataclasses.replace(check, inspection=dataclasses.replace(check.inspection, details={}))
    of = definition.identity(digest)
    write_json(folder.checked, {"format": _FORMAT, "of": of, **dataclasses.asdict(brief)})


def recall(folder: RunFolder, definition: SweepConfig, digest: str) -> DryRunResult | None:
    """The check of an earlier invocation, if that was of the same sweep and the same files."""
    with contextlib.suppress(OSError, DamagedFile, ValidationError):
        stored = read_json(folder.checked, _FORMAT)
        if stored["format"] == _FORMAT and stored.get("of") == definition.identity(digest):
            return TypeAdapter(DryRunResult).validate_python(stored)
    return None


def _try(
    problem: Problem, trainer: Trainer, config: Config, follow: ProgressCallback
) -> Inspection:
    module = config.model.module
    if module and (not re.fullmatch(r"\w[\w.]*:\w+", module) or ".py:" in module):
        raise BadInput(
            f"model.module is {'not set' if module == UNNAMED else module}. For the class "
            "MyModel in my_file.py, write model.module=my_file:MyModel."
        )
    inspection = problem.configured(config.scenario).inspect(follow)
    if module:
        trainer.check_model(problem, config)
    return inspection


@contextlib.contextmanager
def _followed(patience_s: float, is_quiet: bool) -> Iterator[ProgressCallback]:
    """A thread tells of the progress, since loading a large network gives no sign of life."""
    started, is_over, done = time.monotonic(), threading.Event(), 0.0

    def follow(fraction: float) -> bool:
        nonlocal done
        done = fraction
        return time.monotonic() - started < patience_s

    def tell() -> None:
        while not is_over.wait(_PROGRESS_EVERY_S) and not is_quiet:
            part = f", {done:.0%} of an episode" if done else ""
            with contextlib.suppress(OSError):
                print(f"Checking  {time.monotonic() - started:.0f} s{part}", file=sys.stderr)

    threading.Thread(target=tell, daemon=True).start()
    try:
        yield follow
    finally:
        is_over.set()


def _on_evaluation(config: Config, episode_steps: int | None) -> list[str]:
    trained, episodes = config.budget.steps, evaluation_episodes(config)
    evaluated = episodes * (episode_steps or 0)
    if not episode_steps or evaluated <= _TOO_MUCH_EVALUATION * trained:
        return []
    ways = [f"budget.steps={evaluated}"]
    if episodes > 1:
        ways.insert(0, f"evaluation.count={max(1, trained // episode_steps)} evaluation.episodes=1")
    return [
        f"A trial is evaluated for {evaluated / trained:.0f} times the steps that it trains "
        f"({evaluated:,} against {trained:,}). Use a shorter episode, or set {', or '.join(ways)}."
    ]
