"""This module implements `sweeps export`, which writes a policy in formats for other tools."""

import argparse
import dataclasses
import shlex
from pathlib import Path

from sweeps.cli.arguments import add_target
from sweeps.cli.controllers import TargetPolicy, read_target_policy
from sweeps.cli.saved_policies import is_training_folder
from sweeps.config.formatting import as_sweep_file
from sweeps.errors import first_lines
from sweeps.problems.user_code.working_dir import UserFiles
from sweeps.storage.files import write_bytes, writing_to
from sweeps.storage.policy import save_policy, unpack_rllib_checkpoint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps export` to the parser."""
    add_target(parser)
    parser.add_argument(
        "--output", "-o", type=Path, metavar="DIR", help="by default export/ in the run folder"
    )


def main(args: argparse.Namespace) -> int:
    """Write the policy as ONNX and as an RLModule, and its settings as a sweep file. Return 0.

    A policy that stock RLlib has trained is written as RLlib's own checkpoint instead. The
    weights of a trial or a final are also written as a `policy/` folder.
    """
    trained = read_target_policy(args, simulates=False)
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
