"""These tests play episodes with RLlib's runners, on users' environments and on our scenarios."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from ray import cloudpickle
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from sweeps.errors import BadInput
from sweeps.rllib import scoring, state
from sweeps.rllib.episodes import player
from sweeps.rllib.trial_config import build_config, storable_config
from sweeps.storage.checkpoints import Weights
from sweeps.storage.policy import RLLIB_ACTING, RLLIB_KIND
from sweeps.trainers import problem_for, trainer_for
from traffic_env.signals.observations import ALLOWED


def problem_of(definition):
    config = definition.trial_config({})
    return problem_for(config, [config]), config


def untrained(definition):
    problem, config = problem_of(definition)
    with player(build_config(problem, config), problem.user_files) as episode:
        weights = Weights(RLLIB_KIND, {RLLIB_ACTING: state.acting_state(episode.runner)})
    return problem, trainer_for(config).load_controller(problem, config, weights)


@pytest.mark.parametrize(
    ("target", "logged", "agents"), [("old_stack", "misses", 2), ("new_stack", "coin/misses", 1)]
)
def test_an_episode_follows_its_seed_and_has_the_callbacks_numbers(compose, target, logged, agents):
    definition = compose(target, f"scenario.objective={logged} scenario.direction=min")
    problem, policy = untrained(definition)
    for controller in ("random", policy):
        first, again, *others = (problem.score(controller, seed) for seed in (1, 1, 2, 3, 4))
        assert first == again and any(other != first for other in others)
        assert first["episode_steps"] == 10
        assert [name for name in first if name.startswith("rllib/")] == [f"rllib/{logged}"]
        assert first[problem.objective.metric] == 10 * agents - first["return"]


def test_random_actions_do_not_depend_on_the_order_in_which_rllib_visits_agents(
    compose, monkeypatch
):
    problem, _ = problem_of(compose("own_rates"))
    scores = []
    for agents in (["same", "other"], ["other", "same"]):
        monkeypatch.setattr(MultiAgentEpisode, "get_agents_to_act", lambda _, order=agents: order)
        scores.append([problem.score("random", seed)["return"] for seed in range(4)])
    assert scores[0] == scores[1] and len(set(scores[0])) > 1


def test_the_objective_may_be_in_info_and_an_episode_may_be_cut_short(compose):
    line = "scenario.objective=side scenario.direction=max scenario.aggregate=sum"
    problem, _ = problem_of(compose("new_stack", f"{line} scenario.max_episode_steps=4"))
    scores = problem.score("random", 1)
    assert scores["episode_steps"] == 4 and scores["side"] == 4 * scores["info/side"]


def test_the_existing_control_runs_with_its_changes_to_the_env_config(compose):
    problem, _ = problem_of(compose("old_dqn", "scenario.existing.divisor=2"))
    assert 2 * problem.score("existing", 1)["return"] == problem.score("random", 1)["return"] > 0


@pytest.mark.parametrize("target", ["old_stack", "new_stack"])
def test_the_dry_run_finds_the_users_mistakes(compose, target):
    def inspect(line=""):
        return scoring.inspect_own_env(*problem_of(compose(target, line)))

    assert (inspect().episode_steps, inspect().ignores_seed) == (10, False)
    assert inspect("scenario.env_config.is_fixed=true").ignores_seed
    with pytest.raises(BadInput, match=r"rllib_scripts.py, line \d+, in step: ZeroDivisionError"):
        inspect("scenario.env_config.divisor=0")
    with pytest.raises(BadInput, match=r"objective is missed.*callbacks logged: (coin/)?misses"):
        inspect("scenario.objective=missed scenario.direction=min")
    with pytest.raises(BadInput, match="RLlib refuses this config: `minibatch_size`"):
        inspect("ppo.minibatch_size=101")


def test_loading_a_policy_runs_no_code_from_its_weights(compose):
    class Touch:
        def __reduce__(self):
            return Path.touch, (Path("touched").absolute(),)

    problem, config = problem_of(compose("new_stack"))
    torch.save({"rl_module": Touch()}, saved := io.BytesIO())
    with pytest.raises(BadInput, match=r"holds .*pathlib\.Path"):
        scoring.score_own_env(problem, config, np.frombuffer(saved.getvalue(), np.uint8), 1)
    assert not Path("touched").exists()


@pytest.mark.parametrize("target", ["PPO", "APPO", "DQN"])
def test_an_algorithm_explores_only_among_the_allowed_greens(compose, tiny, target):
    problem, config = problem_of(compose(target, f"scenario.sumocfg={tiny}"))
    with player(build_config(problem, config), problem.user_files) as episode:
        (played,) = episode.runner.sample(num_episodes=1, explore=True)
    assert set(played.agent_episodes) == set(problem.agent_ids)
    for light in played.agent_episodes.values():
        actions = light.get_actions()
        allowed = light.get_observations()[:-1].reshape(len(actions), problem.phases, -1)[
            ..., ALLOWED
        ]
        assert allowed[range(len(actions)), actions].all()
        assert not allowed.all() and len(set(actions)) > 1


def test_rllib_gets_the_users_reward_and_features(compose, tiny):
    own = "scenario.reward=lights:reward scenario.observation=lights:features"
    line = f"scenario.sumocfg={tiny} {own} scenario.reward_args.weight=-10"
    problem, config = problem_of(compose("PPO", line))
    with player(build_config(problem, config), problem.user_files) as episode:
        (played,) = episode.runner.sample(num_episodes=1, explore=True)
    light = played.agent_episodes["A0"]
    rewards = light.get_rewards()
    assert rewards.max() > 0 and (rewards == rewards.round()).all()
    assert light.get_observations().shape[1] == problem.phases * 4


def test_a_policy_on_signals_is_measured_like_any_other_controller(compose, tiny):
    problem, policy = untrained(
        compose("per_light", f"scenario.sumocfg={tiny} scenario.also=[1.2]")
    )
    config = build_config(problem, policy.config)
    assert set(config.policies) == {f"of {light}" for light in problem.agent_ids}
    scores = problem.score(policy, 1)
    assert scores == problem.score(policy, 1) != problem.score(policy, 2)
    assert scores.keys() == problem.score("existing", 1).keys()
    assert problem.watch(policy, 1).phase_use


def test_a_policy_drives_a_whole_episode_of_a_road_that_is_often_without_automated_cars(compose):
    line = "scenario=merge scenario.automated_share=0.02 scenario.ramp_per_hour=100"
    problem, policy = untrained(compose("SAC", line))
    assert problem.score(policy, 1)["vehicles"] == problem.score("existing", 1)["vehicles"]
    with pytest.raises(BadInput, match="DQN needs discrete actions"):
        untrained(compose("DQN", line))


def test_an_algorithms_default_config_trains_on_the_users_environment(compose):
    problem, policy = untrained(compose("DQN", "scenario=gym scenario.env=envs:Copy"))
    assert problem.score(policy, 1)["episode_steps"] == problem.score("random", 1)["episode_steps"]


def test_the_names_of_ours_that_stored_checkpoints_refer_to_stay_the_same(compose, tiny):
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith(("sweeps", "traffic_env")):
                found.add(f"{module}:{name}")
            return super().find_class(module, name)

    found = set()
    for target, line in [("DQN", f"scenario.sumocfg={tiny}"), ("SAC", "scenario=merge")]:
        problem, config = problem_of(compose(target, line))
        stored = storable_config(build_config(problem, config), config, problem.user_files)
        Recorder(io.BytesIO(cloudpickle.dumps(stored.get_state()))).load()
    assert found == {
        *("sweeps.config.schema:SignalsConfig", "sweeps.config.schema:HighwayConfig"),
        *("sweeps.rllib.scenario_env:ScenarioEnv", "sweeps.rllib.scenario_env:ScenarioSource"),
        *("sweeps.rllib.scenario_env:_ActionMasking", "sweeps.rllib.scenario_env:_shared_policy"),
        *("sweeps.rllib.replay_buffer:use_buffer_per_policy", "traffic_env.arrays:Spaces"),
    }
