"""Five lights along a road, as one Gymnasium environment. Nothing in it is scaled."""

import gymnasium
import libsumo as traci  # TraCI's interface, without the socket.
import numpy as np

LIGHTS = ("L0", "L1", "L2", "L3", "L4")
GREEN, YELLOW = ("rGG", "Grr"), ("ryy", "yrr")
DECISION_S, YELLOW_S, EPISODE_S = 8, 3, 600


class TrafficLightEnv(gymnasium.Env):
    """Each light serves the main road (0) or its side street (1). `fixed_plan` ignores that."""

    observation_space = gymnasium.spaces.Box(0.0, np.inf, (50,))
    action_space = gymnasium.spaces.MultiDiscrete([2] * len(LIGHTS))

    def __init__(self, config):
        self.fixed_plan = config.get("fixed_plan", False)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.close()
        traci.start(
            ["sumo", "-c", "net/road.sumocfg", "--seed", str(self.np_random.integers(2**31))]
        )
        self.lanes = [
            lane for light in LIGHTS for lane in traci.trafficlight.getControlledLanes(light)
        ]
        self.greens, self.time_s = [0] * len(LIGHTS), 0
        return self._observe(), {}

    def step(self, action):
        pairs = zip(self.greens, action, strict=True)
        queue = self._show(
            [GREEN[now] if now == wish else YELLOW[now] for now, wish in pairs], YELLOW_S
        )
        self.greens = list(action)
        queue += self._show([GREEN[now] for now in self.greens], DECISION_S - YELLOW_S)
        info = {"queue": queue / DECISION_S, "vehicles": traci.vehicle.getIDCount()}
        return self._observe(), -queue, False, self.time_s >= EPISODE_S, info

    def close(self):
        if traci.isLoaded():
            traci.close()

    def _show(self, states, seconds):
        """Returns the seconds that vehicles stood meanwhile, or waited to enter."""
        if not self.fixed_plan:
            for light, state in zip(LIGHTS, states, strict=True):
                traci.trafficlight.setRedYellowGreenState(light, state)
        stood_s = 0
        for _ in range(seconds):
            traci.simulationStep()
            stood_s += sum(map(traci.lane.getLastStepHaltingNumber, self.lanes))
            stood_s += len(traci.simulation.getPendingVehicles())
        self.time_s += seconds
        return stood_s

    def _observe(self):
        lane = traci.lane
        sensors = (
            lane.getLastStepHaltingNumber,
            lane.getLastStepVehicleNumber,
            lane.getWaitingTime,
        )
        readings = [sensor(each) for sensor in sensors for each in self.lanes]
        return np.array([*readings, *self.greens], np.float32)
