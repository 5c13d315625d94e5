"""This module holds the highway environment, which steps all automated cars at once as arrays."""

import math
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass

import gymnasium
import numpy as np

from traffic_env.arrays import Array, Spaces, Step
from traffic_env.highway.rewards import COLLISION_COST, IndividualReward, SharedReward
from traffic_env.highway.road import KEEP_LANE, highway_scenario, is_automated
from traffic_env.highway.sensors import MAX_FEATURE, CarSensors, feature_names
from traffic_env.highway.settings import HighwaySettings
from traffic_env.scenario import Scenario
from traffic_env.simulator import Backend, Simulator, unwrapped
from traffic_env.trips import Measures

# SUMO's speed mode with only the limits on acceleration and braking.
_NO_SAFE_SPEED = 0b100110
_TERMINAL_OBSERVATION = (0.0, 1.0, 0.0, 1.0, 0.0)


@dataclass(frozen=True, kw_only=True)
class HighwayMeasures(Measures):
    """HighwayMeasures adds the throughput, in arrivals an hour, to an episode's `Measures`."""

    throughput_per_hour: float


class HighwayEnv:
    """A HighwayEnv makes each automated car an agent whose action is an acceleration.

    A car is an agent from the time it enters the road until it leaves.

    Args:
        settings: The road, the traffic and the rules. None takes the defaults.
        scenario: A road that was already built from the same settings, to save building it again.
        backend: How SUMO runs: `auto`, `libsumo`, `traci` or `gui`.
        measure: Whether `measures` holds the measures of all vehicles once an episode is over.
        sumo_options: Further command-line options for SUMO.

    Raises:
        ScenarioError: A setting cannot be used.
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
        self._steps = self._last_step = 0
        cap = settings.acceleration_mps2
        self.spaces = Spaces(
            gymnasium.spaces.Box(-MAX_FEATURE, MAX_FEATURE, (len(feature_names(settings)),)),
            gymnasium.spaces.Box(-cap, cap, (1,)),
        )

    def __enter__(self) -> "HighwayEnv":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def simulation_s(self) -> float:
        """Return the wall time spent inside SUMO so far."""
        return self.simulator.wall_time_s

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        """Begin an episode, after a warm-up in which SUMO drives every car.

        Args:
            seed: SUMO's `--seed`.
            start: The fraction of the episode that SUMO also drives, before the agents take over.

        Returns:
            The first observations of the automated cars on the road.
        """
        settings, measure = self.settings, self._measure
        self.measures = None
        self.simulator.start(seed, measure=measure, co2=measure, options=self._sumo_options)
        self._last_step = settings.warmup_steps + settings.episode_steps
        self._steps = self._last_step - math.ceil(settings.episode_steps * (1 - start))
        if self._steps:
            self.simulator.advance(self._steps * settings.step_s)
        sumo = self.simulator.sumo
        self._cars: dict[str, int] = {}
        """The agent id of each automated car on the road, in the order of their rows."""
        self._last_rows = np.empty(0, np.float32)
        self._set_speed = unwrapped(sumo, sumo.vehicle.setSpeed)
        with self.simulator.translate_errors():
            self._sensors = CarSensors(sumo, settings)
            reward = SharedReward if settings.shared_reward else IndividualReward
            self._reward = reward(sumo, settings)
            on_road = self._take_control(sumo.vehicle.getIDList())
            return self._observe(on_road, (), 0.0)

    def step(self, actions: Array) -> Step:
        """Apply the cars' accelerations, and simulate up to the next decision.

        Args:
            actions: An acceleration in m/s² for each agent in the last step's `acting`. It is
                clipped to `acceleration_mps2`.

        Returns:
            A row for each automated car that is on the road or has just left it.

        Raises:
            gymnasium.error.ResetNeeded: No episode is running.
        """
        if self._steps >= self._last_step:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset first.")
        settings, simulation = self.settings, self.simulator.sumo.simulation
        steps = min(settings.decision_steps, self._last_step - self._steps)
        actions_mps2 = dict(zip(self._cars, actions.ravel().tolist(), strict=True))
        speeds_mps: Iterable[float] = self._speeds_mps
        crashed: list[str] = []
        with self.simulator.translate_errors():
            for _ in range(steps):
                self._step_sumo(actions_mps2, speeds_mps)
                left = simulation.getArrivedIDList()
                # A car that enters between two decisions accelerates until the next decision.
                for id_ in self._take_control(simulation.getDepartedIDList(), left):
                    actions_mps2[id_] = settings.acceleration_mps2
                for id_ in left:
                    if actions_mps2.pop(id_, None) is not None:
                        crashed += simulation.getCollidingVehiclesIDList()
                speeds_mps = map(self._sensors.speed_of, actions_mps2)
            step = self._observe(actions_mps2, crashed, steps * settings.step_s)
        if step.truncated and self._measure:
            self.measures = finish_episode(self.simulator)
        return step

    def run(self, choose: Callable[[Array], Array], seed: int) -> HighwayMeasures:
        """Run one whole episode under a policy.

        Args:
            choose: A function from the acting cars' observations to their actions.
            seed: SUMO's `--seed`.

        Returns:
            The episode's measures.

        Raises:
            RuntimeError: The environment was made with `measure=False`.
        """
        step = self.reset(seed)
        while not step.truncated:
            step = self.step(choose(step.observations[step.acting]))
        if self.measures is None:
            raise RuntimeError("run() needs an environment made with measure=True.")
        return self.measures

    def close(self) -> None:
        """Stop SUMO and remove its temporary files."""
        self.simulator.close()

    def _take_control(self, entered: Sequence[str], left: Container[str] = ()) -> list[str]:
        """Stop newly entered automated cars from changing lanes, and return their ids.

        Cars in `left` are already off the road, and are skipped. SUMO's safe-speed check is turned
        off too if `settings.safe_speed` is false.
        """
        cars = [id_ for id_ in entered if is_automated(id_) and id_ not in left]
        for id_ in cars:
            self.simulator.sumo.vehicle.setLaneChangeMode(id_, KEEP_LANE)
            if not self.settings.safe_speed:
                self.simulator.sumo.vehicle.setSpeedMode(id_, _NO_SAFE_SPEED)
        return cars

    def _step_sumo(self, actions_mps2: dict[str, float], speeds_mps: Iterable[float]) -> None:
        """Set each car's speed from its action, and simulate one of SUMO's steps.

        `actions_mps2` holds accelerations by car id, and `speeds_mps` those cars' present speeds in
        the same order. Both the acceleration and the new speed are clipped to their limits.
        """
        settings, set_speed = self.settings, self._set_speed
        step_s, limit_mps, cap = settings.step_s, settings.speed_mps, settings.acceleration_mps2
        for (id_, action), speed in zip(actions_mps2.items(), speeds_mps, strict=True):
            speed += step_s * (action if -cap <= action <= cap else cap if action > 0 else -cap)
            set_speed(id_, speed if 0 < speed < limit_mps else limit_mps * (speed > 0))
        self._steps += 1
        self.simulator.advance(self._steps * step_s)

    def _observe(self, on_road: Collection[str], crashed: Container[str], elapsed_s: float) -> Step:
        """Return the automated cars' observations and rewards after `elapsed_s` of driving.

        The rows hold the cars that were already on the road, then the new ones, then those that
        left since the previous observation.

        `on_road` holds the ids of the automated cars now on the road. A car that left is charged
        `COLLISION_COST` if its id is in `crashed`.
        """
        before, shared = self._cars, self.settings.shared_reward
        gone = {id_: row for row, id_ in enumerate(before) if id_ not in on_road}
        cars = before
        if gone or len(on_road) > len(before):
            cars = self._cars = {id_: int(id_.rpartition(".")[2]) for id_ in on_road}
        self._speeds_mps = list(map(self._sensors.speed_of, cars))
        readings = self._sensors.read(cars, self._speeds_mps)
        observations = np.array(readings, np.float32).reshape(-1, *self.spaces.observation.shape)
        if gone:
            observations = np.concatenate([observations, self._last_rows[list(gone.values())]])
        self._last_rows = observations

        rewards = self._reward.compute(observations[:, 0], elapsed_s)
        rewards[len(before) - len(gone) : len(cars)] = 0
        terminated = np.zeros(len(rewards), bool)
        cut_short = np.zeros(len(rewards), bool) if shared else None
        for row, id_ in enumerate(gone, len(cars)):
            if cut_short is None or id_ in crashed:
                rewards[row], terminated[row] = -COLLISION_COST * (id_ in crashed), True
                observations[row, : len(_TERMINAL_OBSERVATION)] = _TERMINAL_OBSERVATION
            else:
                # Truncate the car: the shared reward continues, so when it leaves must not matter.
                cut_short[row] = True
        agents = np.array([*cars.values(), *(before[id_] for id_ in gone)], np.int64)
        is_over = self._steps >= self._last_step
        return Step(agents, observations, rewards, terminated, is_over, cut_short)


def finish_episode(simulator: Simulator) -> HighwayMeasures:
    """End a measured episode on the highway, and return its measures with the throughput."""
    hours = simulator.sumo.simulation.getTime() / 3600
    measures = simulator.finish()
    return HighwayMeasures(**vars(measures), throughput_per_hour=measures.arrived / hours)
