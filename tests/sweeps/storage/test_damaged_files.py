"""These tests damage a finished sweep's folder. Its result must stand, or the user be told."""

import contextlib
import json
import shutil
import sqlite3

import pytest

from sweeps.driver import transfer
from sweeps.errors import BadInput
from sweeps.search.trial_store import open_storage
from sweeps.storage.run_folder import RunFolder
from tests.helpers import scenarios
from tests.helpers.commands import mlflow_runs, result
from tests.helpers.stored_runs import STOPPED, bring_up_to_date, command, restore

RUN = command("finished")
ONLY_LOOKING = "budget.minutes=1e-9"
"""A sweep stops before it starts Ray, if it would have to."""


@pytest.fixture
def folder(tmp_path):
    return RunFolder(restore("finished", tmp_path))


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def forget_the_last_final(ledger):
    with contextlib.closing(sqlite3.connect(ledger)) as database, database:
        database.execute("DELETE FROM trials WHERE trial_id = (SELECT max(trial_id) FROM trials)")


def start_afresh(ledger):
    ledger.unlink()
    open_storage(ledger)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda ledger: ledger.unlink(), "ledger.db is gone"),
        (lambda ledger: ledger.write_bytes(b""), "ledger.db is empty"),
        (cut_short, "ledger.db is damaged"),
        (start_afresh, "does not know how finals/0, finals/1"),
        (forget_the_last_final, "does not know how finals/3 went"),
    ],
)
def test_a_ledger_that_is_not_whole_is_refused_and_left_as_it_is(cli, folder, damage, message):
    damage(folder.ledger)
    before = scenarios.snapshot(folder.path)
    assert message in cli("report", "finished") and folder.report.exists()
    assert message in (refusal := cli(*RUN, status=2)) and "Restore it" in refusal
    after = scenarios.snapshot(folder.path)
    assert after.items() >= before.items()
    tables = {"trials.csv", "curves.csv", "episodes.csv"}
    assert {path.name for path in after.keys() - before} == {"report.html", *tables, ".lock"}


def test_results_without_their_definition_are_not_taken_for_a_new_sweeps(cli, folder):
    folder.definition.unlink()
    assert "definition.json is gone" in cli(*RUN, status=2)


@pytest.mark.parametrize("is_migrated", [False, True])
def test_damaged_weights_change_neither_the_verdict_nor_the_policy(cli, folder, is_migrated):
    before, policy = result(folder.path.parents[1], "finished"), scenarios.snapshot(folder.policy)
    if is_migrated:
        bring_up_to_date(folder.path), cli(*RUN)
    source = json.loads((folder.policy / "policy.json").read_text())["origin"]["run"].split()
    for path in (f"{source[0]}s/{source[1]}", "finals/1"):
        cut_short(folder.path / path / "best.safetensors")
    bring_up_to_date(folder.path)
    figures = before["verdict"]["sentence"].partition(" give a ")[2].partition(":")[0]
    assert figures in cli(*RUN, ONLY_LOOKING)
    assert scenarios.snapshot(folder.policy) == policy
    assert f"weights of {' '.join(source)}" not in cli(*RUN, "finals.episodes=3", ONLY_LOOKING)
    assert scenarios.snapshot(folder.policy) == policy


def test_a_policy_that_is_lost_with_its_weights_is_replaced_with_a_warning(cli, folder):
    bring_up_to_date(folder.path)
    source = json.loads((folder.policy / "policy.json").read_text())["origin"]["run"].split()
    cut_short(folder.path / f"{source[0]}s" / source[1] / "best.safetensors")
    shutil.rmtree(folder.policy)
    printed = cli(*RUN, ONLY_LOOKING)
    assert "are missing or damaged, so policy/ holds those of" in printed
    assert "the next best of the same settings" in printed


def test_a_final_whose_weights_are_needed_and_lost_is_trained_anew(cli, folder):
    cut_short(folder.path / "finals/1/best.safetensors")
    printed = cli(*RUN, "finals.episodes=3", ONLY_LOOKING)
    assert "The weights of final 1 are missing or damaged, so another training" in printed
    finals = result(folder.path.parents[1], "finished")["finals"]
    assert [final["number"] for final in finals] == [0, 2, 3]


def test_damaged_scores_and_changed_versions_are_told_of(cli, folder):
    cut_short(folder.scores)
    stored = json.loads(folder.definition.read_text())
    stored["versions"]["eclipse-sumo"] = "1.27.0"
    folder.definition.write_text(json.dumps(stored))
    for _ in range(2):
        printed = cli(*RUN, ONLY_LOOKING)
        assert "scores.json is damaged" in printed and "eclipse-sumo 1.27.0 then 1.28.0" in printed
    assert json.loads(folder.definition.read_text())["versions"] == stored["versions"]


def test_a_damaged_mlflow_database_is_rebuilt_as_the_advice_says(cli, folder, tmp_path, output_dir):
    restore(STOPPED, tmp_path), bring_up_to_date(folder.path)
    whole = (database := output_dir / "mlflow.db").read_bytes()
    cut_short(database)
    printed = cli(*RUN)
    assert "move that file away, and `sweeps ui" in printed and "delivers the rest" not in printed
    assert "move that file away" in cli("ui", status=2)
    database.write_bytes(whole)  # As empty as a new one, which takes seconds to make.
    assert "Port -1" in cli("ui", "--port", -1, status=2)
    assert [len(mlflow_runs(tmp_path, name)[1]) for name in ("finished", STOPPED)] == [10, 6]


def fetch(source, folder, scratch):
    """Copy one run folder over another, as `sweeps fetch` does."""
    fetched = transfer.unpack(transfer.pack(source), scratch)
    transfer.require_same_sweep(fetched, folder)
    transfer.replace_with(fetched, folder)


def test_fetching_never_overwrites_finals_or_scores_that_were_done_here(folder, tmp_path):
    remote = RunFolder(restore("finished", tmp_path / "head"))
    remote.result.unlink(), shutil.rmtree(remote.path / "finals/3")
    forget_the_last_final(remote.ledger)
    with pytest.raises(BadInput, match=r"further than the cluster's copy \(final 3\)"):
        fetch(remote, folder, tmp_path / "a")
    fetch(folder, remote, tmp_path / "b")
    assert (remote.path / "finals/3/best.safetensors").exists()

    remote.scores.write_text(json.dumps({"format": 1, "episodes": {}}))
    with pytest.raises(BadInput, match="scored episodes"):
        fetch(remote, folder, tmp_path / "c")
    with pytest.raises(BadInput, match="a different sweep"):
        fetch(RunFolder(restore("seeds", tmp_path)), folder, tmp_path / "d")
