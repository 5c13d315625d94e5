"""The `sweeps` command. Each subcommand is a module, imported only when it is asked for."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from sweeps.config.secrets import without_secrets

COMMANDS = {
    "run": "Run or resume a sweep.",
    "plan": "Show how a sweep would use the cluster.",
    "inspect": "Show what was understood of a scenario.",
    "evaluate": "Score a baseline or a trained policy.",
    "ui": "Serve the MLflow UI for the sweeps in a folder.",
    "report": "Write a sweep's report.html, finished or not, or compare several.",
    "replay": "Show the policy in sumo-gui, or animate it beside the existing plan.",
    "export": "Write the policy as ONNX and as an RLModule, and its settings for Hydra.",
    "status": "Show how far local or submitted sweeps are.",
    "stop": "Stop a local or submitted sweep, so that it can be resumed.",
    "submit": "Send a sweep to a cluster's Jobs API.",
    "fetch": "Copy a submitted sweep's results to this machine.",
    "doctor": "Check every node of a cluster.",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    for flag in {"--shell-completion", "-sc"}.intersection(argv[:2]):
        from sweeps.cli.completion import complete

        return complete("".join(argv[argv.index(flag) + 1 :][:1]), COMMANDS)
    top = argparse.ArgumentParser(
        prog="sweeps",
        usage="sweeps COMMAND [options] [KEY=VALUE ...]",
        description="Hyperparameter sweeps for PPO traffic control.\n\ncommands:\n"
        + "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items()),
        epilog="Start with: sweeps run sweep=lr_entropy\n"
        'Completion in bash: eval "$(sweeps --shell-completion install=bash)"',
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    name = top.parse_args(argv[:1] or ["--help"]).command
    from sweeps.errors import BAD_INPUT, SweepFailed  # `--help` has been answered without NumPy.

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
