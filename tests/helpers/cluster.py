"""This module runs a real Ray cluster of several nodes on this machine, from a subprocess."""

import contextlib
import ctypes
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from sweeps.cluster.connect import prepare_environment
from tests.helpers.commands import RunningCommand, free_port

_NEW_MOUNT_NAMESPACE = 0x20000
_SMALL = {"object_store_memory": 200 * 2**20}


class Cluster:
    """A Cluster is a Ray head node, to which a test can add nodes that it may later kill.

    `env` holds the environment variables that join the cluster. With `jobs=True`, the attribute
    `jobs` is the address of its Jobs API. If this user may mount file systems, the added nodes see
    the folders in `hidden` as empty.
    """

    def __init__(self, hidden=(), jobs=False, head_cpus=0):
        prepare_environment(None)  # Loopback only, and one token for the cluster and its clients.
        # Ray's sockets lie in here too, and their paths hold only 107 bytes.
        self._home = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        self.home = Path(self._home.name)
        Path(self._home.name, "ray_bootstrap_config.yaml").write_text("{}")
        try:
            head = self._start_head(hidden, jobs, head_cpus)
        except StopIteration:  # Ray gives a node a fixed 30 s, which a starved machine can miss.
            self._process.wait()
            head = self._start_head(hidden, jobs, head_cpus)
        self.env, self.jobs = {"RAY_ADDRESS": head["address"]}, head["jobs"]
        self.raylets = {}

    def _start_head(self, hidden, jobs, cpus):
        """Start the subprocess with the head node, and return the cluster's addresses."""
        self._process = psutil.Popen(
            [
                sys.executable,
                "-m",
                "tests.helpers.cluster",
                str(free_port() if jobs else 0),
                str(cpus),
                *map(str, hidden),
            ],
            cwd=Path(__file__).parents[2],
            # A job joins the cluster that started last in its RAY_TMPDIR, so no two may share one.
            env={**os.environ, "HOME": self._home.name, "RAY_TMPDIR": self._home.name},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        return self._answer()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        processes = [self._process, *self._process.children(recursive=True)]
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._home.cleanup()

    def add(self, cpus, gpus=0, count=1):
        """Add `count` nodes, each with these CPUs and GPUs, and return the cluster."""
        for _ in range(count):
            print(cpus, gpus, file=self._process.stdin, flush=True)
            node = self._answer()
            self.raylets[node["id"]] = psutil.Process(node["pid"])
        return self

    def kill(self, node):
        """Kill all processes of the node with this id."""
        raylet = self.raylets.pop(node)
        for process in (*raylet.children(recursive=True), raylet):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _answer(self):
        return next(json.loads(line) for line in self._process.stdout if line.startswith("{"))


class AutoscalingHead:
    """An AutoscalingHead is a head node with two CPUs, and Ray's autoscaler of this `version`.

    The autoscaler starts up to `max_workers` nodes with the resources `worker` on this machine, and
    removes those that have been idle for `idle_s`. `env` holds the variables that join the cluster.
    """

    def __init__(self, worker, max_workers, version=2, idle_s=8):
        from ray.autoscaler._private.fake_multi_node import node_provider as fake

        prepare_environment(None)
        self._home = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        home, port = Path(self._home.name), free_port()
        self.env = {"RAY_ADDRESS": f"127.0.0.1:{port}"}
        # By its own name, the provider `fake_multinode` needs a file that Ray's wheel lacks.
        module = f"{fake.__name__}.FakeMultiNodeProvider"
        provider = {"type": "external", "module": module, "gcs_address": self.env["RAY_ADDRESS"]}
        provider |= dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters"), True)
        provider |= {"disable_launch_config_check": True, "launch_multiple": version == 2}
        kinds = {
            "ray.head.default": {"resources": {"CPU": 2}, "max_workers": 0},
            "worker": {"resources": worker | _SMALL, "min_workers": 0, "max_workers": max_workers},
        }
        config = {
            "cluster_name": "test",
            "provider": provider,
            "max_workers": max_workers,
            "idle_timeout_minutes": idle_s / 60,
            "head_node_type": "ray.head.default",
            "available_node_types": {k: kind | {"node_config": {}} for k, kind in kinds.items()},
            **{key: {} for key in ("auth", "docker", "file_mounts")},
            **{f"{node}_start_ray_commands": [] for node in ("head", "worker")},
            **{f"{step}_commands": [] for step in ("initialization", "setup")},
            **{f"{node}_setup_commands": [] for node in ("head", "worker")},
            "cluster_synced_files": [],
            "upscaling_speed": 1.0,
        }
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        (home / "autoscaling.json").write_text(json.dumps(config))
        env = {"HOME": str(home), "RAY_TMPDIR": str(home), "RAY_FAKE_CLUSTER": "1"}
        env |= {"AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": str(version - 1)}
        if version == 2:
            env["RAY_CLOUD_INSTANCE_ID"] = fake.FAKE_HEAD_NODE_ID
        options = ["--head", "--block", f"--port={port}", "--num-cpus=2", "--min-worker-port=0"]
        options += ["--max-worker-port=0", "--include-dashboard=false"]
        options += [f"--dashboard-agent-listen-port={free_port()}"]
        options += [f"--object-store-memory={_SMALL['object_store_memory']}"]
        options += [f"--autoscaling-config={home / 'autoscaling.json'}"]
        env["PYTHONUNBUFFERED"], ray = "1", [Path(sys.executable).with_name("ray")]
        self._head = RunningCommand(home, "start", *options, env=env, program=ray)
        self._head.until(lambda: "Ray runtime started" in self._head.output)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._head.__exit__()
        self._home.cleanup()

    @property
    def workers(self):
        """Return the number of nodes that the autoscaler has added and not removed."""
        return sum(_is_raylet(process) for process in self._head.children()) - 1


def _is_raylet(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.name() == "raylet"
    return False


def _serve(jobs_port, head_cpus, hidden):
    """Start the head node, and then add a node for each line of `CPUS GPUS` on standard input."""
    from ray import cluster_utils

    agent = {"dashboard_agent_listen_port": free_port()}  # Another test's may hold the usual one.
    dashboard = {"include_dashboard": bool(jobs_port), "dashboard_port": jobs_port or None}
    cluster = cluster_utils.Cluster(
        True, head_node_args={"num_cpus": head_cpus, **dashboard, **_SMALL} | agent
    )
    print(
        json.dumps({"address": cluster.address, "jobs": f"http://127.0.0.1:{jobs_port}"}),
        flush=True,
    )
    if hidden and sys.platform == "linux" and ctypes.CDLL(None).unshare(_NEW_MOUNT_NAMESPACE) == 0:
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        for folder in hidden:
            subprocess.run(["mount", "-t", "tmpfs", "none", folder], check=True)
    for line in sys.stdin:
        cpus, gpus = map(int, line.split())
        node = cluster.add_node(num_cpus=cpus, num_gpus=gpus, wait=False, **_SMALL)
        pid = node.all_processes["raylet"][0].process.pid
        print(json.dumps({"id": node.node_id, "pid": pid}), flush=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
