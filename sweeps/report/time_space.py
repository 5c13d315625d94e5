"""The highway's time-space diagrams."""

from collections.abc import Iterator, Mapping
from typing import Any

import plotly.graph_objects as go

from sweeps.report.style import INK, styled
from traffic_env.watching import TimeSpace

_DARK_TO_LIGHT = "Viridis"
"""Its lightness only rises, so it reads in grey too."""


def diagrams(roads: Mapping[str, Any]) -> Iterator[tuple[str, go.Figure]]:
    """One for each controller that was watched, if its road has such a diagram."""
    for name, stored in roads.get("time_space", {}).items():
        yield name, _diagram(TimeSpace(**stored))


def _diagram(lane: TimeSpace) -> go.Figure:
    figure = go.Figure()
    figure.add_heatmap(
        x=lane.times_s,
        y0=lane.cell_m / 2,
        dy=lane.cell_m,
        z=lane.speeds_mps,
        transpose=True,
        zmin=0,
        zmax=lane.limit_mps,
        colorscale=_DARK_TO_LIGHT,
        colorbar={"title": "m/s", "thickness": 12},
        hoverongaps=False,
        hovertemplate="%{z} m/s at %{y:.0f} m and %{x} s<extra></extra>",
    )
    points = [point for path in lane.paths.values() for point in (*path, (None, None))]
    figure.add_scatter(
        x=[time_s for time_s, _ in points],
        y=[place_m for _, place_m in points],
        mode="lines",
        line={"color": "#f0524d", "width": 0.8},
        hoverinfo="skip",
        showlegend=False,
    )
    figure.add_hline(lane.merge_m, line={"color": INK, "dash": "dash", "width": 1}, opacity=1)
    figure.update_xaxes(title="time, s", range=lane.times_s[:1] + lane.times_s[-1:])
    figure.update_yaxes(title="along the road, m", rangemode="nonnegative")
    return styled(figure, 300)
