"""This module builds the user's environment, and adapts its API to one multi-agent interface.

The environment may use the API of Gymnasium, RLlib or PettingZoo. The module also deals with
Gymnasium's normalising wrappers, whose statistics are not shared between environments or stored.
"""

import copy
import inspect
import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple, SupportsFloat

import gymnasium
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, vector

from sweeps.config.secrets import reveal
from sweeps.problems.user_code.working_dir import UserCodeError, WorkingDir, error_in

ByAgent = Mapping[Any, Any]
ANY_AGENT = "agent"
"""The id of a Gymnasium environment's one agent, and the key of spaces that all agents share."""
_CONFIG_NAMES = ("config", "env_config", "cfg", "env_context", "context")
_OLD_API = "That is the old Gym API."
_NORMALIZED_REWARDS_WARNING = (
    "Your environment is wrapped in NormalizeReward, so each runner scales rewards in its own "
    "way. Reported returns use the rewards before that scaling. ppo.normalize_rewards=true "
    "normalises rewards with one scale for all runners."
)


class EnvConfig(dict[str, Any]):
    """An EnvConfig is the `env_config` dict, with the attributes of RLlib's `EnvContext`."""

    worker_index = vector_index = num_workers = 0
    remote = recreated_worker = False


class AgentResults(NamedTuple):
    """An AgentResults holds what a reset or a step returned, in dicts keyed by agent."""

    observations: ByAgent
    rewards: ByAgent
    terminated: ByAgent
    truncated: ByAgent
    infos: ByAgent
    over: bool
    """Whether the whole episode has ended."""


def make(working_dir: WorkingDir, target: str, config: EnvConfig) -> "GymnasiumAdapter":
    """Build the environment that `target` names, and return it inside the adapter for its API.

    `target` is `module:Name`, a Gymnasium id, or `module:id` for an id that the module registers. A
    PettingZoo AEC environment is converted to a parallel one.

    `working_dir` is the folder of the user's files, from which the module is imported and in which
    it runs. `config` holds the environment's arguments.
    """
    module, _, name = target.rpartition(":")
    config = copy.copy(config)
    config.update(reveal(config))
    if module and name.isidentifier():
        creator = working_dir.find(target)
        with working_dir.entered():
            env = _call_creator(creator, config)
    else:
        if module:
            working_dir.find(module)  # It registers the id.
        with working_dir.entered():
            env = _make_registered(target, name, config)
    if "AECEnv" in _class_names(env):
        from pettingzoo.utils import aec_to_parallel

        with working_dir.entered():
            return PettingZooAdapter(aec_to_parallel(env))
    if not all(hasattr(env, method) for method in ("reset", "step")):
        raise UserCodeError(
            f"{target} gives a {type(env).__name__}, which has no reset and step. Name a "
            "Gymnasium environment, an RLlib MultiAgentEnv or a PettingZoo parallel environment."
        )
    return adapt(env)


def adapt(env: Any) -> "GymnasiumAdapter":
    """Wrap an environment in the adapter for its API: RLlib's, PettingZoo's or Gymnasium's."""
    class_names = _class_names(env)
    if "MultiAgentEnv" in class_names:
        return MultiAgentAdapter(env)
    return PettingZooAdapter(env) if "ParallelEnv" in class_names else GymnasiumAdapter(env)


class GymnasiumAdapter:
    """A GymnasiumAdapter presents a Gymnasium environment as a multi-agent one with one agent."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def make_error(self, method: str, complaint: str) -> UserCodeError:
        """Return an error that names the file and line of `method` in the user's environment.

        The method is looked up inside any wrappers. `complaint` continues a sentence that begins
        with the method's name.
        """
        inner = getattr(self.env, "unwrapped", self.env)
        return error_in(getattr(inner, method, None) or method, complaint)

    def spaces(self) -> dict[Hashable, tuple[Any, Any]]:
        """Return the observation space and the action space of each agent."""
        both = [getattr(self.env, f"{kind}_space", None) for kind in ("observation", "action")]
        return {ANY_AGENT: (both[0], both[1])}

    def reset(self, seed: int) -> AgentResults:
        """Reset the environment, and return its first observation."""
        observation, info = self._reset(seed)
        return AgentResults({ANY_AGENT: observation}, {}, {}, {}, {ANY_AGENT: info}, False)

    def step(self, actions: ByAgent) -> AgentResults:
        """Apply the one agent's action, and return the results."""
        observation, reward, terminated, truncated, info = (
            {ANY_AGENT: value} for value in self._step(actions[ANY_AGENT])
        )
        over = bool(terminated[ANY_AGENT] or truncated[ANY_AGENT])
        return AgentResults(observation, reward, terminated, truncated, info, over)

    def _reset(self, seed: int) -> tuple[Any, Any]:
        """Call the environment's `reset`, and raise a clear error if it has the old Gym API."""
        wanted = "Write reset(self, *, seed=None, options=None), and return (observation, info)."
        try:
            inspect.signature(self.env.reset).bind(seed=seed)
        except TypeError:
            raise self.make_error("reset", f"takes no seed. {_OLD_API} {wanted}") from None
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise self.make_error("reset", f"does not return two values. {_OLD_API} {wanted}")
        return result

    def _step(self, action: Any) -> tuple[Any, ...]:
        """Call the environment's `step`, and raise a clear error unless it returns five values."""
        result = self.env.step(action)
        count = len(result) if isinstance(result, tuple | list) else 1
        if count != 5:
            raise self.make_error(
                "step",
                f"returns {count} value(s). {f'{_OLD_API} ' if count == 4 else ''}"
                "Return (observation, reward, terminated, truncated, info).",
            )
        return tuple(result)


