"""The report's figures. Each reads without colour, by shape, dash, width or a label."""

import bisect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go

from sweeps.config.sweep_config import Definition
from sweeps.report.style import (
    ACCENT,
    DASHES,
    FAINT,
    INK,
    LIGHT,
    add_band,
    plain,
    scale_for,
    styled,
)
from sweeps.search.next_trials import name_of
from sweeps.search.ranking import can_win, rank_trials
from sweeps.storage.checkpoints import Row
from sweeps.storage.result import Result
from sweeps.store.conclusions import Span
from sweeps.training.messages import evaluation_step

_BARS = 8
MOST_CURVES = 60


class _Bar(NamedTuple):
    name: str
    mean: float
    ci95: Span | None
    is_learned: bool


def comparison(result: Result) -> go.Figure:
    objective = result.objective
    bars = [_Bar(b.label(name), b.mean, b.ci95, False) for name, b in result.baselines.items()]
    if result.verdict:
        bars += [_Bar(each.name, each.mean, each.ci95, True) for each in result.verdict.settings]
    elif result.settings:
        settings = list(filter(can_win, result.settings))[:_BARS]
        bars += [_Bar(name_of(each), each.mean or 0.0, each.ci95, True) for each in settings]
    elif result.best:
        bars.append(_Bar(f"trial {result.best.trial}", result.best.mean, None, True))
    bars.sort(key=lambda bar: -objective.loss(bar.mean))
    trace = go.Bar(
        orientation="h",
        y=[f"{plain(bar.name)}  <b>{objective.text(bar.mean)}</b> " for bar in bars],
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


def curves(result: Result, history: Callable[[int], list[Row]]) -> go.Figure:
    figure, metric = go.Figure(), f"eval/{result.objective.metric}"
    best = {result.best.trial} if result.best else set()
    best |= {
        number for each in result.settings if each.best_trial in best for number in each.trials
    }
    ranking = rank_trials(result.trials, result.objective)
    shown = [
        trial for rank, trial in enumerate(ranking) if rank < MOST_CURVES or trial.number in best
    ]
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
    for (name, baseline), dash in zip(result.baselines.items(), DASHES, strict=False):
        figure.add_scatter(
            x=[0, result.budget.steps],
            y=[baseline.search_mean] * 2,
            name=plain(baseline.label(name)),
            mode="lines",
            line={"color": INK, "dash": dash, "width": 1.5},
        )
    return _over_steps(figure, [value for trace in figure.data for value in trace.y], result)


def finals_curves(result: Result, definition: Definition) -> go.Figure:
    """For each finalist, the mean over its training seeds, in a band from the least to the most."""
    assert result.verdict is not None
    figure, values, evaluations = go.Figure(), [], definition.config.evaluation.count
    for place, placing in enumerate(result.verdict.settings):
        own = [r.curve for r in result.finals if r.params == placing.params]
        if not (table := np.array([curve for curve in own if len(curve) == evaluations])).size:
            continue
        config = definition.trial_config(placing.params)
        steps = [evaluation_step(mark, config) for mark in range(1, evaluations + 1)]
        color, dash = (INK, DASHES[(place - 1) % len(DASHES)]) if place else (ACCENT, "solid")
        low, high = table.min(axis=0).tolist(), table.max(axis=0).tolist()
        add_band(figure, steps, low, high, color, showlegend=False)
        figure.add_scatter(
            x=steps,
            y=table.mean(axis=0).tolist(),
            name=plain(placing.name) + ("" if place else " (winner)"),
            mode="lines+markers",
            line={"color": color, "dash": dash, "width": 2 if place else 3},
        )
        values += low + high
    return _over_steps(figure, values, result)


def _over_steps(figure: go.Figure, values: list[float], result: Result) -> go.Figure:
    titles = {"xaxis_title": "environment steps", "yaxis_title": result.objective.metric}
    return styled(figure, 380, **titles, yaxis_type=scale_for(values), showlegend=True)


def road_maps(roads: Mapping[str, Any]) -> Iterator[tuple[str, go.Figure]]:
    """The same scale for both: wider and darker where more time is lost."""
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
                hovertext=[f"{plain(id_)}: {lost.get(id_, 0) / 60:.0f} min" for id_, _ in line],
                hoverinfo="text",
                name=label,
                mode="lines",
                line={"color": grey, "width": 1 + 2 * level},
            )
        figure.update_xaxes(visible=False).update_yaxes(visible=False, scaleanchor="x")
        height = int(np.clip(420 * height_m / width_m, 130, 460)) + 80
        yield f"{name}: {sum(lost.values()) / 3600:.1f} vehicle hours lost", styled(figure, height)


def time_split(seconds: Mapping[str, float]) -> go.Figure:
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
