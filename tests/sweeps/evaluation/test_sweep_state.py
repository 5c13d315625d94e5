"""Who is compared with whom: replicates, rules, finalists and the verdict, in sweeps on paper."""

import math

import pytest

from sweeps.config.keys import get
from sweeps.training.messages import Fault, Report
from tests.helpers.fake_sweep import Paper, marked, play

FINALS = "finals.top=2 finals.seeds=2 finals.episodes=3"
RATES = "ppo.lr=1e-3,1e-2"


@pytest.fixture
def paper(tmp_path):
    return Paper(tmp_path)


def by_rate(config):
    """1e-2 has the one best trial, and 1e-3 the better mean."""
    wobble = {1: -1, 2: 0, 3: 1}.get(config.seed, config.seed % 7 / 70)
    return {1e-3: 10 + 0.1 * wobble, 1e-2: 12 + 4 * wobble}.get(config.ppo.lr, 20 + wobble)


def measured(delay, rivals=30.0):
    """Baselines are as `rivals` says, and a trained policy is as it was in training."""

    def measures(entrant, seed):
        if entrant.record:
            return delay(entrant.config) + seed % 3 / 100
        return (rivals(entrant) if callable(rivals) else rivals) + seed % 3 / 10

    return measures


def test_seeds_are_replicates_of_a_setting_which_their_mean_judges(paper):
    stage = paper.open(f"seed=1,2,3 {RATES} finals.enabled=false").search()
    while stage.remaining:
        play(stage, by_rate)
    first, second = paper.account.settings
    assert {trial.state for trial in paper.account.trials} == {"complete"}
    assert (first.params, first.trials) == ({"ppo.lr": 1e-3}, (0, 2, 4))
    assert (second.params, second.trials) == ({"ppo.lr": 1e-2}, (1, 3, 5))
    half = 4.303 * 4 / math.sqrt(3)
    assert (second.mean, *second.ci95) == pytest.approx((12, 12 - half, 12 + half), abs=0.01)
    best = paper.account.best
    assert (best.params, best.trial, best.mean) == ({"ppo.lr": 1e-3}, 0, pytest.approx(10))
    assert [record.number for record in paper.account.policy_candidates()] == [0, 2, 4]


def test_each_replicated_setting_has_one_place_in_the_finals(paper):
    account = paper.open(f"seed=1,2,3 {RATES} {FINALS}").run(by_rate, measured(by_rate))
    placed = [(placing.name, placing.params) for placing in account.verdict.settings]
    assert placed == [
        ("lr=0.001", {"ppo.lr": 1e-3}),
        ("lr=0.01", {"ppo.lr": 1e-2}),
        ("the defaults", {"ppo.lr": 1.5e-3}),
    ]
    assert len(account.finals.trainings) == paper.contest.definition.budget.finals == 6


def test_a_suggestion_is_trained_on_every_seed_and_told_to_optuna_once(paper):
    line = "seed=1,2,3 ppo.lr=interval(1e-4,1e-2) budget.trials=8 finals.enabled=false"
    stage = paper.open(line).search()
    for _ in range(4):  # An invocation ends in the middle of a setting.
        play(stage, lambda config: config.seed + config.ppo.lr)
    paper.train(paper.open(line).search(), lambda config: config.seed + config.ppo.lr)
    trials, told = paper.account.trials, paper.study().trials
    assert [trial.params["seed"] for trial in trials] == [1, 2, 3] * 3
    assert [t.params for t in told] == [{"ppo.lr": trials[n].params["ppo.lr"]} for n in (0, 3, 6)]
    assert [t.value for t in told] == pytest.approx([2 + t.params["ppo.lr"] for t in told])


def test_from_a_range_of_seeds_each_trial_draws_one_that_no_sampler_sees(paper):
    line = "seed=int(interval(1,100000)) budget.trials=4 finals.enabled=false"
    paper.train(paper.open(line).search(), 10.0)
    (setting,) = paper.account.settings
    assert len({trial.params["seed"] for trial in paper.account.trials}) == 4
    assert (setting.params, setting.trials) == ({}, (0, 1, 2, 3))
    assert not any(trial.params for trial in paper.study().trials)


