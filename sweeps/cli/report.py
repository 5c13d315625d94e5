"""This module implements `sweeps report`, which writes a sweep's report or compares sweeps."""

import argparse

from sweeps.cli.arguments import add_target, named_sweeps, read_target
from sweeps.report import text
from sweeps.report.comparison import ComparedSweep, outdated_warning, summary, write_comparison
from sweeps.report.html_report import write_report
from sweeps.storage.files import writing_to
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder, find_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps report` to the parser."""
    add_target(parser)


def main(args: argparse.Namespace) -> int:
    """Write one sweep's `report.html`, or a comparison if several are named, and return 0."""
    if len(names := named_sweeps(args.target)) > 1:
        args.target = [word for word in args.target if word not in names]
        output_dir = read_target(args).output_dir
        compare([find_sweep(name, output_dir) for name in names])
        return 0
    name, output_dir, _ = read_target(args)
    folder = find_sweep(name, output_dir)
    with writing_to(folder.path):
        warnings = write_report(folder, Result.load(folder.result))
    for warning in warnings:
        print(f"Warning: {warning}")
    print(f"Wrote {folder.report}")
    return 0


def compare(folders: list[RunFolder]) -> None:
    """Print a table that compares the sweeps in these run folders, and write a comparison page."""
    sweeps = [ComparedSweep(folder) for folder in folders]
    headers, *rows = summary(sweeps)
    text.make_console().print(text.table(headers, rows))
    if warning := outdated_warning(sweeps):
        print(f"Warning: {warning}")
    with writing_to(folders[0].path.parent):
        print(f"Wrote {write_comparison(sweeps)}")
