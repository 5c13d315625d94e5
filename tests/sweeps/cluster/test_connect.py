"""These tests cover starting and leaving embedded Ray, and an address where nothing answers."""

import json
import os
import subprocess
import sys

from tests.helpers.commands import free_port, sweeps

# Looks at the state that keeps Ray on loopback. It refuses to start Ray if that state is missing.
PROBE = """
import json, os, pathlib, psutil
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from sweeps.cluster import connect
connect.prepare_environment(None)
import ray
real_init = ray.init
def init(*arguments, **options):
    assert (pathlib.Path.home() / "ray_bootstrap_config.yaml").exists()
    assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
    assert os.environ["RAY_USAGE_STATS_REPORT_URL"].startswith("http://127.0.0.1")
    return real_init(*arguments, **options)
ray.init = init
with connect.connected(None):
    homes = [os.environ["HOME"], ray.get(ray.remote(lambda: os.environ["HOME"]).remote())]
    print(json.dumps([homes, ray.nodes()[0]["NodeManagerAddress"], ray.cluster_resources()]))
"""

# One collection is under way as the block ends, and the thread then keeps causing further ones.
COLLECTING = """
import gc, threading, time
from sweeps.cluster.connect import connected

class Cycle:
    def __init__(self, reference):
        self.me, self.reference = self, reference

    def __del__(self):
        begun.set()
        time.sleep(0.0005)
        self.reference = None

def collect(references):
    cycles = [Cycle(references.pop()) for _ in range(1000)]
    del cycles
    gc.collect()
    while references and not ended.wait(0.0005):
        Cycle(references.pop())
        [[] for _ in range(gc.get_threshold()[0] + 100)]

begun, ended = threading.Event(), threading.Event()
with connected(None):
    import ray
    threading.Thread(target=collect, args=([ray.put(0) for _ in range(3000)],)).start()
    begun.wait()
ended.set()
print("left", gc.isenabled())
"""


def test_embedded_ray_keeps_to_loopback_and_its_limits_and_gives_home_back(tmp_path):
    bare = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    (long := tmp_path / ("scratch-of-a-batch-job-" * 4)).mkdir()
    job = {"HOME": str(tmp_path), "TMPDIR": str(long), "SLURM_MEM_PER_NODE": "3000"}
    printed = subprocess.check_output([sys.executable, "-c", PROBE], env=bare | job)
    homes, address, resources = json.loads(printed.splitlines()[-1])
    assert (homes, address) == ([str(tmp_path)] * 2, "127.0.0.1")
    assert resources["CPU"] == 1
    assert resources["memory"] + resources["object_store_memory"] < 3000 * 2**20
    assert not (tmp_path / "ray_bootstrap_config.yaml").exists()


def test_the_driver_outlives_ray_while_another_thread_collects_garbage():
    printed = subprocess.check_output([sys.executable, "-c", COLLECTING], text=True)
    assert printed.splitlines()[-1] == "left True"


def test_an_address_where_nothing_answers_is_bad_input(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    assert "No Ray cluster answers" in sweeps(
        tmp_path, "plan", f"cluster.address={address}", status=2
    )
    assert "No Jobs API answers" in sweeps(tmp_path, "submit", "--address", address, status=2)
