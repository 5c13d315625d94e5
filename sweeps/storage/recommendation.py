"""This module defines the recommendation in `result.json`: which controller to deploy, and why."""

from dataclasses import dataclass

from sweeps.problems import Scores

POLICY = "policy"
"""This is the name of the learned controller among the baselines, and also of its folder."""


@dataclass(frozen=True)
class ControllerSummary:
    """A ControllerSummary holds one controller's results on the finals' traffic seeds."""

    controller: str
    mean: float
    ci95: tuple[float, float] | None
    difference: float | None
    """Its mean minus that of today's control, which is the first baseline and has None here."""
    difference_ci95: tuple[float, float] | None
    vehicle_hours_saved: float | None
    """The vehicles' total delay in one episode under today's control, minus that under this one."""
    measures: Scores
    class_delay_s: dict[str, float]
    broken_limits: tuple[str, ...]
    """The measures whose limits it breaks."""
    tuning: str
    """A phrase for how long it was trained or tuned."""
    needs: str
    """A phrase for what it needs in order to run, such as "loop detectors"."""
    file: str | None
    """Its file or folder, relative to the run folder."""


@dataclass(frozen=True)
class Recommendation:
    """A Recommendation names the controller to deploy, and holds the evidence for it."""

    controller: str
    file: str | None
    reason: str
    """Three sentences: what to deploy, what it gains, and what gets worse."""
    notes: tuple[str, ...]
    """Further sentences, such as why a controller with a better mean is not the one."""
    episodes_to_decide: int | None
    """If another controller may be better, the `finals.episodes` that would probably tell."""
    controllers: tuple[ControllerSummary, ...]
    """All controllers, with the best mean first."""
