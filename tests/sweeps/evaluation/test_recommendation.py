"""These tests check the choice of a controller, on simulated results whose truth is known."""

from collections import Counter

import numpy as np
import pytest

from sweeps.config.keys import with_values
from sweeps.config.schema import Config, GymConfig
from sweeps.config.sweep_config import Budget
from sweeps.evaluation.choice import ControllerChoice
from sweeps.evaluation.recommendation import recommend
from sweeps.problems import Limit, Objective, load_problem
from sweeps.storage.result import Baseline, Result
from tests.helpers.fake_sweep import FakeSweep

DELAY = Objective("delay_s", "min", floor=0.0)
SIMPLEST_FIRST = ("existing", "retimed", "actuated", "max_pressure", "policy")
FINALS = Config().finals
# On cologne8, an episode's delay varies by 1.3% for all controllers together, and by a further 2.5%
# for a baseline and 3% for a policy. One policy differs from the next of the same setting by 5%.
SHARED, OF_A_BASELINE, OF_A_POLICY, OF_TRAINING = 0.013, 0.025, 0.03, 0.05
NOISE = np.array([0.1, -0.2, 0.0, 0.2, -0.1])


def simulate(random, truths, noise=1.0):
    """Return the choice after simulated finals, given the true delays with the simplest first.

    The policy is one of three of the setting that did better on the same traffic than another.
    """
    seeds = FINALS.episodes
    shared = random.normal(0, SHARED, seeds)
    rows = [shared + random.normal(0, OF_A_BASELINE, seeds) for _ in truths[1:]]
    policies = shared + random.normal(0, OF_A_POLICY, (2, 3, seeds))
    trainings = random.normal(0, OF_TRAINING, (2, 3, 1))
    rows.append(policies[(policies + trainings).mean(axis=(1, 2)).argmin(), 0])
    delays = {
        n: t * np.exp(noise * r) for n, t, r in zip(SIMPLEST_FIRST, truths, rows, strict=True)
    }
    return choice_of(delays).chosen


def shares(truths, sweeps=400, noise=1.0):
    """Return how often each controller is chosen."""
    random = np.random.default_rng(0)
    counts = Counter(simulate(random, truths, noise) for _ in range(sweeps))
    return {name: counts[name] / sweeps for name in SIMPLEST_FIRST}


def needless(truths, chosen):
    """Return how often a controller was chosen that is no better than a simpler one."""
    names = (n for i, n in enumerate(SIMPLEST_FIRST) if i and truths[i] >= min(truths[:i]))
    return sum(chosen[name] for name in names)


def choice_of(delays, objective=DELAY, seed_matters=True, **measures):
    """Return the choice among controllers with these delays by seed, and any further measures."""

    def episodes(name):
        columns = {objective.metric: delays[name]} | {m: each[name] for m, each in measures.items()}
        rows = zip(*np.broadcast_arrays(*columns.values()), strict=True)
        return [dict(zip(columns, map(float, row), strict=True)) for row in rows]

    tables = {name: [episodes(name)] for name in delays}
    return ControllerChoice(tables, objective, FINALS.margin, seed_matters)


def recommendation_of(choice, roads=None, config=None):
    files = {"actuated": "actuated.add.xml", "retimed": "retimed.add.xml"}
    baselines = {n: Baseline(0, None, (), {}, 0, {}, file=files.get(n)) for n in choice.tables}
    result = Result("s", "id", choice.objective, Budget(1, 100, 0), baselines=baselines)
    return recommend(choice, result, config or Config(), roads or {})


NO_BETTER = [
    (20, 20, 20, 20, 20),
    (48, 40, 15, 15, 15),
    (48, 40, 40, 15, 15),
    (20, 19, 19, 19, 19),  # Here a test against the existing plan succeeds about half the time.
    (20, 20, 20, 20, 19),
    (20, 30, 30, 30, 20),
]


