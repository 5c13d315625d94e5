"""The highway environment's core: all automated cars at once, as arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from traffic_env.arrays import Array, Spaces, Step
from traffic_env.highway.road import AUTOMATED, MAIN, MIN_GAP_M, RAMPS, highway_scenario
from traffic_env.highway.settings import HighwaySettings
from traffic_env.scenario import Scenario
from traffic_env.simulator import Backend, Follow, Simulator, unwrapped
from traffic_env.trips import Measures

FEATURES = ("speed", "leader_gap", "leader_speed", "follower_gap", "follower_speed")
"""Gaps run from bumper to bumper, as shares of `SIGHT_M`. Speeds are shares of the limit, and a
neighbour's is its difference from the car's own."""
SIGHT_M = 150.0
COST_PER_S = 0.1
"""Keeps a car's return near -1, where a critic learns quickly."""
COLLISION_COST = 100.0
"""Several times the cost of a whole episode in a jam, so that a crash is no way out of one."""

_KEEP_LANE = 0
# SUMO's speed mode with only the limits on acceleration and braking.
_UNSAFE = 0b100110
_PREFIX = f"{AUTOMATED}."
_OF_CARS = ("getSpeed", "getLeader", "getFollower")
_OF_EDGES = ("getLastStepVehicleNumber", "getLastStepMeanSpeed")
_GONE = (0.0, 1.0, 0.0, 1.0, 0.0)


@dataclass(frozen=True, kw_only=True)
class HighwayMeasures(Measures):
    throughput_per_hour: float


