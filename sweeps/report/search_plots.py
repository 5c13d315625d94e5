"""This module draws the report's figures of the search: its keys, its history and its trade-offs.

Each public function yields pairs of a caption and a Plotly figure.
"""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import optuna
import plotly.graph_objects as go

from sweeps.config.search_space import Range, short
from sweeps.report.importance import FEWEST_TRIALS, Importance, Importances
from sweeps.report.plots import ACCENT, FAINT, INK, LIGHT, add_band, escaped, scale_for, styled
from sweeps.search.samplers import distribution_of, encode
from sweeps.storage.records import COMPLETE, FAILED, PRUNED, UNFINISHED, TrialRecord
from sweeps.storage.result import Result

_TRIALS_FOR_A_CONTOUR = 20
_WINNER = "winner"
_BETTER = {"min": "less is better", "max": "more is better"}
_SYMBOLS = ("square", "triangle-up", "triangle-down", "cross", "hexagram", "bowtie")
_MARKERS = {
    COMPLETE: {"symbol": "circle", "color": INK, "size": 8},
    PRUNED: {"symbol": "circle-open", "color": INK, "size": 8},
    UNFINISHED: {"symbol": "diamond-open", "color": INK, "size": 8},
    FAILED: {"symbol": "x", "color": INK, "size": 9},
    _WINNER: {"symbol": "star", "color": ACCENT, "size": 16},
}


def key_figures(importances: Importances, result: Result) -> Iterator[tuple[str, go.Figure]]:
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
        yield "Importance", _importance_bars(significant)
        if len(importances.points) >= _TRIALS_FOR_A_CONTOUR:
            pair = significant[:2]
            yield f"{pair[0].key} and {pair[1].key}", _contour(pair, importances, result)


