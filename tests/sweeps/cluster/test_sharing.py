"""These tests cover how sweeps share a cluster, and what they ask of its autoscaler."""

from dataclasses import replace

import pytest

from sweeps.cluster.autoscaling import missing_resources, with_room_for_episodes
from sweeps.cluster.nodes import assumed_nodes
from sweeps.cluster.sharing import Claim, TurnTaking, fair_shares, slot_owners
from sweeps.cluster.slots import ClusterView, Slots
from sweeps.config.schema import ClusterConfig
from sweeps.training.trainer import Costs


def slots_of(trials, nodes, runners=3, gpus=None):
    """Return the slots that sweeps with these numbers of trials each give themselves."""
    claims = [Claim(str(n), n, count, 1 + runners, gpus) for n, count in enumerate(trials)]
    for claim in claims:
        view = ClusterView(tuple(assumed_nodes(nodes)), tuple(c for c in claims if c != claim), {})
        config = ClusterConfig(runners=runners, gpus_per_trial=gpus)
        slots = Slots(config, Costs(), lambda: view, claim=claim)  # noqa: B023
        slots.plan(claim.learners)
        yield slots


@pytest.mark.parametrize(
    ("trials", "expected"),
    [([50, 50], [6, 6]), ([1, 50], [1, 11]), ([50, 2, 50], [5, 2, 5]), ([2, 3], [2, 3])],
)
def test_sweeps_get_equal_shares_and_what_one_cannot_use_goes_to_the_others(trials, expected):
    assert [len(slots) for slots in slots_of(trials, "3x16")] == expected
    assert [len(slots) for slots in slots_of(trials, "3x64+4", gpus=1)] == expected


def test_a_sweep_that_needs_gpus_does_not_share_them_with_one_that_uses_none():
    on_gpus, on_cpus = Claim("a", 0, 8, 2, 1), Claim("b", 1, 100, 2, 0)
    nodes = assumed_nodes("4x14+1")
    assert fair_shares(on_gpus, [on_cpus], nodes) == (1, 0)
    assert fair_shares(on_cpus, [on_gpus], nodes) == (16 / 56, 40 / 56)


def test_sweeps_take_slots_in_rotation_so_that_each_gets_some_of_the_first():
    assert slot_owners([0.5, 0.5], 5) == [0, 1, 0, 1, 0]
    assert slot_owners([0.25, 0, 0.75], 4) == [2, 0, 2, 2]


TRAINING = Claim("training", joined_at=1, last_start=10, is_training=True)
FIRST, SECOND = (Claim(name, at, is_queued=True) for name, at in (("first", 20), ("second", 30)))


def test_the_sweep_that_has_gone_longest_without_a_trial_goes_first():
    def ahead(own, *others):
        return TurnTaking().ahead(own, others, free_gpus=0, now_s=0)

    assert ahead(TRAINING, SECOND, FIRST) == [FIRST, SECOND]
    assert ahead(SECOND, TRAINING, FIRST) == [FIRST] and ahead(FIRST, TRAINING, SECOND) == []
    assert ahead(TRAINING, replace(FIRST, last_start=40)) == []


def test_a_queued_sweep_keeps_its_place_during_a_long_trial_but_not_if_room_does_not_help():
    turns = TurnTaking()
    for now_s in (0, 3600):
        assert turns.ahead(SECOND, [TRAINING, FIRST], 0, now_s) == [FIRST]
    assert turns.ahead(SECOND, [FIRST], 0, 3610) == [FIRST]
    assert turns.ahead(SECOND, [FIRST], 0, 3640) == []
    assert turns.ahead(replace(SECOND, is_training=True), [FIRST], 0, 3650) == []
    assert turns.ahead(replace(SECOND, is_training=True), [FIRST], 0, 7200) == [FIRST]


def test_a_wide_sweep_keeps_its_place_until_all_the_others_have_made_room():
    turns, drained = TurnTaking(), replace(TRAINING, joined_at=2, is_training=False)
    for now_s in (0, 600):
        assert turns.ahead(drained, [TRAINING, FIRST], 0, now_s) == [FIRST]


def test_a_sweep_without_gpus_makes_room_for_one_with_gpus_only_once_a_gpu_is_free():
    needs_gpu, on_cpus, turns = replace(FIRST, gpus=1), replace(TRAINING, gpus=0), TurnTaking()
    assert TurnTaking().ahead(on_cpus, [needs_gpu], free_gpus=0.5, now_s=0) == []
    assert TurnTaking().ahead(on_cpus, [needs_gpu], free_gpus=1, now_s=0) == [needs_gpu]
    assert turns.ahead(SECOND, [on_cpus, needs_gpu], 0, 0) == [needs_gpu]
    assert turns.ahead(SECOND, [on_cpus, needs_gpu], 0, 30) == [], "Other work holds the GPU."


def test_a_sweep_that_only_scores_asks_for_one_cpu_if_no_node_has_any():
    def missing(nodes):
        claim = with_room_for_episodes(Claim(cpus=8, gpus=1), nodes)
        return missing_resources(claim, [], nodes, 2)

    assert missing(assumed_nodes("1x0")) == [[{"CPU": 1}]] and missing(assumed_nodes("1x2")) == []


def test_a_learners_cpus_and_gpu_are_one_bundle_and_nodes_that_can_hold_it_count():
    own = Claim(learners=5, cpus=7, gpus=0.5)
    trial = [{"CPU": 7, "GPU": 0.5}]
    assert missing_resources(own, [], assumed_nodes("1x2,1x64,1x4+1"), 1) == [trial] * 5
    assert missing_resources(own, [], assumed_nodes("1x2,2x14+1"), 1) == [trial]
    assert (
        missing_resources(replace(own, learners=4), [], assumed_nodes("1x2"), 2) == [trial * 2] * 2
    )


def test_cpus_are_requested_singly_and_no_gpu_unless_the_user_says_how_many():
    missing = missing_resources(Claim(learners=2), [], assumed_nodes("1x2"), 1)
    assert missing == [[{"CPU": 1}] * 4, [{"CPU": 1}] * 2]
    assert missing_resources(Claim(learners=None), [], assumed_nodes("1x0"), 1) == []
    assert len(missing_resources(Claim(learners=3000), [], assumed_nodes("1x0"), 1)) == 64


@pytest.mark.parametrize("gpus", [None, 1])
@pytest.mark.parametrize("workers", range(1, 7))
def test_two_sweeps_together_ask_for_just_the_nodes_that_both_lack(workers, gpus):
    first, second = Claim("a", 0, 2, 4, gpus), Claim("b", 1, 3, 4, gpus)
    nodes = assumed_nodes(f"1x2,{workers}x4+1")
    missing = missing_resources(first, [], nodes, 1) + missing_resources(second, [first], nodes, 1)
    assert len(missing) == max(0, 5 - workers)
