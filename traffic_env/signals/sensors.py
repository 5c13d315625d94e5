"""What the lights can see: who is heading for which link, how far away and how fast."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from traffic_env.arrays import Array

if TYPE_CHECKING:
    from traffic_env.signals.network import Light

STANDING_MPS = 0.5
_SPACE_PER_VEHICLE_M = 7.5


class Readings(NamedTuple):
    """Links are numbered `light * links_per_light + link`."""

    # One entry for each vehicle within reach of a light. It can be within reach of several.
    link: Array
    lane: Array
    distance_m: Array
    speed_mps: Array
    held: Array
    """Another light's red stands between the vehicle and this link."""
    outside: Array
    """The vehicle is waiting to enter the network."""
    # By light and link.
    walkers: Array
    exit_queue: Array
    exit_full: Array
    """The share of the road beyond the link that standing vehicles fill."""
    waiting: Array
    present: Array
    # By light. A light answers for a vehicle until it comes within reach of the next one.
    stuck: Array
    """Vehicles that stand out of reach: inside the junction, beyond it, or far upstream."""
    losing: Array
    """Seconds lost each second, since the last reading."""
    standing: Array


class Sensors:
    """Follows each vehicle's route, so short edges and junctions without lights hide no one."""

    def __init__(self, lights: Sequence["Light"], reach_m: float) -> None:
        self._reach_m = reach_m
        width = max(len(light.links) for light in lights)
        self._shape = (len(lights), width)
        self._first_link = {light.id: index * width for index, light in enumerate(lights)}
        links = {
            self._first_link[light.id] + index: link
            for light in lights
            for index, link in enumerate(light.links)
        }
        lanes: dict[str | int, int] = {}
        exits: dict[str, int] = {}
        self._lane_of = np.zeros(len(lights) * width, np.int64)
        self._exit_room = np.ones(len(lights) * width)
        self._crossings: dict[tuple[str, str] | str, int] = {}
        pairs = []
        for number, link in links.items():
            self._lane_of[number] = lanes.setdefault(link.lane or number, len(lanes))
            self._exit_room[number] = max(1.0, link.exit_m / _SPACE_PER_VEHICLE_M)
            pairs += [(number, exits.setdefault(lane, len(exits))) for lane in link.exit_lanes]
            for area, crossing in link.crossings:
                self._crossings[area, crossing] = number
                self._crossings.setdefault(crossing, number)
        self._turns = {
            turn: (light.id, index, reach_m, "r")
            for light in lights
            for index, link in enumerate(light.links)
            for turn in link.turns
        }
        self._routed: dict[tuple[str, ...], list[tuple[str, int, float, str]]] = {}
        self._exit_lanes = list(exits)
        self._exit_link, self._exit_lane = np.array(pairs, np.int64).reshape(-1, 2).T
        self.reset()

    def reset(self) -> None:
        self._accounts: dict[str, tuple[int, float]] = {}
        """For each vehicle, the light that answers for it, and its time loss so far."""

    def read(self, sumo: Any, elapsed_s: float) -> Readings:
        vehicle, first_link, reach_m = sumo.vehicle, self._first_link, self._reach_m
        lights, width = self._shape
        seen: list[float] = []
        # The extra entry takes the vehicles that no light answers for.
        lost_s, standing, stuck = [0.0] * (lights + 1), [0] * (lights + 1), [0] * (lights + 1)
        before, self._accounts = self._accounts, {}
        inside = vehicle.getIDList()
        for count, id_ in enumerate((*inside, *sumo.simulation.getPendingVehicles())):
            outside = count >= len(inside)
            speed = 0.0 if outside else vehicle.getSpeed(id_)
            owner, earlier_s = before.get(id_, (lights, 0.0))
            if not outside and speed == 0.0 and vehicle.isStopped(id_):
                self._accounts[id_] = (owner, earlier_s)
                continue  # Parked or at a stop: not waiting for a light.
            ahead = vehicle.getNextTLS(id_)
            if outside and not ahead:
                ahead = self._ahead_of_unrouted(sumo, id_)
            nearest, held = True, False
            for light, index, distance, signal in ahead:
                if light in first_link:
                    link = first_link[light] + index
                    if nearest and outside:
                        distance = min(distance, reach_m)  # A queue out of the network is seen.
                    if nearest and (distance <= reach_m or owner == lights):
                        owner = link // width
                    if distance > reach_m:
                        break
                    nearest = False
                    seen += (link, distance, speed, held, outside)
                held = held or signal in "ry"
            total_s = 0.0 if outside else vehicle.getTimeLoss(id_)
            self._accounts[id_] = (owner, total_s)
            lost_s[owner] += elapsed_s if outside else total_s - earlier_s
            if speed < STANDING_MPS:
                standing[owner] += 1
                stuck[owner] += nearest
        link, distance_m, speed_mps, held_, outside_ = np.array(seen).reshape(-1, 5).T
        link = link.astype(np.int64)
        walkers = self._walkers(sumo.person)
        halted = np.fromiter(map(sumo.lane.getLastStepHaltingNumber, self._exit_lanes), float)
        exit_queue = self._by_link(self._exit_link, halted[self._exit_lane])
        return Readings(
            link=link,
            lane=self._lane_of[link],
            distance_m=distance_m,
            speed_mps=speed_mps,
            held=held_ > 0,
            outside=outside_ > 0,
            walkers=walkers,
            exit_queue=exit_queue,
            exit_full=np.minimum(1.0, exit_queue / self._exit_room.reshape(self._shape)),
            waiting=self._by_link(link, speed_mps < STANDING_MPS) + walkers > 0,
            present=self._by_link(link, None) + walkers > 0,
            stuck=np.array(stuck[:-1]),
            losing=np.maximum(0.0, lost_s[:-1]) / elapsed_s + walkers.sum(axis=1),
            standing=np.array(standing[:-1]) + walkers.sum(axis=1),
        )

    def _ahead_of_unrouted(self, sumo: Any, id_: str) -> list[tuple[str, int, float, str]]:
        """SUMO routes a trip only once it can enter. This finds its first light."""
        stops = sumo.vehicle.getRoute(id_)
        if stops not in self._routed:
            kind = sumo.vehicle.getTypeID(id_)
            legs = (
                sumo.simulation.findRoute(*leg, kind).edges for leg in itertools.pairwise(stops)
            )
            turns = (turn for edges in legs for turn in itertools.pairwise(edges))
            self._routed[stops] = [self._turns[turn] for turn in turns if turn in self._turns][:1]
        return self._routed[stops]

    def _walkers(self, person: Any) -> Array:
        """Those on a walking area who are about to cross."""
        crossings, links = self._crossings, []
        for id_ in person.getIDList() if crossings else ():
            if (edge := person.getNextEdge(id_)) in crossings:
                links.append(crossings.get((person.getRoadID(id_), edge), crossings[edge]))
        return self._by_link(np.array(links, np.int64), None)

    def _by_link(self, links: Array, weights: Array | None) -> Array:
        return np.bincount(links, weights, len(self._lane_of)).reshape(self._shape)
