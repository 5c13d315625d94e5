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


def test_a_dead_node_that_is_still_on_the_list_does_not_use_up_an_episodes_retries(
    cluster_env, tiny
):
    import ray

    from sweeps.cluster.evaluator_pool import EvaluatorPool

    config, outcomes, faults = compose_sweeps([f"scenario.sumocfg={tiny}"])[0].config, [], []
    problem = load_problem(config.scenario)
    with connected(cluster_env["RAY_ADDRESS"]):
        nodes = [*live_nodes(), Node(ray.NodeID.from_random().hex(), "dead", 8, 0)]
        slots = Slots(config.cluster, Costs(), lambda: ClusterView(tuple(nodes)))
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
    assert not faults and outcomes[0].value["delay_s"] > 0
