"""These tests cover how a node's CPUs are shared out, and how their use is counted."""

import math

import pytest

from sweeps.cluster.cpu_allocator import CpuAllocator
from sweeps.cluster.nodes import Node, assumed_nodes
from sweeps.cluster.profiling import UtilizationMeter
from sweeps.cluster.slots import ClusterView, Slots
from sweeps.config.schema import ClusterConfig
from sweeps.training.messages import BusyInterval, LearnerLoad
from sweeps.training.trainer import Costs
from tests.helpers.fake_sweep import eval_report


class AllocatorHarness:
    """An AllocatorHarness drives a real CpuAllocator on assumed nodes, with made-up reports."""

    def __init__(self, nodes, trials, unreserved=None, memory_gb=math.inf):
        nodes = tuple(Node(n.id, n.name, n.cpus, 0, memory_gb) for n in assumed_nodes(nodes))
        slots = Slots(ClusterConfig(), Costs(), lambda: ClusterView(nodes))
        self.slot = slots.plan(trials).slots[0]
        self.allocator = CpuAllocator(slots, lambda: unreserved)

    def report(self, attempt, num_samplers, busy=None, left_s=100.0, is_fixed=False):
        """Report an attempt's load, and return the number of samplers that it may use next."""
        report, had = eval_report(100), max(num_samplers, self.slot[0].cpus)
        report.loads, report.left_s = (
            [LearnerLoad("node-1", num_samplers, busy or num_samplers, had, had)],
            left_s,
        )
        return self.allocator.allocate(attempt, self.slot, report, is_fixed)[0]

    def start_episodes(self, is_urgent):
        """Start as many episodes as may run, and return how many run on each node."""
        while node := self.allocator.node_for_episode(is_urgent):
            self.allocator.episodes[node] += 1
        return dict(+self.allocator.episodes)


def test_episodes_take_what_training_leaves_idle_on_any_node():
    harness = AllocatorHarness("2x8", 2)
    harness.allocator.overdue = 6
    assert harness.report("a", 8) == 5
    assert harness.start_episodes(is_urgent=False) == {"node-1": 3, "node-2": 8}


def test_the_pauses_of_runners_are_overbooked():
    harness = AllocatorHarness("1x8", 1)
    harness.report("a", 8, busy=4)
    assert harness.start_episodes(is_urgent=False) == {"node-1": 6}


def test_overdue_evaluations_take_up_to_half_of_the_cpus_from_training_but_never_all():
    harness = AllocatorHarness("1x8", 1)
    assert harness.report("a", 8) == 8 and harness.start_episodes(is_urgent=True) == {}
    harness.allocator.urgent = 50
    assert harness.report("a", 8) == 8
    harness.allocator.overdue = 2
    assert harness.report("a", 8) == 6
    harness.allocator.overdue = 50
    assert harness.report("a", 6) == 4 and harness.report("b", 8, is_fixed=True) == 8


def test_trials_that_cannot_give_up_samplers_share_their_cpus_with_a_few_evaluations():
    harness = AllocatorHarness("1x2", 2)
    harness.allocator.trials_are_waiting = True
    assert harness.report("a", 1) == harness.report("b", 1) == 1
    assert harness.start_episodes(is_urgent=False) == {"node-1": 1}
    assert harness.start_episodes(is_urgent=True) == {"node-1": 2}


def test_the_last_trials_get_the_cpus_of_those_that_have_ended_where_that_pays():
    harness = AllocatorHarness("1x12", 4)
    harness.allocator.trials_are_waiting = True
    harness.report("b", 3), harness.allocator.mark_idle("b")
    assert harness.report("a", 3) == 3
    harness.allocator.trials_are_waiting = False
    assert harness.report("a", 3, left_s=2) == harness.report("a", 3, busy=1.4) == 3
    assert [harness.report("a", num_samplers) for num_samplers in (3, 6, 12)] == [6, 12, 12]
    harness.report("b", 3)
    assert harness.report("a", 12) == 6


def test_on_a_shared_cluster_a_sweep_has_what_its_trials_have_reserved():
    harness = AllocatorHarness("1x8", 2, unreserved={"node-1": 0})
    harness.allocator.overdue = 1
    assert harness.report("a", 4) == 3


def test_others_reservations_and_the_memory_limit_the_episodes():
    assert AllocatorHarness("1x8", 1, unreserved={"node-1": 3}).start_episodes(False) == {
        "node-1": 3
    }
    harness = AllocatorHarness("1x8", 1, memory_gb=2.4)
    harness.report("a", 8, busy=1)
    assert harness.start_episodes(False) == {"node-1": 1}


def test_the_meter_counts_no_cpu_or_gpu_twice_and_nothing_before_the_first_trial():
    meter = UtilizationMeter()
    meter.start(100.0)
    meter.add([BusyInterval("node-1", 90.0, 105.0)] * 3 + [BusyInterval("node-2", 100.0, 102.5)])
    meter.add([BusyInterval("node-2", 105.0, 110.0, "0", True)] * 2)
    meter.add([BusyInterval("node-1", 108.0, 110.0, "0", False)])
    usage = meter.usage(assumed_nodes("2x2+1"), 110.0)
    assert usage.cpus_busy == pytest.approx((2 * 5 + 2.5 + 2 * 5 + 2) / 10)
    assert (usage.gpus_busy, usage.unusable_gpus_busy) == pytest.approx((0.5, 0.2))


def test_under_an_autoscaler_episodes_fill_one_node_before_they_use_the_next():
    view = ClusterView(tuple(assumed_nodes("1x2,2x4")), unreserved={})
    slots = Slots(ClusterConfig(), Costs(), lambda: view)
    allocator = CpuAllocator(slots, lambda: None, packs_episodes=True)
    for _ in range(5):
        allocator.episodes[allocator.node_for_episode(is_urgent=False)] += 1
    assert +allocator.episodes == {"node-1": 2, "node-2": 3}
