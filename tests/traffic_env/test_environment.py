import signal
import subprocess
import sys

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test

from tests.helpers import scenarios
from tests.helpers.commands import is_alive, wait_for
from traffic_env import simulator
from traffic_env.binaries import binary
from traffic_env.parallel import SignalsParallelEnv
from traffic_env.scenario import load_scenario
from traffic_env.signals import SignalsEnv, SignalSettings, load_network
from traffic_env.signals.arterial import arterial_scenario, write_arterial
from traffic_env.signals.baselines import CONTROLLERS, existing
from traffic_env.signals.baselines.max_pressure import choose_phases
from traffic_env.signals.observations import FEATURES, OBSERVATIONS
from traffic_env.simulator import SimulatorDied

PUBLIC = [
    pytest.param(name, marks=pytest.mark.slow)
    for name in ("cologne1", "cologne8", "ingolstadt1", "ingolstadt7")
]


@pytest.fixture(scope="module")
def network(tiny):
    return load_network(load_scenario(tiny))


def test_it_passes_gymnasiums_check(tiny):
    with gymnasium.make("traffic_env:TrafficLights-v0", sumocfg=tiny) as env:
        check_env(env.unwrapped)


def test_it_passes_pettingzoos_check(tiny):
    env = SignalsParallelEnv(tiny)
    parallel_api_test(env, num_cycles=100)
    assert env.possible_agents == ["A0", "B0"]
    env.close()


def test_an_episode_is_truncated_and_ends_with_its_measures(tiny):
    with gymnasium.make("traffic_env:TrafficLights-v0", sumocfg=tiny, decision_s=7) as env:
        env.reset(seed=1)
        steps = [env.step(env.action_space.sample()) for _ in range(35)]
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(env.action_space.sample())
    assert [step[3] for step in steps] == [False] * 34 + [True]
    assert not any(step[2] for step in steps)
    info = steps[-1][4]
    assert info["arrived"] + info["unfinished"] + info["never_let_in"] == info["vehicles"] > 30


def test_libsumo_and_traci_give_the_same_episode(network):
    def episode(backend):
        with SignalsEnv(network, backend=backend) as env:
            return env.run(lambda _: choose_phases(env.readings, env.signal_state), seed=3)

    assert episode("libsumo") == episode("traci")


@pytest.mark.parametrize(
    ("observation", "reward"),
    list(zip(OBSERVATIONS, ["delay", "log_delay", "delay", "queue"], strict=True)),
)
def test_every_observation_and_cost_sees_a_queue(network, observation, reward):
    with SignalsEnv(network, SignalSettings(observation=observation, reward=reward)) as env:
        env.reset(seed=1)
        step = [env.step(np.zeros(2, int)) for _ in range(15)][-1]
    name = "queued" if observation == "discharge" else "served_queued"
    queued = step.observations[0, :, OBSERVATIONS[observation].index(name)]
    assert queued[0] == 0 < queued[1]
    assert step.rewards[0] < step.rewards[1] <= 0
    assert step.observations[0] in env.observation_space


def test_sensors_reach_upstream_across_edges_and_no_further():
    network = load_network(arterial_scenario(end=200))

    def farthest(reach_m):
        with SignalsEnv(network, SignalSettings(lights=["B"], reach_m=reach_m)) as env:
            env.reset(seed=1)
            return max(
                env.step(np.array([2])) and max(env.readings.detections[0], default=[0])[0]
                for _ in range(40)
            )

    assert farthest(50) <= 50
    assert 300 < farthest(400) <= 400  # The light's own approach is 60 m long.


def test_vehicles_that_cannot_enter_are_seen(network):
    with SignalsEnv(network, SignalSettings(max_red_s=600)) as env:
        env.reset(seed=1)
        step = [env.step(np.zeros(2, int)) for _ in range(50)][-1]
    assert step.observations[0, 1, FEATURES.index("served_outside")] > np.log1p(10)


def test_a_port_that_another_simulation_has_taken_is_given_up_for_a_new_one(network, monkeypatch):
    ports = [taken := simulator._free_port(), simulator._free_port()]
    arguments = ["-n", str(network.scenario.source).replace(".sumocfg", ".net.xml")]
    other = subprocess.Popen([binary("sumo"), *arguments, "--remote-port", str(taken)])
    wait_for(lambda: psutil.Process(other.pid).net_connections())
    monkeypatch.setattr(simulator, "_EXIT_TIMEOUT_S", 0.5)
    monkeypatch.setattr(simulator, "_free_port", lambda: ports.pop(0))
    with simulator.Simulator(network.scenario, "traci") as ours:
        ours.start(1)
        ours.advance(60)
        assert ours.sumo.vehicle.getIDCount() > 0 and not ports
    other.kill(), other.wait()


