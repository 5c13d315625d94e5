"""These tests cover the view of a light, and rewards, features and controllers that use it."""

import dataclasses
import inspect
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from benchmarks.plugins import DelayChange
from tests.helpers import scenarios
from traffic_env.errors import ScenarioError
from traffic_env.parallel import SignalsParallelEnv
from traffic_env.scenario import load_scenario
from traffic_env.signals import PluginError, SignalsEnv, SignalSettings, load_network, view
from traffic_env.signals.baselines import custom

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def network(tiny):
    return load_network(load_scenario(tiny))


@pytest.fixture(scope="module")
def street():
    return load_network(load_scenario(ROOT / "examples/plugins/net/street.sumocfg", end=240))


def play(network, **settings):
    """Return every step of an episode under random actions."""
    random = np.random.default_rng(0)
    with SignalsEnv(network, SignalSettings(**settings), measure=False) as env:
        steps = [env.reset(1)]
        while not steps[-1].truncated:
            steps.append(env.step(random.integers(2, size=len(env.lights))))
    return steps


def members(part):
    fields = [field.name for field in dataclasses.fields(part)]
    return [
        name for name in dict.fromkeys([*fields, *dir(part)]) if name[0] != "_" and name != "of"
    ]


def test_the_view_agrees_with_sumo_and_cannot_be_changed(street):
    seen = set()

    def check(light):
        sumo, vehicles, links = light.traci, light.vehicles, light.links
        assert light.time_s == sumo.simulation.getTime()
        assert list(vehicles.distance_m) == sorted(vehicles.distance_m)
        for index, id_ in enumerate(vehicles.ids):
            if not vehicles.outside[index]:
                ahead = {each[0]: each[1:3] for each in sumo.vehicle.getNextTLS(id_)}
                assert ahead[light.id] == (vehicles.link[index], vehicles.distance_m[index])
                assert vehicles.speed_mps[index] == sumo.vehicle.getSpeed(id_)
                assert vehicles.waiting_s[index] == sumo.vehicle.getWaitingTime(id_)
        seen.update(zip(vehicles.classes, vehicles.on_board, vehicles.weight, strict=True))
        for index, [(source, target, _)] in enumerate(
            sumo.trafficlight.getControlledLinks(light.id)
        ):
            assert light.lanes_in.ids[links.lane_in[index]] == source
            assert light.lanes_out.ids[links.lane_out[index]] == target
        shown = [[signal in "Gg" for signal in state] for state in light.phases.states]
        assert links.green.tolist() == shown
        assert (vehicles.served <= links.green[:, vehicles.link]).all()
        neighbours = {"L0": ["L1"], "L1": ["L0", "L2"], "L2": ["L1"]}
        assert [each.id for each in light.neighbours] == neighbours[light.id]
        for part in (light.phases, links, light.lanes_in, vehicles, light.pedestrians):
            values = [getattr(part, name) for name in members(part)]
            assert not any(each.flags.writeable for each in values if isinstance(each, np.ndarray))
        with pytest.raises(AttributeError):
            light.time_s = 0
        with pytest.raises(AttributeError, match="returns the index of a phase"):
            sumo.trafficlight.setRedYellowGreenState(light.id, "G" * len(links))
        return 0

    play(street, reward=check, priority={"bus": 7})
    assert seen == {("passenger", 1, 1), ("bus", 40, 7)}


def test_the_manual_names_all_that_the_view_has():
    page = (ROOT / "docs/plugins.md").read_text()
    names = {name for name in dir(view.LightView) if name[0] != "_"}
    for part in (view.Phases, view.Links, view.Lanes, view.Vehicles):
        names.update(members(part))
    assert not [name for name in names if not re.search(rf"[`.]{name}[`.]", page)]


def test_the_view_shows_the_pedestrians_at_a_crossing(tmp_path):
    walk = '<personFlow id="p" end="60" period="10"><walk from="Nin" to="Sout"/></personFlow>'
    options = "--sidewalks.guess --crossings.guess"
    sumocfg = scenarios.crossroads(tmp_path, more=walk, netconvert=options, arm_m=40)
    waits = []

    def hold(light):
        walkers = light.pedestrians
        assert light.links.is_crossing[walkers.link].all() and (walkers.distance_m < 10).all()
        assert set(walkers.classes) <= {"pedestrian"}
        waits.extend(walkers.waiting_s)
        return (~walkers.served).any(axis=1).argmax()

    custom(load_network(load_scenario(sumocfg, end=120)), SignalSettings(), 1, hold)
    assert max(waits) > 20


