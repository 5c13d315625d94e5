"""Whatever a controller asks for, on random programs and in SUMO's own record."""

import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from traffic_env.scenario import load_scenario
from traffic_env.signals import SignalsEnv, SignalSettings, load_network
from traffic_env.signals.board import Board, as_bits
from traffic_env.signals.program import Phase, read_program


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
        walkers = {0: "Gr", 1: "rG"}.get(index, "rr")
        ending = "".join(
            "y" if a != "r" and b == "r" else a for a, b in zip(road, following, strict=True)
        )
        cleared = ending.replace("y", "r")
        ready = "".join(
            "u" if a == "r" and b != "r" else a for a, b in zip(cleared, following, strict=True)
        )
        phases.append(Phase(road + walkers, 30))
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


def assert_safe(record, greens, crossings, yellow_s, all_red_s, clearance_s, min_green_s):
    """`record` holds each change of state with its time."""
    record = [next(group) for _, group in itertools.groupby(record, key=lambda entry: entry[1])]
    yellow_from, cleared_at = {}, 0.0
    green, green_from = record[0][1], record[0][0]
    assert green in greens
    for (_, before), (now, after) in itertools.pairwise(record):
        for link, (old, new) in enumerate(zip(before, after, strict=True)):
            if old in "Gg" and new not in "Gg":
                assert now - green_from >= min_green_s - 1e-6
                if link in crossings:
                    cleared_at = max(cleared_at, now + clearance_s)
                else:
                    assert new == "y"
                    yellow_from[link] = now
            if old == "y" and new != "y":
                assert now - yellow_from[link] >= yellow_s - 1e-6
                cleared_at = max(cleared_at, now + all_red_s)
        if any(new in "Gg" and new != old for old, new in zip(before, after, strict=True)):
            assert after in greens
            assert now >= cleared_at - 1e-6
            green, green_from = after, now
        assert (
            all(signal == green[link] for link, signal in enumerate(after) if signal in "Gg")
            or after in greens
        )


@given(
    programs(),
    st.sampled_from([1.0, 0.2, 0.4]),
    st.sampled_from([1.0, 4.0, 10.0]),
    st.sampled_from([None, 5.0]),
    st.sampled_from([0.0, 0.1, 1.0]),
    st.integers(0, 99),
)
def test_random_programs_and_actions_stay_safe(
    program, step_s, decision_s, own_yellow, restless, seed
):
    phases, crossings, greens, yellow_s, all_red_s, walk_s = program
    timings = read_program(phases, crossings, yellow_s=own_yellow)
    assert list(timings.greens) == greens
    board, random = Board([timings], step_s, decision_s, 90), np.random.default_rng(seed)
    links = len(greens[0])
    servable = np.array([any(green[link] != "r" for green in greens) for link in range(links)])
    record, since, state = [], np.full(links, np.inf), greens[0]
    for now_ms in range(0, 900_000, board.decision_ms):
        red = np.array([signal not in "Gg" for signal in state])
        arrives = red & servable & (random.random(links) < 0.3)
        since = np.where(arrives, np.minimum(since, now_ms - board.decision_ms), since)
        board.update(now_ms, *[[as_bits(np.isfinite(since))]] * 2)
        wish = random.integers(-1, 7) if random.random() < restless else 0
        board.request(now_ms, np.array([wish]))
        assert now_ms - since.min() <= board.lights[0].max_red_ms
        for at_ms, _, state in board.changes_before(now_ms + board.decision_ms):
            assert at_ms % round(step_s * 1000) == 0
            assert at_ms - since.min() <= board.lights[0].max_red_ms
            record.append((at_ms / 1000, state))
            since[[signal in "Gg" for signal in state]] = np.inf
    assert len({state for _, state in record}) >= len(greens)
    clearance_s = walk_s + yellow_s + all_red_s
    assert_safe(record, greens, crossings, own_yellow or yellow_s, all_red_s, clearance_s, 5)


def test_sumos_own_record_is_safe_under_random_actions(wizard, tmp_path):
    states = tmp_path / "states.xml"
    event = f'<additional><timedEvent type="SaveTLSStates" dest="{states}"/></additional>'
    scenario = load_scenario(wizard).with_additional("record.xml", event.encode())
    random = np.random.default_rng(0)
    with SignalsEnv(load_network(scenario)) as env:
        env.run(lambda observations: random.integers(0, 4, len(observations)), seed=1)
    entries = ElementTree.parse(states).getroot()
    for light in env.lights:
        record = [
            (float(e.get("time")), e.get("state")) for e in entries if e.get("id") == light.id
        ]
        crossings = {index for index, link in enumerate(light.links) if link.crossings}
        assert crossings and len({state for _, state in record}) > 6
        own = {phase.state for phase in light.phases}
        assert_safe(record, own, crossings, yellow_s=3, all_red_s=2, clearance_s=10, min_green_s=5)


@pytest.mark.parametrize("scenario", ["tiny", "wizard"])
def test_a_stubborn_policy_cannot_keep_anyone_waiting(scenario, request):
    network = load_network(load_scenario(request.getfixturevalue(scenario)))
    longest = []

    def watch(sumo):
        waits = [sumo.person.getWaitingTime(id_) for id_ in sumo.person.getIDList()]
        for id_ in sumo.vehicle.getIDList():
            ahead = sumo.vehicle.getNextTLS(id_)
            if ahead and ahead[0][2] < 5 and ahead[0][3] == "r":
                waits.append(sumo.vehicle.getWaitingTime(id_))
        longest.append(max(waits, default=0))

    with SignalsEnv(network, SignalSettings(max_red_s=60)) as env:
        env.simulator.watcher = watch
        env.run(lambda observations: np.zeros(len(observations), int), seed=1)
    assert 20 < max(longest) <= max(light.max_red_ms for light in env.board.lights) / 1000


def test_a_program_without_yellows_gets_them():
    assert read_program([Phase("Gr", 20), Phase("rG", 20)], {}).yellow_s == (3, 3)


def test_a_leading_walk_interval_and_an_all_red_with_a_free_turn_are_no_actions():
    states = [("GrrG", 3), ("GGrG", 30), ("Gyrr", 3), ("Grrr", 2), ("GrGr", 30), ("Gryr", 3)]
    timings = read_program([Phase(*entry) for entry in states], {3: 6.0})
    assert timings.greens == ("GGrG", "GrGr")


def test_a_phases_own_minimum_holds_unless_the_user_sets_one():
    phases = [Phase("Gr", 30, min_s=12), Phase("yr", 3), Phase("rG", 30), Phase("ry", 3)]
    assert read_program(phases, {}).min_green_s == (12, 5)
    assert read_program(phases, {}, min_green_s=8).min_green_s == (8, 8)
