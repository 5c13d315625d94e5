"""This module implements `sweeps replay`, which shows a controller at work."""

import argparse
import copy
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.cli import controllers, scenarios
from sweeps.cli.arguments import add_target, config_sources, read_target
from sweeps.cli.controllers import LoadedController
from sweeps.cli.saved_policies import is_training_folder, policy_folder
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import with_values
from sweeps.config.search_space import Params
from sweeps.errors import BadInput
from sweeps.problems.base import Watchable
from sweeps.report.animation import animate
from sweeps.report.stored_result import load_result
from sweeps.storage import policy
from sweeps.storage.definition import stored_definition
from sweeps.storage.files import DamagedFile, write_bytes, writing_to
from sweeps.storage.recommendation import POLICY
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder, find_sweep, find_sweeps
from sweeps.trainers import trainer_for
from sweeps.training.evaluator import Episode, Evaluator
from traffic_env.simulator import MAX_SEED


class _Shown(NamedTuple):
    """A _Shown holds the controller to replay, its title, and the default folder for the GIF."""

    title: str
    controller: LoadedController
    folder: Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps replay` to the parser."""
    add_target(parser)
    text = "policy, or any controller that `sweeps evaluate` takes; by default the recommended one"
    parser.add_argument("--controller", help=text)
    parser.add_argument("--seed", type=int, default=1, help="SUMO's seed")
    text = "write an animation, even if there is a screen"
    parser.add_argument("--output", "-o", type=Path, metavar="FILE.gif", help=text)
    text = "start the animation this far into the episode"
    parser.add_argument("--skip", type=float, metavar="SECONDS", help=text)
    parser.add_argument("--seconds", type=float, default=240, help="simulated seconds to animate")


def main(args: argparse.Namespace) -> int:
    """Show a controller in sumo-gui, or write a GIF of it beside today's control, and return 0.

    The GIF is written if there is no screen, or if `--output` is given.
    """
    if not 0 <= args.seed <= MAX_SEED or args.seconds < 1 or (args.skip or 0) < 0:
        raise BadInput(
            f"--seed must be from 0 to {MAX_SEED}, --skip cannot be negative, and --seconds must "
            "be at least 1."
        )
    title, (problem, episode, warnings), folder = _load(args)
    for warning in warnings:
        print(warning)
    if not isinstance(problem, Watchable):
        raise BadInput(
            "sweeps replay cannot draw your own environment. To watch the policy, load it with "
            "sweeps.policy.load_policy and run it in that environment."
        )

    def run(each: Episode, play: Callable[..., Any]) -> Any:
        evaluator = Evaluator(trainer_for(each.config))
        return evaluator.run(problem, play, each._replace(seed=args.seed)).value

    has_screen = sys.platform == "darwin" or os.environ.get("DISPLAY")
    if has_screen and args.output is None:
        run(episode, lambda configured, *played: configured.show(*played))
        return 0
    today = problem.baselines[0]
    episodes = {today: Episode(today, 0, episode.config), title: episode}
    recordings = {
        name: run(
            each, lambda configured, *played: configured.watch(*played, args.seconds, args.skip)
        )
        for name, each in episodes.items()
    }
    if not recordings[title].frames:
        raise BadInput(f"--skip {args.skip:g} lies beyond the end of the episode.")
    output = args.output or folder / "replay.gif"
    with writing_to(output):
        write_bytes(output, animate(recordings))
    print(f"Wrote {output}, which shows {' beside '.join(reversed(recordings))}")
    return 0


def _load(args: argparse.Namespace) -> _Shown:
    """Load the controller to replay: that of `--controller`, or else the sweep's recommended one.

    It runs in the scenario of the sweep that the arguments identify. If they identify none, it runs
    in the scenario that `sweeps evaluate` would compose from them.
    """
    name = args.controller
    if name == POLICY:
        return _load_policy(args)
    if name and not _refers_to_a_sweep(args):
        loaded = _load_controller(name, args.target, scenarios.trained_scenario([name]), args)
        return _Shown(_title(name), loaded, Path())
    target = copy.copy(args)
    overrides, whole_command = controllers.take_overrides(target)
    sweep, output_dir, _ = read_target(target)
    path = policy_folder(Path(sweep or "")).resolve()
    if sweep and ((path / policy.FILE).is_file() or is_training_folder(path)):
        if not name:
            return _load_policy(args)
        sweep = str(path.parents[1] if is_training_folder(path) else path.parent)
    run = find_sweep(sweep, output_dir)
    result = load_result(run)
    if (name := name or _recommended(result)) == POLICY:
        return _load_policy(args)
    if whole_command:  # It may name the code of the user's baselines in a config file.
        config = compose_sweeps(whole_command, args.multirun, config_sources(args))[0].config
        overrides = [f"baselines.custom.{n}={t}" for n, t in config.baselines.custom.items() if t]
    return _Shown(_title(name), _load_in_sweep(name, run, result, overrides, args), run.path)


def _load_in_sweep(
    name: str, run: RunFolder, result: Result, overrides: list[str], args: argparse.Namespace
) -> LoadedController:
    """Load a controller in a sweep's scenario. A baseline gets the sweep's tuning and rules."""
    config, tuned = stored_definition(run).baseline_config, run.baseline_file(name)
    if baseline := result.baselines.get(name):
        config = with_values(config, baseline.rules)
    is_tuned = baseline is not None and tuned.is_file()
    scenario = scenarios.scenario_values(config)
    loaded = _load_controller(str(tuned) if is_tuned else name, overrides, scenario, args)
    if is_tuned and (here := loaded.problem.name) != result.scenario_name:
        loaded.warnings.append(
            f"{name} was tuned on {result.scenario_name}, and is now run on {here}."
        )
    return loaded


def _refers_to_a_sweep(args: argparse.Namespace) -> bool:
    """Return whether `--controller` is to run in a sweep's scenario, and not as `evaluate` runs it.

    It is if the arguments identify a sweep. Without any, a controller that brings no scenario of
    its own runs in the latest sweep's, if there is one.
    """
    if not args.target:
        return bool(find_sweeps("runs")) and not scenarios.trained_scenario([args.controller])
    prefixes = ("scenario=", *controllers.OVERRIDABLE_PREFIXES)
    return not all(word.startswith(prefixes) for word in args.target)


def _recommended(result: Result) -> str:
    """Return the name of the controller to replay when `--controller` is not given.

    That is the recommended one. If the sweep recommends no change or nothing, it is the policy.
    """
    if not result.recommendation:
        return POLICY
    name = result.recommendation.controller
    # A run folder may come from anyone, so it must not name code as module:name, or a file.
    if not re.fullmatch(r"\w[\w-]*", name):
        raise DamagedFile(f"result.json recommends {name}, which is no name. Pass --controller.")
    if name == next(iter(result.baselines)):
        print("The sweep recommends no change, so this shows the learned policy.")
        return POLICY
    return name


def _load_policy(args: argparse.Namespace) -> _Shown:
    folder, saved, config, secrets = controllers.read_target_policy(args)
    return _Shown(POLICY, controllers.loaded_policy(POLICY, saved, config, secrets), folder)


def _load_controller(
    name: str, overrides: list[str], scenario: Params | None, args: argparse.Namespace
) -> LoadedController:
    """Load a controller as `sweeps evaluate` does, with the overrides on top of `scenario`."""
    sources = config_sources(args)._replace(read_script=None, scenario=scenario)
    setup, *_ = scenarios.compose_conditions(overrides, False, sources)
    return controllers.load_controller(name, setup, overrides)


def _title(name: str) -> str:
    """Return a controller's name, or the last two parts of its path."""
    return "/".join(Path(name).parts[-2:])