def test_no_replicate_is_pruned_and_a_repeated_seed_counts_once(paper, tmp_path):
    stage = paper.open(f"seed=int(interval(1,999)) {RATES} budget.trials=8").search()
    assert {play(stage, float(number)).state for number in range(8)} == {"complete"}
    paper = Paper(tmp_path / "other").open("seed=1,2,3 ppo.num_epochs=int(interval(4,5))")
    paper.train(paper.search(), lambda config: 24.0 + config.seed)
    setting = max(paper.account.settings, key=lambda setting: len(setting.trials))
    assert len(setting.trials) > 3 and setting.ci95 == pytest.approx((23.52, 28.48), abs=0.01)


def test_max_pressure_decides_as_often_as_the_winner(paper):
    paper.open(f"scenario.decision_s=1,5 {FINALS}")
    account = paper.run(
        lambda config: config.scenario.decision_s, lambda e, _: e.config.scenario.decision_s
    )
    assert account.baselines["max_pressure"].mean == account.best.mean == 1


def test_a_setting_with_a_failed_replicate_is_not_judged_by_its_survivors(paper):
    stage = paper.open(f"seed=1,2 {RATES} finals.enabled=false").search()
    play(stage, 1.0)
    stage.on_report(stage.take()[0], Report(fault=Fault("Diverged")))
    paper.train(stage, 50.0)
    assert [(s.state, s.mean) for s in paper.account.settings] == [
        ("complete", 50),
        ("failed", None),
    ]
    assert [trial.state.name for trial in paper.study().trials] == ["FAIL", "COMPLETE"]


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
def test_rivals_run_under_the_winners_rules(paper, tiny, finals, key, values, best, phrase):
    def delay(config):
        return 10.0 + config.seed % 5 / 100 if get(config, key) == best else 20.0

    account = paper.open(f"scenario.sumocfg={tiny} {key}={values} {finals}").run(
        delay, measured(delay, lambda rival: delay(rival.config) + 0.01)
    )
    assert account.best.params == {key: best}
    means = {name: round(baseline.mean) for name, baseline in account.baselines.items()}
    assert means == {"existing": 20, "actuated": 10, "max_pressure": 10, "retimed": 10}
    assert [b.rules for b in account.baselines.values()] == [{}, *[{key: best}] * 3]
    said = account.verdict.sentence if account.verdict else " ".join(account.best.caveats)
    assert (
        f"Unlike the existing plan, the winner and the other baselines run with {phrase}." in said
    )
    if account.verdict:
        outcomes = {c.against: c.outcome for c in account.verdict.comparisons if c.baseline}
        assert outcomes == dict.fromkeys(means, "unclear") | {"existing": "better"}


def test_rivals_follow_a_winner_that_the_finals_overturn(paper, tiny):
    def in_finals(entrant, seed):
        return {2: 30.0, 5: 10.0, None: 20.0}[entrant.config.scenario.yellow_s] + seed % 3

    paper.open(f"scenario.sumocfg={tiny} scenario.yellow_s=2,5 {FINALS}")
    account = paper.run(lambda config: config.scenario.yellow_s or 9.0, in_finals)
    assert account.settings[0].params == {"scenario.yellow_s": 2}
    assert account.best.params == account.baselines["actuated"].rules == {"scenario.yellow_s": 5}
    assert account.baselines["actuated"].mean == pytest.approx(11)


def test_a_rule_that_equals_the_networks_own_is_no_difference(paper, tiny):
    paper.open(f"scenario.sumocfg={tiny} scenario.yellow_s=3 {RATES} {FINALS}")
    assert paper.run(by_rate, measured(by_rate)).verdict.unlike_existing == ()


def test_no_baseline_is_shown_beside_a_leader_with_other_rules(paper, tiny):
    stage = paper.open(f"scenario.sumocfg={tiny} scenario.yellow_s=5,2 {FINALS}").search()
    play(stage, 20.0)
    paper.score(lambda *_: 30.0)
    assert len(paper.account.baselines) == 4
    play(stage, 10.0)
    assert list(paper.account.baselines) == ["existing"]


