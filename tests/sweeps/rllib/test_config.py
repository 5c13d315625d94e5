"""These tests cover which of an RLlib config's values a sweep changes, and what it refuses."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.dqn import calculate_rr_weights
from ray.rllib.algorithms.ppo import PPOConfig

from sweeps.config.formatting import as_command
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from sweeps.rllib import placement, script
from sweeps.rllib.trainer import read_script
from sweeps.rllib.trial_config import build_config, training_seed
from sweeps.storage.definition import as_yaml
from sweeps.trainers import problem_for, trainer_for
from sweeps.training.seeds import TRAINING


def built(definition, params=None):
    config = definition.trial_config(params or {})
    return build_config(problem_for(config, [config], secrets=definition.secrets), config)


def test_only_what_the_user_sets_or_searches_replaces_their_values(compose):
    line = (
        "ppo.lr=interval(1e-4,1e-1) ppo.clip_param=0.2 rllib.set.model.custom_model_config.width=8"
    )
    definition = compose("old_stack", line)
    assert definition.defaults == {"ppo.lr": 0.02}
    trial = definition.trial_config({"ppo.lr": 0.003})
    assert trial.rllib.set == {
        "lr": 0.003,
        "clip_param": 0.2,  # It is our default too, and counts because the user has set it.
        "model": {"custom_model_config": {"width": 8}},
    }
    config = built(definition, {"ppo.lr": 0.003})
    assert (config.lr, config.gamma, config.vf_clip_param) == (0.003, 0.0, 10.0)
    assert (config.model["custom_model"], config.model["custom_model_config"]) == (
        "linear",
        {"width": 8},
    )
    shown = as_yaml(definition)
    assert "clip_param: 0.2" in shown and "gamma" not in shown and "hidden" not in shown
    assert "ppo." not in as_command(trial) and "lr:0.003" in as_command(trial)


def test_a_stored_definition_gives_the_same_trials(compose):
    definition = compose("old_stack", "ppo.lr=0.02,0.1 ppo.gamma=0.5 budget.iterations=3")
    stored = SweepConfig.from_json(json.loads(json.dumps(definition.to_json(), allow_nan=False)))
    assert stored.trial_config({"ppo.lr": 0.1}) == definition.trial_config({"ppo.lr": 0.1})
    assert stored.defaults == {"ppo.lr": 0.02}


def test_the_shipped_settings_of_a_scenario_do_not_reach_rllib(compose):
    assert compose("SAC", "scenario=merge").trial_config({}).rllib.set == {}


def test_nested_keys_reach_the_model_config_and_the_env_config(compose):
    line = "rllib.set.model_config.fcnet_activation=relu rllib.set.env_config.divisor=1,2"
    definition = compose("new_stack", line)
    config = built(definition, {"rllib.set.env_config.divisor": 2})
    assert config.model_config["fcnet_activation"] == "relu"
    assert config.model_config["fcnet_hiddens"] == [8] and config.env_config == {"divisor": 2}
    # The baselines must play the same environment as the policy.
    assert definition.trial_config({"rllib.set.env_config.divisor": 2}).scenario.env_config == {
        "divisor": 2
    }


@pytest.mark.parametrize(
    ("target", "line", "message"),
    [
        ("old_stack", "ppo.entropy_coeff=0.1,0.2", "entropy_coeff_schedule overrides it"),
        ("old_stack", "rllib.set.model_config.fcnet_hiddens=[4]", "old API stack.*rllib.set.model"),
        ("old_stack", "rllib.set.model.fcnet_hidden=[4]", "Did you mean fcnet_hiddens"),
        ("old_stack", "rllib.set.sgd_minibatch_size=8", "write rllib.set.minibatch_size"),
        ("old_stack", "rllib.set.num_gpus=0", "Use cluster.gpus_per_trial"),
        ("old_stack", "rllib.set.gama=0.5", "Did you mean gamma"),
        ("old_stack", "rllib.set.lr.start=0.5", "lr is not a dict"),
        ("old_stack", "ppo.lr_final_fraction=0.5", "reads no lr_final_fraction"),
        ("old_stack", "model.hidden=[4]", "brings its own model"),
        ("old_stack", "ppo=large_batch", "settings of our own PPO"),
        ("old_stack", "scenario=merge", "has the environment opposites"),
        ("old_stack", "scenario.sumocfg=a.sumocfg", "this scenario's kind is gym"),
        ("old_stack", "budget.steps=99", "budget.steps is 99, but one iteration .* samples 100"),
        ("old_stack", "budget.steps=200 ppo.train_batch_size=100,300", "samples 300 steps"),
        ("new_stack", "rllib.set.model.fcnet_hiddens=[4]", "new API stack.*rllib.set.model_config"),
        ("new_stack", "rllib.set.vf_share_layers=true", "reads no vf_share_layers"),
        ("new_stack", "ppo.use_kl_loss=false ppo.kl_coeff=0.1,0.2", "use_kl_loss=False"),
        ("new_stack", "ppo.lr=0.1 rllib.set.lr=0.2", "are the same"),
        ("own_rates", "ppo.lr=0.1,0.2", "each of the config's policies has its own lr"),
        ("old_dqn", "rllib.set.epsilon=0.1", "old API stack"),
        ("DQN", "ppo.clip_param=0.1", "DQN reads no clip_param"),
        ("DQN", "ppo.num_epochs=2", "never reads it"),
        ("DQN", "budget.steps=1000", "starts to learn only after 1,000"),
        ("APPO", "ppo.lambda_=0.5", "never reads it"),
        ("SAC", "scenario=merge sweep=lr_entropy", "never reads it"),
        ("PPO", "scenario=gym", "has no environment"),
    ],
)
def test_a_key_without_effect_and_a_short_budget_are_refused(compose, target, line, message):
    with pytest.raises(BadInput, match=message):
        compose(target, line)


def test_a_key_may_be_searched_once_its_schedule_is_taken_away(compose):
    line = "ppo.entropy_coeff=0.1,0.2 rllib.set.entropy_coeff_schedule=null"
    config = built(compose("old_stack", line), {"ppo.entropy_coeff": 0.2})
    assert (config.entropy_coeff, config.entropy_coeff_schedule) == (0.2, None)


def test_rllib_set_needs_a_config_and_a_config_needs_a_name():
    with pytest.raises(BadInput, match=r"Name it: rllib\.config="):
        compose_sweeps(["rllib.set.lr=0.1"])
    with pytest.raises(BadInput, match=r"Did you mean DQN.*rllib\.config=train:config"):
        read_script("dqn", ())


@pytest.mark.parametrize(
    ("target", "line", "steps"),
    [("old_stack", "", 300), ("new_stack", "", 300), ("DQN", "", 3000), ("APPO", "", 1500)],
)
def test_iterations_are_counted_in_the_configs_own(compose, target, line, steps):
    assert compose(target, f"budget.iterations=3 {line}").budget.steps == steps


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("import ray\nray.init()", r"line 2: `ray.init\(\)` starts Ray.*__main__"),
        (
            "from ray import tune\ndef main():\n    tune.Tuner('PPO').fit()\nmain()",
            r"line 4: `main\(\)` starts a Tuner.*__main__",
        ),
        (
            "from rllib_scripts import *\ntry:\n new_stack.build_algo()\nexcept Exception:\n pass",
            "line 3: .* builds an algorithm",
        ),
        ("import ray\ndef config():\n    ray.init()", "line 3: .* take that out of what it calls"),
        ("def config():\n    return 1 / 0", "mine.py, line 2, in config: ZeroDivisionError"),
        ("def config(args):\n    pass", "line 1: config is called without arguments"),
        ("config = {'lr': 0.1}", "gives a dict. Name an AlgorithmConfig"),
    ],
)
def test_a_script_that_cannot_be_loaded_is_told_its_line(compose, lines, message):
    Path("mine.py").write_text(lines)
    with pytest.raises(BadInput, match=message):
        compose("mine:config")


def test_a_search_space_of_tunes_must_be_given_to_the_sweep(compose):
    Path("mine.py").write_text(
        "from ray import tune\nfrom rllib_scripts import new_stack\n"
        "config = new_stack.copy().training(lr=tune.loguniform(1e-4, 1e-2))\n"
        "config.env_config['divisor'] = tune.grid_search([2, 3])"
    )
    with pytest.raises(BadInput, match=r"search spaces for env_config\.divisor"):
        compose("mine:config", "ppo.lr=0.1,0.2")
    definition = compose("mine:config", "ppo.lr=0.1,0.2 scenario.env_config.divisor=4")
    config = built(definition, {"ppo.lr": 0.2})
    assert (config.lr, config.env_config) == (0.2, {"divisor": 4})


def test_a_script_may_parse_its_command_line(compose):
    Path("mine.py").write_text(
        "import argparse, rllib_scripts\nargparse.ArgumentParser().parse_args()\n"
        "config = rllib_scripts.new_stack"
    )
    assert compose("mine:config").script.env == "Coin"


def test_the_batch_and_the_minibatch_stay_the_same_for_any_number_of_learners(compose):
    definition = compose("new_stack")
    one = built(definition)
    written = script.load(problem_for(definition.config).user_files, "rllib_scripts:new_stack")
    for config in (one, written, placement.with_learners(one, 5)):
        learners = max(1, config.num_learners)
        assert (config.total_train_batch_size, config.minibatch_size * learners) == (100, 50)


@given(st.integers(0, 40), st.sampled_from(["auto", 50, 200]), st.sampled_from([1, 4]))
def test_ppo_samples_its_own_batch_with_any_number_of_cpus(most, fragment, envs):
    config = PPOConfig().env_runners(
        num_env_runners=5, rollout_fragment_length=fragment, num_envs_per_env_runner=envs
    )
    placed = placement.with_runners(config, most)
    indices = range(1, placed.num_env_runners + 1) or [0]
    assert 4000 % (envs * sum(map(placed.get_rollout_fragment_length, indices))) == 0
    assert placed.num_env_runners == most if fragment == "auto" else placed.num_env_runners <= most


@given(st.integers(0, 14), st.integers(0, 6), st.sampled_from([None, 64]))
def test_dqn_makes_as_many_updates_for_each_step_with_any_number_of_cpus(most, written, intensity):
    def round_of(config):
        steps = config.get_rollout_fragment_length() * max(1, config.num_env_runners)
        return steps, calculate_rr_weights(config)

    config = DQNConfig().env_runners(num_env_runners=written, rollout_fragment_length=4)
    placed = placement.with_runners(config.training(training_intensity=intensity), most)
    assert placed.num_env_runners <= most and round_of(placed) == round_of(config)


def test_an_algorithm_that_cannot_use_runners_reserves_none(compose):
    for target, runners in (("DQN", 0), ("PPO", None)):
        definition = compose(target)
        trainer = trainer_for(definition.config, definition.script)
        assert trainer.resources(definition.config).runners == runners


def test_the_seeds_of_trials_lie_far_apart_and_far_from_those_of_evaluations():
    seeds = sorted(training_seed(seed, steps) for seed in range(10) for steps in (0, 400))
    assert seeds[0] >= TRAINING.start and min(map(int.__sub__, seeds[1:], seeds)) > 20_000


@pytest.mark.parametrize("line", ["budget.iterations=25", "sweep=a.yaml"])
def test_our_own_ppo_counts_iterations_too(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.yaml").write_text("budget: {iterations: 25}")
    (definition,) = compose_sweeps([line, "ppo.train_batch_size=100,200"], True)
    assert (definition.budget.least_steps, definition.budget.steps) == (2500, 5000)
    assert definition.trial_config({"ppo.train_batch_size": 100}).budget.steps == 2500
    assert compose_sweeps(["sweep=a.yaml", "budget.steps=7"])[0].budget.steps == 7
    with pytest.raises(BadInput, match=r"Write budget\.iterations"):
        compose_sweeps(["+stop.training_iteration=25"])


def test_a_sweeps_default_name_tells_which_config_trains_on_the_scenario(compose):
    assert compose("APPO").name("arterial", "")[:-6] == "run-arterial-APPO-"
    assert compose("old_dqn").name("old_dqn", "")[:-6] == "run-old_dqn-"
