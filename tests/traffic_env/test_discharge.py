"""These tests cover the `discharge` observation, and what whole episodes may leave uncomputed."""

import math
from pathlib import Path

import numpy as np
import pytest

from traffic_env.scenario import load_scenario
from traffic_env.signals import SignalsEnv, SignalSettings, load_network
from traffic_env.signals.baselines.max_pressure import MaxPressure
from traffic_env.signals.env import make_signal_state
from traffic_env.signals.features.discharge import DischargeFeatures
from traffic_env.signals.observations import OBSERVATIONS
from traffic_env.signals.sensors import Readings

NAMES = OBSERVATIONS["discharge"]
SETTINGS = SignalSettings(observation="discharge", max_red_s=600)


@pytest.fixture(scope="module")
def network(tiny):
    return load_network(load_scenario(tiny))


class Junction:
    """A Junction shows made-up vehicles to the first light, which is in its first green."""

    def __init__(self, network):
        self.signals = make_signal_state(network, SETTINGS)
        self.features, self.now_ms = DischargeFeatures([(1, 2), (3, 4)]), 0
        green_in = self.signals.lights[0].green_in
        self.green, self.red = green_in.index(0b01), green_in.index(0b10)

    def observe(self, link, *vehicles):
        """Return the first light's rows by name, for vehicles given by distance and speed."""
        self.now_ms += 4000
        seen = [(at_m, link, 0, speed, False, False, 1.0, "") for at_m, speed in vehicles]
        nothing = [0, 0]
        readings = Readings([seen, []], {}, {}, {}, nothing, nothing, nothing, nothing, nothing)
        rows = self.features(readings, self.signals, self.now_ms)[0]
        return [dict(zip(NAMES, row, strict=True)) for row in rows]


def test_a_queue_counts_by_when_each_vehicle_would_cross_after_the_switch(network):
    junction = Junction(network)
    current, other = junction.observe(junction.red, (0.0, 0.0), (7.0, 0.0), (140.0, 14.0))
    switch_s = junction.signals.lights[0].switch_ms[0][1] / 1000
    for name, fade_s in (("soon", 4), ("later", 16)):
        weight = sum(4 * math.exp(-(switch_s + due_s) / fade_s) for due_s in (0, 2, 10))
        assert other[name] == pytest.approx(math.log1p(weight), rel=1e-5) and current[name] == 0
    assert other["queued"] == pytest.approx(math.log1p(2))
    assert (current["current"], other["current"], other["next_in_order"]) == (1, 0, 1)


def test_a_switch_is_charged_with_the_moving_vehicles_that_it_would_stop(network):
    junction = Junction(network)
    current, other = junction.observe(junction.green, (20.0, 10.0))
    assert other["stopped"] == pytest.approx(math.log1p(4 * math.exp(-2 / 4)), rel=1e-5)
    assert current["stopped"] == current["slowed"] == other["later"] == 0


def test_a_lane_that_a_green_does_not_move_stops_counting_and_is_remembered_as_slow(network):
    junction = Junction(network)
    rows = [junction.observe(junction.green, (0.0, 0.0))[0] for _ in range(9)]
    assert rows[0]["stalled"] == pytest.approx(4 / 5) and rows[0]["later"] > 1
    assert rows[-1]["later"] == rows[-1]["queued"] == 0
    moving_again = junction.observe(junction.green, (10.0, 10.0))[0]
    assert moving_again["later"] > 1 and moving_again["stalled"] == 0
    assert 0.4 < moving_again["slowed"] < 0.6


@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_a_scored_episode_observes_what_a_training_episode_does_after_any_other(observation):
    scenario = load_scenario(
        Path(__file__).parents[1] / "cases/blocked-approach/a.sumocfg", end=200
    )
    with SignalsEnv(load_network(scenario), SignalSettings(observation=observation)) as env:
        scored, controller = [], MaxPressure(env)
        measures = env.run(lambda rows: scored.append(rows) or controller(), seed=1)
        step, controller = env.reset(seed=1), MaxPressure(env)
        for rows in scored:
            assert np.array_equal(step.observations, rows) and env.observation_space.contains(
                rows[0]
            )
            step = env.step(controller())
        assert step.rewards.any() and env.run(MaxPressure(env), 1, observe=False) == measures
