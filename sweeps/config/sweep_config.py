"""This module defines `SweepConfig`, the definition of one sweep as the user wrote it.

A definition is typed, checked and independent of any cluster. It gives each trial's `Config`, the
sweep's budget and the sweep's name, and it is stored as definition.json.
"""

import dataclasses
import functools
import hashlib
import json
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sweeps.config import keys, search_space
from sweeps.config.interpolation import Interpolations, resolve_for_trial
from sweeps.config.keys import DEFAULTS, KEYS
from sweeps.config.rllib_script import RLlibScript
from sweeps.config.schema import Config, Role, SignalsConfig, Trait
from sweeps.config.search_space import Params, Range, Space, applicable, extremes, grid
from sweeps.config.secrets import Secrets, without_secret_keys
from sweeps.errors import BadInput
from traffic_env.signals.priority import priority_for

DEFAULT_TRIALS = 20
"""A sweep over a range runs this many trials if `budget.trials` is not set."""
DEFAULT_TRIALS_WITH_DEADLINE = 1000
"""This replaces `DEFAULT_TRIALS` if `budget.deadline` is set, so that the time ends the search."""
CONTENTS = "scenario contents"
"""This entry of `SweepConfig.identity` holds the digest of the scenario's files."""
HASH_LENGTH = 6
_FIRST_INTERIM_SEEDS = 3
"""After this many training seeds, the finals first check whether they can stop early."""
_INTERIM_SEEDS_GROWTH = 1.6
_STEPS, _ITERATIONS = "budget.steps", "budget.iterations"
_LIGHT_EVALUATION = {"evaluation.count": 3, "evaluation.episodes": 1}


@dataclass(frozen=True)
class ExplicitKeys:
    """ExplicitKeys records what the user set, on the command line or in their own files.

    Every other key has a default value.
    """

    options: dict[str, str] = field(default_factory=dict)
    """This maps each config group that the user chose from to the chosen option."""
    keys: tuple[str, ...] = ()
    """These are the keys that the user set or searched."""
    changes: tuple[str, ...] | None = None
    """With `extends`, these are the paths and options that were set on top of the parent sweep."""


@dataclass(frozen=True)
class Budget:
    """A Budget says how many trials and final trainings a sweep has, and how long each one is."""

    trials: int
    steps: int
    """This is the length of each trial, or of the longest if `budget.steps` is searched."""
    finals: int
    """This is the number of trainings in the finals, as far as it is known."""
    seeds: int = 1
    """This is the number of trials for each setting."""
    least_steps: int | None = None
    """This is the length of the shortest trial, or None if all trials are equally long."""
    finetune_episodes: int = 0

    @property
    def typical_steps(self) -> int:
        """Return the steps to expect of a trial whose searched values are not known yet.

        That is midway between the lengths of the shortest and the longest possible trial.
        """
        return (self.steps + (self.least_steps or self.steps)) // 2

    def steps_of(self, params: Params) -> int:
        """Return how many steps a trial with these searched values trains for."""
        return int(params.get(_STEPS, self.steps))


