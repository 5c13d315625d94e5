"""This module holds what a sweep knows of the RLlib config that `rllib.config` names.

It is plain data, so that a sweep can be composed, checked and stored without importing RLlib.
`sweeps.rllib.script` reads it from the user's code.
"""

import contextlib
import dataclasses
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from sweeps.config.keys import KEYS, RLLIB_SET, checked, flatten, get, with_values
from sweeps.config.schema import Config
from sweeps.config.search_space import Params
from sweeps.errors import BadInput

ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN", "SAC")
"""`rllib.config` takes these names of RLlib's algorithms, for their default configs."""
BATCH = "train_batch_size"
BATCH_NAMES = (BATCH, "train_batch_size_per_learner")
"""Either of these attributes sets the batch, which a sweep counts over all learners."""
_ENV_CONFIG = "scenario.env_config."
_PPO_KEYS = [key for key in KEYS if key.startswith("ppo.")]


@dataclass(frozen=True)
class RLlibScript:
    """An RLlibScript describes an RLlib config as the user wrote it, before a sweep changes it."""

    algorithm: str
    """This is the name of the RLlib algorithm that the config is for, or derives from."""
    env: str | None
    """This is the name of the config's environment, or None if it has none."""
    values: dict[str, Any]
    """This maps the config's attributes to JSON values, with `...` in place of any object."""
    per_policy: list[str] = field(default_factory=list)
    """These are the dotted attributes for which every policy has a value of its own."""
    has_own_module: bool = False
    """This is true if the config names an `RLModule` class, which may read any `model_config`."""
    tuned: list[str] = field(default_factory=list)
    """These are the dotted attributes that hold one of Tune's search spaces."""
    defaults: Params = field(default_factory=dict)
    """This maps the sweep's keys, such as `ppo.lr`, to the values that the config has for them."""

    @property
    def is_new_stack(self) -> bool:
        """Return whether the config uses RLlib's new API stack, with RLModules and Learners."""
        return bool(self.values["enable_rl_module_and_learner"])

    @property
    def has_replay_buffer(self) -> bool:
        """Return whether the algorithm learns from a replay buffer, as DQN and SAC do."""
        return "num_steps_sampled_before_learning_starts" in self.values

    @property
    def samples_in_one_process(self) -> bool:
        """Return whether any runner would change how often the algorithm updates for each step."""
        return self.has_replay_buffer and self.values["num_env_runners"] <= 1

    def value_of(self, attribute: str) -> Any:
        """Return the value of a dotted attribute, or raise `KeyError` if the config lacks it."""
        value: Any = self.values
        for name in attribute.split("."):
            value = (value if isinstance(value, dict) else {})[name]
        return value

    def for_sweep(self, searched: Collection[str]) -> "RLlibScript":
        """Return the part of this description that a sweep with these searched keys stores.

        That is the config's numbers and switches, and its values of the `ppo` keys and the searched
        keys. Text and mappings are left out, since they may hold passwords.
        """
        defaults = {}
        for key in (*_PPO_KEYS, *searched):
            # A value that the key cannot take, such as a schedule for `ppo.lr`, is no default.
            with contextlib.suppress(KeyError, BadInput):
                defaults[key] = checked(key, self.value_of(attribute_of(key) or ""))
        numbers = {k: v for k, v in self.values.items() if isinstance(v, int | float | None)}
        numbers = {k: v for k, v in numbers.items() if math.isfinite(v or 0)}
        return dataclasses.replace(self, values=numbers, defaults=defaults)

    def applied_to(self, config: Config, chosen: Collection[str]) -> Config:
        """Return a trial's config with all its changes to the RLlib config in `rllib.set`.

        `chosen` holds the keys that the user has set, or that the search has set for this trial.
        The other `ppo` keys get the RLlib config's values, since our defaults never apply to it.
        """
        values = {k: v for k, v in self.defaults.items() if k in _PPO_KEYS and k not in chosen}
        for key in (key for key in _PPO_KEYS if key in chosen):
            value = getattr(config.ppo, name := key.removeprefix("ppo."))
            if key not in self.defaults or name in self.tuned or value != self.defaults[key]:
                values[RLLIB_SET + name] = value
        return with_values(config, values)

    def steps_per_iteration(self, changes: Mapping[str, Any]) -> int:
        """Return how many steps one training iteration samples, with `changes` from `rllib.set`."""
        values = self.values | dict(changes)
        at_least = values["min_sample_timesteps_per_iteration"] or 1
        if not self.has_replay_buffer:
            steps = next((changes[name] for name in BATCH_NAMES if name in changes), values[BATCH])
        else:
            fragment = values.get("rollout_fragment_length")
            if not isinstance(fragment, int):  # It is "auto".
                fragment = n_step if isinstance(n_step := values.get("n_step"), int) else 1
            steps = fragment * max(1, values["num_env_runners"]) * values["num_envs_per_env_runner"]
        return int(steps * math.ceil(at_least / steps))


def attribute_of(key: str) -> str | None:
    """Return the dotted attribute of an RLlib config that a sweep's key sets, or None.

    `ppo.lr` and `rllib.set.lr` both give `lr`, and `scenario.env_config.x` gives `env_config.x`.
    """
    if key.startswith(_ENV_CONFIG):
        return key.removeprefix("scenario.")
    prefixes = (prefix for prefix in ("ppo.", RLLIB_SET) if key.startswith(prefix))
    return next((key.removeprefix(prefix) for prefix in prefixes), None)


def changed_attributes(config: Config) -> dict[str, Any]:
    """Return the values that a trial's config gives to the RLlib config, by dotted attribute."""
    changes = flatten(config.rllib.set, whole=())
    if config.has_rllib_env:
        changes |= flatten(get(config, "scenario.env_config"), "env_config.", whole=())
    return changes
