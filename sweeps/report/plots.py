"""This module draws the report's figures of scores, learning curves, time use and traffic.

It also holds the style that these share with the figures in `search_plots`. Every figure can be
read without colour, by shape, dash, width or a label.
"""

import bisect
import html
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go

from sweeps.config.schedule import evaluation_step
from sweeps.config.sweep_config import SweepConfig
from sweeps.search.next_trials import setting_name
from sweeps.search.ranking import can_win, rank_trials
from sweeps.storage.records import MetricsRow
from sweeps.storage.result import IntervalBounds, Result
from traffic_env.recording import TimeSpace

INK, ACCENT, FAINT, LIGHT = "#1b2430", "#0b5cad", "#aab3bd", "#6fa8dc"
DASHES = ("dot", "dash", "dashdot", "longdash", "longdashdot", "solid")

_MOST_BARS = 8
MOST_CURVES = 60
"""The learning curves of this many of the best trials are drawn, and always the winner's."""

_DARK_TO_LIGHT = "Viridis"
"""A colour scale whose lightness only rises, so that it can be read in greyscale too."""


class _Bar(NamedTuple):
    """A _Bar holds the mean score of one setting or baseline in the comparison chart."""

    name: str
    mean: float
    ci95: IntervalBounds | None
    is_learned: bool


def comparison(result: Result) -> go.Figure:
    """Return a bar chart of the best settings' and the baselines' scores, with 95% intervals."""
    objective = result.objective
    bars = [_Bar(b.label(name), b.mean, b.ci95, False) for name, b in result.baselines.items()]
    if result.verdict:
        bars += [_Bar(each.name, each.mean, each.ci95, True) for each in result.verdict.settings]
    elif result.settings:
        settings = list(filter(can_win, result.settings))[:_MOST_BARS]
        bars += [_Bar(setting_name(each), each.mean or 0.0, each.ci95, True) for each in settings]
    elif result.best:
        bars.append(_Bar(f"trial {result.best.trial}", result.best.mean, None, True))
    bars.sort(key=lambda bar: -objective.loss(bar.mean))
    trace = go.Bar(
        orientation="h",
        y=[f"{escaped(bar.name)}  <b>{objective.text(bar.mean)}</b> " for bar in bars],
        x=[bar.mean for bar in bars],
        error_x={
            "array": [bar.ci95[1] - bar.mean if bar.ci95 else None for bar in bars],
            "arrayminus": [bar.mean - bar.ci95[0] if bar.ci95 else None for bar in bars],
            "color": INK,
        },
        marker_color=[LIGHT if bar.is_learned else "#dfe3e8" for bar in bars],
        marker_pattern_shape=["" if bar.is_learned else "/" for bar in bars],
        hoverinfo="x",
    )
    return styled(go.Figure(trace), 70 + 38 * len(bars), xaxis_title=objective.metric)


def curves(result: Result, history: Callable[[int], list[MetricsRow]]) -> go.Figure:
    """Return the learning curves of the best trials, with each baseline as a horizontal line.

    `history` returns the logged metrics of the trial with a given number.
    """
    figure, metric = go.Figure(), f"eval/{result.objective.metric}"
    best = {result.best.trial} if result.best else set()
    best |= {n for setting in result.settings if setting.best_trial in best for n in setting.trials}
    ranking = rank_trials(result.trials, result.objective)
    shown = ranking[:MOST_CURVES] + [t for t in ranking[MOST_CURVES:] if t.number in best]
    others = 0
    for trial in sorted(shown, key=lambda trial: trial.number in best):
        rows = [row for row in history(trial.number) if metric in row.metrics]
        wins = trial.number in best
        if not wins:
            others += 1
        figure.add_scatter(
            x=[row.steps for row in rows],
            y=[row.metrics[metric] for row in rows],
            name=f"{trial.label} (winner)" if wins else "other trials",
            hovertext=trial.label,
            legendgroup=str(wins),
            showlegend=wins or others == 1,
            mode="lines+markers",
            marker_size=8 if wins else 4,
            line={"color": ACCENT if wins else FAINT, "width": 3 if wins else 1},
        )
    for (name, baseline), dash in zip(result.baselines.items(), itertools.cycle(DASHES)):
        figure.add_scatter(
            x=[0, result.budget.steps],
            y=[baseline.search_mean] * 2,
            name=escaped(baseline.label(name)),
            mode="lines",
            line={"color": INK, "dash": dash, "width": 1.5},
        )
    return _styled_curves(figure, [value for trace in figure.data for value in trace.y], result)


