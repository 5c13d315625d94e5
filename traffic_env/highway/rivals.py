"""This module holds the highway's baselines: controllers for the cars that learn nothing.

All except `existing` obey the same limits as a policy.
"""

from dataclasses import dataclass, replace

import numpy as np

from traffic_env.arrays import Array
from traffic_env.highway.env import HighwayEnv, HighwayMeasures, finish_episode
from traffic_env.highway.road import AUTOMATED, KEEP_LANE, is_automated
from traffic_env.highway.sensors import FEATURES, JAM_VEHICLES, MAX_FEATURE, MERGE_FEATURES, RANGE_M
from traffic_env.highway.settings import HighwaySettings
from traffic_env.scenario import Scenario
from traffic_env.simulator import ProgressCallback, Simulator

__all__ = ["MeteringTuning", "drivers", "existing", "full_throttle", "metering", "run_existing"]


@dataclass(frozen=True)
class MeteringTuning:
    """A MeteringTuning sets where and when a `metering` car waits to let the ramp's queue merge."""

    hold_m: float = 80.0
    """How far before the merge a car waits."""
    committed: float = 0.5
    """A car that is nearer to the merge than this fraction of `hold_m` drives on."""
    slow_mps: float = 8.0
    """A car waits only while the ramp's first vehicle is slower than this."""
    queue: float = 1.0
    """A car waits only while at least this many vehicles are on the ramp."""


def existing(scenario: Scenario, seed: int) -> HighwayMeasures:
    """Run an episode in which SUMO drives the automated cars too. The episode repeats exactly.

    Args:
        scenario: The highway, from `highway_scenario`.
        seed: SUMO's `--seed`.

    Returns:
        The episode's measures.
    """
    return run_existing(scenario, seed=seed)[0]


def run_existing(
    scenario: Scenario, on_progress: ProgressCallback | None = None, seed: int = 0
) -> tuple[HighwayMeasures, float]:
    """Measure the highway with SUMO driving every car, and stop early if `on_progress` says so.

    Args:
        scenario: The highway, from `highway_scenario`.
        on_progress: Receives the fraction that is done, and returns whether to go on.
        seed: SUMO's `--seed`.

    Returns:
        The measures, and the simulated time at which the episode ended.
    """
    with Simulator(scenario, "traci") as simulator:
        simulator.start(seed, measure=True, co2=True)
        end_s = simulator.run_to_end(on_progress)
        return finish_episode(simulator), end_s


def drivers(scenario: Scenario, settings: HighwaySettings, seed: int) -> HighwayMeasures:
    """Run an episode in which SUMO drives the automated cars under a policy's limits.

    After the warm-up, the cars keep their lanes and accelerate by at most `acceleration_mps2`.

    Args:
        scenario: The highway, built from `settings`.
        settings: The road, the traffic and the limits.
        seed: SUMO's `--seed`.

    Returns:
        The episode's measures.
    """
    with Simulator(scenario) as simulator, simulator.translate_errors():
        simulator.start(seed, measure=True, co2=True)
        sumo = simulator.sumo
        if settings.warmup_steps:
            simulator.advance(settings.warmup_steps * settings.step_s)
        sumo.vehicletype.setAccel(AUTOMATED, settings.acceleration_mps2)
        entered = sumo.vehicle.getIDList()
        for step in range(1, settings.episode_steps + 1):
            for id_ in filter(is_automated, entered):
                sumo.vehicle.setLaneChangeMode(id_, KEEP_LANE)
            simulator.advance((settings.warmup_steps + step) * settings.step_s)
            left = sumo.simulation.getArrivedIDList()
            entered = [id_ for id_ in sumo.simulation.getDepartedIDList() if id_ not in left]
        return finish_episode(simulator)


def full_throttle(scenario: Scenario, settings: HighwaySettings, seed: int) -> HighwayMeasures:
    """Run an episode in which every automated car always accelerates, and SUMO does the braking.

    Args:
        scenario: The highway, built from `settings`.
        settings: The road, the traffic and the limits.
        seed: SUMO's `--seed`.

    Returns:
        The episode's measures.
    """
    with HighwayEnv(settings, scenario=scenario) as env:
        return env.run(lambda cars: np.full(len(cars), settings.acceleration_mps2), seed)


def metering(
    scenario: Scenario, settings: HighwaySettings, seed: int, tuning: MeteringTuning | None = None
) -> HighwayMeasures:
    """Run an episode in which an automated car holds back its lane while the ramp is jammed.

    The lane and the ramp then merge in platoons.

    Args:
        scenario: The highway, built from `settings`.
        settings: The road, the traffic and the limits.
        seed: SUMO's `--seed`.
        tuning: The rule's parameters. None takes the defaults.

    Returns:
        The episode's measures.
    """
    tuning = tuning or MeteringTuning()
    with HighwayEnv(replace(settings, sees_merge=True), scenario=scenario) as env:
        return env.run(lambda cars: metering_rule(cars, settings, tuning), seed)


def metering_rule(observations: Array, settings: HighwaySettings, tuning: MeteringTuning) -> Array:
    """Brake the cars that near the merge while the ramp is jammed, and accelerate all others.

    Args:
        observations: One row for each car, as a policy with `sees_merge` observes it.
        settings: The road, the traffic and the limits.
        tuning: The rule's parameters.

    Returns:
        Each car's acceleration in m/s².
    """
    feature = dict(zip(FEATURES + MERGE_FEATURES, observations.T, strict=True))
    max_mps2, distance_m = settings.acceleration_mps2, feature["merge_distance"] * RANGE_M
    braking_m = (feature["speed"] * settings.speed_mps) ** 2 / (2 * max_mps2)
    is_in_hold_zone = (
        (feature["merge_distance"] < MAX_FEATURE)
        & (distance_m < tuning.hold_m + braking_m)
        & (distance_m > tuning.hold_m * tuning.committed)
    )
    ramp_is_jammed = (
        (feature["ramp_distance"] < feature["merge_distance"])
        & (feature["ramp_speed"] * settings.ramp_speed_mps < tuning.slow_mps)
        & (np.rint(feature["ramp_vehicles"] * JAM_VEHICLES) >= tuning.queue)
    )
    return np.where(is_in_hold_zone & ramp_is_jammed, -max_mps2, max_mps2)
