"""This module defines and checks the highway's settings."""

import math
from dataclasses import dataclass

from traffic_env.errors import ScenarioError, check_limits

SHORTEST_SECTION_M = 100
DRIVERS_ACCELERATION_MPS2 = 2.6
"""The highest acceleration of SUMO's default car."""
ENTRY_SPEEDS = ("max", "avg")

_LIMITS = {
    "length_m": (3 * SHORTEST_SECTION_M, 50_000),
    "lanes": (1, 8),
    "speed_mps": (5, 50),
    "on_ramp_m": (SHORTEST_SECTION_M, 50_000),
    "off_ramp_m": (2 * SHORTEST_SECTION_M, 50_000),
    "ramp_length_m": (SHORTEST_SECTION_M, 5000),
    "ramp_speed_mps": (5, 50),
    "main_per_hour": (1, 30_000),
    "automated_share": (0.001, 1),
    "ramp_per_hour": (0, 5000),
    "exit_share": (0, 1),
    "step_s": (0.05, 1),
    "warmup_steps": (0, 1_000_000),
    "episode_steps": (1, 1_000_000),
    "decision_steps": (1, 100),
    "acceleration_mps2": (0.1, DRIVERS_ACCELERATION_MPS2),
}


@dataclass
class HighwaySettings:
    """HighwaySettings describes the road, its traffic, and what the automated cars see and do.

    Each field is a keyword of the constructor, and has the name of its `scenario.*` key.
    """

    length_m: float = 1500.0
    lanes: int = 3
    speed_mps: float = 30.0
    on_ramp_m: float = 500.0
    """Where the on-ramp joins, from the road's start."""
    off_ramp_m: float | None = 1000.0
    """Where the off-ramp leaves, or None for a road without one."""
    ramp_length_m: float = 250.0
    ramp_speed_mps: float = 20.0
    main_per_hour: float = 4800.0
    """The vehicles that enter at the highway's start, human and automated."""
    automated_share: float = 1 / 6
    """The fraction of `main_per_hour` that is automated."""
    ramp_per_hour: float = 450.0
    """The vehicles that enter by the on-ramp. All have human drivers."""
    exit_share: float = 0.25
    """The fraction of human drivers who take the off-ramp. Automated cars drive to the end."""
    step_s: float = 0.2
    warmup_steps: int = 200
    """The steps before the episode's own, in which SUMO drives every car."""
    episode_steps: int = 1500
    acceleration_mps2: float = 1.0
    """The largest acceleration or deceleration that an action can ask for."""
    safe_speed: bool = True
    """Whether SUMO brakes an automated car that would otherwise be too fast to stay safe."""
    entry_speed: str = "max"
    """SUMO's `departSpeed`: `max` or `avg`.

    With `max`, a busy entrance jams by itself, at about 1,400 vehicles an hour in a lane. With
    `avg`, the entrance takes as many vehicles as the road does.
    """
    decision_steps: int = 1
    """The number of SUMO's steps from one decision to the next."""
    sees_merge: bool = False
    """Whether a car also observes the road up to the merge, and the traffic on the on-ramp."""
    shared_reward: bool = False
    """Whether all cars get the same reward, for the vehicles that get through the merge."""

    @property
    def duration_s(self) -> float:
        """Return the simulated time of an episode, including its warm-up."""
        return round((self.warmup_steps + self.episode_steps) * self.step_s, 3)

    @property
    def due_per_s(self) -> float:
        """Return the demand in vehicles a second, on the main road and the ramp together."""
        return (self.main_per_hour + self.ramp_per_hour) / 3600

    @property
    def decisions(self) -> int:
        """Return the number of decisions in an episode. The last one may last fewer steps."""
        return math.ceil(self.episode_steps / self.decision_steps)

    def check(self) -> None:
        """Check that the road can be built and simulated.

        Raises:
            ScenarioError: A setting is out of range, or the ramps lie too close to each other or to
                the road's end.
        """
        check_limits(self, _LIMITS)
        if self.entry_speed not in ENTRY_SPEEDS:
            raise ScenarioError(
                f"entry_speed is {self.entry_speed!r}, but must be {' or '.join(ENTRY_SPEEDS)}."
            )
        if self.off_ramp_m is None:
            if self.length_m - self.on_ramp_m < SHORTEST_SECTION_M:
                raise ScenarioError(
                    f"on_ramp_m is {self.on_ramp_m:g} and length_m {self.length_m:g}. The road "
                    f"must go on for {SHORTEST_SECTION_M} m or more beyond the ramp."
                )
        elif min(self.off_ramp_m - self.on_ramp_m, self.length_m - self.off_ramp_m) < (
            SHORTEST_SECTION_M
        ):
            raise ScenarioError(
                f"on_ramp_m, off_ramp_m and length_m are {self.on_ramp_m:g}, {self.off_ramp_m:g} "
                f"and {self.length_m:g}. Each must lie {SHORTEST_SECTION_M} m or more beyond the "
                "one before."
            )
        if abs(self.step_s * 1000 - round(self.step_s * 1000)) > 1e-6:
            raise ScenarioError(f"step_s is {self.step_s}, but SUMO counts whole milliseconds.")