def finals_curves(result: Result, definition: SweepConfig) -> go.Figure:
    """Return each finalist's learning curve, as the mean over its training seeds.

    A band around the curve reaches from the lowest seed's score to the highest.
    """
    assert result.verdict is not None
    figure, values, evaluations = go.Figure(), [], definition.config.evaluation.count
    for rank, finalist in enumerate(result.verdict.settings):
        by_seed = [r.curve for r in result.finals if r.params == finalist.params]
        if not (table := np.array([curve for curve in by_seed if len(curve) == evaluations])).size:
            continue
        config = definition.trial_config(finalist.params)
        batch = definition.steps_per_iteration(config)
        steps = [evaluation_step(point, config, batch) for point in range(1, evaluations + 1)]
        color, dash = (INK, DASHES[(rank - 1) % len(DASHES)]) if rank else (ACCENT, "solid")
        low, high = table.min(axis=0).tolist(), table.max(axis=0).tolist()
        add_band(figure, steps, low, high, color, showlegend=False)
        figure.add_scatter(
            x=steps,
            y=table.mean(axis=0).tolist(),
            name=escaped(finalist.name) + ("" if rank else " (winner)"),
            mode="lines+markers",
            line={"color": color, "dash": dash, "width": 2 if rank else 3},
        )
        values += low + high
    return _styled_curves(figure, values, result)


def tuning_curves(result: Result) -> go.Figure:
    """Return the score of the policy and of each baseline against the episodes of its tuning."""
    assert result.finetune is not None
    figure = go.Figure()
    curves = [("the policy", result.finetune.curve, {"color": ACCENT, "width": 3})]
    for (name, baseline), dash in zip(result.baselines.items(), itertools.cycle(DASHES)):
        if baseline.tuning_curve:
            line = {"color": INK, "dash": dash, "width": 1.5}
            curves.append((escaped(baseline.label(name)), baseline.tuning_curve, line))
    for symbol, (name, curve, line) in enumerate(curves):
        episodes, scores = [each.episodes for each in curve], [each.objective for each in curve]
        figure.add_scatter(x=episodes, y=scores, name=name, mode="lines+markers", line=line)
        figure.data[-1].marker = {"symbol": symbol, "size": 9}
    titles = {"xaxis_title": "episodes of tuning", "yaxis_title": result.objective.metric}
    return styled(figure, 380, **titles, showlegend=True)


def time_split(seconds: Mapping[str, float]) -> go.Figure:
    """Return a bar chart of the time spent on each activity, given in seconds."""
    total = sum(seconds.values()) or 1.0
    ordered = sorted(seconds.items(), key=lambda entry: entry[1])
    bar = go.Bar(
        orientation="h",
        y=[f"{activity}  <b>{value / total:.0%}</b> " for activity, value in ordered],
        x=[value / 60 for _, value in ordered],
        marker_color=LIGHT,
        hoverinfo="x",
    )
    return styled(go.Figure(bar), 260, xaxis_title="minutes, summed over trials")


