"""These tests cover what real machines, clusters and databases provide, lack or refuse."""

import contextlib
import os
import sqlite3
import subprocess

import psutil
import pytest

from sweeps.cli import submit
from sweeps.cluster import nodes
from sweeps.errors import BadInput
from sweeps.tracking import mlflow_database
from traffic_env import binaries
from traffic_env.errors import ScenarioError
from traffic_env.scenario import load_scenario
from traffic_env.simulator import Simulator


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {
                "slurm/job/memory.max": 2**30,
                "slurm/job/step/memory.max": "max",
                "slurm/job/step/cpu.max": "300000 100000",
                "slurm/cpu.max": "max 100000",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job\n1:name=systemd:/",
            {
                "memory/job/memory.limit_in_bytes": 2**30,
                "cpu,cpuacct/job/cpu.cfs_quota_us": 350000,
                "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
            },
        ),
    ],
)
def test_the_limits_of_its_own_cgroup_hold(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(nodes, "_CGROUPS", tmp_path)
    monkeypatch.setattr(nodes, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(64))
    assert (nodes.cpus(), nodes.memory_bytes()) == (3, 2**30)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "256")
    assert (nodes.cpus(), nodes.memory_bytes()) == (2, 2**29)


def test_a_missing_system_library_is_named_with_its_packages(tiny, tmp_path, monkeypatch):
    # The real program, asking the real loader for a library that no machine has.
    program = binaries.binary("sumo")
    with open(program, "rb") as file:
        (tmp_path / "sumo").write_bytes(file.read().replace(b"libm.so.6\0", b"libQ.so.6\0"))
    (tmp_path / "sumo").chmod(0o755)
    assert subprocess.run([tmp_path / "sumo"], capture_output=True).returncode == 127
    monkeypatch.setattr(binaries, "binary", lambda name: str(tmp_path / name))
    with (
        Simulator(load_scenario(tiny), "traci") as simulator,
        pytest.raises(ScenarioError, match=r"system library lib\S+, .* apt-get install libgl1"),
    ):
        simulator.start(0)


def test_submit_names_the_limit_of_the_jobs_api(tmp_path):
    (tmp_path / "city.net.xml").touch()
    os.truncate(tmp_path / "city.net.xml", 101 * 2**20)
    with pytest.raises(BadInput, match=r"at most 100 MiB .* city\.net\.xml has 101"):
        submit._require_small(tmp_path)


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("postgresql+pg8000://me:hunter2@127.0.0.1/mlflow", "driver pg8000"),
        ("mysql+nonsense://127.0.0.1/mlflow", "names no database"),
        ("sqlite://", "in memory"),
        ("databricks", "cannot name Databricks"),
        ("s3://bucket/mlflow", "must name an MLflow server or a database"),
    ],
)
def test_a_tracking_uri_that_cannot_work_is_refused_before_training(cli, uri, message):
    printed = cli("run", f"tracking.uri={uri}", status=2)
    assert message in printed and "hunter2" not in printed


@pytest.mark.parametrize(
    "change", ["DROP TABLE trace_tags", "UPDATE alembic_version SET version_num = 'older'"]
)
def test_a_named_database_of_another_version_is_never_migrated(cli, output_dir, change):
    uri = f"sqlite:///{(path := output_dir / 'mlflow.db')}"
    mlflow_database.check_uri(uri)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(change)
    before = path.read_bytes()
    assert "would migrate it" in cli("run", f"tracking.uri={uri}", status=2)
    with pytest.raises(BadInput, match="would migrate it"):
        mlflow_database.open_client(uri, output_dir)
    assert path.read_bytes() == before
