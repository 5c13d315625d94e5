"""Traffic signal control as a problem."""

from dataclasses import dataclass
from typing import Any

from sweeps.config.schema import ScenarioConfig
from sweeps.problems.protocol import Act, Objective, Scores
from traffic_env.scenario import load_scenario
from traffic_env.signals.arterial import arterial_scenario
from traffic_env.signals.baselines import CONTROLLERS
from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.inspection import inspect
from traffic_env.signals.network import Network, load_network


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
