"""These tests cover normalising observations and rewards with running statistics."""

import numpy as np
import pytest
import torch

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import marked
from sweeps.config.schema import Trait
from sweeps.driver.preflight import preflight
from sweeps.errors import BadInput
from sweeps.models.builtin import RunningMeanStd
from sweeps.policy import load_policy
from sweeps.ppo.env_runner import EnvRunner
from sweeps.problems.user_code.working_dir import UserCodeError
from sweeps.storage.policy import Origin, SavedPolicy, save_policy
from tests.helpers.user_training import NORMALIZED, QUICK, iterate, load, train

pytestmark = pytest.mark.usefixtures("user_code_cwd")
RAW = "scenario.env=hard:raw"
BEST = 10 * (3000 - 5000)


def test_the_running_statistics_are_those_of_all_rows_and_a_constant_stays_zero():
    rows = np.random.default_rng(0).normal(5000, [300, 0.01, 0], (100, 3)).astype(np.float32)
    statistics = RunningMeanStd((3,))
    for part in torch.tensor(rows).split([0, 1, 60, 0, 39]):
        statistics.add(part, list)
    assert statistics.mean.numpy() == pytest.approx(rows.mean(0, float))
    assert statistics.variance.numpy() == pytest.approx(rows.var(0, float), abs=1e-8)
    assert statistics(torch.tensor(rows)).std(0, correction=0).tolist() == pytest.approx(
        [1, 1, 0], abs=0.01
    )


@pytest.mark.parametrize("model", ["", "model.module=modules:Module model.args.width=8"])
def test_raw_observations_and_rewards_learn_as_well_as_scaled_ones(model):
    problem, policy = train(f"{QUICK} {RAW} {NORMALIZED} {model}")
    assert [problem.score(policy, seed)["return"] for seed in (1, 2, 1)] == [BEST] * 3


def test_without_normalising_they_are_not_learned():
    problem, policy = train(f"{QUICK} {RAW}", is_healthy=False)
    assert problem.score(policy, 1)["return"] < BEST


def test_a_stored_policy_keeps_its_statistics_and_brings_them_as_a_start(user_code_cwd):
    config, _, learner, rollout, _ = iterate(f"{QUICK} {RAW} {NORMALIZED}")
    origin = Origin("s", "raw", "trial 0", False, {}, 1500)
    save_policy(
        user_code_cwd / "p", SavedPolicy(learner.weights(), marked(config, Trait.CARRIED), origin)
    )
    assert (load_policy("p")(rollout.observations) == (rollout.observations[:, 0] > 5000)).all()

    checked = preflight(compose_sweeps(["scenario=gym", RAW, "model.init=p"])[0])
    assert checked.definition.trial_config({}).ppo.normalize_observations
    with pytest.raises(BadInput, match=r"trained with ppo.normalize_observations=True"):
        preflight(
            compose_sweeps(
                ["scenario=gym", RAW, "model.init=p", "ppo.normalize_observations=false"]
            )[0]
        )


def test_a_wrapper_that_skips_frames_above_normalize_reward_loses_none_of_the_return():
    assert load("scenario.env=hard:skipping")[1].score("random", 1)["return"] == 20


def test_gymnasiums_wrappers_change_no_return_and_are_named():
    (config, wrapped), runner = load("scenario.env=hard:wrapped"), EnvRunner()
    warnings = " ".join(wrapped.inspect().warnings)
    assert "ppo.normalize_rewards=true" in warnings
    assert wrapped.score("random", 1) == load(RAW)[1].score("random", 1)
    weights = iterate(f"{QUICK} scenario.env=hard:wrapped", 1).learner.weights()
    runner.start_trial(wrapped, config)
    sample = runner.sample(weights, 50)
    runner.close()
    assert np.abs(sample.rollout.rewards).max() <= 1
    assert -50_000 < sample.metrics.values()["episode_return"] < BEST


@pytest.mark.parametrize("env", ["hard:normalized", "hard:Holder"])
def test_observations_normalised_by_statistics_that_no_policy_keeps_are_refused(env):
    with pytest.raises(
        UserCodeError, match=r"NormalizeObservation.*ppo.normalize_observations=true"
    ):
        load(f"scenario.env={env}")[1].score("random", 1)
    assert load(f"scenario.env={env} scenario.env_config.frozen=true")[1].score("random", 1)
