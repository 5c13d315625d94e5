"""This module checks everything about a sweep that can be checked before Ray starts."""

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.cluster.planner import check_cluster_config
from sweeps.config.keys import as_flat, with_values
from sweeps.config.secrets import require_secrets
from sweeps.config.sweep_config import SweepConfig
from sweeps.driver import dry_run, warm_start
from sweeps.driver.added_features import with_added_features
from sweeps.errors import BadInput
from sweeps.problems import Problem
from sweeps.problems.base import UsesInspection
from sweeps.problems.plugin_checks import try_custom_baselines
from sweeps.storage.definition import (
    DefinitionMismatch,
    changed_defaults_warnings,
    folder_for,
    parent_folder,
    read_definition_file,
    resumed_definition,
)
from sweeps.storage.run_folder import RunFolder, current_owner, find_sweeps, take_folder
from sweeps.tracking import check_tracking
from sweeps.trainers import problem_for, trainer_for
from sweeps.training.trainer import Trainer


@dataclass(frozen=True)
class CheckedSweep:
    """A CheckedSweep holds all that is needed to run a sweep that has passed `preflight`'s checks.

    That is its definition, scenario, trainer, run folder and initial policies, the result of its
    test episode, its warnings, and the run folder of any sweep whose results it has yet to copy.
    """

    definition: SweepConfig
    problem: Problem
    trainer: Trainer
    dry_run_result: dry_run.DryRunResult
    warnings: tuple[str, ...]
    digest: str
    """The digest of the scenario, which ties the run folder to the scenario's files."""
    folder: RunFolder
    initial_policies: warm_start.InitialPolicies
    parent: RunFolder | None = None
    """The run folder of the sweep that `extends` names, or None once this sweep has begun."""


class Submitted(NamedTuple):
    """Submitted holds what a Ray job from `sweeps submit` needs beside the sweep's definition.

    That is the run folder's name, and where the job's copies of the scenario, the user's code and
    the initial policies are.
    """

    name: str | None = None
    """The name of the run folder, as it was chosen on the submitting machine."""
    packed: dict[str, Any] | None = None
    """The config values that point to the job's copy of the scenario."""
    own: str = "."
    """The folder with the copy of the user's code."""
    starts: str | None = None
    """The folder with the copies of the policies that `model.init` names."""
    name_parts: list[list[Any]] | None = None
    """The definition's `name_parts`, which its JSON leaves out."""
    parent_id: str | None = None
    """The id of the sweep that `extends` names, which may have another name on the cluster."""


def preflight(
    definition: SweepConfig,
    submitted: Submitted | None = None,
    runs_here: bool = True,
    trainer: Trainer | None = None,
) -> CheckedSweep:
    """Check a sweep's config, load its scenario, choose its run folder and do the dry run.

    This raises `BadInput` if the sweep cannot run. Inside a Ray job, `submitted` gives the run
    folder's name and the paths of the job's files. `runs_here=False` is for a sweep that will be
    submitted to a cluster: it is then not checked against this machine's run folders.
    By default, the config chooses the trainer.
    """
    name, packed, user_code, copies, name_parts, parent_id = submitted or Submitted()
    if name_parts:
        definition = dataclasses.replace(definition, name_parts=name_parts)
    config = definition.config
    owner, trainer = current_owner(), trainer or trainer_for(config, definition.script)
    if config.finals.scales and "scenario.scale" not in as_flat(config):
        raise BadInput(
            "finals.scales needs a scenario of signals, whose demand can be scaled. Leave it out."
        )
    if config.finals.scales and not definition.has_finals:
        raise BadInput("finals.scales needs finals. Add finals.enabled=true, or leave it out.")
    check_cluster_config(trainer.resources(config))
    check_tracking(config.tracking, runs_here)
    unpacked = with_values(config, packed or {})
    problem = problem_for(unpacked, definition.variants(), Path(user_code), definition.secrets)
    _require_same_direction(definition, problem)
    digest, definition = problem.digest(), definition.with_episode_budget(problem.steps_per_episode)
    folder = folder_for(definition, problem.name, digest, name)
    if submitted:
        folder = take_folder(folder, owner, _holds_other_sweep(folder, definition, digest))
    continued = resumed_definition(folder, definition, digest) if runs_here else definition
    for variant in continued.variants():
        arguments = {"scenario": variant.scenario.arguments, "model": variant.model.args}
        require_secrets(arguments | {"rllib": variant.rllib.set}, definition.secrets)
    if config.name:  # The folder may have an older name: see `old_formats.former_name`.
        continued.config.name = folder.path.name
    parent = _parent_to_copy(continued, folder, parent_id) if runs_here else None
    roots = [each.path for each in (folder, parent) if each and runs_here]
    roots += [Path(copies)] if copies else []
    policies = warm_start.find_initial_policies(continued, *roots)
    continued = warm_start.fit_to_initial_policies(continued, policies)
    for variant in continued.variants():
        problem.configured(variant.scenario)
    result = dry_run.load_result(folder, continued, digest) if runs_here else None
    result = result or _dry_run(continued, problem, trainer, policies)
    try_custom_baselines(problem.configured(continued.baseline_config.scenario))
    policies = with_added_features(policies, continued, result.inspection.own_features)
    with_detour = dataclasses.replace(continued, detour=result.detour)
    warnings = [
        *definition.notes,
        *result.warnings(continued),
        *changed_defaults_warnings(definition, continued),
    ]
    warnings += warm_start.changed_policy_warnings(policies)
    warnings += trainer.notes(continued)
    if isinstance(problem, UsesInspection):
        problem = problem.with_inspection(result.config(continued).scenario, result.inspection)
    return CheckedSweep(
        with_detour, problem, trainer, result, tuple(warnings), digest, folder, policies, parent
    )


