"""This module does the dry run, which tries the scenario and the user's code before any trial.

The result is stored in `checked.json`, so that a resumed sweep need not repeat the dry run.
"""

import contextlib
import dataclasses
import math
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sweeps.config.keys import as_flat, is_user_key, with_values
from sweeps.config.schedule import evaluation_episodes
from sweeps.config.schema import PLUGIN_KEYS, Config, ScenarioConfig
from sweeps.config.search_space import Params, applicable, extremes
from sweeps.config.sweep_config import SweepConfig
from sweeps.problems import Inspection, Problem
from sweeps.problems.plugin_checks import try_plugins
from sweeps.problems.user_code.working_dir import UserCodeError
from sweeps.storage.files import DamagedFile, read_json, write_json
from sweeps.storage.run_folder import RunFolder
from sweeps.training.trainer import Trainer
from traffic_env.signals.plugins import is_plugin
from traffic_env.simulator import ProgressCallback

PATIENCE_S = 20.0
"""A sweep's dry run cuts its episode short after this many seconds.

A whole cluster may be waiting for it, so the rest of a long episode is left to the baselines.
"""
_FORMAT = 3
"""The format of `checked.json`. A file of an earlier format holds less, so it is ignored."""
_PROGRESS_EVERY_S = 5.0
_MAX_ATTEMPTS = 4
_MAX_EVALUATION_RATIO = 3
"""The user is warned if a trial is evaluated for over this many times the steps it trains."""


@dataclass(frozen=True)
class DryRunResult:
    """A DryRunResult holds what one test episode before the sweep showed of the scenario.

    That is an `Inspection`, with a summary, warnings and the episode's length. If the user's code
    failed with the first trial's values, it also holds the values that worked.
    """

    inspection: Inspection
    detour: Params
    """The searched values with which the user's code ran, if it failed with the first trial's."""

    def config(self, definition: SweepConfig) -> Config:
        """Return the config that the dry run tried, but with a typical trial's number of steps.

        The resource plan is made for this config.
        """
        tried = definition.trial_config(definition.first_setting | self.detour)
        return with_values(tried, {"budget.steps": definition.budget.typical_steps})

    def warnings(self, definition: SweepConfig) -> list[str]:
        """Return the scenario's warnings, and any on unused arguments or too much evaluation."""
        config, episode_steps = self.config(definition), self.inspection.episode_steps
        episodes = evaluation_episodes(config, definition.steps_per_iteration(config))
        of_evaluation = _evaluation_warnings(config.budget.steps, episodes, episode_steps)
        return [*self.inspection.warnings, *of_evaluation, *_unused_argument_warnings(definition)]


def run_dry_run(
    definition: SweepConfig,
    problem: Problem,
    trainer: Trainer,
    patience_s: float = math.inf,
    is_quiet: bool = False,
) -> DryRunResult:
    """Run one episode with the first trial's setting, and return what it shows of the scenario.

    If the user's code fails, a few other values of the keys that it depends on are tried. If one of
    them works, the sweep may start, and only the trials with the bad values fail. Otherwise the
    first error is raised. The episode is cut short after `patience_s` seconds, and progress is
    printed unless `is_quiet`.
    """
    first = definition.first_setting
    varied = {k: d for k, d in definition.space.items() if is_user_key(k) or k.startswith("model")}
    changes = list(extremes(varied))
    opposite = {key: value for change in changes for key, value in change.items()}
    tried: list[dict[str, Any]] = []
    faults = []
    with _progress_callback(patience_s, is_quiet) as on_progress:
        for change in [{}, opposite, *changes]:
            if (params := first | change) not in tried and len(tried) < _MAX_ATTEMPTS:
                tried.append(params)
                try:
                    config = definition.trial_config(params)
                    counts = try_plugins(problem, _with_each_plugin(definition, params))
                    found = trainer.inspect(problem, config, on_progress)
                    return DryRunResult(dataclasses.replace(found, own_features=counts), change)
                except UserCodeError as fault:
                    faults.append(fault)
    raise faults[0]


