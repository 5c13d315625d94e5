"""These tests cover fine-tuning, and the long tuning that the baselines get beside it."""

import math
from collections import Counter, defaultdict

import numpy as np
import pytest

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.errors import BadInput
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.evaluation.finals import DeadlineCuts
from sweeps.evaluation.sweep_state import SweepState
from sweeps.problems import load_problem
from sweeps.training import seeds
from tests.helpers.fake_sweep import FakeSweep, protocol_of, run_trial

UNTUNED_BASELINES = "ppo.lr=1e-3,1e-2 scenario.observation=discharge baselines.tuning_episodes=0"
SWEEP = f"{UNTUNED_BASELINES} finetune.episodes=70"
LONG_BASELINES = "ppo.lr=1e-3,1e-2 finetune.episodes=180 baselines.skip=[retimed]"


def made_up(spec, seed):
    """Return a delay that is 20 s at the start, and 11 s if the weight `current` is raised by 3."""
    traffic = (seed % 5 - 2) / 10 * (seed not in seeds.SEARCH)
    if spec.record:
        return 11 + (spec.controller.tuned.get("current", 0) - 3) ** 2 + traffic
    return 18 + traffic + seed % 2 / 10


def swept(tmp_path, line=SWEEP, measures=made_up, trained=20.0):
    """Run a fake sweep to its end, and return it with its state."""
    fake_sweep = FakeSweep(tmp_path).open(line)
    return fake_sweep, fake_sweep.run(trained, measures)


def rounds_of(fake_sweep):
    """Return the candidates that were scored on each training seed."""
    rounds = defaultdict(list)
    for spec, seed in fake_sweep.episodes:
        if spec.record and seed in seeds.TRAINING:
            rounds[seed].append(spec.controller.tuned)
    return rounds


def test_fine_tuning_improves_the_best_trial_and_the_finals_judge_those_very_weights(tmp_path):
    _, state = swept(tmp_path, trained=lambda config: 20.0 if config.ppo.lr == 1e-2 else 25.0)
    finetune, verdict = state.finetuning.result, state.verdict
    assert (finetune.trial, finetune.episodes, finetune.delivered_after) == (1, 70, 70)
    assert finetune.offsets["current"] == pytest.approx(3, abs=1)
    assert not state.records and not state.finals.trainings
    assert state.best.mean == state.policy.mean == pytest.approx(11, abs=1)
    assert state.best.ci95 == state.policy.ci95 is not None
    assert list(state.policy.by_seed) == state.protocol.finals_seeds
    outcomes = {each.against: each.outcome for each in verdict.comparisons}
    assert outcomes == dict.fromkeys(["the policy before fine-tuning", *state.baselines], "better")
    assert verdict.training_seeds == 1 and verdict.sentence.startswith("The fine-tuned policy has")
    assert "2 trials and 70 episodes of fine-tuning" in verdict.sentence


@pytest.mark.parametrize(
    ("episodes", "sizes"), [(4, [4]), (70, [14] * 5), (280, [28] * 10), (100, [16] * 6)]
)
def test_a_rounds_candidates_share_a_training_seed_and_the_budget_sets_their_number(
    tmp_path, episodes, sizes
):
    rounds = rounds_of(swept(tmp_path, f"{UNTUNED_BASELINES} finetune.episodes={episodes}")[0])
    assert [len({repr(each) for each in candidates}) for candidates in rounds.values()] == sizes


@pytest.mark.parametrize(
    ("line", "has_offsets"),
    [
        ("finetune.episodes=280", True),
        ("finetune.episodes=16", False),
        ("finetune.episodes=280 scenario.observation=flow", False),
    ],
)
def test_each_phase_gets_offsets_if_it_can_be_recognised_and_the_budget_allows(
    tmp_path, line, has_offsets
):
    line = line if "observation" in line else f"{line} scenario.observation=discharge"
    _, state = swept(tmp_path, f"ppo.lr=1e-3 baselines.tuning_episodes=0 {line}")
    phases = len(state.protocol.signals(state.delivered).phase_ids())
    named = [name for name in state.finetuning.result.offsets if name.startswith("phase ")]
    assert phases > 2 and len(named) == 2 * phases * has_offsets


