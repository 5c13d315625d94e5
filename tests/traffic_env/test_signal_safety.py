"""Whatever a controller asks for, on random programs and in SUMO's own record."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.traffic_env.records import (
    assert_safe,
    changes_only,
    read_record,
    recording,
    shortest_gaps,
)
from traffic_env.scenario import load_scenario
from traffic_env.signals import SignalsEnv, SignalSettings, load_network
from traffic_env.signals.baselines import actuated
from traffic_env.signals.baselines.actuated import ActuatedTuning
from traffic_env.signals.env import make_signal_state
from traffic_env.signals.signal_state import SignalState, to_bitmask
from traffic_env.signals.timing.cycle import Phase
from traffic_env.signals.timing.timings import program_timings, uniform_timings
from traffic_env.simulator import Simulator


@st.composite
def programs(draw):
    """Greens that each have a link of their own, shared links, and two crossings."""
    count = draw(st.integers(2, 5))
    yellow, all_red = draw(st.sampled_from([2, 3, 4.5])), draw(st.sampled_from([0, 1, 2.5]))
    walk, red_amber = draw(st.sampled_from([0, 4, 9])), draw(st.sampled_from([0, 1]))
    roads = [
        "r" * i + "G" + "r" * (count - i - 1) + draw(st.text("Ggr", min_size=3, max_size=3))
        for i in range(count)
    ]
    phases = []
    for index, road in enumerate(roads):
        following = roads[(index + 1) % count]
        pedestrians = {0: "Gr", 1: "rG"}.get(index, "rr")
        ending = "".join(
            "y" if a != "r" and b == "r" else a for a, b in zip(road, following, strict=True)
        )
        cleared = ending.replace("y", "r")
        ready = "".join(
            "u" if a == "r" and b != "r" else a for a, b in zip(cleared, following, strict=True)
        )
        phases.append(Phase(road + pedestrians, 30))
        steps = [
            (road, walk * (index < 2)),
            (ending, yellow),
            (cleared, all_red),
            (ready, red_amber),
        ]
        phases += [Phase(state + "rr", seconds) for state, seconds in steps if seconds]
    crossings = {count + 3: 0.0, count + 4: 0.0}
    greens = [phase.state for phase in phases if phase.duration_s == 30]
    return phases, crossings, greens, yellow, all_red + red_amber, walk


@given(
    programs(),
    st.sampled_from([1.0, 0.2, 0.4]),
    st.sampled_from([1.0, 4.0, 10.0]),
    st.sampled_from([None, 5.0]),
    st.sampled_from([0.0, 0.1, 1.0]),
    st.sampled_from(["uniform", "free", "cyclic"]),
    st.integers(0, 99),
)
@settings(max_examples=120)
def test_random_programs_and_actions_stay_safe(
    program, step_s, decision_s, own_yellow, restless, rules, seed
):
    phases, crossings, greens, yellow_s, all_red_s, walk_s = program
    read = uniform_timings if rules == "uniform" else program_timings
    timings = read(phases, crossings, yellow_s=own_yellow)
    assert list(timings.greens) == greens
    signal_state = SignalState([timings], step_s, decision_s, 90, is_cyclic=rules == "cyclic")
    random = np.random.default_rng(seed)
    links = len(greens[0])
    servable = np.array([any(green[link] != "r" for green in greens) for link in range(links)])
    record, since, state = [], np.full(links, np.inf), greens[0]
    for now_ms in range(0, 900_000, signal_state.decision_ms):
        red = np.array([signal not in "Gg" for signal in state])
        arrives = red & servable & (random.random(links) < 0.3)
        since = np.where(arrives, np.minimum(since, now_ms - signal_state.decision_ms), since)
        signal_state.update(now_ms, *[[to_bitmask(np.isfinite(since))]] * 2)
        action = random.integers(-1, 7) if random.random() < restless else 0
        signal_state.apply_actions(now_ms, np.array([action]))
        assert now_ms - since.min() <= signal_state.lights[0].max_red_ms
        for at_ms, _, state in signal_state.pop_changes_before(now_ms + signal_state.decision_ms):
            assert at_ms % round(step_s * 1000) == 0
            assert at_ms - since.min() <= signal_state.lights[0].max_red_ms
            record.append((at_ms / 1000, state))
            since[[signal in "Gg" for signal in state]] = np.inf
    assert len({state for _, state in record}) >= len(greens)
    assert_safe(record, phases, crossings, own_yellow or yellow_s, yellow_s + all_red_s)
    for (ended, started), gap_s in shortest_gaps(changes_only(record)).items():
        if ended in crossings and started == (ended - links + 3) % len(greens):  # The next green's.
            assert gap_s >= walk_s + yellow_s + all_red_s - 1e-6


def assert_sumos_record_is_safe(path, lights):
    """Of the wizard's lights, which have crossings and an all-red, or of the tiny ones."""
    records = [read_record(path, light) for light in lights]
    for light, record in zip(lights, records, strict=True):
        assert_safe(record, light.phases, light.crossings_m, 3, 5 if light.crossings_m else 3)
        for (ended, started), gap_s in shortest_gaps(record).items():
            if not any(p.state[ended] != "r" != p.state[started] for p in light.phases):
                assert gap_s >= 10 or ended not in light.crossings_m
    return records


