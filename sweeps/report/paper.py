"""This module writes a sweep's figures, tables and method as files for a paper."""

import re
import textwrap
from pathlib import Path
from typing import Any

from sweeps.config.sweep_config import slug
from sweeps.report import result_tables
from sweeps.report.content import ReportContent
from sweeps.report.dataframes import as_csv
from sweeps.report.result_tables import Number, Rows
from sweeps.storage.files import write_bytes

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After the end of a row, LaTeX would read a bracket or a star as an option of that command.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "★": r"$\star$",
        "₂": r"\textsubscript{2}",
        "\n": " ",
    }
)
_MOST_COLUMNS_IN_ONE_LINE = 5


def write_paper_files(content: ReportContent) -> Path:
    """Write each figure as SVG, each table as CSV and LaTeX, and the method as text and LaTeX.

    They go into the folder `paper/` of the run folder, whose path is returned.
    """
    files: dict[str, bytes] = {}
    for subject, drawings in content.figures.items():
        for number, (caption, svg) in enumerate(drawings, 1):
            about = slug(caption.partition(":")[0].removesuffix(" matters")).lower()
            name = f"{subject}-{number}-{about}".rstrip("-") if drawings[1:] else subject
            files[f"{name}.svg"] = svg.encode()
    for name, rows in content.tables.items():
        files[f"{name}.csv"] = as_csv(*_with_exact_numbers(rows))
        printed = rows
        if name == "controllers":  # What each controller needs would make it too wide for a page.
            printed = result_tables.controllers(content.result, with_needs=False)
        files[f"{name}.tex"] = as_tabular(printed).encode()
    if content.method:
        files["method.txt"] = f"{content.method}\n".encode()
        files["method.tex"] = f"{as_latex(content.method)}\n".encode()
    folder = content.folder.path / "paper"
    for name, data in files.items():
        write_bytes(folder / name, data)
    return folder


def as_tabular(rows: Rows) -> str:
    """Return a table, given with its headings first, as a LaTeX `tabular` that needs booktabs."""
    headings, *body = rows
    is_numeric = [any(isinstance(row[i], Number) for row in body) for i in range(len(headings))]
    cell = _in_two_lines if len(headings) > _MOST_COLUMNS_IN_ONE_LINE else as_latex
    lines = [
        rf"\begin{{tabular}}{{{''.join('r' if each else 'l' for each in is_numeric)}}}",
        r"\toprule",
        " & ".join(map(_heading, headings)) + r" \\",
        r"\midrule",
        *(" & ".join(map(cell, row)) + r" \\" for row in body),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def as_latex(cell: Any) -> str:
    """Return text as LaTeX that prints that very text. A number gets a proper minus sign."""
    if isinstance(cell, Number):
        return re.sub(r"(?<!e)-", "$-$", cell)
    return re.sub("-(?=-)", "-{}", str(cell).translate(_LATEX))  # Two hyphens would be one dash.


def _in_two_lines(cell: Any) -> str:
    """Return a cell as LaTeX, with any interval below its value."""
    if not (isinstance(cell, Number) and cell.ci95):
        return as_latex(cell)
    value, _, interval = as_latex(cell).partition(" ")
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value} \\ \scriptsize {interval}\end{{tabular}}"


def _heading(text: str) -> str:
    """Return a column's heading as LaTeX, in short lines so that the table fits a page."""
    lines = textwrap.wrap(text, 10, break_long_words=False)
    stacked = r" \\ ".join(map(as_latex, lines))
    return rf"\shortstack{{{stacked}}}" if lines[1:] else stacked


def _with_exact_numbers(rows: Rows) -> tuple[list[str], Rows]:
    """Return a table's headings and rows with unrounded numbers, and columns for the intervals."""
    columns: list[list[Any]] = []
    for heading, *cells in zip(*rows, strict=True):
        columns.append([heading, *(c.value if isinstance(c, Number) else c for c in cells)])
        intervals = [cell.ci95 if isinstance(cell, Number) else None for cell in cells]
        for end, side in enumerate(("low", "high") if any(intervals) else ()):
            columns.append([f"{heading}, 95% {side}", *(each and each[end] for each in intervals)])
    headings, *body = map(list, zip(*columns, strict=True))
    return headings, body
