"""These tests check the verdict on simulated results whose truth is known."""

import numpy as np
import pytest

from sweeps.evaluation.verdict import make_verdict, undecided_finalists
from sweeps.problems import Objective
from sweeps.search.next_trials import Finalist

DELAY = Objective("delay_s", "min", floor=0.0)
MARGIN = 0.03
FINALISTS = [
    Finalist("trial 3", {"a": 1}, 3),
    Finalist("trial 5", {"a": 2}, 5),
    Finalist("the defaults", {"a": 0}, 0),
]


def episodes(delays):
    return [{"delay_s": delay} for delay in delays.tolist()]


def simulate(
    random,
    truths,
    baseline,
    training=0.3,
    traffic=1.0,
    interaction=0.1,
    noise=0.2,
    interim_seeds=(3,),
    traffic_seeds=5,
):
    """Return the verdict on simulated finals, given each finalist's true delay in `truths`.

    `training`, `traffic`, `interaction` and `noise` are standard deviations. `interaction` is the
    part of a traffic seed's effect that differs between controllers.
    """
    shape = interim_seeds[-1], traffic_seeds
    shared = random.normal(0, traffic, shape[1])

    def traffic_effects():
        return shared + random.normal(0, interaction, shape[1])

    tables = [
        truth
        + random.normal(0, training, (shape[0], 1))
        + traffic_effects()
        + random.normal(0, noise, shape)
        for truth in truths
    ]
    existing = baseline + traffic_effects() + random.normal(0, noise, shape[1])
    whole = {f.name: list(map(episodes, t)) for f, t in zip(FINALISTS, tables, strict=False)}
    going_on, shown = FINALISTS[: len(truths)], {}
    for count in interim_seeds:
        shown |= {each.name: (each, whole[each.name][:count]) for each in going_on}
        going_on = undecided_finalists([shown[each.name] for each in going_on], DELAY, MARGIN)
    baselines = {"existing": episodes(existing)}
    return make_verdict(
        list(shown.values()),
        baselines,
        range(traffic_seeds),
        DELAY,
        (),
        interim_seeds,
        MARGIN,
    )


@pytest.mark.parametrize("settings", [1, 2, 3])
@pytest.mark.parametrize(
    "spread",
    [
        {"training": 2.0, "traffic": 0.1},
        {"training": 0.0, "traffic": 2.0},
        {"training": 0.5, "traffic": 0.5, "interaction": 0.5, "noise": 0.5},
        {"training": 1.0, "traffic": 1.0, "interaction": 0.3},
        {"training": 0.1, "traffic": 0.1, "noise": 1.0},
        {"training": 1.0, "traffic": 1.0, "interim_seeds": (5,), "traffic_seeds": 10},
        {"training": 1.0, "traffic": 0.1, "interim_seeds": (3, 5)},
        {"training": 2.0, "traffic": 0.5, "interaction": 0.5, "interim_seeds": (3, 5, 8)},
    ],
)
def test_intervals_cover_the_truth_and_equal_settings_are_not_told_apart(settings, spread):
    random = np.random.default_rng(0)
    verdicts = [simulate(random, [20] * settings, 25, **spread) for _ in range(1000)]
    means = np.array([verdict.settings[0].ci95 for verdict in verdicts])
    gains = np.array([verdict.comparisons[-1].gain_ci95 for verdict in verdicts])
    apart = [any(c.outcome != "unclear" for c in v.comparisons[:-1]) for v in verdicts]
    assert np.mean((means[:, 0] <= 20) & (means[:, 1] >= 20)) >= 0.93
    assert np.mean((gains[:, 0] <= 5) & (gains[:, 1] >= 5)) >= 0.93
    assert np.mean(apart) <= 0.07


def test_pairing_finds_a_gain_that_traffic_variation_would_hide():
    verdict = simulate(np.random.default_rng(0), [20, 26, 30], 24, training=0.1, traffic=10)
    assert [comparison.outcome for comparison in verdict.comparisons] == ["better"] * 3


def test_the_sentence_names_the_winners_values_and_what_is_alike_within_the_margin():
    quiet = {"training": 0.01, "interaction": 0.01, "noise": 0.01}
    verdict = simulate(np.random.default_rng(1), [20, 20, 30], 40, **quiet, interim_seeds=(3, 5))
    assert f"(a={verdict.settings[0].params['a']})." in verdict.sentence
    assert "It is within 3% of trial" in verdict.sentence and verdict.training_seeds == 3
    assert [c.alike_within for c in verdict.comparisons] == [0.03, None, None]


def test_the_sentence_says_when_the_winner_loses_or_is_not_told_apart():
    sentence = simulate(np.random.default_rng(0), [30, 30, 30], 20, traffic=0).sentence
    assert "It loses to the existing plan (20." in sentence
    assert "cannot be told apart from" in sentence and "default" in sentence.lower()


def traffic(*delays):
    """Return episodes with these delays, of which those above 400 s are lock-ups.

    As on ingolstadt7, a lock-up leaves 40% of the vehicles stranded, and other episodes 5%.
    """
    stranded = [1202 if delay > 400 else 150 for delay in delays]
    return [
        {"delay_s": delay, "arrived": 3031 - left, "unfinished": left, "never_let_in": 0}
        for delay, left in zip(delays, stranded, strict=True)
    ]


def test_a_seed_that_locks_the_network_is_named_with_the_gain_with_and_without_it():
    winner = [traffic(20, 21, 20, 19), traffic(20, 21, 20.2, 18.8)]
    baselines = {"existing": traffic(84, 424, 85, 86), "actuated": traffic(26, 60, 27, 28)}
    verdict = make_verdict([(FINALISTS[0], winner)], baselines, [70, 71, 72, 73], DELAY)
    assert [vars(lockup) for lockup in verdict.lockups] == [
        {"controller": "existing", "seed": 71, "value": 424}
    ]
    existing, actuated = verdict.comparisons
    assert (existing.gain, existing.outcome) == (pytest.approx(149.75), "unclear")
    assert (existing.without_lockups.mean, existing.without_lockups.outcome) == (85, "better")
    assert actuated.without_lockups is None  # Slow on that seed, but everyone gets through.
    assert "locks up under the existing plan on traffic seed 71 (424.0 s)" in verdict.sentence
    assert "over the existing plan is 88% with" in verdict.sentence
    assert "77% without" in verdict.sentence


def test_the_winners_own_lockup_is_named_too():
    winner = [traffic(20, 21, 20), traffic(20, 21, 500)]
    verdict = make_verdict(
        [(FINALISTS[0], winner)], {"actuated": traffic(30, 31, 30)}, [1, 2, 3], DELAY
    )
    assert "locks up under trial 3 on traffic seed 3 (500.0 s)" in verdict.sentence
    assert verdict.comparisons[0].gain < 0 < verdict.comparisons[0].without_lockups.gain
