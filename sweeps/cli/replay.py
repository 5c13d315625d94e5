"""This module implements `sweeps replay`, which shows a trained policy at work."""

import argparse
import os
import sys
from pathlib import Path

from sweeps.cli import controllers
from sweeps.cli.arguments import add_target
from sweeps.errors import BadInput
from sweeps.problems import Controller
from sweeps.problems.base import Watchable
from sweeps.report.animation import animate
from sweeps.storage.files import write_bytes, writing_to
from traffic_env.simulator import MAX_SEED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps replay` to the parser."""
    add_target(parser)
    parser.add_argument("--seed", type=int, default=1, help="SUMO's seed")
    text = "write an animation, even if there is a screen"
    parser.add_argument("--output", "-o", type=Path, metavar="FILE.gif", help=text)
    text = "start the animation this far into the episode"
    parser.add_argument("--skip", type=float, metavar="SECONDS", help=text)
    parser.add_argument("--seconds", type=float, default=240, help="simulated seconds to animate")


def main(args: argparse.Namespace) -> int:
    """Show the policy in sumo-gui, or write a GIF of it beside the first baseline, and return 0.

    The GIF is written if there is no screen, or if `--output` is given.
    """
    if not 0 <= args.seed <= MAX_SEED or args.seconds < 1 or (args.skip or 0) < 0:
        raise BadInput(
            f"--seed must be from 0 to {MAX_SEED}, --skip cannot be negative, and --seconds must "
            "be at least 1."
        )
    folder, saved, config, secrets = controllers.read_target_policy(args)
    problem, policy = controllers.load_problem_and_policy(config, saved, secrets)
    for warning in controllers.training_mismatch_warnings(saved, problem, config):
        print(warning)
    if not isinstance(problem, Watchable):
        raise BadInput(
            "sweeps replay cannot draw your own environment. To watch the policy, load it with "
            "sweeps.policy.load_policy and run it in that environment."
        )
    has_screen = sys.platform == "darwin" or os.environ.get("DISPLAY")
    if has_screen and args.output is None:
        problem.show(policy, args.seed)
        return 0
    baseline = problem.baselines[0]
    shown: dict[str, str | Controller] = {baseline: baseline, "policy": policy}
    recordings = {
        name: problem.watch(controller, args.seed, args.seconds, args.skip)
        for name, controller in shown.items()
    }
    if not recordings["policy"].frames:
        raise BadInput(f"--skip {args.skip:g} lies beyond the end of the episode.")
    output = args.output or folder / "replay.gif"
    with writing_to(output):
        write_bytes(output, animate(recordings))
    print(f"Wrote {output}")
    return 0