class HighwayEnv:
    """Each automated car is an agent from entering to leaving, and its action is an acceleration.

    With `measure`, `measures` tells how all vehicles fared once an episode is over. `scenario`
    saves building the road again, and must come from the same settings.
    """

    def __init__(
        self,
        settings: HighwaySettings | None = None,
        *,
        scenario: Scenario | None = None,
        backend: Backend = "auto",
        measure: bool = True,
        sumo_options: Sequence[str] = (),
    ) -> None:
        self.settings = settings = settings or HighwaySettings()
        self.simulator = Simulator(scenario or highway_scenario(settings), backend)
        self.measures: HighwayMeasures | None = None
        self._measure, self._sumo_options = measure, sumo_options
        self._limits_mps = {
            **dict.fromkeys(MAIN, settings.speed_mps),
            **dict.fromkeys(RAMPS, settings.ramp_speed_mps),
        }
        per_s = (settings.main_per_hour + settings.ramp_per_hour) / 3600
        self._usual_vehicles = per_s * settings.length_m / settings.speed_mps
        self._steps = self._last_step = 0
        most = settings.acceleration_mps2
        self.spaces = Spaces(
            gymnasium.spaces.Box(-2.0, 2.0, (len(FEATURES),)),
            gymnasium.spaces.Box(-most, most, (1,)),
        )

    def __enter__(self) -> "HighwayEnv":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def simulation_s(self) -> float:
        return self.simulator.busy_s

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        """Begin an episode with SUMO's `--seed`. SUMO drives through the fraction `start` of it."""
        settings, measure = self.settings, self._measure
        self.measures = None
        self.simulator.start(seed, measure=measure, co2=measure, options=self._sumo_options)
        self._last_step = settings.warmup_steps + settings.episode_steps
        self._steps = self._last_step - math.ceil(settings.episode_steps * (1 - start))
        if self._steps:
            self.simulator.advance(self._steps * settings.step_s)
        self._cars: dict[str, int] = {}
        """The agents on the road, in the order of their rows."""
        sumo = self.simulator.sumo
        self._set_speed = unwrapped(sumo, "vehicle", "setSpeed")
        self._ask_car = [unwrapped(sumo, "vehicle", name) for name in _OF_CARS]
        self._ask_edge = [unwrapped(sumo, "edge", name) for name in _OF_EDGES]
        with self.simulator.explained():
            return self._observe(sumo.vehicle.getIDList(), ())

    def step(self, actions: Array) -> Step:
        if self._steps >= self._last_step:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset first.")
        settings, sumo = self.settings, self.simulator.sumo
        step_s, limit_mps, most = settings.step_s, settings.speed_mps, settings.acceleration_mps2
        with self.simulator.explained():
            set_speed, wishes = self._set_speed, actions.ravel().tolist()
            for id_, speed, wish in zip(self._cars, self._speeds_mps, wishes, strict=True):
                speed += step_s * (wish if -most <= wish <= most else most if wish > 0 else -most)
                set_speed(id_, speed if 0 < speed < limit_mps else limit_mps * (speed > 0))
            self._steps += 1
            self.simulator.advance(self._steps * step_s)
            simulation = sumo.simulation
            step = self._observe(simulation.getDepartedIDList(), simulation.getArrivedIDList())
        if step.truncated and self._measure:
            self.measures = finish(self.simulator)
        return step

    def run(self, choose: Callable[[Array], Array], seed: int) -> HighwayMeasures:
        """One whole episode, with `choose` turning observations into actions."""
        step = self.reset(seed)
        while not step.truncated:
            step = self.step(choose(step.observations[step.acting]))
        if self.measures is None:
            raise RuntimeError("run needs an environment made with measure=True.")
        return self.measures

    def close(self) -> None:
        self.simulator.close()

    def _observe(self, entered: Sequence[str], left: Sequence[str]) -> Step:
        sumo, cars = self.simulator.sumo, self._cars
        gone = {id_: cars.pop(id_) for id_ in left if id_ in cars}
        known = len(cars)
        for id_ in entered:
            if id_.startswith(_PREFIX) and id_ not in left:
                cars[id_] = int(id_.removeprefix(_PREFIX))
                sumo.vehicle.setLaneChangeMode(id_, _KEEP_LANE)
                if not self.settings.safe_speed:
                    sumo.vehicle.setSpeedMode(id_, _UNSAFE)
        rows = self._sense()
        observations = np.array([*rows, *_GONE * len(gone)], np.float32).reshape(-1, len(FEATURES))

        # A car pays for the time that it loses, and for the time that everyone loses.
        cost_per_s = 1 + self._everyones_loss(sumo) - observations[:, 0]
        rewards = cost_per_s * (-COST_PER_S * self.settings.step_s)
        terminated = np.zeros(len(rewards), bool)
        if len(rewards) > known:
            rewards[known:] = 0
            terminated[len(cars) :] = True
            if gone and (crashed := sumo.simulation.getCollidingVehiclesIDList()):
                rewards[len(cars) :] = [-COLLISION_COST * (id_ in crashed) for id_ in gone]
        agents = np.array([*cars.values(), *gone.values()], np.int64)
        return Step(agents, observations, rewards, terminated, self._steps >= self._last_step)

    def _sense(self) -> list[float]:
        """`FEATURES` of one car after another. With no one in sight, the gap is the whole sight."""
        speed_of, leader_of, follower_of = self._ask_car
        limit_mps, rows = self.settings.speed_mps, []
        self._speeds_mps = list(map(speed_of, self._cars))
        for id_, speed in zip(self._cars, self._speeds_mps, strict=True):
            rows.append(speed / limit_mps)
            for neighbour in (leader_of(id_, SIGHT_M), follower_of(id_, SIGHT_M)):
                # SUMO leaves the minimum gap out of its distances.
                if neighbour and neighbour[0] and (gap_m := neighbour[1] + MIN_GAP_M) < SIGHT_M:
                    faster = (speed_of(neighbour[0]) - speed) / limit_mps
                    rows += (gap_m / SIGHT_M if gap_m > 0 else 0.0, faster)
                else:
                    rows += (1.0, 0.0)
        return rows

    def _everyones_loss(self, sumo: Any) -> float:
        """Seconds lost each second, also by those who cannot enter, for each usual vehicle."""
        losing = float(sumo.simulation.getParameter("", "stats.vehicles.waiting"))
        count_on, mean_speed_on = self._ask_edge
        for edge, limit_mps in self._limits_mps.items():
            if count := count_on(edge):
                losing += count * max(0.0, 1 - mean_speed_on(edge) / limit_mps)
        return math.log1p(losing / self._usual_vehicles)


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


def finish(simulator: Simulator) -> HighwayMeasures:
    hours = simulator.sumo.simulation.getTime() / 3600
    measures = simulator.finish()
    return HighwayMeasures(**vars(measures), throughput_per_hour=measures.arrived / hours)
