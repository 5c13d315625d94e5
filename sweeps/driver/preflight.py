"""Everything that can be checked before Ray starts."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeps.cluster.plan import check_request
from sweeps.config.definition import Definition
from sweeps.config.keys import is_users, with_values
from sweeps.config.schema import UNNAMED, Config
from sweeps.config.space import Params, extremes
from sweeps.errors import BadInput
from sweeps.problems import Problem, load_problem
from sweeps.problems.own.files import UsersFault
from sweeps.problems.own.isolation import isolated
from sweeps.store.run_folder import RunFolder, output_folder
from sweeps.tracking import check_tracking

_MOST_REHEARSALS = 4


@dataclass(frozen=True)
class CheckedSweep:
    definition: Definition
    problem: Problem
    inspection: dict[str, Any]
    digest: str
    folder: RunFolder


def preflight(
    definition: Definition, packed: dict[str, Any] | None = None, own: Path | None = None
) -> CheckedSweep:
    """`packed` and `own` point a submitted sweep to the copies of its scenario and its code."""
    config = definition.config
    check_request(config.cluster)
    check_tracking(config.tracking)
    variants = definition.variants()
    problem = load_problem(with_values(config, packed or {}).scenario, variants, own)
    for variant in variants:
        problem.configured(variant.scenario)
    digest = problem.digest()
    folder = RunFolder(output_folder(config.output_dir) / definition.name(problem.name, digest))
    inspection, detour = rehearse(definition, problem)
    definition = dataclasses.replace(definition, detour=detour)
    if config.ppo.decentralized and config.cluster.learners == 1:
        inspection["warnings"].append(
            "ppo.decentralized changes nothing with one learner. Add cluster.learners=N."
        )
    return CheckedSweep(definition, problem, inspection, digest, folder)


def rehearse(definition: Definition, problem: Problem) -> tuple[dict[str, Any], Params]:
    """Try the first trial's values. A fault that other searched values avoid stays a trial's.

    Returns the inspection, and those other values.
    """
    first = definition.points[0] if definition.points else definition.defaults
    own = {k: d for k, d in definition.space.items() if is_users(k) or k.startswith("model")}
    changes = list(extremes(own))
    opposite = {key: value for change in changes for key, value in change.items()}
    tried: list[dict[str, Any]] = []
    faults = []
    for change in [{}, opposite, *changes]:
        if (params := first | change) not in tried and len(tried) < _MOST_REHEARSALS:
            tried.append(params)
            try:
                return _rehearse(problem, definition.trial_config(params)), change
            except UsersFault as fault:
                faults.append(fault)
    raise faults[0]


def _rehearse(problem: Problem, config: Config) -> dict[str, Any]:
    module = config.model.module
    if module and (not re.fullmatch(r"\w[\w.]*:\w+", module) or ".py:" in module):
        raise BadInput(
            f"model.module is {'not set' if module == UNNAMED else module}. For the class "
            "MyModel in my_file.py, write model.module=my_file:MyModel."
        )
    inspection = problem.configured(config.scenario).inspect()
    if module:
        isolated("sweeps.training.rehearsal:rehearse_model", problem, config)
    return inspection
