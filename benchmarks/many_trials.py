"""This module makes a run folder of thousands of trials, from copies of one real trial."""

import contextlib
import dataclasses
import math
import os
import shutil
import sqlite3
import uuid
from pathlib import Path

import numpy as np
import optuna

from sweeps.search.next_trials import PendingSetting
from sweeps.search.trial_store import TrialStore, open_storage
from sweeps.storage.definition import stored_definition
from sweeps.storage.records import SEARCH
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking.background_sync import run_name
from tests.helpers.commands import sweeps

SEARCHED = {
    "ppo.lr": (1e-9, 1e-7),
    "ppo.entropy_coeff": (1e-3, 1e-1),
    "ppo.clip_param": (0.1, 0.4),
    "ppo.gamma": (0.5, 0.99),
}
"""The learning rates are so low that all real trials score alike, and none is pruned."""


def overrides(folder, trials, pause_s=1000):
    """Return the overrides of a TPE sweep of PPO whose trials take next to no CPU time.

    As with the defaults, a trial logs 60 rows of metrics, and has six evaluations of two episodes.
    Each step sleeps for `pause_s` unless the file `hurry` is in `folder`.
    """
    return [
        *("-m", "name=s", "scenario=gym", "scenario.env=envs:Copy", "finals.enabled=false"),
        *(f"scenario.env_config.pause_s={pause_s}", f"scenario.env_config.hurry={folder}/hurry"),
        *(f"{key}=tag(log,interval({low},{high}))" for key, (low, high) in SEARCHED.items()),
        *("ppo.train_batch_size=20", "ppo.num_epochs=1", "budget.steps=1200"),
        "evaluation.episodes=2",
        *("cluster.concurrent_trials=1", "cluster.runners=0", f"budget.trials={trials}"),
    ]


def new_project(folder):
    """Make `folder` a project whose environment does not sleep."""
    shutil.copytree(Path(__file__).parents[1] / "tests" / "user_code", folder)
    (folder / "hurry").touch()


def fill(folder, trials):
    """Make `folder` a project with a sweep of this many complete trials, of which two are real.

    The others have random settings, and made-up scores below the real ones. They have their files,
    their records in the ledger, and their MLflow runs with each metric's last value.
    """
    new_project(folder)
    sweeps(folder, "run", *overrides(folder, 2))
    run = RunFolder(folder / "runs" / "s")
    result, random = Result.load(run.result), np.random.default_rng(0)
    real = result.trials[1]
    memory = optuna.storages.InMemoryStorage()
    store = TrialStore(memory, SEARCH, stored_definition(run), result.objective)
    for number in range(2, trials):
        at = random.random(len(SEARCHED)).tolist()
        ranges = zip(SEARCHED.items(), at, strict=True)
        params = {key: low * (high / low) ** x for (key, (low, high)), x in ranges}
        share = math.exp(-((at[0] - 0.3) ** 2) - (at[1] - 0.6) ** 2)
        curve = (real.objective * share * random.uniform(0.9, 1, len(real.curve))).tolist()
        store.add(PendingSetting(params, {number: {}}))
        changes = {"params": params, "curve": curve, "objective": curve[-1], "mlflow_run_id": None}
        store.replace_record(dataclasses.replace(real, number=number, **changes))
        store.tell_finished()
        files = run.path / SEARCH
        shutil.copytree(files / "1", files / str(number), copy_function=os.link)
    ledger = optuna.load_study(study_name=SEARCH, storage=open_storage(run.ledger))
    ledger.add_trials(optuna.load_study(study_name=SEARCH, storage=memory).trials)
    _copy_mlflow_run(folder, real.mlflow_run_id, store.records)


def query_mlflow(folder, query):
    """Return the one value that a query of the project's MLflow database gives."""
    with contextlib.closing(sqlite3.connect(folder / "runs/mlflow.db", timeout=60)) as database:
        return database.execute(query).fetchone()[0]


def _copy_mlflow_run(folder, run_id, records):
    """Give each record a copy of an MLflow run, which is far quicker in SQL than by the client."""
    with contextlib.closing(sqlite3.connect(folder / "runs/mlflow.db")) as database, database:
        for record in records:
            new_id = uuid.uuid4().hex
            for table in ("runs", "params", "tags", "latest_metrics"):
                rows = database.execute(f"SELECT * FROM {table} WHERE run_uuid=?", [run_id])
                copies = [[new_id if cell == run_id else cell for cell in row] for row in rows]
                places = ",".join("?" * len(copies[0]))
                database.executemany(f"INSERT INTO {table} VALUES ({places})", copies)
            for key, value in (("label", record.label), ("mlflow.runName", run_name(record))):
                update = "UPDATE tags SET value=? WHERE run_uuid=? AND key=?"
                database.execute(update, [value, new_id, key])
            database.execute("DELETE FROM tags WHERE run_uuid=? AND key LIKE 'winner%'", [new_id])