@pytest.mark.parametrize("switching", ["program", "uniform"])
def test_sumos_own_record_is_safe_under_random_actions(switching, wizard, tmp_path):
    network, random = recording(wizard, tmp_path / "states.xml"), np.random.default_rng(0)
    with SignalsEnv(network, SignalSettings(switching=switching)) as env:
        env.run(lambda observations: random.integers(0, 4, len(observations)), seed=1)
    records = assert_sumos_record_is_safe(tmp_path / "states.xml", env.lights)
    assert all(len({state for _, state in record}) > 6 for record in records)
    assert all(light.crossings_m for light in env.lights)


def longest_wait_at_red_s(sumo):
    waits = [sumo.person.getWaitingTime(id_) for id_ in sumo.person.getIDList()]
    for id_ in sumo.vehicle.getIDList():
        ahead = sumo.vehicle.getNextTLS(id_)
        if ahead and ahead[0][2] < 5 and ahead[0][3] == "r":
            waits.append(sumo.vehicle.getWaitingTime(id_))
    return max(waits, default=0)


@pytest.mark.parametrize("scenario", ["tiny", "wizard"])
def test_a_stubborn_policy_cannot_keep_anyone_waiting(scenario, request):
    network = load_network(load_scenario(request.getfixturevalue(scenario)))
    longest = []

    with SignalsEnv(network, SignalSettings(max_red_s=60)) as env:
        env.simulator.on_second = lambda sumo: longest.append(longest_wait_at_red_s(sumo))
        env.run(lambda observations: np.zeros(len(observations), int), seed=1)
    assert 20 < max(longest) <= max(light.max_red_ms for light in env.signal_state.lights) / 1000


@pytest.mark.parametrize("scenario", ["tiny", "wizard"])
def test_actuated_control_keeps_the_limit_on_red_too(scenario, request, tmp_path):
    """A stream that never breaks would hold its green to its maximum."""
    source = request.getfixturevalue(scenario)
    roads = {"tiny": ("left0A0", "A0B0"), "wizard": ("w#mid", "mid#twin1")}[scenario]
    stream = '<flow id="stream" end="400" period="1.5" from="{}" to="{}"/>'.format(*roads)

    def longest_wait_s(max_red_s):
        network = recording(source, tmp_path / "states.xml", stream)
        longest, start = [], Simulator.start

        def watched(simulator, *arguments, **options):
            simulator.on_second = lambda sumo: longest.append(longest_wait_at_red_s(sumo))
            start(simulator, *arguments, **options)

        settings = SignalSettings(max_red_s=max_red_s)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Simulator, "start", watched)
            actuated(network, settings, 1, tuning=ActuatedTuning(gap_s=4, least_max_s=90))
        return max(longest), max(
            s.max_red_ms for s in make_signal_state(network, settings).lights
        ) / 1000

    (unbound_s, _), (bound_s, limit_s) = longest_wait_s(3600), longest_wait_s(30)
    assert bound_s <= limit_s < unbound_s
    assert_sumos_record_is_safe(tmp_path / "states.xml", load_network(load_scenario(source)).lights)


def test_a_program_without_yellows_gets_them():
    assert uniform_timings([Phase("Gr", 20), Phase("rG", 20)], {}).yellow_s == (3, 3)


def test_a_leading_walk_interval_and_an_all_red_with_a_free_turn_are_no_actions():
    states = [("GrrG", 3), ("GGrG", 30), ("Gyrr", 3), ("Grrr", 2), ("GrGr", 30), ("Gryr", 3)]
    timings = uniform_timings([Phase(*entry) for entry in states], {3: 6.0})
    assert timings.greens == ("GGrG", "GrGr")


def test_a_phases_own_minimum_holds_unless_the_user_sets_one():
    phases = [Phase("Gr", 30, min_s=12), Phase("yr", 3), Phase("rG", 30), Phase("ry", 3)]
    assert uniform_timings(phases, {}).min_green_s == (12, 5)
    assert uniform_timings(phases, {}, min_green_s=8).min_green_s == (8, 8)
