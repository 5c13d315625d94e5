"""On simulated results with known truth."""

import numpy as np
import pytest

from sweeps.config.space import Choice, Interval
from sweeps.problems import Objective
from sweeps.report.advice import at_edges
from sweeps.search.finals import Finalist, judge

DELAY = Objective("delay_s", "min")
FINALISTS = [
    Finalist({"a": 1}, 3, False),
    Finalist({"a": 2}, 5, False),
    Finalist({"a": 0}, 0, True),
]


def simulate(
    random, truths, baseline, training=0.3, traffic=1.0, taste=0.1, noise=0.2, shape=(3, 5)
):
    """`taste` is how much each controller likes a traffic seed in a way of its own."""
    shared = random.normal(0, traffic, shape[1])

    def day():
        return shared + random.normal(0, taste, shape[1])

    tables = [
        truth + random.normal(0, training, (shape[0], 1)) + day() + random.normal(0, noise, shape)
        for truth in truths
    ]
    existing = baseline + day() + random.normal(0, noise, shape[1])
    return judge(list(zip(FINALISTS, tables, strict=False)), {"existing": existing}, DELAY)


@pytest.mark.parametrize("settings", [1, 2, 3])
@pytest.mark.parametrize(
    "spread",
    [
        {"training": 2.0, "traffic": 0.1},
        {"training": 0.0, "traffic": 2.0},
        {"training": 0.5, "traffic": 0.5, "taste": 0.5, "noise": 0.5},
        {"training": 1.0, "traffic": 1.0, "taste": 0.3},
        {"training": 0.1, "traffic": 0.1, "noise": 1.0},
        {"training": 1.0, "traffic": 1.0, "shape": (5, 10)},
    ],
)
def test_intervals_cover_the_truth_and_equal_settings_are_not_told_apart(settings, spread):
    random = np.random.default_rng(0)
    verdicts = [simulate(random, [20] * settings, 25, **spread) for _ in range(1500)]
    means = np.array([verdict["settings"][0]["ci95"] for verdict in verdicts])
    gains = np.array([verdict["comparisons"][-1]["gain_ci95"] for verdict in verdicts])
    apart = [any(c["outcome"] != "unclear" for c in v["comparisons"][:-1]) for v in verdicts]
    assert np.mean((means[:, 0] <= 20) & (means[:, 1] >= 20)) >= 0.93
    assert np.mean((gains[:, 0] <= 5) & (gains[:, 1] >= 5)) >= 0.93
    assert np.mean(apart) <= 0.07


def test_pairing_finds_a_gain_that_traffic_variation_would_hide():
    verdict = simulate(np.random.default_rng(0), [20, 26, 30], 24, training=0.1, traffic=10)
    assert [comparison["outcome"] for comparison in verdict["comparisons"]] == ["better"] * 3


def test_the_sentence_says_when_the_winner_loses_or_is_not_told_apart():
    sentence = simulate(np.random.default_rng(0), [30, 30, 30], 20, traffic=0)["sentence"]
    assert "they lose to the existing plan (20." in sentence
    assert "cannot be told apart from" in sentence and "default" in sentence.lower()


def test_a_best_value_at_the_edge_of_its_range_is_warned_of():
    space = {
        "lr": Interval(1e-4, 1e-2, log=True),
        "n": Choice([1, 2, 4]),
        "kind": Choice(["a", "b"]),
    }
    assert not list(at_edges(space, {"lr": 2e-4, "n": 2, "kind": "a"}))
    lower, upper = at_edges(space, {"lr": 1.1e-4, "n": 4, "kind": "b"})
    assert "lower edge" in lower and "upper edge" in upper
