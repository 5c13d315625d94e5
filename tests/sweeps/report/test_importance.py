"""These tests check what the report says of the keys, on made-up trials whose truth is known."""

import dataclasses
import math
import re
import shlex

import numpy as np
import pytest

from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.problems import Limit
from sweeps.report import advice, next_steps, search_plots, tables, text
from sweeps.report.drawing import as_svg
from sweeps.report.importance import compute_importances
from sweeps.storage.records import TrialRecord
from sweeps.storage.result import Baseline, BestSetting, Comparison, Result, Verdict
from tests.helpers.fake_sweep import protocol_of

LINE = "ppo.lr=tag(log,interval(1e-4,1e-2)) ppo.gamma=interval(0.5,1.0) model.activation=relu,tanh"


class SyntheticSweep:
    """A SyntheticSweep holds made-up trials, and the importances that are computed from them.

    `shape` returns the logarithm of the delay, from the learning rate's position in its range,
    gamma and the activation.
    """

    def __init__(self, shape, trials=24, seed=0):
        random, protocol, records = np.random.default_rng(seed), protocol_of(LINE), []
        for number, place in enumerate((np.arange(trials) + random.random(trials)) / trials):
            gamma, kind = random.uniform(0.5, 1), ("relu", "tanh")[random.integers(2)]
            params = {"ppo.lr": 1e-4 * 100**place, "ppo.gamma": gamma, "model.activation": kind}
            value = 15 * math.exp(shape(place, gamma, kind) + 0.03 * random.standard_t(5))
            state, curve = ("pruned", [value] * 2) if value > 20 else ("complete", [value] * 6)
            records.append(TrialRecord(number, params, state=state, objective=value, curve=curve))
        self.definition, best = protocol.definition, min(records, key=lambda r: r.objective)
        self.result = Result(
            *("s", "id", protocol.objective, self.definition.budget),
            trials=tuple(records),
            best=BestSetting(best.number, best.params, best.objective),
        )
        self.importances = compute_importances(self.definition, records, protocol.objective)
        self.named = [importance.key for importance in self.importances.significant]

    def said(self):
        """Return the report's findings as one text."""
        return " ".join(advice.findings(self.importances, self.definition, self.result.objective))

    def titles(self):
        """Return the titles of the report's figures of the keys."""
        return [title for title, _ in search_plots.key_figures(self.importances, self.result)]


def slow_below_a_rate(place, *_):
    return 2 * max(0, 0.5 - place)


@pytest.mark.parametrize("trials", [8, 24])
def test_noise_is_seldom_taken_for_an_effect_and_a_real_one_is_found(trials):
    assert sum(bool(SyntheticSweep(lambda *_: 0, trials, seed).named) for seed in range(50)) <= 5
    assert (
        sum("ppo.lr" in SyntheticSweep(slow_below_a_rate, trials, seed).named for seed in range(25))
        >= 20
    )


def test_a_bound_of_thousands_of_percent_is_not_stated():
    draws = iter([0, 0, 5, 0, 0, 0] * 99)
    said = SyntheticSweep(lambda *_: next(draws), 6).said()
    assert "scatter too much to tell how much they may differ" in said and "%" not in said


def test_the_good_range_is_given_at_the_step_that_pruned_trials_reached():
    swept = SyntheticSweep(slow_below_a_rate)
    good = swept.importances.keys[0].good
    assert (
        6e-4 < good[0].value < 1.5e-3
        and good[-1].value > 8e-3
        and len(swept.importances.points) == 24
    )
    assert re.search(
        r"ppo.lr matters: after 240 steps.*Values from \S+ to \S+ cannot be", swept.said()
    )
    assert "values of ppo.gamma cannot be told apart, but they may differ by up to" in swept.said()
    assert "ppo.gamma: its values cannot be told apart" in swept.titles()
    assert len(swept.titles()) == 3 and not list(
        advice.ranges_to_widen(swept.importances, swept.result)
    )


def test_importances_and_a_contour_need_two_keys_that_matter():
    swept = SyntheticSweep(lambda place, _, kind: slow_below_a_rate(place) + 0.3 * (kind == "tanh"))
    assert swept.titles()[3:] == ["Importance", "ppo.lr and model.activation"]
    assert all(
        "<svg" in as_svg(f) for _, f in search_plots.key_figures(swept.importances, swept.result)
    )
    assert "The best value is relu" in swept.said()
    assert "6 trials or more" in SyntheticSweep(slow_below_a_rate, trials=5).said()


