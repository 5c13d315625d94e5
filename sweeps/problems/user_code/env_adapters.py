"""Making the user's environment, and speaking its API: Gymnasium's, RLlib's or PettingZoo's.

Gymnasium's normalising wrappers, whose statistics live and die with one environment.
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
"""Stands for all agents where they share their spaces, and for a Gymnasium environment's one."""
_CONFIG_NAMES = ("config", "env_config", "cfg", "env_context", "context")
_OLD_API = "That is the old Gym API."


class EnvConfig(dict[str, Any]):
    """With the attributes that environments written for RLlib read from its `EnvContext`."""

    worker_index = vector_index = num_workers = 0
    remote = recreated_worker = False


class AgentResults(NamedTuple):
    observations: ByAgent
    rewards: ByAgent
    terminated: ByAgent
    truncated: ByAgent
    infos: ByAgent
    over: bool


def make(place: WorkingDir, target: str, config: EnvConfig) -> "GymnasiumAdapter":
    module, _, name = target.rpartition(":")
    config = copy.copy(config)
    config.update(reveal(config))
    if module and name.isidentifier():
        maker = place.find(target)
        with place.entered():
            env = _call(maker, config)
    else:
        if module:
            place.find(module)  # It registers the id.
        with place.entered():
            env = _registered(target, name, config)
    if "AECEnv" in _kinds(env):
        from pettingzoo.utils import aec_to_parallel

        with place.entered():
            return PettingZooAdapter(aec_to_parallel(env))
    if not all(hasattr(env, method) for method in ("reset", "step")):
        raise UserCodeError(
            f"{target} gives a {type(env).__name__}, which has no reset and step. Name a "
            "Gymnasium environment, an RLlib MultiAgentEnv or a PettingZoo parallel environment."
        )
    return adapt(env)


def adapt(env: Any) -> "GymnasiumAdapter":
    kinds = _kinds(env)
    adapter = (
        MultiAgentAdapter
        if "MultiAgentEnv" in kinds
        else PettingZooAdapter
        if "ParallelEnv" in kinds
        else GymnasiumAdapter
    )
    return adapter(env)


def _kinds(env: Any) -> set[str]:
    """By name, so that neither RLlib nor PettingZoo has to be imported."""
    return {kind.__name__ for kind in type(env).__mro__}


def _registered(target: str, name: str, config: EnvConfig) -> Any:
    try:
        return gymnasium.make(name, disable_env_checker=True, **config)
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        raise UserCodeError(
            f"scenario.env is {target}: {error} For your own class, write module:Class."
        ) from None


def _takes_config(parameters: list[inspect.Parameter], config: EnvConfig) -> bool:
    """Return whether the first parameter is for the whole dict, as is RLlib's custom."""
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
    default, hint = parameter.default, inspect.formatannotation(parameter.annotation)
    is_open = default is None or default is parameter.empty or isinstance(default, Mapping)
    types = set(re.findall(r"\w+", hint)) - {"None", "Optional", "Union", "typing", "os", "pathlib"}
    is_plain = bool(types) and types <= {"str", "int", "float", "bool", "Path", "PathLike"}
    names_a_file = parameter.name.endswith(("file", "path", "sumocfg", "sumo_cfg"))
    return is_open and not (is_plain or names_a_file or parameter.name == "render_mode")


def _call(maker: Any, config: EnvConfig) -> Any:
    """Call it with `env_config` as keywords, or whole and as the keywords that it also names."""
    signature = inspect.signature(maker)
    whole = [config] if _takes_config(list(signature.parameters.values()), config) else []
    keywords = {k: v for k, v in config.items() if not whole or k in signature.parameters}
    try:
        signature.bind(*whole, **keywords)
    except TypeError as error:
        function = maker.__init__ if type in type(maker).__mro__ else maker
        raise error_in(
            function,
            f"does not fit scenario.env_config: {error}. Set scenario.env_config.NAME=VALUE.",
        ) from None
    return maker(*whole, **keywords)


