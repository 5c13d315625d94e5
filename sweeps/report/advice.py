"""Which keys matter, and where the search should go further, in words.

Carrying a searched range further at one of its ends.
"""

import dataclasses
import math
import re
import shlex
from collections.abc import Iterator
from operator import attrgetter

from sweeps.config.keys import DEFAULTS, checked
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

_NARROW = 0.3
"""Where more of a range than this is good, its edge is nothing special."""
_EDGE = 0.85
_OVERRIDE = re.compile(r"\w+\.\w+=\w+")


def common_step(importances: Importances, definition: SweepConfig) -> str:
    config = definition.config
    if importances.mark == config.evaluation.count:
        return "at the end of training"
    steps = {
        evaluation_step(importances.mark, definition.trial_config(point.record.params))
        for point in importances.points
        if point.record.state != FAILED
    }
    if len(steps) > 1:
        return f"after {importances.mark / config.evaluation.count:.0%} of training or a batch more"
    return f"after {steps.pop():,} steps"


def findings(
    importances: Importances, definition: SweepConfig, objective: Objective
) -> Iterator[str]:
    trials, when = len(importances.points), common_step(importances, definition)
    if trials < FEWEST_TRIALS:
        yield f"It takes {FEWEST_TRIALS} trials or more to tell which key matters."
        return
    for importance in importances.significant:
        by_loss = sorted(
            importance.grid_points, key=lambda grid_point: objective.loss(grid_point.mean)
        )
        best, worst = by_loss[0], by_loss[-1]
        yield (
            f"{importance.key} matters: {when}, it explains {importance.share:.0%} of the differences "
            f"between the trials. The best {objective.noun} is about {objective.text(best.mean)}, "
            f"against {objective.text(worst.mean)} at {short(worst.value)}. "
            + _good_values(importance, _on_hidden(importance, importances, objective))
        )
    for importance in (importance for importance in importances.keys if not importance.share):
        if importance.hidden is None:
            yield f"Too few trials differ in {importance.key} to tell whether it matters."
        else:
            hidden = _on_hidden(importance, importances, objective)
            yield f"In {trials} trials, the values of {importance.key} cannot be told apart{hidden}."
    if importances.significant and any(point.record.disqualified for point in importances.points):
        yield "These findings are of the objective alone, and count trials that break a limit."


def range_advice(
    importances: Importances, result: Result, definition: SweepConfig
) -> Iterator[str]:
    """Only for a key that still improves at an edge, where a winner over the defaults lies."""
    comparisons = result.verdict.comparisons if result.verdict else ()
    beats_defaults = any(c.against == THE_DEFAULTS and c.outcome == "better" for c in comparisons)
    if result.best is None or (result.verdict and not beats_defaults):
        return
    for importance in importances.significant:
        axis, value = importance.axis, result.best.params.get(importance.key)
        low, high = importance.good[0].position, importance.good[-1].position
        if value is None or not axis.is_ordered or high - low > _NARROW:
            continue
        place = axis.position(value)
        is_lower = importance.grid_points[0].is_good and place <= 1 - _EDGE
        is_at_an_edge = is_lower or (importance.grid_points[-1].is_good and place >= _EDGE)
        edge, inner = importance.grid_points[:2] if is_lower else importance.grid_points[:-3:-1]
        improves = result.objective.loss(edge.mean) < result.objective.loss(inner.mean)
        if (
            is_at_an_edge
            and improves
            and (wider := widened(importance.key, axis.dimension, is_lower))
        ):
            yield (
                f"{importance.key} still improves at the {'lower' if is_lower else 'upper'} edge of "
                f"its range, where the best value, {short(value)}, lies. Widen the range: "
                + _extending(result, definition, importance.key, wider)
            )


def speed_command(result: Result, definition: SweepConfig) -> str | None:
    """The command that takes the diagnosis's first piece of advice, if that names an override."""
    override = _OVERRIDE.search(result.diagnosis.advice if result.diagnosis else "")
    return shlex.join([*_building_on(result, definition), override[0]]) if override else None


def _building_on(result: Result, definition: SweepConfig) -> list[str]:
    words = ["sweeps", "run", f"extends={result.name}"]
    if (output_dir := definition.config.output_dir) != DEFAULTS["output_dir"]:
        words.append(f"output_dir={output_dir}")
    return words


def _extending(result: Result, definition: SweepConfig, key: str, wider: Dimension) -> str:
    """The command for a sweep with half as many trials again, of which it has the rest already."""
    words = _building_on(result, definition)
    written = dataclasses.replace(wider, condition=None).written()
    words += [
        "-m",
        f"{key}={','.join(map(str, written)) if isinstance(written, list) else written}",
    ]
    if definition.points is None:
        words.append(f"budget.trials={math.ceil(1.5 * len(result.trials))}")
    return shlex.join(words)


def _on_hidden(importance: Importance, importances: Importances, objective: Objective) -> str:
    if importance.hidden is None:
        return ", but too few trials had them to tell how much they may differ"
    amount = (
        f"{importance.hidden:.0%}" if importances.is_relative else objective.text(importance.hidden)
    )
    return f", but they may differ by up to {amount}"


def _good_values(importance: Importance, on_hidden: str) -> str:
    values = list(dict.fromkeys(map(short, map(attrgetter("value"), importance.good))))
    if len(values) == 1:
        return f"The best value is {values[0]}."
    if not importance.axis.is_ordered:
        return f"The values {join_words(values)} cannot be told apart{on_hidden}."
    stretches, was_good = [], False
    for grid_point in importance.grid_points:
        if grid_point.is_good and not was_good:
            stretches.append([grid_point.value, grid_point.value])
        elif grid_point.is_good:
            stretches[-1][1] = grid_point.value
        was_good = grid_point.is_good
    spans = [f"from {short(low)} to {short(high)}" for low, high in stretches]
    return f"Values {join_words(spans)} cannot be told apart{on_hidden}."


_FURTHER = (0.5, 0.25, 0.1, 0.03)
"""As shares of the range. The first that the key allows is taken."""


def widened(key: str, dimension: Dimension, is_lower: bool) -> Dimension | None:
    """None if the key can go no further."""
    if isinstance(dimension, Choice):
        low, high, log = min(dimension.values), max(dimension.values), False
    else:
        low, high, log = dimension.low, dimension.high, dimension.log
    edge, other = (low, high) if is_lower else (high, low)
    for share in _FURTHER:
        beyond = edge * (edge / other) ** share if log else edge + share * (edge - other)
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
