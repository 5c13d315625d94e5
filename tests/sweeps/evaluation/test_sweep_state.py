"""These tests cover how fake sweeps compare replicates, rules, finalists and baselines."""

import math

import pytest

from sweeps.config.keys import get
from sweeps.training.messages import Fault, TrialReport
from tests.helpers.fake_sweep import FakeSweep, eval_report, run_trial

FINALS = "finals.top=2 finals.seeds=2 finals.episodes=3"
RATES = "ppo.lr=1e-3,1e-2"


@pytest.fixture
def fake_sweep(tmp_path):
    return FakeSweep(tmp_path)


def by_rate(config):
    """Return a delay with which 1e-2 has the one best trial, and 1e-3 the better mean."""
    wobble = {1: -1, 2: 0, 3: 1}.get(config.seed, config.seed % 7 / 70)
    return {1e-3: 10 + 0.1 * wobble, 1e-2: 12 + 4 * wobble}.get(config.ppo.lr, 20 + wobble)


def measured(delay, baseline_delay=30.0):
    """Return a function that scores policies by `delay`, and baselines by `baseline_delay`."""

    def measures(spec, seed):
        if spec.record:
            return delay(spec.config) + seed % 3 / 100
        return (
            baseline_delay(spec) if callable(baseline_delay) else baseline_delay
        ) + seed % 3 / 10

    return measures


def test_seeds_are_replicates_of_a_setting_which_their_mean_judges(fake_sweep):
    queue = fake_sweep.open(f"seed=1,2,3 {RATES} finals.enabled=false").search()
    while queue.remaining:
        run_trial(queue, by_rate)
    first, second = fake_sweep.sweep_state.settings
    assert {trial.state for trial in fake_sweep.sweep_state.trials} == {"complete"}
    assert (first.params, first.trials) == ({"ppo.lr": 1e-3}, (0, 2, 4))
    assert (second.params, second.trials) == ({"ppo.lr": 1e-2}, (1, 3, 5))
    half = 4.303 * 4 / math.sqrt(3)
    assert (second.mean, *second.ci95) == pytest.approx((12, 12 - half, 12 + half), abs=0.01)
    best = fake_sweep.sweep_state.best
    assert (best.params, best.trial, best.mean) == ({"ppo.lr": 1e-3}, 0, pytest.approx(10))
    assert [record.number for record in fake_sweep.sweep_state.policy_candidates()] == [0, 2, 4]


def test_each_replicated_setting_has_one_place_in_the_finals(fake_sweep):
    sweep_state = fake_sweep.open(f"seed=1,2,3 {RATES} {FINALS}").run(by_rate, measured(by_rate))
    placed = [(finalist.name, finalist.params) for finalist in sweep_state.verdict.settings]
    assert placed == [
        ("lr=0.001", {"ppo.lr": 1e-3}),
        ("lr=0.01", {"ppo.lr": 1e-2}),
        ("the defaults", {"ppo.lr": 1.5e-3}),
    ]
    assert len(sweep_state.finals.trainings) == fake_sweep.protocol.definition.budget.finals == 6


def test_a_suggestion_is_trained_on_every_seed_and_told_to_optuna_once(fake_sweep):
    line = "seed=1,2,3 ppo.lr=interval(1e-4,1e-2) budget.trials=8 finals.enabled=false"
    queue = fake_sweep.open(line).search()
    for _ in range(4):  # An invocation ends in the middle of a setting.
        run_trial(queue, lambda config: config.seed + config.ppo.lr)
    fake_sweep.train(fake_sweep.open(line).search(), lambda config: config.seed + config.ppo.lr)
    trials, told = fake_sweep.sweep_state.trials, fake_sweep.study().trials
    assert [trial.params["seed"] for trial in trials] == [1, 2, 3] * 3
    assert [t.params for t in told] == [{"ppo.lr": trials[n].params["ppo.lr"]} for n in (0, 3, 6)]
    assert [t.value for t in told] == pytest.approx([2 + t.params["ppo.lr"] for t in told])


def test_from_a_range_of_seeds_each_trial_draws_one_that_no_sampler_sees(fake_sweep):
    line = "seed=int(interval(1,100000)) budget.trials=4 finals.enabled=false"
    fake_sweep.train(fake_sweep.open(line).search(), 10.0)
    (setting,) = fake_sweep.sweep_state.settings
    assert len({trial.params["seed"] for trial in fake_sweep.sweep_state.trials}) == 4
    assert (setting.params, setting.trials) == ({}, (0, 1, 2, 3))
    assert not any(trial.params for trial in fake_sweep.study().trials)


