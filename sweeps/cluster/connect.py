"""Starting embedded Ray, or joining a cluster. Nothing here imports Ray before it is set up.

How the sweeps on one cluster see its nodes and one another.
"""

import contextlib
import math
import os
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

from sweeps.cluster import nodes
from sweeps.cluster.nodes import Node
from sweeps.cluster.slots import ClusterView
from sweeps.errors import BadInput
from traffic_env.scratch import Scratch

NAMESPACE = "traffic-sweeps"
_CONNECT_TIMEOUT_S = 5
_LONGEST_TMPDIR = 32

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray still posts one report saying that statistics are off.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
}
_EMBEDDED = {
    # Despite its name, this makes Ray use 127.0.0.1, and not find its address by a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    # Trials have an environment of their own, so idle workers started ahead would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


def cluster_address(configured: str | None) -> str | None:
    """None stands for embedded Ray."""
    address = configured or os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def prepare_environment(address: str | None) -> None:
    """Ray reads these as it is imported."""
    os.environ.update(_QUIET)
    if address is None:
        os.environ.update(_EMBEDDED)
        # Ray would write a token into the private HOME, where the workers no longer look.
        if not os.environ.get("RAY_AUTH_TOKEN_PATH"):
            os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    prepare_environment(address)
    import ray

    with Scratch() as home, _short_folder() as temporary, contextlib.ExitStack() as stack:
        try:
            if address is None:
                _embed(ray, home, temporary)
                stack.enter_context(_agents_reaped())
            else:
                _join(ray, address)
            yield
        finally:
            ray.shutdown()


def live_nodes() -> list[Node]:
    import ray

    nodes = [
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
    return sorted(nodes, key=lambda node: node.name)


def _embed(ray: Any, home: Path, temporary: str | None) -> None:
    # Without this file in HOME, a Ray head asks the cloud metadata addresses who hosts it.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    users_home = str(Path.home())
    os.environ["HOME"] = str(home)
    # Ray's processes inherit this, and so outlive a closed terminal until the driver has saved all.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        ray.init(
            "local",
            namespace=NAMESPACE,
            include_dashboard=False,
            runtime_env={"env_vars": {"HOME": users_home}},
            _temp_dir=temporary,
            **_allotted(),
        )
    finally:
        os.environ["HOME"] = users_home
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _allotted() -> dict[str, int]:
    """By itself, Ray counts the whole machine."""
    resources = {"num_cpus": nodes.cpus()}
    if (memory := nodes.memory_bytes()) < psutil.virtual_memory().total:
        # The rest is for the driver and for Ray's own processes.
        resources["_memory"] = int(0.7 * memory)
        resources["object_store_memory"] = min(max(memory // 10, 100 * 2**20), 4 * 2**30)
    return resources


@contextlib.contextmanager
def _short_folder() -> Iterator[str | None]:
    """For Ray's sockets, whose paths hold 107 bytes. None where Ray's own choice will do."""
    usual = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR", "")
    if len(os.fsencode(usual)) <= _LONGEST_TMPDIR:
        yield None
        return
    with tempfile.TemporaryDirectory(
        prefix="ray-", dir="/tmp", ignore_cleanup_errors=True
    ) as short:
        yield short


@contextlib.contextmanager
def _agents_reaped() -> Iterator[None]:
    """Ray's processes die with a killed driver, all but the raylet's agents."""
    raylets = [child for child in psutil.Process().children() if child.name() == "raylet"]
    agents = [str(agent.pid) for raylet in raylets for agent in raylet.children()]
    # The read ends only when this process does, since it holds the pipe's other end.
    command = ["sh", "-c", 'read _; kill -9 "$@"', "sh", *agents]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as reaper:
        try:
            yield
        finally:
            reaper.kill()


def _join(ray: Any, address: str) -> None:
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


_PREFIX = "sweep-"
_ASK_EVERY_S = 0.5


class _Marker:
    """A named actor that dies with its driver."""


class SweepRegistry:
    """Unless the cluster is `shared`, no other sweep can be on it."""

    def __init__(self, shared: bool) -> None:
        import ray

        self._name = f"{_PREFIX}{uuid.uuid4().hex}"
        self._marker = None
        self._unreserved: dict[str, float] = {}
        self._asked = -math.inf
        if shared:
            marker = ray.remote(_Marker).options(name=self._name, num_cpus=0, max_restarts=-1)
            self._marker = marker.remote()

    def look(self) -> ClusterView:
        import ray

        names = ray.util.list_named_actors() if self._marker else []
        sweeps = sorted({self._name, *(name for name in names if name.startswith(_PREFIX))})
        return ClusterView(tuple(live_nodes()), len(sweeps), sweeps.index(self._name))

    def unreserved_cpus(self) -> dict[str, float] | None:
        """On each node. None where the cluster is this sweep's alone."""
        from ray._private.state import available_resources_per_node

        if self._marker is None:
            return None
        if time.monotonic() - self._asked > _ASK_EVERY_S:
            free = available_resources_per_node()
            self._unreserved = {node: has.get("CPU", 0.0) for node, has in free.items()}
            self._asked = time.monotonic()
        return self._unreserved
