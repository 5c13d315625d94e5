"""This module puts the keys' importances into words, and finds the search ranges to widen."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from sweeps.config.keys import checked
from sweeps.config.schedule import evaluation_step
from sweeps.config.search_space import Choice, Dimension, short
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from sweeps.evaluation.verdict_text import join_words
from sweeps.problems import Objective
from sweeps.report.importance import FEWEST_TRIALS, Importance, Importances
from sweeps.search.next_trials import THE_DEFAULTS
from sweeps.storage.records import FAILED
from sweeps.storage.result import Result

_MAX_GOOD_FRACTION = 0.3
"""If more than this fraction of a range is good, widening the range is not advised."""
_EDGE = 0.85
"""A value is at the upper edge of its range from this position on, and likewise at the lower."""
_LARGEST_STATED_DIFFERENCE = 10.0
"""A bound on a relative difference that is larger than this tells the reader nothing."""

_WIDENING_FRACTIONS = (0.5, 0.25, 0.1, 0.03)
"""The fractions by which a range may be widened. The first that gives a valid value is used."""


def findings(
    importances: Importances, definition: SweepConfig, objective: Objective
) -> Iterator[str]:
    """Yield sentences that say which searched keys matter, and which of their values are good."""
    trials, when = len(importances.points), common_step(importances, definition)
    if trials < FEWEST_TRIALS:
        yield f"It takes {FEWEST_TRIALS} trials or more to tell which key matters."
        return
    for importance in importances.significant:
        by_loss = sorted(importance.grid_points, key=lambda point: objective.loss(point.mean))
        best, worst = by_loss[0], by_loss[-1]
        yield (
            f"{importance.key} matters: {when}, it explains {importance.share:.0%} of the "
            f"differences between the trials. The best {objective.noun} is about "
            f"{objective.text(best.mean)}, against {objective.text(worst.mean)} at "
            f"{short(worst.value)}. "
            + _good_values(importance, _noise_caveat(importance, importances, objective))
        )
    for importance in (importance for importance in importances.keys if not importance.share):
        if importance.hidden is None:
            yield f"Too few trials differ in {importance.key} to tell whether it matters."
        else:
            key, caveat = importance.key, _noise_caveat(importance, importances, objective)
            yield f"In {trials} trials, the values of {key} cannot be told apart{caveat}."
    if importances.significant and any(point.record.disqualified for point in importances.points):
        yield "These findings look only at the objective, and include trials that break a limit."


def ranges_to_widen(
    importances: Importances, result: Result
) -> Iterator[tuple[str, Any, bool, Dimension]]:
    """Yield each key whose best value lies at an edge of its range.

    With the key come that value, whether the edge is the lower one, and a wider range. The key must
    matter, and the score must still be improving at that edge. If the sweep has a verdict, the
    winner must also have beaten the defaults.
    """
    comparisons = result.verdict.comparisons if result.verdict else ()
    beats_defaults = any(c.against == THE_DEFAULTS and c.outcome == "better" for c in comparisons)
    if result.best is None or (result.verdict and not beats_defaults):
        return
    for importance in importances.significant:
        key, axis = importance.key, importance.axis
        value = result.best.params.get(key)
        low, high = importance.good[0].position, importance.good[-1].position
        if value is None or not axis.is_ordered or high - low > _MAX_GOOD_FRACTION:
            continue
        position = axis.position(value)
        is_lower = importance.grid_points[0].is_good and position <= 1 - _EDGE
        is_at_an_edge = is_lower or (importance.grid_points[-1].is_good and position >= _EDGE)
        edge, inner = importance.grid_points[:2] if is_lower else importance.grid_points[:-3:-1]
        improves = result.objective.loss(edge.mean) < result.objective.loss(inner.mean)
        if is_at_an_edge and improves and (wider := widened(key, axis.dimension, is_lower)):
            yield key, value, is_lower, wider


def common_step(importances: Importances, definition: SweepConfig) -> str:
    """Return a phrase that says when the trials were compared, such as "after 2,000 steps"."""
    config = definition.config
    if importances.eval_point == config.evaluation.count:
        return "at the end of training"
    records = (point.record for point in importances.points if point.record.state != FAILED)
    steps = {
        evaluation_step(importances.eval_point, each, definition.steps_per_iteration(each))
        for each in (definition.trial_config(record.params) for record in records)
    }
    if len(steps) > 1:
        fraction = importances.eval_point / config.evaluation.count
        return f"after {fraction:.0%} of training or a batch more"
    return f"after {steps.pop():,} steps"


def widened(key: str, dimension: Dimension, is_lower: bool) -> Dimension | None:
    """Return a searched key's range or numeric choices, extended at one end.

    That is the lower end if `is_lower`, and otherwise the upper. Return None if the key allows no
    value further out.
    """
    if isinstance(dimension, Choice):
        low, high, log = min(dimension.values), max(dimension.values), False
    else:
        low, high, log = dimension.low, dimension.high, dimension.log
    edge, other = (low, high) if is_lower else (high, low)
    for fraction in _WIDENING_FRACTIONS:
        beyond = edge * (edge / other) ** fraction if log else edge + fraction * (edge - other)
        try:
            value = checked(key, round(beyond) if isinstance(edge, int) else float(f"{beyond:.3g}"))
        except BadInput:
            continue
        if value in dimension:
            return None
        if isinstance(dimension, Choice):
            return dataclasses.replace(dimension, values=sorted([*dimension.values, value]))
        return dataclasses.replace(dimension, **{"low" if is_lower else "high": value})
    return None


def _noise_caveat(importance: Importance, importances: Importances, objective: Objective) -> str:
    """Return a clause on how much the score may differ between a key's values that seem to tie.

    An example is ", but they may differ by up to 5%".
    """
    if (hidden := importance.hidden) is None:
        return ", but too few trials had them to tell how much they may differ"
    if importances.is_relative and hidden > _LARGEST_STATED_DIFFERENCE:
        return ", but the scores scatter too much to tell how much they may differ"
    amount = f"{hidden:.0%}" if importances.is_relative else objective.text(hidden)
    return f", but they may differ by up to {amount}"


def _good_values(importance: Importance, caveat: str) -> str:
    """Return a sentence that names a key's best value, or the values that tie for best.

    `caveat` is a clause that ends the sentence if there is a tie.
    """
    values = list(dict.fromkeys(short(point.value) for point in importance.good))
    if len(values) == 1:
        return f"The best value is {values[0]}."
    if not importance.axis.is_ordered:
        return f"The values {join_words(values)} cannot be told apart{caveat}."
    intervals, was_good = [], False
    for grid_point in importance.grid_points:
        if grid_point.is_good and not was_good:
            intervals.append([grid_point.value, grid_point.value])
        elif grid_point.is_good:
            intervals[-1][1] = grid_point.value
        was_good = grid_point.is_good
    spans = [f"from {short(low)} to {short(high)}" for low, high in intervals]
    return f"Values {join_words(spans)} cannot be told apart{caveat}."
