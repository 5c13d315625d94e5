"""This module implements `sweeps report`, which writes a sweep's report or compares sweeps."""

import argparse
import logging

from sweeps.cli.arguments import add_target, named_sweeps, read_target
from sweeps.errors import BadInput
from sweeps.logs import capture_messages
from sweeps.report import text
from sweeps.report.comparison import ComparedSweep, outdated_warning, summary, write_comparison
from sweeps.report.content import ReportContent
from sweeps.report.html_report import write_report
from sweeps.report.next_steps import step_to_decide
from sweeps.report.paper import write_paper_files
from sweeps.report.stored_result import load_result, store_recommendation
from sweeps.storage.files import writing_to
from sweeps.storage.run_folder import RunFolder, find_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps report` to the parser."""
    add_target(parser)
    text = "also write the figures as SVG, the tables as CSV and LaTeX, and the method, into paper/"
    parser.add_argument("--paper", action="store_true", help=text)


def main(args: argparse.Namespace) -> int:
    """Write one sweep's `report.html` and print its recommendation, and return 0.

    If several sweeps are named, they are compared instead.
    """
    if len(names := named_sweeps(args.target)) > 1:
        if args.paper:
            raise BadInput("--paper writes the files of one sweep. Run it for each on its own.")
        args.target = [word for word in args.target if word not in names]
        output_dir = read_target(args).output_dir
        compare([find_sweep(name, output_dir) for name in names])
        return 0
    name, output_dir, _ = read_target(args)
    folder = find_sweep(name, output_dir)
    warnings: list[str] = []
    with capture_messages(logging.WARNING, warnings.append):
        result = load_result(folder)
    content = ReportContent(folder, result)
    content.warnings += warnings
    with writing_to(folder.path):
        warnings = write_report(content)
        store_recommendation(folder, result)
        paper = [write_paper_files(content)] if args.paper else []
    for line in text.recommendation_lines(result):
        print(line)
    if step := step_to_decide(result, content.definition):
        print(step.as_lines())
    for warning in warnings:
        print(f"Warning: {warning}")
    for path in (folder.report, *paper):
        print(f"Wrote {path}")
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
