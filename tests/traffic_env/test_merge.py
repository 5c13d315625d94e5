import dataclasses
import itertools
from pathlib import Path

import numpy as np
import pytest
import yaml
from pettingzoo.test import parallel_api_test

from tests.helpers import scenarios
from traffic_env.highway import HighwayEnv, HighwaySettings
from traffic_env.highway.rewards import COLLISION_COST
from traffic_env.highway.rivals import MeteringTuning, drivers, existing, full_throttle, metering
from traffic_env.highway.road import highway_scenario, write_highway
from traffic_env.highway.sensors import JAM_VEHICLES, RANGE_M, feature_names
from traffic_env.highway.time_space import TimeSpaceRecorder
from traffic_env.parallel import HighwayParallelEnv

MERGE = yaml.safe_load((Path(__file__).parents[2] / "conf/scenario/merge.yaml").read_text())[
    "scenario"
]
del MERGE["kind"]


def merge(**changes):
    return HighwaySettings(**MERGE | changes)


def steps_of(env, action):
    """Yield the steps of an episode in which every car always takes the same action."""
    yield (step := env.reset(1))
    while not step.truncated:
        yield (step := env.step(np.full(step.acting.sum(), action)))


def test_it_is_the_merge_that_breaks_down_and_the_rule_regains_much_of_the_loss(tmp_path):
    settings = merge()
    scenario = highway_scenario(settings)
    as_is = existing(scenario, 101)
    assert (as_is.delay_s, as_is.vehicles) == pytest.approx(
        scenarios.plain_sumo(write_highway(tmp_path, settings), 101, tmp_path)
    )
    one_road = merge(main_per_hour=settings.main_per_hour + settings.ramp_per_hour, ramp_per_hour=0)
    flowing = existing(highway_scenario(one_road), 101)
    assert flowing.delay_s < as_is.delay_s / 5 and flowing.arrived > 1.2 * as_is.arrived
    ruled = metering(scenario, settings, 101)
    assert ruled.delay_s < 0.85 * as_is.delay_s and ruled.arrived > as_is.arrived
    assert ruled.collisions == as_is.collisions == ruled.teleports == 0


def test_the_baselines_are_held_to_the_policys_limits_and_to_no_others():
    settings = merge(episode_steps=300)
    scenario = highway_scenario(settings)
    assert drivers(scenario, settings, 1) == existing(scenario, 1)
    never = MeteringTuning(slow_mps=0)
    assert metering(scenario, settings, 1, never) == full_throttle(scenario, settings, 1)
    sluggish = dataclasses.replace(settings, acceleration_mps2=0.2)
    for baseline in (drivers, full_throttle, metering):
        assert (
            baseline(scenario, sluggish, 1).delay_s > 1.2 * baseline(scenario, settings, 1).delay_s
        )
    wide = HighwaySettings(acceleration_mps2=2.6, episode_steps=200)
    scenario = highway_scenario(wide)
    assert drivers(scenario, wide, 1).delay_s != existing(scenario, 1).delay_s, "Lanes are kept."


def test_an_action_lasts_until_the_next_decision_and_the_episode_keeps_its_length():
    settings = merge(decision_steps=3, episode_steps=14, warmup_steps=2)
    with HighwayEnv(settings) as env:
        steps = list(steps_of(env, -1.0))
    assert len(steps) == 1 + settings.decisions == 6
    first_car = np.array([step.observations[0, 0] * 30 for step in steps])
    assert np.diff(first_car) == pytest.approx([-1.5] * 4 + [-1.0], abs=1e-4)


