"""This module builds stock RLlib's PPO with our settings, on our environments and on sumo-rl."""

import functools

import gymnasium
import numpy as np
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from sweeps.models.factory import make_model, weights_of
from sweeps.models.inference import Policy
from sweeps.ppo.loss import module_spec, rllib_config
from sweeps.problems import load_problem
from sweeps.training.seeds import training_seeds
from traffic_env import binaries
from traffic_env.scenario import load_scenario

SHARED = "shared"


class Ours(MultiAgentEnv):
    """This adapter turns the arrays of one of our environments into RLlib's dicts, and no more."""

    def __init__(self, context):
        super().__init__()
        self._env = context["problem"].make_env()
        self._seeds = training_seeds(np.random.default_rng([context["seed"], context.worker_index]))
        self.possible_agents = list(range(context["agents"]))
        self.observation_spaces = dict.fromkeys(self.possible_agents, self._env.spaces.observation)
        self.action_spaces = dict.fromkeys(self.possible_agents, self._env.spaces.action)

    def reset(self, *, seed=None, options=None):
        return self._dicts(self._env.reset(next(self._seeds)))[0], {}

    def step(self, actions):
        return self._dicts(self._env.step(np.array([actions[agent] for agent in self.agents])))

    def close(self):
        self._env.close()

    def _dicts(self, step):
        agents, self.agents = step.agents.tolist(), step.agents[step.acting].tolist()
        observations, rewards, terminated = (
            dict(zip(agents, column, strict=True))
            for column in (step.observations, step.rewards.tolist(), step.terminated.tolist())
        )
        return (
            observations,
            rewards,
            terminated | {"__all__": False},
            {"__all__": step.truncated},
            {},
        )


class SumoRl(MultiAgentEnv):
    """This adapter pads sumo-rl's default spaces, so that its lights can share one policy."""

    def __init__(self, context):
        super().__init__()
        binaries.export_to_environment()
        from sumo_rl import SumoEnvironment

        self._env = env = SumoEnvironment(**context)
        self.agents = self.possible_agents = env.ts_ids
        self._width = max(env.observation_spaces(light).shape[0] for light in self.agents)
        self._phases = {light: env.action_spaces(light).n for light in self.agents}
        box = gymnasium.spaces.Box(0.0, 1.0, (self._width,))
        self.observation_spaces = dict.fromkeys(self.agents, box)
        choice = gymnasium.spaces.Discrete(max(self._phases.values()))
        self.action_spaces = dict.fromkeys(self.agents, choice)

    def reset(self, *, seed=None, options=None):
        return self._padded(self._env.reset(seed=seed)), {}

    def step(self, actions):
        phases = {light: action % self._phases[light] for light, action in actions.items()}
        observations, rewards, over, _ = self._env.step(phases)
        return self._padded(observations), rewards, {"__all__": False}, over, {}

    def close(self):
        self._env.close()

    def _padded(self, observations):
        return {light: np.pad(o, (0, self._width - len(o))) for light, o in observations.items()}


def on_ours(config, runners=0):
    """Return RLlib's PPO on our environment and our model, so that only the machinery differs."""
    problem = load_problem(config.scenario)
    found = problem.inspect().details
    with problem.make_env() as env:
        spaces = env.spaces
    agents = len(found["lights"]) or found["demand"]["automated"]
    make = functools.partial(make_model, spaces, config.model)
    settings = _settings(config, runners).rl_module(
        rl_module_spec=MultiRLModuleSpec(rl_module_specs={SHARED: module_spec(spaces, make)})
    )
    context = {"problem": problem, "seed": config.seed, "agents": agents}
    return settings.environment(Ours, env_config=context).build_algo()


def on_sumo_rl(config):
    """Return RLlib's PPO on sumo-rl, with RLlib's default model."""
    scenario = load_scenario(config.scenario.sumocfg)
    (net,), (routes,) = scenario.inputs["net-file"], scenario.inputs["route-files"]
    context = {
        "net_file": scenario.origins[net],
        "route_file": scenario.origins[routes],
        "begin_time": int(scenario.begin_s),
        "num_seconds": int(scenario.end_s - scenario.begin_s),
        "delta_time": int(config.scenario.decision_s),
        "yellow_time": 3,
        "sumo_warnings": False,
    }
    model = DefaultModelConfig(fcnet_hiddens=config.model.hidden, vf_share_layers=False)
    settings = _settings(config, 0).rl_module(model_config=model)
    return settings.environment(SumoRl, env_config=context).build_algo()


def policy_of(algorithm, config):
    """Return the weights that `on_ours` has trained as one of our policies."""
    return Policy(weights_of(algorithm.learner_group._learner.module[SHARED].model), config.model)


def _settings(config, runners):
    ppo = config.ppo
    return (
        rllib_config(config)
        .training(
            lr=[[0, ppo.lr], [config.budget.steps, ppo.lr * ppo.lr_final_fraction]],
            train_batch_size_per_learner=ppo.train_batch_size,
            minibatch_size=ppo.minibatch_size,
            num_epochs=ppo.num_epochs,
        )
        .env_runners(num_env_runners=runners, sample_timeout_s=3600)
        .multi_agent(policies={SHARED}, policy_mapping_fn=lambda *_, **__: SHARED)
        .environment(disable_env_checking=True)
        # It would refuse a minibatch of more rows than the batch has steps.
        .experimental(_validate_config=False)
        .debugging(seed=config.seed)
    )
