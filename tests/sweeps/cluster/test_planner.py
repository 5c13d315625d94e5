"""These tests cover how the planner divides a cluster among trials, and how it explains that."""

import dataclasses
import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeps.cli import main
from sweeps.cluster.nodes import Node, assumed_nodes
from sweeps.cluster.planner import make_plan
from sweeps.config.schema import ClusterConfig
from sweeps.errors import BadInput
from sweeps.report import tables
from sweeps.storage.result import Resources, TrialResources
from sweeps.training.trainer import Costs

LIGHT = Costs(72.0, 1.0, updates=15, evaluation_s=108.0, episode_s=9.0, join_s=4.5)
"""Here the model is tiny, and each runner must simulate up to its starting point."""
HEAVY = dataclasses.replace(LIGHT, learning_s=1000.0, gpu_s=999.0)


def planned(nodes, trials=8, costs=LIGHT, **cluster):
    """Return the summary of the plan for these nodes and `cluster` keys."""
    return make_plan(assumed_nodes(nodes), ClusterConfig(**cluster), trials, costs).summary()


@pytest.mark.parametrize(
    ("nodes", "options", "concurrent", "trial"),
    [
        ("1x14+1", {}, 4, (4, 0.25, 3, 1)),
        ("1x14+1", {"costs": HEAVY}, 1, (14, 1, 13, 1)),
        ("1x14+1", {"costs": dataclasses.replace(LIGHT, gpu_memory_share=0.4)}, 2, (7, 0.5, 6, 1)),
        ("1x14+1", {"costs": Costs()}, 1, (14, 1, 13, 1)),
        ("4x14+1", {}, 8, (7, 0.5, 6, 1)),
        ("4x14+1", {"gpus_per_trial": 1}, 4, (14, 1, 13, 1)),
        ("4x14+1", {"learners": 4}, 1, (56, 4, 52, 4)),
        ("4x14+1", {"concurrent_trials": 8, "costs": HEAVY}, 8, (7, 0.5, 6, 1)),
        ("4x4+1", {}, 4, (4, 1, 3, 1)),
        ("4x4+1", {"costs": dataclasses.replace(LIGHT, learning_s=400.0)}, 8, (2, 0.5, 1, 1)),
        ("1x40+4", {"trials": 4}, 4, (10, 1, 9, 1)),
        ("1x40+0", {}, 8, (5, 0, 4, 1)),
        ("1x40+0", {"trials": 3}, 3, (14, 0, 13, 1)),
        ("1x0+0,1x8+1,1x32+2", {"gpus_per_trial": 1}, 3, (16, 1, 15, 1)),
        ("1x8+1,1x16+0", {"costs": Costs()}, 3, (8, 1, 7, 1)),
        ("1x2", {}, 2, (1, 0, 0, 1)),
    ],
)
def test_plans(nodes, options, concurrent, trial):
    plan = planned(nodes, **options)
    assert (plan.concurrent_trials, plan.trial) == (concurrent, TrialResources(*trial))
    assert plan.used == plan.total and not plan.idle


def test_the_expected_use_is_below_the_reserved_where_the_gpu_holds_the_trials_back():
    light, heavy = planned("1x14+1").expected, planned("1x14+1", costs=HEAVY).expected
    assert light.cpus_busy > 12 and light.gpus_busy < 0.1
    assert heavy.cpus_busy < 2 and heavy.gpus_busy > 0.95


@pytest.mark.long
def test_the_command_measures_a_trial(tiny, capsys):
    assert main(["plan", "--json", f"scenario.sumocfg={tiny}", "--assume", "4x14+1"]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert plan["trial"] == {"cpus": 14, "gpus": 1, "runners": 13, "learners": 1}
    assert 0 < plan["expected"]["cpus_busy"] < 14 and 0 < plan["expected"]["gpus_busy"] <= 1
    assert len(plan["idle"]) == 1 and "cluster.learners=4" in plan["idle"][0]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("4x14+1 cluster.gpus_per_trial=4", 2, "cluster.learners=4"),
        ("4x14+1 cluster.runners=14", 2, "needs 15 CPUs on one node, and the largest has 14"),
        ("4x14+1 cluster.concurrent_trials=8 cluster.gpus_per_trial=1", 2, "gpus_per_trial=0.5"),
        ("1x8+0 cluster.gpus_per_trial=1", 2, "cluster.gpus_per_trial=0"),
        ("2x8+1 cluster.learners=4", 2, "fewer cluster.learners"),
        ("1x0+0", 2, "No node has a CPU"),
        ("four", 2, "such as 4x14+1"),
        ("4x14+1 scenario=gym", 0, "No trial could be measured"),
        ("4x14+1 scenario=gym", 0, "4 nodes, each"),
    ],
)
def test_what_cannot_fit_or_be_measured_is_explained(line, status, message, capsys):
    assert main(["plan", "sweep=lr_entropy", "--assume", *line.split()]) == status
    assert message in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runners": 6, "trials": 4}, "each of 4 nodes, 7 CPUs and 0 GPUs idle: cluster.runners=6"),
        ({"trials": 2}, "cluster.learners=2 would"),
        ({"trials": 3}, "node-4: 14 CPUs and 1 GPUs idle"),
    ],
)
def test_what_stays_idle_is_explained_once_for_like_nodes(options, message):
    (line,) = (plan := planned("4x14+1", **options)).idle
    assert message in line and tables.plan_table(plan).row_count == 1