def test_a_whole_round_is_asked_for_at_once_and_only_after_the_search(tmp_path):
    fake_sweep = FakeSweep(tmp_path).open(SWEEP)
    queue = fake_sweep.search()
    run_trial(queue, 20.0)
    assert not any(spec.record for spec in fake_sweep.sweep_state.unscored().values())
    run_trial(queue, 20.0)
    assert sum(bool(spec.record) for spec in fake_sweep.sweep_state.unscored().values()) == 14


@pytest.mark.parametrize("kept", [35, 50, 90])
def test_fine_tuning_resumes_from_its_scores_whatever_order_they_came_in(tmp_path, kept):
    whole, state = swept(tmp_path)
    scores = list(whole.scores.items())
    whole.scores, whole.episodes = dict(reversed(scores[:kept])), []
    resumed = whole.open(SWEEP).run(20.0, made_up)
    assert resumed.finetuning.result == state.finetuning.result
    assert len(whole.episodes) == len(scores) - kept


def test_weights_that_do_worse_than_their_start_on_the_searchs_seeds_are_not_delivered(tmp_path):
    def misleading(spec, seed):
        is_judged = spec.record and seed not in seeds.TRAINING
        return (
            20.0 + bool(spec.controller.tuned) + seed % 2 / 10 if is_judged else made_up(spec, seed)
        )

    _, state = swept(tmp_path, measures=misleading)
    assert state.finetuning.result.delivered_after == 0 and not state.delivered.controller.tuned
    assert "The policy of trial 0 has a mean delay of 20." in state.verdict.sentence
    assert any("policy/ holds the best weights of trial 0" in each for each in state.warnings)


@pytest.mark.parametrize("bound", [1.5, "existing"])
def test_fine_tuning_keeps_a_limit_that_the_best_delay_would_break(tmp_path, bound):
    def with_stops(spec, seed):
        stops = spec.controller.tuned.get("current", 0) if spec.record else 1.5
        return {"delay_s": made_up(spec, seed), "stops": stops}

    line = f"{UNTUNED_BASELINES} finetune.episodes=280 scenario.limits.stops={bound}"
    fake_sweep = FakeSweep(tmp_path).open(line)
    fake_sweep.score(with_stops)
    state = fake_sweep.run({"delay_s": 20.0, "stops": 0.0}, with_stops)
    assert state.finetuning.result.delivered_after == 280
    assert 0.8 < state.best.measures["stops"] <= 1.5


def test_a_limit_that_is_broken_in_the_finals_falls_back_to_weights_that_keep_it(tmp_path):
    def with_stops(spec, seed):
        breaks = bool(spec.controller.tuned) and seed in seeds.FINALS
        return {"delay_s": made_up(spec, seed), "stops": 2.0 * breaks}

    line = f"{SWEEP} scenario.limits.stops=1"
    _, state = swept(tmp_path, line, with_stops, {"delay_s": 20.0, "stops": 0.0})
    assert state.finetuning.result.delivered_after == 0 and state.best.measures["stops"] == 0
    assert any("had too much stops in the finals" in each for each in state.warnings)


def test_without_finals_the_fine_tuned_score_leads_and_no_unseen_traffic_is_used(tmp_path):
    fake_sweep, state = swept(tmp_path, f"{SWEEP} finals.enabled=false")
    assert state.verdict is state.policy is None and state.best.mean < 12
    assert not any(seed in seeds.FINALS for _, seed in fake_sweep.episodes)


def test_the_baselines_run_under_the_rules_of_the_trial_that_is_fine_tuned(tmp_path):
    line = "scenario.yellow_s=3,5 baselines.tuning_episodes=4 finetune.episodes=8"
    _, state = swept(tmp_path, line, trained=lambda config: 30.0 - 2 * config.scenario.yellow_s)
    assert state.baselines["actuated"].rules == {"scenario.yellow_s": 5} == state.best.params


