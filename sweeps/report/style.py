"""The look that all the report's figures share."""

import html
from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

INK, ACCENT, FAINT, LIGHT = "#1b2430", "#0b5cad", "#aab3bd", "#6fa8dc"
DASHES = ("dot", "dash", "dashdot", "longdash")


def plain(text: object) -> str:
    """Plotly reads tags in its labels."""
    return html.escape(str(text), quote=False)


def scale_for(values: Sequence[float]) -> str:
    is_wide = bool(values) and min(values) > 0 and max(values) > 5 * min(values)
    return "log" if is_wide else "linear"


def add_band(
    figure: go.Figure, x: list[Any], low: list[float], high: list[float], color: str, **more: Any
) -> None:
    outline = {"x": x + x[::-1], "y": low + high[::-1], "mode": "lines", "line_width": 0}
    figure.add_scatter(
        **outline, fill="toself", fillcolor=color, opacity=0.2, hoverinfo="skip", **more
    )


def styled(figure: go.Figure, height: int, **layout: Any) -> go.Figure:
    figure.update_layout(
        template="simple_white",
        title=None,
        height=height,
        width=None,
        dragmode=False,
        margin={"l": 10, "r": 10, "t": 10, "b": 10},
        font={"family": "system-ui, sans-serif", "color": INK},
        legend={"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
    )
    # Or a logarithmic axis labels both 2 and 20 as "2".
    figure.update_xaxes(minorloglabels="complete").update_yaxes(minorloglabels="complete")
    return figure.update_layout(**layout)
