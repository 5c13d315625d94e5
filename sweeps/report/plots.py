"""The report's figures. Each reads without colour, by shape, dash, width or a label."""

import bisect
import html
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import optuna
import plotly.graph_objects as go

from sweeps.store.result import COMPLETE, Result
from sweeps.store.trial_files import Row

INK, ACCENT, FAINT = "#1b2430", "#0b5cad", "#aab3bd"
_DASHES = ("dot", "dash", "dashdot")
_CURVES = 60
_CONTOURS = 3


def plain(text: object) -> str:
    """Plotly reads tags in its labels."""
    return html.escape(str(text), quote=False)


def comparison(result: Result) -> go.Figure:
    entries = [(name, entry, False) for name, entry in result.baselines.items()]
    if result.verdict:
        entries += [(entry["name"], entry, True) for entry in result.verdict["settings"]]
    elif result.best:
        entries.append((f"trial {result.best['trial']}", result.best, True))
    entries.sort(key=lambda entry: -result.objective.loss(entry[1]["mean"]))
    bar = go.Bar(
        orientation="h",
        y=[f"{plain(name)}  <b>{result.objective.text(e['mean'])}</b> " for name, e, _ in entries],
        x=[entry["mean"] for _, entry, _ in entries],
        error_x={
            "array": [e["ci95"][1] - e["mean"] if e["ci95"] else None for _, e, _ in entries],
            "arrayminus": [e["mean"] - e["ci95"][0] if e["ci95"] else None for _, e, _ in entries],
            "color": INK,
        },
        marker_color=["#6fa8dc" if learned else "#dfe3e8" for *_, learned in entries],
        marker_pattern_shape=["" if learned else "/" for *_, learned in entries],
        hoverinfo="x",
    )
    return _styled(go.Figure(bar), 70 + 38 * len(entries), xaxis_title=result.objective.metric)


def curves(result: Result, history: Callable[[int], list[Row]]) -> go.Figure:
    figure, metric = go.Figure(), f"eval/{result.objective.metric}"
    ranking = result.ranking()
    best = result.best["trial"] if result.best else None
    shown = [trial for rank, trial in enumerate(ranking) if rank < _CURVES or trial.number == best]
    others = 0
    for trial in sorted(shown, key=lambda trial: trial.number == best):
        rows = [row for row in history(trial.number) if metric in row.metrics]
        wins = trial.number == best
        others += not wins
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
    for (name, baseline), dash in zip(result.baselines.items(), _DASHES, strict=False):
        figure.add_scatter(
            x=[0, result.budget["steps"]],
            y=[baseline["search_mean"]] * 2,
            name=plain(name),
            mode="lines",
            line={"color": INK, "dash": dash, "width": 1.5},
        )
    values = [value for trace in figure.data for value in trace.y]
    wide = bool(values) and min(values) > 0 and max(values) > 5 * min(values)
    return _styled(
        figure,
        400,
        xaxis_title="environment steps",
        yaxis_title=result.objective.metric,
        yaxis_type="log" if wide else "linear",
    )


def search(study: optuna.Study, result: Result) -> Iterator[tuple[str, go.Figure]]:
    """Optuna's own plots, as far as the completed trials allow them."""
    plots, metric = optuna.visualization, result.objective.metric
    complete = [
        trial for trial in result.trials if trial.state == COMPLETE and not trial.disqualified
    ]
    if len(complete) < 2:
        return
    with warnings.catch_warnings(action="ignore"):
        history = plots.plot_optimization_history(study, target_name=metric)
        yield "History", _styled(history.update_traces(marker_color=INK, line_color=ACCENT), 320)
        finished = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
        common = optuna.search_space.intersection_search_space(finished)
        keys = [key for key in common if len({trial.params[key] for trial in finished}) > 1]
        if len(keys) > 1:
            importances = plots.plot_param_importances(study, params=keys)
            keys = list(importances.data[0].y)[::-1]
            importances.update_traces(marker_color="#6fa8dc", textposition="auto")
            yield (
                "Importance",
                _styled(
                    importances,
                    110 + 34 * len(keys),
                    yaxis_title=None,
                    xaxis_title="share of the effect",
                ),
            )
        for pair in itertools.combinations(keys[:_CONTOURS], 2):
            contour = plots.plot_contour(study, params=list(pair), target_name=metric)
            yield " and ".join(pair), _styled(contour, 380)
        if len(keys) == 1:
            yield keys[0], _styled(plots.plot_slice(study, params=keys, target_name=metric), 320)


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
        yield f"{name}: {sum(lost.values()) / 3600:.1f} vehicle hours lost", _styled(figure, height)


def time_split(seconds: Mapping[str, float]) -> go.Figure:
    total = sum(seconds.values()) or 1.0
    ordered = sorted(seconds.items(), key=lambda entry: entry[1])
    bar = go.Bar(
        orientation="h",
        y=[f"{activity}  <b>{value / total:.0%}</b> " for activity, value in ordered],
        x=[value / 60 for _, value in ordered],
        marker_color="#6fa8dc",
        hoverinfo="x",
    )
    return _styled(go.Figure(bar), 260, xaxis_title="minutes, summed over trials")


def _styled(figure: go.Figure, height: int, **layout: Any) -> go.Figure:
    figure.update_layout(
        template="simple_white",
        title=None,
        height=height,
        width=None,
        dragmode=False,
        margin={"l": 10, "r": 10, "t": 10, "b": 10},
        font={"family": "system-ui, sans-serif", "color": INK},
        legend={"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
    )
    return figure.update_layout(**layout)
