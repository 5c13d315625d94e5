"""These tests cover the dry run before a sweep, and what the runners and the plan take from it."""

import contextlib
import time

import numpy as np
import pytest

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.driver import dry_run
from sweeps.driver.preflight import preflight
from sweeps.ppo.env_runner import EnvRunner
from sweeps.ppo.env_runner_group import divide_steps
from sweeps.ppo.profiling import measure
from sweeps.ppo.trainer import PPOTrainer
from sweeps.problems import load_problem


def defined(*overrides):
    """Return the sweep that these overrides define, and its problem."""
    (definition,) = compose_sweeps([*overrides], multirun=True)
    return definition, load_problem(definition.config.scenario, definition.variants())


def test_a_long_episode_is_cut_short_and_its_evaluation_is_warned_of(capsys, monkeypatch):
    monkeypatch.setattr(dry_run, "_PROGRESS_EVERY_S", 0.01)
    definition, problem = defined("scenario.end=86400")
    check = dry_run.run_dry_run(definition, problem, PPOTrainer(), patience_s=0.0)
    assert " by 60 s, 0 s to 86400 s, 21,600 steps" in check.inspection.summary
    assert "Checking" in capsys.readouterr().err
    warning = check.warnings(definition)[-1]
    assert "14 times" in warning and "evaluation.count=1 evaluation.episodes=1" in warning


@pytest.mark.parametrize("steps", ["2000", "1000,3000", "int(interval(1000,3000))"])
def test_the_plan_is_made_for_a_trial_of_typical_length(steps):
    definition, problem = defined("scenario.end=120", f"budget.steps={steps}")
    check = dry_run.run_dry_run(definition, problem, PPOTrainer())
    assert check.config(definition).budget.steps == 2000


def test_it_is_not_repeated_for_the_same_sweep_and_files(project, monkeypatch):
    monkeypatch.chdir(project)
    line = ["name=s", "scenario=gym", "scenario.env=envs:Clock", "scenario.env_config.steps=70"]
    checked = preflight(defined(*line)[0])
    assert checked.dry_run_result.inspection.episode_steps == 70
    dry_run.save_result(checked.folder, checked.definition, checked.digest, checked.dry_run_result)
    monkeypatch.setattr(dry_run, "run_dry_run", lambda *_: pytest.fail("It was checked again."))
    assert preflight(defined(*line)[0]).problem == checked.problem
    for other, digest in [(defined(*line, "seed=1")[0], checked.digest), (checked.definition, "")]:
        assert dry_run.load_result(checked.folder, other, digest) is None


def test_fourteen_runners_train_evenly_on_a_users_whole_episode(project, monkeypatch):
    monkeypatch.chdir(project)
    line = ["scenario=gym", "scenario.env=envs:Clock", "scenario.env_config.steps=90"]
    definition, problem = defined(*line)
    times = []
    with contextlib.closing(EnvRunner()) as runner:
        for index in range(14):
            spaces = runner.start_trial(problem, definition.config, index)
            rollout = runner.sample(_untrained(spaces, definition.config), 51).rollout
            times += rollout.observations[rollout.acted, 0].tolist()
    visits = np.bincount(np.array(times, int), minlength=90)
    assert len(visits) == 90 and visits.min() >= 6 and visits.max() <= 10


def _untrained(spaces, config):
    from sweeps.models.factory import make_model, weights_of

    return weights_of(make_model(spaces, config.model, None))


def test_the_costs_are_those_of_the_environment(project, monkeypatch):
    monkeypatch.chdir(project)
    line = ["scenario=gym", "scenario.env=envs:Copy", "scenario.env_config.pause_s=0.01"]
    definition, problem = defined(*line, "budget.steps=1000")
    inspection, started = problem.inspect(), time.monotonic()
    costs = measure(problem, definition.config, inspection, with_update=False)
    assert 0.01 <= costs.sampling_s / 1000 < time.monotonic() - started
    assert costs.join_s >= 0.05 and costs.runner_gb > 0.02 and costs.learning_s is None


def test_a_learner_that_samples_ahead_leaves_more_of_the_batch_to_its_runners():
    assert divide_steps(240, 4, 0) == [60] * 4
    assert divide_steps(240, 4, 40) == [30, 70, 70, 70]
    assert (divide_steps(240, 4, 500), divide_steps(240, 1, 500)) == ([0, 80, 80, 80], [240])
