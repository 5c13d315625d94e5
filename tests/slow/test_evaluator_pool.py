"""This test runs single episodes on a real cluster."""

import time

from sweeps.cluster.connect import connected, live_nodes
from sweeps.cluster.cpu_allocator import CpuAllocator
from sweeps.cluster.nodes import Node
from sweeps.cluster.profiling import UtilizationMeter
from sweeps.cluster.slots import ClusterView, Slots
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.ppo.trainer import PPOTrainer
from sweeps.problems import load_problem
from sweeps.training.evaluator import Episode, EpisodeRequest, score_episode
from sweeps.training.trainer import Costs
from tests.helpers.commands import wait_for


def is_live_evaluator(actor):
    return (actor["ActorClassName"], actor["State"]) == ("_Actor", "ALIVE")


def test_an_episode_outlasts_a_dead_node_that_is_still_listed_and_its_evaluator_then_ends(
    cluster_env, tiny, monkeypatch
):
    import ray
    from ray._private import state

    from sweeps.cluster.evaluator_pool import EvaluatorPool

    config, outcomes, faults = compose_sweeps([f"scenario.sumocfg={tiny}"])[0].config, [], []
    problem = load_problem(config.scenario)
    with connected(cluster_env["RAY_ADDRESS"]):
        nodes = [*live_nodes(), Node(ray.NodeID.from_random().hex(), "dead", 8, 0)]
        slots = Slots(config.cluster, Costs(), lambda: ClusterView(tuple(nodes), unreserved={}))
        pool = EvaluatorPool(
            problem, PPOTrainer(), config, CpuAllocator(slots, lambda: None), UtilizationMeter()
        )
        pool.add(
            EpisodeRequest(
                score_episode, Episode("random", 1, config), outcomes.append, faults.append
            )
        )
        noticed = time.monotonic() + 2
        while not pool.is_done:
            pool.poll(0.05)
            if time.monotonic() > noticed:
                nodes = live_nodes()
                slots.refresh(1)
        (evaluator,) = (a for a in state.actors().values() if is_live_evaluator(a))
        monkeypatch.setattr("sweeps.cluster.evaluator_pool.KEEP_IDLE_S", 0)
        pool.poll()
        wait_for(lambda: not is_live_evaluator(state.actors(evaluator["ActorID"])))
    assert not faults and outcomes[0].value["delay_s"] > 0