def test_nothing_is_scored_or_trained_twice(paper):
    line = f"ppo.lr=interval(1e-3,1e-2) budget.trials=3 {FINALS} finals.top=1"

    def delay(config):
        return 100 * config.ppo.lr + config.seed % 5 / 100

    first = paper.open(line).run(delay, measured(delay))
    assert len(paper.episodes) == 4 * (2 + 3) + 2 * 2 + 4 * 3  # Rivals, run-off and finals.
    assert paper.open(line).run(delay, None).verdict == first.verdict
    paper.episodes.clear()
    paper.open(f"{line} finals.episodes=4").run(delay, measured(delay))
    assert {seed for _, seed in paper.episodes} == {2_000_003} and len(paper.episodes) == 4 + 4
    assert len(paper.account.records) == 4 and paper.account.verdict.traffic_seeds == 4


def test_other_weights_under_the_same_number_get_no_earlier_score(paper, tmp_path):
    line = f"{RATES} {FINALS}"
    paper.open(line).run(by_rate, measured(by_rate))
    again = Paper(tmp_path / "again").open(line)
    again.scores = paper.scores
    again.train(again.search(), by_rate)
    stage = again.finals()
    while stage.remaining:
        stage.on_report(stage.take()[0], marked(600, mark=-1.0))
        stage.answer(10.0)
    assert again.account.verdict is None
    assert {entrant.name[:5] for entrant in again.account.unscored().values()} == {"final"}


@pytest.mark.parametrize("fault", ["on_stalled", "on_lost"])
def test_a_final_that_its_machine_failed_is_tried_again_next_time(paper, fault):
    line = f"{RATES} {FINALS} cluster.retries=0"
    paper.train(paper.open(line).search(), by_rate)
    stage = paper.finals()
    getattr(stage, fault)(stage.take()[0], "Its machine is ill.")
    paper.train(stage, by_rate)
    paper.score(measured(by_rate))
    assert paper.account.best.params == {"ppo.lr": 1e-2}
    assert "The same command tries it again" in next(paper.account.warnings)
    account = paper.open(line).run(by_rate, measured(by_rate))
    assert account.best.params == {"ppo.lr": 1e-3} and not list(account.warnings)
    assert len(account.records) == 6


def test_a_final_that_fails_by_itself_puts_its_settings_out(paper):
    paper.train(paper.open(f"{RATES} {FINALS}").search(), by_rate)
    stage = paper.finals()
    stage.on_report(stage.take()[0], Report(fault=Fault("Diverged")))
    paper.train(stage, by_rate)
    account = paper.open(f"{RATES} {FINALS}").run(by_rate, measured(by_rate))
    assert [placing.name for placing in account.verdict.settings] == ["trial 1", "the defaults"]
    assert list(account.warnings) == [
        "A training of trial 0 failed in the finals, so they are left out."
    ]


def test_a_disqualification_in_the_finals_is_in_the_ledger_for_good(paper):
    def measures(entrant, seed):
        collides = entrant.config.ppo.lr == 1e-3 and entrant.record and seed == 2_000_002
        return {"delay_s": by_rate(entrant.config) + seed % 3, "collisions": int(bool(collides))}

    line = f"scenario=highway ppo.lr=1e-3,1e-2,0.5 {FINALS} finals.margin=null"
    verdict = paper.open(line).run(by_rate, measures).verdict
    assert verdict.settings[0].params == {"ppo.lr": 1e-2}
    assert paper.open(line).run(None, None).verdict == verdict  # No one moves up into the finals.
    for later in ("finals.episodes=2", "finals.enabled=false"):
        account = paper.open(f"{line} {later}").account
        assert account.trials[0].disqualified == "collisions"
        assert account.best.params == account.policy_candidates()[0].params == {"ppo.lr": 1e-2}


def test_only_a_true_delay_has_a_floor(paper):
    gym = "scenario=gym scenario.env=CartPole-v1 scenario.objective=saved_s scenario.direction=max"
    for line, metric, lowest in ((gym, "saved_s", -1), ("", "delay_s", 0)):
        paper.open(f"{line} evaluation.episodes=2")
        paper.score(lambda _, seed, metric=metric: {metric: 1.0 + 9 * (seed % 2)})
        low, _ = next(iter(paper.account.baselines.values())).ci95
        assert max(low, -1) == lowest
