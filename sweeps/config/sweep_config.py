"""A sweep as the user defined it: typed, checked, and independent of any cluster."""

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

from sweeps.config.interpolation import Interpolations, resolved
from sweeps.config.keys import (
    DEFAULTS,
    KEYS,
    as_flat,
    concealed,
    get,
    is_user_key,
    is_variable,
    role_of,
    with_values,
)
from sweeps.config.schema import Config, Role, Trait
from sweeps.config.search_space import (
    Params,
    Range,
    Space,
    applicable,
    as_json,
    extremes,
    from_json,
    grid,
)
from sweeps.config.secrets import Secrets, without_secret_keys
from sweeps.errors import BadInput

DEFAULT_TRIALS = 20
"""For a range that is swept with no budget.trials."""
TRIALS_BY_A_DEADLINE = 1000
"""The same, where the time decides."""
CONTENTS = "scenario contents"
"""The entry of an identity that stands for the scenario's files."""
HASH_LENGTH = 6
FIRST_LOOK = 3
"""The training seeds after which the finals first ask whether they know."""
_LOOKS_GROW_BY = 1.6
_STEPS = "budget.steps"
_LIGHT_EVALUATION = {"evaluation.count": 3, "evaluation.episodes": 1}


@dataclass(frozen=True)
class ExplicitKeys:
    """What the user wrote, on the command line or in their own files. All else is a default."""

    options: dict[str, str] = field(default_factory=dict)
    """The option chosen in each config group."""
    keys: tuple[str, ...] = ()
    """The keys that were set, searched or pinned."""
    changes: tuple[str, ...] | None = None
    """With `extends`, the paths and options that were written on top of the earlier sweep."""


@dataclass(frozen=True)
class Budget:
    trials: int
    steps: int
    """Of each trial, or of the longest where they are searched."""
    finals: int
    """The trainings of the finals, as far as is known."""
    seeds: int = 1
    """The trials of each setting."""
    least_steps: int | None = None
    """Of the shortest trial, where that differs."""

    @property
    def typical_steps(self) -> int:
        """Of a trial whose values are not known yet."""
        return (self.steps + (self.least_steps or self.steps)) // 2

    def steps_of(self, params: Params) -> int:
        return int(params.get(_STEPS, self.steps))


def setting_of(params: Params) -> Params:
    """A trial's values without its seed, which is what its replicates share."""
    return {key: value for key, value in params.items() if role_of(key) is not Role.REPLICATE}


