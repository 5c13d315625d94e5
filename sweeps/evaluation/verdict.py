"""This module compares controllers by their scores, and builds a sweep's verdict.

`make_verdict` compares the winner of the finals with the other finalists and the baselines.
`undecided_finalists` is the stopping rule of the finals. `compare_controllers` compares any
controllers on the same traffic, and `detect_lockups` finds the episodes that ended in gridlock.
All are pure functions of the scores.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sweeps.config.search_space import Params
from sweeps.evaluation import verdict_text
from sweeps.problems import Objective, Scores, mean_of
from sweeps.search.next_trials import Finalist
from sweeps.search.statistics import (
    Estimate,
    lower_confidence_bound,
    share_of_alpha,
    table_interval,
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

_CONTINUE_PROBABILITY = 0.15
"""The finals go on while a finalist has this chance to beat the leader by more than the margin."""

# A lock-up exceeds the controller's best episode by all four of these. See `detect_lockups`.
_STRANDED_FACTOR = 2.0
_STRANDED_INCREASE = 0.05
_DELAY_FACTOR = 1.5
_DELAY_INCREASE_S = 20.0

_OVER_ALL_CLASSES = ("vehicle_delay_s", "person_delay_s")

ScoreTable = Sequence[Sequence[Scores]]
"""One controller's scores, with a row for each training seed and a column for each traffic seed.

