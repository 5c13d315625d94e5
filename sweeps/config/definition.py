"""A sweep as the user defined it: typed, checked, and independent of any cluster."""

import dataclasses
import functools
import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Any

from sweeps.config.keys import DEFAULTS, KEYS, as_flat, get, is_users, with_values
from sweeps.config.schema import Config
from sweeps.config.space import Choice, Interval, Params, Space, extremes, grid

DEFAULT_TRIALS = 20
"""For a range that is swept with no budget.trials."""

_PER_INVOCATION = (
    *("name", "output_dir", "budget.trials", "budget.minutes"),
    *("cluster.", "tracking.", "finals."),
)


def changes_trials(key: str) -> bool:
    """Whether trials run under different values of the key cannot be compared as one sweep's."""
    return not key.startswith(_PER_INVOCATION)


@dataclass(frozen=True)
class Definition:
    config: Config
    space: Space = field(default_factory=dict)
    presets: dict[str, dict[str, Params]] = field(default_factory=dict)
    """For a swept config group, what each option sets."""
    label: str = "run"
    detour: Params = field(default_factory=dict)
    """Searched values that the user's code runs with, where it fails with the first trial's."""

    @functools.cached_property
    def points(self) -> list[Params] | None:
        """The trials' values, where they are known beforehand."""
        return grid(self.space) if self.config.search.sampler == "grid" or not self.space else None

    @property
    def trials(self) -> int:
        points = self.points
        return len(points) if points else self.config.budget.trials or DEFAULT_TRIALS

    @property
    def has_finals(self) -> bool:
        enabled = self.config.finals.enabled
        return self.trials > 1 if enabled is None else enabled

    @property
    def budget(self) -> dict[str, int]:
        """The trials, the steps of each, and the trainings that the finals take at most."""
        finals = self.config.finals
        others = self.trials - (self.points is None or self.defaults in self.points)
        trainings = self.has_finals * (min(finals.top, others) + 1) * finals.seeds
        return {"trials": self.trials, "steps": self.config.budget.steps, "finals": trainings}

    @property
    def defaults(self) -> Params:
        """The searched keys' values when nothing is tuned."""
        return {key: self._default(key) for key in self.space}

    def values(self, params: Params) -> Params:
        """`params` as config keys, with each preset spelled out."""
        values: Params = {}
        for group in sorted(params.keys() & self.presets.keys(), reverse=True):  # `model` last.
            values |= self.presets[group][params[group]]
        return values | {key: value for key, value in params.items() if key not in self.presets}

    def trial_config(self, params: Params) -> Config:
        return with_values(self.config, self.values(params))

    def variants(self) -> list[Config]:
        """The config with every listed value and both ends of every range, one key at a time."""
        return [self.trial_config(params) for params in [{}, *extremes(self.space)]]

    @property
    def baseline_config(self) -> Config:
        """The user's code may need a value for each of its keys that is searched."""
        values = self.defaults | self.detour
        return self.trial_config({key: value for key, value in values.items() if is_users(key)})

    def identity(self, scenario_digest: str) -> dict[str, Any]:
        """All that makes its trials comparable. The scenario counts by contents, not by path."""
        identity = {
            key: value for key, value in as_flat(self.config).items() if changes_trials(key)
        }
        identity.pop("scenario.sumocfg", None)
        del identity["search.space"]
        identity["scenario contents"] = scenario_digest[:16]
        for key, dimension in self.space.items():
            identity[f"space of {key}"] = dataclasses.asdict(dimension)
        identity |= {f"presets of {group}": options for group, options in self.presets.items()}
        return json.loads(json.dumps(identity))

    def name(self, scenario_name: str, scenario_digest: str) -> str:
        if self.config.name:
            return self.config.name
        # Defaults stay out of the hash, so a key added by a later release renames no sweep.
        chosen = {
            key: value
            for key, value in self.identity(scenario_digest).items()
            if key not in KEYS or value != DEFAULTS[key]
        }
        digest = hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()
        return f"{slug(self.label)}-{slug(scenario_name)}-{digest[:6]}"

    def _default(self, key: str) -> Any:
        if key in self.presets:
            return next(iter(self.presets[key]))
        try:
            return get(self.config, key)
        except KeyError:  # Only the user's code knows its own default.
            return self.space[key].typical()

    def to_json(self) -> dict[str, Any]:
        space = {key: dataclasses.asdict(dimension) for key, dimension in self.space.items()}
        config = as_flat(self.config)
        return {"config": config, "space": space, "presets": self.presets, "label": self.label}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Definition":
        space: Space = {
            key: Choice(**fields) if "values" in fields else Interval(**fields)
            for key, fields in data["space"].items()
        }
        return cls(with_values(Config(), data["config"]), space, data["presets"], data["label"])


def slug(text: str) -> str:
    return re.sub(r"[^\w.=]+", "_", text).strip("_.")[:40] or "sweep"
