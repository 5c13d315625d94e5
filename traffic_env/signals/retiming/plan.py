"""This module computes each light's cycle, splits and offset from the demand."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from traffic_env.scenario.writing import element
from traffic_env.signals.env import make_signal_state
from traffic_env.signals.network import Light, Network
from traffic_env.signals.retiming.lane_flows import LaneFlows, assign_flows
from traffic_env.signals.retiming.offsets import choose_offsets
from traffic_env.signals.retiming.route_counts import count_routes
from traffic_env.signals.retiming.splits import LONGEST_CYCLE_S, SplitSearch
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.timing.transitions import SignalInterval

PROGRAM = "traffic-sweeps-retimed"
_MAX_PLATOON_TRAVEL_S = 60.0
"""A platoon that travels for longer than this has dispersed."""
_MIN_COORDINATED_PER_S = 100 / 3600


@dataclass(frozen=True)
class RetimedTuning:
    """A RetimedTuning sets how a fixed-time plan's cycles, splits and offsets are computed."""

    cycles: str = "common"
    """How cycle times are chosen.

    With `common`, neighbouring lights share one. With `own`, each light has its own. With `kept`,
    the network's cycles and offsets stay.
    """
    cycle_factor: float = 1.0
    """The factor on Webster's cycle time."""
    saturation_per_hour: float = 1600.0
    """The saturation flow: the cars that one lane discharges in an hour of green."""
    yielding: float = 0.6
    """The fraction of the saturation flow that a link gets while it must yield."""
    kept_splits: float = 0.0
    """The weight of the network's own splits, against Webster's."""
    pace: float = 1.2
    """The travel time between two lights, as a multiple of that at the speed limit."""
    priority_power: float = 1.0
    """The power to which a vehicle's weight under `priority` is raised. At 0, all count alike."""


@dataclass(frozen=True)
class FixedTiming:
    """A FixedTiming holds one light's cycle time, offset and green times."""

    cycle_s: float
    offset_s: float
    greens_s: tuple[float, ...]


@dataclass(frozen=True)
class LightPlan:
    """A LightPlan holds one light's timing before and after retiming, and its new intervals."""

    id: str
    program: str
    before: FixedTiming
    after: FixedTiming
    intervals: tuple[SignalInterval, ...]


def retime(
    network: Network, settings: SignalSettings, tuning: RetimedTuning | None = None
) -> list[LightPlan]:
    """Compute new times for the network's own greens, keeping their order and transitions.

    Args:
        network: The scenario and its lights.
        settings: The lights to retime, and their safety rules.
        tuning: The parameters of the retiming. None takes the defaults.

    Returns:
        A plan for each controlled light.

    Raises:
        ScenarioError: SUMO cannot run the scenario, or there is no light to control.
    """
    tuning = tuning or RetimedTuning()
    lights, signal_state = network.controlled(settings), make_signal_state(network, settings)
    counts = count_routes(network.scenario)
    flows = weighted = assign_flows(lights, counts)
    if settings.priority:
        weighted = assign_flows(lights, counts.weighted(settings.priority, tuning.priority_power))
    saturation_per_s = tuning.saturation_per_hour / 3600
    splits = [
        SplitSearch(light, state, settings, by_lane, saturation_per_s, tuning.yielding, weights)
        for light, state, by_lane, weights in zip(
            lights, signal_state.lights, flows.by_lane, weighted.by_lane, strict=True
        )
    ]
    before = [_existing_timing(light, split) for light, split in zip(lights, splits, strict=True)]
    if tuning.cycles == "kept":
        cycles_s = [s.nearest_cycle_s(b.cycle_s) for s, b in zip(splits, before, strict=True)]
    else:
        cycles_s = _cycles_s(splits, flows, tuning)
    greens_s = [s.greens_s(c, tuning.kept_splits) for s, c in zip(splits, cycles_s, strict=True)]
    cycles = [split.intervals(each) for split, each in zip(splits, greens_s, strict=True)]
    offsets_s: Sequence[float] = [timing.offset_s for timing in before]
    if tuning.cycles != "kept":
        offsets_s = choose_offsets(cycles, weighted.platoons, tuning.pace)
    return [
        LightPlan(
            light.id,
            network.unused_program(PROGRAM),
            before[n],
            FixedTiming(cycles_s[n], offsets_s[n], tuple(greens_s[n].round(3).tolist())),
            tuple(cycles[n]),
        )
        for n, light in enumerate(lights)
    ]


def as_programs(plans: Sequence[LightPlan]) -> list[ElementTree.Element]:
    """Convert plans into SUMO's fixed-time programs.

    Args:
        plans: The plans from `retime`.

    Returns:
        A `tlLogic` element for each plan.
    """
    logics = []
    for plan in plans:
        offset = f"{plan.after.offset_s:g}"
        logic = element("tlLogic", id=plan.id, type="static", programID=plan.program, offset=offset)
        for state, duration_ms in plan.intervals:
            logic.append(element("phase", duration=f"{duration_ms / 1000:g}", state=state))
        logics.append(logic)
    return logics


def _existing_timing(light: Light, split: SplitSearch) -> FixedTiming:
    """Return the cycle time, offset and green times of a light's own plan, before retiming.

    The offset is that of its first green. `split` supplies the greens' order and planned times.
    """
    states = [phase.state for phase in light.phases]
    first = split.intervals(split.planned_s)[0].state
    durations_s = [phase.duration_s for phase in light.phases]
    start = states.index(first)
    while start <= 0 and states[start - 1] == first:  # The green wraps around the cycle's end.
        start -= 1
    cycle_s = float(split.planned_s.sum() + split.transitions_s)
    if light.kind == "static":
        cycle_s = sum(durations_s)
    offset_s = (light.offset_s + sum(durations_s[:start])) % cycle_s
    return FixedTiming(cycle_s, offset_s, tuple(split.planned_s.tolist()))


def _cycles_s(splits: Sequence[SplitSearch], flows: LaneFlows, tuning: RetimedTuning) -> list[int]:
    cycles_s = [0] * len(splits)
    groups = _coordinated_groups(len(splits), flows if tuning.cycles == "common" else None)
    for group in groups:
        shortest_s = max(splits[light].cycles_s[0] for light in group)
        delays = {
            cycle_s: sum(splits[light].delay_rate(cycle_s) for light in group)
            for cycle_s in range(shortest_s, max(shortest_s, LONGEST_CYCLE_S) + 1)
        }
        best_s = max(shortest_s, tuning.cycle_factor * min(delays, key=delays.__getitem__))
        for light in group:
            cycles_s[light] = splits[light].nearest_cycle_s(best_s)
    return cycles_s


def _coordinated_groups(count: int, flows: LaneFlows | None) -> list[set[int]]:
    """Partition the indices of `count` lights into groups that are worth coordinating.

    Two lights share a group if much traffic passes both in quick succession. Without `flows`, each
    light is a group of its own.
    """
    between = defaultdict[frozenset[int], float](float)
    for platoon, per_s in flows.platoons.items() if flows else ():
        if platoon.travel_s <= _MAX_PLATOON_TRAVEL_S:
            between[frozenset((platoon.source, platoon.target))] += per_s
    groups = [{light} for light in range(count)]
    for pair in (pair for pair, per_s in between.items() if per_s >= _MIN_COORDINATED_PER_S):
        joined = set().union(*(group for group in groups if group & pair))
        groups = [joined, *(group for group in groups if not group & pair)]
    return groups
