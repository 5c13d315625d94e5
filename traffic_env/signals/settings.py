"""What a user can choose about signal control."""

from collections.abc import Collection
from dataclasses import dataclass

from traffic_env.errors import ScenarioError, check_limits
from traffic_env.signals.observations import OBSERVATIONS
from traffic_env.signals.rewards import REWARDS

_LIMITS = {
    "decision_s": (0.1, 300),
    "yellow_s": (0.1, 30),
    "min_green_s": (1, 300),
    "max_green_s": (1, 3600),
    "max_red_s": (10, 3600),
    "reach_m": (10, 2000),
}
_CHOICES: dict[str, Collection[str]] = {
    "observation": OBSERVATIONS,
    "reward": REWARDS,
    "switching": ("program", "uniform"),
    "phase_order": ("free", "cyclic"),
}


@dataclass
class SignalSettings:
    lights: list[str] | None = None
    """The ids of the lights to control. The others keep their programs."""
    decision_s: float = 4.0
    yellow_s: float | None = None
    """Replaces the network's own yellow times."""
    min_green_s: float | None = None
    """Replaces each phase's `minDur`, and the 5 s of phases that have none."""
    max_red_s: float = 120.0
    """The longest that anyone waits at a red light."""
    reach_m: float = 150.0
    """How far upstream of a light its sensors see."""
    observation: str = "arrivals"
    reward: str = "log_delay"
    switching: str = "program"
    """Or `uniform`, where every link gets its light's longest all-red."""
    phase_order: str = "free"
    """Or `cyclic`: greens follow in the program's order."""
    max_green_s: float | None = None
    """The longest that a green lasts while someone waits at red."""

    def check(self) -> None:
        check_limits(self, _LIMITS)
        for key, known in _CHOICES.items():
            if (value := getattr(self, key)) not in known:
                raise ScenarioError(f"{key} is '{value}', but must be one of {', '.join(known)}.")
        if (self.min_green_s or 0) >= self.max_red_s:
            raise ScenarioError(
                f"min_green_s is {self.min_green_s:g}, so others would wait longer than "
                f"max_red_s={self.max_red_s:g}. Lower the one or raise the other."
            )
        if self.max_green_s and (self.min_green_s or 0) > self.max_green_s:
            raise ScenarioError(
                f"max_green_s is {self.max_green_s:g}, below min_green_s={self.min_green_s:g}. "
                "Raise the one or lower the other."
            )
        if self.switching == "uniform" and (self.phase_order == "cyclic" or self.max_green_s):
            raise ScenarioError(
                "switching is uniform, which knows no phase order and no maximum green. "
                "Set switching=program."
            )
        if self.lights is not None and not self.lights:
            raise ScenarioError("lights is empty. Name some lights, or leave it unset for all.")