def test_a_deadline_ends_fine_tuning_with_the_round_that_has_begun(tmp_path):
    whole, _ = swept(tmp_path)
    second = list(rounds_of(whole))[1]
    keys = list(whole.scores)
    begun = next(index for index, key in enumerate(keys) if key.episode_key.seed == second)
    scores = {key: whole.scores[key] for key in keys[: begun + 1]}
    trials, cuts = whole.sweep_state.trials, DeadlineCuts(finetuning=True)
    while missing := (state := SweepState(whole.protocol, trials, [], scores, cuts)).unscored():
        scores |= {k: {"delay_s": made_up(spec, k.episode_key.seed)} for k, spec in missing.items()}
    assert state.finetuning.result.delivered_after == 28 and state.verdict


def far_from_the_defaults(spec, seed):
    """Return a noisy delay. Max-pressure gains from its tuning, and actuated control does not."""
    if spec.name != "max_pressure":
        return made_up(spec, seed)
    tuned = {"fade_m": 45, "switch_s": 6, "double_at_mps": 10, "held": 0.3} | spec.controller.tuned
    best = {"fade_m": 170, "switch_s": 12, "double_at_mps": 25}
    gap = sum(math.log(tuned[key] / value) ** 2 for key, value in best.items())
    luck = np.random.default_rng([seed, round(1e4 * gap)]).normal() * (seed == 1_000_000)
    return 15 + 4 * gap + 4 * (1 - tuned["held"]) + 3 * luck * (seed not in seeds.FINALS)


def test_a_baseline_is_tuned_on_until_it_stops_gaining_and_the_verdict_says_how_long(tmp_path):
    fake_sweep, state = swept(tmp_path, LONG_BASELINES, far_from_the_defaults)
    actuated, pressure = state.baselines["actuated"], state.baselines["max_pressure"]
    assert actuated.stopped_gaining and actuated.tuning_episodes < pressure.tuning_episodes <= 180
    assert pressure.mean < 16.5
    assert fake_sweep.protocol.baseline_spaces["max_pressure"].admits(pressure.tuned)
    trained = Counter(spec.name for spec, seed in fake_sweep.episodes if seed in seeds.TRAINING)
    assert trained["actuated"] == actuated.tuning_episodes - 20
    assert f"actuated control had {actuated.tuning_episodes} episodes" in state.verdict.sentence
    assert "had stopped gaining by then" in state.verdict.sentence


def test_a_tuning_budget_that_the_user_sets_is_used_in_full_however_large(tmp_path):
    line = "finetune.episodes=4 baselines.skip=[retimed,actuated] baselines.tuning_episodes=2520"
    baseline = swept(tmp_path, line, far_from_the_defaults)[1].baselines["max_pressure"]
    assert 2450 < baseline.tuning_episodes <= 2520 and not baseline.stopped_gaining
    assert baseline.mean < 15.5


def test_by_default_a_baseline_may_be_tuned_for_as_long_as_the_policy_trains_in_all():
    definition = protocol_of(LONG_BASELINES).definition
    problem = load_problem(definition.config.scenario)
    assert EvaluationProtocol(definition, problem, "", episode_steps=50).tuning_episodes == 12 + 180


def test_without_fine_tuning_the_finals_also_judge_the_weights_that_are_delivered(tmp_path):
    _, state = swept(tmp_path, UNTUNED_BASELINES)
    best = state.policy_candidates()[0].best
    assert state.finetuning is None and state.delivered.controller.weights == best.digest
    assert state.policy.mean == pytest.approx(20)
    assert list(state.policy.by_seed) == state.protocol.finals_seeds


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("finetune.episodes=40 scenario=highway", "only the built-in model of signal control"),
        ("finetune.episodes=40 model.module=mine:Model", "Set finetune.episodes=0"),
        ("finetune.episodes=2", "needs at least 4"),
    ],
)
def test_what_cannot_be_fine_tuned_is_refused(line, message):
    with pytest.raises(BadInput, match=message):
        compose_sweeps(line.split())
