"""Controllers for the automated cars that learn nothing, under the limits of a policy."""

from dataclasses import dataclass, replace

import numpy as np

from traffic_env.arrays import Array
from traffic_env.highway.env import HighwayEnv, HighwayMeasures, finish
from traffic_env.highway.road import AUTOMATED, KEEP_LANE, is_automated
from traffic_env.highway.sensors import FARTHEST, FEATURES, MERGE_FEATURES, QUEUE, SIGHT_M
from traffic_env.highway.settings import HighwaySettings
from traffic_env.scenario import Scenario
from traffic_env.simulator import Follow, Simulator


@dataclass(frozen=True)
class MeteringTuning:
    hold_m: float = 80.0
    """How far before the merge a car waits."""
    committed: float = 0.5
    """Within this share of `hold_m`, it drives on."""
    slow_mps: float = 8.0
    """It waits while the ramp's first vehicle is slower than this,"""
    queue: float = 1.0
    """and while at least so many are on the ramp."""


def existing(scenario: Scenario, seed: int) -> HighwayMeasures:
    """An episode in which SUMO drives the automated cars too. It repeats exactly."""
    return rehearsed(scenario, seed=seed)[0]


def rehearsed(
    scenario: Scenario, follow: Follow | None = None, seed: int = 0
) -> tuple[HighwayMeasures, float]:
    """As much of that episode as `follow` allows, and the time at which it ended."""
    with Simulator(scenario, "traci") as simulator:
        simulator.start(seed, measure=True, co2=True)
        end_s = simulator.run_out(follow)
        return finish(simulator), end_s


def drivers(scenario: Scenario, settings: HighwaySettings, seed: int) -> HighwayMeasures:
    """SUMO drives. After the warm-up, the automated cars are held to a policy's limits."""
    with Simulator(scenario) as simulator, simulator.explained():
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
        return finish(simulator)


def full_throttle(scenario: Scenario, settings: HighwaySettings, seed: int) -> HighwayMeasures:
    """Every car always accelerates, and leaves the braking to SUMO."""
    with HighwayEnv(settings, scenario=scenario) as env:
        return env.run(lambda cars: np.full(len(cars), settings.acceleration_mps2), seed)


def metering(
    scenario: Scenario, settings: HighwaySettings, seed: int, tuning: MeteringTuning | None = None
) -> HighwayMeasures:
    """A car holds back its lane while the ramp is jammed, so the two merge in platoons."""
    tuning = tuning or MeteringTuning()
    with HighwayEnv(replace(settings, sees_merge=True), scenario=scenario) as env:
        return env.run(lambda cars: meter(cars, settings, tuning), seed)


def meter(observations: Array, settings: HighwaySettings, tuning: MeteringTuning) -> Array:
    """The accelerations of that rule, from what a policy with `sees_merge` observes."""
    seen = dict(zip(FEATURES + MERGE_FEATURES, observations.T, strict=True))
    most_mps2, distance_m = settings.acceleration_mps2, seen["merge_distance"] * SIGHT_M
    braking_m = (seen["speed"] * settings.speed_mps) ** 2 / (2 * most_mps2)
    is_in_place = (
        (seen["merge_distance"] < FARTHEST)
        & (distance_m < tuning.hold_m + braking_m)
        & (distance_m > tuning.hold_m * tuning.committed)
    )
    ramp_is_jammed = (
        (seen["ramp_distance"] < seen["merge_distance"])
        & (seen["ramp_speed"] * settings.ramp_speed_mps < tuning.slow_mps)
        & (np.rint(seen["ramp_vehicles"] * QUEUE) >= tuning.queue)
    )
    return np.where(is_in_place & ramp_is_jammed, -most_mps2, most_mps2)