def test_a_part_of_the_view_that_was_kept_too_long_says_so(network):
    class Keeps:
        earlier = None

        def __call__(self, light):
            earlier, self.earlier = self.earlier or light.lanes_in, light.lanes_in
            return earlier.halting.sum() if light.time_s else 0

    with pytest.raises(PluginError, match="keep the array itself"):
        play(network, reward=Keeps)


def test_delay_change_written_as_a_plugin_gives_the_same_rewards(network):
    ours, theirs = (play(network, reward=each) for each in ("delay_change", DelayChange))
    assert [s.rewards.tolist() for s in ours] == [s.rewards.tolist() for s in theirs]
    assert np.ptp([step.rewards for step in ours]) > 1


def test_each_light_gets_a_new_instance_with_its_arguments_in_each_episode(tiny):
    class Counts:
        def __init__(self, by):
            self.by, self.calls = by, 0

        def __call__(self, light):
            self.calls += self.by
            return self.calls

    env = SignalsParallelEnv(tiny, reward=Counts, reward_args={"by": 2})
    for seed in (1, 2):
        env.reset(seed)
        assert env.step({"A0": 0, "B0": 0})[1] == {"A0": 4, "B0": 4}
    env.close()


def numbered(light, offset=0):
    return {"queued": np.arange(len(light.phases)) + offset, "time": -light.time_s}


class AllAtOnce:
    names = ("queued", "time")

    def __call__(self, lights):
        return [[[phase + 5, -light.time_s] for phase in range(2)] for light in lights]


def test_own_features_replace_ours_or_add_to_them(network, tiny):
    ours = play(network, observation="discharge")[5].observations
    own = {"observation_args": {"offset": 5}}
    added = play(network, observation=f"discharge+{__name__}:numbered", **own)[5].observations
    alone = play(network, observation=numbered, **own)[5].observations
    assert alone[0, :, 3:].tolist() == [[5, -20], [6, -20]]
    assert np.array_equal(added[..., :5], alone)
    assert np.array_equal(np.delete(added, [3, 4], 2), ours)
    assert np.array_equal(play(network, observation=AllAtOnce)[5].observations, alone)
    with gymnasium.make("traffic_env:TrafficLights-v0", sumocfg=tiny, observation=numbered) as env:
        env.reset(seed=1)
        assert env.step([0, 0])[0] in env.observation_space
        assert env.unwrapped.core.spaces.features[3:] == ("own_queued", "own_time")


def divides(light):
    return 1 / len(light.vehicles.ids[:0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reward": divides}, r"line {line}, in divides\n +return 1 / len.*\nZeroDivisionError"),
        ({"reward": lambda light: np.nan}, r"py, line \d+\) returned nan for light A0 at 0 s"),
        ({"reward": lambda light: None}, "returned None .* one finite number"),
        ({"reward": lambda light: np.ones(2)}, "one finite number"),
        ({"reward": lambda light: light.traci.lane.getLength("x")}, "Lane 'x' is not known"),
        ({"reward": divides, "reward_args": {"a": 1}}, "unexpected keyword argument 'a'"),
        ({"reward": numbered, "reward_args": {"ofset": 1}}, "Did you mean offset"),
        ({"reward": lambda light: light.neighbors}, "Did you mean neighbours"),
        ({"reward": type("Empty", (), {})}, "has no __call__"),
        ({"reward": "no_such_module:f"}, "No module named 'no_such_module'"),
        ({"reward": "math:pi"}, "Name a function or a class"),
        ({"observation": lambda light: np.ones(2)}, r"shape \(2,\) .* a dict of features"),
        ({"observation": lambda light: {"a": np.ones(3)}}, r"\(3,\) as 'a' .* light's 2 phases"),
        ({"observation": lambda light: {"a": [0, 1e99]}}, "returned inf as 'a'"),
        ({"observation": lambda light: {light.id: 1}}, "the same features for every light"),
    ],
)
def test_a_faulty_plugin_is_named_with_its_line(network, settings, message):
    line = inspect.getsourcelines(divides)[1] + 1
    with pytest.raises(PluginError, match=message.replace("{line}", str(line))):
        play(network, **settings)


def test_an_unknown_name_lists_the_built_in_ones(network):
    with pytest.raises(ScenarioError, match="delay_change, or your own as module:name"):
        play(network, reward="pressure")


def test_a_controller_obeys_the_safety_rules_and_must_return_a_phase(network):
    shown = []

    def stubborn(light, phase):
        shown.append(light.phases.current)
        assert light.delay_rate < 100
        return phase

    measures = custom(network, SignalSettings(max_red_s=30), 1, stubborn, args={"phase": 0})
    assert set(shown) == {0, 1} and not measures.collisions
    for bad in (2, 0.0, None):
        with pytest.raises(PluginError, match="an integer from 0 to 1"):
            custom(network, SignalSettings(), 1, stubborn, args={"phase": bad})
