"""This package implements the `sweeps` command.

Each subcommand is a module with the functions `add_arguments` and `main`. The module is imported
only when its subcommand is run.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from sweeps.config.secrets import without_secrets

COMMANDS = {
    "run": "Run or resume a sweep.",
    "plan": "Show how a sweep would use the cluster.",
    "inspect": "Check a scenario, and show how it was read.",
    "evaluate": "Score a baseline or a trained policy.",
    "ui": "Serve the MLflow UI for the sweeps in a folder.",
    "report": "Write a sweep's report or a paper's files, or compare several sweeps.",
    "replay": "Show a controller in sumo-gui, or animate it beside the existing plan.",
    "export": "Write the policy as ONNX and as an RLModule, or register it in MLflow.",
    "status": "List local or submitted sweeps, with their owners and progress.",
    "logs": "Print what a local or submitted sweep's terminal showed.",
    "stop": "Stop a local or submitted sweep, so that it can be resumed.",
    "delete": "Remove a local or submitted sweep's run folder.",
    "submit": "Send a sweep to a cluster's Jobs API.",
    "fetch": "Copy a submitted sweep's results to this machine.",
    "doctor": "Check every node of a cluster.",
}
"""The summary that `--help` shows for each subcommand, by the name of its module."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand that `argv` names, and return the exit status.

    Invalid input gives status 2, a failed sweep 1, and a keyboard interrupt 130. None of them
    prints a traceback.
    """
    argv = list(sys.argv[1:] if argv is None else argv)
    for flag in {"--shell-completion", "-sc"}.intersection(argv[:2]):
        from sweeps.cli.hydra_flags import complete

        return complete("".join(argv[argv.index(flag) + 1 :][:1]), COMMANDS)
    top_parser = argparse.ArgumentParser(
        prog="sweeps",
        usage="sweeps COMMAND [options] [KEY=VALUE ...]",
        description="Hyperparameter sweeps for PPO traffic control.\n\ncommands:\n"
        + "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items()),
        epilog="Start with: sweeps run sweep=lr_entropy\n"
        'Completion in bash: eval "$(sweeps --shell-completion install=bash)"',
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top_parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    name = top_parser.parse_args(argv[:1] or ["--help"]).command
    if clash := _clashing_file():
        print(
            f"Error: Your {clash} has the same name as a package of traffic-sweeps, so one would "
            f"hide the other. Rename it, for example to my_{clash}, and use that name.",
            file=sys.stderr,
        )
        return 2
    # This imports NumPy, so it comes after `sweeps --help` has been answered.
    from sweeps.errors import BAD_INPUT, SweepFailed

    command = importlib.import_module(f"sweeps.cli.{name}")
    parser = argparse.ArgumentParser(
        prog=f"sweeps {name}", description=COMMANDS[name], conflict_handler="resolve"
    )
    command.add_arguments(parser)
    parser.set_defaults(argv=argv, parser=parser)
    try:
        return int(command.main(parser.parse_intermixed_args(argv[1:])))
    except (*BAD_INPUT, SweepFailed) as error:
        print(f"Error: {without_secrets(str(error))}", file=sys.stderr)
        return 1 if isinstance(error, SweepFailed) else 2
    except KeyboardInterrupt:
        return 130


def _clashing_file() -> str | None:
    """Return the module in the current folder that is named like one of our packages, if any.

    Ray's workers look for modules there first, so it would break even a sweep that never names it.
    """
    for package, marker_file in (("sweeps", "api.py"), ("traffic_env", "simulator.py")):
        if Path(f"{package}.py").is_file():
            return f"{package}.py"
        if Path(package, "__init__.py").is_file() and not Path(package, marker_file).is_file():
            return f"{package}/"
    return None