@pytest.mark.parametrize("truths", NO_BETTER)
def test_a_controller_that_is_no_better_than_a_simpler_one_is_seldom_recommended(truths):
    assert needless(truths, shares(truths)) <= 0.07


@pytest.mark.parametrize("best", SIMPLEST_FIRST[1:])
def test_a_controller_that_is_a_tenth_better_than_all_others_is_mostly_recommended(best):
    assert shares([18 if name == best else 20 for name in SIMPLEST_FIRST])[best] >= 0.8


def test_a_gridlock_protects_neither_todays_plan_nor_a_simpler_controller():
    steady = 22 + NOISE
    locked = recommendation_of(choice_of({"existing": [84, 424, 85, 86, 83], "policy": steady}))
    assert locked.controller == "policy" and "better in every simulation" in locked.reason
    erratic = {"existing": 84 + NOISE, "actuated": [21, 21, 23, 150, 21], "max_pressure": steady}
    recommendation = recommendation_of(choice_of(erratic | {"policy": 30 + NOISE}))
    assert recommendation.controller == "max_pressure"
    assert "best simpler controller, actuated control, has 25.2 s more" in recommendation.notes[0]


def test_the_three_sentences_give_the_file_the_gain_and_who_pays():
    delays = {"existing": 40 + 2 * NOISE, "actuated": 30 + NOISE, "policy": 29.9 - NOISE}
    choice = choice_of(
        delays,
        vehicle_delay_s=delays,
        vehicles=dict.fromkeys(delays, 1800),
        bus_delay_s={"existing": 20 + NOISE, "actuated": 26 - NOISE, "policy": 9},
        passenger_delay_s={"existing": 42, "actuated": 31, "policy": 31},
    )
    lost = {"existing": [900, 1000, 950], "actuated": [1200, 1250, 1300]}
    by_light = {name: {"A": own, "B": [3000 - each for each in own]} for name, own in lost.items()}
    recommendation = recommendation_of(choice, {"light_lost_s": by_light})
    assert (recommendation.controller, recommendation.file) == ("actuated", "actuated.add.xml")
    assert recommendation.reason == (
        "Deploy actuated control, which needs loop detectors: its file is actuated.add.xml in the "
        "sweep's folder. It cuts the mean delay from 40.0 s under the existing plan to 30.0 s, a "
        "gain of 25% or 10.0 s (95% interval 9.8 to 10.2 s), and saves 5.0 vehicle-hours of delay "
        "in the simulated period. The cost is that the delay of buses rises from 20.0 s to 26.0 s "
        "and vehicles lose more time at 1 of the 2 lights (A)."
    )
    policy, actuated, existing = recommendation.controllers
    assert (actuated.difference, existing.difference) == (pytest.approx(-10), None)
    assert policy.class_delay_s == {"bus": 9, "passenger": 31} and policy.file == "policy"
    assert "counts as a tie" in recommendation.notes[0] and not recommendation.episodes_to_decide


def test_a_controller_that_breaks_a_limit_is_passed_over():
    objective = Objective("delay_s", "min", (Limit("stops", None),))
    delays = {"existing": 40 + NOISE, "actuated": 10 + NOISE, "policy": 30 - NOISE}
    stops = {"existing": 2, "actuated": 3, "policy": 1}
    recommendation = recommendation_of(choice_of(delays, objective, stops=stops))
    assert recommendation.controller == "policy"
    assert recommendation.reason.endswith("shown to get worse: the number of stops.")
    assert "actuated control, but that breaks the limit on the number" in recommendation.notes[0]


def test_todays_plan_stays_until_enough_episodes_decide():
    def recommended(seeds):
        noise = np.resize([-2.0, 2.0], seeds)
        return recommendation_of(choice_of({"existing": 20 + noise, "policy": 18 - noise}))

    first = recommended(5)
    assert (first.controller, first.file) == ("existing", None)
    assert first.reason.startswith("Keep the existing plan for now") and "chance" in first.reason
    later = recommended(first.episodes_to_decide)
    assert later.controller == "policy" and later.episodes_to_decide is None


