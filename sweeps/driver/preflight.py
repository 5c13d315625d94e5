"""Everything that can be checked before Ray starts."""

from dataclasses import dataclass
from typing import Any

from sweeps.cluster.plan import check_request
from sweeps.config.definition import Definition
from sweeps.config.keys import with_values
from sweeps.config.space import extremes
from sweeps.problems import Problem, load_problem
from sweeps.store.run_folder import RunFolder, output_folder
from sweeps.tracking import check_tracking


@dataclass(frozen=True)
class CheckedSweep:
    definition: Definition
    problem: Problem
    inspection: dict[str, Any]
    digest: str
    folder: RunFolder


def preflight(definition: Definition, packed: dict[str, Any] | None = None) -> CheckedSweep:
    """`packed` points a submitted sweep to the copy of its files."""
    config = definition.config
    check_request(config.cluster)
    check_tracking(config.tracking)
    problem = load_problem(with_values(config, packed or {}).scenario)
    for params in extremes(definition.space):
        problem.configured(definition.trial_config(params).scenario)
    digest = problem.digest()
    folder = RunFolder(output_folder(config.output_dir) / definition.name(problem.name, digest))
    return CheckedSweep(definition, problem, problem.inspect(), digest, folder)