class MultiAgentAdapter(GymnasiumAdapter):
    """A MultiAgentAdapter adapts RLlib's `MultiAgentEnv`."""

    def spaces(self) -> dict[Hashable, tuple[Any, Any]]:
        """Return each agent's spaces, in whichever of RLlib's ways the environment states them."""
        observations, actions = (
            getattr(self.env, f"{kind}_spaces", None) or getattr(self.env, f"{kind}_space", None)
            for kind in ("observation", "action")
        )
        env = self.env
        if actions is None and (agents := env.possible_agents or env.agents):
            return {a: (env.get_observation_space(a), env.get_action_space(a)) for a in agents}
        if not isinstance(actions, Mapping):
            return {ANY_AGENT: (observations, actions)}
        keyed = isinstance(observations, Mapping) and set(observations) == set(actions)
        return {
            agent: (observations[agent] if keyed and observations else observations, action)
            for agent, action in actions.items()
        }

    def reset(self, seed: int) -> AgentResults:
        """Reset the environment, and return the agents' first observations."""
        observations, infos = self._by_agent("reset", self._reset(seed))
        return AgentResults(observations, {}, {}, {}, infos, False)

    def step(self, actions: ByAgent) -> AgentResults:
        """Apply the agents' actions. The episode is over once `__all__` terminates or truncates."""
        result = self._step(actions)
        observations, rewards, terminated, truncated, infos = self._by_agent("step", result)
        over = bool(terminated.get("__all__") or truncated.get("__all__"))
        return AgentResults(observations, rewards, terminated, truncated, infos, over)

    def _by_agent(self, method: str, result: tuple[Any, ...]) -> tuple[ByAgent, ...]:
        """Return the `result` of the environment's `method`, or raise unless it is all dicts."""
        if not all(isinstance(part, Mapping) for part in result):
            raise self.make_error(method, "must return dicts, each with an entry for every agent.")
        return result


class PettingZooAdapter(MultiAgentAdapter):
    """A PettingZooAdapter adapts PettingZoo's `ParallelEnv`."""

    def spaces(self) -> dict[Hashable, tuple[Any, Any]]:
        """Return the spaces of each of the environment's `possible_agents`."""
        env = self.env
        if not getattr(env, "possible_agents", None):
            raise self.make_error("__init__", "sets no possible_agents, so its spaces are unknown.")
        return {a: (env.observation_space(a), env.action_space(a)) for a in env.possible_agents}

    def step(self, actions: ByAgent) -> AgentResults:
        """Apply the agents' actions. The episode is over once no agents are left."""
        return super().step(actions)._replace(over=not self.env.agents)


class RawReward(gymnasium.RewardWrapper[Any, Any]):
    """A RawReward wrapper sums the rewards that pass through it, before they are normalised.

    It needs a sum because an outer wrapper may take several steps in one of its own.
    """

    _total = 0.0

    def reward(self, reward: SupportsFloat) -> SupportsFloat:
        """Add a reward to the sum, and pass it on unchanged."""
        self._total += float(reward)
        return reward

    def take(self) -> float:
        """Return the sum of the rewards since the last call, and start a new sum."""
        total, self._total = self._total, 0.0
        return total


def tap_raw_reward(env: Any) -> RawReward | None:
    """Insert and return a wrapper that records rewards before Gymnasium normalises them.

    The `RawReward` goes inside the innermost `NormalizeReward`. If there is none, return None.
    """
    normalizing = [wrapper for wrapper in _wrappers(env) if isinstance(wrapper, NormalizeReward)]
    if not normalizing:
        return None
    normalizing[-1].env = tap = RawReward(normalizing[-1].env)
    return tap