def test_no_replicate_is_pruned_and_a_repeated_seed_counts_once(fake_sweep, tmp_path):
    queue = fake_sweep.open(f"seed=int(interval(1,999)) {RATES} budget.trials=8").search()
    assert {run_trial(queue, float(number)).state for number in range(8)} == {"complete"}
    fake_sweep = FakeSweep(tmp_path / "other").open("seed=1,2,3 ppo.num_epochs=int(interval(4,5))")
    fake_sweep.train(fake_sweep.search(), lambda config: 24.0 + config.seed)
    setting = max(fake_sweep.sweep_state.settings, key=lambda setting: len(setting.trials))
    assert len(setting.trials) > 3 and setting.ci95 == pytest.approx((23.52, 28.48), abs=0.01)


def test_max_pressure_decides_as_often_as_the_winner(fake_sweep):
    fake_sweep.open(f"scenario.decision_s=1,5 {FINALS}")
    sweep_state = fake_sweep.run(
        lambda config: config.scenario.decision_s, lambda spec, _: spec.config.scenario.decision_s
    )
    assert sweep_state.baselines["max_pressure"].mean == sweep_state.best.mean == 1


def test_a_setting_with_a_failed_replicate_is_not_judged_by_its_survivors(fake_sweep):
    queue = fake_sweep.open(f"seed=1,2 {RATES} finals.enabled=false").search()
    run_trial(queue, 1.0)
    queue.on_report(queue.take()[0], TrialReport(fault=Fault("Diverged")))
    fake_sweep.train(queue, 50.0)
    assert [(s.state, s.mean) for s in fake_sweep.sweep_state.settings] == [
        ("complete", 50),
        ("failed", None),
    ]
    assert [trial.state.name for trial in fake_sweep.study().trials] == ["FAIL", "COMPLETE"]


@pytest.mark.parametrize("finals", [FINALS, "finals.enabled=false"])
@pytest.mark.parametrize(
    ("key", "values", "best", "phrase"),
    [
        ("scenario.yellow_s", "2,5", 2, "yellows of 2 s in place of 3 s"),
        ("scenario.min_green_s", "9,2", 2, "a minimum green of 2 s"),
        ("scenario.max_red_s", "90,300", 300, "a limit on red of 300 s"),
        ("scenario.lights", "[A0,B0],[B0]", ["B0"], "control of only 1 of 2 lights"),
    ],
)
def test_baselines_run_under_the_winners_rules(fake_sweep, tiny, finals, key, values, best, phrase):
    def delay(config):
        return 10.0 + config.seed % 5 / 100 if get(config, key) == best else 20.0

    sweep_state = fake_sweep.open(f"scenario.sumocfg={tiny} {key}={values} {finals}").run(
        delay, measured(delay, lambda spec: delay(spec.config) + 0.01)
    )
    assert sweep_state.best.params == {key: best}
    means = {name: round(baseline.mean) for name, baseline in sweep_state.baselines.items()}
    assert means == {"existing": 20, "actuated": 10, "max_pressure": 10, "retimed": 10}
    assert [b.rules for b in sweep_state.baselines.values()] == [{}, *[{key: best}] * 3]
    said = (
        sweep_state.verdict.sentence if sweep_state.verdict else " ".join(sweep_state.best.caveats)
    )
    assert (
        "Unlike the existing plan, the learned controller and the other baselines run with "
        f"{phrase}." in said
    )
    if sweep_state.verdict:
        outcomes = {c.against: c.outcome for c in sweep_state.verdict.comparisons if c.baseline}
        assert outcomes == dict.fromkeys(means, "unclear") | {"existing": "better"}


def test_baselines_follow_a_winner_that_the_finals_overturn(fake_sweep, tiny):
    def in_finals(spec, seed):
        return {2: 30.0, 5: 10.0, None: 20.0}[spec.config.scenario.yellow_s] + seed % 3

    fake_sweep.open(f"scenario.sumocfg={tiny} scenario.yellow_s=2,5 {FINALS}")
    sweep_state = fake_sweep.run(lambda config: config.scenario.yellow_s or 9.0, in_finals)
    assert sweep_state.settings[0].params == {"scenario.yellow_s": 2}
    assert (
        sweep_state.best.params
        == sweep_state.baselines["actuated"].rules
        == {"scenario.yellow_s": 5}
    )
    assert sweep_state.baselines["actuated"].mean == pytest.approx(11)


def test_a_rule_that_equals_the_networks_own_is_no_difference(fake_sweep, tiny):
    fake_sweep.open(f"scenario.sumocfg={tiny} scenario.yellow_s=3 {RATES} {FINALS}")
    assert fake_sweep.run(by_rate, measured(by_rate)).verdict.unlike_existing == ()


def test_no_baseline_is_shown_beside_a_leader_with_other_rules(fake_sweep, tiny):
    queue = fake_sweep.open(f"scenario.sumocfg={tiny} scenario.yellow_s=5,2 {FINALS}").search()
    run_trial(queue, 20.0)
    fake_sweep.score(lambda *_: 30.0)
    assert len(fake_sweep.sweep_state.baselines) == 4
    run_trial(queue, 10.0)
    assert list(fake_sweep.sweep_state.baselines) == ["existing"]