def test_a_lead_that_a_simpler_controller_holds_up_is_explained_and_can_be_decided():
    def recommended(seeds):
        noise = np.resize(NOISE, seeds)
        erratic = 19.3 + np.resize([1, -1, 1.5, -1.5, 0], seeds)
        delays = {"existing": 20 + noise, "retimed": erratic, "actuated": 18.6 - noise}
        return recommendation_of(choice_of(delays | {"policy": 30 + noise}))

    first = recommended(5)
    assert first.controller == "existing" and "told apart from the retimed plan" in first.reason
    assert recommended(first.episodes_to_decide).controller == "actuated"


def test_a_chain_of_ties_does_not_hide_a_gain_beyond_the_margin():
    delays = {"existing": [20, 20], "retimed": [19.5, 19.5], "actuated": [19, 19]}
    assert choice_of(delays, seed_matters=False).chosen == "actuated"


def test_todays_broken_limit_and_a_rare_long_wait_are_told():
    objective = Objective("delay_s", "min", (Limit("collisions", 0),))
    equal = {"existing": 20 + NOISE, "policy": 20.1 - NOISE}
    kept = recommendation_of(choice_of(equal, objective, collisions={"existing": 3, "policy": 0}))
    assert "goes on breaking" in kept.reason and "choose the learned policy" in kept.notes[0]
    waits = {"existing": 60, "policy": [200, 210, 220, 230, 1800]}
    choice = choice_of({"existing": 40 + NOISE, "policy": 20 - NOISE}, longest_wait_s=waits)
    assert "the longest wait may rise (from 60.0 s to 532.0 s" in recommendation_of(choice).reason


def test_the_hours_saved_on_several_days_are_the_mean_of_each_days(tiny):
    config = with_values(Config(), {"scenario.sumocfg": str(tiny), "scenario.also": ["3"]})
    problem, names = load_problem(config.scenario), ("existing", "max_pressure")
    choice = ControllerChoice({name: [[problem.score(name, 1)]] for name in names}, DELAY)
    by_day = [[day.score(name, 1) for name in names] for day in problem.days()]
    totals = np.array([[e["vehicle_delay_s"] * e["vehicles"] for e in day] for day in by_day])
    saved_h = (totals[:, 0] - totals[:, 1]).mean() / 3600
    assert choice.vehicle_hours_saved("max_pressure", True) == pytest.approx(saved_h, rel=0.02)


def test_an_environment_of_the_users_is_judged_against_its_own_baseline():
    def recommended(policy, seed_matters=True):
        returns = {"random": -50 + NOISE, "policy": policy - NOISE}
        choice = choice_of(returns, Objective("return", "max"), seed_matters)
        return recommendation_of(choice, config=Config(scenario=GymConfig()))

    assert "raises the mean return from -50.0 under random actions to -20.0, a gain of 30.0 (" in (
        recommended(-20).reason
    )
    assert "no interval" in recommended(-20, seed_matters=False).reason
    assert (recommended(-60).controller, recommended(-60).file) == ("random", None)


def test_the_users_baseline_is_simpler_than_the_policy_and_less_so_than_ours():
    tied = {"existing": 40 + NOISE, "policy": 20 + NOISE, "mine": 20 - NOISE}
    assert choice_of(tied).chosen == "mine"
    assert choice_of(tied | {"max_pressure": 20.1 + NOISE}).chosen == "max_pressure"


def test_a_sweep_judges_the_very_weights_that_it_delivers(tmp_path):
    sweep = FakeSweep(tmp_path).open("ppo.lr=0.001,0.002 baselines.tuning_episodes=0")
    state = sweep.run(20, lambda spec, seed: (20 if spec.record else 30) + seed % 5 / 10)
    assert state.choice.chosen == "policy"
    delivered = state.protocol.episodes(sweep.scores, state.delivered, state.protocol.finals_seeds)
    assert state.verdict.training_seeds > 1 and state.choice.tables["policy"] == [delivered]