def _holds_other_sweep(folder: RunFolder, definition: SweepConfig, digest: str) -> bool:
    """Return whether a run folder holds a sweep that this definition and scenario do not resume."""
    try:
        resumed_definition(folder, definition, digest)
    except DefinitionMismatch:
        return True
    return False


def _parent_to_copy(
    definition: SweepConfig, folder: RunFolder, parent_id: str | None
) -> RunFolder | None:
    """Return the run folder of the sweep that `extends` names, if its results are yet to be copied.

    Return None without `extends`, or if `folder` has a `result.json`, which a sweep writes only
    after it has copied everything from its parent. A submitted sweep finds its parent by its id.
    """
    config = definition.config
    if config.extends is None or folder.result.exists():
        return None
    if parent_id is None:
        return parent_folder(config.extends, config.output_dir)
    for each in find_sweeps(config.output_dir):
        if sweep_id(each) == parent_id:
            return parent_folder(str(each.path), config.output_dir)
    raise BadInput(
        f"extends names {config.extends}, which has not run on this cluster. Copy its folder to "
        f"{folder.path.parent} on the head, and submit again."
    )


def sweep_id(folder: RunFolder) -> str | None:
    """Return the id of the sweep in a run folder, or None if its definition cannot be read."""
    with contextlib.suppress(BadInput):
        return read_definition_file(folder).id
    return None


def _require_same_direction(definition: SweepConfig, problem: Problem) -> None:
    """Raise `BadInput` if `hydra.sweeper.direction` contradicts the objective's direction."""
    objectives = problem.objective.each
    if definition.directions not in ((), tuple(each.direction for each in objectives)):
        given = " and ".join(f"{direction}imize" for direction in definition.directions)
        actual = " and ".join(f"{each.metric}, to {each.direction}imize" for each in objectives)
        raise BadInput(
            f"hydra.sweeper.direction is {given}, but the objective is {actual}. Change that "
            "direction, or choose another scenario.objective."
        )


def _dry_run(
    definition: SweepConfig,
    problem: Problem,
    trainer: Trainer,
    policies: warm_start.InitialPolicies,
) -> dry_run.DryRunResult:
    """Try the scenario and the user's code in one episode, and return what that showed.

    This also checks that the weights of each policy that `model.init` names fit the model.
    """
    result = dry_run.run_dry_run(definition, problem, trainer, dry_run.PATIENCE_S)
    for init, policy in policies.items():
        config = with_values(result.config(definition), definition.shapes[init])
        trainer.check_initial_weights(problem, config, init, policy.weights)
    return result
