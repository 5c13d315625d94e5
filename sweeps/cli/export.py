"""sweeps export"""

import argparse
import dataclasses
import shlex
from pathlib import Path

from sweeps.cli.arguments import add_target
from sweeps.cli.controllers import read_trained
from sweeps.config.formatting import as_sweep_file
from sweeps.errors import first_lines
from sweeps.problems.user_code.working_dir import UserFiles
from sweeps.storage.files import write_bytes, writing_to


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument(
        "--output", "-o", type=Path, metavar="DIR", help="by default export/ in the run folder"
    )


def main(args: argparse.Namespace) -> int:
    trained = read_trained(args)
    from sweeps.models.export import (
        to_checkpoint,
        to_onnx,  # Needs torch.
    )

    output = args.output or trained.folder / "export"
    model, settings = output / "policy.onnx", output / "sweep" / "winner.yaml"
    config, own = trained.config, UserFiles()
    if module := config.model.module:
        own = UserFiles.collect(
            Path.cwd(), [module], config.scenario.files or (), config.model.args
        )
        own = dataclasses.replace(own, secrets=trained.secrets)
    with own.entered():
        written = to_onnx(trained.saved.weights, config, own.find)
        try:
            checkpoint = to_checkpoint(trained.saved.weights, config, own.find)
        except RuntimeError as error:
            checkpoint = {}
            print(f"Left out the RLModule, since torch cannot trace it: {first_lines(error)}")
    with writing_to(output):
        write_bytes(model, written)
        for name, data in checkpoint.items():
            write_bytes(output / "rl_module" / name, data)
        write_bytes(settings, as_sweep_file(config).encode())
    print(f"Wrote {model}\nWrote {settings}")
    if checkpoint:
        print(f"Wrote {output / 'rl_module'}")
    print(
        "To train these settings again:",
        shlex.join(["sweeps", "run", "--config-dir", str(output), "sweep=winner"]),
    )
    return 0