def test_logarithmic_axes_are_labelled_in_full():
    swept = SyntheticSweep(lambda place, *_: 3 * place)
    _, figure = next(search_plots.key_figures(swept.importances, swept.result))
    (axes,) = figure.axes
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    assert {"0.001", "0.01"} <= {label.get_text() for label in axes.get_xticklabels()}


@pytest.mark.parametrize("trials", [4, 24])
def test_the_history_marks_whole_trials(trials):
    ((_, figure),) = search_plots.history(SyntheticSweep(lambda *_: 0, trials).result)
    assert all(tick == round(tick) for tick in figure.axes[0].get_xticks())


def test_a_wider_range_is_advised_only_for_a_winner_that_beats_the_defaults():
    swept = SyntheticSweep(lambda place, *_: 1 - place)

    def advised(outcome):
        verdict = Verdict(
            "", (), (Comparison(20, 1, (0, 2), outcome, "the defaults", False),), 3, 5
        )
        result = dataclasses.replace(swept.result, verdict=verdict)
        steps = next_steps.widening_steps(swept.importances, result, swept.definition)
        return " ".join(" ".join(step) for step in steps)

    assert "ppo.lr still improves at the upper edge" in advised("better") and not advised("unclear")
    words = shlex.split(advised("better").partition("Widen the range. sweeps run ")[2])
    words.remove("-m")
    (wider,) = compose_sweeps(words, True, ConfigSources(read_parent=lambda *_: swept.definition))
    was, wide = (each.space["ppo.lr"] for each in (swept.definition, wider))
    assert wide.low == was.low and wide.high > was.high and wider.trials > len(swept.result.trials)


def test_a_pruned_trial_is_listed_ahead_of_the_baselines_that_it_beats():
    baseline = Baseline(23, None, (), {}, 23, {"delay_s": 23, "co2_kg": 5})
    trials = [
        TrialRecord(
            number, {}, state=state, objective=delay, measures={"delay_s": delay, "co2_kg": 4}
        )
        for number, (state, delay) in enumerate([("complete", 14), ("pruned", 13), ("pruned", 30)])
    ]
    result = dataclasses.replace(
        SyntheticSweep(slow_below_a_rate).result,
        trials=tuple(trials),
        baselines={"existing": baseline},
        limits=(Limit("collisions", 0), Limit("co2_kg", 5)),
    )
    names = tables.ranking_table(result, {"a": 1}, []).columns[0].cells
    assert list(names) == ["trial 0", "trial 1", "existing", "trial 2"]
    assert [title for title, _ in search_plots.trade_offs(result)] == ["co2_kg: at most 5"]


@pytest.mark.parametrize("trials", [6, 12, 24])
def test_the_difference_that_could_hide_covers_the_true_one(trials):
    def hidden(seed):
        importances = SyntheticSweep(
            lambda _, __, kind: 0.04 * (kind == "tanh"), trials, seed
        ).importances
        importance = next(each for each in importances.keys if each.key == "model.activation")
        return math.inf if importance.share or importance.hidden is None else importance.hidden

    bounds = list(map(hidden, range(20)))
    assert sum(bound >= math.expm1(0.04) for bound in bounds) >= 19 and min(bounds) < 0.15


def test_too_few_trials_are_not_said_to_show_anything():
    assert {
        title.partition(": ")[2] for title in SyntheticSweep(slow_below_a_rate, 5).titles()
    } == {"too few trials to tell"}


def test_the_history_leaves_out_trials_that_cannot_win():
    result = SyntheticSweep(lambda *_: 0, 4).result
    dropped = dataclasses.replace(result.trials[0], state="failed", dropped=True)
    disqualified = dataclasses.replace(result.trials[1], disqualified="collisions")
    result = dataclasses.replace(result, trials=(dropped, disqualified, *result.trials[2:]))
    ((_, figure),) = search_plots.history(result)
    assert list(figure.axes[0].lines[0].get_xdata()) == [2, 3]
    unfit = dataclasses.replace(result, trials=(dropped, disqualified), best=None, state="finished")
    assert text.headline(unfit) == "No trial can win: of 2, 1 has collisions."