def test_a_car_sees_the_true_distance_to_the_merge_and_the_ramp_within_range():
    settings, seen_counts = merge(episode_steps=300), set()
    with HighwayEnv(settings, measure=False) as env:
        for step in steps_of(env, 2.6):
            sumo = env.simulator.sumo
            to_go = {
                lane: {
                    id_: sumo.lane.getLength(lane) - sumo.vehicle.getLanePosition(id_)
                    for id_ in sumo.lane.getLastStepVehicleIDs(lane)
                }
                for lane in ("before_0", "on_ramp_0")
            }
            main, ramp = to_go.values()
            in_sight = sorted((m, id_) for id_, m in ramp.items() if m < RANGE_M)
            seen_counts.add(len(in_sight))
            for agent, row in zip(step.agents[step.acting], step.observations, strict=False):
                assert env.spaces.observation.contains(row)
                seen = dict(zip(feature_names(settings), row, strict=True))
                own_m = main.get(f"automated.{agent}", -RANGE_M)
                assert seen["merge_distance"] * RANGE_M == pytest.approx(min(own_m, 300), abs=1e-3)
                ahead = sum(other_m < own_m for other_m in main.values())
                assert seen["vehicles_ahead"] * JAM_VEHICLES == pytest.approx(min(ahead, 40))
                assert seen["ramp_vehicles"] * JAM_VEHICLES == pytest.approx(len(in_sight))
                if in_sight:
                    first_m, first = in_sight[0]
                    assert seen["ramp_distance"] * RANGE_M == pytest.approx(first_m, abs=1e-3)
                    assert seen["ramp_speed"] * 15 == pytest.approx(sumo.vehicle.getSpeed(first))
    assert len(seen_counts) > 2


def test_the_shared_reward_is_the_same_for_all_and_adds_up_to_the_backlog():
    def backlog_in(sumo):
        return sumo.vehicle.getIDCount() + len(sumo.simulation.getPendingVehicles())

    with HighwayEnv(merge(), measure=False) as env:
        first = env.reset(1)
        sumo = env.simulator.sumo
        steps, backlog = [first], -backlog_in(sumo)
        while not steps[-1].truncated:
            steps.append(env.step(np.full(steps[-1].acting.sum(), 2.6)))
        backlog += backlog_in(sumo)
    earned = 0.0
    for before, step in itertools.pairwise(steps):
        acted = np.isin(step.agents, before.agents)
        assert len(set(step.rewards[acted])) == 1 and not step.rewards[~acted].any()
        earned += step.rewards[0]
    assert -earned == pytest.approx(backlog, abs=10) and backlog > 70
    assert sum(step.cut_short.sum() for step in steps) > 10
    assert not any(step.terminated.any() for step in steps), "Leaving does not end its worth."


def test_a_collision_between_two_decisions_terminates_the_agent_and_costs_dearly():
    with HighwayEnv(merge(safe_speed=False, episode_steps=300)) as env:
        ends = np.concatenate([step.rewards[step.terminated] for step in steps_of(env, 2.6)])
        assert env.measures.collisions >= len(ends) / 2 > 0 and set(ends) == {-COLLISION_COST}


def test_to_pettingzoo_a_car_that_leaves_is_truncated():
    env = HighwayParallelEnv(**MERGE | {"episode_steps": 200})
    parallel_api_test(env, num_cycles=1000)
    env.reset(seed=1)
    first = env.agents[0]
    while first in env.agents:
        *_, terminations, truncations, _ = env.step(dict.fromkeys(env.agents, np.ones(1)))
    assert truncations[first] and not terminations[first] and env.agents
    env.close()


def test_the_time_space_diagram_shows_the_jam_before_the_merge_and_none_after():
    settings = merge(episode_steps=700)
    with HighwayEnv(settings, measure=False) as env:
        env.simulator.on_second = recorder = TimeSpaceRecorder(settings)
        list(steps_of(env, 2.6))
    lane = recorder.time_space
    late = np.array(lane.speeds_mps[-50:], float)
    merge_cell = int(lane.merge_m / lane.cell_m)
    assert np.nanmean(late[:, :merge_cell]) < 5 and np.nanmean(late[:, -10:]) > 15
    assert lane.times_s[-1] == settings.duration_s and len(lane.times_s) <= 300
    places_m = [place_m for _, place_m in lane.paths["automated.3"]]
    assert places_m == sorted(places_m) and places_m[0] < 70 and places_m[-1] > 540
