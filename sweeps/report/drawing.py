"""This module holds the style that all figures share, and turns a figure into SVG.

Every figure can be read without colour, by shape, dash, width or a label.
"""

import contextlib
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

INK, ACCENT, FAINT, LIGHT, WORSE = "#1b2430", "#0b5cad", "#aab3bd", "#6fa8dc", "#c2410c"
DASHES = (":", "--", "-.", (0, (8, 3)), (0, (8, 2, 1, 2, 1, 2)), "-")

Figures = Iterator[tuple[str, Figure]]
"""These are figures, each with its caption."""

_WIDTH_INCHES = 5.0
"""At this width the text stays readable when a phone or a paper's column shrinks the figure."""
_STYLE = {
    "font.size": 10.5,
    "legend.fontsize": 9.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "svg.fonttype": "none",  # Text stays text, which a reader can search and an author can edit.
    "text.parse_math": False,  # A dollar sign in a user's name is no formula.
}
_TOOLTIP = "#tooltip:"
_LONGEST_LABEL = 28
_LOG_TICKS = {500: (1,), 30: (1, 3), 5: (1, 2, 5), 0: (1, 1.5, 2, 3, 5, 7)}
"""These are the ticks in each decade, by the least ratio of an axis's ends that they suit."""


@contextlib.contextmanager
def report_style() -> Iterator[None]:
    """Draw and save figures in the report's style within the block, whatever the user's own is."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer's fonts draw the text.
        yield


def new_figure(height_inches: float, x_label: str = "", y_label: str = "") -> tuple[Figure, Axes]:
    """Return an empty figure, and its axes with these labels."""
    figure = Figure((_WIDTH_INCHES, height_inches), layout="constrained")
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def add_legend(figure: Figure, columns: int = 2) -> Figure:
    """Put a legend of everything that has a label above the axes, and return the figure."""
    if figure.axes[0].get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper left", ncols=columns, columnspacing=1.2)
    return figure


def add_points(
    axes: Axes, x: Sequence[Any], y: Sequence[Any], tooltips: Iterable[str], **style: Any
) -> None:
    """Add markers that each show a text when the pointer rests on them."""
    axes.scatter(x, y, zorder=3, **style).set_urls([_TOOLTIP + text for text in tooltips])


def use_log_scale(axis: Axis, low: float, high: float) -> None:
    """Make an axis for values from `low` to `high` logarithmic, with labels in plain numbers."""
    assert axis.axes is not None
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    steps = next(each for spread, each in _LOG_TICKS.items() if high >= spread * low)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def fit_scale(axis: Axis, values: Sequence[float], spread: float = 5) -> None:
    """Make an axis logarithmic if its values are positive and differ by over a factor `spread`."""
    if len(values) and 0 < spread * min(values) < max(values):
        use_log_scale(axis, min(values), max(values))


def shortened(label: str) -> str:
    """Return a label cut to a length that leaves room for the figure itself."""
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"


def as_svg(figure: Figure) -> str:
    """Return a figure as an `svg` element, which can stand in a page or be a file of its own."""
    output = io.StringIO()
    figure.savefig(
        output, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
    )
    svg = output.getvalue()
    # Matplotlib can give a marker a link but no tooltip, so `add_points` stores one as the other.
    link = f'<a xlink:href="{_TOOLTIP}([^"]*)"[^>]*>'
    return re.sub(link, r"<a><title>\1</title>", svg[svg.index("<svg") :])
