"""This module defines the problem of driving automated cars on the highway or at the merge."""

from dataclasses import asdict, dataclass, replace

from sweeps.config.schema import HighwayConfig
from sweeps.config.search_space import Range
from sweeps.problems.base import BaselineSpace, Controller, Inspection, random_controller
from sweeps.problems.measures import Scores
from sweeps.problems.objective import EXISTING_NOUNS, Limit, Objective, objective_of
from sweeps.problems.sumo import SumoProblem, run_episode
from sweeps.problems.user_code.working_dir import UserFiles
from traffic_env.highway import rivals
from traffic_env.highway.env import HighwayEnv, HighwayMeasures
from traffic_env.highway.road import automated_ids, highway_scenario
from traffic_env.highway.settings import DRIVERS_ACCELERATION_MPS2
from traffic_env.highway.time_space import TimeSpaceRecorder
from traffic_env.simulator import ProgressCallback

BASELINE_SPACES = {
    "metering": BaselineSpace(
        {
            "hold_m": Range(20.0, 250.0, log=True),
            "committed": Range(0.1, 0.9),
            "slow_mps": Range(1.0, 20.0),
            "queue": Range(1.0, 8.0, log=True),
        },
        asdict(rivals.MeteringTuning()),
        ({"slow_mps": 0.0}, {"hold_m": 50.0}, {"hold_m": 120.0}),  # The first is full throttle.
    )
}
"""The ranges in which the highway's baselines are tuned."""


@dataclass(frozen=True)
class HighwayProblem(SumoProblem[HighwayConfig]):
    """A HighwayProblem trains and scores controllers of the automated cars on a highway."""

    baselines = ("existing", "drivers", "full_throttle", "metering")
    controllers = (*baselines, "random")
    baseline_spaces = BASELINE_SPACES
    steps_per_episode = None

    def __post_init__(self) -> None:
        """Raise at once if the config names an unknown objective or an invalid limit."""
        objective_of(self.config, HighwayMeasures)

    @property
    def objective(self) -> Objective:
        """Return the measure that the sweep optimises, with the limits on other measures.

        A limit of 0 collisions is added, unless `scenario.limits` has its own entry for
        `collisions`.
        """
        chosen = objective_of(self.config, HighwayMeasures)
        no_collisions = () if "collisions" in self.config.limits else (Limit("collisions", 0.0),)
        limits = (*no_collisions, *chosen.limits)
        return replace(chosen, limits=limits, existing=EXISTING_NOUNS["highway"])

    @property
    def agent_ids(self) -> tuple[int, ...]:
        """Return the numbers of all automated cars that are due to depart in an episode."""
        return tuple(range(len(automated_ids(self.config))))

    @classmethod
    def load(cls, config: HighwayConfig, user_files: UserFiles) -> "HighwayProblem":
        """Generate the highway scenario that the config describes, and return it as a problem."""
        return cls(config, user_files, highway_scenario(config))

    def unlike_existing(self, config: HighwayConfig) -> list[str]:
        """Return a phrase for each rule that binds the automated cars but not SUMO's drivers.

        An example is "no lane changes".
        """
        phrases = ["no lane changes"] if config.lanes > 1 else []
        if config.acceleration_mps2 < DRIVERS_ACCELERATION_MPS2:
            phrases.append(f"accelerations of at most {config.acceleration_mps2:g} m/s²")
        if not config.safe_speed:
            phrases.append("no check on a safe speed")
        return phrases

    def inspect(self, on_progress: ProgressCallback | None = None) -> Inspection:
        """Run an episode with SUMO's own drivers, and summarise the road and its traffic.

        `on_progress` receives the fraction of the episode that is done, and may end it early.
        """
        config, (measures, end_s) = self.config, rivals.run_existing(self.scenario, on_progress)
        automated, warnings = len(automated_ids(config)), []
        is_whole = end_s == self.scenario.end_s
        which = f"of which {automated:,} automated" if is_whole else f"by {end_s:.10g} s"
        if measures.collisions:
            warnings.append(
                f"SUMO's own drivers collide {measures.collisions} times here, and a policy cannot "
                "win with any collision. A shorter scenario.step_s or less traffic may help."
            )
        summary = (
            f"{config.length_m:,g} m with {config.lanes} lane{'' if config.lanes == 1 else 's'}, "
            f"{measures.vehicles:,} vehicles {which}, {config.decisions:,} steps an episode"
        )
        details = {
            "begin": 0,
            "end": self.scenario.end_s,
            "step_s": config.step_s,
            "episode_steps": config.decisions,
            "demand": {"vehicles": measures.vehicles, "automated": automated},
            "existing": measures.as_dict(),
            "lights": [],
            "skipped": [],
        }
        source, steps = self.scenario.source, config.decisions
        return Inspection(source, summary, tuple(warnings), details, steps)

    def make_env(self, index: int = 0) -> HighwayEnv:
        """Return a highway environment for training, which skips the measures used for scoring.

        All runners get the same environment, so the runner's number `index` is ignored.
        """
        return HighwayEnv(self.config, scenario=self.scenario, measure=False)

    def score(self, controller: str | Controller, seed: int) -> Scores:
        """Run one episode of a policy or of a named controller, and return its measures."""
        return self._play(controller, seed)

    def _play(self, controller: str | Controller, seed: int) -> Scores:
        scenario, config = self.scenario, self.config
        if controller == "existing":
            measures = rivals.existing(scenario, seed)
        elif controller == "drivers":
            measures = rivals.drivers(scenario, config, seed)
        elif controller == "full_throttle":
            measures = rivals.full_throttle(scenario, config, seed)
        elif controller == "metering":
            measures = rivals.metering(scenario, config, seed, rivals.MeteringTuning(**self.tuning))
        else:
            with HighwayEnv(config, scenario=scenario) as env:
                if isinstance(controller, str):
                    controller = random_controller(env.spaces, seed)
                return run_episode(env, controller, seed).as_dict()
        return measures.as_dict()

    def _make_recorder(self, filming: tuple[float, float]) -> TimeSpaceRecorder:
        return TimeSpaceRecorder(self.config, filming)
