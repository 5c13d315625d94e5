"""This module draws the report's figures of the search: its keys, its history and its trade-offs.

Each public function yields pairs of a caption and a figure.
"""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis as PlotAxis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sweeps.config.search_space import Range, short
from sweeps.report.drawing import (
    ACCENT,
    FAINT,
    INK,
    Figures,
    add_legend,
    add_points,
    fit_scale,
    new_figure,
    shortened,
    use_log_scale,
)
from sweeps.report.importance import FEWEST_TRIALS, Axis, Importance, Importances
from sweeps.report.plots import Bar, bar_chart
from sweeps.report.terms import controller_label, key_label, measure_label
from sweeps.storage.records import COMPLETE, FAILED, PRUNED, UNFINISHED, TrialRecord
from sweeps.storage.result import Result

_TRIALS_FOR_A_CONTOUR = 20
_WINNER = "winner"
_BETTER = {"min": "less is better", "max": "more is better"}
_MARKERS: dict[str, dict[str, Any]] = {
    COMPLETE: {"marker": "o", "color": INK, "s": 30},
    PRUNED: {"marker": "o", "edgecolors": INK, "facecolors": "white", "s": 30},
    UNFINISHED: {"marker": "D", "edgecolors": INK, "facecolors": "white", "s": 26},
    FAILED: {"marker": "x", "color": INK, "s": 36},
    _WINNER: {"marker": "*", "color": ACCENT, "s": 170},
}


def key_figures(importances: Importances, result: Result) -> Figures:
    """Yield a captioned figure of the score against each searched key.

    If several keys matter, a bar chart of their importances follows. With enough trials, so does a
    contour plot of the two most important keys.
    """
    for importance in importances.keys:
        if importance.grid_points:
            key, share = importance.key, importance.share
            title = f"{key} matters" if share else f"{key}: its values cannot be told apart"
            if len(importances.points) < FEWEST_TRIALS or not (share or importance.hidden):
                title = f"{key}: too few trials to tell"
            yield title, _key_figure(importance, importances, result)
    if len(significant := importances.significant) > 1:
        bars = [Bar(each.key, 100 * each.share, f"{each.share:.0%}") for each in significant]
        yield "Importance", bar_chart(bars, "Differences explained (%)")
        if len(importances.points) >= _TRIALS_FOR_A_CONTOUR:
            x, y = significant[:2]
            yield f"{x.key} and {y.key}", _contour(x, y, importances, result)


def history(result: Result) -> Figures:
    """Yield a figure of each trial's score and the best score so far, with an empty caption.

    It shows the complete trials that break no limit, and is left out unless there are two.
    """
    trials = [t for t in result.trials if t.state == COMPLETE and not t.disqualified]
    scores = {trial.number: trial.objective for trial in trials if trial.objective is not None}
    if len(scores) > 1:
        better = min if result.objective.direction == "min" else max
        numbers, values = list(scores), list(scores.values())
        figure, axes = new_figure(3, "Trial (number)", measure_label(result.objective.metric))
        tooltips = (f"trial {number}" for number in numbers)
        add_points(axes, numbers, values, tooltips, label="trial", **_MARKERS[COMPLETE])
        best = list(itertools.accumulate(values, better))
        axes.step(numbers, best, where="post", color=ACCENT, label="best so far")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        yield "", add_legend(figure)


def trade_offs(result: Result) -> Figures:
    """Yield, for each limit, a captioned figure of the objective against the limited measure.

    It shows each trial's latest evaluation and the baselines. A limit of 0 leaves no room for a
    trade-off, and gets no figure.
    """
    metric = result.objective.metric
    for limit in result.limits:
        if not limit.bound:
            continue
        name = limit.measure
        figure, axes = new_figure(3.8, measure_label(name), measure_label(metric))
        trials = [t for t in result.trials if name in t.measures and t.state != FAILED]
        _add_trials(axes, [(t, t.measures[name], t.measures[metric]) for t in trials], result)
        _add_baselines(axes, name, metric, result)
        axes.axvline(limit.bound, color=INK, linestyle="--", linewidth=1.2)
        side = "at most" if limit.direction == "min" else "at least"
        yield f"{name}: {side} {limit.bound:.4g}", add_legend(figure)


def pareto_fronts(result: Result) -> Figures:
    """Yield, for each pair of objectives, a figure of the Pareto front, trials and baselines."""
    on_front = {point.trial for point in result.pareto}
    for y, x in itertools.combinations(result.objective.each, 2):
        labels = (f"{measure_label(each.metric)}, {_BETTER[each.direction]}" for each in (x, y))
        figure, axes = new_figure(5, *labels)
        trials = [t for t in result.trials if t.state == COMPLETE and x.metric in t.measures]
        others = [t for t in trials if result.settings or t.number not in on_front]
        points = [(t, t.measures[x.metric], t.measures[y.metric]) for t in others]
        _add_trials(axes, points, result)
        front = sorted((p.values[x.metric], p.values[y.metric], p.trial) for p in result.pareto)
        # With more objectives, the front is a surface, and a line across it would mislead.
        style = "D" if result.objective.others[1:] else "D-"
        axes.plot(*np.array(front).T[:2], style, color=ACCENT, label="Pareto front, by trial")
        for at_x, at_y, trial in front:
            axes.annotate(
                str(trial), (at_x, at_y), (0, -15), textcoords="offset points", ha="center"
            )
        _add_baselines(axes, x.metric, y.metric, result)
        # The existing plan often lies far off, and would squeeze the front into a corner.
        fit_scale(axes.xaxis, axes.dataLim.intervalx.tolist(), spread=2)
        fit_scale(axes.yaxis, axes.dataLim.intervaly.tolist(), spread=2)
        yield "", add_legend(figure)


