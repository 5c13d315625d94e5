"""Traffic signal control as a problem."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeps.config.schema import ScenarioConfig
from sweeps.problems.own.files import OwnFiles
from sweeps.problems.protocol import Act, Objective, Scores
from sweeps.problems.sumo import SumoProblem
from traffic_env.scenario import load_scenario
from traffic_env.signals.arterial import arterial_scenario
from traffic_env.signals.baselines import CONTROLLERS
from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.inspection import inspect
from traffic_env.signals.network import Network, load_network
from traffic_env.simulator import Backend


@dataclass(frozen=True)
class SignalsProblem(SumoProblem):
    network: Network

    objective = Objective("delay_s", "min")
    baselines = ("existing", "actuated", "max_pressure")
    controllers = tuple(CONTROLLERS)
    policy_keys = ("observation", "decision_s", "reach_m", "min_green_s", "max_red_s")

    def __post_init__(self) -> None:
        self.network.select(self.config.lights)

    @classmethod
    def load(cls, config: ScenarioConfig, own: OwnFiles) -> "SignalsProblem":
        if config.sumocfg is None:
            scenario = arterial_scenario(config.begin, config.end)
        else:
            scenario = load_scenario(config.sumocfg, config.begin, config.end)
        return cls(config, own, scenario, load_network(scenario))

    def configured(self, config: ScenarioConfig) -> "SignalsProblem":
        return dataclasses.replace(self, config=config)

    def pack(self, root: Path, folder: str) -> dict[str, Any]:
        if self.config.sumocfg is None:
            return {}
        (root / folder).mkdir()
        path = Path(folder, f"{self.name}.sumocfg")
        self.scenario.write(root / folder).rename(root / path)
        return {"scenario.sumocfg": str(path)}

    def inspect(self) -> dict[str, Any]:
        return inspect(self.network, self.config)

    def make_env(self, index: int = 0) -> SignalsEnv:
        return SignalsEnv(self.network, self.config, measure=False)

    def score(self, controller: str | Act, seed: int) -> Scores:
        if isinstance(controller, str):
            run = CONTROLLERS[controller]
            return run(self.network, self.config, seed, co2=self.config.co2).as_dict()
        with self._measured_env() as env:
            return env.run(controller, seed).as_dict()

    def _measured_env(self, backend: Backend = "auto", options: Sequence[str] = ()) -> SignalsEnv:
        return SignalsEnv(
            self.network, self.config, backend=backend, co2=self.config.co2, sumo_options=options
        )
