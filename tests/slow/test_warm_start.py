"""These tests run whole sweeps that start from an initial policy."""

import shutil

import pytest
from gymnasium.spaces import Box, Discrete

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import marked
from sweeps.config.schema import Trait
from sweeps.driver.preflight import preflight
from sweeps.errors import BadInput
from sweeps.models.factory import make_model, weights_of
from sweeps.storage.policy import Origin, SavedPolicy, read_policy, save_policy
from tests.helpers.commands import (
    ONE_PROCESS,
    assert_finished,
    mlflow_runs,
    quick_sweep,
    result,
    sweeps,
)
from traffic_env.arrays import Spaces


@pytest.mark.long
def test_a_sweep_imitates_its_best_baseline_and_another_carries_its_winner_to_further_days(
    tiny, tmp_path, output_dir, cluster_env
):
    printed = sweeps(
        tmp_path, "run", *quick_sweep(tiny, 1), "model.init=rival", *ONE_PROCESS, env=cluster_env
    )
    outcome = assert_finished(tmp_path, 1)
    (trial,), baselines = outcome["trials"], outcome["baselines"]
    best = min(baselines, key=lambda name: baselines[name]["search_mean"])
    assert f"imitates {best}" in printed
    assert read_policy(output_dir / "s/starts/rival").origin.run == f"imitation of {best}"
    assert trial["start"] < 0.5 * baselines["existing"]["mean"]
    history = mlflow_runs(tmp_path)[0].get_metric_history(trial["mlflow_run_id"], "eval/delay_s")
    assert {each.step: each.value for each in history}[0] == pytest.approx(trial["start"])

    carried = shutil.copytree(output_dir / "s/policy", tmp_path / "mon départ")
    further = ["name=next", "model.init=mon départ", "scenario.also=[1.5]", "ppo.lr=1e-12"]
    command = ["run", *quick_sweep(tiny, 1), *further, *ONE_PROCESS]
    sweeps(tmp_path, *command, env=cluster_env)
    before, after = (read_policy(each).weights for each in (carried, output_dir / "next/policy"))
    assert all(after[name] == pytest.approx(before[name], abs=1e-6) for name in before)
    trained = result(tmp_path, "next")["trials"]
    shutil.rmtree(carried)
    sweeps(tmp_path, *command)
    assert result(tmp_path, "next")["trials"] == trained


def test_a_policy_of_ones_own_environment_starts_only_where_it_fits(tmp_path):
    def checked(env):
        typed = ["scenario=gym", f"scenario.env={env}", f"output_dir={tmp_path}"]
        return preflight(compose_sweeps([*typed, f"model.init={tmp_path}"])[0])

    config = compose_sweeps(["scenario=gym", "scenario.env=CartPole-v1"])[0].config
    weights = weights_of(make_model(Spaces(Box(-1, 1, (4,)), Discrete(2)), config.model))
    origin = Origin("s", "CartPole-v1", "trial 0", False, {}, 100)
    save_policy(tmp_path, SavedPolicy(weights, marked(config, Trait.CARRIED), origin))
    assert (
        checked("CartPole-v1").initial_policies[str(tmp_path)].weights.digest() == weights.digest()
    )
    with pytest.raises(BadInput, match="trained on other observations or actions"):
        checked("Acrobot-v1")