@dataclass(frozen=True)
class SweepConfig:
    config: Config
    space: Space = field(default_factory=dict)
    presets: dict[str, dict[str, Params]] = field(default_factory=dict)
    """For a swept config group, what each option sets."""
    label: str = "run"
    detour: Params = field(default_factory=dict)
    """Searched values that the user's code runs with, where it fails with the first trial's."""
    given: ExplicitKeys = field(default_factory=ExplicitKeys)
    shapes: dict[str, Params] = field(default_factory=dict)
    """For each value of `model.init`, the keys that its weights fix."""
    links: Interpolations = field(default_factory=dict)
    """The interpolations that follow a searched key."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """On what the user wrote that has no effect."""
    pinned_location: Params = field(default_factory=dict, compare=False)
    """The `name` and `output_dir` that the same command may not give again, as with `${now:}`."""
    direction: str | None = field(default=None, compare=False)
    """The way in which the user's Hydra sweeper expects the objective to be better."""
    has_light_evaluation: bool = field(default=False, compare=False)
    """Its `evaluation.*` are the defaults of a sweep with finals."""
    secrets: Secrets = field(default_factory=dict, compare=False, repr=False)
    """The values behind the config's placeholders. They are never stored."""
    name_parts: list[list[Any]] = field(default_factory=list, compare=False)
    """Where one command gives several named sweeps: the name and values of each, up to this one."""

    def with_light_evaluation(self) -> "SweepConfig":
        """Where finals do the measuring, the search takes fewer episodes unless told otherwise."""
        is_unset = all(get(self.config, key) == DEFAULTS[key] for key in _LIGHT_EVALUATION)
        is_given = any(key.partition(".")[0] == "evaluation" for key in self.given.keys)
        if is_given or not (is_unset and self.has_finals):
            return self
        config = with_values(self.config, _LIGHT_EVALUATION)
        return dataclasses.replace(self, config=config, has_light_evaluation=True)

    @functools.cached_property
    def searched(self) -> Space:
        """The part of the space in which one setting differs from another."""
        return setting_of(self.space)

    @functools.cached_property
    def points(self) -> list[Params] | None:
        """The trials' values, where they are known beforehand."""
        only_listed_seeds = not self.searched and not self._draws_seeds
        if self.config.search.sampler == "grid" or only_listed_seeds:
            return grid(self.space)
        return None

    @property
    def is_replicated(self) -> bool:
        return self.searched != self.space

    def replicates(self, number: int) -> list[Params]:
        """The seeds of the setting whose first trial has this number.

        Every setting gets each listed seed. From a range, each gets one at random.
        """
        if self._draws_seeds:
            seeds = self.space["seed"]
            assert isinstance(seeds, Range)
            random = np.random.default_rng([self.config.seed, number])
            return [{"seed": int(random.integers(int(seeds.low), int(seeds.high) + 1))}]
        return grid({key: self.space[key] for key in self.space if key not in self.searched})

    @property
    def trials(self) -> int:
        if self.points:
            return len(self.points)
        budget, seeds = self.config.budget, len(self.replicates(0))
        usual = TRIALS_BY_A_DEADLINE if budget.deadline else DEFAULT_TRIALS
        return seeds * math.ceil((budget.trials or usual) / seeds)

    @property
    def has_finals(self) -> bool:
        enabled = self.config.finals.enabled
        return self.trials > 1 if enabled is None else enabled

    @property
    def interim_seed_counts(self) -> list[int]:
        """The numbers of training seeds at which the finals may stop."""
        finals = self.config.finals
        interim_seed_counts = [
            finals.seeds if finals.margin is None else min(FIRST_LOOK, finals.seeds)
        ]
        while interim_seed_counts[-1] < finals.seeds:
            interim_seed_counts.append(
                min(finals.seeds, round(_LOOKS_GROW_BY * interim_seed_counts[-1]))
            )
        return interim_seed_counts

    @functools.cached_property
    def budget(self) -> Budget:
        finals, seeds = self.config.finals, len(self.replicates(0))
        others = self.trials // seeds
        if self.points is None or self.defaults in map(setting_of, self.points):
            others -= 1
        trainings = (
            (min(finals.top or 1, others) + 1) * self.interim_seed_counts[0]
            if self.has_finals
            else 0
        )
        least, most = self._steps_range()
        return Budget(self.trials, most, trainings, seeds, least if least < most else None)

    @functools.cached_property
    def defaults(self) -> Params:
        """The searched keys' values when nothing is tuned."""
        return applicable(self.searched, {key: self._default(key) for key in self.searched})

    @property
    def first_setting(self) -> Params:
        return setting_of(self.points[0]) if self.points else self.defaults

    def values(self, params: Params) -> Params:
        """`params` as config keys, with each preset spelled out and the keys that follow them."""
        values: Params = {}
        for group in sorted(params.keys() & self.presets.keys(), reverse=True):  # `model` last.
            values |= self.presets[group][params[group]]
        values |= {key: value for key, value in params.items() if key not in self.presets}
        if not (self.links and params):
            return values
        if (known := repr(params)) not in self._followed:
            links = {key: link for key, link in self.links.items() if key not in params}
            dependent_keys = resolved(links, self.config, values)
            self._followed[known] = concealed(dependent_keys, self.secrets)[0]
        return values | self._followed[known]

    @property
    def dependent_keys(self) -> list[str]:
        return [key for key in self.links if not is_variable(key)]

    def trial_config(self, params: Params, seed: int | None = None) -> Config:
        """`seed` is that of a training in the finals."""
        values = self.values(params if seed is None else params | {"seed": seed})
        values |= self.shapes.get(values.get("model.init", self.config.model.init) or "", {})
        return with_values(self.config, values)

    @functools.cached_property
    def inits(self) -> list[str]:
        """Every value of `model.init` that a trial may have."""
        inits = (config.model.init for config in self.variants())
        return list(dict.fromkeys(filter(None, inits)))

    def sized(self, episode_steps: int | None) -> "SweepConfig":
        """With the `budget.steps` that `budget.episodes` comes to."""
        if (episodes := self.config.budget.episodes) is None:
            return self
        if episode_steps is None:
            raise BadInput(
                "budget.episodes needs episodes of a known length, as those of signals are. "
                "Set budget.steps in its place."
            )
        steps = {_STEPS: max(2, round(episodes * episode_steps))}
        return dataclasses.replace(self, config=with_values(self.config, steps))

    def variants(self) -> list[Config]:
        """The config with every listed value and both ends of every range, one key at a time."""
        return [self.trial_config(params) for params in [{}, *extremes(self.space)]]

    @functools.cached_property
    def baseline_config(self) -> Config:
        """The user's code may need a value for each of its keys that is searched."""
        values = self.defaults | self.detour
        return self.trial_config({key: value for key, value in values.items() if is_user_key(key)})

    def identity(self, scenario_digest: str) -> dict[str, Any]:
        """All that makes its trials comparable. The scenario counts by contents, not by path."""
        identity = {
            key: without_secret_keys(value)
            for key, value in as_flat(self.config).items()
            if KEYS[key].role is not Role.INVOCATION and Trait.PATH not in KEYS[key].traits
        }
        del identity["search.space"]
        identity[CONTENTS] = scenario_digest[:16]
        for key, dimension in self.space.items():
            identity[f"space of {key}"] = as_json(dimension)
        identity |= {f"presets of {group}": options for group, options in self.presets.items()}
        identity |= {f"interpolation of {key}": link for key, link in self.links.items()}
        return json.loads(json.dumps(identity))

    def name(self, scenario_name: str, scenario_digest: str, with_defaults: bool = False) -> str:
        """Defaults stay out of the hash, so that a key added by a later release renames nothing.

        `with_defaults` sets a sweep apart from one that was begun under other defaults.
        """
        if self.config.name:
            return self.config.name
        defaults = DEFAULTS | _LIGHT_EVALUATION if self.has_light_evaluation else DEFAULTS
        chosen = {
            key: value
            for key, value in self.identity(scenario_digest).items()
            if with_defaults or key not in KEYS or value != defaults[key]
        }
        digest = hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()
        return f"{slug(self.label)}-{slug(scenario_name)}-{digest[:HASH_LENGTH]}"

    def to_json(self) -> dict[str, Any]:
        return {
            "config": as_flat(self.config),
            "space": {key: as_json(dimension) for key, dimension in self.space.items()},
            "presets": self.presets,
            "shapes": self.shapes,
            "links": self.links,
            "label": self.label,
            "given": dataclasses.asdict(self.given),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "SweepConfig":
        space = {key: from_json(fields) for key, fields in data["space"].items()}
        given, changes = data["given"], data["given"]["changes"]
        return cls(
            with_values(Config(), data["config"]),
            space,
            data["presets"],
            data["label"],
            given=ExplicitKeys(
                given["options"], tuple(given["keys"]), None if changes is None else tuple(changes)
            ),
            shapes=data["shapes"],
            links=data["links"],
        )

    @functools.cached_property
    def _followed(self) -> dict[str, Params]:
        """Resolving is slow, and the account asks for the same trials again and again."""
        return {}

    @property
    def _draws_seeds(self) -> bool:
        is_range = isinstance(self.space.get("seed"), Range)
        return is_range and self.config.search.sampler != "grid"

    def _steps_range(self) -> tuple[int, int]:
        ends = extremes(self.space) if _STEPS in (*self.space, *self.links) else []
        configs = [self.trial_config(end) for end in ends if _STEPS in self.values(end)]
        steps = [config.budget.steps for config in configs or [self.config]]
        return min(steps), max(steps)

    def _default(self, key: str) -> Any:
        if key in self.presets:
            return next(iter(self.presets[key]))
        try:
            return get(self.config, key)
        except KeyError:  # Only the user's code knows its own default.
            return self.space[key].typical()


def slug(text: str) -> str:
    return re.sub(r"[^\w.=]+", "_", text).strip("_.")[:40] or "sweep"


def numbered(words: list[str], seen: Counter[str]) -> str:
    name = "-".join(words)
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}-{seen[name]}"
