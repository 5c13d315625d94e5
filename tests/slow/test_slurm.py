"""These tests submit the scripts of docs/schedulers.md to a real Slurm with two nodes.

They run only as root, with TEST_SLURM=1 and Debian's slurmctld, slurmd, slurm-client and munge.
Each node is a network namespace with no route to the outside. Slurm's names for the nodes differ
from their host names and do not resolve, and the host names resolve to loopback.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.commands import (
    RunningCommand,
    assert_finished,
    result,
    sleeping_sweep,
    stop_sleeping,
    trials_midway,
    wait_for,
)

pytestmark = pytest.mark.skipif(not os.environ.get("TEST_SLURM"), reason="set TEST_SLURM=1")

PAGE = (Path(__file__).parents[2] / "docs" / "schedulers.md").read_text()
ONE_NODE, SEVERAL_NODES = re.findall(r"```sh\n(#!.*?)```", PAGE, re.DOTALL)
SIZES = {"nodes=4": "nodes=2", "task=14": "task=1", "32G": "6G", "2000000000": "200000000"}

CONFIG = """
ClusterName=test
SlurmctldHost=alpha(10.77.0.1)
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
GresTypes=gpu
NodeName=DEFAULT CPUs=2 Sockets=1 CoresPerSocket=2 RealMemory=8000 Gres=gpu:1
NodeName=n1 NodeHostname=alpha NodeAddr=10.77.0.1
NodeName=n2 NodeHostname=beta NodeAddr=10.77.0.2
PartitionName=all Nodes=ALL Default=YES
"""
# All that this script starts ends with it, as it is the first process of a PID namespace.
START = """
set -e
mount -t tmpfs none /run && mount --bind hosts /etc/hosts
mkdir -p /run/munge /run/slurm /tmp/ray
mungekey --keyfile /run/munge/key
munged --force --key-file /run/munge/key --seed-file /run/munge/seed --log-file /run/munge/log
ip netns add alpha && ip netns add beta
ip link add wire netns alpha type veth peer name wire netns beta
on() {
  nsenter --net=/run/netns/$1 unshare --uts --mount sh -c \
    'hostname $0 && mount -t tmpfs none /tmp/ray && exec "$@"' "$@"
}
for pair in "alpha 1" "beta 2"; do
  set -- $pair
  on $1 sh -c "ip link set lo up && ip addr add 10.77.0.$2/24 dev wire && ip link set wire up"
  on $1 slurmd -D -N n$2 &
done
on alpha slurmctld -D
"""


@pytest.fixture
def slurm(project, tmp_path_factory):
    """Start Slurm, and return a function that runs a command on its first node."""
    (project / ".venv").symlink_to(sys.prefix)
    (project / "hosts").write_text("127.0.0.1 localhost\n127.0.1.1 alpha beta\n")
    (project / "slurm.conf").write_text(CONFIG)
    (project / "gres.conf").write_text("Name=gpu File=/dev/full\n")  # Only Slurm counts this GPU.
    # The plug-in for version 2 would create cgroups on this machine, even if no job uses them.
    (project / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    home = tmp_path_factory.mktemp("h")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Or Ray asks who hosts it.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "GLOO_"))}
    env |= {k: v for k, v in os.environ.items() if k.startswith(("RAY_USAGE", "RAY_worker"))}
    env |= {"HOME": str(home), "SLURM_CONF": str(project / "slurm.conf")}
    unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    with RunningCommand(project, START, env=env, program=[*unshare, "bash", "-c"]) as daemons:
        pid = daemons.until(lambda: [p.pid for p in daemons.children() if p.name() == "slurmctld"])

        def run(*words):
            enter = ["nsenter", "--all", f"--target={min(pid)}", f"--wdns={project}"]
            return subprocess.check_output([*enter, *words], env=env, text=True).strip()

        daemons.until(lambda: run("sinfo", "--noheader", "--format=%T %D") == "idle 2")
        yield run


def submit(slurm, project, script, overrides):
    """Submit a script with smaller sizes and these overrides, and return the job's id."""
    script = re.sub("sweeps run .*", f"sweeps run {shlex.join(overrides)}", script)
    for size, smaller in SIZES.items():
        script = script.replace(size, smaller)
    (project / "job.sh").write_text(script)
    return slurm("sbatch", "--parsable", "job.sh")


def finish(slurm, project, job, status):
    """Wait for a job to end, assert its exit status, and return its output."""
    wait_for(lambda: not slurm("squeue", "--noheader"))
    output = (project / f"slurm-{job}.out").read_text()
    assert f" ExitCode={status}:0" in slurm("scontrol", "show", "job", job), output
    return output


@pytest.mark.parametrize(
    ("script", "hosts"),
    [(ONE_NODE, {"alpha"}), (SEVERAL_NODES, {"alpha", "beta"})],
    ids=["one node", "several nodes"],
)
def test_a_sweep_stops_before_the_time_limit_and_resumes(slurm, project, script, hosts):
    overrides = [*sleeping_sweep(project, 1, 6000), f"cluster.learners={len(hosts)}"]
    job = submit(slurm, project, script, overrides)
    wait_for(lambda: trials_midway(project) or not slurm("squeue", "--noheader"))
    minutes = int(slurm("squeue", "--noheader", "--format=%M").partition(":")[0] or 0)
    slurm("scontrol", "update", f"JobId={job}", f"TimeLimit={minutes + 2}")
    assert "Stopped by SIGTERM" in finish(slurm, project, job, 143)
    assert result(project)["trials"][0]["steps"] > 0
    stop_sleeping(project)
    output = finish(slurm, project, submit(slurm, project, script, overrides), 0)
    assert "Resuming" in output and f"{len(hosts)} of {len(hosts)} CPUs" in output
    (trial,) = assert_finished(project, 1)["trials"]
    assert {learner["host"] for learner in trial["learners"]} == hosts


def test_a_node_that_cannot_join_ends_the_job(slurm, project):
    script = SEVERAL_NODES.replace("--block", "--no-such-option")
    assert "Not all nodes joined" in finish(slurm, project, submit(slurm, project, script, []), 1)
