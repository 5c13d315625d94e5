"""This module implements `sweeps export`, which hands a policy to other tools.

It writes the policy in their formats, or registers it as a model in MLflow.
"""

import argparse
import dataclasses
import logging
import re
import shlex
from pathlib import Path

from sweeps.cli.arguments import add_target, read_target
from sweeps.cli.controllers import TargetPolicy, read_target_policy
from sweeps.cli.saved_policies import is_training_folder
from sweeps.config.formatting import as_sweep_file
from sweeps.config.secrets import without_secrets
from sweeps.errors import BadInput, first_lines
from sweeps.logs import capture_messages
from sweeps.problems.user_code.working_dir import UserFiles
from sweeps.storage.definition import stored_definition
from sweeps.storage.files import write_bytes, writing_to
from sweeps.storage.policy import save_policy, unpack_rllib_checkpoint
from sweeps.storage.run_folder import RunFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps export` to the parser."""
    add_target(parser)
    parser.add_argument(
        "--output", "-o", type=Path, metavar="DIR", help="by default export/ in the run folder"
    )
    text = "register the policy in MLflow under this name, and write files only with --output"
    parser.add_argument("--register", metavar="NAME", help=text)


def main(args: argparse.Namespace) -> int:
    """Write the policy as ONNX and as an RLModule, and its settings as a sweep file. Return 0.

    A policy that stock RLlib has trained is written as RLlib's own checkpoint instead. The
    weights of a trial or a final are also written as a `policy/` folder. With `--register`, the
    policy is registered in MLflow, and files are written only if `--output` asks for them.
    """
    trained = read_target_policy(args, simulates=False)
    if args.register is not None:
        _register(trained, args.register, read_target(args).tracking_uri)
        if args.output is None:
            return 0
    output = args.output or trained.folder / "export"
    if trained.config.rllib.config:
        with writing_to(output):
            print(f"Wrote {unpack_rllib_checkpoint(trained.saved.weights, output)}")
    else:
        _export_model(trained, output)
    if is_training_folder(trained.folder):
        with writing_to(output):
            save_policy(output / "policy", trained.saved)
        print(f"Wrote {output / 'policy'}")
    settings = output / "sweep" / "winner.yaml"
    with writing_to(output):
        write_bytes(settings, as_sweep_file(trained.config).encode())
    print(f"Wrote {settings}")
    command = ["sweeps", "run", "--config-dir", str(output), "sweep=winner"]
    print("To train these settings again:", shlex.join(command))
    return 0


def _register(trained: TargetPolicy, name: str, uri: str | None) -> None:
    """Register a sweep's policy in the MLflow at `uri`, by default where the sweep was recorded."""
    from sweeps.tracking import (  # Slow to import.
        mlflow_database,
        mlflow_model,
        mlflow_stored_sweeps,
    )

    is_training = is_training_folder(trained.folder)
    folder = RunFolder(trained.folder.parents[1] if is_training else trained.folder)
    if not re.fullmatch(r"\w[\w.-]{0,255}", name):
        raise BadInput(
            "--register needs a name of letters, digits, _, . and -, which can stand in "
            "models:/NAME/1."
        )
    if trained.config.rllib.config:
        raise BadInput(
            "Stock RLlib trained this policy, so it cannot run without Ray, and is not registered. "
            "Leave --register out to get RLlib's checkpoint."
        )
    if not folder.result.exists():
        raise BadInput(f"{folder.path} is not in a sweep's folder. Name the sweep that trained it.")
    uri = uri or stored_definition(folder).config.tracking.uri
    mlflow_database.check_uri(uri)
    with capture_messages(logging.INFO, print):
        client, experiment = mlflow_stored_sweeps.open_sweep(folder, uri)
    shown = without_secrets(client.tracking_uri)
    try:
        if is_training:
            label = f"tags.label = '{trained.saved.origin.run}'"
            run = next(iter(client.search_runs([experiment.experiment_id], label)), None)
        else:
            run = mlflow_stored_sweeps.starred_run(client, experiment)
        if run is None:
            raise BadInput("MLflow has no run of this policy. Run the sweep's command again.")
        model = mlflow_model.log_policy(client, run.info.run_id, trained.saved)
        print(f"Registered {mlflow_model.register(client, model, name)}")
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(f"MLflow at {shown} cannot register it: {first_lines(error)}") from None
    print(f"To load it, first set MLFLOW_TRACKING_URI={shlex.quote(shown)}")


def _export_model(trained: TargetPolicy, output: Path) -> None:
    """Write a policy of our own PPO as ONNX and, if torch can trace it, as an RLModule."""
    from sweeps.models.export import to_checkpoint, to_onnx  # This imports torch.

    model, config, user_files = output / "policy.onnx", trained.config, UserFiles()
    if module := config.model.module:
        files = config.scenario.files or ()
        user_files = UserFiles.collect(Path.cwd(), [module], files, config.model.args)
        user_files = dataclasses.replace(user_files, secrets=trained.secrets)
    with user_files.entered():
        onnx_bytes = to_onnx(trained.saved.weights, config, user_files.find)
        try:
            checkpoint = to_checkpoint(trained.saved.weights, config, user_files.find)
        except RuntimeError as error:
            checkpoint = {}
            print(f"Left out the RLModule, since torch cannot trace it: {first_lines(error)}")
    with writing_to(output):
        write_bytes(model, onnx_bytes)
        for name, data in checkpoint.items():
            write_bytes(output / "rl_module" / name, data)
    print(f"Wrote {model}")
    if checkpoint:
        print(f"Wrote {output / 'rl_module'}")
