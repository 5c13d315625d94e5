"""This test follows docs/clusters.md on two hosts that each have a network namespace."""

import json
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.commands import assert_finished, sleeping_sweep

HEAD, OTHER = "10.77.0.1", "10.77.0.2"

# The two namespaces are joined by a veth pair and have no other route. All that is started in them
# ends with this script, which is the first process of a PID namespace.
SCRIPT = """
set -e
mount -t tmpfs none /run && mount --bind hosts /etc/hosts
ip netns add head && ip netns add other
ip link add wire netns head type veth peer name wire netns other
on() {{
  host=$1; shift
  ip netns exec $host unshare --uts sh -c 'hostname $0 && exec "$@"' $host "$@"
}}
for pair in "head {head}" "other {other}"; do
  set -- $pair
  on $1 sh -c "ip link set lo up && ip addr add $2/24 dev wire && ip link set wire up"
done
export RAY_AUTH_TOKEN=$(on head ray get-auth-token --generate)
small="--num-cpus 1 --object-store-memory 200000000"
quiet="--disable-usage-stats --include-dashboard=false"
on head ray start --head --node-ip-address {head} $quiet $small
on other ray start --address {head}:6379 --node-ip-address {other} $small
export RAY_ADDRESS={head}:6379
on head sweeps run {overrides}
"""


@pytest.mark.long
def test_two_hosts_whose_names_resolve_to_loopback_train_one_policy(project, tmp_path_factory):
    in_namespaces = [
        "unshare",
        "--net",
        "--mount",
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
    ]
    wire = ["ip", "link", "add", "one", "type", "veth", "peer", "name", "two"]
    if subprocess.run([*in_namespaces, *wire], capture_output=True).returncode:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    names = f"head other {socket.gethostname()}"
    (project / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {names}\n")
    home = tmp_path_factory.mktemp("h")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Or Ray asks who hosts it.
    unset = ("GLOO_SOCKET_IFNAME", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_AUTH_TOKEN")
    environment = {key: value for key, value in os.environ.items() if key not in unset}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment |= {"HOME": str(home), "PATH": path, "RAY_TMPDIR": "/run"}
    overrides = [*sleeping_sweep(project, 1, 2000, 0), "evaluation.count=2", "cluster.learners=2"]
    overrides += ["ppo.gamma=0.3", "ppo.lr=0.01", "ppo.num_epochs=2"]
    script = SCRIPT.format(head=HEAD, other=OTHER, overrides=shlex.join(overrides))
    done = subprocess.run(
        [*in_namespaces, "bash", "-c", script],
        cwd=project,
        env=environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    (trial,) = assert_finished(project, 1)["trials"]
    assert {learner["host"] for learner in trial["learners"]} == {"head", "other"}
    assert (trial["objective"], trial["retries"]) == (10, 0), json.dumps(trial)
