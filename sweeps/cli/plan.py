"""sweeps plan"""

import argparse

from sweeps.cli.arguments import add_json, add_overrides, print_json
from sweeps.cluster.connect import cluster_address, connected, live_nodes
from sweeps.cluster.nodes import assumed_nodes
from sweeps.cluster.plan import check_request, make_plan
from sweeps.config.command_line import define
from sweeps.driver.noise import noise_to
from sweeps.problems import load_problem
from sweeps.report import text
from traffic_env.scratch import Scratch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser, multirun=True)
    add_json(parser)
    parser.add_argument(
        "--assume", metavar="4x14+1", help="plan for nodes x CPUs + GPUs, and start no Ray"
    )


def main(args: argparse.Namespace) -> int:
    definition = define(args.overrides, args.multirun, args.config_dir)[0]
    request = definition.config.cluster
    check_request(request)
    if definition.config.scenario.sumocfg:
        load_problem(definition.config.scenario)
    if args.assume is not None:
        nodes = assumed_nodes(args.assume)
    else:
        with (
            Scratch() as folder,
            noise_to(folder / "log"),
            connected(cluster_address(request.address)),
        ):
            nodes = live_nodes()
    plan = make_plan(nodes, request, definition.trials).to_json()
    if args.json:
        print_json({**plan, "budget": definition.budget})
        return 0
    console = text.make_console()
    console.print(f"Budget    {text.budget_line(definition.budget)}")
    console.print(f"Plan      {text.plan_line(plan)}\n")
    rows = [
        [trial, learner, share["node"], share["cpus"], f"{share['gpus']:g}", share["runners"]]
        for trial, slot in enumerate(plan["slots"])
        for learner, share in enumerate(slot)
    ]
    console.print(text.table(["trial", "learner", "node", "CPUs", "GPUs", "runners"], rows))
    console.print(
        "\nEach later trial takes the place of the first one to end."
        * (definition.trials > len(plan["slots"]))
    )
    for line in plan["idle"]:
        console.print(f"Idle      {line}")
    return 0
