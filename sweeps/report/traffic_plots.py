"""This module draws recorded episodes: maps of the time lost, and time-space diagrams.

In each function, `roads` is the content of `roads.json`.
"""

import bisect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sweeps.evaluation.lights import light_changes
from sweeps.problems import Objective
from sweeps.report.drawing import (
    ACCENT,
    INK,
    WORSE,
    Figures,
    add_legend,
    add_points,
    new_figure,
    shortened,
)
from sweeps.report.terms import controller_label
from traffic_env.recording import TimeSpace

_GREYS = ("#d5d9de", "#a3adb8", "#6f7b88", "#434e5b", "#000000")
_MOST_LABELLED_LIGHTS = 5
_DARK_TO_LIGHT = "viridis"
"""This colour scale's lightness only rises, so that it can be read in greyscale too."""


def change_map(roads: Mapping[str, Any], before: str, after: str) -> Figure:
    """Return a map of where the controller `after` loses less or more time than `before`.

    A road is wider where its change is larger. The lights that get worse are marked.
    """
    shapes, (old, new) = roads["shapes"], (roads["lost_s"][name] for name in (before, after))
    minutes = {id_: (new.get(id_, 0) - old.get(id_, 0)) / 60 for id_ in shapes}
    most = max(map(abs, minutes.values())) or 1.0
    small, large = (float(f"{most * share:.1g}") for share in (0.04, 0.35))
    figure, axes = _empty_map(shapes, legend_rows=4)
    _draw(axes, shapes.values(), color=_GREYS[0], linewidth=0.8)
    for sign, word, color, dash in ((-1, "less", ACCENT, "-"), (1, "more", WORSE, (0, (1.5, 0.5)))):
        for low, high, width in ((small, large, 1.8), (large, np.inf, 4.5)):
            if lines := [shapes[id_] for id_ in shapes if low < sign * minutes[id_] <= high]:
                label = f"over {low:g} minutes {word}"
                _draw(axes, lines, color=color, linewidth=width, linestyle=dash, label=label)
    lights = light_changes(roads, before, after)
    for is_worse, label, marker in ((False, "light", "o"), (True, "light that gets worse", "^")):
        if shown := [light for light in lights if light.is_worse == is_worse]:
            x, y = zip(*(roads["light_positions"][light.id] for light in shown), strict=True)
            tips = (f"{e.id}: {e.before_s / 60:.0f}, then {e.after_s / 60:.0f} min" for e in shown)
            color, size = (WORSE, 70) if is_worse else ("white", 10 if lights[30:] else 28)
            add_points(
                axes, x, y, tips, marker=marker, s=size, c=color, edgecolors=INK, label=label
            )
    for light in [light for light in lights if light.is_worse][:_MOST_LABELLED_LIGHTS]:
        axes.annotate(
            shortened(light.id),
            roads["light_positions"][light.id],
            (0, 8),
            textcoords="offset points",
            horizontalalignment="center",
            fontsize=9,
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1},
        )
    return add_legend(figure)


def road_maps(roads: Mapping[str, Any], objective: Objective) -> Figures:
    """Yield a map of the time lost on each road, for each recorded controller.

    A road is wider and darker where more time is lost, on the same scale in all maps.
    """
    shapes, losses = roads["shapes"], roads["lost_s"]
    most = max(max(lost.values(), default=0.0) for lost in losses.values()) / 60 or 1.0
    bounds = [float(f"{most * share:.1g}") for share in (0.03, 0.1, 0.25, 0.55)]
    labels = [f"under {bounds[0]:g} min", *(f"over {bound:g} min" for bound in bounds)]
    for name, lost in losses.items():
        figure, axes = _empty_map(shapes, legend_rows=2)
        levels = {id_: bisect.bisect(bounds, lost.get(id_, 0) / 60) for id_ in shapes}
        for level, (label, grey) in enumerate(zip(labels, _GREYS, strict=True)):
            lines = [shapes[id_] for id_ in shapes if levels[id_] == level]
            _draw(axes, lines, color=grey, linewidth=0.8 + 1.2 * level, label=label)
        hours = f"{sum(lost.values()) / 3600:.1f} vehicle-hours lost on the roads"
        yield f"{controller_label(name, objective)}: {hours}", add_legend(figure, 3)


def time_space_diagrams(roads: Mapping[str, Any], objective: Objective) -> Figures:
    """Yield, for each recorded controller, a heat map of a lane's speeds by time and position."""
    for name, stored in roads.get("time_space", {}).items():
        lane = TimeSpace(**stored)
        figure, axes = new_figure(2.8, "Time (s)", "Along the road (m)")
        speeds = np.array(lane.speeds_mps, float).T
        extent = lane.times_s[0], lane.times_s[-1], 0, len(speeds) * lane.cell_m
        scale: dict[str, Any] = {"cmap": _DARK_TO_LIGHT, "vmin": 0, "vmax": lane.limit_mps}
        image = axes.imshow(
            speeds, origin="lower", extent=extent, aspect="auto", interpolation="none", **scale
        )
        figure.colorbar(image, label="Speed (m/s)")
        _draw(axes, lane.paths.values(), color="#f0524d", linewidth=0.4, scalex=False, scaley=False)
        axes.axhline(lane.merge_m, color=INK, linestyle="--", linewidth=1)
        yield controller_label(name, objective), figure


def _empty_map(shapes: Mapping[str, Any], legend_rows: int) -> tuple[Figure, Axes]:
    """Return a figure whose axes are in metres, and whose height suits the network's shape."""
    points = np.array([point for shape in shapes.values() for point in shape])
    width_m, height_m = np.maximum(np.ptp(points, axis=0), 1.0)
    height = float(np.clip(4.2 * height_m / width_m, 1.3, 4.4)) + 0.6 + 0.2 * legend_rows
    figure, axes = new_figure(height, "East (m)", "North (m)")
    axes.set_aspect("equal", adjustable="datalim")
    return figure, axes


def _draw(axes: Axes, lines: Iterable[Sequence[Sequence[float]]], **style: Any) -> None:
    """Draw several lines as one path with gaps, which keeps a large network's file small."""
    gap = (np.nan, np.nan)
    axes.plot(*np.array([gap, *(point for line in lines for point in (*line, gap))]).T, **style)
