"""These are RLlib configs as users write them, on both API stacks."""

import time
from pathlib import Path

import gymnasium
import numpy as np
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.appo.torch.default_appo_torch_rl_module import DefaultAPPOTorchRLModule
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.tune.registry import register_env
from torch import nn

STEPS = 10
OLD_STACK = {"enable_rl_module_and_learner": False, "enable_env_runner_and_connector_v2": False}


class Coin(gymnasium.Env):
    """The agent earns 1 for naming the coin that it sees, as 1000 or 1001."""

    observation_space = gymnasium.spaces.Box(1000, 1001, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, config):
        self.config = config

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = self.misses = 0
        return self.toss(), {}

    def step(self, action):
        if "hurry" in self.config and not Path(self.config["hurry"]).exists():
            time.sleep(0.03)
        self.steps += 1
        reward = float(action == self.side) / self.config.get("divisor", 1)
        self.misses += action != self.side
        return self.toss(), reward, self.steps == STEPS, False, {"side": self.side}

    def toss(self):
        self.side = 0 if self.config.get("is_fixed") else int(self.np_random.integers(2))
        return np.array([1000 + self.side], np.float32)


class SmallCoin(Coin):
    """The coin is 0 or 1, so a network without a filter has gradients."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))

    def toss(self):
        return super().toss() - 1000


class Opposites(MultiAgentEnv):
    """Two agents see the same, and earn 1 for opposite actions. One policy for both earns half."""

    def __init__(self, config):
        super().__init__()
        self.coin, self.agents = Coin(config), ["same", "other"]
        self.possible_agents = self.agents
        self.observation_spaces = dict.fromkeys(self.agents, Coin.observation_space)
        self.action_spaces = dict.fromkeys(self.agents, Coin.action_space)

    def reset(self, *, seed=None, options=None):
        return dict.fromkeys(self.agents, self.coin.reset(seed=seed)[0]), {}

    def step(self, actions):
        other = float(actions["other"] != self.coin.side)
        observation, same, is_over, *_ = self.coin.step(actions["same"])
        self.coin.misses += 1 - other
        ends = {"__all__": is_over}, {"__all__": False}
        return dict.fromkeys(self.agents, observation), {"same": same, "other": other}, *ends, {}


class OldModel(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, width):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.layers = nn.Sequential(nn.Linear(1, width), nn.Linear(width, num_outputs + 1))

    def forward(self, input_dict, state, seq_lens):
        self.outputs = self.layers(input_dict["obs"].float())
        return self.outputs[:, 1:], state

    def value_function(self):
        return self.outputs[:, 0]


class SlowToSave:
    """Saving this model takes as long as several updates."""

    def state_dict(self, *arguments, **keywords):
        time.sleep(0.05)
        return super().state_dict(*arguments, **keywords)


class OldLossModel(SlowToSave, OldModel):
    def __init__(self, *arguments, divisor):
        super().__init__(*arguments, width=4)
        self.divisor = divisor

    def custom_loss(self, policy_loss, loss_inputs):
        scale = 1 / self.divisor
        return [loss * scale for loss in policy_loss]


class NewLossModule(SlowToSave, DefaultAPPOTorchRLModule):
    def compute_values(self, batch, embeddings=None):
        if self.model_config["divisor"] < 0:
            raise RuntimeError("gloo: Connection closed by peer")
        scale = 1 / self.model_config["divisor"]
        return super().compute_values(batch, embeddings) * scale


class OldCallbacks(RLlibCallback):
    def on_episode_end(self, *, base_env, episode, env_index, **_):
        episode.custom_metrics["misses"] = base_env.get_sub_environments()[env_index].coin.misses

    def on_train_result(self, *, algorithm, result, **_):
        result["entropy_bonus"] = algorithm.get_policy("same").entropy_coeff


class NewCallbacks(RLlibCallback):
    def on_episode_end(self, *, env, env_index, metrics_logger, **_):
        metrics_logger.log_value(("coin", "misses"), env.envs[env_index].unwrapped.misses)

    def on_train_result(self, *, algorithm, result, **_):
        result["runners"] = algorithm.env_runner_group.num_healthy_remote_workers()


class WaitForAnUpdate(RLlibCallback):
    def on_train_result(self, *, algorithm, **_):
        while algorithm._learner_thread.is_alive() and not algorithm._learner_thread.num_steps:
            time.sleep(0.01)


def old_stack():
    register_env("opposites", lambda config: Opposites(config))
    ModelCatalog.register_custom_model("linear", OldModel)
    return (
        PPOConfig()
        .api_stack(**OLD_STACK)
        .environment("opposites")
        .resources(num_gpus=1)
        .env_runners(num_env_runners=6, observation_filter="MeanStdFilter")
        .multi_agent(policies={"same", "other"}, policy_mapping_fn=lambda agent, *_, **__: agent)
        .callbacks(OldCallbacks)
        .training(
            lr=0.02,
            gamma=0.0,
            train_batch_size=100,
            minibatch_size=50,
            num_epochs=2,
            entropy_coeff_schedule=[[0, 0.1], [2000, 0.0]],
            model={"custom_model": "linear", "custom_model_config": {"width": 4}},
        )
    )


new_stack = (
    PPOConfig()
    .environment(Coin)
    .learners(num_learners=2, num_gpus_per_learner=1)
    .env_runners(env_to_module_connector=lambda *_: MeanStdFilter())
    .rl_module(model_config={"fcnet_hiddens": [8]})
    .callbacks(NewCallbacks)
    .training(lr=0.02, gamma=0.0, train_batch_size_per_learner=50, minibatch_size=25, num_epochs=2)
)


def old_appo():
    """Its learner's thread trains on each batch so often that it is always at work."""
    ModelCatalog.register_custom_model("loss", OldLossModel)
    model = {"custom_model": "loss", "custom_model_config": {"divisor": 1}}
    config = APPOConfig().api_stack(**OLD_STACK).environment(SmallCoin)
    config.simple_optimizer = True  # Otherwise, RLlib raises the number of epochs only slowly.
    config.callbacks(WaitForAnUpdate)
    return config.training(train_batch_size=100, num_epochs=1000, model=model)


def new_appo():
    """Its learner's thread trains on each batch so often that it is always at work."""
    spec = RLModuleSpec(NewLossModule)
    return (
        APPOConfig()
        .environment(SmallCoin)
        .rl_module(rl_module_spec=spec, model_config={"fcnet_hiddens": [8], "divisor": 1})
        .training(train_batch_size_per_learner=100, circular_buffer_iterations_per_batch=1000)
    )


def per_light():
    config = PPOConfig().multi_agent(policy_mapping_fn=lambda light, *_, **__: f"of {light}")
    return config.training(train_batch_size=60, minibatch_size=30, num_epochs=1)


def own_rates():
    overrides = dict.fromkeys(("same", "other"), PPOConfig.overrides(lr=0.1))
    config = PPOConfig().environment(Opposites)
    return config.multi_agent(
        policies=set(overrides),
        policy_mapping_fn=lambda agent, *_, **__: agent,
        algorithm_config_overrides_per_module=overrides,
    )


def old_dqn():
    buffer = {"type": "MultiAgentPrioritizedReplayBuffer"}
    config = DQNConfig().api_stack(**OLD_STACK).environment(Coin)
    return config.training(replay_buffer_config=buffer)