@dataclass(frozen=True)
class SweepConfig:
    """A SweepConfig defines one sweep: a base config, and the search space that varies it."""

    config: Config
    space: Space = field(default_factory=dict)
    presets: dict[str, dict[str, Params]] = field(default_factory=dict)
    """This maps each swept config group, such as `ppo`, to the values that each option sets."""
    label: str = "run"
    """This begins the sweep's default name. It is usually the name of the sweep file."""
    detour: Params = field(default_factory=dict)
    """These are fallback values of searched keys, for user code that fails on the first setting."""
    given: ExplicitKeys = field(default_factory=ExplicitKeys)
    shapes: dict[str, Params] = field(default_factory=dict)
    """This maps each value of `model.init` to the config values that its weights require."""
    links: Interpolations = field(default_factory=dict)
    """These are the interpolations that depend on a searched key."""
    script: RLlibScript | None = None
    """This describes the RLlib config that `rllib.config` names, if it is set."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """These messages tell the user which of the keys that they set have no effect."""
    pinned_location: Params = field(default_factory=dict, compare=False)
    """These are the `name` and `output_dir` that a command to resume must state.

    The same command might give other values the next time, for example with `${now:}`.
    """
    directions: tuple[str, ...] = field(default=(), compare=False)
    """This is "min" or "max" for each objective, if the user set `hydra.sweeper.direction`."""
    has_light_evaluation: bool = field(default=False, compare=False)
    """This is true if `with_light_evaluation` has set the `evaluation` keys."""
    secrets: Secrets = field(default_factory=dict, compare=False, repr=False)
    """These are the real values of the config's secret placeholders. They are never stored."""
    name_parts: list[list[Any]] = field(default_factory=list, compare=False)
    """If a command gives several sweeps one `name`, this lists them up to and including this one.

    Each entry holds the shared name, followed by the swept values of that sweep.
    """

    def with_light_evaluation(self) -> "SweepConfig":
        """Return this definition with fewer evaluation episodes in the search, if it retrains.

        The finals then do the precise measuring. Nothing changes if the user set an `evaluation`
        key.
        """
        is_unset = all(keys.get(self.config, key) == DEFAULTS[key] for key in _LIGHT_EVALUATION)
        is_given = any(key.partition(".")[0] == "evaluation" for key in self.given.keys)
        if is_given or not (is_unset and self.retrains):
            return self
        config = keys.with_values(self.config, _LIGHT_EVALUATION)
        return dataclasses.replace(self, config=config, has_light_evaluation=True)

    @functools.cached_property
    def searched(self) -> Space:
        """Return the search space without `seed`: the keys in which two settings can differ."""
        return setting_of(self.space)

    @functools.cached_property
    def points(self) -> list[Params] | None:
        """Return every trial's searched values if they form a grid, or None if they are sampled."""
        only_listed_seeds = not self.searched and not self._draws_seeds
        if self.config.search.sampler == "grid" or only_listed_seeds:
            return grid(self.space)
        return None

    @property
    def is_replicated(self) -> bool:
        """Return whether `seed` is swept, so that trials are replicates of a setting by seed.

        A setting is the values of all other searched keys.
        """
        return self.searched != self.space

    def replicates(self, number: int) -> list[Params]:
        """Return the seed parameter of each trial of the setting whose first trial is `number`.

        Every setting gets each listed seed. From a range of seeds, each setting gets one at random.
        If `seed` is not swept, the result is one empty mapping.
        """
        if self._draws_seeds:
            seeds = self.space["seed"]
            assert isinstance(seeds, Range)
            random = np.random.default_rng([self.config.seed, number])
            return [{"seed": int(random.integers(int(seeds.low), int(seeds.high) + 1))}]
        return grid({key: self.space[key] for key in self.space if key not in self.searched})

    @property
    def trials(self) -> int:
        """Return the number of trials in the search, rounded up to give each setting all seeds."""
        if self.points:
            return len(self.points)
        budget, seeds = self.config.budget, len(self.replicates(0))
        usual = DEFAULT_TRIALS_WITH_DEADLINE if budget.deadline else DEFAULT_TRIALS
        return seeds * math.ceil((budget.trials or usual) / seeds)

    @property
    def has_finals(self) -> bool:
        """Return whether the sweep ends with finals, which judge its winner on unseen traffic.

        Unless `finals.enabled` is set, it does if it has several trials or fine-tunes.
        """
        enabled = self.config.finals.enabled
        return self.trials > 1 or self.finetunes if enabled is None else enabled

    @property
    def finetunes(self) -> bool:
        """Return whether the search is followed by the fine-tuning of its best weights."""
        return self.config.finetune.episodes > 0

    @property
    def retrains(self) -> bool:
        """Return whether the finals train the best settings again on new seeds.

        A sweep that fine-tunes delivers one policy, so its finals judge those very weights instead.
        """
        return self.has_finals and not self.finetunes

    @property
    def interim_seeds(self) -> list[int]:
        """Return the numbers of training seeds after which the finals may stop, in rising order.

        The finals train the best settings again on new seeds. The last number is `finals.seeds`,
        and it is the only one if `finals.margin` is None.
        """
        finals = self.config.finals
        first = finals.seeds if finals.margin is None else min(_FIRST_INTERIM_SEEDS, finals.seeds)
        counts = [first]
        while counts[-1] < finals.seeds:
            counts.append(min(finals.seeds, round(_INTERIM_SEEDS_GROWTH * counts[-1])))
        return counts

    @functools.cached_property
    def budget(self) -> Budget:
        """Return the sweep's numbers of trials, steps and final trainings."""
        finals, seeds = self.config.finals, len(self.replicates(0))
        others = self.trials // seeds
        if self.points is None or self.defaults in map(setting_of, self.points):
            others -= 1
        finalists = min(finals.top or 1, others) + 1
        trainings = finalists * self.interim_seeds[0] if self.retrains else 0
        least, most = self._steps_range()
        shortest = least if least < most else None
        return Budget(self.trials, most, trainings, seeds, shortest, self.config.finetune.episodes)

    @functools.cached_property
    def defaults(self) -> Params:
        """Return the default setting: the value of each searched key if it were not searched."""
        return applicable(self.searched, {key: self._default(key) for key in self.searched})

    @property
    def first_setting(self) -> Params:
        """Return the first trial's setting: the first point of a grid, or else the defaults."""
        return setting_of(self.points[0]) if self.points else self.defaults

    def values(self, params: Params) -> Params:
        """Return the config values that a trial's searched values stand for.

        The option of a swept config group is replaced by the keys that it sets, and the
        interpolations that depend on a searched key are resolved and added.
        """
        values: Params = {}
        for group in sorted(params.keys() & self.presets.keys(), reverse=True):  # `model` wins.
            values |= self.presets[group][params[group]]
        values |= {key: value for key, value in params.items() if key not in self.presets}
        if not (self.links and params):
            return values
        if (cache_key := repr(params)) not in self._resolved_cache:
            links = {key: link for key, link in self.links.items() if key not in params}
            dependent_values = resolve_for_trial(links, self.config, values)
            self._resolved_cache[cache_key] = keys.concealed(dependent_values, self.secrets)[0]
        return values | self._resolved_cache[cache_key]

    @property
    def dependent_keys(self) -> list[str]:
        """Return the config keys whose values are interpolated from a searched key."""
        return [key for key in self.links if not keys.is_variable(key)]

    def trial_config(self, params: Params, seed: int | None = None) -> Config:
        """Return the whole config of a trial with these searched values.

        Pass `seed` for a training in the finals, which has a training seed of its own. Unless
        `scenario.priority` is set, it follows from the objective.
        """
        values = self.values(params if seed is None else params | {"seed": seed})
        values |= self.shapes.get(values.get("model.init", self.config.model.init) or "", {})
        config = keys.with_values(self.config, values)
        if isinstance(scenario := config.scenario, SignalsConfig) and scenario.objectives:
            scenario.priority = scenario.priority or priority_for(scenario.objectives[0])
        if self.script:
            config = self.script.applied_to(config, {*self.given.keys} - {*self.space} | {*values})
        if iterations := config.budget.iterations:
            config.budget.steps = iterations * self.steps_per_iteration(config)
            config.budget.iterations = None
        return config

    def is_in_effect(self, key: str) -> bool:
        """Return whether the base config's value of a key has an effect on the sweep's trainer.

        With `rllib.config`, a key of our own PPO has one only if the user has set it.
        """
        is_set = key in self.given.keys and key not in self.space
        return is_set or not keys.is_unused(key, self.config)

    def steps_per_iteration(self, config: Config) -> int:
        """Return how many steps a trial with this config samples in one training iteration."""
        if self.script:
            return self.script.steps_per_iteration(config.rllib.set)
        return config.ppo.train_batch_size

    @functools.cached_property
    def inits(self) -> list[str]:
        """Return each distinct `model.init`, the policy to start from, that a trial may have."""
        inits = (config.model.init for config in self.variants())
        return list(dict.fromkeys(filter(None, inits)))

    def with_episode_budget(self, episode_steps: int | None) -> "SweepConfig":
        """Return this definition with `budget.steps` computed from `budget.episodes`, if set.

        Args:
            episode_steps: The steps in one episode of the scenario, or None if that is not known.
        """
        if (episodes := self.config.budget.episodes) is None:
            return self
        if episode_steps is None:
            raise BadInput(
                "budget.episodes needs episodes of a known length, as those of signals are. "
                "Set budget.steps in its place."
            )
        steps = {_STEPS: max(2, round(episodes * episode_steps))}
        return dataclasses.replace(self, config=keys.with_values(self.config, steps))

    def variants(self) -> list[Config]:
        """Return the base config, and a config for each listed value and each end of a range.

        Each variant changes one searched key at a time.
        """
        return [self.trial_config(params) for params in [{}, *extremes(self.space)]]

    @functools.cached_property
    def baseline_config(self) -> Config:
        """Return the config for the baselines, the controllers that policies are compared with.

        It is the base config, plus a value for each searched key that goes to the user's code, such
        as `model.args.x`, because that code may need one. The value is the key's default, or its
        entry in `detour` if the user's code failed on the first setting.
        """
        values = self.defaults | self.detour
        return self.trial_config({k: v for k, v in values.items() if keys.is_user_key(k)})

    def identity(self, scenario_digest: str) -> dict[str, Any]:
        """Return, as JSON data, everything that must be equal for trials to be comparable.

        The scenario is identified by the digest of its contents, not by its path.
        """
        identity = {
            key: without_secret_keys(value)
            for key, value in keys.as_flat(self.config).items()
            if KEYS[key].role is not Role.INVOCATION and Trait.PATH not in KEYS[key].traits
        }
        del identity["search.space"]
        identity[CONTENTS] = scenario_digest[:16]
        identity |= {f"space of {k}": search_space.as_json(each) for k, each in self.space.items()}
        identity |= {f"presets of {group}": options for group, options in self.presets.items()}
        identity |= {f"interpolation of {key}": link for key, link in self.links.items()}
        return json.loads(json.dumps(identity))

    def name(self, scenario_name: str, scenario_digest: str, with_defaults: bool = False) -> str:
        """Return the sweep's name: the `name` key, or else its label, its scenario and a hash.

        An RLlib config that trains on the scenario is named too. The hash covers `identity`, except
        for keys with default values, so that a key added by a later release renames no sweep.
        `with_defaults` includes those keys too, to set this sweep apart from one that was begun
        under other defaults.
        """
        if self.config.name:
            return self.config.name
        defaults = DEFAULTS | _LIGHT_EVALUATION if self.has_light_evaluation else DEFAULTS
        chosen = self.identity(scenario_digest)
        if not with_defaults:
            chosen = {k: v for k, v in chosen.items() if k not in KEYS or v != defaults[k]}
        digest = hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()
        parts = [self.label, scenario_name]
        if self.config.rllib.config and not self.config.has_rllib_env:
            parts.append(self.config.rllib.name)
        return "-".join([*map(slug, parts), digest[:HASH_LENGTH]])

    def to_json(self) -> dict[str, Any]:
        """Return the definition as JSON data for definition.json. Secrets stay placeholders."""
        return {
            "config": keys.as_flat(self.config),
            "space": {key: search_space.as_json(each) for key, each in self.space.items()},
            "presets": self.presets,
            "shapes": self.shapes,
            "links": self.links,
            "script": self.script and dataclasses.asdict(self.script),
            "label": self.label,
            "given": dataclasses.asdict(self.given),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "SweepConfig":
        """Rebuild a definition from the data that `to_json` returned."""
        space = {key: search_space.from_json(fields) for key, fields in data["space"].items()}
        given = data["given"]
        changes = None if given["changes"] is None else tuple(given["changes"])
        return cls(
            keys.with_values(Config(), data["config"]),
            space,
            data["presets"],
            data["label"],
            given=ExplicitKeys(given["options"], tuple(given["keys"]), changes),
            shapes=data["shapes"],
            links=data["links"],
            script=data["script"] and RLlibScript(**data["script"]),
        )

    @functools.cached_property
    def _resolved_cache(self) -> dict[str, Params]:
        """Return the cache of resolved interpolations, keyed by the `repr` of a trial's params.

        Resolving is slow, and `SweepState` asks for the same trials again and again.
        """
        return {}

    @property
    def _draws_seeds(self) -> bool:
        """Return whether each setting gets one random seed from a range."""
        is_range = isinstance(self.space.get("seed"), Range)
        return is_range and self.config.search.sampler != "grid"

    def _steps_range(self) -> tuple[int, int]:
        """Return the lowest and the highest `budget.steps` that a trial may have."""
        lengths = {_STEPS, _ITERATIONS} & {*self.space, *self.links}
        ends = extremes(self.space) if lengths or self.config.budget.iterations else []
        configs = [self.trial_config(end) for end in ends if lengths <= self.values(end).keys()]
        steps = [config.budget.steps for config in configs or [self.config]]
        return min(steps), max(steps)

    def _default(self, key: str) -> Any:
        """Return a searched key's default value, or the first option of a swept group."""
        if key in self.presets:
            return next(iter(self.presets[key]))
        if self.script and key in self.script.defaults:
            return self.script.defaults[key]
        if self.script and key.startswith("ppo."):  # Our default never applies to an RLlib config.
            return self.space[key].typical()
        try:
            return keys.get(self.config, key)
        except KeyError:  # Only the user's code knows its own default.
            return self.space[key].typical()


def setting_of(params: Params) -> Params:
    """Return a trial's setting: its searched values without the seed, which replicates share."""
    return {key: value for key, value in params.items() if keys.role_of(key) is not Role.REPLICATE}


def slug(text: str) -> str:
    """Return the text as a short name that is safe to use in a folder's name."""
    return re.sub(r"[^\w.=]+", "_", text).strip("_.")[:40] or "sweep"


def numbered(words: list[str], seen: Counter[str]) -> str:
    """Join the words into a name, with a suffix such as `-2` if the name has been used before.

    This counts the name in `seen`.
    """
    name = "-".join(words)
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}-{seen[name]}"
