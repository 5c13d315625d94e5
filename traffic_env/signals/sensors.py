"""This module reads from SUMO who is heading for which link, how far away and how fast."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from traffic_env.signals.network import Light
from traffic_env.signals.priority import PERSON, vehicle_weight
from traffic_env.signals.signal_state import LightState
from traffic_env.simulator import unwrapped

STANDING_MPS = 0.5
NEAR_M = 50.0
_HALF_WEIGHT_M = 150.0
"""The next light's green counts half at this distance."""
_HALTING_MPS = 0.1  # SUMO's own threshold for a lane's queue.
_SPACE_PER_VEHICLE_M = 7.5
_NO_LIGHT = -1

Detection = tuple[float, int, int, float, bool, bool, float, str]
"""One vehicle as a light detects it.

The entries are its distance, link, lane and speed, whether another light's red holds it on the way,
whether it is waiting to enter the network, its weight under `priority`, and its id.
"""
NextTLS = Sequence[tuple[str, int, float, str]]
"""The lights on a vehicle's route, as `getNextTLS` gives them: id, link, distance, signal."""


class Readings(NamedTuple):
    """Readings holds what the sensors of all lights detect at one decision.

    Lists have an entry for each light. Mappings are keyed by light and link, and leave out zeros.
    """

    detections: list[list[Detection]]
    """The vehicles within each light's reach. A vehicle can be within reach of several lights."""
    pedestrians: dict[tuple[int, int], int]
    exit_queue: dict[tuple[int, int], int]
    exit_full: dict[tuple[int, int], float]
    """The fraction of the road beyond the link that standing vehicles fill."""
    waiting: list[int]
    """The bitmask of the links at which someone stands."""
    present: list[int]
    """The bitmask of the links at which anyone is detected."""
    # The next three charge a vehicle to a light until it comes within reach of the next light.
    stuck: list[int]
    """The vehicles that stand out of reach: inside the junction, beyond it, or far upstream."""
    delay_rate: list[float]
    """The seconds lost each second, since the last reading."""
    standing: list[float]
    """This and `delay_rate` count each vehicle with its weight."""
    downstream: Mapping[tuple[int, int], tuple[float, float]] = MappingProxyType({})
    """For the link's first vehicle: how full the road to the next light is, and its green there."""
    pedestrian_links: Mapping[str, tuple[int, int]] = MappingProxyType({})
    """The light and the link of each pedestrian whom `pedestrians` counts, by id."""


def serving_phases(seen: list[Detection], light: LightState) -> Iterator[tuple[Detection, int]]:
    """Yield each vehicle in `seen`, nearest first, with a bitmask of the phases that serve it.

    A phase serves a vehicle if it gives green to that vehicle and to all ahead of it in its lane.
    """
    green_in = light.green_in
    lanes: dict[int, tuple[float, int, int]] = {}
    for detection in sorted(seen):
        distance_m, link, lane = detection[:3]
        last_m, ahead, up_to_last = lanes.get(lane) or (distance_m, -1, -1)
        if distance_m > last_m:
            ahead = up_to_last
        lanes[lane] = (distance_m, ahead, up_to_last & green_in[link])
        yield detection, ahead & green_in[link]