A baseline has one row.
"""


def make_verdict(
    finalists: Sequence[tuple[Finalist, ScoreTable]],
    baselines: Mapping[str, Sequence[Scores]],
    traffic_seeds: Sequence[int],
    objective: Objective,
    unlike_existing: tuple[str, ...] = (),
    interim_seeds: Sequence[int] = (0,),
    margin: float | None = None,
    effort: verdict_text.Effort | None = None,
    seed_matters: bool = True,
    earlier: Mapping[str, Sequence[Scores]] | None = None,
) -> Verdict:
    """Return the verdict, which compares the winner with the other finalists and the baselines.

    All controllers ran on the same traffic seeds, and the finalists also share their training
    seeds, so every difference is paired. The intervals have a Bonferroni correction: for the number
    of finalists, or for the number of their pairs when two finalists are compared. They also use
    only the share of alpha that belongs to their interim analysis.

    Args:
        finalists: Each finalist that can win, with its scores.
        baselines: Each baseline's episodes, which must have run under the winner's rules.
        traffic_seeds: The traffic seed of each column of the scores.
        objective: The measure by which the controllers are compared.
        unlike_existing: A phrase for each of the winner's rules that `existing` does not follow.
        interim_seeds: The numbers of training seeds at which the finals could stop.
        margin: The equivalence margin. Two controllers count as alike if the whole interval of
            their difference lies within this fraction of the other controller's mean.
        effort: How much training and tuning the controllers had, for the verdict's text.
        seed_matters: False if every traffic seed gives the same episode.
        earlier: The episodes of the winner's earlier weights, which are compared but cannot win.
    """
    ranked, count = rank_finalists(finalists, objective), len(finalists)
    learned = [_Sample.of(finalist.name, table, objective.metric) for finalist, table in ranked]
    baseline_samples = [_Sample.of(n, [row], objective.metric) for n, row in baselines.items()]
    winner = learned[0]
    earlier_samples = [_Sample.of(n, [row], objective.metric) for n, row in (earlier or {}).items()]

    def alpha_divisor(hypotheses: int, sample: _Sample) -> float:
        return hypotheses / share_of_alpha(len(sample.values), interim_seeds)

    def result_of(finalist: Finalist, sample: _Sample) -> FinalistResult:
        estimate = table_interval(sample.values, alpha_divisor(count, sample), seed_matters)
        mean, ci95 = estimate.at_least(objective.floor)
        seeds = len(sample.values)
        return FinalistResult(finalist.name, finalist.trial, finalist.params, mean, ci95, seeds)

    def compare(other: _Sample, divisor: float, is_baseline: bool) -> Comparison:
        interval = functools.partial(
            table_interval, alpha_divisor=divisor, seed_matters=seed_matters
        )
        return _compare(winner, other, interval, is_baseline, objective, margin)

    results = tuple(result_of(f, sample) for (f, _), sample in zip(ranked, learned, strict=True))
    pairs = math.comb(count, 2)
    comparisons = tuple(
        compare(other, alpha_divisor(pairs, other), False)
        for other in (*learned[1:], *earlier_samples)
    )
    comparisons += tuple(
        compare(other, alpha_divisor(count, winner), True) for other in baseline_samples
    )
    lockups = tuple(
        Lockup(sample.name, seed, float(sample.values[:, column].max()))
        for sample in (*learned, *baseline_samples)
        for column, seed in enumerate(traffic_seeds)
        if sample.is_locked[:, column].any()
    )
    tables = {**{f.name: table for f, table in ranked}, **{n: [r] for n, r in baselines.items()}}
    counts = {
        name: round(sum(episode.get("collisions", 0) for row in table for episode in row))
        for name, table in tables.items()
    }
    collisions = {name: count for name, count in counts.items() if count}
    sentence = verdict_text.describe_verdict(
        results[0],
        comparisons,
        lockups,
        unlike_existing,
        objective,
        collisions,
        effort,
    )
    means = {name: mean_of(row) for name, row in baselines.items()}
    sentence = " ".join([sentence, *verdict_text.broken_limit_sentences(means, objective)])
    if not seed_matters:
        sentence += f" {verdict_text.same_traffic_caveat(len(winner.values))}"
    return Verdict(
        sentence,
        results,
        comparisons,
        training_seeds=winner.values.shape[0],
        traffic_seeds=winner.values.shape[1],
        lockups=lockups,
        unlike_existing=unlike_existing,
        collisions=collisions,
    )


def rank_finalists(
    finalists: Sequence[tuple[Finalist, ScoreTable]], objective: Objective
) -> list[tuple[Finalist, ScoreTable]]:
    """Return the finalists with their scores, sorted so that the winner is first.

    More training seeds rank first, and then the better mean. A finalist with fewer seeds was
    already found to be behind at an earlier interim analysis.
    """

    def sort_key(entry: tuple[Finalist, ScoreTable]) -> tuple[int, float]:
        values = [episode[objective.metric] for row in entry[1] for episode in row]
        return -len(entry[1]), objective.loss(sum(values) / len(values))

    return sorted(finalists, key=sort_key)


def undecided_finalists(
    finalists: Sequence[tuple[Finalist, ScoreTable]], objective: Objective, margin: float
) -> list[Finalist]:
    """Return the finalists that need more training seeds after an interim analysis.

    They are the leader and every finalist that may still beat it by more than `margin`, a fraction
    of the leader's mean. If no finalist may, the list is empty and the finals stop. The order of
    the other finalists does not matter, so no training is spent on it.
    """
    ranked = rank_finalists(finalists, objective)
    losses = [objective.loss(1.0) * _metric_array(table, objective.metric) for _, table in ranked]
    challengers = [
        finalist
        for (finalist, _), other in zip(ranked[1:], losses[1:], strict=True)
        if lower_confidence_bound(other - losses[0], _CONTINUE_PROBABILITY)
        < -margin * abs(losses[0].mean())
    ]
    return [ranked[0][0], *challengers] if challengers else []


def compare_controllers(
    values: Params,
    tables: Mapping[str, ScoreTable],
    objective: Objective,
    alpha_divisor: float = 1,
    seed_matters: bool = True,
) -> TrafficCondition:
    """Return each controller's mean, and its paired difference from the first controller.

    Args:
        values: The config values that set this traffic apart, such as `scenario.scale`.
        tables: Each controller's scores, all on the same traffic seeds.
        objective: The measure by which the controllers are compared.
        alpha_divisor: The Bonferroni correction, if the first controller was picked as the best of
            several. See `two_way_interval`.
        seed_matters: False if every traffic seed gives the same episode. A table with one row then
            gets no interval.
    """
    arrays = {name: _metric_array(table, objective.metric) for name, table in tables.items()}
    first = next(iter(arrays))

    def estimate(table: Array) -> Estimate:
        return table_interval(table, alpha_divisor, seed_matters)

    results = []
    for name, table in tables.items():
        mean, ci95 = estimate(arrays[name]).at_least(objective.floor)
        gap, gap_ci95 = (None, None) if name == first else estimate(arrays[name] - arrays[first])
        by_class = delay_by_class(mean_of([episode for row in table for episode in row]))
        results.append(ControllerResult(name, mean, ci95, gap, gap_ci95, by_class))
    return TrafficCondition(values, tuple(results))


def detect_lockups(episodes: Sequence[Scores]) -> list[bool]:
    """Return, for each of one controller's episodes, whether the network locked up in it.

    With teleporting off a jam can become permanent, and one such episode outweighs all others in a
    mean. An episode counts as a lock-up if it has both far more stranded travellers and far more
    delay than the controller's best episode. Without SUMO's trip measures, none counts.
    """
    if not all("never_let_in" in episode for episode in episodes):
        return [False] * len(episodes)
    best = min(episodes, key=lambda episode: episode["delay_s"])
    best_share = _stranded_share(best)
    min_share = max(_STRANDED_FACTOR * best_share, best_share + _STRANDED_INCREASE)
    min_delay_s = max(_DELAY_FACTOR * best["delay_s"], best["delay_s"] + _DELAY_INCREASE_S)
    return [_stranded_share(e) > min_share and e["delay_s"] > min_delay_s for e in episodes]


def delay_by_class(measures: Scores) -> dict[str, float]:
    """Return the delay of each class of traveller, or nothing if there is only one class."""
    delays = {
        key.removesuffix("_delay_s"): value
        for key, value in measures.items()
        if key.endswith("_delay_s") and key not in _OVER_ALL_CLASSES and "/" not in key
    }
    if not measures.get("walkers"):
        delays.pop("walker", None)
    return delays if len(delays) > 1 else {}


@dataclass(frozen=True)
class _Sample:
    """A _Sample holds one controller's objective value in each episode, and whether it gridlocked.

    Both arrays have a row for each training seed and a column for each traffic seed.
    """

    name: str
    values: Array
    is_locked: Array

    @classmethod
    def of(cls, name: str, table: ScoreTable, metric: str) -> "_Sample":
        """Build a controller's sample from its scores, with `metric` as the objective."""
        is_locked = np.array([detect_lockups(row) for row in table])
        return cls(name, _metric_array(table, metric), is_locked)