class GymnasiumAdapter:
    """Gymnasium's API, as that of an environment with one agent."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def fault(self, method: str, complaint: str) -> UserCodeError:
        inner = getattr(self.env, "unwrapped", self.env)
        return error_in(getattr(inner, method, None) or method, complaint)

    def spaces(self) -> dict[Hashable, tuple[Any, Any]]:
        """For each agent, its observation space and its action space."""
        both = [getattr(self.env, f"{kind}_space", None) for kind in ("observation", "action")]
        return {ANY_AGENT: (both[0], both[1])}

    def reset(self, seed: int) -> AgentResults:
        observation, info = self._reset(seed)
        return AgentResults({ANY_AGENT: observation}, {}, {}, {}, {ANY_AGENT: info}, False)

    def step(self, actions: ByAgent) -> AgentResults:
        observation, reward, terminated, truncated, info = (
            {ANY_AGENT: value} for value in self._step(actions[ANY_AGENT])
        )
        over = bool(terminated[ANY_AGENT] or truncated[ANY_AGENT])
        return AgentResults(observation, reward, terminated, truncated, info, over)

    def _reset(self, seed: int) -> tuple[Any, Any]:
        wanted = "Write reset(self, *, seed=None, options=None), and return (observation, info)."
        try:
            inspect.signature(self.env.reset).bind(seed=seed)
        except TypeError:
            raise self.fault("reset", f"takes no seed. {_OLD_API} {wanted}") from None
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise self.fault("reset", f"does not return two values. {_OLD_API} {wanted}")
        return result

    def _step(self, action: Any) -> tuple[Any, ...]:
        result = self.env.step(action)
        count = len(result) if isinstance(result, tuple | list) else 1
        if count != 5:
            raise self.fault(
                "step",
                f"returns {count} value(s). {f'{_OLD_API} ' if count == 4 else ''}"
                "Return (observation, reward, terminated, truncated, info).",
            )
        return tuple(result)


class MultiAgentAdapter(GymnasiumAdapter):
    """RLlib's `MultiAgentEnv`."""

    def spaces(self) -> dict[Hashable, tuple[Any, Any]]:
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
        observations, infos = self._by_agent("reset", self._reset(seed))
        return AgentResults(observations, {}, {}, {}, infos, False)

    def step(self, actions: ByAgent) -> AgentResults:
        observations, rewards, terminated, truncated, infos = self._by_agent(
            "step", self._step(actions)
        )
        over = bool(terminated.get("__all__") or truncated.get("__all__"))
        return AgentResults(observations, rewards, terminated, truncated, infos, over)

    def _by_agent(self, method: str, result: tuple[Any, ...]) -> tuple[ByAgent, ...]:
        if not all(isinstance(part, Mapping) for part in result):
            raise self.fault(method, "must return dicts, each with an entry for every agent.")
        return result


class PettingZooAdapter(MultiAgentAdapter):
    """PettingZoo's `ParallelEnv`."""

    def spaces(self) -> dict[Hashable, tuple[Any, Any]]:
        env = self.env
        if not getattr(env, "possible_agents", None):
            raise self.fault("__init__", "sets no possible_agents, so its spaces are unknown.")
        return {a: (env.observation_space(a), env.action_space(a)) for a in env.possible_agents}

    def step(self, actions: ByAgent) -> AgentResults:
        return super().step(actions)._replace(over=not self.env.agents)


_ON_NORMALIZED_REWARDS = (
    "Your environment is wrapped in NormalizeReward, so each runner scales rewards in its own "
    "way. Returns are reported from beneath it. ppo.normalize_rewards=true does the same with "
    "one scale for all."
)


class RawReward(gymnasium.RewardWrapper[Any, Any]):
    """Adds up the rewards that pass through it, since a wrapper above may take several steps."""

    _total = 0.0

    def reward(self, reward: SupportsFloat) -> SupportsFloat:
        self._total += float(reward)
        return reward

    def take(self) -> float:
        """All since the last call."""
        total, self._total = self._total, 0.0
        return total


def tap_raw_reward(env: Any) -> RawReward | None:
    """Put beneath the innermost `NormalizeReward`, if there is one."""
    normalizing = [wrapper for wrapper in _wrappers(env) if isinstance(wrapper, NormalizeReward)]
    if not normalizing:
        return None
    normalizing[-1].env = tap = RawReward(normalizing[-1].env)
    return tap


def wrapper_warnings(env: Any) -> list[str]:
    is_normalized = any(isinstance(wrapper, NormalizeReward) for wrapper in _wrappers(env))
    return [_ON_NORMALIZED_REWARDS] if is_normalized else []


def refuse_running_statistics(env: Any) -> None:
    """Raise if the environment, or one that it holds, normalises by statistics of its own."""
    found = [env]
    for each in found:
        is_normalizing = isinstance(each, NormalizeObservation | vector.NormalizeObservation)
        if is_normalizing and each.update_running_mean:
            raise UserCodeError(
                "Your environment is wrapped in NormalizeObservation. Its statistics stay in that "
                "one environment, so a policy would meet other ones in each evaluation and in "
                "use. Remove it, and set ppo.normalize_observations=true, which stores them with "
                "the weights."
            )
        for value in getattr(each, "__dict__", {}).values():
            held = value.values() if isinstance(value, dict) else value
            for inner in held if isinstance(value, dict | list | tuple) else [value]:
                is_env = hasattr(type(inner), "step") and hasattr(type(inner), "reset")
                if is_env and not any(inner is known for known in found):
                    found.append(inner)


def _wrappers(env: Any) -> Iterator[gymnasium.Wrapper[Any, Any, Any, Any]]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
