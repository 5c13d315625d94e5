"""Automated cars on the highway as a problem."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from sweeps.config.schema import HighwayConfig
from sweeps.config.search_space import Range
from sweeps.problems.base import BaselineSpace, Controller, Inspection, random_controller
from sweeps.problems.measures import Scores
from sweeps.problems.objective import Limit, Objective, objective_of
from sweeps.problems.sumo import SumoProblem
from sweeps.problems.user_code.working_dir import UserFiles
from traffic_env.highway.env import HighwayEnv, HighwayMeasures
from traffic_env.highway.rivals import (
    MeteringTuning,
    drivers,
    existing,
    full_throttle,
    metering,
    run_existing,
)
from traffic_env.highway.road import automated_ids, highway_scenario
from traffic_env.highway.settings import DRIVERS_ACCELERATION_MPS2
from traffic_env.highway.time_space import TimeSpaceRecorder
from traffic_env.simulator import Backend, ProgressCallback

BASELINE_SPACES = {
    "metering": BaselineSpace(
        {
            "hold_m": Range(20.0, 250.0, log=True),
            "committed": Range(0.1, 0.9),
            "slow_mps": Range(1.0, 20.0),
            "queue": Range(1.0, 8.0, log=True),
        },
        asdict(MeteringTuning()),
        ({"slow_mps": 0.0}, {"hold_m": 50.0}, {"hold_m": 120.0}),  # The first is full throttle.
    )
}


@dataclass(frozen=True)
class HighwayProblem(SumoProblem[HighwayConfig]):
    baselines = ("existing", "drivers", "full_throttle", "metering")
    controllers = (*baselines, "random")
    baseline_spaces = BASELINE_SPACES
    steps_per_episode = None

    def __post_init__(self) -> None:
        objective_of(self.config, HighwayMeasures)

    @property
    def objective(self) -> Objective:
        chosen = objective_of(self.config, HighwayMeasures)
        safe = () if "collisions" in self.config.limits else (Limit("collisions", 0.0),)
        return replace(chosen, limits=(*safe, *chosen.limits), existing="SUMO's own drivers")

    @classmethod
    def load(cls, config: HighwayConfig, user_files: UserFiles) -> "HighwayProblem":
        return cls(config, user_files, highway_scenario(config))

    def unlike_existing(self, config: HighwayConfig) -> list[str]:
        phrases = ["no lane changes"] if config.lanes > 1 else []
        if config.acceleration_mps2 < DRIVERS_ACCELERATION_MPS2:
            phrases.append(f"accelerations of at most {config.acceleration_mps2:g} m/s²")
        if not config.safe_speed:
            phrases.append("no check on a safe speed")
        return phrases

    def inspect(self, follow: ProgressCallback | None = None) -> Inspection:
        config, (today, end_s) = self.config, run_existing(self.scenario, follow)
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
            f"{today.vehicles:,} vehicles {which}, {config.decisions:,} steps an episode"
        )
        details = {
            "begin": 0,
            "end": self.scenario.end_s,
            "step_s": config.step_s,
            "episode_steps": config.decisions,
            "demand": {"vehicles": today.vehicles, "automated": automated},
            "existing": today.as_dict(),
            "lights": [],
            "skipped": [],
        }
        source, steps = self.scenario.source, config.decisions
        return Inspection(source, summary, tuple(warnings), details, steps)

    def make_env(self, index: int = 0) -> HighwayEnv:
        return HighwayEnv(self.config, scenario=self.scenario, measure=False)

    def score(self, controller: str | Controller, seed: int) -> Scores:
        scenario, config = self.scenario, self.config
        if controller == "existing":
            measures = existing(scenario, seed)
        elif controller == "drivers":
            measures = drivers(scenario, config, seed)
        elif controller == "full_throttle":
            measures = full_throttle(scenario, config, seed)
        elif controller == "metering":
            measures = metering(scenario, config, seed, MeteringTuning(**self.tuning))
        else:
            with self._measured_env() as env:
                choose = (
                    random_controller(env.spaces, seed)
                    if isinstance(controller, str)
                    else controller
                )
                measures = env.run(choose, seed)
        return measures.as_dict()

    def _watcher(self, filming: tuple[float, float]) -> TimeSpaceRecorder:
        return TimeSpaceRecorder(self.config, filming)

    def _measured_env(self, backend: Backend = "auto", options: Sequence[str] = ()) -> HighwayEnv:
        return HighwayEnv(
            self.config, scenario=self.scenario, backend=backend, sumo_options=options
        )
