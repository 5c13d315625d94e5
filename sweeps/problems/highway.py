"""Automated cars on the highway as a problem."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sweeps.config.schema import HighwayConfig
from sweeps.problems.measured import objective_of
from sweeps.problems.objective import Limit, Objective
from sweeps.problems.own.files import OwnFiles
from sweeps.problems.protocol import Act, Inspection, Scores, at_random
from sweeps.problems.rivals import NothingToTune
from sweeps.problems.sumo import SumoProblem
from traffic_env.highway.env import HighwayEnv, HighwayMeasures, existing, rehearsed
from traffic_env.highway.road import automated_ids, highway_scenario
from traffic_env.simulator import Backend, Follow


@dataclass(frozen=True)
class HighwayProblem(SumoProblem[HighwayConfig], NothingToTune):
    baselines = ("existing",)
    steps_per_episode = None
    controllers = ("existing", "random")

    def __post_init__(self) -> None:
        objective_of(self.config, HighwayMeasures)

    @property
    def objective(self) -> Objective:
        chosen = objective_of(self.config, HighwayMeasures)
        safe = () if "collisions" in self.config.limits else (Limit("collisions", 0.0),)
        return replace(chosen, limits=(*safe, *chosen.limits), existing="SUMO's own drivers")

    @classmethod
    def load(cls, config: HighwayConfig, own: OwnFiles) -> "HighwayProblem":
        return cls(config, own, highway_scenario(config))

    def unlike_existing(self, config: HighwayConfig) -> list[str]:
        phrases = []
        if config.acceleration_mps2 != HighwayConfig.acceleration_mps2:
            phrases.append(f"accelerations of at most {config.acceleration_mps2:g} m/s²")
        if not config.safe_speed:
            phrases.append("no check on a safe speed")
        return phrases

    def pack(self, root: Path, folder: str) -> dict[str, Any]:
        return {}

    def inspect(self, follow: Follow | None = None) -> Inspection:
        config, (today, end_s) = self.config, rehearsed(self.scenario, follow)
        automated, warnings = len(automated_ids(config)), []
        is_whole = end_s == self.scenario.end_s
        which = f"of which {automated:,} automated" if is_whole else f"by {end_s:.10g} s"
        if today.collisions:
            warnings.append(
                f"SUMO's own drivers collide {today.collisions} times here, and a policy cannot "
                "win with any collision. A shorter scenario.step_s or less traffic may help."
            )
        summary = (
            f"{config.length_m:,g} m with {config.lanes} lane{'' if config.lanes == 1 else 's'}, "
            f"{today.vehicles:,} vehicles {which}, {config.episode_steps:,} steps an episode"
        )
        details = {
            "begin": 0,
            "end": self.scenario.end_s,
            "step_s": config.step_s,
            "episode_steps": config.episode_steps,
            "demand": {"vehicles": today.vehicles, "automated": automated},
            "existing": today.as_dict(),
            "lights": [],
            "skipped": [],
        }
        source, steps = self.scenario.source, config.episode_steps
        return Inspection(source, summary, tuple(warnings), details, steps)

    def make_env(self, index: int = 0) -> HighwayEnv:
        return HighwayEnv(self.config, scenario=self.scenario, measure=False)

    def score(self, controller: str | Act, seed: int) -> Scores:
        if controller == "existing":
            return existing(self.scenario, seed).as_dict()
        with self._measured_env() as env:
            choose = at_random(env.spaces, seed) if isinstance(controller, str) else controller
            return env.run(choose, seed).as_dict()

    def _measured_env(self, backend: Backend = "auto", options: Sequence[str] = ()) -> HighwayEnv:
        return HighwayEnv(
            self.config, scenario=self.scenario, backend=backend, sumo_options=options
        )
