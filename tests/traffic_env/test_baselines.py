"""Actuated control and the retimed plan, on the junctions where such things go wrong."""

import dataclasses
import re

import pytest

from tests.helpers import scenarios
from tests.helpers.scenarios import LEFT, PROTECTED_LEFTS, THROUGH, crossroads, with_yellows
from tests.traffic_env.records import assert_safe, read_record, recording
from traffic_env.scenario import load_scenario
from traffic_env.signals import SignalSettings, load_network
from traffic_env.signals.arterial import arterial_scenario
from traffic_env.signals.baselines import actuated, existing
from traffic_env.signals.baselines.actuated import actuated_programs, actuated_warnings
from traffic_env.signals.baselines.programs import Programs
from traffic_env.signals.baselines.retimed import retimed, retimed_programs
from traffic_env.signals.retiming import RetimedTuning, as_programs, retime

RULES = SignalSettings()
TWO_GREENS = with_yellows(("GGgrrrGGgrrr", 30), ("rrrGGgrrrGGg", 30))
PEDESTRIANS_ALONE = [(f"{state}rrrr", seconds) for state, seconds in TWO_GREENS]
PEDESTRIANS_ALONE += [("r" * 12 + "GGGG", 10), ("r" * 16, 6)]
PEDESTRIANS = {
    "phases": PEDESTRIANS_ALONE,
    "netconvert": "--sidewalks.guess --crossings.guess",
    "more": '<personFlow id="p" end="540" period="20" departPos="170">'
    '<walk from="Win" to="Eout" arrivalPos="30"/></personFlow>',
}
AWKWARD = {
    "shared lanes": {"phases": PROTECTED_LEFTS, "flows": THROUGH | LEFT},
    "a phase for pedestrians": PEDESTRIANS,
    "short approaches": {"phases": TWO_GREENS, "arm_m": 16},
    "saturation": {"phases": TWO_GREENS, "flows": dict.fromkeys(THROUGH, 0.25)},
}


def network_of(sumocfg):
    return load_network(load_scenario(sumocfg))


@pytest.mark.parametrize("case", AWKWARD)
def test_actuated_control_is_safe_and_no_worse_than_the_fixed_plan(case, tmp_path):
    network = recording(crossroads(tmp_path, **AWKWARD[case]), tmp_path / "states.xml")
    (light,), as_is = network.lights, existing(network, RULES, 1)
    assert actuated(network, RULES, 1).delay_s < 1.05 * as_is.delay_s
    record = read_record(tmp_path / "states.xml", light)
    assert_safe(record, light.phases, light.crossings_m, yellow_s=3, enough_s=3)
    assert {state for _, state in record} == {phase.state for phase in light.phases}
    assert actuated_warnings(network, RULES) == []


def test_a_light_with_no_room_for_a_detector_keeps_its_plan_and_says_so(tmp_path):
    sumocfg, net = crossroads(tmp_path, TWO_GREENS), tmp_path / "a.net.xml"
    net.write_text(re.sub(r'(id="\win_0".*length=)"[\d.]+"', r'\1"0.10"', net.read_text()))
    network = network_of(sumocfg)
    assert actuated_programs(network, RULES).by_light == {}
    assert "such as C, keep their own plan" in actuated_warnings(network, RULES)[0]


def test_sumos_warnings_about_the_actuated_program_are_passed_on(tmp_path):
    merging = with_yellows(("GGGrrrGGGrrr", 30), ("rrrGGgrrrGGg", 30))
    (warning,) = actuated_warnings(network_of(crossroads(tmp_path, merging)), RULES)
    assert "SUMO warns about the actuated programs: Unsafe green phase 0" in warning


@pytest.mark.parametrize("make", [actuated_programs, retimed_programs])
def test_plain_sumo_gives_the_same_delay_with_the_file(make, tmp_path):
    sumocfg = crossroads(tmp_path, **PEDESTRIANS)
    network = network_of(sumocfg)
    (tmp_path / "ours.add.xml").write_bytes(make(network, RULES).xml)
    sumocfg.write_text(sumocfg.read_text().replace("a.add.xml", "a.add.xml,ours.add.xml"))
    ours = Programs.read(tmp_path / "ours.add.xml").run(network.scenario, 3)
    assert scenarios.plain_sumo(sumocfg, 3, tmp_path)[0] == pytest.approx(ours.vehicle_delay_s)
    assert ours.delay_s < 0.9 * existing(network, RULES, 3).delay_s
    adopted = network_of(sumocfg)
    again = make(adopted, RULES).run(adopted.scenario, 3)
    assert again.delay_s == pytest.approx(ours.delay_s, rel=0.1)


def test_trips_flows_and_routes_give_the_same_plan(tmp_path):
    every_s, ways = {"N": 4, "E": 20}, {"N": "Sout", "E": "Wout"}
    departures = sorted((t, arm) for arm, step in every_s.items() for t in range(0, 540, step))
    demands = [
        [f'<trip id="{a}{t}" depart="{t}" from="{a}in" to="{ways[a]}"/>' for t, a in departures],
        [
            f'<vehicle id="{a}{t}" depart="{t}"><route edges="{a}in {ways[a]}"/></vehicle>'
            for t, a in departures
        ],
        [
            f'<flow id="{a}" end="540" period="{s}" from="{a}in" to="{ways[a]}"/>'
            for a, s in every_s.items()
        ],
    ]
    plans = {
        retime(network_of(crossroads(tmp_path, TWO_GREENS, {}, "".join(each))), RULES)[0].after
        for each in demands
    }
    (plan,) = plans
    assert plan.greens_s[0] > 3 * plan.greens_s[1] and plan.cycle_s == sum(plan.greens_s) + 6


def test_demand_that_the_existing_plan_starves_is_still_counted(tmp_path):
    starving = with_yellows(("GGgrrrGGgrrr", 5), ("rrrGGgrrrGGg", 500))
    plans = [retime(network_of(crossroads(tmp_path, p)), RULES)[0] for p in (starving, TWO_GREENS)]
    assert plans[0].after == plans[1].after and plans[0].before.greens_s == (5, 500)


def test_the_retimed_plan_keeps_the_order_the_transitions_and_the_pedestrians_time(tmp_path):
    network = network_of(crossroads(tmp_path, **PEDESTRIANS))
    (plan,), (light,) = retime(network, SignalSettings(min_green_s=1)), network.lights
    assert [state for state, _ in plan.intervals] == [state for state, _ in PEDESTRIANS_ALONE]
    assert [ms for _, ms in plan.intervals[1::2]] == [3000, 3000, 6000]
    assert plan.after.greens_s[2] >= max(light.crossings_m.values()) / 1.2 / 2 > 1


def test_the_networks_own_timings_are_among_the_plans(tiny):
    network, kept = network_of(tiny), RetimedTuning(cycles="kept", kept_splits=1.0)
    assert retimed(network, RULES, 1, tuning=kept) == existing(network, RULES, 1)


def test_the_offsets_make_a_green_wave():
    network = load_network(arterial_scenario(end=600))
    plans = retime(network, RULES)
    assert len({plan.after.cycle_s for plan in plans}) == 1
    together = [
        dataclasses.replace(p, after=dataclasses.replace(p.after, offset_s=0)) for p in plans
    ]
    waved, unwaved = (
        Programs.from_elements(as_programs(p)).run(network.scenario, 1) for p in (plans, together)
    )
    assert waved.delay_s < 0.9 * unwaved.delay_s
