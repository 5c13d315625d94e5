"""These tests cover the delays of buses and of people, and the priority that they can get."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.helpers import scenarios
from traffic_env.errors import ScenarioError
from traffic_env.scenario import load_scenario
from traffic_env.signals import SignalsEnv, SignalSettings, load_network
from traffic_env.signals.baselines import CONTROLLERS, existing
from traffic_env.signals.baselines.actuated import ActuatedTuning, actuated_programs
from traffic_env.signals.observations import OBSERVATIONS

NET = Path(__file__).parents[2] / "examples/plugins/net"


@pytest.fixture(scope="module")
def street():
    return load_network(load_scenario(NET / "street.sumocfg", end=500))


def test_the_delays_of_buses_and_people_are_those_of_plain_sumo(tmp_path):
    shutil.copytree(NET, tmp_path, dirs_exist_ok=True)
    files = {"net_file": "street.net.xml", "additional_files": "stops.add.xml"}
    sumocfg = tmp_path / "short.sumocfg"
    scenarios.write_config(sumocfg, **files, route_files="street.rou.xml", end=400, scale=2)
    scenarios.plain_sumo(sumocfg, 3, tmp_path)
    trips = ElementTree.parse(tmp_path / "trips.xml").findall("tripinfo")
    delays = np.array([float(t.get("timeLoss")) + float(t.get("departDelay")) for t in trips])
    is_bus = np.array([trip.get("vType") == "bus" for trip in trips])
    assert any(float(t.get("arrival")) < 0 for t in trips if t.get("vType") == "bus")
    measures = existing(load_network(load_scenario(sumocfg)), SignalSettings(), 3).as_dict()
    assert measures["bus_delay_s"] == pytest.approx(delays[is_bus].mean())
    assert measures["person_delay_s"] == pytest.approx(np.average(delays, weights=1 + 39 * is_bus))


def test_a_scheduled_stop_is_no_delay_and_a_rider_counts_for_the_way_on_board(tmp_path):
    def measured(stop_s, end=None):
        demand = (
            '<vType id="bus" vClass="bus" sigma="0"/>'
            '<trip id="car" depart="0" from="Ein" to="Wout"/>'
            '<trip id="b" type="bus" depart="0" from="Nin" to="Sout" line="1" personNumber="2">'
            f'<stop lane="Nin_0" endPos="50" duration="{stop_s}"/></trip>'
            '<person id="p" depart="0" departPos="45">'
            '<ride from="Nin" to="Sout" lines="1"/></person>'
        )
        phases = scenarios.with_yellows(("GGgrrrGGgrrr", 300), ("rrrGGgrrrGGg", 100))
        sumocfg = scenarios.crossroads(tmp_path / str(stop_s), phases, {}, demand)
        return existing(load_network(load_scenario(sumocfg, end=end)), SignalSettings(), 1)

    short, long = measured(5), measured(200)
    assert long.class_delay_s["bus"] == pytest.approx(short.class_delay_s["bus"], abs=1)
    for each in (long, measured(200, end=230)):  # The second ends during the ride.
        bus_s, car_s = each.class_delay_s["bus"], each.class_delay_s["passenger"]
        assert 2.8 < (car_s - each.person_delay_s) / (each.person_delay_s - bus_s) < 2.95


@pytest.mark.parametrize("name", ["actuated", "max_pressure", "retimed"])
def test_each_baseline_gives_priority_by_class_and_by_people(street, name):
    none, by_class, by_people = (
        CONTROLLERS[name](street, SignalSettings(priority=priority), 1)
        for priority in ({}, {"bus": 40}, {"person": 1})
    )
    assert by_class == by_people and not by_class.collisions
    assert by_class.class_delay_s["bus"] < 0.7 * none.class_delay_s["bus"]


def test_actuated_control_without_priority_has_no_further_detectors(street):
    plain = actuated_programs(street, SignalSettings())
    for priority, tuning in (({"bus": 1}, None), ({"bus": 9}, ActuatedTuning(priority_s=0))):
        assert actuated_programs(street, SignalSettings(priority=priority), tuning) == plain


@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_a_weight_counts_in_the_features_and_in_the_reward(street, observation):
    def waiting_bus(priority):
        settings = SignalSettings(observation=observation, reward="queue", priority=priority)
        with SignalsEnv(street, settings) as env:
            env.reset(1)
            step = [env.step(np.zeros(3, int)) for _ in range(8)][-1]
        column = OBSERVATIONS[observation].index(
            "queued" if observation == "discharge" else "served_queued"
        )
        return np.expm1([step.observations[0, 1, column], -step.rewards[0] / 2]) * [1, 10]

    assert waiting_bus({"bus": 21}) - waiting_bus({}) == pytest.approx([20, 20], rel=1e-4)


@pytest.mark.parametrize(
    ("priority", "message"), [({"buss": 2}, "Did you mean bus"), ({"bus": -1}, "from 0 to 1000")]
)
def test_a_bad_priority_is_refused(priority, message):
    with pytest.raises(ScenarioError, match=message):
        SignalSettings(priority=priority).check()
