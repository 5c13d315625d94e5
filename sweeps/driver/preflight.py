"""Everything that can be checked before Ray starts."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.cluster.planner import check_request
from sweeps.config.keys import as_flat, with_values
from sweeps.config.secrets import require_secrets
from sweeps.config.sweep_config import SweepConfig
from sweeps.driver import dry_run
from sweeps.driver.warm_start import (
    InitialPolicies,
    changed_policy_warnings,
    find_initial_policies,
    fit_to_initial_policies,
)
from sweeps.errors import BadInput
from sweeps.ppo.trainer import PPOTrainer
from sweeps.problems import Problem, load_problem
from sweeps.problems.base import UsesInspection
from sweeps.storage.definition import folder_for, kept_defaults, parent_folder, resumed
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking import check_tracking
from sweeps.training.trainer import Trainer


@dataclass(frozen=True)
class CheckedSweep:
    definition: SweepConfig
    problem: Problem
    trainer: Trainer
    check: dry_run.DryRunResult
    warnings: tuple[str, ...]
    digest: str
    folder: RunFolder
    starts: InitialPolicies
    earlier: RunFolder | None = None
    """The sweep that it extends, until it has begun."""


class Submitted(NamedTuple):
    """What a job needs beside the definition."""

    name: str | None = None
    packed: dict[str, Any] | None = None
    """The keys that point to the copy of the scenario."""
    own: str = "."
    """The folder with the copy of the user's code."""
    starts: str | None = None
    """The folder with the copies of the policies that `model.init` names."""
    name_parts: list[list[Any]] | None = None
    """The definition's `name_parts`, which its JSON leaves out."""


def preflight(
    definition: SweepConfig,
    submitted: Submitted | None = None,
    runs_here: bool = True,
    trainer: Trainer | None = None,
) -> CheckedSweep:
    """Unless it `runs_here`, this machine's run folders have no say in it."""
    name, packed, own, brought, name_parts = submitted or Submitted()
    if name_parts:
        definition = dataclasses.replace(definition, name_parts=name_parts)
    config, trainer = definition.config, trainer or PPOTrainer()
    if config.finals.scales and "scenario.scale" not in as_flat(config):
        raise BadInput(
            "finals.scales needs a scenario of signals, whose demand can be scaled. Leave it out."
        )
    if config.finals.scales and not definition.has_finals:
        raise BadInput("finals.scales needs finals. Add finals.enabled=true, or leave it out.")
    check_request(trainer.resources(config))
    check_tracking(config.tracking, runs_here)
    problem = load_problem(
        with_values(config, packed or {}).scenario,
        definition.variants(),
        Path(own),
        definition.secrets,
    )
    _require_same_direction(definition, problem)
    digest, definition = problem.digest(), definition.sized(problem.steps_per_episode)
    folder = folder_for(definition, problem.name, digest, name)
    continued = resumed(folder, definition, digest) if runs_here else definition
    for variant in continued.variants():
        arguments = {"scenario": variant.scenario.arguments, "model": variant.model.args}
        require_secrets(arguments, definition.secrets)
    if config.name:  # The folder may have the name that an earlier release gave it.
        continued.config.name = folder.path.name
    earlier = _earlier(continued, folder) if runs_here else None
    roots = [each.path for each in (folder, earlier) if each and runs_here]
    starts = find_initial_policies(continued, *roots, *([Path(brought)] if brought else []))
    continued = fit_to_initial_policies(continued, starts)
    for variant in continued.variants():
        problem.configured(variant.scenario)
    check = dry_run.recall(folder, continued, digest) if runs_here else None
    check = check or _dry_run(continued, problem, trainer, starts)
    detoured = dataclasses.replace(continued, detour=check.detour)
    warnings = [
        *definition.notes,
        *check.warnings(continued),
        *kept_defaults(definition, continued),
    ]
    warnings += changed_policy_warnings(starts)
    if config.ppo.decentralized and config.cluster.learners == 1:
        warnings.append(
            "ppo.decentralized changes nothing with one learner. Add cluster.learners=N."
        )
    if isinstance(problem, UsesInspection):
        problem = problem.with_inspection(check.config(continued).scenario, check.inspection)
    return CheckedSweep(
        detoured, problem, trainer, check, tuple(warnings), digest, folder, starts, earlier
    )


def _earlier(definition: SweepConfig, folder: RunFolder) -> RunFolder | None:
    """A sweep writes its result only after it has taken all over."""
    config = definition.config
    if config.extends is None or folder.result.exists():
        return None
    return parent_folder(config.extends, config.output_dir)


def _require_same_direction(definition: SweepConfig, problem: Problem) -> None:
    objective = problem.objective
    if definition.direction not in (None, objective.direction):
        raise BadInput(
            f"hydra.sweeper.direction is {definition.direction}imize, but the objective is "
            f"{objective.metric}, to {objective.direction}imize. Change that direction, or "
            "choose another scenario.objective."
        )


def _dry_run(
    definition: SweepConfig, problem: Problem, trainer: Trainer, starts: InitialPolicies
) -> dry_run.DryRunResult:
    check = dry_run.run_dry_run(definition, problem, trainer, dry_run.PATIENCE_S)
    for init, start in starts.items():
        config = with_values(check.config(definition), definition.shapes[init])
        trainer.check_initial_weights(problem, config, init, start.weights)
    return check
