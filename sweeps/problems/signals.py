"""This module defines the problem of traffic signal control, with its tunable baselines."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from sweeps.config.schema import SignalsConfig
from sweeps.config.search_space import Params
from sweeps.config.secrets import reveal
from sweeps.problems.base import PROGRAMS, BaselineArtifacts, BaselineSpace, Controller, Inspection
from sweeps.problems.custom_baselines import CustomBaseline
from sweeps.problems.measures import Scores
from sweeps.problems.objective import Objective, named_measures, objective_of
from sweeps.problems.signal_baselines import BASELINE_SPACES, SPACES_WITH_PRIORITY
from sweeps.problems.sumo import SumoProblem, run_episode
from sweeps.problems.user_code.working_dir import UserFiles
from traffic_env.arrays import ArrayEnv
from traffic_env.recording import EpisodeRecorder
from traffic_env.scenario import load_scenario
from traffic_env.signals.arterial import arterial_scenario
from traffic_env.signals.baselines import CONTROLLERS, custom
from traffic_env.signals.baselines.actuated import (
    ActuatedTuning,
    actuated_programs,
    actuated_warnings,
)
from traffic_env.signals.baselines.custom import CustomController
from traffic_env.signals.baselines.max_pressure import MaxPressure, PressureTuning, max_pressure
from traffic_env.signals.baselines.programs import Programs
from traffic_env.signals.demonstrations import Demonstration, record_controller, record_programs
from traffic_env.signals.env import SignalsEnv, episode_steps, make_signal_state
from traffic_env.signals.features.discharge import phase_ids
from traffic_env.signals.inspection import inspect
from traffic_env.signals.network import Network, load_network
from traffic_env.signals.observations import numbered_features, split_observation
from traffic_env.signals.phase_use import phase_use
from traffic_env.signals.priority import VEHICLE_CLASSES
from traffic_env.signals.retiming import LightPlan, RetimedTuning, as_programs, retime
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.towns import town_scenario
from traffic_env.simulator import ProgressCallback
from traffic_env.trips import Measures


@dataclass(frozen=True)
class SignalsProblem(SumoProblem[SignalsConfig]):
    """A SignalsProblem trains and scores controllers of the traffic lights in one SUMO scenario.

    The demand in `scenario` is already multiplied by `config.scale`.
    """

    loaded: Network
    """The network and its demand as they were read from the files, before any scaling."""
    planned_scale: float
    """The demand level for which the retimed plan is computed, even if it is scored at another."""
    programs: Programs | None = None
    """The signal programs that the controller `PROGRAMS` runs."""
    custom: Mapping[str, CustomBaseline] = field(default_factory=dict)
    """The user's own baselines, by name."""
    own_features: Mapping[str, int] = field(default_factory=dict)
    """What a dry run found: the number of the user's features, by `scenario.observation`."""

    def __post_init__(self) -> None:
        """Raise at once if the config names unknown lights."""
        self.network.select(self.config.lights)

    @property
    def objective(self) -> Objective:
        """Return the objectives and the limits that the config names."""
        return objective_of(self.config, Measures, VEHICLE_CLASSES)

    @property
    def baselines(self) -> tuple[str, ...]:
        """Return the names of our baselines, and then of the user's."""
        return "existing", "actuated", "max_pressure", "retimed", *self.custom

    @property
    def controllers(self) -> tuple[str, ...]:
        """Return the names of the baselines, and `random`."""
        return *CONTROLLERS, *self.custom

    @property
    def baseline_spaces(self) -> Mapping[str, BaselineSpace]:
        """Return each tunable baseline's ranges. Under priority, ours have one more parameter."""
        own = {name: each.space for name, each in self.custom.items() if each.space}
        return (SPACES_WITH_PRIORITY if self.config.priority else BASELINE_SPACES) | own

    def baseline_code(self, name: str) -> str | None:
        """Return a text that identifies the user's code of a baseline, or None if it is ours."""
        return self.custom[name].code if name in self.custom else None

    @property
    def settings(self) -> SignalsConfig:
        """Return the config for an environment, and make the user's plug-ins importable.

        Their arguments have the real secrets in place of the placeholders.
        """
        config = self.config
        if not config.plugins:
            return config
        _ = self.user_files.working_dir
        rewards, features = map(reveal, (config.reward_args, config.observation_args))
        return replace(config, reward_args=rewards, observation_args=features)

    @classmethod
    def load(cls, config: SignalsConfig, user_files: UserFiles) -> "SignalsProblem":
        """Load a signal control problem from the `.sumocfg` that the config names.

        Without one, generate the town `scenario.town`, or else use the built-in arterial road.
        """
        if config.sumocfg is not None:
            scenario = load_scenario(config.sumocfg, config.begin, config.end)
        elif config.town is not None:
            scenario = town_scenario(config.town, config.begin, config.end)
        else:
            scenario = arterial_scenario(config.begin, config.end)
        scaled = scenario.scaled(config.scale)
        return cls(config, user_files, scaled, load_network(scenario), config.scale)

    @property
    def network(self) -> Network:
        """Return the road network, with its demand multiplied by `scenario.scale`."""
        return replace(self.loaded, scenario=self.scenario)

    @property
    def agent_ids(self) -> tuple[str, ...]:
        """Return the SUMO ids of the controlled lights."""
        return tuple(light.id for light in self.network.controlled(self.config))

    @property
    def phases(self) -> int:
        """Return the largest number of phases that any controlled light has."""
        return make_signal_state(self.network, self.config).max_phases

    @property
    def steps_per_episode(self) -> int:
        """Return the number of decisions in an episode."""
        return episode_steps(self.network, self.config)

    def phase_ids(self) -> list[int]:
        """Return the ids by which a policy can recognise the controlled lights' phases."""
        lights = self.network.controlled(self.config)
        return [id_ for light in lights for id_ in phase_ids(light, self.config)]

    def features(self) -> tuple[str, ...]:
        """Return the names of an observation's columns, with numbers for the user's own."""
        observation = self.config.observation
        return numbered_features(observation, self.own_features.get(observation, 0))

    def with_inspection(self, config: SignalsConfig, inspection: Inspection) -> Self:
        """Return a copy of this problem that knows how many features the user's plug-ins give."""
        return replace(self, own_features=inspection.own_features)

    def digest(self) -> str:
        """Return a hash of the unscaled scenario's files and the user's files."""
        return self.user_files.digest(self.loaded.scenario.digest())

    def configured(self, config: SignalsConfig) -> Self:
        """Return a copy of this problem with a trial's scenario config and its demand level."""
        return replace(self, config=config, scenario=self.loaded.scenario.scaled(config.scale))

    def with_programs(self, path: Path) -> Self:
        """Return a copy of this problem that can score the SUMO signal programs in a file.

        Pass `PROGRAMS` to `score` as the controller to run them.
        """
        return replace(self, programs=Programs.read(path))

    def export_baseline(self, baseline: str, tuned: Params) -> BaselineArtifacts:
        """Return the SUMO signal programs, if any, of a baseline with the parameters `tuned`.

        For the fixed-time baseline `retimed`, each light's old and new timings are included too.
        """
        problem = self.tuned(tuned)
        if baseline != "retimed":
            programs = problem._programs_of(baseline)
            return BaselineArtifacts(programs.xml if programs else None)
        plans = problem._retimed()
        lights = [{"id": p.id, "before": asdict(p.before), "after": asdict(p.after)} for p in plans]
        return BaselineArtifacts(Programs.from_elements(as_programs(plans)).xml, {"lights": lights})

    def baseline_warnings(self, baseline: str) -> list[str]:
        """Return a warning for each way in which the named baseline cannot work in this scenario.

        Only `actuated` has any, such as for lights whose lanes have no room for a detector.
        """
        return actuated_warnings(self.network, self.config) if baseline == "actuated" else []

    def unlike_existing(self, config: SignalsConfig) -> list[str]:
        """Return a phrase for each rule in `config` that the network's own signal plan lacks.

        An example is "a minimum green of 5 s".
        """
        lights = self.network.controlled(config)
        no_rules = SignalSettings(switching=config.switching)
        pairs = [(light.timings(no_rules), light.timings(config)) for light in lights]
        phrases = []
        yellows = {pair for a, b in pairs for pair in zip(a.yellow_s, b.yellow_s, strict=True)}
        if replaced := sorted(old for old, new in yellows if old != new):
            span = " to ".join(f"{s:g}" for s in sorted({replaced[0], replaced[-1]}))
            phrases.append(f"yellows of {config.yellow_s:g} s in place of {span} s")
        if config.min_green_s and any(a.min_green_s != b.min_green_s for a, b in pairs):
            phrases.append(f"a minimum green of {config.min_green_s:g} s")
        if config.max_red_s != no_rules.max_red_s:
            phrases.append(f"a limit on red of {config.max_red_s:g} s")
        if config.max_green_s:
            phrases.append(f"a maximum green of {config.max_green_s:g} s")
        if len(lights) < len(self.network.lights):
            phrases.append(f"control of only {len(lights)} of {len(self.network.lights)} lights")
        return phrases

    def pack(self, root: Path, folder: str) -> dict[str, Any]:
        """Write the user's scenario into `root/folder`, and return the override that names it.

        A generated scenario needs no files.
        """
        if self.config.sumocfg is None:
            return {}
        (root / folder).mkdir()
        path = Path(folder, f"{self.name}.sumocfg")
        self.loaded.scenario.write(root / folder).rename(root / path)
        return {"scenario.sumocfg": str(path)}

    def inspect(self, on_progress: ProgressCallback | None = None) -> Inspection:
        """Run an episode of the network's own signal plan, and summarise roads, lights and demand.

        `on_progress` receives the fraction of the episode that is done, and may end it early.
        """
        found = inspect(self.network, self.config, on_progress)
        source, summary, warnings = map(found.pop, ("source", "summary", "warnings"))
        steps, starts_anywhere = found["episode_steps"], self.scenario.starts_anywhere
        return Inspection(source, summary, tuple(warnings), found, steps, starts_anywhere)

    def make_env(self, index: int = 0) -> ArrayEnv:
        """Return a signals environment for training, which skips the measures used for scoring.

        All runners get the same environment, so the runner's number `index` is ignored.
        """
        return SignalsEnv(self.network, self.settings, measure=False)

    def baseline_env(self) -> SignalsEnv:
        """Return an environment for a baseline to run in, with none of the user's plug-ins."""
        observation = split_observation(self.config.observation)[0] or SignalsConfig.observation
        config = replace(self.config, reward=SignalsConfig.reward, observation=observation)
        return SignalsEnv(self.network, config, measure=False)

    def score(self, controller: str | Controller, seed: int) -> Scores:
        """Run one episode of a policy or of a named controller, and return its measures.

        If the objective or a limit names a vehicle class that this episode lacks, its delay is 0.
        """
        scores = self.measure(controller, seed)
        return scores | {name: 0.0 for name in named_measures(self.config) if name not in scores}

    def measure(self, controller: str | Controller, seed: int) -> Scores:
        """Run one episode, and return the measures of those who travelled in it."""
        return self._play(controller, seed)

    def demonstrate(self, controller: str, seed: int) -> Demonstration:
        """Run an episode of a baseline, and return its observations and actions for cloning."""
        if controller == "max_pressure":
            tuning = PressureTuning(**self.tuning)
            with self.baseline_env() as env:
                return record_controller(env, MaxPressure(env, tuning), seed)
        if controller in self.custom:
            choose = CustomController(self.custom[controller].target, self.tuning)
            with self.baseline_env() as env:
                return record_controller(env, lambda: choose(env.views), seed)
        if programs := self._programs_of(controller):
            network = replace(self.loaded, scenario=programs.added_to(self.scenario))
            return record_programs(network, self.config, seed, programs.by_light)
        return record_programs(self.network, self.config, seed, {})

    def watch(
        self,
        controller: str | Controller,
        seed: int,
        film_s: float = 0.0,
        skip_s: float | None = None,
    ) -> EpisodeRecorder:
        """Record an episode, with how long and how often each controlled light showed each green.

        The recording includes `film_s` seconds of animation. They begin `skip_s` seconds into the
        episode, and by default lie in its middle.
        """
        recorder = super().watch(controller, seed, film_s, skip_s)
        recorder.phase_use = [
            asdict(phase_use(light.id, light.timings(self.config), recorder.states[light.id]))
            for light in self.network.controlled(self.config)
        ]
        return recorder

    def _play(self, controller: str | Controller, seed: int) -> Scores:
        """Run one episode of the main scenario, and return its measures."""
        co2 = self._needs_emissions
        if not isinstance(controller, str):
            with SignalsEnv(self.network, self.settings, co2=co2) as env:
                measures = run_episode(env, controller, seed)
        elif controller in self.custom:
            target = self.custom[controller].target
            measures = custom(self.network, self.config, seed, target, co2=co2, args=self.tuning)
        elif programs := self._programs_of(controller):
            measures = programs.run(self.scenario, seed, co2)
        elif controller == "max_pressure":
            tuning = PressureTuning(**self.tuning)
            measures = max_pressure(self.network, self.config, seed, co2=co2, tuning=tuning)
        else:
            measures = CONTROLLERS[controller](self.network, self.config, seed, co2=co2)
        return measures.as_dict()

    def _programs_of(self, controller: str) -> Programs | None:
        """Return the signal programs with which SUMO runs a named controller by itself.

        Return None for a controller that has no such programs.
        """
        if controller == "actuated":
            return actuated_programs(self.network, self.config, ActuatedTuning(**self.tuning))
        if controller == "retimed":
            return Programs.from_elements(as_programs(self._retimed()))
        return self.programs if controller == PROGRAMS else None

    def _retimed(self) -> list[LightPlan]:
        """Compute a fixed-time plan for each light, for the demand level `planned_scale`."""
        planned = replace(self.loaded, scenario=self.loaded.scenario.scaled(self.planned_scale))
        return retime(planned, self.config, RetimedTuning(**self.tuning))

    @property
    def _needs_emissions(self) -> bool:
        """Return whether the config asks for emissions, directly or as an objective or a limit."""
        return self.config.co2 or not {"co2_kg", "fuel_kg"}.isdisjoint(named_measures(self.config))
