"""This module implements `sweeps export`, which writes a policy in formats for other tools."""

import argparse
import dataclasses
import shlex
from pathlib import Path

from sweeps.cli.arguments import add_target
from sweeps.cli.controllers import read_target_policy
from sweeps.config.formatting import as_sweep_file
from sweeps.errors import first_lines
from sweeps.problems.user_code.working_dir import UserFiles
from sweeps.storage.files import write_bytes, writing_to


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps export` to the parser."""
    add_target(parser)
    parser.add_argument(
        "--output", "-o", type=Path, metavar="DIR", help="by default export/ in the run folder"
    )


def main(args: argparse.Namespace) -> int:
    """Write the policy as ONNX and as an RLModule, and its settings as a sweep file. Return 0.

    The RLModule is left out if torch cannot trace the model.
    """
    trained = read_target_policy(args)
    from sweeps.models.export import to_checkpoint, to_onnx  # This imports torch.

    output = args.output or trained.folder / "export"
    model, settings = output / "policy.onnx", output / "sweep" / "winner.yaml"
    config, user_files = trained.config, UserFiles()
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
        write_bytes(settings, as_sweep_file(config).encode())
    print(f"Wrote {model}\nWrote {settings}")
    if checkpoint:
        print(f"Wrote {output / 'rl_module'}")
    command = ["sweeps", "run", "--config-dir", str(output), "sweep=winner"]
    print("To train these settings again:", shlex.join(command))
    return 0
