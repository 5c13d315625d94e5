"""A run folder of format 1, stopped midway, that every later release must open."""

import shutil
from pathlib import Path

import numpy as np

from sweeps.cli import main
from sweeps.policy import load_policy
from sweeps.store.identity import stored_definition
from sweeps.store.run_folder import RunFolder
from tests.driving import assert_whole, result, sweeps

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"
COMMAND = """run sweep=smoke name=s scenario.end=200 model.hidden=[8] budget.steps=4000
evaluation.count=4"""


def test_it_is_read_and_resumed(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "runs" / "s")
    before = result(tmp_path)
    assert [trial["state"] for trial in before["trials"]] == ["complete", "unfinished"]
    assert stored_definition(RunFolder(folder)).config.model.hidden == [8]
    observations = np.ones((1, 2, 47), np.float32)
    observations[0, 0, 1] = 0
    assert load_policy(folder)(observations).tolist() == [1]
    assert main(["report", str(folder)]) == main(["status", str(folder)]) == 0

    history = (folder / "trials/1/history.json").read_text().removesuffix("]}\n")
    assert "damaged" not in sweeps(tmp_path, *COMMAND.split())
    after = assert_whole(tmp_path, 2)
    assert after["trials"][0]["objective"] == before["trials"][0]["objective"]
    assert (folder / "trials/1/history.json").read_text().startswith(history)
