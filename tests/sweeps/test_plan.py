import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeps.cli import main
from sweeps.cluster.nodes import Node, assumed_nodes
from sweeps.cluster.plan import LEARNER_GB, RUNNER_GB, make_plan
from sweeps.config.schema import ClusterConfig
from sweeps.errors import BadInput


@pytest.mark.parametrize(
    ("line", "concurrent", "trial", "used"),
    [
        ("4x14+1", 4, (14, 1, 13, 1), (56, 4)),
        ("1x40+4", 4, (10, 1, 9, 1), (40, 4)),
        ("1x40+0", 8, (5, 0, 4, 1), (40, 0)),
        ("4x14+1 cluster.learners=4", 1, (56, 4, 52, 4), (56, 4)),
        ("4x14+1 cluster.gpus_per_trial=0.5", 8, (7, 0.5, 6, 1), (56, 4)),
        ("1x40+0 budget.trials=3", 3, (14, 0, 13, 1), (40, 0)),
        ("1x0+0,1x8+1,1x32+2", 3, (16, 1, 15, 1), (40, 3)),
        ("1x8+1,1x16+0", 3, (8, 1, 7, 1), (24, 1)),
        ("1x2", 2, (1, 0, 0, 1), (2, 0)),
    ],
)
def test_plans(line, concurrent, trial, used, capsys):
    assert main(["plan", "--json", "sweep=lr_entropy", "--assume", *line.split()]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert plan["concurrent_trials"] == concurrent
    assert plan["trial"] == dict(zip(("cpus", "gpus", "runners", "learners"), trial, strict=True))
    assert plan["used"] == plan["total"] == {"cpus": used[0], "gpus": used[1]}


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("4x14+1 cluster.gpus_per_trial=4", 2, "cluster.learners=4"),
        ("4x14+1 cluster.runners=14", 2, "needs 15 CPUs on one node, and the largest has 14"),
        ("4x14+1 cluster.concurrent_trials=8", 2, "cluster.gpus_per_trial=0.5"),
        ("1x8+0 cluster.gpus_per_trial=1", 2, "cluster.gpus_per_trial=0"),
        ("2x8+1 cluster.learners=4", 2, "fewer cluster.learners"),
        ("1x0+0", 2, "No node has a CPU"),
        ("four", 2, "such as 4x14+1"),
        ("4x14+1 cluster.runners=6", 0, "7 CPUs and 0 GPUs idle: cluster.runners=6"),
        ("4x14+1 budget.trials=2", 0, "Raise budget.trials, or change cluster.learners"),
    ],
)
def test_what_cannot_fit_or_stays_idle_is_explained(line, status, message, capsys):
    assert main(["plan", "sweep=lr_entropy", "--assume", *line.split()]) == status
    assert message in "".join(capsys.readouterr())


def test_memory_limits_the_runners():
    plan = make_plan([Node("a", "a", 32, 1, memory_gb=4)], ClusterConfig(), 8)
    assert plan.slots[0][0].runners == 10 and "4.0 GB" in plan.idle[0]


def test_after_losing_nodes_fewer_trials_will_do():
    request = ClusterConfig(concurrent_trials=4)
    assert len(make_plan(assumed_nodes("2x14+1"), request, 8, strict=False).slots) == 2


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
)
def test_no_plan_overfills_a_node(sizes, request, trials):
    nodes = [Node(str(index), str(index), *size) for index, size in enumerate(sizes)]
    try:
        plan = make_plan(nodes, request, trials)
    except BadInput as error:
        assert any(character.isdigit() for character in str(error))
        return
    assert 1 <= len(plan.slots) <= min(trials, request.concurrent_trials or trials)
    assert {len(slot) for slot in plan.slots} == {request.learners}
    cpus, gpus, memory = Counter(), Counter(), Counter()
    for share in (share for slot in plan.slots for share in slot):
        assert share.cpus >= 1
        cpus[share.node] += share.cpus
        gpus[share.node] += share.gpus
        memory[share.node] += LEARNER_GB + share.runners * RUNNER_GB
    for node in nodes:
        assert cpus[node.id] <= node.cpus and gpus[node.id] <= node.gpus + 1e-9
        assert memory[node.id] <= node.memory_gb + 1e-9
        is_idle = cpus[node.id] < node.cpus or gpus[node.id] < node.gpus - 0.01
        assert is_idle == any(line.startswith(f"{node.name}:") for line in plan.idle)
