"""sweeps report"""

import argparse

from sweeps.cli.arguments import add_target, read_target
from sweeps.report.page import write_report
from sweeps.store.files import writing_to
from sweeps.store.result import Result
from sweeps.store.run_folder import find_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)


def main(args: argparse.Namespace) -> int:
    name, output_dir, _ = read_target(args)
    folder = find_sweep(name, output_dir)
    with writing_to(folder.path):
        gaps = write_report(folder, Result.load(folder.result))
    for gap in gaps:
        print(f"Warning: {gap}")
    print(f"Wrote {folder.report}")
    return 0
