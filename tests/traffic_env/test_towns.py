"""The generated networks, and what the features and the reward for congestion make of them."""

from dataclasses import replace

import numpy as np
import pytest

from traffic_env.scenario import load_scenario
from traffic_env.signals import SignalsEnv, SignalSettings, load_network
from traffic_env.signals.baselines.max_pressure import choose_phases
from traffic_env.signals.demonstrations import record_controller, record_programs
from traffic_env.signals.observations import FEATURES, OBSERVATIONS
from traffic_env.signals.towns import town_scenario, write_town

FLOW = OBSERVATIONS["flow"]


@pytest.fixture(scope="module")
def network(tiny):
    return load_network(load_scenario(tiny))


def test_a_towns_number_decides_its_files(tmp_path):
    assert load_scenario(write_town(tmp_path, 102)).digest() == town_scenario(102).digest()
    assert town_scenario(102).digest() != town_scenario(104).digest()


@pytest.mark.parametrize(("number", "lights", "has_pedestrians"), [(104, 1, False), (102, 3, True)])
def test_a_town_runs_and_more_demand_congests_it(number, lights, has_pedestrians):
    network = load_network(town_scenario(number, end=400))

    def measures(scale):
        with SignalsEnv(replace(network, scenario=network.scenario.scaled(scale))) as env:
            return env.run(lambda _: choose_phases(env.readings, env.signal_state), 1)

    light, heavy = measures(0.7), measures(2.5)
    assert (len(network.lights), network.skipped) == (lights, {})
    assert (light.walkers > 0) == has_pedestrians
    assert heavy.delay_s > 2 * light.delay_s and not heavy.collisions


def held_at_the_second_light(network, **settings):
    """The first light sends traffic east, where the second one shows red."""
    with SignalsEnv(network, SignalSettings(max_red_s=600, **settings)) as env:
        env.reset(seed=1)
        return [(env.step(np.array([1, 0])), env.readings) for _ in range(55)]


def test_flow_adds_to_the_arrivals_features_and_changes_none(network):
    flow, arrivals = (
        held_at_the_second_light(network, observation=name)[-1][0].observations
        for name in ("flow", "arrivals")
    )
    assert np.array_equal(flow[..., : len(FEATURES)], arrivals)


def test_a_light_sees_that_its_green_leads_into_a_queue(network):
    steps = [step for step, _ in held_at_the_second_light(network, observation="flow")]
    early, late = (dict(zip(FLOW, steps[at].observations[0, 1], strict=True)) for at in (4, -1))
    assert early["served_lanes_stalled"] == early["served_lanes_onward_full"] == 0
    assert late["served_lanes_stalled"] == pytest.approx(np.log1p(1))
    assert late["served_lanes_onward_full"] > np.log1p(0.8)
    assert late["served_lanes_onward_green"] == 0
    assert steps[-1].observations[0, :, FLOW.index("next_in_order")].argmax() == 0


def test_the_changes_in_delay_add_up_to_the_time_being_lost(network):
    steps = held_at_the_second_light(network, reward="delay_change")
    total = np.sum([step.rewards for step, _ in steps], axis=0)
    assert total == pytest.approx(-np.array(steps[-1][1].delay_rate) / 5, abs=1e-4)
    assert (total < -2).all()


def test_a_demonstration_shows_a_fixed_plan_switch_when_its_greens_are_over(network):
    settings = SignalSettings(observation="flow")
    observations, actions = record_programs(network, settings, 1, {})
    current = observations[..., FLOW.index("current")].argmax(1)
    age_s = 10 * np.expm1(observations[:, 0, FLOW.index("green_age")])
    planned_s = network.lights[0].phases[0].duration_s
    assert (actions != current).sum() == 10
    assert np.array_equal(actions != current, age_s > planned_s - settings.decision_s + 0.01)


def test_a_demonstration_keeps_only_the_steps_with_a_choice(network):
    with SignalsEnv(network, measure=False) as env:
        observations, actions = record_controller(
            env, lambda: choose_phases(env.readings, env.signal_state), 1
        )
    assert 40 < len(actions) < 120 and set(actions) == {0, 1}
    assert observations[..., FEATURES.index("allowed")].all()
