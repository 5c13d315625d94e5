"""This test places trials on a real Ray node whose GPUs are only numbers."""

import os
from collections import Counter

import psutil

from sweeps.cluster.connect import connected, has_autoscaler, live_nodes
from sweeps.cluster.planner import make_plan
from sweeps.cluster.profiling import probe
from sweeps.config.schema import ClusterConfig
from tests.helpers.cluster import Cluster
from tests.helpers.commands import wait_for


def test_the_probe_ends_its_process_and_six_halves_use_all_of_four_gpus():
    import ray

    from sweeps.training.trainable import TuneTrainable, trainable_config

    class Trainer:
        def measure_costs(self, *_):
            return os.getpid(), ray.get_gpu_ids()

    with Cluster().add(cpus=6, gpus=4) as cluster, connected(cluster.env["RAY_ADDRESS"]):
        wait_for(lambda: ray.available_resources().get("GPU") == 4)
        pid, gpus = probe(Trainer(), None, None, None, True, lambda: None)
        assert len(gpus) == 1
        # Ray would end an idle process after a while, unless a new task has taken it by then.
        assert ray.get(ray.remote(num_gpus=0.01)(lambda: os.getpid()).remote()) != pid
        wait_for(lambda: not psutil.pid_exists(pid))

        plan, calls = make_plan(live_nodes(), ClusterConfig(gpus_per_trial=0.5), 6), []
        for slot in reversed(plan.slots):
            config = trainable_config(None, None, None, list(slot), plan.pinned)
            group = TuneTrainable.default_resource_request(config).to_placement_group()
            strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group)
            task = ray.remote(num_gpus=0.5, scheduling_strategy=strategy)(lambda: ray.get_gpu_ids())
            calls.append(task.remote())
        assert sorted(Counter(gpu for (gpu,) in ray.get(calls)).values()) == [1, 1, 2, 2]
        wait_for(lambda: has_autoscaler() is not None)
        assert not has_autoscaler()