def road_maps(roads: Mapping[str, Any]) -> Iterator[tuple[str, go.Figure]]:
    """Yield a caption and a map of the time lost on each road, for each controller.

    `roads` is the content of `roads.json`. A road is wider and darker where more time is lost, on
    the same scale in all maps.
    """
    shapes, losses = roads["shapes"], roads["lost_s"]
    most = max(max(lost.values(), default=0.0) for lost in losses.values()) / 60 or 1.0
    bounds = [float(f"{most * share:.1g}") for share in (0.03, 0.1, 0.25, 0.55)]
    labels = [f"under {bounds[0]:g} min", *(f"over {bound:g} min" for bound in bounds)]
    greys = ("#d5d9de", "#a3adb8", "#6f7b88", "#434e5b", "#000000")
    points = np.array([point for shape in shapes.values() for point in shape])
    width_m, height_m = np.maximum(np.ptp(points, axis=0), 1.0)
    for name, lost in losses.items():
        figure = go.Figure()
        for level, (label, grey) in enumerate(zip(labels, greys, strict=True)):
            ids = [id_ for id_ in shapes if bisect.bisect(bounds, lost.get(id_, 0) / 60) == level]
            line = [(id_, point) for id_ in ids for point in (*shapes[id_], (None, None))]
            figure.add_scatter(
                x=[point[0] for _, point in line] or [None],
                y=[point[1] for _, point in line] or [None],
                hovertext=[f"{escaped(id_)}: {lost.get(id_, 0) / 60:.0f} min" for id_, _ in line],
                hoverinfo="text",
                name=label,
                mode="lines",
                line={"color": grey, "width": 1 + 2 * level},
            )
        figure.update_xaxes(visible=False).update_yaxes(visible=False, scaleanchor="x")
        height = int(np.clip(420 * height_m / width_m, 130, 460)) + 80
        yield f"{name}: {sum(lost.values()) / 3600:.1f} vehicle hours lost", styled(figure, height)


def time_space_diagrams(roads: Mapping[str, Any]) -> Iterator[tuple[str, go.Figure]]:
    """Yield each recorded controller's name and time-space diagram, if the scenario has one.

    `roads` is the content of `roads.json`.
    """
    for name, stored in roads.get("time_space", {}).items():
        yield name, _time_space_diagram(TimeSpace(**stored))


def styled(figure: go.Figure, height: int, **layout: Any) -> go.Figure:
    """Apply the report's common style, the height and any further layout, and return the figure."""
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
    # Otherwise a logarithmic axis labels both 2 and 20 as "2".
    figure.update_xaxes(minorloglabels="complete").update_yaxes(minorloglabels="complete")
    return figure.update_layout(**layout)


def add_band(
    figure: go.Figure, x: list[Any], low: list[float], high: list[float], color: str, **more: Any
) -> None:
    """Add a translucent band between the curves `low` and `high` to a figure.

    Both curves have their points at `x`. `more` holds further options for Plotly's `add_scatter`.
    """
    outline = {"x": x + x[::-1], "y": low + high[::-1], "mode": "lines", "line_width": 0}
    figure.add_scatter(
        **outline, fill="toself", fillcolor=color, opacity=0.2, hoverinfo="skip", **more
    )


def scale_for(values: Sequence[float]) -> str:
    """Return the axis type "log" if the values are positive and spread widely, else "linear"."""
    is_wide = bool(values) and min(values) > 0 and max(values) > 5 * min(values)
    return "log" if is_wide else "linear"


def escaped(text: object) -> str:
    """Return text with its HTML escaped, because Plotly interprets tags in its labels."""
    return html.escape(str(text), quote=False)


def _styled_curves(figure: go.Figure, values: list[float], result: Result) -> go.Figure:
    """Style a figure of the objective against training steps, with an axis that suits `values`."""
    titles = {"xaxis_title": "environment steps", "yaxis_title": result.objective.metric}
    return styled(figure, 380, **titles, yaxis_type=scale_for(values), showlegend=True)


def _time_space_diagram(lane: TimeSpace) -> go.Figure:
    """Return a heat map of a lane's speeds by time and position, with the automated cars' paths."""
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
        y=[position_m for _, position_m in points],
        mode="lines",
        line={"color": "#f0524d", "width": 0.8},
        hoverinfo="skip",
        showlegend=False,
    )
    figure.add_hline(lane.merge_m, line={"color": INK, "dash": "dash", "width": 1}, opacity=1)
    figure.update_xaxes(title="time, s", range=lane.times_s[:1] + lane.times_s[-1:])
    figure.update_yaxes(title="along the road, m", rangemode="nonnegative")
    return styled(figure, 300)
