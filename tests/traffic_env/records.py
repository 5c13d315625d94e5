"""This module reads SUMO's own record of the signals, and checks that the record is safe."""

import itertools
from xml.etree import ElementTree

from traffic_env.scenario import load_scenario
from traffic_env.signals import load_network

RIGHTS = {"G": 2, "g": 1}


def recording(sumocfg, path, more=""):
    event = f'<additional><timedEvent type="SaveTLSStates" dest="{path}"/>{more}</additional>'
    return load_network(load_scenario(sumocfg).with_additional("record.xml", event.encode()))


def read_record(path, light):
    entries = (e for e in ElementTree.parse(path).getroot() if e.get("id") == light.id)
    return changes_only((float(e.get("time")), e.get("state")) for e in entries)


def changes_only(record):
    return [next(group) for _, group in itertools.groupby(record, key=lambda entry: entry[1])]


def as_record(phases, cycles=3):
    starts = itertools.accumulate([0, *(phase.duration_s for phase in phases * cycles)])
    shown = zip(starts, phases * cycles, strict=False)
    return changes_only((at_s, phase.state) for at_s, phase in shown if phase.duration_s)


def shortest_gaps(record):
    """For each two links, the least time from the end of one's green to the other's start."""
    ended_at, gaps = {}, {}
    for (_, before), (now_s, after) in itertools.pairwise(record):
        links = list(enumerate(zip(before, after, strict=True)))
        ended_at |= {k: now_s for k, (old, new) in links if old in RIGHTS and new not in RIGHTS}
        for started in (k for k, (old, new) in links if old not in RIGHTS and new in RIGHTS):
            for ended, at_s in ended_at.items():
                gaps[ended, started] = min(now_s - at_s, gaps.get((ended, started), now_s))
    return gaps


def assert_safe(record, phases, crossings, yellow_s, enough_s, min_green_s=5):
    """Links that the program never lets go together conflict.

    They keep the program's own time between them, or `enough_s` if it leaves more.
    """
    record = changes_only(record)
    for _, state in record:
        assert any(
            all(RIGHTS.get(a, 0) <= RIGHTS.get(b, 0) for a, b in zip(state, p.state, strict=True))
            for p in phases
        )
    own = shortest_gaps(as_record(list(phases)))
    for (ended, started), gap_s in shortest_gaps(record).items():
        if not any(p.state[ended] in RIGHTS and p.state[started] in RIGHTS for p in phases):
            assert gap_s >= min(own.get((ended, started), enough_s), enough_s) - 1e-6
    for link in range(len(record[0][1])):
        runs = changes_only((at_s, state[link].replace("g", "G")) for at_s, state in record)
        for (from_s, signal), (until_s, following) in itertools.pairwise(runs):
            if signal == "G":
                assert until_s - from_s >= min_green_s - 1e-6
                assert following == "y" or link in crossings
            elif signal == "y":
                assert until_s - from_s >= yellow_s - 1e-6
