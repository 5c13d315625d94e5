"""The verdict: a pure function of the finals' scores.

Several controllers side by side on the same traffic.

Finding the traffic seeds on which a controller locks the network.

With teleporting off, a jam can become permanent. One such episode outweighs all others in a mean.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sweeps.config.search_space import Params
from sweeps.evaluation import verdict_text
from sweeps.problems import Objective, Scores, mean_of
from sweeps.search.next_trials import Finalist
from sweeps.search.statistics import (
    Estimate,
    interval_over_seeds,
    interval_over_training_and_traffic,
    least_likely_mean,
    share_of_alpha,
)
from sweeps.storage.result import (
    Comparison,
    ComparisonOutcome,
    ControllerResult,
    FinalistResult,
    Gain,
    Lockup,
    TrafficCondition,
    Verdict,
)
from traffic_env.arrays import Array

ScoreTable = Sequence[Sequence[Scores]]
"""A row for each training seed and a column for each traffic seed. A baseline has one row."""
_DOUBT = 0.15
"""The finals go on while a rival has this chance of being better by more than the margin."""


@dataclass(frozen=True)
class _Side:
    name: str
    values: Array
    locked: Array

    @classmethod
    def of(cls, name: str, table: ScoreTable, metric: str) -> "_Side":
        return cls(name, _values(table, metric), np.array([locked(row) for row in table]))


def _values(table: ScoreTable, metric: str) -> Array:
    return np.array([[episode[metric] for episode in row] for row in table])


def rank_finalists(
    finalists: Sequence[tuple[Finalist, ScoreTable]], objective: Objective
) -> list[tuple[Finalist, ScoreTable]]:
    """The winner first. One that was trained on fewer seeds had already been found behind."""

    def standing(entry: tuple[Finalist, ScoreTable]) -> tuple[int, float]:
        values = [episode[objective.metric] for row in entry[1] for episode in row]
        return -len(entry[1]), objective.loss(sum(values) / len(values))

    return sorted(finalists, key=standing)


def undecided_finalists(
    finalists: Sequence[tuple[Finalist, ScoreTable]], objective: Objective, margin: float
) -> list[Finalist]:
    """The leader with those that may yet be better by more than the margin, if any may.

    The order of the others does not matter, so no training is spent on it.
    """
    ranked = rank_finalists(finalists, objective)
    losses = [objective.loss(1.0) * _values(table, objective.metric) for _, table in ranked]
    rivals = [
        finalist
        for (finalist, _), theirs in zip(ranked[1:], losses[1:], strict=True)
        if least_likely_mean(theirs - losses[0], _DOUBT) < -margin * abs(losses[0].mean())
    ]
    return [ranked[0][0], *rivals] if rivals else []


def make_verdict(
    finalists: Sequence[tuple[Finalist, ScoreTable]],
    baselines: Mapping[str, Sequence[Scores]],
    traffic_seeds: Sequence[int],
    objective: Objective,
    unlike_existing: tuple[str, ...] = (),
    interim_seed_counts: Sequence[int] = (0,),
    margin: float | None = None,
    effort: verdict_text.Effort | None = None,
    seed_matters: bool = True,
) -> Verdict:
    """The baselines must have run under the winner's rules.

    All ran on the same traffic seeds, and the finalists share their training seeds too, so every
    difference is taken pair by pair.
    """
    ranked, count = rank_finalists(finalists, objective), len(finalists)
    learned = [_Side.of(finalist.name, table, objective.metric) for finalist, table in ranked]
    rivals = [_Side.of(name, [row], objective.metric) for name, row in baselines.items()]
    winner = learned[0]

    def widening(choices: int, side: _Side) -> float:
        return choices / share_of_alpha(len(side.values), interim_seed_counts)

    placings = tuple(
        FinalistResult(
            finalist.name,
            finalist.trial,
            finalist.params,
            *interval_over_training_and_traffic(side.values, widening(count, side)).at_least(
                objective.floor
            ),
            training_seeds=len(side.values),
        )
        for (finalist, _), side in zip(ranked, learned, strict=True)
    )
    comparisons = (
        *(
            _compare(winner, other, widening(math.comb(count, 2), other), False, objective, margin)
            for other in learned[1:]
        ),
        *(_compare(winner, r, widening(count, winner), True, objective, margin) for r in rivals),
    )
    lockups = tuple(
        Lockup(side.name, seed, float(side.values[:, column].max()))
        for side in (*learned, *rivals)
        for column, seed in enumerate(traffic_seeds)
        if side.locked[:, column].any()
    )
    tables = {**{f.name: table for f, table in ranked}, **{n: [r] for n, r in baselines.items()}}
    counts = {
        name: round(sum(episode.get("collisions", 0) for row in table for episode in row))
        for name, table in tables.items()
    }
    collisions = {name: count for name, count in counts.items() if count}
    sentence = verdict_text.verdict(
        placings[0],
        comparisons,
        lockups,
        unlike_existing,
        objective,
        collisions,
        effort,
        _close_to_the_best(rivals, objective) if seed_matters else [],
    )
    return Verdict(
        sentence if seed_matters else f"{sentence} {verdict_text.ONE_TRAFFIC}",
        placings,
        comparisons,
        training_seeds=winner.values.shape[0],
        traffic_seeds=winner.values.shape[1],
        lockups=lockups,
        unlike_existing=unlike_existing,
        collisions=collisions,
    )


def _close_to_the_best(baselines: Sequence[_Side], objective: Objective) -> list[str]:
    """Return the baselines that cannot be told apart from the one with the best mean."""
    ranked = sorted(baselines, key=lambda side: objective.loss(float(side.values.mean())))
    gaps = {side.name: (side.values - ranked[0].values)[0].tolist() for side in ranked[1:]}
    return [name for name, gap in gaps.items() if not interval_over_seeds(gap).excludes_zero]


def _compare(
    winner: _Side,
    other: _Side,
    choices: float,
    is_baseline: bool,
    objective: Objective,
    margin: float | None,
) -> Comparison:
    ours = winner.values if is_baseline else winner.values[: len(other.values)]
    flowing = ~(winner.locked.any(axis=0) | other.locked.any(axis=0))
    without = None
    if flowing.any() and not flowing.all():
        without = _gain(ours[:, flowing], other.values[:, flowing], choices, objective)
    whole = _gain(ours, other.values, choices, objective)
    furthest = max(map(abs, whole.gain_ci95 or (math.inf,)))
    alike_within = margin if margin and furthest <= margin * abs(whole.mean) else None
    return Comparison(
        **vars(whole),
        against=other.name,
        baseline=is_baseline,
        without_lockups=without,
        alike_within=alike_within,
    )


def _gain(winner: Array, other: Array, choices: float, objective: Objective) -> Gain:
    gain = interval_over_training_and_traffic(objective.loss(1.0) * (other - winner), choices)
    outcome: ComparisonOutcome = "unclear"
    if gain.excludes_zero:
        outcome = "better" if gain.mean > 0 else "worse"
    return Gain(float(other.mean()), gain.mean, gain.ci95, outcome)


def compare_controllers(
    values: Params,
    tables: Mapping[str, ScoreTable],
    objective: Objective,
    choices: float = 1,
    seed_matters: bool = True,
) -> TrafficCondition:
    """Each is compared with the first, seed by seed, which was picked from so many `choices`."""
    figures = {
        name: np.array([[episode[objective.metric] for episode in row] for row in table])
        for name, table in tables.items()
    }
    first = next(iter(figures))

    def estimate(table: Array) -> Estimate:
        if len(table) == 1:
            return (
                interval_over_seeds(table[0])
                if seed_matters
                else Estimate(float(table.mean()), None)
            )
        return interval_over_training_and_traffic(table, choices)

    cells = []
    for name, table in tables.items():
        mean, ci95 = estimate(figures[name]).at_least(objective.floor)
        gap, gap_ci95 = (None, None) if name == first else estimate(figures[name] - figures[first])
        by_class = _by_class(mean_of([episode for row in table for episode in row]))
        cells.append(ControllerResult(name, mean, ci95, gap, gap_ci95, by_class))
    return TrafficCondition(values, tuple(cells))


def _by_class(measures: Scores) -> dict[str, float]:
    """Empty where all travellers are of one class."""
    delays = {
        key.removesuffix("_delay_s"): value
        for key, value in measures.items()
        if key.endswith("_delay_s") and key != "vehicle_delay_s" and "/" not in key
    }
    if not measures.get("walkers"):
        delays.pop("walker", None)
    return delays if len(delays) > 1 else {}


_STRANDED_FACTOR = 2.0
_STRANDED_SHARE = 0.05
_DELAY_FACTOR = 1.5
_DELAY_MORE_S = 20.0


def locked(episodes: Sequence[Scores]) -> list[bool]:
    """For one controller's episodes: far more stranded and far more delay than on its best seed."""
    if not all("never_let_in" in episode for episode in episodes):
        return [False] * len(episodes)
    best = min(episodes, key=lambda episode: episode["delay_s"])
    usual = _stranded_share(best)
    least_share = max(_STRANDED_FACTOR * usual, usual + _STRANDED_SHARE)
    least_delay_s = max(_DELAY_FACTOR * best["delay_s"], best["delay_s"] + _DELAY_MORE_S)
    return [_stranded_share(e) > least_share and e["delay_s"] > least_delay_s for e in episodes]


def _stranded_share(episode: Scores) -> float:
    stranded = episode["unfinished"] + episode["never_let_in"]
    return stranded / (stranded + episode["arrived"])
