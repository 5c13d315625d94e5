"""These tests check that both trainers fall back from NCCL to gloo, on a node without real GPUs."""

import psutil
import pytest
import ray
import torch
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from sweeps.training.actors import ActorHandle
from tests.helpers import nccl_trials
from tests.helpers.cluster import Cluster
from tests.helpers.commands import PATIENCE_S, is_alive

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("nccl")]


@pytest.fixture(scope="module")
def in_actor():
    """Return a function that calls a function in an actor that is placed as a trial's is."""
    with Cluster().add(cpus=2, gpus=2) as cluster, ray.init(cluster.env["RAY_ADDRESS"]):
        group = placement_group([{"CPU": 1, "GPU": 1}] * 2)
        actor = ActorHandle(object, PlacementGroupSchedulingStrategy(group, 0, True))
        ray.cloudpickle.register_pickle_by_value(nccl_trials)
        yield lambda f, *given: ray.get(actor.call(lambda _: f(*given)), timeout=PATIENCE_S)


def test_one_hung_learner_moves_all_to_gloo_and_only_the_first_trial_waits(in_actor, user_code_cwd):
    for learners, steps in in_actor(nccl_trials.train_ppo_twice, user_code_cwd):
        (fault,) = {learner["nccl_fault"] for learner in learners}
        assert "within 2 s" in fault and "NCCL_NVLS_ENABLE=0" in fault and steps == 100
    tried = [int(path.name.removeprefix("nccl-")) for path in user_code_cwd.glob("nccl-*")]
    assert len(tried) == 2
    assert not any(is_alive(psutil.Process(pid)) for pid in tried if psutil.pid_exists(pid))


@pytest.mark.skipif(torch.distributed.is_nccl_available(), reason="needs a torch without NCCL")
def test_stock_rllib_trains_over_gloo_if_nccl_fails(in_actor, user_code_cwd):
    learners, steps = in_actor(nccl_trials.train_rllib, user_code_cwd)
    (fault,) = {learner["nccl_fault"] for learner in learners}
    assert "This build of torch has no NCCL" in fault and steps == 100