def test_memory_limits_the_runners_by_what_one_takes():
    node = Node("a", "a", 32, 1, memory_gb=8)
    small, large = (make_plan([node], ClusterConfig(), 1, Costs(runner_gb=gb)) for gb in (0.2, 1.2))
    assert small.summary().used == Resources(32, 1)
    assert large.slots[0][0].runners == 4 and "no more runners of 1.2 GB" in large.idle[0]


def test_after_losing_nodes_fewer_trials_will_do():
    cluster = ClusterConfig(concurrent_trials=4, gpus_per_trial=1)
    assert len(make_plan(assumed_nodes("2x14+1"), cluster, 8, strict=False).slots) == 2


@settings(max_examples=400)
@given(
    st.lists(
        st.tuples(st.integers(0, 48), st.integers(0, 4), st.sampled_from([0.5, 3, 16, 256])),
        min_size=1,
        max_size=6,
    ),
    st.builds(
        ClusterConfig,
        concurrent_trials=st.none() | st.integers(1, 8),
        runners=st.none() | st.integers(0, 12),
        learners=st.sampled_from([1, 1, 2, 3]),
        gpus_per_trial=st.sampled_from([None, None, 0, 0.3, 0.5, 1, 2]),
    ),
    st.integers(1, 40),
    st.sampled_from([Costs(), LIGHT, HEAVY]),
)
def test_no_plan_overfills_a_node(sizes, cluster, trials, costs):
    nodes = [Node(str(index), str(index), *size) for index, size in enumerate(sizes)]
    try:
        plan = make_plan(nodes, cluster, trials, costs)
    except BadInput as error:
        assert any(character.isdigit() for character in str(error))
        return
    assert 1 <= len(plan.slots) <= min(trials, cluster.concurrent_trials or trials)
    assert {len(slot) for slot in plan.slots} == {cluster.learners}
    cpus, gpus, memory = Counter(), Counter(), Counter()
    for bundle in (bundle for slot in plan.slots for bundle in slot):
        assert bundle.cpus >= 1
        cpus[bundle.node] += bundle.cpus
        gpus[bundle.node] += bundle.reserved_gpus
        memory[bundle.node] += costs.learning_gb + (bundle.cpus + 1) * costs.runner_gb
    for node in nodes:
        assert cpus[node.id] <= node.cpus and gpus[node.id] <= node.gpus + 1e-9
        assert memory[node.id] <= node.memory_gb + 1e-9
    is_idle = any(cpus[n.id] < n.cpus or gpus[n.id] < n.gpus - 0.01 for n in nodes)
    assert is_idle == bool(plan.idle)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(2, 8), st.integers(2, 24), st.sampled_from([None, 0.5, 0.1]), st.randoms())
def test_trials_use_every_gpu_in_whatever_order_ray_packs_them(gpus, trials, part, random):
    trials = min(trials, int(gpus / part)) if part else trials
    config = ClusterConfig(concurrent_trials=trials, gpus_per_trial=part)
    slots = list(make_plan(assumed_nodes(f"1x64+{gpus}"), config, trials).slots)
    random.shuffle(slots)
    cards = [[] for _ in range(gpus)]
    for (bundle,) in slots:  # Ray chooses the fullest card that has room.
        with_room = [card for card in cards if sum(card) + bundle.reserved_gpus <= 1 + 1e-9]
        max(with_room, key=sum).append(bundle.reserved_gpus)
    assert sum(map(bool, cards)) == min(gpus, trials)
    assert max(map(len, cards)) == -(-trials // gpus)


@pytest.mark.parametrize("asked", [{"gpus_per_trial": 0.5}, {"concurrent_trials": 6}])
def test_six_trials_on_four_gpus_leave_none_idle(asked):
    plan = planned("1x6+4", trials=6, **asked)
    assert (plan.trial.gpus, plan.used, plan.idle) == (0.5, Resources(6, 4), ())
