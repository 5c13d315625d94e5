"""Transitions follow the network's own program, and so does the order if it is asked to."""

import itertools

import numpy as np
import pytest

from benchmarks.fixed_plans import replayed
from tests.helpers import scenarios
from tests.traffic_env.records import assert_safe, read_record, recording
from traffic_env.scenario import load_scenario
from traffic_env.signals import SignalsEnv, SignalSettings, load_network
from traffic_env.signals.baselines import CONTROLLERS, existing
from traffic_env.signals.phase_use import phase_use
from traffic_env.signals.signal_state import SignalState
from traffic_env.signals.timing.cycle import Phase
from traffic_env.signals.timing.timings import program_timings, uniform_timings
from traffic_env.signals.timing.transitions import build_transition

UNEVEN = [("Grr", 20), ("yrr", 3), ("rGr", 20), ("ryr", 3), ("rrr", 1)]
UNEVEN += [("rrG", 20), ("rry", 3), ("rrr", 6)]


def transition(timings, source, target):
    return [(state, ms / 1000) for state, ms in build_transition(timings, source, target, 1000)]


def phases(entries):
    return [Phase(*entry) for entry in entries]


def test_the_programs_transitions_are_its_own_and_the_others_keep_each_links_clearance():
    timings = program_timings(phases(UNEVEN), {})
    assert transition(timings, 0, 1) == [("yrr", 3)]
    assert transition(timings, 0, 2) == [("yrr", 3), ("rrr", 1)]
    assert transition(timings, 1, 0) == [("ryr", 3), ("rrr", 6)]
    assert transition(timings, 2, 1) == [("rry", 3), ("rrr", 6)]
    assert transition(uniform_timings(phases(UNEVEN), {}), 0, 1) == [("yrr", 3), ("rrr", 6)]


def test_skipping_a_protected_left_keeps_the_all_red_before_the_cross_street(tmp_path):
    sumocfg = scenarios.crossroads(tmp_path, netconvert="--tls.allred.time 3", lanes=3)
    timings = load_network(load_scenario(sumocfg)).lights[0].timings(SignalSettings())
    assert timings.greens[1] == "rrGrrrrrGrrr" and transition(timings, 0, 2)[-1] == ("r" * 12, 3)


def test_each_branch_of_a_program_keeps_its_own_transition():
    program = [Phase("Grr", 20, next=0, branches=(1, 3)), Phase("yrr", 3), Phase("rrr", 2, next=5)]
    program += [Phase("yrr", 3), Phase("rrr", 6, next=7), *phases(UNEVEN[2:4] + UNEVEN[5:7])]
    timings = program_timings(program, {})
    assert [transition(timings, 0, target)[-1] for target in (1, 2)] == [("rrr", 2), ("rrr", 6)]


def test_another_yellow_keeps_the_programs_all_red():
    assert transition(program_timings(phases(UNEVEN), {}, yellow_s=5), 1, 2) == [
        ("ryr", 5),
        ("rrr", 1),
    ]


def test_a_transition_without_a_yellow_is_not_copied():
    assert transition(program_timings(phases([("Gr", 20), ("rG", 20)]), {}), 0, 1) == [("yr", 3)]


def test_pedestrians_who_clear_during_the_next_green_are_waited_for():
    program = [("GGrr", 20), ("yrrr", 3), ("rrGr", 20), ("rryr", 3), ("rrrG", 20), ("rrry", 3)]
    program += [("rGGr", 10), ("rGyr", 3)]
    timings = program_timings(phases(program), {1: 24.0})
    assert 3 + timings.min_green_s[1] + 3 == pytest.approx(24 / 1.2)


def test_the_brief_steps_of_a_staggered_transition_are_no_actions():
    program = [("Grrr", 20), ("yrrr", 3), ("rGGr", 1), ("rGyr", 3), ("rGrG", 20), ("ryry", 3)]
    program += [("rrGr", 20), ("rryr", 3)]
    timings = program_timings(phases(program), {})
    assert timings.greens == ("Grrr", "rGrG", "rrGr") and transition(timings, 0, 1) == program[1:4]


def test_an_inner_link_lets_out_those_whom_the_outer_one_let_in():
    program = [("GGrr", 20), ("yGrr", 3), ("rGGr", 20), ("ryyr", 3), ("rrrG", 20), ("rrry", 3)]
    timings = program_timings(phases(program), {}, travel_s={(0, 1): 6.0})
    assert transition(timings, 0, 2) == [("yGrr", 3), ("rGrr", 3), ("ryrr", 3)]


@pytest.mark.parametrize("controller", ["actuated", "max_pressure", "retimed", "random"])
def test_no_one_collides_at_a_joined_light_with_trams(controller, tmp_path):
    network = recording(scenarios.trams(tmp_path), tmp_path / "states.xml")
    measures, (light,) = CONTROLLERS[controller](network, SignalSettings(), 1), network.lights
    assert measures.collisions == 0 and set(measures.class_delay_s) == {"passenger", "tram"}
    assert_safe(read_record(tmp_path / "states.xml", light), light.phases, (), 3, 5)


