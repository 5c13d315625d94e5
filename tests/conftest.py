"""This module sets up the environment of all tests, and defines the fixtures that they share."""

import gc
import logging
import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from sweeps.cli import main
from sweeps.cluster import connect
from sweeps.logs import capture_messages
from sweeps.tracking import mlflow_database
from tests.helpers import scenarios
from tests.helpers.cluster import Cluster
from tests.helpers.commands import prepare_output

# Before any test imports Ray or MLflow, and for every process that the tests start.
os.environ.pop("RAY_ADDRESS", None)
os.environ.pop("DISPLAY", None)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # A sweep starts a dozen processes.
os.environ["WANDB_MODE"] = "offline"
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  Or a neighbouring test would starve them.
connect.prepare_environment(None)
mlflow_database.prepare_environment()

# Under `nohup`, the sweeps that the tests start would inherit its ignoring of SIGHUP.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
gc.set_threshold(50_000)  # With torch and Ray imported, each full collection takes a while.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests in `slow/` as slow, and run the tests marked `long` first."""
    for item in items:
        if item.path.parent.name == "slow":
            item.add_marker(pytest.mark.slow)
    # The quick ones come last, so that all the tests' processes end together.
    items.sort(key=lambda item: not item.get_closest_marker("long"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Return the .sumocfg of a scenario with two lights and four minutes of traffic."""
    return scenarios.tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def wizard(tmp_path_factory):
    """Return the .sumocfg of a scenario like the OSM web wizard's, in a folder with an odd name."""
    return scenarios.wizard(tmp_path_factory.mktemp("wizard") / "Köln (2026) süd")


@pytest.fixture(scope="session")
def empty_mlflow(tmp_path_factory):
    """Return the path of an empty MLflow database, for tests to copy.

    Creating its tables takes seconds, so all the test processes share one such database.
    """
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "mlflow"
    folder.mkdir(exist_ok=True)
    mlflow_database.open_client(None, folder)
    return folder / mlflow_database.DATABASE


@pytest.fixture
def output_dir(tmp_path, empty_mlflow):
    """Return the folder `runs` in `tmp_path`, with an MLflow database that is ready for use."""
    return prepare_output(tmp_path, empty_mlflow)


@pytest.fixture
def cli(tmp_path, output_dir, monkeypatch, capfd):
    """Return a function that runs a `sweeps` command in this process and returns its output.

    The function asserts the exit status. Use it only for commands that do not start Ray.
    """
    monkeypatch.chdir(tmp_path)
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {number: signal.getsignal(number) for number in stops}

    def call(*arguments, status=0):
        returned, printed = main([*map(str, arguments)]), "".join(capfd.readouterr())
        assert returned == status, printed
        return printed

    yield call
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def notes():
    """Return a list that collects the messages which the sweep's code logs during the test."""
    with capture_messages(logging.INFO, (notes := []).append):
        yield notes


@pytest.fixture
def start_trial(tiny):
    """Return a function that starts a trial in this process, with the given config values.

    The function returns the trial's config, problem, runner, spaces and learner.
    """
    from sweeps.ppo.env_runner import EnvRunner
    from tests.helpers import local_trial

    runner = EnvRunner()
    yield lambda **values: local_trial.start(runner, tiny, values)
    runner.close()


@pytest.fixture
def project(tmp_path, output_dir):
    """Return `tmp_path` as a user's project, with the files of `tests/user_code` and `runs/`."""
    return shutil.copytree(Path(__file__).parent / "user_code", tmp_path, dirs_exist_ok=True)


@pytest.fixture
def user_code_cwd(tmp_path, monkeypatch):
    """Change into a folder that holds only a copy of `tests/user_code`, and return that folder."""
    folder = shutil.copytree(Path(__file__).parent / "user_code", tmp_path / "mes idées")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def cluster_env():
    """Return the environment variables that join a Ray cluster of one node with two CPUs.

    The tests of one process share this cluster, one after another.
    """
    with Cluster(head_cpus=2) as cluster:
        yield cluster.env


@pytest.fixture
def example_project(tmp_path):
    """Return a copy of `examples/own_env`, in a folder that has a space in its name."""
    source = Path(__file__).parents[1] / "examples" / "own_env"
    return shutil.copytree(source, tmp_path / "mon carrefour", ignore=lambda *_: ["runs"])


@pytest.fixture
def public():
    """Return a function that gives a public scenario's .sumocfg by name, or skip the test."""
    if not (folder := os.environ.get("SCENARIOS_DIR")):
        pytest.skip("set SCENARIOS_DIR to the RESCO scenarios (see docs/benchmarks.md)")
    return lambda name: Path(folder, name, f"{name}.sumocfg").absolute()
