"""This module suggests what to do after a sweep, each step with a command that does it."""

import dataclasses
import math
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sweeps.config.keys import DEFAULTS, get
from sweeps.config.schema import OBSERVATION
from sweeps.config.search_space import Dimension, short
from sweeps.config.sweep_config import SweepConfig
from sweeps.report import advice
from sweeps.report.importance import Importances
from sweeps.report.text import duration
from sweeps.report.timing import time_split
from sweeps.storage.recommendation import POLICY
from sweeps.storage.records import SEARCH
from sweeps.storage.result import Result
from traffic_env.signals.observations import split_observation

_OVERRIDE = re.compile(r"\w+\.\w+=\w+")
_START_UP_S = 20.0
_FIRST_FINALS = 6
"""The finals first train the best setting and the defaults, three times each."""


class Step(NamedTuple):
    """A Step holds a command, and a sentence that says what it is for."""

    purpose: str
    command: str

    def as_lines(self) -> str:
        """Return the step as the two labelled lines with which the terminal's output ends."""
        return f"{'Next':10}{self.purpose}\n{'':10}{self.command}"


def next_steps(
    result: Result, definition: SweepConfig, importances: Importances | None
) -> Iterator[Step]:
    """Yield the steps that a user may take after a sweep, with the most useful first."""
    if step := step_to_decide(result, definition):
        yield step
    folder, config = str(Path(definition.config.output_dir, result.name)), definition.config
    recommended = result.recommendation and result.recommendation.controller
    if result.best and config.scenario.kind != "gym":
        shown = recommended if recommended in list(result.baselines)[1:] else POLICY
        command = ["sweeps", "replay", folder, *_code_to_trust(str(shown), result, definition)]
        whom = "the recommended controller" if shown == recommended else "the learned policy"
        yield Step(f"Watch {whom} at work.", shlex.join(command))
    if result.best and (recommended == POLICY or config.scenario.kind == "gym"):
        model = _code_to_trust(POLICY, result, definition, simulates=False)
        form = "as RLlib's checkpoint" if config.rllib.config else "as ONNX, for other tools to run"
        yield Step(f"Export the policy {form}.", shlex.join(["sweeps", "export", folder, *model]))
    if importances:
        yield from widening_steps(importances, result, definition)
    command = ["sweeps", "report", folder, "--paper"]
    yield Step("Write the figures, tables and method as files for a paper.", shlex.join(command))


def step_to_decide(result: Result, definition: SweepConfig) -> Step | None:
    """Return the step that would tell what to deploy, if a finished sweep leaves that open."""
    if result.state != "finished" or not result.best:
        return None
    finals, recommendation = definition.config.finals, result.recommendation
    if not result.verdict and not definition.has_finals:
        trainings = 0 if definition.finetunes else _FIRST_FINALS
        purpose, override = "Run the finals, which tell what to deploy", "finals.enabled=true"
        seconds = _time_s(result, definition, finals.episodes, trainings, trainings)
    elif recommendation and (episodes := recommendation.episodes_to_decide):
        purpose = f"To tell whether another controller is better, simulate each {episodes} times"
        override = f"finals.episodes={episodes}"
        seconds = _time_s(result, definition, episodes - finals.episodes, len(result.finals), 0)
    else:
        return None
    command = shlex.join([*_extends_command(result, definition), override])
    return Step(f"{purpose}. That takes about {duration(seconds)}.", command)


def widening_steps(
    importances: Importances, result: Result, definition: SweepConfig
) -> Iterator[Step]:
    """Yield a step that widens each search range whose best value lies at its edge."""
    for key, value, is_lower, wider in advice.ranges_to_widen(importances, result):
        yield Step(
            f"{key} still improves at the {'lower' if is_lower else 'upper'} edge of its range, "
            f"where the best value, {short(value)}, lies. Widen the range.",
            _widening_command(result, definition, key, wider),
        )


def speed_command(result: Result, definition: SweepConfig) -> str | None:
    """Return a command that extends the sweep with the first override in its speed advice.

    Return None if the advice in `result.diagnosis` names no override.
    """
    override = _OVERRIDE.search(result.diagnosis.advice if result.diagnosis else "")
    return shlex.join([*_extends_command(result, definition), override[0]]) if override else None


def export_command(name: str, trial: int, definition: SweepConfig) -> str:
    """Return the command that exports one trial of the sweep that is called `name`."""
    folder = Path(definition.config.output_dir, name, SEARCH, str(trial))
    return shlex.join(["sweeps", "export", str(folder)])


def _time_s(
    result: Result, definition: SweepConfig, seeds: int, finalists_runs: int, trainings: int
) -> float:
    """Estimate the wall time of further finals, on the hardware that the sweep had.

    The baselines, the delivered policy and `finalists_runs` trained policies are each scored on
    `seeds` more traffic seeds, and `trainings` of those policies must first be trained.
    """
    config, seconds = definition.config, time_split(result)
    evaluations = sum(len(record.curve) for record in result.records) * config.evaluation.episodes
    episode_s = seconds["evaluation"] / max(1, evaluations)
    controllers = len(result.baselines) + finalists_runs + (2 if result.finetune else 1)
    episodes = seeds * controllers * max(1, len(result.conditions))
    step_s = sum(seconds.values()) / max(1, sum(record.steps for record in result.records))
    cpus, at_once = (
        (result.plan.total.cpus, result.plan.concurrent_trials) if result.plan else (1, 1)
    )
    training_s = math.ceil(trainings / at_once) * result.budget.steps * step_s
    return _START_UP_S + training_s + episodes * episode_s / max(1, min(cpus, episodes))


def _code_to_trust(
    controller: str, result: Result, definition: SweepConfig, simulates: bool = True
) -> list[str]:
    """Return the overrides that name a controller's own code, which is never run unasked."""
    assert result.best is not None
    config = definition.trial_config(result.best.params)
    if controller != POLICY:
        target = config.baselines.custom.get(controller)
        return [f"baselines.custom.{controller}={target}"] if target else []
    overrides = [f"model.module={config.model.module}"] if config.model.module else []
    if simulates and config.scenario.plugins and split_observation(get(config, OBSERVATION))[1]:
        overrides.append(f"{OBSERVATION}={get(config, OBSERVATION)}")
    return overrides


def _extends_command(result: Result, definition: SweepConfig) -> list[str]:
    """Return the words of a `sweeps run` command that extends this sweep."""
    words = ["sweeps", "run", f"extends={result.name}"]
    if (output_dir := definition.config.output_dir) != DEFAULTS["output_dir"]:
        words.append(f"output_dir={output_dir}")
    return words


def _widening_command(result: Result, definition: SweepConfig, key: str, wider: Dimension) -> str:
    """Return the command that extends this sweep with a wider range for one key.

    Unless the sweep is a grid, the command asks for 1.5 times as many trials. The trials of this
    sweep are reused, and count towards that number.
    """
    words = _extends_command(result, definition)
    written = dataclasses.replace(wider, condition=None).written()
    values = ",".join(map(str, written)) if isinstance(written, list) else written
    words += ["-m", f"{key}={values}"]
    if definition.points is None:
        words.append(f"budget.trials={math.ceil(1.5 * len(result.trials))}")
    return shlex.join(words)