def _add_baselines(axes: Axes, x: str, y: str, result: Result) -> None:
    """Add a distinct marker for each baseline, at its measures `x` and `y` in the search."""
    for (name, baseline), marker in zip(result.baselines.items(), itertools.cycle("s^vPXh")):
        label, means = shortened(controller_label(name, result.objective)), baseline.search_measures
        axes.scatter(means[x], means[y], 55, FAINT, marker=marker, edgecolors=INK, label=label)


def _key_figure(importance: Importance, importances: Importances, result: Result) -> Figure:
    """Return a figure of the trials' scores against one key, with the fitted curve and its band."""
    key, axis = importance.key, importance.axis
    figure, axes = new_figure(3.4, key_label(key), measure_label(result.objective.metric))
    # A choice gets a short horizontal line at each of its values.
    sides = [-0.35, 0.35] if axis.levels else [0.0]
    x = [_place(axis, point.value) + side for point in importance.grid_points for side in sides]
    doubled = [point for point in importance.grid_points for _ in sides]
    low, high = ([point.band[end] for point in doubled] for end in (0, 1))
    axes.fill_between(x, low, high, facecolor=ACCENT, alpha=0.2, label="scatter")
    axes.plot(x, [point.mean for point in doubled], color=ACCENT)
    tried = [point for point in importances.points if key in point.record.params]
    shown = [(record, _place(axis, record.params[key]), value) for record, value in tried]
    _add_trials(axes, shown, result)
    if isinstance(span := axis.dimension, Range):  # The axis covers the whole searched range.
        axes.update_datalim([(span.low, 0), (span.high, 0)], updatey=False)
    _scale_for_key(axes.xaxis, axis)
    fit_scale(axes.yaxis, [point.value for point in importances.points])
    return add_legend(figure, 4)


def _contour(x: Importance, y: Importance, importances: Importances, result: Result) -> Figure:
    """Return the trials' scores over two keys, interpolated between the trials."""
    figure, axes = new_figure(4, key_label(x.key), key_label(y.key))
    scores: dict[tuple[float, float], list[float]] = {}
    for record, value in importances.points:
        if {x.key, y.key} <= record.params.keys():
            at = x.axis.position(record.params[x.key]), y.axis.position(record.params[y.key])
            if not np.isnan(at).any():
                scores.setdefault(at, []).append(value)
    (xs, ys), means = np.array(list(scores)).T, [np.mean(each) for each in scores.values()]
    dots = axes.scatter(xs, ys, c=means, cmap="Blues", edgecolors=INK, zorder=3, clip_on=False)
    with contextlib.suppress(RuntimeError, ValueError):  # Points on one line span no triangle.
        axes.tricontourf(xs, ys, means, 10, cmap="Blues", norm=dots.norm)
    figure.colorbar(dots, label=measure_label(result.objective.metric))
    for drawn, axis in ((axes.xaxis, x.axis), (axes.yaxis, y.axis)):
        values = (axis.value(position) for position in np.linspace(0, 1, 4))
        ticks = {axis.position(value): shortened(short(value)) for value in values}
        drawn.set_ticks(list(ticks), list(ticks.values()))
    return figure


def _place(axis: Axis, value: Any) -> float:
    """Return where a key's value is drawn: at itself in a range, and at its index in a choice."""
    if axis.levels:
        return axis.levels.index(value)
    return np.nan if np.isnan(axis.position(value)) else value


def _scale_for_key(drawn: PlotAxis, axis: Axis) -> None:
    """Give a figure's axis the scale on which a key is searched, or the labels of its choices."""
    if levels := axis.levels:
        stride = 1 if len(levels) <= 8 else len(levels) // 5
        labels = [shortened(short(level)) for level in levels[::stride]]
        rotation, align = (25, "right") if sum(map(len, labels)) > 36 else (0, "center")
        drawn.set_ticks(range(0, len(levels), stride), labels, rotation=rotation, ha=align)
    elif isinstance(span := axis.dimension, Range) and span.log:
        use_log_scale(drawn, span.low, span.high)


def _add_trials(
    axes: Axes, points: Sequence[tuple[TrialRecord, float, float]], result: Result
) -> None:
    """Add a marker for each (trial, x, y), whose shape shows the trial's state or that it won."""

    def kind(record: TrialRecord) -> str:
        return _WINNER if result.best and record.number == result.best.trial else record.state

    for name, marker in _MARKERS.items():
        if of_kind := [point for point in points if kind(point[0]) == name]:
            records, x, y = zip(*of_kind, strict=True)
            add_points(axes, x, y, (record.label for record in records), label=name, **marker)
