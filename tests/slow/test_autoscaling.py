"""These tests run Ray's own autoscaler, which starts its nodes on this machine."""

import pytest

from tests.helpers.cluster import AutoscalingHead
from tests.helpers.commands import (
    RunningCommand,
    assert_finished,
    sleeping_sweep,
    stop_sleeping,
    trials_midway,
    wait_for,
)

pytestmark = pytest.mark.long


def test_nodes_are_added_for_a_sweep_and_removed_when_it_is_killed_or_ends(project):
    """The sweep could use two nodes but gets one, so it is killed with a request outstanding."""
    run = [
        *sleeping_sweep(project, 2, pause_s=0.1),
        "cluster.runners=3",
        "cluster.gpus_per_trial=1",
    ]
    with AutoscalingHead({"CPU": 4, "GPU": 1}, max_workers=1) as head:
        with RunningCommand(project, "run", *run, env=head.env) as sweep:
            (trial,) = sweep.until(lambda: trials_midway(project))
            assert head.workers == 1 and trial["gpus"] == ["0"]
            assert "autoscaler to add a node with at least 4 CPUs and 1 GPU" in sweep.output
            sweep.process.kill()
            wait_for(lambda: head.workers == 0)
        stop_sleeping(project)
        with RunningCommand(project, "run", *run, env=head.env) as sweep:
            sweep.finish()
        wait_for(lambda: head.workers == 0)
    assert trial["node"] not in {each["node"] for each in assert_finished(project, 2)["trials"]}
