"""These tests train RLlib configs through an `RLlibSession`, as a trial's actor does."""

import os

import pytest
import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from sweeps.errors import BadInput
from sweeps.training.actors import ActorHandle, ProcessLost, fault_of
from tests.helpers import rllib_trials

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("rllib_sessions")]

PLACEMENT = {
    *("num_env_runners", "num_learners", "num_gpus", "num_gpus_per_learner"),
    *("num_cpus_per_learner", "sample_timeout_s", "restart_failed_env_runners"),
}


@pytest.fixture(scope="module")
def in_actor(cluster_env):
    """Return a function that calls a function of `rllib_trials` in the one actor of all tests.

    The group has one bundle for each of two learners, as Tune's has: it drops an empty first one.
    """
    ray.init(cluster_env["RAY_ADDRESS"])
    group = placement_group([{"CPU": 1}, {"CPU": 1}])
    actor = ActorHandle(object, PlacementGroupSchedulingStrategy(group, 0, True))
    ray.cloudpickle.register_pickle_by_value(rllib_trials)

    def call(function, *arguments):
        return ray.get(actor.call(lambda _, cwd: function(cwd, *arguments), os.getcwd()))

    yield call
    remove_placement_group(group)
    ray.shutdown()


@pytest.mark.parametrize(
    ("target", "line", "changed"),
    [
        ("old_stack", "rllib.set.model.custom_model_config.width=3", {"model"}),
        # Its two learners become one, with the same batch and minibatch in all.
        ("new_stack", "", {"_train_batch_size_per_learner", "minibatch_size"}),
    ],
)
def test_a_trials_config_differs_only_in_the_searched_keys_the_seed_and_the_placement(
    in_actor, user_code_cwd, target, line, changed
):
    line = f"rllib.config=rllib_scripts:{target} ppo.lr=0.003 {line}"
    assert in_actor(rllib_trials.differences, line) - PLACEMENT == {"lr", "seed", *changed}


@pytest.mark.parametrize(
    ("line", "cpus", "steps"),
    [
        ("rllib.config=APPO ppo.train_batch_size=100 scenario.sumocfg={tiny}", [2], 100),
        ("rllib.config=rllib_scripts:per_light scenario.sumocfg={tiny}", [1], 60),
        (
            "rllib.config=SAC scenario=merge ppo.train_batch_size=16 "
            "rllib.set.replay_buffer_config.capacity=500 "
            "rllib.set.num_steps_sampled_before_learning_starts=60 "
            "rllib.set.model_config.fusionnet_hiddens=[8]",
            [1],
            100,
        ),
        ("rllib.config=rllib_scripts:new_stack", [1, 1], 100),
        ("rllib.config=rllib_scripts:old_appo", [1], 100),
        ("rllib.config=rllib_scripts:new_appo", [1], 100),
        ("rllib.config=rllib_scripts:new_appo", [1, 1], 100),
    ],
    ids=["APPO", "PPO", "SAC", "two learners", "old busy thread", "new busy thread", "two busy"],
)
def test_an_algorithm_learns_and_resumes(in_actor, user_code_cwd, tiny, line, cpus, steps):
    found = in_actor(rllib_trials.train_and_resume, line.format(tiny=tiny), cpus)
    assert found["steps"] == [steps] * 3 and found["has_learned"]
    assert found["runners"] == [count - 1 for count in cpus]
    assert found["restored"] == found["saved"]
    own = {"rllib/coin/misses", "rllib/runners"} if "new_stack" in line else set()
    assert {name for name in found["metrics"] if name.startswith("rllib/")} == own


@pytest.mark.parametrize(
    ("line", "function", "cpus"),
    [
        ("old_appo rllib.set.model.custom_model_config.divisor=0", "custom_loss", [1]),
        ("new_appo rllib.set.model_config.divisor=0", "compute_values", [1]),
        ("new_appo rllib.set.model_config.divisor=0", "compute_values", [1, 1]),
    ],
)
def test_an_error_in_the_learners_thread_shows_the_users_line(
    in_actor, user_code_cwd, line, function, cpus
):
    with pytest.raises(BadInput, match=rf"scripts.py, line \d+, in {function}: ZeroDivisionError"):
        in_actor(rllib_trials.train_and_resume, f"rllib.config=rllib_scripts:{line}", cpus)


def test_a_lost_peer_is_not_blamed_on_the_users_code_that_met_it(in_actor, user_code_cwd):
    line = "rllib.config=rllib_scripts:new_appo rllib.set.model_config.divisor=-1"
    with pytest.raises(Exception, match="closed by peer") as raised:
        in_actor(rllib_trials.train_and_resume, line, [1, 1])
    assert fault_of(raised.value, "host").lost


def test_a_runners_error_shows_the_users_line_and_its_death_is_a_lost_process(
    in_actor, user_code_cwd
):
    line = "rllib.config=rllib_scripts:new_stack"
    with pytest.raises(BadInput, match=r"rllib_scripts.py, line \d+, in step: ZeroDivisionError"):
        in_actor(rllib_trials.train_and_resume, f"{line} scenario.env_config.divisor=0", [2])
    with pytest.raises(ProcessLost):
        in_actor(rllib_trials.kill_a_runner, line)