def _metric_array(table: ScoreTable, metric: str) -> Array:
    return np.array([[episode[metric] for episode in row] for row in table])


def _compare(
    winner: _Sample,
    other: _Sample,
    interval: Callable[[Array], Estimate],
    is_baseline: bool,
    objective: Objective,
    margin: float | None,
) -> Comparison:
    """Return the winner's gain over one other controller, paired by seed, with its interval.

    The gain covers all traffic seeds. If only some ended in gridlock, the result also has the gain
    without those. `is_baseline` says that `other` is a baseline, which is compared with all of the
    winner's training seeds. Two finalists are compared only on the training seeds that both have.
    `interval` estimates the mean of a table of differences. The two are marked as alike if the
    whole interval lies within `margin`, a fraction of the mean of `other`, on either side of zero.
    With a `margin` of None, they never are.
    """
    paired = winner.values if is_baseline else winner.values[: len(other.values)]
    flowing = ~(winner.is_locked.any(axis=0) | other.is_locked.any(axis=0))
    without_lockups = None
    if flowing.any() and not flowing.all():
        flowing_scores = paired[:, flowing], other.values[:, flowing]
        without_lockups = _gain(*flowing_scores, interval, objective)
    overall = _gain(paired, other.values, interval, objective)
    largest_gap = max(map(abs, overall.gain_ci95 or (math.inf,)))
    alike_within = margin if margin and largest_gap <= margin * abs(overall.mean) else None
    return Comparison(
        **vars(overall),
        against=other.name,
        baseline=is_baseline,
        without_lockups=without_lockups,
        alike_within=alike_within,
    )


def _gain(
    winner: Array, other: Array, interval: Callable[[Array], Estimate], objective: Objective
) -> Gain:
    """Return the winner's mean paired advantage, its interval, and whether it is significant.

    `winner` and `other` hold two controllers' objective values, by training seed and traffic seed.
    """
    gain = interval(objective.loss(1.0) * (other - winner))
    outcome: ComparisonOutcome = "unclear"
    if gain.excludes_zero:
        outcome = "better" if gain.mean > 0 else "worse"
    return Gain(float(other.mean()), gain.mean, gain.ci95, outcome)


def _stranded_share(episode: Scores) -> float:
    """Return the fraction of an episode's travellers who did not arrive."""
    stranded = episode["unfinished"] + episode["never_let_in"]
    return stranded / (stranded + episode["arrived"])
