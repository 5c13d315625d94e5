"""The dispatcher, between a real stage and real slots, on a clock and nodes that the test sets."""

import pytest

from sweeps.cluster.cpu_allocator import CpuAllocator
from sweeps.cluster.nodes import assumed_nodes
from sweeps.cluster.scheduler import TrialScheduler
from sweeps.cluster.slots import ClusterView, Slots
from sweeps.training.trainer import Costs
from tests.helpers.fake_sweep import FakeSweep, marked


class Bench:
    def __init__(self, path, line=""):
        self.now_s, self.view, self.fake_sweep = (
            0.0,
            ClusterView(tuple(assumed_nodes("1x2"))),
            FakeSweep(path),
        )
        self.stage = self.fake_sweep.open(
            f"ppo.lr=0.1,0.2,0.3,0.4 cluster.stall_minutes=1 finals.top=4 {line}"
        ).search()
        request = self.fake_sweep.protocol.definition.config.cluster
        slots = Slots(request, Costs(), lambda: self.view, self.clock)
        slots.plan(4)
        self.allocator = CpuAllocator(slots, lambda: None)
        self.scheduler = TrialScheduler(
            self.stage, self.later(), slots, self.allocator, request, self.clock
        )

    def clock(self):
        return self.now_s

    def later(self):
        yield self.fake_sweep.finals()

    def change(self, nodes, sweeps=1):
        self.view, self.now_s = ClusterView(tuple(assumed_nodes(nodes)), sweeps), self.now_s + 3
        self.scheduler.refresh_cluster()

    def place(self, attempts):
        """The learning rate of each trial that gets a slot."""
        placed = [self.scheduler.place(attempt) for attempt in attempts]
        return [each.spec.config.ppo.lr for each in placed if each]

    def reach(self, attempt, steps, value=1.0):
        """Whether it trains on. Its evaluation arrives at once."""
        widths = self.scheduler.on_report(attempt, marked(steps))
        self.stage.answer(value)
        return widths is not None


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_a_trial_takes_the_slot_of_one_that_ends_and_the_finals_follow_the_search(bench):
    assert bench.scheduler.is_idle and bench.place("abc") == [0.1, 0.2]
    assert bench.reach("a", 300) and not bench.place("d")
    assert not bench.reach("a", 600) and bench.scheduler.place("e").after == "a"
    for attempt in "beg":
        bench.reach(attempt, 600)
        bench.place("g")
    assert [trial.state for trial in bench.stage.records] == ["complete"] * 4
    assert len(bench.fake_sweep.sweep_state.records) == 1 and bench.place("hi") == [0.2]


def test_the_next_trial_waits_for_a_long_backlog_but_not_for_the_last_ones_scores(bench):
    bench.place("ab")
    bench.scheduler.on_report("a", marked(600))
    bench.allocator.urgent = 3
    assert not bench.place("c") and not bench.scheduler.release_if_unused("a")
    bench.allocator.urgent = 2
    assert bench.place("c") == [0.3] and bench.stage.records[0].state == "unfinished"


def test_a_limit_on_concurrent_trials_counts_those_that_wait_for_scores(tmp_path):
    bench = Bench(tmp_path, "cluster.concurrent_trials=1")
    bench.place("a")
    bench.scheduler.on_report("a", marked(600))
    assert not bench.place("b")
    bench.stage.answer(1.0)
    assert bench.place("b") == [0.2]


def test_a_resting_trial_gives_up_a_slot_that_is_gone(bench):
    bench.place("ab")
    for steps in (100, 600):
        bench.reach("a", steps), bench.reach("b", steps)
    bench.change("1x2", sweeps=2)
    assert [bench.scheduler.release_if_unused(attempt) for attempt in "ab"] == [True, False]
    bench.view = ClusterView(tuple(assumed_nodes("2x2")[1:]))
    bench.now_s += 3
    bench.scheduler.refresh_cluster()
    assert bench.scheduler.release_if_unused("b") and bench.place("cd") == [0.3, 0.4]


def test_a_dead_trial_goes_first_and_its_ghost_is_not_heard(bench):
    bench.place("ab")
    bench.reach("a", 300)
    bench.scheduler.on_death("a", "Its node died.")
    assert not bench.reach("a", 600, 0.0)
    spec = bench.scheduler.place("c").spec
    assert (spec.config.ppo.lr, spec.checkpoint.steps) == (0.1, 300)
    assert (bench.stage.records[0].retries, bench.stage.records[0].objective) == (1, 1)


def test_only_silence_after_the_start_is_a_hang(bench, notes):
    scheduler = bench.scheduler
    bench.place("ab")
    bench.now_s = 59
    bench.reach("a", 300)
    assert not scheduler.cancel_if_unplaceable("b", lambda: (0, 0))
    assert notes == ["trial 1 is waiting for 1 CPUs and 0 GPUs. Other work leaves 0 and 0 free."]
    bench.now_s = 100
    assert not scheduler.is_hung("a") and not scheduler.is_hung("b")
    bench.now_s = 120
    assert scheduler.is_hung("a")
    scheduler.on_hung("a")
    hung = bench.stage.records[0]
    assert (hung.state, hung.machine_fault) == ("failed", True) and "within 1 min" in hung.error
    assert not scheduler.is_hung("a") and bench.place("c") == [0.3]
    assert not scheduler.is_hung("b")  # It is still starting.
    bench.now_s = 360
    assert scheduler.is_hung("b")
    scheduler.on_hung("b")
    assert "within 5 minutes" in bench.stage.records[1].error


def test_slots_follow_the_nodes_and_the_other_sweeps(bench, notes):
    bench.place("ab")
    bench.change("1x0")
    assert bench.scheduler.cancel_if_unplaceable("b", None) and "Waiting for nodes" in notes[0]
    assert not bench.place("c") and bench.stage.records[1].retries == 0
    bench.change("4x1", sweeps=2)
    assert bench.place("cde") == [0.2] and "shared with 1 other" in notes[1]
    bench.change("4x1")
    assert bench.place("def") == [0.3, 0.4]


def test_a_stop_saves_where_every_trial_stands(bench):
    bench.place("ab")
    report = marked(50)
    report.is_eval_point = False
    bench.scheduler.on_report("b", report)
    bench.scheduler.requeue_all()
    checkpoint, _ = bench.fake_sweep.folder.trial("trials", 1).load_checkpoint()
    assert checkpoint.steps == 50 and bench.stage.remaining == 4


def test_a_trial_that_ray_placed_freely_gives_way_once_slots_are_pinned(bench):
    """It may be on the very node that the next trial is pinned to."""
    bench.place("ab")
    bench.reach("a", 600)
    bench.change("1x2,1x1+1")
    assert bench.scheduler.slots.pinned and bench.scheduler.place("c").after is None
    assert bench.scheduler.release_if_unused("a") and bench.scheduler.cancel_if_unplaceable(
        "b", None
    )
    assert not bench.scheduler.cancel_if_unplaceable("c", None) and bench.place("d") == [0.2]


def test_a_trial_does_not_wait_for_the_lost_node_that_it_was_pinned_to(bench):
    bench.change("1x1,1x1+1,1x1")
    assert [bench.scheduler.place(attempt).slot[0].node for attempt in "abc"][-1] == "node-3"
    bench.change("1x1")
    assert not bench.scheduler.slots.pinned and bench.scheduler.cancel_if_unplaceable("c", None)
