"""These tests run the scheduler with a real queue and slots, but a fake clock and fake nodes."""

import time

import pytest

from sweeps.cluster.cpu_allocator import CpuAllocator
from sweeps.cluster.nodes import assumed_nodes
from sweeps.cluster.scheduler import KEEP_IDLE_S, TrialScheduler
from sweeps.cluster.sharing import Claim
from sweeps.cluster.slots import ClusterView, Slots
from sweeps.training.messages import LearnerLoad, TrialReport
from sweeps.training.trainer import Costs
from tests.helpers.fake_sweep import FakeSweep, eval_report


class SchedulerHarness:
    """A SchedulerHarness runs a TrialScheduler on four fake trials and a node with two CPUs."""

    def __init__(self, path, line=""):
        self.now_s, self.view, self.fake_sweep = (
            0.0,
            ClusterView(tuple(assumed_nodes("1x2"))),
            FakeSweep(path),
        )
        self.queue = self.fake_sweep.open(
            f"ppo.lr=0.1,0.2,0.3,0.4 cluster.stall_minutes=1 finals.top=4 {line}"
        ).search()
        cluster = self.fake_sweep.protocol.definition.config.cluster
        slots = Slots(cluster, Costs(), lambda: self.view, self.clock)
        slots.plan(4)
        self.allocator = CpuAllocator(slots, lambda: None)
        self.scheduler = TrialScheduler(
            self.queue, self.later_queues(), slots, self.allocator, cluster, self.clock
        )

    def clock(self):
        return self.now_s

    def later_queues(self):
        """Yield the queues that follow the search's."""
        yield self.fake_sweep.finals()

    def change_cluster(self, nodes, sweeps=1):
        """Change the cluster's nodes and its number of sweeps, and let the scheduler notice."""
        others = (Claim(joined_at=1.0),) * (sweeps - 1)
        self.view, self.now_s = ClusterView(tuple(assumed_nodes(nodes)), others), self.now_s + 3
        self.scheduler.refresh_cluster()

    def place(self, attempts):
        """Offer a slot to each attempt, and return the learning rates of the trials placed."""
        placed = [self.scheduler.place(attempt) for attempt in attempts]
        return [each.spec.config.ppo.lr for each in placed if each]

    def reach(self, attempt, steps, value=1.0):
        """Report an evaluation point, answer it at once, and return whether the trial trains on."""
        num_samplers = self.scheduler.on_report(attempt, eval_report(steps))
        self.queue.answer(value)
        return num_samplers is not None


@pytest.fixture
def harness(tmp_path):
    return SchedulerHarness(tmp_path)


def test_a_trial_takes_the_slot_of_one_that_ends_and_the_finals_follow_the_search(harness):
    assert harness.scheduler.is_idle and harness.place("abc") == [0.1, 0.2]
    assert harness.reach("a", 300) and not harness.place("d")
    assert not harness.reach("a", 600) and harness.scheduler.place("e").after == "a"
    for attempt in "beg":
        harness.reach(attempt, 600)
        harness.place("g")
    assert [trial.state for trial in harness.queue.records] == ["complete"] * 4
    assert len(harness.fake_sweep.sweep_state.records) == 1 and harness.place("hi") == [0.2]


def test_the_next_trial_waits_for_a_long_backlog_but_not_for_the_last_ones_scores(harness):
    harness.place("ab")
    harness.scheduler.on_report("a", eval_report(600))
    harness.allocator.urgent = 3
    assert not harness.place("c") and not harness.scheduler.release_if_unused("a")
    harness.allocator.urgent = 2
    assert harness.place("c") == [0.3] and harness.queue.records[0].state == "unfinished"


def test_a_limit_on_concurrent_trials_counts_those_that_wait_for_scores(tmp_path):
    harness = SchedulerHarness(tmp_path, "cluster.concurrent_trials=1")
    harness.place("a")
    harness.scheduler.on_report("a", eval_report(600))
    assert not harness.place("b")
    harness.queue.answer(1.0)
    assert harness.place("b") == [0.2]


def test_an_idle_trial_gives_up_a_slot_that_is_gone(harness):
    harness.place("ab")
    for steps in (100, 600):
        harness.reach("a", steps), harness.reach("b", steps)
    harness.change_cluster("1x2", sweeps=2)
    assert [harness.scheduler.release_if_unused(attempt) for attempt in "ab"] == [True, False]
    harness.view = ClusterView(tuple(assumed_nodes("2x2")[1:]))
    harness.now_s += 3
    harness.scheduler.refresh_cluster()
    assert harness.scheduler.release_if_unused("b") and harness.place("cd") == [0.3, 0.4]


def test_a_dead_trial_goes_first_and_its_late_reports_are_ignored(harness):
    harness.place("ab")
    harness.reach("a", 300)
    harness.scheduler.on_death("a", "Its node died.")
    assert not harness.reach("a", 600, 0.0)
    spec = harness.scheduler.place("c").spec
    assert (spec.config.ppo.lr, spec.checkpoint.steps) == (0.1, 300)
    assert (harness.queue.records[0].retries, harness.queue.records[0].objective) == (1, 1)


