import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from sweeps.cluster import connect
from sweeps.tracking import mlflow_store
from tests import scenarios

# Before any test imports Ray or MLflow, and for every process that the tests start.
os.environ.pop("RAY_ADDRESS", None)
os.environ.pop("DISPLAY", None)
os.environ["WANDB_MODE"] = "offline"
connect.prepare_environment(None)
mlflow_store.prepare_environment()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "slow":
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return scenarios.tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def wizard(tmp_path_factory):
    return scenarios.wizard(tmp_path_factory.mktemp("wizard") / "Köln (2026) süd")


@pytest.fixture
def example(tmp_path):
    source = Path(__file__).parents[1] / "examples" / "own_env"
    return shutil.copytree(source, tmp_path / "mon carrefour", ignore=lambda *_: ["runs"])


@pytest.fixture
def public():
    if not (folder := os.environ.get("SCENARIOS_DIR")):
        pytest.skip("set SCENARIOS_DIR to the RESCO scenarios (see docs/benchmarks.md)")
    return lambda name: Path(folder, name, f"{name}.sumocfg").absolute()