class LightSensors:
    """LightSensors detects the vehicles and pedestrians that approach each light.

    It follows each vehicle's route, so short edges and junctions without lights hide no one.
    """

    def __init__(
        self,
        lights: Sequence[Light],
        reach_m: float,
        look_ahead: bool,
        priority: Mapping[str, float],
    ) -> None:
        """Set up sensors that detect vehicles up to `reach_m` before each light.

        With `look_ahead`, they also fill `Readings.downstream`, about the road to the next light.
        `priority` gives the vehicles their weights.
        """
        self._reach_m, self._look_ahead, self._priority = reach_m, look_ahead, dict(priority)
        self._numbers = {light.id: number for number, light in enumerate(lights)}
        self._lanes: list[list[int]] = [[] for _ in lights]
        self._exit_capacity: dict[tuple[int, int], float] = {}
        self._feeding: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._crossings: dict[tuple[str, str] | str, tuple[int, int]] = {}
        self._turns: dict[tuple[str, str], tuple[str, int, float, str]] = {}
        for number, light in enumerate(lights):
            lanes: dict[str | int, int] = {}
            for index, link in enumerate(light.links):
                self._lanes[number].append(lanes.setdefault(link.lane or index, len(lanes)))
                self._exit_capacity[number, index] = max(1.0, link.exit_m / _SPACE_PER_VEHICLE_M)
                for lane in link.exit_lanes:
                    self._feeding[lane].append((number, index))
                for area, crossing in link.crossings:
                    self._crossings[area, crossing] = (number, index)
                    self._crossings.setdefault(crossing, (number, index))
                self._turns |= dict.fromkeys(link.turns, (light.id, index, reach_m, "r"))
        self._routed: dict[tuple[str, ...], NextTLS] = {}
        self.reset()

    def reset(self) -> None:
        """Forget all vehicles, for a new episode."""
        self._assignments: dict[str, tuple[int, float]] = {}
        """For each vehicle, the light that its delay is charged to, and its time loss so far."""

    def read(self, sumo: Any, elapsed_s: float, with_delay: bool = True) -> Readings:
        """Return the vehicles and pedestrians that each light detects now, and the time they lose.

        `elapsed_s` is the simulated time since the previous call, over which the loss is averaged.
        Without `with_delay`, the loss is not read from SUMO, and `delay_rate` means nothing.
        After SUMO itself, this loop is where training spends the most time.
        """
        numbers, lanes, reach_m = self._numbers, self._lanes, self._reach_m
        lights = len(lanes)
        ids, speeds, next_lights, totals_s, inside = self._vehicles(sumo, with_delay)
        detections: list[list[Detection]] = [[] for _ in range(lights)]
        waiting, present = [0] * lights, [0] * lights
        # The extra entry, at index _NO_LIGHT, takes the vehicles that are charged to no light.
        lost_s, standing, stuck = [0.0] * (lights + 1), [0.0] * (lights + 1), [0] * (lights + 1)
        assignment_of, assignments, halting = self._assignments.get, {}, []
        vehicles = zip(ids, speeds, next_lights, totals_s, self._weights(sumo, ids), strict=True)
        for id_, speed, ahead, total_s, weight in vehicles:
            owner, earlier_s = assignment_of(id_) or (_NO_LIGHT, 0.0)
            outside, inside = inside <= 0, inside - 1
            if speed < _HALTING_MPS and not outside:
                halting.append(id_)
                if speed == 0.0 and sumo.vehicle.getStopState(id_) & 1:
                    assignments[id_] = (owner, earlier_s)
                    continue  # Parked or at a stop: not waiting for a light.
            undetected, held = True, False
            for light, link, distance_m, signal in ahead:
                if light in numbers:
                    number = numbers[light]
                    if distance_m > reach_m:
                        if not (undetected and outside):
                            owner = number if owner == _NO_LIGHT else owner
                            break
                        distance_m = reach_m  # A vehicle waiting to enter always counts.
                    if undetected:
                        owner, undetected = number, False
                    detections[number].append(
                        (distance_m, link, lanes[number][link], speed, held, outside, weight, id_)
                    )
                    present[number] |= 1 << link
                    if speed < STANDING_MPS:
                        waiting[number] |= 1 << link
                held = held or signal in "ry"
            assignments[id_] = (owner, total_s)
            lost_s[owner] += weight * (elapsed_s if outside else total_s - earlier_s)
            if speed < STANDING_MPS:
                standing[owner] += weight
                stuck[owner] += undetected
        self._assignments = assignments

        delay_rate = [seconds / elapsed_s if seconds > 0 else 0.0 for seconds in lost_s[:-1]]
        pedestrian_links = self._pedestrians(sumo.person) if self._crossings else {}
        pedestrians = Counter(pedestrian_links.values()) if pedestrian_links else {}
        for (number, link), count in pedestrians.items():
            waiting[number] |= 1 << link
            present[number] |= 1 << link
            delay_rate[number] += count
            standing[number] += count
        queue: dict[tuple[int, int], int] = {}
        for lane in map(unwrapped(sumo, sumo.vehicle.getLaneID), halting) if halting else ():
            for key in self._feeding.get(lane, ()):
                queue[key] = queue.get(key, 0) + 1
        full = {key: min(1.0, count / self._exit_capacity[key]) for key, count in queue.items()}
        onward = self._downstream(next_lights, detections) if self._look_ahead else {}
        stuck, standing = stuck[:-1], standing[:-1]
        return Readings(
            detections,
            pedestrians,
            queue,
            full,
            waiting,
            present,
            stuck,
            delay_rate,
            standing,
            onward,
            pedestrian_links,
        )

    def _weights(self, sumo: Any, ids: list[str]) -> list[float]:
        """Return each vehicle's weight under the priority that was set."""
        if not (priority := self._priority):
            return [1.0] * len(ids)
        classes = map(unwrapped(sumo, sumo.vehicle.getVehicleClass), ids)
        people = unwrapped(sumo, sumo.vehicle.getPersonNumber)
        on_board = map(people, ids) if PERSON in priority else itertools.repeat(1)
        return list(map(vehicle_weight, itertools.repeat(priority), classes, on_board))

    def _downstream(
        self, next_lights: list[NextTLS], detections: list[list[Detection]]
    ) -> dict[tuple[int, int], tuple[float, float]]:
        numbers = self._numbers
        near = [ahead for ahead in next_lights if len(ahead) > 1 and ahead[0][2] < NEAR_M]
        near.sort(key=lambda ahead: ahead[0][2], reverse=True)
        downstream = {}
        for (light, link), ahead in {ahead[0][:2]: ahead for ahead in near}.items():
            next_light, next_link, distance_m, signal = ahead[1]
            if light not in numbers or next_light not in numbers:
                continue
            number, gap_m = numbers[next_light], max(1.0, distance_m - ahead[0][2])
            lane = self._lanes[number][next_link]
            queued = 0
            for each in detections[number]:
                if each[2] == lane and each[3] < STANDING_MPS and each[0] < gap_m:
                    queued += 1
            full = min(1.0, queued * _SPACE_PER_VEHICLE_M / gap_m)
            green = 0.0 if signal in "ry" else _HALF_WEIGHT_M / (_HALF_WEIGHT_M + gap_m)
            downstream[numbers[light], link] = (full, green)
        return downstream

    def _vehicles(
        self, sumo: Any, with_delay: bool
    ) -> tuple[list[str], list[float], list[NextTLS], list[float], int]:
        """Return all vehicles' ids, speeds, next lights and time losses, and the count on the road.

        The vehicles that wait to enter come last.
        """
        ids = list(sumo.vehicle.getIDList())
        inside, lights_ahead = len(ids), unwrapped(sumo, sumo.vehicle.getNextTLS)
        speeds = list(map(unwrapped(sumo, sumo.vehicle.getSpeed), ids))
        totals_s = [0.0] * inside
        if with_delay:
            totals_s = list(map(unwrapped(sumo, sumo.vehicle.getTimeLoss), ids))
        next_lights = list(map(lights_ahead, ids))
        for id_ in sumo.simulation.getPendingVehicles():
            ids.append(id_)
            speeds.append(0.0)
            totals_s.append(0.0)
            next_lights.append(lights_ahead(id_) or self._first_light_of_trip(sumo, id_))
        return ids, speeds, next_lights, totals_s, inside

    def _first_light_of_trip(self, sumo: Any, id_: str) -> NextTLS:
        """Return a list with the first light that a vehicle waiting to enter will meet, if any.

        SUMO routes a trip only once it can enter, so this method looks the route up itself.
        """
        stops = sumo.vehicle.getRoute(id_)
        if stops not in self._routed:
            type_id = sumo.vehicle.getTypeID(id_)
            legs = (
                sumo.simulation.findRoute(*leg, type_id).edges for leg in itertools.pairwise(stops)
            )
            turns = (turn for edges in legs for turn in itertools.pairwise(edges))
            self._routed[stops] = [self._turns[turn] for turn in turns if turn in self._turns][:1]
        return self._routed[stops]

    def _pedestrians(self, person: Any) -> dict[str, tuple[int, int]]:
        """Return the light and the link of each pedestrian who is about to cross, by id."""
        crossings, links = self._crossings, {}
        for id_ in person.getIDList():
            if (edge := person.getNextEdge(id_)) in crossings:
                links[id_] = crossings.get((person.getRoadID(id_), edge), crossings[edge])
        return links