def test_a_staggered_start_skips_that_part_of_the_episode(network):
    with SignalsEnv(network) as env:
        env.reset(seed=1, start=0.75)
        assert [env.step(np.zeros(2, int)).truncated for _ in range(15)] == [False] * 14 + [True]


@pytest.mark.parametrize("name", ["tiny", *PUBLIC])
def test_existing_is_plain_sumo(name, request, tmp_path):
    sumocfg = (
        request.getfixturevalue("tiny")
        if name == "tiny"
        else request.getfixturevalue("public")(name)
    )
    measures = existing(load_network(load_scenario(sumocfg)), SignalSettings(yellow_s=1), 2)
    assert (measures.delay_s, measures.vehicles) == pytest.approx(
        scenarios.plain_sumo(sumocfg, 2, tmp_path)
    )


@pytest.mark.parametrize("name", PUBLIC)
def test_the_baselines_beat_the_existing_plan_and_never_gridlock(name, public):
    network = load_network(load_scenario(public(name)))
    as_is = existing(network, SignalSettings(), 1)
    for baseline in ("actuated", "max_pressure"):
        measures = CONTROLLERS[baseline](network, SignalSettings(), 1)
        assert measures.delay_s < 0.8 * as_is.delay_s
        assert measures.arrived > 0.95 * measures.vehicles


def test_pedestrians_count_even_while_still_waiting(wizard):
    measures = existing(load_network(load_scenario(wizard, end=120)), SignalSettings(), 1, co2=True)
    assert measures.walkers == 12 and measures.walker_delay_s > 3 and measures.co2_kg > 0
    total = measures.vehicles * measures.vehicle_delay_s + 12 * measures.walker_delay_s
    assert measures.delay_s == pytest.approx(total / (measures.vehicles + 12))


def test_the_arterials_plan_is_a_fair_one(tmp_path):
    network = load_network(arterial_scenario())
    assert len(network.lights) == 5 and arterial_scenario().digest() == network.scenario.digest()
    as_is = existing(network, SignalSettings(), 1).delay_s
    assert as_is < 1.1 * CONTROLLERS["retimed"](network, SignalSettings(), 1).delay_s
    for cycle_s in (36, 56):
        other = load_network(load_scenario(write_arterial(tmp_path, cycle_s)))
        assert as_is < existing(other, SignalSettings(), 1).delay_s


def test_a_killed_worker_leaves_no_sumo(tiny):
    script = (
        "import gymnasium, sys; env = gymnasium.make('traffic_env:TrafficLights-v0', "
        "sumocfg=sys.argv[1], backend='traci'); env.reset(); print(flush=True); input()"
    )
    with psutil.Popen(
        [sys.executable, "-c", script, tiny], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as worker:
        worker.stdout.readline()
        (sumo,) = worker.children()
        worker.send_signal(signal.SIGKILL)
    assert wait_for(lambda: not is_alive(sumo))


def test_a_killed_sumo_is_not_blamed_on_the_scenario(network):
    before = set(psutil.Process().children())
    with SignalsEnv(network, backend="traci") as env:
        env.reset(seed=1)
        (sumo,) = set(psutil.Process().children()) - before
        sumo.kill()
        with pytest.raises(SimulatorDied):
            env.step(np.zeros(2, int))
        assert env.reset(seed=1).observations.shape[0] == 2


def test_the_features_mean_what_stored_policies_were_trained_on():
    expected = """1515 1385 505 1366.6 700.1 330.7 0 12.6 2359.2 1895.6 37.4
    916 348.2 591.2 754.1 763.9 794.7 0 0 0.4    133.2 49.7 88.6 120.9 122.2 137 0 0 0.1
    845.7 181.9 329.6 427.4 433.2 445.8 0 0 0.4    133 298.1 467.5 582.6 589.2 617.6 0 0 0.1"""
    with gymnasium.make("traffic_env:TrafficLights-v0", end=400, backend="traci") as env:
        total = env.reset(seed=1)[0].astype(float)
        for step in range(100):
            total += env.step(np.full(5, step // 9 % 3))[0]
    assert total.sum((0, 1)) == pytest.approx(np.array(expected.split(), float), abs=0.06)
