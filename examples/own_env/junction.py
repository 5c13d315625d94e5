"""One traffic light, driven over TraCI. An ordinary Gymnasium environment."""

import gymnasium
import numpy as np
import traci

LANES = ("west_0", "south_0")
GREEN, YELLOW = ("rG", "Gr"), ("ry", "yr")
SECONDS = 300


class TrafficLightEnv(gymnasium.Env):
    """The action is the road that gets green. With `fixed_plan`, the light's own program runs."""

    observation_space = gymnasium.spaces.Box(0.0, 10.0, (5,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, config):
        self.green_s = config.get("green_s", 5)
        self.fixed_plan = config.get("fixed_plan", False)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        options = ["-c", "net/junction.sumocfg", "--seed", str(self.np_random.integers(2**31))]
        if traci.isLoaded():
            traci.load(options)
        else:
            traci.start(["sumo", *options])
        self.green, self.stood_s, self.time_s = 0, 0, 0
        return self._observe(), {}

    def step(self, action):
        before_s = self.stood_s
        if action != self.green:
            self._show(YELLOW[self.green], 3)
            self.green = action
        self._show(GREEN[self.green], self.green_s)
        reward = -np.log1p((self.stood_s - before_s) / 20) / 4
        info = {"standing": self.stood_s / self.time_s}  # The mean queue so far, in vehicles.
        return self._observe(), reward, False, self.time_s >= SECONDS, info

    def close(self):
        if traci.isLoaded():
            traci.close()

    def _show(self, state, seconds):
        if not self.fixed_plan:
            traci.trafficlight.setRedYellowGreenState("light", state)
        for _ in range(seconds):
            traci.simulationStep()
            self.stood_s += sum(map(traci.lane.getLastStepHaltingNumber, LANES))
            self.stood_s += len(traci.simulation.getPendingVehicles())
        self.time_s += seconds

    def _observe(self):
        counts = [traci.lane.getLastStepHaltingNumber(lane) for lane in LANES]
        counts += [traci.lane.getLastStepVehicleNumber(lane) for lane in LANES]
        return np.array([*np.log1p(counts), self.green], np.float32)
