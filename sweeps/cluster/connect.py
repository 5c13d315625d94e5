"""This module starts embedded Ray or joins a cluster, and lists the nodes and sweeps on it.

Embedded Ray is a private one-node cluster that the driver starts on this machine. Ray reads some
environment variables when it is imported, so this module imports Ray only inside functions.
"""

import contextlib
import gc
import json
import math
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
from pydantic import TypeAdapter

from sweeps.cluster import nodes
from sweeps.cluster.nodes import Node
from sweeps.cluster.sharing import Claim
from sweeps.cluster.slots import ClusterView
from sweeps.errors import BadInput
from traffic_env.scratch import Scratch

NAMESPACE = "traffic-sweeps"
_CONNECT_TIMEOUT_S = 5
_MAX_TMPDIR_BYTES = 32
_MARKER_PREFIX = "sweep-"
_FREE_CPUS_CACHE_S = 0.5
_CLAIM = TypeAdapter(Claim)
_AUTOSCALER_STATUS_KEY = "__autoscaling_status"
_MANUAL_NODE_TYPE = r"node_[0-9a-f]{56}"
"""Ray's first autoscaler gives each node that was started by hand a type of this form."""

_NO_USAGE_STATS_ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray still posts one report saying that statistics are off.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
}
_EMBEDDED_RAY_ENV = {
    # Despite its name, this makes Ray use 127.0.0.1. Otherwise Ray finds its own address by
    # opening a socket towards a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    # Trials have their own runtime environment, so prestarted workers would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


def cluster_address(configured: str | None) -> str | None:
    """Return the cluster's address from `cluster.address` or RAY_ADDRESS, or None to embed Ray."""
    address = configured or os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def prepare_environment(address: str | None) -> None:
    """Set Ray's environment variables. Call this before Ray is imported, which reads them."""
    os.environ.update(_NO_USAGE_STATS_ENV)
    if address is None:
        os.environ.update(_EMBEDDED_RAY_ENV)
        # Ray would write a token into the temporary HOME, but workers look in the user's HOME.
        if not os.environ.get("RAY_AUTH_TOKEN_PATH"):
            os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Stay connected to the cluster at `address` for a `with` block. None starts embedded Ray."""
    prepare_environment(address)
    import ray

    with Scratch() as home, _short_temp_dir() as temp_dir, contextlib.ExitStack() as stack:
        try:
            if address is None:
                _start_embedded(ray, home, temp_dir)
                stack.enter_context(_kill_agents_if_driver_dies())
            else:
                _join_cluster(ray, address)
            yield
        finally:
            # If a thread frees an ObjectRef while Ray shuts down, Ray ends the whole process. Any
            # thread, such as a tracker's, may do so by collecting the cycles that Tune has left.
            with _garbage_collection_paused():
                ray.shutdown()


def live_nodes() -> list[Node]:
    """Return the nodes of the connected cluster that are alive, sorted by name."""
    import ray

    alive = [
        Node(
            id=node["NodeID"],
            name=f"{node['NodeManagerHostname']}/{node['NodeID'][:6]}",
            cpus=int(node["Resources"].get("CPU", 0)),
            gpus=int(node["Resources"].get("GPU", 0)),
            memory_gb=node["Resources"].get("memory", 0) / 2**30,
        )
        for node in ray.nodes()
        if node["Alive"]
    ]
    return sorted(alive, key=lambda node: node.name)


def has_autoscaler() -> bool | None:
    """Return whether an autoscaler can add nodes to the cluster, or None if Ray has yet to say.

    Ray runs an autoscaler on every cluster, but on one that was started by hand it only reports.
    """
    from ray.autoscaler.v2 import sdk, utils
    from ray.experimental import internal_kv

    if utils.is_autoscaler_v2(fetch_from_server=True):
        state = sdk.get_cluster_resource_state(internal_kv.internal_kv_get_gcs_client())
        return any(node.instance_id for node in state.node_states)
    status = json.loads(internal_kv._internal_kv_get(_AUTOSCALER_STATUS_KEY) or "{}")
    if not (types := status.get("autoscaler_report", {}).get("active_nodes")):
        return None
    return not all(re.fullmatch(_MANUAL_NODE_TYPE, each) for each in types)


class SweepRegistry:
    """A SweepRegistry announces this sweep on a cluster, and finds the other sweeps there.

    A sweep announces itself with a named actor, which dies with its driver, and keeps its `Claim`
    under that name in Ray's key-value store. Unless the cluster is `shared`, no other sweep can be
    on it, and nothing is announced.
    """

    def __init__(self, shared: bool) -> None:
        self._name, self._is_shared = f"{_MARKER_PREFIX}{uuid.uuid4().hex}", shared
        self._marker = None
        self._claim: Claim | None = None
        self._unreserved: dict[str, dict[str, float]] = {}
        self._fetched_at = -math.inf

    def announce(self, claim: Claim) -> None:
        """Show this sweep's claim to the other sweeps, in place of any earlier one."""
        import ray
        from ray.experimental import internal_kv
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        if not self._is_shared or claim == self._claim:
            return
        self._claim = claim
        internal_kv._internal_kv_put(self._name, json.dumps(vars(claim)), namespace=NAMESPACE)
        if self._marker is None:
            # On any other node, the actor would keep an autoscaler from removing that node.
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
            options = {"num_cpus": 0, "max_restarts": -1, "scheduling_strategy": here}
            self._marker = ray.remote(_Marker).options(name=self._name, **options).remote()

    def get_view(self) -> ClusterView:
        """Return the live nodes, the claims of the other sweeps, and the free resources."""
        import ray
        from ray.experimental import internal_kv

        if not self._is_shared:
            return ClusterView(tuple(live_nodes()))
        names = [name for name in ray.util.list_named_actors() if name.startswith(_MARKER_PREFIX)]
        others = tuple(
            _CLAIM.validate_json(internal_kv._internal_kv_get(name, namespace=NAMESPACE) or "{}")
            for name in sorted(names)
            if name != self._name
        )
        return ClusterView(tuple(live_nodes()), others, self._unreserved_resources())

    def unreserved_cpus(self) -> dict[str, float] | None:
        """Return the CPUs that nothing has reserved, by node id, or None on an unshared cluster."""
        if not self._is_shared:
            return None
        return {node: each.get("CPU", 0.0) for node, each in self._unreserved_resources().items()}

    def _unreserved_resources(self) -> dict[str, dict[str, float]]:
        from ray._private.state import available_resources_per_node

        if time.monotonic() - self._fetched_at > _FREE_CPUS_CACHE_S:
            self._unreserved, self._fetched_at = available_resources_per_node(), time.monotonic()
        return self._unreserved


class _Marker:
    """A marker is an empty named actor that shows a sweep is running. It dies with its driver."""


@contextlib.contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Pause Python's garbage collector in all threads for the length of a `with` block.

    The block begins only after any collection that is under way has ended.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        while True:
            cycle: list[Any] = []
            cycle.append(cycle)
            del cycle
            if gc.collect(0):  # This finds nothing as long as another thread is collecting.
                break
            time.sleep(0.01)
        yield
    finally:
        if was_enabled:
            gc.enable()


def _start_embedded(ray: Any, home: Path, temp_dir: str | None) -> None:
    """Start Ray on this machine, with the empty folder `home` as HOME while it starts."""
    # Without this file in HOME, a Ray head asks the cloud metadata addresses who hosts it.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    users_home = str(Path.home())
    os.environ["HOME"] = str(home)
    # Ray's processes inherit the blocked SIGHUP. If the terminal is closed, they therefore live on
    # until the driver has saved everything.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        ray.init(
            "local",
            namespace=NAMESPACE,
            include_dashboard=False,
            runtime_env={"env_vars": {"HOME": users_home}},
            _temp_dir=temp_dir,
            **_resource_limits(),
        )
    finally:
        os.environ["HOME"] = users_home
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _resource_limits() -> dict[str, int]:
    """Return the `ray.init` options that keep Ray within this process's CPU and memory limits.

    Without them, Ray counts the whole machine.
    """
    resources = {"num_cpus": nodes.cpus()}
    if (memory := nodes.memory_bytes()) < psutil.virtual_memory().total:
        # The rest is for the driver and for Ray's own processes.
        resources["_memory"] = int(0.7 * memory)
        resources["object_store_memory"] = min(max(memory // 10, 100 * 2**20), 4 * 2**30)
    return resources


@contextlib.contextmanager
def _short_temp_dir() -> Iterator[str | None]:
    """Provide a temporary folder with a short path for Ray, or None if Ray's default is short.

    Ray puts its sockets there, and the path of a socket can have at most 107 bytes.
    """
    default = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR", "")
    if len(os.fsencode(default)) <= _MAX_TMPDIR_BYTES:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as path:
        yield path


@contextlib.contextmanager
def _kill_agents_if_driver_dies() -> Iterator[None]:
    """Keep a shell process waiting that kills the raylet's agents if this process is killed.

    All of Ray's other processes die with a killed driver, but the agents would stay.
    """
    raylets = [child for child in psutil.Process().children() if child.name() == "raylet"]
    agents = [str(agent.pid) for raylet in raylets for agent in raylet.children()]
    # The shell's `read` returns only when this process ends and so closes the pipe.
    command = ["sh", "-c", 'read _; kill -9 "$@"', "sh", *agents]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as reaper:
        try:
            yield
        finally:
            reaper.kill()


def _join_cluster(ray: Any, address: str) -> None:
    """Connect to a running cluster, or raise `BadInput` with the reason why that failed."""
    if "://" in address:
        raise BadInput(
            "RAY_ADDRESS is a URL. Set it to the head's host:port, or use `sweeps submit`."
        )
    if address != "auto":
        # Ray itself would retry for many minutes.
        try:
            parts = urlsplit(f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_TIMEOUT_S).close()
        except (OSError, ValueError) as error:
            raise BadInput(
                f"No Ray cluster answers at {address} ({error}). Give the head's host:port, or "
                "unset cluster.address and RAY_ADDRESS to use this machine alone."
            ) from None
    try:
        ray.init(address, namespace=NAMESPACE)
    except (ray.exceptions.AuthenticationError, ConnectionError, RuntimeError) as error:
        raise BadInput(
            f"Cannot join the Ray cluster at {address}: {str(error).splitlines()[0]} "
            "Check that RAY_AUTH_TOKEN is the head's token, and that this machine runs a Ray node."
        ) from None
