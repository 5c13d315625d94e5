"""This module defines and checks the settings of signal control."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from traffic_env.errors import ScenarioError, check_limits
from traffic_env.signals.observations import OBSERVATIONS, split_observation
from traffic_env.signals.plugins import Target, is_plugin
from traffic_env.signals.priority import check_priority

REWARDS = ("delay", "log_delay", "queue", "delay_change")
"""The names of the built-in rewards, which the module `rewards` defines."""
_LIMITS = {
    "decision_s": (0.1, 300),
    "yellow_s": (0.1, 30),
    "min_green_s": (1, 300),
    "max_green_s": (1, 3600),
    "max_red_s": (10, 3600),
    "reach_m": (10, 2000),
}
_CHOICES: dict[str, Collection[str]] = {
    "switching": ("program", "uniform"),
    "phase_order": ("free", "cyclic"),
}


@dataclass
class SignalSettings:
    """SignalSettings chooses the lights, their safety rules, their observation and their reward.

    Each field is a keyword of the constructor, and has the name of its `scenario.*` key.
    """

    lights: list[str] | None = None
    """The ids of the lights to control, or None for all. The others keep their programs."""
    decision_s: float = 4.0
    """The time between two decisions."""
    yellow_s: float | None = None
    """If set, this replaces the network's own yellow times."""
    min_green_s: float | None = None
    """If set, this replaces each phase's `minDur`, and the 5 s of phases that have none."""
    max_red_s: float = 120.0
    """The longest that anyone waits at a red light."""
    reach_m: float = 150.0
    """How far upstream of a light its sensors detect vehicles."""
    observation: Target | tuple[str, Target] = "arrivals"
    """A built-in set of features, a plug-in, or both: `SET+module:name` or `(SET, plug-in)`."""
    reward: Target = "log_delay"
    """The name of a built-in reward, or a plug-in."""
    switching: str = "program"
    """`program` keeps the program's transitions. `uniform` gives every link the longest all-red."""
    phase_order: str = "free"
    """`free` allows greens in any order. With `cyclic`, they follow the program's order."""
    max_green_s: float | None = None
    """The longest that a green lasts while someone waits at red."""
    observation_args: dict[str, Any] = field(default_factory=dict)
    """The keywords of the observation's plug-in. Built-in features ignore them."""
    reward_args: dict[str, Any] = field(default_factory=dict)
    """The keywords of the reward's plug-in. Built-in rewards ignore them."""
    priority: dict[str, Any] = field(default_factory=dict)
    """As how many vehicles one of a class counts in rewards, features and baselines.

    The key `person` gives the weight that each person on board after the first adds.
    """

    def check(self) -> None:
        """Check that the settings can be used together.

        Raises:
            ScenarioError: A setting is out of range, or contradicts another.
        """
        check_limits(self, _LIMITS)
        for key, known in _CHOICES.items():
            if (value := getattr(self, key)) not in known:
                raise ScenarioError(f"{key} is '{value}', but must be one of {', '.join(known)}.")
        base, own = split_observation(self.observation)
        if is_plugin(base):
            raise ScenarioError(
                f"observation is '{self.observation}'. To add features, write one built-in set and "
                f"then one plug-in, as in {own if own in OBSERVATIONS else 'arrivals'}+{base}."
            )
        _check_built_in("observation", base, OBSERVATIONS)
        _check_built_in("reward", None if is_plugin(self.reward) else self.reward, REWARDS)
        check_priority(self.priority)
        if (self.min_green_s or 0) >= self.max_red_s:
            raise ScenarioError(
                f"min_green_s is {self.min_green_s:g}, so others would wait longer than "
                f"max_red_s={self.max_red_s:g}. Lower min_green_s or raise max_red_s."
            )
        if self.max_green_s and (self.min_green_s or 0) > self.max_green_s:
            raise ScenarioError(
                f"max_green_s is {self.max_green_s:g}, below min_green_s={self.min_green_s:g}. "
                "Raise max_green_s or lower min_green_s."
            )
        if self.switching == "uniform" and (self.phase_order == "cyclic" or self.max_green_s):
            raise ScenarioError(
                "switching is uniform, which supports neither phase_order=cyclic nor max_green_s. "
                "Set switching=program."
            )
        if self.lights is not None and not self.lights:
            raise ScenarioError("lights is empty. Name some lights, or leave it unset for all.")


def _check_built_in(key: str, name: object, known: Collection[str]) -> None:
    if name is not None and name not in known:
        raise ScenarioError(
            f"{key} is '{name}', but must be one of {', '.join(known)}, or your own as module:name."
        )
