"""This module chooses one light's cycle and splits by Webster's delay formula (Webster, 1958).

The formula's random term is undefined at saturation, so the overflow term of the Highway Capacity
Manual replaces it.
"""

import math

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.network import Light
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.signal_state import LightState
from traffic_env.signals.timing.cycle import WALKING_MPS, right_of_way
from traffic_env.signals.timing.transitions import SignalInterval

LONGEST_CYCLE_S = 150
_OVERFLOW_PERIOD_S = 600.0
_START_LOSS_S = 1.0
"""The start-up lost time of each green, minus the part of the yellow that drivers still use."""


class SplitSearch:
    """A SplitSearch divides each feasible cycle time among a light's greens for the least delay.

    Green times have an entry for each green of `order`, and are searched in whole seconds.
    `flows` sets the delay on each lane, and `weighted_flows` how much that delay counts.
    """

    def __init__(
        self,
        light: Light,
        state: LightState,
        settings: SignalSettings,
        flows: Array,
        saturation_per_s: float,
        yielding: float,
        weighted_flows: Array,
    ) -> None:
        timings = state.timings
        sequence = [(g, s) for g, s in zip(timings.order, timings.planned_s, strict=True) if s]
        self.order = [green for green, _ in sequence]
        self.planned_s = np.array([planned_s for _, planned_s in sequence])
        self._states = [timings.greens[green] for green in self.order]
        self._transitions = [
            [interval for interval in state.transitions[source][target] if interval.duration_ms]
            for source, target in zip(self.order, np.roll(self.order, -1), strict=True)
        ]
        self.transitions_s = sum(ms for between in self._transitions for _, ms in between) / 1000
        self.min_greens_s = np.array([_min_green_s(light, state, *slot) for slot in sequence])
        self._max_greens_s = np.maximum(self.min_greens_s, settings.max_green_s or math.inf)
        self._max_red_s = state.max_red_ms / 1000
        self._flows, self._saturation_per_s = flows[flows.any(axis=1)], saturation_per_s
        self._weights = weighted_flows[flows.any(axis=1)].sum(axis=1)

        def rates(shown: str) -> Array:
            return np.array([(0.0, yielding, 1.0)[right_of_way(signal)] for signal in shown])

        self._rates = np.array([rates(shown) for shown in self._states])
        self._fixed_s = np.zeros(len(light.links))
        """The part of each link's effective green that does not depend on the splits."""
        before = rates(self.intervals(self.min_greens_s)[-1].state)
        for shown, duration_ms in self.intervals(np.zeros(len(sequence))):
            self._fixed_s += rates(shown) * duration_ms / 1000
            self._fixed_s -= _START_LOSS_S * rates(shown) * (before == 0)
            before = rates(shown)
        self._by_cycle = self._grow_splits()

    def intervals(self, greens_s: Array) -> list[SignalInterval]:
        """Return the whole cycle with these green times, from the start of the first green."""
        return [
            interval
            for shown, green_s, between in zip(
                self._states, greens_s, self._transitions, strict=True
            )
            for interval in (SignalInterval(shown, round(1000 * green_s)), *between)
        ]

    @property
    def cycles_s(self) -> range:
        """Return the cycle times that keep the minimum and maximum greens and the limit on red."""
        shortest_s = math.ceil(self.min_greens_s.sum() + self.transitions_s - 1e-6)
        return range(shortest_s, shortest_s + len(self._by_cycle))

    def nearest_cycle_s(self, cycle_s: float) -> int:
        """Return the feasible cycle time that is nearest to `cycle_s`."""
        return min(max(round(cycle_s), self.cycles_s[0]), self.cycles_s[-1])

    def greens_s(self, cycle_s: int, kept: float = 0.0) -> Array:
        """Return each green's duration in a cycle of `cycle_s`.

        `kept` blends the splits: 0 gives those with the least delay, and 1 the network's own.
        """
        webster_s = self._by_cycle[cycle_s - self.cycles_s[0]]
        wanted_s = (1 - kept) * webster_s + kept * self.planned_s * webster_s.sum() / sum(
            self.planned_s
        )
        greens_s = self.min_greens_s.astype(float)
        while greens_s.sum() < webster_s.sum():
            greens_s[
                np.argmax(np.where(greens_s < self._max_greens_s, wanted_s - greens_s, -np.inf))
            ] += 1
        if not self._keeps_max_red(greens_s):
            greens_s = webster_s.astype(float)
        # Transitions may last fractions of a second, but the cycle time must be whole.
        greens_s[greens_s.argmax()] += cycle_s - greens_s.sum() - self.transitions_s
        return greens_s

    def delay_rate(self, cycle_s: int) -> float:
        """Return the seconds that the light's traffic loses each second at this cycle time.

        The estimate is for the best splits of the feasible cycle time that is nearest to `cycle_s`.
        """
        return self._delay_rate(self._by_cycle[self.nearest_cycle_s(cycle_s) - self.cycles_s[0]])

    def _grow_splits(self) -> list[Array]:
        """Return the green times for each cycle time, from the shortest on.

        Each further second goes to the green where it saves the most delay.
        """
        by_cycle = [self.min_greens_s]
        while by_cycle[-1].sum() + self.transitions_s < LONGEST_CYCLE_S:
            longer = by_cycle[-1] + np.eye(len(self.order), dtype=int)
            allowed = [g for g in longer if all(g <= self._max_greens_s) and self._keeps_max_red(g)]
            if not allowed:
                break
            by_cycle.append(min(allowed, key=self._delay_rate))
        return by_cycle

    def _keeps_max_red(self, greens_s: Array) -> bool:
        served = self._rates > 0
        red_s = self.transitions_s + greens_s @ ~served
        return bool(np.all(red_s[served.any(axis=0)] < self._max_red_s))

    def _delay_rate(self, greens_s: Array) -> float:
        """Estimate the seconds that the light's traffic loses each second with these greens."""
        cycle_s, flow = greens_s.sum() + self.transitions_s, self._flows.sum(axis=1)
        shares = np.clip((greens_s @ self._rates + self._fixed_s) / cycle_s, 0.01, 0.99)
        saturation = (self._flows / shares).sum(axis=1) / self._saturation_per_s
        capacity = flow / saturation
        share = capacity / self._saturation_per_s
        uniform_s = cycle_s * (1 - share) ** 2 / (2 * (1 - share * np.minimum(1, saturation)))
        over, period_s = saturation - 1, _OVERFLOW_PERIOD_S
        overflow_s = (
            period_s / 4 * (over + np.sqrt(over**2 + 4 * saturation / (capacity * period_s)))
        )
        return float(self._weights @ (uniform_s + overflow_s))


def _min_green_s(light: Light, state: LightState, green: int, planned_s: float) -> int:
    """Return the minimum duration of the green with index `green`, raised for pedestrians.

    Pedestrians must get half-way across during the green, and all the way with the clearance. They
    get no more time than `planned_s`, the green's duration in the network's own plan.
    """
    timings, walks_s = state.timings, [0.0]
    for link, length_m in light.crossings_m.items():
        if right_of_way(timings.greens[green][link]):
            across_s = length_m / WALKING_MPS
            walks_s.append(max(across_s / 2, across_s - timings.clearance_s[link]))
    return math.ceil(max(timings.min_green_s[green], min(max(walks_s), planned_s)) - 1e-6)