def history(result: Result) -> Iterator[tuple[str, go.Figure]]:
    """Yield a figure of each trial's score and the best score so far, with an empty caption.

    It shows the complete trials that break no limit, and is left out unless there are two.
    """
    trials = [t for t in result.trials if t.state == COMPLETE and not t.disqualified]
    scores = {trial.number: trial.objective for trial in trials if trial.objective is not None}
    if len(scores) > 1:
        better = min if result.objective.direction == "min" else max
        numbers, values = list(scores), list(scores.values())
        best = list(itertools.accumulate(values, better))
        figure = go.Figure()
        figure.add_scatter(x=numbers, y=values, name="trial", mode="markers", marker_color=INK)
        line = {"color": ACCENT, "shape": "hv"}
        figure.add_scatter(x=numbers, y=best, name="best so far", mode="lines", line=line)
        figure.update_xaxes(tick0=0, dtick=1 + len(result.trials) // 10)  # Only at whole numbers.
        yield "", styled(figure, 320, xaxis_title="trial", yaxis_title=result.objective.metric)


def trade_offs(result: Result) -> Iterator[tuple[str, go.Figure]]:
    """Yield, for each limit, a captioned figure of the objective against the limited measure.

    It shows each trial's latest evaluation and the baselines. A limit of 0 leaves no room for a
    trade-off, and gets no figure.
    """
    metric = result.objective.metric
    for limit in (limit for limit in result.limits if limit.bound):
        figure, name = go.Figure(), limit.measure
        trials = [t for t in result.trials if name in t.measures and t.state != FAILED]
        _add_trials(figure, [(t, t.measures[name], t.measures[metric]) for t in trials], result)
        _add_baselines(figure, name, metric, result)
        figure.add_vline(limit.bound, line={"color": INK, "dash": "dash", "width": 1.5}, opacity=1)
        side = "at most" if limit.direction == "min" else "at least"
        title = f"{name}: {side} {limit.bound:.4g}"
        yield title, styled(figure, 340, xaxis_title=name, yaxis_title=metric)


def pareto_fronts(result: Result) -> Iterator[tuple[str, go.Figure]]:
    """Yield, for each pair of objectives, a figure of the Pareto front, trials and baselines."""
    on_front = {point.trial for point in result.pareto}
    for y, x in itertools.combinations(result.objective.each, 2):
        figure = go.Figure()
        trials = [t for t in result.trials if t.state == COMPLETE and x.metric in t.measures]
        others = [t for t in trials if result.settings or t.number not in on_front]
        points = [(t, t.measures[x.metric], t.measures[y.metric]) for t in others]
        _add_trials(figure, points, result)
        front = sorted(result.pareto, key=lambda point: point.values[x.metric])
        figure.add_scatter(
            x=[point.values[x.metric] for point in front],
            y=[point.values[y.metric] for point in front],
            text=[str(point.trial) for point in front],
            name="Pareto front, by trial",
            # With more objectives, the front is a surface, and a line across it would mislead.
            mode="markers+text" if result.objective.others[1:] else "lines+markers+text",
            textposition="bottom center",
            cliponaxis=False,
            marker={"symbol": "diamond", "color": ACCENT, "size": 11},
        )
        _add_baselines(figure, x.metric, y.metric, result)
        x_title, y_title = (f"{each.metric} ({_BETTER[each.direction]})" for each in (x, y))
        # The existing plan often lies far off, and would squeeze the front into a corner.
        for axis, update in (("x", figure.update_xaxes), ("y", figure.update_yaxes)):
            values = [value for trace in figure.data for value in trace[axis]]
            update(type="log" if 0 < 2 * min(values) < max(values) else "linear")
        figure.update_xaxes(minorloglabels="complete").update_yaxes(minorloglabels="complete")
        yield "", styled(figure, 520, xaxis_title=x_title, yaxis_title=y_title)


def _add_baselines(figure: go.Figure, x: str, y: str, result: Result) -> None:
    """Add a distinct marker for each baseline, at its measures `x` and `y` in the search."""
    for (name, baseline), symbol in zip(result.baselines.items(), itertools.cycle(_SYMBOLS)):
        figure.add_scatter(
            x=[baseline.search_measures[x]],
            y=[baseline.search_measures[y]],
            name=escaped(name),
            mode="markers",
            marker={"symbol": symbol, "color": FAINT, "size": 11, "line": {"width": 1}},
        )


def _key_figure(importance: Importance, importances: Importances, result: Result) -> go.Figure:
    """Return a figure of the trials' scores against one key, with the fitted curve and its band."""
    figure, key = go.Figure(), importance.key
    axis, grid_points = importance.axis, importance.grid_points
    span = axis.dimension if isinstance(axis.dimension, Range) else None

    def x_of(value: Any) -> Any:
        return value if span else axis.levels.index(value)

    # A choice gets a short horizontal line at each of its values.
    sides = [0.0] if span else [-0.35, 0.35]
    x = [x_of(grid_point.value) + side for grid_point in grid_points for side in sides]
    doubled = [grid_point for grid_point in grid_points for _ in sides]
    low, high = ([grid_point.band[end] for grid_point in doubled] for end in (0, 1))
    add_band(figure, x, low, high, ACCENT, name="noise")
    means = [grid_point.mean for grid_point in doubled]
    figure.add_scatter(x=x, y=means, mode="lines", line_color=ACCENT, showlegend=False)
    tried = [(point, point.record.params.get(key)) for point in importances.points]
    shown = [(p.record, x_of(v), p.value) for p, v in tried if key in p.record.params]
    _add_trials(figure, shown, result)
    if span:
        figure.update_xaxes(type="log" if span.log else "linear", exponentformat="none")
        figure.update_xaxes(dtick="D2" if span.log and span.high < 1000 * span.low else None)
    else:
        stride = 1 if len(axis.levels) <= 12 else len(axis.levels) // 8
        labels = [escaped(short(level)) for level in axis.levels[::stride]]
        figure.update_xaxes(tickvals=list(range(0, len(axis.levels), stride)), ticktext=labels)
    scale = scale_for([point.value for point in importances.points])
    metric = result.objective.metric
    return styled(figure, 320, xaxis_title=escaped(key), yaxis_title=metric, yaxis_type=scale)


def _add_trials(
    figure: go.Figure, points: Sequence[tuple[TrialRecord, Any, float]], result: Result
) -> None:
    """Add a marker for each (trial, x, y), whose shape shows the trial's state or that it won."""

    def kind(record: TrialRecord) -> str:
        return _WINNER if result.best and record.number == result.best.trial else record.state

    for name, marker in _MARKERS.items():
        if of_kind := [point for point in points if kind(point[0]) == name]:
            records, x, y = zip(*of_kind, strict=True)
            labels = [record.label for record in records]
            figure.add_scatter(x=x, y=y, name=name, hovertext=labels, mode="markers", marker=marker)


def _importance_bars(significant: Sequence[Importance]) -> go.Figure:
    """Return a bar chart of the share of the variance that each of these keys explains."""
    bar = go.Bar(
        orientation="h",
        y=[f"{escaped(each.key)}  <b>{each.share:.0%}</b> " for each in reversed(significant)],
        x=[100 * each.share for each in reversed(significant)],
        marker_color=LIGHT,
        hoverinfo="x",
    )
    title = "% of the differences between trials"
    return styled(go.Figure(bar), 110 + 34 * len(significant), xaxis_title=title)


def _contour(pair: Sequence[Importance], importances: Importances, result: Result) -> go.Figure:
    """Return Optuna's contour plot of the score over two keys."""
    space = {importance.key: importance.axis.dimension for importance in pair}
    distributions = {key: distribution_of(dimension) for key, dimension in space.items()}
    with warnings.catch_warnings(action="ignore"):
        minimizes = result.objective.direction == "min"
        study = optuna.create_study(direction="minimize" if minimizes else "maximize")
        for record, value in importances.points:
            if all(key in record.params and record.params[key] in space[key] for key in space):
                params = {key: encode(record.params[key]) for key in space}
                trial = optuna.create_trial(params=params, distributions=distributions, value=value)
                study.add_trial(trial)
        metric = result.objective.metric
        figure = optuna.visualization.plot_contour(study, list(space), target_name=metric)
        return styled(figure, 380)
