"""These tests cover initial policies: a user's, the pretrained one, and a cloned baseline."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import with_values
from sweeps.driver.preflight import preflight
from sweeps.driver.warm_start import (
    changed_policy_warnings,
    copy_initial_policies,
    find_initial_policies,
    fit_to_initial_policies,
    initial_weights,
)
from sweeps.errors import BadInput
from sweeps.models.behavior_cloning import imitate
from sweeps.models.builtin import PhaseScorer
from sweeps.models.factory import weights_of
from sweeps.models.inference import Policy
from sweeps.problems import load_problem
from sweeps.storage.definition import with_stored_defaults
from sweeps.storage.policy import SHIPPED, read_policy, save_policy
from tests.helpers.fake_sweep import FakeSweep, latest_record
from tests.helpers.stored_runs import restore
from traffic_env.signals.observations import ALLOWED, CURRENT, OBSERVATIONS


def fit(*overrides):
    """Return the sweep that these overrides define, fitted to its initial policies."""
    (definition,) = compose_sweeps(overrides, multirun=True)
    return fit_to_initial_policies(definition, find_initial_policies(definition))


@pytest.fixture
def old_policy(tmp_path):
    """Return the folder of a policy of format 1."""
    restore("finished", tmp_path)
    return shutil.copytree(tmp_path / "runs/finished/policy", tmp_path / "ma règle")


def test_each_trial_has_the_observation_of_its_own_start(old_policy):
    definition = fit(f"model.init=null,pretrained,{old_policy}")
    configs = [definition.trial_config(point) for point in definition.points]
    assert [config.scenario.observation for config in configs] == [
        "arrivals",
        "discharge",
        "arrivals",
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.init=nowhere", "which is no folder"),
        ("model.init=pretrained scenario=highway", "a policy for signals scenarios"),
        ("model.init=pretrained model.hidden=[8]", "Leave model.hidden out"),
        ("model.init=rival scenario.observation=flow,queues", "Leave scenario.observation out"),
        ("model.init=pretrained model.module=mine:Model", "Leave model.module out"),
        ("scenario=highway model.lean=0,2", "set model.lean=0"),
        ("model.module=mine:Model model.lean=2", "the built-in model of signal control alone"),
        ("budget.steps=100 budget.episodes=3", "say the same thing"),
    ],
)
def test_a_start_that_cannot_work_is_refused(overrides, message):
    with pytest.raises(BadInput, match=message):
        fit(*overrides.split())


def test_a_sweep_goes_on_from_its_own_copy_whatever_becomes_of_the_folder(old_policy, tmp_path):
    (definition,) = compose_sweeps([f"model.init={old_policy}"])
    copy_initial_policies(first := find_initial_policies(definition), tmp_path / "run")
    save_policy(old_policy, read_policy(SHIPPED))
    again = find_initial_policies(definition, tmp_path / "run")
    assert "has changed since" in next(changed_policy_warnings(again))
    shutil.rmtree(old_policy)
    (start,) = find_initial_policies(definition, tmp_path / "run").values()
    assert start.is_same_policy(first[str(old_policy)]) and not list(changed_policy_warnings(again))


@pytest.mark.parametrize(("end", "did_harm"), [(30.0, True), (20.5, False), (15.0, False)])
def test_the_start_is_scored_and_stays_the_best_if_training_does_harm(tmp_path, end, did_harm):
    fake_sweep = FakeSweep(tmp_path).open("model.init=pretrained")
    copy_initial_policies(starts := find_initial_policies(fake_sweep.protocol.definition), tmp_path)
    queue = fake_sweep.search()
    record, spec = queue.take()
    assert spec.start.digest() == starts["pretrained"].weights.digest()
    queue.answer(20.0)
    queue.evaluate(record, 600, end)
    record = latest_record(queue, record)
    assert (record.start, record.objective, record.curve) == (20.0, end, [end] * 6)
    assert record.best.steps == (0 if end > 20 else 600)
    assert any("Training did harm" in each for each in fake_sweep.sweep_state.warnings) == did_harm


@pytest.mark.parametrize("init", ["pretrained", "null"])
def test_a_lean_adds_to_the_score_of_the_green_phase_and_of_no_other(tiny, tmp_path, init):
    definition = fit(f"scenario.sumocfg={tiny}", f"model.init={init}", "model.lean=0,3")
    copy_initial_policies(find_initial_policies(definition), tmp_path)
    plain, leaning = map(definition.trial_config, definition.points)
    problem = load_problem(plain.scenario)
    observations = problem.demonstrate("max_pressure", 0).observations

    def scores(config):
        torch.manual_seed(0)
        scratch = PhaseScorer(OBSERVATIONS[config.scenario.observation], config.model)
        weights = initial_weights(config, tmp_path) or weights_of(scratch)
        return Policy(weights, config.model).logits(observations)

    allowed, green = observations[..., ALLOWED] > 0, observations[..., CURRENT]
    gains = (scores(leaning) - scores(plain))[allowed]
    assert gains == pytest.approx(3 * green[allowed], abs=1e-4) and 0 == gains.min() < gains.max()


def test_the_expert_is_the_best_baseline_even_while_rules_are_searched(tmp_path):
    fake_sweep = FakeSweep(tmp_path).open(
        "model.init=rival scenario.yellow_s=3,4 baselines.tuning_episodes=4"
    )
    assert fake_sweep.sweep_state.expert is None
    fake_sweep.score(lambda spec, _: 10.0 if spec.name == "retimed" else 20.0)
    assert fake_sweep.sweep_state.expert.name == "retimed"


@pytest.mark.parametrize("expert", ["existing", "actuated", "max_pressure"])
def test_an_imitation_chooses_as_its_expert_does_on_other_traffic(tiny, expert, monkeypatch):
    monkeypatch.setattr("sweeps.models.behavior_cloning._UPDATES", 300)
    student = read_policy(SHIPPED)
    (definition,) = compose_sweeps([f"scenario.sumocfg={tiny}", "scenario.observation=discharge"])
    problem = load_problem(definition.config.scenario)
    unseen, *shown = (problem.demonstrate(expert, seed) for seed in range(6))
    policy = Policy(imitate(student.weights, student.config, shown), student.config.model)
    assert np.mean(policy(unseen.observations) == unseen.actions) > 0.85
    ours, theirs = (problem.score(each, 0)["delay_s"] for each in (policy, expert))
    assert 0.5 < ours / theirs < 2


def test_the_pretrained_policy_needs_no_training_to_beat_a_fixed_plan(tiny):
    pretrained = read_policy(SHIPPED)
    (definition,) = compose_sweeps([f"scenario.sumocfg={tiny}", "scenario.observation=discharge"])
    problem = load_problem(definition.config.scenario)
    policy = Policy(pretrained.weights, pretrained.config.model)
    assert problem.score(policy, 1)["delay_s"] < 0.4 * problem.score("existing", 1)["delay_s"]


@pytest.mark.parametrize("decision_s", [2, 4])
def test_the_pretrained_policy_does_not_hold_a_green_for_a_blocked_approach(decision_s):
    pretrained, case = read_policy(SHIPPED), Path(__file__).parents[2] / "cases/blocked-approach"
    values = {"scenario.sumocfg": str(case / "a.sumocfg"), "scenario.decision_s": decision_s}
    problem = load_problem(with_values(pretrained.config, values).scenario)
    policy = Policy(pretrained.weights, pretrained.config.model)
    assert problem.score(policy, 1)["delay_s"] < problem.score("existing", 1)["delay_s"]


def test_the_city_sweep_counts_episodes_and_begins_with_the_pretrained_policy(tiny, tmp_path):
    typed = ["sweep=city", f"scenario.sumocfg={tiny}", f"output_dir={tmp_path}"]
    definition = preflight(compose_sweeps(typed)[0]).definition
    assert definition.budget.steps == 120 * definition.config.budget.episodes
    assert definition.defaults == {"model.lean": 0, "ppo.lr": 1e-3}
    assert definition.inits == ["pretrained"] and definition.finetunes
    assert (
        compose_sweeps([*typed, "budget.steps=100"])[0].with_episode_budget(60).budget.steps == 100
    )
    with pytest.raises(BadInput, match=r"Set budget\.steps"):
        compose_sweeps(["scenario=highway", "budget.episodes=3"])[0].with_episode_budget(None)


def test_other_episodes_are_a_change_and_never_resume_in_silence():
    begun, wanted = (
        compose_sweeps(["sweep=city", *more])[0] for more in ([], ["budget.episodes=3"])
    )
    assert (
        with_stored_defaults(
            wanted.with_episode_budget(100), begun.with_episode_budget(100)
        ).budget.steps
        == 300
    )


@pytest.mark.parametrize(
    ("more", "states"),
    [
        ("finetune.episodes=8", ["pruned", "complete"]),
        ("finetune.episodes=8 search.pruner=none", ["complete", "complete"]),
        ("", ["complete", "complete"]),
    ],
)
def test_before_fine_tuning_a_trial_that_does_harm_is_stopped(tmp_path, more, states):
    fake_sweep = FakeSweep(tmp_path).open(f"model.init=pretrained ppo.lr=0.0015,0.01 {more}")
    copy_initial_policies({"pretrained": read_policy(SHIPPED)}, tmp_path)
    queue = fake_sweep.search()
    for delay_s in (21.0, 19.0):
        record, _ = queue.take()
        queue.answer(20.0)
        for steps in range(100, 601, 100):
            queue.evaluate(record, steps, delay_s)
    assert [record.state for record in queue.records] == states
