"""This module implements `sweeps plan`, which shows how a sweep would use the cluster."""

import argparse
import dataclasses
import sys

import optuna

from sweeps.cli.arguments import add_json, add_overrides, config_sources, print_json
from sweeps.cluster.connect import cluster_address, connected, live_nodes
from sweeps.cluster.nodes import Node, assumed_nodes
from sweeps.cluster.planner import check_cluster_config, make_plan
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import marked
from sweeps.config.schema import ClusterConfig, Trait
from sweeps.config.sweep_config import SweepConfig
from sweeps.driver.dry_run import run_dry_run
from sweeps.driver.warm_start import find_initial_policies, fit_to_initial_policies
from sweeps.errors import BAD_INPUT
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.evaluation.sweep_state import SweepState
from sweeps.logs import redirect_output
from sweeps.problems.user_code.isolation import run_in_subprocess
from sweeps.report import tables, text
from sweeps.storage.result import PlanSummary
from sweeps.trainers import problem_for, trainer_for
from sweeps.training.trainer import Costs, Trainer
from traffic_env.scratch import Scratch

_DRY_RUN_LIMIT_S = 0.0
"""The time limit of the dry run's episode. The plan needs only the episode's length."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps plan` to the parser."""
    add_overrides(parser, multirun=True)
    add_json(parser)
    parser.add_argument(
        "--assume", metavar="4x14+1", help="plan for nodes x CPUs + GPUs, and start no Ray"
    )


def main(args: argparse.Namespace) -> int:
    """Print how a sweep would use the CPUs and GPUs of real or assumed nodes, and return 0.

    A trial's costs are measured on this machine first.
    """
    definition = compose_sweeps(args.overrides, args.multirun, config_sources(args))[0]
    trainer = trainer_for(definition.config, definition.script)
    resources = trainer.resources(definition.config)
    check_cluster_config(resources)
    if any(marked(definition.config, Trait.PATH).values()) or definition.config.budget.episodes:
        problem = problem_for(definition.config)
        definition = definition.with_episode_budget(problem.steps_per_episode)
    definition = fit_to_initial_policies(definition, find_initial_policies(definition))
    nodes = _live_nodes(resources) if args.assume is None else assumed_nodes(args.assume)
    make_plan(nodes, resources, definition.trials)  # Refuse an impossible plan before measuring.
    costs = _measure_costs(definition, trainer, args.json)
    plan = make_plan(nodes, resources, definition.trials, costs).summary()
    if args.json:
        print_json({**dataclasses.asdict(plan), "budget": vars(definition.budget)})
        return 0
    console = text.make_console()
    console.print(f"Budget    {text.budget_line(definition.budget)}")
    console.print(f"Plan      {text.plan_line(plan)}")
    if costs.learning_s is not None:
        step_ms = 1000 * costs.sampling_s / definition.budget.typical_steps
        console.print(f"          {text.expected_line(plan)}")
        if definition.finetunes:
            console.print(f"          {_finetuning_line(definition, costs, plan)}")
        console.print(
            f"Measured  On this machine a step takes {step_ms:.1f} ms, an update "
            f"{costs.learning_s / costs.updates:.2f} s, and a runner {costs.runner_gb:.1f} GB."
        )
    console.print()
    console.print(tables.plan_table(plan))
    if definition.trials > len(plan.slots):
        console.print("\nEach later trial takes the place of the first one to end.")
    for line in plan.idle:
        console.print(f"Idle      {line}")
    return 0


def _finetuning_line(definition: SweepConfig, costs: Costs, plan: PlanSummary) -> str:
    """Return a line with the episodes and the time that a sweep needs beside its trials."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # It announces each baseline's study.
    problem = problem_for(definition.config)
    protocol = EvaluationProtocol(definition, problem, "", problem.steps_per_episode)
    episodes = SweepState(protocol, [], [], {}).episodes_to_come()
    cpu_s = episodes * costs.episode_s
    return (
        f"Fine-tuning, the baselines and the finals add about {episodes:,} episodes: "
        f"{text.duration(cpu_s)} of CPU time, or {text.duration(cpu_s / plan.total.cpus)} on all "
        "CPUs."
    )


def _live_nodes(resources: ClusterConfig) -> list[Node]:
    """Connect to the Ray cluster at `resources.address`, and return its live nodes.

    Ray's output is hidden.
    """
    with (
        Scratch() as folder,
        redirect_output(folder / "log"),
        connected(cluster_address(resources.address)),
    ):
        return live_nodes()


def _measure_costs(definition: SweepConfig, trainer: Trainer, is_quiet: bool) -> Costs:
    """Measure what a trial costs on this machine, or return default costs if it cannot run here.

    With the defaults, a rougher plan can still be made on a laptop that cannot run the user's code.
    The costs are CPU seconds and memory. `is_quiet` hides the progress of the first test episode.
    """
    try:
        problem = problem_for(definition.config, definition.variants(), secrets=definition.secrets)
        dry_run = run_dry_run(definition, problem, trainer, _DRY_RUN_LIMIT_S, is_quiet)
        config = dry_run.config(definition)
        return run_in_subprocess(trainer.measure_costs, problem, config, dry_run.inspection, True)
    except BAD_INPUT as error:
        print(f"No trial could be measured, so the plan shares no GPUs. {error}", file=sys.stderr)
        return Costs()