def test_a_replayed_plan_gives_the_delay_of_plain_sumo(tmp_path):
    program = [("GGgrrrGGgrrr", 30), ("yyyrrryyyrrr", 3), ("rrrGGgrrrGGg", 20)]
    program += [("rrryyyrrryyy", 3), ("r" * 12, 6)]
    sumocfg = scenarios.crossroads(tmp_path, program)
    network, plain = (
        load_network(load_scenario(sumocfg)),
        scenarios.plain_sumo(sumocfg, 1, tmp_path),
    )
    assert replayed(network, 1).delay_s == pytest.approx(plain[0], rel=0.005)
    assert replayed(network, 1, "uniform").delay_s > 1.1 * plain[0]


def test_in_cyclic_order_only_a_green_that_no_one_waits_for_is_skipped():
    signal_state = SignalState([program_timings(phases(UNEVEN), {})], 1, 1, 120, is_cyclic=True)
    for waiting, allowed in ((0b100, [1, 1, 1]), (0b110, [1, 1, 0])):
        signal_state.update(10_000, [waiting], [waiting])
        assert signal_state.allowed[0].tolist() == allowed


def test_a_maximum_green_binds_only_while_someone_waits():
    signal_state = SignalState([program_timings(phases(UNEVEN), {})], 1, 4, 120, max_green_s=22)
    for now_s, waiting, stays in ((16, 0b10, True), (20, 0b10, False), (60, 0, True)):
        signal_state.update(1000 * now_s, [waiting], [waiting])
        assert signal_state.allowed[0, 0] == stays


@pytest.mark.parametrize("controller", ["actuated", "max_pressure", "random"])
def test_the_order_and_the_maximum_green_bind_every_controller(controller, tmp_path):
    """Each arm has a green of its own, and too much traffic ever to be empty."""
    arms = [(("r" * 3 * arm + "GGG").ljust(12, "r"), 30) for arm in range(4)]
    flows = dict.fromkeys(scenarios.THROUGH, 0.25)
    sumocfg = scenarios.crossroads(tmp_path, scenarios.with_yellows(*arms), flows, arm_m=60)
    network, settings = recording(sumocfg, tmp_path / "s.xml"), SignalSettings()
    settings.phase_order, settings.max_green_s = "cyclic", 12
    CONTROLLERS[controller](network, settings, 1)
    record = [e for e in read_record(tmp_path / "s.xml", network.lights[0]) if e[0] > 60]
    greens = [
        (s.index("G") // 3, b - a) for (a, s), (b, _) in itertools.pairwise(record) if "G" in s
    ]
    assert len(greens) > 25 and max(green_s for _, green_s in greens) <= 12
    assert all((b - a) % 4 == 1 for (a, _), (b, _) in itertools.pairwise(greens))


def test_the_use_of_the_phases_counts_switches_out_of_order_and_cycles():
    shown = [*["Grr"] * 10, "yrr", *["rrG"] * 4, "rry"] * 3 + ["Grr"] * 2
    use = phase_use("C", program_timings(phases(UNEVEN), {}), shown)
    assert (use.shares, use.turns) == ((32 / 50, 0, 12 / 50), (4, 0, 3))
    assert (use.switches, use.out_of_order, use.cycle_s) == (6, 3, (16, 16, 16))


@pytest.mark.parametrize(("lanes", "actions"), [(1, 2), (3, 8)])
def test_a_nema_light_is_controlled_by_the_pairs_of_its_rings(lanes, actions, tmp_path):
    options = (
        "--tls.default-type NEMA --tls.minor-left.max-speed 1"
        if lanes > 1
        else "--tls.default-type NEMA"
    )
    flows = scenarios.THROUGH | dict.fromkeys(scenarios.LEFT, 0.02)
    sumocfg = scenarios.crossroads(tmp_path, flows=flows, netconvert=options, lanes=lanes)
    network, random = recording(sumocfg, tmp_path / "s.xml"), np.random.default_rng(0)
    as_is = existing(network, SignalSettings(), 1).delay_s
    assert as_is == pytest.approx(scenarios.plain_sumo(sumocfg, 1, tmp_path)[0])
    assert CONTROLLERS["actuated"](network, SignalSettings(), 1).delay_s < 1.1 * as_is
    with SignalsEnv(network) as env:
        assert env.signal_state.max_phases == actions
        env.run(lambda _: random.integers(0, actions, 1), 1)
    record = read_record(tmp_path / "s.xml", light := network.lights[0])
    assert set(env.signal_state.lights[0].timings.greens) <= {state for _, state in record}
    assert_safe(record, light.phases, (), yellow_s=3, enough_s=5)