def test_only_silence_after_the_start_is_a_hang(harness, notes):
    scheduler = harness.scheduler
    harness.place("ab")
    harness.now_s = 59
    harness.reach("a", 300)
    assert not scheduler.cancel_if_unplaceable("b", lambda: (0, 0))
    assert notes == [
        "trial 1 is waiting for 1 CPUs and 0 GPUs. Other work leaves only 0 CPUs and 0 GPUs free."
    ]
    harness.now_s = 100
    assert not scheduler.is_hung("a") and not scheduler.is_hung("b")
    harness.now_s = 120
    assert scheduler.is_hung("a")
    scheduler.on_hung("a")
    hung = harness.queue.records[0]
    assert (hung.state, hung.machine_fault) == ("failed", True) and "within 1 min" in hung.error
    assert not scheduler.is_hung("a") and harness.place("c") == [0.3]
    assert not scheduler.is_hung("b")  # It is still starting.
    harness.now_s = 360
    assert scheduler.is_hung("b")
    scheduler.on_hung("b")
    assert "within 5 minutes" in harness.queue.records[1].error


def test_slots_follow_the_nodes_and_the_other_sweeps(harness, notes):
    harness.place("ab")
    harness.change_cluster("1x0")
    assert harness.scheduler.cancel_if_unplaceable("b", None) and "Waiting for nodes" in notes[0]
    assert not harness.place("c") and harness.queue.records[1].retries == 0
    harness.change_cluster("4x1", sweeps=2)
    assert harness.place("cde") == [0.2] and "shared with 1 other" in notes[1]
    harness.change_cluster("4x1")
    assert harness.place("def") == [0.3, 0.4]


def test_a_stop_saves_where_every_trial_stands(harness):
    harness.place("ab")
    report = eval_report(50)
    report.is_eval_point = False
    harness.scheduler.on_report("b", report)
    harness.scheduler.requeue_all()
    checkpoint, _ = harness.fake_sweep.folder.trial("trials", 1).load_checkpoint()
    assert checkpoint.steps == 50 and harness.queue.remaining == 4


def test_a_trial_that_ray_placed_freely_gives_way_once_slots_are_pinned(harness):
    """Such a trial may be on the very node that the next trial is pinned to."""
    harness.place("ab")
    harness.reach("a", 600)
    harness.change_cluster("1x2,1x1+1")
    assert harness.scheduler.slots.pinned and harness.scheduler.place("c").after is None
    assert harness.scheduler.release_if_unused("a") and harness.scheduler.cancel_if_unplaceable(
        "b", None
    )
    assert not harness.scheduler.cancel_if_unplaceable("c", None) and harness.place("d") == [0.2]


def test_a_trial_does_not_wait_for_the_lost_node_that_it_was_pinned_to(harness):
    harness.change_cluster("1x1,1x1+1,1x1")
    assert [harness.scheduler.place(attempt).slot[0].node for attempt in "abc"][-1] == "node-3"
    harness.change_cluster("1x1")
    assert not harness.scheduler.slots.pinned and harness.scheduler.cancel_if_unplaceable("c", None)


def started_on(node):
    """Return the first report of a trial whose learner runs on this node."""
    learner = {"node": node, "gpu": None, "runners": [], "gpu_fault": None}
    return TrialReport(learners=[learner], loads=[LearnerLoad(node, 1, 1, 1, 1)])


def test_a_pinned_trial_avoids_the_node_on_which_ray_placed_an_earlier_one(harness):
    harness.change_cluster("2x1")
    assert harness.scheduler.place("a").slot[0].node == "node-1"
    harness.scheduler.on_report("a", started_on("node-2"))
    harness.change_cluster("2x1,1x1+1")
    assert [harness.scheduler.place(each).slot[0].node for each in "bc"] == ["node-3", "node-1"]


def test_a_pinned_trial_moves_when_another_sweep_has_taken_its_node(harness):
    def share(*free):
        nodes = tuple(assumed_nodes("2x1,2x1+1"))
        unreserved = {node.id: {"CPU": node.id in free, "GPU": node.gpus} for node in nodes}
        harness.view = ClusterView(nodes, (Claim(joined_at=1.0),), unreserved)
        harness.now_s += 10
        harness.scheduler.refresh_cluster()

    share("node-1", "node-2", "node-3", "node-4")
    assert [harness.scheduler.place(each).slot[0].node for each in "ab"] == ["node-3", "node-1"]
    share()
    assert not harness.scheduler.cancel_if_unplaceable("b", None)
    share("node-2")
    assert harness.scheduler.cancel_if_unplaceable("b", None)
    assert harness.scheduler.place("c").slot[0].node == "node-2"


def test_a_trial_that_ends_hands_the_only_slot_to_a_queued_sweep(harness):
    def share(other):
        harness.view = ClusterView(tuple(assumed_nodes("1x1")), (other,), {})
        harness.now_s += 3
        harness.scheduler.refresh_cluster()

    harness.change_cluster("1x1")
    harness.place("a"), harness.scheduler.on_resources("a")
    share(Claim(joined_at=1.0, is_queued=True))
    assert not harness.reach("a", 600) and not harness.place("b")
    assert harness.scheduler.release_if_unused("a")
    share(Claim(joined_at=1.0, last_start=time.time() + 1, is_training=True))
    assert harness.scheduler.slots.claim.is_queued and harness.place("b") == [0.2]


def test_on_a_cluster_a_slot_that_no_trial_waits_for_is_given_up_after_a_while(harness):
    harness.view = ClusterView(tuple(assumed_nodes("4x1")), unreserved={})
    harness.now_s += 3
    harness.scheduler.refresh_cluster()
    assert len(harness.place("abcd")) == 4 and not harness.reach("a", 600)
    harness.now_s += 30  # The finals may yet reuse it, once the last evaluations have ended.
    assert not harness.scheduler.release_if_unused("a")
    harness.now_s += KEEP_IDLE_S
    assert harness.scheduler.release_if_unused("a")