def wrapper_warnings(env: Any) -> list[str]:
    """Return a warning if the environment is wrapped in `NormalizeReward`."""
    is_normalized = any(isinstance(wrapper, NormalizeReward) for wrapper in _wrappers(env))
    return [_NORMALIZED_REWARDS_WARNING] if is_normalized else []


def refuse_running_statistics(env: Any) -> None:
    """Raise if the environment, or any that it holds, has a `NormalizeObservation` that updates."""
    found = [env]
    for each in found:
        is_normalizing = isinstance(each, NormalizeObservation | vector.NormalizeObservation)
        if is_normalizing and each.update_running_mean:
            raise UserCodeError(
                "Your environment is wrapped in NormalizeObservation. Its statistics stay in that "
                "one environment, so a policy would get differently scaled observations in each "
                "evaluation and in use. Remove the wrapper, and set "
                "ppo.normalize_observations=true, which stores the statistics with the weights."
            )
        for value in getattr(each, "__dict__", {}).values():
            held = value.values() if isinstance(value, dict) else value
            for inner in held if isinstance(value, dict | list | tuple) else [value]:
                is_env = hasattr(type(inner), "step") and hasattr(type(inner), "reset")
                if is_env and not any(inner is known for known in found):
                    found.append(inner)


def _class_names(env: Any) -> set[str]:
    """Return the names of an object's class and base classes.

    They identify an RLlib or PettingZoo environment without importing either library.
    """
    return {kind.__name__ for kind in type(env).__mro__}


def _make_registered(target: str, name: str, config: EnvConfig) -> Any:
    """Build the environment that is registered with Gymnasium under the id `name`.

    `config` holds its keyword arguments. `target` is the value of `scenario.env`, which the error
    quotes if the id is unknown or deprecated.
    """
    try:
        return gymnasium.make(name, disable_env_checker=True, **config)
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        raise UserCodeError(
            f"scenario.env is {target}: {error} For your own class, write module:Class."
        ) from None


def _call_creator(creator: Any, config: EnvConfig) -> Any:
    """Call the user's class or function with `env_config`, and return the environment.

    The config is passed as keywords. If the first parameter takes the whole dict, it gets that, and
    only the keys that the signature names are passed as keywords too.
    """
    signature = inspect.signature(creator)
    whole = [config] if _takes_config(list(signature.parameters.values()), config) else []
    keywords = {k: v for k, v in config.items() if not whole or k in signature.parameters}
    try:
        signature.bind(*whole, **keywords)
    except TypeError as error:
        function = creator.__init__ if type in type(creator).__mro__ else creator
        raise error_in(
            function,
            f"does not fit scenario.env_config: {error}. Set scenario.env_config.NAME=VALUE.",
        ) from None
    return creator(*whole, **keywords)


def _takes_config(parameters: list[inspect.Parameter], config: EnvConfig) -> bool:
    """Return whether an environment's constructor takes all of `config` as its first argument.

    That is RLlib's custom. `parameters` are those of the constructor or factory function.
    """
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if not named or named[0].name in config or not _may_be_dict(named[0]):
        return False
    name, others = named[0].name.strip("_"), {each.name for each in parameters[1:]}
    if len(parameters) == 1:
        return bool(config) or not name or name in _CONFIG_NAMES
    # A `cfg` with a default, beside parameters that take the config, is a .sumocfg and no dict.
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    has_keywords = others != {"render_mode"} and (takes_any or config.keys() <= others)
    if name == "cfg" and named[0].default is None and has_keywords:
        return False
    return name in _CONFIG_NAMES


def _may_be_dict(parameter: inspect.Parameter) -> bool:
    """Return whether a parameter's default, annotation and name allow it to be a config dict."""
    default, hint = parameter.default, inspect.formatannotation(parameter.annotation)
    is_open = default is None or default is parameter.empty or isinstance(default, Mapping)
    types = set(re.findall(r"\w+", hint)) - {"None", "Optional", "Union", "typing", "os", "pathlib"}
    is_plain = bool(types) and types <= {"str", "int", "float", "bool", "Path", "PathLike"}
    names_a_file = parameter.name.endswith(("file", "path", "sumocfg", "sumo_cfg"))
    return is_open and not (is_plain or names_a_file or parameter.name == "render_mode")


def _wrappers(env: Any) -> Iterator[gymnasium.Wrapper[Any, Any, Any, Any]]:
    """Yield an environment's Gymnasium wrappers, from the outermost to the innermost."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
