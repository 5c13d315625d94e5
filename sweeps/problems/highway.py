"""Automated cars on the highway as a problem."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeps.config.schema import ScenarioConfig
from sweeps.problems.own.files import OwnFiles
from sweeps.problems.protocol import Act, Objective, Scores, at_random
from sweeps.problems.sumo import SumoProblem
from traffic_env.highway.env import HighwayEnv, existing
from traffic_env.highway.road import automated_ids, highway_scenario
from traffic_env.simulator import Backend


@dataclass(frozen=True)
class HighwayProblem(SumoProblem):
    objective = Objective("delay_s", "min", forbidden="collisions", existing="SUMO's own drivers")
    baselines = ("existing",)
    controllers = ("existing", "random")
    policy_keys = ("kind", "step_s", "acceleration_mps2", "safe_speed")

    @classmethod
    def load(cls, config: ScenarioConfig, own: OwnFiles) -> "HighwayProblem":
        return cls(config, own, highway_scenario(config))

    def configured(self, config: ScenarioConfig) -> "HighwayProblem":
        return dataclasses.replace(self, config=config)

    def pack(self, root: Path, folder: str) -> dict[str, Any]:
        return {}

    def inspect(self) -> dict[str, Any]:
        config, today = self.config, existing(self.scenario, 0)
        automated, warnings = len(automated_ids(config)), []
        if today.collisions:
            warnings.append(
                f"SUMO's own drivers collide {today.collisions} times here, and a policy cannot "
                "win with any collision. A shorter scenario.step_s or less traffic may help."
            )
        return {
            "summary": (
                f"{config.length_m:,g} m with {config.lanes} lane{'s' * (config.lanes != 1)}, "
                f"{today.vehicles:,} vehicles of which {automated:,} automated, "
                f"{config.episode_steps:,} steps an episode"
            ),
            "source": self.scenario.source,
            "begin": 0,
            "end": self.scenario.end_s,
            "step_s": config.step_s,
            "episode_steps": config.episode_steps,
            "demand": {"vehicles": today.vehicles, "automated": automated},
            "existing": today.as_dict(),
            "lights": [],
            "skipped": [],
            "warnings": warnings,
        }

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