def save_result(
    folder: RunFolder, definition: SweepConfig, digest: str, result: DryRunResult
) -> None:
    """Write a dry run's result to `checked.json`, so that a resumed sweep can skip the dry run.

    `digest` identifies the scenario's files. The `details` of the result's inspection are left out.
    """
    inspection = dataclasses.replace(result.inspection, details={})
    brief = dataclasses.replace(result, inspection=inspection)
    identity = definition.identity(digest)
    write_json(folder.checked, {"format": _FORMAT, "of": identity, **dataclasses.asdict(brief)})


def load_result(folder: RunFolder, definition: SweepConfig, digest: str) -> DryRunResult | None:
    """Return the dry run's result from `checked.json` in `folder`, or None if none is usable.

    It is usable only if it was stored in the current format, for the same `definition` and the same
    `digest`, which identifies the scenario's files.
    """
    with contextlib.suppress(OSError, DamagedFile, ValidationError):
        stored = read_json(folder.checked, _FORMAT)
        if stored["format"] == _FORMAT and stored.get("of") == definition.identity(digest):
            return TypeAdapter(DryRunResult).validate_python(stored)
    return None


def _with_each_plugin(definition: SweepConfig, params: Params) -> list[ScenarioConfig]:
    """Return the scenario config of `params`, and one for each searched reward and observation."""
    space = definition.space
    choices = {key: space[key] for key in space if key in PLUGIN_KEYS or key in definition.presets}
    typical = {key: dimension.typical() for key, dimension in space.items()}
    others = (applicable(space, typical | params | choice) for choice in extremes(choices))
    return [definition.trial_config(each).scenario for each in (params, *others)]


@contextlib.contextmanager
def _progress_callback(patience_s: float, is_quiet: bool) -> Iterator[ProgressCallback]:
    """Yield a callback that ends the episode after `patience_s`, and print progress meanwhile.

    A thread does the printing, since SUMO gives no sign of life while it loads a large network.
    """
    started, is_over, done = time.monotonic(), threading.Event(), 0.0

    def on_progress(fraction: float) -> bool:
        nonlocal done
        done = fraction
        return time.monotonic() - started < patience_s

    def print_progress() -> None:
        while not is_over.wait(_PROGRESS_EVERY_S) and not is_quiet:
            part = f", {done:.0%} of an episode" if done else ""
            with contextlib.suppress(OSError):
                print(f"Checking  {time.monotonic() - started:.0f} s{part}", file=sys.stderr)

    threading.Thread(target=print_progress, daemon=True).start()
    try:
        yield on_progress
    finally:
        is_over.set()


def _unused_argument_warnings(definition: SweepConfig) -> Iterator[str]:
    """Yield a warning if a plug-in's arguments are set, but no trial has such a plug-in."""
    variants = [as_flat(config) for config in definition.variants()]
    for key in PLUGIN_KEYS:
        has_arguments = any(values.get(f"{key}_args") for values in variants)
        if has_arguments and not any(is_plugin(values[key]) for values in variants):
            yield f"{key}_args has no effect without your own code. Name it: {key}=module:name."


def _evaluation_warnings(trained: int, episodes: int, episode_steps: int | None) -> list[str]:
    """Return a warning if a trial would be evaluated for far more steps than it trains.

    It trains for `trained` steps, and is evaluated in `episodes` episodes of `episode_steps` steps.
    If that length is unknown (None), there is no warning.
    """
    evaluated = episodes * (episode_steps or 0)
    if not episode_steps or evaluated <= _MAX_EVALUATION_RATIO * trained:
        return []
    ways = [f"budget.steps={evaluated}"]
    if episodes > 1:
        ways.insert(0, f"evaluation.count={max(1, trained // episode_steps)} evaluation.episodes=1")
    return [
        f"A trial is evaluated for {evaluated / trained:.0f} times the steps that it trains "
        f"({evaluated:,} against {trained:,}). Use a shorter episode, or set {', or '.join(ways)}."
    ]