def test_nothing_is_scored_or_trained_twice(fake_sweep):
    line = f"ppo.lr=interval(1e-3,1e-2) budget.trials=3 {FINALS} finals.top=1"

    def delay(config):
        return 100 * config.ppo.lr + config.seed % 5 / 100

    first = fake_sweep.open(line).run(delay, measured(delay))
    assert len(fake_sweep.episodes) == 4 * (2 + 3) + 2 * 2 + 4 * 3  # Baselines, run-off, finals.
    assert fake_sweep.open(line).run(delay, None).verdict == first.verdict
    fake_sweep.episodes.clear()
    fake_sweep.open(f"{line} finals.episodes=4").run(delay, measured(delay))
    assert {seed for _, seed in fake_sweep.episodes} == {2_000_003} and len(
        fake_sweep.episodes
    ) == 4 + 4
    assert (
        len(fake_sweep.sweep_state.records) == 4
        and fake_sweep.sweep_state.verdict.traffic_seeds == 4
    )


def test_other_weights_under_the_same_number_get_no_earlier_score(fake_sweep, tmp_path):
    line = f"{RATES} {FINALS}"
    fake_sweep.open(line).run(by_rate, measured(by_rate))
    again = FakeSweep(tmp_path / "again").open(line)
    again.scores = fake_sweep.scores
    again.train(again.search(), by_rate)
    queue = again.finals()
    while queue.remaining:
        queue.on_report(queue.take()[0], eval_report(600, variant=-1.0))
        queue.answer(10.0)
    assert again.sweep_state.verdict is None
    assert {spec.name[:5] for spec in again.sweep_state.unscored().values()} == {"final"}


@pytest.mark.parametrize("fault", ["on_stalled", "on_lost"])
def test_a_final_that_its_machine_failed_is_tried_again_next_time(fake_sweep, fault):
    line = f"{RATES} {FINALS} cluster.retries=0"
    fake_sweep.train(fake_sweep.open(line).search(), by_rate)
    queue = fake_sweep.finals()
    getattr(queue, fault)(queue.take()[0], "Its machine is ill.")
    fake_sweep.train(queue, by_rate)
    fake_sweep.score(measured(by_rate))
    assert fake_sweep.sweep_state.best.params == {"ppo.lr": 1e-2}
    assert "The same command tries it again" in next(fake_sweep.sweep_state.warnings)
    sweep_state = fake_sweep.open(line).run(by_rate, measured(by_rate))
    assert sweep_state.best.params == {"ppo.lr": 1e-3} and not list(sweep_state.warnings)
    assert len(sweep_state.records) == 6


def test_a_final_that_fails_by_itself_puts_its_settings_out(fake_sweep):
    fake_sweep.train(fake_sweep.open(f"{RATES} {FINALS}").search(), by_rate)
    queue = fake_sweep.finals()
    queue.on_report(queue.take()[0], TrialReport(fault=Fault("Diverged")))
    fake_sweep.train(queue, by_rate)
    sweep_state = fake_sweep.open(f"{RATES} {FINALS}").run(by_rate, measured(by_rate))
    assert [finalist.name for finalist in sweep_state.verdict.settings] == [
        "trial 1",
        "the defaults",
    ]
    assert list(sweep_state.warnings) == [
        "A training run of trial 0 failed in the finals, so that setting is left out. "
        "See sweep.log for its error."
    ]


def test_a_disqualification_in_the_finals_is_in_the_ledger_for_good(fake_sweep):
    def measures(spec, seed):
        collides = spec.config.ppo.lr == 1e-3 and spec.record and seed == 2_000_002
        return {"delay_s": by_rate(spec.config) + seed % 3, "collisions": int(bool(collides))}

    line = f"scenario=highway ppo.lr=1e-3,1e-2,0.5 {FINALS} finals.margin=null"
    verdict = fake_sweep.open(line).run(by_rate, measures).verdict
    assert verdict.settings[0].params == {"ppo.lr": 1e-2}
    assert (
        fake_sweep.open(line).run(None, None).verdict == verdict
    )  # No one moves up into the finals.
    for later in ("finals.episodes=2", "finals.enabled=false"):
        sweep_state = fake_sweep.open(f"{line} {later}").sweep_state
        assert sweep_state.trials[0].disqualified == "collisions"
        assert (
            sweep_state.best.params == sweep_state.policy_candidates()[0].params == {"ppo.lr": 1e-2}
        )


def test_only_a_true_delay_has_a_floor(fake_sweep):
    gym = "scenario=gym scenario.env=CartPole-v1 scenario.objective=saved_s scenario.direction=max"
    for line, metric, lowest in ((gym, "saved_s", -1), ("", "delay_s", 0)):
        fake_sweep.open(f"{line} evaluation.episodes=2")
        fake_sweep.score(lambda _, seed, metric=metric: {metric: 1.0 + 9 * (seed % 2)})
        low, _ = next(iter(fake_sweep.sweep_state.baselines.values())).ci95
        assert max(low, -1) == lowest
