"""This module draws the report's figures of scores, learning curves and computing time."""

import itertools
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sweeps.config.schedule import evaluation_step
from sweeps.config.sweep_config import SweepConfig
from sweeps.report.drawing import (
    ACCENT,
    DASHES,
    FAINT,
    INK,
    LIGHT,
    add_legend,
    fit_scale,
    new_figure,
    shortened,
)
from sweeps.report.terms import controller_label, measure_label
from sweeps.search.next_trials import setting_name
from sweeps.search.ranking import can_win, rank_trials
from sweeps.storage.recommendation import POLICY
from sweeps.storage.records import MetricsRow
from sweeps.storage.result import IntervalBounds, Result

_MOST_BARS = 8
MOST_CURVES = 60
"""The learning curves of this many of the best trials are drawn, and always the winner's."""


class Bar(NamedTuple):
    """A Bar holds one row of a bar chart."""

    name: str
    value: float
    text: str
    ci95: IntervalBounds | None = None
    is_marked: bool = False


def bar_chart(bars: Sequence[Bar], x_label: str) -> Figure:
    """Return a chart of horizontal bars from top to bottom, with whiskers for their intervals."""
    figure, axes = new_figure(0.7 + 0.4 * len(bars), x_label)
    for row, bar in enumerate(bars):
        axes.barh(row, bar.value, 0.7, color=LIGHT if bar.is_marked else "#d5d9de")
        if bar.ci95:
            axes.plot(bar.ci95, [row, row], "|-", color=INK, linewidth=1.2)
    names = (textwrap.fill(bar.name, 24, max_lines=2, placeholder="…") for bar in bars)
    axes.set_yticks(range(len(bars)), [f"{n}: {b.text}" for n, b in zip(names, bars, strict=True)])
    for label, bar in zip(axes.get_yticklabels(), bars, strict=True):
        label.set_fontweight("bold" if bar.is_marked else "normal")
    axes.tick_params("y", length=0)
    axes.invert_yaxis()
    return figure


def comparison(result: Result) -> Figure:
    """Return a bar chart of all controllers' scores, in which any recommended one is marked.

    Without a recommendation, it shows the baselines and the search's best settings.
    """
    objective, recommendation = result.objective, result.recommendation
    scores: list[tuple[str, float, IntervalBounds | None]]
    if recommendation:
        scores = [(each.controller, each.mean, each.ci95) for each in recommendation.controllers]
    else:
        scores = [(name, each.mean, each.ci95) for name, each in result.baselines.items()]
        settings = list(filter(can_win, result.settings))[:_MOST_BARS]
        scores += [(setting_name(each), each.mean or 0.0, each.ci95) for each in settings]
        if result.best and not settings:
            scores.append((f"trial {result.best.trial}", result.best.mean, None))
    marked = recommendation and recommendation.controller
    bars = [
        Bar(controller_label(name, objective), mean, objective.text(mean), ci95, name == marked)
        for name, mean, ci95 in sorted(scores, key=lambda score: objective.loss(score[1]))
    ]
    return bar_chart(bars, measure_label(objective.metric))


def curves(result: Result, history: Callable[[int], list[MetricsRow]]) -> Figure:
    """Return the learning curves of the best trials, with each baseline as a horizontal line.

    `history` returns the logged metrics of the trial with a given number.
    """
    (figure, axes), metric = _figure_of_curves(result), f"eval/{result.objective.metric}"
    best = {result.best.trial} if result.best else set()
    best |= {n for setting in result.settings if setting.best_trial in best for n in setting.trials}
    ranking = rank_trials(result.trials, result.objective)
    shown = ranking[:MOST_CURVES] + [t for t in ranking[MOST_CURVES:] if t.number in best]
    labels, values = {True: "the winner", False: "other trials"}, []
    for trial in sorted(shown, key=lambda trial: trial.number in best):
        rows = [row for row in history(trial.number) if metric in row.metrics]
        wins, scores = trial.number in best, [row.metrics[metric] for row in rows]
        color, width = (ACCENT, 2.4) if wins else (FAINT, 0.9)
        steps, label = [row.steps for row in rows], labels.pop(wins, None)
        axes.plot(steps, scores, "o-", color=color, lw=width, markersize=2.4 * width, label=label)
        values += scores
    for (name, baseline), dash in zip(result.baselines.items(), itertools.cycle(DASHES)):
        label = shortened(controller_label(name, result.objective))
        axes.axhline(baseline.search_mean, color=INK, linestyle=dash, linewidth=1.1, label=label)
        values.append(baseline.search_mean)
    fit_scale(axes.yaxis, values)
    return add_legend(figure)


def finals_curves(result: Result, definition: SweepConfig) -> Figure:
    """Return each finalist's learning curve, as the mean over its training seeds.

    A band around the curve reaches from the lowest seed's score to the highest.
    """
    assert result.verdict is not None
    (figure, axes), values = _figure_of_curves(result), []
    evaluations = definition.config.evaluation.count
    for rank, finalist in enumerate(result.verdict.settings):
        by_seed = [r.curve for r in result.finals if r.params == finalist.params]
        if not (table := np.array([curve for curve in by_seed if len(curve) == evaluations])).size:
            continue
        config = definition.trial_config(finalist.params)
        batch = definition.steps_per_iteration(config)
        steps = [evaluation_step(point, config, batch) for point in range(1, evaluations + 1)]
        color, dash = (INK, DASHES[(rank - 1) % len(DASHES)]) if rank else (ACCENT, "-")
        axes.fill_between(steps, table.min(axis=0), table.max(axis=0), facecolor=color, alpha=0.2)
        label = shortened(finalist.name) + ("" if rank else " (winner)")
        axes.plot(steps, table.mean(axis=0), color=color, linestyle=dash, marker="o", label=label)
        values += table.ravel().tolist()
    fit_scale(axes.yaxis, values)
    return add_legend(figure)


def tuning_curves(result: Result) -> Figure:
    """Return the score of the policy and of each baseline against the episodes of its tuning."""
    assert result.finetune is not None
    objective = result.objective
    figure, axes = new_figure(3.8, "Tuning (episodes)", measure_label(objective.metric))
    curves = {POLICY: result.finetune.curve}
    curves |= {n: each.tuning_curve for n, each in result.baselines.items() if each.tuning_curve}
    styles = zip(itertools.cycle("os^vDP"), itertools.cycle(("-", *DASHES)))
    for (name, curve), (marker, dash) in zip(curves.items(), styles, strict=False):
        axes.plot(
            [point.episodes for point in curve],
            [point.objective for point in curve],
            color=ACCENT if name == POLICY else INK,
            linestyle=dash,
            marker=marker,
            label=shortened(controller_label(name, objective)),
        )
    return add_legend(figure)


def time_split(seconds: Mapping[str, float]) -> Figure:
    """Return a bar chart of the time spent on each activity, given in seconds."""
    total = sum(seconds.values()) or 1.0
    ordered = sorted(seconds.items(), key=lambda entry: -entry[1])
    bars = [Bar(activity, value / 60, f"{value / total:.0%}") for activity, value in ordered]
    return bar_chart(bars, "Time of all training runs (minutes)")


def _figure_of_curves(result: Result) -> tuple[Figure, Axes]:
    """Return an empty figure of the objective against the steps of training."""
    figure, axes = new_figure(3.8, "Training (steps)", measure_label(result.objective.metric))
    axes.set_xlim(0, 1.04 * max([result.budget.steps, *(each.steps for each in result.records)]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure, axes
