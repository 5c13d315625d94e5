"""Traffic signal control as a problem."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeps.config.schema import ScenarioConfig
from sweeps.problems.protocol import Act, Objective, Scores
from traffic_env.scenario import load_scenario
from traffic_env.signals.arterial import arterial_scenario
from traffic_env.signals.baselines import CONTROLLERS
from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.inspection import inspect
from traffic_env.signals.network import Network, load_network
from traffic_env.simulator import Simulator, SimulatorDied
from traffic_env.watching import Watcher


@dataclass(frozen=True)
class SignalsProblem:
    network: Network
    config: ScenarioConfig

    objective = Objective("delay_s", "min")
    baselines = ("existing", "actuated", "max_pressure")
    controllers = tuple(CONTROLLERS)
    policy_keys = ("observation", "decision_s", "reach_m", "min_green_s", "max_red_s")

    def __post_init__(self) -> None:
        self.network.select(self.config.lights)

    @classmethod
    def load(cls, config: ScenarioConfig) -> "SignalsProblem":
        if config.sumocfg is None:
            scenario = arterial_scenario(config.begin, config.end)
        else:
            scenario = load_scenario(config.sumocfg, config.begin, config.end)
        return cls(load_network(scenario), config)

    @property
    def name(self) -> str:
        return self.network.scenario.name

    def digest(self) -> str:
        return self.network.scenario.digest()

    def configured(self, config: ScenarioConfig) -> "SignalsProblem":
        return SignalsProblem(self.network, config)

    def pack(self, root: Path, folder: str) -> dict[str, Any]:
        if self.config.sumocfg is None:
            return {}
        (root / folder).mkdir()
        path = Path(folder, f"{self.name}.sumocfg")
        self.network.scenario.write(root / folder).rename(root / path)
        return {"scenario.sumocfg": str(path)}

    def inspect(self) -> dict[str, Any]:
        return inspect(self.network, self.config)

    def make_env(self) -> SignalsEnv:
        return SignalsEnv(self.network, self.config, measure=False)

    def score(self, controller: str | Act, seed: int) -> Scores:
        co2 = self.config.co2
        if isinstance(controller, str):
            return CONTROLLERS[controller](self.network, self.config, seed, co2=co2).as_dict()
        with SignalsEnv(self.network, self.config, co2=co2) as env:
            return env.run(controller, seed).as_dict()

    def watch(
        self, controller: str | Act, seed: int, film_s: float = 0.0, skip_s: float | None = None
    ) -> Watcher:
        scenario = self.network.scenario
        middle_s = max(0.0, scenario.end_s - scenario.begin_s - film_s) / 2
        start_s = scenario.begin_s + (middle_s if skip_s is None else skip_s)
        watcher = Watcher((start_s, start_s + film_s))
        if isinstance(controller, str):
            with Simulator(scenario) as simulator:
                simulator.watcher = watcher
                simulator.start(seed)
                simulator.advance(scenario.end_s)
        else:
            with SignalsEnv(self.network, self.config) as env:
                env.simulator.watcher = watcher
                env.run(controller, seed)
        return watcher

    def show(self, policy: Act, seed: int) -> None:
        options = ["--start", "--quit-on-end", "--delay", str(100 * self.network.scenario.step_s)]
        env = SignalsEnv(self.network, self.config, backend="gui", sumo_options=options)
        with env, contextlib.suppress(SimulatorDied):  # The user closed the window.
            env.run(policy, seed)
