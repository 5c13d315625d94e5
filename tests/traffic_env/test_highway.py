import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

from tests.helpers import scenarios
from traffic_env.errors import ScenarioError
from traffic_env.highway import HighwayEnv, HighwaySettings
from traffic_env.highway.rewards import COLLISION_COST
from traffic_env.highway.rivals import existing
from traffic_env.highway.road import highway_scenario, write_highway
from traffic_env.highway.sensors import FEATURES, RANGE_M
from traffic_env.parallel import HighwayParallelEnv

SHORT = {"warmup_steps": 100, "episode_steps": 400}


def episode(action, **settings):
    """Return the steps and measures of an episode in which every car takes the same action."""
    with HighwayEnv(HighwaySettings(**SHORT | settings)) as env:
        steps = [env.reset(1)]
        while not steps[-1].truncated:
            steps.append(env.step(np.full(steps[-1].acting.sum(), action)))
        return steps, env.measures


def test_the_traffic_is_flows_and_existing_is_plain_sumo(tmp_path):
    settings = HighwaySettings()
    measures = existing(highway_scenario(settings), 2)
    assert (measures.delay_s, measures.vehicles) == pytest.approx(
        scenarios.plain_sumo(write_highway(tmp_path, settings), 2, tmp_path)
    )
    assert measures.vehicles == pytest.approx((4000 + 800 + 450) * 340 / 3600, abs=3)
    assert measures.throughput_per_hour == pytest.approx(measures.arrived * 3600 / 340)
    assert measures.fuel_kg > 0 == measures.collisions


def test_a_staggered_start_leaves_the_rest_of_the_episode_to_the_policy():
    with HighwayEnv(HighwaySettings(**SHORT)) as env:
        steps = [env.reset(1, start=0.75)]
        assert env.simulator.sumo.simulation.getTime() == pytest.approx(0.2 * (100 + 300))
        while not steps[-1].truncated:
            steps.append(env.step(np.zeros(steps[-1].acting.sum())))
    assert len(steps) == 1 + 100 and steps[0].acting.sum() > 3


def test_a_car_keeps_its_lane_accelerates_as_told_and_sees_the_true_gaps():
    with HighwayEnv(HighwaySettings(**SHORT)) as env:
        step, lanes, checked = env.reset(1), {}, 0
        cars = env.simulator.sumo.vehicle
        for _ in range(200):
            before = dict(zip(step.agents, step.observations[:, 0] * 30, strict=True))
            step = env.step(np.full(step.acting.sum(), -7.0))
            for agent, row in zip(step.agents[step.acting], step.observations, strict=False):
                own, seen = f"automated.{agent}", dict(zip(FEATURES, row, strict=True))
                assert lanes.setdefault(own, cars.getLaneIndex(own)) == cars.getLaneIndex(own)
                if agent in before and seen["leader_gap"] == 1:
                    assert cars.getSpeed(own) == pytest.approx(
                        max(0, before[agent] - 0.2), abs=1e-4
                    )
                lane = env.simulator.sumo.lane.getLastStepVehicleIDs(cars.getLaneID(own))
                for name, direction in (("leader", 1), ("follower", -1)):
                    if 0 <= (place := lane.index(own) + direction) < len(lane):
                        apart_m = cars.getLanePosition(lane[place]) - cars.getLanePosition(own)
                        faster = cars.getSpeed(lane[place]) - cars.getSpeed(own)
                        if (gap_m := abs(apart_m) - 5) < RANGE_M:
                            assert seen[f"{name}_gap"] * RANGE_M == pytest.approx(gap_m, abs=1e-3)
                            assert seen[f"{name}_speed"] * 30 == pytest.approx(faster, abs=1e-3)
                            checked += 1
    assert checked > 500


def test_cars_come_and_go_and_lingering_never_pays():
    (quick, as_is), (slow, jammed) = episode(1.0), episode(-1.0)
    assert set(quick[0].agents) < {agent for step in quick for agent in step.agents}
    assert sum(step.terminated.sum() for step in quick) > 5
    assert all((step.rewards <= 0).all() for step in quick + slow)
    assert sum(s.rewards.sum() for s in slow) < 3 * sum(s.rewards.sum() for s in quick)
    assert jammed.delay_s > 2 * as_is.delay_s and jammed.vehicles == as_is.vehicles


def test_blocking_the_inflow_costs_more_the_longer_it_lasts():
    short = {"length_m": 300, "on_ramp_m": 100, "off_ramp_m": 200, "speed_mps": 10}
    steps, measures = episode(-1.0, lanes=1, warmup_steps=0, ramp_per_hour=0, **short)
    early, late = steps[200], steps[-1]
    assert np.array_equal(early.agents, late.agents) and not late.observations[:, 0].any()
    assert late.rewards[0] < early.rewards[0] and measures.never_let_in > 50


def test_without_sumos_guard_a_collision_is_counted_and_costs_dearly():
    steps, measures = episode(1.0, safe_speed=False)
    crashes = sum((step.rewards[step.terminated] == -COLLISION_COST).sum() for step in steps)
    assert measures.collisions > 0 and crashes > 0
    assert episode(1.0)[1].collisions == 0


@pytest.mark.parametrize("settings", [{}, {"automated_share": 0.01, "episode_steps": 900}])
def test_it_passes_pettingzoos_check(settings):
    env = HighwayParallelEnv(**SHORT | settings)
    parallel_api_test(env, num_cycles=1000)
    env.close()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lanes": 0}, "lanes"),
        ({"off_ramp_m": 1450}, "100 m"),
        ({"step_s": 0.1234}, "millisec"),
        ({"off_ramp_m": None, "on_ramp_m": 1450}, "100 m"),
        ({"entry_speed": "fast"}, "max or avg"),
        ({"decision_steps": 0}, "from 1 to"),
    ],
)
def test_a_road_that_cannot_be_built_is_refused(settings, message):
    with pytest.raises(ScenarioError, match=message):
        HighwayEnv(HighwaySettings(**settings))
